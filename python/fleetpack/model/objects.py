"""What all Kubernetes objects share, in the API's own shape.

These structs name only the fields that fleetpack reads, so decoding drops the rest: that keeps
large lists quick and keeps env values out of snapshots.
"""

from datetime import datetime
from typing import TypeAlias

from msgspec import Struct, field

from fleetpack.model.resources import Ref
from fleetpack.support.fields import Json

ResourceList: TypeAlias = dict[str, str]  # resource name -> quantity


class Wire(Struct, rename="camel", omit_defaults=True, gc=False):
    """The base of the structs into which the API server's replies are decoded.

    Decoded JSON holds no cycles, so the garbage collector need not track it.
    """


class OwnerReference(Wire):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Wire):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    generation: int = 0

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None

    def mark(self, key: str) -> str | None:
        """Return the value of the annotation with that key, or else of the label, if any."""
        return self.annotations.get(key, self.labels.get(key))


class ManagedFields(Wire):
    manager: str = ""
    operation: str = ""
    subresource: str = ""
    fields: Json = field(default_factory=dict, name="fieldsV1")


class ObjectMetadata(Metadata):
    finalizers: tuple[str, ...] = ()
    managed_fields: tuple[ManagedFields, ...] = ()


class Object(Wire):
    """An object without a struct of its own, such as a custom resource."""

    metadata: ObjectMetadata
    api_version: str = ""
    kind: str = ""
    spec: Json = {}
    status: Json = {}

    @property
    def ref(self) -> Ref:
        return Ref(self.kind, self.metadata.name, self.metadata.namespace)


class StatusCondition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""


def condition_status(conditions: tuple[StatusCondition, ...], condition_type: str) -> str:
    for condition in conditions:
        if condition.type == condition_type:
            return condition.status
    return "Unknown"


class Definition(Wire):
    """An installed CRD, at the version that fleetpack talks to it in."""

    version: str
    schema: Json = {}  # its openAPIV3Schema
    has_status: bool = True  # whether status is a subresource
    from_vendor: bool = False  # not one that fleetpack generated
