"""The first stage: sorts the nodes into candidates for a drain, and nodes that stay in any case.

Nothing here asks whether there is room for a candidate's pods. That is the packer's question.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.node_sets import members
from fleetpack.fleet.occupancy import Occupancy
from fleetpack.model.consolidations import Obstacle, Room
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.rules.goals import CONSOLIDATE, GOALS, Goal
from fleetpack.rules.inspection import Inspection, Inspector, exclusion
from fleetpack.rules.lasting import stays_anyway
from fleetpack.rules.rule_sets import rule_set, workload_pods
from fleetpack.rules.under_way import destinations_in_use
from fleetpack.rules.waiting import waits_for_room


@dataclass(eq=False)
class Pool:
    """The nodes that one policy selects, and what the rules say of each."""

    rules: PoolRules
    selected: int  # the set of its nodes
    nodes: list[int]
    drainable: dict[int, Inspection] = field(default_factory=dict)  # if there is room
    blockers: dict[int, list[Obstacle]] = field(default_factory=dict)  # of the other nodes
    has_underused_node: bool = False  # whether or not its pods may move

    def keep(self, node: int, blockers: list[Obstacle]) -> None:
        """Record that the policy leaves the node alone, and why."""
        self.drainable.pop(node, None)
        self.blockers[node] = blockers


class Candidate(NamedTuple):
    """A node that the packer may drain. Where pools overlap, one of them owns the node."""

    pool: Pool
    goal: Goal
    rules: PoolRules  # the policy's, as they apply to this goal and on this node
    inspection: Inspection  # the pods that would move

    @property
    def checks_fit(self) -> bool:
        """Return whether the pods must really fit elsewhere, as under all but `gpu-only`."""
        return rule_set(self.rules).checks_fit


class TakenNode(NamedTuple):
    """A node that a goal other than consolidation has taken for itself."""

    pool: Pool
    goal: Goal
    staying: list[Obstacle]  # why some pods stay there, however much room there is


@dataclass(frozen=True)
class MustStay:
    """What a packing has to leave alone, because of what was decided before it."""

    nodes: dict[str, Obstacle] = field(default_factory=dict)  # by name
    pods: dict[str, Obstacle] = field(default_factory=dict)  # by namespace/name
    closed: set[str] = field(default_factory=set)  # the nodes that also take no pod

    def covers(self, other: "MustStay") -> bool:
        """Return whether every node and pod of `other` is here already."""
        return other.nodes.keys() <= self.nodes.keys() and other.pods.keys() <= self.pods.keys()

    def joined_with(self, other: "MustStay") -> "MustStay":
        """Return what must stay by either value."""
        nodes, pods = self.nodes | other.nodes, self.pods | other.pods
        return MustStay(nodes, pods, self.closed | other.closed)


class Destinations:
    """The sets of nodes to which a plan may send pods, before each pod's own constraints.

    `promised` names the nodes that take no pod because their room is meant for a Pending pod, or
    because another policy drains them.
    """

    def __init__(self, fleet: Fleet, pools: Iterable[PoolRules], promised: Iterable[str]) -> None:
        sets, self._fleet = fleet.sets, fleet
        self.taken = 0  # by goals that take their sources for themselves
        for rules in pools:
            for goal in GOALS.values():
                self.taken |= goal.sources(fleet, rules)
        closed = sets.of(fleet.index[name] for name in promised if name in fleet.index)
        self.usable = fleet.running & fleet.known & ~closed & ~self.taken
        self.open = self.usable & ~sets.cordoned
        self._in_use = sets.of(index for index, node in enumerate(fleet.nodes) if not node.idle)
        self._known: dict[tuple[Goal, str, bool], int] = {}

    def of(self, goal: Goal, rules: PoolRules, source: int, *, gpu: bool) -> int:
        """Return where a pod with or without a GPU may go from `source`, for a policy's goal."""
        return self.of_pool(goal, rules, gpu=gpu) & goal.destinations(self._fleet, rules, source)

    def of_pool(self, goal: Goal, rules: PoolRules, *, gpu: bool) -> int:
        """Return where the policy's pods may go for a goal, whichever node they leave."""
        key = goal, rules.policy, gpu
        if key not in self._known:
            nodes = self.open & self._fleet.packed(rules.sharing)
            if not goal.opens_empty_nodes:
                nodes &= self._in_use
            self._known[key] = nodes & self._fleet.sets.pool(rules.selector) if gpu else nodes
        return self._known[key]


