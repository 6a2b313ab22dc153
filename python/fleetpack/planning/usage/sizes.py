"""Finds the smallest request that holds a workload's peaks, in its pool's own way of sharing."""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import NamedTuple

from fleetpack.fleet.occupancy import Occupancy
from fleetpack.gpus import hami, mig
from fleetpack.gpus.amounts import CARD
from fleetpack.gpus.demand import DEVICES, FRACTION
from fleetpack.gpus.labels import PRODUCT_LABEL
from fleetpack.gpus.mig import MigProfile, mig_profile
from fleetpack.gpus.models import mig_slices, nominal_memory
from fleetpack.model.names import GPU_RESOURCE
from fleetpack.planning.usage.histories import Replica

_FRACTION_STEPS = 20  # a fraction is a multiple of 0.05
_MEMORY_STEP = 256  # MiB
_CORES_STEP = 5
_USABLE_OF_MIG = 0.88  # of the memory in a profile's name: `1g.18gb` has 16 GiB
# The usual profiles, as compute slices and eighths of the memory, by the slices that a card has.
_PROFILES = {7: ((1, 1), (2, 2), (3, 4), (4, 4)), 4: ((1, 2), (2, 4))}


class PeakDemand(NamedTuple):
    """What each pod of a workload needs."""

    cards: int
    memory: float  # MiB on each card, with the margin; 0 if only the number of cards may change
    activity: float  # the peak, as a share of a card or of the present MIG instance


class NewRequest(NamedTuple):
    """A new request for each pod of a workload."""

    share: float  # of the present request
    request: str | None  # YAML to paste, or None if the pool can't give such a part of a card
    advice: str
    cards: int = 1
    annotations: tuple[tuple[str, str], ...] = ()
    limits: tuple[tuple[str, int], ...] = ()  # they replace all of the pod's present GPU resources


def granted_memory(replica: Replica) -> float:
    """Return the MiB that the pod may use on each of its cards, or 0 if that is unknown."""
    info, node = replica
    demand, card = info.footprint.gpu, node.layout.profile.smallest
    if profile := _instance(replica):
        return profile.gigabytes * 1024
    if node.way in ("kai", "hami", "volcano"):
        return demand.mebibytes or demand.share * card / CARD
    return card * min(info.piece / CARD, 1)


def granted_compute(replica: Replica) -> float:
    """Return the activity at which the pod has used up its request."""
    info, node = replica
    if node.way == "hami":
        return info.footprint.gpu.compute / 100 or 1
    return info.piece / CARD if node.way == "kai" else 1


def smaller_size(replica: Replica, need: PeakDemand, pool: Sequence[Occupancy]) -> NewRequest:
    """Return the smallest request that holds `need`. Its share is 1 or more if none is smaller."""
    info, node = replica
    if node.way == "mig":
        return _mig_instance(replica, need, pool)
    if node.way == "hami":
        return _hami_share(replica, need)
    part = _part_of_card(need, node.layout.profile.smallest)
    requested = info.piece * info.footprint.gpu.count / CARD
    if node.way == "kai" and part < 1:
        return _kai_share(replica, need.cards, part, part * need.cards / requested)
    if node.way == "kai" and info.piece == CARD:
        limits = ((GPU_RESOURCE, need.cards),)
        advice = "Its other cards do no work."
        return NewRequest(
            need.cards / requested, _yaml("limits", limits), advice, need.cards, (), limits
        )
    advice = f"Each pod needs {part * need.cards:g} of a card; ask for that in its pool's own way."
    return NewRequest(part * need.cards / requested, None, advice)


def _part_of_card(need: PeakDemand, card_memory: int) -> float:
    """Return the part that holds both peaks, so that neighbours have room even at theirs."""
    if not need.memory:
        return 1
    part = max(need.memory / card_memory, need.activity)
    return min(max(ceil(round(part * _FRACTION_STEPS, 6)), 1) / _FRACTION_STEPS, 1)


