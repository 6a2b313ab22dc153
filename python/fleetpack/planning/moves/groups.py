"""The unit in which moves are ordered, and the limits on how many such units a pass starts."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from fleetpack.fleet.fleet import Fleet
from fleetpack.model.consolidations import Drain, Move, Obstacle, Room
from fleetpack.model.names import PREFIX
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.rules.goals import Goal
from fleetpack.rules.limits import over_eviction_limit
from fleetpack.rules.under_way import drains_under_way


@dataclass(eq=False, frozen=True)
class MoveGroup:
    """Moves that are made together or not at all: one drain, or the rooms of a pod or a gang."""

    rules: PoolRules  # as they hold on its nodes, where policies overlap
    goal: Goal
    drain: Drain | None = None
    rooms: tuple[Room, ...] = ()

    @property
    def policy(self) -> str:
        return self.rules.policy

    @property
    def gpus(self) -> int:
        """Return how many GPUs the moves free."""
        return self.drain.gpus if self.drain else 0

    @cached_property
    def nodes(self) -> tuple[str, ...]:
        """Return the nodes that are closed while the pods move."""
        return tuple(dict.fromkeys(part.node for part in self._parts))

    @cached_property
    def moves(self) -> tuple[Move, ...]:
        return tuple(move for part in self._parts for move in part.moves)

    @cached_property
    def workloads(self) -> frozenset[str]:
        return frozenset(move.workload for move in self.moves)

    @property
    def _parts(self) -> Iterable[Drain | Room]:
        return (self.drain,) if self.drain else self.rooms


class PassLimits(NamedTuple):
    """What limits the next pass, beyond each policy's own options."""

    waiting_policies: Collection[str] = ()  # they start nothing in this pass
    max_evictions: int | None = None  # over all policies
    timing: bool = True  # whether windows, and a goal's own reasons to wait, delay drains


class Allowance:
    """Counts the groups that a pass starts against `max-nodes`, `--max-evictions` and cooldowns.

    The drains that an earlier pass has left under way count as if this pass had started them.
    """

    def __init__(self, fleet: Fleet, max_evictions: int | None) -> None:
        self.taken: Counter[str] = Counter()  # nodes, by policy
        self._fleet, self._evictions_left = fleet, max_evictions
        self._max_nodes: dict[str, int] = {}
        earlier = drains_under_way(fleet.snapshot)
        self._under_way = Counter(journal.policy for journal in earlier)
        self._moved = {move.plan.workload for journal in earlier for move in journal.moves}

    def is_spent(self, rules: PoolRules) -> bool:
        """Return whether the policy may take no more nodes in this pass."""
        return self._nodes_left(rules) <= 0

    def refusal(self, group: MoveGroup) -> Obstacle | None:
        """Return the limit that the group would exceed if it started too, or None."""
        nodes, most = len(group.nodes), self._most_nodes(group.rules)
        if nodes > max(most, 1):  # so no later pass could start it either
            message = f"Its gang needs {nodes} nodes at once; raise {PREFIX}max-nodes to {nodes}."
            return Obstacle(Reason.MAX_NODES, message)
        for rules in group.rules.policies:
            if nodes > self._nodes_left(rules):
                whose = "" if rules is group.rules else f" of the policy {rules.policy}"
                return Obstacle(Reason.MAX_NODES, f"max-nodes{whose} holds it back.")
        if obstacle := over_eviction_limit(len(group.moves), self._evictions_left):
            return obstacle
        if group.rules.cooldown and not self._moved.isdisjoint(group.workloads):
            workload = min(self._moved & group.workloads)
            message = f"This pass moves {workload}, which then rests for {PREFIX}cooldown."
            return Obstacle(Reason.COOLDOWN, message)
        return None

    def take(self, group: MoveGroup) -> None:
        """Count a group as started, for every policy that selects its nodes."""
        for rules in group.rules.policies:
            self.taken[rules.policy] += len(group.nodes)
        self._moved |= group.workloads
        if self._evictions_left is not None:
            self._evictions_left -= len(group.moves)

    def _nodes_left(self, rules: PoolRules) -> int:
        return self._most_nodes(rules) - self._under_way[rules.policy] - self.taken[rules.policy]

    def _most_nodes(self, rules: PoolRules) -> int:
        if rules.policy not in self._max_nodes:
            size = self._fleet.sets.pool(rules.selector).bit_count()
            self._max_nodes[rules.policy] = rules.max_nodes.of(size)
        return self._max_nodes[rules.policy]
