"""What Deployments and Argo Rollouts share: a ReplicaSet for each revision, and rolling updates.

These owners can surge. Their ReplicaSet selects its pods by a revision label, so a pod that loses
the label is replaced while it goes on serving.
"""

from fleetpack.gpus.amounts import is_count
from fleetpack.model.owners import RollingUpdate
from fleetpack.model.pods import Pod
from fleetpack.workloads.base import Workload
from fleetpack.workloads.templates import difference

_DEFAULT_BOUND = "25%"  # of both maxSurge and maxUnavailable


class RollingWorkload(Workload):
    """A workload whose owner runs a ReplicaSet for each revision, and whose pods can surge."""

    @property
    def _bounds(self) -> RollingUpdate | None:
        """Return the rolling update's bounds, or None for an unread owner or another strategy."""
        strategy = self.owner.spec.strategy if self.owner else None
        if self.owner is None or (strategy and strategy.type != "RollingUpdate"):
            return None
        return (strategy.rolling_update if strategy else None) or RollingUpdate()

    def template_difference(self, pod: Pod) -> str | None:
        return difference(self.template, pod, made_it=True) if self.template else None

    @property
    def rolls_out_at_full_strength(self) -> bool:
        bounds = self._bounds
        return bounds is not None and _rounded_down(bounds.max_unavailable, self.wanted) == 0

    def why_no_surge(self) -> str | None:
        kind = self.ref.kind
        if self.owner is None:
            return f"its {kind} can't be read"
        if self._bounds is None:
            return f"its {kind}'s strategy is Recreate"
        return f"its {kind} has maxSurge: 0" if self._bounds.max_surge in (0, "0", "0%") else None


def _rounded_down(bound: int | str | None, replicas: int) -> int:
    """Turn a count or a percentage into pods. Nonsense gives 0, which is the cautious answer."""
    if isinstance(bound, int):
        return max(bound, 0)
    text = bound or _DEFAULT_BOUND
    digits = text.removesuffix("%")
    if not is_count(digits):
        return 0
    return int(digits) * replicas // 100 if text.endswith("%") else int(digits)
