"""Makes every write to a Node. Our marks there are a journal, a taint and a label.

The journal decides the other two, and all three go in one patch, so they never disagree.
`spec.taints` can only be replaced whole. Each patch therefore carries the resourceVersion that it
was computed from, and so can't undo anyone else's taint.
"""

from collections.abc import Callable, Container

import msgspec

from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.errors import ClusterError, NotFoundError
from fleetpack.cluster.records import retry_on_conflict
from fleetpack.drains.journal import owner_of, read_journal
from fleetpack.model.journal import Journal
from fleetpack.model.names import (
    DRAINED_TAINT,
    DRAINED_TAINTS,
    DRAINING_TAINT,
    DRAINING_TAINTS,
    JOURNAL_ANNOTATION,
    PREFIX,
)
from fleetpack.model.nodes import Node, Taint
from fleetpack.model.resources import NODES
from fleetpack.rules.goals import stays_closed
from fleetpack.support.fields import Json

PHASE_LABEL = PREFIX + "drain"  # lets a pass find unfinished work without listing every node
_TOO_LONG = "FieldValueTooLong"


class JournalFullError(ClusterError):
    """The journal doesn't fit on its node: all of an object's annotations share 256 KiB."""


def is_marked(node: Node) -> bool:
    """Return whether the node has any fleetpack's journal, label or taint."""
    return (
        JOURNAL_ANNOTATION in node.metadata.annotations
        or PHASE_LABEL in node.metadata.labels
        or len(_foreign_taints(node)) < len(node.spec.taints)
    )


def has_outdated_taint(node: Node) -> bool:
    """Return whether a taint of ours has a key that cluster-autoscaler would copy."""
    taints = filter(None, (node.draining_taint, node.drained_taint))
    return any(taint.key not in (DRAINING_TAINT, DRAINED_TAINT) for taint in taints)


class Marks:
    """Writes the marks of one fleetpack, the `instance`, which is named by its namespace.

    Each method returns whether it wrote. It doesn't if the node is gone or is no longer ours.
    """

    def __init__(self, cluster: Cluster, instance: str) -> None:
        self._cluster = cluster
        self.instance = instance
        self.on_write: Callable[[Node], None] = lambda node: None
        self.writes = 0

    def unfinished(self) -> list[Node]:
        """List the nodes that are being drained or held closed, by their label."""
        selector = f"{PHASE_LABEL} in (draining, ended, held)"
        return self._cluster.list(Target(NODES), Node, labelSelector=selector).items

    def claim(self, journal: Journal) -> bool:
        """Put a journal on a node that has no marks, or only those of a finished drain of ours."""

        def is_free(node: Node) -> bool:
            stored = read_journal(node, self.instance)
            if stored is None:
                return not is_marked(node) and node.metadata.uid == journal.node_uid
            # A retry may follow a lost reply.
            return stored.id == journal.id or stored.phase in ("held", "drained")

        return self._write(journal.node, journal, is_free)

    def save(self, journal: Journal) -> bool:
        """Update a journal that is on its node. A taint that someone has removed is not put back.

        If the journal no longer fits there, a drain under way gets JournalFullError, and any other
        node is opened.
        """

        def is_intact(node: Node) -> bool:
            stored = read_journal(node, self.instance)
            taint = node.draining_taint if journal.phase == "draining" else node.drained_taint
            carried = stored is not None and stored.id == journal.id
            return carried and (journal.phase == "ended" or taint is not None)

        try:
            return self._write(journal.node, journal, is_intact)
        except JournalFullError:
            if journal.phase == "draining":
                raise
        self.clear(journal.node, journal.id)  # a node must always be able to open
        return False

    def clear(self, name: str, drain: str | None = None) -> bool:
        """Remove our marks. Given the id of a `drain`, spare the marks of any other drain.

        Raises NewerFormatError for a journal that a later release wrote.
        """

        def is_ours(node: Node) -> bool:
            stored = read_journal(node, self.instance)
            if stored and drain not in (None, stored.id):
                return False
            return is_marked(node) and owner_of(node) in (None, self.instance)

        return self._write(name, None, is_ours)

    def erase(self, name: str, spared: Container[str] = ()) -> bool:
        """Remove our marks without reading the journal, unless its phase is among the `spared`."""

        def is_ours(node: Node) -> bool:
            wanted = is_marked(node) and node.metadata.labels.get(PHASE_LABEL, "") not in spared
            return wanted and owner_of(node) in (None, self.instance)

        return self._write(name, None, is_ours)

    def _write(self, name: str, journal: Journal | None, allowed: Callable[[Node], bool]) -> bool:
        target = Target(NODES, name)

        def attempt() -> bool:
            node = self._cluster.get(target, Node)
            if node is None or not allowed(node):
                return False
            self.writes += 1
            try:
                written = self._cluster.merge_patch(target, self._patch(node, journal))
            except NotFoundError:
                return False
            except ClusterError as error:
                if journal and any(cause.get("reason") == _TOO_LONG for cause in error.causes):
                    message = f"The annotations of {name} leave no room for the drain's journal."
                    raise JournalFullError(message, error.status) from error
                raise
            self.on_write(msgspec.convert(written, Node))
            return True

        return retry_on_conflict(f"the node {name}", attempt)

    def _patch(self, node: Node, journal: Journal | None) -> Json:
        """Return the patch that gives a node this journal's marks, or with None removes ours.

        The patch names the node's version, so it fails if anyone has changed the node since.
        """
        taint = self._taint(journal) if journal else None
        text = msgspec.json.encode(journal).decode() if journal else None
        return {
            "metadata": {
                "resourceVersion": node.metadata.resource_version,
                "labels": {PHASE_LABEL: journal.phase if journal else None},
                "annotations": {JOURNAL_ANNOTATION: text},
            },
            "spec": {"taints": [*_foreign_taints(node), *filter(None, [taint])] or None},
        }

    def _taint(self, journal: Journal) -> Taint | None:
        """Return the taint that goes with a journal's phase, if any."""
        if journal.phase == "draining":
            return Taint(DRAINING_TAINT, effect="NoSchedule")
        if journal.phase == "drained":
            return Taint(DRAINED_TAINT, effect="PreferNoSchedule")
        closed = journal.held_until or stays_closed(journal)
        return Taint(DRAINED_TAINT, effect="NoSchedule") if closed else None


def _foreign_taints(node: Node) -> list[Taint]:
    ours = (*DRAINING_TAINTS, *DRAINED_TAINTS)
    return [taint for taint in node.spec.taints if taint.key not in ours]
