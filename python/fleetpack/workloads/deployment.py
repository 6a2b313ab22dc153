"""Deployments. Their ReplicaSets are not read, since the Deployment says all that matters."""

from fleetpack.model import resources
from fleetpack.model.names import REVISION_LABEL
from fleetpack.workloads.rolling import RollingWorkload


class Deployment(RollingWorkload):
    resource = resources.DEPLOYMENTS

    def _is_rolling_out(self) -> bool:
        status = self.owner.status if self.owner else None
        behind = status is not None and status.updated_replicas < status.replicas
        return behind or self._has_several_revisions(REVISION_LABEL)
