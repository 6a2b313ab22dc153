"""Writes the part of a scan that shows measured use, and what to resize."""

from collections.abc import Iterator, Sequence

from fleetpack.model.scan import Scan
from fleetpack.model.usage import Gain, UsageSummary, UsageVerdict, WorkloadUsage
from fleetpack.report import phrases
from fleetpack.report.document import Block, Heading, Paragraph, Span, Style, Table, Text, code
from fleetpack.support.wording import counted, listed

_STYLES: dict[UsageVerdict, Style] = {"idle": "bad", "oversized": "warn", "unknown": "dim"}
_ROWS_IN_A_TERMINAL = 10


def usage_lead(scan: Scan) -> Iterator[Block]:
    """Yield the sentences under the headline: owned, requested and used, and the gain."""
    summary = scan.usage_summary
    if summary is None or not summary.requested_milli:
        return
    requested = rough(summary.requested_milli)
    whole_way = f"Of {counted(scan.capacity.gpus, 'GPU')} owned, {requested} are requested"
    if not summary.measured_milli:
        yield Paragraph(f"{whole_way}. How much of that is used is unknown.")
        return
    whole_way += f", and {rough(summary.used_milli)} are used"
    unknown = summary.requested_milli - summary.measured_milli
    sentences = [
        f" on average over the last {_period(summary)}.",
        f"That leaves out {rough(unknown)} whose use is unknown." if unknown else "",
        _gain("Resizing", "workload", summary.resizing),
        _gain("Stopping", "idle workload", summary.stopping_idle),
    ]
    yield Paragraph((Span(whole_way, "strong"), " ".join(filter(None, sentences))))


def usage_sections(scan: Scan, *, detailed: bool) -> Iterator[Block]:
    """Yield the advice, the totals by namespace and, if `detailed`, the other workloads."""
    summary = scan.usage_summary
    if summary is None or not (detailed or summary.measured_milli) or not scan.usage:
        return
    yield Heading("GPUs that are requested but not used")
    advised = [row for row in scan.usage if row.verdict in ("idle", "oversized")]
    others = [row for row in scan.usage if row.verdict in ("unknown", "fits")]
    verdicts = [row.verdict for row in scan.usage]
    tally = [f"{verdicts.count(v):,} {v}" for v in ("idle", "oversized", "fits", "unknown")]
    yield Paragraph(
        f"Workloads by their peaks: {', '.join(tally)}. A new request holds the highest activity "
        f"seen, and {summary.memory_margin_percent}% more than the most memory seen."
        + " For every workload's reason, add -o markdown."
        * (not detailed)
    )
    if advised:
        yield _advice_table(advised, detailed)
        yield _namespace_table(summary)
    if detailed and others:
        rows: list[list[Text]] = [
            [code(row.workload), _verdict(row), phrases.sentence(row.reason)] for row in others
        ]
        yield Table(["Workload", "Verdict", "Why"], rows)


def rough(milli: int) -> str:
    """Return an amount of GPUs for a headline: whole from ten on, and else to a tenth."""
    return f"{milli / 1000:,.0f}" if milli >= 10_000 else f"{round(milli / 1000, 1):g}"


def _period(summary: UsageSummary) -> str:
    days, hours = divmod(summary.hours, 24)
    return counted(summary.hours, "hour") if hours or days == 1 else counted(days, "day")


def _gain(doing: str, noun: str, gain: Gain) -> str:
    if not gain.gpus:
        return ""
    count = len(gain.workloads)
    which = f"this {noun}" if count == 1 else f"these {counted(count, noun)}"
    freed = counted(gain.nodes, "more node") if gain.nodes else counted(gain.gpus, "more GPU")
    money = f", worth {phrases.about(gain.savings_per_day)} a day" if gain.savings_per_day else ""
    return f"{doing} {which} frees {freed}{money}: {listed(gain.workloads, 3)}."


def _advice_table(rows: Sequence[WorkloadUsage], detailed: bool) -> Table:
    cells: list[list[Text]] = [
        [
            code(row.workload),
            _verdict(row),
            phrases.gpu_amount(row.requested_milli),
            _peak(row),
            _freed_alone(row),
            (code(row.request), f" {row.advice}" * detailed) if row.request else row.advice,
        ]
        for row in rows
    ]
    headings = ["Workload", "Verdict", "GPUs", "Peak", "Frees alone", "Advice"]
    return Table(headings, cells, essential=3, most=_ROWS_IN_A_TERMINAL)


def _namespace_table(summary: UsageSummary) -> Table:
    rows: list[list[Text]] = [
        [
            code(total.namespace),
            phrases.gpu_amount(total.requested_milli),
            "unknown" if total.used_milli is None else phrases.gpu_amount(total.used_milli),
            phrases.gpu_amount(total.returned_milli),
            *(f"{count:,}" for count in (total.idle, total.oversized, total.unknown)),
        ]
        for total in summary.namespaces
    ]
    headings = ["Namespace", "Requested", "Used", "To give back", "Idle", "Oversized", "Unknown"]
    return Table(headings, rows, essential=3, most=_ROWS_IN_A_TERMINAL)


def _verdict(row: WorkloadUsage) -> Span:
    return Span(row.verdict, _STYLES.get(row.verdict, "plain"))


def _peak(row: WorkloadUsage) -> str:
    memory = "" if row.peak_memory_mib is None else f", {row.peak_memory_mib / 1024:.1f} GiB"
    return f"{row.peak_percent}%{memory}"


def _freed_alone(row: WorkloadUsage) -> Text:
    if not row.nodes_freed:
        return "?" if row.nodes_freed is None else "-"
    money = f", {phrases.money(row.savings_per_day)} a day" if row.savings_per_day else ""
    return Span(counted(row.nodes_freed, "node") + money, "good")
