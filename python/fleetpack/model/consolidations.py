"""The values in which a plan says what each policy would do to its pool.

The `Record`s are printed as JSON and stored in reports and journals, so fields may be added but
never changed. A `Move` is the one value for a pod that moves: the planner makes it, and a drain
keeps it in its journal, beside what the drain has learnt since.
"""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from fleetpack.model.placeholders import Swap
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import Strategy
from fleetpack.support.records import Record

Method = Literal["evict", "surge"]
Gathered = Literal["node", "zone"]
GoalName = Literal["consolidate", "evacuate", "make-room", "replace"]


class Move(Record, frozen=True):
    """One pod's way to another node, by an eviction or by a surge."""

    pod: str  # namespace/name
    to: str | None  # None for a pod that will not come back
    uid: str = ""
    workload: str = ""
    gpu_milli: int = 0  # thousandths of a GPU, over all its cards
    only_replica: bool = False
    source: str = ""  # the node that it leaves
    cards: tuple[int, ...] = ()  # of `to`
    method: Method = "evict"
    gathered: Gathered | None = None  # if all of several replicas were on one node or in one zone
    # The rest is known only for the moves of the next pass. A later move is `predicted` only if
    # the next pass's landings take its room, and then on the node that still has room for it.
    steered: bool = False  # an anchor draws the replacement to `to`
    predicted: str | None = None  # where its scheduler will put the replacement
    turn: int = 0  # its place in the order of all the pass's moves

    @property
    def expected_on(self) -> str | None:
        """Return the node on which the replacement will run, as far as that is known."""
        return self.to and (self.predicted or self.to)

    @property
    def causes_downtime(self) -> bool:
        """Return whether the pod's workload has no Ready pod for a while during the move."""
        return self.only_replica and self.method == "evict"

    def unrehearsed(self) -> "Move":
        """Return the move without what is known only of the next pass."""
        return replace(self, steered=False, predicted=None, turn=0)


class OpenedNode(Record, frozen=True):
    """An empty GPU node that an evacuation takes into use."""

    node: str
    gpus: int
    cost_per_hour: str | None = None


class Drain(Record, frozen=True):
    """The moves that leave one node."""

    node: str
    moves: tuple[Move, ...]
    gpus: int = 0
    cost_per_hour: str | None = None  # a decimal number
    goal: GoalName = "consolidate"
    partial: bool = False  # other pods stay, so the node is not emptied
    waits_for: str = ""  # in a sentence, why it is left to a later pass
    strands: tuple[str, ...] = ()  # the pods that `gpu-only` evicts although they fit nowhere
    opens: tuple[OpenedNode, ...] = ()  # those that no earlier drain of the plan opens
    swap: Swap | None = None  # set until the node that replaces this one has come


class Waiting(Record, frozen=True):
    """A pod that waits beside enough free GPUs, and for which the next pass makes no room."""

    pod: str
    reason: str
    message: str
    node: str | None = None  # where it would fit after `moves`; None if no moves would do
    moves: tuple[Move, ...] = ()


class Room(Record, frozen=True):
    """The moves after which a Pending pod fits on `node`."""

    pod: str
    node: str
    moves: tuple[Move, ...]
    gang: str = ""  # namespace/name; the rooms of one gang are made all or none

    def postponed(self, reason: str, message: str) -> Waiting:
        """Return the entry for the room's pod, when the room is not made in the next pass."""
        moves = tuple(move.unrehearsed() for move in self.moves)
        return Waiting(self.pod, str(reason), message, self.node, moves)


class Blocker(Record, frozen=True):
    """An `Obstacle` as the plan prints it, with the line that would lift it."""

    reason: str
    pod: str | None
    message: str
    remedy: str | None = None  # the line for the policy's annotations that lifts it
    cause: str = ""  # what it has in common with others that the same change would lift
    option: tuple[str, str] | None = None  # the key and value that lift this one alone

    @property
    def advice(self) -> str:
        """Return what to do about it: the end of its message, or else its reason's remedy."""
        return self.message.partition("; ")[2] or Reason(self.reason).remedy or self.message


class Kept(Record, frozen=True):
    """A node that the plan does not empty, with the first of its blockers as the reason."""

    node: str
    reason: str
    message: str
    blockers: tuple[Blocker, ...] = ()


class BlockerGroup(Record, frozen=True, kw_only=True):
    """The blockers of one cause, over all pools, and what lifting only them would free."""

    cause: str
    title: str  # "hf-cache in 6 workloads"
    reason: str
    nodes: tuple[str, ...]
    nodes_held_alone: int  # those that have no other blocker
    nodes_freed: int | None  # an estimate; None if the fleet was too large to work it out
    gpus_freed: int | None
    remedy: str
    options: dict[str, tuple[str, str]] = {}  # by policy: the option's key and its whole new value


def by_gain(groups: Iterable[BlockerGroup]) -> list[BlockerGroup]:
    """Return the groups, those that would free the most GPUs first.

    A group without a figure comes after the groups that are known to free something.
    """
    return sorted(groups, key=lambda each: -(0.5 if each.gpus_freed is None else each.gpus_freed))


class NodeUsage(Record, frozen=True):
    """The thousandths in use on each card of a node, now and after the whole plan."""

    node: str
    role: Literal["drain", "later", "kept", "empty"]
    before: tuple[int, ...]
    after: tuple[int, ...]
    known: bool = True  # if not, its use can't be read, and the two figures above mean nothing


