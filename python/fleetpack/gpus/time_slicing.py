"""Reads time-slicing and MPS, under which a device plugin offers each card many times."""

from fleetpack.gpus import counted
from fleetpack.gpus.amounts import divide_up, number_at
from fleetpack.gpus.cards import Layout, NodeView, UnknownWayError, UnmodelledError, Way
from fleetpack.gpus.counted import GKE_STRATEGY, SHARED_SUFFIX, WHOLE, offered, replicas
from fleetpack.gpus.labels import PRODUCT_LABEL, card_count, labelled_card, machine_cards
from fleetpack.model.names import GPU_RESOURCE
from fleetpack.model.nodes import Node

SHARED_RESOURCE = GPU_RESOURCE + SHARED_SUFFIX

_STRATEGY = "nvidia.com/gpu.sharing-strategy"
_REPLICAS = "nvidia.com/gpu.replicas"


def unshared_cards(node: Node) -> int:
    """Return the allocatable GPUs of a node whose labels say that nothing is shared, or else 0.

    They can outnumber `nvidia.com/gpu.count`, which counts only one of a node's models.
    """
    labels = node.metadata.labels
    denied = labels.get(_STRATEGY) == "none" or labels.get(_REPLICAS) == "1"
    plain = denied and not _is_labelled(node)
    return number_at(node.status.allocatable, GPU_RESOURCE) if plain else 0


def _is_labelled(node: Node) -> bool:
    labels = node.metadata.labels
    return (
        labels.get(_STRATEGY, "none") != "none"
        or labels.get(_REPLICAS, "1") not in ("0", "1")
        or labels.get(PRODUCT_LABEL, "").endswith("-SHARED")
        or bool(labels.get(GKE_STRATEGY))
        or node.status.allocatable.get(SHARED_RESOURCE, "0") != "0"
    )


def _recognises(view: NodeView) -> bool:
    node = view.node
    cards = card_count(node.metadata.labels)
    return _is_labelled(node) or 0 < cards < number_at(node.status.allocatable, GPU_RESOURCE)


def _cards(view: NodeView) -> Layout:
    node, labels = view.node, view.node.metadata.labels
    # A cloud's count is of all the machine's cards, so any more units must be slices of them.
    if not (_is_labelled(node) or machine_cards(labels) == card_count(labels)):
        raise UnknownWayError(
            f"it offers more {GPU_RESOURCE} than it has cards, and no label says how"
        )
    renamed = offered(node, SHARED_RESOURCE) > 0
    resource = SHARED_RESOURCE if renamed else GPU_RESOURCE
    units, whole = offered(node, resource), offered(node, GPU_RESOURCE) if renamed else 0
    stated, sharers = card_count(labels), replicas(node, resource)
    if sharers == 1 and stated > whole:
        # An unhealthy card's slices are not allocatable, but are still part of the capacity.
        capacity = max(units, number_at(node.status.capacity, resource))
        sharers = max(divide_up(capacity, stated - whole), 1)
    elif sharers == 1 and units:
        raise UnmodelledError("no label says how many cards it has, or how many pods share each")
    gpus = whole + divide_up(units, sharers)
    if 0 < stated < gpus:
        raise UnmodelledError(f"it offers more slices than its {stated} cards have")
    model, memory, _ = labelled_card(labels)
    memory = memory // 100 * 100
    card = f"{model} {memory} MiB" if memory else model
    slices = [counted.nvidia_slice(node, resource, card, WHOLE, sharers)]
    if whole:
        slices.append(counted.nvidia_slice(node, GPU_RESOURCE, card, WHOLE, 1))
    return counted.layout("time-slicing", node, stated or gpus, model, memory, slices)


WAY = Way(
    name="time-slicing",
    title="time-sliced or shared through MPS",
    recognises=_recognises,
    cards=_cards,
    account=counted.account,
    asks=counted.asks,
)
