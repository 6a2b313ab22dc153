"""Asks Rust whether one pod has room on one node, apart from any packing problem.

These questions leave out selectors, taints and the rules between pods. They serve explanations and
filters that run before or after a search, and get the same arithmetic as the search itself.
"""

from collections.abc import Sequence

from fleetpack import _core
from fleetpack.fleet.footprints import Footprint
from fleetpack.fleet.occupancy import Occupancy
from fleetpack.gpus.amounts import CARD
from fleetpack.gpus.demand import GpuDemand
from fleetpack.model.names import GPU_RESOURCE
from fleetpack.rules.fit import problem
from fleetpack.rules.fit.encoding import encode_gpu, encode_node


def has_room(node: Occupancy, footprint: Footprint) -> bool:
    """Return whether the room that is free on the node now would take a pod."""
    return _core.fits(_shape(footprint), _room(node, footprint))


def is_large_enough(node: Occupancy, footprint: Footprint) -> bool:
    """Return whether the node would take a pod once all but its DaemonSets' pods had left."""
    room = _room(node, footprint)
    room.cards, room.limits = [CARD] * len(room.cards), ()
    room.slots += len(node.pod_infos) + node.gpus  # KAI keeps a pod on each card that is shared
    for info in node.pod_infos:
        room.cpu += info.footprint.cpu
        room.memory += info.footprint.memory
        for place, (resource, _) in enumerate(footprint.extra):
            room.extra[place] += sum(n for name, n in info.footprint.extra if name == resource)
    return _core.fits(_shape(footprint), room)


def may_have_cards(node: Occupancy, gpu: GpuDemand, piece: int = 1) -> bool:
    """Return whether a node that we can't fully model seems to have the cards for a pod.

    The answer errs towards yes, since it tells where a scheduler might put the pod. A share needs
    only `piece` billionths of each card to be free.
    """
    return _has_gpus(node, gpu.count, CARD if gpu.share == CARD else piece, ())


def offers_by_name(node: Occupancy, gpu: GpuDemand) -> bool:
    """Return whether the node has enough of the resources that the pod names, whatever they are.

    A whole card, a time slice and a MIG instance may all be called nvidia.com/gpu.
    """
    units = dict(gpu.units) or {GPU_RESOURCE: gpu.count}
    as_cards = node.way == "kai" or (gpu.share == CARD and GPU_RESOURCE in node.layout.extended)
    whole_cards = units.pop(GPU_RESOURCE, 0) if as_cards else 0
    return _has_gpus(node, whole_cards, CARD, list(units.items()))


def _has_gpus(node: Occupancy, count: int, share: int, units: Sequence[tuple[str, int]]) -> bool:
    gpu = problem.Gpu(count=min(count, len(node.cards) + 1), share=share, unreserved=True)
    extra = [max(node.free.get(resource, 0), 0) for resource, _ in units]
    room = problem.Node(slots=1, extra=extra, cards=node.cards)
    return _core.fits(problem.Shape(extra=_requests(units), gpu=gpu), room)


def _shape(footprint: Footprint) -> problem.Shape:
    extra, gpu = _requests(footprint.extra), encode_gpu(footprint.gpu)
    return problem.Shape(cpu=footprint.cpu, memory=footprint.memory, extra=extra, gpu=gpu)


def _room(node: Occupancy, footprint: Footprint) -> problem.Node:
    return encode_node(node, [node.free.get(resource, 0) for resource, _ in footprint.extra])


def _requests(amounts: Sequence[tuple[str, int]]) -> tuple[problem.Request, ...]:
    return tuple(problem.Request(place, amount) for place, (_, amount) in enumerate(amounts))
