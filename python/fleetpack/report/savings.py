"""What the ledgers say was saved: GPU-hours and money, beside restarts and downtime.

A drain saves in two stretches. While its empty Node is still there, the saving is an estimate:
the machine is still paid for. Once the Node is gone it is realised, until the pool grows back.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from fleetpack.report.ledger import Ledger, Row, amount, is_emptied, time_in
from fleetpack.rules.goals import stored_goal
from fleetpack.support.records import Record

SAVINGS_FORMAT = 1

_CENT = Decimal("0.01")
_EVER = datetime.min.replace(tzinfo=UTC)


class Figures(Record, frozen=True, kw_only=True):
    nodes_emptied: int = 0
    nodes_removed: int = 0
    realised_gpu_hours: float = 0
    realised_money: Decimal = Decimal("0.00")
    estimated_gpu_hours: float = 0
    estimated_money: Decimal = Decimal("0.00")
    unpriced_gpu_hours: float = 0  # those of both kinds that have no part in the money
    restarts: int = 0
    services_down: int = 0
    downtime_seconds: int = 0
    unmeasured_restarts: int = 0  # in rows that record no downtime
    drains_given_up: int = 0
    vetoes: int = 0  # no drains: nothing was evicted


class Line(Figures, frozen=True, kw_only=True):
    cluster: str
    pool: str
    month: str


class Savings(Record, frozen=True, kw_only=True):
    format: int = SAVINGS_FORMAT
    since: datetime | None
    until: datetime
    total: Figures
    lines: tuple[Line, ...]
    # Removals whose pool's size was never recorded, so that nothing could end their saving.
    unfollowed_removals: int = 0


@dataclass(frozen=True)
class Stretch:
    realised: bool
    start: datetime
    end: datetime | None  # None while it lasts
    gpus: int
    price: Decimal | None  # of the node, for an hour

    def hours_within(self, start: datetime, end: datetime) -> Decimal:
        overlap = min(self.end or end, end) - max(self.start, start)
        return Decimal(max(round(overlap.total_seconds()), 0)) / 3600


def stretches(row: Row) -> Iterator[Stretch]:
    if not is_emptied(row) or not (emptied := time_in(row, "ended") or time_in(row, "started")):
        return
    gpus, fate_seen = int(amount(row, "gpus_achieved")), time_in(row, "node_fate_seen")
    daily = amount(row, "estimated_savings_per_day")
    price = amount(row, "cost_per_hour") or daily / 24 or None
    if row.get("node_fate"):
        fate_seen = max(fate_seen or emptied, emptied)
    ended = time_in(row, "saving_ended")
    # An evacuated node is kept for maintenance, and nothing is meant to remove it.
    if stored_goal(row.get("goal")).afterwards != "closed":
        idle_until = min(filter(None, (fate_seen, ended)), default=None)
        yield Stretch(False, emptied, idle_until, gpus, price)
    if fate_seen and row.get("node_fate") == "removed":
        yield Stretch(True, fate_seen, ended, gpus, price)


def add_up(ledgers: Mapping[str, Ledger], since: datetime | None, until: datetime) -> Savings:
    """`ledgers` are by cluster. The period includes `since`, and leaves out `until`."""
    sums: dict[tuple[str, str, str], dict[str, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
    unfollowed = 0
    for cluster, ledger in ledgers.items():
        for row in ledger.rows():
            entries = [*_events(row, since or _EVER, until), *_hours(row, since or _EVER, until)]
            for time, field, value in entries:
                sums[cluster, row.get("policy", ""), f"{time:%Y-%m}"][field] += value
            if not (row.get("pool_gpus_limit") or row.get("saving_ended")):
                unfollowed += any(field == "realised_gpu_hours" for _, field, _ in entries)
    lines = tuple(
        Line(cluster=cluster, pool=pool, month=month, **_rounded(figures))
        for (cluster, pool, month), figures in sorted(sums.items())
    )
    return Savings(
        since=since, until=until, total=total(lines), lines=lines, unfollowed_removals=unfollowed
    )


def up_to(ledgers: Mapping[str, Ledger], time: datetime) -> Savings:
    """With what happened at `time` itself."""
    return add_up(ledgers, None, time + timedelta(microseconds=1))


def total(lines: Iterable[Figures]) -> Figures:
    lines = list(lines)
    fields = Figures.__struct_fields__
    sums = {name: sum(Decimal(str(getattr(line, name))) for line in lines) for name in fields}
    return Figures(**_rounded(sums))


def _rounded(sums: Mapping[str, Decimal | int]) -> dict[str, Any]:
    types = {field.name: field.type for field in msgspec.structs.fields(Figures)}
    return {name: types[name](Decimal(value).quantize(_CENT)) for name, value in sums.items()}


_Entry = tuple[datetime, str, Decimal | int]


def _events(row: Row, since: datetime, until: datetime) -> Iterator[_Entry]:
    """A drain's price falls in the month in which it started, as its row does."""
    if (started := time_in(row, "started")) and since <= started < until:
        restarts = amount(row, "evictions_achieved")
        yield started, "nodes_emptied", is_emptied(row)
        yield started, "drains_given_up", row.get("result") == "released"
        yield started, "vetoes", row.get("result") == "vetoed"
        yield started, "restarts", restarts
        yield started, "services_down", amount(row, "services_down")
        yield started, "downtime_seconds", amount(row, "downtime_seconds")
        yield started, "unmeasured_restarts", 0 if row.get("downtime_seconds") else restarts
    seen = time_in(row, "node_fate_seen")
    if seen and row.get("node_fate") == "removed" and since <= seen < until:
        yield seen, "nodes_removed", 1


def _hours(row: Row, since: datetime, until: datetime) -> Iterator[_Entry]:
    for stretch in stretches(row):
        kind = "realised" if stretch.realised else "estimated"
        for start, end in _months(max(stretch.start, since), min(stretch.end or until, until)):
            hours = stretch.hours_within(start, end)
            yield start, f"{kind}_gpu_hours", hours * stretch.gpus
            if stretch.price is None:
                yield start, "unpriced_gpu_hours", hours * stretch.gpus
            else:
                yield start, f"{kind}_money", hours * stretch.price


def _months(start: datetime, end: datetime) -> Iterator[tuple[datetime, datetime]]:
    while start < end:
        first = start.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        following = (first + timedelta(days=32)).replace(day=1)
        yield start, min(following, end)
        start = following
