"""Writes the sections about evacuations, swaps and waiting pods, and a move as table cells."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from fleetpack.model.consolidations import (
    Consolidation,
    Drain,
    Kept,
    Move,
    Waiting,
    all_drains,
    impact_of,
)
from fleetpack.model.reasons import Reason
from fleetpack.report import phrases
from fleetpack.report.document import Block, Heading, Paragraph, Span, Table, Text, code
from fleetpack.rules.goals import GOALS
from fleetpack.support.wording import counted, listed

MOVE_HEADINGS = ("Pod", "GPUs", "From", "To", "How")


def move_cells(move: Move, source: str, names: Mapping[str, str] = {}) -> list[Text]:
    """Return a move's cells under `MOVE_HEADINGS`. `names` has shorter names for nodes."""
    to = move.expected_on
    return [
        code(move.pod),
        phrases.gpu_amount(move.gpu_milli),
        code(names.get(source, source)),
        code(names.get(to, to)) if to else Span("will not come back", "bad"),
        (move.method, Span(", downtime" if move.causes_downtime else "", "warn")),
    ]


def goal_sections(pools: Sequence[Consolidation], level: int = 2) -> Iterator[Block]:
    yield from _evacuations(pools, level)
    yield from _swaps(pools, level)
    yield from _rooms(pools, level)
    yield from waiting_section(pools, level)


def unfinished_evacuations(pools: Sequence[Consolidation]) -> list[Kept]:
    return [
        kept for pool in pools for kept in pool.kept if kept.reason == Reason.EVACUATION_INCOMPLETE
    ]


def _evacuations(pools: Sequence[Consolidation], level: int) -> Iterator[Block]:
    drains = [d for pool in pools for d in all_drains([pool]) if d.node in pool.evacuating]
    stuck = unfinished_evacuations(pools)
    done = [kept.node for pool in pools for kept in pool.kept if kept.reason == Reason.EVACUATED]
    if not (drains or stuck or done):
        return
    if stuck:
        verdict = Span(f"pods stay on {counted(len(stuck), 'node')}", "bad")
    else:
        verdict = Span("everything fits" if drains else "done", "good")
    yield Heading(("Evacuation: ", verdict), level)
    yield Paragraph(" ".join(_evacuation_facts(drains, done)) or "No pod can leave.")
    rows: list[list[Text]] = [
        [code(kept.node), code(blocker.pod) if blocker.pod else "all", blocker.message]
        for kept in stuck
        for blocker in kept.blockers
    ]
    if rows:
        yield Table(["Node", "Pod that stays", "Why"], rows)


def _evacuation_facts(drains: Sequence[Drain], done: Sequence[str]) -> Iterator[str]:
    if whole := [drain.node for drain in drains if not drain.partial]:
        yield f"It empties {listed(whole)}."
    if (impact := impact_of(drains)).restarts:
        moved = Counter(m.pod.partition("/")[0] for drain in drains for m in drain.moves if m.to)
        who = listed([f"{namespace} ({count:,})" for namespace, count in moved.most_common()])
        yield f"Pods restart in {who}, with {phrases.downtime(impact)}."
    if done:
        yield f"Empty and closed: {listed(done)}."


def _swaps(pools: Sequence[Consolidation], level: int) -> Iterator[Block]:
    rows: list[list[Text]] = []
    for drain in all_drains(pools):
        if GOALS[drain.goal].swaps_node:
            new = listed(sorted({move.to for move in drain.moves if move.to}))
            saving = phrases.savings(impact_of([drain]))
            rows.append([code(drain.node), new, counted(len(drain.moves), "pod"), saving])
    if rows:
        yield Heading("Swaps for cheaper nodes", level)
        yield Table(["Node", "Replaced by", "Moves", "Saves"], rows)


def _rooms(pools: Sequence[Consolidation], level: int) -> Iterator[Block]:
    rooms = [room for pool in pools for room in pool.rooms]
    if not rooms:
        return
    yield Heading(f"The next pass makes room for {counted(len(rooms), 'waiting pod')}", level)
    yield Paragraph(listed([f"{room.pod} on {room.node}" for room in rooms]) + ".")
    rows = [
        [*move_cells(move, move.source or room.node), code(room.pod)]
        for room in rooms
        for move in room.moves
    ]
    if rows:
        yield Table([*MOVE_HEADINGS, "To make room for"], rows)


def waiting_pods(pools: Sequence[Consolidation]) -> list[Waiting]:
    """Return the pods that go on waiting, each once, from the pool that needs the fewest moves."""
    served = {room.pod for pool in pools for room in pool.rooms}
    best: dict[str, Waiting] = {}
    for entry in (entry for pool in pools for entry in pool.waiting if entry.pod not in served):
        best[entry.pod] = min(best.get(entry.pod, entry), entry, key=_effort)
    return list(best.values())


def _effort(entry: Waiting) -> tuple[bool, int]:
    return entry.node is None, len(entry.moves)


def waiting_section(
    pools: Sequence[Consolidation], level: int = 2, *, most: int | None = None
) -> Iterator[Block]:
    if waiting := waiting_pods(pools):
        yield Heading(f"{counted(len(waiting), 'pod waits', 'pods wait')} on fragmentation", level)
        rows: list[list[Text]] = [[code(entry.pod), _remedy(entry)] for entry in waiting]
        yield Table(["Pod", "What it would take"], rows, most=most)


def _remedy(entry: Waiting) -> Text:
    if entry.node is None:
        return entry.message
    pods = listed([move.pod for move in entry.moves], 2)
    fit = f"It fits on {entry.node} " + (f"after moving {pods}" if pods else "with its gang")
    return f"{fit}. {phrases.sentence(entry.message)}"
