"""KAI's queues: what each has allocated, and whether it may take one more pod."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from fleetpack.sandbox.api import Api, Json
from fleetpack.sandbox.kai.demand import GPU, ONE, demand_of
from fleetpack.sandbox.kai.reservations import SCHEDULER_NAME
from fleetpack.sandbox.kai.room import MEMORY_LABEL, card_size
from fleetpack.sandbox.mirror import Mirror
from fleetpack.sandbox.stand_in import StandIn
from fleetpack.sandbox.waiting import wait_until

QUEUE_LABEL = "kai.scheduler/queue"
DEFAULT_QUEUE = "default-queue"
DEFAULT_PARENT = "default-parent-queue"
UNLIMITED = -1
_GROUP = "scheduling.run.ai"
_CRD = f"queues.{_GROUP}"
_LEAST_PRIORITY_NOT_PREEMPTED = 100


@dataclass(frozen=True)
class Queue:
    name: str
    parent: str | None = DEFAULT_PARENT
    gpu_quota: float = UNLIMITED
    """What pods that can't be preempted may hold."""
    gpu_limit: float = UNLIMITED
    """What all pods may hold."""

    def document(self) -> Json:
        open_ended = {"quota": UNLIMITED, "limit": UNLIMITED, "overQuotaWeight": 1}
        gpu = open_ended | {"quota": self.gpu_quota, "limit": self.gpu_limit}
        spec: Json = {"resources": {"cpu": open_ended, "memory": open_ended, "gpu": gpu}}
        spec |= {"parentQueue": self.parent} if self.parent else {}
        metadata = {"name": self.name}
        return {"apiVersion": f"{_GROUP}/v2", "kind": "Queue", "metadata": metadata, "spec": spec}


def queue_of(pod: Json) -> str:
    labels = pod["metadata"].get("labels", {})
    return str(labels.get(QUEUE_LABEL) or labels.get("project") or DEFAULT_QUEUE)


def is_preemptible(pod: Json) -> bool:
    labels = pod["metadata"].get("labels", {})
    if stated := labels.get("kai.scheduler/preemptibility"):
        return bool(stated == "preemptible")
    if "priorityClassName" in pod["spec"]:
        return bool(pod["spec"].get("priority", 0) < _LEAST_PRIORITY_NOT_PREEMPTED)
    # A Deployment's pods get the class `inference`, and others `train`. A pod that has been
    # detached from its ReplicaSet keeps its class.
    owners = pod["metadata"].get("ownerReferences", ())
    return not any(
        owner["kind"] == "ReplicaSet"
        and ("pod-template-hash" in labels or not owner.get("controller"))
        for owner in owners
    )


def usage_of(pod: Json, node: Json | None) -> Counter[str]:
    """Return what the pod counts for in its queue, in thousandths of each resource.

    A request in MiB counts only once the size of its card is known.
    """
    try:
        demand = demand_of(pod)
    except ValueError:
        return Counter()
    usage = Counter({name: demand.resources[name] for name in ("cpu", "memory", GPU)})
    size = card_size(node["metadata"].get("labels", {}).get(MEMORY_LABEL, "")) if node else 0
    share = demand.fraction or (demand.memory / size if size else 0)
    usage[GPU] += round(share * ONE) * demand.devices
    return usage


class Accounts:
    """What each queue holds, its children's pods included. Terminating pods hold nothing."""

    def __init__(self, queues: Mapping[str, Queue], placed: Iterable[tuple[Json, Json]]) -> None:
        self._queues = queues
        self.held: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.held_for_good: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for pod, node in placed if queues else ():
            if _is_charged(pod):
                usage = usage_of(pod, node)
                for queue in self._lineage(pod):
                    self.held[queue.name] += usage
                    self.held_for_good[queue.name] += Counter() if is_preemptible(pod) else usage

    def objection(self, pod: Json, node: Json | None = None) -> str | None:
        """Return why the pod's queue refuses the pod, or None.

        The words are KAI's, because fleetpack passes them on to its users.
        """
        if self._queues and queue_of(pod) not in self._queues:
            return f"QueueDoesNotExist: Queue '{queue_of(pod)}' does not exist"
        wanted = usage_of(pod, node)[GPU]
        for queue in self._lineage(pod) if wanted else ():
            held, for_good = self.held[queue.name][GPU], self.held_for_good[queue.name][GPU]
            if _exceeds(held + wanted, queue.gpu_limit):
                return (
                    f"OverLimit: {queue.name} quota has reached the allowable limit of GPUs. "
                    f"Limit is {queue.gpu_limit:g} GPUs, currently {held / ONE:g} GPUs allocated "
                    f"and workload requested {wanted / ONE:g} GPUs"
                )
            if not is_preemptible(pod) and _exceeds(for_good + wanted, queue.gpu_quota):
                return (
                    "NonPreemptibleOverQuota: Non-preemptible workload is over quota. Workload "
                    f"requested {wanted / ONE:g} GPUs, but {queue.name} quota is "
                    f"{queue.gpu_quota:g} GPUs, while {for_good / ONE:g} GPUs are already "
                    "allocated for non-preemptible pods. Use a preemptible workload to go over "
                    "quota."
                )
        return None

    def may_reclaim(self, pod: Json, victim: Json) -> bool:
        """Return whether the pod may take the victim's room.

        A queue within its quota takes room from one that is beyond its own.
        """
        own, other = self._queues.get(queue_of(pod)), self._queues.get(queue_of(victim))
        if not (own and other and own != other and _is_charged(victim) and is_preemptible(victim)):
            return False
        after = self.held[own.name][GPU] + usage_of(pod, None)[GPU]
        return _exceeds(self.held[other.name][GPU], other.gpu_quota) and not _exceeds(
            after, own.gpu_quota
        )

    def _lineage(self, pod: Json) -> Iterator[Queue]:
        queue = self._queues.get(queue_of(pod))
        while queue:
            yield queue
            queue = self._queues.get(queue.parent or "")


