"""Brings a journal up to date with the cluster, and tells a slow replacement from a failed one."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from fleetpack.fleet.occupancy import GpuUse, use_of
from fleetpack.gpus.signs import uses_gpu
from fleetpack.model.journal import Arrival, Ending, Journal, TrackedMove
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.resources import NODES, PODS
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.goals import GOALS
from fleetpack.rules.recovery import (
    finished,
    follow,
    is_replaced,
    node_of,
    original,
    pod_named,
    scheduler_says,
    successors,
)
from fleetpack.support.times import format_duration

_LONGEST_START = timedelta(hours=1)
_LONGEST_FOLLOWED = timedelta(days=1)
# The API server may act on a request for 34 s, even after it has answered with a time-out.
_REQUEST_IN_FLIGHT = timedelta(seconds=45)
_STARTING = ("", "ContainerCreating", "PodInitializing")


def observe(
    journal: Journal,
    snapshot: Snapshot,
    rules: PoolRules | None,
    now: datetime,
    slow_after: timedelta,
) -> Journal:
    moves = []
    for before in journal.moves:
        # A pod that went down with its node was not drained from it.
        lost = before.state == "planned" and node_of(journal, snapshot) is None
        move = before if lost else follow(before, snapshot, now)
        if move.actual and move.actual != before.actual and rules:
            landed = replace(before, actual=move.actual)  # a finished move knows no successors
            move = replace(move, astray=_went_astray(landed, journal, snapshot, rules))
        if journal.ending and _is_forgotten(move, snapshot, now):
            move = finished(move)
        if move.in_flight:
            move = replace(move, slow=_is_slow(move, snapshot, now, slow_after))
        moves.append(move)
    arrivals = (_followed(arrival, journal, snapshot, now) for arrival in journal.arrivals)
    return replace(journal, moves=tuple(moves), arrivals=tuple(filter(None, arrivals)))


def failure(
    move: TrackedMove, snapshot: Snapshot, now: datetime, timeout: timedelta
) -> Ending | None:
    """What has not happened in the time allowed."""
    if move.state not in ("detached", "evicted") or move.overdue or move.since is None:
        return None
    new, old = successors(move, snapshot), original(move, snapshot)
    if now < move.since + timeout:
        return None
    if homeless := next((pod for pod in new if not pod.spec.node_name), None):
        reason = Reason.REPLACEMENT_UNSCHEDULABLE
        why = scheduler_says(homeless).rstrip(".")
        what = f"its replacement {homeless.key} has no node{f': {why}' if why else ''}"
    elif move.evicted and old:
        reason, what = Reason.POD_NOT_GONE, "it is still terminating"
    elif not new:
        reason, what = Reason.NO_REPLACEMENT, f"{move.plan.workload} has not replaced it"
    else:
        unready = next((pod for pod in new if not pod.ready), None)
        if unready is None or is_replaced(move, snapshot, now):
            return None
        if now < move.since + timeout + _time_to_start(move, unready):
            return None
        reason = Reason.REPLACEMENT_NOT_READY
        what = f"its replacement {unready.key} on {unready.spec.node_name} is not Ready"
    verb = "evicted" if move.evicted else "detached"
    message = (
        f"{format_duration(timeout)} after {move.plan.pod} was {verb}, {what} (drain-timeout)."
    )
    return Ending("released", reason, message, set_aside=True, halts=True)


def given_up_on(move: TrackedMove, now: datetime) -> TrackedMove:
    down = move.evicted and move.plan.causes_downtime and move.awaits == "ready"
    seconds = (now - (move.since or now)).total_seconds() if down else 0
    return replace(move, overdue=True, downtime_seconds=round(seconds, 1))


def may_yet_take_effect(move: TrackedMove, now: datetime) -> bool:
    return move.unanswered and now < (move.since or now) + _REQUEST_IN_FLIGHT


def _time_to_start(move: TrackedMove, pod: Pod) -> timedelta:
    """Beyond the time-out, for a pod that shows no sign of failing."""
    if _is_failing(pod):
        return timedelta(0)
    statuses = pod.status.container_statuses
    if pod.status.phase == "Running" and any(status.started is False for status in statuses):
        return _LONGEST_START  # its startup probe is running, and the kubelet bounds that
    return min(2 * timedelta(seconds=move.start_up_seconds), _LONGEST_START)


def _is_failing(pod: Pod) -> bool:
    return any(
        status.restart_count or status.waiting_reason not in _STARTING
        for status in (*pod.status.init_container_statuses, *pod.status.container_statuses)
    )


def _is_slow(move: TrackedMove, snapshot: Snapshot, now: datetime, after: timedelta) -> bool:
    if not (move.actual and move.since and now >= move.since + after):
        return False
    failing = any(map(_is_failing, successors(move, snapshot)))
    return not (failing or is_replaced(move, snapshot, now))


def _is_forgotten(move: TrackedMove, snapshot: Snapshot, now: datetime) -> bool:
    """For a drain that has ended. A replacement without a node is never forgotten."""
    if not move.in_flight or move.since is None:
        return False
    if move.evicted:
        return not move.homeless and now >= move.since + _LONGEST_FOLLOWED
    pod = original(move, snapshot)
    if pod and pod.is_detached:
        return False
    return not may_yet_take_effect(move, now)


def _went_astray(move: TrackedMove, journal: Journal, snapshot: Snapshot, rules: PoolRules) -> bool:
    """Whether its replacement came back, opened an empty GPU node, or left the pool."""
    node = snapshot.nodes_by_name.get(move.actual or "")
    if node is None or node.name == journal.node:
        return node is not None
    if GOALS[journal.goal].opens_empty_nodes:
        return False
    new = [pod for pod in successors(move, snapshot) if pod.spec.node_name == node.name]
    if any(map(uses_gpu, new)) and not rules.selects(node):
        return True
    others = [pod for pod in snapshot.pods_on(node.name) if pod not in new]
    items = {**snapshot.items, NODES.key: [node], PODS.key: others}
    return use_of(Snapshot(time=snapshot.time, items=items), node.name) is GpuUse.EMPTY


def _followed(
    arrival: Arrival, journal: Journal, snapshot: Snapshot, now: datetime
) -> Arrival | None:
    """None for a pod that is no longer awaited."""
    if arrival.node:
        return arrival
    pod = pod_named(snapshot, arrival.pod)
    if pod and pod.spec.node_name:
        return replace(arrival, node=pod.spec.node_name)
    if journal.ending and journal.ended:
        made = journal.ending.result == "drained"
        if not made or now >= journal.ended + _LONGEST_START:
            return None
    return arrival if pod and not (pod.terminating or pod.finished) else None
