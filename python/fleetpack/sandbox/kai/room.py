"""The room left on a node, card by card."""

from collections.abc import Iterable

from fleetpack.sandbox.api import Json
from fleetpack.sandbox.kai.demand import GPU, ONE, Demand, amounts, demand_of, requested
from fleetpack.sandbox.kai.reservations import groups_of, is_reservation

MEMORY_LABEL = "nvidia.com/gpu.memory"
MIB = 1024 * 1024


class Room:
    def __init__(self, node: Json, pods: Iterable[Json]) -> None:
        labels = node["metadata"].get("labels", {})
        self._size = card_size(labels.get(MEMORY_LABEL, ""))
        self._knows_size = MEMORY_LABEL in labels
        self._free = amounts(node["status"].get("allocatable"))
        self.total_gpus = self._free[GPU] // ONE
        self.total_cpu = self._free["cpu"]
        self._can_share = labels.get("nvidia.com/mig.strategy") not in ("single", "mixed") or not (
            labels.get("node-role.kubernetes.io/mig-enabled") == "true"
            or any(name.startswith("nvidia.com/mig-") for name in self._free)
        )
        self._used: dict[str, int] = {}
        self._unnamed_cards: list[int] = []
        for pod in pods:
            self._charge(pod)

    @property
    def free_gpus(self) -> int:
        return self._free[GPU] // ONE - len(self._used) - len(self._unnamed_cards)

    @property
    def free_cpu(self) -> int:
        return self._free["cpu"]

    def cards_with_room(self, demand: Demand) -> list[str]:
        """Return the shared cards that can take `demand`, fullest first.

        KAI finds that a pod without a GPU fits on any of them, even a full one.
        """
        most = self._size - (self._size if demand.resources[GPU] else demand.cost(self._size))
        fitting = [group for group, used in self._used.items() if 0 < used <= most]
        return sorted(fitting, key=lambda group: (-self._used[group], group))

    def place(self, demand: Demand, *, spread: bool) -> list[str | None] | None:
        """Return the cards that `demand` would share, or None if it does not fit.

        A None in the list stands for a card that is not shared yet.
        """
        if any(amount > self._free[name] for name, amount in demand.resources.items()):
            return None
        if not demand.devices:
            return [] if demand.resources[GPU] <= max(self.free_gpus, 0) * ONE else None
        if not self._can_share or (demand.memory and not self._knows_size):
            return None
        if demand.cost(self._size) > self._size:
            return None
        # KAI keeps a pod slot for a reservation, even when the card has one already.
        if self._free["pods"] < 2 * ONE:
            return None
        openable = min(self.free_gpus, self._free["pods"] // ONE - 1)
        cards = [*self.cards_with_room(demand), *[None] * openable]
        chosen = (cards[::-1] if spread else cards)[: demand.devices]
        return chosen if len(chosen) == demand.devices else None

    def _charge(self, pod: Json) -> None:
        try:
            demand = demand_of(pod)
        except ValueError:
            demand = Demand(requested(pod), memory=self._size, devices=1)
        self._free.subtract(demand.resources)
        if is_reservation(pod):
            self._free[GPU] += demand.resources[GPU]
        elif demand.devices:
            self._charge_cards(groups_of(pod), demand)

    def _charge_cards(self, groups: list[str], demand: Demand) -> None:
        cost = demand.cost(self._size)
        for group in groups:
            self._used[group] = self._used.get(group, 0) + cost
        # A share that KAI did not place still uses a card, though no other pod can join it there.
        for _ in range(demand.devices - len(groups)):
            if self._unnamed_cards and self._unnamed_cards[-1] + cost <= self._size:
                self._unnamed_cards[-1] += cost
            else:
                self._unnamed_cards.append(cost)


def card_size(label: str) -> int:
    if not label.isdecimal():
        return 100
    mebibytes = int(label) // MIB if int(label) >= MIB else int(label)
    return mebibytes // 100 * 100
