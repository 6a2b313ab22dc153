"""PodDisruptionBudgets, as far as they decide whether a pod may be evicted."""

from msgspec import field

from fleetpack.model.objects import Metadata, Wire
from fleetpack.model.pods import Pod
from fleetpack.model.selectors import LabelSelector


class BudgetSpec(Wire):
    selector: LabelSelector | None = None  # None matches no pod; empty matches the namespace
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"


class BudgetStatus(Wire):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0


class Budget(Wire):
    metadata: Metadata
    spec: BudgetSpec = field(default_factory=BudgetSpec)
    status: BudgetStatus = field(default_factory=BudgetStatus)

    @property
    def key(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"

    def covers(self, pod: Pod) -> bool:
        return (
            self.spec.selector is not None
            and self.metadata.namespace == pod.metadata.namespace
            and self.spec.selector.matches(pod.metadata.labels)
        )
