"""What a pod's owner wants, and who its fellow replicas are."""

from collections.abc import Iterator
from typing import NamedTuple

from fleetpack.gpus.signs import uses_gpu
from fleetpack.model import resources
from fleetpack.model.objects import Metadata
from fleetpack.model.owners import Owner
from fleetpack.model.pods import BUILT_IN_OWNERS, Pod
from fleetpack.model.resources import Resource
from fleetpack.model.snapshot import Snapshot

OWNER_KINDS = {
    resource.kind: resource
    for resource in (resources.DEPLOYMENTS, resources.REPLICA_SETS, resources.STATEFUL_SETS)
}
_ROLE_LABELS = (
    "role",
    "component",
    "app.kubernetes.io/component",
    "ray.io/node-type",
    "cnpg.io/instanceRole",
    "spark-role",
)


class Role(NamedTuple):
    labels: tuple[str, ...]
    container: str
    gpu: bool


def owner_kind(snapshot: Snapshot, workload: str) -> Resource | None:
    """The kind of the workload's owner, if it is one whose ways we know."""
    resource = OWNER_KINDS.get(workload.split("/")[1])
    pod = next(iter(snapshot.pods_of(workload)), None) if resource else None
    controller = pod.metadata.controller if pod else None
    # OpenKruise has a StatefulSet of its own.
    foreign = controller is not None and controller.api_version.rpartition("/")[0] != "apps"
    return None if foreign else resource


def owner_of(snapshot: Snapshot, workload: str) -> Owner | None:
    resource = owner_kind(snapshot, workload)
    namespace, _, name = workload.split("/", 2)
    return snapshot.find(resource, name, namespace) if resource else None


def wanted_replicas(snapshot: Snapshot, workload: str) -> int | None:
    """0 if the owner is gone or being deleted, and None if it can't be read."""
    resource = owner_kind(snapshot, workload)
    if resource is None or not snapshot.captured(resource):
        return None
    owner = owner_of(snapshot, workload)
    return 0 if owner is None or owner.metadata.deletion_timestamp else owner.spec.replicas


def ordinal(name: str) -> int | None:
    """The number in the name of a StatefulSet's pod."""
    number = name.rpartition("-")[2]
    return int(number) if number.isascii() and number.isdigit() and len(number) < 10 else None


def min_ready_seconds(snapshot: Snapshot, workload: str) -> int:
    owner = owner_of(snapshot, workload)
    return owner.spec.min_ready_seconds if owner else 0


def replicas(snapshot: Snapshot, workload: str) -> list[Pod]:
    """The pods that the owner counts: not those that are over, on their way out or detached."""
    pods = snapshot.pods_of(workload)
    return [pod for pod in pods if not (pod.finished or pod.terminating or pod.is_detached)]


def ready_replicas(snapshot: Snapshot, workload: str) -> set[str]:
    """By uid."""
    return {pod.metadata.uid for pod in replicas(snapshot, workload) if pod.ready}


def is_serving(pod: Pod) -> bool:
    """Ready, or Running in a dump from which the conditions were trimmed."""
    return pod.ready or (pod.status.phase == "Running" and not pod.status.conditions)


def is_replaced_once_gone(pod: Pod) -> bool:
    """Most controllers replace a terminating pod at once; a StatefulSet waits until it is gone."""
    controller = pod.metadata.controller
    return controller is not None and controller.kind == "StatefulSet"


def has_custom_owner(pod: Pod) -> bool:
    controller = pod.metadata.controller
    return controller is not None and controller.kind not in BUILT_IN_OWNERS


def role_of(pod: Pod) -> Role:
    """Pods of one operator's object stand in for each other only if this is equal."""
    labels, first = pod.metadata.labels, next(iter(pod.spec.containers), None)
    named = tuple(labels[key] for key in _ROLE_LABELS if key in labels)
    return Role(named, first.name if first else "", uses_gpu(pod))


def owners_above(snapshot: Snapshot, workload: str) -> Iterator[tuple[str, Metadata]]:
    """The kind and metadata of each owner that the snapshot has, nearest first."""
    namespace, kind, name = workload.split("/", 2)
    if owner := owner_of(snapshot, workload):
        yield kind, owner.metadata
    elif kind == "Job" and (job := snapshot.find(resources.JOBS, name, namespace)):
        yield kind, job.metadata
        parent = job.metadata.controller
        if parent and (schedule := snapshot.find(resources.CRON_JOBS, parent.name, namespace)):
            yield "CronJob", schedule.metadata
