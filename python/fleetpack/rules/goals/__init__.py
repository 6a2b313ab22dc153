"""The goals: why pods move. Each goal is one module, and answers the questions of `Goal`.

The plan, the drain and the report store a goal's name, look the goal up in `GOALS`, and ask it
what they need to know. Only the code that plans or reports one goal in particular, such as
`planning.moves.rooms`, names that goal. docs/architecture.md says how to add a goal.

`GOALS` is in order of urgency. Where two goals want the same node or the same free room, the
earlier goal gets it.
"""

from fleetpack.model.consolidations import GoalName
from fleetpack.model.journal import Journal
from fleetpack.rules.goals.consolidate import CONSOLIDATE
from fleetpack.rules.goals.evacuate import EVACUATE, evacuated_nodes
from fleetpack.rules.goals.goal import Goal
from fleetpack.rules.goals.make_room import MAKE_ROOM
from fleetpack.rules.goals.replace import REPLACE

__all__ = [
    "CONSOLIDATE",
    "EVACUATE",
    "GOALS",
    "MAKE_ROOM",
    "REPLACE",
    "Goal",
    "evacuated_nodes",
    "stays_closed",
    "stored_goal",
]

GOALS: dict[GoalName, Goal] = {
    goal.name: goal for goal in (MAKE_ROOM, EVACUATE, REPLACE, CONSOLIDATE)
}


def stored_goal(name: str | None) -> Goal:
    """Return the goal that a ledger row names.

    A row that names no goal is a consolidation. People can edit the ledger, so an unknown name
    gets the plain `Goal`, which claims no saving.
    """
    known = (goal for goal in GOALS.values() if goal.name == (name or CONSOLIDATE.name))
    return next(known, Goal())


def stays_closed(journal: Journal) -> bool:
    """Return whether the journal's node has been drained and stays closed until Git says not."""
    drained = journal.phase == "ended" and journal.ending and journal.ending.result == "drained"
    return GOALS[journal.goal].afterwards == "closed" and bool(drained or journal.phase == "held")
