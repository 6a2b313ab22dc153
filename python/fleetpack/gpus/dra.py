"""Reads whole GPUs that pods claim through dynamic resource allocation (DRA).

ResourceSlices list a node's devices, and ResourceClaims say which are taken. A claim selects
devices in CEL, which fleetpack doesn't run. A selector sees only the device, so another device
passes too if it is equal in everything that the selector mentions.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import field

from fleetpack.gpus.amounts import CARD, MIB, UnreadableError, amount, number_at
from fleetpack.gpus.cards import (
    Card,
    GpuAllocation,
    Layout,
    NodeView,
    Profile,
    UnmodelledError,
    Way,
    named_layout,
)
from fleetpack.gpus.demand import GpuDemand
from fleetpack.gpus.kai import describe_sign
from fleetpack.gpus.labels import COUNT_LABEL
from fleetpack.gpus.signs import (
    device_requests,
    has_other_marks,
    is_accelerator,
    offers_whole_gpus,
)
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.containers import Present
from fleetpack.model.objects import Object, Wire
from fleetpack.model.pods import Pod, PodClaim
from fleetpack.model.reasons import Reason
from fleetpack.model.resources import Resource
from fleetpack.model.selectors import NodeSelector
from fleetpack.model.snapshot import Need, Snapshot
from fleetpack.support.fields import Json, lookup

_GROUP = "resource.k8s.io"
SLICES = Resource(_GROUP, "v1", "ResourceSlice", "resourceslices")
CLASSES = Resource(_GROUP, "v1", "DeviceClass", "deviceclasses")
CLAIMS = Resource(_GROUP, "v1", "ResourceClaim", "resourceclaims", namespaced=True)
TEMPLATES = Resource(_GROUP, "v1", "ResourceClaimTemplate", "resourceclaimtemplates", True)
TAINT_RULES = Resource(_GROUP, "v1", "DeviceTaintRule", "devicetaintrules")

_ANY_CLASS = "deviceclass.resource.kubernetes.io/"  # with its name, a resource of every class
_NAME = r"""(?:\.\s*(\w+)\b(?!\s*\()|\[\s*['"](\w+)['"]\s*\])"""
_MENTION = re.compile(
    r"""device\s*\.\s*(?:attributes|capacity)\s*\[\s*['"][^'"]*['"]\s*\]\s*""" + _NAME
)
_DRIVER = re.compile(r"device\s*\.\s*driver\b")
_IDENTIFYING = re.compile(r"uuid|pci|^index$|minor|serial|^(card|render)index$", re.IGNORECASE)
_FAILURE = re.compile(r"xid|unhealthy|fail|lost", re.IGNORECASE)  # in the key of a device's taint
_Struct = TypeVar("_Struct")


class _Capacity(Wire):
    value: str | int = "0"


class _Taint(Wire):
    key: str = ""
    effect: str = ""


class _Device(Wire):
    name: str = ""
    attributes: dict[str, dict[str, Any]] = {}
    capacity: dict[str, _Capacity] = {}
    taints: tuple[_Taint, ...] = ()
    consumes_counters: tuple[Present, ...] = ()
    allow_multiple_allocations: bool = False
    basic: "_Device | None" = None  # v1beta1 has all but the name in here

    @property
    def facts(self) -> dict[str, str]:
        """Return the device's attributes and capacities, by their names without a domain."""
        facts = {key: str(next(iter(typed.values()), "")) for key, typed in self.attributes.items()}
        facts |= {key: str(size.value) for key, size in self.capacity.items()}
        return {key.rpartition("/")[2]: value for key, value in facts.items()}


class _DeviceSelector(Wire):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None

    def selects(self, device_id: str) -> bool:
        driver, _, rest = device_id.partition("/")
        pool, _, device = rest.rpartition("/")
        pairs = ((self.driver, driver), (self.pool, pool), (self.device, device))
        return all(wanted in (None, found) for wanted, found in pairs)


class _TaintRule(Wire):
    device_selector: _DeviceSelector | None = None
    taint: _Taint = field(default_factory=_Taint)


class _Pool(Wire):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class _Slice(Wire):
    driver: str = ""
    pool: _Pool = field(default_factory=_Pool)
    devices: tuple[_Device, ...] = ()


class _Request(Wire):
    device_class_name: str = ""
    selectors: tuple[Json, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    first_available: tuple[Present, ...] = ()
    exactly: "_Request | None" = None  # v1beta1 has no such level


class _Wanted(Wire):
    requests: tuple[_Request, ...] = ()
    constraints: tuple[Json, ...] = ()

    @property
    def exact(self) -> list[_Request]:
        return [request.exactly or request for request in self.requests]


class _Result(Wire):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False

    @property
    def id(self) -> str:
        return f"{self.driver}/{self.pool}/{self.device}"


def _read(item: Object, struct: type[_Struct], value: Any) -> _Struct:
    try:
        return msgspec.convert(value, struct)
    except msgspec.ValidationError as error:
        raise UnreadableError(f"{item.kind} {item.metadata.name} ({error})") from error


def _results(claim: Object) -> list[_Result]:
    results = lookup(claim.status, "allocation", "devices", "results") or []
    return [result for result in _read(claim, list[_Result], results) if not result.admin_access]


def slice_nodes(item: Object) -> list[str]:
    """Return the node of a ResourceSlice of GPUs, and nothing for any other slice."""
    gpus = "gpu" in str(item.spec.get("driver"))
    return [node] if gpus and isinstance(node := item.spec.get("nodeName"), str) else []


def claim_nodes(claim: Object) -> set[str]:
    """Return the nodes on which a ResourceClaim holds devices.

    Drivers name a node's pool after the node, and the allocation selects the node by name.
    """
    nodes = {pool.partition("/")[2] for pool in _claim_pools(claim)}
    try:
        selector = _read(claim, NodeSelector, lookup(claim.status, "allocation", "nodeSelector"))
    except UnreadableError:
        return nodes
    terms = selector.node_selector_terms
    return nodes | {name for term in terms for each in term.match_fields for name in each.values}


def _claim_pools(claim: Object) -> set[str]:
    results = lookup(claim.status, "allocation", "devices", "results")
    listed = results if isinstance(results, list) else ()
    return {f"{lookup(result, 'driver')}/{lookup(result, 'pool')}" for result in listed}


def _claims_on(snapshot: Snapshot, pools: set[str]) -> list[Object]:
    claims = (claim for pool in pools for claim in snapshot.grouped(CLAIMS, _claim_pools, pool))
    return sorted({id(claim): claim for claim in claims}.values(), key=lambda claim: claim.ref)


def _recognises(view: NodeView) -> bool:
    slices = view.snapshot.grouped(SLICES, slice_nodes, view.node.name)
    if not offers_whole_gpus(view.node):
        claims = any(each.pod.spec.resource_claims for each in view.allocations)
        return bool(slices) or claims or _has_unseen_slices(view)
    # Beside the device plugin, a driver matters only once something has claimed from it.
    pools = {f"{each.spec['driver']}/{lookup(each.spec, 'pool', 'name')}" for each in slices}
    return bool(pools and _claims_on(view.snapshot, pools))


def _has_unseen_slices(view: NodeView) -> bool:
    """Return whether the node seems to use DRA, in a snapshot that has no ResourceSlices."""
    node = view.node
    return (
        not view.snapshot.captured(SLICES)
        and number_at(node.metadata.labels, COUNT_LABEL) > 0
        and not any(map(is_accelerator, node.status.allocatable))
    )


def _devices(view: NodeView) -> dict[str, _Device]:
    """Return the node's devices by `driver/pool/name`, from each pool's newest generation."""
    pools: dict[str, list[_Slice]] = {}
    for item in view.snapshot.grouped(SLICES, slice_nodes, view.node.name):
        found = _read(item, _Slice, item.spec)
        pools.setdefault(f"{found.driver}/{found.pool.name}", []).append(found)
    devices: dict[str, _Device] = {}
    for pool, slices in sorted(pools.items()):
        newest = max(each.pool.generation for each in slices)
        current = [each for each in slices if each.pool.generation == newest]
        if len(current) != current[0].pool.resource_slice_count:
            raise UnmodelledError(f"the pool {pool} has not the ResourceSlices that it announces")
        for each in current:
            devices |= {f"{pool}/{one.name}": one.basic or one for one in each.devices}
    return dict(sorted(devices.items()))


def _cards(view: NodeView) -> Layout:
    if not view.snapshot.captured(SLICES):
        raise UnmodelledError(_lacking(SLICES))
    devices = _devices(view)
    if not devices:
        raise UnmodelledError("no ResourceSlice lists a GPU of this node")
    cards, common, physical, failed = [], None, set(), False
    rules = [_read(rule, _TaintRule, rule.spec) for rule in view.snapshot.objects(TAINT_RULES)]
    for name, device in devices.items():
        facts = device.facts
        memory = amount(f"the memory of device {name}", facts.get("memory", "0")) // MIB
        # A rule without a selector has matched every device in some releases, and none in others.
        ruled = (r.taint for r in rules if (r.device_selector or _DeviceSelector()).selects(name))
        taints = [taint.key for taint in (*device.taints, *ruled) if taint.effect != "None"]
        failed = failed or any(map(_FAILURE.search, taints))
        cards.append(Card(name, facts.get("productName", ""), memory, open=not taints))
        traits = {f"{key}={value}" for key, value in facts.items()}
        traits.add(f"driver={name.partition('/')[0]}")
        common = traits if common is None else common & traits
        physical.add(facts.get("parentUUID") or facts.get("uuid") or name)
    layout = named_layout("dra", cards, common or set())
    layout.gpus, layout.has_failed_card = len(physical), failed
    layout.extended = list(filter(None, map(_extended_name, view.snapshot.objects(CLASSES))))
    return layout


def _account(view: NodeView, layout: Layout) -> None:
    """Give each pod the devices of its claims, and set the node's free room."""
    devices = _devices(view)
    _require_whole(view, devices)
    numbers = {name: number for number, name in enumerate(devices)}
    claims = _claims_on(view.snapshot, {name.rpartition("/")[0] for name in devices})
    taken = {result.id for claim in claims for result in _results(claim)}
    mine = set()
    for allocation in view.allocations:
        mine |= _allocate(view.snapshot, allocation, devices, layout)
    layout.free = [0 if name in taken else CARD for name in devices]
    layout.room = [free * card.open for free, card in zip(layout.free, layout.named, strict=True)]
    for claim in claims:
        owner = claim.metadata.controller
        # A pod's own claim lingers for a moment once the pod has gone.
        if claim.ref in mine or (owner and owner.kind == "Pod"):
            continue
        if any(result.id in numbers for result in _results(claim)):
            name = f"{claim.metadata.namespace}/{claim.metadata.name}"
            message = f"the ResourceClaim {name} holds a GPU here for none of its pods; delete it"
            layout.pins = (*layout.pins, Obstacle(Reason.PINNED_DEVICE, message))
            layout.held = True


def _require_whole(view: NodeView, devices: dict[str, _Device]) -> None:
    """Raise UnmodelledError unless DRA alone hands out the devices, each to one claim."""
    if offers_whole_gpus(view.node):
        raise UnmodelledError("the device plugin hands out the same ones")
    if not view.snapshot.captured(CLAIMS):
        raise UnmodelledError(_lacking(CLAIMS))
    for name, device in devices.items():
        if device.allow_multiple_allocations:
            raise UnmodelledError(f"the device {name} is shared between claims")
        if device.consumes_counters or device.facts.get("type", "gpu") in ("mig", "vfio"):
            raise UnmodelledError(f"the device {name} is partitioned")


def _lacking(resource: Resource) -> str:
    return f"the snapshot has no {resource.kind}s (it takes the right to list {resource.full_name})"


def _allocate(
    snapshot: Snapshot, allocation: GpuAllocation, devices: dict[str, _Device], layout: Layout
) -> set[Any]:
    """Fill in one pod's allocation from its claims, and return the claims' references."""
    pod, refs, names, needs = allocation.pod, set(), list(devices), set[str]()
    made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    extended = pod.status.extended_resource_claim_status
    if not (pod.spec.resource_claims or extended):
        raise UnmodelledError(describe_sign(pod))
    if has_other_marks(pod, claims=True) or (device_requests(pod) and not extended):
        raise UnmodelledError(f"pod {pod.key} also uses a GPU in another way")
    why = ""
    for entry in (*pod.spec.resource_claims, *filter(None, [extended])):
        name = entry.resource_claim_name or made.get(entry.name, "")
        claim: Object | None = snapshot.find(CLAIMS, name, pod.metadata.namespace)
        if claim is None or not claim.status.get("allocation"):
            if pod.terminating:  # we may hear that its claim has gone before we hear that it has
                continue
            raise UnmodelledError(f"a claim of pod {pod.key} is missing or not allocated")
        refs.add(claim.ref)
        results = _results(claim)
        held = [result.id for result in results if result.id in devices]
        allocation.cards |= sum(1 << names.index(each) for each in set(held))
        try:
            if len(held) < len(results):
                raise _PinnedError(
                    f"also holds other devices than this node's GPUs, through {name}"
                )
            needs |= _traits(snapshot, pod, entry, claim, {each: devices[each] for each in held})
        except _PinnedError as error:
            why = why or str(error)
    count = allocation.cards.bit_count()
    wanted = layout.pin(allocation, why) if why else frozenset(needs)
    allocation.demand, allocation.piece = GpuDemand(count, CARD, way="dra", needs=wanted), CARD
    return refs


class _PinnedError(Exception):
    """Raised with the reason why a pod's replacement might get no equal devices elsewhere."""


def _traits(
    snapshot: Snapshot, pod: Pod, entry: PodClaim, claim: Object, held: dict[str, _Device]
) -> set[str]:
    """Return what another node's devices must have in common with those that a claim holds."""
    name, consumers = claim.metadata.name, claim.status.get("reservedFor")
    if isinstance(consumers, list) and len(consumers) > 1:
        raise _PinnedError(f"shares the ResourceClaim {name} with other pods, which tie it here")
    is_extended = entry is pod.status.extended_resource_claim_status
    if entry.resource_claim_name and not is_extended:
        raise _PinnedError(
            f"uses the named ResourceClaim {name}, which would tie its replacement to this node; "
            "use a ResourceClaimTemplate"
        )
    wanted = _extended(snapshot, pod) if is_extended else _template(snapshot, pod, entry)
    requests = wanted.exact
    if any(each.first_available or each.admin_access for each in requests):
        raise _PinnedError(f"asks for alternatives or for admin access in the claim {name}")
    if any(each.allocation_mode != "ExactCount" for each in requests):
        raise _PinnedError(f"asks for all of a node's devices in the claim {name}")
    if sum(each.count for each in requests) != len(held):
        raise _PinnedError(f"holds other devices in the claim {name} than its template asks for")
    if not is_extended and wanted != _read(claim, _Wanted, claim.spec.get("devices") or {}):
        raise _PinnedError(f"has the claim {name}, whose template has changed since; restart it")
    facts = [device.facts for device in held.values()]
    mentioned = set(_mentioned(snapshot, wanted, {key for each in facts for key in each}))
    if unique := min(filter(_IDENTIFYING.search, mentioned), default=""):
        raise _PinnedError(f"chooses its devices by {unique}, in the claim {name} or its class")
    if absent := min((key for key in mentioned for each in facts if key not in each), default=""):
        raise _PinnedError(f"chooses its devices by {absent}, which its present ones lack")
    traits = {f"{key}={each[key]}" for each in facts for key in mentioned}
    return traits | {f"driver={device.partition('/')[0]}" for device in held}


def _template(snapshot: Snapshot, pod: Pod, entry: PodClaim) -> _Wanted:
    name = entry.resource_claim_template_name
    template = _found(snapshot, TEMPLATES, name, pod.metadata.namespace)
    return _read(template, _Wanted, lookup(template.spec, "spec", "devices") or {})


def _extended(snapshot: Snapshot, pod: Pod) -> _Wanted:
    """Return the claim that the scheduler makes for a pod's plain requests of GPUs.

    A DeviceClass serves the resource in its `extendedResourceName`. Of two, the newer one does.
    """
    requests = []
    for resource, count in device_requests(pod).items():
        name = resource.removeprefix(_ANY_CLASS)
        if name == resource:
            serving = (each for each in snapshot.objects(CLASSES) if _extended_name(each) == name)
            if (newest := max(serving, key=_age, default=None)) is None:
                raise _PinnedError(f"asks for the extended resource {name}, which no class serves")
            name = newest.metadata.name
        requests.append(_Request(name, count=count))
    return _Wanted(tuple(requests))


def _extended_name(device_class: Object) -> str:
    return str(device_class.spec.get("extendedResourceName") or "")


def _age(item: Object) -> float:
    created = item.metadata.creation_timestamp
    return created.timestamp() if created else 0


def _found(snapshot: Snapshot, resource: Resource, name: str, namespace: str = "") -> Object:
    item: Object | None = snapshot.find(resource, name, namespace)
    if item is None:
        why = "which does not exist" if snapshot.captured(resource) else f"but {_lacking(resource)}"
        raise _PinnedError(f"needs the {resource.kind} {name} for its replacement, {why}")
    return item


def _expressions(snapshot: Snapshot, requests: Sequence[_Request]) -> Iterator[str]:
    """Yield the CEL selectors of the requests and of their DeviceClasses."""
    for request in requests:
        chosen = _found(snapshot, CLASSES, request.device_class_name)
        of_class = _read(chosen, list[Json], chosen.spec.get("selectors") or [])
        for selector in (*of_class, *request.selectors):
            yield str(lookup(selector, "cel", "expression"))


def _mentioned(snapshot: Snapshot, wanted: _Wanted, known: set[str]) -> Iterator[str]:
    """Yield the attributes and capacities that a claim's selectors and constraints look at."""
    for constraint in wanted.constraints:
        if "matchAttribute" not in constraint:
            raise _PinnedError("asks for devices that differ in an attribute")
        yield str(constraint["matchAttribute"]).rpartition("/")[2]
    for expression in _expressions(snapshot, wanted.exact):
        yield from (match[1] or match[2] for match in _MENTION.finditer(expression))
        if "device" in _DRIVER.sub("", _MENTION.sub("", expression)):
            # It reaches the device in some other way, so it may look at anything that it spells.
            yield from (key for key in known if key in expression or not _IDENTIFYING.search(key))


def _asks(pod: Pod, profile: Profile, snapshot: Snapshot) -> GpuDemand | None:
    """Return what a Pending pod would need of such devices, or None if it can't use them.

    The pod has no device yet to compare others with, so only the driver is looked at.
    """
    drivers = [trait.partition("=")[2] for trait in profile.traits if trait.startswith("driver=")]
    count = 0
    try:
        claims = (
            [] if pod.spec.resource_claims or has_other_marks(pod) else [_extended(snapshot, pod)]
        )
        for entry in pod.spec.resource_claims:
            if entry.resource_claim_name:
                claim = _found(snapshot, CLAIMS, entry.resource_claim_name, pod.metadata.namespace)
                claims.append(_read(claim, _Wanted, claim.spec.get("devices") or {}))
            else:
                claims.append(_template(snapshot, pod, entry))
        for wanted in claims:
            for request in wanted.exact:
                text = " ".join([request.device_class_name, *_expressions(snapshot, [request])])
                count += max(request.count, 1) * any(driver in text for driver in drivers)
    except _PinnedError:
        return None
    return GpuDemand(count, CARD, way="dra") if count else None


_WANTED = ("devices.requests", "devices.constraints")
_HELD = ("allocation.devices.results", "allocation.nodeSelector", "reservedFor")
_FIELDS = {
    SLICES: ("spec.driver", "spec.nodeName", "spec.pool", "spec.devices"),
    CLAIMS: (*(f"spec.{path}" for path in _WANTED), *(f"status.{path}" for path in _HELD)),
    TEMPLATES: tuple(f"spec.spec.{path}" for path in _WANTED),
    CLASSES: ("spec.selectors", "spec.extendedResourceName"),
    TAINT_RULES: ("spec.deviceSelector", "spec.taint"),
}
WAY = Way(
    name="dra",
    title="claimed through DRA",
    recognises=_recognises,
    cards=_cards,
    account=_account,
    asks=_asks,
    needs=tuple(Need(kind, kept, optional=True, watched=True) for kind, kept in _FIELDS.items()),
)
