"""Holds the results of `doctor`'s checks, and lays them out for printing."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from fleetpack.report.document import Block, Paragraph, Span, Style, Table
from fleetpack.support.errors import FleetpackError
from fleetpack.support.records import Record
from fleetpack.support.wording import counted

Result = Literal["ok", "warning", "failed", "skipped"]
_STYLES: dict[Result, Style] = {"skipped": "dim", "warning": "warn", "failed": "bad"}


class Check(Record, frozen=True):
    area: str  # cluster, crds, permissions, job, git, forge, palette or controllers
    result: Result
    message: str
    remedy: str = ""


class Diagnosis(Record, frozen=True, kw_only=True):
    format: int = 1
    healthy: bool
    checks: tuple[Check, ...]


def catching(
    area: str, examine: Callable[[], Iterable[Check]], remedy: str = ""
) -> Iterator[Check]:
    """Yield the checks of `examine`, and turn its error into a failed check, so the rest go on."""
    try:
        yield from examine()
    except FleetpackError as error:
        yield Check(area, "failed", str(error), remedy)


def diagnosis_document(diagnosis: Diagnosis) -> Iterator[Block]:
    """Lay out the passed checks as a table, and then each fault as a paragraph.

    A long table or list is cut short when it is printed, and no fault may be cut off.
    """
    if sound := [check for check in diagnosis.checks if check.result == "ok"]:
        findings = defaultdict(list)
        for check in sound:
            findings[check.area].append(check.message)
        rows = [(area, Span("ok", "good"), "; ".join(found)) for area, found in findings.items()]
        yield Table(("Check", "Result", "Finding"), rows)
    for result, style in _STYLES.items():
        for check in diagnosis.checks:
            if check.result == result:
                yield _paragraph(check, style)
    results = Counter(check.result for check in diagnosis.checks)
    failures, warnings = (
        counted(results["failed"], "failure"),
        counted(results["warning"], "warning"),
    )
    yield Paragraph(Span(f"{failures}, {warnings}.", "good" if diagnosis.healthy else "bad"))


def _paragraph(check: Check, style: Style) -> Paragraph:
    # In sentences and clauses, since the length of one span is bounded too.
    message = re.split(r"(?<=[.;] )", check.message.rstrip(".") + ".")
    remedy = Span(f" → {check.remedy}" if check.remedy else "", "strong")
    return Paragraph((Span(f"{check.area}, {check.result}: ", style), *message, remedy))
