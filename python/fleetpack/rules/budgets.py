"""Predicts whether PodDisruptionBudgets allow one eviction, by the Eviction API's rules.

A budget that allows a disruption only paces a drain: its pods leave one after the other.
"""

from collections import defaultdict
from collections.abc import Iterable

from fleetpack.model.budgets import Budget
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.support.wording import listed


class Budgets:
    """The PodDisruptionBudgets of one namespace, indexed to find those that cover a pod."""

    def __init__(self, budgets: Iterable[Budget]) -> None:
        # Each is filed under one label that it requires, so a pod is tried against few.
        self._filed: dict[tuple[str, str] | None, list[Budget]] = defaultdict(list)
        for budget in budgets:
            if selector := budget.spec.selector:
                self._filed[min(selector.match_labels.items(), default=None)].append(budget)

    def covering(self, pod: Pod) -> list[Budget]:
        """Return the budgets that an eviction of the pod must pass. A Pending pod has none."""
        if not self._filed or pod.status.phase == "Pending":
            return []
        labels = (None, *pod.metadata.labels.items())
        near = (budget for label in labels for budget in self._filed.get(label, ()))
        return sorted((budget for budget in near if budget.covers(pod)), key=lambda b: b.key)


def needs_spare(budgets: list[Budget], replicas: int) -> bool:
    """Return whether the budget needs every pod, and so lets a pod go only after a surge."""
    if len(budgets) != 1 or _forbids(budgets[0]):
        return False
    status = budgets[0].status
    whole = status.current_healthy == status.desired_healthy >= _expected(budgets[0], replicas)
    return whole and status.disruptions_allowed < 1


def budget_blocker(
    pod: Pod, budgets: list[Budget], replicas: int, *, surging: bool
) -> Obstacle | None:
    """Return why the pod's budgets would refuse its eviction, or None if they allow it."""
    if len(budgets) > 1:
        return Obstacle(
            Reason.DISRUPTION_BUDGET,
            f"pod {pod.key} is covered by the PodDisruptionBudgets "
            f"{listed([budget.key for budget in budgets])}, and Kubernetes evicts no pod that has "
            "more than one; narrow their selectors",
            pod.key,
            cause="overlapping PodDisruptionBudgets",
        )
    if not budgets or _passes_free(pod, budget := budgets[0]):
        return None
    status = budget.status
    passing = False
    # The API server would let a surged pod go, but these settings are how people write "never".
    if rule := _forbids(budget):
        advice = f"its {rule} means never, so relax the budget"
    elif status.disruptions_allowed > 0 or (
        surging and status.current_healthy >= status.desired_healthy > 0
    ):
        return None
    elif needs_spare(budgets, replicas):
        advice = "it needs every replica, so add one or relax the budget"
    else:
        uncounted = status.expected_pods == 0
        passing = surging or uncounted or _expected(budget, replicas) > status.desired_healthy
        advice = "add healthy replicas or relax the budget"
    return Obstacle(
        Reason.DISRUPTION_BUDGET,
        f"PodDisruptionBudget {budget.key} allows 0 disruptions, and the drain would evict "
        f"{pod.key}; {advice}",
        pod.key,
        passing,
        cause=f"a PodDisruptionBudget that {'never allows a' if rule else 'allows no'} disruption",
    )


def _expected(budget: Budget, replicas: int) -> int:
    """Return how many pods the budget should cover. It may miss a pod that is yet to be made."""
    return max(budget.status.expected_pods, replicas, 1)


def _forbids(budget: Budget) -> str | None:
    """Return the setting by which the budget forbids every eviction, if it has one."""
    if budget.spec.max_unavailable in (0, "0", "0%"):
        return "maxUnavailable: 0"
    return "minAvailable: 100%" if budget.spec.min_available == "100%" else None


def _passes_free(pod: Pod, budget: Budget) -> bool:
    """Return whether the pod is unready, and may go without spending the budget."""
    return not pod.ready and (
        budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
        or budget.status.current_healthy >= budget.status.desired_healthy > 0
    )
