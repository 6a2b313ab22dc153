"""Plays groups of moves in a given order, as the pass and the schedulers would.

`rules.landing` predicts where each replacement lands, for the plan here and for a running drain.
This module adds what the pass does around the moves: it closes the sources and the empty nodes
that would draw a replacement, and lets a Pending pod into the room that was made for it.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import groupby

from fleetpack import _core
from fleetpack._core import Landing
from fleetpack.fleet.node_sets import members
from fleetpack.gpus.amounts import CARD
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.planning.moves.groups import MoveGroup
from fleetpack.rules.goals import Goal, evacuated_nodes
from fleetpack.rules.inspection import inspect_drain
from fleetpack.rules.landing.hosts import Hosts
from fleetpack.rules.landing.moving_pod import MovingPod
from fleetpack.rules.landing.replay import Replay, pod_info
from fleetpack.rules.waiting import pending_pod_infos


class Harm(IntEnum):
    """What some moves do to the rest of the plan, the mildest first."""

    NONE = 0
    DETOUR = 1  # a pod lands on a node that the plan drains later
    SPOILS = 2  # a pod that moves later loses its place


HARMS_LATER_DRAINS = Obstacle(
    Reason.OUT_OF_ORDER, "Other drains go first, since its pods would get in their way."
)
_DEPENDS = Obstacle(Reason.OUT_OF_ORDER, "Its pods' rules hold only once another drain is done.")


class Rehearsal:
    """A copy of the fleet on which groups of moves can be played, and taken back.

    The replay numbers the pods of all `groups` in turn. The first of `pools` says how the
    schedulers place the Pending pods, which belong to no policy.
    """

    def __init__(self, hosts: Hosts, groups: Sequence[MoveGroup], pools: Sequence[PoolRules]):
        self._hosts, self.fleet = hosts, hosts.fleet
        moving_pods: list[MovingPod] = []
        self.pods: dict[MoveGroup, range] = {}
        for group in groups:
            self.pods[group] = range(len(moving_pods), len(moving_pods) + len(group.moves))
            moving_pods += _moving_pods(hosts, group)
        reserved = self.fleet.sets.of(self._nodes_of(group for group in groups if group.rooms))
        for rules in pools:
            reserved |= evacuated_nodes(self.fleet, rules)
        pending = pending_pod_infos(self.fleet).pod_infos
        to_empty = self.fleet.sets.of(self._nodes_of(groups))
        self.replay = replay = Replay(
            hosts, moving_pods, pending, pools[0], reserved=reserved, to_empty=to_empty
        )
        self.core = replay.core
        self._pending = {replay.pod_infos[pod].pod.key: pod for pod in replay.pending}
        # A second copy follows the packer's own places, where a pod's rules may rely on a pod that
        # the packer moved earlier.
        self._as_packed = replay.copy_of_start() if replay.has_rules_between_pods else None
        if self._as_packed:
            self._as_packed.seat_all(replay.pending)
        self._as_packed_start = self._as_packed.mark() if self._as_packed else 0
        self._empty = {node for rules in pools for node in members(hosts.closable(rules))}
        self._closable: dict[tuple[str, Goal], set[int]] = {}  # by policy and goal
        self._closed_for: tuple[str, Goal] | None = None
        self._closed: set[int] = set()
        self._sources: set[int] = set()
        self._receivers: set[int | None] = set()
        self._measures_harm = False
        self.landings: list[Landing] = []  # in turn
        self.harm = Harm.NONE  # the worst so far

    def begin(self, order: Sequence[MoveGroup], promised: Collection[MoveGroup] = ()) -> None:
        """Go back to the snapshot, close the sources of `order`, and place the Pending pods.

        Room is kept for the pods of the `promised` groups, so that harm to them shows.
        """
        self.core.undo(0)
        if self._as_packed:
            self._as_packed.undo(self._as_packed_start)
        self.landings, self._receivers, self.harm = [], set(), Harm.NONE
        self._sources, self._closed_for = set(self._nodes_of(order)), None
        # As before each eviction, a Pending pod is taken to want the room on nodes in use.
        self._close_only(self._sources | self._empty)
        unplaced = self.core.seat_all(self.replay.pending)
        self._close_only(self._sources)
        self.core.seat_all(unplaced)
        self._measures_harm = bool(promised)
        self.core.promise([pod for group in promised for pod in self.pods[group]])

    def play(
        self, order: Sequence[MoveGroup], most_harm: Mapping[MoveGroup, Harm] = {}
    ) -> dict[MoveGroup, Obstacle]:
        """Make the groups' moves, and return the groups that fail or do more harm than they may."""
        failed: dict[MoveGroup, Obstacle] = {}
        begun: set[MoveGroup] = set()
        for group, pods in self._turns(order):
            if group in failed:
                continue
            if obstacle := self._move(group, pods, group not in begun, most_harm.get(group)):
                failed[group] = obstacle
                self._give_up(group, obstacle)
            begun.add(group)
        return failed

    def append(self, group: MoveGroup, most_harm: Harm) -> Obstacle | None:
        """Play one more group, whose nodes no pod has landed on. If it fails, nothing changes."""
        nodes = list(self._nodes_of([group]))
        self._sources.update(nodes)
        self._closed.update(nodes)
        self.core.set_closed(nodes, True)
        if obstacle := self._move(group, self._hardest_first(group), True, most_harm):
            self._give_up(group, obstacle)
        return obstacle

    def has_received(self, group: MoveGroup) -> bool:
        """Return whether a pod that was played has landed on one of the group's nodes."""
        return not self._receivers.isdisjoint(self._nodes_of([group]))

    def in_workable_order(
        self, groups: Sequence[MoveGroup]
    ) -> tuple[list[MoveGroup], list[MoveGroup]]:
        """Return the groups that can follow what was played, in order, and those that never can."""
        if self._as_packed is None:
            return list(groups), []
        workable: list[MoveGroup] = []
        left = list(groups)
        while followed := [group for group in left if self._follow(self._as_packed, group)]:
            workable += followed
            gone = set(followed)
            left = [group for group in left if group not in gone]
        return workable, left

    def _follow(self, as_packed: _core.Replay, group: MoveGroup) -> bool:
        """Move a later group's pods to the packer's places, if the rules between pods allow it.

        The pods of the next pass may land elsewhere than the packer meant. The group must not
        gather a workload whichever of the two places those pods are counted in.
        """
        pods, mark = self.pods[group], self.core.mark()
        if self.core.follow(pods, spread_only=True) and as_packed.follow(pods):
            return True
        self.core.undo(mark)
        return False

    def _move(
        self, group: MoveGroup, pods: Sequence[int], is_first: bool, most_harm: Harm | None
    ) -> Obstacle | None:
        """Move some of a group's pods. If that fails, take the moves back and return why."""
        self._close_for(group)
        mark, as_packed = self.core.mark(), self._as_packed
        as_packed_mark = as_packed.mark() if as_packed else 0
        if is_first and as_packed and not as_packed.follow(self.pods[group]):
            return _DEPENDS
        route = self.replay.route(pods)
        obstacle = route if isinstance(route, Obstacle) else self._let_pending_pods_in(group)
        if obstacle is None and not isinstance(route, Obstacle):
            harm = Harm(self.core.absorb(route)) if self._measures_harm else Harm.NONE
            if most_harm is None or harm <= most_harm:
                self.landings += route
                self._receivers.update(landing.node for landing in route)
                self.harm = max(self.harm, harm)
                return None
        self.core.undo(mark)
        if as_packed:
            as_packed.undo(as_packed_mark)
        return obstacle or HARMS_LATER_DRAINS

    def _let_pending_pods_in(self, group: MoveGroup) -> Obstacle | None:
        """Put each Pending pod into the room that was made for it, or return why it doesn't fit."""
        for room in group.rooms:
            pod, node = self._pending.get(room.pod), self.fleet.index[room.node]
            if pod is None:
                continue
            self.core.set_closed([node], False)
            why = self.replay.why_not(pod, node)
            self.core.place(pod, node)
            self.core.set_closed([node], True)
            if why:
                message = f"{room.pod} would not fit on {room.node}: {why}"
                return Obstacle(Reason.WOULD_NOT_LAND, message, room.pod)
        return None

    def _give_up(self, group: MoveGroup, obstacle: Obstacle) -> None:
        """Open a failed group's nodes again. Unless it only has to wait, free its pods' room."""
        if obstacle.reason != Reason.OUT_OF_ORDER:
            self.core.release(self.pods[group])
        nodes = set(self._nodes_of([group]))
        self._sources -= nodes
        nodes -= self._closable[group.policy, group.goal]
        self._closed -= nodes
        self.core.set_closed(list(nodes), False)

    def _close_for(self, group: MoveGroup) -> None:
        """Close the sources, and the nodes that the group's policy and goal keep pods off."""
        key = group.policy, group.goal
        if key not in self._closable:
            self._closable[key] = set(members(self._hosts.closable(group.rules, group.goal.name)))
        if key != self._closed_for:
            self._closed_for = key
            self._close_only(self._sources | self._closable[key])

    def _close_only(self, nodes: set[int]) -> None:
        self.core.set_closed(list(self._closed - nodes), False)
        self.core.set_closed(list(nodes - self._closed), True)
        self._closed = set(nodes)

    def _turns(self, order: Sequence[MoveGroup]) -> Iterator[tuple[MoveGroup, list[int]]]:
        """Yield the pods in the order in which they move, in runs that belong to one group.

        The groups go one after another, unless a steered pod needs to get its card before a pod
        of another group comes to the same node.
        """
        for _, alike in groupby(order, key=lambda group: (group.policy, group.goal)):
            groups = list(alike)
            if groups[0].rooms or not _steers(self._hosts, groups[0].rules):
                yield from ((group, self._hardest_first(group)) for group in groups)
                continue
            owners = {pod: group for group in groups for pod in self._hardest_first(group)}
            yield from ((group, []) for group in groups if not group.moves)
            for group, pods in groupby(self.core.by_cards(list(owners)), key=owners.__getitem__):
                yield group, list(pods)

    def _hardest_first(self, group: MoveGroup) -> list[int]:
        """Return the group's pods, the largest first.

        Pods that won't come back go last, since their loss can't be undone if the drain gives up.
        """

        def rank(pod: int) -> tuple[bool, int, int]:
            moving = self.replay.moving_pods[pod]
            gpu = moving.info.footprint.gpu
            return moving.move.to is None, -gpu.count * (gpu.share or CARD // 2), -gpu.memory

        return sorted(self.pods[group], key=rank)

    def _nodes_of(self, groups: Iterable[MoveGroup]) -> Iterator[int]:
        return (self.fleet.index[name] for group in groups for name in group.nodes)


def _steers(hosts: Hosts, rules: PoolRules) -> bool:
    """Return whether the policy wants anchors, and the job may create them."""
    return rules.steer and "steer" not in hosts.fleet.snapshot.history.denied


def _moving_pods(hosts: Hosts, group: MoveGroup) -> Iterator[MovingPod]:
    """Yield each of the group's moves, with what a replay needs to know about it."""
    snapshot, rules = hosts.fleet.snapshot, group.rules
    for move in group.moves:
        info = pod_info(hosts, move)
        assert info is not None, f"{move.pod} is not on {move.source}"
        spec, may_evict = info.pod.spec, False
        # Only the pod's own rules can keep its replacement from starting beside it.
        if move.method == "surge" and (spec.affinity or spec.topology_spread_constraints):
            plain = inspect_drain(snapshot, move.source, rules, methods={move.uid: "evict"})
            may_evict = all(blocker.pod != move.pod for blocker in plain.blockers)
        yield MovingPod(move, info, rules, group.goal.name, _steers(hosts, rules), may_evict)
