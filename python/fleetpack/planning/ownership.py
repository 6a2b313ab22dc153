"""Reads from an object's managedFields who wrote which field."""

from fleetpack.model.names import FIELD_MANAGER, MANIFEST_COPIES, PREFIX
from fleetpack.model.objects import Object
from fleetpack.support.fields import FieldPath, Json

# These write whole manifests, as Git does, so what they wrote is Git's to take away.
_MANIFEST_WRITERS = frozenset(
    {FIELD_MANAGER, "kubectl", "kubectl-client-side-apply", "kubectl-create", "before-first-apply"}
)


def yields_to_git(manager: str) -> bool:
    """Return whether Git's value may overwrite a field that this field manager wrote.

    A person's change with kubectl is drift, and is overwritten. A controller's change is a
    conflict, since the controller would make it again.
    """
    return manager in _MANIFEST_WRITERS or manager.startswith("kubectl-")


def may_remove(live: Object, path: FieldPath) -> bool:
    """Return whether a field that Git doesn't have should leave the object."""
    in_spec = path[0] == "spec"
    if not live.metadata.managed_fields:  # `kubectl get` leaves them out
        return in_spec or str(path[-1]).startswith(PREFIX)
    owners = {entry.manager for entry in live.metadata.managed_fields if _owns(entry.fields, path)}
    if not owners or path[-1] in MANIFEST_COPIES:
        return False
    return all(map(yields_to_git, owners)) if in_spec else owners <= _MANIFEST_WRITERS


def _owns(fields: Json, path: FieldPath) -> bool:
    for depth, key in enumerate(path):
        if not fields:
            return path[0] == "spec" and depth > 1  # an atomic map is owned as one leaf
        if f"f:{key}" not in fields:
            return False
        fields = fields[f"f:{key}"]
    return True


def other_status_writer(live: Object) -> str | None:
    """Return the name of another field manager that writes the object's status, if any does."""
    writers = (
        entry.manager
        for entry in live.metadata.managed_fields
        if entry.manager != FIELD_MANAGER and entry.fields.get("f:status", {}).keys() - {"."}
    )
    return min(writers, default=None)


def written_by_us(live: Object, operation: str) -> bool:
    """Return whether fleetpack owns fields of the object by that operation, such as "Apply"."""
    return any(
        entry.manager == FIELD_MANAGER and entry.operation == operation
        for entry in live.metadata.managed_fields
    )
