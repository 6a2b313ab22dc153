"""Makes the plan of a pass from the manifests, a snapshot and Palette's hosts.

The plan has three parts, made in this order: what to apply and prune, which pods to move, and which
statuses to write. Nothing here does I/O or reads a clock, so the same input gives the same plan.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from decimal import Decimal

from msgspec import structs

from fleetpack.kinds.base import StatusInputs
from fleetpack.kinds.registry import KINDS
from fleetpack.model.capacity_types import capacity_type
from fleetpack.model.consolidations import BlockerGroup, Consolidation
from fleetpack.model.desired import Desired
from fleetpack.model.edge_hosts import HostListing
from fleetpack.model.nodes import Node
from fleetpack.model.plan import Plan
from fleetpack.model.resources import Ref
from fleetpack.model.rules import PoolRules, with_overlaps
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.moves.blocker_groups import rank_blockers
from fleetpack.planning.ownership import written_by_us
from fleetpack.planning.policies import PlannedMoves, overlaps, plan_moves
from fleetpack.planning.settings import PlanSettings
from fleetpack.planning.status import plan_finalizer, plan_status, status_writer
from fleetpack.planning.steps import Step, subject_as_it_stands, subject_of
from fleetpack.planning.sync import is_ours, plan_apply, plan_departure, prune_brake
from fleetpack.support.problems import Finding

log = logging.getLogger(__name__)

_DEFAULTS = PlanSettings()


@dataclass(frozen=True)
class PassPlan:
    """A plan, with what a pass needs to carry it out."""

    plan: Plan
    steps: Sequence[Step]
    rules: Mapping[str, PoolRules]  # of every policy in Git
    prices: Mapping[str, Decimal]
    moves: PlannedMoves

    @property
    def may_evict(self) -> frozenset[str]:
        return self.moves.may_evict

    @property
    def rested(self) -> frozenset[str]:
        return self.moves.rested


def make_plan(
    desired: Desired,
    snapshot: Snapshot,
    settings: PlanSettings = _DEFAULTS,
    hosts: Mapping[Ref, HostListing] = {},
) -> Plan:
    """Return a plan for people to read, which also says what lifting each blocker would free."""
    planned = plan_pass(desired, snapshot, settings, hosts)
    return structs.replace(planned.plan, holds=blocker_groups(planned, snapshot))


def blocker_groups(planned: PassPlan, snapshot: Snapshot) -> tuple[BlockerGroup, ...]:
    """Return the plan's blockers by cause, the costliest first. This packs the fleet again."""
    pools = list(planned.rules.values())
    return tuple(rank_blockers(planned.plan.consolidations, pools, snapshot, prices=planned.prices))


def plan_pass(
    desired: Desired,
    snapshot: Snapshot,
    settings: PlanSettings = _DEFAULTS,
    hosts: Mapping[Ref, HostListing] = {},
    earlier: PassPlan | None = None,
) -> PassPlan:
    """Return the plan that a pass would follow.

    `earlier` saves packing again. The caller passes it only if it was made for the same nodes and
    pods.
    """
    inputs = StatusInputs(
        snapshot=snapshot, desired=desired, hosts=hosts, gpu_models=settings.gpu_models
    )
    steps = pair_up(desired, snapshot)
    plan_sync(steps, inputs, settings)

    pools, prices = pools_and_prices(steps, snapshot.nodes)
    moves = plan_moves(pools, prices, inputs, settings, earlier.moves if earlier else None)
    consolidations = moves.consolidations
    if settings.warn_of_overlaps:
        _warn_of_overlaps(pools, consolidations)

    inputs = replace(inputs, consolidations={entry.policy: entry for entry in consolidations})
    plan_statuses(steps, inputs, settings)
    plan = Plan(
        time=snapshot.time,
        objects=tuple(step.object_plan() for step in steps),
        consolidations=consolidations,
        problems=(*desired.problems, *(found for step in steps for found in step.problems())),
        prune_brake=prune_brake(steps, inputs),
        skipped=dict(desired.skipped),
    )
    return PassPlan(plan, steps, {rules.policy: rules for rules, _ in pools}, prices, moves)


