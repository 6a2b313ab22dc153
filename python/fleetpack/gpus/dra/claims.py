"""Works out from a pod's claims which devices it has, and what its replacement would need."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from fleetpack.gpus.amounts import CARD
from fleetpack.gpus.cards import CardProfile, GpuAllocation, Layout, UnmodelledError
from fleetpack.gpus.demand import GpuDemand
from fleetpack.gpus.dra.objects import (
    CLAIMS,
    CLASSES,
    TEMPLATES,
    Device,
    DeviceClaim,
    DeviceRequest,
    allocated_devices,
    describe_lack,
    extended_name,
    read_as,
)
from fleetpack.gpus.kai import describe_sign
from fleetpack.gpus.signs import device_requests, has_other_marks
from fleetpack.model.objects import Object
from fleetpack.model.pods import Pod, PodClaim
from fleetpack.model.resources import Resource
from fleetpack.model.snapshot import Snapshot
from fleetpack.support.fields import Json, lookup

_ANY_CLASS = "deviceclass.resource.kubernetes.io/"  # with its name, a resource of every class
_NAME = r"""(?:\.\s*(\w+)\b(?!\s*\()|\[\s*['"](\w+)['"]\s*\])"""
_MENTION = re.compile(
    r"""device\s*\.\s*(?:attributes|capacity)\s*\[\s*['"][^'"]*['"]\s*\]\s*""" + _NAME
)
_DRIVER = re.compile(r"device\s*\.\s*driver\b")
_IDENTIFYING = re.compile(r"uuid|pci|^index$|minor|serial|^(card|render)index$", re.IGNORECASE)


def allocate(
    snapshot: Snapshot, allocation: GpuAllocation, devices: dict[str, Device], layout: Layout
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
        results = allocated_devices(claim)
        allocated = [result.id for result in results if result.id in devices]
        allocation.cards |= sum(1 << names.index(each) for each in set(allocated))
        try:
            if len(allocated) < len(results):
                raise _PinnedError(
                    f"also holds other devices than this node's GPUs, through {name}"
                )
            needs |= _traits(
                snapshot, pod, entry, claim, {each: devices[each] for each in allocated}
            )
        except _PinnedError as error:
            why = why or str(error)
    count = allocation.cards.bit_count()
    wanted = layout.pin(allocation, why) if why else frozenset(needs)
    allocation.demand, allocation.piece = GpuDemand(count, CARD, way="dra", needs=wanted), CARD
    return refs


class _PinnedError(Exception):
    """Raised with the reason why a pod's replacement might get no equal devices elsewhere."""


def _traits(
    snapshot: Snapshot, pod: Pod, entry: PodClaim, claim: Object, allocated: dict[str, Device]
) -> set[str]:
    """Return what another node's devices must have in common with those that a claim has."""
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
    if sum(each.count for each in requests) != len(allocated):
        raise _PinnedError(f"holds other devices in the claim {name} than its template asks for")
    if not is_extended and wanted != read_as(claim, DeviceClaim, claim.spec.get("devices") or {}):
        raise _PinnedError(f"has the claim {name}, whose template has changed since; restart it")
    facts = [device.facts for device in allocated.values()]
    mentioned = set(_mentioned(snapshot, wanted, {key for each in facts for key in each}))
    if unique := min(filter(_IDENTIFYING.search, mentioned), default=""):
        raise _PinnedError(f"chooses its devices by {unique}, in the claim {name} or its class")
    if absent := min((key for key in mentioned for each in facts if key not in each), default=""):
        raise _PinnedError(f"chooses its devices by {absent}, which its present ones lack")
    traits = {f"{key}={each[key]}" for each in facts for key in mentioned}
    return traits | {f"driver={device.partition('/')[0]}" for device in allocated}


def _template(snapshot: Snapshot, pod: Pod, entry: PodClaim) -> DeviceClaim:
    name = entry.resource_claim_template_name
    template = _found(snapshot, TEMPLATES, name, pod.metadata.namespace)
    return read_as(template, DeviceClaim, lookup(template.spec, "spec", "devices") or {})


def _extended(snapshot: Snapshot, pod: Pod) -> DeviceClaim:
    """Return the claim that the scheduler makes for a pod's plain requests of GPUs.

    A DeviceClass serves the resource in its `extendedResourceName`. Of two, the newer one does.
    """
    requests = []
    for resource, count in device_requests(pod).items():
        name = resource.removeprefix(_ANY_CLASS)
        if name == resource:
            serving = (each for each in snapshot.objects(CLASSES) if extended_name(each) == name)
            if (newest := max(serving, key=_age, default=None)) is None:
                raise _PinnedError(f"asks for the extended resource {name}, which no class serves")
            name = newest.metadata.name
        requests.append(DeviceRequest(name, count=count))
    return DeviceClaim(tuple(requests))


def _age(item: Object) -> float:
    created = item.metadata.creation_timestamp
    return created.timestamp() if created else 0


def _found(snapshot: Snapshot, resource: Resource, name: str, namespace: str = "") -> Object:
    item: Object | None = snapshot.find(resource, name, namespace)
    if item is None:
        why = (
            "which does not exist"
            if snapshot.captured(resource)
            else f"but {describe_lack(resource)}"
        )
        raise _PinnedError(f"needs the {resource.kind} {name} for its replacement, {why}")
    return item


def _expressions(snapshot: Snapshot, requests: Sequence[DeviceRequest]) -> Iterator[str]:
    """Yield the CEL selectors of the requests and of their DeviceClasses."""
    for request in requests:
        chosen = _found(snapshot, CLASSES, request.device_class_name)
        of_class = read_as(chosen, list[Json], chosen.spec.get("selectors") or [])
        for selector in (*of_class, *request.selectors):
            yield str(lookup(selector, "cel", "expression"))


def _mentioned(snapshot: Snapshot, wanted: DeviceClaim, known: set[str]) -> Iterator[str]:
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


def asks(pod: Pod, profile: CardProfile, snapshot: Snapshot) -> GpuDemand | None:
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
                claims.append(read_as(claim, DeviceClaim, claim.spec.get("devices") or {}))
            else:
                claims.append(_template(snapshot, pod, entry))
        for wanted in claims:
            for request in wanted.exact:
                text = " ".join([request.device_class_name, *_expressions(snapshot, [request])])
                count += max(request.count, 1) * any(driver in text for driver in drivers)
    except _PinnedError:
        return None
    return GpuDemand(count, CARD, way="dra") if count else None
