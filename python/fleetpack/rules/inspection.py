"""Which pods a node's drain moves, by which method, and all that forbids it."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from fleetpack.fleet.footprints import PodInfo
from fleetpack.fleet.node_sets import members
from fleetpack.fleet.occupancy import DISRUPTION_TAINTS, Occupancy, occupancy_of
from fleetpack.fleet.queues import Queues
from fleetpack.fleet.storage import Storage
from fleetpack.gpus.demand import to_milli
from fleetpack.gpus.signs import uses_gpu
from fleetpack.gpus.tensorfusion import DEFRAG_SOURCE
from fleetpack.model.budgets import Budget
from fleetpack.model.consolidations import Method, Move, Obstacle
from fleetpack.model.names import DRAINING_TAINT, DRAINING_TAINTS, PREFIX
from fleetpack.model.nodes import Taint
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.resources import BUDGETS
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.admission import image_blocker, quota_blockers
from fleetpack.rules.budgets import Budgets, budget_blocker, needs_spare
from fleetpack.rules.opt_outs import node_opt_outs, pod_opt_outs
from fleetpack.rules.owners import Workload
from fleetpack.rules.rule_sets import rule_set
from fleetpack.rules.surge import Surges
from fleetpack.rules.volumes import volume_blockers
from fleetpack.rules.work import runs_to_completion, work_blockers
from fleetpack.support.times import timestamp

_DRAINING = Taint(DRAINING_TAINT, effect="NoSchedule")
_STUCK_AFTER = timedelta(minutes=5)
_RANK = {reason.value: rank for rank, reason in enumerate(Reason)}


class Inspection(Struct, gc=False):
    pod_infos: list[PodInfo]  # those that the drain moves, in name order
    blockers: list[Obstacle]  # the most lasting first
    surging: set[str] = set()  # by `Pod.key`, like the next
    only_replicas: set[str] = set()

    @property
    def pods(self) -> list[Pod]:
        return [info.pod for info in self.pod_infos]

    def method(self, pod: Pod) -> Method:
        return "surge" if pod.key in self.surging else "evict"

    def takes_service_down(self, pod: Pod) -> bool:
        return pod.key in self.only_replicas and pod.key not in self.surging

    def move(self, info: PodInfo, target: str | None, cards: int) -> Move:
        """`cards` are the target's, as a bit mask."""
        pod, returns = info.pod, comes_back(info.pod)
        return Move(
            pod.key,
            target if returns else None,
            pod.metadata.uid,
            pod.workload,
            to_milli(info.piece * info.footprint.gpu.count),
            only_replica=pod.key in self.only_replicas,
            method=self.method(pod),
            source=pod.spec.node_name,
            cards=tuple(members(cards)) if returns else (),
        )


def inspect_drain(
    snapshot: Snapshot,
    node: str,
    rules: PoolRules,
    *,
    methods: Mapping[str, Method] = {},
    moving: Mapping[str, int] = {},
) -> Inspection:
    """What a drain of the node moves now, and what blocks it, our own draining taint aside.

    `methods`, by uid, are judged as they are; other pods get the one that suits them. `moving`
    counts, by workload, the replicas that our own moves have taken out.

    Neither the threshold nor room elsewhere is looked at. Cooldowns and set-aside nodes come from
    `snapshot.history`.
    """
    occupancy = occupancy_of(snapshot, node)
    inspection = Inspector(snapshot, Storage(snapshot)).inspect(occupancy, rules, methods, moving)
    if obstacle := exclusion(occupancy, rules, own_taint=False):
        inspection.blockers.insert(0, obstacle)
    return inspection


def comes_back(pod: Pod) -> bool:
    """Whether a controller replaces the pod once it is evicted."""
    return pod.metadata.controller is not None and not pod.is_static


def exclusion(occupancy: Occupancy, rules: PoolRules, *, own_taint: bool = True) -> Obstacle | None:
    """Why the node is neither a source nor a destination."""
    node = occupancy.node
    if node.metadata.deletion_timestamp:
        return Obstacle(Reason.LEAVING, "the node is being deleted")
    for taint in node.spec.taints:
        if taint.key in DISRUPTION_TAINTS and (own_taint or taint.key not in DRAINING_TAINTS):
            message = f"the node is already being drained (taint {taint.key})"
            return Obstacle(Reason.LEAVING, message)
    if DEFRAG_SOURCE in node.metadata.labels:
        return Obstacle(Reason.LEAVING, "TensorFusion's defragmenter is emptying the node")
    if node.readiness != "True":
        message = "the node is not Ready, so evicted pods might never stop"
        return Obstacle(Reason.NOT_READY, message)
    return rule_set(rules).why_unusable(occupancy, rules)


