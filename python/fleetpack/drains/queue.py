"""The one loop: it steps every journal, does what the steps say, and owns the pass's limits."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from itertools import compress
from typing import Any

from fleetpack.cluster.errors import ConflictError, UnavailableError
from fleetpack.cluster.lease import Lease
from fleetpack.cluster.mirror import Mirror
from fleetpack.drains import actions, waits
from fleetpack.drains.actions import Action, End, View, Wait
from fleetpack.drains.announcer import progress_bar
from fleetpack.drains.closed_nodes import ClosedNodes
from fleetpack.drains.history import what_remains
from fleetpack.drains.marks import JournalFullError
from fleetpack.drains.moving import Mover
from fleetpack.drains.replacements import failure, given_up_on, observe
from fleetpack.drains.settings import Instructions, PassLimits
from fleetpack.drains.stalls import Stalls, persist_or_give_up
from fleetpack.drains.step import awaits_arrival, step
from fleetpack.drains.store import JournalStore
from fleetpack.drains.turns import (
    drains_allowed_to_move,
    in_order,
    is_at_work,
    moves_in_flight,
    moves_in_line,
    plan_of,
    replicas_out,
)
from fleetpack.gpus.ways import nodes_touched
from fleetpack.model.consolidations import Move
from fleetpack.model.journal import Ending, Journal, TrackedMove
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.resources import NODES, PODS, Resource
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.backlog import must_publish_first
from fleetpack.rules.goals import GOALS
from fleetpack.rules.landing.lookahead import Lookahead
from fleetpack.rules.recovery import proven_at, scheduler_says, slow_workloads, successors
from fleetpack.support import clock

log = logging.getLogger(__name__)


class Queue:
    def __init__(
        self,
        store: JournalStore,
        mirror: Mirror,
        mover: Mover,
        lease: Lease,
        limits: PassLimits,
        instructions: Instructions,
    ) -> None:
        self._store, self._mirror, self._mover, self._lease = store, mirror, mover, lease
        self._limits, self._instructions, self._clock = limits, instructions, limits.clock
        self._closed_nodes = ClosedNodes(store.marks)
        self._lookahead: Lookahead | None = None
        self._snapshot: Snapshot  # the latest; set by `_look`
        # The pass waits only for these. Without one, nothing is watched and no wait would end.
        self._ours = {journal.id for journal in self._draining()} - instructions.objections.keys()
        self._stalls = Stalls()
        self._settled: set[str] = set()  # nodes that we closed, or opened for pending pods, once
        self._tainted_at: datetime | None = None
        self._failing_since: datetime | None = None
        self._polled = self._clock()
        self._got_further = False  # every pass does, however small its budget
        self._out_of_time = False  # whether the next surge would outlast the pass
        self._halted = False
        self.overtaken = False  # by a new commit

    def run(self) -> None:
        with progress_bar() as show:
            while True:
                self._lease.check()  # each wait has a deadline, so waiting counts as progress
                if self._attempt():
                    continue
                self._got_further = True
                if self._is_over():
                    break
                show(self._store.journals.values())
                self._mirror.wait(waits.TICK)
        for journal in self._draining():
            self._store.put(self._stalls.for_the_next_pass(journal))
        self._store.flush()
        for journal in self._draining():
            if journal.begun:
                log.info("%s: the next pass goes on with its drain", journal.node)
                if remains := what_remains(journal):
                    log.warning("%s: %s", journal.node, remains)
            else:
                self._store.end(journal, self._left_for_later(journal))
        for journal in list(self._store.journals.values()):
            if journal.phase == "ended" and not journal.begun:
                self._store.file(journal)

    def _attempt(self) -> bool:
        """Whether anything was done. An outage is sat out for as long as a drain may wait."""
        try:
            acted = self._round(self._look()) or self._poll()
        except (UnavailableError, ConflictError) as error:
            self._failing_since = self._failing_since or self._clock()
            if self._clock() - self._failing_since > self._limits.settings.timeout:
                raise
            log.debug("%s", error)
            self._limits.stop.wait(waits.TICK)
            return False
        self._failing_since = None
        return acted

    def _look(self) -> Snapshot:
        snapshot, now = self._mirror.snapshot(), self._clock()
        self._snapshot, changes = snapshot, self._mirror.take_changes()
        if self._lookahead and changes:
            self._lookahead.refresh(snapshot, _nodes_in(changes))
        slow_after = self._limits.settings.pass_budget / 2
        for journal in list(self._store.journals.values()):
            if self._store.is_claimed(journal):
                for move in journal.moves_in("asked"):
                    if move.pods_version:  # format 1 has none
                        self._mirror.recall(move.plan.pod, move.plan.uid, move.pods_version)
                rules = self._rules(journal, snapshot)
                self._store.put(observe(journal, snapshot, rules, now, slow_after))
        moves = (move for journal in self._store.journals.values() for move in journal.moves)
        self._mover.anchors.remove_unneeded(
            snapshot, [m.plan.uid for m in moves if m.awaits_node or m.unanswered]
        )
        return snapshot

    def _round(self, snapshot: Snapshot) -> bool:
        self._halt_if_unrecovered()
        if self._make_way(snapshot):
            return True
        journals, now = list(self._store.journals.values()), self._clock()
        turns = (
            set()
            if self._is_closing()
            else drains_allowed_to_move(journals, self._instructions.policies, now)
        )
        moving, out = moves_in_flight(journals), replicas_out(journals, snapshot)
        lines, acted, record = moves_in_line(journals, turns), False, None
        for journal in in_order(journals):
            if not self._is_due(journal, turns, now):
                continue
            in_line = lines.get(plan_of(journal), ())
            view = self._view(journal, snapshot, journal.id in turns, in_line, moving, out)
            action = step(journal, view, now)
            if isinstance(action, actions.File | actions.Forget):
                # Last, so that a history that can't be written keeps nothing from being undone.
                record = record or partial(self._perform, journal, action, view)
                continue
            moves_a_pod = isinstance(action, actions.Detach | actions.Evict)
            if moves_a_pod and self._lets_taints_settle(snapshot):
                return True
            if self._perform(journal, action, view):
                if not isinstance(action, actions.Claim):
                    return True  # the other views would be out of date
                acted = True
            elif moves_a_pod and any(m.unanswered for m in self._store.journals[journal.id].moves):
                return True  # the pod may have moved all the same, and then nobody has a turn
        return record() if record else acted

    def _is_due(self, journal: Journal, turns: Collection[str], now: datetime) -> bool:
        if journal.ending or journal.id in self._instructions.objections:
            return True
        rested = self._stalls.has_rested(journal, now)
        return rested and (self._store.is_claimed(journal) or journal.id in turns)

    def _view(
        self,
        journal: Journal,
        snapshot: Snapshot,
        its_turn: bool,
        in_line: Sequence[Move],
        moving: Mapping[str, int],
        out: Mapping[str, int],
    ) -> View:
        rules, most = self._rules(journal, snapshot), self._limits.settings.max_evictions
        peers = [other for other in self._draining() if other.id != journal.id] if rules else []
        wants_turn = its_turn or any(move.unanswered for move in journal.moves)
        lookahead = self._looking_ahead(snapshot) if wants_turn and rules else None
        closable: set[str] = set()
        others: list[Move] = []
        if lookahead and rules:
            waiting = (peer.node for peer in peers if not self._store.is_claimed(peer))
            closable = {*lookahead.closable(rules), *waiting} - self._settled - {journal.node}
            alike = (peer for peer in peers if plan_of(peer) == plan_of(journal))
            others = [move.plan for peer in alike for move in peer.moves_in("planned")]
        admitted = self._mover.admitted
        ahead = (p for p in peers if p.id in admitted or (p.begun and not journal.begun))
        promised = sum(len(peer.to_evict) for peer in ahead)
        return View(
            snapshot=snapshot,
            timeout=self._timeout(journal),
            rules=rules,
            lookahead=lookahead,
            objection=self._instructions.objections.get(journal.id),
            claimed=self._store.is_claimed(journal),
            admitted=journal.id in admitted,
            its_turn=its_turn,
            may_evict=not self._is_closing() or self._may_finish_surges(journal),
            in_line=in_line,
            may_steer=self._mover.can_steer,
            others=others,
            rooms_to_make=any(
                GOALS[peer.goal].serves_pending_pods and _has_to_land(peer) for peer in peers
            ),
            moving=moving,
            out=out,
            closable=closable,
            evictions_left=None if most is None else most - self._limits.evictions() - promised,
        )

    def _perform(self, journal: Journal, action: Action, view: View) -> bool:
        """Whether it did more than wait."""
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
        journal, now = self._store.journals[journal.id], self._clock()
        instead = persist_or_give_up(journal, instead, view.timeout, now)
        if not isinstance(instead, Wait):
            return self._perform(journal, instead, view)
        self._store.put(self._stalls.noted(journal, instead, view, now))
        return False

    def _act(self, journal: Journal, action: Action, view: View) -> Wait | End | None:
        match action:
            case actions.Claim():
                self._claim(journal)
            case actions.Close(nodes):
                return self._close(nodes, view)
            case actions.Detach() | actions.Evict():
                if not self._is_current():
                    return Wait("reading Git again")
                if not journal.moves_in("detaching") and self._would_outlast_pass(action.move):
                    self._out_of_time = True
                    return Wait("waiting for the next pass, which has time for the whole surge")
                self._got_further = True
                return self._mover.move(journal, action, view.snapshot)
            case actions.PutBack():
                self._mover.put_back(journal, action, view.snapshot)
            case End(ending):
                self._end(journal, ending, view)
            case actions.File():
                self._store.file(journal)
            case actions.Forget():
                self._store.forget(journal)
        return None

    def _claim(self, journal: Journal) -> None:
        if self._store.claim(journal):
            self._tainted_at = self._clock()
        else:
            log.info("%s: not drained: it is gone, or another drain has it", journal.node)
            self._store.drop(journal)

    def _close(self, names: frozenset[str], view: View) -> Wait | None:
        assert view.rules is not None
        sources = {journal.node: journal for journal in self._draining()}
        for name in sorted(names):
            node = view.snapshot.nodes_by_name[name]
            if name in sources:
                self._claim(sources[name])
            elif not self._closed_nodes.close_for_the_pass(node, view.rules, self._clock()):
                message = f"The empty node {name} would draw its pods, and could not be closed."
                return Wait(message, Reason.WOULD_OPEN_NODE, patient=False, seconds=waits.TICK)
            self._tainted_at = self._clock()
            self._settled.add(name)
        return None

    def _lets_taints_settle(self, snapshot: Snapshot) -> bool:
        if self._tainted_at is None:
            return False
        self._instructions.on_tainted(snapshot)
        passed, self._tainted_at = self._clock() - self._tainted_at, None
        self._limits.stop.wait(
            max(waits.TAINT_SEEN - clock.real_seconds(passed.total_seconds()), 0)
        )
        return True

    def _end(self, journal: Journal, ending: Ending, view: View) -> None:
        now = self._clock()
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
        self._halted = True
        for journal in self._draining():
            self._instructions.objections.setdefault(journal.id, ending)

    def _halt_if_unrecovered(self) -> None:
        """No drain waits, tainted, for the replacement of one that was given up."""
        for journal in self._store.journals.values():
            ending, move = journal.ending, next((m for m in journal.moves if m.unrecovered), None)
            if not (ending and move) or self._halted:
                continue
            if ending.result != "drained" or move.overdue or journal.id not in self._ours:
                self._halt(_halted_by(journal, ending))

    def _make_way(self, snapshot: Snapshot) -> bool:
        """Open a node that a Pending pod needs, before an autoscaler buys another for that pod."""
        if not (snapshot.pods_on("") and self._instructions.policies):
            return False
        # Giving up a drain that has begun wastes its moves, so the scheduler must have failed too.
        refused = any(map(scheduler_says, snapshot.pods_on("")))
        closed = {
            journal.node: journal
            for journal in self._draining()
            if self._store.is_claimed(journal) and (refused or not journal.begun)
            if GOALS[journal.goal].is_optional and journal.id not in self._instructions.objections
        }
        if closed:
            rules = self._instructions.policies[next(iter(closed.values())).policy]
            wanted = self._looking_ahead(snapshot).wanted(closed.keys(), rules)
            if wanted and not self._replaces_evicted_pod(wanted[1], snapshot):
                message = f"the pending pod {wanted[1].key} fits on no node that is open"
                ending = Ending("released", Reason.PENDING_POD, message, set_aside=True)
                self._store.end(closed[wanted[0]], ending)
                return True
        lookahead = partial(self._looking_ahead, snapshot)
        if opened := self._closed_nodes.open_for_pending(
            snapshot, lookahead, self._instructions.policies
        ):
            self._settled.add(opened)
        return opened is not None

    def _replaces_evicted_pod(self, pod: Pod, snapshot: Snapshot) -> bool:
        """Such a pod may only be waiting for room that is being freed, and has its own time-out."""
        moves = (
            m for journal in self._store.journals.values() for m in journal.moves_in("evicted")
        )
        return any(move.awaits_node and pod in successors(move, snapshot) for move in moves)

    def _poll(self) -> bool:
        if self._clock() < self._polled + clock.span(waits.POLL):
            return False
        self._polled = self._clock()
        self._store.flush()
        if not self._draining() or self._halted:
            return False
        if paused := self._mover.paused():
            self._halt(paused)
        return paused is not None or not self._is_current()

    def _is_current(self) -> bool:
        self.overtaken = self.overtaken or not self._instructions.is_current()
        return not self.overtaken

    def _is_closing(self) -> bool:
        """Whether the pass starts nothing more."""
        history = self._store.history
        full = bool(history and must_publish_first(history))
        spent = full or self._out_of_time or self._clock() >= self._limits.deadline
        return self._limits.stop.is_set() or self.overtaken or (spent and self._got_further)

    def _is_over(self) -> bool:
        now = self._clock()
        ours = [j for j in self._store.journals.values() if j.id in self._ours]
        if self._failing_since:
            return self._is_closing()
        if self._limits.stop.is_set() or (self._halted and not self._draining()):
            return True
        if any(map(self._awaits_surge, ours)):
            return False
        if self._is_closing():
            landing = (
                m for journal in ours for m in journal.moves if m.awaits_node or m.unanswered
            )
            return not any(
                move.since and now < move.since + clock.span(waits.LAST_LANDING) for move in landing
            )
        slow = slow_workloads(self._store.journals.values())
        return not any(is_at_work(j, slow) or awaits_arrival(j, now) for j in ours)

    def _would_outlast_pass(self, move: TrackedMove) -> bool:
        """Return whether a surge that began now would be left open, but not in the next pass."""
        if move.state != "detaching" or not self._mover.admitted:  # each pass moves something
            return False
        needs = timedelta(seconds=move.start_up_seconds + move.min_ready_seconds)
        ends_late = self._clock() + needs > self._limits.deadline + waits.OVERTIME
        fits_a_pass = needs < self._limits.settings.pass_budget
        return ends_late and fits_a_pass

    def _may_finish_surges(self, journal: Journal) -> bool:
        """Return whether a drain may evict its detached pods, though the pass starts no move."""
        interrupted = self._limits.stop.is_set() or self.overtaken
        return not (interrupted or journal.ending) and bool(journal.moves_in("detached"))

    def _awaits_surge(self, journal: Journal) -> bool:
        """Return whether the pass should go on for the sake of a drain's detached pod.

        Until the next pass, no rollout or scale-down would stop that pod. So the pass spends its
        whole budget on the wait, and a little more if the replacement is about to prove itself.
        """
        now, limit = self._clock(), self._limits.deadline + waits.OVERTIME
        if not self._may_finish_surges(journal) or now >= limit:
            return False
        if now < self._limits.deadline:
            return True
        proofs = (proven_at(move, self._snapshot, now) for move in journal.moves_in("detached"))
        return not journal.stalled_since and any(time and time <= limit for time in proofs)

    def _rules(self, journal: Journal, snapshot: Snapshot) -> PoolRules | None:
        """Return the rules on a drain's node, or None if its policy is gone or unread."""
        rules = self._instructions.policies.get(journal.policy)
        node = snapshot.nodes_by_name.get(journal.node)
        return rules.on(node) if rules and node else rules

    def _left_for_later(self, journal: Journal) -> Ending:
        """For a drain that has moved no pod when the pass ends."""
        if self._limits.stop.is_set():
            return Ending("released", Reason.STOPPED, "fleetpack was stopped.")
        # Or a stalled one could take up every pass, and never reach its time-out in any.
        stuck = self._stalls.ending(journal, self._limits.settings.pass_budget / 2, self._clock())
        return stuck or Ending("released", Reason.PASS_ENDED, "The pass ended before its turn.")

    def _draining(self) -> list[Journal]:
        return [journal for journal in self._store.journals.values() if not journal.ending]

    def _timeout(self, journal: Journal) -> timedelta:
        rules = self._instructions.policies.get(journal.policy)
        own = rules.drain_timeout if rules else timedelta(seconds=journal.timeout_seconds)
        return own or self._limits.settings.timeout

    def _looking_ahead(self, snapshot: Snapshot) -> Lookahead:
        if self._lookahead is None:
            self._lookahead = Lookahead(snapshot)
        return self._lookahead


def _halted_by(journal: Journal, ending: Ending) -> Ending:
    cause = ending.reason or "a replacement has no node, or has failed"
    message = f"The drain of {journal.node} stopped the pass ({cause})."
    return Ending("released", Reason.HALTED, message)


def _has_to_land(journal: Journal) -> bool:
    return any(m.state == "planned" or m.awaits_node or m.unanswered for m in journal.moves)


def _nodes_in(changes: Iterable[tuple[Resource, Any]]) -> set[str]:
    names = set()
    for resource, item in changes:
        if resource is PODS:
            names.add(item.spec.node_name)
        elif resource is NODES:
            names.add(item.name)
        else:
            names.update(nodes_touched(resource, item))
    return names
