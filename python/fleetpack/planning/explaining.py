"""Picks out of a plan what concerns one node."""

from collections.abc import Collection

from fleetpack.model.consolidations import Consolidation
from fleetpack.model.desired import Desired
from fleetpack.model.plan import Explanation, NodeVerdict
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.moves.stays import kept_node
from fleetpack.planning.planner import blocker_groups, plan_pass
from fleetpack.planning.settings import PlanSettings
from fleetpack.rules.inspection import inspect_drain
from fleetpack.support.errors import UsageError
from fleetpack.support.wording import did_you_mean, listed


def explain_node(
    name: str, desired: Desired, snapshot: Snapshot, settings: PlanSettings
) -> Explanation:
    """Plan a pass, and return each policy's verdict on the node."""
    node = _full_name(name, snapshot.nodes_by_name)
    planned = plan_pass(desired, snapshot, settings)
    consolidations = planned.plan.consolidations
    found = [
        (entry, verdict)
        for entry in consolidations
        if (verdict := _verdict(entry, node, planned.rules[entry.policy], snapshot))
    ]
    is_blocked = any(blocker.cause for _, verdict in found for blocker in verdict.blockers)
    return Explanation(
        node=node,
        verdicts=tuple(verdict for _, verdict in found),
        policies=len(consolidations),
        warnings=tuple(dict.fromkeys(text for entry, _ in found for text in entry.warnings)),
        holds=tuple(h for h in blocker_groups(planned, snapshot) if node in h.nodes)
        if is_blocked
        else (),
    )


def _full_name(name: str, nodes: Collection[str]) -> str:
    """Return the node that `name` means, which may be shortened as `plan` prints it."""
    if name in nodes:
        return name
    end = name.removeprefix("…").removeprefix("...")
    found = [node for node in nodes if node.partition(".")[0] == name]
    if end and not found:
        found = [n for n in nodes if n.endswith(end) or n.partition(".")[0].endswith(end)]
    if len(found) > 1:
        raise UsageError(f'"{name}" could be {listed(sorted(found))}; give the whole name')
    if not found:
        hosts = (node if "." in name else node.partition(".")[0] for node in nodes)
        hint = did_you_mean(name, hosts) or "; for a workload, give NAMESPACE/WORKLOAD"
        raise UsageError(f'there is no node "{name}"{hint}')
    return found[0]


def _verdict(
    entry: Consolidation, node: str, rules: PoolRules, snapshot: Snapshot
) -> NodeVerdict | None:
    whole_plan = entry.drains + entry.later
    for position, drain in enumerate(whole_plan):
        if drain.node != node or drain.partial:
            continue
        if position < len(entry.drains):
            return NodeVerdict(
                entry.policy, True, "Drain", "The next pass empties it.", drain.moves
            )
        waiting = drain.waits_for or entry.message
        message = f"It is drain {position + 1} of {len(whole_plan)} in the plan. {waiting}"
        reason = "Later" if entry.drains else entry.reason
        return NodeVerdict(entry.policy, True, reason, message, drain.moves)
    for_rooms = [move for room in entry.rooms for move in room.moves]
    leaving = [move for drain in whole_plan if drain.node == node for move in drain.moves]
    leaving += (move for move in for_rooms if move.source == node)
    moves = (*(move for drain in whole_plan for move in drain.moves), *for_rooms)
    arrivals = [move.pod for move in moves if move.expected_on == node]
    arrivals += (room.pod for room in entry.rooms if room.node == node)
    for kept in entry.kept:
        if kept.node == node:
            blockers = kept.blockers
            busy = kept.reason == Reason.ABOVE_THRESHOLD  # a plan looks no further at those
            if busy and (more := inspect_drain(snapshot, node, rules).blockers):
                blockers += kept_node(node, rules, more).blockers
            return NodeVerdict(
                entry.policy,
                False,
                kept.reason,
                kept.message,
                tuple(leaving),
                tuple(arrivals),
                blockers,
            )
    return None
