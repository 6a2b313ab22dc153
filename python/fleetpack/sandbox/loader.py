"""Recreating a fleet from the output of `kubectl get nodes,pods -A -o json`.

Pods need live owners, or they are garbage-collected and never replaced. DaemonSets are recreated as
such; a ReplicaSet stands in for every other kind of owner. Pods go straight into etcd, already
Running, which saves two costly API calls for each. Their owners' templates are validated as usual.
"""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from fleetpack.sandbox.api import Api, Json
from fleetpack.sandbox.control_plane import ControlPlane
from fleetpack.sandbox.errors import SandboxError
from fleetpack.sandbox.kai.reservations import is_group_label
from fleetpack.sandbox.kubelet import Stage, status_at
from fleetpack.sandbox.mirror import Mirror
from fleetpack.sandbox.waiting import wait_until
from fleetpack.support.times import now, timestamp

THREADS = 6
# The API server works these out, and refuses a pod that names a class which does not exist.
NOT_COPIED = ("priority", "priorityClassName", "preemptionPolicy", "runtimeClassName", "overhead")
# Other kinds are stored under their plural.
_FOLDERS = {"Node": "minions", "Service": "services/specs", "Endpoints": "services/endpoints"}


class _Owner(NamedTuple):
    kind: str
    name: str
    namespace: str


def load(control_plane: ControlPlane, mirror: Mirror, items: Sequence[Json]) -> None:
    """Create the nodes and unfinished pods among `items`. `mirror` is of the pods."""
    api = control_plane.api
    nodes = [item for item in items if item["kind"] == "Node"]
    families: defaultdict[_Owner | None, list[Json]] = defaultdict(list)
    for item in items:
        if item["kind"] == "Pod" and _is_live(item):
            families[_owner_of(item)].append(_fresh_pod(item))
    pods = {_key_of(pod): pod for family in families.values() for pod in family}
    if taken := control_plane.etcd.objects().intersection(pods):
        raise SandboxError(f"cannot load the fleet: {min(taken)} exists already")
    for name in {pod["metadata"]["namespace"] for pod in pods.values()}:
        api.create_if_missing({"kind": "Namespace", "metadata": {"name": name}})

    # Running controllers would top up each owner before its own pods had arrived.
    with control_plane.clients_stopped():
        _create_all(api, (node | {"metadata": _fresh_metadata(node)} for node in nodes))
        owners = [owner for owner in families if owner]
        created = _create_all(api, (_workload(owner, families[owner]) for owner in owners))
        for owner, workload in zip(owners, created, strict=True):
            _hand_over(families[owner], workload)
        control_plane.etcd.put_in_bulk(pods)
        _wait_until_served(mirror, pods.values())


def restore(control_plane: ControlPlane, mirror: Mirror, items: Sequence[Json]) -> None:
    """Put a whole cluster's objects into etcd as they are, with their uids and statuses.

    Custom resources are left out, and their pods keep an owner that nobody serves.
    """
    api = control_plane.api
    kinds = {item["kind"] for item in items if _is_built_in(item)}
    folders = {kind: _FOLDERS.get(kind) or api.path(kind).rpartition("/")[2] for kind in kinds}
    objects = {}
    for item in filter(_is_built_in, items):
        metadata = item["metadata"]
        parts = (folders[item["kind"]], metadata.get("namespace"), metadata["name"])
        objects["/".join(filter(None, parts))] = _storable(item)
    existing = control_plane.etcd.objects()
    if taken := [key for key in existing & objects.keys() if not key.startswith("namespaces/")]:
        raise SandboxError(f"cannot restore the cluster: {min(taken)} exists already")
    with control_plane.clients_stopped():
        control_plane.etcd.put_in_bulk({key: objects[key] for key in objects.keys() - existing})
        _wait_until_served(mirror, (item for item in items if item["kind"] == "Pod"))


def _is_built_in(item: Json) -> bool:
    group = item["apiVersion"].rpartition("/")[0]
    return "." not in group or group.endswith(".k8s.io")


