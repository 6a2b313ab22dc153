"""Reads whole cards from NVIDIA's device plugin, and KAI's shares of them.

Cards have no names in the API. KAI gives the sharers of one card the same label. A pod with whole
GPUs takes cards of its own, and a share without a label is packed onto what is left.
"""

from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from fleetpack.gpus.amounts import CARD, UnreadableError, amount
from fleetpack.gpus.cards import (
    MOST_CARDS,
    CardLimits,
    CardProfile,
    GpuAllocation,
    Layout,
    NodeView,
    Way,
    unmodelled,
)
from fleetpack.gpus.demand import (
    COMPUTE_MODE,
    DEVICES,
    GpuDemand,
    card_memory,
    foreign_sign,
    gpu_demand,
    kai_demand,
    on_card,
)
from fleetpack.gpus.labels import LabelledCard, labelled_card
from fleetpack.gpus.signs import GROUP_LABEL, device_requests
from fleetpack.model.names import GPU_RESOURCE
from fleetpack.model.pods import Pod
from fleetpack.model.resources import PODS
from fleetpack.model.snapshot import Need, Snapshot

MOST_GPUS = 4096  # on one node, beyond which a count is taken for a mistake

# Where shares are enforced for each container, a node takes them only with this condition.
_READINESS = ("gpu-sharing.nvidia.com/Ready", "gpu-fractioning.nvidia.com/Ready")
_READY = frozenset({"fractions-ready"})


def card_groups(pod: Pod) -> list[str]:
    """Return KAI's names for the cards that the pod shares."""
    labels = pod.metadata.labels
    groups = [labels[GROUP_LABEL]] if GROUP_LABEL in labels else []
    if groups and DEVICES not in pod.metadata.annotations:
        return groups
    groups += (name for key, name in labels.items() if key.startswith(f"{GROUP_LABEL}/"))
    return sorted(set(groups))


def describe_sign(pod: Pod) -> str:
    """Say how a pod uses GPUs, for a node whose way of sharing can't explain that use."""
    devices = device_requests(pod)
    demand = kai_demand(pod, devices.get(GPU_RESOURCE, 0))
    plain = "has one of KAI's shares" if demand.shared else f"asks for {GPU_RESOURCE}"
    return f"pod {pod.key} {foreign_sign(pod, demand, devices) or plain}"


def mode_limits(room: Sequence[int], allocations: Sequence[GpuAllocation]) -> list[CardLimits]:
    """Return the number of pods in each of KAI's compute modes, for each card.

    Fit looks at modes only once some pod uses `sm-sharing`.
    """
    limits = []
    for card, free in enumerate(room):
        modes = [
            allocation.demand.second_mode
            for allocation in allocations
            if allocation.cards >> card & 1
        ]
        if not modes and free < CARD:
            limits.append(CardLimits(1, 0, 1, 1))  # reserved, in a mode that we can't see
        else:
            limits.append(CardLimits(1, 0, modes.count(False), modes.count(True)))
    return limits


def _cards(view: NodeView) -> Layout:
    node = view.node
    gpus = amount(GPU_RESOURCE, node.status.allocatable.get(GPU_RESOURCE, "0"))
    if gpus > MOST_GPUS:
        raise UnreadableError(f"{GPU_RESOURCE}: {gpus} is out of range")
    states = [each.status for each in node.status.conditions if each.type in _READINESS]
    ready, memory = "True" in states, card_memory(node)
    profile = _profile(labelled_card(node.metadata.labels), memory, ready)
    return Layout(profile, gpus, scale=memory, closed=bool(states) and not ready)


@lru_cache(maxsize=1024)
def _profile(card: LabelledCard, memory: int, ready: bool) -> CardProfile:
    size = memory or card.memory
    return CardProfile("kai", card.model, size, size, not memory, _READY if ready else frozenset())


