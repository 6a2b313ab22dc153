"""Keeps a policy's `headroom` of GPUs free on open nodes, for the next scale-up or rollout."""

from collections.abc import Iterable

from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.node_sets import members
from fleetpack.gpus.amounts import CARD
from fleetpack.model.consolidations import Drain, Obstacle
from fleetpack.model.names import PREFIX
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.support.wording import counted


def beyond_headroom(fleet: Fleet, rules: PoolRules, drains: Iterable[Drain]) -> dict[str, Obstacle]:
    """Return, by node, the drains that would leave too little room after those before them."""
    headroom, refused = Headroom(fleet), {}
    for drain in drains:
        if obstacle := headroom.refusal(drain, rules):
            refused[drain.node] = obstacle
        else:
            headroom.take(drain, rules)
    return refused


class Headroom:
    """Counts each pool's free GPUs down as a plan's drains take nodes away.

    Empty nodes don't count, since an autoscaler is about to remove them. A percentage is of the
    GPUs on the nodes that stay.
    """

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._sums: dict[str, tuple[int, int]] = {}  # by policy: GPUs, and free billionths

    def refusal(self, drain: Drain, rules: PoolRules) -> Obstacle | None:
        """Return an obstacle if the drain would leave any policy of its node too little room."""
        for policy in self._policies(drain, rules):
            gpus, free = self._after(drain, policy)
            if free < (wanted := policy.headroom.of(gpus)) * CARD:
                message = (
                    f"without it, fewer than the {counted(wanted, 'GPU')} of {PREFIX}headroom "
                    f"would be free in {policy.policy}"
                )
                return Obstacle(Reason.HEADROOM, message, cause="headroom")
        return None

    def take(self, drain: Drain, rules: PoolRules) -> None:
        """Count the drain as made."""
        for policy in self._policies(drain, rules):
            self._sums[policy.policy] = self._after(drain, policy)

    def _policies(self, drain: Drain, rules: PoolRules) -> list[PoolRules]:
        node = self._fleet.snapshot.nodes_by_name[drain.node]
        return [policy for policy in rules.on(node).policies if policy.headroom.amount]

    def _after(self, drain: Drain, policy: PoolRules) -> tuple[int, int]:
        """Return the pool's GPUs, and its free room in billionths of a GPU, after the drain.

        A drain takes all of its node's GPUs: the free ones, and as many as its pods need.
        """
        if policy.policy not in self._sums:
            self._sums[policy.policy] = self._now(policy)
        gpus, free = self._sums[policy.policy]
        lost = drain.gpus - sum(node.gpus for node in drain.opens)
        return gpus - lost, free - lost * CARD

    def _now(self, policy: PoolRules) -> tuple[int, int]:
        fleet, gpus, free = self._fleet, 0, 0
        is_open = fleet.running & fleet.known & ~fleet.sets.cordoned
        for index in members(fleet.sets.pool(policy.selector)):
            node = fleet.nodes[index]
            if node.leaving:
                free -= node.used  # its pods are about to take that much elsewhere
            elif is_open >> index & 1 and node.in_use:
                gpus += node.gpus
                free += sum(card for card in node.cards if card > 0)
        return gpus, free
