"""What a pass may start, and the limits on how much of it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from fleetpack.model.consolidations import GoalName, Move, Obstacle
from fleetpack.model.names import PREFIX
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.rules.limits import over_eviction_limit


@dataclass(eq=False, frozen=True)
class Errand:
    """Moves that go together or not at all: one drain, or the room for a pod or a gang."""

    rules: PoolRules
    goal: GoalName
    nodes: tuple[str, ...]  # closed while it runs
    moves: tuple[Move, ...]
    gpus: int = 0
    arrivals: tuple[tuple[str, str], ...] = ()  # each waiting pod, and the node that it gets

    @cached_property
    def workloads(self) -> frozenset[str]:
        return frozenset(move.workload for move in self.moves)


class Allowance:
    """What is left of `max-nodes` and `--max-evictions`, and the cooldowns that the pass starts."""

    def __init__(self, max_nodes: Mapping[str, int], max_evictions: int | None) -> None:
        self.taken: Counter[str] = Counter()  # nodes, by policy
        self._max_nodes, self._max_evictions = max_nodes, max_evictions
        self._evictions = 0
        self._moved: set[str] = set()

    def is_spent(self, policy: str) -> bool:
        return self.taken[policy] >= self._max_nodes[policy]

    def refusal(self, errand: Errand) -> Obstacle | None:
        policy, limit = errand.rules.policy, self._max_evictions
        if (nodes := len(errand.nodes)) > max(self._max_nodes[policy], 1):  # in any pass
            message = f"Its gang needs {nodes} nodes at once; raise {PREFIX}max-nodes to {nodes}."
            return Obstacle(Reason.MAX_NODES, message)
        if self.taken[policy] + nodes > self._max_nodes[policy]:
            return Obstacle(Reason.MAX_NODES, "max-nodes holds it back.")
        left = None if limit is None else limit - self._evictions
        if obstacle := over_eviction_limit(len(errand.moves), left):
            return obstacle
        if errand.rules.cooldown and not self._moved.isdisjoint(errand.workloads):
            workload = min(self._moved & errand.workloads)
            message = f"This pass moves {workload}, which then rests for {PREFIX}cooldown."
            return Obstacle(Reason.COOLDOWN, message)
        return None

    def take(self, errand: Errand) -> None:
        self.taken[errand.rules.policy] += len(errand.nodes)
        self._evictions += len(errand.moves)
        self._moved |= errand.workloads
