"""The third stage: chooses the groups of moves that the next pass starts, and their order.

The packer shows that the pods fit, but a scheduler, not fleetpack, places each replacement. So as
many groups as the limits allow are rehearsed together. Small pods that move early break up the room
that a large pod needs later, so the groups that fail go to the front and the order is tried again.
The places of the groups that still fail are then offered to the rest of the plan.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from fleetpack._core import Landing, Placement
from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.node_sets import members
from fleetpack.model.consolidations import Move, Obstacle
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.planning.moves.groups import Allowance, MoveGroup, PassLimits
from fleetpack.planning.moves.rehearsal import HARMS_LATER_DRAINS, Harm, Rehearsal
from fleetpack.rules.goals import Goal
from fleetpack.rules.landing.hosts import Hosts
from fleetpack.rules.limits import outside_window

_MOST_ORDERS = 16
# In nodes looked at. After the first no further order is tried, and after the second no group.
_WORK_FOR_ORDERS, _WORK_IN_ALL = 10_000_000, 200_000_000
_MOST_HARMFUL = 32  # groups of one policy that are passed over in search of a harmless one

# Stands in for the policy's own reason, which is only known when the plan is explained.
POLICY_WAITS = Obstacle(Reason.WAITING, "")
_UNTRIED = Obstacle(Reason.OUT_OF_ORDER, "Other drains go first.")
_RECEIVES = Obstacle(Reason.OUT_OF_ORDER, "A pod of this pass lands here first.")
_NEVER_WORKABLE = Obstacle(
    Reason.WOULD_NOT_LAND,
    "its pods' affinity or spread would not hold, given where the other drains leave their pods",
)


@dataclass
class Order:
    """What becomes of each group of moves: it starts in the next pass, waits, or is refused."""

    started: list[MoveGroup] = field(default_factory=list)  # in order
    waiting: dict[MoveGroup, Obstacle] = field(default_factory=dict)  # in order
    refused: dict[MoveGroup, Obstacle] = field(default_factory=dict)
    postponed: Collection[MoveGroup] = ()  # those of `waiting` that no order could have started
    moves: dict[str, Move] = field(default_factory=dict)  # by pod: those that were rehearsed
    # By pod: its cards on the node where it is expected. Empty if every pod lands as planned.
    landed_cards: dict[str, int] = field(default_factory=dict)
    guessed: set[str] = field(default_factory=set)  # pods whose scheduler samples the nodes
    could_start_more: set[str] = field(default_factory=set)  # policies, by their `max-nodes`
    max_evictions: int | None = None

    def final(self, moves: Sequence[Move]) -> tuple[Move, ...]:
        """Return the packer's moves with their landings, turns and any new destinations."""
        return tuple(self.moves.get(move.pod, move) for move in moves)


def put_in_order(
    fleet: Fleet, groups: Sequence[MoveGroup], pools: Sequence[PoolRules], limits: PassLimits
) -> Order:
    """Return which of the `groups` start in the next pass. The most wanted are listed first."""
    postponed = dict(_postponed(fleet, groups, limits))
    if len(postponed) == len(groups):
        return Order(waiting=postponed, postponed=postponed.keys())
    acting_first = sorted(pools, key=lambda rules: rules.policy in limits.waiting_policies)
    rehearsal = Rehearsal(Hosts(fleet), groups, acting_first)
    return _Search(rehearsal, groups, postponed, limits.max_evictions).run()


def _postponed(
    fleet: Fleet, groups: Sequence[MoveGroup], limits: PassLimits
) -> Iterator[tuple[MoveGroup, Obstacle]]:
    """Yield the groups that can't start at this time in any order, each with its reason."""
    goal_waits: dict[tuple[Goal, str], Obstacle | None] = {}
    for group in groups:
        if group.policy in limits.waiting_policies:
            yield group, POLICY_WAITS
        elif limits.timing:
            if (key := (group.goal, group.policy)) not in goal_waits:
                goal_waits[key] = group.goal.why_waits(fleet, group.rules)
            if why := outside_window(group.rules, fleet.snapshot.time) or goal_waits[key]:
                yield group, why


