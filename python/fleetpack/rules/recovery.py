"""Works out what has become of the pods that drains moved. Plans and drains both ask here.

A move is over when its replacement has proved itself, by staying Ready for `min-ready`. Until a
replacement that has failed recovers, nothing else may move, so that one outage never becomes two.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from fleetpack.model.history import Stranded
from fleetpack.model.journal import Journal, TrackedMove
from fleetpack.model.nodes import Node
from fleetpack.model.pods import Pod
from fleetpack.model.resources import PODS
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.workloads.kinds import workload_named, workload_of

_SECOND = timedelta(seconds=1)  # Kubernetes rounds its times down to this
_LONGEST_PROBATION = timedelta(minutes=10)  # after this, the kubelet too forgets a restart
_STARTING = ("", "ContainerCreating", "PodInitializing")


def stranded(snapshot: Snapshot) -> list[Stranded]:
    """Describe the replacements of evicted pods that have no node, or have failed."""
    return [_describe(move, policy, snapshot) for policy, move in unrecovered_moves(snapshot)]


def unrecovered_moves(snapshot: Snapshot) -> Iterator[tuple[str, TrackedMove]]:
    """Yield each move of the history that forbids all other moves, with its policy's name.

    `fleetpack resume` excuses a failed replacement, but never one that has no node.
    """
    history = snapshot.history
    for journal in history.journals:
        for stored in journal.moves:
            move = follow(stored, snapshot, snapshot.time)
            if move.unrecovered and (move.awaits_node or move.plan.uid not in history.excused):
                yield journal.policy, move


def busy_nodes(snapshot: Snapshot, rules: PoolRules) -> list[str]:
    """Return the pool's nodes that are being drained, unless they only wait for a slow pod."""
    journals = snapshot.history.journals
    slow = slow_workloads(journals)
    only_slow = {journal.node for journal in journals if journal.is_slow(slow)}
    return [
        node.name
        for node in snapshot.nodes
        if node.spec.taints and node.draining_taint and rules.selects(node)
        if node.name not in only_slow
    ]


def slow_workloads(journals: Iterable[Journal]) -> set[str]:
    """Return the workloads with a move that takes so long that other workloads don't wait."""
    moves = (move for journal in journals for move in journal.moves)
    return {move.plan.workload for move in moves if move.slow and move.in_flight}


def pod_named(snapshot: Snapshot, key: str) -> Pod | None:
    """Find a pod by `namespace/name`."""
    namespace, _, name = key.partition("/")
    pod: Pod | None = snapshot.find(PODS, name, namespace)
    return pod


def node_of(journal: Journal, snapshot: Snapshot) -> Node | None:
    """Return the journal's node, or None if it is gone. A new node of that name doesn't count."""
    node = snapshot.nodes_by_name.get(journal.node)
    return node if node and node.metadata.uid == journal.node_uid else None


def original(move: TrackedMove, snapshot: Snapshot) -> Pod | None:
    """Return the pod that is being moved, or None if that pod is gone or has finished.

    The uid is compared because a StatefulSet gives the pod's name to its replacement.
    """
    pod = pod_named(snapshot, move.plan.pod)
    return pod if pod and pod.metadata.uid == move.plan.uid and not pod.finished else None


def begin(move: TrackedMove, pod: Pod, snapshot: Snapshot, now: datetime) -> TrackedMove:
    """Return the move as it is journalled just before the request that detaches or evicts `pod`.

    The move notes the workload's youngest pods, so that any later pod is known to be new. That
    compares the API server's times only with each other, and works even if our clock is wrong.
    """
    fellows = snapshot.pods_of(pod.workload)
    latest = max(filter(None, (p.metadata.creation_timestamp for p in fellows)), default=None)
    owner = pod.metadata.controller
    return replace(
        move,
        state="detaching" if move.plan.method == "surge" else "asked",
        since=now,
        owner=owner.uid if owner else "",
        owner_unknown=not workload_of(snapshot, pod).stated_replicas,
        start_up_seconds=(pod.start_up_time or timedelta(0)).total_seconds(),
        youngest=tuple(p.metadata.uid for p in fellows if p.metadata.creation_timestamp == latest),
        youngest_created=latest,
    )