def _storable(item: Json) -> Json:
    metadata = {key: value for key, value in item["metadata"].items() if key != "resourceVersion"}
    stored = item | {"metadata": {"generation": 1} | metadata}
    if item["kind"] == "DaemonSet":  # its pods' revision is not this controller's
        stored["spec"] = item["spec"] | {"updateStrategy": {"type": "OnDelete"}}
    return stored


def _wait_until_served(mirror: Mirror, pods: Iterable[Json]) -> None:
    uids = [pod["metadata"]["uid"] for pod in pods]
    served = partial(mirror.catch_up, lambda: all(map(mirror.get, uids)))
    wait_until(served, "the pods to be served", timeout=600)


def _create_all(api: Api, documents: Iterable[Json]) -> list[Json]:
    def create(document: Json) -> Json:
        created = api.create(document)
        return document | {"metadata": document["metadata"] | {"uid": created["metadata"]["uid"]}}

    pool = ThreadPoolExecutor(THREADS)
    try:
        return list(pool.map(create, documents))
    finally:
        pool.shutdown(cancel_futures=True)


def _is_live(pod: Json) -> bool:
    finished = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    return not finished and "deletionTimestamp" not in pod["metadata"]


def _owner_of(pod: Json) -> _Owner | None:
    for reference in pod["metadata"].get("ownerReferences", ()):
        if reference.get("controller") and reference["kind"] != "Node":
            kind = "DaemonSet" if reference["kind"] == "DaemonSet" else "ReplicaSet"
            return _Owner(kind, reference["name"], pod["metadata"].get("namespace", "default"))
    return None


def _fresh_metadata(item: Json) -> Json:
    metadata = item["metadata"]
    copies = {key: dict(metadata.get(key) or {}) for key in ("labels", "annotations")}
    return {"name": metadata["name"], **copies}


def _fresh_pod(pod: Json) -> Json:
    metadata = _fresh_metadata(pod) | {
        "namespace": pod["metadata"].get("namespace", "default"),
        "uid": str(uuid.uuid4()),
        "creationTimestamp": timestamp(now()),
    }
    spec = {key: value for key, value in pod["spec"].items() if key not in NOT_COPIED}
    for containers in {"containers", "initContainers"} & spec.keys():
        # A dump may be trimmed to what planning reads.
        spec[containers] = [
            {"name": f"{containers.lower()}-{index}", "image": "example/app:1"} | container
            for index, container in enumerate(spec[containers])
        ]
    fresh = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    pending = fresh | {"status": {"phase": "Pending"}}
    return fresh | {"status": status_at(Stage.READY, pending)} if spec.get("nodeName") else pending


def _key_of(pod: Json) -> str:
    return f"pods/{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def _workload(owner: _Owner, pods: Sequence[Json]) -> Json:
    common = set.intersection(*(set(pod["metadata"]["labels"].items()) for pod in pods))
    labels = {key: value for key, value in sorted(common) if not is_group_label(key)}
    labels = labels or {"app": owner.name[:63].rstrip("-.")}
    pod_spec = {key: value for key, value in pods[0]["spec"].items() if key != "nodeName"}
    pod_spec["restartPolicy"] = "Always"
    metadata = {"labels": labels, "annotations": pods[0]["metadata"]["annotations"]}
    spec: Json = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": metadata, "spec": pod_spec},
    }
    if owner.kind == "DaemonSet":
        pod_spec.pop("affinity", None)  # it pins the pod that we copied to that pod's node
        spec["updateStrategy"] = {"type": "OnDelete"}
    else:
        spec["replicas"] = len(pods)
    return {
        "apiVersion": "apps/v1",
        "kind": owner.kind,
        "metadata": {"name": owner.name, "namespace": owner.namespace},
        "spec": spec,
    }


def _hand_over(pods: Sequence[Json], workload: Json) -> None:
    reference = {
        "apiVersion": workload["apiVersion"],
        "kind": workload["kind"],
        "name": workload["metadata"]["name"],
        "uid": workload["metadata"]["uid"],
        "controller": True,
    }
    for pod in pods:
        pod["metadata"]["labels"] |= workload["spec"]["selector"]["matchLabels"]
        pod["metadata"]["ownerReferences"] = [reference]
