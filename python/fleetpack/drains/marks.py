"""Every write to a Node. A journal decides the taint and the label, so the three never disagree.

`spec.taints` can only be replaced whole. Each patch therefore carries the resourceVersion that
it was computed from, and so can't undo anyone else's taint.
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
    """Each method returns whether it wrote. It doesn't if the node is gone or no longer ours."""

    def __init__(self, cluster: Cluster, instance: str) -> None:
        self._cluster = cluster
        self.instance = instance
        self.on_write: Callable[[Node], None] = lambda node: None
        self.writes = 0

    def unfinished(self) -> list[Node]:
        selector = f"{PHASE_LABEL} in (draining, ended, held)"
        return self._cluster.list(Target(NODES), Node, labelSelector=selector).items

    def claim(self, journal: Journal) -> bool:
        """For a node with no marks, or only those that an earlier drain of ours left."""

        def is_free(node: Node) -> bool:
            stored = read_journal(node, self.instance)
            if stored is None:
                return not is_marked(node) and node.metadata.uid == journal.node_uid
            # A retry may follow a lost reply.
            return stored.id == journal.id or stored.phase in ("held", "drained")

        return self._write(journal.node, journal, is_free)

    def save(self, journal: Journal) -> bool:
        """Never puts back a taint that an administrator has removed."""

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
        """With the id of a `drain`, spares another's. Raises NewerFormatError for a later one's."""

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
        if journal.phase == "draining":
            return Taint(DRAINING_TAINT, effect="NoSchedule")
        if journal.phase == "drained":
            return Taint(DRAINED_TAINT, effect="PreferNoSchedule")
        closed = journal.held_until or stays_closed(journal)
        return Taint(DRAINED_TAINT, effect="NoSchedule") if closed else None


def _foreign_taints(node: Node) -> list[Taint]:
    ours = (*DRAINING_TAINTS, *DRAINED_TAINTS)
    return [taint for taint in node.spec.taints if taint.key not in ours]
