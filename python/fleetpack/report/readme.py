"""Writes a cluster's page on the report branch."""

from collections.abc import Container, Iterable, Iterator
from itertools import islice

from fleetpack.model.consolidations import Consolidation, whole_impact
from fleetpack.report import objects, passes, phrases, pools
from fleetpack.report.document import (
    Block,
    Bullets,
    Folded,
    Heading,
    Image,
    Paragraph,
    Span,
    Table,
    Text,
    code,
)
from fleetpack.report.goals import goal_sections
from fleetpack.report.ledger import Ledger
from fleetpack.report.markdown import to_markdown_within
from fleetpack.report.savings import up_to
from fleetpack.report.savings_pages import MEANINGS, measured_table, savings_table
from fleetpack.report.stored import Report
from fleetpack.support.files import file_name
from fleetpack.support.wording import counted

_DATA = Span("report.json", link="report.json")
_REST = ("Everything is in ", _DATA, ".")
_LARGEST_PAGE = 400_000  # GitHub stops rendering a README at 500 KiB
_RECENT_DRAINS = 20
SIGNATURE = "fleetpack rewrites this page"


def picture_path(policy: str) -> str:
    return f"pools/{file_name(policy, '.svg')}"


def has_picture(pool: Consolidation) -> bool:
    """Say whether the pool has a GPU to draw."""
    return any(node.before for node in pool.nodes)


def readme(
    report: Report, ledger: Ledger, move_counts: Iterable[Block], ended_earlier: Container[str]
) -> bytes:
    """Return the page. `ended_earlier` has the ids of the drains that earlier passes ended."""
    blocks = list(_page(report, ledger, move_counts, ended_earlier))
    return to_markdown_within(blocks, _LARGEST_PAGE, rows=50, rest=_REST).encode()


def _page(
    report: Report, ledger: Ledger, move_counts: Iterable[Block], ended_earlier: Container[str]
) -> Iterator[Block]:
    yield Heading(("Cluster ", code(report.cluster)), 1)
    yield Paragraph(_verdict(report))
    yield Bullets(list(_summary(report, ended_earlier)))
    yield from passes.stranded_section(report.stranded)
    yield from passes.error_section(report.errors)
    yield from objects.problem_sections([p for p in report.problems if p.severity == "error"])
    yield from objects.brake_section(report.prune_brake)
    yield from pools.pools_overview(report.pools)
    yield from goal_sections(report.pools)
    said = pools.shared_warnings(report.pools)
    for pool in pools.by_importance(report.pools):
        yield pools.pool_heading(pool)
        if has_picture(pool):
            yield Image(picture_path(pool.policy), f"Nodes and GPUs of {pool.policy}")
        yield from pools.pool_state(pool, said)
        yield from pools.pool_details(pool)
    yield from objects.problem_sections([p for p in report.problems if p.severity != "error"])
    yield from passes.drain_section(report.drains)
    yield from _ledger_section(report, ledger)
    yield from move_counts
    yield from passes.sync_section(report.synced)
    yield from objects.kind_sections(report.objects, linked=True)
    yield Paragraph((f"{SIGNATURE} when something changes. All of it: ", _DATA, "."))


def _verdict(report: Report) -> Text:
    commit = code(phrases.short_commit(report.commit))
    source = (code(report.source.branch), *((" at ", commit) if report.commit else ()))
    when = f", as of {phrases.moment(report.time)}."
    if failed := passes.failures(report.problems, report.synced, report.errors):
        return ("❌ ", Span(phrases.clauses(failed), "bad"), " with ", *source, when)
    if report.stranded:
        what = passes.unrecovered(report.stranded)
        return ("❌ ", Span(what, "bad"), ", with ", *source, when)
    behind = sum(item.result == "pending" for item in report.synced)
    if behind or report.prune_brake:
        what = f"{counted(behind, 'object')} not yet in sync" if behind else "Not yet in sync"
        return ("⏳ ", Span(what, "strong"), " with ", *source, when)
    return ("✅ ", Span("In sync", "strong"), " with ", *source, when)


def _summary(report: Report, ended_earlier: Container[str]) -> Iterator[Text]:
    if report.pause:
        yield (Span("Drains", "strong"), f" are {phrases.paused(report.pause)}")
    if done := passes.what_was_done(report.synced, report.drains, ended_earlier):
        yield (Span("This pass", "strong"), f" {phrases.clauses(done)}.")
    if report.planned_at != report.time:
        since = (
            f" The rest is as of {phrases.moment(report.planned_at)}." if report.planned_at else ""
        )
        yield (Span("Nothing was planned", "strong"), f" in this pass.{since}")
    elif (left := whole_impact(report.pools)).nodes or left.restarts:
        effects = f" {phrases.consequences(left)}. {phrases.duration(report.pools)}"
        yield (Span("The plan from here", "strong"), effects.rstrip())
    elif report.pools:
        yield (Span("No node", "strong"), " can be emptied at present.")


def _ledger_section(report: Report, ledger: Ledger) -> Iterator[Block]:
    months = sorted(ledger.months.items(), reverse=True)
    lines = up_to({report.cluster: ledger}, report.time).lines if ledger.has_sound_times() else ()
    if months or lines:
        yield Heading("Savings")
    if lines:
        yield savings_table("Month", lines, lambda line: line.month, newest_first=True)
        yield from measured_table(lines)
        yield Paragraph(MEANINGS)
    if not months:
        return
    links = [Span(path.removeprefix("ledger/"), link=path) for path, _ in months]
    yield Paragraph(("Every drain is in the ledger:", *(p for link in links for p in (" ", link))))
    latest = islice((row for _, rows in months for row in reversed(rows)), _RECENT_DRAINS)
    columns = {
        "Started": "started",
        "Node": "node",
        "Result": "result",
        "Reason": "reason",
        "GPUs freed": "gpus_achieved",
        "Evictions": "evictions_achieved",
        "Node since": "node_fate",
    }
    cells = [[row.get(column, "") for column in columns.values()] for row in latest]
    yield Folded("Latest drains", [Table(list(columns), cells)])
