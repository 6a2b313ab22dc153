"""Reads what a pod asks of GPUs, as far as the pod alone can tell.

A pod alone tells only of whole cards and KAI's shares. Any other sign is `UNEXPLAINED` here, until
the way of sharing of the pod's node reads it.
"""

import re
from collections.abc import Hashable, Mapping
from decimal import Decimal
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from fleetpack._core import Quantity
from fleetpack.gpus.amounts import CARD, MIB, UnreadableError, amount, divide_up
from fleetpack.gpus.labels import MEMORY_LABEL, stated_memory
from fleetpack.gpus.signs import (
    CONTAINER_PREFIX,
    HAMI_SCHEDULER,
    device_requests,
    has_card_group,
    is_reservation,
    is_worker,
    marks_use,
)
from fleetpack.model.names import GPU_RESOURCE
from fleetpack.model.nodes import Node
from fleetpack.model.pods import Pod
from fleetpack.model.rules import Sharing

FRACTION = "gpu-fraction"
MEMORY = "gpu-memory"
DEVICES = "gpu-fraction-num-devices"
COMPUTE_MODE = "kai.scheduler/gpu-compute-sharing-mode"
MEMORY_UNIT = "memory-unit="  # a trait, since a request means other MiB under another unit

_PER_CONTAINER = re.compile(
    re.escape(CONTAINER_PREFIX)
    + r"([^.]+)\.(gpu-memory\.request|gpu-memory\.limit|gpu-compute\.mode|gpus\.devices)"
)
_NUMBER = re.compile(r"\+?([0-9]{1,30}\.?[0-9]{0,60}|\.[0-9]{1,60})([eE][+-]?[0-9]{1,2})?")
_COUNT = re.compile(r"\+?[0-9]{1,9}")


class Together(NamedTuple):
    """What a pod's containers take in all, if the scheduler gives them the same card."""

    memory: int  # MiB
    compute: int


class GpuDemand(Struct, frozen=True, cache_hash=True):
    """What a pod needs of GPUs: the same piece on each of `count` different cards of one node."""

    count: int = 0
    share: int = 0  # billionths of a card: CARD for whole GPUs, and 0 where `memory` gives it
    memory: int = 0  # MiB; for counted slices, their weight
    way: Sharing | None = "kai"  # None where no way of sharing has explained it
    compute: int = 0  # HAMi's cores, or thousandths of a TFLOPS
    slots: int = 0  # containers on each card
    alone: bool = False  # it takes only a card that nobody uses
    second_mode: bool = False  # pods of different modes never share a card
    units: tuple[tuple[str, int], ...] = ()  # counted slices, by resource
    one_numa: bool = False  # all its cards must be attached to one NUMA node
    together: Together | None = None  # set if the `count` pieces may also share one card
    least_memory: int = 0  # MiB that a second annotation asks for, beside its fraction
    unaccounted: bool = False  # nothing keeps its neighbours from taking its memory
    needs: frozenset[str] = frozenset()  # traits that a node's `CardProfile` must have
    models: tuple[str, ...] = ()  # if any, one must be part of the cards' model name
    other_models: tuple[str, ...] = ()  # none may be

    @property
    def shared(self) -> bool:
        """Return whether the demand is one of KAI's shares of a card."""
        return self.count > 0 and self.share != CARD and self.way == "kai"

    @property
    def fraction(self) -> int:
        """Return the pod's `gpu-fraction` in billionths, or 0 if it has none."""
        return self.share if self.share != CARD and self.way in ("kai", None) else 0

    @property
    def mebibytes(self) -> int:
        """Return `memory` in true MiB, where Volcano counts it in larger units."""
        units = (need.removeprefix(MEMORY_UNIT) for need in self.needs if MEMORY_UNIT in need)
        return self.memory * int(next(units, 1))

    def piece(self, card_memory: int) -> int:
        """Return the billionths that the pod takes of each card with `card_memory` MiB.

        Raises UnreadableError if the pod asks in MiB, and such a card is too small or of unknown
        size.
        """
        if not self.memory:
            return self.share
        if not card_memory:
            raise UnreadableError(f"{MEMORY} needs the node label {MEMORY_LABEL}")
        if self.memory > card_memory:
            raise UnreadableError(f"{MEMORY} exceeds the {card_memory} MiB of the node's cards")
        return self.memory * CARD // card_memory

    def on_cards(self, cards: int) -> "GpuDemand":
        """Return what the pod takes of each card, if it is given that many cards."""
        if self.together and cards == 1:
            memory, compute = self.together
            return replace(self, count=1, memory=memory, compute=compute, together=None)
        return self


NO_GPU = GpuDemand()
UNEXPLAINED = GpuDemand(1, CARD, way=None)


def to_milli(billionths: int) -> int:
    """Return billionths of a card as thousandths, rounded up."""
    return divide_up(billionths, 10**6)


def gpu_demand(pod: Pod) -> GpuDemand:
    """Return the pod's whole cards or KAI share, or `UNEXPLAINED`. Raises UnreadableError."""
    if is_reservation(pod):
        return NO_GPU
    devices = device_requests(pod)
    demand = kai_demand(pod, devices.get(GPU_RESOURCE, 0))
    if not foreign_sign(pod, demand, devices):
        return demand
    return GpuDemand(demand.count, demand.share, way=None) if demand.fraction else UNEXPLAINED


