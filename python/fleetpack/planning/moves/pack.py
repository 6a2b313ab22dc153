"""The second stage: has Rust choose among the candidates, and find a place for each of their pods.

All pools go into one problem. Before any node is drained, Rust sets room aside for the pods that
wait for a node, and for those that somebody else will soon have to move. Its answer has passed
rust/packing/src/check.rs, which shares no logic with the search.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import cached_property

from msgspec.structs import replace

from fleetpack import _core
from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.footprints import PodInfo
from fleetpack.fleet.node_sets import members
from fleetpack.fleet.queues import Queues
from fleetpack.model.consolidations import Drain, Move, Obstacle
from fleetpack.model.pods import Pod
from fleetpack.planning.moves.candidates import Candidates, Pool
from fleetpack.planning.moves.costs import node_costs
from fleetpack.planning.moves.groups import MoveGroup
from fleetpack.rules.destinations import as_good_as_source, with_equal_cards
from fleetpack.rules.fit import problem
from fleetpack.rules.fit.encoding import Encoding
from fleetpack.rules.fit.spread import PodToMove
from fleetpack.rules.goals import GOALS, Goal
from fleetpack.rules.inspection import Inspection
from fleetpack.rules.rule_sets import rule_set
from fleetpack.rules.under_way import promised_nodes
from fleetpack.rules.waiting import PendingPods, pending_pod_infos
from fleetpack.support.errors import FleetpackError
from fleetpack.workloads.base import comes_back
from fleetpack.workloads.kinds import is_replaced_once_gone


class Packing:
    """The drains that fit together, with what is needed to read the rest of Rust's answer.

    Rust knows a pod by its position in `movers`, or in `pending` if the pod only needs room.
    """

    def __init__(self, candidates: Candidates, prices: Mapping[str, Decimal], effort: float):
        self.candidates, self.fleet, self._prices = candidates, candidates.fleet, prices
        sources = candidates.sources.values()
        self.movers = [info for source in sources for info in source.inspection.pod_infos]

        waiting, self.unreadable_pending = pods_to_place(self.fleet, candidates.inspector.queues)
        served = {room.pod for room in candidates.rooms}
        promised = promised_nodes(self.fleet.snapshot)
        bound_for = list(self._making_way_for_rooms())
        for info in waiting:
            if node := promised.get(info.pod.metadata.uid):
                bound_for.append((info, self.fleet.index[node]))
                served.add(info.pod.key)
        waiting = [info for info in waiting if info.pod.key not in served]
        due_to_move = sorted(self._due_to_move(), key=_scheduling_order)
        unplaced = [*(info for info, _ in bound_for), *waiting]
        self.pending = [*unplaced, *due_to_move]
        placed = {id(info): info for info in (*self.movers, *due_to_move)}
        ours = (
            PodToMove(pod, source.rules) for source in sources for pod in source.inspection.pods
        )
        self.encoding = encode(self.fleet, list(placed.values()), unplaced, ours)

        with reporting_bugs():
            solution = _core.solve(self._pose(bound_for, waiting, due_to_move), effort=effort)
        self.drains = {drain.node: drain for drain in solution.drains}  # in a workable order
        self.stays, self.reservations = solution.stays, solution.reservations
        policies = (pool.rules.policy for pool in candidates.pools)
        self.bounds = dict(zip(policies, solution.bounds, strict=True))

    @cached_property
    def groups(self) -> list[MoveGroup]:
        """Return a group for each drain: the most urgent goals first, and then pool by pool."""
        sources = self.candidates.sources
        return [
            MoveGroup(sources[node].rules, sources[node].goal, drain)
            for drains in self._drains_by_goal.values()
            for node, drain in drains.items()
            if node not in self.vetoed
        ]

    @cached_property
    def vetoed(self) -> dict[int, Obstacle]:
        """Return the drains that fit, but that their goal does not want, by node."""
        vetoed: dict[int, Obstacle] = {}
        for (goal, pool), drains in self._drains_by_goal.items():
            found = goal.vetoes(self.fleet, pool.rules, list(drains.values())) if drains else {}
            vetoed |= {self.fleet.index[name]: why for name, why in found.items()}
        return vetoed

    @cached_property
    def _drains_by_goal(self) -> dict[tuple[Goal, Pool], dict[int, Drain]]:
        found: dict[tuple[Goal, Pool], dict[int, Drain]] = {
            (goal, pool): {} for goal in GOALS.values() for pool in self.candidates.pools
        }
        for node in self.drains:
            source = self.candidates.sources[node]
            found[source.goal, source.pool][node] = self._drain(node)
        return found

    def price(self, node: str) -> str | None:
        """Return a node's hourly price as the plan stores it, or None if it has no price."""
        price = self._prices.get(node)
        return None if price is None else f"{price:f}"

    def stranded_pods(self, node: str) -> list[Pod]:
        """Return the pods that `gpu-only` evicts from a node, though they would fit nowhere."""
        pods = (self.movers[pod].pod for pod in self.drains[self.fleet.index[node]].stranded)
        return [pod for pod in pods if comes_back(pod)]

    @cached_property
    def _nodes_that_keep_pods(self) -> set[int]:
        blocked = (node for node, taken_node in self.candidates.taken.items() if taken_node.staying)
        return {*blocked, *(stay.node for stay in self.stays)}

    def _drain(self, node: int) -> Drain:
        """Return Rust's drain of a node as the plan shows it."""
        packed, source, names = self.drains[node], self.candidates.sources[node], self.fleet.names
        cards = {step.pod: step.cards for step in packed.moves}
        targets: dict[int, str | None] = {step.pod: names[step.node] for step in packed.moves}
        targets |= dict.fromkeys(packed.stranded)
        # A plan under `gpu-only` names the places that the vendor's rule assumes, real or not.
        targets |= {step.pod: names[step.node] for step in packed.assumed}
        moves = tuple(
            make_move(self.encoding, source.inspection, self.movers[pod], target, cards.get(pod, 0))
            for pod, target in targets.items()
        )
        name, goal = names[node], source.goal.name
        if node in self._nodes_that_keep_pods:
            return Drain(name, moves, goal=goal, partial=True)
        gpus, strands = self.fleet.nodes[node].gpus, tuple(p.key for p in self.stranded_pods(name))
        return Drain(name, moves, gpus, self.price(name), goal, strands=strands)

    def _making_way_for_rooms(self) -> Iterator[tuple[PodInfo, int]]:
        """Yield each pod that moves to make room for a Pending pod, with the node that it takes."""
        fleet = self.fleet
        for room in self.candidates.rooms:
            infos = {info.pod.key: info for info in fleet.nodes[fleet.index[room.node]].pod_infos}
            yield from ((infos[move.pod], fleet.index[move.to]) for move in room.moves if move.to)

    def _due_to_move(self) -> Iterator[PodInfo]:
        """Yield the pods that somebody will have to move unless we do, so that they keep a place.

        They are the pods of cordoned nodes, and those that an evacuation can't take yet.
        """
        fleet, candidates = self.fleet, self.candidates
        evacuated = fleet.sets.of(filter(candidates.is_evacuated, candidates.taken))
        for index in members((fleet.sets.cordoned | evacuated) & ~candidates.closed):
            node, source = fleet.nodes[index], candidates.sources.get(index)
            if node.leaving or not node.modelled or (source and not source.checks_fit):
                continue
            going = source.inspection.pods if source and candidates.is_evacuated(index) else ()
            ours = {pod.key for pod in going}
            for info in node.pod_infos:
                if comes_back(info.pod) and not (info.pod.terminating or info.pod.key in ours):
                    yield info

    def _pose(
        self,
        bound_for: Sequence[tuple[PodInfo, int]],
        waiting: Sequence[PodInfo],
        due_to_move: Sequence[PodInfo],
    ) -> problem.Problem:
        """Return the problem for Rust. Its `pending` lists the three arguments' pods in turn.

        The pods of `bound_for` have their nodes chosen already, by a room or an earlier drain.
        """
        fleet, encoding, candidates = self.fleet, self.encoding, self.candidates
        destinations, goals = candidates.destinations, self._goals()
        pods = [pod for node in candidates.sources for pod in self._pods_of(node)]

        pending = [encoding.shape(info, encoding.node_set(1 << to)) for info, to in bound_for]
        anywhere = encoding.node_set(destinations.usable)
        # A DaemonSet's pod waits for one node, and is no reason to keep that node.
        staying = encoding.node_set(destinations.usable & ~fleet.sets.of(candidates.sources))
        pending += (encoding.shape(t, staying if t.pod.is_daemon else anywhere) for t in waiting)
        for info in due_to_move:
            nodes = destinations.open & with_equal_cards(fleet, info)
            shape = encoding.shape(info, encoding.node_set(nodes))
            home = fleet.index[info.pod.spec.node_name]
            goals.reserved_rooms.append(problem.ReservedRoom(home, shape, len(pending)))
            pending.append(encoding.without_rules(shape))
        pools = [self._pool(pool) for pool in candidates.pools]

        posed = encoding.finish()
        posed.pods, posed.pending, posed.pools, posed.goals = pods, pending, pools, goals
        costs = node_costs(fleet, candidates.pools, self._prices)
        for node, source in candidates.sources.items():
            # Each evacuated node matters alike, whatever it costs.
            posed.nodes[node].cost = (
                1 if candidates.is_evacuated(node) else costs[source.pool][node]
            )
        for node in candidates.lasting_nodes():
            posed.nodes[node].lasting = True
        return posed

    def _goals(self) -> problem.Goals:
        """Return the candidates that get their room before consolidation does."""
        goals, candidates = problem.Goals(), self.candidates
        for node, source in candidates.sources.items():
            is_cordoned = source.checks_fit and self.fleet.sets.cordoned >> node & 1
            if candidates.is_evacuated(node):
                goals.evacuations.append(node)
            elif is_cordoned or node in candidates.taken:
                goals.urgent.append(node)
        return goals

    def _pods_of(self, node: int) -> Iterator[problem.Pod]:
        """Yield the pods that a candidate's drain would move."""
        source, encoding = self.candidates.sources[node], self.encoding
        has_cards, checks_fit = self.fleet.nodes[node].unmodelled is None, source.checks_fit
        for info in source.inspection.pod_infos:
            gpu = info.footprint.gpu
            nodes = self.candidates.destinations_of(node, gpu=gpu.count > 0)
            if checks_fit:
                nodes &= as_good_as_source(self.fleet, info, source.rules, source.goal)
            shape = encoding.shape(info, encoding.node_set(nodes))
            shape = encoding.with_spread(shape, info.pod)
            outage = source.inspection.takes_service_down(info.pod)
            yield problem.Pod(shape, node, info.cards if has_cards else 0, gpu.fraction, outage)

    def _pool(self, pool: Pool) -> problem.Pool:
        """Return a pool for Rust, with the nodes on which `gpu-only` takes fractions to fit."""
        fleet, candidates, assumed = self.fleet, self.candidates, 0
        if not rule_set(pool.rules).checks_fit:
            nodes = ((index, fleet.nodes[index]) for index in pool.nodes)
            sharing = (i for i, n in nodes if n.fractions and n.in_use and not n.unreadable)
            closed = fleet.sets.cordoned | candidates.destinations.taken | candidates.closed
            assumed = fleet.sets.of(sharing) & fleet.running & ~closed
        own = [node for node in pool.drainable if candidates.sources[node].pool is pool]
        return problem.Pool(pool.rules.strategy, own, self.encoding.node_set(assumed))


