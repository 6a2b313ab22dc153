"""Tells whether KAI's queues would admit a pod, and which nodes KAI's shard sees for the pod.

A pod must fit the `limit` of its queue and of each one above; one that is not preemptible must fit
their `quota` too. A terminating pod counts for neither, so a replacement can take its place.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from fleetpack.fleet.footprints import Footprints
from fleetpack.fleet.refusals import Refusal
from fleetpack.fleet.sharing_quotas import SharingQuotas
from fleetpack.gpus.amounts import CARD, UnreadableError, amount
from fleetpack.gpus.demand import card_memory
from fleetpack.model import resources
from fleetpack.model.names import POD_GROUP_ANNOTATION
from fleetpack.model.objects import Object
from fleetpack.model.pods import Pod
from fleetpack.model.quotas import KaiQueue, QueueResources
from fleetpack.model.reasons import Reason
from fleetpack.model.snapshot import Snapshot
from fleetpack.workloads.deployment import Deployment
from fleetpack.workloads.kinds import workload_of
from fleetpack.workloads.unknown import UnknownController

NODE_POOL_LABEL = "kai.scheduler/node-pool"
_QUEUE_LABEL = "kai.scheduler/queue"
_PREEMPTIBILITY_LABEL = "kai.scheduler/preemptibility"
_DEFAULT_QUEUE = "default-queue"
_PRIORITIES = {"train": 50, "build-preemptible": 75, "build": 100, "inference": 125}
_NOT_PREEMPTIBLE_FROM = 100
_REFUSALS = ("Non-preemptible workload is over quota", "quota has reached the allowable limit")
_UNITS = {"gpu": "GPUs", "cpu": "millicores", "memory": "MB"}
_ROUNDING = 1e-6


class _Cap(NamedTuple):
    """One bound of one queue on one resource."""

    queue: str
    bound: str  # quota or limit
    resource: str


class _Waiter(NamedTuple):
    """A waiting pod, or a gang that is admitted all at once."""

    pod: str
    wanted: Mapping[_Cap, float]
    over: frozenset[_Cap]  # the bounds that keep it Pending now


def is_kai_pod(pod: Pod) -> bool:
    """Return whether KAI schedules the pod, under its own name or under Run:ai's."""
    name = pod.spec.scheduler_name
    return name.startswith("kai") or name == "runai-scheduler"


def shard_of(snapshot: Snapshot, pod: Pod) -> str | None:
    """Return the node pool that KAI sees for the pod, or None if KAI doesn't schedule the pod.

    The default pool, "", is the nodes without a pool's label.
    """
    if not is_kai_pod(pod):
        return None
    group = _group_of(snapshot, pod)
    pool = group.metadata.labels.get(NODE_POOL_LABEL) if group else None
    pool = _next_label(snapshot, pod, NODE_POOL_LABEL) or pool
    return pool or _inherited(snapshot, pod, NODE_POOL_LABEL) or ""


