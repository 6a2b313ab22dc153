"""Looks for signs that a dump lacks some of the cluster's pods.

A node whose pods were left out looks empty, so a plan on such a dump promises GPUs that are in
use. Nothing in kubectl's output says whether `-A` was given, so the signs are indirect. Each is
something that a real cluster never shows, and a file written by hand is not held to them.
"""

from collections.abc import Collection

from fleetpack.gpus.kai import card_groups
from fleetpack.gpus.signs import is_reservation, shows_gpus
from fleetpack.model import resources
from fleetpack.model.objects import condition_status
from fleetpack.model.snapshot import Snapshot
from fleetpack.snapshots.dumps import KUBECTL
from fleetpack.support.wording import counted, listed

_ALL_NAMESPACES = "make it again with -A"
_WHOLE = "make it again, with -A and no selector"
# A pod and its owner are listed a moment apart, so a few may disagree in a whole dump.
_SHARE_THAT_MAY_DISAGREE = 0.05


def why_pods_are_missing(snapshot: Snapshot, *, from_kubectl: bool) -> str:
    """Return the sign that pods are missing, with its remedy, or "" if there is no such sign."""
    if not snapshot.captured(resources.PODS):
        return f"it holds no pods at all: make it again with {KUBECTL}"
    is_real = (
        from_kubectl
        or any(node.metadata.resource_version for node in snapshot.nodes)
        or snapshot.find(resources.NAMESPACES, "kube-system") is not None
    )
    sign = _owners_without_pods(snapshot)
    if is_real:
        sign = (
            _one_namespace(snapshot)
            or sign
            or _bare_nodes(snapshot)
            or _unshared_reservations(snapshot)
        )
    return sign


def _one_namespace(snapshot: Snapshot) -> str:
    """Say if the dump has under two namespaces. In a real cluster, system pods live apart."""
    objects = (item for items in snapshot.items.values() for item in items)
    namespaces = {item.metadata.namespace for item in objects} - {""}
    if len(namespaces) > 1:
        return ""
    if not namespaces:
        return f"its list of pods is empty: {_ALL_NAMESPACES}"
    return f"it holds only the namespace {min(namespaces)}: {_ALL_NAMESPACES}"


def _owners_without_pods(snapshot: Snapshot) -> str:
    owners = {
        (owner.metadata.namespace, owner.metadata.name)
        for resource in (resources.REPLICA_SETS, resources.STATEFUL_SETS)
        for owner in snapshot.items.get(resource.key, ())
        if owner.status.replicas and owner.spec.replicas
    }
    having = {
        (pod.metadata.namespace, reference.name)
        for pod in snapshot.pods
        for reference in pod.metadata.owner_references
    }
    lacking = sorted("/".join(owner) for owner in owners - having)
    if not _are_too_many(lacking, owners):
        return ""
    return f"it has none of the running pods of {listed(lacking, 2)}: {_WHOLE}"


def _bare_nodes(snapshot: Snapshot) -> str:
    """Say if GPU nodes have no pod at all. A working GPU node runs at least its device plugin."""
    nodes = [
        node.name
        for node in snapshot.nodes
        if shows_gpus(node) and condition_status(node.status.conditions, "Ready") == "True"
    ]
    bare = [name for name in nodes if not snapshot.pods_on(name)]
    has_daemons = any(pod.is_daemon for name in nodes for pod in snapshot.pods_on(name))
    if not (has_daemons and _are_too_many(bare, nodes)):
        return ""
    return f"it has no pod, not even a DaemonSet's, on {counted(len(bare), 'GPU node')}: {_WHOLE}"


def _unshared_reservations(snapshot: Snapshot) -> str:
    """Say if KAI reserves cards that no pod shares. KAI frees a card as its last sharer goes."""
    held, shared = set[str](), set[str]()
    for pod in snapshot.pods:
        (held if is_reservation(pod) else shared).update(card_groups(pod))
    if len(held - shared) < 2 or not _are_too_many(held - shared, held):
        return ""
    return f"it lacks the pods for which KAI holds {counted(len(held - shared), 'card')}: {_WHOLE}"


def _are_too_many(some: Collection[object], of: Collection[object]) -> bool:
    return len(some) > _SHARE_THAT_MAY_DISAGREE * len(of)
