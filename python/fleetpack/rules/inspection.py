"""Says which pods a node's drain moves, by which method, and everything that forbids the drain.

The plan and the drain both ask here, so they can't disagree. This module only walks the node's
pods. Each rule is a function in a module beside it, which yields an `Obstacle` for what it finds.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec import Struct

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
from fleetpack.rules.admission import image_blocker, limit_range_blocker, quota_blockers
from fleetpack.rules.budgets import Budgets, budget_blocker
from fleetpack.rules.consent import allows_downtime
from fleetpack.rules.opt_outs import node_opt_outs, pod_opt_outs
from fleetpack.rules.owners import missing_evidence, owner_blockers, shortage
from fleetpack.rules.rule_sets import rule_set
from fleetpack.rules.surge import MethodChooser
from fleetpack.rules.unchecked import missing_permission
from fleetpack.rules.volumes import volume_blockers
from fleetpack.rules.work import work_blockers
from fleetpack.support import clock
from fleetpack.support.times import timestamp
from fleetpack.workloads.base import Workload, comes_back, runs_to_completion
from fleetpack.workloads.chain import Siblings
from fleetpack.workloads.kinds import workload_named
from fleetpack.workloads.unasked_gpus import named_card

_DRAINING = Taint(DRAINING_TAINT, effect="NoSchedule")
_STUCK_AFTER = timedelta(minutes=5)
_RANK = {reason.value: rank for rank, reason in enumerate(Reason)}


class Inspection(Struct, gc=False):
    """What an inspection of one node has found."""

    pod_infos: list[PodInfo]  # those that the drain moves, in name order
    blockers: list[Obstacle]  # the most lasting first
    surging: set[str] = set()  # by `Pod.key`, like the next
    only_replicas: set[str] = set()

    @property
    def pods(self) -> list[Pod]:
        return [info.pod for info in self.pod_infos]

    def method(self, pod: Pod) -> Method:
        """Return whether the pod moves by a surge or by an eviction."""
        return "surge" if pod.key in self.surging else "evict"

    def takes_service_down(self, pod: Pod) -> bool:
        """Return whether the pod is an only replica that would be evicted without a surge."""
        return pod.key in self.only_replicas and pod.key not in self.surging

    def move(self, info: PodInfo, target: str | None, cards: int) -> Move:
        """Return the pod's move to `target`. `cards` are the target's, as a bit mask."""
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
    """Return what a drain of the node would move now, and what blocks it but our own taint.

    `methods` gives the planned method by the pod's uid, and is only judged. Other pods get the
    method that suits them. `moving` counts, by workload, the replicas that we have taken out.

    Neither the threshold nor room elsewhere is looked at. Cooldowns and set-aside nodes come from
    `snapshot.history`.
    """
    occupancy = occupancy_of(snapshot, node)
    inspection = Inspector(snapshot).inspect(occupancy, rules, methods, moving)
    if obstacle := exclusion(occupancy, rules, own_taint=False):
        inspection.blockers.insert(0, obstacle)
    return inspection


def exclusion(occupancy: Occupancy, rules: PoolRules, *, own_taint: bool = True) -> Obstacle | None:
    """Return why the node is neither a source nor a destination, or None if it may be both."""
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
    """Inspects nodes of one snapshot, and reads only what concerns the pods on those nodes."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.queues = Queues(snapshot)
        self._snapshot, self._storage = snapshot, Storage(snapshot)
        self._budgets: dict[str, Budgets] = {}  # by namespace
        self._methods = MethodChooser(snapshot, self.queues)
        self._siblings = Siblings(snapshot)
        self._workloads: dict[str, Workload] = {}

    def inspect(
        self,
        occupancy: Occupancy,
        rules: PoolRules,
        methods: Mapping[str, Method] = {},
        moving: Mapping[str, int] = {},
    ) -> Inspection:
        """Return the node's pods that a drain moves, and its blockers. See `inspect_drain`."""
        rules = rules.on(occupancy.node)
        protects_pods = rule_set(rules).protects_pods
        found = Inspection([], list(self._node_blockers(occupancy)))
        for info in sorted(occupancy.pod_infos, key=lambda info: info.pod.key):
            pod = info.pod
            if pod.terminating:
                found.blockers += _stuck_blockers(pod, self._snapshot.time)
                continue
            workload = self.workload(pod.workload)
            found.blockers += pod_opt_outs(pod, workload, rules)
            if pod.is_static and protects_pods:
                found.blockers += _static_blockers(pod)
                continue
            found.pod_infos.append(info)
            lost_work = list(work_blockers(pod, workload, rules))
            found.blockers += lost_work
            if protects_pods:
                found.blockers += _toleration_blockers(pod)
                found.blockers += _named_card_blockers(pod)
                found.blockers += volume_blockers(self._storage, pod, rules)
            if pod.is_detached:
                self._judge_detached(found, pod, methods)
            else:
                planned, out = methods.get(pod.metadata.uid), moving.get(workload.key, 0)
                # Nobody should be told to allow downtime for a pod that would stay even then.
                allowed = bool(lost_work) or allows_downtime(workload, pod, rules)
                self._judge_move(found, pod, workload, rules, planned, out, allowed=allowed)
        found.blockers += self._waits(occupancy.node.name, found.pods, rules)
        if rules.waived:
            found.blockers = [b for b in found.blockers if b.cause not in rules.waived]
        found.blockers.sort(key=lambda blocker: _RANK[blocker.reason])
        return found

    def _node_blockers(self, occupancy: Occupancy) -> Iterator[Obstacle]:
        if occupancy.node.name == self._snapshot.own_node:
            message = "fleetpack itself runs here; run it outside the pool"
            yield Obstacle(Reason.OWN_NODE, message, cause="fleetpack's own pod")
        if refused := missing_permission(self._snapshot):
            yield refused
        yield from node_opt_outs(occupancy.node)
        yield from occupancy.layout.pins

    def _judge_detached(self, found: Inspection, pod: Pod, methods: Mapping[str, Method]) -> None:
        """Judge a pod in mid-surge. Its replacement exists, so only its eviction is left."""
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
        *,
        allowed: bool,
    ) -> None:
        """Choose how the pod moves, and add whatever keeps it from being replaced in that way.

        `allowed` says whether the pod's downtime is accepted.
        """
        blockers = found.blockers
        choice = self._methods.choose(
            pod, workload, self._covering(pod), rules, downtime_allowed=allowed, planned=planned
        )
        blockers += choice.blockers
        if choice.surges:
            found.surging.add(pod.key)
        if choice.only_replica:
            found.only_replicas.add(pod.key)
        if not comes_back(pod):
            return
        blockers += quota_blockers(workload, self.queues, pod, surging=choice.surges)
        obstacles = [limit_range_blocker(workload, pod), image_blocker(self._snapshot, pod)]
        if not runs_to_completion(pod):
            if not allowed:
                blockers += missing_evidence(pod, workload, self._siblings)
            blockers += owner_blockers(pod, workload, rules)
            obstacles.append(shortage(pod, workload, moving, surging=choice.surges))
        blockers += filter(None, obstacles)

    def workload(self, key: str) -> Workload:
        """Return a workload, whose owners and replicas are then read only once."""
        if key not in self._workloads:
            self._workloads[key] = workload_named(self._snapshot, key)
        return self._workloads[key]

    def _covering(self, pod: Pod) -> list[Budget]:
        namespace = pod.metadata.namespace
        if namespace not in self._budgets:
            self._budgets[namespace] = Budgets(self._snapshot.within(BUDGETS, namespace))
        return self._budgets[namespace].covering(pod)

    def _waits(self, node: str, pods: Sequence[Pod], rules: PoolRules) -> Iterator[Obstacle]:
        """Yield what earlier drains make the node wait for: a failed drain, or a recent move."""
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
    """Yield an obstacle if the terminating pod is overdue, and so would keep the node in use."""
    due = pod.metadata.deletion_timestamp  # the end of its grace period
    if due and now - clock.reading_at(due) > _STUCK_AFTER:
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
    if pod.spec.tolerations and _DRAINING.tolerated_by(pod.spec.tolerations):
        yield Obstacle(
            Reason.TOLERATES_DRAIN,
            f"pod {pod.key} tolerates the taint {_DRAINING}, so its replacement could come "
            "straight back; narrow its tolerations",
            pod.key,
            cause="a toleration of the draining taint",
        )


def _named_card_blockers(pod: Pod) -> Iterator[Obstacle]:
    if card := named_card(pod):
        yield Obstacle(
            Reason.PINNED_DEVICE,
            f"pod {pod.key} names the card {card} in its environment, which no other node has; "
            "have it request a GPU",
            pod.key,
            cause="a card that is named in a pod's environment",
        )
