"""Keeps the ledger of drains: a CSV file for each month, and a row for each drain.

The ledger is the only record of past drains, so rows are added and updated but never dropped,
columns that someone added are kept, and a file that can't be read is refused.
"""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from itertools import product

from fleetpack.model.history import DrainOutcome
from fleetpack.report.csv_files import Row, cell, read_rows, write_rows
from fleetpack.report.document import printable
from fleetpack.report.savings_meter import Meter
from fleetpack.rules.goals import stored_goal
from fleetpack.support.records import DamagedRecordError
from fleetpack.support.times import timestamp

LEDGER_FORMAT = 1
LEDGER_FILE = re.compile(r"ledger/\d{4}-\d\d\.csv")
_MOST_DIGITS = 15
_YEARS = range(2000, 3000)
_TIMES = ("started", "ended", "node_fate_seen", "saving_ended", "metered_from")
COLUMNS = (
    "started",
    "ended",
    "policy",
    "node",
    "result",
    "reason",
    "gpus_predicted",
    "gpus_achieved",
    "evictions_predicted",
    "evictions_achieved",
    "landings_as_predicted",
    "estimated_savings_per_day",
    "realised_savings_per_day",
    "node_fate",
    "node_fate_seen",
    "commit",
    "node_uid",
    "id",
    "format",
    # A ledger may lack the columns from here on, or leave them empty in its older rows.
    "goal",
    "surges",
    "services_down",
    "downtime_seconds",
    "arrivals",
    "cost_per_hour",
    "pool_gpus_limit",
    "saving_ended",
    "saving_ended_by",
    "metered_from",
)

Pools = Mapping[str, Collection[str]]  # by policy: its nodes


def ledger_path(drain: DrainOutcome) -> str:
    """Return the file that has the drain's row, which is that of the month in which it began."""
    return f"ledger/{drain.started.astimezone(UTC):%Y-%m}.csv"


def amount(row: Row, column: str) -> Decimal:
    """Return the number in a cell, or zero if the cell holds none."""
    try:
        number = Decimal(row.get(column, ""))
    except InvalidOperation:
        return Decimal(0)
    return number if number.is_finite() and number.adjusted() < _MOST_DIGITS else Decimal(0)


def time_in(row: Row, column: str) -> datetime | None:
    """Return the time in a cell, or None if the cell is empty.

    Any other text is refused, because a guess would falsify the sums.
    """
    if not (text := row.get(column, "")):
        return None
    try:
        time = datetime.fromisoformat(text)
        if time.year not in _YEARS:
            raise ValueError(text)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError) as error:
        raise DamagedRecordError(
            f"The ledger's row {printable(row['id'], 80)} has {printable(text, 40)!r} in {column}: "
            "write it like 2026-06-15T08:00:00Z"
        ) from error


def is_emptied(row: Row) -> bool:
    """Say whether the row's drain emptied its node.

    Its result is not enough: making room and evacuating part of a node end as `drained` too.
    """
    whole = stored_goal(row.get("goal")).needs_whole_node or amount(row, "gpus_achieved") > 0
    return row.get("result") == "drained" and whole


@dataclass
class News:
    """The drains that have begun, moved or ended, and the rows that changed in other ways."""

    drains: list[DrainOutcome]
    amended: list[Row]
    removed: list[Row]
    ended: list[Row]


