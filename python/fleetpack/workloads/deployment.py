"""Describes a Deployment as a workload. Its ReplicaSets add nothing, and are not read."""

from fleetpack.model import resources
from fleetpack.model.names import REVISION_LABEL
from fleetpack.workloads.rolling import RollingWorkload


class Deployment(RollingWorkload):
    """The pods of a Deployment, over all its revisions."""

    resource = resources.DEPLOYMENTS

    def _is_rolling_out(self) -> bool:
        status = self.owner.status if self.owner else None
        behind = status is not None and status.updated_replicas < status.replicas
        return behind or self._has_several_revisions(REVISION_LABEL)
