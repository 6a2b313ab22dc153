"""Decides what a drain does next. Pure: a journal, a view and the time go in, an action comes out.

So a drain that a later pass takes up runs the same code as a drain that was never interrupted. This
module asks whether the drain is over, and `next_move` whether a pod may move.
"""

from datetime import datetime

from msgspec.structs import replace

from fleetpack.drains.actions import (
    TAINT_REMOVED,
    Action,
    Claim,
    End,
    File,
    Forget,
    PutBack,
    View,
    Wait,
)
from fleetpack.drains.next_move import describe_wait, due_moves, plan_outdated, try_moves
from fleetpack.drains.replacements import failure, is_within_grace, may_yet_take_effect
from fleetpack.drains.stalls import persist_or_give_up
from fleetpack.fleet.occupancy import occupants
from fleetpack.model.journal import DrainResult, Ending, Journal, TrackedMove
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.goals import GOALS
from fleetpack.rules.recovery import node_of, original
from fleetpack.rules.rule_sets import rule_set
from fleetpack.support.wording import listed


def step(journal: Journal, view: View, now: datetime) -> Action:
    """Return the drain's next action.

    The caller must first bring `journal` up to date with the view's snapshot, by `observe`.
    """
    if journal.ending:
        return _after_the_end(journal, view, now)
    action = _ending(journal, view, now) or _advance(journal, view, now)
    if isinstance(action, Ending):
        return End(action)
    return persist_or_give_up(journal, action, view.timeout, now)


def _after_the_end(journal: Journal, view: View, now: datetime) -> Action:
    """Return the next action of a drain that has ended.

    The drain first puts its detached pods back, then records its outcome, and then follows its
    replacements until they have recovered.
    """
    for move in journal.moves:
        if move.state == "asked" and may_yet_take_effect(move, now):
            continue  # putting it back would delete its replacement, and both could be gone
        pod = original(move, view.snapshot) if move.in_flight and not move.evicted else None
        if pod and pod.is_detached and not pod.terminating:
            return PutBack(replace(move, state="done", actual=None))
    if journal.phase == "ended":
        return File()
    if failed := _failure(journal, view, now):
        return End(failed)
    if followed := next((move for move in journal.moves if move.in_flight), None):
        return Wait(describe_wait(followed))
    expected = [arrival.pod for arrival in journal.arrivals if arrival.node is None]
    return Wait(f"waiting for {listed(expected)} to start") if expected else Forget()


def _ending(journal: Journal, view: View, now: datetime) -> Ending | None:
    """Return how the drain ends, if it must end now."""
    node = node_of(journal, view.snapshot)
    all_left = not journal.to_evict
    if node is None:
        # An autoscaler removes an emptied node without waiting for the replacements.
        if all_left and not journal.partial and any(move.evicted for move in journal.moves):
            return Ending("drained")
        message = "The node left the cluster during its drain."
        return view.objection or Ending("released", Reason.NODE_REMOVED, message)
    tainted = node.draining_taint is not None
    if all_left and tainted and (conclusion := _ending_once_pods_left(journal, view)):
        return conclusion
    if view.objection:
        return view.objection
    if view.claimed and not tainted:
        return TAINT_REMOVED
    return _failure(journal, view, now) or (None if all_left else _reason_to_stop(journal, view))


def _ending_once_pods_left(journal: Journal, view: View) -> Ending | None:
    """Return the ending of a drain that has no pod left to evict, or None while it must wait.

    A node that its pods have left is drained, however slowly their replacements start.
    """
    if journal.awaits_node:
        return None
    strays = [move for move in journal.moves if move.astray]
    if returned := next((move for move in strays if move.actual == journal.node), None):
        return _astray("released", returned)
    if _pods_yet_to_leave(journal, view.snapshot) or _awaits_other_rooms(journal, view):
        return None
    return _astray("drained", strays[0]) if strays else Ending("drained")


def _pods_yet_to_leave(journal: Journal, snapshot: Snapshot) -> list[Pod]:
    """Return the pods that must be gone from the node before its drain is over."""
    moved = {move.plan.uid for move in journal.moves}
    left = occupants(snapshot, journal.node)
    return [pod for pod in left if pod.metadata.uid in moved] if journal.partial else left


def _awaits_other_rooms(journal: Journal, view: View) -> bool:
    """Return whether a node that was cleared for a Pending pod must stay closed a little longer.

    If it opened now, it would draw the pods that other drains are moving to make their own room.
    """
    return GOALS[journal.goal].serves_pending_pods and view.rooms_to_make and not view.objection


def _failure(journal: Journal, view: View, now: datetime) -> Ending | None:
    failures = (failure(move, view.snapshot, now, view.timeout) for move in journal.moves)
    return next(filter(None, failures), None)


def _reason_to_stop(journal: Journal, view: View) -> Ending | None:
    """Return an ending if the moves that are left should not be made after all."""
    rules, snapshot, goal = view.rules, view.snapshot, GOALS[journal.goal]
    if rules is None:
        return None
    stray = next((move for move in journal.moves if move.astray), None)
    if stray and rule_set(goal.rules(rules)).checks_fit:
        return _astray("released", stray)
    for move in journal.moves_in("detached"):
        if (pod := original(move, snapshot)) and not pod.is_detached:
            message = f"Someone gave {pod.key} back to its ReplicaSet."
            return Ending("released", Reason.SURGE_UNDONE, message, set_aside=True)
    why = goal.why_unwanted(snapshot.nodes_by_name[journal.node], rules, journal.arrivals)
    return Ending("released", Reason.NOT_WANTED, why) if why else None


def _advance(journal: Journal, view: View, now: datetime) -> Action | Ending:
    """Return the next action of a drain that goes on: a move if one is due, or else a wait."""
    snapshot = view.snapshot
    for move in journal.moves_in("detached"):
        if not move.returns:  # scaled down: the ReplicaSet chooses which pod goes
            return PutBack(TrackedMove(plan=move.plan, since=move.since))
    due = due_moves(journal, view, now)
    if due and view.rules:
        return try_moves(journal, due, view, view.rules, now)
    if under_way := [move for move in journal.moves if move.in_flight]:
        return Wait(describe_wait(min(under_way, key=lambda move: not move.awaits_node)))
    if journal.moves_in("planned"):
        return Wait("waiting for its turn")
    if not view.claimed:
        return Claim()
    left = _pods_yet_to_leave(journal, snapshot)
    if newcomers := [pod for pod in left if not pod.terminating]:
        return plan_outdated(newcomers)
    if stopping := [pod.key for pod in left if is_within_grace(pod, now, view.timeout)]:
        return Wait(f"waiting for {listed(stopping)} to go")
    if left:
        return Wait(f"{listed([pod.key for pod in left])} did not leave", Reason.POD_NOT_GONE)
    return Wait("waiting for the other rooms to be made")


def _astray(result: DrainResult, move: TrackedMove) -> Ending:
    """Return the ending for a replacement that landed where it frees nothing."""
    message = (
        f"the replacement of {move.plan.pod} went to {move.actual}, which was empty, is outside "
        "the pool or is this very node; check that the policy's options describe the scheduler"
    )
    return Ending(result, Reason.LANDED_ASTRAY, message, result != "drained", halts=True)
