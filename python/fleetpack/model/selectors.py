"""Label and node selectors, with Kubernetes' semantics."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from fleetpack.model.objects import Wire

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(Wire):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str], *, wildcards: bool = False) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return self._lists(value, wildcards)
            case "NotIn":
                return not self._lists(value, wildcards)
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt":
                return self._compares(value)
        return False

    def _lists(self, value: str | None, wildcards: bool) -> bool:
        if value is None:
            return False
        if wildcards:
            return any(fnmatchcase(value, pattern) for pattern in self.values)
        return value in self.values

    def _compares(self, value: str | None) -> bool:
        if value is None or len(self.values) != 1:
            return False
        if not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(self.values[0])):
            return False
        difference = int(value) - int(self.values[0])
        return difference > 0 if self.operator == "Gt" else difference < 0


class LabelSelector(Wire):
    """Selects objects by their labels. An empty selector matches everything."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str], *, wildcards: bool = False) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            expression.matches(labels, wildcards=wildcards) for expression in self.match_expressions
        )


class NodeSelectorTerm(Wire):
    """One alternative of a node selector. An empty term matches nothing."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Wire):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()
