"""Compares the base branch's plan with that of a pull request's merged result, on one snapshot."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import msgspec

from fleetpack.kinds.registry import KINDS, kind_named
from fleetpack.model.consolidations import (
    Consolidation,
    Drain,
    Room,
    all_drains,
    next_impact,
    whole_impact,
)
from fleetpack.model.desired import Desired, Manifest
from fleetpack.model.edge_hosts import HostListing
from fleetpack.model.inventory import Inventory, InventoryEntry, Source
from fleetpack.model.objects import Object
from fleetpack.model.plan import Plan
from fleetpack.model.resources import Ref
from fleetpack.model.review import Difference, ObjectChange, PoolChange, StatusChange
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.cautions import cautions
from fleetpack.planning.changes import differences, field_changes
from fleetpack.planning.harms import harms_of
from fleetpack.planning.planner import PassPlan, plan_pass
from fleetpack.planning.settings import PlanSettings
from fleetpack.planning.status import public_status_changes
from fleetpack.support.fields import Json
from fleetpack.support.problems import Problem
from fleetpack.support.times import format_duration, timestamp
from fleetpack.support.wording import counted

_ASSUMED_UID = "assumed"


def offline_difference(base: Desired, merged: Desired) -> Difference:
    """Return what the manifests alone tell, without a cluster.

    While any manifest is invalid nothing at all would be applied, so then no object changes.
    """
    objects = () if merged.errors else tuple(_object_changes(base, merged))
    found = _with_problems(Difference(objects=objects), base.problems, merged.problems)
    if not merged.errors:
        return found
    warnings = (problem for problem in found.problems if problem.severity != "error")
    inherited = tuple(filter(_is_error, found.inherited_problems))
    new = tuple(filter(_is_error, found.problems))
    return Difference(problems=(*new, *warnings), inherited_problems=inherited)


def same_manifests(base: Desired, merged: Desired) -> bool:
    """Say whether both hold the same objects, in whatever files, order and formatting."""

    def essence(desired: Desired) -> object:
        related = {
            key: sorted(objects, key=lambda related: related.ref)
            for key, objects in desired.related.items()
        }
        bodies = {manifest.ref: manifest.body for manifest in desired.manifests}
        return bodies, related, set(map(_identity, desired.errors))

    return essence(base) == essence(merged)


class Baseline:
    """The base branch on one snapshot. It is planned once, however many pull requests there are."""

    def __init__(self, base: Desired, snapshot: Snapshot, settings: PlanSettings) -> None:
        self._base = base
        self._evicts = settings.evict
        self._settings = replace(
            settings, timing=False, prune=True, evict=True, applied=False, warn_of_overlaps=False
        )
        self.snapshot = _with_base_applied(snapshot, base)

    def compare(self, merged: Desired, hosts: Mapping[Ref, HostListing] = {}) -> Difference:
        """Plan the merged result, and return how that differs from the base branch's plan."""
        # Hosts are listed by object, so a plan that has some can't be shared between proposals.
        before = self._plan(self._base, hosts).plan if hosts else self._shared_plan
        pass_plan = self._plan(merged, hosts)
        after = pass_plan.plan
        messages = {item.ref: item.message for item in after.objects if item.action != "refuse"}
        objects = tuple(
            msgspec.structs.replace(change, message=messages.get(change.object, ""))
            for change in _object_changes(self._base, merged)
        )
        old_harms, harms = (harms_of(p.consolidations, self.snapshot) for p in (before, after))
        difference = Difference(
            harms=tuple(sorted(harms - old_harms)),
            inherited_harms=tuple(sorted(harms & old_harms)),
            objects=objects,
            prune_brake=after.prune_brake if after.prune_brake != before.prune_brake else None,
            statuses=tuple(_status_changes(before, after)),
            pools=tuple(self._pool_changes(before, pass_plan, objects)),
            base=whole_impact(before.consolidations),
            merged=whole_impact(after.consolidations),
            next_pass=next_impact(after.consolidations),
        )
        doubts = cautions(before, pass_plan, {change.object for change in objects})
        return _with_problems(difference, before.problems, (*after.problems, *doubts))

    @cached_property
    def _shared_plan(self) -> Plan:
        return self._plan(self._base, {}).plan

    def _plan(self, desired: Desired, hosts: Mapping[Ref, HostListing]) -> PassPlan:
        return plan_pass(desired, self.snapshot, self._settings, hosts)

    def _pool_changes(
        self, base: Plan, merged: PassPlan, objects: Sequence[ObjectChange]
    ) -> Iterator[PoolChange]:
        before = {pool.policy: pool for pool in base.consolidations}
        after = {pool.policy: pool for pool in merged.plan.consolidations}
        edited = {change.object for change in objects}
        edited_pools = {
            rules.policy
            for step in merged.steps
            if step.ref in edited and step.subject and (rules := step.kind.pool_rules(step.subject))
        }
        for policy in sorted(before.keys() | after.keys()):
            old, new = before.get(policy), after.get(policy)
            if old != new or policy in edited_pools:
                waits = self._waits(new, merged.rules[policy]) if new else ()
                yield _pool_change(policy, old, new, tuple(waits))

    def _waits(self, pool: Consolidation, rules: PoolRules) -> Iterator[str]:
        if not (pool.drains or pool.later or pool.rooms):
            return
        pause = self.snapshot.pause
        if not self._evicts:
            yield "fleetpack runs with --no-evict, so no drain starts."
        if pause and pause.active(self.snapshot.time):
            until = f" until {timestamp(pause.until)}" if pause.until else ""
            yield f"Drains are paused by {pause.by}{until}: {pause.reason}"
        if rules.window:
            yield f"Drains start only in the window {rules.window}."
        if pool.later:
            most = counted(rules.max_nodes.of(len(pool.nodes)), "node")
            yield f"At most {most} every {format_duration(rules.requeue_after)}."


