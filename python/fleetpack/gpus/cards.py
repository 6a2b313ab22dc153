"""Defines what a way of sharing is asked about one node, and what it answers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

from fleetpack.gpus.amounts import CARD, UnreadableError
from fleetpack.gpus.demand import GpuDemand
from fleetpack.gpus.models import same_model
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.nodes import Node
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import Sharing
from fleetpack.model.snapshot import Need, Snapshot

MOST_CARDS = 64  # on one node, for the fit state
_LEAST_USABLE = 0.85  # of a card's advertised memory
PINNED = "pinned"  # a trait that no node has


class UnmodelledError(Exception):
    """Raised for a use of GPUs that the rules of fit can't describe.

    The text is a clause about the node, such as "it has more than 64 GPUs".
    """


class UnknownWayError(UnmodelledError):
    """Raised when a node only resembles the way of sharing that recognised it."""


def unmodelled(what: str) -> Obstacle:
    """Return the obstacle for a node whose free room is unknown because of `what`."""
    consequence = "so its free room is unknown and it is neither drained nor given pods"
    return Obstacle(Reason.UNMODELLED, f"{what}, {consequence}")


def unreadable(what: str) -> Obstacle:
    """Return the obstacle for a node on which `what` can't be read."""
    consequence = "until that is corrected, the node is neither drained nor given pods"
    return Obstacle(Reason.UNREADABLE, f"cannot read {what}; {consequence}")


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Add `what` to the text of any UnreadableError, so that it names the pod or field."""
    try:
        yield
    except UnreadableError as error:
        raise UnreadableError(f"{what} ({error})") from error


class Slice(Struct, frozen=True):
    """A kind of part of a card, such as a MIG instance, which the scheduler only counts."""

    resource: str
    weight: int  # in proportion to its part of a card
    kind: str  # a trait: a pod moves only between slices of one kind
    accounted: bool = True  # whether it has memory of its own


class CardProfile(Struct, frozen=True, cache_hash=True):
    """The facts that decide whether a node's cards would do for a pod, apart from free room.

    Equal nodes have equal profiles, so a question about a fleet is asked once for each profile.
    """

    way: Sharing
    model: str = ""  # several are joined by commas
    smallest: int = 0  # MiB on a card, or 0 if unknown
    largest: int = 0
    nominal: bool = False  # the sizes are advertised ones, which are a little high
    traits: frozenset[str] = frozenset()
    slices: tuple[Slice, ...] = ()

    def suits(self, demand: GpuDemand) -> bool:
        """Return whether the cards have the way of sharing, traits and model that a pod needs."""
        models = self.model.upper().split(",")
        return (
            demand.way == self.way
            and demand.needs <= self.traits
            and all(any(part in name for part in demand.models or ("",)) for name in models)
            and not any(part in name for part in demand.other_models for name in models)
        )

    def may_be_smaller_than(self, source: "CardProfile") -> bool:
        """Return whether a pod that leaves the `source` cards could get less memory here.

        Where sizes are unknown, only the same model is known not to be smaller.
        """
        sizes_known = self.smallest > 0 and source.largest > 0
        if same_model(self.model, source.model):
            if not sizes_known:
                return False
            if self.nominal or source.nominal:  # clouds also sell parts of a card under its name
                return self.smallest < _LEAST_USABLE * source.largest
        if sizes_known:
            return self.smallest < source.largest
        return (self.model, self.smallest) != (source.model, source.largest)

    def __str__(self) -> str:
        size = f"{self.smallest} MiB" if self.smallest else "unknown size"
        return f"{self.model} cards of {size}".lstrip()


class CardLimits(NamedTuple):
    """What limits one card besides its memory: free compute, free slots, and present users.

    It mirrors `Limits` in rust/packing/src/problem.rs.
    """

    compute: int
    slots: int
    users: int = 0
    second_mode_users: int = 0
    numa: int = 0


class GpuAllocation(Struct, gc=False):
    """What one pod takes from its node's cards.

    It starts with the demand that the pod alone shows. The node's way of sharing then fills in
    `piece` and `cards`, and may replace `demand` with what a replacement would need.
    """

    pod: Pod
    demand: GpuDemand
    piece: int = 0  # billionths of a physical card, for each of `demand.count`
    cards: int = 0  # bit `i` stands for card `i` of `Layout.room`
    forgotten: bool = False  # its scheduler has lost count of it, and hands out its room again


class NodeView(Struct, gc=False):
    """A node with its GPU pods, which is all that a way of sharing is given to read."""

    node: Node
    allocations: Sequence[GpuAllocation]  # one for each pod with any sign of a GPU
    reservations: Sequence[Pod]
    snapshot: Snapshot


class NamedCard(Struct, gc=False):
    """One card that its node lists by name, with its size and what pods have taken from it."""

    id: str
    model: str
    memory: int  # in units of `Layout.memory_unit`, which is nearly always a MiB
    compute: int = 1
    slots: int = 0
    open: bool = True  # to new pods
    numa: int = 0
    used_memory: int = 0
    used_compute: int = 0
    used_slots: int = 0
    users: int = 0
    second_mode_users: int = 0

    def charge(self, memory: int, compute: int, slots: int, second_mode: bool = False) -> None:
        """Add one pod's use to the card."""
        self.used_memory += memory
        self.used_compute += compute
        self.used_slots += slots
        self.users += not second_mode
        self.second_mode_users += second_mode

    def share(self, memory: int, compute: int) -> int:
        """Return the billionths of the card that a use comes to: its larger part of the two."""
        parts = memory * CARD // max(self.memory, 1), compute * CARD // max(self.compute, 1)
        return min(max(parts), CARD)


