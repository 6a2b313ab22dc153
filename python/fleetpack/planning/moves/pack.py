"""Poses the surveyed pools as one packing problem, and has Rust solve and check it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal

from fleetpack import _core
from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.footprints import PodInfo
from fleetpack.fleet.node_sets import members
from fleetpack.fleet.queues import Queues
from fleetpack.fleet.workloads import is_replaced_once_gone
from fleetpack.model.consolidations import Obstacle, Room
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.planning.moves.candidates import Survey, survey
from fleetpack.planning.moves.costs import node_costs
from fleetpack.planning.moves.evacuations import survey_evacuation
from fleetpack.planning.moves.sources import Destinations
from fleetpack.rules.fit import problem
from fleetpack.rules.fit.encoding import Encoding
from fleetpack.rules.goals import CONSOLIDATE, EVACUATE, Goal
from fleetpack.rules.inspection import Inspector, comes_back
from fleetpack.rules.rule_sets import rule_set
from fleetpack.rules.waiting import pending_pod_infos, waits_for_room
from fleetpack.support.errors import FleetpackError


class Packing:
    """The question that Rust is asked, with what is needed to read its answer.

    `kept` has the obstacles of nodes that must stay, by name, and of evacuated pods that must, by
    key. The `gone` nodes take no pod. The packing keeps off what the `rooms` need.
    """

    def __init__(
        self,
        fleet: Fleet,
        pools: Sequence[PoolRules],
        prices: Mapping[str, Decimal],
        *,
        kept: Mapping[str, Obstacle] = {},
        gone: Collection[str] = (),
        rooms: Sequence[Room] = (),
    ) -> None:
        self.fleet, self.prices = fleet, prices
        inspector = Inspector(fleet.snapshot, fleet.storage)
        unscheduled = (p for p in fleet.snapshot.pods_on("") if waits_for_room(p, inspector.queues))
        self.nominated = {pod.status.nominated_node_name: pod.key for pod in unscheduled}
        self.surveys = [survey(fleet, inspector, rules, self.nominated) for rules in pools]
        closed = (*gone, *(room.node for room in rooms))
        self._gone = fleet.sets.of(fleet.index[name] for name in closed)
        self._places = Destinations(fleet, pools, (*self.nominated, *closed))
        # By evacuated node, the blockers of the pods that stay whatever the room.
        self.staying: dict[int, list[Obstacle]] = {}
        # The largest pool gives a node's pods the most places to go.
        by_size = sorted(self.surveys, key=lambda pool: (-len(pool.nodes), pool.rules.policy))
        self.evacuators: dict[int, Survey] = {}
        for pool in reversed(by_size):
            found = survey_evacuation(fleet, inspector, pool, kept)
            self.staying |= found
            self.evacuators |= dict.fromkeys(found, pool)
        self._keep({**_needed_by(rooms), **kept})
        self.owners = {node: pool for pool in reversed(by_size) for node in pool.drainable}
        self.movers = [
            (node, info)
            for node, pool in sorted(self.owners.items(), key=lambda item: item[0])
            for info in pool.drainable[node].pod_infos
        ]

        waiting, self.unreadable_pending = pods_to_place(fleet, inspector.queues)
        served = {room.pod for room in rooms}
        self._making_way = list(self._making_way_for(rooms))
        unplaced = [
            *(t for t, _ in self._making_way),
            *(t for t in waiting if t.pod.key not in served),
        ]
        self._held = sorted(self._to_hold(), key=lambda item: _scheduling_order(item[1]))
        self.pending = [*unplaced, *(info for _, info in self._held)]
        placed = {id(info): info for _, info in (*self.movers, *self._held)}
        self.encoding = encode(fleet, list(placed.values()), unplaced)
        self.nominated |= {room.node: room.pod for room in rooms}

    def goal(self, node: int) -> Goal:
        return EVACUATE if node in self.evacuators else CONSOLIDATE

    def follows_vendor(self, node: int) -> bool:
        """Whether `gpu-only` decides about a candidate."""
        return not rule_set(self.goal(node).rules(self.owners[node].rules)).checks_fit

    def destinations(self, node: int, *, gpu: bool) -> int:
        """Where a candidate's pods with or without a GPU may go, before their own constraints."""
        return self._places.of(self.goal(node), self.owners[node].rules, gpu=gpu)

    def solve(self, effort: float) -> _core.Solution:
        with checked():
            return _core.solve(self.pose(), effort=effort)

    def pose(self) -> problem.Problem:
        fleet, encoding, goals = self.fleet, self.encoding, problem.Goals()
        within: dict[tuple[Survey, bool, bool], tuple[int, bool]] = {}
        pods: list[problem.Pod] = []
        for node, info in self.movers:
            pool, gpu = self.owners[node], info.footprint.gpu
            key = (pool, node in self.evacuators, gpu.count > 0)
            if key not in within:
                nodes = encoding.node_set(self.destinations(node, gpu=gpu.count > 0))
                within[key] = nodes, not self.follows_vendor(node)  # which allows a smaller card
            nodes, equal = within[key]
            outage = pool.drainable[node].takes_service_down(info.pod)
            cards = info.cards if fleet.nodes[node].unmodelled is None else 0
            pods.append(
                problem.Pod(
                    encoding.shape(info, nodes, equal=equal), node, cards, gpu.fraction, outage
                )
            )
        goals.evacuations = sorted(self.evacuators.keys() & self.owners.keys())
        goals.urgent = [
            node
            for node in members(fleet.sets.cordoned & ~self._places.evacuated)
            if node in self.owners and not self.follows_vendor(node)
        ]
        pending = list(self._pending_shapes())
        for node, info in self._held:
            shape = encoding.shape(info, encoding.node_set(self._places.open), equal=True)
            goals.reserved_rooms.append(problem.ReservedRoom(node, shape, len(pending)))
            pending.append(encoding.without_rules(shape))
        pools = [self._pool(pool) for pool in self.surveys]

        posed = encoding.finish()
        posed.pods, posed.pending, posed.pools, posed.goals = pods, pending, pools, goals
        all_costs = node_costs(fleet, self.surveys, self.prices)
        for posed_pool, costs in zip(pools, all_costs, strict=True):
            for node in posed_pool.candidates:
                # Each evacuated node matters alike, whatever it costs.
                posed.nodes[node].cost = 1 if node in self.evacuators else costs[node]
        return posed

    def _keep(self, kept: Mapping[str, Obstacle]) -> None:
        index = self.fleet.index
        for pool in self.surveys:
            for node, owner in self.evacuators.items():
                if owner is not pool and pool.selected >> node & 1:
                    message = f"the policy {owner.rules.policy} selects it too, and evacuates it"
                    pool.keep(node, [Obstacle(Reason.OTHER_POLICY, message)])
            for name, obstacle in kept.items():
                if (node := index.get(name, -1)) in pool.drainable:
                    pool.keep(node, [obstacle])
                    if node in self.staying:
                        self.staying[node] = [obstacle, *self.staying[node]]

    def _making_way_for(self, rooms: Sequence[Room]) -> Iterator[tuple[PodInfo, int]]:
        fleet = self.fleet
        for room in rooms:
            pod_infos = {t.pod.key: t for t in fleet.nodes[fleet.index[room.node]].pod_infos}
            yield from ((pod_infos[m.pod], fleet.index[m.to]) for m in room.moves if m.to)

    def _to_hold(self) -> Iterator[tuple[int, PodInfo]]:
        """The pods of cordoned nodes, and those that an evacuation can't take yet."""
        fleet = self.fleet
        for index in members((fleet.sets.cordoned | self._places.evacuated) & ~self._gone):
            node, owner = fleet.nodes[index], self.owners.get(index)
            if node.leaving or not node.modelled or (owner and self.follows_vendor(index)):
                continue
            going = owner.drainable[index].pod_infos if owner and index in self.evacuators else ()
            moved = {info.pod.key for info in going}
            due = (t for t in node.pod_infos if comes_back(t.pod) and not t.pod.terminating)
            yield from ((index, info) for info in due if info.pod.key not in moved)

    def _pending_shapes(self) -> Iterator[int]:
        encoding, usable = self.encoding, self._places.usable
        for info, target in self._making_way:
            yield encoding.shape(info, encoding.node_set(1 << target))
        anywhere = encoding.node_set(usable)
        # A DaemonSet's pod waits for one node, and is no reason to keep that node.
        staying = encoding.node_set(usable & ~self.fleet.sets.of(self.owners))
        for info in self.pending[len(self._making_way) : len(self.pending) - len(self._held)]:
            yield encoding.shape(info, staying if info.pod.is_daemon else anywhere)

    def _pool(self, pool: Survey) -> problem.Pool:
        fleet, rules = self.fleet, pool.rules
        destinations = 0
        if not rule_set(rules).checks_fit:
            nodes = ((index, fleet.nodes[index]) for index in pool.nodes)
            sharing = (i for i, n in nodes if n.fractions and n.in_use and not n.unreadable)
            closed = fleet.sets.cordoned | self._places.evacuated | self._gone
            destinations = fleet.sets.of(sharing) & fleet.running & ~closed
        return problem.Pool(
            rules.strategy,
            [node for node in pool.drainable if self.owners[node] is pool],
            self.encoding.node_set(destinations),
        )


