"""Takes a pod out of its ReplicaSet, which then starts another while the old pod goes on serving.

The old pod keeps its revision under another label, and its owner reference without the controller
flag. So the pod is still deleted with its Deployment, and the pod alone tells how to put it back.

A ReplicaSet that gets a pod back has one too many, and left to itself may delete a healthy original
in spite of any disruption budget. So the replacement first gets the lowest deletion cost.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

import msgspec

from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.errors import AdmissionError, ForbiddenError, NotFoundError
from fleetpack.cluster.records import retry_on_conflict
from fleetpack.model.names import DELETE_FIRST, DELETION_COST
from fleetpack.model.pods import Pod
from fleetpack.model.resources import PODS
from fleetpack.model.snapshot import Snapshot
from fleetpack.support.fields import Json
from fleetpack.workloads.kinds import workload_of

_DETACHED, _UNWANTED = "detached", "unwanted"


def detach(cluster: Cluster, pod: Pod) -> Pod:
    """Take the pod out of its ReplicaSet. Raises ConflictError if the pod has changed."""
    attached, detached = pod.surge_labels
    return _move_label(cluster, pod, attached, detached, controller=False)


def put_back(
    cluster: Cluster, pod: Pod, is_replacement: Callable[[Pod], bool] | None = None
) -> Pod | None:
    """Give a detached pod back to its ReplicaSet, and have that delete the replacement.

    Without a journal to say which pod `is_replacement`, the youngest is taken for it. Returns None
    if the pod is gone, or is no longer detached.
    """
    metadata, (attached, detached) = pod.metadata, pod.surge_labels
    namespace, named = Target(PODS, namespace=metadata.namespace), f"metadata.name={metadata.name}"

    def attempt() -> Pod | None:
        # The roles can list pods, but not get one.
        for fresh in cluster.list(namespace, Pod, fieldSelector=named).items:
            if fresh.metadata.uid == metadata.uid and fresh.is_detached:
                for replacement in _replacements(cluster, fresh, is_replacement):
                    _mark_for_deletion(cluster, replacement)
                return _move_label(cluster, fresh, detached, attached, controller=True)
        return None

    try:
        return retry_on_conflict(f"the pod {pod.key}", attempt)
    except NotFoundError:
        return None


def detached_pods(snapshot: Snapshot) -> Collection[Pod]:
    """Return the running pods that a surge has taken out of their ReplicaSets."""
    return snapshot.grouped(PODS, _surge_states, _DETACHED)


def marked_replacements(snapshot: Snapshot) -> Collection[Pod]:
    """Return the running pods to which `put_back` gave the lowest deletion cost."""
    return snapshot.grouped(PODS, _surge_states, _UNWANTED)


def kept_replacements(snapshot: Snapshot) -> list[Pod]:
    """Return the marked replacements that no ReplicaSet is about to delete.

    That happens if the workload was scaled up meanwhile, or had an unready pod to delete instead.
    """
    kept = []
    for pod in marked_replacements(snapshot):
        workload = workload_of(snapshot, pod)
        surplus = len(workload.replicas) > workload.wanted
        if not (surplus or any(other.is_detached for other in snapshot.pods_of(pod.workload))):
            kept.append(pod)
    return kept


def unmark(cluster: Cluster, pod: Pod) -> None:
    """Take our deletion cost off a replacement that its ReplicaSet has kept after all."""
    _set_cost(cluster, pod, None)


def _surge_states(pod: Pod) -> Iterable[str]:
    if pod.terminating or pod.finished:
        return
    # A copy of a detached pod, as `kubectl debug` makes, has the label but no owner.
    if pod.is_detached and pod.metadata.owner_references:
        yield _DETACHED
    if pod.metadata.annotations.get(DELETION_COST) == DELETE_FIRST:
        yield _UNWANTED


def _replacements(
    cluster: Cluster, pod: Pod, is_replacement: Callable[[Pod], bool] | None
) -> list[Pod]:
    """Return the pods that may have replaced a detached pod.

    The pods are listed afresh, since a snapshot may be older than a replacement that is Ready
    already.
    """
    metadata, (attached, detached) = pod.metadata, pod.surge_labels
    revision = f"{attached}={metadata.labels[detached]}"
    owners = {owner.uid for owner in metadata.owner_references}
    listed = cluster.list(Target(PODS, namespace=metadata.namespace), Pod, labelSelector=revision)
    siblings = [
        other
        for other in listed.items
        if other.metadata.controller and other.metadata.controller.uid in owners
        if not (other.terminating or other.finished)
    ]
    if is_replacement:
        return list(filter(is_replacement, siblings))
    return sorted(siblings, key=lambda other: str(other.metadata.creation_timestamp))[-1:]


def _mark_for_deletion(cluster: Cluster, replacement: Pod) -> None:
    try:
        _set_cost(cluster, replacement, DELETE_FIRST)
    except (ForbiddenError, AdmissionError):
        if replacement.ready:  # a ReplicaSet deletes unready pods first, whatever they cost
            raise


def _set_cost(cluster: Cluster, pod: Pod, cost: str | None) -> None:
    metadata = pod.metadata
    change = {"uid": metadata.uid, "annotations": {DELETION_COST: cost}}
    if metadata.annotations.get(DELETION_COST) != cost:
        with suppress(NotFoundError):
            target = Target(PODS, metadata.name, metadata.namespace)
            cluster.merge_patch(target, {"metadata": change})


def _move_label(cluster: Cluster, pod: Pod, old: str, new: str, *, controller: bool) -> Pod:
    metadata = pod.metadata
    operations: list[Json] = [
        {"op": "replace", "path": "/metadata/resourceVersion", "value": metadata.resource_version},
        {"op": "move", "from": _label_path(old), "path": _label_path(new)},
    ]
    revision = f"-{metadata.labels[old]}"
    operations += (
        {"op": "add", "path": f"/metadata/ownerReferences/{index}/controller", "value": controller}
        for index, owner in enumerate(metadata.owner_references)
        if owner.kind == "ReplicaSet" and owner.name.endswith(revision)
    )
    reply = cluster.json_patch(Target(PODS, metadata.name, metadata.namespace), operations)
    return msgspec.convert(reply, Pod)


def _label_path(key: str) -> str:
    return "/metadata/labels/" + key.replace("/", "~1")
