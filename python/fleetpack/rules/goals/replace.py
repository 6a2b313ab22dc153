"""The goal `replace`: move a node's pods to the cheaper node that a placeholder has brought."""

from collections.abc import Iterable

from fleetpack.fleet.fleet import Fleet
from fleetpack.model.consolidations import Drain
from fleetpack.model.journal import Arrival
from fleetpack.model.nodes import Node
from fleetpack.model.rules import PoolRules
from fleetpack.rules.goals.goal import Goal
from fleetpack.rules.swaps import arrived_swap


class Replace(Goal):
    """Empties one node onto one new node. `rules.swaps` decides when to ask for that node."""

    name = "replace"
    needs_whole_node = True
    is_optional = True
    swaps_node = True
    afterwards = "held"
    doing = "replacing"
    purpose = "replace"
    note = "for a cheaper node"

    def sources(self, fleet: Fleet, policy: PoolRules) -> int:
        swap = arrived_swap(fleet, policy)
        return 1 << swap[0] if swap else 0

    def destinations(self, fleet: Fleet, policy: PoolRules, source: int) -> int:
        swap = arrived_swap(fleet, policy)
        return 1 << swap[1] if swap else 0

    def why_unwanted(self, node: Node, policy: PoolRules, arrivals: Iterable[Arrival]) -> str:
        return "" if policy.replace_nodes else "Its policy no longer replaces nodes."


REPLACE = Replace()


def moves_to_new_node(drain: Drain) -> bool:
    """Return whether a planned drain moves pods to a swap's node, rather than asks for one."""
    return drain.goal == REPLACE.name and drain.swap is None
