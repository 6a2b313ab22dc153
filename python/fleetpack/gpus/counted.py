"""Reads slices that the scheduler only counts: time-slicing, MIG, and AMD's partitions.

No object says which card a pod has. So fit sees one card that stands for all of the node's slices,
and each slice's resource is counted exactly beside that card.
"""

from collections.abc import Mapping, Sequence

from fleetpack.gpus.amounts import CARD, UnreadableError, amount, number_at
from fleetpack.gpus.cards import CardProfile, Layout, NodeView, Slice, UnmodelledError, fill
from fleetpack.gpus.demand import GpuDemand
from fleetpack.gpus.kai import MOST_GPUS, describe_sign
from fleetpack.gpus.signs import HAMI_SCHEDULER, device_requests, devices_of, has_other_marks
from fleetpack.model.names import GPU_RESOURCE
from fleetpack.model.nodes import Node
from fleetpack.model.pods import Pod
from fleetpack.model.rules import Sharing
from fleetpack.model.snapshot import Snapshot

MEMORY_WARNING = "time-slicing ignores GPU memory, so packed pods may run out of it"
WHOLE = 20160  # the weight of a card: the usual numbers of slices divide it
SHARED_SUFFIX = ".shared"  # where the device plugin renames what it shares
GKE_STRATEGY = "cloud.google.com/gke-gpu-sharing-strategy"

_GKE_CLIENTS = "cloud.google.com/gke-max-shared-clients-per-gpu"
_PLUGIN = "plugin="
_MOST_SLICES = 2**24  # of one resource on a node; some clusters offer each MiB as a slice


def offered(node: Node, resource: str) -> int:
    """Return how much of the resource is allocatable on the node. Raises UnreadableError."""
    count = amount(resource, node.status.allocatable.get(resource, "0"))
    if count > _MOST_SLICES:
        raise UnreadableError(f"{resource}: {count} is out of range")
    return count


def replicas(node: Node, resource: str = GPU_RESOURCE) -> int:
    """Return how many units of the resource each card or MIG instance is offered as."""
    labels, plain = node.metadata.labels, resource.removesuffix(SHARED_SUFFIX)
    if resource == plain and node.status.allocatable.get(plain + SHARED_SUFFIX, "0") != "0":
        return 1
    gke = number_at(labels, _GKE_CLIENTS) if labels.get(GKE_STRATEGY) else 0
    return gke or number_at(labels, f"{plain}.replicas") or 1


def nvidia_slice(node: Node, resource: str, what: str, weight: int, sharers: int) -> Slice:
    """Describe one of `sharers` equal parts of a card or MIG instance of that `weight`."""
    labels = node.metadata.labels
    mps = "mps" in (labels.get(GKE_STRATEGY), labels.get("nvidia.com/gpu.sharing-strategy"))
    method = "" if sharers == 1 else f", 1/{sharers} by {'MPS' if mps else 'time'}"
    kind = f"{resource} ({what}{method})"
    return Slice(resource, max(weight // sharers, 1), kind, sharers == 1 or mps)


def layout(
    way: Sharing, node: Node, gpus: int, model: str, memory: int, slices: Sequence[Slice]
) -> Layout:
    """Return the layout of a node that offers these slices, with no pod charged yet."""
    if gpus > MOST_GPUS:
        raise UnreadableError(f"{gpus} cards are out of range")
    # Whether the plugin lets a container have two slices shows in no label. Its configuration
    # decides, and under GKE's MPS the number of cards does.
    labels = node.metadata.labels
    setting = gpus if GKE_STRATEGY in labels else labels.get("nvidia.com/device-plugin.config", "")
    traits = frozenset({f"{_PLUGIN}{setting}", *(each.kind for each in slices)})
    profile = CardProfile(way, model, memory, memory, traits=traits, slices=tuple(slices))
    scale = sum(each.weight * offered(node, each.resource) for each in slices)
    return Layout(profile, gpus, scale=scale)


def asks(pod: Pod, profile: CardProfile, snapshot: Snapshot) -> GpuDemand | None:
    """Return the pod's demand in the profile's slices, or None if it asks for others."""
    units = units_of(pod)
    by_resource: Mapping[str, Slice] = {each.resource: each for each in profile.slices}
    if not units or not units.keys() <= by_resource.keys():
        return None
    slices = [by_resource[name] for name in units]
    needs = {each.kind for each in slices}
    containers = (*pod.spec.containers, *pod.spec.init_containers)
    wide = {name for each in containers for name, n in devices_of(each).items() if n > 1}
    if any(", 1/" in by_resource[name].kind for name in wide):
        needs.update(trait for trait in profile.traits if trait.startswith(_PLUGIN))
    return GpuDemand(
        1,
        memory=sum(each.weight * units[each.resource] for each in slices),
        way=profile.way,
        units=tuple(sorted(units.items())),
        unaccounted=not all(each.accounted for each in slices),
        needs=frozenset(needs),
    )


def account(view: NodeView, layout: Layout) -> None:
    """Subtract each pod's slices from the node's, and set the node's free room."""
    left = {each.resource: offered(view.node, each.resource) for each in layout.profile.slices}
    used = 0
    if view.reservations:
        raise UnmodelledError(f"KAI has reserved one through pod {view.reservations[0].key}")
    for allocation in view.allocations:
        demand = asks(allocation.pod, layout.profile, view.snapshot)
        if demand is None:
            raise UnmodelledError(describe_sign(allocation.pod))
        for resource, count in demand.units:
            left[resource] -= count
            if left[resource] < 0:
                raise UnmodelledError(f"its pods hold more {resource} than is allocatable")
        allocation.demand, allocation.cards = demand, 1
        allocation.piece = demand.memory * layout.gpus * CARD // layout.scale
        used += demand.memory
    scale = max(layout.scale, 1)
    layout.room = [(layout.scale - used) * CARD // scale]
    layout.free = fill(layout.gpus, used * layout.gpus * CARD // scale)


def units_of(pod: Pod) -> dict[str, int]:
    """Return the pod's requests of accelerators, or nothing if it also uses GPUs another way."""
    foreign = has_other_marks(pod) or pod.spec.scheduler_name == HAMI_SCHEDULER
    return {} if foreign else device_requests(pod)