class Queues(StandIn):
    """Stands in for the two controllers that sum pods up into each Queue's status.

    It serves real KAI too, whose podgroupcontroller can't be kept on loopback.
    """

    def __init__(self, api: Api, pods: Mirror, nodes: Mirror) -> None:
        super().__init__(threads=1)
        self._api, self._pods, self._nodes = api, pods, nodes
        self.by_name: dict[str, Queue] = {}
        self._reported: dict[str, Json] = {}
        self._defined_kind = False
        pods.listen(lambda _before, _after: self.enqueue("", 0.05) if self.by_name else None)

    def put(self, *queues: Queue) -> None:
        """Create or change the queues.

        The first call also makes the default queue and its parent, without limits.
        """
        if not self.by_name:
            self._define_kind()
            queues = (Queue(DEFAULT_PARENT, None), Queue(DEFAULT_QUEUE), *queues)
        with self.paused():
            for queue in queues:
                self._api.apply(queue.document(), manager="fleetpack-sandbox")
                self.by_name = self.by_name | {queue.name: queue}
            self.work("")

    def clear(self) -> None:
        """Forget all queues, and delete their CRD if the sandbox made it.

        With the CRD in place, fleetpack would find that pods' queues don't exist.
        """
        with self.paused():
            self.by_name, self._reported = {}, {}
        if self._defined_kind:
            self._defined_kind = False
            self._api.delete("CustomResourceDefinition", _CRD)
            wait_until(
                lambda: not self._api.find("CustomResourceDefinition", _CRD), f"{_CRD} to go"
            )

    def work(self, key: str) -> None:
        nodes = {node["metadata"]["name"]: node for node in self._nodes.all()}
        placed = (
            (pod, nodes[name])
            for pod in self._pods.all()
            if (name := pod["spec"].get("nodeName")) in nodes
        )
        accounts = Accounts(self.by_name, placed)
        for name in self.by_name:
            status = {
                "allocated": _quantities(accounts.held[name]),
                "allocatedNonPreemptible": _quantities(accounts.held_for_good[name]),
            }
            if status != self._reported.get(name):
                self._api.patch("Queue", name, {"status": status}, subresource="status")
                self._reported[name] = status

    def _define_kind(self) -> None:
        """Create a CRD for queues that takes any fields, unless real KAI has brought its own."""
        if self._api.find("CustomResourceDefinition", _CRD):
            return
        anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v2", "served": True, "storage": True, "subresources": {"status": {}}}
        spec = {
            "group": _GROUP,
            "scope": "Cluster",
            "names": {"kind": "Queue", "plural": "queues"},
            "versions": [version | {"schema": {"openAPIV3Schema": anything}}],
        }
        kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        self._api.create(kind | {"metadata": {"name": _CRD}, "spec": spec})
        self._defined_kind = True
        self._api.forget_kinds()


def _is_charged(pod: Json) -> bool:
    return (
        pod["spec"].get("schedulerName") == SCHEDULER_NAME
        and "deletionTimestamp" not in pod["metadata"]
        and pod["status"].get("phase") not in ("Succeeded", "Failed")
    )


def _exceeds(thousandths: int, bound: float) -> bool:
    return bound != UNLIMITED and thousandths > round(bound * ONE)


def _quantities(usage: Counter[str]) -> Json:
    def text(amount: int) -> str:
        return f"{amount}m" if amount % ONE else str(amount // ONE)

    return {name: text(usage[name]) if usage[name] else None for name in ("cpu", "memory", GPU)}
