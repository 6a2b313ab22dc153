"""Plays errands in a given order, as the pass and the schedulers would."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import groupby

from fleetpack._core import Landing
from fleetpack.fleet.node_sets import members
from fleetpack.gpus.amounts import CARD
from fleetpack.model.consolidations import GoalName, Obstacle
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.planning.moves.groups import Errand
from fleetpack.rules.goals import evacuated_nodes
from fleetpack.rules.inspection import inspect_drain
from fleetpack.rules.landing.hosts import Hosts
from fleetpack.rules.landing.replay import MovingPod, Replay, pod_info
from fleetpack.rules.waiting import pending_pod_infos


class Harm(IntEnum):
    """What a step does to the rest of the plan."""

    NONE = 0
    DETOUR = 1  # a pod lands on a node that the plan drains later
    SPOILS = 2  # a pod that moves later loses its place


DEPENDS = Obstacle(Reason.OUT_OF_ORDER, "Its pods' rules hold only once another drain is done.")
HARMS = Obstacle(
    Reason.OUT_OF_ORDER, "Other drains go first, since its pods would get in their way."
)


class Stage:
    def __init__(self, hosts: Hosts, errands: Sequence[Errand], pools: Sequence[PoolRules]) -> None:
        self._hosts, self.index, self.names = hosts, hosts.fleet.index, hosts.fleet.names
        moving_pods: list[MovingPod] = []
        self.pods: dict[Errand, range] = {}
        for errand in errands:
            self.pods[errand] = range(len(moving_pods), len(moving_pods) + len(errand.moves))
            moving_pods += _moving_pods(hosts, errand)
        reserved = self._set(errand for errand in errands if errand.arrivals)
        for rules in pools:
            reserved |= evacuated_nodes(hosts.fleet, rules)
        pending, to_empty = pending_pod_infos(hosts.fleet).pod_infos, self._set(errands)
        self.replay = Replay(
            hosts, moving_pods, pending, pools[0], reserved=reserved, to_empty=to_empty
        )
        self.core = self.replay.core
        self._waiting = {self.replay.pod_infos[n].pod.key: n for n in self.replay.pending}
        # The packer's own moves, whose rules between pods may rely on earlier ones.
        self._as_packed = (
            self.replay.copy_of_start() if self.replay.has_rules_between_pods else None
        )
        if self._as_packed:
            self._as_packed.seat_all(self.replay.pending)
        self._as_packed_start = self._as_packed.mark() if self._as_packed else 0
        self._closable: dict[tuple[str, GoalName], set[int]] = {}
        self._empty = {node for rules in pools for node in members(hosts.closable(rules))}
        self._closed: set[int] = set()
        self._sources: set[int] = set()
        self._closed_for: tuple[str, GoalName] | None = None
        self._minds_the_rest = False
        self.landings: list[Landing] = []  # in turn
        self.receivers: set[int | None] = set()
        self.harm = Harm.NONE

    def begin(self, order: Sequence[Errand], promised: Collection[Errand] = ()) -> None:
        """Back to the snapshot, with the sources of `order` closed and the pending pods seated.

        Room is held for the pods of `promised`, so that harm to them shows, and is mended.
        """
        self.core.undo(0)
        if self._as_packed:
            self._as_packed.undo(self._as_packed_start)
        self.landings, self.receivers, self.harm = [], set(), Harm.NONE
        self._sources = {self.index[name] for errand in order for name in errand.nodes}
        self._closed_for = None
        # As before each eviction, a pending pod is taken to want the room on nodes in use.
        self._close(self._sources | self._empty)
        homeless = self.core.seat_all(self.replay.pending)
        self._close(self._sources)
        self.core.seat_all(homeless)
        self._minds_the_rest = bool(promised)
        self.core.promise([pod for errand in promised for pod in self.pods[errand]])

    def play(
        self, order: Sequence[Errand], most: Mapping[Errand, Harm] = {}
    ) -> dict[Errand, Obstacle]:
        """Returns those that fail or do more harm than the `most` that they may."""
        failed: dict[Errand, Obstacle] = {}
        begun: set[Errand] = set()
        for errand, pods in self._runs(order):
            if errand in failed:
                continue
            if obstacle := self._make(errand, pods, errand not in begun, most.get(errand)):
                failed[errand] = obstacle
                self._give_up(errand, obstacle)
            begun.add(errand)
        return failed

    def append(self, errand: Errand, most: Harm) -> Obstacle | None:
        """Plays one more, whose nodes no pod has landed on. If it fails, nothing changes."""
        nodes = [self.index[name] for name in errand.nodes]
        self._sources.update(nodes)
        self._closed.update(nodes)
        self.core.set_closed(nodes, True)
        if obstacle := self._make(errand, self._hardest_first(errand), True, most):
            self._give_up(errand, obstacle)
        return obstacle

    def has_received(self, errand: Errand) -> bool:
        return any(self.index[name] in self.receivers for name in errand.nodes)

    def in_workable_order(self, errands: Sequence[Errand]) -> tuple[list[Errand], list[Errand]]:
        """Those that can follow what was played, in an order that works, and those that can't."""
        if self._as_packed is None:
            return list(errands), []
        done: list[Errand] = []
        left = list(errands)
        while followed := [errand for errand in left if self._as_packed.follow(self.pods[errand])]:
            done += followed
            gone = set(followed)
            left = [errand for errand in left if errand not in gone]
        return done, left

    def _make(
        self, errand: Errand, pods: Sequence[int], is_first: bool, most: Harm | None
    ) -> Obstacle | None:
        self._close_for(errand)
        mark, as_packed = self.core.mark(), self._as_packed
        as_packed_mark = as_packed.mark() if as_packed else 0
        if is_first and as_packed and not as_packed.follow(self.pods[errand]):
            return DEPENDS
        route = self.replay.route(pods)
        obstacle = route if isinstance(route, Obstacle) else self._arrive(errand)
        if obstacle is None and not isinstance(route, Obstacle):
            harm = Harm(self.core.absorb(route)) if self._minds_the_rest else Harm.NONE
            if most is None or harm <= most:
                self.landings += route
                self.receivers.update(landing.node for landing in route)
                self.harm = max(self.harm, harm)
                return None
        self.core.undo(mark)
        if as_packed:
            as_packed.undo(as_packed_mark)
        return obstacle or HARMS

    def _arrive(self, errand: Errand) -> Obstacle | None:
        for key, name in errand.arrivals:
            pod, node = self._waiting.get(key), self.index[name]
            if pod is None:
                continue
            self.core.set_closed([node], False)
            why = self.replay.why_not(pod, node)
            self.core.place(pod, node)
            self.core.set_closed([node], True)
            if why:
                return Obstacle(Reason.WOULD_NOT_LAND, f"{key} would not fit on {name}: {why}", key)
        return None

    def _give_up(self, errand: Errand, obstacle: Obstacle) -> None:
        if obstacle.reason != Reason.OUT_OF_ORDER:
            self.core.release(self.pods[errand])
        nodes = {self.index[name] for name in errand.nodes}
        self._sources -= nodes
        nodes -= self._closable[errand.rules.policy, errand.goal]
        self._closed -= nodes
        self.core.set_closed(list(nodes), False)

    def _close_for(self, errand: Errand) -> None:
        key = errand.rules.policy, errand.goal
        if key not in self._closable:
            self._closable[key] = set(members(self._hosts.closable(errand.rules, errand.goal)))
        if key != self._closed_for:
            self._closed_for = key
            self._close(self._sources | self._closable[key])

    def _close(self, nodes: set[int]) -> None:
        self.core.set_closed(list(self._closed - nodes), False)
        self.core.set_closed(list(nodes - self._closed), True)
        self._closed = set(nodes)

    def _runs(self, order: Sequence[Errand]) -> Iterator[tuple[Errand, list[int]]]:
        """Errand by errand, unless a steered pod needs its card before another node's pod comes."""
        for _, group in groupby(order, key=lambda errand: (errand.rules.policy, errand.goal)):
            errands = list(group)
            if errands[0].arrivals or not _steers(self._hosts, errands[0].rules):
                yield from ((errand, self._hardest_first(errand)) for errand in errands)
                continue
            owners = {pod: errand for errand in errands for pod in self._hardest_first(errand)}
            yield from ((errand, []) for errand in errands if not errand.moves)
            for errand, pods in groupby(self.core.by_cards(list(owners)), key=owners.__getitem__):
                yield errand, list(pods)

    def _hardest_first(self, errand: Errand) -> list[int]:
        """Pods that won't come back go last: that can't be undone if the drain is given up."""

        def rank(pod: int) -> tuple[bool, int, int]:
            move, info, *_ = self.replay.moving_pods[pod]
            gpu = info.footprint.gpu
            return move.to is None, -gpu.count * (gpu.share or CARD // 2), -gpu.memory

        return sorted(self.pods[errand], key=rank)

    def _set(self, errands: Iterable[Errand]) -> int:
        nodes = (self.index[name] for errand in errands for name in errand.nodes)
        return self._hosts.fleet.sets.of(nodes)


def _steers(hosts: Hosts, rules: PoolRules) -> bool:
    return rules.steer and "steer" not in hosts.fleet.snapshot.history.denied


def _moving_pods(hosts: Hosts, errand: Errand) -> Iterator[MovingPod]:
    snapshot, rules = hosts.fleet.snapshot, errand.rules
    for move in errand.moves:
        info = pod_info(hosts, move)
        assert info is not None, f"{move.pod} is not on {move.source}"
        spec, may_evict = info.pod.spec, False
        # Only its own rules can keep a replacement from starting beside the old pod.
        if move.method == "surge" and (spec.affinity or spec.topology_spread_constraints):
            plain = inspect_drain(snapshot, move.source, rules, methods={move.uid: "evict"})
            may_evict = all(blocker.pod != move.pod for blocker in plain.blockers)
        yield MovingPod(move, info, rules, errand.goal, _steers(hosts, rules), may_evict)
