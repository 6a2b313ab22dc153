"""Reads what AMD's device plugin offers: whole cards, or their compute partitions."""

import re
from fractions import Fraction
from math import ceil

from fleetpack.gpus import counted
from fleetpack.gpus.cards import Layout, NodeView, Slice, UnmodelledError, Way
from fleetpack.gpus.counted import WHOLE, offered
from fleetpack.gpus.labels import product_of
from fleetpack.gpus.models import nominal_memory
from fleetpack.gpus.signs import offers_whole_gpus

_RESOURCE = re.compile(r"amd\.com/(?:gpu|([a-z]px_nps[0-9]))")
_PARTITIONS = {"": 1, "spx": 1, "dpx": 2, "tpx": 3, "qpx": 4, "cpx": 8}
_VRAM = re.compile(r"([0-9]{1,4})G")


def _recognises(view: NodeView) -> bool:
    sizes = view.node.status.allocatable.items()
    return not offers_whole_gpus(view.node) and any(
        _RESOURCE.fullmatch(name) and size != "0" for name, size in sizes
    )


def _cards(view: NodeView) -> Layout:
    node, labels = view.node, view.node.metadata.labels
    model = labels.get("amd.com/gpu.product-name") or labels.get("amd.com/gpu.device-id")
    model = model or product_of(labels)
    vram = labels.get("amd.com/gpu.vram", "")
    slices, cards, split = [], Fraction(0), False
    for match in filter(None, map(_RESOURCE.fullmatch, sorted(node.status.allocatable))):
        resource = match[0]
        partition = match[1] or labels.get("amd.com/compute-memory-partition", "")
        mode = partition.partition("_")[0].lower()
        if mode not in _PARTITIONS:
            raise UnmodelledError(f"their partition mode {partition!r} is unknown")
        per_card = 6 if mode == "cpx" and "MI300A" in model else _PARTITIONS[mode]
        what = " ".join(filter(None, (model, vram, partition if per_card > 1 else "")))
        slices.append(Slice(resource, WHOLE // per_card, f"{resource} ({what})"))
        cards += Fraction(offered(node, resource), per_card)
        split = split or per_card > 1
    stated = None if split else _VRAM.fullmatch(vram)  # on split cards it may be a partition's
    memory = 1024 * int(stated[1]) if stated else nominal_memory(model)
    return counted.layout("amd", node, ceil(cards), model, memory, slices)


WAY = Way(
    name="amd",
    title="AMD's",
    recognises=_recognises,
    cards=_cards,
    account=counted.account,
    asks=counted.asks,
)
