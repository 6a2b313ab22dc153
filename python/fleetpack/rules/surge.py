"""Chooses between a surge and a plain eviction for each pod.

In a surge, the pod is detached from its ReplicaSet, which starts a replacement while the old pod
goes on serving. A surge is needed wherever an eviction would be harsher than the workload's own
rollout. If it is needed but impossible, a workload with other Ready replicas gives up one of them,
and an only replica stays unless its downtime is allowed. `surge_hindrances` says what makes a
surge impossible, and `drains.surge` detaches and restores pods.
"""

from typing import NamedTuple

from msgspec.structs import replace

from fleetpack.fleet.queues import Queues
from fleetpack.model.budgets import Budget
from fleetpack.model.consolidations import Method, Obstacle
from fleetpack.model.names import PREFIX
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.admission import quota_blockers
from fleetpack.rules.budgets import budget_blocker, needs_spare
from fleetpack.rules.consent import ALLOW_DOWNTIME, CONSENT_ADVICE
from fleetpack.rules.surge_hindrances import Hindrances
from fleetpack.workloads.base import Workload


class Choice(NamedTuple):
    """The method by which one pod moves, and whatever forbids that move."""

    surges: bool
    only_replica: bool
    blockers: list[Obstacle]  # what forbids moving the pod in the chosen way


class MethodChooser:
    """Chooses between a surge and an eviction for the pods of one snapshot."""

    def __init__(self, snapshot: Snapshot, queues: Queues) -> None:
        self._hindrances, self._queues = Hindrances(snapshot), queues

    def choose(
        self,
        pod: Pod,
        workload: Workload,
        budgets: list[Budget],
        rules: PoolRules,
        *,
        downtime_allowed: bool,
        planned: Method | None,
    ) -> Choice:
        """Return how the pod moves. A `planned` method is only judged, and never changed."""
        only, spare = workload.is_only_replica(pod), needs_spare(budgets, workload.wanted)
        protected = only and not downtime_allowed
        wants = rules.surge == "always" or (
            rules.surge == "needed" and (only or spare or workload.rolls_out_at_full_strength)
        )
        hindrance = None
        if wants or spare or protected or planned == "surge":
            hindrance = self._hindrances.first(pod, workload)
            # A drain waits for quota, which may come back. A plan doesn't count on that.
            if not (hindrance or planned == "surge"):
                hindrance = self._lack_of_quota(pod, workload)
        surges = planned == "surge" if planned else wants and not hindrance

        blockers = []
        if surges and hindrance:
            message = f"pod {pod.key} was to start its replacement first, but {hindrance}"
            blockers.append(Obstacle(Reason.CANNOT_SURGE, message, pod.key))
        if protected and not surges:
            blockers.append(_downtime(pod, hindrance, rules))
        if obstacle := budget_blocker(pod, budgets, workload.wanted, surging=surges):
            blockers.append(_with_surge_advice(obstacle, hindrance, rules) if spare else obstacle)
        return Choice(surges, only, blockers)

    def _lack_of_quota(self, pod: Pod, workload: Workload) -> str | None:
        full = next(quota_blockers(workload, self._queues, pod, surging=True), None)
        return f"{full.cause} can't hold both pods" if full else None


def _downtime(pod: Pod, hindrance: str | None, rules: PoolRules) -> Obstacle:
    """Explain why an only replica that doesn't surge has to stay."""
    stays = f"pod {pod.key} is an only replica, whose service an eviction would take down"
    if hindrance:
        return Obstacle(
            Reason.DOWNTIME,
            f"pod {pod.key} is an only replica that can't start its replacement first, since "
            f"{hindrance}; accept a gap in service with {CONSENT_ADVICE}",
            pod.key,
            cause="an only replica that can't run twice",
            option=ALLOW_DOWNTIME,
        )
    if rules.surge != "never":
        return Obstacle(Reason.DOWNTIME, f"{stays}; it was planned as a plain eviction", pod.key)
    return _with_surge_advice(Obstacle(Reason.DOWNTIME, stays, pod.key), None, rules)


def _with_surge_advice(obstacle: Obstacle, hindrance: str | None, rules: PoolRules) -> Obstacle:
    """Add to an obstacle that a surge would lift why there is no surge, or how to get one."""
    if hindrance and rules.surge != "never":
        advice = f"it can't start its replacement first, since {hindrance}"
        return replace(obstacle, message=f"{obstacle.message}; {advice}")
    if hindrance or rules.surge != "never":
        return obstacle
    return replace(
        obstacle,
        message=f"{obstacle.message}; {PREFIX}surge: needed would start its replacement first",
        cause="the need for a spare replica",
        option=("surge", "needed"),
    )
