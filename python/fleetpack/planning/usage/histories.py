"""Gives each of today's GPU workloads the figures of all the pods that it has had."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from msgspec.structs import replace

from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.footprints import PodInfo
from fleetpack.fleet.occupancy import Occupancy
from fleetpack.gpus.amounts import CARD
from fleetpack.gpus.kai import card_groups
from fleetpack.gpus.signs import is_reservation
from fleetpack.model.usage import MeasuredUse
from fleetpack.workloads.base import WorkloadRef

# How controllers name pods, most telling first: the stem of the name, by the kinds that do so.
# A template's hash has no vowel, or has a digit, which keeps `web-canary-x7k2p` from being `web`'s.
_NAMINGS = (
    (("Job",), re.compile(r"(.+)-[0-9]{8,}(?:-[0-9]+)?-[a-z0-9]{5}")),  # a CronJob's
    (("*",), re.compile(r"(.+)-[a-z0-9]{5}")),
    (("*", "StatefulSet"), re.compile(r"(.+)-[0-9]+")),
    (("Job",), re.compile(r"(.+)-[a-z0-9]{5}")),
    (
        ("Deployment",),
        re.compile(r"(.+)-(?:(?=[a-z]*[0-9])[a-z0-9]{5,10}|[b-df-hj-np-tv-z]{5,10})-[a-z0-9]{5}"),
    ),
    (("Job",), re.compile(r"(.+)-[0-9]+-[a-z0-9]{5}")),  # an indexed one's
)
_NAMED_LIKE = {"Deployment": "Deployment", "Rollout": "Deployment", "StatefulSet": "StatefulSet"}
_NAMED_LIKE |= {"Job": "Job", "Pod": "Pod"}
_SCHEDULE_TIME = re.compile(r"-[0-9]{8,}$")
_LONGEST_STEM = 58  # Kubernetes cuts a generated name here, and adds five characters
_TIME_TO_BE_SCRAPED = timedelta(hours=1)


class Replica(NamedTuple):
    """One of a workload's running pods, on its node."""

    info: PodInfo
    node: Occupancy


@dataclass
class UsageHistory:
    """A workload's pods of today, and the figures of those and of its earlier pods."""

    ref: WorkloadRef
    replicas: list[Replica] = field(default_factory=list)
    cards: list[MeasuredUse] = field(default_factory=list)
    shared: bool = False  # some figures are a card's, and other pods use that card too
    unmeasured: list[str] = field(default_factory=list)  # today's pods that should have figures


def find_histories(fleet: Fleet, measured: Sequence[MeasuredUse]) -> list[UsageHistory]:
    """Return a history for each workload that has a running pod with a GPU."""
    histories: dict[str, UsageHistory] = {}
    for node in fleet.nodes:
        for info in node.pod_infos:
            if info.footprint.gpu.count and not info.pod.terminating:
                key = info.pod.workload
                history = histories.setdefault(key, UsageHistory(WorkloadRef.parse(key)))
                history.replicas.append(Replica(info, node))
    owners = _Owners(fleet, histories.values())
    measured = _of_this_cluster(measured, fleet)
    for use in (*measured, *_of_lone_sharers(measured, fleet)):
        for key in owners.of(use.namespace, use.pod):
            if key in histories:
                histories[key].cards.append(use)
    for history in histories.values():
        _complete(history, fleet)
    _mark_common_cards(list(histories.values()))
    return list(histories.values())


class _Owners:
    """Tells whose a pod was. A pod that has gone left only its name, which its owner chose."""

    def __init__(self, fleet: Fleet, histories: Iterable[UsageHistory]) -> None:
        self._of_pod = {pod.key: pod.workload for pod in fleet.snapshot.pods}
        self._by_stem: dict[tuple[str, str, str], list[str]] = defaultdict(list)
        self._long_names: dict[str, list[WorkloadRef]] = defaultdict(list)
        for ref in (history.ref for history in histories):
            naming = _NAMED_LIKE.get(ref.kind, "*")
            stem = _SCHEDULE_TIME.sub("", ref.name) if naming == "Job" else ref.name
            self._by_stem[ref.namespace, naming, stem].append(ref.key)
            if naming == "Deployment" and len(f"{stem}-0123456789-") > _LONGEST_STEM:
                self._long_names[ref.namespace].append(ref)

    def of(self, namespace: str, pod: str) -> Sequence[str]:
        """Return the keys of the pod's workloads: one or none, or a CronJob's running Jobs."""
        if key := self._of_pod.get(f"{namespace}/{pod}"):
            return (key,)
        for namings, pattern in _NAMINGS:
            if match := pattern.fullmatch(pod):
                for naming in namings:
                    if keys := self._by_stem.get((namespace, naming, match[1])):
                        return keys
        if len(pod) != _LONGEST_STEM + 5:
            return ()
        stem = pod[:_LONGEST_STEM]
        cut = [
            ref.key
            for ref in self._long_names.get(namespace, ())
            if stem.startswith(f"{ref.name}-"[:_LONGEST_STEM])
            and "-" not in stem[len(ref.name) + 1 :]
        ]
        return cut if len(cut) == 1 else ()


