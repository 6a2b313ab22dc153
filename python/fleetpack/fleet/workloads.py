"""Short forms of the questions that `workloads.base.Workload` answers."""

from fleetpack.model.owners import Owner
from fleetpack.model.pods import Pod
from fleetpack.model.snapshot import Snapshot
from fleetpack.workloads.kinds import OWNER_RESOURCES, is_replaced_once_gone, workload_named
from fleetpack.workloads.stateful_set import _ordinal as ordinal

__all__ = ["is_replaced_once_gone", "ordinal"]
OWNER_KINDS = {resource.kind: resource for resource in OWNER_RESOURCES}


def owner_of(snapshot: Snapshot, workload: str) -> Owner | None:
    return workload_named(snapshot, workload).owner


def wanted_replicas(snapshot: Snapshot, workload: str) -> int | None:
    return workload_named(snapshot, workload).stated_replicas


def min_ready_seconds(snapshot: Snapshot, workload: str) -> int:
    return workload_named(snapshot, workload).min_ready_seconds


def replicas(snapshot: Snapshot, workload: str) -> list[Pod]:
    return workload_named(snapshot, workload).replicas


def ready_replicas(snapshot: Snapshot, workload: str) -> set[str]:
    return workload_named(snapshot, workload).ready_uids
