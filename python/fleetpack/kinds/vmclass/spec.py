"""The spec of a VirtualMachineClass, in v1alpha2's spelling."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    WithJsonSchema,
    model_validator,
)

from fleetpack._core import Quantity
from fleetpack.kinds.labels import KEY, ComparingSelector, LabelValue, PlainSelector
from fleetpack.kinds.openapi import QUANTITY
from fleetpack.kinds.specs import Shape, Spec, refuse, rules

AUTO = "Auto"
IMMUTABLE_CPU = "spec.cpu cannot be changed: add a class with another name and move the VMs to it"

_MOST_CORES = 1024
_MOST_POLICIES = 16
_LONGEST_QUANTITY = 64
_FIELD_OF_TYPE = {"Model": "model", "Features": "features", "Discovery": "discovery"}


def _memory_size(value: object) -> object:
    if type(value) not in (int, str):
        raise ValueError("write a quantity such as 512Mi or 1.5Gi, or a whole number of bytes")
    if len(str(value)) > _LONGEST_QUANTITY:
        raise ValueError(f"a quantity may have up to {_LONGEST_QUANTITY} characters")
    if Quantity(str(value)) < Quantity(0):
        raise ValueError(f"{value} is negative")
    return value


def _fraction(value: object) -> object:
    if type(value) is not int or not 1 <= value <= 100:
        raise ValueError(
            f"{value!r} is not a core fraction: v1alpha2 takes a number from 1 to 100, "
            'and v1alpha3 text from "1%" to "100%"'
        )
    return value


def _default_fraction(value: object) -> object:
    return value if value == AUTO else _fraction(value)


_Size = Annotated[
    int | str,
    PlainValidator(_memory_size),
    WithJsonSchema(
        QUANTITY
        | {"pattern": QUANTITY["pattern"].replace(r"^(\+|-)?", r"^\+?")}
        | {"minimum": 0, "maxLength": _LONGEST_QUANTITY}
    ),
]
_Fraction = Annotated[int, Field(ge=1, le=100), BeforeValidator(_fraction)]
_DefaultFraction = Annotated[
    int | str,
    PlainValidator(_default_fraction),
    WithJsonSchema(
        {"x-kubernetes-int-or-string": True, "pattern": "^Auto$", "minimum": 1, "maximum": 100}
    ),
]
_Name = Annotated[str, Field(min_length=1)]


def size_in_bytes(size: int | str | None) -> int:
    """Return a quantity in bytes, or 0 if it isn't set."""
    return Quantity(size).value if size else 0


def allows_auto(fractions: Sequence[int]) -> bool:
    """Return whether `Auto` is allowed, which needs two fractions below 100 to choose from."""
    return not fractions or len(set(fractions) - {100}) >= 2


class Discovery(Spec):
    """Builds a CPU model from the features that a set of nodes has in common."""

    node_selector: PlainSelector | None = None


class Cpu(Spec):
    """The virtual CPU. It cannot be changed."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            ("self == oldSelf", IMMUTABLE_CPU),
            ("has(self.model) == (self.type == 'Model')", "model goes with type Model"),
            ("has(self.features) == (self.type == 'Features')", "features go with type Features"),
            (
                "!has(self.discovery) || self.type == 'Discovery'",
                "discovery goes with type Discovery",
            ),
        )
    )

    type: Literal["Host", "HostPassthrough", "Discovery", "Model", "Features"]
    model: _Name | None = Field(default=None, description="A libvirt CPU model, like IvyBridge.")
    features: Annotated[list[_Name], Field(min_length=1)] | None = Field(
        default=None, description="The instructions that a node must have, like avx2."
    )
    discovery: Discovery | None = None

    @model_validator(mode="after")
    def _fields_suit_type(self) -> Self:
        for owner, field in _FIELD_OF_TYPE.items():
            present = getattr(self, field) is not None
            if present and self.type != owner:
                refuse((field,), f"{field} is only for type {owner}, and this is {self.type}")
            if not present and self.type == owner and owner != "Discovery":
                refuse(("type",), f"type {owner} needs spec.cpu.{field}")
        return self


class Cores(Spec):
    """The core counts that a policy covers: min, min + step and so on, and max."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            ("self.max > self.min", "max must be greater than min"),
            ("!has(self.step) || self.step < self.max", "step must be less than max"),
        )
    )

    min: int = Field(ge=1)
    max: int = Field(le=_MOST_CORES)
    step: Annotated[int, Field(ge=1)] | None = None

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.max <= self.min:
            refuse(("max",), f"max ({self.max}) must be greater than min ({self.min})")
        if self.step is not None and self.step >= self.max:
            refuse(("step",), f"step ({self.step}) must be less than max ({self.max})")
        return self

    def __str__(self) -> str:
        return f"{self.min} to {self.max}"


class MemoryRange(Spec):
    """Inclusive bounds. Zero means no bound."""

    min: _Size | None = None
    max: _Size | None = None

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if 0 < size_in_bytes(self.max) < size_in_bytes(self.min):
            refuse(("max",), f"max ({self.max}) is less than min ({self.min}), so no VM would fit")
        return self


