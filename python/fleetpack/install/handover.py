"""What must happen to drains when the job gains or loses permissions."""

import threading
from collections.abc import Iterator
from datetime import timedelta

from msgspec.structs import replace

from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.history import update_history
from fleetpack.cluster.lease import Lease, LeaseLostError
from fleetpack.drains.drainer import Drainer
from fleetpack.drains.journal import owner_of
from fleetpack.drains.marks import PHASE_LABEL, Marks
from fleetpack.drains.settings import DrainSettings
from fleetpack.install.installation import Installation
from fleetpack.model.history import History
from fleetpack.model.names import ANCHOR_LABEL, DETACHED_LABELS
from fleetpack.model.nodes import Node
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.resources import NODES, PODS
from fleetpack.support.errors import FleetpackError
from fleetpack.support.wording import listed


class _WithoutLease(Lease):
    """The job may well hold the Lease, but has just lost the permissions that it guards."""

    def check(self) -> None:
        pass

    def confirm(self) -> None:
        raise LeaseLostError("`install` evicts nothing")


def require_no_drain(cluster: Cluster, namespace: str) -> None:
    """A drain needs all of its permissions to undo what it has done."""
    if busy := _draining(cluster, namespace):
        raise FleetpackError(
            f"cannot take permissions away while draining {listed(busy)}: run `fleetpack pause`, "
            "and try again once `fleetpack status` shows no drain"
        )


def undo_moves(cluster: Cluster, namespace: str, *, drains_too: bool) -> Iterator[str]:
    """Puts back detached pods and removes anchors, which the job may no longer do."""
    before = _leftovers(cluster, namespace)
    if not (before or (drains_too and _draining(cluster, namespace))):
        return
    settings = DrainSettings(evict=False, pass_budget=timedelta(0))
    lease = _WithoutLease(cluster, namespace)
    drainer = Drainer(cluster, namespace, lease, settings, threading.Event())
    drainer.abandon(Reason.EVICTIONS_DISABLED, "`fleetpack install` took permissions away.")
    after = _leftovers(cluster, namespace)
    for key, pod in before.items():
        if key not in after:
            yield f"Pod/{key} {'deleted' if pod.is_anchor else 'is no longer detached'}"


def remove_taints(cluster: Cluster, namespace: str) -> Iterator[str]:
    for node in _marked_nodes(cluster, namespace):
        if Marks(cluster, namespace).clear(node.name):
            yield f"Node/{node.name} no longer has fleetpack's taint"


def note_granted(cluster: Cluster, installation: Installation) -> None:
    """So that `plan` counts on a new power at once, and not only after the next pass."""

    def granted(history: History) -> History:
        denied = tuple(power for power in history.denied if power not in installation.powers)
        return replace(history, denied=denied)

    update_history(cluster, installation.namespace, granted)


def _marked_nodes(cluster: Cluster, namespace: str) -> list[Node]:
    nodes = cluster.list(Target(NODES), Node, labelSelector=PHASE_LABEL).items
    return [node for node in nodes if owner_of(node) == namespace]


def _draining(cluster: Cluster, namespace: str) -> list[str]:
    ours = _marked_nodes(cluster, namespace)
    return [n.name for n in ours if n.metadata.labels[PHASE_LABEL] in ("draining", "ended")]


def _leftovers(cluster: Cluster, namespace: str) -> dict[str, Pod]:
    lists = [(namespace, ANCHOR_LABEL), *(("", label) for label in DETACHED_LABELS.values())]
    return {
        pod.key: pod
        for scope, label in lists
        for pod in cluster.list(Target(PODS, namespace=scope), Pod, labelSelector=label).items
        if not pod.terminating
    }
