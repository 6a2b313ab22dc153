"""What has become of the pods that drains moved. Plans and drains both ask here."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from fleetpack.fleet.workloads import (
    min_ready_seconds,
    ordinal,
    owner_of,
    replicas,
    wanted_replicas,
)
from fleetpack.model.history import Stranded
from fleetpack.model.journal import Journal, TrackedMove
from fleetpack.model.nodes import Node
from fleetpack.model.pods import Pod
from fleetpack.model.resources import PODS
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot

_SECOND = timedelta(seconds=1)  # Kubernetes rounds its times down to this


def stranded(snapshot: Snapshot) -> list[Stranded]:
    """The replacements of evicted pods that have no node, and are still wanted."""
    return [
        _stranded(move, journal.policy, snapshot)
        for journal in snapshot.history.journals
        for move in (follow(move, snapshot, snapshot.time) for move in journal.moves)
        if move.homeless and move.evicted
    ]


def busy_nodes(snapshot: Snapshot, rules: PoolRules) -> list[str]:
    """The pool's drains under way, but for those that only wait for a slow replacement."""
    journals = snapshot.history.journals
    slow = slow_workloads(journals)
    patient = {journal.node for journal in journals if journal.is_slow(slow)}
    return [
        node.name
        for node in snapshot.nodes
        if node.spec.taints and node.draining_taint and rules.selects(node)
        if node.name not in patient
    ]


def slow_workloads(journals: Iterable[Journal]) -> set[str]:
    moves = (move for journal in journals for move in journal.moves)
    return {move.plan.workload for move in moves if move.slow and move.in_flight}


def pod_named(snapshot: Snapshot, key: str) -> Pod | None:
    namespace, _, name = key.partition("/")
    pod: Pod | None = snapshot.find(PODS, name, namespace)
    return pod


def node_of(journal: Journal, snapshot: Snapshot) -> Node | None:
    """The node that it drains, unless that is gone. Another may have taken its name."""
    node = snapshot.nodes_by_name.get(journal.node)
    return node if node and node.metadata.uid == journal.node_uid else None


def original(move: TrackedMove, snapshot: Snapshot) -> Pod | None:
    """The pod that moves, unless it is gone. A StatefulSet gives its name to the next."""
    pod = pod_named(snapshot, move.plan.pod)
    return pod if pod and pod.metadata.uid == move.plan.uid and not pod.finished else None


def begin(move: TrackedMove, pod: Pod, snapshot: Snapshot, now: datetime) -> TrackedMove:
    """Notes which replicas exist, by the API server's clock, so that ours may be wrong."""
    fellows = snapshot.pods_of(pod.workload)
    latest = max(filter(None, (p.metadata.creation_timestamp for p in fellows)), default=None)
    owner = pod.metadata.controller
    return replace(
        move,
        state="detaching" if move.plan.method == "surge" else "asked",
        since=now,
        owner=owner.uid if owner else "",
        owner_unknown=not wanted_replicas(snapshot, pod.workload),
        start_up_seconds=(pod.start_up_time or timedelta(0)).total_seconds(),
        youngest=tuple(p.metadata.uid for p in fellows if p.metadata.creation_timestamp == latest),
        youngest_created=latest,
    )


def follow(move: TrackedMove, snapshot: Snapshot, now: datetime) -> TrackedMove:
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
        move = _with_replacement(move, snapshot)
    if move.returns and not is_replaced(move, snapshot, now):
        return move
    if move.plan.causes_downtime and move.awaits == "ready" and move.state == "evicted":
        move = _with_downtime(move, _back_at(move, snapshot, now))
    return finished(move) if old is None or move.awaits == "nothing" else move


def finished(move: TrackedMove) -> TrackedMove:
    return replace(
        move,
        state="done",
        pods_version="",
        youngest=(),
        youngest_created=None,
        replacements=(),
        slow=False,
    )


