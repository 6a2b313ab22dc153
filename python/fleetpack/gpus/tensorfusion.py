"""Reads TensorFusion's workers, which take TFLOPS and VRAM from the cards of its GPU objects."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from fleetpack._core import Quantity
from fleetpack.gpus.amounts import CARD, MIB, UnreadableError, divide_up, number_at
from fleetpack.gpus.cards import (
    CardProfile,
    GpuAllocation,
    Layout,
    NamedCard,
    NodeView,
    UnmodelledError,
    Way,
    named_layout,
    reading,
)
from fleetpack.gpus.demand import GpuDemand
from fleetpack.gpus.kai import describe_sign
from fleetpack.gpus.signs import device_requests, has_other_marks, is_worker, offers_whole_gpus
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.objects import Object
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.resources import PODS, Resource
from fleetpack.model.snapshot import Need, Snapshot
from fleetpack.support.fields import lookup

GROUP = "tensor-fusion.ai"
GPUS = Resource(GROUP, "v1", "GPU", "gpus")
GPU_NODES = Resource(GROUP, "v1", "GPUNode", "gpunodes")
GPU_IDS = f"{GROUP}/gpu-ids"
ISOLATION = f"{GROUP}/isolation"
DEFRAG_SOURCE = f"{GROUP}/defrag-source"  # on a node that its defragmenter is emptying
PARTITION = f"{GROUP}/partition-id"

_MISSING_SINCE = f"{GROUP}/gpu-missing-since"
_CAPABILITIES = f"{GROUP}/virtualization-capabilities"
_DO_NOT_DISRUPT = f"{GROUP}/do-not-disrupt"
_POOL = f"{GROUP}/gpupool"
_MOST_COMPUTE = 2**31 - 1  # thousandths of a TFLOPS, for the fit state
# A worker's annotation, and what a GPU object has to show for it.
_FILTERS = {"gpu-model": "gpuModel", "vendor": "vendor"}


class GpuSize(NamedTuple):
    milli_tflops: int
    vram: int  # bytes


def gpu_nodes(gpu: Object) -> list[str]:
    """Return the node of a GPU object, if it names one."""
    host = lookup(gpu.status, "nodeSelector", "kubernetes.io/hostname")
    node = gpu.metadata.labels.get(f"{GROUP}/managed-by") or host
    return [node] if isinstance(node, str) else []


def gpu_objects(snapshot: Snapshot, node: str) -> list[Object]:
    return sorted(snapshot.grouped(GPUS, gpu_nodes, node), key=lambda gpu: gpu.metadata.name)


def size_of(gpu: Object, part: str = "capacity") -> GpuSize | None:
    """Return a GPU object's capacity or available part, or None if the card has gone missing."""
    tflops, vram = (_thousandths(lookup(gpu.status, part, key)) for key in ("tflops", "vram"))
    if tflops is None or vram is None or _MISSING_SINCE in gpu.metadata.annotations:
        return None
    return GpuSize(tflops, vram // 1000 // MIB * MIB)


def assigned_cards(pod: Pod) -> list[str]:
    """Return the names of the GPU objects that the scheduler gave to a worker."""
    names = pod.metadata.annotations.get(GPU_IDS, "").lower().split(",")
    return list(dict.fromkeys(filter(None, map(str.strip, names))))


def asked(annotations: Mapping[str, str], card_tflops: int, *bounds: str) -> GpuSize:
    """Return what a worker asks of each card. Raises UnreadableError.

    `bounds` are "request" or "limit", and the first that the worker states counts.
    """
    tflops = vram = 0
    for bound in bounds:
        percent = _annotated(annotations, f"compute-percent-{bound}")
        by_percent = percent * card_tflops // 10**8 * 1000  # in whole TFLOPS
        tflops = tflops or _annotated(annotations, f"tflops-{bound}") or by_percent
        vram = vram or _annotated(annotations, f"vram-{bound}") // 1000
    return GpuSize(tflops, vram)


def _thousandths(value: Any) -> int | None:
    try:
        quantity = Quantity(str(value))
    except ValueError:
        return None
    return quantity.milli_value if 0 <= quantity.value <= 2**52 else None


def _annotated(annotations: Mapping[str, str], name: str) -> int:
    key = f"{GROUP}/{name}"
    value = _thousandths(annotations.get(key) or 0)
    if value is None:
        raise UnreadableError(f"{key} is not a quantity")
    return value


def _recognises(view: NodeView) -> bool:
    """Return whether TensorFusion hands out the node's cards.

    TensorFusion also has GPU objects for nodes that it leaves to the device plugin.
    """
    if not view.snapshot.grouped(GPUS, gpu_nodes, view.node.name):
        return False
    return not offers_whole_gpus(view.node) or any(is_worker(each.pod) for each in view.allocations)


def _sized(view: NodeView) -> list[tuple[Object, GpuSize]]:
    gpus = gpu_objects(view.snapshot, view.node.name)
    return [(gpu, size) for gpu in gpus if (size := size_of(gpu)) and size.vram]


def _cards(view: NodeView) -> Layout:
    cards, traits = [], []
    for gpu, size in _sized(view):
        status = gpu.status
        ours = status.get("usedBy") in (None, "", "tensor-fusion")
        usable = ours and status.get("phase") == "Running" and not status.get("allocatedPartitions")
        name, model = gpu.metadata.name.lower(), str(status.get("gpuModel", ""))
        cards.append(NamedCard(name, model, size.vram // MIB, size.milli_tflops, open=usable))
        traits.append({*_traits(gpu), f"tflops={size.milli_tflops}"})
    if not cards:
        raise UnmodelledError("each GPU object is marked as missing, or has no capacity")
    layout = named_layout("tensorfusion", cards, set.intersection(*traits))
    gpus = gpu_objects(view.snapshot, view.node.name)
    layout.has_failed_card = any(_MISSING_SINCE in gpu.metadata.annotations for gpu in gpus)
    return layout


def _traits(gpu: Object) -> Iterator[str]:
    """Yield the model, vendor, pool and isolation modes that a card offers to workers."""
    status = gpu.status
    yield from (f"{name}={status.get(key, '')}" for name, key in _FILTERS.items())
    yield f"pool={gpu.metadata.labels.get(_POOL, '')}"
    try:
        able = msgspec.json.decode(gpu.metadata.annotations.get(_CAPABILITIES, ""), type=dict)
    except (msgspec.MsgspecError, RecursionError):
        able = None  # TensorFusion then takes every mode to be supported
    dynamic = str(status.get("isolationPolicy")).lower() == "dynamic"
    mode = status.get("activeIsolationMode" if dynamic else "isolationMode")
    for wanted in () if status.get("dynamicIsolationConflict") else ("soft", "hard"):
        supported = able is None or able.get(f"Supports{wanted.title()}Isolation")
        if supported and mode in (None, "", wanted):
            yield f"isolation={wanted}"


def _account(view: NodeView, layout: Layout) -> None:
    """Charge each worker to its cards, and set the node's free room."""
    numbers = {card.id: number for number, card in enumerate(layout.named)}
    for allocation in view.allocations:
        pod, names = allocation.pod, assigned_cards(allocation.pod)
        if not is_worker(pod):
            raise UnmodelledError(describe_sign(pod))
        others = any(not name.startswith(GROUP) for name in device_requests(pod))
        if others or has_other_marks(pod, GPU_IDS, worker=True):
            raise UnmodelledError(f"the worker {pod.key} also uses a GPU in another way")
        if not names or not set(names) <= numbers.keys():
            raise UnmodelledError(f"pod {pod.key} names no GPU object of the node in {GPU_IDS}")
        allocation.cards = sum(1 << numbers[name] for name in names)
        with reading(f"pod {pod.key}"):
            _allocate(allocation, [layout.named[numbers[name]] for name in names], layout)
    for card, (gpu, _) in zip(layout.named, _sized(view), strict=True):
        if (free := size_of(gpu, "available")) is None:
            raise UnmodelledError(f"the snapshot lacks what is available on GPU {card.id}")
        # The object lags behind the pods, in both directions.
        card.used_memory = max(card.used_memory, card.memory - free.vram // MIB)
        card.used_compute = max(card.used_compute, card.compute - free.milli_tflops)
        card.users = card.users or int(card.used_compute > 0 and not card.second_mode_users)
    layout.tally()
    described = view.snapshot.find(GPU_NODES, view.node.name)
    if described and described.metadata.labels.get(_DO_NOT_DISRUPT) == "true":
        message = f"its GPUNode has the label {_DO_NOT_DISRUPT}; remove that to allow a drain"
        layout.pins = (*layout.pins, Obstacle(Reason.PINNED_DEVICE, message))


def _allocate(allocation: GpuAllocation, cards: Sequence[NamedCard], layout: Layout) -> None:
    """Charge one worker to its cards, and work out what its replacement would need."""
    pod, annotations = allocation.pod, allocation.pod.metadata.annotations
    demand = _demand(pod, len(cards), max(card.compute for card in cards))
    for card in cards:
        memory, compute = demand.memory or card.memory, demand.compute
        card.charge(memory, compute if demand.memory else card.compute, 0, demand.second_mode)
        allocation.piece += card.share(memory, compute) // len(cards)
    # Its pool is that of its cards, whether or not it names one.
    needs = demand.needs | {each for each in layout.profile.traits if each.startswith("pool=")}
    if annotations.get(ISOLATION) == "partitioned":
        needs = layout.pin(allocation, "holds a partition of its card, which another may not offer")
    elif annotations.get(f"{GROUP}/gpu-indices"):
        needs = layout.pin(allocation, f"chooses its cards with {GROUP}/gpu-indices; remove that")
    elif f"{GROUP}/defrag-evicted" in pod.metadata.labels:
        needs = layout.pin(allocation, "is being moved by TensorFusion's defragmenter")
    allocation.demand = msgspec.structs.replace(demand, needs=needs)


def _demand(pod: Pod, count: int, card_tflops: int) -> GpuDemand:
    annotations = pod.metadata.annotations
    stated = {name: annotations.get(f"{GROUP}/{name}") for name in _FILTERS}
    needs = {f"{name}={value}" for name, value in stated.items() if value}
    isolation = annotations.get(ISOLATION) or "soft"
    if isolation == "shared" or annotations.get(f"{GROUP}/dedicated-gpu") == "true":
        return GpuDemand(count, CARD, way="tensorfusion", alone=True, needs=frozenset(needs))
    size = asked(annotations, card_tflops, "request", "limit")
    if size != asked(annotations, 0, "request", "limit"):  # a percentage
        needs.add(f"tflops={card_tflops}")
    return GpuDemand(
        count,
        memory=max(divide_up(size.vram, MIB), 1),
        way="tensorfusion",
        compute=min(size.milli_tflops, _MOST_COMPUTE),
        second_mode=isolation == "hard",
        needs=frozenset({*needs, f"isolation={isolation}"}),
    )


def _asks(pod: Pod, profile: CardProfile, snapshot: Snapshot) -> GpuDemand | None:
    if not is_worker(pod):
        return None
    tflops = (
        int(trait.partition("=")[2]) for trait in profile.traits if trait.startswith("tflops=")
    )
    count = number_at(pod.metadata.annotations, f"{GROUP}/gpu-count") or 1
    return _demand(pod, count, max(tflops, default=0))


_STATUS = (
    *("capacity", "available", "gpuModel", "vendor", "index", "phase", "usedBy", "nodeSelector"),
    *("isolationMode", "isolationPolicy", "activeIsolationMode", "dynamicIsolationConflict"),
    "allocatedPartitions",
)
_ANNOTATIONS = (
    *("gpu-ids", "gpu-count", "gpu-indices", "tflops-*", "vram-*", "compute-percent-*"),
    *("isolation", "partition-id", "dedicated-gpu", *_FILTERS),
)
WAY = Way(
    name="tensorfusion",
    title="shared through TensorFusion",
    recognises=_recognises,
    cards=_cards,
    account=_account,
    asks=_asks,
    needs=(
        Need(GPUS, tuple(f"status.{name}" for name in _STATUS), (_MISSING_SINCE, _CAPABILITIES)),
        Need(PODS, annotations=tuple(f"{GROUP}/{name}" for name in _ANNOTATIONS)),
    ),
)
