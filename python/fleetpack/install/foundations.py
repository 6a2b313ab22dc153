"""Creates what a pass needs in a cluster: the CRDs and the namespace."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec

from fleetpack.cluster.client import Cluster, Target, resource_version
from fleetpack.cluster.errors import ConflictError
from fleetpack.cluster.records import retry_on_conflict
from fleetpack.kinds.crds import GENERATED_ANNOTATION, definitions_of
from fleetpack.kinds.registry import KINDS
from fleetpack.model.names import FIELD_MANAGER
from fleetpack.model.objects import ManagedFields, ObjectMetadata
from fleetpack.model.resources import CRDS, NAMESPACES
from fleetpack.planning.ownership import yields_to_git
from fleetpack.support.errors import FleetpackError
from fleetpack.support.fields import Json, lookup

_RESOURCES = {resource.kind: resource for resource in (CRDS, NAMESPACES)}
_ESTABLISHED_WITHIN = 30.0


def definitions(kind_names: Sequence[str] | None = None) -> list[Json]:
    """Return the CRDs of these kinds, or of all kinds, and the CRDs of what the kinds read."""
    kinds = [kind for kind in KINDS if kind_names is None or kind.resource.kind in kind_names]
    return definitions_of(kinds)


def foundations(namespace: str, kind_names: Sequence[str] | None = None) -> list[Json]:
    home = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
    return [home, *definitions(kind_names)]


def dry_run_missing(cluster: Cluster, documents: Sequence[Json]) -> None:
    """Raise the error that `create_missing` would raise, and change nothing."""
    for document in documents:
        _put(cluster.as_dry_run(), document)


def create_missing(cluster: Cluster, documents: Sequence[Json]) -> Iterator[str]:
    """Create what is missing and upgrade fleetpack's own CRDs. Yields a line for each document."""
    awaited = []
    for document in documents:
        kind, name = document["kind"], document["metadata"]["name"]
        stored, result = _put(cluster, document)
        if kind == CRDS.kind and not is_established(stored):
            awaited.append(name)
        yield f"{kind}/{name} {result}"
    for name in awaited:
        _await_established(cluster, name)


def _put(cluster: Cluster, document: Json) -> tuple[Json | None, str]:
    """Create or upgrade one object. Returns the object as it was before, and what was done."""
    resource, name = _RESOURCES[document["kind"]], document["metadata"]["name"]
    stored = cluster.get(Target(resource, name), dict)
    if stored is None:
        with suppress(ConflictError):  # with our own request, whose reply was lost
            cluster.create(Target(resource), document)
        return None, "created"
    if resource is CRDS and may_upgrade(stored) and differs(stored, document):
        return stored, retry_on_conflict(f"the CRD {name}", lambda: _upgrade(cluster, document))
    return stored, "exists"


def _upgrade(cluster: Cluster, document: Json) -> str:
    target = Target(CRDS, document["metadata"]["name"])
    stored = cluster.get(target, dict)
    if stored is None or not may_upgrade(stored):
        return "exists"
    reply = cluster.replace(target, {**stored, "spec": document["spec"]})
    return "exists" if resource_version(reply) == resource_version(stored) else "updated"


def may_upgrade(crd: Json) -> bool:
    """Tell whether a CRD is fleetpack's own, by who wrote its versions.

    The annotation is not enough, because it survives when a vendor's CRD is applied over ours.
    """
    metadata = msgspec.convert(crd["metadata"], ObjectMetadata)
    authors = [e for e in metadata.managed_fields if "f:versions" in e.fields.get("f:spec", {})]
    return GENERATED_ANNOTATION in metadata.annotations and all(map(_wrote_ours, authors))


def _wrote_ours(author: ManagedFields) -> bool:
    annotations = lookup(author.fields, "f:metadata", "f:annotations") or {}
    by_hand = yields_to_git(author.manager) and f"f:{GENERATED_ANNOTATION}" in annotations
    return author.manager == FIELD_MANAGER or by_hand


def differs(crd: Json, ours: Json) -> bool:
    return any(crd["spec"].get(field) != value for field, value in ours["spec"].items())


def is_established(crd: Json | None) -> bool:
    conditions = lookup(crd, "status", "conditions") or ()
    return any((c["type"], c["status"]) == ("Established", "True") for c in conditions)


def _await_established(cluster: Cluster, name: str) -> None:
    deadline = time.monotonic() + _ESTABLISHED_WITHIN
    while not is_established(cluster.get(Target(CRDS, name), dict)):
        if time.monotonic() > deadline:
            raise FleetpackError(
                f"the cluster has not accepted the CRD {name}: see `kubectl describe`"
            )
        time.sleep(0.05)
