"""What emptying each node is worth, in one unit for all pools: they may compete for room."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from math import gcd

from fleetpack.fleet.fleet import Fleet
from fleetpack.planning.moves.candidates import Survey

_PRICE_STEPS = 10**9  # of the dearest node's price


def node_costs(
    fleet: Fleet, pools: Sequence[Survey], prices: Mapping[str, Decimal]
) -> list[dict[int, int]]:
    """Small whole numbers, for each pool and node. Without prices, a GPU costs the fleet's mean."""
    priced = [_prices(fleet, pool, prices) for pool in pools]
    known = {node: price for found in priced for node, price in found.items()}
    steps, per_gpu = {}, 1
    if known:
        scale = _PRICE_STEPS / Decimal(10) ** (max(known.values()).adjusted() + 1)
        steps = {node: round(price * scale) for node, price in known.items()}
        unit = gcd(*steps.values())
        steps = {node: count // unit for node, count in steps.items()}
        gpus = sum(fleet.nodes[node].gpus for node in steps)
        if not all(priced) and gpus:
            # Finer steps, or a mean below one would round to nothing.
            fineness = -(-100 * gpus // sum(steps.values()))
            steps = {node: count * fineness for node, count in steps.items()}
            per_gpu = min(sum(steps.values()) // gpus, _PRICE_STEPS)
    return [
        {node: steps[node] if found else per_gpu * fleet.nodes[node].gpus for node in pool.nodes}
        for pool, found in zip(pools, priced, strict=True)
    ]


def _prices(fleet: Fleet, pool: Survey, prices: Mapping[str, Decimal]) -> dict[int, Decimal]:
    """Empty unless all the pool's nodes have one."""
    found = {node: prices[fleet.names[node]] for node in pool.nodes if fleet.names[node] in prices}
    usable = all(price.is_finite() and price >= 0 for price in found.values())
    return found if len(found) == len(pool.nodes) and usable and any(found.values()) else {}
