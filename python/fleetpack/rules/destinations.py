"""Judges whether a destination is as good as the node that a pod leaves.

A scheduler asks only whether a pod fits. A move is our doing, so it needs more: a healthy node,
with no smaller card and no older driver, that is no likelier to vanish, and that doesn't turn a
prepaid hour into a paid one. The packer offers a pod only such nodes, and a drain refuses a move
whose replacement the scheduler may put on any other.
"""

from collections.abc import Iterator
from typing import NamedTuple

from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.footprints import PodInfo
from fleetpack.fleet.grades import Grade
from fleetpack.gpus.cards import CardProfile
from fleetpack.gpus.ways import WAYS
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.rules.consent import allows_downtime
from fleetpack.rules.goals import Goal
from fleetpack.workloads.kinds import workload_of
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

    def is_met_by(self, target: Grade) -> bool:
        return self.shortfall(target) is None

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
    nodes = fleet.graded(expectation, expectation.is_met_by)
    return nodes & with_equal_cards(fleet, info)


def worse_nodes(
    fleet: Fleet, info: PodInfo, rules: PoolRules, goal: Goal
) -> Iterator[tuple[str, int]]:
    """Yield the sets of nodes that `as_good_as_source` leaves out, each with a few words on why."""
    expectation = _expectation(fleet, info, rules, goal)
    equal = with_equal_cards(fleet, info)
    yield "a smaller card, or one of unknown size", fleet.sets.all & ~equal
    for grade, nodes in fleet.by_grade.items():
        if shortfall := expectation.shortfall(grade):
            yield shortfall.summary, nodes & equal


def why_worse(
    fleet: Fleet, info: PodInfo, rules: PoolRules, goal: Goal, node: int
) -> Obstacle | None:
    """Return an obstacle if that node is a worse place for the running pod than its own."""
    if change := card_change(fleet, info, node):
        return change
    shortfall = _expectation(fleet, info, rules, goal).shortfall(fleet.grades[node])
    if shortfall is None:
        return None
    message = f"{fleet.names[node]} is a worse place for {info.pod.key}: {shortfall.detail}"
    return Obstacle(Reason.WORSE_NODE, message, info.pod.key)


def with_equal_cards(fleet: Fleet, info: PodInfo) -> int:
    """Return the set of nodes whose cards suit the running pod, and are no smaller than its own.

    This is part of `as_good_as_source`. By itself it serves only where fleetpack doesn't choose
    the destination: under `gpu-only`, and for a pod that somebody else will move.
    """
    nodes, own = fleet.serving(info.footprint.gpu), _cards_to_match(fleet, info)
    if own is None:
        return nodes
    asks = info.footprint.gpu.count > 0

    def is_equal(grade: Grade) -> bool:
        return (asks or grade.has_gpus) and not grade.cards.may_be_smaller_than(own)

    return nodes & fleet.graded((own, asks), is_equal)


def card_change(fleet: Fleet, info: PodInfo, node: int) -> Obstacle | None:
    """Return an obstacle if that node's cards are smaller than the pod's, or unlike them."""
    if with_equal_cards(fleet, info) >> node & 1:
        return None
    pod, own, target = info.pod, _cards_to_match(fleet, info), fleet.nodes[node]
    if own and not target.gpus:
        change = "to a node without GPUs, though it uses one without asking"
    elif own and fleet.serving(info.footprint.gpu) >> node & 1:
        change = f"from {own} to {target.layout.profile}"
    else:
        change = f"to cards that are {WAYS[target.way].title}, in other parts than it has now"
    message = f"on {fleet.names[node]}, {pod.key} would go {change}"
    return Obstacle(Reason.WOULD_CHANGE_CARD, message, pod.key)


def _cards_to_match(fleet: Fleet, info: PodInfo) -> CardProfile | None:
    """Return the pod's present cards, or None if it uses none or asks for a number of MiB."""
    demand, home = info.footprint.gpu, fleet.nodes[fleet.index[info.pod.spec.node_name]]
    unasked = not demand.count and home.gpus and uses_gpu_unasked(info.pod)
    return home.layout.profile if demand.share or unasked else None


def _expectation(fleet: Fleet, info: PodInfo, rules: PoolRules, goal: Goal) -> Expectation:
    home = fleet.index[info.pod.spec.node_name]
    # Finding consent means walking the pod's owners, which only a fleet with spot nodes needs.
    accepts_spot = fleet.has_spot_nodes and allows_downtime(
        workload_of(fleet.snapshot, info.pod), info.pod, rules.on(fleet.nodes[home].node)
    )
    uses_gpu = info.footprint.gpu.count > 0 or uses_gpu_unasked(info.pod)
    return Expectation(fleet.grades[home], uses_gpu, accepts_spot, goal.is_optional)
