"""Finds the features that a pod needs its node's kubelet to declare.

From Kubernetes 1.35, a node lists features in `status.declaredFeatures`. The scheduler works out
from a pod's spec which of them the pod needs, and keeps the pod off nodes without them.
"""

from fleetpack.model.pods import PodSpec


def needed_features(spec: PodSpec) -> list[str]:
    """Return the names of the declared features that a pod with this spec needs."""
    features = []
    if spec.host_network and not spec.host_users:
        features.append("UserNamespacesHostNetworkSupport")
    for container in (*spec.init_containers, *spec.containers):
        for rule in container.restart_policy_rules:
            if rule.action == "RestartAllContainers":
                features.append("RestartAllContainersOnContainerExits")
    return features
