"""Where pods may go, and which of a node's pods may leave while others stay."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.occupancy import Occupancy
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.rules import PoolRules
from fleetpack.rules.goals import Goal, evacuated_nodes
from fleetpack.rules.inspection import Inspection, Inspector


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
