"""The two sets of rules that a policy can have: fleetpack's own, and the vendor's `gpu-only`.

`first-fit` and `optimal` differ only in how hard they search, and share the full rules. `gpu-only`
reproduces the vendor's controller, which compares sums of `gpu-fraction` annotations and looks at
little else. `rule_set` chooses between the two. Other modules ask the chosen set what applies,
and never test the strategy's name.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from typing import ClassVar

from fleetpack.fleet.occupancy import Occupancy
from fleetpack.gpus.amounts import CARD
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.names import GPU_RESOURCE, PREFIX
from fleetpack.model.nodes import Node
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.support.times import timestamp
from fleetpack.support.wording import listed

# A pod that will have gone by then is no reason to put a drain off.
_SOON = timedelta(minutes=5)


class RuleSet:
    """fleetpack's own rules: every blocker counts, and every pod must really fit where it goes."""

    # Whether a pod stays for what a move would cost it: its volumes, its job, its gang, its
    # tolerations, or being a static pod. Opt-outs, budgets and missing owners count either way.
    protects_pods = True
    # Whether a pod moves only if a node with an equal card has room for it beside the Pending
    # pods, and its scheduler will put it on such a node.
    checks_fit = True
    # The options whose defaults differ from those of `PoolRules`.
    defaults: ClassVar[Mapping[str, object]] = {}

    def why_unusable(self, node: Occupancy, rules: PoolRules) -> Obstacle | None:
        """Return why the node's GPUs make it neither a source nor a destination, if they do."""
        return node.excluded(rules.sharing)

    def why_no_candidate(
        self, node: Occupancy, rules: PoolRules, now: datetime
    ) -> Iterator[Obstacle]:
        """Yield why consolidation passes the node over, before any pod's blockers are asked."""
        if not node.gpus:
            yield Obstacle(Reason.NO_GPUS, f"the node has no allocatable {GPU_RESOURCE}")
        elif terminating := _why_terminating_pod_keeps(node, now):
            yield terminating
        elif node.in_use:
            yield from self._why_busy_node_stays(node, rules)
        elif keys := sorted(pod.key for pod in workload_pods(node)):
            idle = f"its GPUs are idle, and it runs only pods without one: {listed(keys, 3)}"
            yield from self._why_idle_node_stays(idle, rules)
        else:
            yield Obstacle(Reason.EMPTY, "no workload uses its GPUs")
            return
        if self.checks_fit and node.gpus and (young := why_too_young(node.node, rules, now)):
            yield young

    def candidate_pods(self, rules: PoolRules) -> str:
        """Return, for a message, the kind of pods that make a node a candidate."""
        return "GPU pods" if rules.whole_gpu_nodes else "fractional GPU pods"

    def _why_busy_node_stays(self, node: Occupancy, rules: PoolRules) -> Iterator[Obstacle]:
        """Yield why a node whose GPUs are in use is no candidate."""
        if full := _above_threshold(node, node.used, rules):
            yield full
        elif not (rules.whole_gpu_nodes or node.has_shares):
            yield Obstacle(
                Reason.NO_FRACTIONAL_PODS,
                f'its pods use only whole GPUs; set {PREFIX}whole-gpu-nodes: "true" on the policy '
                "to drain such nodes too",
                cause="using only whole GPUs",
                option=("whole-gpu-nodes", "true"),
            )

    def _why_idle_node_stays(self, idle: str, rules: PoolRules) -> Iterator[Obstacle]:
        """Yield why a node that runs only pods without a GPU is no candidate."""
        if not rules.idle_gpu_nodes:
            yield Obstacle(
                Reason.IDLE_GPUS,
                f'{idle}; set {PREFIX}idle-gpu-nodes: "true" on the policy to drain such nodes too',
                cause="running only pods without a GPU",
                option=("idle-gpu-nodes", "true"),
            )


