"""The meter: the GPU-hours that each pool paid for, requested and saved, as a CSV file a month.

Each report closes the period since the last report, and opens the next. A pass reports at once
when a pool that saves gains or loses a node, so an open period can be counted at its first rate.
It lasts an hour at most, because a job that has stopped would report no change either.
"""

import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, NamedTuple

import msgspec
from msgspec.structs import replace

from fleetpack.model.layouts import Layouts, PoolLayout
from fleetpack.report.csv_files import to_csv
from fleetpack.report.savings_baseline import first_baselines, follow, saving
from fleetpack.support.errors import require_format
from fleetpack.support.records import DamagedRecordError, Record, read_versioned

METER_FORMAT = 1
METER_FILE = re.compile(r"meter/\d{4}-\d\d\.csv")
POOLS_FILE = "meter/pools.json"

OPEN_PERIOD = timedelta(hours=1)
# A running job reports at least this often. After twice as long, the job had stopped.
LONGEST_SILENCE = timedelta(hours=12)

_SECOND, _HOUR = timedelta(seconds=1), timedelta(hours=1)
_PRECISION = Decimal("0.000001")
_LARGEST = 10**15
_SUMS = (
    "paid_gpu_hours",
    "requested_gpu_hours",
    "saved_gpu_hours",
    "saved_money",
    "unpriced_gpu_hours",
)
_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class Period(msgspec.Struct, frozen=True):
    """A row of the meter."""

    start: _Time
    end: _Time
    policy: str
    paid_gpu_hours: Decimal
    requested_gpu_hours: Decimal
    saved_gpu_hours: Decimal
    saved_money: Decimal
    unpriced_gpu_hours: Decimal  # the part of the saved hours that has no part in the money
    is_open: bool = False  # the saving is expected, and the next report replaces the row
    format: int = METER_FORMAT

    def __post_init__(self) -> None:
        if not (self.start.year >= 2000 and 0 < self.hours <= 48):
            raise ValueError("a period must end after its start, and within two days")
        sums = (getattr(self, name) for name in _SUMS)
        if not all(value.is_finite() and 0 <= value < _LARGEST for value in sums):
            raise ValueError("a sum is out of range")

    @property
    def hours(self) -> Decimal:
        return hours_between(self.start, self.end)


class _Rates(NamedTuple):
    """A period's sums, for each hour of it."""

    paid: Decimal
    requested: Decimal
    saved: Decimal = Decimal(0)
    money: Decimal = Decimal(0)
    unpriced: Decimal = Decimal(0)


class _Pool(Record, frozen=True):
    real: PoolLayout
    baselines: tuple[PoolLayout, ...] = ()  # none until fleetpack has moved or steered a pod


class _Pools(Record, frozen=True, kw_only=True):
    """The pools at the last report."""

    format: int = METER_FORMAT
    time: _Time
    pools: dict[str, _Pool]


def hours_between(start: datetime, end: datetime) -> Decimal:
    """Return the hours from `start` to `end`, to the second, or zero if `end` is earlier."""
    return Decimal(max(round((end - start).total_seconds()), 0)) / 3600


