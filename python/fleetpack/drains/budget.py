"""Decides when a pass stops starting moves, and how long it then waits for those in flight."""

import threading
from collections.abc import Callable, Collection
from datetime import datetime, timedelta

from fleetpack.drains import waits
from fleetpack.drains.settings import DrainSettings
from fleetpack.drains.store import JournalStore
from fleetpack.model.journal import Journal, TrackedMove
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.backlog import must_publish_first
from fleetpack.rules.recovery import proven_at
from fleetpack.support import clock


class PassBudget:
    """The time and the evictions that a pass has left, for one run of the queue.

    A pass that reads Git again runs the queue again, with the same `deadline`.
    """

    def __init__(
        self,
        settings: DrainSettings,
        stop: threading.Event,
        deadline: datetime,
        store: JournalStore,
        evictions_so_far: Callable[[], int],
    ) -> None:
        self.settings, self.stop = settings, stop
        self._deadline, self._store, self._evictions_so_far = deadline, store, evictions_so_far
        self._out_of_time = False  # whether the next surge would outlast the pass
        self.has_had_a_try = False  # every pass gets one, however small its budget
        self.overtaken = False  # whether a new commit has changed the manifests

    def is_spent(self) -> bool:
        """Return whether the pass starts no further move."""
        history = self._store.history
        full = bool(history and must_publish_first(history))
        late = self._out_of_time or clock.now() >= self._deadline
        return self._is_interrupted() or ((full or late) and self.has_had_a_try)

    def evictions_left(self) -> int | None:
        """Return what `--max-evictions` has left, or None if there is no such limit."""
        most = self.settings.max_evictions
        return None if most is None else most - self._evictions_so_far()

    def hands_over_at_once(self) -> bool:
        """Return whether the next pass follows at once, and so can finish a surge of this one."""
        return self.settings.next_pass_follows and not self.stop.is_set()

    def postpones_surge(self, move: TrackedMove) -> bool:
        """Return whether to leave a surge to the next pass, and if so, start no further move.

        That is for a surge that could not end in this pass, but would in a whole one.
        """
        if self.hands_over_at_once():
            return False
        needs = timedelta(seconds=move.start_up_seconds + move.min_ready_seconds)
        ends_late = clock.now() + needs > self._deadline + waits.OVERTIME
        self._out_of_time = ends_late and needs < self.settings.pass_budget
        return self._out_of_time

    def may_finish_surges(self, journal: Journal) -> bool:
        """Return whether a drain may evict its detached pods, though the budget is spent."""
        return not (self._is_interrupted() or journal.ending) and bool(journal.moves_in("detached"))

    def awaits_surge(self, journal: Journal, snapshot: Snapshot) -> bool:
        """Return whether the pass should go on for the sake of a drain's detached pod.

        Until the next pass, no rollout or scale-down would stop that pod. So the pass spends its
        whole budget on the wait, and a little more if the replacement is about to prove itself.
        """
        now, limit = clock.now(), self._deadline + waits.OVERTIME
        if not self.may_finish_surges(journal) or now >= limit:
            return False
        if now < self._deadline:
            return True
        if self.hands_over_at_once():
            return False
        proofs = (proven_at(move, snapshot, now) for move in journal.moves_in("detached"))
        return not journal.stalled_since and any(time and time <= limit for time in proofs)

    def awaits_landing(self, journals: Collection[Journal]) -> bool:
        """Return whether a pod has only just moved, and its replacement has no node yet.

        The end of the pass removes the anchors and opens the nodes that steer that replacement.
        """
        recently = clock.now() - clock.span(waits.LAST_LANDING)
        moves = (move for journal in journals for move in journal.moves)
        return any(
            (m.awaits_node or m.unanswered) and m.since and m.since > recently for m in moves
        )

    def _is_interrupted(self) -> bool:
        return self.stop.is_set() or self.overtaken
