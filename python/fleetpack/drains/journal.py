"""Reads the journal on a Node, in any released format, and makes the journals of new drains."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Literal

import msgspec
from msgspec.structs import replace

from fleetpack.model.consolidations import Consolidation, Drain, Move
from fleetpack.model.journal import JOURNAL_FORMAT, Arrival, Awaited, Journal, TrackedMove
from fleetpack.model.names import JOURNAL_ANNOTATION
from fleetpack.model.nodes import Node
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.goals import MAKE_ROOM
from fleetpack.rules.recovery import pod_named
from fleetpack.support.records import DamagedRecordError, Record, read_versioned

_MOST_MOVES = 10_000  # on one node


class _Owned(msgspec.Struct):
    instance: str


class _Format1Move(Record, frozen=True, kw_only=True):
    pod: str
    uid: str
    workload: str
    state: Literal["planned", "asked", "evicted", "done", "skipped"] = "planned"
    planned: str | None = None
    predicted: str | None = None
    actual: str | None = None
    astray: bool = False
    awaits: Awaited = "ready"
    since: datetime | None = None
    youngest: tuple[str, ...] = ()
    youngest_created: datetime | None = None


class _Format1(Record, frozen=True):
    """The fields that format 2 has no longer."""

    legs: tuple[_Format1Move, ...] = ()
    position: int = 0


def owner_of(node: Node) -> str | None:
    """Return the namespace of the fleetpack whose journal is on the node, if that can be read."""
    try:
        text = node.metadata.annotations[JOURNAL_ANNOTATION]
        return msgspec.json.decode(text, type=_Owned).instance
    except (KeyError, msgspec.DecodeError):
        return None


def read_journal(node: Node, instance: str) -> Journal | None:
    """Return the node's journal, or None unless it is readable and belongs to this `instance`.

    Raises NewerFormatError for a later release's journal, unless that is plainly another
    instance's.
    """
    text = node.metadata.annotations.get(JOURNAL_ANNOTATION)
    if text is None or owner_of(node) not in (None, instance):
        return None
    what = f"The drain journal on node {node.name}"
    with suppress(DamagedRecordError):
        journal = read_versioned(what, text, Journal, JOURNAL_FORMAT)
        if journal.format == 1:
            journal = _migrated(journal, read_versioned(what, text, _Format1, 1))
        # A Node that was restored or cloned, annotations and all, is not the one that we drained.
        return journal if journal.node_uid == node.metadata.uid else None
    return None


def read_journals(nodes: Iterable[Node], instance: str) -> list[Journal]:
    """Return the readable journals on these nodes that belong to this `instance`."""
    return [journal for node in nodes if (journal := read_journal(node, instance))]


def _migrated(journal: Journal, old: _Format1) -> Journal:
    """Convert a journal of format 1."""
    moves = tuple(
        TrackedMove(
            plan=Move(
                leg.pod,
                leg.planned,
                leg.uid,
                leg.workload,
                source=journal.node,
                predicted=leg.predicted,
                turn=old.position * _MOST_MOVES + index,
            ),
            state="done" if leg.state == "skipped" else leg.state,
            evicted=leg.state in ("evicted", "done"),
            awaits=leg.awaits,
            since=leg.since,
            youngest=leg.youngest,
            youngest_created=leg.youngest_created,
            actual=leg.actual,
            astray=leg.astray,
        )
        for index, leg in enumerate(old.legs)
    )
    return replace(journal, format=JOURNAL_FORMAT, moves=moves)


def blank_journal(node: Node, rules: PoolRules, instance: str, time: datetime) -> Journal:
    """Return a new journal for the node, with no moves."""
    return Journal(
        format=JOURNAL_FORMAT,
        instance=instance,
        id=str(uuid.uuid4()),
        phase="draining",
        node=node.name,
        node_uid=node.metadata.uid,
        policy=rules.policy,
        planned=time,
        started=time,
        cooldown_seconds=rules.cooldown.total_seconds(),
        timeout_seconds=rules.drain_timeout.total_seconds() if rules.drain_timeout else 0,
    )


def planned_journals(
    pool: Consolidation, rules: PoolRules, snapshot: Snapshot, instance: str
) -> Iterator[Journal]:
    """Yield a new journal for each node that the plan takes pods from in this pass."""
    moves: dict[str, list[Move]] = {}
    for room in pool.rooms:
        moves.setdefault(room.node, []).extend(room.moves)
    rooms = [
        Drain(node, tuple(leaving), goal=MAKE_ROOM.name, partial=True)
        for node, leaving in moves.items()
        if leaving
    ]
    for drain in (*rooms, *pool.drains):
        if drain.swap:
            continue  # its pods move only once its placeholder has brought a node
        waiting = (pod_named(snapshot, room.pod) for room in pool.rooms if room.node == drain.node)
        yield replace(
            blank_journal(snapshot.nodes_by_name[drain.node], rules, instance, snapshot.time),
            goal=drain.goal,
            partial=drain.partial,
            gpus=0 if drain.partial else drain.gpus,
            cost_per_hour=None if drain.partial else drain.cost_per_hour,
            moves=tuple(TrackedMove(plan=m) for m in sorted(drain.moves, key=lambda m: m.turn)),
            arrivals=tuple(Arrival(pod.key, workload=pod.workload) for pod in waiting if pod),
        )