def successors(move: TrackedMove, snapshot: Snapshot) -> list[Pod]:
    """If the workload also grew, no one can tell which new pod is ours, so all of them are.

    Once one of them serves, though, those without a node are the growth. In a StatefulSet the
    name tells.
    """

    def is_new(pod: Pod) -> bool:
        created, mark = pod.metadata.creation_timestamp, move.youngest_created
        later = created is None or mark is None or created >= mark
        named = pod.key == move.plan.pod or not _keeps_its_name(move)
        return later and named and pod.metadata.uid not in (move.plan.uid, *move.youngest)

    new = [
        pod
        for pod in snapshot.pods_of(move.plan.workload)
        if is_new(pod) and not (pod.terminating or pod.is_detached or pod.status.phase == "Failed")
    ]
    if known := [pod for pod in new if pod.metadata.uid in move.replacements]:
        return known
    return [pod for pod in new if pod.spec.node_name] if any(pod.ready for pod in new) else new


def is_replaced(move: TrackedMove, snapshot: Snapshot, now: datetime) -> bool:
    new = successors(move, snapshot)
    if not new or not all(pod.spec.node_name for pod in new):
        return False
    settling = timedelta(seconds=min_ready_seconds(snapshot, move.plan.workload))
    return move.awaits == "placed" or all(_has_served(pod, settling, now) for pod in new)


def scheduler_says(pod: Pod) -> str:
    condition = pod.condition("PodScheduled")
    return condition.message if condition and condition.status != "True" else ""


def _keeps_its_name(move: TrackedMove) -> bool:
    return move.plan.workload.split("/")[1] == "StatefulSet"


def _with_replacement(move: TrackedMove, snapshot: Snapshot) -> TrackedMove:
    new = successors(move, snapshot)
    if not new and _is_unwanted(move, snapshot):
        return replace(move, awaits="gone", actual=None)
    if not new or not all(pod.spec.node_name for pod in new):
        return replace(move, actual=None)
    uids = tuple(sorted(pod.metadata.uid for pod in new))
    return replace(move, actual=new[0].spec.node_name, replacements=uids)


def _is_unwanted(move: TrackedMove, snapshot: Snapshot) -> bool:
    """An owner that we can't read has until the time-out to make a pod."""
    wanted = wanted_replicas(snapshot, move.plan.workload)
    if wanted is None or move.owner_unknown:
        return move.overdue
    owner, number = owner_of(snapshot, move.plan.workload), ordinal(move.plan.pod)
    if _keeps_its_name(move) and owner and number is not None:
        return number - owner.spec.first_ordinal not in range(wanted)
    others = [p for p in replicas(snapshot, move.plan.workload) if p.metadata.uid != move.plan.uid]
    return len(others) >= wanted


def _was_evicted(move: TrackedMove, snapshot: Snapshot) -> bool:
    """For a pod that has left, though our request got no answer."""
    pod, uid = pod_named(snapshot, move.plan.pod), move.plan.uid  # one that has stopped tells too
    if uid in snapshot.departures:
        return snapshot.departures[uid]
    if pod and pod.metadata.uid == uid:
        return pod.was_evicted
    # Nothing remembers how it went. A rollout or a scale-down leaves no successor of its revision.
    return not (move.returns and move.owner) or move.owner in _owners(successors(move, snapshot))


def _owners(pods: Sequence[Pod]) -> Iterator[str]:
    return (owner.uid for pod in pods if (owner := pod.metadata.controller))


def _has_served(pod: Pod, settling: timedelta, now: datetime) -> bool:
    since = _ready_since(pod)
    settled = not settling or since is None or now >= since + settling + _SECOND
    return pod.finished or (pod.ready and settled)


def _ready_since(pod: Pod) -> datetime | None:
    condition = pod.condition("Ready")
    return condition.last_transition_time if condition else None


def _back_at(move: TrackedMove, snapshot: Snapshot, now: datetime) -> datetime:
    times = (_ready_since(pod) for pod in successors(move, snapshot))
    return min([now, *(time + _SECOND for time in times if time)])


def _with_downtime(move: TrackedMove, back: datetime) -> TrackedMove:
    if move.downtime_seconds and not move.overdue:
        return move
    seconds = (back - (move.since or back)).total_seconds()
    return replace(move, downtime_seconds=round(max(seconds, 0.1), 1))


def _stranded(move: TrackedMove, policy: str, snapshot: Snapshot) -> Stranded:
    plan, since = move.plan, move.since or snapshot.time
    for pod in successors(move, snapshot):
        if not pod.spec.node_name:
            message = scheduler_says(pod) or "its scheduler has not looked at it"
            return Stranded(pod.key, plan.workload, policy, since, message)
    return Stranded(plan.pod, plan.workload, policy, since, "its owner has made no replacement")
