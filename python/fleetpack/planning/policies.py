"""Which policies may start drains now, and what they start.

Messages give deadlines, so that waiting changes no status.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from itertools import combinations
from typing import NamedTuple

from msgspec.structs import replace

from fleetpack.kinds.base import StatusInputs
from fleetpack.model.consolidations import Consolidation, Drain
from fleetpack.model.history import Stranded
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.moves.evacuations import what_stays
from fleetpack.planning.moves.planner import consolidate
from fleetpack.planning.settings import PlanSettings
from fleetpack.planning.steps import Step
from fleetpack.planning.vendors import unclaimed
from fleetpack.rules.backlog import must_publish_first
from fleetpack.rules.limits import outside_window
from fleetpack.rules.recovery import busy_nodes, stranded
from fleetpack.support.problems import Finding
from fleetpack.support.times import timestamp
from fleetpack.support.wording import listed

SELECTOR = ("spec", "nodeSelector")


_SAID_WITHOUT_A_PLAN = (
    Reason.REPLACEMENT_PENDING,
    Reason.REPLACEMENT_NOT_READY,
    Reason.CONSOLIDATING,
)


class Wait(NamedTuple):
    reason: Reason
    message: str


@dataclass(frozen=True)
class PlannedMoves:
    consolidations: tuple[Consolidation, ...]
    may_evict: frozenset[str]  # the policies that are in force, and ours to act on
    rested: frozenset[str]  # those that kept their last finding
    rehearsed: frozenset[str]  # those that could start drains when `packing` was made
    packing: Sequence[Consolidation]  # before any policy was held back


def plan_moves(
    pools: Sequence[tuple[PoolRules, Step]],
    prices: Mapping[str, Decimal],
    inputs: StatusInputs,
    settings: PlanSettings,
    earlier: PlannedMoves | None = None,
) -> PlannedMoves:
    """`earlier` saves packing again, where it was made for the same nodes and pods."""
    snapshot, policies = inputs.snapshot, [rules.policy for rules, _ in pools]
    barred = {
        r.policy: why for r, step in pools if (why := _disqualification(step, inputs, settings))
    }
    rested = {
        rules.policy: rest.finding
        for rules, step in pools
        if (rest := settings.resting.get(rules.policy)) and rest.covers(step)
        if rules.policy not in barred
    }
    may_evict = frozenset(policies).difference(barred)
    acting = [rules for rules, _ in pools if rules.policy in may_evict]
    holds = barred | (_waits(acting, snapshot, settings) if settings.timing else {})
    free = may_evict.difference(holds, rested)
    if earlier and _still_stands(earlier, policies, may_evict, free):
        packing, free = earlier.packing, earlier.rehearsed
    elif len(rested) == len(policies):
        packing = list(rested.values())
    else:
        packing = consolidate(
            [rules for rules, _ in pools],
            snapshot,
            prices=prices,
            effort=settings.effort,
            barred=barred,
            held=may_evict - free,
            max_evictions=settings.max_evictions,
        )
    plans = (rested.get(plan.policy) or _held(plan, holds.get(plan.policy)) for plan in packing)
    return PlannedMoves(tuple(plans), may_evict, frozenset(rested), free, packing)


def until_next_run(consolidation: Consolidation, due: datetime) -> Consolidation:
    """What a policy says between two runs on its timer."""
    starts = consolidation.drains or consolidation.rooms
    return _held(consolidation, _waiting(due)) if starts else consolidation


def _still_stands(
    earlier: PlannedMoves, policies: list[str], may_evict: frozenset[str], free: frozenset[str]
) -> bool:
    same = [plan.policy for plan in earlier.packing] == policies
    return same and earlier.may_evict == may_evict and free <= earlier.rehearsed


def _disqualification(step: Step, inputs: StatusInputs, settings: PlanSettings) -> Wait | None:
    """Why a policy may evict nothing at all, not even to finish a drain."""
    if inputs.desired.errors:
        return Wait(Reason.INVALID_MANIFESTS, "Nothing is evicted while any manifest is invalid.")
    if step.status_writer:
        return Wait(
            Reason.REPORT_ONLY,
            f"{step.status_writer} writes this policy's status, so it is evicting too. "
            f"Stop it, then pass --own-status {step.ref.kind}.",
        )
    if step.action == "refuse" or (settings.applied and step.action != "unchanged"):
        return Wait(Reason.NOT_APPLIED, "The policy in the cluster differs from the one in Git.")
    if settings.applied and step.foreign:
        fields = listed([change.field for change in step.foreign])
        return Wait(
            Reason.NOT_APPLIED,
            f"The policy in the cluster sets {fields}, which Git leaves out. "
            "State it in Git, or remove it from the cluster.",
        )
    if not settings.evict:
        return Wait(Reason.EVICTIONS_DISABLED, "fleetpack runs with --no-evict.")
    return None


def _waits(
    pools: Sequence[PoolRules], snapshot: Snapshot, settings: PlanSettings
) -> dict[str, Wait]:
    if unrecovered := stranded(snapshot):
        return dict.fromkeys((rules.policy for rules in pools), _until_recovered(unrecovered[0]))
    if must_publish_first(snapshot.history):
        message = "No drain starts until the earlier ones have been published to the report branch."
        return {rules.policy: Wait(Reason.REPORT_PENDING, message) for rules in pools}
    found = {rules.policy: next(_own_waits(rules, snapshot, settings), None) for rules in pools}
    return {policy: why for policy, why in found.items() if why}


def _until_recovered(entry: Stranded) -> Wait:
    held = f"Nothing is evicted while {entry.pod} of {entry.workload}"
    if entry.node is None:
        return Wait(Reason.REPLACEMENT_PENDING, f"{held} has no node: {entry.message}")
    advice = "Repair or remove the workload, or run `fleetpack resume`."
    return Wait(Reason.REPLACEMENT_NOT_READY, f"{held} fails: {entry.message}. {advice}")


def _own_waits(rules: PoolRules, snapshot: Snapshot, settings: PlanSettings) -> Iterator[Wait]:
    now, pause = snapshot.time, snapshot.pause
    if draining := busy_nodes(snapshot, rules):
        yield Wait(Reason.CONSOLIDATING, f"Still draining {listed(draining)}.")
    if pause and pause.active(now):
        yield Wait(Reason.PAUSED, str(pause))
    if closed := outside_window(rules, now):
        yield Wait(Reason.OUTSIDE_WINDOW, closed.message)
    last = snapshot.history.last_drains.get(rules.policy)
    if last and now < (due := last.time + rules.requeue_after):
        yield _waiting(due)
    if why := unclaimed(rules.policy, snapshot, settings):
        yield Wait(Reason.NEW_POLICY, why)


def _waiting(due: datetime) -> Wait:
    return Wait(Reason.WAITING, f"The next drain may start at {timestamp(due)} (requeueAfter).")


def _held(plan: Consolidation, why: Wait | None) -> Consolidation:
    whole_plan = plan.drains + plan.later
    due = plan.rooms or any(pod.reason == Reason.HELD for pod in plan.waiting)
    if why is None or not (whole_plan or due or why.reason in _SAID_WITHOUT_A_PLAN):
        return plan
    held = (
        replace(pod, reason=why.reason.value, message=why.message)
        if pod.reason == Reason.HELD
        else pod
        for pod in plan.waiting
    )
    incomplete = what_stays(plan.kept)
    return replace(
        plan,
        reason=why.reason.value,
        message=f"{why.message} In the evacuation, {incomplete}." if incomplete else why.message,
        drains=(),
        rooms=(),
        waiting=(*(room.postponed(*why) for room in plan.rooms), *held),
        later=tuple(_postponed(drain, why.message) for drain in whole_plan),
        nodes=tuple(replace(n, role="later") if n.role == "drain" else n for n in plan.nodes),
    )


def _postponed(drain: Drain, why: str) -> Drain:
    moves = tuple(move.unrehearsed() for move in drain.moves)
    return replace(drain, moves=moves, waits_for=why)


class Overlap(NamedTuple):
    first: str  # by name
    second: str
    nodes: list[str]

    @property
    def warning(self) -> Finding:
        """For the second policy. It names no node, since a warning that changes is published."""
        message = f"it overlaps that of {self.first}, so either may drain the nodes that they share"
        return Finding(SELECTOR, message, "warning")


def overlaps(consolidations: Iterable[Consolidation]) -> Iterator[Overlap]:
    pools = {pool.policy: {usage.node for usage in pool.nodes} for pool in consolidations}
    for first, second in combinations(sorted(pools), 2):
        if shared := pools[first] & pools[second]:
            yield Overlap(first, second, sorted(shared))
