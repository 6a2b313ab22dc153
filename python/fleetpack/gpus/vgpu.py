"""Charges pods to cards as HAMi and Volcano's vGPU do: by memory, cores and slots.

Under both, the node lists its cards in an annotation, and the scheduler writes each pod's cards
into an annotation of the pod. The two differ mostly in names, which a `Dialect` gives.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from fleetpack.gpus.amounts import CARD, UnreadableError, divide_up, is_count
from fleetpack.gpus.cards import (
    PINNED,
    CardProfile,
    GpuAllocation,
    Layout,
    NamedCard,
    NodeView,
    UnmodelledError,
    reading,
)
from fleetpack.gpus.demand import MEMORY_UNIT, GpuDemand, Together
from fleetpack.gpus.kai import describe_sign
from fleetpack.gpus.signs import device_requests, devices_of, has_other_marks
from fleetpack.model.containers import Container
from fleetpack.model.pods import Pod
from fleetpack.model.rules import Sharing
from fleetpack.model.snapshot import Snapshot

USE_TYPE = "nvidia.com/use-gputype"
AVOID_TYPE = "nvidia.com/nouse-gputype"

_ALL_CORES = 100
_MOST_SLOTS = 255  # of one pod on a card, for the fit state


class Take(NamedTuple):
    """What a pod or a container takes from one card."""

    memory: int = 0
    cores: int = 0
    slots: int = 0


class ContainerRequest(NamedTuple):
    """What one container asks for. Exactly one of `memory` and `percent` is set."""

    cards: int
    memory: int
    percent: int
    cores: int


class _Entry(NamedTuple):
    """What the scheduler gave to one container."""

    takes: dict[str, Take]  # by card
    finishes: bool  # it is an init container, which ends before the others start


def whole_number(text: str) -> int:
    if not is_count(text):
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
    exclusive: str = ""  # an annotation that may name the policy `mutex`
    numa: str = ""  # an annotation that keeps a container's cards on one NUMA node
    percent_first: bool = False  # whether a percentage wins over MiB

    @property
    def pod_annotations(self) -> tuple[str, ...]:
        own = (self.allocated, self.mode, *self.pins, self.exclusive, self.numa)
        return (*filter(None, own), USE_TYPE, AVOID_TYPE)

    def asks(self, pod: Pod, profile: CardProfile, snapshot: Snapshot) -> GpuDemand | None:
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

    def account(self, view: NodeView, layout: Layout, *, frees_init: bool = False) -> None:
        """Charge each pod to the cards that its annotation names.

        `frees_init` says whether the scheduler takes an init container's part back once it ends.
        """
        numbers = {card.id: number for number, card in enumerate(layout.named)}
        if view.reservations:
            raise UnmodelledError(f"KAI has reserved one through pod {view.reservations[0].key}")
        for allocation in view.allocations:
            pod = allocation.pod
            if not self._explains(pod):
                raise UnmodelledError(describe_sign(pod))
            with reading(f"pod {pod.key}"):
                entries = self._entries(pod)
            if not (peak := _by_card(entries)):
                raise UnmodelledError(f"pod {pod.key} uses one without {self.allocated}")
            if unknown := min(peak.keys() - numbers.keys(), default=""):
                raise UnmodelledError(f"pod {pod.key} holds the unlisted card {unknown[:60]}")
            cards = {name: layout.named[numbers[name]] for name in peak}
            allocation.demand = demand = self._replacement(allocation, entries, cards, layout)
            for name, take in _charged(pod, entries, frees_init).items():
                cards[name].charge(*take)
                allocation.cards |= 1 << numbers[name]
                allocation.piece += cards[name].share(take.memory, take.cores)
            allocation.piece //= demand.count
            allocation.forgotten = frees_init and _is_forgotten(pod, entries)
        layout.tally()

    def given(self, pod: Pod, *, frees_init: bool = False) -> Take:
        """Return what a pod has been given, over all its cards. Raises UnreadableError."""
        return _total(_charged(pod, self._entries(pod), frees_init).values())

    def requested(self, pod: Pod, card_memory: int) -> Take:
        """Return the most that a pod asks for at once, over all its cards of that size.

        Raises UnreadableError.
        """
        entries = []
        for container, finishes in _containers(pod):
            if request := self._request(container):
                memory = request.memory or request.percent * card_memory // 100
                take = Take(memory * request.cards, request.cores * request.cards, request.cards)
                entries.append(_Entry({"": take}, finishes))
        return _total(_by_card(entries).values())

    def _replacement(
        self,
        allocation: GpuAllocation,
        entries: Sequence[_Entry],
        cards: Mapping[str, NamedCard],
        layout: Layout,
    ) -> GpuDemand:
        """Return what the pod's replacement would need, from what the pod asks and was given.

        What it was given covers the installation's defaults and factors, which no object shows.
        """
        pod, requests = allocation.pod, list(self._requests(allocation.pod))
        asked = [Take(request.memory, request.cores, 1) for request in requests]
        pin = next((key for key in self.pins if pod.metadata.annotations.get(key)), "")
        why = f"chooses its cards with {pin}; remove that"
        needs = layout.pin(allocation, why) if pin else frozenset()
        peak = _by_card(entries)
        if any(request.percent for request in requests):
            percents = (divide_up(100 * peak[n].memory, card.memory) for n, card in cards.items())
            percent = min(max(*percents, *(request.percent for request in requests)), 100)
            return self._demand(pod, len(peak), _most([*asked, *peak.values()]), percent, needs)
        needs |= {trait for trait in layout.profile.traits if trait.startswith(MEMORY_UNIT)}
        lasting = [entry for entry in entries if entry.takes and not entry.finishes]
        widest = max(len(entry.takes) for entry in entries)
        piece = _most([*asked, *(take for entry in entries for take in entry.takes.values())])
        if len(lasting) < 2:
            return self._demand(pod, widest, piece, 0, needs)
        apart = self._demand(pod, len(lasting), piece, 0, needs)
        if widest > 1:  # the replacement is taken to need as much of each card as the pod has
            return self._demand(pod, len(peak), _most([piece, *peak.values()]), 0, needs)
        # Each container is placed by itself, so the containers may or may not share a card.
        in_all = _most([piece, _total(take for entry in lasting for take in entry.takes.values())])
        together = Together(min(in_all.memory, 2**31 - 1), in_all.cores)
        return replace(apart, one_numa=False, together=None if apart.alone else together)

    def _demand(
        self, pod: Pod, count: int, take: Take, percent: int, needs: frozenset[str]
    ) -> GpuDemand:
        annotations = pod.metadata.annotations
        if modes := listed_in(annotations, self.mode):
            usable = [mode for mode in ("hami-core", "mps") if mode in modes]
            needs |= {f"mode={usable[0]}" if usable else PINNED}
        return GpuDemand(
            count,
            share=percent * CARD // 100,
            memory=0 if percent else max(take.memory, 1),
            way=self.way,
            compute=take.cores,
            slots=min(take.slots, _MOST_SLOTS),
            alone=take.cores >= _ALL_CORES or "mutex" in listed_in(annotations, self.exclusive),
            one_numa=is_true(annotations.get(self.numa, "")),
            needs=needs,
            models=tuple(map(str.upper, listed_in(annotations, USE_TYPE))),
            other_models=tuple(map(str.upper, listed_in(annotations, AVOID_TYPE))),
        )

    def _explains(self, pod: Pod) -> bool:
        known = {self.number, self.memory, self.percent, self.cores, *self.others}
        return device_requests(pod).keys() <= known and not has_other_marks(pod, self.allocated)

    def _requests(self, pod: Pod) -> Iterator[ContainerRequest]:
        return filter(None, map(self._request, (*pod.spec.init_containers, *pod.spec.containers)))

    def _request(self, container: Container) -> ContainerRequest | None:
        sizes = devices_of(container)
        if not sizes.keys() - set(self.others):
            return None
        memory, percent = sizes.get(self.memory, 0), min(sizes.get(self.percent, 0), 100)
        if not memory or (percent and self.percent_first):
            memory, percent = 0, percent or 100
        cores = min(sizes.get(self.cores, 0), _ALL_CORES)
        return ContainerRequest(sizes.get(self.number, 1), memory, 0 if memory else percent, cores)

    def _entries(self, pod: Pod) -> list[_Entry]:
        """Return the entries of the pod's annotation, in order, each matched to its container.

        Releases differ: some have an entry for every container, some only for those with a GPU,
        and older ones only for those that are not init containers.
        """
        texts = pod.metadata.annotations.get(self.allocated, "").removesuffix(";").split(";")
        containers = list(_containers(pod))
        if len(texts) < len(containers):
            containers = [each for each in containers if self._request(each[0])]
            if len(texts) != len(containers) or not all(texts):
                containers = []
        finishing = {place for place, (_, finishes) in enumerate(containers) if finishes}
        return [_Entry(self._takes(text), place in finishing) for place, text in enumerate(texts)]

    def _takes(self, entry: str) -> dict[str, Take]:
        takes: dict[str, Take] = {}
        for text in filter(None, entry.split(":")):
            fields = text.split(",")
            if len(fields) < 4:
                raise UnreadableError(f"{self.allocated} has the short entry {text[:60]!r}")
            take = Take(whole_number(fields[2]), whole_number(fields[3]), 1)
            takes[fields[0]] = _total([takes.get(fields[0], Take()), take])
        return takes


def _containers(pod: Pod) -> Iterator[tuple[Container, bool]]:
    """Yield the pod's containers, init containers first, each with whether it runs to an end."""
    yield from ((each, each.restart_policy != "Always") for each in pod.spec.init_containers)
    yield from ((each, False) for each in pod.spec.containers)


