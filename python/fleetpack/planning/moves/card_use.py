"""Works out how much of each card is in use now, and once the whole plan has been carried out."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

from fleetpack.fleet.footprints import PodInfo
from fleetpack.fleet.occupancy import GpuUse
from fleetpack.gpus.amounts import CARD
from fleetpack.gpus.cards import fill
from fleetpack.model.consolidations import Drain, Move, NodeUsage
from fleetpack.planning.moves.pack import Packing
from fleetpack.rules.rule_sets import workload_pods
from fleetpack.workloads.base import comes_back

_WHOLE = 1000  # a card, in the plan's thousandths

Role = Literal["drain", "later", "kept", "empty"]


class CardUse:
    """The cards of every node after the `drains` and `room_moves`.

    `infos` has their pods, and `landed_cards` is that of the `Order`.
    """

    def __init__(
        self,
        packing: Packing,
        infos: Mapping[str, PodInfo],
        drains: Sequence[Drain],
        room_moves: Iterable[Move],
        landed_cards: Mapping[str, int],
    ) -> None:
        self._packing, self._fleet, self._infos = packing, packing.fleet, infos
        self._landed_cards = landed_cards
        self._emptied = {drain.node for drain in drains if not drain.partial}
        arrivals, sources = defaultdict(list), {}
        for drain in drains:
            sources[self._fleet.index[drain.node]] = self._left_by(drain)
            for node, info, cards in self._arrivals(drain):
                if cards:
                    arrivals[node].append((info, cards))
        nodes = self._fleet.nodes
        # The free room on each card, for the nodes that the plan changes.
        self._free = {node: nodes[node].cards_after(pods) for node, pods in arrivals.items()}
        self._free |= sources
        for move in room_moves:
            self._add(move)

    def of(self, index: int, role: Role | None) -> NodeUsage:
        """Return a node's usage. `role` is given for a node that the policy drains."""
        node = self._fleet.nodes[index]
        before = _in_use(node.cards)
        after = _in_use(self._free[index]) if index in self._free else before
        if role is None:
            is_busy = node.use is GpuUse.IN_USE or not node.modelled
            role = "kept" if is_busy or (node.gpus and workload_pods(node)) else "empty"
        return NodeUsage(node.node.name, role, before, after, known=node.modelled)

    def _left_by(self, drain: Drain) -> list[int]:
        """Return the free room on the cards of a drain's own node, after the drain."""
        node = self._fleet.nodes[self._fleet.index[drain.node]]
        if not drain.partial:
            return [CARD] * node.gpus
        return node.cards_without([self._infos[move.pod] for move in drain.moves])

    def _arrivals(self, drain: Drain) -> Iterator[tuple[int, PodInfo, int]]:
        """Yield the node, the pod and the cards of each replacement of a drain."""
        packed = self._packing.drains[self._fleet.index[drain.node]]
        if packed.assumed:  # the plan names the vendor's places, and these are the real ones
            for step in packed.moves:
                if comes_back((info := self._packing.movers[step.pod]).pod):
                    yield step.node, info, step.cards
            return
        for move in drain.moves:
            if move.to:
                node, cards = self._place(move, move.to)
                yield node, self._infos[move.pod], cards

    def _place(self, move: Move, planned: str) -> tuple[int, int]:
        """Return the node and the cards where a replacement ends up.

        That is where its scheduler will put it. If a later drain empties that node, the pod moves
        again, and the room that the packer kept for it is the best guess.
        """
        expected = move.predicted or planned
        if move.pod in self._landed_cards and expected not in self._emptied:
            return self._fleet.index[expected], self._landed_cards[move.pod]
        return self._fleet.index[planned], _mask(move.cards)

    def _add(self, move: Move) -> None:
        """Add the effect of one more move, on nodes that other moves may have changed already."""
        nodes, index, info = self._fleet.nodes, self._fleet.index, self._infos[move.pod]
        alone = {index[move.source]: nodes[index[move.source]].cards_without([info])}
        if move.to and move.cards:
            target, cards = self._place(move, move.to)
            alone[target] = nodes[target].cards_after([(info, cards)])
        for node, after in alone.items():
            before = nodes[node].cards
            so_far = self._free.get(node, before)
            free = [now + new - old for now, new, old in zip(so_far, after, before, strict=True)]
            if nodes[node].layout.profile.slices:
                free = fill(len(free), len(free) * CARD - sum(free))
            self._free[node] = [min(max(room, 0), CARD) for room in free]


def stranded_milli(nodes: Iterable[Sequence[int]]) -> int:
    """Return the free thousandths on the cards of the nodes that are in use at all."""
    return sum(_WHOLE - used for cards in nodes if any(cards) for used in cards if used < _WHOLE)


def _in_use(free: Sequence[int]) -> tuple[int, ...]:
    """Return the thousandths in use on each card, from the billionths that are free."""
    return tuple([_WHOLE - room // (CARD // _WHOLE) for room in free])


def _mask(cards: Iterable[int]) -> int:
    """Return card numbers as a set with one bit for each card."""
    return sum(1 << card for card in cards)
