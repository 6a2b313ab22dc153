"""Runs a pass's drains: recovers interrupted ones, tidies the taints, and carries out the plan."""

import dataclasses
import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from fleetpack.cluster.client import Cluster
from fleetpack.cluster.history import active_pause
from fleetpack.cluster.lease import Lease
from fleetpack.cluster.mirror import Mirror
from fleetpack.drains.announcer import Announcer
from fleetpack.drains.budget import PassBudget
from fleetpack.drains.closed_nodes import ClosedNodes
from fleetpack.drains.history import LOST, close_lost
from fleetpack.drains.journal import planned_journals, read_journals
from fleetpack.drains.marks import Marks
from fleetpack.drains.moving import Mover
from fleetpack.drains.partial_snapshot import capture_drains
from fleetpack.drains.queue import Queue
from fleetpack.drains.replanning import Replanning
from fleetpack.drains.settings import DrainSettings, Instructions
from fleetpack.drains.store import JournalStore
from fleetpack.kinds.policy import GpuConsolidationPolicy
from fleetpack.model.consolidations import Consolidation
from fleetpack.model.history import History
from fleetpack.model.journal import Ending, Journal
from fleetpack.model.reasons import Reason
from fleetpack.model.resources import NODES
from fleetpack.model.snapshot import Need, Snapshot
from fleetpack.planning.needs import needs
from fleetpack.planning.planner import PassPlan
from fleetpack.support import clock

log = logging.getLogger(__name__)

_NO_EVICT = Ending("released", Reason.EVICTIONS_DISABLED, "fleetpack runs with --no-evict.")