@contextmanager
def checked() -> Iterator[None]:
    """Around a call that ends with Rust's checker."""
    try:
        yield
    except RuntimeError as error:
        raise FleetpackError(
            f"{error}. Nothing is drained; please report this bug with a snapshot"
        ) from error


def encode(fleet: Fleet, movers: Sequence[PodInfo], pending: Sequence[PodInfo]) -> Encoding:
    homeless = {id(info.pod) for info in pending}
    unreliable = {id(info.pod) for info in movers if not comes_back(info.pod)} | homeless
    unreliable.update(id(pod) for pod in fleet.snapshot.pods if pod.terminating)
    return Encoding(fleet, [*movers, *pending], unreliable, homeless)


def pods_to_place(fleet: Fleet, queues: Queues) -> tuple[list[PodInfo], list[str]]:
    """The pods that wait for a node or soon will, in turn, and those that can't be read."""
    pending, unreadable = pending_pod_infos(fleet, queues)
    pod_infos = [info for info in pending if info.pod.status.nominated_node_name not in fleet.index]
    for node in fleet.nodes:
        if node.leaving:
            pod_infos += (info for info in node.pod_infos if _successor_is_due(info.pod))
    return sorted(pod_infos, key=_scheduling_order), unreadable


def _needed_by(rooms: Sequence[Room]) -> dict[str, Obstacle]:
    needed = {}
    for room in rooms:
        for move in room.moves:
            message = f"it takes {move.pod}, which makes room for {room.pod}"
            needed[move.to or ""] = Obstacle(Reason.DESTINATION, message)
        message = f"room is made here for the pending pod {room.pod}"
        needed[room.node] = Obstacle(Reason.PENDING_POD, message, room.pod)
    return needed


def _successor_is_due(pod: Pod) -> bool:
    return comes_back(pod) and (is_replaced_once_gone(pod) or not pod.terminating)


def _scheduling_order(info: PodInfo) -> tuple[int, int, int, str]:
    gpu = info.footprint.gpu
    return (-info.pod.spec.priority, -gpu.count * gpu.share, -gpu.memory, info.pod.key)
