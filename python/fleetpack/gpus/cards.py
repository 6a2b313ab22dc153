"""What a way of sharing tells about one node: its cards, and what each pod holds of them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

from fleetpack.gpus.amounts import CARD, UnreadableError
from fleetpack.gpus.demand import GpuDemand
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.nodes import Node
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import Sharing
from fleetpack.model.snapshot import Need, Snapshot

MOST_CARDS = 64  # on one node, for the fit state
PINNED = "pinned"  # a trait that no node has


class UnmodelledError(Exception):
    """Something that the fit rules can't describe. Its text is a clause about the node."""


class UnknownWayError(UnmodelledError):
    """The node only resembles the way of sharing that recognised it."""


def unmodelled(what: str) -> Obstacle:
    consequence = "so its free room is unknown and it is neither drained nor given pods"
    return Obstacle(Reason.UNMODELLED, f"{what}, {consequence}")


def unreadable(what: str) -> Obstacle:
    consequence = "until that is corrected, the node is neither drained nor given pods"
    return Obstacle(Reason.UNREADABLE, f"cannot read {what}; {consequence}")


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Names what could not be read."""
    try:
        yield
    except UnreadableError as error:
        raise UnreadableError(f"{what} ({error})") from error


class Slice(Struct, frozen=True):
    """A part of a card that a node only counts."""

    resource: str
    weight: int  # in proportion to its part of a card
    kind: str  # a trait: a pod moves only between slices of one kind
    accounted: bool = True  # whether it has memory of its own


class Profile(Struct, frozen=True, cache_hash=True):
    """All that decides whether a node's cards would do for a pod, their free room apart."""

    way: Sharing
    model: str = ""  # several are joined by commas
    smallest: int = 0  # MiB on a card, or 0 if unknown
    largest: int = 0
    nominal: bool = False  # the sizes are the model's on paper, which are a little too high
    traits: frozenset[str] = frozenset()
    slices: tuple[Slice, ...] = ()

    def suits(self, demand: GpuDemand) -> bool:
        models = self.model.upper().split(",")
        return (
            demand.way == self.way
            and demand.needs <= self.traits
            and all(any(part in name for part in demand.models or ("",)) for name in models)
            and not any(part in name for part in demand.other_models for name in models)
        )

    def may_be_smaller_than(self, source: "Profile") -> bool:
        sizes_known = self.smallest > 0 and source.largest > 0
        if self.model == source.model != "" and (self.nominal or source.nominal or not sizes_known):
            return False
        if sizes_known:
            return self.smallest < source.largest
        return (self.model, self.smallest) != (source.model, source.largest)

    def __str__(self) -> str:
        size = f"{self.smallest} MiB" if self.smallest else "unknown size"
        return f"{self.model} cards of {size}".lstrip()


class Limits(NamedTuple):
    """See `Limits` in rust/packing/src/problem.rs."""

    compute: int
    slots: int
    users: int = 0
    second_mode_users: int = 0


class GpuAllocation(Struct, gc=False):
    """A pod's use of the cards. The way of sharing completes it, and may restate `demand`."""

    pod: Pod
    demand: GpuDemand
    piece: int = 0  # billionths of a physical card, for each of `demand.count`
    cards: int = 0  # bit `i` stands for card `i` of `Layout.room`


class NodeView(Struct, gc=False):
    """A node, as it is put to the ways of sharing."""

    node: Node
    allocations: Sequence[GpuAllocation]  # one for each pod with any sign of a GPU
    reservations: Sequence[Pod]
    snapshot: Snapshot


class Card(Struct, gc=False):
    """A card with a name, and what is left of it."""

    id: str
    model: str
    memory: int  # MiB
    compute: int = 1
    slots: int = 0
    open: bool = True  # to new pods
    used_memory: int = 0
    used_compute: int = 0
    used_slots: int = 0
    users: int = 0
    second_mode_users: int = 0

    def charge(self, memory: int, compute: int, slots: int, second_mode: bool = False) -> None:
        self.used_memory += memory
        self.used_compute += compute
        self.used_slots += slots
        self.users += not second_mode
        self.second_mode_users += second_mode

    def share(self, memory: int, compute: int) -> int:
        """In billionths: the larger of the two parts."""
        parts = memory * CARD // max(self.memory, 1), compute * CARD // max(self.compute, 1)
        return min(max(parts), CARD)


class Layout(Struct, gc=False):
    profile: Profile
    gpus: int  # physical cards
    free: list[int] = []  # billionths on each physical card
    room: list[int] = []  # the same for fit, in which counted slices make up one card
    scale: int = 0  # the MiB, or the weight of slices, that a card of `room` holds
    limits: Sequence[Limits] = ()
    named: Sequence[Card] = ()  # where the way of sharing names its cards
    pins: Sequence[Obstacle] = ()  # why a drain could not free the cards
    held: bool = False  # something other than its pods holds a card
    closed: bool = False  # it takes no more pods
    obstacle: Obstacle | None = None  # why its use is unknown
    cards_known: bool = True

    def pin(self, allocation: GpuAllocation, why: str) -> frozenset[str]:
        """Gives what the pod's demand then needs."""
        pod = allocation.pod
        if not (pod.is_daemon or pod.terminating):  # which no drain moves
            message, cause = f"pod {pod.key} {why}", "pods tied to a card"
            self.pins = (
                *self.pins,
                Obstacle(Reason.PINNED_DEVICE, message, pod.key, cause=cause),
            )
        return frozenset({PINNED})

    def tally(self) -> None:
        """Sets the room from the named cards. Small cards count as partly used large ones."""
        self.free = [CARD - card.share(card.used_memory, card.used_compute) for card in self.named]
        self.room = [
            max(card.memory - card.used_memory, 0) * CARD // self.scale if card.open else 0
            for card in self.named
        ]
        self.limits = [
            Limits(
                card.compute - card.used_compute,
                card.slots - card.used_slots,
                card.users,
                card.second_mode_users,
            )
            for card in self.named
        ]


def named_layout(way: Sharing, cards: Sequence[Card], traits: set[str]) -> Layout:
    if len(cards) > MOST_CARDS:
        raise UnmodelledError(f"it has more than {MOST_CARDS} GPUs")
    sizes = [card.memory for card in cards]
    model = ",".join(sorted({card.model for card in cards}))
    profile = Profile(way, model, min(sizes), max(sizes), traits=frozenset(traits))
    return Layout(profile, len(cards), scale=max(*sizes, 1), named=cards)


def fill(gpus: int, used: int) -> list[int]:
    """The free room on cards that are filled one after another."""
    return [min(max((card + 1) * CARD - used, 0), CARD) for card in range(gpus)]


@dataclass(frozen=True, kw_only=True)
class Way:
    """A way of sharing. `cards` and `account` raise UnmodelledError or UnreadableError."""

    name: Sharing
    title: str  # completes "its cards are"
    recognises: Callable[[NodeView], bool]
    cards: Callable[[NodeView], Layout]
    account: Callable[[NodeView, Layout], None]  # completes the allocations and the layout's room
    # What a pod without a node would ask of such cards, or None if it can't use them.
    asks: Callable[[Pod, Profile, Snapshot], GpuDemand | None]
    needs: tuple[Need, ...] = ()  # what a snapshot must keep
