"""Plans the swaps whose cheaper nodes have still to be asked for.

They are for the nodes that could be drained, if only there were room. Such a drain names no real
destination, and a pass carries it out by creating a placeholder. Once that has a node, the goal
`replace` takes the old node through the stages like any other.
"""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from msgspec.structs import replace

from fleetpack.fleet.fleet import Fleet
from fleetpack.model.consolidations import (
    Consolidation,
    Drain,
    Obstacle,
    OpenedNode,
    Room,
    impact_of,
)
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.planning.moves.candidates import Candidates, Pool
from fleetpack.planning.moves.card_use import Role
from fleetpack.rules.goals import REPLACE
from fleetpack.rules.growth import why_pool_grows
from fleetpack.rules.headroom import Headroom
from fleetpack.rules.limits import outside_window
from fleetpack.rules.swaps import cheaper_node, placeholder_of
from fleetpack.support.times import timestamp


def with_swaps(plan: Consolidation, candidates: Candidates, wait: Obstacle | None) -> Consolidation:
    """Return the policy's plan with its swaps. With a `wait`, the next pass asks for no node."""
    pool = next(pool for pool in candidates.pools if pool.rules.policy == plan.policy)
    if not (pool.rules.replace_nodes and (swaps := _swaps(plan, candidates, pool, wait))):
        return plan
    now = [swap for swap in swaps if not swap.waits_for]
    roles: dict[str, Role] = {swap.node: "later" if swap.waits_for else "drain" for swap in swaps}
    nodes = tuple(
        replace(node, role=roles[node.node], after=(0,) * len(node.after))
        if node.node in roles
        else node
        for node in plan.nodes
    )
    freed, bound = impact_of(swaps).gpus, plan.gpus_freed_bound
    if now:
        message = f"asking for {now[0].opens[0].node}, to replace {now[0].node}"
        plan = replace(plan, reason=str(Reason.CONSOLIDATING), message=message)
    elif not (plan.drains or plan.later or plan.rooms):
        reason = wait.reason if wait else Reason.WAITING
        plan = replace(plan, reason=str(reason), message=swaps[0].waits_for)
    return replace(
        plan,
        drains=(*plan.drains, *now),
        later=(*plan.later, *swaps[len(now) :]),
        kept=tuple(kept for kept in plan.kept if kept.node not in roles),
        nodes=nodes,
        gpus_freed=plan.gpus_freed + freed,
        gpus_freed_bound=None if bound is None else bound + freed,
        stranded_milli_after=max(plan.stranded_milli_after - 1000 * freed, 0),
    )


def without_room(plan: Consolidation) -> list[str]:
    """Return the nodes that stay only because their pods fit nowhere, and that take no pod."""
    steps: list[Drain | Room] = [*plan.drains, *plan.later, *plan.rooms]
    receiving = {move.to for step in steps for move in step.moves}
    return [k.node for k in plan.kept if k.reason == Reason.NO_ROOM and k.node not in receiving]


def _swaps(
    plan: Consolidation, candidates: Candidates, pool: Pool, wait: Obstacle | None
) -> list[Drain]:
    """Return the swaps, the largest saving first. Only the first may have no `waits_for`."""
    fleet, rules = candidates.fleet, pool.rules
    headroom, swaps = Headroom(fleet), list[Drain]()
    for drain in (*plan.drains, *plan.later):
        headroom.take(drain, rules)
    why = wait.message if wait else _why_not_now(fleet, rules, plan)
    for swap in sorted(_possible(candidates, pool, without_room(plan)), key=_saving, reverse=True):
        if headroom.refusal(swap, rules) is None:
            headroom.take(swap, rules)
            swaps.append(replace(swap, waits_for=why))
            why = why or "One node is replaced at a time."
    return swaps


def _possible(candidates: Candidates, pool: Pool, names: Sequence[str]) -> Iterator[Drain]:
    fleet = candidates.fleet
    for name in names:
        index = fleet.index[name]
        source = candidates.sources.get(index)
        if source is None or source.pool is not pool or index in candidates.claims:
            continue
        if source.checks_fit and (offer := cheaper_node(fleet, index, pool.rules)):
            new = f"a new {' or '.join(offer.swap.instance_types)}"
            yield Drain(
                name,
                tuple(source.inspection.move(info, new, 0) for info in source.inspection.pod_infos),
                fleet.nodes[index].gpus,
                f"{pool.rules.price_of(fleet.nodes[index].node):f}",
                REPLACE.name,
                opens=(OpenedNode(new, offer.gpus, f"{offer.price:f}"),),
                swap=offer.swap,
            )


def _saving(swap: Drain) -> Decimal:
    return Decimal(swap.cost_per_hour or 0) - Decimal(swap.opens[0].cost_per_hour or 0)


def _why_not_now(fleet: Fleet, rules: PoolRules, plan: Consolidation) -> str:
    snapshot = fleet.snapshot
    request = snapshot.history.swaps.get(rules.policy)
    if request and placeholder_of(snapshot, request):
        return f"A cheaper node for {request.node} has been asked for."
    if request and snapshot.time < request.next_try:
        return f"No node is asked for until {timestamp(request.next_try)}."
    if "steer" in snapshot.history.denied:
        return "The job may not create a placeholder: run `fleetpack install --allow steer`."
    if plan.drains or plan.rooms:
        return "Other drains go first, since they may leave room for its pods."
    wait = why_pool_grows(fleet, rules) or outside_window(rules, snapshot.time)
    return wait.message if wait else ""
