"""Finds a node's cards, with their TFLOPS and VRAM.

TensorFusion's GPU objects are asked first, then a scheduler's list of cards, then the labels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fleetpack.gpus import tensorfusion
from fleetpack.gpus.amounts import MIB, divide_up, number_at
from fleetpack.gpus.cards import Layout
from fleetpack.gpus.counted import replicas
from fleetpack.gpus.labels import (
    COUNT_LABEL,
    PRODUCT_LABEL,
    labelled_card,
    product_of,
    stated_memory,
)
from fleetpack.gpus.mig import mig_profile
from fleetpack.gpus.models import BUILT_IN, GpuModel, mig_slices, model_key, nominal_memory
from fleetpack.kinds.base import StatusInputs
from fleetpack.kinds.lenient import integer_at, text_at
from fleetpack.model.conditions import Condition
from fleetpack.model.names import GPU_RESOURCE
from fleetpack.model.nodes import Node
from fleetpack.model.objects import Object

_MOST_CARDS = 1024
_LISTS = {
    "hami": ("FromHAMi", "The cards are those that HAMi lists on the Node."),
    "volcano": ("FromVolcano", "The cards are those that Volcano lists on the Node."),
    "dra": ("FromResourceSlices", "The cards are those of the Node's ResourceSlices."),
}


class Card(NamedTuple):
    id: str
    position: int
    milli_tflops: int
    vram: int  # bytes


@dataclass(frozen=True, slots=True, kw_only=True)
class Hardware:
    cards: Sequence[Card] = ()
    model: str = ""
    mig_slices: int = 7
    identified: bool = False  # whether the IDs are those that TensorFusion's pods name
    condition: Condition
    tflops_known: bool = True
    vram_known: bool = True


def hardware_of(node: Node, layout: Layout, inputs: StatusInputs) -> Hardware:
    if gpus := tensorfusion.gpu_objects(inputs.snapshot, node.name):
        return _from_objects(gpus)
    if layout.named and len(layout.named) == layout.gpus:
        return _from_list(layout, inputs)
    return _from_labels(node, layout, inputs)


def _unknown(reason: str, message: str) -> Condition:
    return Condition("CapacityKnown", False, reason, message)


def _model(name: str, inputs: StatusInputs) -> GpuModel:
    key = model_key(name)
    model: GpuModel = inputs.gpu_models.get(key) or BUILT_IN.get(key) or GpuModel(0)
    return model


def _from_objects(gpus: Sequence[Object]) -> Hardware:
    cards, models = [], set()
    for position, gpu in enumerate(gpus):
        if size := tensorfusion.size_of(gpu):
            index = integer_at(gpu.status, "index")
            cards.append(
                Card(gpu.metadata.name.lower(), position if index is None else index, *size)
            )
            models.add(text_at(gpu.status, "gpuModel"))
    message = "The cards are those of TensorFusion's GPU objects."
    condition = Condition("CapacityKnown", True, "FromGPUObjects", message)
    if not cards:
        condition = _unknown("NoGPUs", "Each GPU object is marked as missing, or has no capacity.")
    model = ", ".join(sorted(filter(None, models)))
    cards.sort(key=lambda card: card.position)
    return Hardware(
        cards=cards, model=model, mig_slices=mig_slices(model), identified=True, condition=condition
    )


def _from_list(layout: Layout, inputs: StatusInputs) -> Hardware:
    cards, condition = [], Condition("CapacityKnown", True, *_LISTS[layout.profile.way])
    for position, card in enumerate(layout.named):
        model = _model(card.model, inputs)
        vram = card.memory * layout.memory_unit * MIB or model.memory
        cards.append(Card(card.id, position, model.milli_tflops, vram))
        if not (model.milli_tflops and cards[-1].vram):
            condition = _unknown_model(card.model or "the cards")
    return Hardware(
        cards=cards,
        model=layout.profile.model.replace(",", ", "),
        condition=condition,
        tflops_known=all(card.milli_tflops for card in cards),
        vram_known=all(card.vram for card in cards),
    )


def _from_labels(node: Node, layout: Layout, inputs: StatusInputs) -> Hardware:
    labels, profile = node.metadata.labels, layout.profile
    product = product_of(labels) or profile.model
    name, _, instance = product.partition("-MIG-")
    if instance == "INVALID":
        message = "NVIDIA's labels say that the node's MIG layout doesn't suit mig.strategy=single."
        return Hardware(model=name, condition=_unknown("InvalidMIG", message))
    sliced = mig_profile(instance)  # the labels then count instances, not cards
    count = number_at(labels, COUNT_LABEL) if COUNT_LABEL in labels else layout.gpus
    if sliced and COUNT_LABEL not in labels:
        count = divide_up(number_at(node.status.allocatable, GPU_RESOURCE), replicas(node))
    # The label counts one model only, so a node that offers more GPUs may have other cards too.
    doubtful = not sliced and count < number_at(node.status.allocatable, GPU_RESOURCE)
    if (not count or doubtful) and layout.obstacle and not layout.cards_known:
        message = f"The Node's cards are unknown: {layout.obstacle.message}."
        return Hardware(model=name, condition=_unknown("UnknownCards", message))
    if not count:
        return Hardware(model=name, condition=_unknown("NoGPUs", "The Node shows no GPU."))
    model = _model(name, inputs)
    tflops, nominal = model.milli_tflops, model.memory or profile.smallest * MIB
    if sliced:
        tflops, nominal = tflops * sliced.compute // model.mig_slices, sliced.gigabytes * 1024 * MIB
    elif (sold := labelled_card(labels).memory) not in (0, nominal_memory(name)):
        nominal = sold * MIB  # the cloud's figure for this machine
    vram = stated_memory(labels) * MIB or nominal
    positions = range(min(count, _MOST_CARDS))
    return Hardware(
        cards=[Card(f"{node.name}-gpu-{index}", index, tflops, vram) for index in positions],
        model=product,
        mig_slices=model.mig_slices,
        condition=_label_condition(name, tflops, vram, inputs),
        tflops_known=tflops > 0,
        vram_known=vram > 0,
    )


def _unknown_model(name: str) -> Condition:
    entry = f"models: {{{name}: {{tflops: <dense FP16>, memory: <size>}}}}"
    message = f"The figures of {name} are unknown: pass --gpu-models a file with `{entry}`."
    return _unknown("UnknownModel", message)


def _label_condition(name: str, tflops: int, vram: int, inputs: StatusInputs) -> Condition:
    if not name:
        remedy = "run NVIDIA's GPU Feature Discovery, or set that label"
        return _unknown("UnknownModel", f"The Node has no {PRODUCT_LABEL} label: {remedy}.")
    if not (tflops and vram):
        return _unknown_model(name)
    message = "The cards are those of the Node's labels."
    if not inputs.snapshot.captured(tensorfusion.GPUS):
        message += " The snapshot doesn't tell whether TensorFusion has GPU objects."
    return Condition("CapacityKnown", True, "FromNodeLabels", message)
