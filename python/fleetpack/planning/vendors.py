"""Tells whether Kubex's own controller may be about to run a policy too.

The controller shows that by writing the policy's status, which takes a while for a new policy.
"""

from datetime import timedelta

from fleetpack.kinds.registry import KINDS
from fleetpack.model.pods import Pod
from fleetpack.model.resources import PODS
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.ownership import other_status_writer
from fleetpack.planning.settings import PlanSettings

_POLICIES = next(k.resource for k in KINDS if k.resource.kind == "GpuConsolidationPolicy")
_CONTROLLER = "kubex-automation-engine"
SECONDS_TO_CLAIM = 30


def unclaimed(policy: str, snapshot: Snapshot, settings: PlanSettings) -> str | None:
    """Return why a new policy must wait to see whether Kubex runs it, or None if it need not."""
    live = snapshot.find(_POLICIES, policy)
    created = live.metadata.creation_timestamp if live else snapshot.time
    is_new = created and snapshot.time - created < timedelta(seconds=SECONDS_TO_CLAIM)
    if not is_new or _POLICIES.kind in settings.own_status or not (sign := _sign(snapshot)):
        return None
    return (
        f"The policy is new and {sign}, so it waits {SECONDS_TO_CLAIM} s to see whether Kubex "
        f"runs it. If Kubex is not running, --own-status {_POLICIES.kind} skips this."
    )


def _sign(snapshot: Snapshot) -> str | None:
    definition = snapshot.definitions.get(_POLICIES.key)
    if definition and definition.from_vendor:
        return "its CRD is Kubex's"
    if any(map(other_status_writer, snapshot.objects(_POLICIES))):
        return "another controller runs other policies"
    if any(not pod.finished for pod in snapshot.grouped(PODS, _application, _CONTROLLER)):
        return "Kubex's controller has a pod"
    return None


def _application(pod: Pod) -> tuple[str, ...]:
    is_controller = pod.metadata.labels.get("app.kubernetes.io/name") == _CONTROLLER
    return (_CONTROLLER,) if is_controller else ()
