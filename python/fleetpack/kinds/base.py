"""What a kind declares. The pass works through this interface and knows no kind by name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from typing import Any, ClassVar, Generic, TypeVar, cast

from pydantic import BaseModel

from fleetpack.kinds.openapi import Column
from fleetpack.kinds.options import check_options
from fleetpack.model.conditions import Condition
from fleetpack.model.consolidations import Consolidation
from fleetpack.model.desired import Desired
from fleetpack.model.edge_hosts import HostListing, HostSource
from fleetpack.model.objects import Object
from fleetpack.model.resources import Ref, Resource
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Need, Snapshot
from fleetpack.support.fields import Json, without
from fleetpack.support.problems import Finding

SpecT = TypeVar("SpecT", bound=BaseModel)
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Subject(Generic[SpecT]):
    """An object as Git wants it, beside the cluster's copy."""

    ref: Ref
    spec: SpecT
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    live: Object | None = None  # in the kind's preferred version

    @property
    def previous_status(self) -> Json:
        return self.live.status if self.live else {}

    @property
    def previous_fields(self) -> Json:
        """Return the last status without what planning adds, for a kind that must keep it."""
        return without(self.previous_status, ("conditions", "observedGeneration"))

    @property
    def previous_conditions(self) -> list[Condition]:
        written = self.previous_status.get("conditions")
        return [
            Condition(
                str(old["type"]),
                {"True": True, "False": False}.get(str(old.get("status"))),
                str(old.get("reason") or "Unknown"),
                str(old.get("message") or ""),
            )
            for old in (written if isinstance(written, list) else ())
            if isinstance(old, dict) and old.get("type")
        ]

    @property
    def deleting(self) -> bool:
        return self.live is not None and self.live.metadata.deletion_timestamp is not None


@dataclass(frozen=True, kw_only=True)
class StatusInputs:
    """All that a status may depend on."""

    snapshot: Snapshot
    desired: Desired = field(default_factory=Desired)
    # An object that is missing here wasn't looked up, as in a review or an offline plan.
    hosts: Mapping[Ref, HostListing] = field(default_factory=dict)
    gpu_models: Mapping[str, Any] = field(default_factory=dict)  # from --gpu-models
    consolidations: Mapping[str, Consolidation] = field(default_factory=dict)  # by policy
    _indexes: dict[object, object] = field(default_factory=dict, init=False, repr=False)

    def index(self, build: Callable[["StatusInputs"], T]) -> T:
        """Return `build(self)`, which is computed once, for look-ups that many objects share."""
        if build not in self._indexes:
            self._indexes[build] = build(self)
        return cast(T, self._indexes[build])


@dataclass(frozen=True, slots=True, kw_only=True)
class Evaluation:
    """A kind's status for one object, with its findings.

    Planning adds `conditions`, their times and `observedGeneration` to the status.
    """

    status: Json = field(default_factory=dict)
    conditions: Sequence[Condition] = ()
    findings: Sequence[Finding] = ()  # warnings about the manifest, given this cluster
    # These three are published, so they hold nothing private and no running clock.
    summary: dict[str, str] = field(default_factory=dict)  # its row in the report's table
    notes: Sequence[str] = ()  # sentences for the report
    details: Json = field(default_factory=dict)  # the same for programs


class Kind(ABC, Generic[SpecT]):
    """One kind of resource: its spec, its checks and its status."""

    resource: ClassVar[Resource]
    spec_model: type[SpecT]
    other_versions: ClassVar[tuple[str, ...]] = ()  # also read, through `convert`
    reads: ClassVar[tuple[Need, ...]] = ()  # besides the kind itself
    reads_from_git: ClassVar[tuple[Resource, ...]] = ()  # these become `Desired.related`
    finalizer: ClassVar[str | None] = None  # held while `forbids_deletion` objects
    refresh_every: ClassVar[timedelta | None] = None  # under --watch, while it has an object
    # Dotted paths from the object's root.
    secret_fields: ClassVar[tuple[str, ...]] = ()  # in no output at all
    private_fields: ClassVar[tuple[str, ...]] = ()  # masked in lists of changes
    volatile_fields: ClassVar[tuple[str, ...]] = ()  # a change in these alone is no change
    # Its `fleetpack.dev/` annotations, without that prefix. A parser raises ValueError.
    options: ClassVar[Mapping[str, Callable[[str], object]]] = {}
    # For the CRD. Every status also has `conditions` and `observedGeneration`.
    status_schema: ClassVar[Json] = {}  # by field
    columns: ClassVar[tuple[Column, ...]] = ()
    short_names: ClassVar[tuple[str, ...]] = ()
    support_schemas: ClassVar[Mapping[Resource, Json]] = {}  # specs of kinds that `install` adds

    def convert(self, document: Json, version: str) -> Json:
        """Return the document converted to another API version that this kind reads."""
        return {**document, "apiVersion": f"{self.resource.group}/{version}"}

    def check(self, subject: Subject[SpecT]) -> Iterable[Finding]:
        """Return what is wrong with one object, beyond its spec model and without a cluster.

        This checks the `options`, so an override must call it too.
        """
        known = {kind.resource.kind: kind.options for kind in Kind.__subclasses__() if kind.options}
        return check_options(subject.annotations, subject.labels, self.options, known)

    def check_together(self, subjects: Sequence[Subject[SpecT]]) -> Iterable[tuple[Ref, Finding]]:
        """Return what is wrong between several objects of this kind, without a cluster."""
        return ()

    def check_change(self, subject: Subject[SpecT], inputs: StatusInputs) -> Iterable[Finding]:
        """Return why `subject.live` may not become `subject`. An error stops the apply."""
        return ()

    def forbids_deletion(self, live: Object, inputs: StatusInputs) -> str | None:
        """Return why the object must not be deleted yet, or None if it may be."""
        return None

    def forbids_creation(self, subject: Subject[SpecT], inputs: StatusInputs) -> str | None:
        """Return why a missing object is left to the vendor's operator to create, or None."""
        return None

    @abstractmethod
    def evaluate(self, subject: Subject[SpecT], inputs: StatusInputs) -> Evaluation:
        """Return the object's status.

        This must be pure, and must give the same status again once that has been written.
        """

    def public_status(self, status: Json) -> Json:
        """Return the status as Git and pull requests may show it."""
        return status

    def pool_rules(self, subject: Subject[SpecT]) -> PoolRules | None:
        """Return the rules of the pool that this object wants packed, if it is a policy."""
        return None

    def node_price(self, subject: Subject[SpecT]) -> Decimal | None:
        """Return the hourly cost of the Node with this object's name, if the object gives one."""
        return None

    def host_source(
        self, subject: Subject[SpecT], inputs: StatusInputs
    ) -> HostSource | HostListing | None:
        """Return where the object's edge hosts are listed, or a failed listing that says why."""
        return None

    def discover(self, snapshot: Snapshot) -> Iterable[Json]:
        """Return the manifests that `export` proposes for what no object describes yet."""
        return ()
