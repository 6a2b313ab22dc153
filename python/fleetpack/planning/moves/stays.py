"""Says why the packer kept a candidate, and what would let it go."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from decimal import Decimal

from fleetpack._core import Quantity, Solution, Stay
from fleetpack.fleet.footprints import Footprint
from fleetpack.gpus.amounts import CARD
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.reasons import Reason
from fleetpack.planning.moves.pack import Packing
from fleetpack.rules.fit.single import has_room
from fleetpack.support.wording import counted, listed


def explain_stays(packing: Packing, solution: Solution) -> dict[int, Obstacle]:
    names = packing.fleet.names
    sources: dict[int, dict[str, None]] = defaultdict(dict)
    for drain in solution.drains:
        for step in (*drain.moves, *drain.assumed):
            sources[step.node][names[drain.node]] = None
    held = _held_room(packing, solution)

    def explain(stay: Stay) -> Obstacle:
        if stay.pod is not None:
            return _no_room(packing, stay, held)
        if stay.node in sources:
            return Obstacle(
                Reason.DESTINATION, f"it takes pods from {listed([*sources[stay.node]])}"
            )
        pods = held[stay.node]
        message = f"its room is held for {listed(pods)}, in need of a node"
        return Obstacle(Reason.PENDING_POD, message, pods[0])

    return {s.node: explain(s) for s in solution.stays if s.node not in packing.evacuators}


def remainders(packing: Packing, solution: Solution) -> dict[int, list[Obstacle]]:
    """For each evacuated node, why pods stay on it. The list is empty where none does."""
    held = _held_room(packing, solution)
    found = {node: list(blockers) for node, blockers in packing.staying.items()}
    for stay in solution.stays:
        if stay.node in found:
            found[stay.node].append(_no_room(packing, stay, held))
    return found


def _held_room(packing: Packing, solution: Solution) -> dict[int, list[str]]:
    held, index = defaultdict(list), packing.fleet.index
    for reservation in solution.reservations:
        held[reservation.node].append(packing.pending[reservation.pod].pod.key)
    return held | {index[n]: [pod] for n, pod in packing.nominated.items() if n in index}


def _no_room(packing: Packing, stay: Stay, held: Mapping[int, list[str]]) -> Obstacle:
    _, info = packing.movers[stay.pod or 0]
    pod = info.pod
    if packing.follows_vendor(stay.node):
        return Obstacle(
            Reason.NO_ROOM,
            f"pod {pod.key} ({_gpu_size(info.footprint)}) fits within the allocatable GPUs of no "
            "other node of the pool that has gpu-fraction pods; it needs more room on one of them",
            pod.key,
        )
    causes = Counter[str]()
    for misfit in stay.misfits:
        causes[packing.encoding.describe(misfit, pod)] += misfit.nodes
    causes.update(dict(_unsuitable(packing, stay)))
    found = [
        f"{cause} ({counted(count, 'node')})" for cause, count in causes.most_common() if count
    ]
    where = "of the pool " if info.footprint.gpu.count else ""
    state, room = "in use and open", "more room on a node in use"
    if packing.goal(stay.node).opens_empty_nodes:
        state, room = "open", "another node"
    why = ", ".join(found) or f"no other node {where}is {state} to new pods"
    advice = f"it needs smaller requests, looser constraints or {room}"
    if rivals := _rivals(packing, stay, held):
        advice = f"room that it could use is held for the waiting {rivals}"
    message = f"pod {pod.key} ({_size(info.footprint)}) has nowhere to go: {why}; {advice}"
    return Obstacle(Reason.NO_ROOM, message, pod.key)


def _rivals(packing: Packing, stay: Stay, held: Mapping[int, list[str]]) -> str:
    """The waiting pods on nodes whose free room, as it is now, would take the pod."""
    if not held:
        return ""
    fleet, (_, info) = packing.fleet, packing.movers[stay.pod or 0]
    nodes = fleet.suiting(info.pod) & fleet.equal_to(info) & ~(1 << stay.node)
    if info.footprint.gpu.count:
        nodes &= packing.owners[stay.node].selected
    keys = sorted(
        key
        for index, waiting in held.items()
        if nodes >> index & 1
        and not fleet.nodes[index].idle
        and has_room(fleet.nodes[index], info.footprint)
        for key in waiting
    )
    return f"pod{'s' * (len(keys) > 1)} {listed(keys)}" if keys else ""


def _unsuitable(packing: Packing, stay: Stay) -> Iterator[tuple[str, int]]:
    """Counts the destinations that Rust never saw, because the pod's constraints rule them out."""
    fleet, (_, info) = packing.fleet, packing.movers[stay.pod or 0]
    nodes = packing.destinations(stay.node, gpu=info.footprint.gpu.count > 0)
    nodes &= ~(1 << stay.node)
    for cause, suiting in (
        ("ruled out by its node selector or affinity", fleet.sets.selected(info.pod.spec)),
        ("a taint that it does not tolerate", fleet.sets.tolerated(info.pod.spec.tolerations)),
        ("in another of KAI's node pools", fleet.in_shard(info.pod)),
        ("out of its volumes' reach", fleet.reaching_volumes(info.pod)),
        ("another kind of card or slice", fleet.serving(info.footprint.gpu)),
        ("a smaller card, or one of unknown size", fleet.equal_to(info)),
    ):
        yield cause, (nodes & ~suiting).bit_count()
        nodes &= suiting


def _size(footprint: Footprint) -> str:
    parts = (
        footprint.gpu.count and _gpu_size(footprint),
        footprint.cpu and f"{Quantity.from_nanos(footprint.cpu * 10**6)} CPU",
        footprint.memory and f"{Quantity.from_nanos(footprint.memory * 10**9, binary=True)} memory",
    )
    return ", ".join(part for part in parts if isinstance(part, str)) or "no requests"


def _gpu_size(footprint: Footprint) -> str:
    gpu = footprint.gpu
    if gpu.units:
        return ", ".join(f"{count} {resource}" for resource, count in gpu.units)
    if gpu.share == CARD:
        return counted(gpu.count, "GPU")
    piece = f"{gpu.memory} MiB" if gpu.memory else f"{Decimal(gpu.share) / CARD:f}"
    return f"{piece} of {'a GPU' if gpu.count == 1 else f'each of {gpu.count} GPUs'}"
