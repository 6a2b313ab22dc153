"""Works out each object's status and finalizers, and whether fleetpack writes them."""

from typing import Any

from fleetpack.kinds.base import Evaluation, Kind, StatusInputs, Subject
from fleetpack.model.conditions import stamp
from fleetpack.model.objects import Object
from fleetpack.model.plan import FieldChange
from fleetpack.planning.changes import differences, field_changes
from fleetpack.planning.ownership import other_status_writer
from fleetpack.planning.schemas import ANYTHING, child_schema, defaulted, pruned
from fleetpack.planning.settings import PlanSettings
from fleetpack.planning.steps import Step, subject_as_it_stands
from fleetpack.support.fields import Json, without


def status_writer(step: Step, settings: PlanSettings) -> str | None:
    """Return the other controller to which the object's status is left, or None if it is ours."""
    if step.live is None or step.ref.kind in settings.own_status:
        return None
    return other_status_writer(step.live)


def plan_status(
    step: Step, subject: Subject[Any], inputs: StatusInputs, settings: PlanSettings
) -> None:
    """Put the object's status on its step, and note whether that status has to be written."""
    live = step.live
    unapplied = step.action == "refuse" or (settings.applied and step.action == "update")
    if live and unapplied:
        # A status describes the object that the cluster has, not the one that Git wishes for.
        standing = subject_as_it_stands(step.kind, live)
        if standing is None:
            step.status = live.status
            return
        subject = standing

    evaluation = step.kind.evaluate(subject, inputs)
    generation = _generation(step, unapplied)
    step.status = _stamped(evaluation, subject, generation, inputs)
    step.summary, step.details = evaluation.summary, evaluation.details
    step.notes = tuple(evaluation.notes)
    step.findings += (finding for finding in evaluation.findings if finding not in step.findings)
    if live is None:
        return
    _plan_status_write(step, live)
    if step.status_to_write is not None and step.definition and not step.definition.has_status:
        # Without the subresource, the write itself raises the generation.
        step.status = _stamped(evaluation, subject, generation + 1, inputs)
        _plan_status_write(step, live)


def _stamped(
    evaluation: Evaluation, subject: Subject[Any], generation: int, inputs: StatusInputs
) -> Json:
    previous = subject.previous_status.get("conditions")
    return {
        **evaluation.status,
        "conditions": stamp(evaluation.conditions, previous, generation, inputs.snapshot.time),
        "observedGeneration": generation,
    }


def _generation(step: Step, unapplied: bool) -> int:
    if step.live is None:
        return 1
    spec_changes = not unapplied and any(change.field.startswith("spec") for change in step.changes)
    return step.live.metadata.generation + spec_changes


def _plan_status_write(step: Step, live: Object) -> None:
    if step.status == live.status:
        return
    root = step.definition.schema if step.definition and step.definition.schema else ANYTHING
    schema = child_schema(root, "status")
    if schema is None:
        return
    storable = defaulted(pruned(step.status, schema), schema)
    before, after = (_steady(step.kind, status) for status in (live.status, storable))
    if not any(differences(before, after, schema)):
        return
    if step.status_writer is None:
        step.status_to_write = storable
    step.status_changes = public_status_changes(step.kind, live.status, storable, schema)


def _steady(kind: Kind[Any], status: Json) -> Json:
    steady: Json = without({"status": status}, kind.volatile_fields)["status"]
    return steady


def public_status_changes(
    kind: Kind[Any], before: Json, after: Json, schema: Json = ANYTHING
) -> tuple[FieldChange, ...]:
    """Return the changes between two statuses, as a report or a pull request may show them.

    Conditions are named by their type, and times and generations are left out.
    """

    def comparable(status: Json) -> Json:
        shown = without(kind.public_status(_steady(kind, status)), ["observedGeneration"])
        conditions = {
            str(condition.get("type")): f"{condition.get('status')} ({condition.get('reason')})"
            for condition in shown.get("conditions") or ()
        }
        return {**shown, "conditions": conditions}

    found = differences(comparable(before), comparable(after), schema, ("status",))
    return field_changes(found, kind.secret_fields + kind.private_fields)


def plan_finalizer(step: Step, live: Object, inputs: StatusInputs) -> None:
    """Note on the step that the kind's finalizer must be added or removed, if so.

    The finalizer belongs to whoever writes the status, so it is left alone if another controller
    does.
    """
    finalizer, present = step.kind.finalizer, list(live.metadata.finalizers)
    if finalizer is None or step.status_writer:
        return
    if live.metadata.deletion_timestamp is None:
        if finalizer not in present and step.manifest:
            step.finalizers_to_write = [*present, finalizer]
    elif finalizer in present and not step.kind.forbids_deletion(live, inputs):
        step.finalizers_to_write = [other for other in present if other != finalizer]