class _Search:
    """Rehearses groups in one order after another, and keeps the best order that works."""

    def __init__(
        self,
        rehearsal: Rehearsal,
        groups: Sequence[MoveGroup],
        postponed: Mapping[MoveGroup, Obstacle],
        max_evictions: int | None,
    ) -> None:
        self._rehearsal, self._groups = rehearsal, groups
        self._postponed, self._max_evictions = postponed, max_evictions
        self._startable = [group for group in groups if group not in postponed]
        self._started: list[MoveGroup] = []
        self._obstacles: dict[MoveGroup, Obstacle] = {}
        # The policies whose plan takes several passes, so that each must spare the later drains.
        self._stepwise: set[str] = set()
        # Whether room is kept for the pods that move later, and found elsewhere when it is lost.
        self._keeps_places = any(moving.steer for moving in rehearsal.replay.moving_pods)

    def run(self) -> Order:
        """Start what can go together, fill the places that are left, and return the result."""
        self._start_together(self._first_choice())
        if self._fill_free_places():
            self._drop_failures()
        places = self._new_places()
        if places is None:  # so the packer's own places must stand
            self._keeps_places = False
            self._drop_failures()
        return self._outcome(places or {})

    def _first_choice(self) -> list[MoveGroup]:
        """Return the most wanted groups that the limits allow together."""
        allowance, chosen = self._allowance(), []
        for group in self._startable:
            if (refusal := allowance.refusal(group)) is None:
                allowance.take(group)
                chosen.append(group)
            elif group.rules.steer or refusal.reason != Reason.COOLDOWN:
                self._stepwise.add(group.policy)
        self._keeps_places = self._keeps_places or bool(self._stepwise)
        # A policy that takes a single step is left to `_fill_free_places`, which seeks the best.
        single = {policy for policy, nodes in allowance.taken.items() if nodes <= 1}
        return [g for g in chosen if not (self._spares_later_drains(g) and g.policy in single)]

    def _spares_later_drains(self, group: MoveGroup) -> bool:
        """Return whether the group should wait rather than take the room of a later drain."""
        return group.goal.is_optional and group.policy in self._stepwise

    def _start_together(self, order: list[MoveGroup]) -> None:
        """Start as many of these groups as can go together, trying the failed ones first."""
        most_harm = {group: Harm.DETOUR for group in order if self._spares_later_drains(group)}
        batches = list(dict.fromkeys((group.goal, group.policy) for group in order))
        tried: list[tuple[list[MoveGroup], dict[MoveGroup, Obstacle]]] = []
        while len(tried) < _MOST_ORDERS and all(order != earlier for earlier, _ in tried):
            failed = self._play(order, most_harm)
            tried.append((order, failed))
            if not failed:
                self._started = order
                return
            if self._rehearsal.core.work() > _WORK_FOR_ORDERS:
                break
            order = sorted(
                order, key=lambda g: (batches.index((g.goal, g.policy)), g not in failed)
            )
        order, failed = min(tried, key=lambda attempt: _loss(attempt[1]))
        self._obstacles |= failed
        self._started = [group for group in order if group not in failed]
        self._drop_failures(most_harm)

    def _drop_failures(self, most_harm: Mapping[MoveGroup, Harm] = {}) -> None:
        """Rehearse the started groups, and drop those that fail, until none does.

        A node that is not drained stays open all along, which may change the other landings.
        """
        while failed := self._play(self._started, most_harm):
            self._obstacles |= failed
            self._started = [group for group in self._started if group not in failed]

    def _play(
        self, order: list[MoveGroup], most_harm: Mapping[MoveGroup, Harm]
    ) -> dict[MoveGroup, Obstacle]:
        """Rehearse the groups from the start, and return those that fail."""
        alive = (group for group in self._groups if not self._is_refused(group))
        self._rehearsal.begin(order, list(alive) if self._keeps_places else [])
        return self._rehearsal.play(order, most_harm)

    def _is_refused(self, group: MoveGroup) -> bool:
        """Return whether the group has failed for a reason that its turn would not change."""
        return group in self._obstacles and self._obstacles[group].reason != Reason.OUT_OF_ORDER

    def _fill_free_places(self) -> bool:
        """Add groups while the limits allow, the harmless first, and return whether any was added.

        A group that spoils a later drain starts only if its policy would otherwise do nothing.
        """
        rehearsal, allowance, before = self._rehearsal, self._allowance(), len(self._started)
        settled = set(self._started)
        for most_harm in Harm if self._stepwise else [Harm.SPOILS]:
            passed_over: Counter[str] = Counter()
            busy = {policy for policy, taken in allowance.taken.items() if taken}
            for group in self._startable:
                sparing = self._spares_later_drains(group)
                if most_harm is Harm.SPOILS:
                    has_tried_enough = group.policy in busy
                else:
                    has_tried_enough = passed_over[group.policy] >= _MOST_HARMFUL
                if group in settled or allowance.is_spent(group.rules):
                    continue
                if sparing and has_tried_enough:
                    continue
                if rehearsal.core.work() > _WORK_IN_ALL:
                    return len(self._started) > before
                if allowance.refusal(group) or rehearsal.has_received(group):
                    continue
                obstacle = rehearsal.append(group, most_harm if sparing else Harm.SPOILS)
                if obstacle is None:
                    allowance.take(group)
                    self._started.append(group)
                    self._obstacles.pop(group, None)
                else:
                    self._obstacles[group] = obstacle
                    passed_over[group.policy] += obstacle is HARMS_LATER_DRAINS
                if obstacle is None or self._is_refused(group):
                    settled.add(group)
        return len(self._started) > before

    def _allowance(self) -> Allowance:
        """Return what the limits leave, after the groups that have started."""
        allowance = Allowance(self._rehearsal.fleet, self._max_evictions)
        for group in self._started:
            allowance.take(group)
        return allowance

    def _left_for_later(self) -> list[MoveGroup]:
        started = set(self._started)
        return [g for g in self._groups if g not in started and not self._is_refused(g)]

    def _new_places(self) -> dict[int, Landing | Placement] | None:
        """Return each pod's place, if steering or HAMi sends a pod elsewhere than the packer did.

        The answer is empty if the packer's places stand, and None if the new places would leave
        a later drain without room.
        """
        rehearsal = self._rehearsal
        targets = [moving.move.to for moving in rehearsal.replay.moving_pods]
        steered = (landing for landing in rehearsal.landings if landing.steered)
        departs = any(
            each.node != rehearsal.fleet.index.get(targets[each.pod] or "") for each in steered
        )
        # HAMi can't be steered, but its choice of node and of cards is known, so the plan shows it.
        ways = [moving.info.footprint.gpu.way for moving in rehearsal.replay.moving_pods]
        if not (departs or any(ways[each.pod] == "hami" for each in rehearsal.landings)):
            return {}
        places: dict[int, Landing | Placement] = {
            landing.pod: landing for landing in rehearsal.landings if landing.node is not None
        }
        if not (later := self._left_for_later()):
            return places
        promises = rehearsal.core.promises()
        places |= {promise.pod: promise for promise in promises or ()}
        needy = (pod for group in later for pod in rehearsal.pods[group] if targets[pod])
        is_sound = promises and rehearsal.harm < Harm.SPOILS and all(p in places for p in needy)
        return places if is_sound else None

    def _outcome(self, places: Mapping[int, Landing | Placement]) -> Order:
        """Return the order that has been found, with each rehearsed move's landing and turn."""
        rehearsal, allowance = self._rehearsal, self._allowance()
        packed, names = [m.move for m in rehearsal.replay.moving_pods], rehearsal.fleet.names
        moves = {
            pod: replace(packed[pod], to=names[place.node], cards=tuple(members(place.cards)))
            for pod, place in places.items()
            if place.node is not None
        }
        for turn, landing in enumerate(rehearsal.landings):
            moves[landing.pod] = replace(
                moves.get(landing.pod, packed[landing.pod]),
                method="surge" if landing.surged else "evict",
                steered=landing.steered,
                predicted=None if landing.node is None else names[landing.node],
                turn=turn,
            )
        landed_cards = {}
        if any(move.expected_on != move.to for move in moves.values()):
            landed_cards = {packed[each.pod].pod: each.cards for each in rehearsal.landings}
            # Those pods may take room that was packed for later drains, which then need other room.
            for promise in rehearsal.core.promises() or ():
                move = moves.get(promise.pod, packed[promise.pod])
                if move.to and move.pod not in landed_cards:
                    landed_cards[move.pod] = promise.cards
                    if names[promise.node] != move.to:
                        moves[promise.pod] = replace(move, predicted=names[promise.node])
        later, unworkable = rehearsal.in_workable_order(self._left_for_later())
        refused = {g: self._obstacles[g] for g in self._groups if self._is_refused(g)}
        return Order(
            started=self._started,
            waiting={group: self._why_waits(group, allowance) for group in later},
            refused=refused | dict.fromkeys(unworkable, _NEVER_WORKABLE),
            postponed=self._postponed.keys(),
            moves={move.pod: move for move in moves.values()},
            landed_cards=landed_cards,
            guessed={packed[each.pod].pod for each in rehearsal.landings if each.sampled},
            could_start_more={g.policy for g in self._startable if not allowance.is_spent(g.rules)},
            max_evictions=self._max_evictions,
        )

    def _why_waits(self, group: MoveGroup, allowance: Allowance) -> Obstacle:
        """Return why a group that was not refused is left to a later pass."""
        if limit := self._postponed.get(group) or allowance.refusal(group):
            return limit
        untried = _RECEIVES if self._rehearsal.has_received(group) else _UNTRIED
        return self._obstacles.get(group, untried)


def _loss(failed: Collection[MoveGroup]) -> tuple[int, int, int]:
    """Rank the failures of an order: by urgent groups lost, then by GPUs, then by groups."""
    urgent = sum(not group.goal.is_optional for group in failed)
    return urgent, sum(group.gpus for group in failed), len(failed)
