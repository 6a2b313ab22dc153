"""Reads cards that MIG splits into instances, under NVIDIA's two strategies or by GKE."""

import re
from collections.abc import Mapping
from fractions import Fraction
from math import ceil
from typing import NamedTuple

from fleetpack.gpus import counted
from fleetpack.gpus.cards import Layout, NodeView, UnmodelledError, Way
from fleetpack.gpus.counted import SHARED_SUFFIX, WHOLE, offered, replicas
from fleetpack.gpus.labels import (
    PRODUCT_LABEL,
    card_count,
    machine_cards,
    product_of,
    stated_memory,
)
from fleetpack.gpus.models import mig_slices, nominal_memory
from fleetpack.model.names import GPU_RESOURCE

PREFIX = "nvidia.com/mig-"

_GKE_SIZE = "cloud.google.com/gke-gpu-partition-size"
_PROFILE = re.compile(r"(?:([1-9])c\.)?([1-9])g\.([1-9][0-9]{0,3})gb")


class MigProfile(NamedTuple):
    """The size of a MIG instance, such as `3g.40gb`, or `1c.3g.40gb` for a third of that."""

    compute: int  # slices
    slices: int  # of the whole instance
    gigabytes: int

    def per_card(self, model: str) -> int:
        """Return how many such instances fit on a card before compute or memory runs out."""
        instances = mig_slices(model) // self.slices
        if memory := nominal_memory(model):
            instances = min(instances, round(memory / 1024 / self.gigabytes))
        return max(instances * (self.slices // self.compute), 1)


def mig_profile(text: str) -> MigProfile | None:
    """Return the MIG profile that a resource or product name contains, if any."""
    match = _PROFILE.search(text)
    return MigProfile(int(match[1] or match[2]), int(match[2]), int(match[3])) if match else None


def _recognises(view: NodeView) -> bool:
    labels, allocatable = view.node.metadata.labels, view.node.status.allocatable
    return (
        _by_label(labels)
        or "-MIG-" in labels.get(PRODUCT_LABEL, "")
        or any("/mig-" in name and size != "0" for name, size in allocatable.items())
    )


def _by_label(labels: Mapping[str, str]) -> bool:
    """Return whether the node's labels say that MIG is turned on."""
    # The GPU Operator gives every node a strategy, also where MIG is impossible or turned off.
    config = labels.get("nvidia.com/mig.config")
    if labels.get("node-role.kubernetes.io/mig-enabled") == "true" or labels.get(_GKE_SIZE):
        return True
    if config == "all-disabled" or labels.get("nvidia.com/mig.capable") == "false":
        return False
    if config is not None:
        return True
    # Where feature discovery has run, split cards show in the product's name or in the resources.
    discovered = "nvidia.com/mig.capable" in labels and PRODUCT_LABEL in labels
    return not discovered and labels.get("nvidia.com/mig.strategy") in ("single", "mixed")


def _cards(view: NodeView) -> Layout:
    node, labels = view.node, view.node.metadata.labels
    model, _, named = product_of(labels).partition("-MIG-")
    single = named or labels.get(_GKE_SIZE, "")
    if (state := labels.get("nvidia.com/mig.config.state", "success")) != "success":
        raise UnmodelledError(f"their new layout is in the state {state!r}")
    slices, cards, split = [], Fraction(0), False
    for resource in sorted(node.status.allocatable):
        plain = resource.removesuffix(SHARED_SUFFIX)
        name = single if plain == GPU_RESOURCE else plain.removeprefix(PREFIX)
        if not (plain == GPU_RESOURCE or plain.startswith(PREFIX)) or not offered(node, resource):
            continue
        profile = mig_profile(name)
        if name and not profile:
            raise UnmodelledError(f"{name!r} is no profile of theirs")
        # A mixed card has instances of several profiles, so each is charged its compute.
        part = Fraction(profile.compute, mig_slices(model)) if profile else Fraction(1)
        if profile and single:
            part = Fraction(1, profile.per_card(model))
        sharers = replicas(node, resource)
        what = f"{model} {name}".strip()
        slices.append(counted.nvidia_slice(node, resource, what, int(WHOLE * part), sharers))
        cards += part * offered(node, resource) / sharers
        split = split or profile is not None
    if not split:
        raise UnmodelledError("neither its labels nor its resources say into what")
    # Under `single`, NVIDIA's labels count and size instances instead of cards.
    if single:
        gpus = machine_cards(labels) or ceil(cards)
    else:
        gpus = card_count(labels) or _mixed_cards(view, cards)
    memory = nominal_memory(model) if single else stated_memory(labels)
    return counted.layout("mig", node, gpus, model, memory, slices)


def _mixed_cards(view: NodeView, by_compute: Fraction) -> int:
    """Return the fewest cards on which the instances could fit, for a node without a count."""
    node = view.node
    model, least = product_of(node.metadata.labels), by_compute
    for resource in node.status.allocatable:
        if resource.startswith(PREFIX) and (profile := mig_profile(resource)):
            per_card = profile.per_card(model) * replicas(node, resource)
            least = max(least, Fraction(offered(node, resource), per_card))
    return ceil(least)


WAY = Way(
    name="mig",
    title="split with MIG",
    recognises=_recognises,
    cards=_cards,
    account=counted.account,
    asks=counted.asks,
)
