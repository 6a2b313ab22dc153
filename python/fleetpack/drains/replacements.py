"""Brings a journal up to date with the cluster, and tells a slow replacement from a failed one."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from fleetpack.drains import waits
from fleetpack.fleet.occupancy import occupancy_of
from fleetpack.gpus.signs import uses_gpu
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.journal import Arrival, Ending, Journal, TrackedMove
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.resources import NODES, PODS
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.goals import GOALS
from fleetpack.rules.landing.overbooking import is_on_overbooked_card
from fleetpack.rules.recovery import (
    finished,
    follow,
    is_failing,
    is_replaced,
    node_of,
    original,
    pod_named,
    restarts,
    scheduler_says,
    successors,
)
from fleetpack.support.times import format_duration
from fleetpack.support.wording import counted


def observe(
    journal: Journal,
    snapshot: Snapshot,
    rules: PoolRules | None,
    now: datetime,
    slow_after: timedelta,
) -> Journal:
    """Return the journal with each move and each awaited pod as the snapshot shows it now.

    A move that has taken longer than `slow_after` without a fault stops holding up other workloads.
    """
    moves = []
    for before in journal.moves:
        if rules and before.in_flight:
            before = replace(before, min_ready_seconds=rules.min_ready.total_seconds())
        # A pod that went down with its node was not drained from it.
        lost = before.state == "planned" and node_of(journal, snapshot) is None
        move = before if lost else follow(before, snapshot, now)
        if move.actual and move.actual != before.actual and rules:
            landed = replace(before, actual=move.actual)  # a finished move knows no successors
            move = replace(move, astray=_went_astray(landed, journal, snapshot, rules))
        if journal.ending and _is_forgotten(move, snapshot, now):
            move = finished(move)
        if move.state == "evicted":
            move = replace(move, stops_by=_stops_by(move, snapshot, now))
        if move.in_flight:
            move = replace(move, slow=_is_slow(move, snapshot, now, slow_after))
        moves.append(move)
    arrivals = (_followed(arrival, journal, snapshot, now) for arrival in journal.arrivals)
    return replace(journal, moves=tuple(moves), arrivals=tuple(filter(None, arrivals)))


def failure(
    move: TrackedMove, snapshot: Snapshot, now: datetime, timeout: timedelta
) -> Ending | None:
    """Return the ending that a failed move calls for, or None while the move may yet succeed."""
    if move.state not in ("detached", "evicted") or move.overdue or move.since is None:
        return None
    new = successors(move, snapshot)
    if not move.evicted and (crashed := next(filter(restarts, new), None)):
        message = (
            f"The replacement {crashed.key} has restarted {counted(restarts(crashed), 'time')}, "
            f"so {move.plan.pod} stays."
        )
        return Ending("released", Reason.REPLACEMENT_NOT_READY, message, set_aside=True, halts=True)
    if not move.evicted and any(is_on_overbooked_card(snapshot, pod) for pod in new):
        message = (
            f"The replacement's card on {move.actual} is overbooked, so {move.plan.pod} stays."
        )
        return Ending("released", Reason.LANDED_ASTRAY, message, set_aside=True)
    if now < move.since + timeout or not (late := _what_is_late(move, snapshot, now, timeout)):
        return None
    verb = "evicted" if move.evicted else "detached"
    message = (
        f"{format_duration(timeout)} after {move.plan.pod} was {verb}, {late.message} "
        "(drain-timeout)."
    )
    return Ending("released", late.reason, message, set_aside=True, halts=True)


def given_up_on(move: TrackedMove, now: datetime) -> TrackedMove:
    """Mark a move as overdue. If its service is down, count the downtime up to now."""
    seconds = (now - (move.since or now)).total_seconds() if move.down else move.downtime_seconds
    return replace(move, overdue=True, downtime_seconds=round(seconds, 1))


def may_yet_take_effect(move: TrackedMove, now: datetime) -> bool:
    """Return whether the API server may still act on a request of ours that got no answer."""
    return move.unanswered and now < (move.since or now) + waits.REQUEST_IN_FLIGHT


def is_within_grace(pod: Pod, now: datetime, timeout: timedelta) -> bool:
    """Return whether a terminating pod still has time to stop, by its own grace period."""
    killed = pod.metadata.deletion_timestamp  # when the grace period ends
    return killed is not None and now < killed + min(timeout, waits.AFTER_GRACE)


def _stops_by(move: TrackedMove, snapshot: Snapshot, now: datetime) -> datetime | None:
    """Return when the evicted pod will be killed, or when it was first seen to be gone."""
    if old := original(move, snapshot):
        return old.metadata.deletion_timestamp
    return min(move.stops_by, now) if move.stops_by else None


def _what_is_late(
    move: TrackedMove, snapshot: Snapshot, now: datetime, timeout: timedelta
) -> Obstacle | None:
    """Say what a move still lacks once its time-out has passed, unless it has earned more time."""
    new, old = successors(move, snapshot), original(move, snapshot)
    if move.evicted and old and not is_within_grace(old, now, timeout):
        return Obstacle(Reason.POD_NOT_GONE, "it is still terminating")
    began = move.since or now
    if move.stops_by and (not new or new[0].key == move.plan.pod):
        began = max(began, move.stops_by)  # some owners replace a pod only once it has gone
    if now < began + timeout or not move.returns:
        return None
    if unplaced := next((pod for pod in new if not pod.spec.node_name), None):
        why = scheduler_says(unplaced).rstrip(".")
        what = f"its replacement {unplaced.key} has no node{f': {why}' if why else ''}"
        return Obstacle(Reason.REPLACEMENT_UNSCHEDULABLE, what)
    if not new:
        return Obstacle(Reason.NO_REPLACEMENT, f"{move.plan.workload} has not replaced it")
    pod = min(new, key=lambda pod: pod.ready)
    if is_replaced(move, snapshot, now) or now < began + timeout + _time_to_start(move, pod):
        return None
    what = "has not stayed Ready" if pod.ready else "is not Ready"
    return Obstacle(
        Reason.REPLACEMENT_NOT_READY, f"its replacement {pod.key} on {pod.spec.node_name} {what}"
    )


def _time_to_start(move: TrackedMove, pod: Pod) -> timedelta:
    """Return the time beyond the time-out that a replacement gets if it shows no fault."""
    if is_failing(pod):
        return timedelta(0)
    if pod.ready:  # it only has to stay so; the bound is for a pod that flaps between two looks
        return waits.LONGEST_START + timedelta(seconds=move.min_ready_seconds)
    statuses = pod.status.container_statuses
    if pod.status.phase == "Running" and any(status.started is False for status in statuses):
        return waits.LONGEST_START  # its startup probe is running, and the kubelet bounds that
    return min(2 * timedelta(seconds=move.start_up_seconds), waits.LONGEST_START)


def _is_slow(move: TrackedMove, snapshot: Snapshot, now: datetime, after: timedelta) -> bool:
    """Return whether a sound move has long been waiting for a pod to start, or to stop.

    A move whose service is down never counts, or each pass could take one more service down.
    """
    if move.down or not (move.actual and move.since and now >= move.since + after):
        return False
    if any(map(is_failing, successors(move, snapshot))):
        return False
    return move.evicted or not is_replaced(move, snapshot, now)


def _is_forgotten(move: TrackedMove, snapshot: Snapshot, now: datetime) -> bool:
    """Return whether a drain that has ended may stop following a move.

    A replacement without a node is never forgotten, and a failed one only if someone excuses it.
    """
    if not move.in_flight or move.since is None:
        return False
    if move.unrecovered:
        return not move.awaits_node and move.plan.uid in snapshot.history.excused
    if move.evicted:
        return now >= move.since + waits.LONGEST_FOLLOWED
    pod = original(move, snapshot)
    if pod and pod.is_detached:
        return False
    return not may_yet_take_effect(move, now)


def _went_astray(move: TrackedMove, journal: Journal, snapshot: Snapshot, rules: PoolRules) -> bool:
    """Return whether the replacement came back, opened an empty GPU node, or left the pool."""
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
    return occupancy_of(Snapshot(time=snapshot.time, items=items), node.name).idle


def _followed(
    arrival: Arrival, journal: Journal, snapshot: Snapshot, now: datetime
) -> Arrival | None:
    """Note where a pod that we made room for has started. Return None once it is not awaited."""
    if arrival.node:
        return arrival
    pod = pod_named(snapshot, arrival.pod)
    if pod and pod.spec.node_name:
        return replace(arrival, node=pod.spec.node_name)
    if journal.ending and journal.ended:
        made = journal.ending.result == "drained"
        if not made or now >= journal.ended + waits.LONGEST_START:
            return None
    return arrival if pod and not (pod.terminating or pod.finished) else None
