"""Adds up what was paid and saved, beside the restarts and the downtime that it cost.

A saving is realised once the pool is smaller than it would be without fleetpack. The meter counts
that. While an emptied Node is still there, and so still paid for, the ledger gives an estimate.
A ledger row from before the meter has its own realised saving, up to when the meter took over.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from fleetpack.report.csv_files import Row
from fleetpack.report.ledger import Ledger, amount, is_emptied, time_in
from fleetpack.report.savings_meter import OPEN_PERIOD, Period, hours_between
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
    # Simply measured, whatever fleetpack did.
    paid_gpu_hours: float = 0
    requested_gpu_hours: float = 0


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


@dataclass(frozen=True, kw_only=True)
class Stretch:
    """A time through which a pool saves at one rate. The rates are for an hour."""

    pool: str
    realised: bool
    start: datetime
    end: datetime | None  # None if nothing says how long it lasts
    lasts: bool  # it was still running at the last report
    gpus: Decimal
    money: Decimal
    unpriced_gpus: Decimal


def stretches(ledger: Ledger) -> Iterator[Stretch]:
    """Yield one cluster's savings. None counts for more than an hour past its last report."""
    horizon = ledger.reported and ledger.reported + OPEN_PERIOD
    for row in ledger.rows():
        yield from _row_stretches(row, horizon)
    for period in ledger.meter.periods():
        if period.saved_gpu_hours or period.saved_money:
            yield Stretch(
                pool=period.policy,
                realised=True,
                start=period.start,
                end=period.end,
                lasts=period.is_open,
                gpus=period.saved_gpu_hours / period.hours,
                money=period.saved_money / period.hours,
                unpriced_gpus=period.unpriced_gpu_hours / period.hours,
            )


def _row_stretches(row: Row, horizon: datetime | None) -> Iterator[Stretch]:
    if not is_emptied(row) or not (emptied := time_in(row, "ended") or time_in(row, "started")):
        return
    gpus, fate_seen = amount(row, "gpus_achieved"), time_in(row, "node_fate_seen")
    price = amount(row, "cost_per_hour") or amount(row, "estimated_savings_per_day") / 24
    is_priced = price or row.get("cost_per_hour")  # a prepaid node's price is 0

    def stretch(realised: bool, start: datetime, *endings: datetime | None) -> Stretch:
        end = min(filter(None, (*endings, time_in(row, "saving_ended"))), default=None)
        return Stretch(
            pool=row.get("policy", ""),
            realised=realised,
            start=start,
            end=end or horizon,
            lasts=end is None,
            gpus=gpus,
            money=price,
            unpriced_gpus=Decimal(0) if is_priced else gpus,
        )

    if row.get("node_fate"):
        fate_seen = max(fate_seen or emptied, emptied)
    # An evacuated node is kept for maintenance, and nothing is meant to remove it.
    if stored_goal(row.get("goal")).afterwards != "closed":
        yield stretch(False, emptied, fate_seen)
    if fate_seen and row.get("node_fate") == "removed":
        yield stretch(True, fate_seen, time_in(row, "metered_from"))


def add_up(ledgers: Mapping[str, Ledger], since: datetime | None, until: datetime) -> Savings:
    """Return the sums of `ledgers`, which are by cluster, from `since` to just before `until`."""
    sums: dict[tuple[str, str, str], dict[str, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
    unfollowed, start = 0, since or _EVER
    for cluster, ledger in ledgers.items():
        sources = [
            *((row.get("policy", ""), _events(row, start, until)) for row in ledger.rows()),
            *((each.pool, _saved(each, start, until)) for each in stretches(ledger)),
            *((each.policy, _measured(each, start, until)) for each in ledger.meter.periods()),
        ]
        for pool, entries in sources:
            for time, field, value in entries:
                sums[cluster, pool, f"{time:%Y-%m}"][field] += value
        unfollowed += sum(_is_unfollowed(row, until) for row in ledger.rows())
    lines = tuple(
        Line(cluster=cluster, pool=pool, month=month, **_rounded(figures))
        for (cluster, pool, month), figures in sorted(sums.items())
    )
    return Savings(
        since=since, until=until, total=total(lines), lines=lines, unfollowed_removals=unfollowed
    )


def up_to(ledgers: Mapping[str, Ledger], time: datetime) -> Savings:
    """Return the sums from the beginning, including what happened at `time` itself."""
    return add_up(ledgers, None, time + timedelta(microseconds=1))


def total(lines: Iterable[Figures]) -> Figures:
    """Return the sum of each figure over the lines."""
    lines = list(lines)
    fields = Figures.__struct_fields__
    sums = {name: sum(Decimal(str(getattr(line, name))) for line in lines) for name in fields}
    return Figures(**_rounded(sums))


def _rounded(sums: Mapping[str, Decimal | int]) -> dict[str, Any]:
    types = {field.name: field.type for field in msgspec.structs.fields(Figures)}
    return {name: types[name](Decimal(value).quantize(_CENT)) for name, value in sums.items()}


_Entry = tuple[datetime, str, Decimal | int]


def _events(row: Row, since: datetime, until: datetime) -> Iterator[_Entry]:
    """Yield a drain's counts. Its restarts fall in the month in which it started, like its row."""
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


def _is_unfollowed(row: Row, until: datetime) -> bool:
    seen = time_in(row, "node_fate_seen") if row.get("node_fate") == "removed" else None
    has_end = any(map(row.get, ("pool_gpus_limit", "saving_ended", "metered_from")))
    return seen is not None and seen < until and not has_end


def _saved(stretch: Stretch, since: datetime, until: datetime) -> Iterator[_Entry]:
    kind = "realised" if stretch.realised else "estimated"
    for start, end in _months(max(stretch.start, since), min(stretch.end or until, until)):
        hours = hours_between(start, end)
        yield start, f"{kind}_gpu_hours", hours * stretch.gpus
        yield start, f"{kind}_money", hours * stretch.money
        yield start, "unpriced_gpu_hours", hours * stretch.unpriced_gpus


def _measured(period: Period, since: datetime, until: datetime) -> Iterator[_Entry]:
    if period.is_open:
        return
    for start, end in _months(max(period.start, since), min(period.end, until)):
        share = hours_between(start, end) / period.hours
        yield start, "paid_gpu_hours", share * period.paid_gpu_hours
        yield start, "requested_gpu_hours", share * period.requested_gpu_hours


def _months(start: datetime, end: datetime) -> Iterator[tuple[datetime, datetime]]:
    while start < end:
        first = start.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        following = (first + timedelta(days=32)).replace(day=1)
        yield start, min(following, end)
        start = following
