"""Hands the rooms to the rehearsal, and adds what became of them to the plans."""

from collections.abc import Sequence

from msgspec.structs import replace

from fleetpack.model.consolidations import Consolidation, Room, Waiting
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.planning.moves.groups import Errand
from fleetpack.planning.moves.order import Rehearsed
from fleetpack.planning.moves.rooms import FoundRooms
from fleetpack.rules.goals import MAKE_ROOM
from fleetpack.support.wording import listed


class RoomErrands:
    def __init__(self, found: FoundRooms, pools: Sequence[PoolRules]) -> None:
        rules = {pool.policy: pool for pool in pools}
        self._waiting = found.waiting
        self._rooms = {_errand(rules[policy], gang): gang for policy, gang in found.gangs}
        self.errands = list(self._rooms)

    def added_to(self, plan: Consolidation, rehearsed: Rehearsed) -> Consolidation:
        rooms: list[Room] = []
        waiting: list[Waiting] = []
        for errand, gang in self._rooms.items():
            if errand.rules.policy != plan.policy:
                continue
            if why := rehearsed.waiting.get(errand) or rehearsed.refused.get(errand):
                waiting += (room.postponed(why.reason, why.message) for room in gang)
            else:
                for room in gang:
                    moves = (rehearsed.moves.get(move.pod, move) for move in room.moves)
                    rooms.append(replace(room, moves=tuple(sorted(moves, key=lambda m: m.turn))))
        waiting += self._waiting.get(plan.policy, ())
        if rooms:
            message = f"making room for {listed([room.pod for room in rooms])}"
            if plan.drains or plan.reason == Reason.EVACUATION_INCOMPLETE:
                message += f"; {plan.message}"
            plan = replace(plan, reason=Reason.CONSOLIDATING.value, message=message)
        return replace(plan, rooms=tuple(rooms), waiting=tuple(waiting))


def _errand(rules: PoolRules, gang: Sequence[Room]) -> Errand:
    return Errand(
        rules,
        MAKE_ROOM.name,
        tuple(dict.fromkeys(room.node for room in gang)),
        tuple(move for room in gang for move in room.moves),
        arrivals=tuple((room.pod, room.node) for room in gang),
    )