class Candidates:
    """Every pool's nodes, sorted into `sources` that may be drained and nodes that stay.

    `rooms` are made for Pending pods before anything else, so the nodes that they use stay.
    """

    def __init__(
        self,
        fleet: Fleet,
        inspector: Inspector,
        pools: Sequence[PoolRules],
        rooms: Sequence[Room],
        must_stay: MustStay,
    ) -> None:
        self.fleet, self.inspector, self.rooms = fleet, inspector, rooms
        pending = (p for p in fleet.snapshot.pods_on("") if waits_for_room(p, inspector.queues))
        # By node, the Pending pod for which the scheduler itself is making room there.
        self.nominated = {pod.status.nominated_node_name: pod.key for pod in pending}
        closed = (*must_stay.closed, *(room.node for room in rooms))
        self.closed = fleet.sets.of(fleet.index[name] for name in closed)
        self.destinations = Destinations(fleet, pools, (*self.nominated, *closed))
        self.pools = [self._underused_nodes(rules) for rules in pools]

        # Of overlapping pools the largest owns a node, since it has the most places for its pods.
        by_size = sorted(self.pools, key=lambda pool: (-len(pool.nodes), pool.rules.policy))
        self.taken: dict[int, TakenNode] = {}
        for goal in GOALS.values():
            for pool in by_size:
                for node in members(goal.sources(fleet, pool.rules)):
                    if node not in self.taken:
                        self._take(node, pool, goal, must_stay.pods)
        needed = dict(destinations_in_use(fleet.snapshot)) | _needed_by(rooms)
        for name, obstacle in (needed | must_stay.nodes).items():
            self._keep(fleet.index[name], obstacle)

        owners = {node: pool for pool in reversed(by_size) for node in pool.drainable}
        self.sources = {node: self._candidate(node, owners[node]) for node in sorted(owners)}

    def destinations_of(self, node: int, *, gpu: bool) -> int:
        """Return the set of nodes to which a candidate's pods with or without a GPU may go."""
        source = self.sources[node]
        return self.destinations.of(source.goal, source.pool.rules, node, gpu=gpu)

    def is_evacuated(self, node: int) -> bool:
        """Return whether the node loses every pod that can move, even if others have to stay."""
        return node in self.taken and not self.taken[node].goal.needs_whole_node

    def lasting_nodes(self) -> Iterator[int]:
        """Yield the nodes that are likely to stay for long, in the pools that have a candidate."""
        for pool in self.pools:
            for node, blockers in pool.blockers.items() if pool.drainable else ():
                if node not in self.sources and stays_anyway(
                    self.fleet, self.inspector, node, blockers
                ):
                    yield node

    def _underused_nodes(self, rules: PoolRules) -> Pool:
        """Return the policy's pool, with the nodes that consolidation may drain."""
        selected = self.fleet.sets.pool(rules.selector)
        pool = Pool(rules, selected, list(members(selected)))
        for index in pool.nodes:
            node = self.fleet.nodes[index]
            blockers = self._why_no_candidate(node, rules)
            pool.has_underused_node = pool.has_underused_node or not blockers
            # Where an option would make the node a candidate, people need its other blockers too.
            if all(blocker.option for blocker in blockers):
                inspection = self.inspector.inspect(node, rules)
                blockers += inspection.blockers
                if rule_set(rules).checks_fit and (pod := self.nominated.get(node.node.name)):
                    message = f"the scheduler is making room here for the pending pod {pod}"
                    blockers.append(Obstacle(Reason.PENDING_POD, message, pod))
                if not blockers:
                    pool.drainable[index] = inspection
                    continue
            pool.keep(index, blockers)
        return pool

    def _why_no_candidate(self, node: Occupancy, rules: PoolRules) -> list[Obstacle]:
        """Return why consolidation passes the node over, before its pods are looked at."""
        if excluded := exclusion(node, rules):
            found = [excluded]
        else:
            found = list(rule_set(rules).why_no_candidate(node, rules, self.fleet.snapshot.time))
        if not (found or rule_set(rules).checks_fit):
            # The vendor's rule would pass over the protections of a policy with the full rules.
            careful = (r.policy for r in rules.on(node.node).overlapping if rule_set(r).checks_fit)
            if other := next(careful, None):
                message = f"the policy {other} selects it too, and checks more than gpu-only does"
                found = [Obstacle(Reason.OTHER_POLICY, message)]
        return [obstacle for obstacle in found if obstacle.cause not in rules.waived]

    def _take(self, index: int, pool: Pool, goal: Goal, refused: Mapping[str, Obstacle]) -> None:
        """Give a node to a goal, however full the node is, and take it from the other pools."""
        node, rules = self.fleet.nodes[index], goal.rules(pool.rules)
        found = movable_part(self.inspector, node, rules, refused)
        has_work = node.in_use or bool(workload_pods(node))
        excluded = exclusion(node, rules) if has_work or node.unreadable else None
        staying = [excluded] if excluded else found.blockers if has_work else []
        self.taken[index] = TakenNode(pool, goal, staying)
        if found.pod_infos and not (excluded or (staying and goal.needs_whole_node)):
            pool.drainable[index] = found
            pool.blockers.pop(index, None)
        else:
            pool.keep(index, list(staying) or [Obstacle(Reason.EMPTY, "it runs no workload")])
        message = f"the policy {rules.policy} selects it too, and {goal.name}s it"
        for other in self.pools:
            if other is not pool and other.selected >> index & 1:
                other.keep(index, [Obstacle(Reason.OTHER_POLICY, message)])

    def _keep(self, node: int, obstacle: Obstacle) -> None:
        """Take a node from every pool that could have drained it."""
        for pool in self.pools:
            if node in pool.drainable:
                pool.keep(node, [obstacle])
                if node in self.taken:
                    self.taken[node].staying.insert(0, obstacle)

    def _candidate(self, node: int, pool: Pool) -> Candidate:
        goal = self.taken[node].goal if node in self.taken else CONSOLIDATE
        rules = goal.rules(pool.rules).on(self.fleet.nodes[node].node)
        return Candidate(pool, goal, rules, pool.drainable[node])