def _account(view: NodeView, layout: Layout) -> None:
    """Give each pod its cards, and set the node's free room."""
    gpus, allocations, needs = layout.gpus, view.allocations, layout.profile.traits
    second_mode = False
    for allocation in allocations:
        demand = allocation.demand
        if demand.least_memory:
            demand = allocation.demand = on_card(demand, layout.scale or layout.profile.largest)
        try:
            allocation.piece = demand.piece(layout.scale)
        except UnreadableError as error:
            raise UnreadableError(f"pod {allocation.pod.key} ({error})") from error
        second_mode = second_mode or demand.second_mode
        if demand.way is None:
            layout.obstacle = layout.obstacle or unmodelled(describe_sign(allocation.pod))
        elif needs and demand.shared:
            allocation.demand = replace(demand, needs=needs)
    free, packed = _lay_out(gpus, allocations, view.reservations)
    layout.free = layout.room = free[:gpus]
    layout.closed = layout.closed or not packed  # the true room is then unknown
    if layout.obstacle:
        return
    if len(free) > gpus or (allocations and not gpus):
        layout.obstacle = unmodelled(f"its pods hold more than its {gpus} allocatable GPUs")
    elif gpus > MOST_CARDS:
        layout.obstacle = unmodelled(f"it has more than {MOST_CARDS} GPUs")
    elif second_mode:
        layout.limits = mode_limits(layout.room, allocations)


def _lay_out(
    gpus: int, allocations: Sequence[GpuAllocation], reservations: Sequence[Pod]
) -> tuple[list[int], bool]:
    """Return the free room on each card, and whether all the shares fit.

    If the pods take more cards than the node has, the list is longer than `gpus`.
    """
    free: list[int] = []
    groups: dict[str, int] = {}  # KAI's name for a shared card -> its number
    unlabelled: list[GpuAllocation] = []
    for allocation in allocations:
        demand = allocation.demand
        if demand.share == CARD:
            count = min(demand.count, gpus + 1)
            allocation.cards = ((1 << count) - 1) << len(free)
            free += [0] * count
            continue
        names = card_groups(allocation.pod)
        for name in names:
            card = groups.setdefault(name, len(free))
            if card == len(free):
                free.append(CARD)
            free[card] -= allocation.piece
            allocation.cards |= 1 << card
        if len(names) < demand.count:
            unlabelled.append(allocation)

    reserved = _reserve(reservations, groups, free)
    free += [CARD] * (gpus - len(free))
    unlabelled.sort(key=lambda allocation: -allocation.piece)
    packed = [_pack(allocation, free) for allocation in unlabelled]
    for card in reserved:
        # With no sharer it is still reserved, so it may take a share but not a whole-GPU pod.
        free[card] = min(free[card], CARD - 1)
    return free, all(packed)


def _reserve(reservations: Sequence[Pod], groups: dict[str, int], free: list[int]) -> range:
    """Add a card for each reservation pod without a labelled sharer, and return those cards."""
    first = len(free)
    for pod in reservations:
        for name in card_groups(pod):
            if name not in groups:
                groups[name] = len(free)
                free.append(CARD)
    free += [CARD] * (len(reservations) - len(groups))
    return range(first, len(free))


def _pack(allocation: GpuAllocation, free: list[int]) -> bool:
    """Put a share without a label on the tightest cards that fit, and return whether it fits.

    If too few cards have room, the share goes on the emptiest.
    """
    missing = allocation.demand.count - allocation.cards.bit_count()
    others = [card for card in range(len(free)) if not allocation.cards >> card & 1]
    others.sort(
        key=lambda card: (free[card] < allocation.piece, abs(free[card] - allocation.piece))
    )
    chosen = others[:missing]
    for card in chosen:
        free[card] -= allocation.piece
        allocation.cards |= 1 << card
    return len(chosen) == missing and all(free[card] >= 0 for card in chosen)


def _asks(pod: Pod, profile: CardProfile, snapshot: Snapshot) -> GpuDemand | None:
    demand = gpu_demand(pod)
    return on_card(demand, profile.smallest) if demand.way else None


WAY = Way(
    name="kai",
    title="whole, or shared through KAI",
    recognises=lambda view: True,
    cards=_cards,
    account=_account,
    asks=_asks,
    needs=(Need(PODS, annotations=(COMPUTE_MODE,)),),
)