class Layout(Struct, gc=False):
    """A node's cards and their free room, as its way of sharing reads them.

    `free` is for reports, and has one entry for each physical card. `room` is for fit. The two
    differ where the scheduler only counts slices, and where a card is closed to new pods.
    """

    profile: CardProfile
    gpus: int  # physical cards
    free: list[int] = []  # billionths on each physical card
    room: list[int] = []  # the same for fit, in which counted slices make up one card
    scale: int = 0  # the MiB, or the weight of slices, on a card of `room`
    limits: Sequence[CardLimits] = ()
    named: Sequence[NamedCard] = ()  # where the way of sharing names its cards
    pins: Sequence[Obstacle] = ()  # why a drain could not free the cards
    claimed_without_pod: bool = False  # a ResourceClaim has a card for none of the node's pods
    closed: bool = False  # it takes no more pods
    obstacle: Obstacle | None = None  # why its use is unknown
    cards_known: bool = True
    has_failed_card: bool = False  # its way of sharing says so
    memory_unit: int = 1  # the MiB in each unit of the named cards' memory
    extended: Sequence[str] = ()  # the plain resources that DRA serves from its devices

    def pin(self, allocation: GpuAllocation, why: str) -> frozenset[str]:
        """Record that a pod is tied to its cards, and return the traits that its demand needs.

        No node has those traits, so the pod fits nowhere else. `why` follows the pod's name.
        """
        pod = allocation.pod
        if not (pod.is_daemon or pod.terminating):  # which no drain moves
            message, cause = f"pod {pod.key} {why}", "pods tied to a card"
            self.pins = (
                *self.pins,
                Obstacle(Reason.PINNED_DEVICE, message, pod.key, cause=cause),
            )
        return frozenset({PINNED})

    def is_overbooked(self, cards: int) -> bool:
        """Return whether pods take more memory than there is, on any card of the bit mask."""
        named = (card for number, card in enumerate(self.named) if cards >> number & 1)
        return any(card.used_memory > card.memory for card in named)

    def tally(self) -> None:
        """Work out `free`, `room` and `limits` from the named cards, once all pods are charged.

        Fit knows one size of card for each node, so a small card counts as a partly used large
        card.
        """
        self.free = [CARD - card.share(card.used_memory, card.used_compute) for card in self.named]
        self.room = [
            max(card.memory - card.used_memory, 0) * CARD // self.scale if card.open else 0
            for card in self.named
        ]
        self.limits = [
            CardLimits(
                card.compute - card.used_compute,
                card.slots - card.used_slots,
                card.users,
                card.second_mode_users,
                card.numa,
            )
            for card in self.named
        ]


def named_layout(way: Sharing, cards: Sequence[NamedCard], traits: set[str]) -> Layout:
    """Return the layout of a node that lists its cards by name, with no pod charged yet."""
    if len(cards) > MOST_CARDS:
        raise UnmodelledError(f"it has more than {MOST_CARDS} GPUs")
    sizes = [card.memory for card in cards]
    model = ",".join(sorted({card.model for card in cards}))
    profile = CardProfile(way, model, min(sizes), max(sizes), traits=frozenset(traits))
    return Layout(profile, len(cards), scale=max(*sizes, 1), named=cards)


def fill(gpus: int, used: int) -> list[int]:
    """Return the free room on each card, if `used` billionths fill one card after another."""
    return [min(max((card + 1) * CARD - used, 0), CARD) for card in range(gpus)]


@dataclass(frozen=True, kw_only=True)
class Way:
    """One way of sharing a GPU, as the functions that read a node which uses it.

    `cards` lists the node's cards, and `account` then charges each pod to them. Both raise
    UnmodelledError or UnreadableError for what they can't explain.
    """

    name: Sharing
    title: str  # completes "its cards are"
    recognises: Callable[[NodeView], bool]
    cards: Callable[[NodeView], Layout]
    account: Callable[[NodeView, Layout], None]  # completes the allocations and the layout's room
    # What a pod without a node would ask of such cards, or None if it can't use them.
    asks: Callable[[Pod, CardProfile, Snapshot], GpuDemand | None]
    needs: tuple[Need, ...] = ()  # what a snapshot must keep
