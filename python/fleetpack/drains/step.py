"""What a drain does next. Pure: a journal, a view of the cluster and the time in, an action out.

A drain that a later pass takes up therefore runs the same code as one that was never interrupted.
It checks the plan's moves against the cluster as it is, and never makes a plan of its own.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from fleetpack.drains import waits
from fleetpack.drains.actions import (
    TAINT_REMOVED,
    Action,
    Claim,
    Close,
    Detach,
    End,
    Evict,
    File,
    Forget,
    PutBack,
    View,
    Wait,
)
from fleetpack.drains.replacements import failure, is_within_grace, may_yet_take_effect
from fleetpack.drains.stalls import persist_or_give_up
from fleetpack.gpus.signs import is_reservation
from fleetpack.model.consolidations import Move, Obstacle
from fleetpack.model.journal import Awaited, DrainResult, Ending, Journal, TrackedMove
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.goals import GOALS
from fleetpack.rules.inspection import inspect_drain
from fleetpack.rules.limits import outside_window, over_eviction_limit
from fleetpack.rules.recovery import begin, is_replaced, node_of, original
from fleetpack.rules.rule_sets import rule_set
from fleetpack.support.wording import listed
from fleetpack.workloads.base import comes_back
from fleetpack.workloads.kinds import workload_of


def step(journal: Journal, view: View, now: datetime) -> Action:
    """`journal` must have been observed on the view's snapshot."""
    if journal.ending:
        return _after_the_end(journal, view, now)
    action = _ending(journal, view, now) or _advance(journal, view, now)
    if isinstance(action, Ending):
        return End(action)
    return persist_or_give_up(journal, action, view.timeout, now)


def occupants(snapshot: Snapshot, node: str) -> list[Pod]:
    """The pods that keep a node from being empty."""
    return [
        pod
        for pod in snapshot.pods_on(node)
        if not (pod.is_daemon or pod.is_static or pod.is_anchor or is_reservation(pod))
    ]


def awaits_arrival(journal: Journal, now: datetime) -> bool:
    expected = any(arrival.node is None for arrival in journal.arrivals)
    return expected and journal.ended is not None and now < journal.ended + waits.ARRIVAL


def _after_the_end(journal: Journal, view: View, now: datetime) -> Action:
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
        return Wait(_describe_wait(followed))
    expected = [arrival.pod for arrival in journal.arrivals if arrival.node is None]
    return Wait(f"waiting for {listed(expected)} to start") if expected else Forget()


def _ending(journal: Journal, view: View, now: datetime) -> Ending | None:
    node = node_of(journal, view.snapshot)
    all_left = not journal.to_evict
    if node is None:
        # An autoscaler removes an emptied node without waiting for the replacements.
        if all_left and not journal.partial and any(move.evicted for move in journal.moves):
            return Ending("drained")
        message = "The node left the cluster during its drain."
        return view.objection or Ending("released", Reason.NODE_REMOVED, message)
    tainted = node.draining_taint is not None
    if all_left and tainted and (conclusion := _conclusion(journal, view)):
        return conclusion
    if view.objection:
        return view.objection
    if view.claimed and not tainted:
        return TAINT_REMOVED
    return _failure(journal, view, now) or (None if all_left else _reason_to_stop(journal, view))


def _conclusion(journal: Journal, view: View) -> Ending | None:
    """A node that its pods have left is drained, however slowly their replacements start."""
    if journal.awaits_node:
        return None
    strays = [move for move in journal.moves if move.astray]
    if returned := next((move for move in strays if move.actual == journal.node), None):
        return _astray("released", returned)
    if _pods_yet_to_leave(journal, view.snapshot) or _awaits_other_rooms(journal, view):
        return None
    return _astray("drained", strays[0]) if strays else Ending("drained")


def _pods_yet_to_leave(journal: Journal, snapshot: Snapshot) -> list[Pod]:
    moved = {move.plan.uid for move in journal.moves}
    left = occupants(snapshot, journal.node)
    return [pod for pod in left if pod.metadata.uid in moved] if journal.partial else left