class Queues:
    """Tells whether KAI's queues, as one snapshot shows them, would admit a pod.

    The quotas of HAMi, Volcano and TensorFusion are asked through `of_other_schedulers`.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._footprints = snapshot, Footprints()
        self._any = bool(snapshot.within(resources.QUEUES, ""))
        self._usage: dict[_Cap, float] = {}
        self.of_other_schedulers = SharingQuotas(snapshot)

    def keeps_pending(self, pod: Pod) -> bool:
        """Return whether its queue keeps a pod Pending, however much room the nodes have."""
        if not is_kai_pod(pod):
            return False
        if not self._any:
            return _was_refused(pod)
        waiter = self._waiters.get(pod.key)
        return bool(self._why_unusable(self._queue_name(pod)) or (waiter and waiter.over))

    def refusal(self, pod: Pod, *, beside: bool) -> Refusal | None:
        """Say why KAI might not admit a replacement, `beside` the pod or in its place."""
        if not is_kai_pod(pod):
            return None
        if not self._any:
            return self._refusal_by_waiter(pod) if self._refused else None
        present = self._queue_name(pod)
        name = _next_label(self._snapshot, pod, _QUEUE_LABEL) or present
        if unusable := self._why_unusable(name):
            return unusable
        charged = {cap for cap, _, _ in self._caps(pod, present)}
        for cap, most, asked in self._caps(pod, name):
            used = max(self._used(cap), asked if cap in charged else 0)
            left = most + _ROUNDING - (used - asked if cap in charged and not beside else used)
            bound = f"its {cap.bound} of {most:g} {_UNITS[cap.resource]}"
            if asked > left:
                return _refusal(cap.queue, f"has {used:g} in use of {bound}")
            taken = 0.0
            for waiter in self._waiting.get(cap, ()):
                if waiter.wanted[cap] <= left and waiter.over <= charged:
                    taken += waiter.wanted[cap]
                    if asked > left - taken:
                        why = f"might give the rest of {bound} to the waiting pod {waiter.pod}"
                        return _refusal(cap.queue, why)
        return None

    def _why_unusable(self, name: str) -> Refusal | None:
        """Say why KAI schedules nothing from the queue: it is no leaf, or lacks an ancestor."""
        line = self._ancestry(name)
        above = line[-1].spec.parent_queue if line else name
        if above and not self._snapshot.find(resources.QUEUES, above):
            return _refusal(above, "does not exist")
        if self._snapshot.grouped(resources.QUEUES, _parent, name):
            return _refusal(name, "has queues below it")
        return None

    def _refusal_by_waiter(self, pod: Pod) -> Refusal | None:
        waiter = self._refused.get(name := self._queue_name(pod))
        return _refusal(name, f"has no quota for the waiting pod {waiter}") if waiter else None

    def _queue_name(self, pod: Pod) -> str:
        group = _group_of(self._snapshot, pod)
        if group and (name := group.spec.get("queue")):
            return str(name)
        return _inherited(self._snapshot, pod, _QUEUE_LABEL) or _DEFAULT_QUEUE

    def _ancestry(self, name: str) -> list[KaiQueue]:
        found: dict[str, KaiQueue] = {}
        while name not in found and (queue := self._snapshot.find(resources.QUEUES, name)):
            found[name], name = queue, queue.spec.parent_queue
        return list(found.values())

    def _caps(self, pod: Pod, name: str) -> Iterator[tuple[_Cap, float, float]]:
        """Yield each bound that the pod counts towards, with its size and the pod's part of it."""
        bounds = ("limit",) if _is_preemptible(self._snapshot, pod) else ("quota", "limit")
        asks: Mapping[str, float] | None = None
        for queue in self._ancestry(name):
            allowances = queue.spec.resources or QueueResources()
            for resource in _UNITS:
                for bound in bounds:
                    if (most := getattr(getattr(allowances, resource), bound)) < 0:
                        continue
                    asks = asks or self._asks(pod)
                    if asked := asks.get(resource):
                        yield _Cap(queue.metadata.name, bound, resource), most, asked

    def _asks(self, pod: Pod) -> dict[str, float]:
        node = self._snapshot.find(resources.NODES, pod.spec.node_name)
        try:
            footprint = self._footprints.of(pod)
            gpu = footprint.gpu
            piece = gpu.piece(card_memory(node) if node else self._largest_card) if gpu.count else 0
        except UnreadableError:
            return {}
        gpus = gpu.count * piece / CARD
        return {"gpu": gpus, "cpu": footprint.cpu, "memory": footprint.memory / 10**6}

    def _used(self, cap: _Cap) -> float:
        if cap not in self._usage:
            status = self._snapshot.find(resources.QUEUES, cap.queue).status
            non_preemptible = _read(status.allocated_non_preemptible, cap.resource)
            if not (status.allocated or status.allocated_non_preemptible):
                self._usage[cap] = self._summed.get(cap, 0)
            elif cap.bound == "quota":
                self._usage[cap] = non_preemptible
            else:
                self._usage[cap] = max(non_preemptible, _read(status.allocated, cap.resource))
        return self._usage[cap]

    @cached_property
    def _summed(self) -> Mapping[_Cap, float]:
        """Return the use of each bound, added up from the pods, for queues without a status."""
        used: dict[_Cap, float] = defaultdict(float)
        for pod in self._snapshot.pods:
            if is_kai_pod(pod) and pod.spec.node_name and not (pod.finished or pod.terminating):
                for cap, _, asked in self._caps(pod, self._queue_name(pod)):
                    used[cap] += asked
        return used

    @cached_property
    def _waiters(self) -> Mapping[str, _Waiter]:
        """Return what each Pending pod, or its gang, asks of the queues, by the pod's key."""
        groups = defaultdict(list)
        for pod in sorted(self._snapshot.pods_on(""), key=lambda pod: pod.key):
            if is_kai_pod(pod) and not (pod.terminating or pod.spec.scheduling_gates):
                groups[id(_group_of(self._snapshot, pod))].append(pod)
        waiters: dict[str, _Waiter] = {}
        for pods in groups.values():
            group = _group_of(self._snapshot, pods[0])
            together = group is not None and group.spec.get("minMember") == len(pods)
            for gang in [pods] if together else ([pod] for pod in pods):
                waiters |= dict.fromkeys((pod.key for pod in gang), self._waiter(gang))
        return waiters

    def _waiter(self, gang: Sequence[Pod]) -> _Waiter:
        wanted: dict[_Cap, float] = defaultdict(float)
        over = set()
        for pod in gang:
            for cap, most, asked in self._caps(pod, self._queue_name(pod)):
                wanted[cap] += asked
                if self._used(cap) + wanted[cap] > most + _ROUNDING:
                    over.add(cap)
        return _Waiter(gang[0].key, wanted, frozenset(over))

    @cached_property
    def _waiting(self) -> Mapping[_Cap, list[_Waiter]]:
        waiting = defaultdict(list)
        for key, waiter in self._waiters.items():
            for cap in waiter.wanted if key == waiter.pod else ():
                waiting[cap].append(waiter)
        return waiting

    @cached_property
    def _refused(self) -> Mapping[str, str]:
        """Return, for each queue, a pod that KAI has refused for lack of quota.

        In a dump without Queues, such a pod is the only sign that a queue is full.
        """
        pods = sorted(filter(_was_refused, self._snapshot.pods_on("")), key=lambda pod: pod.key)
        return {self._queue_name(pod): pod.key for pod in pods if not pod.terminating}

    @cached_property
    def _largest_card(self) -> int:
        return max(map(card_memory, self._snapshot.nodes), default=0)


