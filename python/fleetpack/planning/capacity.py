"""Counts a cluster's GPUs for `scan`: those in use, the idle ones, and those that do nobody good.

Moving pods is not the only way to save. An empty node needs only to be removed, and a broken one
to be mended, so both are named beside the plan.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from decimal import Decimal

from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.occupancy import Occupancy
from fleetpack.gpus.dra.objects import SLICES, slice_nodes
from fleetpack.gpus.signs import has_accelerator, shows_gpus
from fleetpack.model.consolidations import Consolidation
from fleetpack.model.nodes import Node
from fleetpack.model.scan import Capacity, CostlyNode
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.moves.swaps import without_room
from fleetpack.planning.planner import PassPlan
from fleetpack.planning.pools import CARD_LABELS, INSTANCE_TYPE, POOL_LABELS, FoundPool
from fleetpack.rules.swaps import cheaper_node

_PRESENT_LABEL = "nvidia.com/gpu.present"
_TIME_TO_INSTALL_A_DRIVER = timedelta(minutes=15)


def count_capacity(
    plans: Sequence[Consolidation],
    pools: Sequence[FoundPool],
    fleet: Fleet,
    prices: Mapping[str, Decimal],
) -> Capacity:
    """Add up the pools' cards. Broken nodes, and nodes whose use is unknown, are only named."""
    broken = set(_broken_nodes(fleet))
    unknown = {
        node.node.name for pool in pools for node in pool.nodes if not (node.modelled and node.gpus)
    }
    left_out = broken | unknown
    nodes = [n for plan in plans for n in plan.nodes if n.before and n.node not in left_out]
    empty = sorted(node.node for node in nodes if node.role == "empty")
    empty_prices = [prices[name] for name in empty if name in prices]
    cards = [(node.role == "empty", used) for node in nodes for used in node.before]
    return Capacity(
        nodes=len(nodes),
        gpus=len(cards),
        used_milli=sum(min(used, 1000) for _, used in cards),
        stranded_milli=sum(max(1000 - used, 0) for is_empty, used in cards if not is_empty),
        empty_milli=sum(max(1000 - used, 0) for is_empty, used in cards if is_empty),
        unknown_nodes=tuple(sorted(unknown - broken)),
        broken_nodes=tuple(sorted(broken)),
        empty_nodes=tuple(empty),
        empty_cost_per_day=24 * sum(empty_prices, Decimal(0)),
        priced_empty_nodes=len(empty_prices),
    )


def costly_nodes(planned: PassPlan, capacity: Capacity, fleet: Fleet) -> tuple[CostlyNode, ...]:
    """Return the empty nodes and those that `replace-nodes` would swap, the dearest first."""
    daily = {name: 24 * price for name, price in planned.prices.items()}
    found = [CostlyNode(name, daily.get(name), daily.get(name)) for name in capacity.empty_nodes]
    for plan in planned.plan.consolidations:
        for name in without_room(plan.kept, (*plan.drains, *plan.later, *plan.rooms)):
            if offer := cheaper_node(fleet, fleet.index[name], planned.rules[plan.policy]):
                saving = daily[name] - 24 * offer.price
                found.append(CostlyNode(name, daily[name], saving, offer.swap.instance_types))
    return tuple(sorted(found, key=lambda node: -(node.savings_per_day or 0)))


def _broken_nodes(fleet: Fleet) -> Iterator[str]:
    """Yield the nodes that have GPUs but offer none to pods, as when their driver has failed."""
    snapshot = fleet.snapshot
    # A DRA driver offers cards through ResourceSlices, which a dump may have left out.
    if not snapshot.captured(SLICES) and any(p.spec.resource_claims for p in snapshot.pods):
        return
    working = {_machine(node.node) for node in fleet.nodes if _offers_gpus(node, snapshot)} - {None}
    for occupancy in fleet.nodes:
        node, labels = occupancy.node, occupancy.node.metadata.labels
        created = node.metadata.creation_timestamp
        booting = created is not None and snapshot.time - created < _TIME_TO_INSTALL_A_DRIVER
        if booting or occupancy.leaving or _offers_gpus(occupancy, snapshot):
            continue
        # A cloud or a GPU operator sets these from the hardware, whether or not the driver works.
        labelled = labels.get(_PRESENT_LABEL) == "true" or any(map(labels.get, CARD_LABELS))
        if labelled or shows_gpus(node) or _machine(node) in working:
            yield node.name


def _offers_gpus(node: Occupancy, snapshot: Snapshot) -> bool:
    """Say whether pods can get a GPU here: from a device plugin, by DRA, or from TensorFusion."""
    allocatable = has_accelerator(node.node.status.allocatable)
    if allocatable or snapshot.grouped(SLICES, slice_nodes, node.node.name):
        return True
    return node.way == "tensorfusion" and node.gpus > 0


def _machine(node: Node) -> tuple[str, str] | None:
    """Return the node's pool and instance type, which together imply its hardware.

    The instance type alone does not: some clouds attach GPUs to ordinary types.
    """
    labels = node.metadata.labels
    pool = next((labels[key] for key in POOL_LABELS if key in labels), None)
    return (pool, labels[INSTANCE_TYPE]) if pool and INSTANCE_TYPE in labels else None
