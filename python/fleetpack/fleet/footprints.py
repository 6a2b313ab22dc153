"""Works out what a pod takes from its node, once for each distinct pod template."""

from msgspec import Struct
from msgspec.msgpack import encode
from msgspec.structs import replace

from fleetpack.fleet.requests import effective_requests, resize_is_infeasible
from fleetpack.gpus.demand import GpuDemand, demand_key, gpu_demand
from fleetpack.gpus.signs import is_accelerator
from fleetpack.model.pods import Pod

ANY_ADDRESS = "0.0.0.0"


class HostPort(Struct, frozen=True):
    """A port that a pod takes on its node, so that no other pod there can have it."""

    protocol: str
    number: int
    address: str


class Footprint(Struct, frozen=True, eq=False, gc=False):
    """What a pod takes from its node: CPU, memory, GPUs, other resources and host ports.

    Equal pods share one footprint, so it is compared by identity, which makes it a cheap key.
    """

    cpu: int
    memory: int
    extra: tuple[tuple[str, int], ...]  # every other resource, and of GPUs only counted slices
    gpu: GpuDemand
    ports: tuple[HostPort, ...]


class PodInfo(Struct, gc=False):
    """A pod with its footprint and its cards.

    The GPU demand is the one that the way of sharing of the pod's node reads from the pod.
    """

    pod: Pod
    footprint: Footprint
    piece: int = 0  # billionths of a physical card, for each of the demand's `count`
    cards: int = 0  # bit `i` stands for card `i` of the node's `room`


class Footprints:
    """A cache of footprints, which a fleet shares between all its nodes."""

    def __init__(self) -> None:
        self._known: dict[bytes, Footprint] = {}
        self._restated: dict[tuple[Footprint, GpuDemand], Footprint] = {}

    def of(self, pod: Pod, reservation: bool = False) -> Footprint:
        """Return the pod's footprint. Raises UnreadableError.

        `reservation` says whether KAI made the pod to keep a card for others.
        """
        spec, status = pod.spec, pod.status
        key = encode(
            (
                spec.containers,
                spec.init_containers,
                spec.overhead,
                spec.host_network,
                spec.resources and (spec.resources, spec.scheduler_name, _granted(pod)),
                (status.container_statuses or status.init_container_statuses) and _granted(pod),
                demand_key(pod),
                reservation,
            )
        )
        footprint = self._known.get(key)
        if footprint is None:
            footprint = self._known[key] = _measure(pod)
        return footprint

    def restated(self, footprint: Footprint, gpu: GpuDemand) -> Footprint:
        """Return the footprint with the GPU demand that a way of sharing reads from the pod."""
        key = footprint, gpu
        if key not in self._restated:
            self._restated[key] = replace(footprint, gpu=gpu, extra=footprint.extra + gpu.units)
        return self._restated[key]


def _granted(pod: Pod) -> object:
    """Return what the kubelet has granted the pod, which differs from its spec during a resize."""
    statuses = (*pod.status.container_statuses, *pod.status.init_container_statuses)
    granted = [(each.name, each.resources, each.allocated_resources) for each in statuses]
    return granted, pod.status.resources, pod.status.allocated_resources, resize_is_infeasible(pod)


def _measure(pod: Pod) -> Footprint:
    requests = effective_requests(pod)
    gpu = gpu_demand(pod)
    cpu, memory = requests.pop("cpu", 0), requests.pop("memory", 0)
    extra = sorted(item for item in requests.items() if item[1] and not is_accelerator(item[0]))
    return Footprint(cpu, memory, tuple(extra), gpu, _host_ports(pod))


def _host_ports(pod: Pod) -> tuple[HostPort, ...]:
    spec = pod.spec
    ports = (
        HostPort(port.protocol or "TCP", number, port.host_ip or ANY_ADDRESS)
        for container in spec.lasting_containers
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0))
    )
    return tuple(dict.fromkeys(ports))
