"""Writes the report branch's page across clusters.

The page is a function of the clusters' folders alone, and is written only along with one of them.
So whichever cluster pushes last writes the same page, and none pushes because another did.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from fleetpack.model.consolidations import whole_impact
from fleetpack.report import passes, phrases, savings_pages
from fleetpack.report.chart import savings_svg
from fleetpack.report.document import (
    Block,
    Bullets,
    Heading,
    Image,
    Paragraph,
    Span,
    Table,
    Text,
    code,
)
from fleetpack.report.ledger import Ledger
from fleetpack.report.markdown import to_markdown
from fleetpack.report.savings import Savings, Stretch, stretches, up_to
from fleetpack.report.stored import Summary
from fleetpack.support.wording import counted

FRONT_PAGE_FORMAT = 1
ROOT_PAGE = "README.md"
FOLDER_PAGE = "clusters/README.md"
CHART = "clusters/_savings.svg"  # no cluster's name starts so

_STAMP = re.compile(rb"<!-- fleetpack-front-page format=(\d{1,9}) -->")


@dataclass(frozen=True)
class ClusterReport:
    """What could be read of one cluster's folder.

    A part that can't be read is None, because one cluster's fault must not stop the others'
    reports.
    """

    summary: Summary | None
    ledger: Ledger | None


def is_ours(page: bytes) -> bool:
    """Say whether we may rewrite the page: neither a person nor a later release wrote it."""
    stamp = _STAMP.match(page)
    return stamp is not None and int(stamp[1]) <= FRONT_PAGE_FORMAT


def front_page(path: str, clusters: Mapping[str, ClusterReport]) -> dict[str, bytes]:
    """Return the page at `path`, and its chart once something has been saved."""
    time = max(report.summary.time for report in clusters.values() if report.summary)
    ledgers = {name: report.ledger for name, report in clusters.items() if report.ledger}
    saved = [stretch for ledger in ledgers.values() for stretch in stretches(ledger)]
    savings = up_to(ledgers, time)
    base = "clusters/" if path == ROOT_PAGE else ""
    blocks = [
        Heading("GPU savings", 1),
        *_headline(savings, saved, base),
        Heading("Clusters"),
        Table(
            ["Cluster", "State", "GPUs in use", "Stranded", "Still to free", "Last change"],
            [_cluster(name, report, base) for name, report in sorted(clusters.items())],
        ),
        *_tables(savings),
        Paragraph(
            (f"As of {phrases.moment(time)}. ", code("fleetpack savings"), " gives any period.")
        ),
    ]
    stamp = f"<!-- fleetpack-front-page format={FRONT_PAGE_FORMAT} -->\n\n"
    chart = {CHART: savings_svg(saved, time)} if saved else {}
    return {path: (stamp + to_markdown(blocks)).encode(), **chart}


def _headline(savings: Savings, saved: list[Stretch], base: str) -> Iterator[Block]:
    if not saved:
        yield Paragraph("No node has been emptied yet.")
        return
    figures = savings.total
    since = f"Since {min(stretch.start for stretch in saved):%Y-%m-%d}"
    yield Heading(f"{since}: {savings_pages.realised(figures)}", 3)
    lasting = [stretch for stretch in saved if _runs_at(stretch, savings.until)]
    facts: list[Text] = []
    if gone := [stretch for stretch in lasting if stretch.realised]:
        facts.append((Span("Saving now", "strong"), f": {_rate(gone)}."))
    if empty := [stretch for stretch in lasting if not stretch.realised]:
        facts.append((Span("Empty, but still paid for", "strong"), f": {_rate(empty)}."))
    yield Bullets([*facts, savings_pages.price_paid(figures)])
    yield Image(base + CHART.removeprefix("clusters/"), "GPUs saved over time")


def _runs_at(stretch: Stretch, time: datetime) -> bool:
    return stretch.lasts and (stretch.end is None or time < stretch.end)


def _rate(lasting: list[Stretch]) -> str:
    gpus = round(sum(stretch.gpus for stretch in lasting))
    unpriced = round(sum(stretch.unpriced_gpus for stretch in lasting))
    hourly = sum((stretch.money for stretch in lasting), Decimal(0))
    money = f", {phrases.about(24 * hourly)} a day" if hourly else ""
    if hourly and unpriced:
        money += f" on the {counted(gpus - unpriced, 'GPU')} with a price"
    return counted(gpus, "GPU") + money


def _tables(savings: Savings) -> Iterator[Block]:
    if not savings.lines:
        return
    yield Heading("Savings")
    lines = savings.lines
    yield savings_pages.savings_table("Month", lines, lambda line: line.month, newest_first=True)
    if len({line.cluster for line in lines}) > 1:
        yield savings_pages.savings_table("Cluster", lines, lambda line: line.cluster)
    yield from savings_pages.measured_table(lines)
    if notes := list(savings_pages.caveats(savings)):
        yield Bullets(notes)
    yield Paragraph(savings_pages.MEANINGS)


def _cluster(name: str, report: ClusterReport, base: str) -> list[Text]:
    link, summary = Span(name, "strong", f"{base}{name}/README.md"), report.summary
    if summary is None:
        return [link, "❌ Its report can't be read", "", "", "", ""]
    pools, left = summary.pools, whole_impact(summary.pools)
    return [
        link,
        _state(summary) if report.ledger else "❌ Its ledger can't be read, and isn't counted",
        phrases.in_use(pools),
        phrases.gpu_amount(sum(pool.stranded_milli_before for pool in pools)),
        phrases.nodes_and_gpus(left) if left.nodes else "nothing",
        phrases.moment(summary.time),
    ]


def _state(summary: Summary) -> str:
    if failed := passes.failures(summary.problems, summary.synced, summary.errors):
        return f"❌ {phrases.clauses(failed)}"
    if summary.stranded:
        return f"❌ {passes.unrecovered(summary.stranded)}"
    if summary.pause:
        return "⏸️ Paused"
    behind = summary.prune_brake or any(item.result == "pending" for item in summary.synced)
    return "⏳ Not yet in sync" if behind else "✅ In sync"