def follow(move: TrackedMove, snapshot: Snapshot, now: datetime) -> TrackedMove:
    """Bring a move up to date with what the snapshot shows of its pod and its replacement."""
    if move.state == "done":
        return move
    old = original(move, snapshot)
    if not move.evicted:
        if old and not old.terminating:
            if move.state == "detaching" and old.is_detached:
                move = replace(move, state="detached")
            return _with_replacement(move, snapshot) if move.state == "detached" else move
        if not (move.state == "asked" and _was_evicted(move, snapshot)):
            return finished(replace(move, actual=None))
        move = replace(move, state="evicted", evicted=True)
    if move.returns:
        move = _with_downtime(_with_replacement(move, snapshot), snapshot, now)
    if move.returns and not is_replaced(move, snapshot, now):
        failing = any(map(is_failing, successors(move, snapshot)))
        return replace(move, failed=failing or move.overdue)
    return (
        finished(move) if old is None or move.awaits == "nothing" else replace(move, failed=False)
    )


def finished(move: TrackedMove) -> TrackedMove:
    """Mark a move as done, and drop what was only needed to follow it."""
    return replace(
        move,
        state="done",
        pods_version="",
        youngest=(),
        youngest_created=None,
        replacements=(),
        slow=False,
        failed=False,
        down=False,
    )


def came_after(move: TrackedMove, pod: Pod) -> bool:
    """Return whether a pod of the move's workload was created after the move began."""
    created, mark = pod.metadata.creation_timestamp, move.youngest_created
    later = created is None or mark is None or created >= mark
    return later and pod.metadata.uid not in (move.plan.uid, *move.youngest)


def successors(move: TrackedMove, snapshot: Snapshot) -> list[Pod]:
    """Return the pods that may be the move's replacement. Usually there is one, or none yet.

    If the workload was also scaled up, nothing tells which new pod is the replacement, so all new
    pods count. Once a new pod is Ready, the new pods without a node are taken for the scale-up.
    A StatefulSet's replacement is known by its name.
    """
    by_name = workload_named(snapshot, move.plan.workload).keeps_pod_names
    new = [
        pod
        for pod in snapshot.pods_of(move.plan.workload)
        if came_after(move, pod) and (pod.key == move.plan.pod or not by_name)
        if not (pod.terminating or pod.is_detached or pod.status.phase == "Failed")
    ]
    if known := [pod for pod in new if pod.metadata.uid in move.replacements]:
        return known
    return [pod for pod in new if pod.spec.node_name] if any(pod.ready for pod in new) else new


def is_replaced(move: TrackedMove, snapshot: Snapshot, now: datetime) -> bool:
    """Return whether the move's replacement has proved that it serves.

    The replacement of a pod that was not Ready itself only needs a node.
    """
    if move.awaits == "placed":
        new = successors(move, snapshot)
        return bool(new) and all(pod.spec.node_name for pod in new)
    proven = proven_at(move, snapshot, now)
    return proven is not None and proven <= now


def proven_at(move: TrackedMove, snapshot: Snapshot, now: datetime) -> datetime | None:
    """Return when the replacement will have been Ready for long enough, if it stays Ready.

    None means that it is not Ready, or can never prove itself: a replacement that has restarted
    doesn't take the place of a pod that still serves. Where the old pod has gone there is no such
    choice, so each restart only asks for as long again.
    """
    new = successors(move, snapshot)
    if not new or not all(pod.spec.node_name and (pod.ready or pod.finished) for pod in new):
        return None
    if not move.evicted and any(map(restarts, new)):
        return None
    workload = workload_named(snapshot, move.plan.workload)
    least = max(move.min_ready_seconds, workload.min_ready_seconds)
    times = [now]
    for pod in new:
        if least and not pod.finished and (since := _ready_since(pod)):
            usual = timedelta(seconds=least)
            probation = max(usual, min(usual * (1 + restarts(pod)), _LONGEST_PROBATION))
            times.append(since + probation + _SECOND)
    return max(times)


def restarts(pod: Pod) -> int:
    """Count the restarts of a pod's containers and sidecars.

    An ordinary init container that needed several tries has ended, and says nothing of the future.
    """
    sidecars = {each.name for each in pod.spec.sidecars}
    running = [status for status in pod.status.init_container_statuses if status.name in sidecars]
    return sum(status.restart_count for status in (*pod.status.container_statuses, *running))


