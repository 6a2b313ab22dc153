"""Says which Pending pods would take room, and which lack nothing but room on one node."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.footprints import Footprint, PodInfo
from fleetpack.fleet.node_sets import members
from fleetpack.fleet.queues import Queues
from fleetpack.gpus.amounts import UnreadableError
from fleetpack.model import resources
from fleetpack.model.pods import Pod
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.fit.single import is_large_enough
from fleetpack.rules.gangs import gang_of

# Schedulers retry within seconds, and KAI may call a pod unschedulable just before it places it.
PATIENCE = timedelta(minutes=1)


class Gang(NamedTuple):
    """Pending pods that start together or not at all. Most are a gang of one, without a name."""

    name: str
    members: list[PodInfo]  # the largest first


def waits_for_room(pod: Pod, queues: Queues) -> bool:
    """Return whether an unbound pod would take room if there were any.

    A gated pod would not, nor would a pod that its KAI queue refuses.
    """
    return not (pod.terminating or pod.spec.scheduling_gates or queues.keeps_pending(pod))


class PendingPods(NamedTuple):
    """The pods that wait for a node, and would take room if there were any."""

    pod_infos: list[PodInfo]  # in the order in which a scheduler takes them
    unreadable: list[str]  # the keys of the pods whose requests can't be read


def pending_pod_infos(fleet: Fleet, queues: Queues | None = None) -> PendingPods:
    """Return the pods that a scheduler will place before any replacement of ours."""
    found, queues = PendingPods([], []), queues or Queues(fleet.snapshot)
    for pod in fleet.snapshot.pods_on(""):
        if waits_for_room(pod, queues):
            try:
                found.pod_infos.append(PodInfo(pod, fleet.waiting(pod)))
            except UnreadableError:
                found.unreadable.append(pod.key)
    found.pod_infos.sort(key=lambda info: (-info.pod.spec.priority, info.pod.key))
    return found


def waiting_gangs(fleet: Fleet, queues: Queues) -> list[Gang]:
    """Return the gangs that want a GPU and have long been unschedulable, by priority and age.

    A gang for which a drain is making room already is left out.
    """
    snapshot, groups = fleet.snapshot, defaultdict(list)
    pending = [pod for pod in snapshot.pods_on("") if not pod.terminating]
    if not any(_has_waited(pod, snapshot) for pod in pending):
        return []
    for pod in pending:
        name = gang_of(snapshot, pod)
        groups[(f"{pod.metadata.namespace}/{name}", "") if name else ("", pod.key)].append(pod)
    under_way = (journal for journal in snapshot.history.journals if journal.ending is None)
    served = {arrival.pod for journal in under_way for arrival in journal.arrivals}
    gangs = []
    for (name, _), pods in groups.items():
        able = all(pod.key not in served and _could_start(pod, fleet, queues) for pod in pods)
        if able and any(_has_waited(pod, snapshot) for pod in pods):
            if name and not _is_complete(snapshot, name, pods):
                continue
            try:
                pod_infos = [PodInfo(pod, fleet.waiting(pod)) for pod in pods]
            except UnreadableError:
                continue
            if any(info.footprint.gpu.count for info in pod_infos):
                gangs.append(Gang(name, sorted(pod_infos, key=_largest_first)))
    return sorted(gangs, key=lambda gang: min(_turn(t.pod, snapshot) for t in gang.members))


class Supply:
    """The free GPUs of a set of nodes, counted as if they were all on one node."""

    def __init__(self, fleet: Fleet, nodes: int) -> None:
        self._fleet, self._nodes = fleet, nodes
        cards = (free for node in members(nodes) for free in fleet.nodes[node].cards)
        self._free = sum(free for free in cards if free > 0)
        self._sizes: dict[tuple[Footprint, int], bool] = {}

    def suffices(self, gang: Gang) -> bool:
        """Return whether enough is free in all, and some node is large enough for each member."""
        wanting = [info for info in gang.members if info.footprint.gpu.count]
        wanted = sum(t.footprint.gpu.count * t.footprint.gpu.share for t in wanting)
        return max(wanted, 1) <= self._free and all(map(self._has_node_for, wanting))

    def _has_node_for(self, info: PodInfo) -> bool:
        key = (
            info.footprint,
            self._nodes & self._fleet.suiting(info.pod) & self._fleet.serving(info.footprint.gpu),
        )
        if key not in self._sizes:
            nodes = (self._fleet.nodes[node] for node in members(key[1]))
            self._sizes[key] = any(is_large_enough(node, info.footprint) for node in nodes)
        return self._sizes[key]


def _has_waited(pod: Pod, snapshot: Snapshot) -> bool:
    """Return whether the pod's scheduler has called it unschedulable for long enough."""
    verdict = pod.condition("PodScheduled")
    if verdict is None or (verdict.status, verdict.reason) != ("False", "Unschedulable"):
        return False
    since = verdict.last_transition_time or pod.metadata.creation_timestamp
    return since is not None and since + PATIENCE <= snapshot.time


def _could_start(pod: Pod, fleet: Fleet, queues: Queues) -> bool:
    """Return whether room is all that the pod needs from us.

    A nominated pod gets its room from the scheduler, and an unbound claim may never bind.
    """
    return (
        waits_for_room(pod, queues)
        and not (pod.status.nominated_node_name or pod.is_daemon)
        and all(volume is not None for _, volume in fleet.storage.volumes(pod))
    )


def _is_complete(snapshot: Snapshot, gang: str, pending: Sequence[Pod]) -> bool:
    """Return whether as many of the gang's pods exist as its PodGroup needs."""
    namespace, _, name = gang.partition("/")
    group = snapshot.find(resources.POD_GROUPS, name, namespace)
    least = group.spec.get("minMember") if group else None
    if not isinstance(least, int) or least <= len(pending):
        return True
    pods = (pod for pod in snapshot.within(resources.PODS, namespace) if not pod.finished)
    return least <= sum(not pod.terminating and gang_of(snapshot, pod) == name for pod in pods)


def _largest_first(info: PodInfo) -> tuple[int, int, int, str]:
    gpu = info.footprint.gpu
    return -gpu.count * gpu.share, -gpu.memory, -info.footprint.cpu, info.pod.key


def _turn(pod: Pod, snapshot: Snapshot) -> tuple[int, float, str]:
    created = pod.metadata.creation_timestamp or snapshot.time
    return -pod.spec.priority, created.timestamp(), pod.key
