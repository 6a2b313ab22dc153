"""Takes a pod out of its ReplicaSet, which then starts another while this one goes on serving.

The pod keeps its revision under another label, and its owner reference without the controller
flag. So it goes with its Deployment, and the pod alone tells how to put it back.
"""

from collections.abc import Collection, Iterable

import msgspec

from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.errors import NotFoundError
from fleetpack.cluster.records import retry_on_conflict
from fleetpack.model.names import DETACHED_LABEL, REVISION_LABEL
from fleetpack.model.pods import Pod
from fleetpack.model.resources import PODS
from fleetpack.model.snapshot import Snapshot
from fleetpack.support.fields import Json


def detach(cluster: Cluster, pod: Pod) -> Pod:
    """Raises ConflictError unless the pod is still as it was judged."""
    return _patch(cluster, pod, REVISION_LABEL, DETACHED_LABEL, controller=False)


def restore(cluster: Cluster, pod: Pod) -> Pod | None:
    """None if the pod is gone, or is no longer detached."""
    metadata = pod.metadata
    namespace, named = Target(PODS, namespace=metadata.namespace), f"metadata.name={metadata.name}"

    def attempt() -> Pod | None:
        # The roles can list pods, but not get one.
        for fresh in cluster.list(namespace, Pod, fieldSelector=named).items:
            if fresh.metadata.uid == metadata.uid and fresh.is_detached:
                return _patch(cluster, fresh, DETACHED_LABEL, REVISION_LABEL, controller=True)
        return None

    try:
        return retry_on_conflict(f"the pod {pod.key}", attempt)
    except NotFoundError:
        return None


def detached_pods(snapshot: Snapshot) -> Collection[Pod]:
    return snapshot.grouped(PODS, _if_detached, DETACHED_LABEL)


def _if_detached(pod: Pod) -> Iterable[str]:
    """A copy of such a pod, as `kubectl debug` makes, has the label but no owner."""
    owned = pod.is_detached and pod.metadata.owner_references
    return (DETACHED_LABEL,) if owned and not (pod.terminating or pod.finished) else ()


def _patch(cluster: Cluster, pod: Pod, old: str, new: str, *, controller: bool) -> Pod:
    metadata = pod.metadata
    operations: list[Json] = [
        {"op": "replace", "path": "/metadata/resourceVersion", "value": metadata.resource_version},
        {"op": "move", "from": _label(old), "path": _label(new)},
    ]
    revision = f"-{metadata.labels[old]}"
    operations += (
        {"op": "add", "path": f"/metadata/ownerReferences/{index}/controller", "value": controller}
        for index, owner in enumerate(metadata.owner_references)
        if owner.kind == "ReplicaSet" and owner.name.endswith(revision)
    )
    reply = cluster.json_patch(Target(PODS, metadata.name, metadata.namespace), operations)
    return msgspec.convert(reply, Pod)


def _label(key: str) -> str:
    return "/metadata/labels/" + key.replace("/", "~1")
