"""Applies and prunes, keeping the inventory ahead of both."""

import logging
import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from fleetpack.cluster.client import Cluster, resource_version
from fleetpack.cluster.errors import ClusterError, ConflictError, NotFoundError
from fleetpack.cluster.inventory import save_inventory
from fleetpack.model.inventory import Inventory, InventoryEntry, Source
from fleetpack.model.objects import Object
from fleetpack.model.outcome import Synced
from fleetpack.model.resources import Ref
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.ownership import yields_to_git
from fleetpack.planning.planner import PassPlan
from fleetpack.planning.steps import Step
from fleetpack.planning.sync import is_ours
from fleetpack.run.options import PassOptions
from fleetpack.run.writing import Written, object_in, target_of, with_writes, write_each
from fleetpack.support.fields import Json, lookup
from fleetpack.support.wording import listed

log = logging.getLogger(__name__)

_MANAGER = re.compile(r'conflict with "(.*?)"')
_TO_APPLY = ("create", "update")


@dataclass(frozen=True)
class SyncResult:
    """What a sync wrote and what failed, with the snapshot as the writes have left it."""

    snapshot: Snapshot
    synced: Sequence[Synced]
    errors: Sequence[str] = ()
    outage: ClusterError | None = None


def sync(
    cluster: Cluster,
    pass_plan: PassPlan,
    snapshot: Snapshot,
    source: Source,
    options: PassOptions,
    stop: threading.Event,
) -> SyncResult:
    """Apply and prune the plan's objects, and record them in the inventory."""
    if not options.sync.apply:
        return _leave_to_another_tool(cluster, pass_plan, snapshot, source, options.namespace)

    def record(current: Snapshot, written: Sequence[Written]) -> Snapshot:
        after = {write.step.ref: write for write in written}
        entries = sorted(_entries(pass_plan, snapshot.inventory, after), key=lambda e: e.ref)
        inventory = Inventory(source=source, entries=tuple(entries))
        if inventory == current.inventory or not (entries or current.inventory):
            return current
        save_inventory(cluster, options.namespace, inventory)
        return replace(current, inventory=inventory)

    def write(step: Step) -> Written:
        if step.action == "delete":
            return _delete_object(cluster, step)
        return _apply_object(cluster, step, force=options.sync.force_conflicts)

    to_apply = [step for step in pass_plan.steps if step.action in _TO_APPLY]
    brake = pass_plan.plan.prune_brake
    braked = brake is not None and brake.token != options.sync.prune_token
    to_delete = [] if braked else [step for step in pass_plan.steps if step.action == "delete"]

    recorded = record(snapshot, ())
    written, outage = write_each(to_apply + to_delete, write, stop)
    updated = with_writes(recorded, written)
    if written and not outage:
        updated = record(updated, written)
    synced = [write.synced for write in written if write.synced]
    for item in synced:
        log.debug("%s: %s %s", item.object, item.result, item.message)
    return SyncResult(updated, synced, [brake.message] if brake and braked else [], outage)


def _leave_to_another_tool(
    cluster: Cluster, pass_plan: PassPlan, snapshot: Snapshot, source: Source, namespace: str
) -> SyncResult:
    """Apply nothing, as under `--no-apply`, and report each change as pending.

    The other tool owns the fields that it applied, so their removal is pending on that tool too.
    """
    if snapshot.inventory and snapshot.inventory.source != source:  # as after --adopt
        inventory = Inventory(source=source, entries=snapshot.inventory.entries)
        save_inventory(cluster, namespace, inventory)
        snapshot = replace(snapshot, inventory=inventory)
    pending = [
        Synced(step.ref, "pending", changes=step.changes + step.foreign)
        for step in pass_plan.steps
        if step.action in _TO_APPLY or step.foreign
    ]
    return SyncResult(snapshot, pending)


