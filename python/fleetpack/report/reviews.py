"""Writes a review as a document, with the most important things first."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fleetpack.model.consolidations import Drain, Impact, Kept, all_drains, impact_of
from fleetpack.model.reasons import Reason
from fleetpack.model.review import Difference, ObjectChange, PoolChange, Review, StatusChange
from fleetpack.report import objects, phrases, pools, verdicts
from fleetpack.report.document import (
    Block,
    Bullets,
    Folded,
    Heading,
    Paragraph,
    Span,
    Style,
    Table,
    Text,
    code,
)
from fleetpack.report.goals import goal_sections
from fleetpack.report.harms import harm_section
from fleetpack.report.objects import change_details, change_table
from fleetpack.report.sketch import sketch
from fleetpack.support.wording import counted, listed

_SECTION = 4  # comments sit in a page whose own headings are larger
_MOST_ROWS_UNFOLDED = 8
_MOST_POOLS_UNFOLDED = 2
_MOST_BLOCKERS = 3
_CHANGE_STYLES: dict[str, Style] = {"removed": "bad", "changed": "warn", "added": "good"}


def whole_review(review: Review) -> Iterator[Block]:
    yield from review_document(review)
    yield provenance(review)


def review_document(review: Review) -> Iterator[Block]:
    """Yield the review: any harm first, then what is gained, then the details."""
    difference = review.difference
    changed = [pool for pool in difference.pools if not pool.same_plan]
    yield Heading((f"{_sign(review)} ", code(review.cluster), f" · {verdicts.headline(review)}"), 3)
    if review.conflicts:
        yield Bullets([code(path) for path in review.conflicts])
    if not review.failed:
        yield from harm_section(difference.harms, difference.inherited_harms)
        if difference.harms:
            yield Paragraph(f"{verdicts.verdict(review)}.")
        yield from _totals(difference)
    yield from objects.problem_sections(difference.problems, _SECTION)
    yield from _inherited(review)
    yield from objects.brake_section(difference.prune_brake, _SECTION)
    yield from goal_sections([pool.merged for pool in changed if pool.merged], _SECTION)
    yield from _objects(difference.objects)
    yield from _notes(difference.statuses)
    yield from _pools(changed)
    yield from _statuses(difference.statuses)


def provenance(review: Review, report_url: str = "") -> Paragraph:
    """Return the line that says which commits were reviewed, and against which snapshot."""
    head, base = (code(phrases.short_commit(commit)) for commit in (review.head, review.base))
    as_of = "cluster as of" if review.dated else "dump read at"
    seen = f", {as_of} {phrases.moment(review.snapshot_time)}" if review.snapshot_time else ""
    link = (" ", Span("Cluster report", link=report_url)) if report_url else ()
    what = (head, " merged into ", code(review.base_branch), " at ", base)
    return Paragraph(("Reviewed ", *what, f"{seen}.", *link))


def _sign(review: Review) -> str:
    if review.failed:
        return "❌"
    return "⚠️" if review.difference.harms or verdicts.warnings(review) else "✅"


def _totals(difference: Difference) -> Iterator[Block]:
    if blockers := _blockers([kept for pool in difference.pools for kept in pool.kept]):
        yield Bullets(blockers)
    if difference.fixed_errors:
        yield Paragraph(f"It fixes {counted(difference.fixed_errors, 'error')} of the base branch.")
    base, merged = difference.base, difference.merged
    if not difference.pools or not (base.nodes or merged.nodes or base.restarts or merged.restarts):
        return
    columns = {"Nodes emptied": "nodes", "GPUs freed": "gpus", "Pods restarted": "restarts"}
    columns["Services down"] = "services_down"
    if base.lost_pods or merged.lost_pods:
        columns["Pods lost"] = "lost_pods"
    priced = bool(base.priced_nodes or merged.priced_nodes)

    def row(label: str, impact: Impact, style: Style = "plain") -> list[Text]:
        cells = [label, *(f"{getattr(impact, field):,}" for field in columns.values())]
        cells += [phrases.money(impact.savings_per_day)] * priced
        return [Span(cell, style) for cell in cells]

    yield Table(
        ["", *columns, *["Est. saving a day"] * priced],
        [
            row("Without this change", base),
            row("With it, whole plan", merged, "strong"),
            row("With it, next pass (rehearsed)", difference.next_pass),
        ],
    )
    if duration := phrases.duration([pool.merged for pool in difference.pools if pool.merged]):
        yield Paragraph(duration)


def _blockers(kept: Sequence[Kept]) -> list[Text]:
    """Return a line for each reason that keeps the change from emptying more nodes."""
    by_reason: dict[str, list[Kept]] = defaultdict(list)
    for node in filter(pools.is_blocked, kept):
        by_reason[node.reason].append(node)
    by_reason.pop(Reason.EVACUATION_INCOMPLETE, None)  # it has a section
    commonest = sorted(by_reason.items(), key=lambda item: (-len(item[1]), item[0]))
    return [
        (
            Span(f"{counted(len(nodes), 'node is', 'nodes are')} blocked", "strong"),
            f" ({reason}). " if len(nodes) == 1 else f" ({reason}), such as ",
            code(nodes[0].node),
            f": {nodes[0].message}",
        )
        for reason, nodes in commonest[:_MOST_BLOCKERS]
    ]


def _inherited(review: Review) -> Iterator[Block]:
    inherited = review.difference.inherited_problems
    if errors := [problem for problem in inherited if problem.severity == "error"]:
        title = f"{counted(len(errors), 'error')} that {review.base_branch} has too"
        listing = Bullets([objects.problem_line(error) for error in errors])
        if review.verdict == "invalid":
            yield from (Heading(title, _SECTION), listing)
        else:
            yield Folded(title, [listing])


def _objects(changes: Sequence[ObjectChange]) -> Iterator[Block]:
    rows: list[list[Text]] = [
        [Span(change, style), code(item.object), detail]
        for change, style in _CHANGE_STYLES.items()
        for item in changes
        if item.change == change
        for detail in change_details(item.message, item.changes, new=change == "added")
    ]
    title, table = f"Objects ({len(changes):,})", change_table("", rows)
    if len(rows) > _MOST_ROWS_UNFOLDED:
        yield Folded(title, [table])
    elif rows:
        yield from (Heading(title, _SECTION), table)


def _notes(statuses: Sequence[StatusChange]) -> Iterator[Block]:
    """Yield each kind's own words on the change, such as which VMs it puts in violation."""
    objects_by_note: dict[tuple[str, str], list[str]] = defaultdict(list)
    for label in ("New", "No longer"):
        for status in statuses:
            for note in status.new_notes if label == "New" else status.cleared_notes:
                objects_by_note[label, note].append(str(status.object))
    lines: list[Text] = [
        (Span(label, "strong"), " for ", objects.named(who), f": {note}")
        for (label, note), who in objects_by_note.items()
    ]
    if lines:
        yield from (Heading("Other effects", _SECTION), Bullets(lines))


