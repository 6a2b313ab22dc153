"""Finds the autoscaler that will remove an emptied node, to know how long to keep it closed.

cluster-autoscaler removes a node only after ten minutes without a pod, so the node must stay closed
for longer. Karpenter sees no room on a closed node and buys another, so its nodes are opened.
"""

import logging
from contextlib import suppress
from datetime import timedelta
from functools import cached_property

from fleetpack.cluster.client import Cluster
from fleetpack.cluster.errors import ForbiddenError
from fleetpack.cluster.records import get_config_map
from fleetpack.drains import waits
from fleetpack.model.names import AUTOSCALER_STATUS
from fleetpack.model.pods import Pod
from fleetpack.model.resources import PODS
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot

log = logging.getLogger(__name__)

_CLUSTER_AUTOSCALER = "cluster-autoscaler"
_KARPENTER_LABEL = "karpenter.sh/nodepool"
_APP_LABELS = ("app.kubernetes.io/name", "app", "k8s-app")


class Autoscalers:
    """What one pass knows of the cluster's autoscalers."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def hold_for(self, name: str, rules: PoolRules, snapshot: Snapshot) -> timedelta:
        """Return how long the emptied node `name` stays closed. The policy's own value wins."""
        if rules.hold_drained is not None:
            return rules.hold_drained
        node = snapshot.nodes_by_name.get(name)
        if node is None or _KARPENTER_LABEL in node.metadata.labels:
            return timedelta(0)
        found = _runs_its_pod(snapshot) or self._reports_status
        return waits.CLUSTER_AUTOSCALER_HOLD if found else timedelta(0)

    @cached_property
    def _reports_status(self) -> bool:
        """Return whether cluster-autoscaler's status ConfigMap exists.

        The ConfigMap is looked for because a managed control plane hides the autoscaler's pod.
        """
        try:
            return get_config_map(self._cluster, "kube-system", AUTOSCALER_STATUS) is not None
        except ForbiddenError as error:
            log.warning("%s; emptied nodes are not held closed for cluster-autoscaler", error)
            return False


def autoscaled_nodes(snapshot: Snapshot, cluster: Cluster | None) -> set[str]:
    """Return the nodes of an autoscaler: Karpenter's, or all if cluster-autoscaler runs."""
    found = _runs_its_pod(snapshot)
    with suppress(ForbiddenError):
        if cluster and not found:
            found = get_config_map(cluster, "kube-system", AUTOSCALER_STATUS) is not None
    return {n.name for n in snapshot.nodes if found or _KARPENTER_LABEL in n.metadata.labels}


def _runs_its_pod(snapshot: Snapshot) -> bool:
    return bool(snapshot.grouped(PODS, _autoscaler_in, _CLUSTER_AUTOSCALER))


def _autoscaler_in(pod: Pod) -> tuple[str, ...]:
    names = (pod.metadata.labels.get(key, "") for key in _APP_LABELS)
    runs = not pod.finished and any(name.endswith(_CLUSTER_AUTOSCALER) for name in names)
    return (_CLUSTER_AUTOSCALER,) if runs else ()
