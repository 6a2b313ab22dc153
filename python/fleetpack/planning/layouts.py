"""Reads each pool's layout from a snapshot, for the report's savings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal

from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.occupancy import Occupancy
from fleetpack.gpus.amounts import CARD
from fleetpack.model.capacity_types import capacity_type, instance_type
from fleetpack.model.layouts import Layouts, PaidNode, PoolLayout, Replicas
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.deletion_costs import has_our_cost
from fleetpack.rules.landing.schedulers import scheduler_of


def layouts_of_pass(
    found: Snapshot,
    left: Snapshot,
    policies: Mapping[str, PoolRules],
    prices: Mapping[str, Decimal],
) -> Layouts:
    """Return the pools in the snapshots from before and after a pass's drains."""
    before = _pool_layouts(found, policies, prices)
    after = before if left is found else _pool_layouts(left, policies, prices)
    return Layouts(before, after, left.time - found.time)


def _pool_layouts(
    snapshot: Snapshot, policies: Mapping[str, PoolRules], prices: Mapping[str, Decimal]
) -> dict[str, PoolLayout]:
    """Return the layouts by policy. A node that several select counts once, for the first."""
    pools: dict[str, list[Occupancy]] = {name: [] for name in sorted(policies)}
    for node in Fleet(snapshot).nodes if pools else ():
        policy = next((name for name in pools if policies[name].selects(node.node)), None)
        if policy and node.gpus:
            pools[policy].append(node)
    return {name: _layout(snapshot, nodes, policies[name], prices) for name, nodes in pools.items()}


def _layout(
    snapshot: Snapshot, nodes: Sequence[Occupancy], rules: PoolRules, prices: Mapping[str, Decimal]
) -> PoolLayout:
    paid, groups, spreads = {}, defaultdict(list), {}
    for node in nodes:
        name, labels = node.node.name, node.node.metadata.labels
        kind = f"{instance_type(labels)}/{capacity_type(labels)}/{node.gpus}"
        paid[name] = PaidNode(node.gpus, kind, prices.get(name))
        for info in node.pod_infos:
            pod, milli = info.pod, info.piece * info.footprint.gpu.count * 1000 // CARD
            # A detached pod's replacement asks for the GPUs in its place.
            is_leaving = pod.terminating or pod.is_detached
            if milli and not is_leaving:
                owner = pod.metadata.controller or pod.metadata
                key = f"{pod.metadata.namespace}/{owner.name}", milli
                groups[key].append(pod)
                if key not in spreads:
                    spreads[key] = scheduler_of(snapshot, info, rules).spreads
    replicas = {
        f"{owner}/{milli}": Replicas(
            milli,
            tuple(sorted(pod.spec.node_name for pod in pods)),
            spreads[owner, milli],
        )
        for (owner, milli), pods in sorted(groups.items())
    }
    return PoolLayout(paid, replicas, any(has_our_cost(p) for ps in groups.values() for p in ps))
