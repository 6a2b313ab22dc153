"""Reads a snapshot: one paged list for each kind, all at the same time."""

import os
import socket
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import msgspec

from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.errors import ForbiddenError, NotFoundError
from fleetpack.cluster.history import load_history, load_pause
from fleetpack.cluster.inventory import load_inventory
from fleetpack.cluster.transport import CONNECTIONS
from fleetpack.kinds.crds import served_by
from fleetpack.model.objects import Definition, Object
from fleetpack.model.pods import Pod
from fleetpack.model.resources import CRDS, PODS, Resource
from fleetpack.model.snapshot import Need, Snapshot
from fleetpack.support.errors import FleetpackError
from fleetpack.support.times import now


def capture(cluster: Cluster, needs: Sequence[Need], namespace: str | None) -> Snapshot:
    """List every kind in `needs`, and our own records in `namespace`, into one snapshot.

    Raises if anything can't be read whole, except for an optional kind that we may not list. A kind
    that isn't installed has no objects. Without a namespace, our own records aren't read.
    """
    time = now()
    served = cluster.served_versions()
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        # The slowest lists start first: a server takes far longer over a custom resource.
        queue = sorted(needs, key=lambda need: not (need.managed_versions or need.resource == PODS))
        reads = {need.resource.key: pool.submit(_read, cluster, need, served) for need in queue}
        loaders = {"history": load_history, "pause": load_pause, "inventory": load_inventory}
        records: dict[str, Future[Any]] = {
            name: pool.submit(load, cluster, namespace)
            for name, load in loaders.items()
            if namespace is not None
        }
    forbidden = {
        need.resource.key: need.resource.full_name
        for need in needs
        if need.optional and isinstance(reads[need.resource.key].exception(), ForbiddenError)
    }
    results = {key: read.result() for key, read in reads.items() if key not in forbidden}
    items = {key: objects for key, (objects, _) in results.items()}
    return Snapshot(
        time=time,
        items=items,
        definitions={key: found for key, (_, found) in results.items() if found},
        **{name: record.result() for name, record in records.items()},
        forbidden=tuple(forbidden.values()),
        own_node=own_node(items.get(PODS.key, ())),
    )


def own_node(pods: Sequence[Pod]) -> str | None:
    """Return the node on which fleetpack itself runs, or None outside the cluster."""
    if name := os.environ.get("FLEETPACK_NODE_NAME"):
        return name
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        return None
    host = socket.gethostname()  # a pod's own name, unless its spec says otherwise
    return next((pod.spec.node_name for pod in pods if pod.metadata.name == host), None)


def at_version(resource: Resource, version: str) -> Resource:
    return msgspec.structs.replace(resource, version=version)


def query_for(need: Need) -> dict[str, str]:
    return {"labelSelector": need.selector} if need.selector else {}


def _read(
    cluster: Cluster, need: Need, served: Mapping[str, Sequence[str]]
) -> tuple[list[Any], Definition | None]:
    resource = need.resource
    if resource.group not in served:
        return [], None
    if need.managed_versions:
        definition = _definition(cluster, need)
        if definition is None:
            return [], None
        return _list(cluster, need, definition.version), definition
    for version in sorted(served[resource.group], key=lambda found: found != resource.version):
        try:
            return _list(cluster, need, version), None
        except NotFoundError:
            if need.struct is not Object and not need.optional:
                raise  # built-in kinds always exist, and "no budgets" must never be a guess
        except ForbiddenError:
            # The API server checks the permission even for a kind that it doesn't have.
            if cluster.serves(at_version(resource, version)):
                raise
    return [], None


def _list(cluster: Cluster, need: Need, version: str) -> list[Any]:
    resource = at_version(need.resource, version)
    items = cluster.list(Target(resource), need.struct, **query_for(need)).items
    for item in items:
        if isinstance(item, Object):  # the items of built-in lists don't say what they are
            item.api_version, item.kind = resource.api_version, resource.kind
    return items


def _definition(cluster: Cluster, need: Need) -> Definition | None:
    crd = cluster.get(Target(CRDS, need.resource.full_name), Object)
    if crd is None:
        return None
    served = served_by(crd)
    for name in need.managed_versions:
        if name in served:
            return served[name]
    raise FleetpackError(
        f"the cluster serves {need.resource.kind} as {', '.join(served) or 'no version'}, "
        f"but fleetpack knows only {', '.join(need.managed_versions)}"
    )
