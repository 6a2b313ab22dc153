"""Holds a pass's journals, and writes them to the two places where they are kept.

The Node has the journal while it is tainted. From the first move on, the history has a copy too,
which outlives the Node and stays until the last replacement has recovered.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import timedelta

from msgspec.structs import replace

from fleetpack.cluster.client import Cluster
from fleetpack.cluster.errors import ForbiddenError
from fleetpack.cluster.history import update_history
from fleetpack.drains.announcer import Announcer
from fleetpack.drains.history import forget_expired, remember
from fleetpack.drains.marks import JournalFullError, Marks
from fleetpack.model.history import History
from fleetpack.model.journal import Ending, Journal
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.rules.goals import GOALS, stays_closed
from fleetpack.support.times import now


class JournalStore:
    """The journals in memory, and what the cluster was last told of each."""

    def __init__(self, cluster: Cluster, marks: Marks, announcer: Announcer) -> None:
        self._cluster = cluster
        self._announcer = announcer
        self._stored: dict[str, Journal] = {}
        self.marks = marks
        self.journals: dict[str, Journal] = {}  # by id
        self.policies: Mapping[str, PoolRules] | None = None  # until Git has been read
        self.history: History | None = None  # as we last wrote it

    def open(self, stored: Iterable[Journal], planned: Iterable[Journal] = ()) -> None:
        """Start from the journals `stored` in the cluster, and the newly `planned` ones."""
        self._stored = {journal.id: journal for journal in stored}
        self.journals = self._stored | {journal.id: journal for journal in planned}

    def draining(self) -> list[Journal]:
        """Return the drains that have not ended, whether or not their nodes are tainted yet."""
        return [journal for journal in self.journals.values() if not journal.ending]

    def is_claimed(self, journal: Journal) -> bool:
        """Return whether the drain has tainted its node, in this pass or an earlier one."""
        return journal.id in self._stored

    def put(self, journal: Journal) -> None:
        """Change a journal in memory. The next `save` or `flush` writes it."""
        self._announcer.progressed(self.journals.get(journal.id, journal), journal)
        self.journals[journal.id] = journal

    def claim(self, journal: Journal) -> bool:
        """Taint a planned drain's node. Return False if the node is gone or taken."""
        journal = replace(journal, started=now())
        if not self.marks.claim(journal):
            return False
        self._stored[journal.id] = self.journals[journal.id] = journal
        self._announcer.started(journal)
        return True

    def save(self, journal: Journal) -> bool:
        """Write a journal now. Return False if someone has removed its taint or annotation."""
        before = self._stored[journal.id]
        # If a write fails, the cluster may have either, so the next `flush` must write again.
        self._stored[journal.id] = replace(journal if journal.begun else before, id="")
        try:
            intact = journal.phase != "draining" or self.marks.save(journal)
        except JournalFullError:
            if before.begun:  # the history has room for the progress so far
                self._record(self.journals[journal.id])
            raise
        if journal.begun or journal.ending or before.begun:
            self._record(journal)
        self._stored[journal.id] = journal
        return intact

    def flush(self) -> None:
        """Write the journals that have made progress.

        A refusal is ignored here, since no pod moves on mere progress. The next `save` will meet
        it.
        """
        for journal in list(self.journals.values()):
            stored = self._stored.get(journal.id, journal)
            news = journal.begun or stored.begun or journal.stalled_since or journal.arrivals
            if journal != stored and news and journal.phase != "ended":
                with suppress(ForbiddenError, JournalFullError):
                    self.save(journal)

    def end(self, journal: Journal, ending: Ending, hold: timedelta = timedelta(0)) -> None:
        """End a drain on its node, which opens or stays closed for the `hold`.

        The history is left to `file`, since a history that can't be written must keep no node
        closed.
        """
        if ending.result != "drained":
            refused = ending.set_aside or ending.result == "vetoed"
            ending = replace(
                ending, result="vetoed" if refused and not journal.begun else "released"
            )
        claimed, time = self.is_claimed(journal), now()
        # Even with a hold of 0s it stays closed until the pass ends, or it could draw pods.
        held = ending.result == "drained" and GOALS[journal.goal].afterwards == "held"
        journal = replace(
            journal,
            phase="ended",
            ending=ending,
            ended=time,
            held_until=time + hold if held else None,
            waiting="",
            stalled_since=None,
        )
        if ending.reason == Reason.PASS_ENDED or not (claimed or ending.result == "vetoed"):
            if claimed:
                self.marks.clear(journal.node, journal.id)
            self._announcer.postponed(journal, ending)
            self.drop(journal)
            return
        if claimed:
            self.marks.save(journal)
        self.put(journal)
        self._announcer.ended(journal, ending)

    def amend(self, journal: Journal, failure: Ending) -> None:
        """Note that a replacement has failed after its drain ended. The result stands."""
        ending = journal.ending
        if ending and not ending.reason:
            ending = replace(ending, reason=failure.reason, message=failure.message)
        self.put(replace(journal, ending=ending))
        self._announcer.failed(journal, failure)

    def file(self, journal: Journal) -> None:
        """Copy an ended drain's outcome to the history, and then take it off the node."""
        followed = replace(journal, phase="followed")
        self._record(followed)
        if self.is_claimed(journal):
            held = replace(journal, phase="held", moves=(), arrivals=(), ending=None)
            if not ((journal.held_until or stays_closed(journal)) and self.marks.save(held)):
                self.marks.clear(journal.node, journal.id)
        self._stored[journal.id] = self.journals[journal.id] = followed

    def forget(self, journal: Journal) -> None:
        """Record a drain's last news, which removes its copy from the history."""
        if journal != self._stored.get(journal.id):
            self._record(journal)
        self.drop(journal)

    def drop(self, journal: Journal) -> None:
        """Remove a journal from memory only."""
        self._stored.pop(journal.id, None)
        self.journals.pop(journal.id, None)

    def change_history(self, change: Callable[[History], History]) -> None:
        """Apply a change to the stored history. `change` may be called more than once."""
        self.history = update_history(self._cluster, self.marks.instance, change)

    def _record(self, journal: Journal) -> None:
        time = now()
        self.change_history(
            lambda history: remember(forget_expired(history, time, self.policies), journal, time)
        )
