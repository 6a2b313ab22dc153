"""Reads the model, number and size of a node's cards from its labels.

NVIDIA's labels come first, since they are measured on the node. Many clusters don't run NVIDIA's
labeller, and then Karpenter's, EKS's or GKE's labels tell what the machine was sold with.
"""

from collections.abc import Mapping
from typing import NamedTuple

from fleetpack.gpus.amounts import MIB, number_at
from fleetpack.gpus.models import nominal_memory

PRODUCT_LABEL = "nvidia.com/gpu.product"
COUNT_LABEL = "nvidia.com/gpu.count"
MEMORY_LABEL = "nvidia.com/gpu.memory"

_GKE_PRODUCT = "cloud.google.com/gke-accelerator"
# Karpenter and EKS Auto Mode each end these in `name`, `count` and `memory`.
_AWS_PREFIXES = ("karpenter.k8s.aws/instance-gpu-", "eks.amazonaws.com/instance-gpu-")
_AWS_NAMES, _AWS_COUNTS, _AWS_SIZES = (
    tuple(prefix + ending for prefix in _AWS_PREFIXES) for ending in ("name", "count", "memory")
)
MODEL_LABELS = (PRODUCT_LABEL, _GKE_PRODUCT, *_AWS_NAMES, "k8s.amazonaws.com/accelerator")
# AWS has one name for both sizes of these models.
_GIB_OF_AWS_MODELS = {"a100": (40, 80), "v100": (16, 32)}


class LabelledCard(NamedTuple):
    """The card that a node's labels describe."""

    model: str  # empty if unknown
    memory: int  # MiB, or 0 if unknown
    nominal: bool  # `memory` was not measured on the node, and may be a little high


def labelled_card(labels: Mapping[str, str]) -> LabelledCard:
    """Return the model and size of the node's cards, by the best labels that the node has."""
    model = product_of(labels)
    if measured := stated_memory(labels):
        return LabelledCard(model, measured, nominal=False)
    return LabelledCard(model, _aws_memory(labels) or nominal_memory(model), nominal=True)


def product_of(labels: Mapping[str, str]) -> str:
    """Return the name of the node's model of card, or "" if no label gives one."""
    name = _first(labels, MODEL_LABELS).removesuffix("-SHARED")
    if name in _GIB_OF_AWS_MODELS and (memory := _aws_memory(labels)):
        gib = min(_GIB_OF_AWS_MODELS[name], key=lambda size: abs(1024 * size - memory))
        return f"{name}-{gib}gb"
    return name


def card_count(labels: Mapping[str, str]) -> int:
    """Return the number of cards by the node's labels, or 0 if no label gives one.

    Under MIG's strategy `single`, NVIDIA's label counts instances and not cards.
    """
    return number_at(labels, COUNT_LABEL) or machine_cards(labels)


def machine_cards(labels: Mapping[str, str]) -> int:
    """Return the number of physical cards that the cloud sold the machine with, or 0."""
    if _GKE_PRODUCT in labels:  # GKE counts TPUs under the same label
        return number_at(labels, f"{_GKE_PRODUCT}-count")
    return max(number_at(labels, key) for key in _AWS_COUNTS)


def stated_memory(labels: Mapping[str, str]) -> int:
    """Return the MiB on each card by NVIDIA's label, or 0 without that label.

    Some releases of NVIDIA's labeller write bytes.
    """
    size = number_at(labels, MEMORY_LABEL)
    return size // MIB if size >= MIB else size


def _aws_memory(labels: Mapping[str, str]) -> int:
    """Return the MiB on each card by AWS's label, or 0.

    A figure that is far above the model's size can only be the sum of all the machine's cards.
    """
    memory = max(number_at(labels, key) for key in _AWS_SIZES)
    if not memory:
        return 0
    name = _first(labels, _AWS_NAMES)
    largest = 1024 * max(_GIB_OF_AWS_MODELS.get(name, (0,))) or nominal_memory(name)
    is_sum = 0 < largest * 3 // 2 < memory
    return memory // max(machine_cards(labels), 1) if is_sum else memory


def _first(labels: Mapping[str, str], keys: tuple[str, ...]) -> str:
    return next(filter(None, map(labels.get, keys)), "")