class Inspector:
    """Reads only what concerns the pods of the nodes that it is asked about."""

    def __init__(self, snapshot: Snapshot, storage: Storage) -> None:
        self.queues = Queues(snapshot)
        self._snapshot, self._storage = snapshot, storage
        self._budgets: dict[str, Budgets] = {}  # by namespace
        self._surges = Surges(snapshot, storage)
        self._workloads: dict[str, Workload] = {}

    def inspect(
        self,
        occupancy: Occupancy,
        rules: PoolRules,
        methods: Mapping[str, Method] = {},
        moving: Mapping[str, int] = {},
    ) -> Inspection:
        found = Inspection([], list(self._node_blockers(occupancy)))
        for info in sorted(occupancy.pod_infos, key=lambda info: info.pod.key):
            pod = info.pod
            if pod.terminating:
                found.blockers += _stuck_blockers(pod, self._snapshot.time)
                continue
            workload = self._workload(pod.workload)
            found.blockers += pod_opt_outs(pod, workload.opt_outs, rules, self._snapshot.time)
            if pod.is_static and rule_set(rules).protects_pods:
                found.blockers += _static_blockers(pod)
                continue
            found.pod_infos.append(info)
            found.blockers += work_blockers(pod, rules, self._snapshot)
            if rule_set(rules).protects_pods:
                found.blockers += _toleration_blockers(pod)
                if pod.spec.volumes:
                    found.blockers += volume_blockers(self._storage, pod, rules)
            if pod.is_detached:
                self._judge_detached(found, pod, methods)
            else:
                planned, out = methods.get(pod.metadata.uid), moving.get(workload.name, 0)
                self._judge_move(found, pod, workload, rules, planned, out)
        found.blockers += self._waits(occupancy.node.name, found.pods, rules)
        if rules.waived:
            found.blockers = [b for b in found.blockers if b.cause not in rules.waived]
        found.blockers.sort(key=lambda blocker: _RANK[blocker.reason])
        return found

    def _node_blockers(self, occupancy: Occupancy) -> Iterator[Obstacle]:
        if occupancy.node.name == self._snapshot.own_node:
            message = "fleetpack itself runs here; run it outside the pool"
            yield Obstacle(Reason.OWN_NODE, message, cause="fleetpack's own pod")
        yield from node_opt_outs(occupancy.node)
        yield from occupancy.layout.pins

    def _judge_detached(self, found: Inspection, pod: Pod, methods: Mapping[str, Method]) -> None:
        """Its replacement exists already, so only its own eviction is left to judge."""
        found.surging.add(pod.key)
        if obstacle := budget_blocker(pod, self._covering(pod), 1, surging=True):
            found.blockers.append(obstacle)
        if pod.metadata.uid not in methods:
            message = f"pod {pod.key} is being replaced by a surge, which has to end first"
            found.blockers.append(Obstacle(Reason.MOVING, message, pod.key, passing=True))

    def _judge_move(
        self,
        found: Inspection,
        pod: Pod,
        workload: Workload,
        rules: PoolRules,
        planned: Method | None,
        moving: int,
    ) -> None:
        budgets = self._covering(pod)
        only, spare = workload.is_only(pod), needs_spare(budgets, workload.wanted)
        must_surge = spare or (only and rules.downtime == "never")
        wants = rules.surge == "always" or (rules.surge == "needed" and (only or spare))
        hindrance = None
        if wants or must_surge or planned == "surge":
            hindrance = self._surges.hindrance(pod, workload)
            if not (hindrance or planned == "surge"):
                hindrance = self._lack_of_quota(pod)
        surging = planned == "surge" if planned else wants and not hindrance
        if surging:
            found.surging.add(pod.key)
        if only and comes_back(pod):
            found.only_replicas.add(pod.key)

        blockers = found.blockers
        if surging and hindrance:
            message = f"pod {pod.key} was to start its replacement first, but {hindrance}"
            blockers.append(Obstacle(Reason.CANNOT_SURGE, message, pod.key))
        if only and rules.downtime == "never" and not surging:
            blockers.append(_downtime(pod, hindrance, rules))
        if obstacle := budget_blocker(pod, budgets, workload.wanted, surging=surging):
            blockers.append(_with_surge_advice(obstacle, hindrance, rules) if spare else obstacle)
        if not comes_back(pod):
            return
        blockers += quota_blockers(self._snapshot, self.queues, pod, surging=surging)
        if obstacle := image_blocker(self._snapshot, pod):
            blockers.append(obstacle)
        if not runs_to_completion(pod):
            blockers += workload.blockers(pod, rules)
            if obstacle := workload.shortage(pod, moving, surging=surging):
                blockers.append(obstacle)

    def _workload(self, name: str) -> Workload:
        if name not in self._workloads:
            self._workloads[name] = Workload(self._snapshot, name)
        return self._workloads[name]

    def _covering(self, pod: Pod) -> list[Budget]:
        namespace = pod.metadata.namespace
        if namespace not in self._budgets:
            self._budgets[namespace] = Budgets(self._snapshot.within(BUDGETS, namespace))
        return self._budgets[namespace].covering(pod)

    def _lack_of_quota(self, pod: Pod) -> str | None:
        full = next(quota_blockers(self._snapshot, self.queues, pod, surging=True), None)
        return f"{full.cause} can't hold both pods" if full else None

    def _waits(self, node: str, pods: Sequence[Pod], rules: PoolRules) -> Iterator[Obstacle]:
        history, now = self._snapshot.history, self._snapshot.time
        aside = history.set_aside.get(node)
        if aside and now < aside.until:
            yield Obstacle(
                Reason.SET_ASIDE,
                f"its last drain was given up ({aside.reason}: {aside.message}); it is left alone "
                f"until {timestamp(aside.until)}",
            )
        keys = {pod.workload: pod.key for pod in pods} if history.moved and rules.cooldown else {}
        moved = ((history.moved[name], name) for name in keys if name in history.moved)
        for time, name in sorted(moved, reverse=True):
            if now < (until := time + rules.cooldown):
                yield Obstacle(
                    Reason.COOLDOWN,
                    f"a drain moved {name} a short while ago; {PREFIX}cooldown lets it move again "
                    f"at {timestamp(until)}",
                    keys[name],
                )