def demand_key(pod: Pod) -> Hashable:
    """Return all that `gpu_demand` reads beyond the containers, as a key for a cache.

    Pods with equal containers and equal keys have the same demand.
    """
    spec, annotations = pod.spec, pod.metadata.annotations
    marks = has_card_group(pod), is_worker(pod), bool(spec.resource_claims), spec.scheduler_name
    if not annotations:
        return marks
    names = " ".join(annotations)
    if CONTAINER_PREFIX in names:
        values = tuple(
            None if key.endswith(".gpus.devices") else text
            for key, text in annotations.items()
            if marks_use(key) or key == COMPUTE_MODE
        )
    else:
        get = annotations.get
        values = get(FRACTION), get(MEMORY), get(DEVICES), get(COMPUTE_MODE)
    return marks, names, values


def foreign_sign(pod: Pod, demand: GpuDemand, devices: Mapping[str, int]) -> str:
    """Describe a use of GPUs by the pod that is neither whole cards nor a KAI share.

    Returns "" if the pod has no such use.
    """
    if pod.spec.resource_claims:
        return "holds devices through a DRA claim"
    if is_worker(pod):
        return "is a TensorFusion worker"
    if other := min(devices.keys() - {GPU_RESOURCE}, default=""):
        return f"asks for {other}"
    for key in filter(marks_use, pod.metadata.annotations):
        if not (
            demand.shared and (key in (FRACTION, MEMORY, DEVICES) or _PER_CONTAINER.fullmatch(key))
        ):
            return f"has the annotation {key}"
    if has_card_group(pod) and not demand.shared:
        return "is on a card that KAI shares, and names no share"
    if devices and pod.spec.scheduler_name == HAMI_SCHEDULER:
        return "is scheduled by HAMi"
    return ""


def kai_demand(pod: Pod, whole: int) -> GpuDemand:
    """Return the demand in the pod's KAI annotations, or else its `whole` GPUs.

    Raises UnreadableError for a request that KAI would refuse.
    """
    annotations = pod.metadata.annotations
    matches = filter(None, map(_PER_CONTAINER.fullmatch, annotations))
    per_container = {(match[2], match[1]): match[0] for match in matches}
    old_style = [key for key in (FRACTION, MEMORY) if key in annotations]
    asked = old_style or _sizes(per_container)
    if len(asked) + bool(whole) > 1:
        both = " and ".join([*asked, GPU_RESOURCE][:2])
        raise UnreadableError(f"it asks for both {both}, which exclude each other")
    if not asked:
        if DEVICES in annotations:
            raise UnreadableError(f"{DEVICES} needs {FRACTION} or {MEMORY}")
        return GpuDemand(whole, CARD) if whole else NO_GPU
    count = _positive(DEVICES, annotations.get(DEVICES, "1"))
    modes = [key for (field, _), key in per_container.items() if field == "gpu-compute.mode"]
    second_mode = _is_sm_sharing({annotations.get(key, "") for key in (COMPUTE_MODE, *modes)})
    (key,) = asked
    # A pod may have both forms. Releases of KAI differ in which form wins, so the larger counts.
    sizes = (_mebibytes(each, annotations[each]) for each in _sizes(per_container))
    memory = max(sizes, default=0)
    if key == FRACTION:
        share = _fraction(annotations[key])
        return GpuDemand(count, share, second_mode=second_mode, least_memory=memory)
    if key == MEMORY:
        memory = max(memory, _positive(key, annotations[key]))
    return GpuDemand(count, memory=memory, second_mode=second_mode)


def on_card(demand: GpuDemand, card_mebibytes: int) -> GpuDemand:
    """Return a demand with its fraction raised, if it also asks for more MiB of such a card.

    KAI's binder restates a fraction in MiB, and rounds on the way, so a small excess is ignored.
    """
    wanted = demand.least_memory * CARD // card_mebibytes if card_mebibytes else 0
    if wanted <= demand.share + CARD // 100:
        return demand
    return replace(demand, share=min(wanted, CARD - 1))


def card_memory(node: Node) -> int:
    """Return the MiB on each card as KAI counts them, or 0 if the node doesn't say."""
    return stated_memory(node.metadata.labels) // 100 * 100


def _sizes(per_container: Mapping[tuple[str, str], str]) -> list[str]:
    """Return the key of the annotation that gives each container's share.

    A limit without a request is also the request.
    """
    return sorted(
        {
            container: key
            for wanted in ("gpu-memory.limit", "gpu-memory.request")
            for (field, container), key in per_container.items()
            if field == wanted
        }.values()
    )


def _is_sm_sharing(modes: set[str]) -> bool:
    stated = modes - {""}
    if len(stated) > 1 or not stated <= {"time-slicing", "sm-sharing"}:
        named = " and ".join(repr(mode[:40]) for mode in sorted(stated))
        raise UnreadableError(f"its compute mode is {named}, not time-slicing or sm-sharing")
    return "sm-sharing" in stated


def _fraction(text: str) -> int:
    if not (_NUMBER.fullmatch(text) and 0 < Decimal(text) < 1):
        raise UnreadableError(f"{FRACTION} {text[:40]!r} is not a number between 0 and 1")
    return min(Quantity(text).nano_value, CARD - 1)


def _positive(key: str, text: str) -> int:
    if not (_COUNT.fullmatch(text) and int(text)):
        raise UnreadableError(f"{key} {text[:40]!r} is not a positive whole number")
    return int(text)


def _mebibytes(key: str, text: str) -> int:
    if size := amount(key, text):
        return divide_up(size, MIB)
    raise UnreadableError(f"{key} is zero")
