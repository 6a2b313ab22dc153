"""Why pods move. A goal says which pods may leave a node, where they may go, and for how long.

Room goes to the goals in this order: waiting pods, evacuations, cordoned nodes, consolidation.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.occupancy import Occupancy
from fleetpack.model import consolidations
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.journal import Arrival
from fleetpack.model.nodes import Node
from fleetpack.model.rules import PoolRules
from fleetpack.rules.inspection import Inspection, Inspector


@dataclass(frozen=True)
class Goal:
    name: consolidations.Goal
    # Its pods may go to empty GPU nodes, since it is not out to free GPUs.
    opens_empty_nodes: bool

    def rules(self, rules: PoolRules) -> PoolRules:
        """The vendor's rule knows only consolidation. Other goals check fit and all blockers."""
        return rules if self is CONSOLIDATE else rules.checking_fit()

    def why_unwanted(self, node: Node, rules: PoolRules, arrivals: Iterable[Arrival]) -> str:
        """Empty for as long as its drain of the node is still wanted."""
        if self is MAKE_ROOM and all(arrival.node for arrival in arrivals):
            return "The pod that waited for this room has left, or has started elsewhere."
        if self is EVACUATE and not rules.evacuates(node):
            return "Its policy no longer evacuates the node."
        return ""


CONSOLIDATE = Goal("consolidate", opens_empty_nodes=False)
EVACUATE = Goal("evacuate", opens_empty_nodes=True)
MAKE_ROOM = Goal("make-room", opens_empty_nodes=True)
GOALS = {goal.name: goal for goal in (CONSOLIDATE, EVACUATE, MAKE_ROOM)}


def evacuated_nodes(fleet: Fleet, rules: PoolRules) -> int:
    if rules.evacuate is None:
        return 0
    return fleet.sets.pool(rules.evacuate) & fleet.sets.pool(rules.selector)


class Destinations:
    """Sets of nodes. The `promised` ones are for a waiting pod, or on their way out."""

    def __init__(self, fleet: Fleet, pools: Iterable[PoolRules], promised: Iterable[str]) -> None:
        sets, self._fleet = fleet.sets, fleet
        self.evacuated = 0
        for rules in pools:
            self.evacuated |= evacuated_nodes(fleet, rules)
        self.promised = sets.of(fleet.index[name] for name in promised if name in fleet.index)
        self.usable = fleet.running & fleet.known & ~self.promised & ~self.evacuated
        self.open = self.usable & ~sets.cordoned
        self._occupied = sets.of(i for i, node in enumerate(fleet.nodes) if not node.idle)

    def of(self, goal: Goal, rules: PoolRules, *, gpu: bool) -> int:
        """Where a plan may send a pod with or without a GPU, before its own constraints."""
        nodes = self.open & self._fleet.packed(rules.sharing)
        if not goal.opens_empty_nodes:
            nodes &= self._occupied
        return nodes & self._fleet.sets.pool(rules.selector) if gpu else nodes


def movable_part(
    inspector: Inspector, node: Occupancy, rules: PoolRules, refused: Mapping[str, Obstacle]
) -> Inspection:
    """The pods that may leave though others stay, and the blockers of those others.

    `refused` has, by pod, the obstacles that the rehearsal met.
    """
    found = inspector.inspect(node, rules)
    blockers = [*found.blockers, *(refused[pod.key] for pod in found.pods if pod.key in refused)]
    # A blocker may name only one of the pods that it holds, such as one for each workload.
    fresh = blockers
    while fresh:
        held = {blocker.pod for blocker in fresh}
        rest = [info for info in found.pod_infos if info.pod.key not in held]
        if None in held or not rest:
            return Inspection([], blockers)
        if len(rest) == len(found.pod_infos):
            break
        found = inspector.inspect(replace(node, pod_infos=rest), rules)
        fresh = found.blockers
        blockers = [*blockers, *fresh]
    found.blockers = blockers
    return found
