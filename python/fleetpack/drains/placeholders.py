"""Creates and deletes the placeholder pods that make an autoscaler start a cheaper node.

The history records a request before its pod exists, and a placeholder without a request is
deleted by the next pass. If no pass comes, the pod's own deadline ends it and frees its node.
"""

import logging
from contextlib import suppress
from datetime import timedelta

from msgspec.structs import replace

from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.errors import (
    AdmissionError,
    ClusterError,
    ConflictError,
    ForbiddenError,
    NotFoundError,
    UnavailableError,
)
from fleetpack.cluster.history import update_history
from fleetpack.drains import waits
from fleetpack.drains.anchors import pause_pod
from fleetpack.fleet.fleet import Fleet
from fleetpack.model.consolidations import Consolidation, Drain
from fleetpack.model.history import History
from fleetpack.model.names import GPU_RESOURCE, PLACEHOLDER_LABEL
from fleetpack.model.nodes import Node
from fleetpack.model.placeholders import PLACEHOLDER_PREFIX, Swap, SwapRequest, is_placeholder
from fleetpack.model.pods import Pod
from fleetpack.model.resources import PODS
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.planner import PassPlan
from fleetpack.rules import swaps
from fleetpack.rules.goals.replace import moves_to_new_node
from fleetpack.support.fields import Json, lookup
from fleetpack.support.redaction import fingerprint

log = logging.getLogger(__name__)


class Placeholders:
    """One pass's work on placeholders. Call `tend` just before the drains start."""

    def __init__(self, cluster: Cluster, namespace: str, drain_timeout: timedelta) -> None:
        self._cluster, self._namespace = cluster, namespace
        self._drain_timeout = drain_timeout

    def tend(self, pass_plan: PassPlan, snapshot: Snapshot) -> bool:
        """Delete the spent placeholders, ask for the plan's swaps, and say whether any changed."""
        pools = {pool.policy: pool for pool in pass_plan.plan.consolidations}
        spent = {pod.key: pod for pod in placeholders_in(snapshot, self._namespace)}
        for policy, request in snapshot.history.swaps.items():
            pod = swaps.placeholder_of(snapshot, request)
            rules = pass_plan.rules.get(policy) if policy in pass_plan.may_evict else None
            if pod is None:
                if snapshot.time >= request.next_try:
                    self._record(policy, None)
            elif policy in pass_plan.rested or (
                rules and self._is_needed(pod, request, rules, pools[policy], snapshot)
            ):  # its plan is from before the node came
                spent.pop(pod.key, None)
        for pod in spent.values():
            try:
                remove(self._cluster, pod)
            except (ForbiddenError, AdmissionError) as error:
                log.warning("%s", error)
        due = [(name, drain) for name, pool in pools.items() for drain in pool.drains if drain.swap]
        for policy, drain in due:
            self._ask(drain, pass_plan.rules[policy], snapshot)
        return bool(spent or due)

    def _is_needed(
        self,
        pod: Pod,
        request: SwapRequest,
        rules: PoolRules,
        pool: Consolidation,
        snapshot: Snapshot,
    ) -> bool:
        """Return whether the placeholder stays. If not, record when to ask for a node again."""
        is_paused = snapshot.pause and snapshot.pause.active(snapshot.time)
        if is_paused or not rules.replace_nodes:
            given_up = swaps.GivenUp("nodes may not be replaced at present", failed=False)
        elif not any(map(moves_to_new_node, pool.drains)):
            is_planned = any(map(moves_to_new_node, pool.later))
            why = swaps.why_given_up(Fleet(snapshot), rules, request, pod, is_planned)
            if why is None:
                return True
            given_up = why
        else:
            self._record(rules.policy, replace(request, next_try=snapshot.time + rules.cooldown))
            return False  # its room is needed for the pods now
        level = logging.WARNING if given_up.failed else logging.INFO
        log.log(level, "%s: not replaced, since %s", request.node, given_up.why)
        rest = swaps.REST_AFTER_FAILURE if given_up.failed else rules.cooldown
        self._record(rules.policy, replace(request, next_try=snapshot.time + rest))
        return False

    def _ask(self, drain: Drain, rules: PoolRules, snapshot: Snapshot) -> None:
        assert drain.swap is not None
        node, now = snapshot.nodes_by_name[drain.node], snapshot.time
        name = PLACEHOLDER_PREFIX + fingerprint([node.metadata.uid, now])[:16]
        until = now + waits.TIMEOUTS_FOR_A_NODE * (rules.drain_timeout or self._drain_timeout)
        request = SwapRequest(node.name, f"{self._namespace}/{name}", until, next_try=until)
        self._record(rules.policy, request)
        if refusal := self._create(name, drain.swap, node, snapshot):
            log.warning("%s: not replaced, since %s", node.name, refusal)
            self._record(rules.policy, replace(request, next_try=now + swaps.REST_AFTER_FAILURE))
        else:
            log.info("%s: asked the autoscaler for %s in its place", node.name, drain.opens[0].node)

    def _create(self, name: str, swap: Swap, old: Node, snapshot: Snapshot) -> str:
        """Create the placeholder, or return why that can't be done."""
        body = placeholder_pod(name, self._namespace, swap, old)
        pods = Target(PODS, namespace=self._namespace)
        try:
            # A default PriorityClass could let the placeholder preempt a workload.
            priority = lookup(self._cluster.as_dry_run().create(pods, body), "spec", "priority")
            nodes = swaps.nodes_of_types(Fleet(snapshot), swap.instance_types)
            if victim := swaps.lower_priority_pod(nodes, priority or 0):
                return f"its placeholder could preempt {victim.key}"
            with suppress(ConflictError):  # an earlier attempt made it
                self._cluster.create(pods, body)
        except UnavailableError:
            raise
        except ClusterError as error:
            return f"its placeholder was refused: {error}"
        return ""

    def _record(self, policy: str, request: SwapRequest | None) -> None:
        def change(history: History) -> History:
            others = {name: each for name, each in history.swaps.items() if name != policy}
            return replace(history, swaps=others | ({policy: request} if request else {}))

        update_history(self._cluster, self._namespace, change)