class Ledger:
    """One cluster's drains, with the meter that counts what its pools pay and save."""

    def __init__(
        self,
        files: Mapping[str, bytes],
        folder: str = "",
        meter: Meter | None = None,
        reported: datetime | None = None,
    ) -> None:
        self.meter = meter or Meter()
        self.reported = reported  # when the cluster last reported, if that is known
        self.months = {
            path: read_rows(folder + path, content, LEDGER_FORMAT)
            for path, content in files.items()
        }
        self.news = News([], [], [], [])
        self._changed: set[str] = set()

    def rows(self) -> Iterator[Row]:
        """Yield every row, the oldest first."""
        return (row for _, row in self._filed())

    def record(self, drain: DrainOutcome) -> bool:
        """Add or update the drain's row, and return whether the ledger didn't know this yet."""
        path, new = ledger_path(drain), _row(drain)
        rows = self.months.setdefault(path, [])
        old = next((row for row in reversed(rows) if row["id"] == new["id"]), None)
        if old is None:
            rows.append(new)
            self.news.drains.append(drain)
        else:
            had_ended = old.get("result") != "in-progress"
            if new.items() <= old.items() or (had_ended and drain.result == "in-progress"):
                return False
            if had_ended and old.get("result") == drain.result:
                self.news.amended.append(old)
            else:
                self.news.drains.append(drain)
            old.update(new)
        self._changed.add(path)
        return True

    def has_sound_times(self) -> bool:
        """Say whether every time can be read. A spreadsheet may have rewritten them.

        Times that can't be read stop no report. They only leave its sums out.
        """
        try:
            for row, column in product(self.rows(), _TIMES):
                time_in(row, column)
        except DamagedRecordError:
            return False
        return True

    def awaiting_removal(self) -> tuple[str, ...]:
        """Return the UIDs of the emptied Nodes that have been neither removed nor used again."""
        return tuple(sorted({row["node_uid"] for _, row in self._awaiting()}))

    def emptied_nodes(self) -> tuple[str, ...]:
        """Return the names of the nodes of `awaiting_removal`."""
        return tuple(sorted({row.get("node", "") for _, row in self._awaiting()}))

    def settle(self, present: frozenset[str] | None, reused: set[str], time: datetime) -> None:
        """Note what became of emptied nodes.

        A node that was put to use again saved nothing, even if it is removed later. But a node
        that is reused and removed between two passes is never seen in use, and counts as removed.
        """
        awaiting = list(self._awaiting())
        latest = {row["node_uid"]: row for _, row in awaiting}
        for path, row in awaiting:
            superseded = latest[row["node_uid"]] is not row
            if not superseded and present is not None and row["node_uid"] not in present:
                saved = row.get("estimated_savings_per_day", "")
                row.update(node_fate="removed", realised_savings_per_day=saved)
                self.news.removed.append(row)
            elif superseded or row.get("node") in reused:
                row.update(node_fate="reused")
            else:
                continue
            row["node_fate_seen"] = timestamp(time)
            self._changed.add(path)

    def hand_over_to_meter(self, time: datetime) -> None:
        """Note that from `time` on, the meter counts what the removed nodes save."""
        for path, row in self._saving():
            if not row.get("metered_from"):
                row["metered_from"] = timestamp(time)
                self._changed.add(path)

    def end_unwatched(self, before: Pools, now: Pools, time: datetime) -> None:
        """End the estimates for empty nodes whose policy has gone.

        Nothing would notice such a node getting work again.
        """
        left = {node for policy in before.keys() - now.keys() for node in before[policy]}
        left.difference_update(*now.values())
        for path, row in self._awaiting():
            if row.get("node") in left and not row.get("saving_ended"):
                row.update(saving_ended=timestamp(time), saving_ended_by="policy-gone")
                self.news.ended.append(row)
                self._changed.add(path)

    def end_all_savings(self, time: datetime) -> None:
        """End every saving that still runs, because another cluster takes the ledger over.

        The new cluster can't tell what became of the old cluster's emptied nodes, so they must
        not count as removed.
        """
        for path, row in [*self._awaiting(), *self._saving()]:
            if not row.get("node_fate"):
                row.update(node_fate="unknown", node_fate_seen=timestamp(time))
            if not row.get("saving_ended"):
                row.update(saving_ended=timestamp(time), saving_ended_by="cluster-replaced")
                self.news.ended.append(row)
            self._changed.add(path)

    def changed_files(self) -> dict[str, bytes]:
        rows = {path: write_rows(COLUMNS, self.months[path]) for path in sorted(self._changed)}
        return rows | self.meter.changed_files()

    def _filed(self) -> Iterator[tuple[str, Row]]:
        return ((path, row) for path in sorted(self.months) for row in self.months[path])

    def _awaiting(self) -> Iterator[tuple[str, Row]]:
        for path, row in self._filed():
            if is_emptied(row) and row.get("node_uid") and not row.get("node_fate"):
                yield path, row

    def _saving(self) -> Iterator[tuple[str, Row]]:
        for path, row in self._filed():
            if row.get("node_fate") == "removed" and not row.get("saving_ended"):
                yield path, row


def _row(drain: DrainOutcome) -> Row:
    as_predicted = sum(
        landing.actual is not None and landing.actual == (landing.predicted or landing.planned)
        for landing in drain.landings
    )
    drained = drain.result == "drained"
    moved = [landing for landing in drain.landings if landing.evicted]
    downtime = sum(landing.downtime_seconds for landing in moved)
    arrivals = (f"{arrival.pod}={arrival.node or ''}" for arrival in drain.arrivals)
    cells = {
        "started": timestamp(drain.started),
        "ended": timestamp(drain.ended) if drain.ended else "",
        "policy": drain.policy,
        "node": drain.node,
        "result": drain.result,
        "reason": drain.reason,
        "gpus_predicted": drain.gpus,
        "gpus_achieved": drain.gpus if drained else 0,
        "evictions_predicted": len(drain.landings),
        "evictions_achieved": drain.evictions,
        "landings_as_predicted": as_predicted,
        "estimated_savings_per_day": (
            f"{24 * Decimal(drain.cost_per_hour):.2f}" if drained and drain.cost_per_hour else ""
        ),
        "commit": drain.commit,
        "node_uid": drain.node_uid,
        "id": drain.id,
        "format": LEDGER_FORMAT,
        "goal": drain.goal,
        "surges": sum(landing.method == "surge" for landing in moved),
        "services_down": len({landing.workload for landing in moved if landing.downtime_seconds}),
        "downtime_seconds": math.ceil(downtime),
        "arrivals": " ".join(arrivals),
        "cost_per_hour": drain.cost_per_hour or "",
    }
    return {column: cell(str(value)) for column, value in cells.items()}
