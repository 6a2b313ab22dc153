"""Finds the drain that keeps a Pending pod from the only node that could take it. Pure.

Left waiting, such a pod makes an autoscaler buy a node, which undoes the drain's saving.
"""

from collections.abc import Callable, Collection, Mapping

from fleetpack.model.journal import Ending, Journal
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.goals import GOALS
from fleetpack.rules.landing.lookahead import Lookahead
from fleetpack.rules.recovery import scheduler_says, successors


def drain_in_the_way(
    tainted: Collection[Journal],
    snapshot: Snapshot,
    policies: Mapping[str, PoolRules],
    lookahead: Callable[[], Lookahead],
) -> tuple[Journal, Ending] | None:
    """Return one of the drains with `tainted` nodes that should give way, and its ending.

    Only a drain that merely saves money gives way. If it has begun, giving up wastes its moves, so
    a scheduler must have refused a pod too.
    """
    refused = any(map(scheduler_says, snapshot.pods_on("")))
    by_node = {
        journal.node: journal
        for journal in tainted
        if GOALS[journal.goal].is_optional and (refused or not journal.begun)
    }
    if not by_node:
        return None
    rules = policies[next(iter(by_node.values())).policy]
    wanted = lookahead().wanted(by_node.keys(), rules)
    if wanted is None or _replaces_evicted_pod(wanted[1], tainted, snapshot):
        return None
    node, pod = wanted
    message = f"the pending pod {pod.key} fits on no node that is open"
    return by_node[node], Ending("released", Reason.PENDING_POD, message, set_aside=True)


def _replaces_evicted_pod(pod: Pod, journals: Collection[Journal], snapshot: Snapshot) -> bool:
    """Return whether the pod is a replacement, which may only await room that is being freed."""
    moves = (move for journal in journals for move in journal.moves_in("evicted"))
    return any(move.awaits_node and pod in successors(move, snapshot) for move in moves)