def placeholders_in(snapshot: Snapshot, namespace: str) -> list[Pod]:
    """Return the placeholders of the fleetpack in `namespace` that have yet to be deleted."""
    pods = snapshot.within(PODS, namespace)
    return [pod for pod in pods if is_placeholder(pod.metadata) and not pod.terminating]


def remove(cluster: Cluster, pod: Pod) -> None:
    """Delete a placeholder, unless it has gone already."""
    with suppress(NotFoundError, ConflictError):
        cluster.delete(Target(PODS, pod.metadata.name, pod.metadata.namespace), pod.metadata.uid)


def remove_all(cluster: Cluster, namespace: str) -> None:
    """Delete every placeholder, for a pass that has no plan to judge them by."""
    listing = cluster.list(Target(PODS, namespace=namespace), Pod, labelSelector=PLACEHOLDER_LABEL)
    for pod in listing.items:
        if is_placeholder(pod.metadata):
            remove(cluster, pod)


def placeholder_pod(name: str, namespace: str, swap: Swap, old: Node) -> Json:
    """Return a pod that runs nothing, asks for what the swap needs, and fits only its types."""
    pod = pause_pod(name, namespace, PLACEHOLDER_LABEL, waits.PLACEHOLDER_LIFE)
    pod["metadata"]["annotations"] = {"karpenter.sh/do-not-disrupt": "true"}
    # The API server wants a limit for every resource that can't be overcommitted.
    pod["spec"]["containers"][0]["resources"] = {"requests": swap.requests, "limits": swap.requests}
    of_type = {"key": swaps.INSTANCE_TYPE, "operator": "In", "values": swap.instance_types}
    required = {"nodeSelectorTerms": [{"matchExpressions": [of_type]}]}
    taints = {GPU_RESOURCE, *(taint.key for taint in old.spec.taints if taint.repels)}
    pod["spec"] |= {
        "nodeSelector": swap.node_selector,
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
        "tolerations": [{"key": key, "operator": "Exists"} for key in sorted(taints)],
    }
    return pod
