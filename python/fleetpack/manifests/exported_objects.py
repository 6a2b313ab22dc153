"""Works out which parts of a live object belong in its manifest."""

from collections.abc import Iterator
from typing import Any

from fleetpack.kinds.base import Kind
from fleetpack.kinds.crds import own_schema
from fleetpack.manifests.editing import Edit
from fleetpack.model.names import MANIFEST_COPIES
from fleetpack.model.objects import Definition, Object
from fleetpack.planning.changes import differences
from fleetpack.planning.ownership import may_remove
from fleetpack.planning.schemas import ANYTHING, child_schema, defaulted
from fleetpack.support.fields import FieldPath, Json, lookup, without
from fleetpack.support.redaction import conceal

# Labels and annotations with which other tools track what they applied.
_BOOKKEEPING = (
    "argocd.argoproj.io/instance",
    "argocd.argoproj.io/tracking-id",
    "config.k8s.io/owning-inventory",
    "helm.toolkit.fluxcd.io/name",
    "kapp.k14s.io/",
    "kubectl.kubernetes.io/",
    "kustomize.toolkit.fluxcd.io/checksum",
    "kustomize.toolkit.fluxcd.io/name",
    "meta.helm.sh/",
    "objectset.rio.cattle.io/",
)
_MAPS = ("labels", "annotations")


def manifest_of(kind: Kind[Any], live: Object, version: str) -> Json:
    """Return a live object's manifest, without its secret fields and other tools' bookkeeping.

    Bookkeeping stays where a pass would otherwise remove it from the cluster.
    """
    metadata: Json = {"name": live.metadata.name}
    if kind.resource.namespaced:
        metadata["namespace"] = live.metadata.namespace
    for field in _MAPS:
        kept = {
            key: value
            for key, value in sorted(getattr(live.metadata, field).items())
            if key not in MANIFEST_COPIES
            and (not key.startswith(_BOOKKEEPING) or may_remove(live, ("metadata", field, key)))
        }
        if kept:
            metadata[field] = kept
    document = {
        "apiVersion": live.api_version,
        "kind": live.kind,
        "metadata": metadata,
        "spec": live.spec,
    }
    if live.api_version != f"{kind.resource.group}/{version}":
        document = kind.convert(document, version)
    return without(document, kind.secret_fields)


def secrets_of(kind: Kind[Any], live: Object) -> Iterator[tuple[FieldPath, str]]:
    """Yield the secret fields that are set, each with its digest."""
    for dotted in kind.secret_fields:
        keys = dotted.split(".")
        if (value := lookup({"spec": live.spec}, *keys)) is not None:
            yield tuple(keys), conceal(value)


def edits_for(
    kind: Kind[Any], written: Json, live: Object, installed: Definition | None
) -> list[Edit]:
    """Return the edits that make a manifest agree with the cluster. Defaults aren't spelt out."""
    wanted = manifest_of(kind, live, written["apiVersion"].rpartition("/")[2])
    schema = child_schema(installed.schema if installed else own_schema(kind), "spec") or ANYTHING

    def comparable(document: Json) -> Json:
        metadata = {field: dict(document["metadata"].get(field) or {}) for field in _MAPS}
        for key in MANIFEST_COPIES:
            metadata["annotations"].pop(key, None)
        spec = without(document, kind.secret_fields).get("spec") or {}
        return {"metadata": metadata, "spec": defaulted(spec, schema)}

    before, after = comparable(written), comparable(wanted)
    for field in _MAPS:  # bookkeeping that someone chose to commit stays
        present = getattr(live.metadata, field)
        after["metadata"][field] |= {
            k: present[k] for k in before["metadata"][field] if k in present
        }
    found = differences(before, after, {"properties": {"spec": schema}})
    edits = [_edit(path, wanted, value) for path, _, value in found]
    return list({edit.path: edit for edit in edits}.values())


def _edit(path: FieldPath, wanted: Json, value: Any) -> Edit:
    """Return the edit for one difference. A mapping that the cluster lacks is removed whole."""
    keys = [str(step) for step in path]
    if path[0] != "spec":
        return Edit(path, value)
    depth = next((n for n in range(2, len(keys)) if lookup(wanted, *keys[:n]) is None), len(keys))
    return Edit(path[:depth], lookup(wanted, *keys[:depth]))