def _statuses(statuses: Sequence[StatusChange]) -> Iterator[Block]:
    changed = [status for status in statuses if status.changes]
    rows: list[list[Text]] = [
        [code(status.object), detail]
        for status in changed
        for detail in change_details("", status.changes)
    ]
    if rows:
        yield Folded(f"Status changes ({len(changed):,})", [Table(["Object", "Change"], rows)])


def _pools(changes: Sequence[PoolChange]) -> Iterator[Block]:
    merged = [change.merged for change in changes if change.merged]
    said = pools.shared_warnings(merged)
    if len(changes) > _MOST_POOLS_UNFOLDED:
        yield Heading(f"Pools ({len(changes):,})", _SECTION)
    yield from pools.warning_list(said)
    for change in sorted(changes, key=lambda change: -len(change.emptied) - len(change.spared)):
        blocks = list(_pool(change, said))
        # A pool's own warnings tell of pods that will be lost, so they are never folded away.
        warns = change.merged and set(change.merged.warnings).difference(said)
        if len(changes) > _MOST_POOLS_UNFOLDED and not warns:
            yield Folded(f"{change.policy}: {_pool_shift(change)}", blocks)
        else:
            yield from (Heading(("Pool ", code(change.policy)), _SECTION), *blocks)


def _pool_shift(change: PoolChange) -> str:
    sides = {"newly emptied": change.emptied, "no longer emptied": change.spared}
    shifts = [f"{phrases.nodes_and_gpus(impact_of(d))} {what}" for what, d in sides.items() if d]
    return ", ".join(shifts) or "no other node is emptied"


def _pool(change: PoolChange, said: Sequence[str]) -> Iterator[Block]:
    pool = change.merged
    if pool is None:
        yield Paragraph("It is no longer packed.")
    else:
        yield from sketch(pool)
        yield from pools.pool_state(pool, said, quiet=bool(pool.drains or pool.rooms))
        if change.waits:
            yield Paragraph(" ".join(w if w.endswith(".") else f"{w}." for w in change.waits))
        yield from _drains(change, all_drains([pool]), {drain.node for drain in pool.drains})
    if names := [drain.node for drain in change.spared]:
        yield Folded(f"No longer emptied: {listed(names, 3)}", [Bullets(list(map(code, names)))])
    if pool:
        yield from pools.kept_details(pool.kept)


def _drains(change: PoolChange, drains: Sequence[Drain], soon: set[str]) -> Iterator[Block]:
    new = {drain.node for drain in change.emptied}
    if not drains:
        return
    drains = sorted(drains, key=lambda drain: (drain.node not in soon, drain.node not in new))
    yield pools.drain_details(drains, soon, new if len(new) < len(drains) else ())
    yield from pools.restart_details(drains, soon)
