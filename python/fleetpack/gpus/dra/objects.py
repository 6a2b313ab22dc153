"""Decodes DRA's objects, and finds those that bear on a node."""

from typing import Any, TypeVar

import msgspec
from msgspec import field

from fleetpack.gpus.amounts import UnreadableError
from fleetpack.model.containers import Present
from fleetpack.model.objects import Object, Wire
from fleetpack.model.resources import Resource
from fleetpack.model.selectors import NodeSelector
from fleetpack.model.snapshot import Snapshot
from fleetpack.support.fields import Json, lookup

_GROUP = "resource.k8s.io"
SLICES = Resource(_GROUP, "v1", "ResourceSlice", "resourceslices")
CLASSES = Resource(_GROUP, "v1", "DeviceClass", "deviceclasses")
CLAIMS = Resource(_GROUP, "v1", "ResourceClaim", "resourceclaims", namespaced=True)
TEMPLATES = Resource(_GROUP, "v1", "ResourceClaimTemplate", "resourceclaimtemplates", True)
TAINT_RULES = Resource(_GROUP, "v1", "DeviceTaintRule", "devicetaintrules")
_Struct = TypeVar("_Struct")


class _Capacity(Wire):
    value: str | int = "0"


class _Taint(Wire):
    key: str = ""
    effect: str = ""


class Device(Wire):
    """One device of a ResourceSlice."""

    name: str = ""
    attributes: dict[str, dict[str, Any]] = {}
    capacity: dict[str, _Capacity] = {}
    taints: tuple[_Taint, ...] = ()
    consumes_counters: tuple[Present, ...] = ()
    allow_multiple_allocations: bool = False
    basic: "Device | None" = None  # v1beta1 has all but the name in here

    @property
    def facts(self) -> dict[str, str]:
        """Return the device's attributes and capacities, by their names without a domain."""
        facts = {key: str(next(iter(typed.values()), "")) for key, typed in self.attributes.items()}
        facts |= {key: str(size.value) for key, size in self.capacity.items()}
        return {key.rpartition("/")[2]: value for key, value in facts.items()}


class DeviceSelector(Wire):
    """The devices that a DeviceTaintRule taints. A field that is not set matches any."""

    driver: str | None = None
    pool: str | None = None
    device: str | None = None

    def selects(self, device_id: str) -> bool:
        driver, _, rest = device_id.partition("/")
        pool, _, device = rest.rpartition("/")
        pairs = ((self.driver, driver), (self.pool, pool), (self.device, device))
        return all(wanted in (None, found) for wanted, found in pairs)


class TaintRule(Wire):
    device_selector: DeviceSelector | None = None
    taint: _Taint = field(default_factory=_Taint)


class _Pool(Wire):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class ResourceSlice(Wire):
    driver: str = ""
    pool: _Pool = field(default_factory=_Pool)
    devices: tuple[Device, ...] = ()


class DeviceRequest(Wire):
    """One request of a claim, for devices of one class."""

    device_class_name: str = ""
    selectors: tuple[Json, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    first_available: tuple[Present, ...] = ()
    exactly: "DeviceRequest | None" = None  # v1beta1 has no such level


class DeviceClaim(Wire):
    """The devices that a ResourceClaim or its template asks for."""

    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[Json, ...] = ()

    @property
    def exact(self) -> list[DeviceRequest]:
        return [request.exactly or request for request in self.requests]


class _Result(Wire):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False

    @property
    def id(self) -> str:
        return f"{self.driver}/{self.pool}/{self.device}"


def read_as(item: Object, struct: type[_Struct], value: Any) -> _Struct:
    """Return part of an object as that struct. Raises UnreadableError, which names the object."""
    try:
        return msgspec.convert(value, struct)
    except msgspec.ValidationError as error:
        raise UnreadableError(f"{item.kind} {item.metadata.name} ({error})") from error


def allocated_devices(claim: Object) -> list[_Result]:
    """Return the devices that are allocated to a claim. Admin access takes none from other pods."""
    results = lookup(claim.status, "allocation", "devices", "results") or []
    return [result for result in read_as(claim, list[_Result], results) if not result.admin_access]


def slice_nodes(item: Object) -> list[str]:
    """Return the node of a ResourceSlice of GPUs, and nothing for any other slice."""
    gpus = "gpu" in str(item.spec.get("driver"))
    return [node] if gpus and isinstance(node := item.spec.get("nodeName"), str) else []


def claim_nodes(claim: Object) -> set[str]:
    """Return the nodes on which a ResourceClaim has devices.

    Drivers name a node's pool after the node, and the allocation selects the node by name.
    """
    nodes = {pool.partition("/")[2] for pool in _claim_pools(claim)}
    try:
        selector = read_as(claim, NodeSelector, lookup(claim.status, "allocation", "nodeSelector"))
    except UnreadableError:
        return nodes
    terms = selector.node_selector_terms
    return nodes | {name for term in terms for each in term.match_fields for name in each.values}


def _claim_pools(claim: Object) -> set[str]:
    results = lookup(claim.status, "allocation", "devices", "results")
    listed = results if isinstance(results, list) else ()
    return {f"{lookup(result, 'driver')}/{lookup(result, 'pool')}" for result in listed}


def claims_on(snapshot: Snapshot, pools: set[str]) -> list[Object]:
    """Return the claims that have devices of those pools, each named `driver/pool`."""
    claims = (claim for pool in pools for claim in snapshot.grouped(CLAIMS, _claim_pools, pool))
    return sorted({id(claim): claim for claim in claims}.values(), key=lambda claim: claim.ref)


def describe_lack(resource: Resource) -> str:
    """Say that the snapshot lacks a kind, and which permission it takes."""
    return f"the snapshot has no {resource.kind}s (it takes the right to list {resource.full_name})"


def extended_name(device_class: Object) -> str:
    """Return the plain resource that a DeviceClass serves, or "" if it serves none."""
    return str(device_class.spec.get("extendedResourceName") or "")
