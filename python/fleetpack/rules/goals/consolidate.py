"""The goal `consolidate`: empty underused nodes onto nodes in use, so that GPUs are freed."""

from collections.abc import Mapping, Sequence

from fleetpack.fleet.fleet import Fleet
from fleetpack.model.consolidations import Drain, Obstacle
from fleetpack.model.rules import PoolRules
from fleetpack.rules.goals.goal import Goal
from fleetpack.rules.growth import why_pool_grows
from fleetpack.rules.headroom import beyond_headroom
from fleetpack.rules.rule_sets import rule_set


class Consolidate(Goal):
    """Empties whole nodes, and opens no empty node for their pods, which would save nothing."""

    name = "consolidate"
    opens_empty_nodes = False
    needs_whole_node = True
    is_optional = True
    joins_a_pass = True
    afterwards = "held"

    def rules(self, policy: PoolRules) -> PoolRules:
        """Return the policy's rules unchanged: this is the goal that its strategy is about."""
        return policy

    def vetoes(
        self, fleet: Fleet, policy: PoolRules, drains: Sequence[Drain]
    ) -> Mapping[str, Obstacle]:
        return beyond_headroom(fleet, policy, drains)

    def why_waits(self, fleet: Fleet, policy: PoolRules) -> Obstacle | None:
        return why_pool_grows(fleet, policy) if rule_set(policy).checks_fit else None


CONSOLIDATE = Consolidate()