def _entries(
    pass_plan: PassPlan, before: Inventory | None, written: Mapping[Ref, Written]
) -> Iterator[InventoryEntry]:
    """Yield the inventory's entries as they should be after the `written` changes.

    An entry without a UID records the intent to apply. Its object counts as ours once the object
    shows our apply.
    """
    known = {entry.ref: entry for entry in before.entries} if before else {}
    for step in pass_plan.steps:
        ref, entry, write = step.ref, known.get(step.ref), written.get(step.ref)
        live = write.live if write else step.live
        if live and (_matches_git(step, write) or (entry and is_ours(entry, live))):
            yield _entry(ref, live, _braked_at(step, entry, pass_plan))
        elif step.action in _TO_APPLY:
            yield _entry(ref, None)


def _matches_git(step: Step, write: Written | None) -> bool:
    if write and write.synced:
        return write.synced.result in ("created", "updated")
    return step.manifest is not None and step.action == "unchanged"


def _braked_at(step: Step, entry: InventoryEntry | None, pass_plan: PassPlan) -> int:
    if step.action == "delete" and pass_plan.plan.prune_brake:
        return pass_plan.plan.prune_brake.out_of
    return entry.braked_at if entry and step.manifest is None else 0


def _entry(ref: Ref, live: Object | None, braked_at: int = 0) -> InventoryEntry:
    uid = live.metadata.uid if live else ""
    return InventoryEntry(ref.kind, ref.name, ref.namespace, uid, braked_at)


def _apply_object(cluster: Cluster, step: Step, *, force: bool) -> Written:
    if step.definition is None:
        message = f"the cluster has no {step.ref.kind} CRD: run `fleetpack install --crds-only`"
        return Written(step, None, Synced(step.ref, "failed", message))
    try:
        reply = cluster.apply(target_of(step), step.body, force=force)
    except ConflictError as error:
        owners = _owners(error)
        if not owners:
            raise
        if managers := {name: fields for name, fields in owners.items() if not yields_to_git(name)}:
            conflict = Synced(step.ref, "conflict", _conflict_message(managers), step.changes)
            return Written(step, step.live, conflict)
        reply = cluster.apply(target_of(step), step.body, force=True)
    reply = _remove_leftovers(cluster, step, reply)

    if step.live is None:
        return Written(step, object_in(reply), Synced(step.ref, "created"))
    if resource_version(reply) == step.live.metadata.resource_version:
        return Written(step, step.live)  # an admission webhook undid the change
    return Written(step, object_in(reply), Synced(step.ref, "updated", changes=step.changes))


def _owners(error: ConflictError) -> dict[str, list[str]]:
    owners = defaultdict(list)
    for cause in error.causes:
        if manager := _MANAGER.search(cause.get("message", "")):
            owners[manager[1]].append(cause.get("field", "").removeprefix("."))
    return owners


def _conflict_message(managers: dict[str, list[str]]) -> str:
    claims = (
        f"{name} manages {listed(sorted(fields))}" for name, fields in sorted(managers.items())
    )
    return f"{'; '.join(claims)}. To take over, run with --force-conflicts"


def _remove_leftovers(cluster: Cluster, step: Step, reply: Json) -> Json:
    """Remove the fields that have left Git but outlived the apply, and return the object.

    An apply removes only the fields that we alone own, and so not those of `kubectl apply`.
    """
    patch: Json = {}
    for path in step.removals:
        *parents, last = map(str, path)
        if lookup(reply, *parents, last) is not None:
            level = patch
            for key in parents:
                level = level.setdefault(key, {})
            level[last] = None
    if not patch:
        return reply
    patch.setdefault("metadata", {})["uid"] = reply["metadata"]["uid"]
    return cluster.merge_patch(target_of(step), patch)


def _delete_object(cluster: Cluster, step: Step) -> Written:
    uid = step.live.metadata.uid if step.live else ""
    try:
        reply = cluster.delete(target_of(step), uid)
    except (NotFoundError, ConflictError):
        return Written(step, None)  # gone already, and what may have its name now isn't ours
    live = object_in(reply)
    held = live if live and live.metadata.deletion_timestamp else None
    return Written(step, held, Synced(step.ref, "deleted"))
