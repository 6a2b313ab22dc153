"""Decides what to apply so that an object matches Git, and what to do once it has left Git."""

from collections.abc import Sequence
from typing import Any

from fleetpack.kinds.base import StatusInputs, Subject
from fleetpack.kinds.crds import own_schema
from fleetpack.model.desired import Manifest
from fleetpack.model.inventory import Inventory, InventoryEntry
from fleetpack.model.names import PRUNE_ANNOTATION
from fleetpack.model.objects import Object
from fleetpack.model.plan import PruneBrake
from fleetpack.planning.changes import differences, field_changes
from fleetpack.planning.ownership import may_remove, written_by_us
from fleetpack.planning.schemas import ANYTHING, child_schema, defaulted, pruned
from fleetpack.planning.settings import PlanSettings
from fleetpack.planning.steps import Step, in_preferred_version
from fleetpack.support.fields import FieldPath, Json, lookup, replace_at
from fleetpack.support.problems import Finding
from fleetpack.support.redaction import conceal, fingerprint
from fleetpack.support.wording import counted, listed

_FREE_DELETIONS = 5
_FREE_PERCENT = 20
_TOKEN_LENGTH = 16
# The labels and annotations that keep Flux, Argo CD and Helm from deleting an object.
_OTHER_TOOLS_MARKS = {
    "kustomize.toolkit.fluxcd.io/prune": {"disabled"},
    "kustomize.toolkit.fluxcd.io/reconcile": {"disabled"},
    "argocd.argoproj.io/sync-options": {"prune=false", "prune=confirm", "delete=false"},
    "helm.sh/resource-policy": {"keep"},
}


def plan_apply(
    step: Step,
    manifest: Manifest,
    subject: Subject[Any],
    inputs: StatusInputs,
    settings: PlanSettings,
) -> None:
    """Note on the step whether its object is created, updated, left unchanged or refused."""
    kind, live = step.kind, step.live
    step.body = _body_for_cluster(step, manifest)
    if live is None:
        step.action = "create"
        taken_over = step.ref.kind in settings.own_status  # its operator has been stopped
        if not taken_over and (why := kind.forbids_creation(subject, inputs)):
            step.refuse([Finding((), why, "warning")])
            return
    elif subject.deleting:
        step.message = "It is being deleted, and will be created again once it is gone"
        return
    else:
        _plan_update(step, live, subject)
    if step.action != "unchanged":
        findings = list(kind.check_change(subject, inputs))
        step.findings += (finding for finding in findings if finding.severity != "error")
        if errors := [finding for finding in findings if finding.severity == "error"]:
            step.refuse(errors)


def _body_for_cluster(step: Step, manifest: Manifest) -> Json:
    def warn(path: FieldPath) -> None:
        message = "the cluster's CRD has no such field, so it is not applied"
        step.findings.append(Finding(path, message, "warning"))

    version = step.kind.resource.version
    if step.definition:
        version = step.definition.version
    elif step.live:
        version = step.live.api_version.rpartition("/")[2]
    body = manifest.body
    if version != step.kind.resource.version:
        body = step.kind.convert(body, version)
    if step.definition and "spec" in body:
        schema = child_schema(step.definition.schema or ANYTHING, "spec") or {}
        body = {**body, "spec": pruned(body["spec"], schema, warn, ("spec",))}
    return body


def _plan_update(step: Step, live: Object, subject: Subject[Any]) -> None:
    schema = step.definition.schema if step.definition else own_schema(step.kind)
    spec_schema = child_schema(schema, "spec") or ANYTHING
    metadata = step.body["metadata"]
    wanted = {
        "metadata": {key: metadata.get(key, {}) for key in ("labels", "annotations")},
        "spec": defaulted(step.body.get("spec", {}), spec_schema),
    }
    present = {
        "metadata": {"labels": live.metadata.labels, "annotations": live.metadata.annotations},
        "spec": defaulted(live.spec, spec_schema),
    }
    for path in step.kind.secret_fields:
        wanted, present = replace_at(wanted, path, conceal), replace_at(present, path, conceal)
    found = list(differences(present, wanted, {"properties": {"spec": spec_schema}}))
    # Not told by `after`, which is the default where Git leaves out a field that has one.
    omitted = [path for path, _, _ in found if lookup(step.body, *map(str, path)) is None]
    others = [path for path in omitted if not may_remove(live, path)]
    drift = [difference for difference in found if difference.path not in others]
    hidden = step.kind.secret_fields + step.kind.private_fields
    foreign = [entry for entry in found if entry.path in others and entry.path[0] == "spec"]
    if foreign and step.kind.pool_rules(subject):  # only what evicts must match Git in every field
        step.foreign = field_changes(foreign, hidden)
    if drift:
        step.action = "update"
        step.changes = field_changes(drift, hidden)
        gone = (path for path in omitted if path not in others)
        step.removals = list(dict.fromkeys(_widest_removal(path, wanted, others) for path in gone))