def _of_this_cluster(measured: Sequence[MeasuredUse], fleet: Fleet) -> Sequence[MeasuredUse]:
    """Where a server holds several clusters, keep those that have the most of today's pods."""
    running = {pod.key for pod in fleet.snapshot.pods}
    pods = {(use.cluster, f"{use.namespace}/{use.pod}") for use in measured if use.cluster}
    matches = Counter(cluster for cluster, key in pods if key in running)
    most = max(matches.values(), default=0)
    return [use for use in measured if not use.cluster or matches[use.cluster] == most]


def _of_lone_sharers(measured: Sequence[MeasuredUse], fleet: Fleet) -> Iterator[MeasuredUse]:
    """Yield a card's figures, since the pod's start, for each KAI share that is alone on its card.

    dcgm-exporter names KAI's reservation pod, which is the pod that holds the card.
    """
    snapshot = fleet.snapshot
    by_pod = defaultdict(list)
    for use in measured:
        by_pod[f"{use.namespace}/{use.pod}"].append(use)
    for node in fleet.nodes:
        reservations = filter(is_reservation, snapshot.pods_on(node.node.name))
        reserved_by = {group: pod.key for pod in reservations for group in card_groups(pod)}
        for info in node.pod_infos if reserved_by else ():
            pod, started = info.pod, info.pod.status.start_time
            if started is None or _has_neighbours(Replica(info, node)):
                continue
            lifetime = (1 << max((snapshot.time - started) // timedelta(hours=1) + 1, 0)) - 1
            for group in card_groups(pod):
                for use in by_pod.get(reserved_by.get(group, ""), ()):
                    yield replace(
                        use,
                        namespace=pod.metadata.namespace,
                        pod=pod.metadata.name,
                        activity_hours=use.activity_hours & lifetime,
                        memory_hours=use.memory_hours & lifetime,
                    )


def _complete(history: UsageHistory, fleet: Fleet) -> None:
    """Choose the exporter to go by, and note what its figures can't tell."""
    if own := [use for use in history.cards if use.exporter == "hami"]:
        history.cards = own  # only HAMi's monitor measures a container rather than a card
    else:
        history.shared = any(map(_has_neighbours, history.replicas))
        history.shared |= any(use.shared for use in history.cards)
    measured = {use.pod for use in history.cards if use.activity_hours}
    for pod in (replica.info.pod for replica in history.replicas):
        started = pod.status.start_time
        is_new = started is not None and fleet.snapshot.time - started < _TIME_TO_BE_SCRAPED
        if pod.metadata.name not in measured and not is_new:
            history.unmeasured.append(pod.metadata.name)


def _has_neighbours(replica: Replica) -> bool:
    """Return whether other pods may be on the pod's card or MIG instance today."""
    info, node = replica
    demand = info.footprint.gpu
    if not node.modelled or node.way == "time-slicing":
        return demand.share != CARD or demand.way != "kai"
    if node.way == "mig":
        return demand.unaccounted or any(", 1/" in kind for kind in demand.needs)
    if node.way == "amd":
        return info.piece < CARD
    return any(other.cards & info.cards for other in node.allocations if other.pod is not info.pod)


def _mark_common_cards(histories: Sequence[UsageHistory]) -> None:
    """Mark the workloads whose pods were on one card together at some time in the period.

    A pod that follows another on a card has an hour or two in common with it, but never three.
    """
    hours_of: dict[str, dict[tuple[str, str], int]] = defaultdict(lambda: defaultdict(int))
    for history in histories:
        for use in history.cards:
            if use.exporter != "hami":
                hours_of[use.card][use.namespace, use.pod] |= use.activity_hours
    crowded: dict[str, int] = {}  # by card: the hours in which it had several pods
    for card, pods in hours_of.items():
        taken = crowded[card] = 0
        for hours in pods.values():
            crowded[card] |= _three_in_a_row(taken & hours)
            taken |= hours
    for history in histories:
        for use in history.cards:
            history.shared |= bool(_three_in_a_row(use.activity_hours) & crowded.get(use.card, 0))


def _three_in_a_row(hours: int) -> int:
    return hours & hours >> 1 & hours >> 2
