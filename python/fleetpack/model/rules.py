"""A consolidation policy, reduced to what packing and draining need."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from typing import Literal

from fleetpack.model.nodes import Node
from fleetpack.model.selectors import LabelSelector
from fleetpack.model.windows import Window

Strategy = Literal["gpu-only", "first-fit", "optimal"]
KaiPlacement = Literal["binpack", "spread"]
KubeSchedulerScoring = Literal["least-allocated", "most-allocated"]
Surge = Literal["never", "needed", "always"]
Downtime = Literal["allow", "never"]
Sharing = Literal["kai", "hami", "volcano", "mig", "time-slicing", "dra", "tensorfusion", "amd"]

ANY_INSTANCE_TYPE = ""
_INSTANCE_TYPE = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")


@dataclass(frozen=True)
class Limit:
    amount: int = 1
    percent: bool = False

    def of(self, total: int) -> int:
        """A percentage is rounded up."""
        return -(-self.amount * total // 100) if self.percent else self.amount


@dataclass(frozen=True, kw_only=True)
class PoolRules:
    policy: str
    selector: LabelSelector
    threshold_percent: int = 75
    requeue_after: timedelta = timedelta(minutes=1)
    strategy: Strategy = "optimal"
    max_nodes: Limit = Limit()
    evict_ownerless: bool = False
    whole_gpu_nodes: bool = False
    window: Window | None = None
    cooldown: timedelta = timedelta(minutes=10)
    hold_drained: timedelta | None = None  # None leaves it to the autoscaler that is found
    close_empty_nodes: bool = False
    kai_placement: KaiPlacement = "binpack"
    kube_scheduler_scoring: KubeSchedulerScoring = "least-allocated"
    drain_timeout: timedelta | None = None  # None leaves it to --drain-timeout
    parallel: int = 1
    max_unavailable: Limit = Limit()
    steer: bool = True
    surge: Surge = "needed"
    downtime: Downtime = "never"
    min_ready: timedelta = timedelta(seconds=30)
    disposable_volumes: tuple[str, ...] = ()
    exclude_namespaces: tuple[str, ...] = ()
    exclude_pods: LabelSelector | None = None
    sharing: frozenset[Sharing] = frozenset({"kai"})
    idle_gpu_nodes: bool = False
    cost_per_hour: Mapping[str, Decimal] = field(default_factory=dict)  # by instance type
    evacuate: LabelSelector | None = None
    make_room: bool = False
    # Causes of blockers to overlook, when asking what lifting them would free. No policy sets it.
    waived: frozenset[str] = frozenset()

    def selects(self, node: Node) -> bool:
        return self.selector.matches(node.metadata.labels, wildcards=True)

    def price_of(self, node: Node) -> Decimal | None:
        labels, prices = node.metadata.labels, self.cost_per_hour
        kind = next((labels[key] for key in _INSTANCE_TYPE if key in labels), ANY_INSTANCE_TYPE)
        return prices.get(kind, prices.get(ANY_INSTANCE_TYPE)) if self.selects(node) else None

    def evacuates(self, node: Node) -> bool:
        named = self.evacuate is not None and self.evacuate.matches(node.metadata.labels)
        return named and self.selects(node)
