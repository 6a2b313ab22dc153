"""Renders the savings as a document for people, and as CSV for spreadsheets."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from decimal import Decimal

from fleetpack.report import phrases
from fleetpack.report.csv_files import cell, to_csv
from fleetpack.report.document import Block, Bullets, Heading, Paragraph, Span, Table, Text
from fleetpack.report.savings import Figures, Line, Savings, total
from fleetpack.support.times import format_duration
from fleetpack.support.wording import counted

MEANINGS = (
    "A saving is realised while a pool is smaller than it would be if only its empty nodes were "
    "removed. It is estimated while an emptied Node is still there, and so still paid for."
)


def savings_csv(savings: Savings) -> str:
    columns = ("cluster", "pool", "month", *Figures.__struct_fields__)
    rows = [{name: cell(str(getattr(line, name))) for name in columns} for line in savings.lines]
    return to_csv(columns, rows)


def savings_document(savings: Savings) -> Iterator[Block]:
    since = f"From {phrases.moment(savings.since)} to" if savings.since else "Up to"
    period = f"{since} {phrases.moment(savings.until)}."
    if not savings.lines:
        yield from (Heading("Nothing was drained or saved."), Paragraph(period))
        return
    yield Heading(realised(savings.total))
    yield Paragraph(f"{period} {estimated(savings.total)}".strip())
    yield Paragraph(price_paid(savings.total))
    groups: dict[str, Callable[[Line], str]] = {
        "Month": lambda line: line.month,
        "Cluster": lambda line: line.cluster,
        "Pool": lambda line: f"{line.cluster}/{line.pool}",
    }
    for heading, key in groups.items():
        yield savings_table(heading, savings.lines, key, newest_first=heading == "Month")
    yield from measured_table(savings.lines)
    if notes := list(caveats(savings)):
        yield Bullets(notes)
    yield Paragraph(Span(MEANINGS, "dim"))


def realised(figures: Figures) -> str:
    if not (figures.realised_gpu_hours or figures.nodes_removed):
        return "No emptied node has been removed, so nothing is saved yet."
    money = f" and {phrases.money(figures.realised_money)}" if figures.realised_money else ""
    return f"Removed nodes saved {_hours(figures.realised_gpu_hours)} GPU-hours{money}."


def estimated(figures: Figures) -> str:
    if not figures.estimated_gpu_hours:
        return ""
    worth = f", worth {phrases.money(figures.estimated_money)}" if figures.estimated_money else ""
    hours = _hours(figures.estimated_gpu_hours)
    return f"Emptied nodes that were still in the cluster stood idle for {hours} GPU-hours{worth}."


def price_paid(figures: Figures) -> str:
    if not (figures.nodes_emptied or figures.restarts):
        return "No node was emptied in this period, and no pod was restarted."
    emptied, restarts = counted(figures.nodes_emptied, "node"), counted(figures.restarts, "restart")
    if figures.services_down:
        down = f", and {counted(figures.services_down, 'service')} went down for {_down(figures)}"
        down += " in all"
    else:
        down = "" if figures.unmeasured_restarts else ", with no service down"
    if not figures.nodes_emptied:
        return f"Moves that emptied no node took {restarts}{down}."
    return f"Emptying {emptied} took {restarts}{down}."


def savings_table(
    heading: str, lines: Sequence[Line], key: Callable[[Line], str], *, newest_first: bool = False
) -> Table:
    groups: dict[str, list[Line]] = defaultdict(list)
    for line in lines:
        groups[key(line)].append(line)
    totals = [(name, total(group)) for name, group in sorted(groups.items(), reverse=newest_first)]
    if not newest_first:
        totals.sort(key=lambda entry: (-entry[1].realised_money, -entry[1].realised_gpu_hours))
    headings = ["Emptied", "Removed", "Realised", "Estimated", "Restarts", "Downtime"]
    return Table([heading, *headings], [[name, *_cells(figures)] for name, figures in totals])


def measured_table(lines: Sequence[Line]) -> Iterator[Table]:
    """Yield a table of each pool's GPU-hours by month, paid beside requested, if any are known."""
    rows: list[list[Text]] = []
    for line in sorted(lines, key=lambda line: line.month, reverse=True):
        if paid := line.paid_gpu_hours:
            requested = line.requested_gpu_hours
            excess = f"{paid / requested - 1:.0%}" if requested else ""
            pool = f"{line.cluster}/{line.pool}"
            rows.append([line.month, pool, _hours(paid), _hours(requested), excess])
    if rows:
        yield Table(["Month", "Pool", "GPU-hours paid", "Requested", "Paid over requested"], rows)


def _cells(figures: Figures) -> list[Text]:
    return [
        f"{figures.nodes_emptied:,}",
        f"{figures.nodes_removed:,}",
        Span(_saving(figures.realised_gpu_hours, figures.realised_money), "strong"),
        _saving(figures.estimated_gpu_hours, figures.estimated_money),
        f"{figures.restarts:,}",
        _down(figures),
    ]


def caveats(savings: Savings) -> Iterator[Text]:
    figures = savings.total
    if figures.unpriced_gpu_hours:
        yield (
            f"{_hours(figures.unpriced_gpu_hours)} GPU-hours have no price, and so no part in the "
            "money. Set cost-per-hour on the policy."
        )
    if figures.unmeasured_restarts:
        restarts = counted(figures.unmeasured_restarts, "restart")
        yield f"The ledgers record no downtime for {restarts}."
    if savings.unfollowed_removals:
        nodes = counted(savings.unfollowed_removals, "removed node")
        yield f"For {nodes}, the ledgers don't say whether the pool has grown back."
    if figures.drains_given_up:
        yield f"{counted(figures.drains_given_up, 'drain was', 'drains were')} given up."


def _saving(hours: float, money: Decimal) -> str:
    return f"{_hours(hours)} GPU-h" + (f", {phrases.money(money)}" if money else "")


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 10 else f"{hours:.2g}"


def _down(figures: Figures) -> str:
    measured = format_duration(timedelta(seconds=figures.downtime_seconds))
    if not figures.unmeasured_restarts:
        return measured
    return f"at least {measured}" if figures.downtime_seconds else "unknown"
