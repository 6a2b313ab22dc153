"""Checks Volcano's queues, which must be open and have room under their `capability`.

Volcano counts a queue's pods that have a node and are not terminating. It charges a vGPU pod the
memory and cores that the pod was given on all its cards.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from fleetpack.fleet.refusals import Refusal
from fleetpack.fleet.requests import effective_requests
from fleetpack.fleet.sharing_quotas.bounds import QuotaUsage
from fleetpack.gpus.amounts import UnreadableError, amount
from fleetpack.gpus.volcano import DIALECT
from fleetpack.model.objects import Object
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.resources import PODS, VOLCANO_POD_GROUPS, Resource
from fleetpack.model.snapshot import Need, Snapshot

QUEUES = Resource("scheduling.volcano.sh", "v1beta1", "Queue", "queues")
_QUEUE_NAME = "scheduling.volcano.sh/queue-name"
GROUP_NAMES = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
NEEDS = (
    Need(QUEUES, ("spec.capability", "spec.parent", "status.state"), optional=True, watched=True),
    Need(PODS, annotations=(_QUEUE_NAME, *GROUP_NAMES)),
)


class VolcanoQueues:
    """The queues' use of their capability."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def refusal(self, pod: Pod, *, beside: bool) -> Refusal | None:
        """Return the queue that might refuse a replacement, `beside` the pod or after it."""
        if not (is_volcano_pod(pod) and self._snapshot.objects(QUEUES)):
            return None
        name, charge = self._queue_name(pod), _charge(pod)
        if self._snapshot.find(QUEUES, name) is None:
            return Refusal(Reason.QUEUE_QUOTA, f"the Volcano queue {name}", "does not exist")
        for queue in self._ancestry(name):
            if why := next(self._objections(queue, charge, beside), ""):
                return Refusal(Reason.QUEUE_QUOTA, f"the Volcano queue {queue.metadata.name}", why)
        return None

    def _objections(self, queue: Object, charge: dict[str, int], beside: bool) -> Iterator[str]:
        if (state := queue.status.get("state") or "Open") != "Open":
            yield f"is {state}"
        capability = queue.spec.get("capability")
        for resource, text in sorted(capability.items()) if isinstance(capability, dict) else ():
            with suppress(UnreadableError):  # a bound beyond any real amount
                most, wanted = amount(resource, str(text)), charge.get(resource, 0)
                usage = self._usage.get(queue.metadata.name, QuotaUsage())
                # Volcano reads no CPU, or no memory, as no bound.
                is_bound = most > 0 or resource not in ("cpu", "memory")
                if why := is_bound and usage.shortage(
                    resource, most, wanted, wanted * (not beside)
                ):
                    yield why

    def _queue_name(self, pod: Pod) -> str:
        annotations = pod.metadata.annotations
        name = next(filter(None, map(annotations.get, GROUP_NAMES)), "")
        group = self._snapshot.find(VOLCANO_POD_GROUPS, name, pod.metadata.namespace)
        return str((group and group.spec.get("queue")) or annotations.get(_QUEUE_NAME) or "default")

    def _ancestry(self, name: str) -> list[Object]:
        """Return the queue and the queues above it."""
        found: dict[str, Object] = {}
        while name not in found and (queue := self._snapshot.find(QUEUES, name)):
            found[name], name = queue, str(queue.spec.get("parent") or "")
        return list(found.values())

    @cached_property
    def _usage(self) -> dict[str, QuotaUsage]:
        """Return the use of each queue, with that of the queues below it."""
        by_queue: dict[str, QuotaUsage] = {}
        for pod in self._snapshot.pods:
            if not is_volcano_pod(pod) or pod.finished or pod.terminating:
                continue
            charge = _charge(pod)
            for queue in self._ancestry(self._queue_name(pod)):
                usage = by_queue.setdefault(queue.metadata.name, QuotaUsage())
                if pod.spec.node_name:
                    usage.add(charge)
                else:
                    usage.waiting.append(charge)
        return by_queue


def is_volcano_pod(pod: Pod) -> bool:
    """Return whether Volcano schedules the pod."""
    return "volcano" in pod.spec.scheduler_name or DIALECT.allocated in pod.metadata.annotations


def _charge(pod: Pod) -> dict[str, int]:
    """Return what the pod counts for in a queue, by resource, or nothing if unreadable."""
    try:
        charge = effective_requests(pod) | {"pods": 1}
        given = DIALECT.given(pod)
    except UnreadableError:
        return {}
    for resource, size in ((DIALECT.memory, given.memory), (DIALECT.cores, given.cores)):
        charge[resource] = max(charge.get(resource, 0), size)
    return charge
