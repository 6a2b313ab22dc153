"""The one loop of a pass: it steps every journal, and does what each step says.

Watches keep one snapshot fresh, and each action is a few requests, so parallel drains need no
threads. After anything has changed, all drains are looked at afresh.
"""

import logging
from collections.abc import Collection
from datetime import datetime, timedelta
from functools import partial
from itertools import compress

from fleetpack.cluster.errors import ConflictError, UnavailableError
from fleetpack.cluster.lease import Lease
from fleetpack.cluster.mirror import Mirror
from fleetpack.drains import actions, waits
from fleetpack.drains.actions import Action, End, View, Wait
from fleetpack.drains.announcer import progress_bar
from fleetpack.drains.budget import PassBudget
from fleetpack.drains.closed_nodes import ClosedNodes
from fleetpack.drains.history import what_remains
from fleetpack.drains.marks import JournalFullError
from fleetpack.drains.moving import Mover
from fleetpack.drains.pending import drain_in_the_way
from fleetpack.drains.replacements import failure, given_up_on, observe
from fleetpack.drains.settings import Instructions
from fleetpack.drains.stalls import Stalls, persist_or_give_up
from fleetpack.drains.step import step
from fleetpack.drains.store import JournalStore
from fleetpack.drains.turns import (
    awaits_arrival,
    in_order,
    is_at_work,
)
from fleetpack.drains.views import Views
from fleetpack.model.journal import Ending, Journal
from fleetpack.model.reasons import Reason
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.recovery import slow_workloads
from fleetpack.support import clock

log = logging.getLogger(__name__)


