"""Takes everything of fleetpack's off nodes and pods. It reads no Git, and installs nothing.

Drains are ended as a pause ends them, so that their outcomes reach the history and no surge is
undone at a bad moment. But this is also the emergency exit: if that fails, the marks go anyway.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial

from fleetpack.cluster.capture import capture
from fleetpack.cluster.client import Cluster
from fleetpack.cluster.errors import ConflictError, UnavailableError
from fleetpack.cluster.history import active_pause, set_pause
from fleetpack.cluster.lease import Lease, LeaseHeldError, read_lease
from fleetpack.drains import deletion_costs, placeholders, surge, waits
from fleetpack.drains.anchors import Anchors
from fleetpack.drains.drainer import Drainer
from fleetpack.drains.journal import owner_of
from fleetpack.drains.marks import Marks, is_marked
from fleetpack.drains.settings import DrainSettings
from fleetpack.model import resources
from fleetpack.model.history import Pause
from fleetpack.model.nodes import Node
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.snapshot import Need, Snapshot
from fleetpack.rules.deletion_costs import has_our_cost
from fleetpack.support import clock
from fleetpack.support.errors import FleetpackError
from fleetpack.support.times import now

log = logging.getLogger(__name__)

_JOBS = (resources.CRON_JOBS, resources.DEPLOYMENTS)
_NEEDS = (
    Need(resources.NODES),
    Need(resources.PODS),
    *(Need(kind, optional=True) for kind in _JOBS),
)
_UNDER_WAY = ("draining", "ended")


@dataclass(frozen=True)
class CleanedUp:
    """What `clean_up` did, and what it had to leave."""

    removed: list[str]  # each in a few words, such as "the taint and journal of node gpu-1"
    remaining: list[str]
    paused: bool  # whether a job is left that would drain again, were it not paused
    other_instances: set[str]  # the namespaces of other fleetpacks, whose marks were left alone


def clean_up(cluster: Cluster, namespace: str, by: str) -> CleanedUp:
    """Remove what the fleetpack in `namespace` has put on nodes and pods, and say what remains.

    A job that could run again is paused first, in the name of `by`. A running pass keeps its Lease
    and releases its own drains on seeing the pause, and is waited for.
    """
    snapshot = capture(cluster, _NEEDS, None)
    found, paused = _leftovers(snapshot, namespace), _pause_job(cluster, snapshot, namespace, by)
    remaining, deadline = found, clock.now() + waits.CLEANUP
    try:
        while remaining and clock.now() < deadline:
            failure = _remove_what_can_go(cluster, namespace)
            snapshot = capture(cluster, _NEEDS, None)
            if remaining := _leftovers(snapshot, namespace):
                if failure:
                    raise failure
                time.sleep(waits.RETRY)
    except FleetpackError as error:
        log.error("%s", error)
    owners = {owner_of(node) for node in snapshot.nodes}
    others = {owner for owner in owners if owner and owner != namespace}
    return CleanedUp([item for item in found if item not in remaining], remaining, paused, others)


def _pause_job(cluster: Cluster, snapshot: Snapshot, namespace: str, by: str) -> bool:
    """Pause the job if one is installed or running, and return whether it is."""
    lease = read_lease(cluster, namespace)
    installed = any(snapshot.within(kind, namespace) for kind in _JOBS)  # under any name
    if not (installed or (lease and lease.holder)):
        return False
    pause = active_pause(cluster, namespace)
    if pause is None or pause.until:
        set_pause(cluster, namespace, Pause(by=by, reason="fleetpack cleanup", since=now()))
    return True


def _remove_what_can_go(cluster: Cluster, namespace: str) -> FleetpackError | None:
    """Make one round of removals. Returns a refusal that another round would meet again."""
    with ExitStack() as stack:
        try:
            ended = _end_drains(cluster, namespace, stack)
        except LeaseHeldError:
            snapshot, marks = capture(cluster, _NEEDS, None), Marks(cluster, namespace)
            for node in _our_nodes(snapshot, namespace):
                marks.erase(node.name, spared=_UNDER_WAY)
            for pod in filter(has_our_cost, snapshot.pods):
                with suppress(ConflictError):
                    deletion_costs.remove(cluster, pod)
            return None
        return _remove_marks(cluster, namespace, surges_too=not ended)


def _end_drains(cluster: Cluster, namespace: str, stack: ExitStack) -> bool:
    """Take the Lease until `stack` closes, and end the drains. Returns whether that worked."""
    try:
        if read_lease(cluster, namespace) is None:  # then no pass runs, and its records are gone
            return False
        lease = stack.enter_context(Lease(cluster, namespace))
        guarded = cluster.guarded(lease.check)
        drainer = Drainer(guarded, namespace, lease, DrainSettings(), threading.Event())
        drainer.abandon(Reason.CLEANED_UP, "Someone ran `fleetpack cleanup`.")
    except LeaseHeldError:
        raise
    except FleetpackError as error:
        log.warning("%s; the marks are removed without a record of their drains", error)
        return False
    return not drainer.errors


def _remove_marks(cluster: Cluster, namespace: str, *, surges_too: bool) -> FleetpackError | None:
    """Remove each mark on its own, so that a refusal for one object spares no other."""
    snapshot, marks = capture(cluster, _NEEDS, None), Marks(cluster, namespace)
    removals: list[Callable[[], object]] = [
        partial(Anchors(cluster, namespace).remove_unneeded, snapshot)
    ]
    removals += (partial(marks.erase, node.name) for node in _our_nodes(snapshot, namespace))
    if surges_too:
        detached = _ours(surge.detached_pods(snapshot), snapshot, namespace)
        removals += (partial(surge.put_back, cluster, pod) for pod in detached)
    removals += (partial(surge.unmark, cluster, pod) for pod in surge.kept_replacements(snapshot))
    costly = filter(has_our_cost, snapshot.pods)
    removals += (partial(deletion_costs.remove, cluster, pod) for pod in costly)
    waiting = placeholders.placeholders_in(snapshot, namespace)
    removals += (partial(placeholders.remove, cluster, pod) for pod in waiting)
    failure = None
    for remove in removals:
        try:
            remove()
        except FleetpackError as error:
            failure = error
    return None if isinstance(failure, UnavailableError | ConflictError) else failure


def _leftovers(snapshot: Snapshot, namespace: str) -> list[str]:
    """Name each thing of ours that is on a node or a pod."""
    anchors = [pod for pod in snapshot.within(resources.PODS, namespace) if pod.is_anchor]
    detached = _ours(surge.detached_pods(snapshot), snapshot, namespace)
    costly = [*surge.marked_replacements(snapshot), *filter(has_our_cost, snapshot.pods)]
    return [
        *(f"the taint and journal of node {n.name}" for n in _our_nodes(snapshot, namespace)),
        *(f"the surge of pod {pod.key}" for pod in detached),
        *(f"the anchor pod {pod.key}" for pod in anchors if not pod.terminating),
        *(
            f"the placeholder pod {pod.key}"
            for pod in placeholders.placeholders_in(snapshot, namespace)
        ),
        *(f"the deletion cost of pod {pod.key}" for pod in costly),
    ]


def _our_nodes(snapshot: Snapshot, namespace: str) -> list[Node]:
    return [n for n in snapshot.nodes if is_marked(n) and owner_of(n) in (None, namespace)]


def _ours(pods: Iterable[Pod], snapshot: Snapshot, namespace: str) -> list[Pod]:
    """Return the pods, without those on the nodes that another fleetpack is draining."""
    foreign = {node.name for node in snapshot.nodes if owner_of(node) not in (None, namespace)}
    return [pod for pod in pods if pod.spec.node_name not in foreign]
