"""Says which nodes will be paid for whatever the plan does, so that pods are packed onto them."""

from collections.abc import Sequence

from fleetpack.fleet.fleet import Fleet
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.reasons import Reason
from fleetpack.rules.inspection import Inspector
from fleetpack.workloads.notebooks import is_notebook

# Blockers that only a person will lift. A running Job is not among them: its node will empty by
# itself, unless we put a service there.
_LASTING = frozenset(
    {
        Reason.OWN_NODE,
        Reason.OPTED_OUT,
        Reason.EXCLUDED,
        Reason.STATIC_POD,
        Reason.NOTEBOOK,
        Reason.VIRTUAL_MACHINE,
        Reason.UNKNOWN_OWNER,
        Reason.LOCAL_STORAGE,
        Reason.PINNED_VOLUME,
        Reason.DOWNTIME,
        Reason.NO_PROBE,
        Reason.PINNED_POD,
        Reason.PINNED_DEVICE,
    }
)


def stays_anyway(
    fleet: Fleet, inspector: Inspector, node: int, blockers: Sequence[Obstacle]
) -> bool:
    """Return whether a node that stays for these `blockers` is likely to stay for long.

    The pods of a node above the threshold are not inspected, which would take as long again as
    inspecting the candidates. So of such a node's blockers only a notebook is noticed.
    """
    if fleet.grades[node].capacity_type == "prepaid":
        return True
    if blockers[0].reason != Reason.ABOVE_THRESHOLD:
        return any(blocker.reason in _LASTING for blocker in blockers)
    occupancy = fleet.nodes[node]
    pods = (info.pod for info in occupancy.pod_infos) if any(occupancy.cards) else ()
    return any(is_notebook(pod, inspector.workload(pod.workload)) for pod in pods)
