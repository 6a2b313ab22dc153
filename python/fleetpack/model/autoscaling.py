"""HorizontalPodAutoscalers, as far as they might count a pod that a surge has detached."""

from msgspec import field

from fleetpack.model.objects import Metadata, Wire


class ScaleTarget(Wire):
    kind: str = ""
    name: str = ""


class MetricTarget(Wire):
    type: str = ""


class MetricSource(Wire):
    name: str = ""  # of a resource, such as cpu
    target: MetricTarget = field(default_factory=MetricTarget)


class MetricSpec(Wire):
    type: str = ""
    resource: MetricSource | None = None
    container_resource: MetricSource | None = None
    object: MetricSource | None = None
    external: MetricSource | None = None


class PodAutoscalerSpec(Wire):
    scale_target_ref: ScaleTarget = field(default_factory=ScaleTarget)
    max_replicas: int = 0
    metrics: tuple[MetricSpec, ...] = ()  # none means CPU


class PodAutoscaler(Wire):
    metadata: Metadata
    spec: PodAutoscalerSpec = field(default_factory=PodAutoscalerSpec)
