"""Reads time-slicing and MPS, under which a device plugin offers each card many times."""

from fleetpack.gpus import counted
from fleetpack.gpus.amounts import divide_up, number_at
from fleetpack.gpus.cards import Layout, NodeView, UnknownWayError, UnmodelledError, Way
from fleetpack.gpus.counted import GKE_STRATEGY, SHARED_SUFFIX, WHOLE, offered, replicas
from fleetpack.gpus.demand import stated_memory
from fleetpack.gpus.models import PRODUCT_LABEL, product_of
from fleetpack.gpus.signs import COUNT_LABEL
from fleetpack.model.names import GPU_RESOURCE
from fleetpack.model.nodes import Node

SHARED_RESOURCE = GPU_RESOURCE + SHARED_SUFFIX


def _is_labelled(node: Node) -> bool:
    labels = node.metadata.labels
    return (
        labels.get("nvidia.com/gpu.sharing-strategy", "none") != "none"
        or labels.get("nvidia.com/gpu.replicas", "1") not in ("0", "1")
        or labels.get(PRODUCT_LABEL, "").endswith("-SHARED")
        or bool(labels.get(GKE_STRATEGY))
        or node.status.allocatable.get(SHARED_RESOURCE, "0") != "0"
    )


def _recognises(view: NodeView) -> bool:
    node = view.node
    cards = number_at(node.metadata.labels, COUNT_LABEL)
    return _is_labelled(node) or 0 < cards < number_at(node.status.allocatable, GPU_RESOURCE)


def _cards(view: NodeView) -> Layout:
    node, labels = view.node, view.node.metadata.labels
    if not _is_labelled(node):
        raise UnknownWayError(
            f"it offers more {GPU_RESOURCE} than it has cards, and no label says how"
        )
    renamed = offered(node, SHARED_RESOURCE) > 0
    resource = SHARED_RESOURCE if renamed else GPU_RESOURCE
    units, whole = offered(node, resource), offered(node, GPU_RESOURCE) if renamed else 0
    stated, sharers = number_at(labels, COUNT_LABEL), replicas(node, resource)
    if sharers == 1 and stated > whole:
        sharers = max(divide_up(units, stated - whole), 1)
    elif sharers == 1 and units:
        raise UnmodelledError("no label says how many cards it has, or how many pods share each")
    gpus = whole + divide_up(units, sharers)
    if 0 < stated < gpus:
        raise UnmodelledError(f"it offers more slices than its {stated} cards have")
    model, memory = product_of(labels), stated_memory(labels) // 100 * 100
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
