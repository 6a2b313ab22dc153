"""Picks the class that knows a workload's kind of owner. A new kind is added to `_KINDS`."""

from collections.abc import Mapping

from fleetpack.model.pods import Pod
from fleetpack.model.snapshot import Snapshot
from fleetpack.workloads.argo_rollout import ArgoRollout
from fleetpack.workloads.base import Workload, WorkloadRef
from fleetpack.workloads.deployment import Deployment
from fleetpack.workloads.job import Job
from fleetpack.workloads.replica_set import ReplicaSet
from fleetpack.workloads.stateful_set import StatefulSet
from fleetpack.workloads.unknown import UnknownController

_KINDS: Mapping[str, type[Workload]] = {
    "Deployment": Deployment,
    "Job": Job,
    "Pod": Workload,
    "ReplicaSet": ReplicaSet,
    "ReplicationController": Workload,
    "Rollout": ArgoRollout,
    "StatefulSet": StatefulSet,
}
# What a snapshot must hold to tell how many pods each workload wants.
OWNER_RESOURCES = tuple(kind.resource for kind in _KINDS.values() if kind.resource)


def workload_named(snapshot: Snapshot, key: str) -> Workload:
    """Return the workload with this key, as a journal or a plan stores it."""
    ref = WorkloadRef.parse(key)
    return _KINDS.get(ref.kind, UnknownController)(snapshot, ref)


def workload_of(snapshot: Snapshot, pod: Pod) -> Workload:
    """Return the workload to which the pod belongs."""
    return workload_named(snapshot, pod.workload)


def is_replaced_once_gone(pod: Pod) -> bool:
    """Return whether the owner waits for the old pod to go. Most replace a terminating pod."""
    controller = pod.metadata.controller
    return controller is not None and _KINDS.get(controller.kind, Workload).keeps_pod_names