def movable_part(
    inspector: Inspector, node: Occupancy, rules: PoolRules, refused: Mapping[str, Obstacle]
) -> Inspection:
    """Return the pods that may leave the node though others stay, with the others' blockers.

    `refused` has, by pod, the obstacles that a rehearsal has met. A blocker may name only one of
    the pods that it stops, such as one pod of each workload. So the pods that are left are
    inspected again, until no blocker names any of them.
    """
    found = inspector.inspect(node, rules)
    blockers = [*found.blockers, *(refused[pod.key] for pod in found.pods if pod.key in refused)]
    fresh = blockers
    while fresh:
        blocked = {blocker.pod for blocker in fresh}
        rest = [info for info in found.pod_infos if info.pod.key not in blocked]
        if None in blocked or not rest:  # a blocker without a pod concerns the whole node
            return Inspection([], blockers)
        if len(rest) == len(found.pod_infos):
            break
        found = inspector.inspect(replace(node, pod_infos=rest), rules)
        fresh = found.blockers
        blockers = [*blockers, *fresh]
    found.blockers = blockers
    return found


def _needed_by(rooms: Sequence[Room]) -> dict[str, Obstacle]:
    """Return the nodes that must stay so that the rooms can be made, by name."""
    needed = {}
    for room in rooms:
        for move in room.moves:
            if move.to:
                message = f"it takes {move.pod}, which makes room for {room.pod}"
                needed[move.to] = Obstacle(Reason.DESTINATION, message)
        message = f"room is made here for the pending pod {room.pod}"
        needed[room.node] = Obstacle(Reason.PENDING_POD, message, room.pod)
    return needed
