"""Plans the swaps whose cheaper nodes have still to be asked for.

They are for the nodes that could be drained, if only there were room. Such a drain names no real
destination, and a pass carries it out by creating a placeholder. Once that has a node, the goal
`replace` takes the old node through the stages like any other.
"""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal

from msgspec.structs import replace

from fleetpack.fleet.fleet import Fleet
from fleetpack.model.consolidations import (
    Drain,
    Kept,
    Obstacle,
    OpenedNode,
    Room,
)
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.planning.moves.candidates import Candidates, Pool
from fleetpack.rules.goals import REPLACE
from fleetpack.rules.growth import why_pool_grows
from fleetpack.rules.headroom import Headroom
from fleetpack.rules.limits import outside_window
from fleetpack.rules.swaps import cheaper_node, placeholder_of
from fleetpack.support.times import timestamp


def without_room(kept: Iterable[Kept], steps: Iterable[Drain | Room]) -> list[str]:
    """Return the nodes that stay only because their pods fit nowhere, and that take no pod."""
    receiving = {move.to for step in steps for move in step.moves}
    return [k.node for k in kept if k.reason == Reason.NO_ROOM and k.node not in receiving]


def plan_swaps(
    candidates: Candidates,
    pool: Pool,
    nodes: Sequence[str],
    drains: Sequence[Drain],
    wait: Obstacle | None,
    *,
    is_busy: bool,
) -> list[Drain]:
    """Return the swaps of those `nodes`, the largest saving first, beside the policy's `drains`.

    The next pass asks for one node at most, so only the first swap may have no `waits_for`.
    `is_busy` says whether the next pass moves other pods for the policy.
    """
    fleet, rules = candidates.fleet, pool.rules
    headroom, swaps = Headroom(fleet), list[Drain]()
    for drain in drains:
        headroom.take(drain, rules)
    why = wait.message if wait else _why_not_now(fleet, rules, is_busy)
    for swap in sorted(_possible(candidates, pool, nodes), key=_saving, reverse=True):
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
        if source is None or source.pool is not pool or index in candidates.taken:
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


def _why_not_now(fleet: Fleet, rules: PoolRules, is_busy: bool) -> str:
    snapshot = fleet.snapshot
    request = snapshot.history.swaps.get(rules.policy)
    if request and placeholder_of(snapshot, request):
        return f"A cheaper node for {request.node} has been asked for."
    if request and snapshot.time < request.next_try:
        return f"No node is asked for until {timestamp(request.next_try)}."
    if "steer" in snapshot.history.denied:
        return "The job may not create a placeholder: run `fleetpack install --allow steer`."
    if is_busy:
        return "Other drains go first, since they may leave room for its pods."
    # A swap pays for two nodes at first, so it loses money if the pool soon shrinks further.
    last = snapshot.history.last_drains.get(rules.policy)
    if last and snapshot.time < (settled := last.time + rules.cooldown):
        return f"The pool has just shrunk, so no node is asked for until {timestamp(settled)}."
    wait = why_pool_grows(fleet, rules) or outside_window(rules, snapshot.time)
    return wait.message if wait else ""
