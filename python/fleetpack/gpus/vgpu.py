"""Charges pods to cards as HAMi and Volcano's vGPU do: by memory, cores and slots.

Under both, the node lists its cards in an annotation, and the scheduler writes each pod's cards
into an annotation of the pod. The two differ mostly in names, which a `Dialect` gives.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fleetpack.gpus.amounts import CARD, UnreadableError, divide_up
from fleetpack.gpus.cards import (
    PINNED,
    Card,
    GpuAllocation,
    Layout,
    NodeView,
    Profile,
    UnmodelledError,
    reading,
)
from fleetpack.gpus.demand import GpuDemand
from fleetpack.gpus.kai import describe_sign
from fleetpack.gpus.signs import device_requests, devices_of, has_other_marks
from fleetpack.model.pods import Pod
from fleetpack.model.rules import Sharing
from fleetpack.model.snapshot import Snapshot

USE_TYPE = "nvidia.com/use-gputype"
AVOID_TYPE = "nvidia.com/nouse-gputype"
NUMA_BIND = "nvidia.com/numa-bind"
ONE_NUMA_NODE = "one-numa-node"

_ALL_CORES = 100
_MOST_SLOTS = 255  # of one pod on a card, for the fit state


class Take(NamedTuple):
    """What a pod or a container takes from one card."""

    memory: int = 0
    cores: int = 0
    slots: int = 0


class Request(NamedTuple):
    """What one container asks for. Exactly one of `memory` and `percent` is set."""

    cards: int
    memory: int
    percent: int
    cores: int


def whole_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 9):
        raise UnreadableError(f"{text[:40]!r} is not a whole number")
    return int(text)


def is_true(text: str) -> bool:
    """Return whether Go would read the text as true."""
    return text in ("1", "t", "T", "true", "TRUE", "True")


def listed_in(annotations: Mapping[str, str], key: str) -> tuple[str, ...]:
    """Return the items of an annotation that lists them with commas."""
    return tuple(filter(None, map(str.strip, annotations.get(key, "").split(","))))


def mode_trait(modes: set[str]) -> set[str]:
    """Return the trait of a node whose cards are all in one mode. Raises UnmodelledError."""
    if "mig" in modes:
        raise UnmodelledError("they are split with MIG on demand")
    return {f"mode={mode}" for mode in modes} if len(modes) == 1 else set()


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """The resources and annotations of HAMi, or of Volcano, and the code that reads them."""

    way: Sharing
    number: str
    memory: str
    percent: str
    cores: str
    others: tuple[str, ...] = ()  # resources that have no bearing on fit
    allocated: str
    mode: str
    pins: tuple[str, ...]  # annotations that choose cards in ways that fit doesn't follow
    exclusive: str = ""  # an annotation that may hold the policy `mutex`
    percent_first: bool = False  # whether a percentage wins over MiB

    @property
    def pod_annotations(self) -> tuple[str, ...]:
        own = (self.allocated, self.mode, *self.pins, self.exclusive)
        return (*filter(None, own), USE_TYPE, AVOID_TYPE, NUMA_BIND)

    def asks(self, pod: Pod, profile: Profile, snapshot: Snapshot) -> GpuDemand | None:
        """Return what a Pending pod would need of such cards, or None if it can't use them.

        All of the pod's containers are counted onto the same cards.
        """
        requests = list(self._requests(pod))
        if not requests or not self._explains(pod):
            return None
        memory = sum(request.memory for request in requests)
        percent = sum(request.percent for request in requests)
        if percent:
            percent = min(percent + divide_up(100 * memory, max(profile.smallest, 1)), 100)
        cores = min(sum(request.cores for request in requests), _ALL_CORES)
        count = max(request.cards for request in requests)
        return self._demand(pod, count, Take(memory, cores, len(requests)), percent, frozenset())

    def account(self, view: NodeView, layout: Layout) -> None:
        """Charge each pod to the cards that its annotation names."""
        numbers = {card.id: number for number, card in enumerate(layout.named)}
        if view.reservations:
            raise UnmodelledError(f"KAI has reserved one through pod {view.reservations[0].key}")
        for allocation in view.allocations:
            pod = allocation.pod
            if not self._explains(pod):
                raise UnmodelledError(describe_sign(pod))
            with reading(f"pod {pod.key}"):
                takes = self._takes(pod)
            if not takes:
                raise UnmodelledError(f"pod {pod.key} uses one without {self.allocated}")
            if unknown := min(takes.keys() - numbers.keys(), default=""):
                raise UnmodelledError(f"pod {pod.key} holds the unlisted card {unknown[:60]}")
            held = [(layout.named[numbers[name]], take) for name, take in takes.items()]
            for card, take in held:
                card.charge(*take)
                allocation.cards |= 1 << numbers[card.id]
            self._restate(allocation, held, layout)
        layout.tally()

    def _restate(
        self, allocation: GpuAllocation, held: Sequence[tuple[Card, Take]], layout: Layout
    ) -> None:
        """The replacement is taken to need, on as many cards, the most that the pod has of any.

        That also covers the defaults and factors of the installation, which we can't see.
        """
        pod, requests = allocation.pod, list(self._requests(allocation.pod))
        asked = (Take(request.memory, request.cores, 1) for request in requests)
        most = Take(*map(max, zip(*asked, *(take for _, take in held), strict=True)))
        percent = 0
        if any(request.percent for request in requests):
            percent = max(divide_up(100 * take.memory, card.memory) for card, take in held)
            percent = min(max(percent, *(request.percent for request in requests)), 100)
        pin = next((key for key in self.pins if pod.metadata.annotations.get(key)), "")
        needs = (
            layout.pin(allocation, f"chooses its cards with {pin}; remove that") if pin else None
        )
        allocation.demand = self._demand(pod, len(held), most, percent, needs or frozenset())
        allocation.piece = sum(card.share(*take[:2]) for card, take in held) // len(held)

    def _demand(
        self, pod: Pod, count: int, take: Take, percent: int, needs: frozenset[str]
    ) -> GpuDemand:
        annotations = pod.metadata.annotations
        if modes := listed_in(annotations, self.mode):
            usable = [mode for mode in ("hami-core", "mps") if mode in modes]
            needs |= {f"mode={usable[0]}" if usable else PINNED}
        if count > 1 and is_true(annotations.get(NUMA_BIND, "")):
            needs |= {ONE_NUMA_NODE}
        return GpuDemand(
            count,
            share=percent * CARD // 100,
            memory=0 if percent else max(take.memory, 1),
            way=self.way,
            compute=take.cores,
            slots=min(take.slots, _MOST_SLOTS),
            alone=take.cores >= _ALL_CORES or "mutex" in listed_in(annotations, self.exclusive),
            needs=needs,
            models=tuple(map(str.upper, listed_in(annotations, USE_TYPE))),
            other_models=tuple(map(str.upper, listed_in(annotations, AVOID_TYPE))),
        )

    def _explains(self, pod: Pod) -> bool:
        known = {self.number, self.memory, self.percent, self.cores, *self.others}
        return device_requests(pod).keys() <= known and not has_other_marks(pod, self.allocated)

    def _requests(self, pod: Pod) -> Iterator[Request]:
        for container in (*pod.spec.init_containers, *pod.spec.containers):
            sizes = devices_of(container)
            if sizes.keys() - set(self.others):
                memory, percent = sizes.get(self.memory, 0), min(sizes.get(self.percent, 0), 100)
                if not memory or (percent and self.percent_first):
                    memory, percent = 0, percent or 100
                cores = min(sizes.get(self.cores, 0), _ALL_CORES)
                yield Request(sizes.get(self.number, 1), memory, 0 if memory else percent, cores)

    def _takes(self, pod: Pod) -> dict[str, Take]:
        """By card: the larger of its biggest init container and the sum of its app containers."""
        entries = pod.metadata.annotations.get(self.allocated, "").removesuffix(";").split(";")
        inits = len(pod.spec.init_containers)
        if len(entries) < inits + len(pod.spec.containers):
            inits = 0  # older releases list only the app containers
        peaks: dict[str, Take] = {}
        sums: dict[str, Take] = {}
        for position, entry in enumerate(entries):
            for text in filter(None, entry.split(":")):
                fields = text.split(",")
                if len(fields) < 4:
                    raise UnreadableError(f"{self.allocated} has the short entry {text[:60]!r}")
                take = Take(whole_number(fields[2]), whole_number(fields[3]), 1)
                totals, combine = (peaks, max) if position < inits else (sums, sum)
                pairs = zip(totals.get(fields[0], Take()), take, strict=True)
                totals[fields[0]] = Take(*map(combine, pairs))
        return {
            name: Take(*map(max, peaks.get(name, Take()), sums.get(name, Take())))
            for name in peaks | sums
        }


def check_listing(cards: Sequence[Card]) -> None:
    """Raise UnreadableError unless every listed card has a size and a name of its own."""
    if not cards or not all(card.id and card.memory for card in cards):
        raise UnreadableError("it lists no card, or one without a name or memory")
    if len({card.id for card in cards}) < len(cards):
        raise UnreadableError("it lists a card twice")
