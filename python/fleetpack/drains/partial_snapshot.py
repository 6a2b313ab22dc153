"""Reads only the objects that some drains concern, for a pass that has no whole snapshot."""

from collections.abc import Sequence

from fleetpack.cluster.capture import capture
from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.history import load_history
from fleetpack.model.history import History
from fleetpack.model.journal import Journal
from fleetpack.model.names import ANCHOR_LABEL, DETACHED_LABELS
from fleetpack.model.nodes import Node
from fleetpack.model.pods import Pod
from fleetpack.model.resources import NODES, PODS
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.needs import needs
from fleetpack.support.times import now
from fleetpack.workloads.kinds import OWNER_RESOURCES


def capture_drains(
    cluster: Cluster, namespace: str, journals: Sequence[Journal], *, whole: bool
) -> Snapshot:
    """Read the drains' nodes with their pods, and the moved pods with their fellows and owners.

    `whole` adds the history's copies of journals, and any anchors and detached pods that are left.
    """
    history = load_history(cluster, namespace) if whole else History()
    journals = [*journals, *history.journals]
    keys = [move.plan.pod for journal in journals for move in journal.moves]
    keys += (arrival.pod for journal in journals for arrival in journal.arrivals)
    lists = [(key.partition("/")[0], "", "") for key in keys]
    lists += [("", "", f"spec.nodeName={j.node}") for j in journals if j.ending is None]
    lists += [(namespace, ANCHOR_LABEL, "")] * whole
    lists += [("", label, "") for label in DETACHED_LABELS.values()] * whole
    pods: dict[str, Pod] = {}
    for within, label, field in dict.fromkeys(lists):
        target = Target(PODS, namespace=within)
        found = cluster.list(target, Pod, labelSelector=label, fieldSelector=field)
        pods |= {pod.metadata.uid: pod for pod in found.items}
    names = {journal.node for journal in journals}
    names.update(pod.spec.node_name for pod in pods.values() if pod.is_detached)
    nodes = [node for name in sorted(names) if (node := cluster.get(Target(NODES, name), Node))]
    owners = [need for need in needs() if need.resource in OWNER_RESOURCES]
    items = capture(cluster, owners, None).items if keys else {}
    return Snapshot(
        time=now(),
        items={**items, PODS.key: list(pods.values()), NODES.key: nodes},
        history=history,
    )
