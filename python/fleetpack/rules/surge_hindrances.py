"""Finds what would go wrong if a pod's replacement started while the pod still runs."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from fleetpack.fleet.storage import Storage
from fleetpack.model import resources
from fleetpack.model.autoscaling import MetricSpec, PodAutoscaler
from fleetpack.model.names import DETACHED_LABELS
from fleetpack.model.owners import NetworkPolicy
from fleetpack.model.pods import Pod
from fleetpack.model.selectors import LabelSelector
from fleetpack.model.snapshot import Snapshot
from fleetpack.workloads.base import Workload

# Where autoscaling/v1, which a dump may use, keeps every metric but CPU.
OTHER_METRICS = "autoscaling.alpha.kubernetes.io/metrics"
_MANY_NODES = frozenset({"ReadWriteMany", "ReadOnlyMany"})


class _Selection(NamedTuple):
    by: str  # such as "the Service web"
    selector: LabelSelector


class Hindrances:
    """Finds what rules out a surge in one snapshot, reading each namespace's selectors once."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._storage = snapshot, Storage(snapshot)
        self._by_namespace: dict[str, list[_Selection]] = {}

    def first(self, pod: Pod, workload: Workload) -> str | None:
        """Say why the pod can't surge, or None if it can. Quotas and room are not looked at."""
        found = (
            workload.why_no_surge()
            or self._single_node_claim(pod)
            or self._selection_by_revision(pod)
            or _counting_autoscaler(workload)
        )
        if not found and "surge" in self._snapshot.history.denied:
            return "the job may not patch pods (`fleetpack install --allow surge` lets it)"
        return found

    def _single_node_claim(self, pod: Pod) -> str | None:
        for name, _ in self._storage.volumes(pod):
            claim = self._storage.claim(pod, name)
            if claim is None or _MANY_NODES.isdisjoint(claim.spec.access_modes):
                modes = "/".join(claim.spec.access_modes) if claim else ""
                return f"its claim {name} is {modes or 'not known to serve two nodes'}"
        return None

    def _selection_by_revision(self, pod: Pod) -> str | None:
        """Name something that would lose the pod, or gain it, when the pod is detached."""
        namespace, labels = pod.metadata.namespace, pod.metadata.labels
        if namespace not in self._by_namespace:
            near = filter(_reads_revision, self._selections_within(namespace))
            found = (*near, *self._selections_across_namespaces)
            self._by_namespace[namespace] = sorted(found, key=lambda selection: selection.by)
        for by, selector in self._by_namespace[namespace]:
            detached = {DETACHED_LABELS.get(key, key): value for key, value in labels.items()}
            if selector.matches(labels) != selector.matches(detached):
                return f"{by} selects it by {pod.surge_labels[0]}"
        return None

    def _selections_within(self, namespace: str) -> Iterator[_Selection]:
        within = self._snapshot.within
        for service in within(resources.SERVICES, namespace):
            selector = LabelSelector(service.spec.selector)
            yield _Selection(f"the Service {service.metadata.name}", selector)
        for budget in within(resources.BUDGETS, namespace):
            if budget.spec.selector:
                name = f"the PodDisruptionBudget {budget.metadata.name}"
                yield _Selection(name, budget.spec.selector)
        for policy in within(resources.NETWORK_POLICIES, namespace):
            yield _Selection(_named(policy), policy.spec.pod_selector)
            yield from _peers(policy, across_namespaces=False)

    @cached_property
    def _selections_across_namespaces(self) -> list[_Selection]:
        policies = self._snapshot.items.get(resources.NETWORK_POLICIES.key, ())
        peers = (peer for policy in policies for peer in _peers(policy, across_namespaces=True))
        return list(filter(_reads_revision, peers))


def _peers(policy: NetworkPolicy, *, across_namespaces: bool) -> Iterator[_Selection]:
    for rule in (*policy.spec.ingress, *policy.spec.egress):
        for peer in (*rule.sources, *rule.to):
            if peer.pod_selector and (peer.namespace_selector is not None) == across_namespaces:
                yield _Selection(_named(policy), peer.pod_selector)


def _named(policy: NetworkPolicy) -> str:
    return f"the NetworkPolicy {policy.metadata.namespace}/{policy.metadata.name}"


def _reads_revision(selection: _Selection) -> bool:
    selector = selection.selector
    keys = (*selector.match_labels, *(each.key for each in selector.match_expressions))
    return any(key in DETACHED_LABELS for key in keys)


def _counting_autoscaler(workload: Workload) -> str | None:
    """Name a HorizontalPodAutoscaler that would take the detached pod for a sign of load.

    An autoscaler finds pods by the owner's selector, which still matches a detached pod. It
    multiplies most metrics by the number of those pods, and may then keep the extra replicas.
    """
    for link in workload.chain:
        target = f"{workload.ref.namespace}/{link.kind}/{link.name}"
        for autoscaler in workload.snapshot.grouped(resources.POD_AUTOSCALERS, _target, target):
            spec, metadata = autoscaler.spec, autoscaler.metadata
            counts = OTHER_METRICS in metadata.annotations or any(map(_counts_pods, spec.metrics))
            if counts and not 0 < spec.max_replicas <= workload.wanted:
                return f"the HorizontalPodAutoscaler {metadata.name} would count both and scale up"
    return None


def _target(autoscaler: PodAutoscaler) -> tuple[str]:
    target = autoscaler.spec.scale_target_ref
    return (f"{autoscaler.metadata.namespace}/{target.kind}/{target.name}",)


def _counts_pods(metric: MetricSpec) -> bool:
    """Return whether one more pod, under the same load, could raise the replicas that it asks for.

    CPU load is shared between the pods, and an average of an outside figure ignores them. Memory
    is not shared, and of a custom metric of each pod we can't tell.
    """
    if source := metric.resource or metric.container_resource:
        return source.name != "cpu"
    source = metric.external or metric.object
    return source is None or source.target.type != "AverageValue"
