"""One move as the replay needs it: the plan's `Move`, with its pod and its policy."""

from typing import NamedTuple

from fleetpack.fleet.footprints import PodInfo
from fleetpack.model.consolidations import GoalName, Move
from fleetpack.model.names import PREFIX
from fleetpack.model.rules import PoolRules
from fleetpack.rules.goals import GOALS
from fleetpack.rules.landing.scene import Manner
from fleetpack.rules.rule_sets import rule_set
from fleetpack.workloads.base import comes_back


class MovingPod(NamedTuple):
    """A pod that is about to be evicted or surged."""

    move: Move
    info: PodInfo
    rules: PoolRules
    goal: GoalName = "consolidate"
    steer: bool = False  # whether an anchor may draw the replacement to `move.to`
    may_evict: bool = False  # if a surge finds no place beside the old pod

    @property
    def manner(self) -> Manner:
        """Return how the pod makes way for its replacement."""
        if not comes_back(self.info.pod):
            return "vanish"
        if self.move.method == "surge":
            return "surge-or-evict" if self.may_evict else "surge"
        checks_fit = rule_set(GOALS[self.goal].rules(self.rules)).checks_fit
        return "evict" if checks_fit else "regardless"

    def steer_advice(self, joint: str) -> str:
        """Return the advice to turn steering on, after `joint`, or "" if it is on already."""
        return "" if self.rules.steer else f'{joint}set {PREFIX}steer: "true" on the policy'