def _with_base_applied(snapshot: Snapshot, base: Desired) -> Snapshot:
    """Return the snapshot as if fleetpack had applied the base branch.

    The checks of changes and deletions need the objects, and need them to be in our inventory. A
    `kubectl get` dump has no inventory and may lack whole kinds, so the base branch stands in.
    """
    items = dict(snapshot.items)
    inventory = snapshot.inventory or Inventory(source=Source("", ""))
    entries = {entry.ref: entry for entry in inventory.entries}
    for kind in KINDS:
        manifests = {m.ref: m for m in base.manifests if m.ref.kind == kind.resource.kind}
        if not snapshot.captured(kind.resource):
            items[kind.resource.key] = list(map(_as_object, manifests.values()))
        for live in items[kind.resource.key]:
            if (ref := live.ref) in manifests:
                entries[ref] = InventoryEntry(ref.kind, ref.name, ref.namespace, live.metadata.uid)
    inventory = msgspec.structs.replace(inventory, entries=tuple(entries.values()))
    return replace(snapshot, items=items, inventory=inventory)


def _as_object(manifest: Manifest) -> Object:
    metadata = {**manifest.body["metadata"], "uid": _ASSUMED_UID, "generation": 1}
    return msgspec.convert({**manifest.body, "metadata": metadata}, Object)


def _object_changes(base: Desired, merged: Desired) -> Iterator[ObjectChange]:
    before, after = ({m.ref: m.body for m in side.manifests} for side in (base, merged))
    for ref in sorted(before.keys() | after.keys()):
        if ref not in after:
            yield ObjectChange(ref, "removed")
        elif before.get(ref) != after[ref]:
            kind = kind_named(ref.kind)
            found = differences(_content(before.get(ref, {})), _content(after[ref]))
            changes = field_changes(found, kind.secret_fields + kind.private_fields)
            yield ObjectChange(ref, "changed" if ref in before else "added", changes)


def _content(body: Json) -> Json:
    metadata = body.get("metadata", {})
    kept = {key: metadata.get(key) for key in ("labels", "annotations")}
    return {"metadata": kept, "spec": body.get("spec")}


def _status_changes(base: Plan, merged: Plan) -> Iterator[StatusChange]:
    before = {item.ref: item for item in base.objects}
    for item in merged.objects:
        if item.action == "delete":
            continue
        old = before.get(item.ref)
        old_notes = old.notes if old else ()
        changes = (
            public_status_changes(kind_named(item.kind), old.status, item.status)
            if old and old.status != item.status
            else ()
        )
        new_notes = tuple(note for note in item.notes if note not in old_notes)
        cleared = tuple(note for note in old_notes if note not in item.notes)
        if changes or new_notes or cleared:
            yield StatusChange(item.ref, changes, new_notes, cleared)


def _pool_change(
    policy: str, base: Consolidation | None, merged: Consolidation | None, waits: tuple[str, ...]
) -> PoolChange:
    before = {drain.node: drain for drain in all_drains([base] if base else [])}
    after = {drain.node: drain for drain in all_drains([merged] if merged else [])}
    reasons = {kept.node: kept.reason for kept in base.kept} if base else {}
    stay = merged.kept if merged else ()
    return PoolChange(
        policy=policy,
        merged=merged,
        emptied=tuple(drain for node, drain in after.items() if node not in before),
        spared=tuple(drain for node, drain in before.items() if node not in after),
        kept=tuple(kept for kept in stay if reasons.get(kept.node) != kept.reason),
        waits=waits,
        same_plan=bool(base and merged and _has_same_plan(base, merged)),
    )


def _has_same_plan(base: Consolidation, merged: Consolidation) -> bool:
    """Say whether a change leaves a pool's moves as they are, and brings the pool no new warning.

    Where the pods go doesn't count, as the packer may choose anew among equally good places. Nor do
    the reasons for which nodes stay.
    """

    def outline(pool: Consolidation) -> object:
        steps: list[Drain | Room] = [*pool.drains, *pool.later, *pool.rooms]
        moves = {(move.pod, move.method) for s in steps for move in s.moves}
        drains = [{(d.node, d.cost_per_hour) for d in part} for part in (pool.drains, pool.later)]
        return moves, drains, pool.evacuating, {waiting.pod for waiting in pool.waiting}

    return outline(base) == outline(merged) and set(merged.warnings) <= set(base.warnings)


def _with_problems(
    difference: Difference, base: Iterable[Problem], merged: Sequence[Problem]
) -> Difference:
    """Sort the merged result's problems into the pull request's own and the inherited ones.

    An old problem counts as the pull request's own if it edits that object and leaves the problem.
    """
    known = {_identity(problem): problem for problem in base}
    edited = {str(change.object) for change in difference.objects}
    new: list[Problem] = []
    inherited: list[Problem] = []
    for problem in merged:
        is_old = _identity(problem) in known and problem.object not in edited
        (inherited if is_old else new).append(problem)
    gone = known.keys() - set(map(_identity, merged))
    return msgspec.structs.replace(
        difference,
        problems=tuple(new),
        inherited_problems=tuple(inherited),
        fixed_errors=sum(_is_error(known[identity]) for identity in gone),
    )


def _identity(problem: Problem) -> tuple[str, ...]:
    return problem.severity, problem.object or problem.file, problem.field, problem.message


def _is_error(problem: Problem) -> bool:
    return problem.severity == "error"
