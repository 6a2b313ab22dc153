"""Writes one YAML file for each object's status, for the report branch."""

from collections.abc import Collection, Sequence

import msgspec

from fleetpack.kinds.registry import KINDS
from fleetpack.model.plan import ObjectPlan
from fleetpack.report.objects import status_path
from fleetpack.report.output import to_json
from fleetpack.support.documents.writing import to_yaml

STATUS_FORMAT = 1


def status_files(
    objects: Sequence[ObjectPlan], previous: Sequence[ObjectPlan], existing: Collection[str]
) -> dict[str, bytes | None]:
    """Return the files whose status has changed, and None for each file that must be removed."""
    wanted = {status_path(item): item for item in objects if item.status}
    written = {status_path(item): item.status for item in previous}
    # On the source branch the folder may hold users' files too.
    folders = tuple(f"status/{kind.resource.kind.lower()}/" for kind in KINDS)
    ours = (path for path in existing if path.startswith(folders) and path.endswith(".yaml"))
    files: dict[str, bytes | None] = {path: None for path in ours if path not in wanted}
    for path, item in wanted.items():
        if path not in existing or written.get(path) != item.status:
            files[path] = _encode(item)
    return files


def _encode(item: ObjectPlan) -> bytes:
    # Not shaped like a manifest, so that no tool that reads the repository applies it.
    identity = {"kind": item.kind, "name": item.name, "namespace": item.namespace}
    document = {"format": STATUS_FORMAT, "object": identity, "status": item.status}
    return to_yaml([msgspec.json.decode(to_json(document))]).encode()
