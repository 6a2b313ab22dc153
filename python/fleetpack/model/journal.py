"""A drain's journal: all that a later pass needs to go on with it, or to undo it."""

from collections.abc import Container
from datetime import datetime
from typing import Literal

from msgspec.structs import replace

from fleetpack.model.consolidations import GoalName, Move
from fleetpack.support.records import Record

JOURNAL_FORMAT = 2

# "vetoed": refused before any pod was touched. "released": given up on the way.
DrainResult = Literal["drained", "vetoed", "released", "in-progress"]

# docs/architecture.md draws both of these.
Phase = Literal["draining", "ended", "held", "drained", "followed"]
# In "detaching" and "asked", the request may or may not have reached the API server.
MoveState = Literal["planned", "detaching", "detached", "asked", "evicted", "done"]

# How far a move is followed: until the pod has gone, its replacement has a node, or that is Ready.
Awaited = Literal["nothing", "gone", "placed", "ready"]


class Ending(Record, frozen=True):
    """How a drain ended, and what follows from that."""

    result: DrainResult
    reason: str = ""
    message: str = ""
    set_aside: bool = False  # trying this node again at once would end the same way
    halts: bool = False  # the pass moves no other pod


class Arrival(Record, frozen=True):
    """A waiting pod for which a drain made room."""

    pod: str
    node: str | None = None  # where it started, once it has
    workload: str = ""


class TrackedMove(Record, frozen=True, kw_only=True, omit_defaults=True):
    """A move of the plan, with all that the drain has learnt of it."""

    plan: Move
    state: MoveState = "planned"
    evicted: bool = False  # a pod may also leave by itself
    awaits: Awaited = "ready"
    since: datetime | None = None
    pods_version: str = ""  # a resourceVersion from just before the request, to replay a watch from
    owner: str = ""  # the uid of the pod's controller
    owner_unknown: bool = False  # with no pod left, an operator's kind can pass for a built-in one
    start_up_seconds: float = 0  # what the pod itself took to become Ready
    # The workload's youngest pods before the move. Any pod after them may be its replacement.
    youngest: tuple[str, ...] = ()
    youngest_created: datetime | None = None
    replacements: tuple[str, ...] = ()  # their uids, once they have nodes
    actual: str | None = None
    astray: bool = False  # its replacement opened an empty node, left the pool or came back
    slow: bool = False  # its replacement is starting, and nothing else waits for that
    overdue: bool = False
    min_ready_seconds: float = 0  # the policy's, which may be gone when this is needed
    failed: bool = False  # the pod was evicted, and its replacement shows a fault or is overdue
    stops_by: datetime | None = None  # the end of the evicted pod's grace period, or of the pod
    down: bool = False  # the workload has no Ready pod just now, because of this move
    downtime_seconds: float = 0

    @property
    def in_flight(self) -> bool:
        """Return whether the move has begun, and is not over."""
        return self.state not in ("planned", "done")

    @property
    def unanswered(self) -> bool:
        """Return whether a request is journalled whose effect is not known yet."""
        return self.state in ("detaching", "asked")

    @property
    def returns(self) -> bool:
        """Return whether the pod's owner will replace it."""
        return self.awaits in ("placed", "ready")

    @property
    def awaits_node(self) -> bool:
        """Return whether a replacement is due, and has no node yet."""
        return self.state in ("detached", "evicted") and self.returns and not self.actual

    @property
    def unrecovered(self) -> bool:
        """Return whether the pod was evicted, and its replacement has no node or has failed."""
        return self.evicted and (self.awaits_node or self.failed)


class Journal(Record, frozen=True, kw_only=True, omit_defaults=True):
    """The state of one node's drain. `Phase` and `MoveState` say how far it has got."""

    format: int
    instance: str  # the namespace of the fleetpack that owns it
    id: str
    phase: Phase
    node: str
    node_uid: str
    policy: str
    policy_uid: str = ""
    commit: str = ""
    goal: GoalName = "consolidate"
    partial: bool = False  # other pods stay
    planned: datetime | None = None  # the time of its plan, within which turns count
    started: datetime
    gpus: int = 0
    cost_per_hour: str | None = None
    # The policy's, since it may be gone or unreadable by the time that they are needed.
    cooldown_seconds: float = 0
    timeout_seconds: float = 0
    moves: tuple[TrackedMove, ...] = ()
    arrivals: tuple[Arrival, ...] = ()  # those still awaited, and those that have come
    waiting: str = ""  # for people
    stalled_since: datetime | None = None
    stalled_for: str = ""  # the reason, once a pass has ended in the stall
    ending: Ending | None = None
    ended: datetime | None = None
    held_until: datetime | None = None

    @property
    def begun(self) -> bool:
        """Return whether the drain has detached or evicted a pod, or may have."""
        return any(move.since or move.evicted for move in self.moves)

    @property
    def awaits_node(self) -> TrackedMove | None:
        """Return the move whose replacement has no node yet, if there is one."""
        return next((move for move in self.moves if move.awaits_node), None)

    @property
    def has_unsettled_move(self) -> bool:
        """Return whether a replacement has no node or has failed, or a request is unanswered."""
        return any(move.awaits_node or move.unanswered or move.failed for move in self.moves)

    @property
    def to_evict(self) -> list[TrackedMove]:
        """Return the moves whose eviction is still to come."""
        return [move for move in self.moves if not (move.evicted or move.state == "done")]

    def is_slow(self, slow_workloads: Container[str]) -> bool:
        """Return whether the drain waits only for slow moves, be they its own or other drains'."""
        if under_way := [move for move in self.moves if move.in_flight]:
            return all(move.slow for move in under_way)
        planned = self.moves_in("planned")
        return bool(planned) and all(move.plan.workload in slow_workloads for move in planned)

    def moves_in(self, *states: MoveState) -> list[TrackedMove]:
        return [move for move in self.moves if move.state in states]

    def with_move(self, changed: TrackedMove) -> "Journal":
        """Return the journal with `changed` in place of the move of the same pod."""
        moves = (changed if move.plan.uid == changed.plan.uid else move for move in self.moves)
        return replace(self, moves=tuple(moves))
