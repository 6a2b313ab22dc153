"""Says what the drains that are under way mean for a new plan.

Most of a drain is spent waiting for replacements to start. A policy with free `parallel` slots may
start further drains in that time, so that it keeps up while demand falls. The new plan must leave
the earlier drains the nodes and the room that they count on.
"""

from collections.abc import Collection, Iterator

from fleetpack.model.consolidations import Obstacle
from fleetpack.model.journal import Journal
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.goals import GOALS
from fleetpack.rules.recovery import slow_workloads
from fleetpack.rules.rule_sets import rule_set


def drains_under_way(snapshot: Snapshot) -> list[Journal]:
    """Return the drains that have begun and not ended, unless they only wait for a slow pod."""
    journals = snapshot.history.journals
    slow = slow_workloads(journals)
    return [each for each in journals if each.ending is None and not each.is_slow(slow)]


def may_start_beside(journals: Collection[Journal], snapshot: Snapshot, rules: PoolRules) -> bool:
    """Return whether a policy's limits let it start another drain while these are at work.

    Each of them must be the policy's own and going well, with a node for every replacement so far.
    A policy that overlaps another never may, since the other's limits are counted within one plan.
    """
    if rules.overlapping or len(journals) >= rules.parallel:
        return False
    if not (rule_set(rules).checks_fit and all(_goes_well(each, rules) for each in journals)):
        return False
    return len(journals) < rules.most_nodes(snapshot.nodes)


def _goes_well(journal: Journal, rules: PoolRules) -> bool:
    is_alike = journal.policy == rules.policy and GOALS[journal.goal].is_optional
    return is_alike and journal.begun and not (journal.has_unsettled_move or journal.stalled_since)


def destinations_in_use(snapshot: Snapshot) -> Iterator[tuple[str, Obstacle]]:
    """Yield the nodes that must stay because an unfinished move has or will put a pod there."""
    for journal in snapshot.history.journals:
        for move in journal.moves:
            is_to_come = move.state == "planned" and journal.ending is None
            node = move.actual or move.plan.to or ""
            if (is_to_come or move.in_flight) and node in snapshot.nodes_by_name:
                yield node, Obstacle(Reason.DESTINATION, f"it takes pods from {journal.node}")


def promised_nodes(snapshot: Snapshot) -> dict[str, str]:
    """Return, by the pod's uid, the node planned for each move that a drain has yet to begin."""
    journals = (journal for journal in snapshot.history.journals if journal.ending is None)
    moves = (move.plan for journal in journals for move in journal.moves_in("planned"))
    return {move.uid: move.to for move in moves if move.to and move.to in snapshot.nodes_by_name}
