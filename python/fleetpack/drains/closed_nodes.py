"""Closes and opens the nodes that have a taint of ours, but no drain under way.

They are the emptied nodes, the evacuated nodes, and the empty nodes that would draw a replacement.
Each has a journal without moves, which says until when it is held closed.
"""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from datetime import datetime

from msgspec.structs import replace

from fleetpack.drains.journal import blank_journal, owner_of, read_journal, read_journals
from fleetpack.drains.marks import (
    PHASE_LABEL,
    JournalFullError,
    Marks,
    has_outdated_taint,
    is_marked,
)
from fleetpack.fleet.occupancy import occupants
from fleetpack.model.journal import Journal
from fleetpack.model.nodes import Node
from fleetpack.model.resources import NODES
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.goals import EVACUATE, stays_closed
from fleetpack.rules.landing.lookahead import Lookahead

log = logging.getLogger(__name__)


class ClosedNodes:
    """The closed nodes of one fleetpack."""

    def __init__(self, marks: Marks) -> None:
        self._marks = marks
        self._opened: set[str] = set()

    def close_for_the_pass(self, node: Node, rules: PoolRules, now: datetime) -> bool:
        """Close an empty node that would draw a replacement, and return whether that worked.

        The hold has run out from the start, so the end of this pass, or any later pass, opens the
        node.
        """
        time, instance = now.replace(microsecond=0), self._marks.instance
        journal = read_journal(node, instance) or blank_journal(node, rules, instance, time)
        return self._close(replace(journal, phase="held", held_until=time))

    def open_due(self, journals: Iterable[Journal], now: datetime) -> None:
        """Open the nodes whose hold has run out."""
        for journal in journals:
            if journal.held_until and journal.held_until <= now:
                self._open(journal)

    def open_for_pending(
        self,
        snapshot: Snapshot,
        lookahead: Callable[[], Lookahead],
        policies: Mapping[str, PoolRules],
    ) -> str | None:
        """Open one emptied node that a Pending pod needs, and return its name."""
        journals = read_journals(snapshot.grouped(NODES, _phase, "held"), self._marks.instance)
        held = {j.node: j for j in journals if j.held_until and j.id not in self._opened}
        for policy in sorted({journal.policy for journal in held.values()} & policies.keys()):
            if wanted := lookahead().wanted(held.keys(), policies[policy]):
                node, pod = wanted
                log.info("%s: opened, since the pending pod %s fits nowhere else", node, pod.key)
                self._open(held[node])
                self._opened.add(held[node].id)
                return node
        return None

    def remove_stale_taints(self, snapshot: Snapshot, policies: Mapping[str, PoolRules]) -> None:
        """Remove the marks that have lost their purpose, and replace outdated taint keys."""
        for node in filter(is_marked, snapshot.nodes):
            if why := self._obsolete(node, snapshot, policies):
                log.info("%s: removing fleetpack's taint and marks: %s", node.name, why)
                self._marks.clear(node.name)
            elif has_outdated_taint(node):
                journal = read_journal(node, self._marks.instance)
                with suppress(JournalFullError):  # its drain will end, and open the node
                    if not (journal and self._marks.save(journal)):
                        self._marks.clear(node.name)

    def close_evacuated(
        self, snapshot: Snapshot, policies: Iterable[PoolRules], spared: Collection[str]
    ) -> None:
        """Close each node that a policy evacuates.

        The `spared` nodes stay open, because a replacement may need to come back to them.
        """
        instance = self._marks.instance
        for rules in (rules for rules in policies if rules.evacuate):
            for node in filter(rules.evacuates, list(snapshot.nodes)):
                journal = read_journal(node, instance)
                closed = journal and stays_closed(journal) and node.drained_taint
                busy = journal and journal.phase in ("draining", "ended")
                if closed or busy or node.name in spared:
                    continue
                held = blank_journal(node, rules, instance, snapshot.time)
                if self._close(replace(held, phase="held", goal=EVACUATE.name)):
                    log.info("%s: closed, since %s evacuates it", node.name, rules.policy)

    def unfinished(self) -> list[Journal]:
        """Read the journals of the nodes that are being drained or held closed."""
        return read_journals(self._marks.unfinished(), self._marks.instance)

    def _close(self, journal: Journal) -> bool:
        try:
            return self._marks.claim(journal)
        except JournalFullError as error:
            log.warning("%s", error)
            return False

    def _open(self, journal: Journal) -> None:
        if journal.phase == "ended":  # its outcome stays on the node, which need not stay closed
            self._marks.save(replace(journal, held_until=None))
        elif not self._marks.save(replace(journal, phase="drained", held_until=None)):
            self._marks.clear(journal.node)

    def _obsolete(self, node: Node, snapshot: Snapshot, policies: Mapping[str, PoolRules]) -> str:
        """Say why a node's marks have lost their purpose, or return "" if they have not."""
        if owner_of(node) not in (None, self._marks.instance):
            return ""
        journal = read_journal(node, self._marks.instance)
        if journal and journal.phase in ("draining", "ended"):
            return ""
        taint = node.drained_taint
        if taint is None or node.draining_taint or (taint.repels and not journal):
            return "no drain accounts for them"
        if journal and stays_closed(journal):
            wanted = any(rules.evacuates(node) for rules in policies.values())
            return "" if wanted else "no policy evacuates it any more"
        if occupants(snapshot, node.name):
            return "it is in use again"
        pools = [pool for pool in policies.values() if not journal or pool.policy == journal.policy]
        return "" if any(pool.selects(node) for pool in pools) else "its policy is gone"


def _phase(node: Node) -> tuple[str]:
    return (node.metadata.labels.get(PHASE_LABEL, ""),)