def _total(takes: Iterable[Take]) -> Take:
    return Take(*map(sum, zip(*takes, strict=True)))


def _most(takes: Iterable[Take]) -> Take:
    return Take(*map(max, zip(*takes, strict=True)))


def _by_card(entries: Sequence[_Entry]) -> dict[str, Take]:
    """Return, by card, the larger of the biggest init container and the sum of the others."""
    found: dict[str, Take] = {}
    for entry in sorted(entries, key=lambda entry: entry.finishes):
        for name, take in entry.takes.items():
            combine = _most if entry.finishes else _total
            found[name] = combine([found[name], take]) if name in found else take
    return found


def _all_inits_finish(pod: Pod) -> bool:
    return bool(pod.spec.init_containers) and not pod.spec.sidecars


def _charged(pod: Pod, entries: Sequence[_Entry], frees_init: bool) -> dict[str, Take]:
    """Return what the scheduler charges the pod for now, by card."""
    freed = frees_init and pod.status.phase == "Running" and _all_inits_finish(pod)
    return _by_card([entry for entry in entries if not (freed and entry.finishes)])


def _is_forgotten(pod: Pod, entries: Sequence[_Entry]) -> bool:
    """Return whether HAMi drops a running container's entry when the init containers end.

    HAMi 2.10 drops one entry for each init container, though one without a GPU has no entry.
    """
    dropped = entries[: len(pod.spec.init_containers)]
    return _all_inits_finish(pod) and any(entry.takes and not entry.finishes for entry in dropped)


def check_listing(cards: Sequence[NamedCard]) -> None:
    """Raise UnreadableError unless every listed card has a size and a name of its own."""
    if not cards or not all(card.id and card.memory for card in cards):
        raise UnreadableError("it lists no card, or one without a name or memory")
    if len({card.id for card in cards}) < len(cards):
        raise UnreadableError("it lists a card twice")
