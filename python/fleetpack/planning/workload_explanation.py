"""Picks out of a plan what concerns one workload: whether and how each pod moves, or why not."""

from collections.abc import Collection

from fleetpack.model import resources
from fleetpack.model.consolidations import Consolidation, Move, all_drains
from fleetpack.model.desired import Desired
from fleetpack.model.plan import PodVerdict, WorkloadExplanation
from fleetpack.model.pods import Pod
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.moves.stays import kept_node
from fleetpack.planning.planner import PassPlan, plan_pass
from fleetpack.planning.settings import PlanSettings
from fleetpack.rules.inspection import inspect_drain
from fleetpack.support.errors import UsageError
from fleetpack.support.wording import did_you_mean, listed
from fleetpack.workloads.base import WorkloadRef


def explain_workload(
    name: str, desired: Desired, snapshot: Snapshot, settings: PlanSettings
) -> WorkloadExplanation:
    """Plan a pass, and return a verdict on each of the workload's pods.

    `name` is `namespace/name`, `namespace/Kind/name`, or the namespace and name of one of its pods.
    """
    key = _workload_key(name, snapshot)
    planned = plan_pass(desired, snapshot, settings)
    pods = sorted((pod for pod in snapshot.pods_of(key) if not pod.finished), key=lambda p: p.key)
    verdicts = tuple(_verdict(pod, planned, snapshot) for pod in pods)
    pools, policies = planned.plan.consolidations, {verdict.policy for verdict in verdicts}
    warnings = (text for pool in pools if pool.policy in policies for text in pool.warnings)
    return WorkloadExplanation(
        workload=key, pods=verdicts, policies=len(pools), warnings=tuple(dict.fromkeys(warnings))
    )


def _workload_key(name: str, snapshot: Snapshot) -> str:
    running = {pod.workload for pod in snapshot.pods if not pod.finished}
    refs = sorted(map(WorkloadRef.parse, running))
    found = [ref.key for ref in refs if name.lower() in (ref.key.lower(), _short(ref).lower())]
    if len(found) > 1:
        raise UsageError(f'"{name}" could be {listed(found)}; give one of those')
    if found:
        return found[0]
    namespace, _, pod_name = name.partition("/")
    if (pod := snapshot.find(resources.PODS, pod_name, namespace)) and pod.workload in running:
        return str(pod.workload)
    raise UsageError(f'no workload "{name}" has a pod{_hint(name, refs)}')


def _short(ref: WorkloadRef) -> str:
    return f"{ref.namespace}/{ref.name}"


def _hint(name: str, refs: Collection[WorkloadRef]) -> str:
    elsewhere = [_short(ref) for ref in refs if ref.name == name.rpartition("/")[2]]
    if elsewhere:
        return f'; did you mean "{elsewhere[0]}"?'
    return did_you_mean(name, map(_short, refs))


def _verdict(pod: Pod, planned: PassPlan, snapshot: Snapshot) -> PodVerdict:
    node = pod.spec.node_name
    pools = [p for p in planned.plan.consolidations if any(n.node == node for n in p.nodes)]
    for pool in pools:
        if moving := _moving(pod, pool):
            return moving
    if not node:
        return PodVerdict(pod=pod.key, node=None, reason="NoNode", message="It has no node yet.")
    if not pools:
        message = "No policy selects its node."
        return PodVerdict(pod=pod.key, node=node, reason="NoPolicy", message=message)
    return _staying(pod, pools[0], planned, snapshot)


def _moving(pod: Pod, pool: Consolidation) -> PodVerdict | None:
    """Return the verdict on a pod that the pool's plan moves, or None if it doesn't."""

    def verdict(move: Move, soon: bool, message: str) -> PodVerdict:
        return PodVerdict(
            pod=pod.key,
            node=pod.spec.node_name,
            policy=pool.policy,
            reason="Drain" if soon else "Later",
            message=message,
            move=move,
            method=move.method,
            downtime=move.causes_downtime,
        )

    for place, drain in enumerate(all_drains([pool])):
        for move in (move for move in drain.moves if move.pod == pod.key):
            soon = place < len(pool.drains)
            why = f"The plan {'moves pods off' if drain.partial else 'empties'} its node."
            waits = "" if soon else drain.waits_for or pool.message
            return verdict(move, soon, f"{why} For now, that waits: {waits}" if waits else why)
    for room in pool.rooms:
        for move in (move for move in room.moves if move.pod == pod.key):
            return verdict(move, True, f"That makes room for {room.pod}.")
    return None


def _staying(pod: Pod, pool: Consolidation, planned: PassPlan, snapshot: Snapshot) -> PodVerdict:
    """Say why the node stays, and what would happen to this pod if the node were to be emptied.

    A plan stops looking at a node once it knows that the node stays, so the rules are asked again.
    """
    node, rules = pod.spec.node_name, planned.rules[pool.policy]
    kept = next((kept for kept in pool.kept if kept.node == node), None)
    inspection = inspect_drain(snapshot, node, rules)
    obstacles = [each for each in inspection.blockers if each.pod == pod.key]
    blockers = list(kept_node(node, rules, obstacles).blockers) if obstacles else []
    blockers += (b for b in (kept.blockers if kept else ()) if b.pod == pod.key)
    movable = pod.key in {each.key for each in inspection.pods}
    if pod.is_daemon or pod.terminating:
        message = "No drain moves this pod: it belongs to its node, or is stopping already."
        reason = "NotMoved"
    elif kept:
        reason, message = kept.reason, kept.message
    else:
        reason, message = pool.reason, pool.message
    return PodVerdict(
        pod=pod.key,
        node=node,
        policy=pool.policy,
        reason=reason,
        message=message,
        method=inspection.method(pod) if movable and not blockers else None,
        downtime=movable and not blockers and inspection.takes_service_down(pod),
        blockers=tuple({(b.reason, b.message): b for b in blockers}.values()),
    )