class Queue:
    """Runs the drains in a `JournalStore` until they are over, or the pass must end."""

    def __init__(
        self,
        store: JournalStore,
        mirror: Mirror,
        mover: Mover,
        lease: Lease,
        budget: PassBudget,
        instructions: Instructions,
    ) -> None:
        self._store, self._mirror, self._mover, self._lease = store, mirror, mover, lease
        self._budget, self._instructions = budget, instructions
        self._views = Views(store, mover, budget, instructions)
        self._closed_nodes = ClosedNodes(store.marks)
        self._stalls = Stalls()
        self._snapshot: Snapshot  # the latest; set by `_observe`
        # The pass waits only for these drains. Without one, nothing is watched and no wait ends.
        self._ours = {journal.id for journal in store.draining()} - instructions.objections.keys()
        self._tainted_at: datetime | None = None  # while the schedulers may not have seen a taint
        self._failing_since: datetime | None = None
        self._polled = clock.now()
        self._halted = False

    def run(self) -> None:
        """Step the drains for as long as there is something to do or to wait for."""
        with progress_bar() as show:
            while True:
                self._lease.check()  # each wait has a deadline, so waiting counts as progress
                if self._attempt():
                    continue
                self._budget.has_had_a_try = True
                if self._is_over():
                    break
                if self._add_further_drains():
                    continue
                show(self._store.journals.values())
                self._mirror.wait(waits.TICK)
        self._hand_over()

    def _add_further_drains(self) -> bool:
        """Take in the drains that a new plan starts beside ours. Return whether there are any."""
        if self._halted or self._failing_since or self._budget.is_spent():
            return False
        try:
            journals = self._instructions.further_drains(self._snapshot)
        except (UnavailableError, ConflictError) as error:
            log.debug("no further drain is planned: %s", error)
            return False
        if not (journals and self._is_current()):
            return False
        self._store.journals |= {journal.id: journal for journal in journals}
        self._ours.update(journal.id for journal in journals)
        return True

    def _hand_over(self) -> None:
        """Save the drains that have begun for the next pass, and release those that have not."""
        for journal in self._store.draining():
            self._store.put(self._stalls.for_the_next_pass(journal))
        self._store.flush()
        for journal in self._store.draining():
            if journal.begun:
                log.info("%s: the next pass goes on with its drain", journal.node)
                remains = what_remains(journal)
                if remains and not self._budget.hands_over_at_once():
                    log.warning("%s: %s", journal.node, remains)
            else:
                self._store.end(journal, self._left_for_later(journal))
        for journal in list(self._store.journals.values()):
            if journal.phase == "ended" and not journal.begun:
                self._store.file(journal)

    def _attempt(self) -> bool:
        """Make one round, and return whether it did anything.

        If the API server is away, the queue keeps trying for as long as a drain may wait.
        """
        try:
            acted = self._step_all(self._observe()) or self._poll()
        except (UnavailableError, ConflictError) as error:
            self._failing_since = self._failing_since or clock.now()
            if clock.now() - self._failing_since > self._budget.settings.timeout:
                raise
            log.debug("%s", error)
            self._budget.stop.wait(waits.TICK)
            return False
        self._failing_since = None
        return acted

    def _observe(self) -> Snapshot:
        """Take in the watches' news, update the journals, and remove the spent anchors."""
        snapshot, now = self._mirror.snapshot(), clock.now()
        self._snapshot = snapshot
        self._views.refresh(snapshot, self._mirror.take_changes())
        slow_after = self._budget.settings.pass_budget / 2
        for journal in list(self._store.journals.values()):
            if self._store.is_claimed(journal):
                for move in journal.moves_in("asked"):
                    if move.pods_version:  # format 1 has none
                        self._mirror.recall(move.plan.pod, move.plan.uid, move.pods_version)
                rules = self._views.rules(journal, snapshot)
                self._store.put(observe(journal, snapshot, rules, now, slow_after))
        moves = (move for journal in self._store.journals.values() for move in journal.moves)
        self._mover.anchors.remove_unneeded(
            snapshot, [m.plan.uid for m in moves if m.awaits_node or m.unanswered]
        )
        return snapshot

    def _step_all(self, snapshot: Snapshot) -> bool:
        """Step the drains in order until one of them acts, and return whether one did."""
        self._halt_if_unrecovered()
        if self._make_way(snapshot):
            return True
        now = clock.now()
        current, acted, record = self._views.begin_round(snapshot, now), False, None
        for journal in in_order(self._store.journals.values()):
            if not self._is_due(journal, current.turns, now):
                continue
            view = self._views.of(journal, current)
            action = step(journal, view, now)
            if isinstance(action, actions.File | actions.Forget):
                # Last, so that a history that can't be written keeps nothing from being undone.
                record = record or partial(self._perform, journal, action, view)
                continue
            moves_a_pod = isinstance(action, actions.Detach | actions.Evict)
            if moves_a_pod and self._wait_for_taints(snapshot):
                return True
            if self._perform(journal, action, view):
                if not isinstance(action, actions.Claim):
                    return True  # the other views would be out of date
                acted = True
            elif moves_a_pod and any(m.unanswered for m in self._store.journals[journal.id].moves):
                return True  # the pod may have moved all the same, and then nobody has a turn
        return record() if record else acted

    def _is_due(self, journal: Journal, turns: Collection[str], now: datetime) -> bool:
        """Return whether a drain is worth stepping in this round."""
        if journal.ending or journal.id in self._instructions.objections:
            return True
        rested = self._stalls.has_rested(journal, now)
        return rested and (self._store.is_claimed(journal) or journal.id in turns)

    def _perform(self, journal: Journal, action: Action, view: View) -> bool:
        """Do a step's action, or note its wait. Return whether more was done than waiting."""
        instead: Action | None = action
        if not isinstance(action, Wait):
            try:
                instead = self._act(journal, action, view)
            except JournalFullError as error:
                instead = End(Ending("released", Reason.JOURNAL_FULL, str(error), set_aside=True))
            except (UnavailableError, ConflictError) as error:
                if journal.ending or isinstance(action, End):
                    raise
                instead = Wait(str(error), Reason.CLUSTER_UNAVAILABLE, seconds=waits.RETRY)
        if instead is None:
            return True
        journal, now = self._store.journals[journal.id], clock.now()
        instead = persist_or_give_up(journal, instead, view.timeout, now)
        if not isinstance(instead, Wait):
            return self._perform(journal, instead, view)
        self._store.put(self._stalls.noted(journal, instead, view, now))
        return False

    def _act(self, journal: Journal, action: Action, view: View) -> Wait | End | None:
        """Make the action's writes. Return None, or what the drain must do instead."""
        match action:
            case actions.Claim():
                self._claim(journal)
            case actions.Close(nodes):
                return self._close(nodes, view)
            case actions.Detach() | actions.Evict():
                return self._move(journal, action, view)
            case actions.PutBack():
                self._mover.put_back(journal, action, view.snapshot)
            case End(ending):
                self._end(journal, ending, view)
            case actions.File():
                self._store.file(journal)
            case actions.Forget():
                self._store.forget(journal)
        return None

    def _move(
        self, journal: Journal, action: actions.Detach | actions.Evict, view: View
    ) -> Wait | End | None:
        if not self._is_current():
            return Wait("reading Git again")
        new_surge = isinstance(action, actions.Detach) and not journal.moves_in("detaching")
        if new_surge and self._mover.admitted and self._budget.postpones_surge(action.move):
            return Wait("waiting for the next pass, which has time for the whole surge")
        self._budget.has_had_a_try = True
        return self._mover.move(journal, action, view.snapshot)

    def _claim(self, journal: Journal) -> None:
        """Taint a drain's node, or drop the drain if the node is not ours to taint."""
        if self._store.claim(journal):
            self._tainted_at = clock.now()
        else:
            log.info("%s: not drained: it is gone, or another drain has it", journal.node)
            self._store.drop(journal)

    def _close(self, names: frozenset[str], view: View) -> Wait | None:
        """Taint the nodes that would draw a replacement away from its planned node."""
        assert view.rules is not None
        sources = {journal.node: journal for journal in self._store.draining()}
        for name in sorted(names):
            node = view.snapshot.nodes_by_name[name]
            if name in sources:
                self._claim(sources[name])
            elif not self._closed_nodes.close_for_the_pass(node, view.rules, clock.now()):
                message = f"The empty node {name} would draw its pods, and could not be closed."
                return Wait(message, Reason.WOULD_OPEN_NODE, patient=False, seconds=waits.TICK)
            self._tainted_at = clock.now()
            self._views.decided_nodes.add(name)
        return None

    def _wait_for_taints(self, snapshot: Snapshot) -> bool:
        """Give the schedulers time to see our latest taint. Return whether there was one."""
        if self._tainted_at is None:
            return False
        self._instructions.on_tainted(snapshot)
        passed, self._tainted_at = clock.now() - self._tainted_at, None
        self._budget.stop.wait(
            max(waits.TAINT_SEEN - clock.real_seconds(passed.total_seconds()), 0)
        )
        return True

    def _end(self, journal: Journal, ending: Ending, view: View) -> None:
        """End a drain, or add a replacement's failure to a drain that has ended."""
        now = clock.now()
        failures = [failure(move, view.snapshot, now, view.timeout) for move in journal.moves]
        if ending in failures:  # or else the next step reports them
            for move in compress(journal.moves, failures):
                journal = journal.with_move(given_up_on(move, now))
        if journal.ending is None:
            hold = timedelta(0)
            if view.rules and ending.result == "drained":
                hold = self._mover.autoscalers.hold_for(journal.node, view.rules, view.snapshot)
            self._store.end(journal, ending, hold)
        else:
            self._store.amend(journal, ending)
        if ending.halts and journal.id in self._ours:
            self._halt(ending if ending.reason == Reason.PAUSED else _halted_by(journal, ending))

    def _halt(self, ending: Ending) -> None:
        """Have every drain that is under way end with `ending` at its next step."""
        self._halted = True
        for journal in self._store.draining():
            self._instructions.objections.setdefault(journal.id, ending)

    def _halt_if_unrecovered(self) -> None:
        """Halt the pass if an ended drain has left a replacement that is not about to recover.

        No pod may move meanwhile, and the other drains must not wait that out with tainted nodes.
        """
        for journal in self._store.journals.values():
            ending, move = journal.ending, next((m for m in journal.moves if m.unrecovered), None)
            if not (ending and move) or self._halted:
                continue
            if ending.result != "drained" or move.overdue or journal.id not in self._ours:
                self._halt(_halted_by(journal, ending))

    def _make_way(self, snapshot: Snapshot) -> bool:
        """Open one closed node that a Pending pod needs. Return whether there was such a node."""
        store, policies = self._store, self._instructions.policies
        if not (snapshot.pods_on("") and policies):
            return False
        lookahead, objections = (
            partial(self._views.lookahead, snapshot),
            self._instructions.objections,
        )
        tainted = [j for j in store.draining() if store.is_claimed(j) and j.id not in objections]
        if found := drain_in_the_way(tainted, snapshot, policies, lookahead):
            store.end(*found)
            return True
        if opened := self._closed_nodes.open_for_pending(snapshot, lookahead, policies):
            self._views.decided_nodes.add(opened)
        return opened is not None

    def _poll(self) -> bool:
        """Now and then, save progress and look for a pause or a commit. Return if one came."""
        if clock.now() < self._polled + clock.span(waits.POLL):
            return False
        self._polled = clock.now()
        self._store.flush()
        if not self._store.draining() or self._halted:
            return False
        if paused := self._mover.paused():
            self._halt(paused)
        return paused is not None or not self._is_current()

    def _is_current(self) -> bool:
        """Ask whether Git still says what the plan was made from."""
        self._budget.overtaken = self._budget.overtaken or not self._instructions.is_current()
        return not self._budget.overtaken

    def _is_over(self) -> bool:
        """Return whether the pass has nothing left that it should wait for."""
        now = clock.now()
        ours = [j for j in self._store.journals.values() if j.id in self._ours]
        if self._failing_since:
            return self._budget.is_spent()
        if self._budget.stop.is_set() or (self._halted and not self._store.draining()):
            return True
        if any(self._budget.awaits_surge(journal, self._snapshot) for journal in ours):
            return False
        if self._budget.is_spent():
            return not self._budget.awaits_landing(ours)
        slow = slow_workloads(self._store.journals.values())
        return not any(is_at_work(j, slow) or awaits_arrival(j, now) for j in ours)

    def _left_for_later(self, journal: Journal) -> Ending:
        """Return the ending of a drain that has moved no pod when the pass ends."""
        if self._budget.stop.is_set():
            return Ending("released", Reason.STOPPED, "fleetpack was stopped.")
        # Otherwise a stuck drain could take up every pass, and reach its time-out in none.
        stuck = self._stalls.ending(journal, self._budget.settings.pass_budget / 2, clock.now())
        return stuck or Ending("released", Reason.PASS_ENDED, "The pass ended before its turn.")


def _halted_by(journal: Journal, ending: Ending) -> Ending:
    cause = ending.reason or "a replacement has no node, or has failed"
    message = f"The drain of {journal.node} stopped the pass ({cause})."
    return Ending("released", Reason.HALTED, message)
