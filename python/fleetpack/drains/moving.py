"""Makes the writes that move a pod: the anchor, the detach, the eviction and the put-back.

The intent is journalled first. A detach or an eviction is sent only once, so that a second try is a
new step, judged on the cluster as it is by then.
"""

import logging
import threading
from collections.abc import Callable, Iterable
from functools import partial

from msgspec.structs import replace

from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.errors import (
    AdmissionError,
    BudgetRefusalError,
    ClusterError,
    ConflictError,
    ForbiddenError,
    NotFoundError,
    OverlappingBudgetsError,
    UnauthorizedError,
    UnavailableError,
)
from fleetpack.cluster.history import active_pause
from fleetpack.cluster.lease import Lease
from fleetpack.cluster.mirror import Mirror
from fleetpack.drains import surge, waits
from fleetpack.drains.actions import TAINT_REMOVED, Detach, End, Evict, PutBack, Wait
from fleetpack.drains.anchors import Anchors
from fleetpack.drains.autoscalers import Autoscalers
from fleetpack.drains.journal import owner_of
from fleetpack.drains.store import JournalStore
from fleetpack.gpus.signs import is_reservation
from fleetpack.model.journal import Ending, Journal, TrackedMove
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.resources import PODS
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.recovery import came_after, finished, original
from fleetpack.support import clock
from fleetpack.workloads.kinds import workload_of

log = logging.getLogger(__name__)

_PodMetadata = dict[str, tuple[dict[str, str], ...]]


