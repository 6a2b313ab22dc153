"""From a snapshot to the drains of the next pass and of later ones, and why the other nodes stay.

The packer proposes, and the rehearsal tries the next pass as the schedulers would play it. If
that refuses nodes and leaves a policy with nothing more to start, the fleet is packed again without
them.
"""

from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from msgspec.structs import replace

from fleetpack.fleet.fleet import Fleet
from fleetpack.model.consolidations import Consolidation, Obstacle, all_drains, next_drains
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.moves.explain import Results, other_policy
from fleetpack.planning.moves.order import Rehearsed, rehearse
from fleetpack.planning.moves.pack import Packing
from fleetpack.planning.moves.room_errands import RoomErrands
from fleetpack.planning.moves.rooms import FoundRooms, find_rooms

_MOST_PACKINGS = 8
_PODS_REPACKED = 3000  # over all the packings after the first


class Attempt(NamedTuple):
    results: Results
    rehearsed: Rehearsed
    plans: list[Consolidation]

    @property
    def worth(self) -> tuple[int, int, int]:
        urgent = sum(errand.goal != "consolidate" for errand in self.rehearsed.started)
        now, in_all = next_drains(self.plans), all_drains(self.plans)
        return urgent, sum(drain.gpus for drain in now), sum(drain.gpus for drain in in_all)


def consolidate(
    pools: Sequence[PoolRules],
    snapshot: Snapshot,
    *,
    prices: Mapping[str, Decimal] = {},
    effort: float = 1.0,
    barred: Collection[str] = (),
    held: Collection[str] = (),
    max_evictions: int | None = None,
) -> list[Consolidation]:
    """Plans all pools on one view of capacity, and answers in their order.

    `prices` are by node name, for an hour. `effort` scales the work of `optimal`.
    A `held` policy starts nothing in this pass. A `barred` one may not evict at all, so it is
    planned after the others, around their drains.
    """
    if not pools:
        return []
    fleet, plans = Fleet(snapshot), []
    if acting := [rules for rules in pools if rules.policy not in barred]:
        plans += best_attempt(fleet, acting, prices, effort, held, max_evictions).plans
    if reporting := [rules for rules in pools if rules.policy in barred]:
        drained = {d.node: other_policy(plan.policy) for plan in plans for d in all_drains([plan])}
        needed = {
            move.to: Obstacle(Reason.DESTINATION, f"it takes pods from {drain.node}")
            for drain in all_drains(plans)
            for move in drain.moves
            if move.to
        }
        found = find_rooms(fleet, reporting)
        packing = Packing(
            fleet, reporting, prices, kept=needed | drained, gone=drained, rooms=found.rooms
        )
        plans += _attempt(packing, found, effort, barred, None).plans
    by_policy = {plan.policy: plan for plan in plans}
    return [by_policy[rules.policy] for rules in pools]


def best_attempt(
    fleet: Fleet,
    pools: Sequence[PoolRules],
    prices: Mapping[str, Decimal],
    effort: float,
    held: Collection[str] = (),
    max_evictions: int | None = None,
) -> Attempt:
    found = find_rooms(fleet, pools)
    packing = Packing(fleet, pools, prices, rooms=found.rooms)
    first = best = latest = _attempt(packing, found, effort, held, max_evictions)
    kept: dict[str, Obstacle] = {}
    for _ in range(min(_MOST_PACKINGS - 1, _PODS_REPACKED // max(len(packing.movers), 1))):
        refused = _worth_replacing(latest.rehearsed)
        if refused.keys() <= kept.keys():
            break
        kept |= refused
        if any(errand.arrivals for errand in latest.rehearsed.refused):
            found = find_rooms(fleet, pools, kept)
        packing = Packing(fleet, pools, prices, kept=kept, rooms=found.rooms)
        latest = _attempt(packing, found, effort, held, max_evictions)
        best = max(best, latest, key=lambda attempt: attempt.worth)
    # Only the first packing had all the candidates.
    bounds = (plan.gpus_freed_bound for plan in first.plans)
    plans = [replace(p, gpus_freed_bound=b) for p, b in zip(best.plans, bounds, strict=True)]
    return best._replace(plans=plans)


def _attempt(
    packing: Packing,
    found: FoundRooms,
    effort: float,
    held: Collection[str],
    max_evictions: int | None,
) -> Attempt:
    results = Results(packing, packing.solve(effort))
    pools = [pool.rules for pool in packing.surveys]
    rooms = RoomErrands(found, pools)
    errands = [*rooms.errands, *results.errands]
    rehearsed = rehearse(packing.fleet, errands, pools, held, max_evictions)
    plans = [rooms.added_to(plan, rehearsed) for plan in results.consolidations(rehearsed)]
    return Attempt(results, rehearsed, plans)


def _worth_replacing(rehearsed: Rehearsed) -> dict[str, Obstacle]:
    """The refused nodes, if a policy could start another drain and its plan has none left.

    Other goals can do without a refused pod, so for them it is the pod that stays.
    """
    others = (why for errand, why in rehearsed.refused.items() if errand.goal != "consolidate")
    pods = {why.pod: why for why in others if why.pod}
    refused = {e: why for e, why in rehearsed.refused.items() if e.goal == "consolidate"}
    wanting = rehearsed.unspent - {errand.rules.policy for errand in rehearsed.waiting}
    if not any(errand.rules.policy in wanting for errand in refused):
        return pods
    return pods | {errand.nodes[0]: why for errand, why in refused.items()}
