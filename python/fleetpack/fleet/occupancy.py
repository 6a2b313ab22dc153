"""Reads one node's pods, and works out the room that they leave."""

from collections.abc import Collection, Iterable, Sequence
from enum import StrEnum

from msgspec import Struct

from fleetpack.fleet.footprints import Footprints, HostPort, PodInfo
from fleetpack.fleet.limit_ranges import at_replacement_size
from fleetpack.fleet.node_sets import members
from fleetpack.gpus import ways
from fleetpack.gpus.amounts import CARD, UnreadableError, amount
from fleetpack.gpus.cards import GpuAllocation, Layout, NodeView, fill, unreadable
from fleetpack.gpus.signs import is_reservation, shows_gpus
from fleetpack.gpus.tensorfusion import DEFRAG_SOURCE
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.names import DRAINING_TAINTS, GPU_RESOURCE
from fleetpack.model.nodes import Node
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.resources import LIMIT_RANGES, PODS
from fleetpack.model.rules import Sharing
from fleetpack.model.snapshot import Snapshot

DISRUPTION_TAINTS = (
    *DRAINING_TAINTS,
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
    "ToBeDeletedByClusterAutoscaler",
)
_PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")


class GpuUse(StrEnum):
    """Whether workloads use a node's GPUs."""

    EMPTY = "Empty"
    IN_USE = "InUse"
    UNKNOWN = "Unknown"
    NO_GPUS = "NoGpus"


