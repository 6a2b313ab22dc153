"""Reads whole GPUs that pods claim through dynamic resource allocation (DRA).

ResourceSlices list a node's devices, and ResourceClaims say which are taken. A claim selects
devices in CEL, which fleetpack doesn't run. A selector sees only the device, so another device
passes too if it is equal in everything that the selector mentions.
"""

from fleetpack.gpus.cards import Way
from fleetpack.gpus.dra.claims import asks
from fleetpack.gpus.dra.devices import account, list_cards, recognises
from fleetpack.gpus.dra.objects import CLAIMS, CLASSES, SLICES, TAINT_RULES, TEMPLATES
from fleetpack.model.snapshot import Need

_WANTED = ("devices.requests", "devices.constraints")
_ALLOCATED = ("allocation.devices.results", "allocation.nodeSelector", "reservedFor")
_FIELDS = {
    SLICES: ("spec.driver", "spec.nodeName", "spec.pool", "spec.devices"),
    CLAIMS: (*(f"spec.{path}" for path in _WANTED), *(f"status.{path}" for path in _ALLOCATED)),
    TEMPLATES: tuple(f"spec.spec.{path}" for path in _WANTED),
    CLASSES: ("spec.selectors", "spec.extendedResourceName"),
    TAINT_RULES: ("spec.deviceSelector", "spec.taint"),
}
WAY = Way(
    name="dra",
    title="claimed through DRA",
    recognises=recognises,
    cards=list_cards,
    account=account,
    asks=asks,
    needs=tuple(Need(kind, kept, optional=True, watched=True) for kind, kept in _FIELDS.items()),
)
