"""The spec models of labels and label selectors, with the checks that the API server makes."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from fleetpack.kinds.specs import DNS_NAME, Shape, Spec, refuse, rules
from fleetpack.model.selectors import LabelSelector, Requirement

_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_RULE = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"

KEY = Shape(rf"({DNS_NAME}/)?{_NAME}", 317, f"a label key: an optional 'domain/', then {_RULE}")
VALUE = Shape(f"({_NAME})?", 63, f"a label value: {_RULE}")
_PATTERN = Shape(
    r"([A-Za-z0-9*]([-A-Za-z0-9_.*]*[A-Za-z0-9*])?)?",
    63,
    f"a label value: {_RULE}; '*' stands for any text",
)

LabelKey = Annotated[str, KEY]
LabelValue = Annotated[str, VALUE]

_PlainValue = Annotated[
    str, Shape(VALUE.pattern, 63, f"{VALUE.what} (wildcards work only in matchExpressions)")
]

_VALUES_RULE = (
    "(self.operator in ['Exists', 'DoesNotExist']) != (has(self.values) && size(self.values) > 0)",
    "Exists and DoesNotExist take no values, and the other operators need some",
)
_COMPARISON_RULE = (
    "!(self.operator in ['Gt', 'Lt']) || (has(self.values) && size(self.values) == 1"
    " && self.values[0].matches('^[0-9]{1,18}$'))",
    "Gt and Lt take exactly one value, a whole number",
)


class _Expression(Spec):
    model_config = ConfigDict(json_schema_extra=rules(_VALUES_RULE))

    key: LabelKey
    operator: str
    values: list[LabelValue] = []

    @model_validator(mode="after")
    def _values_suit_operator(self) -> Self:
        operator, values = self.operator, self.values
        if operator in ("Exists", "DoesNotExist"):
            if values:
                refuse(("values",), f"{operator} takes no values: remove them, or use In or NotIn")
        elif operator in ("Gt", "Lt"):
            if len(values) != 1 or not re.fullmatch("[0-9]{1,18}", values[0]):
                refuse(("values",), f'{operator} takes exactly one whole number, such as ["8"]')
        elif not values:
            refuse(("values",), f"{operator} needs at least one value")
        return self


class LabelExpression(_Expression):
    """A rule on one label."""

    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]


class WildcardExpression(LabelExpression):
    """A rule on one label. In the values of In and NotIn, `*` stands for any text."""

    values: list[Annotated[str, _PATTERN]] = []


class NodeExpression(_Expression):
    """A rule on one label. Gt and Lt compare whole numbers."""

    model_config = ConfigDict(json_schema_extra=rules(_VALUES_RULE, _COMPARISON_RULE))

    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]


class _Selector(Spec):
    match_labels: dict[str, str] = {}
    match_expressions: list[Any] = []

    def selector(self) -> LabelSelector:
        rules = (Requirement(r.key, r.operator, tuple(r.values)) for r in self.match_expressions)
        return LabelSelector(dict(self.match_labels), tuple(rules))


class PlainSelector(_Selector):
    """Selects what meets all of its rules. An empty selector selects everything."""

    match_labels: dict[LabelKey, LabelValue] = {}
    match_expressions: list[LabelExpression] = []


class WildcardSelector(_Selector):
    """Selects what meets all of its rules. An empty selector selects everything."""

    match_labels: dict[LabelKey, _PlainValue] = {}
    match_expressions: list[WildcardExpression] = []


class ComparingSelector(_Selector):
    """Selects what meets all of its rules. An empty selector selects everything."""

    match_labels: dict[LabelKey, LabelValue] = {}
    # The API server prices its CEL rules by this limit.
    match_expressions: list[NodeExpression] = Field(default=[], max_length=1024)
