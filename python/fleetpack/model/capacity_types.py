"""How a node is paid for, by the labels that Karpenter and the clouds put on it."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

CapacityType = Literal["spot", "on-demand", "prepaid"]

# Every cloud and autoscaler has its own labels, in one of three shapes. The first is a flag, as in
# `cloud.google.com/gke-spot: "true"`. GKE's flex-start and queued nodes last a week at most.
_SPOT_FLAG = re.compile(
    r"(^|[/._-])(spot|preemptible|interruptible|flex-start|gke-queued)(-instance|-worker)?$",
    re.IGNORECASE,
)
# The second names the way of paying, as in `karpenter.sh/capacity-type: spot`.
_WAY_OF_PAYING = re.compile(
    r"(capacity[-_]?type|lifecycle|priority|provisioning|spot-strategy)$", re.IGNORECASE
)
_WAYS: Mapping[str, CapacityType] = {
    "spot": "spot",
    "ec2spot": "spot",
    "preemptible": "spot",
    "spotaspricego": "spot",  # Alibaba Cloud's, like the next
    "spotwithpricelimit": "spot",
    "reserved": "prepaid",
    "capacity_block": "prepaid",
}
# The third names a reservation, as `karpenter.k8s.aws/capacity-reservation-id` does.
_RESERVATION = re.compile(r"/(capacity-reservation-id|reservation-name)$")
_INSTANCE_TYPE = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")


def capacity_type(labels: Mapping[str, str]) -> CapacityType:
    """Return how a node with these labels is paid for. A node that doesn't say is on-demand.

    Where labels disagree, spot wins: it matters most that the node can vanish.
    """
    found = {_meaning(key, labels[key].lower()) for key in filter(_is_about_paying, labels)}
    if "spot" in found:
        return "spot"
    return "prepaid" if "prepaid" in found else "on-demand"


@lru_cache(maxsize=4096)  # nodes have a hundred labels each, under much the same keys
def _is_about_paying(key: str) -> bool:
    return any(shape.search(key) for shape in (_SPOT_FLAG, _WAY_OF_PAYING, _RESERVATION))


def _meaning(key: str, value: str) -> CapacityType | None:
    if _SPOT_FLAG.search(key):
        return "spot" if value in ("", "true") else None
    if _RESERVATION.search(key):
        return "prepaid" if value else None
    return _WAYS.get(value)


def instance_type(labels: Mapping[str, str]) -> str:
    """Return the cloud's name for the node's machine type, or "" if no label gives it."""
    return next((labels[key] for key in _INSTANCE_TYPE if key in labels), "")
