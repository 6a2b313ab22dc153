"""Runs the stages of planning, and packs again where the schedulers would not follow the packer."""

from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from fleetpack.fleet.fleet import Fleet
from fleetpack.model.consolidations import Consolidation, Drain, Obstacle
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.moves.candidates import Candidates, MustStay
from fleetpack.planning.moves.explain import Explainer
from fleetpack.planning.moves.groups import MoveGroup, PassLimits
from fleetpack.planning.moves.order import Order, put_in_order
from fleetpack.planning.moves.pack import Packing
from fleetpack.planning.moves.rooms import FoundRooms, find_rooms
from fleetpack.planning.moves.stays import drained_by
from fleetpack.rules.inspection import Inspector

_NO_LIMITS = PassLimits()
_MOST_PACKINGS = 8
_MOST_PODS_REPACKED = 3000  # over all the packings after the first


class _Attempt(NamedTuple):
    """One packing, and what became of its moves in the rehearsal."""

    rooms: FoundRooms
    packing: Packing
    order: Order

    @property
    def worth(self) -> tuple[int, int, int]:
        """Rank attempts: by urgent moves begun, then by GPUs freed in this pass, then in all."""
        started, waiting = self.order.started, self.order.waiting
        urgent = sum(not group.goal.is_optional for group in started)
        gpus_now = sum(group.gpus for group in started)
        return urgent, gpus_now, gpus_now + sum(group.gpus for group in waiting)


def consolidate(
    pools: Sequence[PoolRules],
    snapshot: Snapshot,
    *,
    prices: Mapping[str, Decimal] = {},
    effort: float = 1.0,
    barred: Collection[str] = (),
    max_evictions: int | None = None,
) -> list[Consolidation]:
    """Return the plan of each policy in `pools`, in their order. `decide` has the arguments."""
    limits = PassLimits(max_evictions=max_evictions)
    decided = decide(Fleet(snapshot), pools, prices, effort, barred=barred, limits=limits)
    return [explainer.explain(policy) for policy, explainer in decided.items()]


def decide(
    fleet: Fleet,
    pools: Sequence[PoolRules],
    prices: Mapping[str, Decimal],
    effort: float,
    *,
    barred: Collection[str] = (),
    limits: PassLimits = _NO_LIMITS,
) -> dict[str, Explainer]:
    """Decide the moves of all policies, and return for each policy what can explain its part.

    The policies are packed together, since their pools may compete for the same room. `prices`
    are by node name, for an hour, and `effort` scales the work of `optimal`. A `barred` policy may
    not evict at all. It is packed afterwards, so that it takes no room from a policy that may.
    """
    decided: dict[str, Explainer] = {}
    drains: Mapping[MoveGroup, Drain] = {}
    if acting := [rules for rules in pools if rules.policy not in barred]:
        explainer = _best_attempt(fleet, acting, prices, effort, limits, MustStay())
        decided |= dict.fromkeys((rules.policy for rules in acting), explainer)
        drains = explainer.drains
    if reporting := [rules for rules in pools if rules.policy in barred]:
        explainer = _best_attempt(
            fleet, reporting, prices, effort, PassLimits(barred), _used_by(drains)
        )
        decided |= dict.fromkeys((rules.policy for rules in reporting), explainer)
    return {rules.policy: decided[rules.policy] for rules in pools}


def _used_by(drains: Mapping[MoveGroup, Drain]) -> MustStay:
    """Return the nodes that other policies' drains empty, or need for their pods."""
    used = MustStay()
    for drain in drains.values():
        receives = Obstacle(Reason.DESTINATION, f"it takes pods from {drain.node}")
        used.nodes.update((move.to, receives) for move in drain.moves if move.to)
    for group, drain in drains.items():
        used.nodes[drain.node] = drained_by(group.policy)
        used.closed.add(drain.node)
    return used


def _best_attempt(
    fleet: Fleet,
    pools: Sequence[PoolRules],
    prices: Mapping[str, Decimal],
    effort: float,
    limits: PassLimits,
    must_stay: MustStay,
) -> Explainer:
    """Pack and order the moves, again without what the rehearsal refuses, and keep the best.

    The packer knows what fits, but not where a scheduler will put a pod. A refused drain may have
    used room that another drain could have had, so packing without it can free more.
    """
    inspector = Inspector(fleet.snapshot)
    rooms = find_rooms(fleet, inspector, pools, must_stay.pods)
    attempts: list[_Attempt] = []
    while True:
        candidates = Candidates(fleet, inspector, pools, rooms.rooms, must_stay)
        packing = Packing(candidates, prices, effort)
        order = put_in_order(fleet, [*rooms.groups, *packing.groups], pools, limits)
        attempts.append(_Attempt(rooms, packing, order))

        repacked = len(attempts) * len(attempts[0].packing.movers)
        refused = _exclude_from_next_packing(order)
        if len(attempts) == _MOST_PACKINGS or repacked > _MOST_PODS_REPACKED:
            break
        if must_stay.covers(refused):
            break
        must_stay = must_stay.joined_with(refused)
        if any(group.rooms for group in order.refused):
            rooms = find_rooms(fleet, inspector, pools, must_stay.pods)

    best = max(attempts, key=lambda attempt: attempt.worth)
    # Only the first packing had all the candidates, so only its bounds are true of every plan.
    return Explainer(best.rooms, best.packing, best.order, attempts[0].packing.bounds)


def _exclude_from_next_packing(order: Order) -> MustStay:
    """Return the nodes and pods that the next packing must leave where they are.

    Where a goal needs its whole node, a refusal excludes the node. Other goals can go on without
    one pod, so there a refusal excludes only that pod.
    """
    nodes, pods, refused_policies = {}, {}, set()
    for group, obstacle in order.refused.items():
        if group.goal.needs_whole_node:
            nodes[group.nodes[0]] = obstacle
            refused_policies.add(group.policy)
        elif obstacle.pod:
            pods[obstacle.pod] = obstacle

    # Packing is slow, so nodes are worth another packing only if a policy would stand idle.
    has_later_drains = {group.policy for group in order.waiting}
    would_idle = (refused_policies & order.could_start_more) - has_later_drains
    return MustStay(nodes if would_idle else {}, pods)
