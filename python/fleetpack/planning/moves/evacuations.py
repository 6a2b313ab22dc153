"""The nodes that `evacuate` names: which of their pods may go, and what is said of the rest."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.node_sets import members
from fleetpack.model.consolidations import Kept, Obstacle
from fleetpack.model.names import PREFIX
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.planning.moves.candidates import Survey, kept_node
from fleetpack.planning.moves.sources import movable_part
from fleetpack.rules.goals import EVACUATE, evacuated_nodes
from fleetpack.rules.inspection import Inspector, exclusion
from fleetpack.rules.rule_sets import workload_pods
from fleetpack.support.wording import counted, listed

_NAMED = 3  # pods or nodes in one message


_DONE = Obstacle(Reason.EVACUATED, f"it has no workload, and is closed by {PREFIX}evacuate")


def survey_evacuation(
    fleet: Fleet, inspector: Inspector, pool: Survey, refused: Mapping[str, Obstacle]
) -> dict[int, list[Obstacle]]:
    """Makes them the pool's candidates, however full. Returns the blockers of what must stay."""
    rules, staying = EVACUATE.rules(pool.rules), {}
    for index in members(evacuated_nodes(fleet, rules)):
        node = fleet.nodes[index]
        found = movable_part(inspector, node, rules, refused)
        has_work = node.in_use or bool(workload_pods(node))
        excluded = exclusion(node, rules) if has_work or node.unreadable else None
        staying[index] = [excluded] if excluded else found.blockers if has_work else []
        if found.pod_infos and not excluded:
            pool.drainable[index] = found
            pool.blockers.pop(index, None)
        else:
            pool.keep(index, staying[index] or [_DONE])
    return staying


def evacuated_entry(name: str, rules: PoolRules, obstacles: Sequence[Obstacle]) -> Kept:
    """An evacuated node that no drain empties: it is empty already, or something stays."""
    if not obstacles:
        return Kept(name, str(_DONE.reason), _DONE.message)
    entry = kept_node(name, rules, obstacles)
    if entry.reason == Reason.LEAVING:
        return entry
    pods = list(dict.fromkeys(obstacle.pod for obstacle in obstacles if obstacle.pod))
    whole = any(obstacle.pod is None for obstacle in obstacles)
    what = "all its pods" if whole else listed(pods, _NAMED)
    return replace(
        entry, reason=str(Reason.EVACUATION_INCOMPLETE), message=f"it keeps {what}: {entry.message}"
    )


def what_stays(kept: Sequence[Kept]) -> str:
    """For the policy's status, so it holds no figure that changes with mere usage."""
    entries = [entry for entry in kept if entry.reason == Reason.EVACUATION_INCOMPLETE]
    parts = []
    for entry in entries[:_NAMED]:
        held = [f"{b.pod or 'all its pods'} ({b.reason})" for b in entry.blockers]
        parts.append(f"{entry.node} keeps {listed(list(dict.fromkeys(held)), _NAMED)}")
    if more := entries[_NAMED:]:
        parts.append(f"pods stay on {counted(len(more), 'more node')}")
    return "; ".join(parts)
