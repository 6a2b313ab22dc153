"""Decides which drains may start a move now. Pure.

Waits for Ready overlap as far as `parallel` allows, but the scheduler gets one pod at a time. So it
sees the order that the plan chose, and at most one pod is ever without a node.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container
from datetime import datetime

from fleetpack.drains import waits
from fleetpack.model.consolidations import Move
from fleetpack.model.journal import Journal
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.goals import GOALS
from fleetpack.rules.recovery import slow_workloads, successors

_NO_TURN = 2**62
_MOST_MOVES_UNDER_WAY = 500  # their journals share one ConfigMap


def in_order(journals: Collection[Journal]) -> list[Journal]:
    """Sort drains by the turn of their next move. Drains that have ended come last."""
    return sorted(journals, key=lambda journal: (journal.ending is not None, *_next_turn(journal)))


def drains_allowed_to_move(
    journals: Collection[Journal], rules_of: Callable[[Journal], PoolRules | None], now: datetime
) -> set[str]:
    """Return the ids of the drains that may evict or detach a pod now.

    None may while a replacement has failed, a pod that we moved or made room for has no node, or a
    request is unanswered. Otherwise each drain that has begun goes on. Another starts if its policy
    has a free `parallel` slot, or if the plan puts its move before a running drain's last.

    `rules_of` gives the rules on a drain's node, where the lowest `parallel` of its policies holds.
    """
    if any(_stops_other_moves(journal, now) for journal in journals):
        return set()
    slow = slow_workloads(journals)
    under_way = sum(len(j.moves) for j in journals if j.begun and j.ending is None)
    chosen: set[str] = set()
    taken: Counter[str] = Counter()
    last_turns: dict[datetime, int] = {}  # by plan
    for journal in sorted(journals, key=lambda journal: (not journal.begun, *_next_turn(journal))):
        rules = rules_of(journal)
        places = rules.parallel if rules else 1
        # Policies that don't ask for parallel drains take turns with each other too.
        lane = journal.policy if places > 1 else ""
        plan, turn = _next_turn(journal)
        interleaved = turn < last_turns.get(plan, 0)
        has_room = taken[lane] < places and under_way < _MOST_MOVES_UNDER_WAY
        if not (journal.begun or interleaved or has_room):
            continue
        taken[lane] += is_at_work(journal, slow)
        if journal.ending is None:
            chosen.add(journal.id)
            if not journal.is_slow(slow):
                turns = (move.plan.turn for move in journal.moves_in("planned"))
                last_turns[plan] = max(last_turns.get(plan, 0), max(turns, default=0))
    return chosen


def moves_in_line(journals: Collection[Journal], turns: Container[str]) -> dict[object, list[Move]]:
    """Return, for each plan, the moves that no later move of that plan may overtake.

    They are the planned moves of the drains whose turn it is. A drain that is stuck, or a workload
    whose replacement is slow, could hold up all the others for long, and so loses its place.
    """
    slow, lines = slow_workloads(journals), defaultdict[object, list[Move]](list)
    for journal in journals:
        if journal.id in turns and not journal.stalled_since:
            planned = (move.plan for move in journal.moves_in("planned"))
            lines[plan_of(journal)] += (move for move in planned if move.workload not in slow)
    return lines


def plan_of(journal: Journal) -> object:
    """Return a key that drains share if they were rehearsed together, so their turns compare."""
    return journal.planned, journal.policy, journal.goal


def moves_in_flight(journals: Collection[Journal]) -> Counter[str]:
    """Count, by workload, the moves that have begun and are not over.

    An overdue move is left out. It is an outage that may never end, not a replica that is moving.
    """
    moves = (move for journal in journals for move in journal.moves)
    return Counter(move.plan.workload for move in moves if move.in_flight and not move.overdue)


def replicas_out(journals: Collection[Journal], snapshot: Snapshot) -> Counter[str]:
    """Count, by workload, the moves in flight whose replacement is not Ready just now."""
    return Counter(
        move.plan.workload
        for journal in journals
        for move in journal.moves_in("detached", "evicted")
        if move.returns and not move.overdue
        if not any(pod.ready for pod in successors(move, snapshot))
    )


def is_at_work(journal: Journal, slow: Container[str] = ()) -> bool:
    """Return whether other drains, and the end of the pass, should wait for this drain.

    They don't if it waits only for the `slow` workloads.
    """
    if journal.is_slow(slow):
        return False
    if journal.ending:
        return any(m.in_flight and not (m.overdue or m.unanswered) for m in journal.moves)
    # A finished room only waits for the others, which must be free to go on.
    unfinished = any(move.state != "done" for move in journal.moves)
    return unfinished or not GOALS[journal.goal].serves_pending_pods


def awaits_arrival(journal: Journal, now: datetime) -> bool:
    """Return whether a drain has just made room for a pod that has not taken it yet."""
    expected = any(arrival.node is None for arrival in journal.arrivals)
    return expected and journal.ended is not None and now < journal.ended + waits.ARRIVAL


def _stops_other_moves(journal: Journal, now: datetime) -> bool:
    return journal.has_unsettled_move or awaits_arrival(journal, now)


def _next_turn(journal: Journal) -> tuple[datetime, int]:
    """Return the time of the drain's plan, and the place of its next move in that plan."""
    turns = (move.plan.turn for move in journal.moves if move.state == "planned")
    return journal.planned or journal.started, min(turns, default=_NO_TURN)
