"""The questions that every goal answers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from fleetpack.fleet.fleet import Fleet
from fleetpack.model.consolidations import Drain, GoalName, Obstacle
from fleetpack.model.journal import Arrival
from fleetpack.model.nodes import Node
from fleetpack.model.rules import PoolRules
from fleetpack.rules.rule_sets import with_full_rules


class Goal:
    """A purpose for which pods move: their sources, their destinations, and what follows.

    The defaults here describe a goal that moves what it can, and saves nothing.
    """

    name: GoalName

    # Whether the pods may go to empty GPU nodes and, if their scheduler says so, outside the pool.
    opens_empty_nodes = True
    # Whether a drain is of use only if it empties its node. If so, one pod that can't move keeps
    # the whole node. If not, the other pods move without that pod.
    needs_whole_node = False
    # Whether the goal only saves money. Such a drain gives way to a Pending pod and to other goals.
    is_optional = False
    # Whether the drain clears its node for Pending pods, and so ends only when they can start.
    serves_pending_pods = False
    # Whether a cheaper node takes the place of the drained one.
    swaps_node = False
    # Whether a running pass may add such a drain. Other goals need work at the start of a pass.
    joins_a_pass = False
    # What becomes of the node after the drain: it opens, it is held closed for `hold-drained` so
    # that an autoscaler can remove it, or it stays closed for as long as the goal is wanted.
    afterwards: Literal["open", "held", "closed"] = "open"

    # The goal in the words of statuses, Events and reports. A node's name follows the first three.
    doing = "draining"
    purpose = "empty"  # "Evicted to empty the node ..."
    done_in_part = "moved pods off"  # for a drain that ended well and did not empty its node
    note = ""  # beside a drain in the report, where the goal is not the usual one

    def rules(self, policy: PoolRules) -> PoolRules:
        """Return the policy's rules as they apply to this goal.

        The vendor's rule knows only consolidation, so other goals check fit and every blocker.
        """
        return with_full_rules(policy)

    def sources(self, fleet: Fleet, policy: PoolRules) -> int:
        """Return the set of nodes that this goal takes for itself, however full they are.

        Consolidation gets the nodes of the pool that no other goal takes.
        """
        return 0

    def destinations(self, fleet: Fleet, policy: PoolRules, source: int) -> int:
        """Return the set of nodes to which this goal lets the pods of the node `source` go.

        The plan narrows the set further, to open nodes that suit each pod.
        """
        return fleet.sets.all

    def vetoes(
        self, fleet: Fleet, policy: PoolRules, drains: Sequence[Drain]
    ) -> Mapping[str, Obstacle]:
        """Return, by node, those of the packer's `drains` that are not wanted after all."""
        return {}

    def why_waits(self, fleet: Fleet, policy: PoolRules) -> Obstacle | None:
        """Return why this goal's drains are left to a later pass, while other goals go on."""
        return None

    def why_unwanted(self, node: Node, policy: PoolRules, arrivals: Iterable[Arrival]) -> str:
        """Return why a running drain of `node` should stop, or "" while it is still wanted."""
        return ""
