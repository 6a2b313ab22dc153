"""Whether a node suits a pod, room aside."""

from collections.abc import Iterator, Mapping, Sequence

from fleetpack.sandbox.api import Json

PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


def refusal(pod: Json, node: Json, residents: Sequence[Json]) -> str | None:
    """Return why `node`, which runs `residents`, cannot take `pod`."""
    spec = pod["spec"]
    conditions = {c["type"]: c["status"] for c in node["status"].get("conditions", ())}
    if conditions.get("Ready") != "True" or any(conditions.get(c) == "True" for c in PRESSURES):
        return "not ready"
    if node["spec"].get("unschedulable") and not _tolerates(spec, CORDON):
        return "cordoned"
    taints = (t for t in node["spec"].get("taints", ()) if t["effect"] != "PreferNoSchedule")
    if not all(_tolerates(spec, taint) for taint in taints):
        return "untolerated taint"
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED)
    if not (spec.get("nodeSelector", {}).items() <= _labels(node).items()):
        return "node selector"
    if not selects_node(required, node):
        return "node affinity"
    if any(
        port[:2] == taken[:2] and (port[2] == taken[2] or "0.0.0.0" in (port[2], taken[2]))
        for port in _host_ports(pod)
        for resident in residents
        for taken in _host_ports(resident)
    ):
        return "host port in use"
    return None


def selects_node(selector: Json | None, node: Json) -> bool:
    if selector is None:
        return True
    fields = {"metadata.name": node["metadata"]["name"]}
    return any(
        term
        and all(_holds(rule, _labels(node)) for rule in term.get("matchExpressions", ()))
        and all(_holds(rule, fields) for rule in term.get("matchFields", ()))
        for term in selector["nodeSelectorTerms"]
    )


class Neighbours:
    """One pod's affinity and anti-affinity to the pods that are placed already."""

    def __init__(
        self,
        pod: Json,
        placed: Sequence[tuple[Json, Json]],
        namespace_labels: Mapping[str, Mapping[str, str]],
    ) -> None:
        self._pod = pod
        self._placed = placed
        self._namespace_labels = namespace_labels
        self._needed = [
            (term["topologyKey"], domains)
            for term in _terms(pod, "podAffinity", REQUIRED)
            # The first of a group that attracts itself may go anywhere.
            if (domains := self._domains(term)) or not self._selects(term, pod, pod)
        ]
        self._barred = {
            (term["topologyKey"], domain)
            for term in _terms(pod, "podAntiAffinity", REQUIRED)
            for domain in self._domains(term)
        } | {
            (term["topologyKey"], _labels(node).get(term["topologyKey"]))
            for other, node in placed
            for term in _terms(other, "podAntiAffinity", REQUIRED)
            if self._selects(term, other, pod)
        }
        self._wishes = [
            (key, {_labels(node)[key]}, weight)
            for term, weight in _weighted_terms(pod)
            for other, node in placed
            if (key := term["topologyKey"]) in _labels(node) and self._selects(term, pod, other)
        ]
        self._wishes += [
            (key, {_labels(node)[key]}, weight)
            for other, node in placed
            if "affinity" in other["spec"]
            for term, weight in _weighted_terms(other)
            if (key := term["topologyKey"]) in _labels(node) and self._selects(term, other, pod)
        ]

    def allow(self, node: Json) -> bool:
        labels = _labels(node)
        return self._barred.isdisjoint(labels.items()) and all(
            labels.get(key) in domains for key, domains in self._needed
        )

    def preference(self, node: Json) -> int:
        labels = _labels(node)
        return sum(weight for key, domains, weight in self._wishes if labels.get(key) in domains)

    def _domains(self, term: Json) -> set[str]:
        key = term["topologyKey"]
        return {
            _labels(node)[key]
            for other, node in self._placed
            if key in _labels(node) and self._selects(term, self._pod, other)
        }

    def _selects(self, term: Json, owner: Json, other: Json) -> bool:
        namespace = other["metadata"]["namespace"]
        if "namespaces" in term or "namespaceSelector" in term:
            in_scope = namespace in term.get("namespaces", ()) or _matches(
                term.get("namespaceSelector"), self._namespace_labels.get(namespace, {})
            )
        else:
            in_scope = namespace == owner["metadata"]["namespace"]
        return in_scope and _matches(term.get("labelSelector"), _labels(other))


def _terms(pod: Json, kind: str, strength: str) -> Sequence[Json]:
    terms: Sequence[Json] = pod["spec"].get("affinity", {}).get(kind, {}).get(strength, ())
    return terms


def _weighted_terms(pod: Json) -> Iterator[tuple[Json, int]]:
    """Yield the pod's preferred affinity terms with weights, negative for anti-affinity."""
    for kind, sign in (("podAffinity", 1), ("podAntiAffinity", -1)):
        for wish in _terms(pod, kind, PREFERRED):
            yield wish["podAffinityTerm"], sign * wish["weight"]


def _labels(item: Json) -> dict[str, str]:
    labels: dict[str, str] = item["metadata"].get("labels", {})
    return labels


def _matches(selector: Json | None, labels: Mapping[str, str]) -> bool:
    return (
        selector is not None
        and selector.get("matchLabels", {}).items() <= labels.items()
        and all(_holds(rule, labels) for rule in selector.get("matchExpressions", ()))
    )


def _holds(rule: Json, labels: Mapping[str, str]) -> bool:
    value, operator = labels.get(rule["key"]), rule["operator"]
    if operator in ("In", "NotIn"):
        return (value in rule["values"]) == bool(operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == bool(operator == "Exists")
    try:
        difference = int(value or "") - int(rule["values"][0])
    except ValueError:
        return False
    return difference > 0 if operator == "Gt" else difference < 0


def _tolerates(spec: Json, taint: Json) -> bool:
    return any(
        toleration.get("key", taint["key"]) == taint["key"]
        and toleration.get("effect", taint["effect"]) == taint["effect"]
        and (
            toleration.get("operator") == "Exists" or toleration.get("value") == taint.get("value")
        )
        for toleration in spec.get("tolerations", ())
    )


def _host_ports(pod: Json) -> Iterator[tuple[int, str, str]]:
    for container in pod["spec"]["containers"]:
        for port in container.get("ports", ()):
            if port.get("hostPort"):
                yield port["hostPort"], port["protocol"], port.get("hostIP", "0.0.0.0")