def is_failing(pod: Pod) -> bool:
    """Return whether a pod shows a fault, such as a crash or a missing image.

    A pod that is merely slow to start is not failing.
    """
    if pod.ready:
        return restarts(pod) > 0
    statuses = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    return any(each.restart_count or each.waiting_reason not in _STARTING for each in statuses)


def scheduler_says(pod: Pod) -> str:
    """Return the scheduler's message on why the pod has no node, or ""."""
    condition = pod.condition("PodScheduled")
    return condition.message if condition and condition.status != "True" else ""


def _with_replacement(move: TrackedMove, snapshot: Snapshot) -> TrackedMove:
    """Note where the replacement has landed, or that the workload wants none any more."""
    new = successors(move, snapshot)
    if not new and _is_unwanted(move, snapshot):
        return replace(move, awaits="gone", actual=None)
    if not new or not all(pod.spec.node_name for pod in new):
        return replace(move, actual=None)
    uids = tuple(sorted(pod.metadata.uid for pod in new))
    return replace(move, actual=new[0].spec.node_name, replacements=uids)


def _is_unwanted(move: TrackedMove, snapshot: Snapshot) -> bool:
    """Return whether no replacement is due. An unreadable owner has until the time-out."""
    workload = workload_named(snapshot, move.plan.workload)
    if workload.stated_replicas is None or move.owner_unknown:
        return move.overdue
    return not workload.still_wants(move.plan.pod, move.plan.uid)


def _was_evicted(move: TrackedMove, snapshot: Snapshot) -> bool:
    """Return whether a pod left by our eviction, where that request got no answer."""
    pod, uid = pod_named(snapshot, move.plan.pod), move.plan.uid  # one that has stopped tells too
    if uid in snapshot.departures:
        return snapshot.departures[uid]
    if pod and pod.metadata.uid == uid:
        return pod.was_evicted
    # Nothing remembers how it went. A rollout or a scale-down leaves no successor of its revision.
    return not (move.returns and move.owner) or move.owner in _owners(successors(move, snapshot))


def _owners(pods: Sequence[Pod]) -> Iterator[str]:
    return (owner.uid for pod in pods if (owner := pod.metadata.controller))


def _ready_since(pod: Pod) -> datetime | None:
    condition = pod.condition("Ready")
    return condition.last_transition_time if condition else None


def _with_downtime(move: TrackedMove, snapshot: Snapshot, now: datetime) -> TrackedMove:
    """Count the time for which an only replica's eviction has left its service down.

    While the service is down the figure is a lower bound, and is raised only when it has doubled.
    Each change is a write to the history, and a commit to the ledger.
    """
    if not (move.plan.causes_downtime and move.awaits == "ready"):
        return move

    def until(time: datetime) -> float:
        return round(max((time - (move.since or time)).total_seconds(), 0.1), 1)

    new = successors(move, snapshot)
    if not (new and all(pod.ready or pod.finished for pod in new)):
        doubled = until(now) >= 2 * move.downtime_seconds
        seconds = until(now) if doubled else move.downtime_seconds
        return replace(move, down=True, downtime_seconds=seconds)
    if move.downtime_seconds and not (move.down or move.overdue):
        return move
    back = min([now, *(time + _SECOND for time in map(_ready_since, new) if time)])
    return replace(move, down=False, downtime_seconds=max(until(back), move.downtime_seconds))


def _describe(move: TrackedMove, policy: str, snapshot: Snapshot) -> Stranded:
    plan, since, new = move.plan, move.since or snapshot.time, successors(move, snapshot)
    if not new:
        return Stranded(plan.pod, plan.workload, policy, since, "its owner has made no replacement")
    pod = min(new, key=lambda pod: (bool(pod.spec.node_name), pod.ready, -restarts(pod)))
    if not pod.spec.node_name:
        message = scheduler_says(pod) or "its scheduler has not looked at it"
        return Stranded(pod.key, plan.workload, policy, since, message)
    # No count and no passing state here: each change of the message is published.
    message = "it has restarted" if restarts(pod) else "it has not stayed Ready"
    return Stranded(pod.key, plan.workload, policy, since, message, pod.spec.node_name)
