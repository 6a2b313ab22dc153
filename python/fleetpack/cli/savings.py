"""The `savings` command, which adds up the ledgers on the report branch."""

import re
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Annotated

from fleetpack.cli import options
from fleetpack.cli.options import option
from fleetpack.model.names import DEFAULT_REPORT_BRANCH
from fleetpack.support.errors import UsageError
from fleetpack.support.times import now, timestamp


class SavingsFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"


def savings(
    repo: options.Repo,
    since: Annotated[
        str | None,
        option("--since", "A month, a day, a time, or days ago, like 30d.", metavar="WHEN"),
    ] = None,
    until: Annotated[
        str | None,
        option("--until", "The first moment to leave out. Default: now.", metavar="WHEN"),
    ] = None,
    report_branch: options.ReportBranch = DEFAULT_REPORT_BRANCH,
    output: Annotated[
        SavingsFormat, option("--output", "How to print the result.", "-o")
    ] = SavingsFormat.TEXT,
) -> None:
    """Add up the GPU-hours and money that drains saved, from the ledgers in Git.

    \b
    Example:
      fleetpack savings --repo git@git.example.com:platform/fleet.git --since 30d
    """
    from fleetpack.report.savings_pages import savings_csv, savings_document
    from fleetpack.run.savings import read_savings

    present = now()
    start = _moment(since, "--since", present) if since else None
    # The ledgers' times are whole seconds, and what happened in this one counts.
    end = present + timedelta(seconds=1)
    end = min(_moment(until, "--until", present), end) if until else end
    if start and start >= end:
        raise UsageError(f"--since must be before {timestamp(end)}, when the period ends")
    found = read_savings(repo, report_branch, start, end)
    if output is SavingsFormat.CSV:
        options.show(savings_csv(found))
    else:
        options.show_result(found, savings_document(found), output)


def _moment(text: str, flag: str, present: datetime) -> datetime:
    if days := re.fullmatch(r"([0-9]{1,5})d", text):
        return present - timedelta(days=int(days[1]))
    try:
        time = datetime.fromisoformat(f"{text}-01" if re.fullmatch(r"\d{4}-\d\d", text) else text)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError) as error:
        raise UsageError(
            f"{flag}: {text[:100]!r} is not a time: write it like 2026-06, 2026-06-15, "
            "2026-06-15T08:00:00Z or 30d"
        ) from error
