"""Tells whether a pool is growing, in which case an emptied node would be needed again at once.

Each sign of growth expires, so a pod that can never start, or a node that never boots, does not
stop consolidation for good.
"""

from datetime import datetime, timedelta

from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.footprints import PodInfo
from fleetpack.fleet.node_sets import members
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.nodes import Node
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.rules.fit.single import is_large_enough
from fleetpack.rules.waiting import pending_pod_infos
from fleetpack.support import clock

# Twice the time after which cluster-autoscaler and Karpenter give up on a new node.
LONGEST_WAIT_FOR_A_NODE = timedelta(minutes=30)

_KARPENTER_CLAIMED = "karpenter.sh/registered"
_KARPENTER_BOOTED = "karpenter.sh/initialized"
_NOT_READY_TAINT = "node.kubernetes.io/not-ready"


def why_pool_grows(fleet: Fleet, policy: PoolRules) -> Obstacle | None:
    """Return an obstacle if a node of the pool is booting, or a pod is waiting for one."""
    for index in members(fleet.sets.pool(policy.selector)):
        if _is_booting(fleet.nodes[index].node, fleet.snapshot.time):
            message = f"The pool is growing: {fleet.names[index]} is starting."
            return Obstacle(Reason.POOL_GROWING, message)
    if pod := pod_waiting_for(fleet, policy):
        message = f"The pool is growing: {pod.key} is waiting for a node."
        return Obstacle(Reason.POOL_GROWING, message, pod.key)
    return None


def pod_waiting_for(fleet: Fleet, policy: PoolRules) -> Pod | None:
    """Return a pod for which the autoscaler is likely to start a node of this pool."""
    pool, now = fleet.sets.pool(policy.selector), fleet.snapshot.time
    for info in pending_pod_infos(fleet).pod_infos:
        if _has_just_found_no_room(info, now) and _suits(fleet, pool, info):
            return info.pod
    return None


def _is_booting(node: Node, now: datetime) -> bool:
    metadata = node.metadata
    if metadata.deletion_timestamp or not metadata.creation_timestamp:
        return False
    awaits_gpus = _KARPENTER_CLAIMED in metadata.labels and _KARPENTER_BOOTED not in metadata.labels
    is_starting = node.readiness != "True" or awaits_gpus or node.taint(_NOT_READY_TAINT)
    return bool(is_starting) and _is_recent(metadata.creation_timestamp, now)


def _has_just_found_no_room(info: PodInfo, now: datetime) -> bool:
    verdict = info.pod.condition("PodScheduled")
    if verdict is None or (verdict.status, verdict.reason) != ("False", "Unschedulable"):
        return False
    since = verdict.last_transition_time or info.pod.metadata.creation_timestamp
    return since is None or _is_recent(since, now)


def _suits(fleet: Fleet, pool: int, info: PodInfo) -> bool:
    """Return whether the pod wants a GPU, and a new node like one of the pool's could run it."""
    demand = info.footprint.gpu
    if not demand.count or info.pod.is_daemon:
        return False
    nodes = pool & fleet.suiting(info.pod) & fleet.serving(demand)
    return any(is_large_enough(fleet.nodes[index], info.footprint) for index in members(nodes))


def _is_recent(written: datetime, now: datetime) -> bool:
    return now < clock.reading_at(written) + LONGEST_WAIT_FOR_A_NODE
