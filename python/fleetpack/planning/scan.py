"""What could be freed in a cluster: the plan of the proposed policies, and what lies beyond it."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from fleetpack.fleet.fleet import Fleet
from fleetpack.gpus.demand import to_milli
from fleetpack.model.consolidations import (
    BlockerGroup,
    Consolidation,
    Impact,
    by_gain,
    whole_impact,
)
from fleetpack.model.desired import Desired
from fleetpack.model.scan import Resident, Scan, ScannedPool
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.capacity import count_capacity
from fleetpack.planning.moves.blocker_groups import rank_blockers
from fleetpack.planning.moves.planner import decide
from fleetpack.planning.planner import PassPlan, plan_pass
from fleetpack.planning.pools import FoundPool
from fleetpack.planning.settings import PlanSettings

DOWNTIME = ("downtime", "allow")
_RANKING_WORK = 5000  # nodes packed in all: more than a plan spends, as the ranking is the point
_DOWNTIME_WORK = 150  # nodes; more get a shorter search, which may find less than `plan` would


def scan(pools: Sequence[FoundPool], desired: Desired, fleet: Fleet, effort: float) -> Scan:
    """`desired` holds the policies that are proposed for `pools`."""
    snapshot = fleet.snapshot
    planned = plan_pass(desired, snapshot, PlanSettings(effort=effort))
    plan, holds = planned.plan, _holds(planned, snapshot)
    safe = whole_impact(plan.consolidations)
    bolder = whole_impact(_with_downtime(planned, holds, fleet, effort))
    return Scan(
        **structs.asdict(structs.replace(plan, holds=_ranked(holds, safe, bolder))),
        pools=tuple(map(_described, pools)),
        capacity=count_capacity(plan.consolidations, pools, fleet, planned.prices),
        without_downtime=safe,
        with_downtime=bolder,
    )


def _holds(planned: PassPlan, snapshot: Snapshot) -> Sequence[BlockerGroup]:
    """Estimating a hold's gain takes packing again, which downtime's doesn't need."""
    plans, rules = planned.plan.consolidations, list(planned.rules.values())
    counted = rank_blockers(plans, rules, snapshot, work=0)
    if all(DOWNTIME in hold.options.values() for hold in counted if hold.nodes_held_alone):
        return counted
    return rank_blockers(plans, rules, snapshot, prices=planned.prices, work=_RANKING_WORK)


def _with_downtime(
    planned: PassPlan, holds: Sequence[BlockerGroup], fleet: Fleet, effort: float
) -> list[Consolidation]:
    """Only the pools in which downtime is all that holds some node are packed again."""
    causes = {hold.cause for hold in holds if DOWNTIME in hold.options.values()}
    pools = {pool.policy: pool for pool in planned.plan.consolidations}
    allowing = [
        replace(planned.rules[name], downtime="allow")
        for name, pool in pools.items()
        if any(kept.blockers and {b.cause for b in kept.blockers} <= causes for kept in pool.kept)
    ]
    nodes = sum(len(pools[rules.policy].nodes) for rules in allowing)
    share = min(_DOWNTIME_WORK / max(nodes, 1), 1)
    for policy, explainer in decide(fleet, allowing, planned.prices, effort * share).items():
        pool = explainer.explain(policy)
        if pool.gpus_freed > pools[pool.policy].gpus_freed:
            pools[pool.policy] = pool
    return list(pools.values())


def _ranked(
    holds: Sequence[BlockerGroup], safe: Impact, bolder: Impact
) -> tuple[BlockerGroup, ...]:
    """What downtime gains has been planned, which beats the ranking's estimate."""
    nodes, gpus = max(bolder.nodes - safe.nodes, 0), bolder.gpus - safe.gpus
    exact = [
        structs.replace(hold, nodes_freed=nodes, gpus_freed=gpus)
        if DOWNTIME in hold.options.values()
        else hold
        for hold in holds
    ]
    return tuple(by_gain(exact))


def _described(pool: FoundPool) -> ScannedPool:
    pods = {
        node.node.name: tuple(
            Resident(
                info.pod.key, to_milli(info.piece * info.footprint.gpu.count), info.pod.workload
            )
            for info in node.pod_infos
        )
        for node in pool.nodes
    }
    return ScannedPool(
        policy=pool.name,
        models=tuple(pool.models),
        instance_types=tuple(pool.instance_types),
        sharing=tuple(pool.sharing),
        pods=pods,
    )