class Mover:
    """Moves pods for one run of the queue."""

    def __init__(
        self,
        cluster: Cluster,
        lease: Lease,
        mirror: Mirror,
        store: JournalStore,
        stop: threading.Event,
    ) -> None:
        self._cluster = cluster
        self._lease = lease
        self._mirror = mirror
        self._store = store
        self._stop = stop
        self.anchors = Anchors(cluster, store.marks.instance)
        self.autoscalers = Autoscalers(cluster)
        self.can_steer = True
        self.errors: dict[str, str] = {}  # by pod
        self.admitted: set[str] = set()  # the drains whose nodes this pass has listed afresh

    def paused(self) -> Ending | None:
        """Read the pause from the API server, and return the ending that it calls for, if any."""
        pause = active_pause(self._cluster, self._store.marks.instance)
        return Ending("released", Reason.PAUSED, str(pause), halts=True) if pause else None

    def move(self, journal: Journal, action: Detach | Evict, judged: Snapshot) -> Wait | End | None:
        """Detach or evict a pod. Return None if that worked, or else what the drain does instead.

        `judged` is the snapshot on which the step decided. If the node's pods or the workload's
        Ready replicas have changed since, nothing is sent.
        """
        move, judged_pods = action.move, _pod_metadata(judged.pods_on(journal.node))
        pod = original(move, judged)
        assert pod is not None
        serving = workload_of(judged, pod).ready_uids
        if journal.id not in self.admitted:
            # A watch may lag, so ask the API server what is on the node now that it is closed.
            on_node = f"spec.nodeName={journal.node}"
            listed = self._cluster.list(Target(PODS), Pod, fieldSelector=on_node).items
            if _pod_metadata(listed) != judged_pods:
                return _unsettled(journal)
            self.admitted.add(journal.id)
        steers = move.plan.steered and not pod.is_detached
        if steers and move.plan.to and not self.anchors.create(pod, move.plan.to):
            self.can_steer = False
            return Wait("checking the landing without an anchor", seconds=0.01)

        if isinstance(action, Evict):
            move = replace(move, pods_version=self._mirror.version(PODS))
        intent = journal.with_move(move)
        if not self._store.save(intent):
            return End(TAINT_REMOVED)
        if paused := self.paused():
            return End(paused)
        self._lease.confirm()
        if self._stop.is_set():
            return Wait("stopping")
        # Those requests may have been retried for a long time.
        latest = self._mirror.snapshot()
        if _pod_metadata(latest.pods_on(journal.node)) != judged_pods:
            return _unsettled(journal)
        if serving - workload_of(latest, pod).ready_uids:
            message = f"{pod.workload} has just lost a Ready replica."
            return Wait(message, Reason.WORKLOAD_DEGRADED, seconds=waits.WATCH_CATCHES_UP)
        try:
            moved = self._detach(move, pod) if isinstance(action, Detach) else self._evict(move)
        except UnavailableError as error:  # it may have taken effect, so the intent stands
            self._store.put(intent)
            seconds = min(error.retry_after or 1, waits.LONGEST_RETRY)
            return Wait(str(error), Reason.CLUSTER_UNAVAILABLE, seconds=seconds)
        except ClusterError as error:
            self._store.save(journal)
            return self._refused(journal, action, error)
        self._store.put(replace(journal.with_move(moved), stalled_since=None))
        self._store.flush()
        return None

    def put_back(self, journal: Journal, action: PutBack, snapshot: Snapshot) -> None:
        """Undo a surge: give its pod back to the ReplicaSet, and note that in the journal."""
        if pod := original(action.move, snapshot):
            [begun] = (move for move in journal.moves if move.plan.uid == pod.metadata.uid)
            self._put_back(pod, partial(came_after, begun))
        self._store.put(journal.with_move(action.move))

    def put_back_orphans(self, snapshot: Snapshot) -> bool:
        """Undo the surges that no journal knows. Return whether any pod was changed."""
        journals, instance = self._store.journals.values(), self._store.marks.instance
        moving = {move.plan.uid for j in journals for move in j.moves if move.in_flight}
        undone = self._unmark_survivors(snapshot)
        for pod in list(surge.detached_pods(snapshot)):
            node = snapshot.nodes_by_name.get(pod.spec.node_name)
            another_instances = node and owner_of(node) not in (None, instance)
            if not (pod.metadata.uid in moving or another_instances):
                log.warning("%s: giving it back to its ReplicaSet: no drain is moving it", pod.key)
                undone |= self._put_back(pod)
        return undone

    def _unmark_survivors(self, snapshot: Snapshot) -> bool:
        """Take our deletion cost off the replacements that no ReplicaSet is about to delete."""
        kept = surge.kept_replacements(snapshot)
        try:
            for pod in kept:
                surge.unmark(self._cluster, pod)
        except (ForbiddenError, AdmissionError) as error:
            log.warning("%s", error)
        return bool(kept)

    def _put_back(self, pod: Pod, is_replacement: Callable[[Pod], bool] | None = None) -> bool:
        """Put a pod back, and return whether that worked.

        A refusal fails the pass, but stops none of its other work. Each later pass tries again.
        """
        try:
            restored = surge.put_back(self._cluster, pod, is_replacement)
        except (UnavailableError, ConflictError):
            raise
        except ClusterError as error:
            self.errors[pod.key] = f"{pod.key} stays detached from its ReplicaSet: {error}"
            return False
        if restored:
            self._mirror.note(PODS, restored)
        return restored is not None

    def _detach(self, move: TrackedMove, pod: Pod) -> TrackedMove:
        self._mirror.note(PODS, surge.detach(self._cluster.without_retries(), pod))
        return replace(move, state="detached")

    def _evict(self, move: TrackedMove) -> TrackedMove:
        namespace, _, name = move.plan.pod.partition("/")
        self._cluster.without_retries().evict(namespace, name, move.plan.uid)
        return replace(move, state="evicted", evicted=True, since=clock.now())

    def _refused(
        self, journal: Journal, action: Detach | Evict, error: ClusterError
    ) -> Wait | End | None:
        """Turn the API server's refusal of a move into a wait or an ending."""
        move = action.move
        if isinstance(error, NotFoundError | ConflictError):  # as the watch is about to show
            message = f"{move.plan.pod} keeps changing."
            return Wait(message, Reason.NODE_UNSETTLED, seconds=waits.RETRY)
        if isinstance(error, BudgetRefusalError):
            causes = " ".join(str(cause.get("message", "")) for cause in error.causes)
            message = f"A PodDisruptionBudget refuses the eviction of {move.plan.pod}. {causes}"
            waited = clock.now() - (journal.stalled_since or clock.now())
            seconds = min(1 + waited.total_seconds() / 4, waits.LONGEST_RETRY)
            return Wait(message.strip(), Reason.DISRUPTION_BUDGET, seconds=seconds)
        denied = isinstance(error, AdmissionError)
        lacks_right = isinstance(error, ForbiddenError) and " resource " in str(error)
        if (lacks_right and not denied) or isinstance(error, UnauthorizedError):
            raise error
        if move.awaits == "nothing":  # a static pod, which would not have left anyway
            self._store.put(journal.with_move(finished(move)))
            return None
        reason: str = Reason.EVICTION_REFUSED
        if isinstance(action, Detach):
            reason = Reason.SURGE_REFUSED
        elif isinstance(error, OverlappingBudgetsError):
            reason = Reason.DISRUPTION_BUDGET
        return End(Ending("released", reason, str(error), set_aside=True))


def _unsettled(journal: Journal) -> Wait:
    return Wait(
        f"The pods on {journal.node} keep changing.",
        Reason.NODE_UNSETTLED,
        seconds=waits.WATCH_CATCHES_UP,
    )


def _pod_metadata(pods: Iterable[Pod]) -> _PodMetadata:
    """Return the labels and annotations of a node's running pods, by uid.

    Comparing two of these tells whether a pod has come, gone or opted out. Anchors, reservations
    and terminating pods are left out, since a drain changes those all the time.
    """
    return {
        pod.metadata.uid: (pod.metadata.annotations, pod.metadata.labels)
        for pod in pods
        if not (pod.finished or pod.terminating or pod.is_anchor or is_reservation(pod))
    }
