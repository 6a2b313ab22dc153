"""Checks that Karpenter is set up to remove the nodes that fleetpack empties."""

from collections import Counter
from collections.abc import Iterator, Sequence

from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.errors import ForbiddenError, NotFoundError
from fleetpack.doctor.checks import Check
from fleetpack.fleet.occupancy import GpuUse, use_of
from fleetpack.model.names import PREFIX
from fleetpack.model.nodes import Node
from fleetpack.model.objects import Object
from fleetpack.model.resources import Resource
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.support.fields import Json, lookup
from fleetpack.support.wording import counted, listed

_NODE_POOLS = Resource("karpenter.sh", "v1", "NodePool", "nodepools")
_NODE_POOL_LABEL = "karpenter.sh/nodepool"


def check_autoscalers(
    cluster: Cluster, snapshot: Snapshot, pools: Sequence[PoolRules]
) -> Iterator[Check]:
    managed = [
        node
        for node in snapshot.nodes
        if _NODE_POOL_LABEL in node.metadata.labels
        and use_of(snapshot, node.name) is not GpuUse.NO_GPUS
    ]
    if managed:
        yield from _check_node_pools(cluster, managed)
        yield from _check_holds(managed, pools)


def _check_node_pools(cluster: Cluster, nodes: Sequence[Node]) -> Iterator[Check]:
    try:
        found = {p.metadata.name: p.spec for p in cluster.list(Target(_NODE_POOLS), Object).items}
    except (ForbiddenError, NotFoundError):
        found = {}
    sizes = Counter(node.metadata.labels[_NODE_POOL_LABEL] for node in nodes)
    for name, size in sorted(sizes.items()):
        which = f"Karpenter manages {counted(size, 'GPU node')} in the NodePool {name}"
        if fault := _fault_of(found.get(name)):
            yield Check("controllers", "warning", f"{which}, {fault[0]}", fault[1])
        else:
            yield Check("controllers", "ok", f"{which}, and removes only the empty ones")


def _fault_of(spec: Json | None) -> tuple[str, str] | None:
    when_empty = "spec.disruption.consolidationPolicy: WhenEmpty"
    if spec is None:
        return "which can't be read", f"See that it has {when_empty}"
    if spec.get("replicas") is not None:
        return "which has a fixed size, so emptied nodes stay", "Lower spec.replicas to save them"
    disruption = spec.get("disruption") or {}
    if disruption.get("consolidateAfter") == "Never" or _forbids(disruption, "Empty"):
        remedy = "Give it a consolidateAfter such as 1m, and a budget above 0 for the reason Empty"
        return "and never removes an emptied one", remedy
    if disruption.get("consolidationPolicy") == "WhenEmpty":
        return None
    if _forbids(disruption, "Underutilized"):
        return None
    return "and may move their pods too", f"Set {when_empty}"


def _forbids(disruption: Json, reason: str) -> bool:
    return any(
        lookup(budget, "nodes") in ("0", "0%")
        and not lookup(budget, "schedule")
        and reason in (lookup(budget, "reasons") or (reason,))
        for budget in disruption.get("budgets") or ()
    )


def _check_holds(nodes: Sequence[Node], pools: Sequence[PoolRules]) -> Iterator[Check]:
    if holding := [p.policy for p in pools if p.hold_drained and any(map(p.selects, nodes))]:
        message = (
            f"emptied nodes are held closed by {listed(holding)}, and Karpenter buys a node for "
            "a pod that only a closed one would take"
        )
        remedy = f"Remove {PREFIX}hold-drained, and let consolidateAfter remove the nodes"
        yield Check("controllers", "warning", message, remedy)