def _kai_share(replica: Replica, cards: int, part: float, share: float) -> NewRequest:
    annotations = ((FRACTION, f"{part:g}"), *([(DEVICES, str(cards))] if cards > 1 else []))
    if replica.info.footprint.gpu.shared:
        advice = "Put it in the pod template, in place of the present share."
    else:
        advice = f"Put it in the pod template in place of {GPU_RESOURCE}, and schedule with KAI."
    return NewRequest(share, _yaml("annotations", annotations), advice, cards, annotations)


def _hami_share(replica: Replica, need: PeakDemand) -> NewRequest:
    """Return the request for HAMi's memory and cores that covers `need`.

    HAMi grants the two separately. No limit on cores is advised for a pod that has none.
    """
    demand, granted = replica.info.footprint.gpu, granted_memory(replica)
    memory = ceil(need.memory / _MEMORY_STEP) * _MEMORY_STEP or ceil(granted)
    limits = [(GPU_RESOURCE, need.cards), (hami.DIALECT.memory, memory)]
    if demand.compute:
        cores = (int(round(need.activity * 100, 6) // _CORES_STEP) + 1) * _CORES_STEP
        limits.append(
            (hami.DIALECT.cores, min(cores, demand.compute) if need.memory else demand.compute)
        )
    share = memory * need.cards / (granted * demand.count)
    advice = "Put it in the container's resources, in place of its present GPU limits."
    return NewRequest(share, _yaml("limits", limits), advice, need.cards, limits=tuple(limits))


def _mig_instance(replica: Replica, need: PeakDemand, pool: Sequence[Occupancy]) -> NewRequest:
    """Prefer a profile that the pool offers. Any other needs the cards to be split anew."""
    info, node = replica
    slices, present = mig_slices(node.model), _instance(replica)
    compute = present.compute if present else slices
    gigabytes = granted_memory(replica) / 1024
    if sum(count for _, count in info.footprint.gpu.units) > 1 or not need.memory:
        return NewRequest(1, None, "")
    offered = {
        profile
        for other in pool
        for each in other.layout.profile.slices
        if each.resource.startswith(mig.PREFIX) and (profile := mig_profile(each.resource))
    }
    enough = [
        profile
        for profile in offered | set(_usual_profiles(node))
        if need.memory <= profile.gigabytes * 1024 * _USABLE_OF_MIG
        and need.activity * compute <= profile.compute < compute
        and profile.gigabytes <= gigabytes
    ]
    if not enough:
        return NewRequest(1, None, "")
    best = min(enough, key=lambda p: (p not in offered, p.compute, p.gigabytes))
    name = f"{best.slices}g.{best.gigabytes}gb"
    name = name if best.compute == best.slices else f"{best.compute}c.{name}"
    limits = ((mig.PREFIX + name, 1),)
    request, advice = _yaml("limits", limits), "Put it in place of the present instance."
    if present and dict(info.footprint.gpu.units).keys() == {GPU_RESOURCE}:  # strategy `single`
        request = _yaml("nodeSelector", [(PRODUCT_LABEL, f"{node.model}-MIG-{name}")])
    if best not in offered:
        advice = f"No node of its pool offers {name}, so split some cards that way first."
    return NewRequest(
        best.compute / compute, request, advice, limits=limits if best in offered else ()
    )


def _instance(replica: Replica) -> MigProfile | None:
    """Return the profile of the pod's MIG instance, or None if it has none."""
    kinds = sorted(replica.info.footprint.gpu.needs) if replica.node.way == "mig" else ()
    return next(filter(None, map(mig_profile, kinds)), None)


def _usual_profiles(node: Occupancy) -> Iterator[MigProfile]:
    card = nominal_memory(node.model) / 1024
    for slices, eighths in _PROFILES[mig_slices(node.model)] if card else ():
        yield MigProfile(slices, slices, int(card * eighths / 8 + 0.5))


def _yaml(field: str, pairs: Sequence[tuple[str, str | int]]) -> str:
    values = (f'{k}: "{v}"' if isinstance(v, str) else f"{k}: {v}" for k, v in pairs)
    return f"{field}: {{{', '.join(values)}}}"
