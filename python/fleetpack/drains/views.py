"""Builds the `View` that a drain's step gets: the cluster, and what the other drains are doing."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from fleetpack.drains.actions import View
from fleetpack.drains.budget import PassBudget
from fleetpack.drains.moving import Mover
from fleetpack.drains.settings import Instructions
from fleetpack.drains.store import JournalStore
from fleetpack.drains.turns import (
    drains_allowed_to_move,
    moves_in_flight,
    moves_in_line,
    plan_of,
    replicas_out,
)
from fleetpack.gpus.ways import nodes_touched
from fleetpack.model.consolidations import Move
from fleetpack.model.journal import Journal
from fleetpack.model.resources import NODES, PODS, Resource
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.goals import GOALS
from fleetpack.rules.landing.lookahead import Lookahead


@dataclass(frozen=True)
class Round:
    """What all drains see alike in one round of the queue. `View` explains the fields."""

    snapshot: Snapshot
    turns: Collection[str]  # the ids of the drains that may start a move
    lines: Mapping[object, Sequence[Move]]  # by `plan_of`
    moving: Mapping[str, int]
    out: Mapping[str, int]


class Views:
    """Makes the views of one run of the queue, and keeps the lookahead that they share."""

    def __init__(
        self, store: JournalStore, mover: Mover, budget: PassBudget, instructions: Instructions
    ) -> None:
        self._store, self._mover = store, mover
        self._budget, self._instructions = budget, instructions
        self._lookahead: Lookahead | None = None
        # Nodes that this pass has closed, or opened for a Pending pod. None is closed twice.
        self.decided_nodes: set[str] = set()

    def lookahead(self, snapshot: Snapshot) -> Lookahead:
        """Return the model of the schedulers. It reads the whole fleet, so it is made only once."""
        if self._lookahead is None:
            self._lookahead = Lookahead(snapshot)
        return self._lookahead

    def refresh(self, snapshot: Snapshot, changes: Sequence[tuple[Resource, Any]]) -> None:
        """Tell the lookahead which nodes the changed objects concern."""
        if self._lookahead and changes:
            self._lookahead.refresh(snapshot, _nodes_in(changes))

    def rules(self, journal: Journal, snapshot: Snapshot) -> PoolRules | None:
        """Return the rules on a drain's node, or None if its policy is gone or unread."""
        rules = self._instructions.policies.get(journal.policy)
        node = snapshot.nodes_by_name.get(journal.node)
        return rules.on(node) if rules and node else rules

    def begin_round(self, snapshot: Snapshot, now: datetime) -> Round:
        """Work out whose turn it is, and count the moves in flight."""
        journals = list(self._store.journals.values())
        rules_of = partial(self.rules, snapshot=snapshot)
        turns = (
            set() if self._budget.is_spent() else drains_allowed_to_move(journals, rules_of, now)
        )
        lines, moving = moves_in_line(journals, turns), moves_in_flight(journals)
        return Round(snapshot, turns, lines, moving, replicas_out(journals, snapshot))

    def of(self, journal: Journal, current: Round) -> View:
        """Return what one drain's step may know and do in this round."""
        store, snapshot, its_turn = self._store, current.snapshot, journal.id in current.turns
        rules = self.rules(journal, snapshot)
        peers = [other for other in store.draining() if other.id != journal.id] if rules else []
        wants_turn = its_turn or any(move.unanswered for move in journal.moves)
        lookahead = self.lookahead(snapshot) if wants_turn and rules else None
        closable: set[str] = set()
        others: list[Move] = []
        if lookahead and rules:
            waiting = (peer.node for peer in peers if not store.is_claimed(peer))
            closable = {*lookahead.closable(rules), *waiting} - self.decided_nodes - {journal.node}
            alike = (peer for peer in peers if plan_of(peer) == plan_of(journal))
            others = [move.plan for peer in alike for move in peer.moves_in("planned")]
        own_timeout = rules.drain_timeout if rules else timedelta(seconds=journal.timeout_seconds)
        return View(
            snapshot=snapshot,
            timeout=own_timeout or self._budget.settings.timeout,
            rules=rules,
            lookahead=lookahead,
            objection=self._instructions.objections.get(journal.id),
            claimed=store.is_claimed(journal),
            admitted=journal.id in self._mover.admitted,
            its_turn=its_turn,
            may_evict=not self._budget.is_spent() or self._budget.may_finish_surges(journal),
            may_steer=self._mover.can_steer,
            others=others,
            in_line=current.lines.get(plan_of(journal), ()),
            rooms_to_make=any(map(_is_making_room, peers)),
            moving=current.moving,
            out=current.out,
            closable=closable,
            evictions_left=self._evictions_left(journal, peers),
        )

    def _evictions_left(self, journal: Journal, peers: Sequence[Journal]) -> int | None:
        """Return what `--max-evictions` leaves once the drains ahead of this one have finished."""
        left, admitted = self._budget.evictions_left(), self._mover.admitted
        ahead = (p for p in peers if p.id in admitted or (p.begun and not journal.begun))
        return None if left is None else left - sum(len(peer.to_evict) for peer in ahead)


def _is_making_room(journal: Journal) -> bool:
    """Return whether a drain makes room for a Pending pod, and has pods that have yet to land."""
    to_land = any(m.state == "planned" or m.awaits_node or m.unanswered for m in journal.moves)
    return to_land and GOALS[journal.goal].serves_pending_pods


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
