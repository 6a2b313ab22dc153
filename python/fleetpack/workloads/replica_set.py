"""Describes a ReplicaSet that neither a Deployment nor an Argo Rollout runs."""

from fleetpack.model import resources
from fleetpack.model.pods import Pod
from fleetpack.workloads.base import Workload
from fleetpack.workloads.templates import difference


class ReplicaSet(Workload):
    """The pods of a ReplicaSet that is a workload by itself."""

    resource = resources.REPLICA_SETS

    def _is_rolling_out(self) -> bool:
        """Return whether its own controller runs a second ReplicaSet, for another revision."""
        parent = self.metadata.controller if self.metadata else None
        return parent is not None and any(
            other is not self.owner and other.spec.replicas and other.metadata.controller == parent
            for other in self.snapshot.within(resources.REPLICA_SETS, self.ref.namespace)
        )

    def template_difference(self, pod: Pod) -> str | None:
        # A ReplicaSet's template can be edited at any time, and its pods are then left as they are.
        return difference(self.template, pod, made_it=False) if self.template else None
