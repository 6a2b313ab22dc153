"""Where KAI would put a pod."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from fleetpack.sandbox.api import Json
from fleetpack.sandbox.kai.demand import GPU, ONE, Demand, demand_of
from fleetpack.sandbox.kai.filters import Neighbours, refusal, selects_node
from fleetpack.sandbox.kai.room import Room

SHARD_LABEL = "kai.scheduler/node-pool"

NOMINATED = 10_000_000
PREFERRED_NEIGHBOUR = 1_000_000
SHARED_CARD_HAS_ROOM = 10_000
FITS_NOW = 1_000
HAS_NO_GPUS = 100
PACKING = 9


class UnschedulableError(Exception):
    pass


@dataclass(frozen=True)
class Host:
    node: Json
    pods: Sequence[Json]

    @property
    def name(self) -> str:
        return str(self.node["metadata"]["name"])

    @cached_property
    def now(self) -> Room:
        return Room(self.node, self.pods)

    @cached_property
    def soon(self) -> Room:
        """Return the room that there will be once the terminating pods are gone."""
        staying = [pod for pod in self.pods if "deletionTimestamp" not in pod["metadata"]]
        return self.now if len(staying) == len(self.pods) else Room(self.node, staying)


@dataclass(frozen=True)
class Landing:
    host: Host
    cards: list[str | None] | None
    """As from `Room.place`; `None` while the pod has to wait for terminations on the host."""


def choose(
    pod: Json,
    hosts: Sequence[Host],
    *,
    spread: bool,
    volume_selectors: Sequence[Json] = (),
    namespace_labels: Mapping[str, Mapping[str, str]] | None = None,
) -> Landing:
    try:
        demand = demand_of(pod)
    except ValueError as error:
        raise UnschedulableError(f"invalid GPU request: {error}") from error
    shard = pod["metadata"].get("labels", {}).get(SHARD_LABEL)
    hosts = [h for h in hosts if h.node["metadata"].get("labels", {}).get(SHARD_LABEL) == shard]
    placed = [(other, host.node) for host in hosts for other in host.pods]
    neighbours = Neighbours(pod, placed, namespace_labels or {})

    def why_not(host: Host) -> str | None:
        if reason := refusal(pod, host.node, host.pods):
            return reason
        if not neighbours.allow(host.node):
            return "pod affinity"
        if not all(selects_node(selector, host.node) for selector in volume_selectors):
            return "volume node affinity"
        return "no room" if host.soon.place(demand, spread=spread) is None else None

    def rank(host: Host) -> tuple[float, str]:
        points = _points_for_room(host, demand, spread)
        points += PREFERRED_NEIGHBOUR * neighbours.preference(host.node)
        points += NOMINATED * (host.name == pod["status"].get("nominatedNodeName"))
        return -points, host.name

    reasons = [why_not(host) for host in hosts]
    suitable = [host for host, reason in zip(hosts, reasons, strict=True) if reason is None]
    if not suitable:
        counts = ", ".join(sorted(f"{reason} ({n})" for reason, n in Counter(reasons).items()))
        raise UnschedulableError(f"0/{len(hosts)} nodes are available: {counts or 'none exists'}")
    best = min(suitable, key=rank)
    # A shared card that is about to have room beats a free one, even on the same node.
    awaited = set(best.soon.cards_with_room(demand)) - set(best.now.cards_with_room(demand))
    waits = not spread and awaited.intersection(best.soon.place(demand, spread=spread) or ())
    return Landing(best, None if waits else best.now.place(demand, spread=spread))


def _points_for_room(host: Host, demand: Demand, spread: bool) -> float:
    points = FITS_NOW * (host.now.place(demand, spread=spread) is not None)
    room = host.soon
    free: float
    if demand.devices or demand.resources[GPU]:
        free, total = max(room.free_gpus, 0), room.total_gpus
    else:
        free, total = max(room.free_cpu, 0) / ONE, room.total_cpu // ONE
        points += HAS_NO_GPUS * (room.total_gpus == 0)
    if spread:
        return points + PACKING * free / max(total, 1)
    points += SHARED_CARD_HAS_ROOM * bool(host.soon.cards_with_room(demand))
    # KAI scales this term between the fullest node and the emptiest; the order is the same.
    return points + PACKING / (1 + free)
