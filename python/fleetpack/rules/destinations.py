"""Judges whether a destination is as good as the node that a pod leaves.

A scheduler asks only whether a pod fits. A move is our doing, so it needs more: a healthy node,
with no older driver, that is no likelier to vanish, and that doesn't turn a prepaid hour into a
paid one. The packer offers a pod only such nodes, and a drain refuses a move whose replacement
the scheduler may put on any other. The size of the cards is compared in `Fleet.equal_to`.
"""

from collections.abc import Iterator
from typing import NamedTuple

from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.footprints import PodInfo
from fleetpack.fleet.grades import Grade
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.rules.consent import allows_downtime
from fleetpack.rules.goals import Goal
from fleetpack.workloads.unasked_gpus import uses_gpu_unasked


class Shortfall(NamedTuple):
    """One way in which a node is worse than a pod's present node."""

    summary: str  # the same for all nodes that fall short in this way
    detail: str


class Expectation(NamedTuple):
    """What a pod expects of its next node."""

    source: Grade
    uses_gpu: bool
    accepts_spot: bool
    saves_money: bool  # whether that is all that the move is for

    def shortfall(self, target: Grade) -> Shortfall | None:
        """Return the first way in which a node of that grade falls short, if it does."""
        source = self.source
        if target.trouble:
            return Shortfall("failing or due for maintenance", target.trouble)
        if self.uses_gpu and (older := target.older_than(source)):
            return Shortfall("an older driver or generation of card", older)
        if self.uses_gpu and target.may_have_other_cards(source):
            detail = "it is another type of machine, and no label tells the size of the pod's card"
            return Shortfall("another type of machine, where cards are of unknown size", detail)
        if target.capacity_type == "spot" != source.capacity_type and not self.accepts_spot:
            return Shortfall("a spot node", "it is a spot node, and the pod's is not")
        if source.capacity_type == "prepaid" != target.capacity_type and self.saves_money:
            detail = "it is paid by the hour, and the pod's node is prepaid"
            return Shortfall("paid by the hour, where this node is prepaid", detail)
        return None


def as_good_as_source(fleet: Fleet, info: PodInfo, rules: PoolRules, goal: Goal) -> int:
    """Return the set of nodes that are no worse a place for the running pod than its own."""
    expectation = _expectation(fleet, info, rules, goal)
    return fleet.graded(expectation, lambda grade: expectation.shortfall(grade) is None)


def worse_nodes(
    fleet: Fleet, info: PodInfo, rules: PoolRules, goal: Goal
) -> Iterator[tuple[str, int]]:
    """Yield the sets of nodes that `as_good_as_source` leaves out, each with a few words on why."""
    expectation = _expectation(fleet, info, rules, goal)
    for grade, nodes in fleet.by_grade.items():
        if shortfall := expectation.shortfall(grade):
            yield shortfall.summary, nodes


def why_worse(
    fleet: Fleet, info: PodInfo, rules: PoolRules, goal: Goal, node: int
) -> Obstacle | None:
    """Return an obstacle if that node is a worse place for the running pod than its own."""
    shortfall = _expectation(fleet, info, rules, goal).shortfall(fleet.grades[node])
    if shortfall is None:
        return None
    message = f"{fleet.names[node]} is a worse place for {info.pod.key}: {shortfall.detail}"
    return Obstacle(Reason.WORSE_NODE, message, info.pod.key)


def _expectation(fleet: Fleet, info: PodInfo, rules: PoolRules, goal: Goal) -> Expectation:
    home = fleet.index[info.pod.spec.node_name]
    # Finding consent means walking the pod's owners, which only a fleet with spot nodes needs.
    accepts_spot = fleet.has_spot_nodes and allows_downtime(
        fleet.snapshot, info.pod, rules.on(fleet.nodes[home].node)
    )
    uses_gpu = info.footprint.gpu.count > 0 or uses_gpu_unasked(info.pod)
    return Expectation(fleet.grades[home], uses_gpu, accepts_spot, goal.is_optional)
