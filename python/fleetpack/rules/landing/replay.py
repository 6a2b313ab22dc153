"""Poses some moves and the pending pods as a scene for Rust, and puts its objections in words."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

from fleetpack import _core
from fleetpack._core import Landing, Misfit
from fleetpack.fleet.footprints import PodInfo
from fleetpack.fleet.node_sets import members
from fleetpack.fleet.queues import is_kai_pod
from fleetpack.gpus import hami
from fleetpack.gpus.demand import GpuDemand
from fleetpack.model.consolidations import GoalName, Move, Obstacle
from fleetpack.model.names import PREFIX
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.rules.fit.encoding import Encoding
from fleetpack.rules.fit.problem import Pod
from fleetpack.rules.fit.single import may_have_cards, offers_by_name
from fleetpack.rules.fit.spread import Mover, would_gather
from fleetpack.rules.goals import GOALS
from fleetpack.rules.landing.hosts import Hosts
from fleetpack.rules.landing.profiles import Profiles
from fleetpack.rules.landing.scene import Manner, ReplayPod, Scene
from fleetpack.rules.landing.schedulers import scheduler_of
from fleetpack.rules.rule_sets import rule_set
from fleetpack.workloads.base import comes_back


class MovingPod(NamedTuple):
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
    """`core` numbers the moving_pods from 0, and the `pending` pods after them.

    The rest are sets of nodes. No move may land on a `reserved` node, and the plan means to empty
    the `to_empty` ones. Pods can land only on `running` nodes, which by default are the fleet's.
    """

    def __init__(
        self,
        hosts: Hosts,
        moving_pods: Sequence[MovingPod],
        pending: Sequence[PodInfo],
        rules: PoolRules,
        *,
        reserved: int = 0,
        to_empty: int = 0,
        running: int | None = None,
    ) -> None:
        self._hosts, self._fleet, self._reserved = hosts, hosts.fleet, reserved
        self._running = hosts.running if running is None else running
        self.moving_pods, self.pod_infos = (
            moving_pods,
            [*(moving.info for moving in moving_pods), *pending],
        )
        self.pending = range(len(moving_pods), len(self.pod_infos))
        self._terminating = hosts.terminating
        terminating = [info for _, info in self._terminating]
        ours = (
            Mover(moving.info.pod, GOALS[moving.goal].rules(moving.rules), moving.move.gathered)
            for moving in moving_pods
        )
        self._encoding = Encoding(
            self._fleet, self.pod_infos + terminating, resources=hosts.resources, moved_by_us=ours
        )
        self._stray_sets: dict[tuple[GpuDemand, int, bool], int] = {}
        self._full: dict[tuple[str, int], int] = {}  # the nodes that can't attach so many more
        self._scene = self._pose(rules, to_empty)
        self.core = _core.Replay(self._scene)

    @property
    def has_rules_between_pods(self) -> bool:
        return bool(self._scene.problem.counters)

    def copy_of_start(self) -> _core.Replay:
        return _core.Replay(self._scene)

    def route(self, pods: Sequence[int], *, pinned: bool = False) -> list[Landing] | Obstacle:
        """Moves the pods in an order near the given one. Without such an order, nothing changes.

        With `pinned`, the first goes first.
        """
        route = self.core.route(pods, pinned)
        if isinstance(route, list):
            return route
        moving = self.moving_pods[route.pod]
        if route.node is None:
            return self._nowhere(moving, route.misfits)
        if route.kind == "gathers":
            return self._gathering(moving, route.node, route.misfits[0])
        if route.kind == "waits":
            return self._waiting(moving, route.node)
        if route.kind == "overbooks":
            return self._overbooking(moving, route.node)
        return self._astray(moving, route.node)

    def shape_of(self, pod: int) -> int:
        return self._scene.replay_pods[pod].shape

    def why_not(self, pod: int, node: int) -> str | None:
        """In a few words, what keeps the pod off the node now."""
        misfit = self.core.misfit(pod, node)
        return self._encoding.describe(misfit, self.pod_infos[pod].pod) if misfit else None

    def _pose(self, rules: PoolRules, to_empty: int) -> Scene:
        hosts, encoding, node_set = self._hosts, self._encoding, self._encoding.node_set
        profiles = Profiles(self._fleet, [info.pod for info in self.pod_infos], node_set)
        anywhere, known = node_set(self._running), node_set(self._running & hosts.known)
        all_rules = [*(moving.rules for moving in self.moving_pods), *(rules for _ in self.pending)]
        replay_pods = []
        for info, own_rules in zip(self.pod_infos, all_rules, strict=True):
            strays = self._strays(info) | self._unattachable(info)
            profiles.add(
                info, scheduler_of(self._fleet.snapshot, info, own_rules), node_set(strays)
            )
            shape = encoding.shape(info, known if info.footprint.gpu.count else anywhere)
            replay_pods.append(
                ReplayPod(shape=shape, profile=0, welcome=anywhere, alternatives=anywhere)
            )
        found, numbers = profiles.finish()
        for replay_pod, number in zip(replay_pods, numbers, strict=True):
            replay_pod.profile = number
        self._describe_moves(replay_pods, to_empty)
        forgotten = {
            id(each.pod): Pod(encoding.gpu_alone(each.demand), node, each.cards)
            for node, each in hosts.forgotten
        }
        for info, replay_pod in zip(self.pod_infos, replay_pods, strict=True):
            if id(info.pod) in forgotten:  # and so will its replacement be
                replay_pod.forgotten_as = forgotten[id(info.pod)].shape
        terminating = [
            Pod(encoding.shape(t, known), node, t.cards) for node, t in self._terminating
        ]
        return Scene(
            problem=encoding.finish(nodes=False),
            hosts=hosts.converted(encoding),
            replay_pods=replay_pods,
            profiles=found,
            peer_groups=profiles.peer_groups,
            topologies=profiles.topologies,
            terminating=terminating,
            forgotten=list(forgotten.values()),
        )

    def _describe_moves(self, replay_pods: Sequence[ReplayPod], to_empty: int) -> None:
        fleet, node_set = self._fleet, self._encoding.node_set
        places: dict[Hashable, tuple[int, int]] = {}
        for moving, replay_pod in zip(self.moving_pods, replay_pods, strict=False):
            key = (
                moving.rules.policy,
                moving.goal,
                self._fitting(moving),
                moving.info.footprint.gpu.count > 0,
            )
            if key not in places:
                welcome = self._welcome(moving)
                alternatives = (
                    welcome & self._hosts.known & fleet.packed(moving.rules.sharing) & ~to_empty
                )
                places[key] = node_set(welcome), node_set(alternatives)
            replay_pod.welcome, replay_pod.alternatives = places[key]
            home = fleet.index[moving.move.source]
            if not moving.info.pod.is_static:  # the kubelet keeps it running
                replay_pod.home = home
                replay_pod.cards = moving.info.cards if fleet.nodes[home].modelled else 0
            replay_pod.manner, replay_pod.steer = _manner(moving), moving.steer
            spread_shape = self._encoding.with_spread(replay_pod.shape, moving.info.pod)
            replay_pod.spread_shape = None if spread_shape == replay_pod.shape else spread_shape
            replay_pod.target = fleet.index.get(moving.move.to or "")

    def _strays(self, info: PodInfo) -> int:
        """The nodes that a scheduler may choose, though we can't fit the pod to their GPUs."""
        fleet, gpu = self._fleet, info.footprint.gpu
        unknown = self._running & ~self._hosts.known
        if not gpu.count or not (unknown or fleet.serving(gpu) != fleet.sets.all):
            return 0
        # Such a pod asks for a resource by name, which other nodes may offer in another way.
        by_name = bool(gpu.units) or gpu.way == "kai"
        by_name = by_name or (gpu.way == "dra" and not info.pod.spec.resource_claims)
        _, suiting, _ = key = gpu, fleet.suiting(info.pod), by_name
        if key not in self._stray_sets:
            alike = members(unknown & suiting & fleet.serving(gpu))
            roomy = fleet.sets.of(
                index for index in alike if may_have_cards(fleet.nodes[index], gpu)
            )
            if by_name:
                others = members(self._running & suiting & ~fleet.serving(gpu))
                roomy |= fleet.sets.of(i for i in others if offers_by_name(fleet.nodes[i], gpu))
            self._stray_sets[key] = roomy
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
        return fleet.sets.of(
            i for i in nodes if may_have_cards(fleet.nodes[i], gpu, gpu.share or 1)
        )

    def _fitting(self, moving: MovingPod) -> int:
        """The nodes whose GPUs will do, and that can attach its volumes."""
        nodes = self._fleet.sets.all & ~self._unattachable(moving.info)
        if not moving.info.footprint.gpu.count:
            return nodes
        if moving.info.footprint.gpu.way == "hami":
            nodes &= ~self._fleet.sets.of(self._locks)
        return nodes & self._hosts.known & self._fleet.equal_to(moving.info)

    @cached_property
    def _locks(self) -> dict[int, str]:
        """Return what has locked each node on which HAMi can bind no pod just now."""
        nodes, snapshot = self._fleet.nodes, self._fleet.snapshot
        holders = {
            i: hami.lock_holder(n.node, snapshot) for i, n in enumerate(nodes) if n.way == "hami"
        }
        return {index: holder for index, holder in holders.items() if holder}

    def _welcome(self, moving: MovingPod) -> int:
        nodes = self._running & self._fitting(moving) & ~self._reserved
        if GOALS[moving.goal].opens_empty_nodes:
            return nodes
        if moving.info.footprint.gpu.count:
            nodes &= self._fleet.sets.pool(moving.rules.selector)
        return nodes & ~self._hosts.idle

    def _nowhere(self, moving: MovingPod, misfits: Sequence[Misfit]) -> Obstacle:
        pod = moving.info.pod
        commonest = sorted(misfits, key=lambda misfit: -misfit.nodes)[:3]
        causes = ", ".join(f"{self._encoding.describe(m, pod)} ({m.nodes})" for m in commonest)
        when = "where its scheduler puts the others"
        if _manner(moving) == "surge":
            when = f"beside the old pod, and {when}"
        message = f"no node would take {pod.key}" + (f" {when}: {causes}" if causes else "")
        return Obstacle(Reason.WOULD_NOT_LAND, message + _steer_advice(moving, "; "), pod.key)

    def _gathering(self, moving: MovingPod, node: int, misfit: Misfit) -> Obstacle:
        """Return the obstacle for a replacement that may land beside its fellow replicas."""
        pod = moving.info.pod
        may = f"{pod.spec.scheduler_name} may put {pod.key} on {self._fleet.names[node]}"
        return would_gather(f"{may}, which would {self._encoding.broken_promise(misfit, pod)}", pod)

    def _waiting(self, moving: MovingPod, node: int) -> Obstacle:
        pod = moving.info.pod
        leaving = min(info.pod.key for home, info in self._terminating if home == node)
        message = (
            f"KAI would keep {pod.key} pending on {self._fleet.names[node]} until the terminating "
            f"pod {leaving} has gone"
        )
        return Obstacle(Reason.WOULD_WAIT, message, pod.key, passing=True)

    def _overbooking(self, moving: MovingPod, node: int) -> Obstacle:
        pod = moving.info.pod
        message = (
            f"HAMi may give {pod.key} a card of {self._fleet.names[node]} that has no room for it, "
            "since HAMi stops counting a pod whose init container has no GPU; let such init "
            "containers ask for the same GPU"
        )
        return Obstacle(Reason.WOULD_NOT_LAND, message, pod.key)

    def _astray(self, moving: MovingPod, index: int) -> Obstacle:
        pod, node, name = moving.info.pod, self._fleet.nodes[index], self._fleet.names[index]
        may = f"{pod.spec.scheduler_name} may put {pod.key} on"
        uses_gpu, steer = moving.info.footprint.gpu.count > 0, _steer_advice(moving, ", or ")
        option = None if moving.rules.steer else ("steer", "true")
        keeps_to_pool = not GOALS[moving.goal].opens_empty_nodes
        reason: str
        if moving.info.footprint.gpu.way == "hami" and index in self._locks:
            message = (
                f"{may} {name}, and keep it Pending while {self._locks[index]} has HAMi's lock"
            )
            return Obstacle(Reason.WOULD_WAIT, message, pod.key, passing=True)
        if self._reserved >> index & 1:
            reason = Reason.WOULD_LAND_ON_RESERVED
            message = f"{may} {name}, which is being evacuated or cleared for a waiting pod"
            message += _steer_advice(moving, "; ")
        elif self._unattachable(moving.info) >> index & 1:
            reason = Reason.WOULD_NOT_LAND
            message = f"{may} {name}, which can attach no more volumes; keep the pod off that node"
            message += steer
        elif uses_gpu and keeps_to_pool and not moving.rules.selects(node.node):
            reason = Reason.WOULD_LEAVE_POOL
            message = f"{may} {name}, outside the pool; give the pod a node selector for the pool"
            message += steer
        elif uses_gpu and not self._hosts.known >> index & 1:
            reason = Reason.WOULD_LAND_UNMODELLED
            message = f"{may} {name}, whose free GPUs we can't tell; keep the pod off that node"
            message += steer
        elif uses_gpu and (change := self._fleet.downgrade(moving.info, index)):
            reason = change.reason
            message = f"{change.message}, and {pod.spec.scheduler_name} may put it there; "
            message += f"keep the pod off such nodes{steer}"
        else:
            reason = Reason.WOULD_OPEN_NODE
            message = (
                f"{may} the empty node {name}, which would save nothing; remove that node, or set "
                f'{PREFIX}close-empty-nodes: "true" on its pool\'s policy'
            )
            if moving.rules.selects(node.node):
                option = ("close-empty-nodes", "true")
            else:
                message = (
                    f"{may} the empty node {name}, outside the pool; keep the pod off it{steer}"
                )
        return Obstacle(reason, message, pod.key, option=option)


def _manner(moving: MovingPod) -> Manner:
    if not comes_back(moving.info.pod):
        return "vanish"
    if moving.move.method == "surge":
        return "surge-or-evict" if moving.may_evict else "surge"
    return "evict" if rule_set(GOALS[moving.goal].rules(moving.rules)).checks_fit else "regardless"


def _steer_advice(moving: MovingPod, joint: str) -> str:
    return "" if moving.rules.steer else f'{joint}set {PREFIX}steer: "true" on the policy'