class Consolidation(Record, frozen=True, kw_only=True):
    """One policy's whole plan: what it drains now and later, and why the other nodes stay."""

    policy: str
    # Consolidating, NoMatchingNodeSelector, NoCandidate, NoDrainableNode, or why drains must wait.
    reason: str
    message: str = ""
    strategy: Strategy = "first-fit"
    drains: tuple[Drain, ...] = ()  # exactly those that the next pass starts
    later: tuple[Drain, ...] = ()  # the rest, in order: they fit, but are not rehearsed
    kept: tuple[Kept, ...] = ()  # every other node of the pool
    warnings: tuple[str, ...] = ()
    gpus: int = 0
    gpus_used_milli: int = 0
    gpus_freed: int = 0  # by `drains` and `later` together, less the nodes that they open
    gpus_freed_bound: int | None = None  # no plan under this policy frees more
    stranded_milli_before: int = 0  # free GPU capacity on nodes that are in use
    stranded_milli_after: int = 0
    nodes: tuple[NodeUsage, ...] = ()
    rooms: tuple[Room, ...] = ()  # those that this pass makes
    waiting: tuple[Waiting, ...] = ()
    evacuating: tuple[str, ...] = ()  # the nodes that `evacuate` names
    estimated_seconds: int | None = None  # for the whole plan; None if no start-up time is known


class StrategyScore(Record, frozen=True, kw_only=True):
    """What one strategy's whole plan does to a pool."""

    strategy: Strategy
    nodes: int
    gpus: int
    evictions: int
    stranding_drains: int = 0  # drains after which a pod finds no node; only `gpu-only` has any
    stranded_pods: int = 0
    gpus_bound: int | None = None
    cost_per_hour: str | None = None  # saved, if every drained node has a price


class Comparison(Record, frozen=True):
    """What each strategy would do to one policy's pool."""

    policy: str
    strategy: Strategy  # the one that the policy uses
    scores: tuple[StrategyScore, ...]  # gpu-only, first-fit, optimal


class Impact(Record, frozen=True):
    """What some drains and rooms free, save and restart, added up.

    `gpus` and the savings are net of the nodes that are opened, and never negative.
    """

    nodes: int = 0
    gpus: int = 0
    restarts: int = 0
    lost_pods: int = 0  # evicted, and nothing brings them back
    namespaces: tuple[str, ...] = ()
    savings_per_day: Decimal = Decimal(0)  # an estimate, over the nodes that have a price
    priced_nodes: int = 0
    services_down: int = 0  # the workloads that are left without a Ready pod for a while
    surges: int = 0  # restarts whose replacement starts first
    opened_nodes: int = 0
    workloads_down: tuple[str, ...] = ()  # those that `services_down` counts


def impact_of(drains: Iterable[Drain], rooms: Iterable[Room] = ()) -> Impact:
    """Return what the drains and rooms add up to."""
    drains = list(drains)
    emptied = [drain for drain in drains if not drain.partial]
    steps: list[Drain | Room] = [*drains, *rooms]
    moves = [move for step in steps for move in step.moves]
    returning = [move for move in moves if move.to is not None]
    prices = [Decimal(drain.cost_per_hour) for drain in emptied if drain.cost_per_hour]
    opened = [node for drain in drains for node in drain.opens]
    costs = [Decimal(node.cost_per_hour) for node in opened if node.cost_per_hour]
    down = {move.workload for move in returning if move.causes_downtime}
    return Impact(
        nodes=len(emptied),
        gpus=max(sum(drain.gpus for drain in emptied) - sum(node.gpus for node in opened), 0),
        restarts=len(returning),
        lost_pods=len(moves) - len(returning),
        namespaces=tuple(sorted({move.pod.partition("/")[0] for move in returning})),
        savings_per_day=24 * max(sum(prices, Decimal(0)) - sum(costs), Decimal(0)),
        priced_nodes=len(prices),
        services_down=len(down),
        workloads_down=tuple(sorted(down)),
        surges=sum(move.method == "surge" for move in returning),
        opened_nodes=len(opened),
    )


def whole_impact(pools: Sequence[Consolidation]) -> Impact:
    """Return the impact of the whole plan, later passes included."""
    return impact_of(all_drains(pools), (room for pool in pools for room in pool.rooms))


def next_impact(pools: Sequence[Consolidation]) -> Impact:
    """Return the impact of the next pass alone."""
    return impact_of(next_drains(pools), (room for pool in pools for room in pool.rooms))


def next_drains(pools: Iterable[Consolidation]) -> list[Drain]:
    """Return the drains that the next pass starts."""
    return [drain for pool in pools for drain in pool.drains]


def all_drains(pools: Iterable[Consolidation]) -> list[Drain]:
    """Return the drains of the next pass and of later ones."""
    return [drain for pool in pools for drain in (*pool.drains, *pool.later)]


class Obstacle(Struct, frozen=True):
    """A rule's answer that a node or a pod must stay, and what would change that."""

    reason: str
    message: str
    pod: str | None = None  # namespace/name; None if it concerns the whole node
    # A drain that meets it waits, as for a budget that its own evictions have spent.
    passing: bool = False
    cause: str = ""  # a noun phrase that it shares with others that one change would lift
    option: tuple[str, str] | None = None  # the policy's option and value that would lift it
