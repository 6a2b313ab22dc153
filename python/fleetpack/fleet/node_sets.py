"""Sets of nodes as integers, in which bit `i` stands for node `i`.

A constraint is judged once for each distinct label value or list of taints, never for each node.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from msgspec.msgpack import encode

from fleetpack.model.nodes import CORDON, Node, Taint, Toleration
from fleetpack.model.pods import PodSpec
from fleetpack.model.selectors import LabelSelector, NodeSelector, NodeSelectorTerm, Requirement

_TaintKey = tuple[str, str, str] | None  # None stands for a cordon


def members(bits: int) -> Iterator[int]:
    """Yield the numbers in a set of nodes, or in a set of one node's cards."""
    return (index for index, bit in enumerate(bin(bits)[:1:-1]) if bit == "1")


class NodeSets:
    """Answers which nodes meet a selector or admit a pod, and remembers each answer."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = list(nodes)
        self._bytes = len(nodes) // 8 + 1
        self.all = (1 << len(nodes)) - 1
        self._by_label: dict[str, dict[str, list[int]]] = {}
        self._domains: dict[str | None, list[int | None]] = {}
        self._required: dict[tuple[str, str, tuple[str, ...]], int] = {}
        self._selected: dict[bytes, int] = {}
        self._tolerated: dict[bytes, int] = {}
        self._declaring: dict[str, int] = {}

    def replace(self, index: int, node: Node) -> None:
        """Put a newer copy of one node in its place, and keep what is known of the others."""
        old, self._nodes[index] = self._nodes[index], node
        before, after = old.metadata.labels, node.metadata.labels
        for key in {key for key, _ in before.items() ^ after.items()} & self._by_label.keys():
            self._relabel(index, key, before.get(key), after)
        if old.status.declared_features != node.status.declared_features:
            self._declaring.clear()
        if old.spec != node.spec:
            for taint, nodes in self._tainted.items():
                self._tainted[taint] = nodes & ~(1 << index)
            for taint in _taints_of(node):
                self._tainted[taint] = self._tainted.get(taint, 0) | 1 << index
            self._tolerated.clear()

    def of(self, indexes: Iterable[int]) -> int:
        """Return the set of the nodes with those numbers."""
        bits = bytearray(self._bytes)
        for index in indexes:
            bits[index >> 3] |= 1 << (index & 7)
        return int.from_bytes(bits, "little")

    def to_bytes(self, nodes: int) -> bytes:
        """Return a set of nodes as the little-endian bytes that Rust reads."""
        return nodes.to_bytes(self._bytes, "little")

    def by_value(self, key: str) -> Mapping[str, list[int]]:
        """Return the numbers of the nodes that have each value of a label."""
        if key not in self._by_label:
            values = defaultdict(list)
            for index, node in enumerate(self._nodes):
                if key in node.metadata.labels:
                    values[node.metadata.labels[key]].append(index)
            self._by_label[key] = dict(values)
        return self._by_label[key]

    def domains(self, topology_key: str | None) -> list[int | None]:
        """Return the number of each node's topology domain. With no key, each node is a domain."""
        if topology_key not in self._domains:
            found: list[int | None] = list(range(len(self._nodes)))
            if topology_key is not None:
                found = [None] * len(found)
                for domain, nodes in enumerate(self.by_value(topology_key).values()):
                    for node in nodes:
                        found[node] = domain
            self._domains[topology_key] = found
        return self._domains[topology_key]

    def labelled(self, key: str) -> int:
        """Return the set of nodes that have the label, whatever its value."""
        return self._requiring(Requirement(key, "Exists"))

    def pool(self, selector: LabelSelector) -> int:
        """Return the set of nodes that a policy's selector matches, wildcards included."""
        nodes = self._with_labels(selector.match_labels)
        for expression in selector.match_expressions:
            nodes &= self._meeting(expression, self.by_value(expression.key), wildcards=True)
        return nodes

    def selected(self, spec: PodSpec) -> int:
        """Return the set of nodes that a pod's node selector and required node affinity allow."""
        affinity = spec.affinity and spec.affinity.node_affinity
        required = affinity.required if affinity else None
        key = encode((spec.node_selector, required))
        if key not in self._selected:
            self._selected[key] = self._with_labels(spec.node_selector) & self.matching(required)
        return self._selected[key]

    def matching(self, selector: NodeSelector | None) -> int:
        """Return the set of nodes that meet any term of the selector, or all nodes for None."""
        if selector is None:
            return self.all
        nodes = 0
        for term in selector.node_selector_terms:
            nodes |= self._matching_term(term)
        return nodes

    def tolerated(self, tolerations: Sequence[Toleration], *, cordons: bool = True) -> int:
        """Return the set of nodes whose taints, and by default cordons, let such a pod in."""
        key = encode((tolerations, cordons))
        if key not in self._tolerated:
            nodes = self.all
            for taint, tainted in self.taints:
                if taint.repels and not taint.tolerated_by(tolerations):
                    nodes &= ~tainted
            if cordons and not CORDON.tolerated_by(tolerations):
                nodes &= ~self.cordoned
            self._tolerated[key] = nodes
        return self._tolerated[key]

    def declaring(self, feature: str) -> int:
        """Return the set of nodes that declare a feature, or all if none declares any at all.

        Where no node declares any, the cluster has the check turned off.
        """
        if feature not in self._declaring:
            declared = [node.status.declared_features for node in self._nodes]
            nodes = self.of(index for index, names in enumerate(declared) if feature in names)
            self._declaring[feature] = nodes if any(declared) else self.all
        return self._declaring[feature]

    @property
    def cordoned(self) -> int:
        return self._tainted.get(None, 0)

    @property
    def taints(self) -> list[tuple[Taint, int]]:
        """Return each taint of the fleet, with the set of nodes that have it."""
        return [(Taint(*key), nodes) for key, nodes in self._tainted.items() if key and nodes]

    @cached_property
    def _tainted(self) -> dict[_TaintKey, int]:
        tainted = defaultdict(list)
        for index, node in enumerate(self._nodes):
            for taint in _taints_of(node):
                tainted[taint].append(index)
        return {taint: self.of(indexes) for taint, indexes in tainted.items()}

    @cached_property
    def _by_name(self) -> Mapping[str, list[int]]:
        return {node.name: [index] for index, node in enumerate(self._nodes)}

    def _relabel(self, index: int, key: str, old: str | None, labels: Mapping[str, str]) -> None:
        by_value = self._by_label[key]
        if old is not None:
            by_value[old].remove(index)
            if not by_value[old]:
                del by_value[old]
        if key in labels:
            by_value.setdefault(labels[key], []).append(index)
        for requirement, nodes in self._required.items():
            if requirement[0] == key:
                meets = Requirement(*requirement).matches(labels)
                self._required[requirement] = nodes & ~(1 << index) | meets << index
        self._domains.pop(key, None)
        self._selected.clear()

    def _with_labels(self, labels: Mapping[str, str]) -> int:
        nodes = self.all
        for key, value in labels.items():
            nodes &= self._requiring(Requirement(key, "In", (value,)))
        return nodes

    def _requiring(self, requirement: Requirement) -> int:
        key = (requirement.key, requirement.operator, requirement.values)
        if key not in self._required:
            self._required[key] = self._meeting(requirement, self.by_value(requirement.key))
        return self._required[key]

    def _matching_term(self, term: NodeSelectorTerm) -> int:
        nodes = self.all if term.match_expressions or term.match_fields else 0
        for expression in term.match_expressions:
            nodes &= self._requiring(expression)
        for field in term.match_fields:
            nodes &= self._meeting(field, self._by_name if field.key == "metadata.name" else {})
        return nodes

    def _meeting(
        self, requirement: Requirement, by_value: Mapping[str, list[int]], wildcards: bool = False
    ) -> int:
        """Return the set of nodes that meet one requirement, judging each label value once."""
        if_missing = requirement.matches({})
        if requirement.operator in ("In", "NotIn") and not wildcards:
            values: Iterable[str] = requirement.values
        else:
            values = (
                value
                for value in by_value
                if requirement.matches({requirement.key: value}, wildcards=wildcards) != if_missing
            )
        nodes = self.of(index for value in values for index in by_value.get(value, ()))
        return self.all & ~nodes if if_missing else nodes


def _taints_of(node: Node) -> list[_TaintKey]:
    taints: list[_TaintKey] = [(t.key, t.value, t.effect) for t in node.spec.taints]
    return [*taints, None] if node.spec.unschedulable else taints
