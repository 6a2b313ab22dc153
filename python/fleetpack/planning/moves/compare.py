"""Plans one snapshot with each of the three strategies, so that people can compare them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import get_args

from fleetpack.fleet.fleet import Fleet
from fleetpack.model.consolidations import Comparison, StrategyScore, impact_of
from fleetpack.model.rules import PoolRules, Strategy
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.moves.planner import decide


def compare(
    pools: Sequence[PoolRules],
    snapshot: Snapshot,
    *,
    prices: Mapping[str, Decimal] = {},
    effort: float = 1.0,
) -> list[Comparison]:
    """Return each pool's score if all pools used `gpu-only`, `first-fit` or `optimal`.

    The policies' other options stay as they are, `ownerless-pods` included.
    """
    fleet = Fleet(snapshot)
    by_strategy = [
        _scores(fleet, [replace(rules, strategy=strategy) for rules in pools], prices, effort)
        for strategy in get_args(Strategy)
    ]
    return [
        Comparison(rules.policy, rules.strategy, tuple(scores))
        for rules, *scores in zip(pools, *by_strategy, strict=True)
    ]


def _scores(
    fleet: Fleet, pools: Sequence[PoolRules], prices: Mapping[str, Decimal], effort: float
) -> list[StrategyScore]:
    """Return the score of each pool's whole plan, under the rules as they are given."""
    scores = []
    for policy, explainer in decide(fleet, pools, prices, effort).items():
        plan = explainer.explain(policy)
        drains = (*plan.drains, *plan.later)
        stranded = [len(drain.strands) for drain in drains]
        impact = impact_of(drains)
        priced = impact.priced_nodes == impact.nodes > 0
        scores.append(
            StrategyScore(
                strategy=plan.strategy,
                nodes=impact.nodes,
                gpus=plan.gpus_freed,
                evictions=sum(len(drain.moves) for drain in drains),
                stranding_drains=sum(map(bool, stranded)),
                stranded_pods=sum(stranded),
                gpus_bound=plan.gpus_freed_bound,
                cost_per_hour=f"{impact.savings_per_day / 24:f}" if priced else None,
            )
        )
    return scores
