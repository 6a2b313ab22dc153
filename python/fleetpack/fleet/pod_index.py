"""Finds the pods that a selector matches without asking every pod."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.msgpack import encode

from fleetpack.model.pods import Pod
from fleetpack.model.selectors import LabelSelector

Pods = dict[int, Pod]  # by `id`

_EVERYWHERE = None  # in place of a namespace


class PodIndex:
    """Pods, indexed by namespace and label so that a selector is tried on few of them."""

    def __init__(self, pods: Iterable[Pod]) -> None:
        self.by_namespace: dict[str, Pods] = defaultdict(dict)
        for pod in pods:
            self.by_namespace[pod.metadata.namespace][id(pod)] = pod
        self._by_label: dict[str, dict[str, dict[str, Pods]]] = defaultdict(dict)

    def add(self, pod: Pod) -> None:
        for pods in self._lists_for(pod):
            pods[id(pod)] = pod

    def remove(self, pod: Pod) -> None:
        for pods in self._lists_for(pod):
            del pods[id(pod)]

    def matching(self, selector: LabelSelector | None, namespaces: Iterable[str]) -> list[Pod]:
        """Return the pods of those namespaces that the selector matches. None matches no pod."""
        if selector is None:
            return []
        return [
            pod
            for namespace in namespaces
            for pod in self._shortlist(selector, namespace)
            if selector.matches(pod.metadata.labels)
        ]

    def _lists_for(self, pod: Pod) -> Iterator[Pods]:
        namespace, labels = pod.metadata.namespace, pod.metadata.labels
        yield self.by_namespace[namespace]
        for key, by_value in self._by_label[namespace].items():
            if key in labels:
                yield by_value[labels[key]]

    def _shortlist(self, selector: LabelSelector, namespace: str) -> Collection[Pod]:
        lists: list[Collection[Pod]] = [
            self._with_label(namespace, key, value) for key, value in selector.match_labels.items()
        ]
        for expression in selector.match_expressions:
            if expression.operator == "In":
                key, values = expression.key, dict.fromkeys(expression.values)
                lists.append([pod for v in values for pod in self._with_label(namespace, key, v)])
        return min(lists, key=len, default=self.by_namespace.get(namespace, {}).values())

    def _with_label(self, namespace: str, key: str, value: str) -> Collection[Pod]:
        by_key = self._by_label[namespace]
        if key not in by_key:
            by_value = by_key[key] = defaultdict(dict)
            for number, pod in self.by_namespace.get(namespace, {}).items():
                if key in pod.metadata.labels:
                    by_value[pod.metadata.labels[key]][number] = pod
        return by_key[key].get(value, {}).values()


class Residents:
    """The pods that are on a node, kept up to date a node at a time."""

    def __init__(self, by_node: dict[str, Sequence[Pod]]) -> None:
        self._by_node = by_node
        self._index: PodIndex | None = None
        # Pods with the same pod affinity, by the namespace whose pods it can concern.
        self._alike: dict[str | None, dict[bytes, Pods]] = defaultdict(lambda: defaultdict(dict))
        for pod in self:
            if pod.spec.affinity and (group := self._group(pod)) is not None:
                group[id(pod)] = pod

    def __iter__(self) -> Iterator[Pod]:
        return (pod for pods in self._by_node.values() for pod in pods)

    @property
    def index(self) -> PodIndex:
        """Return the index of these pods, which is built when it is first needed."""
        if self._index is None:
            self._index = PodIndex(self)
        return self._index

    def with_affinity_terms(self, namespaces: Iterable[str]) -> Iterator[Pods]:
        """Yield the groups of pods whose affinity terms may select pods in these namespaces.

        The pods of a group have the same terms, so a caller has to judge only one of them.
        """
        for namespace in (*sorted(namespaces), _EVERYWHERE):
            yield from filter(None, self._alike.get(namespace, {}).values())

    def update(self, node: str, pods: Iterable[Pod]) -> None:
        """Replace all that is known of one node's pods with `pods`."""
        for pod in self._by_node.pop(node, ()):
            (self._group(pod) or {}).pop(id(pod), None)
            if self._index:
                self._index.remove(pod)
        self._by_node[node] = tuple(pods)
        for pod in self._by_node[node]:
            if (group := self._group(pod)) is not None:
                group[id(pod)] = pod
            if self._index:
                self._index.add(pod)

    def _group(self, pod: Pod) -> Pods | None:
        affinity, metadata = pod.spec.affinity, pod.metadata
        if affinity is None or not (terms := list(affinity.pod_terms())):
            return None
        keys = (
            key for term in terms for key in (*term.match_label_keys, *term.mismatch_label_keys)
        )
        values = [metadata.labels.get(key) for key in keys]
        far = any(term.names_namespaces for term in terms)
        key = encode(
            (metadata.namespace, affinity.pod_affinity, affinity.pod_anti_affinity, values)
        )
        return self._alike[_EVERYWHERE if far else metadata.namespace][key]
