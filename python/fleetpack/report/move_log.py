"""The log of moves on the report branch: a CSV file for each month, and a row for each evicted pod.

The ledger tells the cluster's operator what a drain achieved. This log tells the owner of a service
when the service was moved, why, how and by which commit, long after Kubernetes has dropped the
Events. As in the ledger, rows are added and updated but never dropped.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta

from fleetpack.model.history import DrainOutcome, Landing
from fleetpack.report.csv_files import Row, cell, read_rows, write_rows
from fleetpack.report.document import Block, Folded, Heading, Paragraph, Span, Table, Text, code
from fleetpack.support.times import timestamp

MOVE_LOG_FORMAT = 1
MOVE_LOG_FILE = re.compile(r"moves/\d{4}-\d\d\.csv")
_COLUMNS = (
    "time",
    "workload",
    "pod",
    "from",
    "to",
    "method",
    "downtime_seconds",
    "goal",
    "policy",
    "commit",
    "drain",
    "id",
    "format",
)


def paths_of(drains: Iterable[DrainOutcome]) -> set[str]:
    """Return the files in which the moves of these drains are, or will be."""
    return {_path(time) for drain in drains for _, time in _evictions(drain)}


def recent_paths(now: datetime) -> list[str]:
    """Return the files of this month and of the last, which the cluster's page adds up."""
    return [_path(now), _path(now.astimezone(UTC).replace(day=1) - timedelta(days=1))]


class MoveLog:
    """Some months of one cluster's log. It must be given every month that it is to change."""

    def __init__(self, files: Mapping[str, bytes], folder: str = "") -> None:
        self._months = {
            path: read_rows(folder + path, content, MOVE_LOG_FORMAT)
            for path, content in files.items()
        }
        self._changed: set[str] = set()

    def record(self, drain: DrainOutcome) -> bool:
        """Add or update a row for each pod that the drain evicted, and say if any was news."""
        news = False
        for landing, time in _evictions(drain):
            path, new = _path(time), _row(drain, landing, time)
            rows = self._months.setdefault(path, [])
            old = next((row for row in reversed(rows) if row["id"] == new["id"]), None)
            if old is None:
                rows.append(new)
            elif new.items() <= old.items() or (old.get("to") and not new["to"]):
                continue  # the log knows as much already, or more
            else:
                old.update(new)
            self._changed.add(path)
            news = True
        return news

    def changed_files(self) -> dict[str, bytes]:
        return {path: write_rows(_COLUMNS, self._months[path]) for path in sorted(self._changed)}

    def section(self, now: datetime, stored: Iterable[str]) -> Iterator[Block]:
        """Yield how often each workload was moved lately. `stored` are all files on the branch."""
        if not (paths := sorted({*stored, *self._changed}, reverse=True)):
            return
        yield Heading("Moves by workload")
        links = (part for path in paths for part in (" ", Span(_month(path), link=path)))
        yield Paragraph(("Every move is in the log of its month:", *links))
        recent = recent_paths(now)
        counts = [
            Counter(row.get("workload", "") for row in self._months.get(p, ())) for p in recent
        ]
        rows: list[list[Text]] = [
            [code(workload), *(f"{month[workload]:,}" for month in counts)]
            for workload, _ in (counts[0] + counts[1]).most_common()
        ]
        if rows:
            table = Table(["Workload", *map(_month, recent)], rows)
            yield Folded("Pods moved this month and last, the most first", [table])


def _evictions(drain: DrainOutcome) -> Iterator[tuple[Landing, datetime]]:
    """Yield each move that evicted its pod, with the time of that or else of the drain's start."""
    return ((move, move.evicted_at or drain.started) for move in drain.landings if move.evicted)


def _path(time: datetime) -> str:
    return f"moves/{time.astimezone(UTC):%Y-%m}.csv"


def _month(path: str) -> str:
    return path.removeprefix("moves/").removesuffix(".csv")


def _row(drain: DrainOutcome, landing: Landing, time: datetime) -> Row:
    cells = {
        "time": timestamp(time),
        "workload": landing.workload,
        "pod": landing.pod,
        "from": landing.source or drain.node,
        "to": landing.actual or "",
        "method": landing.method,
        "downtime_seconds": math.ceil(landing.downtime_seconds),
        "goal": drain.goal,
        "policy": drain.policy,
        "commit": drain.commit,
        "drain": drain.id,
        "id": f"{drain.id}/{landing.pod}",
        "format": MOVE_LOG_FORMAT,
    }
    return {column: cell(str(value)) for column, value in cells.items()}
