"""Reads what `status` shows, and lets `resume` excuse the failed replacements among that."""

from msgspec.structs import replace

from fleetpack.cluster.capture import capture
from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.history import load_history, load_pause, update_history
from fleetpack.cluster.lease import read_lease
from fleetpack.drains.journal import read_journals
from fleetpack.model.history import History
from fleetpack.model.nodes import Node
from fleetpack.model.outcome import ClusterStatus
from fleetpack.model.resources import NODES
from fleetpack.planning.needs import needs
from fleetpack.rules.recovery import stranded, unrecovered_moves
from fleetpack.support.times import now


def read_cluster_status(cluster: Cluster, namespace: str) -> ClusterStatus:
    """Read the last pass, the pause and the drains from the cluster, for `status` to show."""
    time, lease = now(), read_lease(cluster, namespace)
    history, pause = load_history(cluster, namespace), load_pause(cluster, namespace)
    nodes = cluster.list(Target(NODES), Node).items
    journals = [*history.journals, *read_journals(nodes, namespace)]
    return ClusterStatus(
        time=time,
        namespace=namespace,
        last_pass=lease.last_pass if lease else None,
        running=lease.holder if lease else None,
        pause=pause if pause and pause.active(time) else None,
        draining=tuple(node.name for node in nodes if node.draining_taint),
        drained=tuple(node.name for node in nodes if node.drained_taint),
        set_aside={node: aside for node, aside in history.set_aside.items() if aside.until > time},
        unpublished=tuple(drain for drain in history.unpublished if drain.result != "in-progress"),
        # The cluster's pods are listed only while the history follows some replacement.
        stranded=tuple(stranded(capture(cluster, needs(), namespace)) if history.journals else ()),
        waits={j.node: j.waiting for j in journals if j.waiting and not j.ending},
    )


def excuse_failed_replacements(cluster: Cluster, namespace: str) -> list[str]:
    """Let drains go on beside the replacements that have failed, and return their workloads."""
    if not load_history(cluster, namespace).journals:
        return []
    moves = unrecovered_moves(capture(cluster, needs(), namespace))
    failed = {move.plan.uid: move.plan.workload for _, move in moves if not move.awaits_node}

    def excuse(history: History) -> History:
        return replace(history, excused=tuple(sorted({*history.excused, *failed})))

    update_history(cluster, namespace, excuse)
    return sorted(set(failed.values()))
