"""The goal `make-room`: move a few pods off a node, so that a Pending pod fits there."""

from collections.abc import Iterable

from fleetpack.model.journal import Arrival
from fleetpack.model.nodes import Node
from fleetpack.model.rules import PoolRules
from fleetpack.rules.goals.goal import Goal


class MakeRoom(Goal):
    """Gathers scattered free GPUs on one node. A search of its own chooses the node and pods."""

    name = "make-room"
    serves_pending_pods = True
    doing = "making room on"
    purpose = "make room on"
    done_in_part = "made room on"
    note = "to make room"

    def why_unwanted(self, node: Node, policy: PoolRules, arrivals: Iterable[Arrival]) -> str:
        if all(arrival.node for arrival in arrivals):
            return "The pod that waited for this room has left, or has started elsewhere."
        return ""


MAKE_ROOM = MakeRoom()
