"""Decides whether one of a drain's pods may move now. Pure.

Each planned move is judged again on the cluster as it is, by the rules that the plan used. A drain
never makes a plan of its own: a move that fails its checks waits, or ends the drain.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from fleetpack.drains.actions import (
    Action,
    Claim,
    Close,
    Detach,
    Evict,
    View,
    Wait,
)
from fleetpack.model.consolidations import Move, Obstacle
from fleetpack.model.journal import Awaited, Ending, Journal, TrackedMove
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.goals import GOALS
from fleetpack.rules.inspection import inspect_drain
from fleetpack.rules.limits import outside_window, over_eviction_limit
from fleetpack.rules.recovery import begin, is_replaced, original
from fleetpack.support.wording import listed
from fleetpack.workloads.base import comes_back
from fleetpack.workloads.kinds import workload_of


def due_moves(journal: Journal, view: View, now: datetime) -> list[TrackedMove]:
    """Return the moves whose next step is due, most urgent first. They have yet to be checked.

    A request that got no answer is repeated before any new move starts. A surge whose replacement
    has proved itself needs no turn, since its eviction gives the scheduler nothing to do.
    """
    if not view.may_evict:
        return []
    surged = [m for m in journal.moves_in("detached") if is_replaced(m, view.snapshot, now)]
    if unanswered := [move for move in journal.moves if move.unanswered]:
        return unanswered + surged  # the request may be waiting for a surge to end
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


def try_moves(
    journal: Journal, due: Sequence[TrackedMove], view: View, rules: PoolRules, now: datetime
) -> Action | Ending:
    """Check the node for blockers, and return the action of the first `due` move that may go.

    If none may, return what the drain waits for, or its ending if waiting can't help.
    """
    if not (view.admitted and journal.begun) and (
        refusal := _may_not_begin(journal, view, rules, now)
    ):
        return refusal
    left = {move.plan.pod: move for move in journal.to_evict}
    moving = dict(view.moving)
    for move in due:
        if move.unanswered and not _is_detached(move, view.snapshot):  # judged as if planned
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
        return plan_outdated(newcomers)
    # A drain that can't finish must not start. Later, our own moves cause such obstacles.
    if not journal.begun and (early := _first_foreign_obstacle(obstacles, left, moving)):
        reason = None if _may_be_our_doing(early, moving) else early.reason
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


def _may_not_begin(journal: Journal, view: View, rules: PoolRules, now: datetime) -> Ending | None:
    """Return an ending if the window or `--max-evictions` forbids the drain in this pass."""
    needed, left = len(journal.to_evict), view.evictions_left
    obstacle = outside_window(rules, now) or over_eviction_limit(needed, left)
    return Ending("released", obstacle.reason, obstacle.message) if obstacle else None


def _first_foreign_obstacle(
    obstacles: Sequence[Obstacle], left: Mapping[str, TrackedMove], moving: Mapping[str, int]
) -> Obstacle | None:
    """Return the first obstacle that no move of the same workload can have caused."""
    for found in obstacles:
        move = left.get(found.pod or "")
        if not (move and moving.get(move.plan.workload)):
            return found
    return None


def _may_be_our_doing(obstacle: Obstacle, moving: Mapping[str, int]) -> bool:
    """Return whether a move in flight may be the obstacle's cause, so that its end will lift it.

    Budgets and quotas span a namespace, so any move in the pod's namespace may be.
    """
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
    """Return the next action for one move, given the `obstacles` that concern its pod.

    `moving` counts the moves in flight by workload, which `max-unavailable` limits.
    """
    snapshot, workload = view.snapshot, move.plan.workload
    pod, in_flight = original(move, snapshot), moving.get(workload, 0)
    if pod is None:
        return Wait(f"{move.plan.pod} is leaving")
    if move.in_flight and pod.is_detached:
        return _finish_surge(move, pod, view, now)
    owner = workload_of(snapshot, pod)
    if in_flight >= rules.most_unavailable(max(owner.wanted, 1)):
        fellows = (m for m in journal.moves if m.in_flight and m.plan.workload == workload)
        ahead = next((other for other in fellows if other is not move), None)
        return Wait(describe_wait(ahead) if ahead else f"waiting for the other moves of {workload}")
    if obstacles:
        first = obstacles[0]
        return Wait(first.message, None if _may_be_our_doing(first, moving) else first.reason)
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
    """Replay the scheduler, and return the move with the node where it would land now.

    Return instead the nodes to close first, or the obstacle, if the pod would land badly.
    """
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
    """Evict a detached pod, unless its workload would then be short of Ready replicas."""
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
    """Return the pods on the node that its plan did not know."""
    planned = {move.plan.uid for move in journal.moves}
    returned = {move.plan.workload for move in journal.moves if move.actual == journal.node}
    return [
        pod
        for pod in pods
        # The kubelet recreates a static pod, and a replacement may tolerate our taint.
        if not (pod.metadata.uid in planned or pod.is_static or pod.workload in returned)
    ]


def _what_to_await(pod: Pod) -> Awaited:
    """Return how far to follow the pod's move.

    A replacement need not be better than the old pod, so it must be Ready only if that pod was.
    """
    if comes_back(pod):
        return "ready" if pod.ready else "placed"
    return "nothing" if pod.is_static else "gone"


def describe_wait(move: TrackedMove) -> str:
    """Say what a move in flight is waiting for, as `fleetpack status` shows it."""
    if move.awaits_node:
        return f"waiting for the replacement of {move.plan.pod} to get a node"
    if move.returns and move.actual:
        return f"waiting for the replacement of {move.plan.pod} to be Ready on {move.actual}"
    return f"waiting for {move.plan.pod} to go"


def _refusal(obstacle: Obstacle) -> Ending:
    return Ending("released", obstacle.reason, obstacle.message, set_aside=True)


def plan_outdated(newcomers: Sequence[Pod]) -> Ending:
    """Return the ending for a node that has got new pods since it was planned."""
    message = f"{listed([pod.key for pod in newcomers])} came to the node after it was planned."
    return Ending("vetoed", Reason.PLAN_OUTDATED, message)
