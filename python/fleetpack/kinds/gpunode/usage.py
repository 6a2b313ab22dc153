"""Adds up the TFLOPS and VRAM that a node's pods take from its cards."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from fleetpack.fleet.footprints import Footprints
from fleetpack.gpus import mig, ways
from fleetpack.gpus.amounts import CARD, MIB, UnreadableError, divide_up, number_at
from fleetpack.gpus.cards import GpuAllocation, Layout, NodeView
from fleetpack.gpus.counted import SHARED_SUFFIX, WHOLE, replicas, units_of
from fleetpack.gpus.demand import GpuDemand
from fleetpack.gpus.kai import describe_sign
from fleetpack.gpus.signs import is_reservation, is_worker, uses_gpu
from fleetpack.gpus.tensorfusion import GROUP, ISOLATION, PARTITION, GpuSize, asked, assigned_cards
from fleetpack.kinds.base import StatusInputs
from fleetpack.kinds.gpunode.cards import Card, Hardware
from fleetpack.model.names import GPU_RESOURCE
from fleetpack.model.nodes import Node
from fleetpack.model.pods import Pod
from fleetpack.workloads.base import WorkloadRef

_CARDS = (GPU_RESOURCE, GPU_RESOURCE + SHARED_SUFFIX)


@dataclass(slots=True)
class Amount:
    milli_tflops: int = 0
    vram: int = 0

    def add(self, milli_tflops: int, vram: int) -> None:
        self.milli_tflops += milli_tflops
        self.vram += vram


@dataclass(slots=True)
class Users:
    """The pods that use a node's GPUs. TensorFusion's workers count even beside other sharers."""

    layout: Layout  # without the workers
    demands: list[tuple[Pod, GpuDemand]]
    workers: list[Pod]
    unreadable: list[str]
    unexplained: str  # why the rest of the usage is unknown, if it is


@dataclass(slots=True)
class Usage:
    requests: Amount = field(default_factory=Amount)
    limits: Amount = field(default_factory=Amount)
    workloads: Counter[tuple[str, str]] = field(default_factory=Counter)  # by namespace and name
    unreadable: list[str] = field(default_factory=list)

    def count(self, pod: Pod) -> None:
        name = pod.metadata.labels.get(f"{GROUP}/workload") or WorkloadRef.parse(pod.workload).name
        self.workloads[pod.metadata.namespace, name] += 1


def _footprints(inputs: StatusInputs) -> Footprints:
    return Footprints()


def users_of(node: Node, inputs: StatusInputs) -> Users:
    footprints = inputs.index(_footprints)
    demands, workers, unreadable = [], [], []
    for pod in inputs.snapshot.pods_on(node.name):
        if is_worker(pod) and assigned_cards(pod):
            workers.append(pod)
        elif not is_reservation(pod):
            try:
                if (demand := footprints.of(pod).gpu).count:
                    demands.append((pod, demand))
            except UnreadableError:
                unreadable += [pod.key] * uses_gpu(pod)
    allocations = [GpuAllocation(*each) for each in demands]
    layout = ways.lay_out(NodeView(node, allocations, (), inputs.snapshot), place_plain=False)
    way, unexplained = layout.profile.way, ""
    if way in ("kai", "tensorfusion") or (way in ("mig", "time-slicing") and layout.cards_known):
        # NVIDIA's units and KAI's shares add up, even on a node that fit can't describe.
        if way in ("mig", "time-slicing") or not all(demand.way for _, demand in demands):
            demands = [(pod, _in_units(pod, demand)) for pod, demand in demands]
        unexplained = next((describe_sign(pod) for pod, demand in demands if not demand.way), "")
    elif not layout.obstacle:
        demands = [(allocation.pod, allocation.demand) for allocation in allocations]
    elif demands or way == "dra":  # where a claim needs no pod
        unexplained = layout.obstacle.message
    return Users(layout, demands, workers, unreadable, unexplained)


def _in_units(pod: Pod, demand: GpuDemand) -> GpuDemand:
    units = units_of(pod)
    if units and all(name in _CARDS or name.startswith(mig.PREFIX) for name in units):
        return GpuDemand(1, units=tuple(units.items()))
    return demand


def usage_of(node: Node, users: Users, hardware: Hardware, managed: Sequence[Card]) -> Usage:
    usage = Usage(unreadable=list(users.unreadable))
    for pod in users.workers:
        try:
            if _charge_worker(usage, pod, hardware, managed):
                usage.count(pod)
        except UnreadableError:
            usage.unreadable.append(pod.key)
    for pod, _ in users.demands:
        usage.count(pod)
    if managed and not users.unexplained:
        if users.layout.named and not hardware.identified:
            charge = _price_named(users.layout, managed)
        else:
            charge = _price_unnamed(node, users, hardware, managed)
        usage.requests.add(*charge)
        usage.limits.add(*charge)
    return usage


def _price_named(layout: Layout, managed: Sequence[Card]) -> GpuSize:
    tflops = vram = 0
    for card in managed:
        named = layout.named[card.position]
        if layout.limits:
            # A pod that asks for no cores is charged by its memory, like one of KAI's shares.
            compute = named.share(named.used_memory * (not named.used_compute), named.used_compute)
            vram += min(named.used_memory * layout.memory_unit * MIB, card.vram)
        else:
            compute = CARD - layout.free[card.position]
            vram += card.vram * compute // CARD
        tflops += divide_up(card.milli_tflops * compute, CARD)
    return GpuSize(tflops, vram)


def _price_unnamed(
    node: Node, users: Users, hardware: Hardware, managed: Sequence[Card]
) -> GpuSize:
    """Return the pods' use where their cards aren't known, at the managed cards' mean size."""
    total_tflops = sum(card.milli_tflops for card in managed)
    total_vram = sum(card.vram for card in managed)
    memory = vram = 0  # `memory` and `compute` are in billionths of a card
    units: Counter[str] = Counter()
    for _, demand in users.demands:
        for resource, count in demand.units:
            units[resource] += count
        if not demand.units:
            memory += demand.count * demand.share
            vram += demand.count * demand.memory * MIB
    compute = memory + (vram * len(managed) * CARD // total_vram if total_vram else 0)
    weights = {each.resource: each.weight for each in users.layout.profile.slices}
    for resource, count in units.items():
        sharers = replicas(node, resource)
        if resource.startswith(mig.PREFIX) and (profile := mig.mig_profile(resource)):
            label = f"{resource.removesuffix(SHARED_SUFFIX)}.memory"
            mib = number_at(node.metadata.labels, label) or profile.gigabytes * 1024
            compute += count * profile.compute * CARD // (hardware.mig_slices * sharers)
            vram += count * mib * MIB // sharers
            continue
        # Under MIG's strategy `single`, an instance counts as a card here.
        if resource in weights and "-MIG-" not in hardware.model and sharers == 1:
            share = count * CARD * weights[resource] // WHOLE
        else:
            share = count * CARD // sharers
        compute, memory = compute + share, memory + share
    all_cards = len(managed) * CARD
    tflops = divide_up(compute * total_tflops, all_cards)
    vram += divide_up(memory * total_vram, all_cards * MIB) * MIB
    # Anything beyond the managed cards must be on the others.
    return GpuSize(min(tflops, total_tflops), min(vram, total_vram))


def _charge_worker(usage: Usage, pod: Pod, hardware: Hardware, managed: Sequence[Card]) -> bool:
    """Add a TensorFusion worker's use, and return whether the worker holds a managed card.

    As in TensorFusion, requests count on every card that the pod holds, and limits count once.
    """
    annotations, ids = pod.metadata.annotations, assigned_cards(pod)
    if hardware.identified:
        by_id = {card.id: card for card in managed}
        cards = [by_id[name] for name in ids if name in by_id]
    else:
        cards = list(managed[: len(ids)])
    if not cards:
        return False
    isolation = annotations.get(ISOLATION)
    partition = mig.mig_profile(annotations.get(PARTITION, ""))
    if isolation == "shared":
        requests = limits = [GpuSize(card.milli_tflops, card.vram) for card in cards]
    elif isolation == "partitioned" and partition:
        slices, vram = partition.compute, partition.gigabytes * 1024 * MIB
        requests = [
            GpuSize(card.milli_tflops * slices // hardware.mig_slices, vram) for card in cards
        ]
        limits = requests[:1]
    else:
        requests = [asked(annotations, card.milli_tflops, "request", "limit") for card in cards]
        limits = [asked(annotations, cards[0].milli_tflops, "limit")]
    for total, charges in ((usage.requests, requests), (usage.limits, limits)):
        for charge in charges:
            total.add(*charge)
    return True