class Drainer:
    """The drains of one pass. A pass calls `recover`, and then either `run` or `abandon`.

    `cluster` must check the Lease before each write.
    """

    def __init__(
        self,
        cluster: Cluster,
        namespace: str,
        lease: Lease,
        settings: DrainSettings,
        stop: threading.Event,
    ) -> None:
        self._cluster, self._namespace, self._lease = cluster, namespace, lease
        self._settings, self._stop = settings, stop
        self._marks = Marks(cluster, namespace)
        self._closed_nodes = ClosedNodes(self._marks)
        announcer = self._announcer = Announcer(cluster)
        self._store = JournalStore(cluster, self._marks, announcer)
        self._deadline: datetime | None = None
        self.tally = announcer.tally
        self.ended_ids = announcer.ended_ids  # of the drains that this pass has ended
        self.errors: dict[str, str] = {}  # by pod: faults that fail the pass but stop nothing
        self.overtaken = False  # whether the last `run` was cut short by a new commit

    def recover(self) -> None:
        """Do what needs no policy, before Git is read.

        That is to record the drains that have ended, open the nodes whose hold is over, and release
        every drain under a pause or `--no-evict`. If nothing is unfinished, it costs one request.
        """
        journals, objection = self._closed_nodes.unfinished(), None
        if any(journal.phase == "draining" for journal in journals):
            if not self._settings.evict:
                objection = _NO_EVICT
            elif pause := active_pause(self._cluster, self._namespace):
                objection = Ending("released", Reason.PAUSED, str(pause))
        if objection:
            self.abandon(objection.reason, objection.message)
        elif ended := [journal for journal in journals if journal.phase == "ended"]:
            self._wind_up(ended)  # the plan must know what they did
        else:
            self._closed_nodes.open_due(journals, clock.now())

    def abandon(self, reason: str, message: str) -> None:
        """Release every drain and undo its surges. This needs neither Git nor a snapshot."""
        store, known = self._store, self._store.journals
        journals = [j for j in self._closed_nodes.unfinished() if j.phase in ("draining", "ended")]
        # What we know of a drain may be ahead of its node.
        store.open(known.get(j.id, j) if j.phase == "draining" else j for j in journals)
        objection = Ending("released", reason, message)
        draining = [journal for journal in store.journals.values() if journal.ending is None]
        for journal in draining:
            if journal.moves_in("planned", "detaching", "detached"):
                store.end(journal, objection)
        objections = {journal.id: objection for journal in draining}
        try:  # the other drains may have emptied their nodes, which only their pods can tell
            self._wind_up(list(store.journals.values()), objections, copies_too=True)
        finally:
            for journal in list(store.journals.values()):
                if journal.ending is None and journal.id in objections:
                    store.end(journal, objection)

    def run(
        self,
        pass_plan: PassPlan,
        snapshot: Snapshot,
        commit: str,
        is_current: Callable[[], bool],
        on_tainted: Callable[[Snapshot], None],
        plan_afresh: Callable[[], tuple[Snapshot, PassPlan]],
    ) -> bool:
        """Go on with the interrupted drains, start the plan's, and return whether anything changed.

        `is_current` asks whether Git still says the same, and `on_tainted` is told of new taints.
        `plan_afresh` lists the cluster and plans again, which only a pass of `--watch` asks for.

        If this raises, the caller must call `abandon`.
        """
        store, writes = self._store, self._marks.writes
        store.history, store.policies = None, pass_plan.rules
        self._deadline = self._deadline or clock.now() + self._settings.pass_budget
        on_nodes = read_journals(snapshot.nodes, self._namespace)
        stored = _with_copies([j for j in on_nodes if j.phase in ("draining", "ended")], snapshot)
        alive = {journal.node for journal in stored}
        if close_lost(snapshot.history, alive, snapshot.time) != snapshot.history:
            store.change_history(lambda history: close_lost(history, alive, snapshot.time))
        self._closed_nodes.remove_stale_taints(snapshot, pass_plan.rules)
        self._close_evacuated(pass_plan, snapshot, stored)

        starts = self._settings.evict and not self._stop.is_set()
        journals_of = partial(self._journals_of, pass_plan, commit)
        pools = pass_plan.plan.consolidations if starts else ()
        store.open(stored, [journal for pool in pools for journal in journals_of(pool, snapshot)])
        objections = dict(_objections(stored, on_nodes, pass_plan, snapshot))
        instructions = Instructions(
            policies=pass_plan.rules,
            objections=objections,
            is_current=is_current,
            on_tainted=on_tainted,
        )
        if starts and self._settings.next_pass_follows:
            replanning = Replanning(store, pass_plan.rules, plan_afresh, journals_of)
            instructions.further_drains = replanning.further_drains
        moves = any(j.ending is None and j.id not in objections for j in store.journals.values())
        undone = self._run_queue(
            snapshot, instructions, watched=needs() if moves else (), plan=pass_plan
        )
        return undone or self._marks.writes > writes or store.history is not None

    def _run_queue(
        self,
        snapshot: Snapshot,
        instructions: Instructions,
        *,
        watched: Sequence[Need] = (),
        plan: PassPlan | None = None,
        tidies_up: bool = True,
    ) -> bool:
        """Run the open journals on a snapshot whose `watched` kinds are kept fresh.

        With `tidies_up`, first undo the surges that no journal knows. Returns whether there were
        any.
        """
        store, settings = self._store, self._settings
        self._announcer.snapshot = snapshot
        deadline = self._deadline or clock.now() + settings.pass_budget
        budget = PassBudget(settings, self._stop, deadline, store, self._count_evictions)
        without_cooldowns = History(
            denied=snapshot.history.denied, excused=snapshot.history.excused
        )
        with Mirror(
            self._cluster, dataclasses.replace(snapshot, history=without_cooldowns), watched
        ) as live:
            self._marks.on_write = lambda node: live.note(NODES, node)
            view = live.snapshot()
            mover = Mover(self._cluster, self._lease, live, store, self._stop)
            undone = tidies_up and mover.put_back_orphans(view)
            queue = Queue(store, live, mover, self._lease, budget, instructions)
            queue.run()
            self.errors |= mover.errors
            self.overtaken = budget.overtaken
            mover.anchors.remove_unneeded(view)
            if plan and watched:
                self._close_evacuated(plan, view, list(store.journals.values()))
                self._closed_nodes.open_due(self._closed_nodes.unfinished(), clock.now())
        return undone

    def _count_evictions(self) -> int:
        return sum(count for (_, what), count in self.tally.items() if what == "evictions")

    def _wind_up(
        self,
        journals: Sequence[Journal],
        objections: Mapping[str, Ending] = {},
        *,
        copies_too: bool = False,
    ) -> None:
        """End and record drains that may not go on, reading only the objects that they concern.

        `copies_too` adds the drains that only the history knows, and the pods that no journal does.
        """
        try:
            snapshot = capture_drains(self._cluster, self._namespace, journals, whole=copies_too)
            journals = _with_copies(journals, snapshot)
            self._store.open(journals)
            endings = {j.id: objections.get(j.id, LOST) for j in journals if j.ending is None}
            self._run_queue(snapshot, Instructions(objections=endings), tidies_up=copies_too)
        finally:
            self._closed_nodes.open_due(self._closed_nodes.unfinished(), clock.now())

    def _close_evacuated(
        self, pass_plan: PassPlan, snapshot: Snapshot, journals: Sequence[Journal]
    ) -> None:
        """Taint the nodes that a policy evacuates, unless a pause is in force."""
        if snapshot.pause and snapshot.pause.active(snapshot.time):
            return
        policies = (pass_plan.rules[policy] for policy in sorted(pass_plan.may_evict))
        spared = {journal.node for journal in journals if journal.awaits_node}
        self._closed_nodes.close_evacuated(snapshot, policies, spared)

    def _journals_of(
        self, pass_plan: PassPlan, commit: str, pool: Consolidation, snapshot: Snapshot
    ) -> Iterator[Journal]:
        """Yield a new journal for each drain that a policy's plan starts now."""
        uids = {
            step.ref.name: step.live.metadata.uid
            for step in pass_plan.steps
            if step.live and step.ref.kind == GpuConsolidationPolicy.resource.kind
        }
        rules = pass_plan.rules[pool.policy]
        for journal in planned_journals(pool, rules, snapshot, self._namespace):
            yield replace(journal, commit=commit, policy_uid=uids.get(pool.policy, ""))


