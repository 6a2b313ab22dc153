"""How a node is paid for, by the labels that Karpenter and the clouds put on it."""

from collections.abc import Mapping
from typing import Literal

CapacityType = Literal["spot", "on-demand", "prepaid"]

# By label, then by its value in lower case.
_MEANINGS: Mapping[str, Mapping[str, CapacityType]] = {
    "karpenter.sh/capacity-type": {"spot": "spot", "reserved": "prepaid"},
    "eks.amazonaws.com/capacityType": {"spot": "spot", "capacity_block": "prepaid"},
    "cloud.google.com/gke-spot": {"true": "spot"},
    "cloud.google.com/gke-preemptible": {"true": "spot"},
    "cloud.google.com/gke-provisioning": {"spot": "spot", "preemptible": "spot"},
    "kubernetes.azure.com/scalesetpriority": {"spot": "spot"},
    "kubernetes.azure.com/priority": {"spot": "spot"},
    "oci.oraclecloud.com/oke-is-preemptible": {"true": "spot"},
    "node.kubernetes.io/lifecycle": {"spot": "spot"},
    "node-role.kubernetes.io/spot-worker": {"true": "spot"},
    "machine.openshift.io/interruptible-instance": {"": "spot"},
    "cluster.x-k8s.io/interruptible": {"": "spot"},
    # The cloud can take such a reservation back, as it can a spot node.
    "karpenter.k8s.aws/capacity-reservation-interruptible": {"true": "spot"},
}
_RESERVATIONS = ("karpenter.k8s.aws/capacity-reservation-id", "cloud.google.com/reservation-name")
_INSTANCE_TYPE = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")


def capacity_type(labels: Mapping[str, str]) -> CapacityType:
    """Return how a node with these labels is paid for. A node that doesn't say is on-demand.

    Where labels disagree, spot wins: it matters most that the node can vanish.
    """
    found = {_MEANINGS[key].get(labels[key].lower()) for key in _MEANINGS.keys() & labels.keys()}
    if "spot" in found:
        return "spot"
    reserved = "prepaid" in found or any(labels.get(key) for key in _RESERVATIONS)
    return "prepaid" if reserved else "on-demand"


def instance_type(labels: Mapping[str, str]) -> str:
    """Return the cloud's name for the node's machine type, or "" if no label gives it."""
    return next((labels[key] for key in _INSTANCE_TYPE if key in labels), "")
