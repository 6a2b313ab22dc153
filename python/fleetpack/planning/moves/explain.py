"""Reads Rust's solution as errands to rehearse, and then as one Consolidation for each policy."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

from msgspec.structs import replace

from fleetpack import _core
from fleetpack.fleet.footprints import PodInfo
from fleetpack.fleet.occupancy import GpuUse
from fleetpack.gpus.amounts import CARD
from fleetpack.gpus.cards import fill
from fleetpack.model.consolidations import (
    Consolidation,
    Drain,
    Kept,
    Move,
    NodeUsage,
    Obstacle,
    OpenedNode,
    impact_of,
)
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.planning.moves.candidates import Survey, kept_node
from fleetpack.planning.moves.cautions import (
    blind_spots,
    card_risks,
    destroyed,
    evacuation_doubts,
    landing_doubts,
    losses,
)
from fleetpack.planning.moves.durations import estimate_seconds
from fleetpack.planning.moves.evacuations import evacuated_entry, what_stays
from fleetpack.planning.moves.groups import Errand
from fleetpack.planning.moves.order import Rehearsed
from fleetpack.planning.moves.pack import Packing
from fleetpack.planning.moves.stays import explain_stays, remainders
from fleetpack.rules.goals import MAKE_ROOM
from fleetpack.rules.inspection import comes_back
from fleetpack.rules.rule_sets import rule_set, workload_pods
from fleetpack.support.wording import counted, listed

_WHOLE = 1000
_MILLI = CARD // _WHOLE

Role = Literal["drain", "later", "kept", "empty"]


def other_policy(policy: str) -> Obstacle:
    return Obstacle(Reason.OTHER_POLICY, f"the policy {policy} selects it too, and drains it")


class Results:
    def __init__(self, packing: Packing, solution: _core.Solution) -> None:
        self._packing, self._fleet, self._solution = packing, packing.fleet, solution
        self._packed = {self._fleet.names[drain.node]: drain for drain in solution.drains}
        self._pod_infos = {info.pod.key: info for _, info in packing.movers}
        ranks = {pool: rank for rank, pool in enumerate(packing.surveys)}
        self._remainders = remainders(packing, solution)
        by_pool = sorted(
            solution.drains,
            key=lambda d: (d.node not in packing.evacuators, ranks[packing.owners[d.node]]),
        )
        self._drains = {
            Errand(packing.owners[packed.node].rules, d.goal, (d.node,), d.moves, d.gpus): d
            for packed, d in zip(by_pool, map(self._drain, by_pool), strict=True)
        }
        self.errands = list(self._drains)

    def consolidations(self, rehearsed: Rehearsed) -> list[Consolidation]:
        amended = self._amended(rehearsed)
        now, later = (
            {errand: amended[errand] for errand in part if errand in amended}
            for part in (rehearsed.started, rehearsed.waiting)
        )
        drains = {drain.node: drain for drain in (*now.values(), *later.values())}
        stays, cards = self._stays(rehearsed, drains), self._final_cards(drains)
        for_rooms = self._room_moves(rehearsed)
        for move, info in (pair for pairs in for_rooms.values() for pair in pairs):
            self._shift(cards, move, info)
        plans = []
        for pool, bound in zip(self._packing.surveys, self._solution.bounds, strict=True):
            first, rest = (
                tuple(drain for errand, drain in part.items() if errand.rules is pool.rules)
                for part in (now, later)
            )
            plan = self._consolidation(pool, first, rest, stays, cards)
            risks = card_risks(self._fleet, for_rooms[plan.policy], MAKE_ROOM.rules(pool.rules))
            reason, message = _verdict(pool, first, rehearsed)
            if left := what_stays(plan.kept):
                reason = reason if first else Reason.EVACUATION_INCOMPLETE
                message = f"{message}; {left}" if first else left
            doubts = landing_doubts(
                self._fleet.snapshot, pool.rules, first, drains, rehearsed.guessed
            )
            plans.append(
                replace(
                    plan,
                    reason=str(reason),
                    message=message,
                    warnings=tuple(dict.fromkeys((*plan.warnings, *risks, *doubts))),
                    gpus_freed_bound=bound,
                )
            )
        return plans

    def stranded_pods(self, node: str) -> list[Pod]:
        """Those of a drained node whose replacements would find no other."""
        pods = (self._packing.movers[pod][1].pod for pod in self._packed[node].stranded)
        return [pod for pod in pods if comes_back(pod)]

    def _consolidation(
        self,
        pool: Survey,
        now: tuple[Drain, ...],
        later: tuple[Drain, ...],
        stays: Mapping[int, Obstacle],
        cards: Mapping[int, Sequence[int]],
    ) -> Consolidation:
        fleet, own = self._fleet, (*now, *later)
        roles: dict[int, Role] = {fleet.index[drain.node]: "later" for drain in later}
        roles |= {fleet.index[drain.node]: "drain" for drain in now}
        emptied = {fleet.index[drain.node] for drain in own if not drain.partial}
        evacuators = self._packing.evacuators
        usage = tuple(self._usage(node, roles.get(node), cards.get(node)) for node in pool.nodes)
        pods = {move.pod: self._pod_infos[move.pod].pod for drain in own for move in drain.moves}
        return Consolidation(
            policy=pool.rules.policy,
            reason="",
            strategy=pool.rules.strategy,
            drains=now,
            later=later,
            kept=tuple(self._kept(pool, node, stays) for node in pool.nodes if node not in emptied),
            evacuating=tuple(fleet.names[n] for n in pool.nodes if evacuators.get(n) is pool),
            warnings=(*blind_spots(self._packing, pool), *self._losses(pool, own)),
            gpus=sum(len(node.before) for node in usage),
            gpus_used_milli=sum(sum(node.before) for node in usage),
            gpus_freed=impact_of(own).gpus,
            stranded_milli_before=_stranded(n.before for n in usage if n.role != "empty"),
            stranded_milli_after=_stranded(
                n.after for n in usage if n.role != "empty" or n.after != n.before
            ),
            nodes=usage,
            estimated_seconds=estimate_seconds(own, pods, pool.rules, len(usage), fleet.snapshot),
        )

    def _amended(self, rehearsed: Rehearsed) -> dict[Errand, Drain]:
        """The drains that the rehearsal let stand, as it left them."""
        drains, reached = {}, set[str]()
        for errand in (*rehearsed.started, *rehearsed.waiting):
            if errand not in self._drains:
                continue
            moves = tuple(rehearsed.moves.get(move.pod, move) for move in errand.moves)
            targets = {move.to for move in moves if move.to} - reached
            reached |= targets
            delay = rehearsed.waiting.get(errand)
            drains[errand] = replace(
                self._drains[errand],
                moves=moves,
                waits_for=delay.message if delay else "",
                opens=tuple(self._opened(targets)) if errand.goal == "evacuate" else (),
            )
        return drains

    def _opened(self, targets: Iterable[str]) -> Iterator[OpenedNode]:
        for name in sorted(targets):
            if (node := self._fleet.nodes[self._fleet.index[name]]).idle:
                yield OpenedNode(name, node.gpus, self._price(name))

    def _price(self, node: str) -> str | None:
        price = self._packing.prices.get(node)
        return None if price is None else f"{price:f}"

    def _drain(self, drain: _core.Drain) -> Drain:
        names = self._fleet.names
        targets: dict[int, int | None] = {m.pod: m.node for m in drain.moves}
        targets |= dict.fromkeys(drain.stranded) | {m.pod: m.node for m in drain.assumed}
        cards = {m.pod: m.cards for m in drain.moves}
        packing, name = self._packing, names[drain.node]
        inspection = packing.owners[drain.node].drainable[drain.node]
        moves = tuple(
            inspection.move(
                packing.movers[pod][1], None if to is None else names[to], cards.get(pod, 0)
            )
            for pod, to in targets.items()
        )
        goal = packing.goal(drain.node).name
        if self._remainders.get(drain.node):
            return Drain(name, moves, goal=goal, partial=True)
        return Drain(name, moves, self._fleet.nodes[drain.node].gpus, self._price(name), goal)

    def _stays(self, rehearsed: Rehearsed, drains: Mapping[str, Drain]) -> dict[int, Obstacle]:
        """Why a pool keeps each candidate that it doesn't drain itself."""
        index, stays = self._fleet.index, explain_stays(self._packing, self._solution)
        if rehearsed.refused or rehearsed.moves:
            senders: dict[str | None, dict[str, None]] = defaultdict(dict)
            for drain in drains.values():
                for move in drain.moves:
                    senders[move.to][drain.node] = None
            for node, stay in stays.items():
                if stay.reason == Reason.DESTINATION:
                    stays[node] = _destination(stay, list(senders[self._fleet.names[node]]))
        stays |= {
            index[errand.nodes[0]]: why
            for errand, why in rehearsed.refused.items()
            if errand in self._drains
        }
        owners = self._packing.owners
        return stays | {index[n]: other_policy(owners[index[n]].rules.policy) for n in drains}

    def _kept(self, pool: Survey, node: int, stays: Mapping[int, Obstacle]) -> Kept:
        name, stay = self._fleet.names[node], stays.get(node)
        if self._packing.evacuators.get(node) is pool:
            refusal = [stay] if stay and stay.reason != Reason.OTHER_POLICY else []
            return evacuated_entry(name, pool.rules, [*refusal, *self._remainders[node]])
        if stay and stay.reason == Reason.OTHER_POLICY:
            return Kept(name, str(stay.reason), stay.message)
        return kept_node(name, pool.rules, pool.blockers.get(node) or [stays[node]])

    def _losses(self, pool: Survey, drains: Sequence[Drain]) -> Iterator[str]:
        for drain in drains:
            pods = [self._pod_infos[move.pod].pod for move in drain.moves]
            lost = [pod for pod in pods if not comes_back(pod)]
            yield from losses(drain.node, lost, self.stranded_pods(drain.node))
            yield from destroyed(self._fleet.snapshot, drain.node, pods, pool.rules)
        moves = ((move, self._pod_infos[move.pod]) for drain in drains for move in drain.moves)
        yield from card_risks(self._fleet, moves, pool.rules)
        yield from evacuation_doubts(self._fleet, pool.rules, drains)

    def _usage(self, index: int, role: Role | None, cards: Sequence[int] | None) -> NodeUsage:
        node = self._fleet.nodes[index]
        before = _in_use(node.cards)
        busy = node.use is GpuUse.IN_USE or not node.modelled
        busy = busy or bool(node.gpus and workload_pods(node))
        role = role or ("kept" if busy else "empty")
        after = before if cards is None else _in_use(cards)
        return NodeUsage(node.node.name, role, before, after, known=node.modelled)

    def _final_cards(self, drains: Mapping[str, Drain]) -> dict[int, list[int]]:
        """The free room on the cards of the nodes that the plan changes."""
        nodes, index = self._fleet.nodes, self._fleet.index
        arrivals = defaultdict(list)
        for name, drain in drains.items():
            for info, node, taken in self._arrivals(self._packed[name], drain):
                if taken:
                    arrivals[node].append((info, taken))
        cards = {node: nodes[node].cards_after(pods) for node, pods in arrivals.items()}
        return cards | {index[name]: self._cards_left(drain) for name, drain in drains.items()}

    def _room_moves(self, rehearsed: Rehearsed) -> dict[str, list[tuple[Move, PodInfo]]]:
        """Those of the next pass, by policy."""
        found: dict[str, list[tuple[Move, PodInfo]]] = defaultdict(list)
        for errand in rehearsed.started:
            for move in errand.moves if errand.arrivals else ():
                pod_infos = self._fleet.nodes[self._fleet.index[move.source]].pod_infos
                info = next(each for each in pod_infos if each.pod.key == move.pod)
                found[errand.rules.policy].append((rehearsed.moves.get(move.pod, move), info))
        return found

    def _shift(self, cards: dict[int, list[int]], move: Move, info: PodInfo) -> None:
        """Adds one move to the free room in `cards`."""
        nodes, index = self._fleet.nodes, self._fleet.index
        alone = {index[move.source]: nodes[index[move.source]].cards_without([info])}
        if move.to and (taken := sum(1 << card for card in move.cards)):
            alone[index[move.to]] = nodes[index[move.to]].cards_after([(info, taken)])
        for node, after in alone.items():
            before = nodes[node].cards
            free = [
                so_far + new - old
                for so_far, new, old in zip(cards.get(node, before), after, before, strict=True)
            ]
            if nodes[node].layout.profile.slices:
                free = fill(len(free), len(free) * CARD - sum(free))
            cards[node] = [min(max(room, 0), CARD) for room in free]

    def _cards_left(self, drain: Drain) -> list[int]:
        node = self._fleet.nodes[self._fleet.index[drain.node]]
        if not drain.partial:
            return [CARD] * node.gpus
        return node.cards_without([self._pod_infos[move.pod] for move in drain.moves])

    def _arrivals(self, packed: _core.Drain, drain: Drain) -> Iterator[tuple[PodInfo, int, int]]:
        if packed.assumed:  # gpu-only names the vendor's places, and these are the real ones
            for step in packed.moves:
                if comes_back((info := self._packing.movers[step.pod][1]).pod):
                    yield info, step.node, step.cards
            return
        for move in drain.moves:
            if move.to:
                taken = sum(1 << card for card in move.cards)
                yield self._pod_infos[move.pod], self._fleet.index[move.to], taken