class Meter:
    """One cluster's meter. `folder` is for the messages about a file that can't be read."""

    def __init__(self, files: Mapping[str, bytes] = {}, folder: str = "") -> None:
        self._folder = folder
        self._months = {path: _parse(folder + path, content) for path, content in files.items()}
        self._changed: set[str] = set()
        self._pools: _Pools | None = None

    def periods(self) -> Iterator[Period]:
        return (period for path in sorted(self._months) for period in self._months[path])

    @property
    def compared_pools(self) -> list[str]:
        """Return the policies whose pools have a baseline, as of `advance`."""
        pools = self._pools.pools if self._pools else {}
        return [name for name, pool in pools.items() if pool.baselines]

    def advance(
        self,
        stored: bytes | None,
        time: datetime,
        layouts: Layouts,
        drained: Mapping[str, Collection[str]],
    ) -> None:
        """Count the time since the report that wrote `stored`, the content of `POOLS_FILE`.

        `drained` names, by policy, the nodes that drains have moved pods off since that report.
        """
        last = self._last_report(stored, time)
        self._drop_open_periods()
        pools, found_at = {}, time - layouts.drain_time
        if last.pools:
            found_at = max(found_at, last.time)
        for policy, real in layouts.left.items():
            ours, earlier = drained.get(policy, ()), last.pools.get(policy)
            found = layouts.found[policy]
            first = _followed(earlier, found, ours) if earlier else _Pool(found)
            if ours and not first.baselines:
                first = replace(first, baselines=first_baselines(first.real))
            pools[policy] = pool = _followed(first, real, ours)
            if earlier and _SECOND <= found_at - last.time <= 2 * LONGEST_SILENCE:
                self._add(_period(policy, last.time, found_at, _between_passes(earlier, first)))
            if time - found_at >= _SECOND:
                self._add(_period(policy, found_at, time, _mean(_rates(first), _rates(pool))))
            expected = _rates(pool)._replace(paid=Decimal(0), requested=Decimal(0))
            self._add(replace(_period(policy, time, time + OPEN_PERIOD, expected), is_open=True))
        self._pools = _Pools(time=max(time, last.time), pools=pools)

    def changed_files(self) -> dict[str, bytes]:
        files = {path: _encode(self._months[path]) for path in sorted(self._changed)}
        if self._pools and (self._pools.pools or self._months):
            # Indented, so that Git stores only the lines that change.
            files[POOLS_FILE] = msgspec.json.format(msgspec.json.encode(self._pools), indent=1)
        return files

    def _last_report(self, stored: bytes | None, time: datetime) -> _Pools:
        """Return the stored pools. Without them the baselines start again, which errs low."""
        if stored is not None:
            with suppress(DamagedRecordError):
                return read_versioned(self._folder + POOLS_FILE, stored, _Pools, METER_FORMAT)
        return _Pools(time=time, pools={})

    def _drop_open_periods(self) -> None:
        for path, periods in self._months.items():
            if any(period.is_open for period in periods):
                periods[:] = (period for period in periods if not period.is_open)
                self._changed.add(path)

    def _add(self, new: Period) -> None:
        """Add a period. Those that follow each other within an hour share a row, to save space."""
        path = f"meter/{new.start.astimezone(UTC):%Y-%m}.csv"
        periods = self._months.setdefault(path, [])
        self._changed.add(path)
        last = next((period for period in reversed(periods) if period.policy == new.policy), None)
        if last and not new.is_open and last.end == new.start and new.end - last.start <= _HOUR:
            sums = {name: getattr(last, name) + getattr(new, name) for name in _SUMS}
            periods[periods.index(last)] = replace(last, end=new.end, **sums)
        else:
            periods.append(new)


def _followed(pool: _Pool, real: PoolLayout, drained: Collection[str]) -> _Pool:
    baselines = pool.baselines or (first_baselines(pool.real) if real.is_steered else ())
    followed = (follow(each, pool.real, real, drained, n) for n, each in enumerate(baselines))
    return _Pool(real, tuple(followed))


def _rates(pool: _Pool) -> _Rates:
    requested = Decimal(pool.real.used_milli().total()) / 1000
    return _Rates(Decimal(pool.real.gpus), requested, *saving(pool.baselines, pool.real))


def _mean(first: _Rates, second: _Rates) -> _Rates:
    return _Rates(*((a + b) / 2 for a, b in zip(first, second, strict=True)))


def _between_passes(last: _Pool, now: _Pool) -> _Rates:
    """Return the rates from one report to the start of the pass that makes the next.

    A pool with a baseline kept its nodes, or a pass would have reported. The baseline changed at
    some unknown time, so the smaller of its two savings counts.
    """
    mean = _mean(_rates(last), _rates(now))
    if not (last.baselines and now.baselines):
        return _Rates(mean.paid, mean.requested)
    held = (_rates(last), _rates(_Pool(last.real, now.baselines)))
    return min(held, key=lambda rates: (rates.saved, rates.money))._replace(
        requested=mean.requested
    )


def _period(policy: str, start: datetime, end: datetime, rates: _Rates) -> Period:
    hours = hours_between(start, end)
    paid, requested, saved, money, unpriced = ((hours * r).quantize(_PRECISION) for r in rates)
    return Period(start, end, policy, paid, requested, saved, money, unpriced)


def _parse(path: str, content: bytes) -> list[Period]:
    try:
        rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))
        formats = [int(row["format"]) for row in rows if (row.get("format") or "").isdecimal()]
        require_format(f"The report's {path}", max(formats, default=0), METER_FORMAT)
        return msgspec.convert(rows, list[Period], strict=False)
    except (csv.Error, ValueError, msgspec.ValidationError) as error:
        raise DamagedRecordError(
            f"The report's {path} can't be read ({error}), and rewriting it would lose savings: "
            "repair it or restore it from the branch's history"
        ) from error


def _encode(periods: list[Period]) -> bytes:
    return to_csv(Period.__struct_fields__, msgspec.to_builtins(periods)).encode()
