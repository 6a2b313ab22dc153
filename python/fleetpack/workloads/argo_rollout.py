"""Reads an Argo Rollout as if it were a Deployment, so that both follow the same rules.

A Rollout counts its replicas from its ReplicaSets, as a Deployment does, so it takes no notice of
a detached pod. But if the Rollout steers traffic, its controller writes the revision label into
Services and mesh routes, and a detached pod would get no more requests.
"""

from functools import cached_property

from fleetpack.gpus.amounts import is_count
from fleetpack.model import owners, resources
from fleetpack.model.names import ROLLOUT_REVISION_LABEL
from fleetpack.model.owners import Owner, OwnerSpec, OwnerStatus, UpdateStrategy
from fleetpack.workloads.rolling import RollingWorkload


class ArgoRollout(RollingWorkload):
    """The pods of an Argo Rollout, over all its revisions."""

    resource = resources.ROLLOUTS

    @cached_property
    def _rollout(self) -> owners.Rollout | None:
        found = self.snapshot.find(resources.ROLLOUTS, self.ref.name, self.ref.namespace)
        return found if self.is_known else None

    @cached_property
    def owner(self) -> Owner | None:
        """Return the Rollout in a Deployment's shape, with its current ReplicaSet's template."""
        if (rollout := self._rollout) is None:
            return None
        spec, status = rollout.spec, rollout.status
        name = f"{self.ref.name}-{status.current_pod_hash}"
        current = self.snapshot.find(resources.REPLICA_SETS, name, self.ref.namespace)
        observed = status.observed_generation
        return Owner(
            rollout.metadata,
            OwnerSpec(
                replicas=spec.replicas,
                min_ready_seconds=spec.min_ready_seconds,
                template=current.spec.template if current else None,
                paused=spec.paused,
                strategy=UpdateStrategy(
                    rolling_update=spec.strategy.canary or spec.strategy.blue_green
                ),
            ),
            OwnerStatus(observed_generation=int(observed) if is_count(observed, 18) else 0),
        )

    def _is_rolling_out(self) -> bool:
        if self._rollout:
            status = self._rollout.status
            # A Rollout is also Progressing while it lacks a replica, as it does during our moves.
            explained = status.phase == "Progressing" and self.serving < self.wanted
            at_rest = status.phase in ("", "Healthy") or explained
            if not at_rest or status.current_pod_hash != status.stable_hash:
                return True
        return self._has_several_revisions(ROLLOUT_REVISION_LABEL)

    def why_no_surge(self) -> str | None:
        if self._rollout:
            canary = self._rollout.spec.strategy.canary
            if (
                not canary
                or canary.stable_service
                or canary.canary_service
                or canary.traffic_routing
            ):
                return f"its Rollout routes traffic by the label {ROLLOUT_REVISION_LABEL}"
        return super().why_no_surge()
