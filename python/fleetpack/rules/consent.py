"""Says whose downtime has been accepted, by the policy or by the team that runs a pod."""

from fleetpack.model.names import DOWNTIME
from fleetpack.model.pods import Pod
from fleetpack.model.rules import PoolRules
from fleetpack.workloads.base import Workload

ALLOW_DOWNTIME = ("downtime", "allow")  # as the option of an `Obstacle`
CONSENT_ADVICE = f"{DOWNTIME}: allow on its workload, its Namespace or the policy"


def allows_downtime(workload: Workload, pod: Pod, rules: PoolRules) -> bool:
    """Return whether a gap in the pod's service is accepted.

    The nearest word counts: the pod's, its owners', its Namespace's, and last the policy's. Any
    value but `allow` refuses, so that a slip costs no service.
    """
    value = pod.metadata.mark(DOWNTIME)
    if value is None:
        value = workload.inherited_downtime
    return (rules.downtime if value is None else value) == "allow"