def _stuck_blockers(pod: Pod, now: datetime) -> Iterator[Obstacle]:
    """Moving the others would not empty the node."""
    due = pod.metadata.deletion_timestamp  # the end of its grace period
    if due and now - due > _STUCK_AFTER:
        message = f"pod {pod.key} should have been gone at {timestamp(due)}; see to its finalizers"
        yield Obstacle(Reason.STUCK_POD, message, pod.key, cause="a pod that is stuck terminating")


def _static_blockers(pod: Pod) -> Iterator[Obstacle]:
    if uses_gpu(pod):
        yield Obstacle(
            Reason.STATIC_POD,
            f"the static pod {pod.key} holds a GPU and cannot be evicted; remove its manifest "
            "from the node",
            pod.key,
        )


def _toleration_blockers(pod: Pod) -> Iterator[Obstacle]:
    if _DRAINING.tolerated_by(pod.spec.tolerations):
        yield Obstacle(
            Reason.TOLERATES_DRAIN,
            f"pod {pod.key} tolerates the taint {_DRAINING}, so its replacement could come "
            "straight back; narrow its tolerations",
            pod.key,
            cause="a toleration of the draining taint",
        )


def _downtime(pod: Pod, hindrance: str | None, rules: PoolRules) -> Obstacle:
    stays = f"pod {pod.key} is an only replica, and the policy has {PREFIX}downtime: never"
    if hindrance:
        return Obstacle(
            Reason.DOWNTIME,
            f"{stays}; it can't start its replacement first, since {hindrance}",
            pod.key,
            cause="an only replica that can't run twice",
            option=("downtime", "allow"),
        )
    if rules.surge != "never":
        return Obstacle(Reason.DOWNTIME, f"{stays}; it was planned as a plain eviction", pod.key)
    return _with_surge_advice(Obstacle(Reason.DOWNTIME, stays, pod.key), None, rules)


def _with_surge_advice(obstacle: Obstacle, hindrance: str | None, rules: PoolRules) -> Obstacle:
    if hindrance and rules.surge != "never":
        advice = f"it can't start its replacement first, since {hindrance}"
        return replace(obstacle, message=f"{obstacle.message}; {advice}")
    if hindrance or rules.surge != "never":
        return obstacle
    return replace(
        obstacle,
        message=f"{obstacle.message}; {PREFIX}surge: needed would start its replacement first",
        cause="the need for a spare replica",
        option=("surge", "needed"),
    )