@contextmanager
def reporting_bugs() -> Iterator[None]:
    """Turn a fault that Rust's checker finds in a plan into an error that people can act on."""
    try:
        yield
    except RuntimeError as error:
        raise FleetpackError(
            f"{error}. Nothing is drained; please report this bug with a snapshot"
        ) from error


def make_move(
    encoding: Encoding, inspection: Inspection, info: PodInfo, target: str | None, cards: int
) -> Move:
    """Return a pod's move to the `cards` of `target`, with all that its drain needs to know."""
    move, gathered = inspection.move(info, target, cards), encoding.spread.gathered(info.pod)
    return replace(move, gathered=gathered) if gathered else move


def encode(
    fleet: Fleet, movers: Sequence[PodInfo], pending: Sequence[PodInfo], ours: Iterable[PodToMove]
) -> Encoding:
    """Start the encoding of a problem in which `movers` may move and `pending` pods need a node.

    `ours` are the movers that the plan itself would move. No pod's affinity may rely on a pod that
    may not be there afterwards: a pending pod, a terminating pod, or one that nothing brings back.
    """
    unplaced = {id(info.pod) for info in pending}
    unreliable = {id(info.pod) for info in movers if not comes_back(info.pod)} | unplaced
    unreliable.update(id(pod) for pod in fleet.snapshot.pods if pod.terminating)
    return Encoding(fleet, [*movers, *pending], unreliable, unplaced, moved_by_us=ours)


def pods_to_place(fleet: Fleet, queues: Queues) -> PendingPods:
    """Return the pods for which a packing sets room aside first, the largest of a priority first.

    They are the Pending pods, and the replacements to come for the pods of nodes that are being
    drained or deleted. A pod that the scheduler has nominated for a node has its room already.
    """
    pending, unreadable = pending_pod_infos(fleet, queues)
    infos = [info for info in pending if info.pod.status.nominated_node_name not in fleet.index]
    for node in fleet.nodes:
        if node.leaving:
            infos += (info for info in node.pod_infos if _replacement_is_due(info.pod))
    return PendingPods(sorted(infos, key=_scheduling_order), unreadable)


def _replacement_is_due(pod: Pod) -> bool:
    """Return whether a pod that has to leave its node will get a replacement, and has none yet."""
    return comes_back(pod) and (is_replaced_once_gone(pod) or not pod.terminating)


def _scheduling_order(info: PodInfo) -> tuple[int, int, int, str]:
    gpu = info.footprint.gpu
    return (-info.pod.spec.priority, -gpu.count * gpu.share, -gpu.memory, info.pod.key)
