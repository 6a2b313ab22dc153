"""Digests of how a pass left things, which decide whether there is anything to publish.

Nothing in them depends on the clock, the source commit or the files' paths.
"""

from typing import Any

from msgspec.structs import replace

from fleetpack.kinds.registry import kind_named
from fleetpack.model.outcome import Outcome
from fleetpack.model.plan import ObjectPlan
from fleetpack.report.passes import APPLIED, all_problems
from fleetpack.support.fields import Json, without
from fleetpack.support.records import Record
from fleetpack.support.redaction import fingerprint


class Fingerprints(Record, frozen=True):
    """A digest of each part of a report, to compare a pass with the last one published."""

    # A change in any of these is published at once.
    faults: str = ""
    pause: str = ""
    specs: str = ""
    states: str = ""
    # A change in this alone waits for the interval.
    usage: str = ""
    # Of the pass that applied something, so that publishing it again adds nothing.
    applied: str = ""


def fingerprints(outcome: Outcome, previous: Fingerprints) -> Fingerprints:
    """Return the pass's digests. Those that need a plan stay as they were if it has none."""
    applied = [item for item in outcome.synced if item.result in APPLIED]
    specs, states, usage = previous.specs, previous.states, previous.usage
    if plan := outcome.settled or outcome.plan:
        pools = plan.consolidations
        specs = fingerprint([outcome.source, [_spec(item) for item in plan.objects]])
        reasons = [(pool.policy, pool.reason) for pool in pools]
        states = fingerprint([reasons, plan.prune_brake, [_state(item) for item in plan.objects]])
        usage = fingerprint([pools, [_usage(item) for item in plan.objects]])
    return Fingerprints(
        faults=fingerprint(_faults(outcome)),
        pause=fingerprint(outcome.pause),
        specs=specs,
        states=states,
        usage=usage,
        applied=fingerprint([outcome.time, applied]) if applied else previous.applied,
    )


def _faults(outcome: Outcome) -> object:
    # An error must be found again in its file; a warning isn't news for having moved.
    problems = [
        (str(p.location) if p.severity == "error" else "", p.object, p.field, p.message)
        for p in all_problems(outcome)
    ]
    stuck = [(s.object, s.result, s.message) for s in outcome.synced if s.result not in APPLIED]
    stranded = sorted((entry.pod, entry.workload) for entry in outcome.stranded)
    return [sorted(problems), sorted(stuck), sorted(outcome.errors), *stranded]


def _spec(item: ObjectPlan) -> object:
    generation = item.status.get("observedGeneration")
    wanted = [(change.field, change.after) for change in item.changes]
    return item.kind, item.namespace, item.name, item.action, generation, wanted


def _state(item: ObjectPlan) -> object:
    conditions = [(c.get("type"), c.get("status"), c.get("reason")) for c in _conditions(item)]
    return item.status.get("phase"), conditions, item.status_writer


def _usage(item: ObjectPlan) -> object:
    messages = [condition.get("message") for condition in _conditions(item)]
    status = {**public_status(item), "conditions": messages}
    return status, item.message, item.summary, item.notes, item.details


def _conditions(item: ObjectPlan) -> list[Any]:
    conditions = item.status.get("conditions")
    return [c for c in conditions if isinstance(c, dict)] if isinstance(conditions, list) else []


def public_status(item: ObjectPlan) -> Json:
    """Return an object's status without private values and heartbeats, which go stale at once."""
    if not item.status:
        return {}
    kind = kind_named(item.kind)
    hidden = (*kind.volatile_fields, *kind.secret_fields)
    status: Json = without({"status": kind.public_status(item.status)}, hidden).get("status", {})
    return status


def public_object(item: ObjectPlan) -> ObjectPlan:
    return replace(item, status=public_status(item))
