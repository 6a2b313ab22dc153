"""Tells people what drains do, through Events, log lines and a terminal's progress bar."""

import logging
import math
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from fleetpack.cluster.client import Cluster
from fleetpack.cluster.events import About, Events
from fleetpack.kinds.policy import GpuConsolidationPolicy
from fleetpack.model.consolidations import Move
from fleetpack.model.journal import Ending, Journal
from fleetpack.model.resources import NODES, PODS, Resource
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.goals import GOALS
from fleetpack.support.wording import counted
from fleetpack.workloads.kinds import workload_named

log = logging.getLogger(__name__)

_REASONS = {"drained": "Drained", "vetoed": "DrainVetoed", "released": "DrainReleased"}


class Announcer:
    """Announces when a drain starts, moves a pod and ends, and keeps counts for the metrics."""

    def __init__(self, cluster: Cluster) -> None:
        self._events = Events(cluster)
        # For the metrics: by policy, and "evictions", "gpus" (freed), "downtime" or a result.
        self.tally: Counter[tuple[str, str]] = Counter()
        self.ended_ids: set[str] = set()
        self.snapshot: Snapshot | None = None  # from before the moves, to find pods' owners in

    def started(self, journal: Journal) -> None:
        """Announce that a drain has begun, with the number of pods that it moves."""
        pods = counted(len(journal.moves), "pod")
        text = f"Draining {journal.node} ({pods}, {counted(journal.gpus, 'GPU')})."
        if journal.partial:
            text = f"Moving {pods} off {journal.node} ({journal.goal})."
        self._tell(journal, "DrainStarted", text)

    def progressed(self, before: Journal, journal: Journal) -> None:
        """Announce the detaches and evictions by which `journal` is ahead of `before`."""
        for earlier, move in zip(before.moves, journal.moves, strict=True):
            if move.evicted and not earlier.evicted:
                self._evicted(journal, move.plan)
            if move.state == "detached" and earlier.state in ("planned", "detaching"):
                log.info("%s: starting a replacement for %s first", journal.node, move.plan.pod)
            if (more := math.ceil(move.downtime_seconds) - math.ceil(earlier.downtime_seconds)) > 0:
                self.tally[journal.policy, "downtime"] += more

    def ended(self, journal: Journal, ending: Ending) -> None:
        """Announce how a drain ended, and count its result and the GPUs that it freed."""
        self.ended_ids.add(journal.id)
        self.tally[journal.policy, ending.result] += 1
        freed = ending.result == "drained" and GOALS[journal.goal].afterwards == "held"
        self.tally[journal.policy, "gpus"] += journal.gpus if freed else 0
        text = f"Moved the planned pods off {journal.node}."
        if ending.result != "drained":
            verb = "Did not drain" if ending.result == "vetoed" else "Released"
            text = f"{verb} {journal.node} ({ending.reason}): {ending.message}"
        elif not journal.partial:
            text = f"Emptied {journal.node}."
        self._tell(journal, _REASONS[ending.result], text, warning=ending.result == "released")

    def failed(self, journal: Journal, failure: Ending) -> None:
        """Announce a drain's failure as a warning, without counting an ending."""
        self._tell(journal, failure.reason, failure.message, warning=True)

    def postponed(self, journal: Journal, ending: Ending) -> None:
        """Log that a drain is left to a later pass. No Event is written."""
        log.debug("%s: left to a later pass (%s): %s", journal.node, ending.reason, ending.message)

    def _evicted(self, journal: Journal, move: Move) -> None:
        self.tally[journal.policy, "evictions"] += 1
        where = f"; expected on {move.predicted}" if move.predicted else ""
        if move.method == "surge":
            where = "; its replacement is Ready"
        log.info("%s: evicted %s%s", journal.node, move.pod, where)
        namespace, _, name = move.pod.partition("/")
        purpose = GOALS[journal.goal].purpose
        message = f"Evicted to {purpose} the node {journal.node}{where}. {_origin(journal)}"
        self._events.post(About(PODS, name, move.uid, namespace), "Consolidated", message)
        # The pod's Event is hard to find once the pod is gone, so its workload gets one too.
        if self.snapshot and (workload := _about_workload(self.snapshot, move.workload)):
            text = _moved(journal, move)
            self._events.post(workload, "PodMoved", text, warning=move.causes_downtime)

    def _tell(self, journal: Journal, reason: str, text: str, *, warning: bool = False) -> None:
        log.log(logging.WARNING if warning else logging.INFO, "%s: %s", journal.policy, text)
        node = About(NODES, journal.node, journal.node_uid)
        policy = About(GpuConsolidationPolicy.resource, journal.policy, journal.policy_uid)
        for about in (node, policy):
            self._events.post(about, reason, f"{_origin(journal)} {text}", warning=warning)


def _about_workload(snapshot: Snapshot, key: str) -> About | None:
    """Return the object that a workload's team looks at, or None for a pod without an owner.

    `kubectl describe` shows only the Events that name the object's uid.
    """
    workload = workload_named(snapshot, key)
    namespace, kind, name = workload.ref
    for pod in snapshot.pods_of(key):
        if (owner := pod.metadata.controller) and (owner.kind, owner.name) == (kind, name):
            group, _, version = owner.api_version.rpartition("/")
            return About(Resource(group, version, kind, ""), name, owner.uid, namespace)
    uid = workload.metadata.uid if workload.metadata else ""
    return About(workload.resource, name, uid, namespace) if workload.resource else None


def _moved(journal: Journal, move: Move) -> str:
    """Tell a workload's team why its pod was moved, how, and by which commit."""
    how = "It was evicted first, and is then replaced"
    if move.method == "surge":
        how = "Its replacement started first, and was Ready before the pod was evicted (surge)"
    elif move.causes_downtime:
        how = "It was the only replica, so the service is down until its replacement is Ready"
    why = f"to {GOALS[journal.goal].purpose} the node {journal.node}"
    return f"fleetpack moved the pod {move.pod} {why}. {how}. {_origin(journal)}"


def _origin(journal: Journal) -> str:
    return f"Policy {journal.policy}, commit {journal.commit[:12]}."


@contextmanager
def progress_bar() -> Iterator[Callable[[Collection[Journal]], None]]:
    """Yield a function that draws the journals' progress, if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda journals: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        progress.BarColumn(20),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", style="dim", markup=False),
    )
    console = Console(file=sys.stderr)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task, done = bar.add_task(""), dict[str, bool]()

        def show(journals: Collection[Journal]) -> None:
            done.update(dict.fromkeys(done, True))  # a journal that is settled has left the list
            done.update((m.plan.uid, m.state == "done") for j in journals for m in j.moves)
            waits = (f"Draining {j.node}: {j.waiting}" for j in journals if j.begun and j.waiting)
            description = next(waits, "")
            bar.update(task, description=description, completed=sum(done.values()), total=len(done))

        yield show
