"""Groups a plan's blockers by their cause, and estimates what lifting each cause would free."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple, get_args

from msgspec import structs

from fleetpack.fleet.fleet import Fleet
from fleetpack.model import resources
from fleetpack.model.consolidations import Blocker, BlockerGroup, Consolidation, Kept, by_gain
from fleetpack.model.rules import PoolRules, Sharing
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.moves.candidates import Candidates, MustStay
from fleetpack.planning.moves.pack import Packing
from fleetpack.planning.moves.stays import option_line, option_value
from fleetpack.rules.inspection import Inspector
from fleetpack.support.wording import counted

# Each figure takes packing the whole fleet again, so this many nodes are packed in all.
WORK = 1800
_EFFORT = 0.1
_MOST_NODES_TO_OPTIMISE = 200  # beyond that, first-fit stands in for optimal


class _Sighting(NamedTuple):
    """One blocker of one node, with the policy under which it was found."""

    rules: PoolRules
    kept: Kept
    blocker: Blocker


def rank_blockers(
    plans: Sequence[Consolidation],
    pools: Sequence[PoolRules],
    snapshot: Snapshot,
    *,
    prices: Mapping[str, Decimal] = {},
    work: int = WORK,
) -> list[BlockerGroup]:
    """Return the blockers of the `plans` that `pools` gave, grouped by cause, the costliest first.

    A group's gain is found by packing the fleet again without that cause. `work` bounds the nodes
    that are packed in all, and where it runs out the smaller groups get no figure.
    """
    by_policy = {rules.policy: rules for rules in pools}
    drained = {drain.node for plan in plans for drain in (*plan.drains, *plan.later)}
    sightings = defaultdict(list)
    for plan in plans:
        for kept in plan.kept:
            for blocker in kept.blockers:
                if blocker.cause and kept.node not in drained:
                    sightings[blocker.cause].append(
                        _Sighting(by_policy[plan.policy], kept, blocker)
                    )
    groups = [_tally(cause, seen, snapshot) for cause, seen in sightings.items()]
    groups.sort(key=lambda group: (-group.nodes_held_alone, -len(group.nodes), group.cause))

    trials = max(work // max(len(snapshot.nodes), 1) - 1, 0)
    if trials and groups and groups[0].nodes_held_alone:
        fleet = Fleet(snapshot)
        if len(fleet.names) > _MOST_NODES_TO_OPTIMISE:
            pools = [
                replace(r, strategy="first-fit") if r.strategy == "optimal" else r for r in pools
            ]
        before = _freed(fleet, pools, prices)
        for place, group in enumerate(groups[:trials]):
            if group.nodes_held_alone:
                lifted = [_lift(rules, group) for rules in pools]
                nodes, gpus = _freed(fleet, lifted, prices)
                gain = (max(nodes - before[0], 0), gpus - before[1]) if gpus > before[1] else (0, 0)
                groups[place] = structs.replace(group, nodes_freed=gain[0], gpus_freed=gain[1])
    return by_gain(groups)


def _tally(cause: str, seen: Sequence[_Sighting], snapshot: Snapshot) -> BlockerGroup:
    """Return the group of one cause's blockers, as yet without an estimate of its gain."""
    keys = {blocker.pod.partition("/") for _, _, blocker in seen if blocker.pod}
    pods = (snapshot.find(resources.PODS, name, namespace) for namespace, _, name in keys)
    workloads = len({pod.workload for pod in pods if pod})
    alone = {
        kept.node for _, kept, _ in seen if all(other.cause == cause for other in kept.blockers)
    }
    first = seen[0].blocker
    options = {
        rules.policy: (
            blocker.option[0],
            option_value(rules, blocker.option[0], blocker.option[1:]),
        )
        for rules, _, blocker in seen
        if blocker.option
    }
    lines = dict.fromkeys(option_line(*option) for option in options.values())
    return BlockerGroup(
        cause=cause,
        title=f"{cause} in {counted(workloads, 'workload')}" if workloads else cause,
        reason=first.reason,
        nodes=tuple(sorted({kept.node for _, kept, _ in seen})),
        nodes_held_alone=len(alone),
        nodes_freed=None if alone else 0,
        gpus_freed=None if alone else 0,
        remedy=" or ".join(lines) or first.advice,
        options=options,
    )


def _lift(rules: PoolRules, group: BlockerGroup) -> PoolRules:
    """Return the policy's rules as they would be if the group's cause were lifted.

    Most causes are simply overlooked. `sharing` and `surge` do more than take a blocker away,
    since they change where and how pods move, so those options are really set.
    """
    key, value = group.options.get(rules.policy, ("", ""))
    if key == "sharing":
        ways = frozenset(way for way in get_args(Sharing) if way in value.split(","))
        return replace(rules, sharing=ways)
    if key == "surge":
        return replace(rules, surge="needed")
    return replace(rules, waived=frozenset({group.cause}))


def _freed(
    fleet: Fleet, pools: Sequence[PoolRules], prices: Mapping[str, Decimal]
) -> tuple[int, int]:
    """Return how many nodes and GPUs a quick packing frees.

    Only consolidation counts, because other goals may leave pods behind and open empty nodes.
    """
    candidates = Candidates(fleet, Inspector(fleet.snapshot), pools, (), MustStay())
    drained = Packing(candidates, prices, _EFFORT).drains
    nodes = [node for node in drained if node not in candidates.taken]
    return len(nodes), sum(fleet.nodes[node].gpus for node in nodes)