def pair_up(desired: Desired, snapshot: Snapshot) -> list[Step]:
    """Return a step for each manifest, and for each object that has left Git but is still ours."""
    entries = snapshot.inventory.entries if snapshot.inventory else ()
    inventory = {entry.ref: entry for entry in entries}
    steps = []
    for kind in KINDS:
        definition = snapshot.definitions.get(kind.resource.key)
        objects = {live.ref: live for live in snapshot.objects(kind.resource)}
        manifests = {m.ref: m for m in desired.manifests if m.ref.kind == kind.resource.kind}
        for ref in sorted(manifests.keys() | objects.keys()):
            live, manifest = objects.get(ref), manifests.get(ref)
            step = Step(kind=kind, ref=ref, definition=definition, live=live, manifest=manifest)
            if manifest:
                step.subject = subject_of(kind, manifest, live)
            elif live and (
                (ref in inventory and is_ours(inventory[ref], live)) or _awaits_release(step)
            ):
                step.subject = subject_as_it_stands(kind, live)
            else:
                continue
            steps.append(step)
    return steps


def _awaits_release(step: Step) -> bool:
    """Return whether the object is being deleted, by anyone, and waits for a finalizer of ours."""
    live = step.live
    return (
        live is not None
        and live.metadata.deletion_timestamp is not None
        and step.kind.finalizer in live.metadata.finalizers
        and written_by_us(live, "Update")
    )


def pools_and_prices(
    steps: Sequence[Step], nodes: Sequence[Node] = ()
) -> tuple[list[tuple[PoolRules, Step]], dict[str, Decimal]]:
    """Return the rules of each policy in Git, and what emptying each node saves in an hour.

    A policy that has left Git evicts nothing more. A GPUNode's own price wins over a policy's,
    and the first policy's over a later one's. A prepaid node is paid for even when it is empty.
    """
    pools, prices = [], {}
    for step in steps:
        if step.manifest is None or step.subject is None or step.subject.deleting:
            continue
        if rules := step.kind.pool_rules(step.subject):
            pools.append((rules, step))
        if (price := step.kind.node_price(step.subject)) is not None:
            prices[step.ref.name] = price
    for rules, _ in pools:
        for node in nodes if rules.cost_per_hour else ():
            if (price := rules.price_of(node)) is not None:
                prices.setdefault(node.name, price)
    for node in nodes if prices else ():
        if capacity_type(node.metadata.labels) == "prepaid":
            prices[node.name] = Decimal(0)
    told = with_overlaps([rules for rules, _ in pools], nodes)
    return [(rules, step) for rules, (_, step) in zip(told, pools, strict=True)], prices


def plan_sync(steps: Sequence[Step], inputs: StatusInputs, settings: PlanSettings) -> None:
    """Decide for each step whether to create, update, delete or keep its object."""
    for step in steps:
        step.status_writer = status_writer(step, settings)
        with _isolated(step, "compare it with the cluster") as failure:
            if step.manifest and step.subject:
                plan_apply(step, step.manifest, step.subject, inputs, settings)
            elif step.live:
                plan_departure(step, step.live, inputs, settings)
        if failure:
            step.action, step.message = "refuse", failure[0].message


def _warn_of_overlaps(
    pools: Sequence[tuple[PoolRules, Step]], consolidations: Sequence[Consolidation]
) -> None:
    """Add a warning to each policy that selects some of an earlier policy's nodes."""
    steps = {rules.policy: step for rules, step in pools}
    for overlap in overlaps(consolidations):
        steps[overlap.second].findings.append(overlap.warning)


def plan_statuses(steps: Sequence[Step], inputs: StatusInputs, settings: PlanSettings) -> None:
    """Work out each object's status and finalizers, once the moves are known."""
    for step in steps:
        with _isolated(step, "compute its status"):
            if step.subject:
                plan_status(step, step.subject, inputs, settings)
            if step.live:
                plan_finalizer(step, step.live, inputs)


@contextmanager
def _isolated(step: Step, task: str) -> Iterator[list[Finding]]:
    """Turn an error in one object's planning into a finding, so that the others go on.

    Other programs write what the kinds read, so any object may be odd.
    """
    failure: list[Finding] = []
    try:
        yield failure
    except Exception as error:
        log.debug("%s: cannot %s", step.ref, task, exc_info=True)
        failure.append(Finding((), f"cannot {task}: {type(error).__name__}: {error}"))
        step.findings += failure