class Occupancy(Struct, gc=False):
    """A node with its pods, its cards, and what is left of its resources."""

    node: Node
    layout: Layout
    allocations: Sequence[GpuAllocation]  # of all its pods with a GPU, DaemonSets' too
    free: dict[str, int]  # by resource, in the units of `amount`; "pods" counts slots
    pod_infos: list[PodInfo]  # without DaemonSet and reservation pods, which always stay
    ports: list[HostPort]
    fractions: int = 0  # the sum of the `gpu-fraction` annotations
    in_use: bool = False  # whether a pod that isn't terminating uses a GPU
    unreadable: Obstacle | None = None
    unmodelled: Obstacle | None = None

    @property
    def way(self) -> Sharing:
        """Return the node's way of sharing. `kai` also stands for whole cards, and for none."""
        return self.layout.profile.way

    @property
    def model(self) -> str:
        return self.layout.profile.model

    @property
    def gpus(self) -> int:
        """Return the number of physical cards."""
        return self.layout.gpus

    @property
    def cards(self) -> list[int]:
        """Return how much of each physical card is free, in billionths."""
        return self.layout.free

    @property
    def used(self) -> int:
        """Return how much of its cards pods take in all, in billionths of a GPU."""
        return len(self.cards) * CARD - sum(self.cards)

    @property
    def use(self) -> GpuUse:
        """Return whether the node's GPUs are empty, in use or unknown. Only this decides that.

        A pod that is terminating still has its GPU, perhaps for hours, so it counts as use.
        """
        if self.in_use or any(info.footprint.gpu.count for info in self.pod_infos):
            return GpuUse.IN_USE
        if self.unreadable:
            return GpuUse.UNKNOWN
        return GpuUse.EMPTY if self._has_gpus else GpuUse.NO_GPUS

    @property
    def idle(self) -> bool:
        """Return whether the node's GPUs are empty, or will be once terminating pods have gone.

        A pod that is sent to such a node would keep a node that was about to be spare.
        """
        return not (self.in_use or self.unreadable) and self._has_gpus

    @property
    def _has_gpus(self) -> bool:
        return bool(self.layout.gpus) or shows_gpus(self.node)

    @property
    def has_shares(self) -> bool:
        """Return whether a pod shares a GPU here, which makes the node a candidate by default."""
        demands = (info.footprint.gpu for info in self.pod_infos if not info.pod.terminating)
        return self.way != "kai" or any(demand.shared or demand.fraction for demand in demands)

    @property
    def modelled(self) -> bool:
        """Return whether fleetpack understands all the GPU use here, and so knows the room."""
        return self.unreadable is None and self.unmodelled is None

    @property
    def overfull(self) -> bool:
        """Return whether the node takes no more GPU pods, as when shares' cards are unknown."""
        return self.layout.closed

    @property
    def healthy(self) -> bool:
        """Return whether the node is Ready and under no pressure, so that schedulers use it."""
        ready = False
        for condition in self.node.status.conditions:
            if condition.status == "True":
                if condition.type in _PRESSURES:
                    return False
                ready = ready or condition.type == "Ready"
        return ready

    @property
    def leaving(self) -> bool:
        """Return whether the node is being drained or deleted, by fleetpack or by anyone."""
        taints = self.node.spec.taints
        disrupted = bool(taints) and any(taint.key in DISRUPTION_TAINTS for taint in taints)
        metadata = self.node.metadata
        deleted = metadata.deletion_timestamp is not None
        return disrupted or deleted or DEFRAG_SOURCE in metadata.labels

    @property
    def running(self) -> bool:
        """Return whether the node is healthy, and not on its way out."""
        return self.healthy and not self.leaving

    @property
    def known(self) -> bool:
        """Return whether the node's free room is known."""
        return self.modelled and not self.overfull

    def excluded(self, sharing: Collection[Sharing]) -> Obstacle | None:
        """Return why a policy that packs those ways of sharing must leave the node out, if so."""
        unlisted = ways.unlisted(self.layout.profile, sharing) if self.layout.gpus else None
        return self.unreadable or self.unmodelled or unlisted

    def cards_without(self, leavers: Sequence[PodInfo]) -> list[int]:
        """Return what `cards` would be once those pods have left the node."""
        if self.layout.profile.slices:
            gone = sum(info.piece * info.footprint.gpu.count for info in leavers)
            return fill(self.gpus, max(self.used - gone, 0))
        free = self.cards.copy()
        for info in leavers:
            for card in members(info.cards):
                # Containers that share a card have one piece each.
                pieces = max(info.footprint.gpu.count // info.cards.bit_count(), 1)
                free[card] = min(free[card] + pieces * info.piece, CARD)
        return free

    def cards_after(self, arrivals: Iterable[tuple[PodInfo, int]]) -> list[int]:
        """Return what `cards` would be once each pod has come to its cards, given as a bit mask."""
        layout, free = self.layout, self.cards.copy()
        if layout.profile.slices:
            weight = sum(info.footprint.gpu.memory for info, _ in arrivals)
            return fill(layout.gpus, self.used + weight * layout.gpus * CARD // layout.scale)
        for info, cards in arrivals:
            demand = info.footprint.gpu.on_cards(cards.bit_count())
            for card in members(cards):
                by_compute = layout.named[card].share(0, demand.compute) if layout.named else 0
                piece = max(demand.piece(layout.scale), by_compute)
                free[card] = max(free[card] - piece, 0)
        return free


def use_of(snapshot: Snapshot, node_name: str) -> GpuUse:
    """Return whether workloads use the node's GPUs. A DaemonSet's pods don't count as use."""
    if node_name not in snapshot.nodes_by_name or not snapshot.captured(PODS):
        return GpuUse.UNKNOWN
    return occupancy_of(snapshot, node_name).use


def occupants(snapshot: Snapshot, node_name: str) -> list[Pod]:
    """Return the pods, with a GPU or without, that must leave before a node can be removed."""
    return [
        pod
        for pod in snapshot.pods_on(node_name)
        if not (pod.is_daemon or pod.is_static or pod.is_anchor or is_reservation(pod))
    ]


def occupancy_of(snapshot: Snapshot, name: str, footprints: Footprints | None = None) -> Occupancy:
    """Read a node's pods, and work out the room that they leave.

    Terminating pods keep their room like any other. Calls that share `footprints` are faster.
    """
    node, pods = snapshot.nodes_by_name[name], snapshot.pods_on(name)
    footprints = footprints or Footprints()
    free, problem = _allocatable(node)
    free["pods"] -= len(pods)
    pod_infos: list[PodInfo] = []
    users: list[PodInfo] = []
    reservations: list[Pod] = []
    ports: list[HostPort] = []
    in_use, has_limit_ranges = False, bool(snapshot.objects(LIMIT_RANGES))
    for pod in pods:
        reservation = is_reservation(pod)
        try:
            sized = at_replacement_size(snapshot, pod) if has_limit_ranges else pod
            footprint = footprints.of(sized, reservation)
        except UnreadableError as error:
            problem = problem or unreadable(f"pod {pod.key} ({error})")
            continue
        free["cpu"] -= footprint.cpu
        free["memory"] -= footprint.memory
        for resource, wanted in footprint.extra:
            free[resource] = free.get(resource, 0) - wanted
        ports += footprint.ports
        if reservation:
            reservations.append(pod)
            continue
        info = PodInfo(pod, footprint)
        if footprint.gpu.count:
            users.append(info)
        if not (pod.is_daemon or pod.is_anchor):
            pod_infos.append(info)
            in_use = in_use or (footprint.gpu.count > 0 and not pod.terminating)
    allocations = [GpuAllocation(info.pod, info.footprint.gpu) for info in users]
    layout = ways.lay_out(NodeView(node, allocations, reservations, snapshot))
    occupancy = Occupancy(
        node, layout, allocations, free, pod_infos, ports, 0, in_use or layout.claimed_without_pod
    )
    _apply_layout(occupancy, users, footprints)
    occupancy.unreadable = problem or occupancy.unreadable
    return occupancy


def _allocatable(node: Node) -> tuple[dict[str, int], Obstacle | None]:
    free = {"cpu": 0, "memory": 0, "pods": 0}
    try:
        for name, text in node.status.allocatable.items():
            free[name] = amount(name, text)
    except UnreadableError as error:
        return free, unreadable(f"its allocatable resources ({error})")
    return free, None


def _apply_layout(occupancy: Occupancy, users: Sequence[PodInfo], footprints: Footprints) -> None:
    """Complete the node and its GPU pods with what its way of sharing has found."""
    layout, free = occupancy.layout, occupancy.free
    for info, allocation in zip(users, occupancy.allocations, strict=True):
        demand = allocation.demand
        info.piece, info.cards = allocation.piece, allocation.cards
        occupancy.fractions += demand.fraction
        if demand is not info.footprint.gpu:
            info.footprint = footprints.restated(info.footprint, demand)
            for resource, count in demand.units:
                free[resource] -= count
            if demand.way == "hami" and GPU_RESOURCE in free:
                free[GPU_RESOURCE] -= demand.count
    if layout.profile.way == "kai":
        free.pop(GPU_RESOURCE, None)  # its cards say how many are left
    if layout.obstacle and layout.obstacle.reason == Reason.UNREADABLE:
        occupancy.unreadable = layout.obstacle
    else:
        occupancy.unmodelled = layout.obstacle
