"""Decides which policies may start drains now, and has their moves planned.

A policy is barred if it may evict nothing at all, and waits if it only may not start a drain now.
Under `--watch` it also rests between two runs of its timer. Messages give deadlines rather than the
time that is left, so that waiting changes no status.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from itertools import combinations
from typing import NamedTuple

from fleetpack.fleet.fleet import Fleet
from fleetpack.kinds.base import StatusInputs
from fleetpack.model.consolidations import Consolidation, Obstacle
from fleetpack.model.history import Stranded
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.moves.explain import Explainer
from fleetpack.planning.moves.groups import PassLimits
from fleetpack.planning.moves.planner import decide
from fleetpack.planning.settings import PlanSettings
from fleetpack.planning.steps import Step
from fleetpack.planning.vendors import unclaimed
from fleetpack.rules.backlog import must_publish_first
from fleetpack.rules.limits import outside_window
from fleetpack.rules.recovery import busy_nodes, stranded
from fleetpack.rules.under_way import drains_under_way, may_start_beside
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
    """Why a policy starts no drain in this pass."""

    reason: Reason
    message: str


@dataclass(frozen=True)
class PlannedMoves:
    """Each policy's plan for a pass, and the decisions behind it, which a replan can use again."""

    consolidations: tuple[Consolidation, ...]
    may_evict: frozenset[str]  # the policies that are in force, and ours to act on
    rested: frozenset[str]  # those that kept their last finding
    rehearsed: frozenset[str]  # those that could start drains when the moves were decided
    decided: Mapping[str, Explainer]  # by policy; empty if every policy rested
    waits: Mapping[str, Wait]  # by policy, why it starts nothing

    def until_next_run(self, policy: str, due: datetime) -> Consolidation:
        """Return what a policy says between this run and the next one on its timer."""
        (plan,) = (plan for plan in self.consolidations if plan.policy == policy)
        starts = plan.drains or plan.rooms
        return _explain(self.decided[policy], policy, _waiting(due)) if starts else plan


def plan_moves(
    pools: Sequence[tuple[PoolRules, Step]],
    prices: Mapping[str, Decimal],
    inputs: StatusInputs,
    settings: PlanSettings,
    earlier: PlannedMoves | None = None,
) -> PlannedMoves:
    """Return the plan of each policy, with drains only for the policies that may start some now.

    `earlier` saves packing again. The caller passes it only for the same nodes and pods.
    """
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
    waits = barred | (_waits(acting, snapshot, settings) if settings.timing else {})
    free = may_evict.difference(waits, rested)
    decided: Mapping[str, Explainer] = {}
    explained: dict[str, Consolidation] = {}
    if earlier and _still_stands(earlier, policies, may_evict, free):
        decided, free = earlier.decided, earlier.rehearsed
        for plan in earlier.consolidations:
            is_same = earlier.waits.get(plan.policy) == waits.get(plan.policy)
            if is_same and plan.policy not in earlier.rested:
                explained[plan.policy] = plan
    elif len(rested) < len(policies):
        limits = PassLimits(may_evict - free, settings.max_evictions, settings.timing)
        everyone, effort = [rules for rules, _ in pools], settings.effort
        decided = decide(Fleet(snapshot), everyone, prices, effort, barred=barred, limits=limits)
    explained |= rested
    plans = tuple(explained.get(p) or _explain(decided[p], p, waits.get(p)) for p in policies)
    return PlannedMoves(plans, may_evict, frozenset(rested), free, decided, waits)


def _still_stands(
    earlier: PlannedMoves, policies: list[str], may_evict: frozenset[str], free: frozenset[str]
) -> bool:
    """Return whether earlier decisions cover the same policies, and all that are `free` to act."""
    same = list(earlier.decided) == policies and earlier.may_evict == may_evict
    return same and free <= earlier.rehearsed


def _explain(explainer: Explainer, policy: str, wait: Wait | None) -> Consolidation:
    if wait is None:
        return explainer.explain(policy)
    return explainer.explain(
        policy, Obstacle(wait.reason, wait.message), always=wait.reason in _SAID_WITHOUT_A_PLAN
    )


def _disqualification(step: Step, inputs: StatusInputs, settings: PlanSettings) -> Wait | None:
    """Return why a policy may evict nothing at all, not even to finish a drain."""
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
    """Return, by policy, why it starts no drain now. Some reasons stop every policy at once."""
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
    """Yield what makes this one policy wait, the most telling reason first."""
    now, pause = snapshot.time, snapshot.pause
    draining = busy_nodes(snapshot, rules)
    if draining and not _may_add_drains(draining, rules, snapshot):
        yield Wait(Reason.CONSOLIDATING, f"Still draining {listed(draining)}.")
    if pause and pause.active(now):
        yield Wait(Reason.PAUSED, str(pause))
    # The window of an overlapping policy delays only the drains of the nodes that it selects.
    if closed := outside_window(replace(rules, overlapping=()), now):
        yield Wait(Reason.OUTSIDE_WINDOW, closed.message)
    last = snapshot.history.last_drains.get(rules.policy)
    if last and not draining and now < (due := last.time + rules.requeue_after):
        yield _waiting(due)
    if why := unclaimed(rules.policy, snapshot, settings):
        yield Wait(Reason.NEW_POLICY, why)


def _may_add_drains(draining: Sequence[str], rules: PoolRules, snapshot: Snapshot) -> bool:
    """Return whether the policy may start drains beside those of the `draining` nodes.

    Their evictions keep coming, so `requeueAfter` counts from when the latest of them was planned.
    """
    journals = [each for each in drains_under_way(snapshot) if each.node in draining]
    if len(journals) < len(draining) or not may_start_beside(journals, snapshot, rules):
        return False
    latest = max(journal.planned or journal.started for journal in journals)
    return snapshot.time >= latest + rules.requeue_after


def _waiting(due: datetime) -> Wait:
    return Wait(Reason.WAITING, f"The next drain may start at {timestamp(due)} (requeueAfter).")


class Overlap(NamedTuple):
    """Two policies that select some of the same nodes."""

    first: str  # by name
    second: str
    nodes: list[str]

    @property
    def warning(self) -> Finding:
        """Return the warning for the second policy.

        The warning names no node, because a warning that changes is published again.
        """
        message = (
            f"it overlaps that of {self.first}; on the nodes that they share the protections of "
            "both hold"
        )
        return Finding(SELECTOR, message, "warning")


def overlaps(consolidations: Iterable[Consolidation]) -> Iterator[Overlap]:
    """Yield each pair of policies that select some of the same nodes."""
    pools = {pool.policy: {usage.node for usage in pool.nodes} for pool in consolidations}
    for first, second in combinations(sorted(pools), 2):
        if shared := pools[first] & pools[second]:
            yield Overlap(first, second, sorted(shared))
