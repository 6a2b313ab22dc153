"""Finds the fewest moves after which a Pending pod fits, where the free GPUs are scattered.

This is the goal `make-room`'s counterpart of `candidates` and `pack`: it chooses the pods that may
move, and has rust/packing/src/make_room search among them. The rooms that it finds are then
ordered and explained together with the drains.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from fleetpack import _core
from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.footprints import PodInfo
from fleetpack.fleet.node_sets import members
from fleetpack.model.consolidations import Move, Obstacle, Room, Waiting
from fleetpack.model.names import PREFIX
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.planning.moves.candidates import Destinations, movable_part
from fleetpack.planning.moves.groups import MoveGroup
from fleetpack.planning.moves.pack import encode, make_move, pods_to_place, reporting_bugs
from fleetpack.rules.destinations import as_good_as_source
from fleetpack.rules.fit import problem
from fleetpack.rules.fit.encoding import Encoding
from fleetpack.rules.fit.spread import PodToMove
from fleetpack.rules.goals import MAKE_ROOM
from fleetpack.rules.inspection import Inspection, Inspector, exclusion
from fleetpack.rules.under_way import destinations_in_use
from fleetpack.rules.waiting import Gang, Supply, waiting_gangs
from fleetpack.support.wording import listed
from fleetpack.workloads.base import comes_back

_MOST_GANGS = 500  # the rest have their turn once these have started


@dataclass
class FoundRooms:
    """The rooms that can be made, and the Pending pods that get none."""

    groups: list[MoveGroup] = field(default_factory=list)  # the most urgent first
    waiting: dict[str, list[Waiting]] = field(default_factory=lambda: defaultdict(list))

    @property
    def rooms(self) -> list[Room]:
        return [room for group in self.groups for room in group.rooms]


def find_rooms(
    fleet: Fleet, inspector: Inspector, pools: Sequence[PoolRules], refused: Mapping[str, Obstacle]
) -> FoundRooms:
    """Return the rooms for the pods that wait. The `refused` pods stay where they are.

    Pools without `make-room` are searched too, so that the plan can say what the option would do.
    """
    if gangs := waiting_gangs(fleet, inspector.queues):
        return _Search(fleet, inspector, pools, gangs).run(refused)
    return FoundRooms()


class _Search:
    """One call of Rust's search, for all the gangs that some pool has enough free GPUs for."""

    def __init__(
        self, fleet: Fleet, inspector: Inspector, pools: Sequence[PoolRules], gangs: Sequence[Gang]
    ) -> None:
        self._fleet, self._inspector = fleet, inspector
        nominated = (pod.status.nominated_node_name for pod in fleet.snapshot.pods_on(""))
        self._destinations = Destinations(fleet, pools, nominated)
        nodes = {r.policy: self._destinations.of_pool(MAKE_ROOM, r, gpu=True) for r in pools}
        supplies = {policy: Supply(fleet, found) for policy, found in nodes.items()}
        # A node of several pools is left to one that makes room, and then to the largest.
        pools = sorted(pools, key=lambda r: (not r.make_room, -nodes[r.policy].bit_count()))
        self._gangs: list[tuple[Gang, list[PoolRules]]] = []  # each with the pools that may do
        for gang in gangs:
            able = [rules for rules in pools if supplies[rules.policy].suffices(gang)]
            if able and len(self._gangs) < _MOST_GANGS:
                self._gangs.append((gang, able))
        self._waiters = [info for gang, _ in self._gangs for info in gang.members]
        suiting = 0
        for info in self._waiters:
            suiting |= fleet.suiting(info.pod)
        wanted = {rules.policy for _, able in self._gangs for rules in able}
        self._pools = [rules for rules in pools if rules.policy in wanted]
        self._candidates = []  # for each of those pools, the nodes on which room may be made
        for rules in self._pools:
            self._candidates.append(list(members(nodes[rules.policy] & suiting)))
            suiting &= ~nodes[rules.policy]
        self._inspections: dict[int, Inspection] = {}
        self._movers: list[PodInfo] = []
        self._owners: dict[int, PoolRules] = {}  # by candidate

    def run(self, refused: Mapping[str, Obstacle]) -> FoundRooms:
        """Return the rooms that the search finds, leaving the `refused` pods where they are."""
        found = FoundRooms()
        if not self._gangs:
            return found
        self._inspect(refused)
        encoding, posed = self._pose()
        with reporting_bugs():
            answers = _core.make_room(posed)
        by_pod = {self._waiters[answer.arrivals[0].pod].pod.key: answer for answer in answers}
        for gang, able in self._gangs:
            answer = by_pod.get(gang.members[0].pod.key)
            if answer is None:
                found.waiting[able[0].policy] += self._why_no_moves(gang, able[0])
            elif answer.moves:  # or else it fits as things are, and waits for something else
                rules, rooms = self._pools[answer.pool], tuple(self._rooms(gang, answer, encoding))
                if rules.make_room:
                    if len(nodes := {self._fleet.index[room.node] for room in rooms}) == 1:
                        rules = self._owners[nodes.pop()]  # a gang minds every overlapping policy
                    found.groups.append(MoveGroup(rules, MAKE_ROOM, rooms=rooms))
                else:
                    advice = f'set {PREFIX}make-room: "true" on the policy to make these moves'
                    found.waiting[rules.policy] += (
                        room.postponed(Reason.MAKE_ROOM_OFF, advice) for room in rooms
                    )
        return found

    def _inspect(self, refused: Mapping[str, Obstacle]) -> None:
        """Find the pods that may move. A pod that would not come back never makes way."""
        in_use = dict(destinations_in_use(self._fleet.snapshot))
        for policy, nodes in zip(self._pools, self._candidates, strict=True):
            rules = MAKE_ROOM.rules(policy)
            for index in nodes:
                node = self._fleet.nodes[index]
                if not (exclusion(node, rules) or node.node.name in in_use):
                    found = movable_part(self._inspector, node, rules, refused)
                    self._inspections[index], self._owners[index] = found, rules.on(node.node)
                    self._movers += (info for info in found.pod_infos if comes_back(info.pod))

    def _pose(self) -> tuple[Encoding, problem.Problem]:
        """Return the problem for Rust. The gangs' members come first among its pending pods."""
        fleet, destinations = self._fleet, self._destinations
        waiting = {info.pod.key for info in self._waiters}
        others = pods_to_place(fleet, self._inspector.queues).pod_infos
        pending = [*self._waiters, *(info for info in others if info.pod.key not in waiting)]
        ours = (
            PodToMove(pod, MAKE_ROOM.rules(self._owners[node]))
            for node, inspection in self._inspections.items()
            for pod in inspection.pods
        )
        encoding = encode(fleet, self._movers, pending, ours)
        pods = []
        for info in self._movers:
            node = fleet.index[info.pod.spec.node_name]
            rules, has_gpu = self._owners[node], info.footprint.gpu.count > 0
            nodes = destinations.of_pool(MAKE_ROOM, rules, gpu=has_gpu)
            nodes &= as_good_as_source(fleet, info, rules, MAKE_ROOM)
            shape = encoding.shape(info, encoding.node_set(nodes))
            shape = encoding.with_spread(shape, info.pod)
            outage = self._inspections[node].takes_service_down(info.pod)
            pods.append(problem.Pod(shape, node, info.cards, outage=outage))
        goals, first = problem.Goals(acting=[rules.make_room for rules in self._pools]), 0
        for gang, _ in self._gangs:
            goals.gangs.append(list(range(first, first + len(gang.members))))
            first += len(gang.members)
        anywhere = encoding.node_set(destinations.usable)
        shapes = [encoding.shape(info, anywhere) for info in pending]
        posed = encoding.finish()
        posed.pods, posed.pending, posed.goals = pods, shapes, goals
        posed.pools = [problem.Pool("first-fit", nodes, anywhere) for nodes in self._candidates]
        return encoding, posed

    def _rooms(self, gang: Gang, answer: _core.Room, encoding: Encoding) -> Iterator[Room]:
        """Yield a room for each member. Members that share a node leave its moves to the first."""
        names, moves = self._fleet.names, defaultdict(list)
        for step in answer.moves:
            info = self._movers[step.pod]
            node = self._fleet.index[info.pod.spec.node_name]
            move = make_move(encoding, self._inspections[node], info, names[step.node], step.cards)
            moves[node].append(move)
        for arrival in answer.arrivals:
            info = self._waiters[arrival.pod]
            own: Sequence[Move] = moves.pop(arrival.node, ())
            # A member without a GPU finds a place by itself, maybe on a node that is not ours.
            if own or info.footprint.gpu.count:
                yield Room(info.pod.key, names[arrival.node], tuple(own), gang.name)

    def _why_no_moves(self, gang: Gang, rules: PoolRules) -> Iterator[Waiting]:
        """Yield an entry for each member of a gang for which the search found no room."""
        fleet = self._fleet
        nodes = fleet.sets.pool(rules.selector) & fleet.suiting(gang.members[0].pod)
        inspections = (self._inspections.get(node) for node in members(nodes))
        reasons = {str(b.reason): None for found in inspections if found for b in found.blockers}
        whom = f"all of the gang {gang.name}" if gang.name else "it"
        message = (
            f"the pool has enough free GPUs for {whom}, but no moves were found that gather them: "
            "the pods in the way fit nowhere else"
        )
        if reasons:
            message += f", or may not move ({listed(list(reasons))})"
        return (Waiting(info.pod.key, Reason.NO_MOVES.value, message) for info in gang.members)
