"""Writes the sections about pools: what is emptied, who restarts, and why the other nodes stay."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence, Set

from fleetpack.model.consolidations import (
    BlockerGroup,
    Consolidation,
    Drain,
    Kept,
    all_drains,
    impact_of,
    next_drains,
)
from fleetpack.model.reasons import Reason
from fleetpack.report import phrases
from fleetpack.report.document import (
    Block,
    Bullets,
    Folded,
    Heading,
    Paragraph,
    Span,
    Table,
    Text,
    code,
)
from fleetpack.report.goals import MOVE_HEADINGS, goal_sections, move_cells
from fleetpack.report.node_names import short_names
from fleetpack.report.sketch import sketch
from fleetpack.support.wording import counted, listed

# A node that stays for one of these is doing its job; any other reason is an obstacle.
_AT_REST = frozenset(
    {Reason.ABOVE_THRESHOLD, Reason.EMPTY, Reason.NO_FRACTIONAL_PODS, Reason.NO_GPUS}
    | {Reason.DESTINATION, Reason.OTHER_POLICY, Reason.EVACUATED}
)
_MOVES_SHOWN = 10
_BLOCKER_GROUPS_SHOWN = 4


def is_blocked(kept: Kept) -> bool:
    """Say whether the node stays for a reason that somebody might want to remove."""
    return kept.reason not in _AT_REST


def by_importance(pools: Iterable[Consolidation]) -> list[Consolidation]:
    """Return the pools with those that free the most first, and then the largest."""
    return sorted(pools, key=lambda pool: (-pool.gpus_freed, -pool.gpus, pool.policy))


def shared_warnings(pools: Sequence[Consolidation]) -> list[str]:
    """Return the warnings that several pools have, so that they can be given once."""
    counts = Counter(warning for pool in pools for warning in pool.warnings)
    return [warning for warning, count in counts.items() if count > 1]


def warning_list(warnings: Sequence[str]) -> Iterator[Block]:
    if warnings:
        yield Bullets([(Span("Warning", "warn"), f": {warning}") for warning in warnings])


def pools_overview(pools: Sequence[Consolidation]) -> Iterator[Block]:
    if len(pools) > 1:
        headings = ["Pool", "Nodes", "GPUs in use", "To empty", "GPUs freed", "State"]
        yield Table(headings, [_overview_row(pool) for pool in by_importance(pools)])
    yield from warning_list(shared_warnings(pools))


def _overview_row(pool: Consolidation) -> list[Text]:
    return [
        code(pool.policy),
        f"{len(pool.nodes):,}",
        phrases.in_use([pool]),
        f"{impact_of(all_drains([pool])).nodes:,}",
        f"{pool.gpus_freed:,}",
        pool.reason,
    ]


def pool_sections(
    pools: Sequence[Consolidation], groups: Sequence[BlockerGroup] = ()
) -> Iterator[Block]:
    """Yield all that `plan` says of its pools.

    With several pools the pictures come last, so that they don't push the moves off the screen.
    """
    if len(pools) == 1:
        yield from _pictured(pools[0])
    yield from pools_overview(pools)
    yield from goal_sections(pools)
    names = short_names([node.node for pool in pools for node in pool.nodes])
    if drains := all_drains(pools):
        soon = {drain.node for drain in next_drains(pools)}
        yield Heading("Moves")
        yield move_table(drains, soon, names)
        yield drain_details(drains, soon, names=names)
    yield from blocker_groups_section(groups)
    if kept := [node for pool in pools for node in pool.kept]:
        yield Heading("Nodes that stay")
        yield kept_table(kept, names)
    if len(pools) > 1:
        said = shared_warnings(pools)
        for pool in by_importance(pools):
            if pool.drains or pool.later or pool.rooms or set(pool.warnings).difference(said):
                yield from _pictured(pool, said)


def blocker_groups_section(groups: Sequence[BlockerGroup]) -> Iterator[Block]:
    """Yield the blockers of all pools, each with what lifting it would free and its remedy."""
    if groups:
        yield Heading("What holds the rest")
        rows = [[h.title, counted(len(h.nodes), "node"), _gain(h), h.remedy] for h in groups]
        yield Table(["Blocker", "Holds", "Would free", "Remedy"], rows, most=_BLOCKER_GROUPS_SHOWN)


def _gain(group: BlockerGroup) -> Text:
    if group.gpus_freed is None:
        return f"up to {counted(group.nodes_held_alone, 'node')}"
    if not group.gpus_freed:
        return Span("none alone", "dim")
    return Span(counted(group.gpus_freed, "GPU"), "good")


def _pictured(pool: Consolidation, said: Container[str] = ()) -> Iterator[Block]:
    yield pool_heading(pool)
    yield from sketch(pool)
    yield from pool_state(pool, said)


def pool_heading(pool: Consolidation) -> Heading:
    return Heading(("Pool ", code(pool.policy), f" ({pool.strategy})"))


def pool_state(
    pool: Consolidation, said: Container[str] = (), *, quiet: bool = False
) -> Iterator[Block]:
    """Yield the policy's reason, the pool's use, and the warnings that were not `said` before.

    `quiet` leaves out the policy's reason and message.
    """
    reason = (Span(pool.reason, "strong"), _ended(f": {pool.message}" if pool.message else ""), " ")
    if not quiet or pool.gpus:
        yield Paragraph((*(() if quiet else reason), capacity(pool) if pool.gpus else ""))
    yield from warning_list([warning for warning in pool.warnings if warning not in said])


def _ended(text: str) -> str:
    return text if text.endswith(".") else f"{text}."


def _tally(names: Iterable[str], last: Container[str] = ()) -> str:
    counts = sorted(Counter(names).most_common(), key=lambda entry: entry[0] in last)
    return listed([f"{name} ({count:,})" for name, count in counts], 3)


def pool_details(pool: Consolidation) -> Iterator[Block]:
    if drains := all_drains([pool]):
        soon = {drain.node for drain in pool.drains}
        yield drain_details(drains, soon)
        yield from restart_details(drains, soon)
    yield from kept_details(pool.kept)


def capacity(pool: Consolidation) -> str:
    """Say how much of the pool is in use, what the plan frees, and what any plan could free."""
    used_milli, gpus = phrases.known_use(pool)
    if not gpus:
        return f"The use of its {counted(pool.gpus, 'GPU')} is unknown."
    used, before, after = map(
        phrases.gpu_amount, (used_milli, pool.stranded_milli_before, pool.stranded_milli_after)
    )
    unknown = f", and {pool.gpus - gpus:,} more unknown" if gpus < pool.gpus else ""
    text = (
        f"{used} of {counted(gpus, 'GPU')} in use{unknown}; {before} idle on nodes that are in use"
    )
    if not pool.gpus_freed:
        return f"{text}."
    text += f", {after} after the plan. It frees {counted(pool.gpus_freed, 'GPU')}"
    # A bound above the idle capacity tells the reader nothing new.
    if pool.gpus_freed_bound is None or 1000 * pool.gpus_freed_bound > pool.stranded_milli_before:
        return f"{text}."
    if pool.gpus_freed_bound == pool.gpus_freed:
        return f"{text}; under this policy, no plan frees more."
    return f"{text}; under this policy, no plan frees more than {pool.gpus_freed_bound:,}."


def drain_details(
    drains: Sequence[Drain], soon: Set[str], new: Container[str] = (), names: Mapping[str, str] = {}
) -> Folded:
    """Return a folded table of the drains. `soon` names the nodes of the next pass.

    `new` names the nodes to mark as new, and `names` has shorter names for nodes.
    """
    priced = any(drain.cost_per_hour for drain in drains)
    rows: list[list[Text]] = []
    for drain in sorted(drains, key=lambda drain: drain.node not in soon):
        when = (_when(drain.node in soon), f": {drain.waits_for}" if drain.waits_for else "")
        name = (code(drain.node), " (new)" if drain.node in new else "")
        gpus = "some pods stay" if drain.partial else str(drain.gpus)
        rows.append([name, when, gpus, str(len(drain.moves))])
        if priced:
            saved = impact_of([drain]).savings_per_day
            rows[-1].append(phrases.money(saved) if drain.cost_per_hour else "no price")
    table = Table(["Node", "When", "GPUs", "Pods", *["Est. saving a day"] * priced], rows)
    nodes = listed([names.get(drain.node, drain.node) for drain in drains], 3)
    return Folded(f"Nodes to be emptied: {nodes}", [table])


def restart_details(drains: Sequence[Drain], soon: Set[str]) -> Iterator[Block]:
    if owners := [move.pod.partition("/")[0] for drain in drains for move in drain.moves]:
        yield Folded(f"Pods to be evicted: {_tally(owners)}", [move_table(drains, soon)])


def move_table(drains: Iterable[Drain], soon: Set[str], names: Mapping[str, str] = {}) -> Table:
    """Return a table of the moves, with those that do harm first, and then the earliest."""
    moves = [(drain.node, move) for drain in drains for move in drain.moves]
    moves.sort(key=lambda m: (m[1].to is not None, not m[1].causes_downtime, m[0] not in soon))
    rows = [[*move_cells(move, node, names), _when(node in soon)] for node, move in moves]
    return Table([*MOVE_HEADINGS, "When"], rows, essential=_MOVES_SHOWN)


def _when(soon: bool) -> Span:
    return Span("next pass", "good") if soon else Span("later")


def kept_details(kept: Sequence[Kept]) -> Iterator[Block]:
    if kept:
        yield Folded(f"Nodes that stay: {reasons_tally(kept)}", [kept_table(kept)])


def reasons_tally(kept: Iterable[Kept]) -> str:
    """Return a count of the nodes by why they stay, such as "NoRoom (3) and Empty (1)"."""
    return _tally((node.reason for node in kept), last=_AT_REST)


def kept_table(kept: Iterable[Kept], names: Mapping[str, str] = {}) -> Table:
    """Return a table of the nodes that stay, with their reasons.

    Each reason gets a row before any gets a second, since a writer may leave out the last rows.
    Blocked nodes come first, each in a row of its own, since somebody can act on those.
    """
    by_reason: dict[str, list[Kept]] = defaultdict(list)
    for node in kept:
        by_reason[node.reason].append(node)
    rows: list[list[Text]] = []
    others: list[list[Text]] = []
    for nodes in sorted(by_reason.values(), key=lambda same: (not is_blocked(same[0]), -len(same))):
        reason, labels = nodes[0].reason, [names.get(node.node, node.node) for node in nodes]
        if len(nodes) > 1 and len({node.message for node in nodes}) == 1:
            rows.append([f"{reason} ({len(nodes):,})", listed(labels, 2), nodes[0].message])
            continue
        count = f" ({len(nodes):,})" if len(nodes) > 1 else ""
        rows.append([reason + count, code(labels[0]), nodes[0].message])
        if is_blocked(nodes[0]):
            rest = zip(labels[1:], nodes[1:], strict=True)
            others += [[reason, code(label), node.message] for label, node in rest]
    return Table(["Reason", "Node", "Why"], [*rows, *others], essential=len(rows))
