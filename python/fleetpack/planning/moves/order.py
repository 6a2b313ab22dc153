"""Chooses the errands of the next pass, and their order.

As many as the limits allow are played together. Small pods that move early break up the room that
a large one needs later, so those that fail go to the front and the order is tried again. The places
of those that still fail are then offered to the rest of the plan.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.node_sets import members
from fleetpack.model.consolidations import Move, Obstacle
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.planning.moves.groups import Allowance, Errand
from fleetpack.planning.moves.rehearsal import HARMS, Harm, Stage
from fleetpack.rules.landing.hosts import Hosts

_MOST_ORDERS = 16
# In nodes looked at. After the first no further order is tried, and after the second no errand.
_WORK_FOR_ORDERS, _WORK_IN_ALL = 10_000_000, 200_000_000
_MOST_HARMFUL = 32  # errands of one policy that are passed over in search of a harmless one

_HELD = Obstacle(Reason.HELD, "")
_UNTRIED = Obstacle(Reason.OUT_OF_ORDER, "Other drains go first.")
_RECEIVES = Obstacle(Reason.OUT_OF_ORDER, "A pod of this pass lands here first.")
_STRANDED = Obstacle(
    Reason.WOULD_NOT_LAND,
    "its pods' affinity or spread would hold only after the drain of a node that stays",
)


@dataclass
class Rehearsed:
    started: list[Errand] = field(default_factory=list)  # in order
    waiting: dict[Errand, Obstacle] = field(default_factory=dict)  # in order
    refused: dict[Errand, Obstacle] = field(default_factory=dict)
    moves: dict[str, Move] = field(default_factory=dict)  # by pod: those that were changed
    guessed: set[str] = field(default_factory=set)  # pods whose scheduler samples the nodes
    unspent: set[str] = field(default_factory=set)  # the policies that could start more
    max_evictions: int | None = None


def rehearse(
    fleet: Fleet,
    errands: Sequence[Errand],
    pools: Sequence[PoolRules],
    held: Collection[str],
    max_evictions: int | None,
) -> Rehearsed:
    """`errands` are in the order in which they are wanted. The `held` policies start none."""
    acting = [rules for rules in pools if rules.policy not in held]
    if all(errand.rules.policy in held for errand in errands):
        return Rehearsed(waiting=dict.fromkeys(errands, _HELD))
    sizes = {rules.policy: fleet.sets.pool(rules.selector).bit_count() for rules in acting}
    max_nodes = {rules.policy: rules.max_nodes.of(sizes[rules.policy]) for rules in acting}
    stage = Stage(Hosts(fleet), errands, [*acting, *(r for r in pools if r.policy in held)])
    return _Rehearsal(stage, errands, max_nodes, max_evictions).run()


class _Rehearsal:
    def __init__(
        self,
        stage: Stage,
        errands: Sequence[Errand],
        max_nodes: Mapping[str, int],
        max_evictions: int | None,
    ) -> None:
        self._stage, self._errands = stage, errands
        self._limits = max_nodes, max_evictions
        self._startable = [errand for errand in errands if errand.rules.policy in max_nodes]
        self._steers = any(moving.steer for moving in stage.replay.moving_pods)
        self._started: list[Errand] = []
        self._obstacles: dict[Errand, Obstacle] = {}
        self._stepwise: set[str] = set()  # the policies that must mind what they leave for later
        self._mends = self._steers

    def run(self) -> Rehearsed:
        self._start_together(self._first_choice())
        if self._fill_places():
            self._settle()
        places = self._new_places()
        if places is None:  # so the packer's own places must stand
            self._mends = False
            self._settle()
        return self._outcome(places or {})

    def _first_choice(self) -> list[Errand]:
        allowance, chosen = Allowance(*self._limits), []
        for errand in self._startable:
            if (refusal := allowance.refusal(errand)) is None:
                allowance.take(errand)
                chosen.append(errand)
            elif errand.rules.steer or refusal.reason != Reason.COOLDOWN:
                self._stepwise.add(errand.rules.policy)
        self._mends = self._mends or bool(self._stepwise)
        # For a single step, the best one is worth looking for.
        return [
            e
            for e in chosen
            if not self._spares_later_drains(e) or allowance.taken[e.rules.policy] > 1
        ]

    def _spares_later_drains(self, errand: Errand) -> bool:
        return errand.goal == "consolidate" and errand.rules.policy in self._stepwise

    def _start_together(self, order: list[Errand]) -> None:
        most = {errand: Harm.DETOUR for errand in order if self._spares_later_drains(errand)}
        groups = {key: n for n, key in enumerate({(e.goal, e.rules.policy): 0 for e in order})}
        tried: list[tuple[list[Errand], dict[Errand, Obstacle]]] = []
        while len(tried) < _MOST_ORDERS and all(order != earlier for earlier, _ in tried):
            failed = self._play(order, most)
            tried.append((order, failed))
            if not failed:
                self._started = order
                return
            if self._stage.core.work() > _WORK_FOR_ORDERS:
                break
            order = sorted(order, key=lambda e: (groups[e.goal, e.rules.policy], e not in failed))
        order, failed = min(tried, key=lambda attempt: _loss(attempt[1]))
        self._obstacles |= failed
        self._started = [errand for errand in order if errand not in failed]
        self._settle(most)

    def _settle(self, most: Mapping[Errand, Harm] = {}) -> None:
        """A node that is not drained stays open all along, which may change the other landings."""
        while failed := self._play(self._started, most):
            self._obstacles |= failed
            self._started = [errand for errand in self._started if errand not in failed]

    def _play(self, order: list[Errand], most: Mapping[Errand, Harm]) -> dict[Errand, Obstacle]:
        promised = [e for e in self._errands if not self._is_refused(e)] if self._mends else []
        self._stage.begin(order, promised)
        return self._stage.play(order, most)

    def _is_refused(self, errand: Errand) -> bool:
        return errand in self._obstacles and self._obstacles[errand].reason != Reason.OUT_OF_ORDER

    def _fill_places(self) -> bool:
        """Whether any errand was added. One that spoils the plan goes only if no other can."""
        allowance, before = self._allowance(), len(self._started)
        settled = set(self._started)
        for most in Harm if self._stepwise else [Harm.SPOILS]:
            passed_over: Counter[str] = Counter()
            busy = {policy for policy, taken in allowance.taken.items() if taken}
            for errand in self._startable:
                policy, sparing = errand.rules.policy, self._spares_later_drains(errand)
                if errand in settled or allowance.is_spent(policy):
                    continue
                if sparing and (
                    policy in busy if most is Harm.SPOILS else passed_over[policy] >= _MOST_HARMFUL
                ):
                    continue
                if self._stage.core.work() > _WORK_IN_ALL:
                    return len(self._started) > before
                if allowance.refusal(errand) or self._stage.has_received(errand):
                    continue
                obstacle = self._stage.append(errand, most if sparing else Harm.SPOILS)
                if obstacle is None:
                    allowance.take(errand)
                    self._started.append(errand)
                    self._obstacles.pop(errand, None)
                else:
                    self._obstacles[errand] = obstacle
                    passed_over[policy] += obstacle is HARMS
                if obstacle is None or self._is_refused(errand):
                    settled.add(errand)
        return len(self._started) > before

    def _allowance(self) -> Allowance:
        allowance = Allowance(*self._limits)
        for errand in self._started:
            allowance.take(errand)
        return allowance

    def _left(self) -> list[Errand]:
        started = set(self._started)
        return [e for e in self._errands if e not in started and not self._is_refused(e)]

    def _new_places(self) -> dict[int, tuple[int, int]] | None:
        """Where each pod goes, if steering departs from the packing. None if that is unsound."""
        stage = self._stage
        moving_pods, index = stage.replay.moving_pods, stage.index
        if all(
            landing.node == index.get(moving_pods[landing.pod].move.to or "")
            for landing in stage.landings
            if landing.steered
        ):
            return {}
        places = {
            landing.pod: (landing.node, landing.cards)
            for landing in stage.landings
            if landing.node is not None
        }
        if not (left := self._left()):
            return places
        promises = stage.core.promises()
        places |= {p.pod: (p.node, p.cards) for p in promises or ()}
        placed = all(
            pod in places for e in left for pod in stage.pods[e] if moving_pods[pod].move.to
        )
        return places if placed and promises and stage.harm < Harm.SPOILS else None

    def _outcome(self, places: Mapping[int, tuple[int, int]]) -> Rehearsed:
        stage, allowance = self._stage, self._allowance()
        moving_pods, names = stage.replay.moving_pods, stage.names
        moves = {
            pod: replace(moving_pods[pod].move, to=names[node], cards=tuple(members(cards)))
            for pod, (node, cards) in places.items()
        }
        for turn, landing in enumerate(stage.landings):
            move = moves.get(landing.pod, moving_pods[landing.pod].move)
            moves[landing.pod] = replace(
                move,
                method="surge" if landing.surged else "evict",
                steered=landing.steered,
                predicted=None if landing.node is None else names[landing.node],
                turn=turn,
            )
        later, stranded = stage.in_workable_order(self._left())
        refused = {e: self._obstacles[e] for e in self._errands if self._is_refused(e)}
        return Rehearsed(
            started=self._started,
            waiting={errand: self._delay(errand, allowance) for errand in later},
            refused=refused | dict.fromkeys(stranded, _STRANDED),
            moves={move.pod: move for move in moves.values()},
            guessed={
                moving_pods[landing.pod].move.pod for landing in stage.landings if landing.sampled
            },
            unspent={policy for policy in self._limits[0] if not allowance.is_spent(policy)},
            max_evictions=self._limits[1],
        )

    def _delay(self, errand: Errand, allowance: Allowance) -> Obstacle:
        if errand.rules.policy not in self._limits[0]:
            return _HELD
        received = _RECEIVES if self._stage.has_received(errand) else _UNTRIED
        return allowance.refusal(errand) or self._obstacles.get(errand, received)


def _loss(failed: Collection[Errand]) -> tuple[int, int, int]:
    return sum(e.goal != "consolidate" for e in failed), sum(e.gpus for e in failed), len(failed)
