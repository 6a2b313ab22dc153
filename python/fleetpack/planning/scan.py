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
    Kept,
    by_gain,
    whole_impact,
)
from fleetpack.model.desired import Desired
from fleetpack.model.reasons import Reason
from fleetpack.model.scan import Resident, Scan, ScannedPool
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.capacity import costly_nodes, count_capacity
from fleetpack.planning.moves.blocker_groups import rank_blockers
from fleetpack.planning.moves.planner import decide
from fleetpack.planning.planner import PassPlan, plan_pass
from fleetpack.planning.pools import FoundPool
from fleetpack.planning.settings import PlanSettings
from fleetpack.rules.consent import ALLOW_DOWNTIME

_RANKING_WORK = 5000  # nodes packed in all: more than a plan spends, as the ranking is the point
_DOWNTIME_WORK = 150  # nodes; more get a shorter search, which may find less than `plan` would


def scan(pools: Sequence[FoundPool], desired: Desired, fleet: Fleet, effort: float) -> Scan:
    """Plan the proposed policies, which `desired` holds, and work out what consent would add."""
    snapshot = fleet.snapshot
    planned = plan_pass(desired, snapshot, PlanSettings(effort=effort))
    plan, groups = planned.plan, _blocker_groups(planned, snapshot)
    safe = whole_impact(plan.consolidations)
    bolder = whole_impact(_with_downtime(planned, groups, fleet, effort))
    capacity = count_capacity(plan.consolidations, pools, fleet, planned.prices)
    return Scan(
        **structs.asdict(structs.replace(plan, holds=_ranked(groups, safe, bolder))),
        pools=tuple(map(_described, pools)),
        capacity=capacity,
        costly_nodes=costly_nodes(planned, capacity, fleet),
        without_downtime=safe,
        with_downtime=bolder,
    )


def _blocker_groups(planned: PassPlan, snapshot: Snapshot) -> Sequence[BlockerGroup]:
    """Return the plan's blockers by cause, with an estimate of what lifting each would free.

    An estimate takes packing again. The gain of allowing downtime is planned anyway, so nothing
    is estimated where only downtime keeps nodes.
    """
    plans, rules = planned.plan.consolidations, list(planned.rules.values())
    counted = rank_blockers(plans, rules, snapshot, work=0)
    if all(_needs_downtime(group) for group in counted if group.nodes_held_alone):
        return counted
    return rank_blockers(plans, rules, snapshot, prices=planned.prices, work=_RANKING_WORK)


def _needs_downtime(group: BlockerGroup) -> bool:
    return ALLOW_DOWNTIME in group.options.values()


def _with_downtime(
    planned: PassPlan, groups: Sequence[BlockerGroup], fleet: Fleet, effort: float
) -> list[Consolidation]:
    """Return the pools' plans under `downtime: allow`, packing again only those that may gain.

    A node without room may gain too, since that consent lets replicas gather and go to spot nodes.
    """
    causes = {group.cause for group in groups if _needs_downtime(group)}

    def may_go(kept: Kept) -> bool:
        lifted = (each.cause in causes or each.reason == Reason.NO_ROOM for each in kept.blockers)
        return bool(kept.blockers) and all(lifted)

    pools = {pool.policy: pool for pool in planned.plan.consolidations}
    allowing = [
        replace(planned.rules[name], downtime="allow")
        for name, pool in pools.items()
        if any(map(may_go, pool.kept))
    ]
    nodes = sum(len(pools[rules.policy].nodes) for rules in allowing)
    share = min(_DOWNTIME_WORK / max(nodes, 1), 1)
    for policy, explainer in decide(fleet, allowing, planned.prices, effort * share).items():
        pool = explainer.explain(policy)
        if pool.gpus_freed > pools[pool.policy].gpus_freed:
            pools[pool.policy] = pool
    return list(pools.values())


def _ranked(
    groups: Sequence[BlockerGroup], safe: Impact, bolder: Impact
) -> tuple[BlockerGroup, ...]:
    """Return the groups by gain, with all that `downtime: allow` lifts as one group.

    They share one remedy, and its gain has been planned, which beats an estimate for each.
    """
    lifted = [group for group in groups if _needs_downtime(group)]
    others = [group for group in groups if not _needs_downtime(group)]
    if not lifted:
        return tuple(by_gain(others))
    first = lifted[0]
    together = structs.replace(
        first,
        title=first.title if len(lifted) == 1 else "; ".join(group.cause for group in lifted),
        nodes=tuple(sorted({node for group in lifted for node in group.nodes})),
        nodes_held_alone=sum(group.nodes_held_alone for group in lifted),
        nodes_freed=max(bolder.nodes - safe.nodes, 0),
        gpus_freed=bolder.gpus - safe.gpus,
        options={policy: ALLOW_DOWNTIME for group in lifted for policy in group.options},
    )
    return tuple(by_gain([together, *others]))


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
