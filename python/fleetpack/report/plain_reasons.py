"""Says why a node stays, in words for a reader who has not seen the manual."""

import re
from collections import Counter
from collections.abc import Iterable

from fleetpack.model.consolidations import Kept
from fleetpack.model.reasons import Reason
from fleetpack.report.pools import is_blocked
from fleetpack.support.wording import counted, listed

# Only the codes that need more than spaces between their words.
_WORDS: dict[str, str] = {
    Reason.LEAVING: "on its way out",
    Reason.NO_GPUS: "no GPUs",
    Reason.IDLE_GPUS: "only pods without a GPU",
    Reason.ABOVE_THRESHOLD: "well used",
    Reason.NO_FRACTIONAL_PODS: "no shared GPUs",
    Reason.OWN_NODE: "fleetpack's own node",
    Reason.STATIC_POD: "a pod that belongs to the node",
    Reason.OWNERLESS_POD: "a pod that nothing would restart",
    Reason.GANG: "pods that only work together",
    Reason.MULTI_NODE: "a workload that spans nodes",
    Reason.UNKNOWN_OWNER: "an unknown kind of workload",
    Reason.RUNNING_JOB: "a job that would lose its progress",
    Reason.LOCAL_STORAGE: "data on the node's disk",
    Reason.PINNED_VOLUME: "a volume that can't follow",
    Reason.DISRUPTION_BUDGET: "a limit on disruptions",
    Reason.DOWNTIME: "a service would go down",
    Reason.NO_PROBE: "no way to tell that a replacement serves",
    Reason.CANNOT_SURGE: "a replacement can't start first",
    Reason.TOLERATES_DRAIN: "a replacement could come straight back",
    Reason.PINNED_POD: "a pod that is tied to the node",
    Reason.PINNED_DEVICE: "a pod that is tied to its GPU",
    Reason.WORKLOAD_DEGRADED: "a workload that is short of pods",
    Reason.ROLLOUT: "an update is under way",
    Reason.TEMPLATE_DIFFERS: "a replacement would differ",
    Reason.UNPULLABLE_IMAGE: "an image that other nodes may not get",
    Reason.MIXED_ROLES: "pods that can't stand in for each other",
    Reason.LIMIT_RANGE: "a replacement would break a size limit",
    Reason.RESOURCE_QUOTA: "no quota for a replacement",
    Reason.QUEUE_QUOTA: "no quota for a replacement",
    Reason.PENDING_POD: "a waiting pod needs the room",
    Reason.SET_ASIDE: "its last drain failed",
    Reason.COOLDOWN: "changed too recently",
    Reason.UNMODELLED: "GPUs shared in a way that is not packed",
    Reason.UNREADABLE: "its use can't be read",
    Reason.WOULD_CHANGE_CARD: "no equal GPU elsewhere",
    Reason.DESTINATION: "needed for other nodes' pods",
    Reason.WORSE_NODE: "room only on worse nodes",
    Reason.WOULD_GATHER: "a service's pods would end up in one place",
    Reason.OUT_OF_TURN: "no order of moves works",
    Reason.NO_ROOM: "no room elsewhere",
    Reason.WOULD_NOT_LAND: "a replacement would find no node",
    Reason.WOULD_OPEN_NODE: "a replacement would take an empty node",
    Reason.WOULD_LEAVE_POOL: "a replacement would leave the pool",
    Reason.WOULD_LAND_UNMODELLED: "a replacement would land where the use is unknown",
    Reason.WOULD_LAND_ON_RESERVED: "a replacement would take reserved room",
    Reason.WOULD_WAIT: "a replacement would have to wait",
}


def in_plain_words(reason: str) -> str:
    """Return a short phrase for a reason's code: `NotReady` gives "not ready"."""
    return _WORDS.get(reason) or re.sub(r"(?<=.)(?=[A-Z])", " ", reason).lower()


def tally_in_plain_words(kept: Iterable[Kept]) -> str:
    """Count the nodes by why they stay. The reasons that somebody could act on come first."""
    counts = Counter((not is_blocked(node), in_plain_words(node.reason)) for node in kept)
    ranked = sorted(counts.most_common(), key=lambda entry: entry[0][0])
    return listed([f"{words} ({counted(count, 'node')})" for (_, words), count in ranked], 3)
