"""Finds the pods that an affinity term selects, among those on a node or about to get one."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.msgpack import encode

from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.pod_index import PodIndex, Pods
from fleetpack.model import resources
from fleetpack.model.affinity import PodAffinityTerm
from fleetpack.model.pods import Pod
from fleetpack.model.selectors import LabelSelector, Requirement


class Term(Struct, frozen=True):
    """An affinity term with its namespaces and label keys resolved for the pod that has it."""

    topology_key: str
    selector: LabelSelector | None
    namespaces: tuple[str, ...]

    def matches(self, pod: Pod) -> bool:
        """Return whether the term selects the pod."""
        return (
            self.selector is not None
            and pod.metadata.namespace in self.namespaces
            and self.selector.matches(pod.metadata.labels)
        )


class Terms:
    """Looks up the pods of a fleet, and the `movers` that may be placed, by affinity terms."""

    def __init__(self, fleet: Fleet, movers: Iterable[Pod]) -> None:
        movers = list(movers)
        self._fleet = fleet
        self._movers = PodIndex(movers)
        self._pending = [pod for pod in movers if not pod.spec.node_name]
        self._pending_index = PodIndex(self._pending)
        self._selected_namespaces: dict[bytes, list[str]] = {}

    def matching(self, selector: LabelSelector | None, namespaces: Sequence[str]) -> list[Pod]:
        """Return the pods that the selector matches, whether they have a node or wait for one."""
        bound = self._fleet.residents.index.matching(selector, namespaces)
        return bound + self._pending_index.matching(selector, namespaces)

    def movers(self, term: Term) -> list[Pod]:
        """Return those of the pods that may be placed which the term selects."""
        return self._movers.matching(term.selector, term.namespaces)

    def with_affinity_terms(self) -> Iterator[tuple[Pod, Pods]]:
        """Yield the groups of pods whose own affinity terms may select a mover.

        The pods of a group have the same terms, so each group comes with one member to read them
        from.
        """
        for alike in self._fleet.residents.with_affinity_terms(self._movers.by_namespace):
            yield next(iter(alike.values())), alike
        yield from ((pod, {id(pod): pod}) for pod in self._pending if pod.spec.affinity)

    def resolve(self, term: PodAffinityTerm, pod: Pod, *, if_unknown: bool) -> Term:
        """Return a pod's term in a form that does not depend on the pod.

        `if_unknown` says whether a namespace selector takes in the namespaces that the snapshot
        lacks.
        """
        namespaces = set(term.namespaces)
        if term.namespace_selector is not None:
            namespaces.update(self._namespaces(term.namespace_selector, if_unknown))
        elif not namespaces:
            namespaces.add(pod.metadata.namespace)
        selector = narrowed(
            term.label_selector, pod, term.match_label_keys, term.mismatch_label_keys
        )
        return Term(term.topology_key, selector, tuple(sorted(namespaces)))

    def _namespaces(self, selector: LabelSelector, if_unknown: bool) -> list[str]:
        """Return the namespaces with pods that a namespace selector matches."""
        key = encode((selector, if_unknown))
        if key not in self._selected_namespaces:
            captured = self._fleet.snapshot.objects(resources.NAMESPACES)
            labels = {namespace.metadata.name: namespace.metadata.labels for namespace in captured}
            if_unknown = if_unknown or selector == LabelSelector()
            self._selected_namespaces[key] = [
                name
                for name in self._fleet.residents.index.by_namespace | self._movers.by_namespace
                if (selector.matches(labels[name]) if name in labels else if_unknown)
            ]
        return self._selected_namespaces[key]


def narrowed(
    selector: LabelSelector | None, pod: Pod, alike: Sequence[str], unlike: Sequence[str] = ()
) -> LabelSelector | None:
    """Return the selector with `matchLabelKeys` and `mismatchLabelKeys` applied for the pod.

    If the API server has applied them already, applying them again changes nothing.
    """
    if selector is None or not (alike or unlike):
        return selector
    labels = pod.metadata.labels
    added = (
        Requirement(key, operator, (labels[key],))
        for operator, keys in (("In", alike), ("NotIn", unlike))
        for key in keys
        if key in labels
    )
    return LabelSelector(selector.match_labels, (*selector.match_expressions, *added))
