"""Checks the quotas that HAMi, Volcano and TensorFusion enforce by themselves.

Kubernetes admits a pod that is over such a quota, or never hears of the pod, so nothing in a
ResourceQuota's status would show that a replacement stays Pending. Each module here adds up the use
from the pods, as its scheduler does, and answers `refusal(pod, beside=...)`. An instance remembers
its sums, so it serves one snapshot at one moment.
"""

from fleetpack.fleet.refusals import Refusal
from fleetpack.fleet.sharing_quotas.hami import HamiQuotas
from fleetpack.fleet.sharing_quotas.tensorfusion import TensorFusionQuotas
from fleetpack.fleet.sharing_quotas.volcano import VolcanoQueues
from fleetpack.model.pods import Pod
from fleetpack.model.snapshot import Snapshot


class SharingQuotas:
    """The quotas of all three schedulers."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._kinds = (HamiQuotas(snapshot), VolcanoQueues(snapshot), TensorFusionQuotas(snapshot))

    def refusal(self, pod: Pod, *, beside: bool) -> Refusal | None:
        """Return the first quota that might refuse a replacement, `beside` the pod or after it."""
        for kind in self._kinds:
            if refusal := kind.refusal(pod, beside=beside):
                return refusal
        return None