class GpuOnly(RuleSet):
    """The vendor's rule: a node is drained if its fractions add up to less than others' room."""

    protects_pods = False
    checks_fit = False
    # Whoever names `gpu-only` asks for the vendor's rule, which simply evicts.
    defaults: ClassVar[Mapping[str, object]] = {
        "ownerless_pods": "evict",
        "downtime": "allow",
        "surge": "never",
        "steer": False,
        "min_ready": timedelta(0),
    }

    def why_unusable(self, node: Occupancy, rules: PoolRules) -> Obstacle | None:
        return node.unreadable

    def candidate_pods(self, rules: PoolRules) -> str:
        return "fractional GPU pods"

    def _why_busy_node_stays(self, node: Occupancy, rules: PoolRules) -> Iterator[Obstacle]:
        running = (info for info in node.pod_infos if not info.pod.terminating)
        if not any(info.footprint.gpu.fraction for info in running):
            message = "gpu-only ignores nodes without gpu-fraction pods"
            yield Obstacle(Reason.NO_FRACTIONAL_PODS, message)
        elif full := _above_threshold(node, node.fractions, rules):
            yield full

    def _why_idle_node_stays(self, idle: str, rules: PoolRules) -> Iterator[Obstacle]:
        yield Obstacle(Reason.IDLE_GPUS, f"{idle}; gpu-only ignores such nodes")


_FULL, _GPU_ONLY = RuleSet(), GpuOnly()


def rule_set(rules: PoolRules) -> RuleSet:
    """Return the set of rules that the policy's strategy stands for."""
    return rule_set_of(rules.strategy)


def rule_set_of(strategy: str | None) -> RuleSet:
    """Return the set of rules of a strategy, or of a policy that names none."""
    return _GPU_ONLY if strategy == "gpu-only" else _FULL


def with_full_rules(rules: PoolRules) -> PoolRules:
    """Return the same policy, with fleetpack's own rules in place of the vendor's."""
    return rules if rule_set(rules) is _FULL else replace(rules, strategy="first-fit")


def workload_pods(node: Occupancy) -> list[Pod]:
    """Return the pods that a drain would have to move off the node, with a GPU or without."""
    return [info.pod for info in node.pod_infos if not (info.pod.terminating or info.pod.is_static)]


def why_too_young(node: Node, policy: PoolRules, now: datetime) -> Obstacle | None:
    """Return an obstacle if the node became Ready less than `cooldown` ago.

    The autoscaler bought it for a demand that is likely to be still rising.
    """
    since, cooldown = node.ready_since, policy.on(node).cooldown
    if since is None or not cooldown or now >= since + cooldown:
        return None
    message = f"it has only just become Ready, and stays until {timestamp(since + cooldown)}"
    return Obstacle(Reason.COOLDOWN, message, cause="a young node")


def _why_terminating_pod_keeps(node: Occupancy, now: datetime) -> Obstacle | None:
    """Return an obstacle if a terminating pod is the node's last GPU user, or may stay for long.

    Moving the other pods around such a pod would restart them and free nothing.
    """
    for info in node.pod_infos:
        pod, due = info.pod, info.pod.metadata.deletion_timestamp  # the end of its grace period
        if due and (due > now + _SOON or (info.footprint.gpu.count and not node.in_use)):
            message = f"pod {pod.key} is terminating, with a grace period until {timestamp(due)}"
            return Obstacle(Reason.TERMINATING_POD, message, pod.key, cause="a terminating pod")
    return None


def _above_threshold(node: Occupancy, used: int, rules: PoolRules) -> Obstacle | None:
    """Return an obstacle if `used`, in billionths of a GPU, is too much for a candidate."""
    if 100 * used < rules.threshold_percent * node.gpus * CARD:
        return None
    return Obstacle(
        Reason.ABOVE_THRESHOLD,
        f"its GPUs are {100 * used // (node.gpus * CARD)}% used, which is not below "
        f"utilizationThresholdPercent ({rules.threshold_percent})",
    )
