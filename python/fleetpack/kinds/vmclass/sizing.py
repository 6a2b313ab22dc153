"""Checks a VM's size against a class, and finds the nearest sizes that the class allows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fleetpack.kinds.amounts import byte_quantity
from fleetpack.kinds.vmclass.spec import (
    AUTO,
    MemoryRange,
    SizingPolicy,
    allows_auto,
    size_in_bytes,
)
from fleetpack.support.fields import Json
from fleetpack.support.wording import counted

_MOST_VM_CORES = 248
# Two grids with awkward steps may never meet, so the search for a common point must end.
_MOST_SEARCH_STEPS = 4096


@dataclass(frozen=True, slots=True)
class Size:
    cores: int
    memory: int  # bytes
    fraction: int | str | None = None  # a percentage or Auto; None leaves it to the class
    dedicated: bool | None = None

    def __str__(self) -> str:
        parts = [counted(self.cores, "core"), byte_quantity(self.memory)]
        if self.fraction is not None:
            parts.append(f"fraction {_spell(self.fraction)}")
        if self.dedicated is not None:
            parts.append("dedicated" if self.dedicated else "not dedicated")
        return ", ".join(parts)

    def to_json(self) -> Json:
        fields = {
            "cores": self.cores,
            "memory": byte_quantity(self.memory),
            "coreFraction": self.fraction and _spell(self.fraction),
            "dedicatedCores": self.dedicated,
        }
        return {name: value for name, value in fields.items() if value is not None}


def _spell(fraction: int | str) -> str:
    return AUTO if fraction == AUTO else f"{fraction}%"


@dataclass(frozen=True, slots=True)
class _Grid:
    """The values low, low + step and so on, and high. Without high, any value from low up."""

    low: int = 0
    high: int = 0
    step: int = 0

    def at_least(self, value: int) -> int | None:
        if self.high and value > self.high:
            return None
        value = max(value, self.low)
        if self.high and self.step:
            return min(value + (self.low - value) % self.step, self.high)
        return value

    def at_most(self, value: int) -> int | None:
        if value < self.low:
            return None
        if self.high and value >= self.high:
            return self.high
        return value - (value - self.low) % self.step if self.high and self.step else value

    def __contains__(self, value: int) -> bool:
        return self.at_least(value) == value

    def in_bytes(self) -> str:
        if not self.high:
            return f"at least {byte_quantity(self.low)}"
        steps = f" in steps of {byte_quantity(self.step)}" if self.step else ""
        return f"{byte_quantity(self.low)} to {byte_quantity(self.high)}{steps}"


def _memory_grids(policy: SizingPolicy) -> tuple[_Grid, _Grid]:
    """Return the allowed memory sizes of the whole VM, and those of each core."""
    if policy.memory is None:
        return _Grid(), _Grid()
    step = size_in_bytes(policy.memory.step)

    def grid(bounds: MemoryRange | None) -> _Grid:
        if bounds is None:
            return _Grid()
        return _Grid(size_in_bytes(bounds.min), size_in_bytes(bounds.max), step)

    return grid(policy.memory), grid(policy.memory.per_core)


def policy_for(policies: Sequence[SizingPolicy], cores: int) -> SizingPolicy | None:
    """Return the policy whose range holds `cores`, or else the policy without a range."""
    for policy in policies:
        if policy.cores and policy.cores.min <= cores <= policy.cores.max:
            return policy
    if not policies:
        return SizingPolicy()
    return next((policy for policy in policies if policy.cores is None), None)


def violations(policies: Sequence[SizingPolicy], size: Size) -> list[str]:
    policy = policy_for(policies, size.cores)
    found = list(_core_violations(policy, size.cores))
    if policy is None:
        return found
    if not _fraction_allowed(policy, size.fraction):
        allowed = ", ".join(map(_spell, policy.core_fractions))
        stated = _spell(size.fraction) if size.fraction else "100% (none is stated)"
        found.append(f"core fraction {stated} is not one of {allowed}")
    if not _dedication_allowed(policy, size.dedicated):
        found.append(f"dedicatedCores may not be {str(size.dedicated).lower()}")
    whole, per_core = _memory_grids(policy)
    if size.memory not in whole:
        found.append(f"memory {byte_quantity(size.memory)} is not {whole.in_bytes()}")
    if size.memory // size.cores not in per_core:
        share = f"{byte_quantity(size.memory)} for {counted(size.cores, 'core')}"
        found.append(f"memory {share} is not {per_core.in_bytes()} a core")
    return found


def _core_violations(policy: SizingPolicy | None, cores: int) -> Iterator[str]:
    if policy is None:
        yield f"no sizing policy covers {counted(cores, 'core')}"
    elif (span := policy.cores) and cores not in _Grid(span.min, span.max, span.step or 0):
        yield f"the core count {cores} is not {span} in steps of {span.step}"
    # Whatever the class, cores are spread evenly over sockets.
    sockets = 8 if cores > 64 else 4 if cores > 32 else 2 if cores > 16 else 1
    if cores > _MOST_VM_CORES:
        yield f"no VM may have more than {_MOST_VM_CORES} cores"
    elif cores % sockets:
        yield f"{cores} cores cannot be spread evenly over {sockets} sockets"


def _fraction_allowed(policy: SizingPolicy, stated: int | str | None) -> bool:
    fraction = stated or policy.default_core_fraction or 100
    if fraction == AUTO:
        return allows_auto(policy.core_fractions)
    return not policy.core_fractions or fraction in policy.core_fractions


def _dedication_allowed(policy: SizingPolicy, stated: bool | None) -> bool:
    return stated is None or not policy.dedicated_cores or stated in policy.dedicated_cores


def nearest_sizes(policies: Sequence[SizingPolicy], size: Size) -> list[Size]:
    """Return the allowed sizes just below and above `size`, with as many cores if possible."""
    if same_cores := _sizes_with_cores(policies, size, size.cores):
        return same_cores
    fewer = range(min(size.cores - 1, _MOST_VM_CORES), 0, -1)
    more = range(size.cores + 1, _MOST_VM_CORES + 1)
    nearest: list[Size] = []
    for counts in (fewer, more):
        fitting = (_sizes_with_cores(policies, size, cores) for cores in counts)
        nearest += next(filter(None, fitting), [])
    return nearest


def _sizes_with_cores(policies: Sequence[SizingPolicy], size: Size, cores: int) -> list[Size]:
    policy = policy_for(policies, cores)
    if policy is None or any(_core_violations(policy, cores)):
        return []
    if not _fraction_allowed(policy, size.fraction):
        wanted = size.fraction if isinstance(size.fraction, int) else 100
        closest = min(policy.core_fractions, key=lambda other: (abs(other - wanted), -other))
        size = replace(size, fraction=closest)
    if not _dedication_allowed(policy, size.dedicated):
        size = replace(size, dedicated=not size.dedicated)
    amounts = {_nearest_memory(policy, cores, size.memory, upward) for upward in (False, True)}
    return [replace(size, cores=cores, memory=memory) for memory in sorted(filter(None, amounts))]


def _nearest_memory(policy: SizingPolicy, cores: int, memory: int, upward: bool) -> int | None:
    """Return the nearest allowed memory above or below, or None if there is none.

    The size is rounded to each of the two grids in turn, until it lies on both.
    """
    whole, per_core = _memory_grids(policy)
    snap = _Grid.at_least if upward else _Grid.at_most
    for _ in range(_MOST_SEARCH_STEPS):
        total = snap(whole, memory)
        share = None if total is None else snap(per_core, total // cores)
        if total is None or share is None:
            return None
        if share == total // cores:
            return total
        memory = share * cores
    return None
