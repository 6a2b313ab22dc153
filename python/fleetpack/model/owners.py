"""The objects that make pods, and those that pick pods by their labels."""

from msgspec import field

from fleetpack.model.containers import Present
from fleetpack.model.objects import Metadata, Wire
from fleetpack.model.pods import PodSpec
from fleetpack.model.selectors import LabelSelector


class TemplateAnnotations(Wire):
    """The few annotations of a pod template that are decoded. The others may hold secrets."""

    gpu_fraction: str | None = field(default=None, name="gpu-fraction")
    gpu_memory: str | None = field(default=None, name="gpu-memory")
    gpu_devices: str | None = field(default=None, name="gpu-fraction-num-devices")


class TemplateMetadata(Wire):
    labels: dict[str, str] = {}
    annotations: TemplateAnnotations | None = None


class PodTemplate(Wire):
    metadata: TemplateMetadata = field(default_factory=TemplateMetadata)
    spec: PodSpec = field(default_factory=PodSpec)


class RollingUpdate(Wire):
    max_surge: int | str | None = None
    max_unavailable: int | str | None = None
    partition: int = 0


class UpdateStrategy(Wire):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate | None = None


class Ordinals(Wire):
    start: int = 0


class OwnerSpec(Wire):
    replicas: int = 1
    min_ready_seconds: int = 0
    template: PodTemplate | None = None
    paused: bool = False  # a Deployment's
    strategy: UpdateStrategy | None = None  # a Deployment's
    update_strategy: UpdateStrategy | None = None  # a StatefulSet's, like the next two
    pod_management_policy: str = "OrderedReady"
    ordinals: Ordinals | None = None

    @property
    def first_ordinal(self) -> int:
        return self.ordinals.start if self.ordinals else 0


class OwnerStatus(Wire):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0
    current_revision: str = ""
    update_revision: str = ""


class Owner(Wire):
    """A Deployment, a ReplicaSet or a StatefulSet."""

    metadata: Metadata
    spec: OwnerSpec = field(default_factory=OwnerSpec)
    status: OwnerStatus = field(default_factory=OwnerStatus)


class Canary(RollingUpdate):
    stable_service: str = ""
    canary_service: str = ""
    traffic_routing: Present | None = None


class RolloutStrategy(Wire):
    canary: Canary | None = None
    blue_green: RollingUpdate | None = None


class RolloutSpec(Wire):
    replicas: int = 1
    min_ready_seconds: int = 0
    paused: bool = False
    strategy: RolloutStrategy = field(default_factory=RolloutStrategy)


class RolloutStatus(Wire):
    observed_generation: str = ""  # text, unlike a Deployment's
    phase: str = ""
    current_pod_hash: str = ""
    stable_hash: str = field(default="", name="stableRS")


class Rollout(Wire):
    """An Argo Rollout. Its template may stand in another object, so its ReplicaSet's is read."""

    metadata: Metadata
    spec: RolloutSpec = field(default_factory=RolloutSpec)
    status: RolloutStatus = field(default_factory=RolloutStatus)


class Annotated(Wire):
    """An object that is read only for its opt-outs and its own owner: a Job or a CronJob."""

    metadata: Metadata


class ServiceSpec(Wire):
    selector: dict[str, str] = {}


class Service(Wire):
    metadata: Metadata
    spec: ServiceSpec = field(default_factory=ServiceSpec)


class Peer(Wire):
    pod_selector: LabelSelector | None = None
    namespace_selector: LabelSelector | None = None


class TrafficRule(Wire):
    sources: tuple[Peer, ...] = field(default=(), name="from")
    to: tuple[Peer, ...] = ()


class NetworkPolicySpec(Wire):
    pod_selector: LabelSelector = field(default_factory=LabelSelector)
    ingress: tuple[TrafficRule, ...] = ()
    egress: tuple[TrafficRule, ...] = ()


class NetworkPolicy(Wire):
    metadata: Metadata
    spec: NetworkPolicySpec = field(default_factory=NetworkPolicySpec)
