"""A pod's rules about where it may run, and beside whom."""

from collections.abc import Iterator

from msgspec import field

from fleetpack.model.objects import Wire
from fleetpack.model.selectors import LabelSelector, NodeSelector, NodeSelectorTerm

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class PreferredNodes(Wire):
    weight: int
    preference: NodeSelectorTerm


class NodeAffinity(Wire):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredNodes, ...] = field(default=(), name=_PREFERRED)


class PodAffinityTerm(Wire):
    topology_key: str = ""
    label_selector: LabelSelector | None = None  # None matches no pod
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()

    @property
    def names_namespaces(self) -> bool:
        return bool(self.namespaces) or self.namespace_selector is not None


class PreferredPods(Wire):
    weight: int
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Wire):
    required: tuple[PodAffinityTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[PreferredPods, ...] = field(default=(), name=_PREFERRED)


class Affinity(Wire):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None

    def pod_terms(self) -> Iterator[PodAffinityTerm]:
        """Return all terms about other pods: required or preferred, affinity or anti-affinity."""
        for rules in filter(None, (self.pod_affinity, self.pod_anti_affinity)):
            yield from rules.required
            yield from (preferred.pod_affinity_term for preferred in rules.preferred)


class TopologySpread(Wire):
    max_skew: int
    topology_key: str
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: tuple[str, ...] = ()