def _with_copies(journals: Sequence[Journal], snapshot: Snapshot) -> list[Journal]:
    """Add the history's copies of journals. Where a node has the journal too, that is newer."""
    by_id = {journal.id: journal for journal in (*snapshot.history.journals, *journals)}
    return list(by_id.values())


def _objections(
    stored: Sequence[Journal], on_nodes: Sequence[Journal], pass_plan: PassPlan, snapshot: Snapshot
) -> Iterator[tuple[str, Ending]]:
    """Yield the id and the ending of each interrupted drain that may not go on."""
    kept = {journal.id for journal in on_nodes}
    for journal in (journal for journal in stored if journal.ending is None):
        if journal.id not in kept:
            yield journal.id, LOST
        elif objection := _objection(journal, pass_plan, snapshot):
            yield journal.id, objection


def _objection(journal: Journal, pass_plan: PassPlan, snapshot: Snapshot) -> Ending | None:
    rules, node = pass_plan.rules.get(journal.policy), snapshot.nodes_by_name[journal.node]
    if rules is None:
        return Ending("released", Reason.POLICY_GONE, "Its policy has left Git, or is turned off.")
    if journal.policy not in pass_plan.may_evict:
        return Ending("released", Reason.POLICY_NOT_IN_FORCE, "Its policy may no longer evict.")
    if not rules.selects(node):
        return Ending("released", Reason.LEFT_POOL, "Its policy no longer selects the node.")
    if snapshot.pause and snapshot.pause.active(snapshot.time):
        return Ending("released", Reason.PAUSED, str(snapshot.pause))
    return None
