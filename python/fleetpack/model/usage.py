"""Measured GPU use: what the exporters recorded, and what `scan --prometheus` makes of it."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Literal

from msgspec import Struct

from fleetpack.support.records import Record

Exporter = Literal["dcgm", "hami", "amd"]
UsageVerdict = Literal["idle", "oversized", "fits", "unknown"]


class MeasuredUse(Struct, kw_only=True, gc=False):
    """What one container did on one card, or on one MIG instance, over the whole period.

    A set of hours is an integer in which bit `i` stands for the hour that ended `i` hours ago.
    Activity runs from 0 to 1, and memory is in MiB.
    """

    exporter: Exporter
    namespace: str
    pod: str
    card: str
    cluster: str = ""  # only where one server holds several clusters
    shared: bool = False  # the exporter itself says that the figures are not this pod's alone
    activity_hours: int = 0
    peak_activity: float = 0
    mean_activity: float = 0
    memory_hours: int = 0
    peak_memory: float = 0
    least_memory: float | None = None  # the lowest hourly peak, after the hour in which it started


class Measurements(Struct, frozen=True, kw_only=True):
    """All that Prometheus said about the last `hours` hours."""

    hours: int
    cards: Sequence[MeasuredUse] = ()
    warnings: tuple[str, ...] = ()
    complete: bool = True  # if not, any peak may be among what is missing


class WorkloadUsage(Record, frozen=True, kw_only=True):
    """One workload's request beside its measured use. Amounts of GPU are in thousandths."""

    workload: str  # namespace/name
    kind: str
    verdict: UsageVerdict
    reason: str  # a clause that explains the verdict
    pods: int  # running today
    requested_milli: int
    pods_measured: int = 0  # over the whole period, past pods included
    hours_measured: int = 0
    used_milli: int | None = None  # the mean, over all of today's pods
    peak_percent: int | None = None  # of its busiest card or MIG instance
    peak_memory_mib: int | None = None  # on any one card
    reserves_memory: bool = False
    request: str | None = None  # YAML to paste
    advice: str = ""  # a sentence on where the request goes
    returned_milli: int = 0  # what following the advice gives back
    nodes_freed: int | None = None  # by this advice alone; None if that was not worked out
    savings_per_day: Decimal | None = None

    @property
    def namespace(self) -> str:
        return self.workload.partition("/")[0]


class NamespaceUsage(Record, frozen=True, kw_only=True):
    namespace: str
    requested_milli: int
    used_milli: int | None  # by the workloads that were measured; None if none was
    returned_milli: int
    idle: int
    oversized: int
    unknown: int


class Gain(Record, frozen=True, kw_only=True):
    """What the packer would free beyond the scan's own plan, once these workloads change."""

    workloads: tuple[str, ...] = ()
    nodes: int = 0
    gpus: int = 0
    savings_per_day: Decimal = Decimal(0)  # over the nodes that have a price


class UsageSummary(Record, frozen=True, kw_only=True):
    hours: int
    memory_margin_percent: int
    requested_milli: int
    measured_milli: int  # the part of `requested_milli` whose use is known
    used_milli: int
    resizing: Gain
    stopping_idle: Gain  # on top of all the resizing
    namespaces: tuple[NamespaceUsage, ...]
    warnings: tuple[str, ...] = ()
