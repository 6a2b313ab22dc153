"""Whether a pod's replacement can start while the pod still runs."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from fleetpack.fleet.storage import Storage
from fleetpack.model import resources
from fleetpack.model.names import DETACHED_LABEL, REVISION_LABEL
from fleetpack.model.owners import NetworkPolicy
from fleetpack.model.pods import Pod
from fleetpack.model.selectors import LabelSelector
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.owners import Workload

_MANY_NODES = frozenset({"ReadWriteMany", "ReadOnlyMany"})

_Picker = tuple[str, LabelSelector]  # who it is, and its selector


class Surges:
    def __init__(self, snapshot: Snapshot, storage: Storage) -> None:
        self._snapshot, self._storage = snapshot, storage
        self._by_namespace: dict[str, list[_Picker]] = {}

    def hindrance(self, pod: Pod, workload: Workload) -> str | None:
        """Why it can't, quotas and room aside."""
        if workload.kind != "Deployment":
            return "only a Deployment's pods can run twice"
        if workload.owner is None:
            return "its Deployment can't be read"
        if strategy := workload.owner.spec.strategy:
            if strategy.type == "Recreate":
                return "its Deployment's strategy is Recreate"
            if strategy.rolling_update and strategy.rolling_update.max_surge in (0, "0", "0%"):
                return "its Deployment has maxSurge: 0"
        for name, _ in self._storage.volumes(pod):
            claim = self._storage.claim(pod, name)
            if claim is None or _MANY_NODES.isdisjoint(claim.spec.access_modes):
                modes = "/".join(claim.spec.access_modes) if claim else ""
                return f"its claim {name} is {modes or 'not known to serve two nodes'}"
        if picker := self._picks_by_revision(pod):
            return f"{picker} selects it by {REVISION_LABEL}"
        if "surge" in self._snapshot.history.denied:
            return "the job may not patch pods (`fleetpack install --allow surge` lets it)"
        return None

    def _picks_by_revision(self, pod: Pod) -> str | None:
        """Something that would lose the pod, or gain it, when it is detached."""
        namespace, labels = pod.metadata.namespace, pod.metadata.labels
        if namespace not in self._by_namespace:
            pickers = (*filter(_reads_revision, self._pickers(namespace)), *self._from_afar)
            self._by_namespace[namespace] = sorted(pickers, key=lambda picker: picker[0])
        for name, selector in self._by_namespace[namespace]:
            if selector.matches(labels) != selector.matches(_detached(labels)):
                return name
        return None

    def _pickers(self, namespace: str) -> Iterator[_Picker]:
        within = self._snapshot.within
        for service in within(resources.SERVICES, namespace):
            if REVISION_LABEL in service.spec.selector:
                yield f"the Service {service.metadata.name}", LabelSelector(service.spec.selector)
        for budget in within(resources.BUDGETS, namespace):
            if budget.spec.selector:
                yield f"the PodDisruptionBudget {budget.metadata.name}", budget.spec.selector
        for policy in within(resources.NETWORK_POLICIES, namespace):
            yield _named(policy), policy.spec.pod_selector
            yield from _peers(policy, abroad=False)

    @cached_property
    def _from_afar(self) -> list[_Picker]:
        policies = self._snapshot.items.get(resources.NETWORK_POLICIES.key, ())
        peers = (peer for policy in policies for peer in _peers(policy, abroad=True))
        return list(filter(_reads_revision, peers))


def _peers(policy: NetworkPolicy, *, abroad: bool) -> Iterator[_Picker]:
    for rule in (*policy.spec.ingress, *policy.spec.egress):
        for peer in (*rule.sources, *rule.to):
            if peer.pod_selector and (peer.namespace_selector is not None) == abroad:
                yield _named(policy), peer.pod_selector


def _named(policy: NetworkPolicy) -> str:
    return f"the NetworkPolicy {policy.metadata.namespace}/{policy.metadata.name}"


def _reads_revision(picker: _Picker) -> bool:
    _, selector = picker
    expressions = selector.match_expressions
    return REVISION_LABEL in selector.match_labels or any(
        expression.key == REVISION_LABEL for expression in expressions
    )


def _detached(labels: Mapping[str, str]) -> dict[str, str]:
    return {DETACHED_LABEL if key == REVISION_LABEL else key: text for key, text in labels.items()}
