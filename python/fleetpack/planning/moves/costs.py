"""Tells the packer what emptying each node is worth, in one unit for all pools."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from math import gcd

from fleetpack.fleet.fleet import Fleet
from fleetpack.planning.moves.candidates import Pool

_PRICE_STEPS = 10**9  # of the dearest node's price


def node_costs(
    fleet: Fleet, pools: Sequence[Pool], prices: Mapping[str, Decimal]
) -> dict[Pool, dict[int, int]]:
    """Return a small whole number for each node of each pool, in proportion to its price.

    Pools may compete for room, so they need a common unit. In a pool without prices, each GPU
    counts as the mean GPU of the pools that have them, or as 1 if none has.
    """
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
    return {
        pool: {n: steps[n] if found else per_gpu * fleet.nodes[n].gpus for n in pool.nodes}
        for pool, found in zip(pools, priced, strict=True)
    }


def _prices(fleet: Fleet, pool: Pool, prices: Mapping[str, Decimal]) -> dict[int, Decimal]:
    """Return the price of each of the pool's nodes, or none at all unless every node has one."""
    found = {node: prices[fleet.names[node]] for node in pool.nodes if fleet.names[node] in prices}
    usable = all(price.is_finite() and price >= 0 for price in found.values())
    return found if len(found) == len(pool.nodes) and usable and any(found.values()) else {}
