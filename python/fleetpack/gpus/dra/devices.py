"""Lists a node's GPUs from its ResourceSlices, and finds which of them are taken."""

import re

from fleetpack.gpus.amounts import CARD, MIB, amount, number_at
from fleetpack.gpus.cards import Layout, NamedCard, NodeView, UnmodelledError, named_layout
from fleetpack.gpus.dra.claims import allocate
from fleetpack.gpus.dra.objects import (
    CLAIMS,
    CLASSES,
    SLICES,
    TAINT_RULES,
    Device,
    DeviceSelector,
    ResourceSlice,
    TaintRule,
    allocated_devices,
    claims_on,
    describe_lack,
    extended_name,
    read_as,
    slice_nodes,
)
from fleetpack.gpus.labels import COUNT_LABEL
from fleetpack.gpus.signs import is_accelerator, offers_whole_gpus
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.reasons import Reason
from fleetpack.support.fields import lookup

_FAILURE = re.compile(r"xid|unhealthy|fail|lost", re.IGNORECASE)  # in the key of a device's taint


def recognises(view: NodeView) -> bool:
    """Return whether DRA hands out the node's GPUs."""
    slices = view.snapshot.grouped(SLICES, slice_nodes, view.node.name)
    if not offers_whole_gpus(view.node):
        claims = any(each.pod.spec.resource_claims for each in view.allocations)
        return bool(slices) or claims or _has_unseen_slices(view)
    # Beside the device plugin, a driver matters only once something has claimed from it.
    pools = {f"{each.spec['driver']}/{lookup(each.spec, 'pool', 'name')}" for each in slices}
    return bool(pools and claims_on(view.snapshot, pools))


def _has_unseen_slices(view: NodeView) -> bool:
    """Return whether the node seems to use DRA, in a snapshot that has no ResourceSlices."""
    node = view.node
    return (
        not view.snapshot.captured(SLICES)
        and number_at(node.metadata.labels, COUNT_LABEL) > 0
        and not any(map(is_accelerator, node.status.allocatable))
    )


def _devices(view: NodeView) -> dict[str, Device]:
    """Return the node's devices by `driver/pool/name`, from each pool's newest generation."""
    pools: dict[str, list[ResourceSlice]] = {}
    for item in view.snapshot.grouped(SLICES, slice_nodes, view.node.name):
        found = read_as(item, ResourceSlice, item.spec)
        pools.setdefault(f"{found.driver}/{found.pool.name}", []).append(found)
    devices: dict[str, Device] = {}
    for pool, slices in sorted(pools.items()):
        newest = max(each.pool.generation for each in slices)
        current = [each for each in slices if each.pool.generation == newest]
        if len(current) != current[0].pool.resource_slice_count:
            raise UnmodelledError(f"the pool {pool} has not the ResourceSlices that it announces")
        for each in current:
            devices |= {f"{pool}/{one.name}": one.basic or one for one in each.devices}
    return dict(sorted(devices.items()))


def list_cards(view: NodeView) -> Layout:
    """Return the layout of the node's devices, with no claim charged yet."""
    if not view.snapshot.captured(SLICES):
        raise UnmodelledError(describe_lack(SLICES))
    devices = _devices(view)
    if not devices:
        raise UnmodelledError("no ResourceSlice lists a GPU of this node")
    cards, common, physical, failed = [], None, set(), False
    rules = [read_as(rule, TaintRule, rule.spec) for rule in view.snapshot.objects(TAINT_RULES)]
    for name, device in devices.items():
        facts = device.facts
        memory = amount(f"the memory of device {name}", facts.get("memory", "0")) // MIB
        # A rule without a selector has matched every device in some releases, and none in others.
        ruled = (r.taint for r in rules if (r.device_selector or DeviceSelector()).selects(name))
        taints = [taint.key for taint in (*device.taints, *ruled) if taint.effect != "None"]
        failed = failed or any(map(_FAILURE.search, taints))
        cards.append(NamedCard(name, facts.get("productName", ""), memory, open=not taints))
        traits = {f"{key}={value}" for key, value in facts.items()}
        traits.add(f"driver={name.partition('/')[0]}")
        common = traits if common is None else common & traits
        physical.add(facts.get("parentUUID") or facts.get("uuid") or name)
    layout = named_layout("dra", cards, common or set())
    layout.gpus, layout.has_failed_card = len(physical), failed
    layout.extended = list(filter(None, map(extended_name, view.snapshot.objects(CLASSES))))
    return layout


def account(view: NodeView, layout: Layout) -> None:
    """Give each pod the devices of its claims, and set the node's free room."""
    devices = _devices(view)
    _require_whole(view, devices)
    numbers = {name: number for number, name in enumerate(devices)}
    claims = claims_on(view.snapshot, {name.rpartition("/")[0] for name in devices})
    taken = {result.id for claim in claims for result in allocated_devices(claim)}
    mine = set()
    for allocation in view.allocations:
        mine |= allocate(view.snapshot, allocation, devices, layout)
    layout.free = [0 if name in taken else CARD for name in devices]
    layout.room = [free * card.open for free, card in zip(layout.free, layout.named, strict=True)]
    for claim in claims:
        owner = claim.metadata.controller
        # A pod's own claim lingers for a moment once the pod has gone.
        if claim.ref in mine or (owner and owner.kind == "Pod"):
            continue
        if any(result.id in numbers for result in allocated_devices(claim)):
            name = f"{claim.metadata.namespace}/{claim.metadata.name}"
            message = f"the ResourceClaim {name} holds a GPU here for none of its pods; delete it"
            layout.pins = (*layout.pins, Obstacle(Reason.PINNED_DEVICE, message))
            layout.claimed_without_pod = True


def _require_whole(view: NodeView, devices: dict[str, Device]) -> None:
    """Raise UnmodelledError unless DRA alone hands out the devices, each to one claim."""
    if offers_whole_gpus(view.node):
        raise UnmodelledError("the device plugin hands out the same ones")
    if not view.snapshot.captured(CLAIMS):
        raise UnmodelledError(describe_lack(CLAIMS))
    for name, device in devices.items():
        if device.allow_multiple_allocations:
            raise UnmodelledError(f"the device {name} is shared between claims")
        if device.consumes_counters or device.facts.get("type", "gpu") in ("mig", "vfio"):
            raise UnmodelledError(f"the device {name} is partitioned")
