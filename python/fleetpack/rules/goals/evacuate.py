"""The goal `evacuate`: move every pod that can move off the nodes that a policy names."""

from collections.abc import Iterable

from fleetpack.fleet.fleet import Fleet
from fleetpack.model.journal import Arrival
from fleetpack.model.nodes import Node
from fleetpack.model.rules import PoolRules
from fleetpack.rules.goals.goal import Goal


def evacuated_nodes(fleet: Fleet, policy: PoolRules) -> int:
    """Return the set of the pool's nodes that the policy's `evacuate` selector names."""
    if policy.evacuate is None:
        return 0
    return fleet.sets.pool(policy.evacuate) & fleet.sets.pool(policy.selector)


class Evacuate(Goal):
    """Takes nodes out of service, and keeps them closed for as long as Git names them."""

    name = "evacuate"
    afterwards = "closed"
    doing = "evacuating"
    done_in_part = "evacuated part of"
    note = "to evacuate it"

    def sources(self, fleet: Fleet, policy: PoolRules) -> int:
        return evacuated_nodes(fleet, policy)

    def why_unwanted(self, node: Node, policy: PoolRules, arrivals: Iterable[Arrival]) -> str:
        return "" if policy.evacuates(node) else "Its policy no longer evacuates the node."


EVACUATE = Evacuate()
