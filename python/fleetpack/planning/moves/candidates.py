"""Sorts a pool's nodes into those that may be drained and those that stay whatever the room."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.node_sets import members
from fleetpack.model.consolidations import Blocker, Kept, Obstacle
from fleetpack.model.names import PREFIX
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.rules.inspection import Inspection, Inspector, exclusion
from fleetpack.rules.rule_sets import rule_set
from fleetpack.support.wording import counted

_NOTHING_TO_FREE = (Reason.EMPTY, Reason.NO_GPUS)


@dataclass(eq=False)
class Survey:
    rules: PoolRules
    selected: int  # a set of nodes
    nodes: list[int]
    drainable: dict[int, Inspection] = field(default_factory=dict)  # if there is room
    blockers: dict[int, list[Obstacle]] = field(default_factory=dict)  # of the other nodes
    has_candidate: bool = False  # blocked or not

    def keep(self, node: int, blockers: list[Obstacle]) -> None:
        self.drainable.pop(node, None)
        self.blockers[node] = blockers


def survey(fleet: Fleet, inspector: Inspector, rules: PoolRules, awaited: dict[str, str]) -> Survey:
    """`awaited` names, by node, a pending pod for which the scheduler is making room there."""
    selected = fleet.sets.pool(rules.selector)
    pool = Survey(rules, selected, list(members(selected)))
    for index in pool.nodes:
        node = fleet.nodes[index]
        excluded = exclusion(node, rules)
        blockers = (
            [excluded]
            if excluded
            else list(rule_set(rules).why_no_candidate(node, rules, fleet.snapshot.time))
        )
        blockers = [blocker for blocker in blockers if blocker.cause not in rules.waived]
        pool.has_candidate = pool.has_candidate or not blockers
        # Where an option would make it a candidate, people need to know what else holds it.
        if all(blocker.option for blocker in blockers):
            inspection = inspector.inspect(node, rules)
            blockers += inspection.blockers
            if rule_set(rules).checks_fit and (pod := awaited.get(node.node.name)):
                message = f"the scheduler is making room here for the pending pod {pod}"
                blockers.append(Obstacle(Reason.PENDING_POD, message, pod))
            if not blockers:
                pool.drainable[index] = inspection
                continue
        pool.keep(index, blockers)
    return pool


def kept_node(name: str, rules: PoolRules, obstacles: Sequence[Obstacle]) -> Kept:
    """A node that stays. Each line for the policy lifts all of that option's blockers here."""
    values: dict[str, list[str]] = defaultdict(list)
    for obstacle in obstacles:
        if obstacle.option:
            values[obstacle.option[0]].append(obstacle.option[1])
    lines = {key: option_line(key, option_value(rules, key, new)) for key, new in values.items()}
    blockers = (
        Blocker(
            str(found.reason),
            found.pod,
            found.message,
            remedy=lines[found.option[0]] if found.option else None,
            cause=found.cause,
            option=found.option,
        )
        for found in obstacles
        if found.reason not in _NOTHING_TO_FREE
    )
    return Kept(name, str(obstacles[0].reason), _summary(obstacles), tuple(blockers))


def option_value(rules: PoolRules, key: str, added: Sequence[str]) -> str:
    """What the option must become: a list keeps the entries that the policy has already."""
    lists = {"disposable-volumes": rules.disposable_volumes, "sharing": sorted(rules.sharing)}
    return ",".join(dict.fromkeys((*lists[key], *added))) if key in lists else added[0]


def option_line(key: str, value: str) -> str:
    return f'{PREFIX}{key}: "{value}"'


def _summary(blockers: Sequence[Obstacle]) -> str:
    first, *others = blockers
    if not others:
        return first.message
    reasons = ", ".join(dict.fromkeys(other.reason for other in others))
    more = counted(len(others), "more blocker")
    return f"{first.message} ({more}: {reasons})"
