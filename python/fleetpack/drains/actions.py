"""The `View` that goes into a drain's step, and the actions that can come out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TypeAlias

from fleetpack.model.consolidations import Move
from fleetpack.model.journal import Ending, TrackedMove
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.landing.lookahead import Lookahead

TAINT_REMOVED = Ending(
    "released", Reason.TAINT_REMOVED, "Someone removed the taint or the journal.", set_aside=True
)


@dataclass(frozen=True, kw_only=True)
class View:
    """The cluster, and what the queue allows one drain just now."""

    # Its history is empty: a drain must not run into the cooldown that it causes.
    snapshot: Snapshot
    timeout: timedelta
    rules: PoolRules | None = None  # None where there is an objection, or the drain has ended
    lookahead: Lookahead | None = None  # needed only when it is the drain's turn
    objection: Ending | None = None  # why it may not go on
    claimed: bool = True  # whether its node has been tainted
    admitted: bool = True  # whether it has moved a pod in this pass
    its_turn: bool = True  # whether it may start a move
    may_evict: bool = True  # whether it may finish a surge
    may_steer: bool = True
    rooms_to_make: bool = False  # whether other drains that make room have pods yet to land
    others: Sequence[Move] = ()  # what the other drains of its plan have left
    in_line: Sequence[Move] = ()  # the moves of its plan that could start now, its own included
    moving: Mapping[str, int] = field(default_factory=dict)  # by workload: all moves in flight
    out: Mapping[str, int] = field(default_factory=dict)  # of those, the ones not Ready again
    closable: Collection[str] = ()
    evictions_left: int | None = None


@dataclass(frozen=True)
class Claim:
    """Taint the drain's node, and put the journal on it."""


@dataclass(frozen=True)
class Close:
    """Taint other nodes, which would draw the next replacement."""

    nodes: frozenset[str]


@dataclass(frozen=True)
class Detach:
    """Start a surge: take the pod out of its ReplicaSet. `move` is journalled first."""

    move: TrackedMove


@dataclass(frozen=True)
class Evict:
    """Ask the Eviction API to remove the pod. `move` is journalled first."""

    move: TrackedMove


@dataclass(frozen=True)
class PutBack:
    """Give a detached pod back to its ReplicaSet. `move` is as it will be afterwards."""

    move: TrackedMove


@dataclass(frozen=True)
class End:
    """End the drain, which opens its node or holds it closed."""

    ending: Ending


@dataclass(frozen=True)
class File:
    """Take an ended drain's outcome from its node to the history."""


@dataclass(frozen=True)
class Forget:
    """Drop an ended drain's journal, since all its replacements have recovered."""


@dataclass(frozen=True)
class Wait:
    """Do nothing yet. A wait with a `reason` ends the drain if it lasts too long."""

    message: str
    reason: str | None = None  # to give up with; None while a move's own deadline is running
    patient: bool = True  # False where a drain that has not begun should not wait long
    seconds: float = 0  # without this, until the cluster changes


Action: TypeAlias = Claim | Close | Detach | Evict | PutBack | End | File | Forget | Wait