def _destination(packed: Obstacle, senders: Sequence[str]) -> Obstacle:
    if senders:
        return replace(packed, message=f"it takes pods from {listed(senders)}")
    return replace(packed, message="its room was meant for pods that now stay or go elsewhere")


def _in_use(free: Sequence[int]) -> tuple[int, ...]:
    return tuple([_WHOLE - room // _MILLI for room in free])


def _stranded(nodes: Iterable[Sequence[int]]) -> int:
    return sum(_WHOLE - used for cards in nodes if any(cards) for used in cards if used < _WHOLE)


def _verdict(pool: Survey, drains: Sequence[Drain], rehearsed: Rehearsed) -> tuple[str, str]:
    """It becomes a status condition, so it holds no figure that changes with mere usage."""
    if not pool.nodes:
        return Reason.NO_MATCHING_NODE, "spec.nodeSelector matches no node"
    if drains:
        verbs = (("evacuate", "evacuating"), ("consolidate", "draining"))
        nodes = {verb: [d.node for d in drains if d.goal == goal] for goal, verb in verbs}
        doing = (f"{verb} {listed(names)}" for verb, names in nodes.items() if names)
        return Reason.CONSOLIDATING, "; ".join(doing)
    delays = {why.reason for errand, why in rehearsed.waiting.items() if errand.rules is pool.rules}
    if Reason.EVICTION_LIMIT in delays:
        evictions = counted(rehearsed.max_evictions or 0, "eviction")
        return Reason.EVICTION_LIMIT, f"No drain fits in the {evictions} of --max-evictions."
    if delays:
        return Reason.NO_DRAINABLE_NODE, "every drain of the plan is left to a later pass"
    below = f"below {pool.rules.threshold_percent}% GPU use"
    if pool.has_candidate:
        message = f"no node {below} can be drained; `fleetpack explain` says why"
        return Reason.NO_DRAINABLE_NODE, message
    pods = rule_set(pool.rules).candidate_pods(pool.rules)
    return Reason.NO_CANDIDATE, f"no node with {pods} is {below}"
