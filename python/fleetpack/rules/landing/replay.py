"""Poses some moves and the pending pods as a scene for Rust, and puts its objections in words."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from fleetpack import _core
from fleetpack.fleet.footprints import PodInfo
from fleetpack.fleet.node_sets import members
from fleetpack.fleet.occupancy import Occupancy
from fleetpack.fleet.queues import is_kai_pod
from fleetpack.gpus.amounts import CARD
from fleetpack.gpus.demand import GpuDemand
from fleetpack.model.consolidations import GoalName, Move, Obstacle
from fleetpack.model.names import PREFIX
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.rules.fit.encoding import Encoding
from fleetpack.rules.fit.problem import Misfit
from fleetpack.rules.goals import GOALS
from fleetpack.rules.inspection import comes_back
from fleetpack.rules.landing.hosts import Hosts
from fleetpack.rules.landing.profiles import Profiles, scheduler_of
from fleetpack.rules.landing.scene import Manner, Scene, Stop, Traveller
from fleetpack.rules.rule_sets import rule_set


class Trip(NamedTuple):
    move: Move
    info: PodInfo
    rules: PoolRules
    goal: GoalName = "consolidate"
    steer: bool = False
    may_evict: bool = False  # if a surge finds no place beside the old pod


def pod_info(hosts: Hosts, move: Move) -> PodInfo | None:
    """None if the pod has gone, or is going."""
    if (node := hosts.fleet.index.get(move.source)) is None:
        return None
    for info in hosts.fleet.nodes[node].pod_infos:
        pod = info.pod
        if pod.metadata.uid == move.uid and pod.key == move.pod and not pod.terminating:
            return info
    return None


class Replay:
    """`core` numbers the trips from 0, and the `pending` pods after them.

    The rest are sets of nodes. No move may land on a `reserved` node, and the plan means to empty
    the `doomed` ones. Pods can land only on `running` nodes, which by default are the fleet's.
    """

    def __init__(
        self,
        hosts: Hosts,
        trips: Sequence[Trip],
        pending: Sequence[PodInfo],
        rules: PoolRules,
        *,
        reserved: int = 0,
        doomed: int = 0,
        running: int | None = None,
    ) -> None:
        self._hosts, self._fleet, self._reserved = hosts, hosts.fleet, reserved
        self._running = hosts.running if running is None else running
        self.trips, self.pod_infos = trips, [*(trip.info for trip in trips), *pending]
        self.pending = range(len(trips), len(self.pod_infos))
        self._leavers = hosts.leavers
        leavers = [info for _, info in self._leavers]
        self._encoding = Encoding(self._fleet, self.pod_infos + leavers, resources=hosts.resources)
        self._stray_sets: dict[tuple[GpuDemand, int], int] = {}
        self._full: dict[tuple[str, int], int] = {}  # the nodes that can't attach so many more
        self._scene = self._pose(rules, doomed)
        self.core = _core.Replay(self._scene)

    @property
    def has_rules_between_pods(self) -> bool:
        return bool(self._scene.problem.counters)

    def copy_of_start(self) -> _core.Replay:
        return _core.Replay(self._scene)

    def route(self, pods: Sequence[int], *, pinned: bool = False) -> list[Stop] | Obstacle:
        """Moves the pods in an order near the given one. Without such an order, nothing changes.

        With `pinned`, the first goes first.
        """
        stops, refusal = self.core.route(pods, pinned)
        if refusal is None:
            return [Stop(*stop) for stop in stops]
        pod, node, waits, misfits = refusal
        if node is None:
            return self._nowhere(self.trips[pod], misfits)
        return (
            self._waiting(self.trips[pod], node) if waits else self._astray(self.trips[pod], node)
        )

    def shape_of(self, pod: int) -> int:
        return self._scene.travellers[pod].shape

    def why_not(self, pod: int, node: int) -> str | None:
        """In a few words, what keeps the pod off the node now."""
        (misfit,) = self.core.misfits(pod, [node])
        return misfit and self._encoding.describe(misfit, self.pod_infos[pod].pod)

    def _pose(self, rules: PoolRules, doomed: int) -> Scene:
        hosts, encoding, node_set = self._hosts, self._encoding, self._encoding.node_set
        profiles = Profiles(self._fleet, [info.pod for info in self.pod_infos], node_set)
        anywhere, known = node_set(self._running), node_set(self._running & hosts.known)
        all_rules = [*(trip.rules for trip in self.trips), *(rules for _ in self.pending)]
        travellers = []
        for info, own_rules in zip(self.pod_infos, all_rules, strict=True):
            strays = self._strays(info) | self._unattachable(info)
            profiles.add(info, scheduler_of(info, own_rules), node_set(strays))
            shape = encoding.shape(info, known if info.footprint.gpu.count else anywhere)
            travellers.append(Traveller(shape=shape, profile=0, welcome=anywhere, havens=anywhere))
        found, numbers = profiles.finish()
        for traveller, number in zip(travellers, numbers, strict=True):
            traveller.profile = number
        self._describe_trips(travellers, doomed)
        leavers = [(encoding.shape(t, known), node, t.cards) for node, t in self._leavers]
        return Scene(
            problem=encoding.finish(nodes=False),
            hosts=hosts.converted(encoding),
            travellers=travellers,
            profiles=found,
            crowds=profiles.crowds,
            topologies=profiles.topologies,
            leavers=leavers,
        )

    def _describe_trips(self, travellers: Sequence[Traveller], doomed: int) -> None:
        fleet, node_set = self._fleet, self._encoding.node_set
        places: dict[Hashable, tuple[int, int]] = {}
        for trip, traveller in zip(self.trips, travellers, strict=False):
            key = (
                trip.rules.policy,
                trip.goal,
                self._fitting(trip),
                trip.info.footprint.gpu.count > 0,
            )
            if key not in places:
                welcome = self._welcome(trip)
                havens = welcome & self._hosts.known & fleet.packed(trip.rules.sharing) & ~doomed
                places[key] = node_set(welcome), node_set(havens)
            traveller.welcome, traveller.havens = places[key]
            home = fleet.index[trip.move.source]
            if not trip.info.pod.is_static:  # the kubelet keeps it running
                traveller.home = home, trip.info.cards if fleet.nodes[home].modelled else 0
            traveller.manner, traveller.steer = _manner(trip), trip.steer
            traveller.target = fleet.index.get(trip.move.to or "")

    def _strays(self, info: PodInfo) -> int:
        """The nodes that a scheduler may choose, though we can't fit the pod to their GPUs."""
        fleet, gpu = self._fleet, info.footprint.gpu
        unknown = self._running & ~self._hosts.known
        if not gpu.count or not (unknown or fleet.serving(gpu) != fleet.sets.all):
            return 0
        _, suiting = key = gpu, fleet.suiting(info.pod)
        if key not in self._stray_sets:
            alike = members(unknown & suiting & fleet.serving(gpu))
            roomy = fleet.sets.of(index for index in alike if _may_take(fleet.nodes[index], gpu))
            self._stray_sets[key] = roomy | fleet.strays(info) & self._running
        return self._stray_sets[key]

    def _unattachable(self, info: PodInfo) -> int:
        """KAI ignores the limit on attached volumes, so it may bind a pod where it can't start."""
        fleet, pod, gpu = self._fleet, info.pod, info.footprint.gpu
        wanted = fleet.storage.attachments(pod)
        if not (wanted and pod.spec.node_name and is_kai_pod(pod)):
            return 0
        full = 0
        for resource, count in wanted:
            if (resource, count) not in self._full:
                left = (fleet.storage.attachable(name, resource) for name in fleet.names)
                self._full[resource, count] = fleet.sets.of(
                    index for index, room in enumerate(left) if room < count
                )
            full |= self._full[resource, count]
        nodes = members(full & self._running & fleet.suiting(pod) & fleet.serving(gpu))
        return fleet.sets.of(i for i in nodes if _may_take(fleet.nodes[i], gpu, gpu.share or 1))

    def _fitting(self, trip: Trip) -> int:
        """The nodes whose GPUs will do, and that can attach its volumes."""
        nodes = self._fleet.sets.all & ~self._unattachable(trip.info)
        if not trip.info.footprint.gpu.count:
            return nodes
        return nodes & self._hosts.known & self._fleet.equal_to(trip.info)

    def _welcome(self, trip: Trip) -> int:
        nodes = self._running & self._fitting(trip) & ~self._reserved
        if GOALS[trip.goal].opens_empty_nodes:
            return nodes
        if trip.info.footprint.gpu.count:
            nodes &= self._fleet.sets.pool(trip.rules.selector)
        return nodes & ~self._hosts.idle

    def _nowhere(self, trip: Trip, misfits: Sequence[tuple[Misfit, int]]) -> Obstacle:
        pod = trip.info.pod
        commonest = sorted(misfits, key=lambda entry: -entry[1])[:3]
        causes = ", ".join(f"{self._encoding.describe(m, pod)} ({n})" for m, n in commonest)
        when = "where its scheduler puts the others"
        if _manner(trip) == "surge":
            when = f"beside the old pod, and {when}"
        message = f"no node would take {pod.key}" + (f" {when}: {causes}" if causes else "")
        return Obstacle(Reason.WOULD_NOT_LAND, message + _steer_advice(trip, "; "), pod.key)

    def _waiting(self, trip: Trip, node: int) -> Obstacle:
        pod = trip.info.pod
        leaver = min(info.pod.key for home, info in self._leavers if home == node)
        message = (
            f"KAI would keep {pod.key} pending on {self._fleet.names[node]} until the terminating "
            f"pod {leaver} has gone"
        )
        return Obstacle(Reason.WOULD_WAIT, message, pod.key, passing=True)

    def _astray(self, trip: Trip, index: int) -> Obstacle:
        pod, node, name = trip.info.pod, self._fleet.nodes[index], self._fleet.names[index]
        may = f"{pod.spec.scheduler_name} may put {pod.key} on"
        uses_gpu, steer = trip.info.footprint.gpu.count > 0, _steer_advice(trip, ", or ")
        option = None if trip.rules.steer else ("steer", "true")
        keeps_to_pool = not GOALS[trip.goal].opens_empty_nodes
        reason: str
        if self._reserved >> index & 1:
            reason = Reason.WOULD_LAND_ON_RESERVED
            message = f"{may} {name}, which is being evacuated or cleared for a waiting pod"
            message += _steer_advice(trip, "; ")
        elif self._unattachable(trip.info) >> index & 1:
            reason = Reason.WOULD_NOT_LAND
            message = f"{may} {name}, which can attach no more volumes; keep the pod off that node"
            message += steer
        elif uses_gpu and keeps_to_pool and not trip.rules.selects(node.node):
            reason = Reason.WOULD_LEAVE_POOL
            message = f"{may} {name}, outside the pool; give the pod a node selector for the pool"
            message += steer
        elif uses_gpu and not self._hosts.known >> index & 1:
            reason = Reason.WOULD_LAND_UNMODELLED
            message = f"{may} {name}, whose free GPUs we can't tell; keep the pod off that node"
            message += steer
        elif uses_gpu and (change := self._fleet.downgrade(trip.info, index)):
            reason = change.reason
            message = f"{change.message}, and {pod.spec.scheduler_name} may put it there; "
            message += f"keep the pod off such nodes{steer}"
        else:
            reason = Reason.WOULD_OPEN_NODE
            message = (
                f"{may} the empty node {name}, which would save nothing; remove that node, or set "
                f'{PREFIX}close-empty-nodes: "true" on its pool\'s policy'
            )
            if trip.rules.selects(node.node):
                option = ("close-empty-nodes", "true")
            else:
                message = (
                    f"{may} the empty node {name}, outside the pool; keep the pod off it{steer}"
                )
        return Obstacle(reason, message, pod.key, option=option)


def _may_take(node: Occupancy, gpu: GpuDemand, piece: int = 1) -> bool:
    """By what could be read of its cards. A share needs `piece` free, by default any room."""
    least = CARD if gpu.share == CARD else piece
    return sum(free >= least for free in node.cards) >= gpu.count


def _manner(trip: Trip) -> Manner:
    if not comes_back(trip.info.pod):
        return "vanish"
    if trip.move.method == "surge":
        return "surge-or-evict" if trip.may_evict else "surge"
    return "evict" if rule_set(GOALS[trip.goal].rules(trip.rules)).checks_fit else "regardless"


def _steer_advice(trip: Trip, joint: str) -> str:
    return "" if trip.rules.steer else f'{joint}set {PREFIX}steer: "true" on the policy'
