"""Sorts a pool's nodes into those that may be drained and those that stay whatever the room."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.node_sets import members
from fleetpack.fleet.occupancy import Occupancy
from fleetpack.gpus.amounts import CARD
from fleetpack.model.consolidations import Blocker, Kept, Obstacle
from fleetpack.model.names import GPU_RESOURCE, PREFIX
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.rules.inspection import Inspection, Inspector, exclusion
from fleetpack.support.wording import counted, listed

_NOTHING_TO_FREE = (Reason.EMPTY, Reason.NO_GPUS)


@dataclass(eq=False)
class Survey:
    rules: PoolRules
    selected: int  # a set of nodes
    nodes: list[int]
    drainable: dict[int, Inspection] = field(default_factory=dict)  # if there is room
    blockers: dict[int, list[Obstacle]] = field(default_factory=dict)  # of the other nodes
    has_candidate: bool = False  # blocked or not

    def keep(self, node: int, blockers: list[Obstacle]) -> None:
        self.drainable.pop(node, None)
        self.blockers[node] = blockers


def survey(fleet: Fleet, inspector: Inspector, rules: PoolRules, awaited: dict[str, str]) -> Survey:
    """`awaited` names, by node, a pending pod for which the scheduler is making room there."""
    selected = fleet.sets.pool(rules.selector)
    pool = Survey(rules, selected, list(members(selected)))
    for index in pool.nodes:
        node = fleet.nodes[index]
        excluded = exclusion(node, rules)
        blockers = [excluded] if excluded else list(_no_candidate(node, rules))
        blockers = [blocker for blocker in blockers if blocker.cause not in rules.waived]
        pool.has_candidate = pool.has_candidate or not blockers
        # Where an option would make it a candidate, people need to know what else holds it.
        if all(blocker.option for blocker in blockers):
            inspection = inspector.inspect(node, rules)
            blockers += inspection.blockers
            if not rules.follows_vendor and (pod := awaited.get(node.node.name)):
                message = f"the scheduler is making room here for the pending pod {pod}"
                blockers.append(Obstacle(Reason.PENDING_POD, message, pod))
            if not blockers:
                pool.drainable[index] = inspection
                continue
        pool.keep(index, blockers)
    return pool


def _no_candidate(node: Occupancy, rules: PoolRules) -> Iterator[Obstacle]:
    if not node.gpus:
        yield Obstacle(Reason.NO_GPUS, f"the node has no allocatable {GPU_RESOURCE}")
        return
    if not node.in_use:
        yield from _without_gpu_pods(node, rules)
        return
    demands = [info.footprint.gpu for info in node.pod_infos if not info.pod.terminating]
    if rules.follows_vendor and not any(demand.fraction for demand in demands):
        message = "gpu-only ignores nodes without gpu-fraction pods"
        yield Obstacle(Reason.NO_FRACTIONAL_PODS, message)
        return
    used = node.fractions if rules.follows_vendor else node.used
    if 100 * used >= rules.threshold_percent * node.gpus * CARD:
        yield Obstacle(
            Reason.ABOVE_THRESHOLD,
            f"its GPUs are {100 * used // (node.gpus * CARD)}% used, which is not below "
            f"utilizationThresholdPercent ({rules.threshold_percent})",
        )
    elif not (rules.whole_gpu_nodes or node.has_shares):
        yield Obstacle(
            Reason.NO_FRACTIONAL_PODS,
            f'its pods use only whole GPUs; set {PREFIX}whole-gpu-nodes: "true" on the policy to '
            "drain such nodes too",
            cause="using only whole GPUs",
            option=("whole-gpu-nodes", "true"),
        )


def workload_pods(node: Occupancy) -> list[Pod]:
    """Those that keep the node from being empty, with a GPU or without."""
    return [t.pod for t in node.pod_infos if not (t.pod.terminating or t.pod.is_static)]


def _without_gpu_pods(node: Occupancy, rules: PoolRules) -> Iterator[Obstacle]:
    keys = sorted(pod.key for pod in workload_pods(node))
    if not keys:
        yield Obstacle(Reason.EMPTY, "no workload uses its GPUs")
        return
    idle = f"its GPUs are idle, and it runs only pods without one: {listed(keys, 3)}"
    if rules.follows_vendor:
        yield Obstacle(Reason.IDLE_GPUS, f"{idle}; gpu-only ignores such nodes")
    elif not rules.idle_gpu_nodes:
        yield Obstacle(
            Reason.IDLE_GPUS,
            f'{idle}; set {PREFIX}idle-gpu-nodes: "true" on the policy to drain such nodes too',
            cause="running only pods without a GPU",
            option=("idle-gpu-nodes", "true"),
        )


def kept_node(name: str, rules: PoolRules, obstacles: Sequence[Obstacle]) -> Kept:
    """A node that stays. Each line for the policy lifts all of that option's blockers here."""
    values: dict[str, list[str]] = defaultdict(list)
    for obstacle in obstacles:
        if obstacle.option:
            values[obstacle.option[0]].append(obstacle.option[1])
    lines = {key: option_line(key, option_value(rules, key, new)) for key, new in values.items()}
    blockers = (
        Blocker(
            str(found.reason),
            found.pod,
            found.message,
            remedy=lines[found.option[0]] if found.option else None,
            cause=found.cause,
            option=found.option,
        )
        for found in obstacles
        if found.reason not in _NOTHING_TO_FREE
    )
    return Kept(name, str(obstacles[0].reason), _summary(obstacles), tuple(blockers))


def option_value(rules: PoolRules, key: str, added: Sequence[str]) -> str:
    """What the option must become: a list keeps the entries that the policy has already."""
    lists = {"disposable-volumes": rules.disposable_volumes, "sharing": sorted(rules.sharing)}
    return ",".join(dict.fromkeys((*lists[key], *added))) if key in lists else added[0]


def option_line(key: str, value: str) -> str:
    return f'{PREFIX}{key}: "{value}"'


def _summary(blockers: Sequence[Obstacle]) -> str:
    first, *others = blockers
    if not others:
        return first.message
    reasons = ", ".join(dict.fromkeys(other.reason for other in others))
    more = counted(len(others), "more blocker")
    return f"{first.message} ({more}: {reasons})"