def _awaits_other_rooms(journal: Journal, view: View) -> bool:
    """Opened too soon, a room would draw the pods that leave the others."""
    return GOALS[journal.goal].serves_pending_pods and view.rooms_to_make and not view.objection


def _failure(journal: Journal, view: View, now: datetime) -> Ending | None:
    failures = (failure(move, view.snapshot, now, view.timeout) for move in journal.moves)
    return next(filter(None, failures), None)


def _reason_to_stop(journal: Journal, view: View) -> Ending | None:
    """Why the moves that are left should not be made."""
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
    snapshot = view.snapshot
    for move in journal.moves_in("detached"):
        if not move.returns:  # scaled down: the ReplicaSet chooses which pod goes
            return PutBack(TrackedMove(plan=move.plan, since=move.since))
    due = _due(journal, view, now)
    if due and view.rules:
        return _try_moves(journal, due, view, view.rules, now)
    if under_way := [move for move in journal.moves if move.in_flight]:
        return Wait(_describe_wait(min(under_way, key=lambda move: not move.awaits_node)))
    if journal.moves_in("planned"):
        return Wait("waiting for its turn")
    if not view.claimed:
        return Claim()
    left = _pods_yet_to_leave(journal, snapshot)
    if newcomers := [pod for pod in left if not pod.terminating]:
        return _outdated(newcomers)
    if stopping := [pod.key for pod in left if is_within_grace(pod, now, view.timeout)]:
        return Wait(f"waiting for {listed(stopping)} to go")
    if left:
        return Wait(f"{listed([pod.key for pod in left])} did not leave", Reason.POD_NOT_GONE)
    return Wait("waiting for the other rooms to be made")


def _due(journal: Journal, view: View, now: datetime) -> list[TrackedMove]:
    """The moves that may take their next step, if nothing is in the way."""
    if not view.may_evict:
        return []
    surged = [m for m in journal.moves_in("detached") if is_replaced(m, view.snapshot, now)]
    if unanswered := [move for move in journal.moves if move.unanswered]:
        return unanswered + surged  # it may be waiting for one of those, which has no deadline
    planned = journal.moves_in("planned") if view.its_turn else []
    return surged + [
        move
        for move in planned
        if _keeps_order(move.plan, view.in_line) and not _awaits_proof(move, journal, view, now)
    ]


def _awaits_proof(move: TrackedMove, journal: Journal, view: View, now: datetime) -> bool:
    """Return whether a move must wait until another workload's evicted pod has been replaced.

    Whatever breaks one replacement may break them all. A policy consents to the overlap with
    `parallel` or with `min-ready: 0s`, and within one workload with `max-unavailable`.
    """
    if view.rules is None or view.rules.parallel > 1 or not view.rules.min_ready:
        return False
    return any(
        other.returns and not (other.slow or is_replaced(other, view.snapshot, now))
        for other in journal.moves_in("evicted")
        if other.plan.workload != move.plan.workload
    )


def _keeps_order(move: Move, in_line: Sequence[Move]) -> bool:
    """Return whether a move may go before the moves `in_line` that the plan puts ahead of it.

    A scheduler's choice depends on the pods before, so only anchors make another order safe, and
    only for pods that go to different nodes.
    """
    ahead = (other for other in in_line if other.turn < move.turn)
    return all(move.steered and other.steered and other.to != move.to for other in ahead)


