"""A description of a workload's pods."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fleetpack.sandbox.api import Json
from fleetpack.sandbox.kai.demand import GPU
from fleetpack.sandbox.kai.reservations import SCHEDULER_NAME


@dataclass(frozen=True, kw_only=True)
class PodShape:
    fraction: str | float | None = None
    gpu_memory: int | None = None
    """MiB on each card."""
    gpus: int = 0
    """Whole GPUs."""
    devices: int = 1
    """Cards that `fraction` or `gpu_memory` is needed on."""
    cpu: str = "100m"
    memory: str = "128Mi"
    scheduler: str | None = None
    """By default KAI for a share of a card, and kube-scheduler for anything else."""
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    spec: Mapping[str, object] = field(default_factory=dict)
    """More fields of the pod's spec, such as `nodeSelector` or `volumes`."""

    @property
    def shares_cards(self) -> bool:
        return self.fraction is not None or self.gpu_memory is not None

    def template(self, app: str) -> Json:
        share = {
            "gpu-fraction": self.fraction,
            "gpu-memory": self.gpu_memory,
            "gpu-fraction-num-devices": self.devices if self.devices > 1 else None,
        }
        annotations = {key: str(value) for key, value in share.items() if value is not None}
        limits = {GPU: str(self.gpus)} if self.gpus else {}
        requests = {"cpu": self.cpu, "memory": self.memory, **limits}
        resources = {"requests": requests, "limits": limits}
        main = {"name": "main", "image": "example/app:1", "resources": resources}
        usual_scheduler = SCHEDULER_NAME if self.shares_cards else "default-scheduler"
        return {
            "metadata": {
                "labels": {"app": app, **self.labels},
                "annotations": {**annotations, **self.annotations},
            },
            "spec": {
                "schedulerName": self.scheduler or usual_scheduler,
                "containers": [main | {"readinessProbe": {"tcpSocket": {"port": 8000}}}],
                **self.spec,
            },
        }
