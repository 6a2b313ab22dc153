"""The goal `consolidate`: empty underused nodes onto nodes in use, so that GPUs are freed."""

from fleetpack.model.rules import PoolRules
from fleetpack.rules.goals.goal import Goal


class Consolidate(Goal):
    """Empties whole nodes, and opens no empty node for their pods, which would save nothing."""

    name = "consolidate"
    opens_empty_nodes = False
    needs_whole_node = True
    is_optional = True
    afterwards = "held"

    def rules(self, policy: PoolRules) -> PoolRules:
        """Return the policy's rules unchanged: this is the goal that its strategy is about."""
        return policy


CONSOLIDATE = Consolidate()