def _try_moves(
    journal: Journal, due: Sequence[TrackedMove], view: View, rules: PoolRules, now: datetime
) -> Action | Ending:
    if not (view.admitted and journal.begun) and (refusal := _admission(journal, view, rules, now)):
        return refusal
    left = {move.plan.pod: move for move in journal.to_evict}
    moving = dict(view.moving)
    for move in due:
        if move.unanswered and not _is_detached(move, view.snapshot):  # it is judged afresh
            moving[move.plan.workload] = moving.get(move.plan.workload, 1) - 1
    inspection = inspect_drain(
        view.snapshot,
        journal.node,
        GOALS[journal.goal].rules(rules),
        methods={move.plan.uid: move.plan.method for move in left.values()},
        moving=view.out,
    )
    obstacles = [
        found
        for found in inspection.blockers
        if not journal.partial or found.pod is None or found.pod in left
    ]
    if lasting := next((found for found in obstacles if not found.passing), None):
        return _refusal(lasting)
    if not journal.partial and (newcomers := _newcomers(inspection.pods, journal)):
        return _outdated(newcomers)
    # A drain that can't finish must not start. Later, our own moves cause such obstacles.
    if not journal.begun and (early := _unexplained(obstacles, left, moving)):
        reason = None if _is_ours_moving(early, moving) else early.reason
        return Wait(early.message, reason, patient=False)
    if not view.claimed:
        landing = _check_landing(due[0], journal, view, rules)
        hopeless = isinstance(landing, Obstacle) and not (landing.passing or view.moving)
        return _refusal(landing) if isinstance(landing, Obstacle) and hopeless else Claim()
    held_up = []
    for move in due:
        own = [found for found in obstacles if found.pod in (None, move.plan.pod)]
        action = _try_move(move, own, moving, journal, view, rules, now)
        if not isinstance(action, Wait):
            return action
        held_up.append(action)
    if any(move.in_flight and move not in due for move in journal.moves):
        return Wait(held_up[0].message)
    # A surge whose replacement is Ready has no deadline but that of its own wait.
    surges = (wait for move, wait in zip(due, held_up, strict=True) if move.state == "detached")
    return next((wait for wait in surges if wait.reason), held_up[0])


def _admission(journal: Journal, view: View, rules: PoolRules, now: datetime) -> Ending | None:
    needed, left = len(journal.to_evict), view.evictions_left
    obstacle = outside_window(rules, now) or over_eviction_limit(needed, left)
    return Ending("released", obstacle.reason, obstacle.message) if obstacle else None


def _unexplained(
    obstacles: Sequence[Obstacle], left: Mapping[str, TrackedMove], moving: Mapping[str, int]
) -> Obstacle | None:
    for found in obstacles:
        move = left.get(found.pod or "")
        if not (move and moving.get(move.plan.workload)):
            return found
    return None


def _is_ours_moving(obstacle: Obstacle, moving: Mapping[str, int]) -> bool:
    """Whether a move in flight may be the cause: budgets and quotas span a namespace."""
    namespace = (obstacle.pod or "").partition("/")[0]
    return any(count and name.startswith(f"{namespace}/") for name, count in moving.items())


def _try_move(
    move: TrackedMove,
    obstacles: Sequence[Obstacle],
    moving: Mapping[str, int],
    journal: Journal,
    view: View,
    rules: PoolRules,
    now: datetime,
) -> Action | Ending:
    snapshot, workload = view.snapshot, move.plan.workload
    pod, in_flight = original(move, snapshot), moving.get(workload, 0)
    if pod is None:
        return Wait(f"{move.plan.pod} is leaving")
    if move.in_flight and pod.is_detached:
        return _finish_surge(move, pod, view, now)
    owner = workload_of(snapshot, pod)
    if in_flight >= rules.most_unavailable(max(owner.wanted, 1)):
        fellow = (m for m in journal.moves if m.in_flight and m.plan.workload == workload)
        ahead = next((other for other in fellow if other is not move), None)
        return Wait(
            _describe_wait(ahead) if ahead else f"waiting for the other moves of {workload}"
        )
    if obstacles:
        first = obstacles[0]
        return Wait(first.message, None if _is_ours_moving(first, moving) else first.reason)
    if len(owner.replicas) > owner.wanted and move.plan.method == "surge":
        return Wait(f"{workload} is being scaled down", Reason.NODE_UNSETTLED)
    landing = _check_landing(move, journal, view, rules)
    if isinstance(landing, Obstacle):
        # A pod that is still terminating may be all that is in the way.
        under_way = (other for other in journal.moves if other.in_flight and other is not move)
        leaving = any(original(other, snapshot) for other in under_way)
        if landing.passing or leaving or move is not journal.moves_in("planned", move.state)[0]:
            return Wait(landing.message, None if any(moving.values()) else landing.reason)
        return _refusal(landing)
    if isinstance(landing, Close):
        return landing
    plan = replace(landing, only_replica=owner.is_only_replica(pod))
    proof = rules.min_ready.total_seconds()
    move = replace(move, plan=plan, awaits=_what_to_await(pod), min_ready_seconds=proof)
    begun = begin(move, pod, snapshot, now)
    return Detach(begun) if plan.method == "surge" else Evict(begun)


