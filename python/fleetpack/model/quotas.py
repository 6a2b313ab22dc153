"""ResourceQuotas, LimitRanges, and KAI's queues."""

from msgspec import field

from fleetpack.model.objects import Metadata, ResourceList, Wire


class Scope(Wire):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Wire):
    match_expressions: tuple[Scope, ...] = ()


class QuotaSpec(Wire):
    hard: ResourceList = {}  # HAMi goes by this
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector | None = None


class QuotaStatus(Wire):
    hard: ResourceList = {}  # admission goes by this, not by the spec
    used: ResourceList = {}


class ResourceQuota(Wire):
    metadata: Metadata
    spec: QuotaSpec = field(default_factory=QuotaSpec)
    status: QuotaStatus = field(default_factory=QuotaStatus)


class LimitRangeItem(Wire):
    type: str = ""
    min: ResourceList = {}
    max: ResourceList = {}
    default: ResourceList = {}  # limits
    default_request: ResourceList = {}
    max_limit_request_ratio: ResourceList = {}


class LimitRangeSpec(Wire):
    limits: tuple[LimitRangeItem, ...] | None = None


class LimitRange(Wire):
    metadata: Metadata
    spec: LimitRangeSpec = field(default_factory=LimitRangeSpec)


class QueueResource(Wire):
    """A KAI queue's bounds on one resource, in GPUs, thousandths of a CPU, or megabytes.

    -1 is unlimited, and an absent figure is 0.
    """

    quota: float = 0
    limit: float = 0


class QueueResources(Wire):
    gpu: QueueResource = field(default_factory=QueueResource)
    cpu: QueueResource = field(default_factory=QueueResource)
    memory: QueueResource = field(default_factory=QueueResource)


class QueueSpec(Wire):
    parent_queue: str = ""
    resources: QueueResources | None = None


class QueueStatus(Wire):
    allocated: dict[str, str | int] = {}
    allocated_non_preemptible: dict[str, str | int] = {}


class KaiQueue(Wire):
    metadata: Metadata
    spec: QueueSpec = field(default_factory=QueueSpec)
    status: QueueStatus = field(default_factory=QueueStatus)
