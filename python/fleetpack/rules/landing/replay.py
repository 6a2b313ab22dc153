"""Hands some moves and the Pending pods to Rust's replay, and puts its objections into words."""

from collections.abc import Sequence

from fleetpack import _core
from fleetpack._core import Landing, Misfit
from fleetpack.fleet.footprints import PodInfo
from fleetpack.model.consolidations import Move, Obstacle
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.rules.fit.encoding import Encoding
from fleetpack.rules.fit.problem import Pod
from fleetpack.rules.fit.spread import PodToMove, would_gather
from fleetpack.rules.goals import GOALS
from fleetpack.rules.landing.hosts import Hosts
from fleetpack.rules.landing.moving_pod import MovingPod
from fleetpack.rules.landing.places import Places
from fleetpack.rules.landing.profiles import ScoringProfiles
from fleetpack.rules.landing.scene import ReplayPod, Scene
from fleetpack.rules.landing.schedulers import scheduler_of


def pod_info(hosts: Hosts, move: Move) -> PodInfo | None:
    """Return the pod that a move is about, or None if that pod has gone or is terminating."""
    if (node := hosts.fleet.index.get(move.source)) is None:
        return None
    for info in hosts.fleet.nodes[node].pod_infos:
        pod = info.pod
        if pod.metadata.uid == move.uid and pod.key == move.pod and not pod.terminating:
            return info
    return None


class Replay:
    """Some moves and the Pending pods, ready to be played as their schedulers would place them.

    `core` is the replay in Rust. It numbers the moving pods from 0, and the `pending` pods after
    them. The keyword arguments are sets of nodes. No move may land on a `reserved` node, and the
    plan means to empty the `to_empty` nodes. Pods can land only on `running` nodes, which by
    default are the fleet's.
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
        self._hosts, self._fleet = hosts, hosts.fleet
        self._running = hosts.running if running is None else running
        self.moving_pods = moving_pods
        self.pod_infos = [*(moving.info for moving in moving_pods), *pending]
        self.pending = range(len(moving_pods), len(self.pod_infos))
        self._terminating = hosts.terminating
        terminating = [info for _, info in self._terminating]
        ours = (
            PodToMove(moving.info.pod, GOALS[moving.goal].rules(moving.rules), moving.move.gathered)
            for moving in moving_pods
        )
        self._encoding = Encoding(
            self._fleet, self.pod_infos + terminating, resources=hosts.resources, moved_by_us=ours
        )
        self._places = Places(hosts, self._running, reserved)
        self._scene = self._build_scene(rules, to_empty)
        self.core = _core.Replay(self._scene)

    @property
    def has_rules_between_pods(self) -> bool:
        """Return whether any pod's affinity or spread makes the order of the moves matter."""
        return bool(self._scene.problem.counters)

    def copy_of_start(self) -> _core.Replay:
        """Return a second replay of the same scene, in which no pod has moved yet."""
        return _core.Replay(self._scene)

    def route(self, pods: Sequence[int], *, pinned: bool = False) -> list[Landing] | Obstacle:
        """Move the pods in an order near the given one, and return where each replacement lands.

        If no order lets every replacement land well, nothing changes, and the obstacle says what
        stopped the given order. With `pinned`, the first pod goes first.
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
        return self._places.why_unwelcome(moving, route.node)

    def shape_of(self, pod: int) -> int:
        """Return a number that pods share if they fit in the same places."""
        return self._scene.replay_pods[pod].shape

    def why_not(self, pod: int, node: int) -> str | None:
        """Say in a few words what keeps the pod off the node now, or return None if it fits."""
        misfit = self.core.misfit(pod, node)
        return self._encoding.describe(misfit, self.pod_infos[pod].pod) if misfit else None

    def _build_scene(self, rules: PoolRules, to_empty: int) -> Scene:
        """Return the plain data from which Rust makes the replay."""
        hosts, encoding, node_set = self._hosts, self._encoding, self._encoding.node_set
        profiles = ScoringProfiles(self._fleet, [info.pod for info in self.pod_infos], node_set)
        anywhere, known = node_set(self._running), node_set(self._running & hosts.known)
        all_rules = [*(moving.rules for moving in self.moving_pods), *(rules for _ in self.pending)]
        replay_pods = []
        for info, own_rules in zip(self.pod_infos, all_rules, strict=True):
            strays = self._places.strays(info)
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
        forgotten = self._describe_forgotten(replay_pods)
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
            forgotten=forgotten,
        )

    def _describe_moves(self, replay_pods: Sequence[ReplayPod], to_empty: int) -> None:
        """Fill in where each moving pod comes from, and where it may go."""
        fleet, node_set = self._fleet, self._encoding.node_set
        kept: dict[str, int] = {}  # by policy: the nodes to which the plan could send a pod
        for moving, replay_pod in zip(self.moving_pods, replay_pods, strict=False):
            rules, welcome = moving.rules, self._places.welcome(moving)
            if rules.policy not in kept:
                kept[rules.policy] = self._hosts.known & fleet.packed(rules.sharing) & ~to_empty
            replay_pod.welcome = node_set(welcome)
            replay_pod.alternatives = node_set(welcome & kept[rules.policy])
            home = fleet.index[moving.move.source]
            if not moving.info.pod.is_static:  # the kubelet keeps it running
                replay_pod.home = home
                replay_pod.cards = moving.info.cards if fleet.nodes[home].modelled else 0
            replay_pod.manner, replay_pod.steer = moving.manner, moving.steer
            spread_shape = self._encoding.with_spread(replay_pod.shape, moving.info.pod)
            replay_pod.spread_shape = None if spread_shape == replay_pod.shape else spread_shape
            replay_pod.target = fleet.index.get(moving.move.to or "")

    def _describe_forgotten(self, replay_pods: Sequence[ReplayPod]) -> list[Pod]:
        """Return the GPU use that HAMi has lost count of, and mark the replay's pods that have it.

        HAMi will lose count of such a pod's replacement too.
        """
        forgotten = {
            id(each.pod): Pod(self._encoding.gpu_alone(each.demand), node, each.cards)
            for node, each in self._hosts.forgotten
        }
        for info, replay_pod in zip(self.pod_infos, replay_pods, strict=True):
            if id(info.pod) in forgotten:
                replay_pod.forgotten_as = forgotten[id(info.pod)].shape
        return list(forgotten.values())

    def _nowhere(self, moving: MovingPod, misfits: Sequence[Misfit]) -> Obstacle:
        pod = moving.info.pod
        commonest = sorted(misfits, key=lambda misfit: -misfit.nodes)[:3]
        causes = ", ".join(f"{self._encoding.describe(m, pod)} ({m.nodes})" for m in commonest)
        when = "where its scheduler puts the others"
        if moving.manner == "surge":
            when = f"beside the old pod, and {when}"
        message = f"no node would take {pod.key}" + (f" {when}: {causes}" if causes else "")
        return Obstacle(Reason.WOULD_NOT_LAND, message + moving.steer_advice("; "), pod.key)

    def _gathering(self, moving: MovingPod, node: int, misfit: Misfit) -> Obstacle:
        """Return the obstacle for a replacement that may land beside its fellow replicas."""
        pod = moving.info.pod
        may = f"{pod.spec.scheduler_name} may put {pod.key} on {self._fleet.names[node]}"
        return would_gather(f"{may}, which would {self._encoding.harm_to_spread(misfit, pod)}", pod)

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