def _widest_removal(path: FieldPath, wanted: Json, others: list[FieldPath]) -> FieldPath:
    """Return the highest path above a field that can be removed with nothing else lost.

    Removing only the leaves could leave an empty map that the schema refuses.
    """
    for length in range(1, len(path)):
        parent = path[:length]
        shared = any(other[:length] == parent for other in others)
        if not shared and lookup(wanted, *map(str, parent)) is None:
            return parent
    return path


def is_ours(entry: InventoryEntry, live: Object) -> bool:
    """Return whether the object is the one that the inventory's entry records.

    Somebody else may have made another object of the same name, which prune must spare.
    """
    return live.metadata.uid == entry.uid if entry.uid else written_by_us(live, "Apply")


def plan_departure(step: Step, live: Object, inputs: StatusInputs, settings: PlanSettings) -> None:
    """Note on the step whether an object that has left Git is deleted or kept, and why."""
    step.action = "keep"
    if live.metadata.deletion_timestamp:
        step.message = "It is being deleted"
    elif mark := _never_prune_mark(live):
        step.message = f"It has left Git, but {mark} keeps it"
    elif owner := live.metadata.controller:
        # Its controller would make it again, after all that it owns in turn has been deleted.
        step.message = f"It has left Git, but {owner.kind}/{owner.name} owns it, so it stays"
    elif inputs.desired.errors:
        step.message = "Nothing is pruned while any manifest is invalid"
    elif not settings.prune:
        step.message = "It has left Git, and only a pass with --prune deletes it"
    elif why := step.kind.forbids_deletion(in_preferred_version(step.kind, live), inputs):
        step.refuse([Finding((), f"it has left Git, but cannot be deleted: {why}")])
    else:
        step.action, step.message = "delete", "It has left Git, so a pass with --prune deletes it"


def _never_prune_mark(live: Object) -> str | None:
    if live.metadata.annotations.get(PRUNE_ANNOTATION, "true") != "true":
        return PRUNE_ANNOTATION
    for marks in (live.metadata.annotations, live.metadata.labels):
        for key, keeping in _OTHER_TOOLS_MARKS.items():
            if keeping.intersection(marks.get(key, "").lower().replace(" ", "").split(",")):
                return key
    return None


def prune_brake(steps: Sequence[Step], inputs: StatusInputs) -> PruneBrake | None:
    """Return a brake if the deletions look like a mistake, so that a person must approve them."""
    to_delete = sorted(
        (str(step.ref), step.live.metadata.uid)
        for step in steps
        if step.action == "delete" and step.live
    )
    inventory = inputs.snapshot.inventory
    if not to_delete or inventory is None:
        return None
    total = max(_size_before(steps, inventory), len(to_delete))
    if not inputs.desired.manifests:
        cause = "the source holds no manifests"
    elif len(to_delete) > _FREE_DELETIONS and 100 * len(to_delete) > _FREE_PERCENT * total:
        cause = f"that is over {_FREE_DELETIONS} objects and over {_FREE_PERCENT}%"
    elif unread := inputs.desired.unread:
        cause = (
            f"their manifests may be in {listed(unread)}, which fleetpack cannot read "
            "(if it holds none, list it in .fleetpackignore)"
        )
    else:
        return None
    token = fingerprint(to_delete)[:_TOKEN_LENGTH]
    return PruneBrake(
        f"pruning would delete {len(to_delete):,} of {counted(total, 'object')}, and {cause}. "
        f"To delete exactly these, run with --approve-prune {token}",
        token,
        total,
    )


def _size_before(steps: Sequence[Step], inventory: Inventory) -> int:
    """Return the inventory's size when these deletions were first braked, or else its size now.

    A braked pass still applies, and what it adds must not release the brake.
    """
    to_delete = {step.ref for step in steps if step.action == "delete"}
    sizes = (e.braked_at for e in inventory.entries if e.braked_at and e.ref in to_delete)
    return min(sizes, default=len(inventory.entries))
