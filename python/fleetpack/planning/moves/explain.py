"""The last stage: writes down each policy's plan, for people and for the drains to follow."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from fleetpack.fleet.footprints import PodInfo
from fleetpack.model.consolidations import (
    Consolidation,
    Drain,
    Kept,
    Move,
    NodeUsage,
    Obstacle,
    OpenedNode,
    Room,
    Waiting,
    impact_of,
)
from fleetpack.model.reasons import Reason
from fleetpack.planning.moves import cautions
from fleetpack.planning.moves.candidates import Pool
from fleetpack.planning.moves.card_use import CardUse, Role, stranded_milli
from fleetpack.planning.moves.durations import estimate_seconds
from fleetpack.planning.moves.groups import MoveGroup
from fleetpack.planning.moves.order import POLICY_WAITS, Order
from fleetpack.planning.moves.pack import Packing
from fleetpack.planning.moves.rooms import FoundRooms
from fleetpack.planning.moves.stays import Stays, unfinished_evacuations
from fleetpack.planning.moves.swaps import plan_swaps, without_room
from fleetpack.rules.goals import GOALS, MAKE_ROOM
from fleetpack.rules.rule_sets import rule_set
from fleetpack.rules.under_way import drains_under_way
from fleetpack.support.wording import counted, listed
from fleetpack.workloads.base import comes_back


class Explainer:
    """Holds what was decided for some policies, and explains any one policy's part.

    `bounds` has, by policy, the number of GPUs that no plan exceeds.
    """

    def __init__(
        self, rooms: FoundRooms, packing: Packing, order: Order, bounds: Mapping[str, int | None]
    ) -> None:
        self.packing, self._rooms, self._order, self._bounds = packing, rooms, order, bounds
        self._fleet = packing.fleet
        self._pools = {pool.rules.policy: pool for pool in packing.candidates.pools}
        self.drains = dict(self._final_drains())  # of all these policies, in order

    def explain(
        self, policy: str, wait: Obstacle | None = None, *, always: bool = False
    ) -> Consolidation:
        """Return a policy's plan. With a `wait`, every move is left to later, for that reason.

        A policy with nothing to move says so rather than that it waits, so that its status doesn't
        change with the time of day. With `always`, the wait is given even then.
        """
        pool, fleet, candidates = self._pools[policy], self._fleet, self.packing.candidates
        own = {group: drain for group, drain in self.drains.items() if group.policy == policy}
        now = [drain for group, drain in own.items() if group not in self._order.waiting]
        later = [drain for group, drain in own.items() if group in self._order.waiting]
        drains, warnings = [*now, *later], self._warnings(pool, now, later)
        if wait:
            now, later = [], [_postponed(drain, wait) for drain in drains]
        rooms, waiting = self._rooms_of(policy, wait)
        emptied = {fleet.index[drain.node] for drain in drains if not drain.partial}
        kept = [self._stays.kept(pool, node) for node in pool.nodes if node not in emptied]

        earlier = [j.node for j in drains_under_way(fleet.snapshot) if j.policy == policy]
        swaps = []
        if pool.rules.replace_nodes:
            stuck = without_room(kept, [*drains, *rooms])
            is_busy = bool(now or rooms or earlier)
            swaps = plan_swaps(candidates, pool, stuck, drains, wait, is_busy=is_busy)
        now += (swap for swap in swaps if not swap.waits_for)
        later += (swap for swap in swaps if swap.waits_for)
        swapped, freed_by_swaps = {swap.node for swap in swaps}, impact_of(swaps).gpus
        kept = [entry for entry in kept if entry.node not in swapped]

        roles: dict[str, Role] = {drain.node: "later" for drain in later}
        roles |= {drain.node: "drain" for drain in now}
        usage = [self._card_use.of(node, roles.get(fleet.names[node])) for node in pool.nodes]
        in_use_after = (n.after for n in usage if n.role != "empty" or n.after != n.before)
        taken = (n for n, taken_node in sorted(candidates.taken.items()) if taken_node.pool is pool)
        pods = {move.pod: self._infos[move.pod].pod for drain in drains for move in drain.moves}
        if not (always or later or self._could_make_room(policy)):
            wait = None
        reason, message = self._summary(pool, now, later, rooms, kept, wait)
        if earlier and not wait:
            also = f", and {message}" if reason == Reason.CONSOLIDATING else ""
            reason, message = Reason.CONSOLIDATING, f"Still draining {listed(earlier)}{also}."
        bound = self._bounds[policy]
        return Consolidation(
            policy=policy,
            reason=str(reason),
            message=message,
            strategy=pool.rules.strategy,
            drains=tuple(now),
            later=tuple(later),
            kept=tuple(kept),
            warnings=warnings,
            gpus=sum(len(node.before) for node in usage),
            gpus_used_milli=sum(sum(node.before) for node in usage),
            gpus_freed=impact_of(drains).gpus + freed_by_swaps,
            gpus_freed_bound=None if bound is None else bound + freed_by_swaps,
            stranded_milli_before=stranded_milli(n.before for n in usage if n.role != "empty"),
            # A swapped node's pods take their room along, less the GPUs that the swap frees.
            stranded_milli_after=max(stranded_milli(in_use_after) - 1000 * freed_by_swaps, 0),
            nodes=tuple(_emptied(node) if node.node in swapped else node for node in usage),
            rooms=tuple(rooms),
            waiting=tuple(waiting),
            evacuating=tuple(fleet.names[node] for node in taken if candidates.is_evacuated(node)),
            estimated_seconds=estimate_seconds(
                drains, pods, pool.rules, len(usage), fleet.snapshot
            ),
        )

    def _could_make_room(self, policy: str) -> bool:
        """Return whether the policy has a room that it would make now, unless it had to wait."""
        order = self._order
        groups = (*order.started, *(g for g, why in order.waiting.items() if why is POLICY_WAITS))
        return any(group.policy == policy for group in groups)

    def _final_drains(self) -> Iterator[tuple[MoveGroup, Drain]]:
        """Yield the drains that the rehearsal has let stand, with their final moves."""
        order, reached = self._order, set[str]()
        for group in (*order.started, *order.waiting):
            if group.drain is None:
                continue
            moves = order.final(group.moves)
            targets = {move.to for move in moves if move.to} - reached
            reached |= targets
            opens = tuple(self._opened(targets)) if group.goal.opens_empty_nodes else ()
            why = order.waiting[group].message if group in order.waiting else ""
            yield group, replace(group.drain, moves=moves, waits_for=why, opens=opens)

    def _opened(self, targets: Iterable[str]) -> Iterator[OpenedNode]:
        """Yield the empty GPU nodes among a drain's destinations."""
        for name in sorted(targets):
            if (node := self._fleet.nodes[self._fleet.index[name]]).idle:
                yield OpenedNode(name, node.gpus, self.packing.price(name))

    @cached_property
    def _infos(self) -> dict[str, PodInfo]:
        """Return the pods of every node that the plan takes pods from, by key."""
        names = (name for group in (*self.drains, *self._rooms.groups) for name in group.nodes)
        nodes = (self._fleet.nodes[self._fleet.index[name]] for name in names)
        return {info.pod.key: info for node in nodes for info in node.pod_infos}

    @cached_property
    def _stays(self) -> Stays:
        return Stays(self.packing, self.drains, self._order.refused)

    @cached_property
    def _card_use(self) -> CardUse:
        drains, landed_cards = list(self.drains.values()), self._order.landed_cards
        return CardUse(self.packing, self._infos, drains, self._room_moves(), landed_cards)

    def _room_moves(self, policy: str | None = None) -> list[Move]:
        """Return the moves that make room in the next pass, for one policy or for all."""
        groups = (g for g in self._order.started if g.rooms and policy in (None, g.policy))
        return [move for group in groups for move in self._order.final(group.moves)]

    def _rooms_of(self, policy: str, wait: Obstacle | None) -> tuple[list[Room], list[Waiting]]:
        """Return the rooms that the policy makes in the next pass, and the pods that get none."""
        order, rooms, waiting = self._order, list[Room](), list[Waiting]()
        for group in self._rooms.groups:
            if group.policy != policy:
                continue
            why = order.waiting.get(group) or order.refused.get(group)
            if wait and why in (None, POLICY_WAITS):
                why = wait
            for room in group.rooms:
                if why:
                    waiting.append(room.postponed(why.reason, why.message))
                else:
                    moves = sorted(order.final(room.moves), key=lambda move: move.turn)
                    rooms.append(replace(room, moves=tuple(moves)))
        return rooms, [*waiting, *self._rooms.waiting.get(policy, ())]

    def _warnings(self, pool: Pool, now: list[Drain], later: list[Drain]) -> tuple[str, ...]:
        """Return what people should know about the policy's plan, each warning once."""
        fleet, rules, infos, drains = self._fleet, pool.rules, self._infos, [*now, *later]
        found = list(cautions.blind_spots(self.packing, pool))
        for drain in drains:
            pods = [infos[move.pod].pod for move in drain.moves]
            lost = [pod for pod in pods if not comes_back(pod)]
            found += cautions.losses(drain.node, lost, self.packing.stranded_pods(drain.node))
            found += cautions.destroyed(fleet.snapshot, drain.node, pods, rules)
        moves = ((move, infos[move.pod]) for drain in drains for move in drain.moves)
        found += cautions.card_risks(fleet, moves, rules)
        found += cautions.evacuation_doubts(fleet, rules, drains)
        moves = ((move, infos[move.pod]) for move in self._room_moves(rules.policy))
        found += cautions.card_risks(fleet, moves, MAKE_ROOM.rules(rules))
        to_empty = {drain.node for drain in self.drains.values()}
        found += cautions.landing_doubts(fleet.snapshot, rules, now, to_empty, self._order.guessed)
        return tuple(dict.fromkeys(found))

    def _summary(
        self,
        pool: Pool,
        drains: Sequence[Drain],
        later: Sequence[Drain],
        rooms: Sequence[Room],
        kept: Sequence[Kept],
        wait: Obstacle | None,
    ) -> tuple[str, str]:
        """Return the reason and the message that sum up a policy's next pass.

        They become a status condition, so they hold no figure that changes with mere usage.
        """
        unfinished = unfinished_evacuations(kept)
        if wait:
            evacuation = f" In the evacuation, {unfinished}." if unfinished else ""
            return wait.reason, wait.message + evacuation
        if asked := next((drain for drain in drains if drain.swap), None):
            return (
                Reason.CONSOLIDATING,
                f"asking for {asked.opens[0].node}, to replace {asked.node}",
            )
        if later and all(drain.swap for drain in later) and not (drains or rooms):
            return Reason.WAITING, later[0].waits_for
        doing = [f"making room for {listed([room.pod for room in rooms])}"] if rooms else []
        for name, goal in GOALS.items():
            if nodes := [drain.node for drain in drains if drain.goal == name]:
                doing.append(f"{goal.doing} {listed(nodes)}")
        if doing:
            return Reason.CONSOLIDATING, "; ".join(filter(None, (*doing, unfinished)))
        if unfinished:
            return Reason.EVACUATION_INCOMPLETE, unfinished
        return self._why_idle(pool)

    def _why_idle(self, pool: Pool) -> tuple[str, str]:
        """Return the reason and the message of a policy that moves nothing in the next pass."""
        rules, order = pool.rules, self._order
        if not pool.nodes:
            return Reason.NO_MATCHING_NODE, "spec.nodeSelector matches no node"
        delays = {g: why for g, why in order.waiting.items() if g.policy == rules.policy}
        for group, why in delays.items():
            if group in order.postponed and why is not POLICY_WAITS:
                return why.reason, why.message
        if any(why.reason == Reason.EVICTION_LIMIT for why in delays.values()):
            evictions = counted(order.max_evictions or 0, "eviction")
            return Reason.EVICTION_LIMIT, f"No drain fits in the {evictions} of --max-evictions."
        if delays:
            return Reason.NO_DRAINABLE_NODE, "every drain of the plan is left to a later pass"
        below = f"below {rules.threshold_percent}% GPU use"
        if pool.has_underused_node:
            message = f"no node {below} can be drained; `fleetpack explain` says why"
            return Reason.NO_DRAINABLE_NODE, message
        pods = rule_set(rules).candidate_pods(rules)
        return Reason.NO_CANDIDATE, f"no node with {pods} is {below}"


def _emptied(node: NodeUsage) -> NodeUsage:
    return replace(node, after=(0,) * len(node.after))


def _postponed(drain: Drain, wait: Obstacle) -> Drain:
    moves = tuple(move.unrehearsed() for move in drain.moves)
    return replace(drain, moves=moves, waits_for=wait.message)