class Memory(MemoryRange):
    """The memory sizes that a policy allows. The step applies to each range that has a max."""

    step: _Size | None = None
    per_core: MemoryRange | None = None


class SizingPolicy(Spec):
    """What VMs with a certain number of cores may ask for."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "!has(self.defaultCoreFraction) || !has(self.coreFractions)"
                " || size(self.coreFractions) == 0 || (type(self.defaultCoreFraction) == int"
                " ? self.coreFractions.exists(f, f == self.defaultCoreFraction)"
                " : self.coreFractions.exists(f, f < 100 && f > self.coreFractions.min()))",
                "defaultCoreFraction must be one of coreFractions; Auto needs two below 100",
            )
        )
    )

    cores: Cores | None = None
    core_fractions: list[_Fraction] = Field(
        default=[], max_length=100, description="The percentages of a core that may be guaranteed."
    )
    default_core_fraction: _DefaultFraction | None = Field(
        default=None, description="For VMs that state none: a percentage, or Auto."
    )
    dedicated_cores: list[bool] = Field(default=[], description="The values that VMs may state.")
    memory: Memory | None = None

    @model_validator(mode="after")
    def _default_is_allowed(self) -> Self:
        default, fractions = self.default_core_fraction, self.core_fractions
        if default == AUTO:
            if not allows_auto(fractions):
                refuse(("defaultCoreFraction",), "Auto needs two coreFractions below 100, or none")
        elif default is not None and fractions and default not in fractions:
            refuse(("defaultCoreFraction",), f"{default} is not one of coreFractions {fractions}")
        return self


class Toleration(Spec):
    """As on a pod."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "has(self.operator) && self.operator == 'Exists'"
                " ? !has(self.value) || self.value == '' : has(self.key) && self.key != ''",
                "Exists takes no value, and Equal needs a key",
            )
        )
    )

    key: Annotated[str, Shape(f"({KEY.pattern})?", KEY.longest, KEY.what)] = ""
    operator: Literal["", "Equal", "Exists"] = ""
    value: LabelValue = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    toleration_seconds: Annotated[int, Field(ge=-(2**53), le=2**53)] | None = None

    @model_validator(mode="after")
    def _fields_suit_operator(self) -> Self:
        if self.operator == "Exists" and self.value:
            refuse(("value",), "Exists matches every value: remove the value, or use Equal")
        if self.operator != "Exists" and not self.key:
            raise ValueError("a toleration without a key needs operator: Exists")
        return self


def _memory_rules() -> Iterator[tuple[str, str]]:
    """Yield MemoryRange's check as rules in CEL, each for half of the policies.

    Before Kubernetes 1.34, the cost estimate ignores the maxLength of an int-or-string, so one
    rule for all the policies would exceed its budget.
    """
    half = _MOST_POLICIES // 2
    for field, start in product(("memory", "memory.perCore"), (0, half)):
        bounds = f"self[i].{field}"
        parts = dict.fromkeys(("self[i].memory", bounds, f"{bounds}.min", f"{bounds}.max"))
        absent = " || ".join(f"!has({part})" for part in parts)
        least, most = (
            f"(type({size}) == int ? quantity('0').add(int({size})) : quantity({size}))"
            for size in (f"{bounds}.min", f"{bounds}.max")
        )
        yield (
            f"{list(range(start, start + half))}.all(i, i >= size(self) || {absent}"
            f" || [{most}].all(most, !most.isGreaterThan(quantity('0'))"
            f" || !most.isLessThan({least})))",
            f"{field}.max must not be less than min",
        )


class ClassSpec(Spec):
    """The CPU, the nodes and the sizes that virtual machines of this class get."""

    cpu: Cpu
    node_selector: ComparingSelector | None = None
    sizing_policies: list[SizingPolicy] = Field(
        default=[],
        max_length=_MOST_POLICIES,
        json_schema_extra=rules(
            (
                "self.all(a, self.exists_one(b, has(a.cores) && has(b.cores)"
                " ? a.cores.min <= b.cores.max && b.cores.min <= a.cores.max"
                " : has(a.cores) == has(b.cores)))",
                "core ranges must not overlap",
            ),
            *_memory_rules(),
        ),
    )
    tolerations: list[Toleration] = Field(default=[], max_length=1024)

    @model_validator(mode="after")
    def _ranges_are_apart(self) -> Self:
        ranges = [policy.cores for policy in self.sizing_policies]
        for index, cores in enumerate(ranges):
            for earlier, other in enumerate(ranges[:index]):
                if cores is None and other is None:
                    refuse(("sizingPolicies", index), "only one policy may leave out cores")
                if cores and other and cores.min <= other.max and other.min <= cores.max:
                    refuse(
                        ("sizingPolicies", index, "cores"),
                        f"cores {cores} overlap cores {other} of sizingPolicies[{earlier}]",
                    )
        return self