def _check_landing(
    move: TrackedMove, journal: Journal, view: View, rules: PoolRules
) -> Move | Close | Obstacle:
    """The move as it will turn out now, unless something must happen first."""
    assert view.lookahead is not None
    own = [other.plan for other in journal.moves_in("planned") if other is not move]
    rest = sorted([*own, *view.others], key=lambda other: other.turn)
    moves = [move.plan, *rest]
    if not view.may_steer:
        moves, rules = (
            [replace(m, steered=False) for m in moves],
            dataclasses.replace(rules, steer=False),
        )
    checked = view.lookahead.check(moves, rules, journal.goal, view.closable)
    if isinstance(checked, Obstacle):
        return checked
    if checked.close:
        return Close(checked.close)
    return replace(move.plan, predicted=checked.node, steered=checked.steered)


def _finish_surge(move: TrackedMove, pod: Pod, view: View, now: datetime) -> Evict | Wait:
    snapshot, workload = view.snapshot, move.plan.workload
    owner = workload_of(snapshot, pod)
    needed = (owner.stated_replicas or 0) - view.out.get(workload, 0)
    if len(owner.ready_uids) < needed or not is_replaced(move, snapshot, now):
        message = f"{workload} is short of Ready replicas without {pod.key}"
        return Wait(message, Reason.WORKLOAD_DEGRADED)
    return Evict(replace(move, state="asked", since=now))


def _is_detached(move: TrackedMove, snapshot: Snapshot) -> bool:
    pod = original(move, snapshot)
    return pod is not None and pod.is_detached


def _newcomers(pods: Sequence[Pod], journal: Journal) -> list[Pod]:
    planned = {move.plan.uid for move in journal.moves}
    returned = {move.plan.workload for move in journal.moves if move.actual == journal.node}
    return [
        pod
        for pod in pods
        # The kubelet recreates a static pod, and a replacement may tolerate our taint.
        if not (pod.metadata.uid in planned or pod.is_static or pod.workload in returned)
    ]


def _what_to_await(pod: Pod) -> Awaited:
    if comes_back(pod):
        return "ready" if pod.ready else "placed"
    return "nothing" if pod.is_static else "gone"


def _describe_wait(move: TrackedMove) -> str:
    if move.awaits_node:
        return f"waiting for the replacement of {move.plan.pod} to get a node"
    if move.returns and move.actual:
        return f"waiting for the replacement of {move.plan.pod} to be Ready on {move.actual}"
    return f"waiting for {move.plan.pod} to go"


def _refusal(obstacle: Obstacle) -> Ending:
    return Ending("released", obstacle.reason, obstacle.message, set_aside=True)


def _outdated(newcomers: Sequence[Pod]) -> Ending:
    message = f"{listed([pod.key for pod in newcomers])} came to the node after it was planned."
    return Ending("vetoed", Reason.PLAN_OUTDATED, message)


def _astray(result: DrainResult, move: TrackedMove) -> Ending:
    message = (
        f"the replacement of {move.plan.pod} went to {move.actual}, which was empty, is outside "
        "the pool or is this very node; check that the policy's options describe the scheduler"
    )
    return Ending(result, Reason.LANDED_ASTRAY, message, result != "drained", halts=True)