def _refusal(queue: str, why: str) -> Refusal:
    return Refusal(Reason.QUEUE_QUOTA, f"the KAI queue {queue}", why, "give it a queue with room")


def _was_refused(pod: Pod) -> bool:
    verdict = pod.condition("PodScheduled")
    return verdict is not None and any(text in verdict.message for text in _REFUSALS)


def _read(allocated: Mapping[str, str | int], resource: str) -> float:
    """Return how much of the resource a queue's status shows, in the units of its spec."""
    sums = Counter[str]()
    for name, text in allocated.items():
        kind = "gpu" if name.endswith("/gpu") or name.startswith("gpu.") else name
        try:
            sums[kind] += amount("memory" if kind == "memory" else "cpu", str(text))
        except UnreadableError:
            continue
    return sums[resource] / {"gpu": 1000, "cpu": 1, "memory": 10**6}[resource]


def _group_of(snapshot: Snapshot, pod: Pod) -> Object | None:
    name = pod.metadata.annotations.get(POD_GROUP_ANNOTATION)
    return snapshot.find(resources.POD_GROUPS, name, pod.metadata.namespace) if name else None


def _inherited(snapshot: Snapshot, pod: Pod, label: str) -> str | None:
    """Return the label's value as KAI's pod-grouper finds it: the owner's, or else the pod's."""
    owner = workload_of(snapshot, pod).owner
    return (owner.metadata.labels.get(label) if owner else None) or pod.metadata.labels.get(label)


def _next_label(snapshot: Snapshot, pod: Pod, label: str) -> str | None:
    """Return the label that a Deployment's next pod gets in its new PodGroup, if any."""
    workload = workload_of(snapshot, pod)
    owner = workload.owner if pod.spec.node_name and isinstance(workload, Deployment) else None
    return owner.metadata.labels.get(label) if owner else None


def _parent(queue: KaiQueue) -> set[str]:
    return {queue.spec.parent_queue} - {queue.metadata.name}


def _is_preemptible(snapshot: Snapshot, pod: Pod) -> bool:
    """Return whether KAI may preempt the pod. An unknown priority class counts as no."""
    group = _group_of(snapshot, pod)
    spec = group.spec if group else {}
    stated = spec.get("preemptibility") or _inherited(snapshot, pod, _PREEMPTIBILITY_LABEL)
    if stated in ("preemptible", "non-preemptible"):
        return bool(stated == "preemptible")
    own = pod.spec.priority_class_name
    name = spec.get("priorityClassName") or _inherited(snapshot, pod, "priorityClassName") or own
    if not name:
        # KAI gives a Deployment's pods the class `inference`, and may do so for an operator's.
        return not isinstance(workload_of(snapshot, pod), Deployment | UnknownController)
    priority = pod.spec.priority if name == own else 0
    return (priority or _PRIORITIES.get(str(name), _NOT_PREEMPTIBLE_FROM)) < _NOT_PREEMPTIBLE_FROM
