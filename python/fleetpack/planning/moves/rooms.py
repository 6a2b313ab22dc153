"""Has Rust find the moves that let waiting pods start. See rust/packing/src/make_room."""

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
from fleetpack.planning.moves.pack import checked, encode, pods_to_place
from fleetpack.planning.moves.sources import Destinations, movable_part
from fleetpack.rules.fit import problem
from fleetpack.rules.goals import MAKE_ROOM
from fleetpack.rules.inspection import Inspection, Inspector, comes_back, exclusion
from fleetpack.rules.waiting import Gang, Supply, waiting_gangs
from fleetpack.support.wording import listed

_MOST_GANGS = 500  # the rest have their turn once these have started


@dataclass
class FoundRooms:
    """With their policies, the most urgent first."""

    gangs: list[tuple[str, list[Room]]] = field(default_factory=list)
    waiting: dict[str, list[Waiting]] = field(default_factory=lambda: defaultdict(list))

    @property
    def rooms(self) -> list[Room]:
        return [room for _, gang in self.gangs for room in gang]


def find_rooms(
    fleet: Fleet, pools: Sequence[PoolRules], refused: Mapping[str, Obstacle] = {}
) -> FoundRooms:
    """`refused` has, by pod, the obstacles that the rehearsal met: such pods stay."""
    inspector = Inspector(fleet.snapshot, fleet.storage)
    if gangs := waiting_gangs(fleet, inspector.queues):
        return _Search(fleet, inspector, pools, gangs).run(refused)
    return FoundRooms()


class _Search:
    def __init__(
        self, fleet: Fleet, inspector: Inspector, pools: Sequence[PoolRules], gangs: Sequence[Gang]
    ) -> None:
        self._fleet, self._inspector = fleet, inspector
        nominated = (pod.status.nominated_node_name for pod in fleet.snapshot.pods_on(""))
        self._places = Destinations(fleet, pools, nominated)
        nodes = {rules.policy: self._places.of(MAKE_ROOM, rules, gpu=True) for rules in pools}
        supplies = {policy: Supply(fleet, found) for policy, found in nodes.items()}
        # A node of several pools is left to one that makes room, and then to the largest.
        pools = sorted(pools, key=lambda r: (not r.make_room, -nodes[r.policy].bit_count()))
        self._gangs: list[tuple[Gang, list[PoolRules]]] = []
        for gang in gangs:
            able = [rules for rules in pools if supplies[rules.policy].suffices(gang)]
            if able and len(self._gangs) < _MOST_GANGS:
                self._gangs.append((gang, able))
        suiting = 0
        for gang, _ in self._gangs:
            for info in gang.members:
                suiting |= fleet.suiting(info.pod)
        wanted = {rules.policy for _, able in self._gangs for rules in able}
        self._pools = [rules for rules in pools if rules.policy in wanted]
        self._candidates = []
        for rules in self._pools:
            self._candidates.append(list(members(nodes[rules.policy] & suiting)))
            suiting &= ~nodes[rules.policy]
        self._inspections: dict[int, Inspection] = {}
        self._movers: list[tuple[PoolRules, int, PodInfo]] = []
        self._waiters = [info for gang, _ in self._gangs for info in gang.members]

    def run(self, refused: Mapping[str, Obstacle]) -> FoundRooms:
        found = FoundRooms()
        if not self._gangs:
            return found
        self._inspect(refused)
        with checked():
            answers = _core.make_room(self._pose())
        by_pod = {self._waiters[answer.arrivals[0].pod].pod.key: answer for answer in answers}
        for gang, able in self._gangs:
            answer = by_pod.get(gang.members[0].pod.key)
            if answer is None:
                found.waiting[able[0].policy] += self._hopeless(gang, able[0])
            elif answer.moves:  # or else it fits as things are, and waits for something else
                rules, rooms = self._pools[answer.pool], list(self._rooms(gang, answer))
                if rules.make_room:
                    found.gangs.append((rules.policy, rooms))
                else:
                    advice = f'set {PREFIX}make-room: "true" on the policy to make these moves'
                    found.waiting[rules.policy] += (
                        r.postponed(Reason.MAKE_ROOM_OFF, advice) for r in rooms
                    )
        return found

    def _inspect(self, refused: Mapping[str, Obstacle]) -> None:
        for rules, nodes in zip(self._pools, self._candidates, strict=True):
            strict = MAKE_ROOM.rules(rules)
            for index in nodes:
                node = self._fleet.nodes[index]
                if not exclusion(node, strict):
                    found = movable_part(self._inspector, node, strict, refused)
                    self._inspections[index] = found
                    self._movers += (
                        (rules, index, t) for t in found.pod_infos if comes_back(t.pod)
                    )

    def _pose(self) -> problem.Problem:
        fleet, places = self._fleet, self._places
        waiting = {info.pod.key for info in self._waiters}
        others, _ = pods_to_place(fleet, self._inspector.queues)
        pending = [*self._waiters, *(t for t in others if t.pod.key not in waiting)]
        encoding = encode(fleet, [info for _, _, info in self._movers], pending)
        within = {
            (rules.policy, gpu): encoding.node_set(places.of(MAKE_ROOM, rules, gpu=gpu))
            for rules in self._pools
            for gpu in (True, False)
        }
        pods: list[problem.Pod] = []
        goals = problem.Goals(acting=[rules.make_room for rules in self._pools])
        for rules, node, info in self._movers:
            outage = self._inspections[node].takes_service_down(info.pod)
            shape = encoding.shape(
                info, within[rules.policy, info.footprint.gpu.count > 0], equal=True
            )
            pods.append(problem.Pod(shape, node, info.cards, outage=outage))
        first = 0
        for gang, _ in self._gangs:
            goals.gangs.append(list(range(first, first := first + len(gang.members))))
        anywhere = encoding.node_set(places.usable)
        shapes = [encoding.shape(info, anywhere) for info in pending]
        posed = encoding.finish()
        posed.pods, posed.pending, posed.goals = pods, shapes, goals
        posed.pools = [problem.Pool("first-fit", nodes, anywhere) for nodes in self._candidates]
        return posed

    def _rooms(self, gang: Gang, answer: _core.Room) -> Iterator[Room]:
        """Members that share a node leave its moves to the first of them."""
        names, moves = self._fleet.names, defaultdict(list)
        for step in answer.moves:
            _, node, info = self._movers[step.pod]
            moves[node].append(self._inspections[node].move(info, names[step.node], step.cards))
        for arrival in answer.arrivals:
            info, node = self._waiters[arrival.pod], arrival.node
            own: Sequence[Move] = moves.pop(node, ())
            # A member without a GPU finds a place by itself, maybe on a node that is not ours.
            if own or info.footprint.gpu.count:
                yield Room(info.pod.key, names[node], tuple(own), gang.name)

    def _hopeless(self, gang: Gang, rules: PoolRules) -> Iterator[Waiting]:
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
