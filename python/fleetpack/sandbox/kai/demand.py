"""What a pod asks of its node, as KAI counts it."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

from fleetpack._core import Quantity
from fleetpack.sandbox.api import Json

GPU = "nvidia.com/gpu"
ONE = 1000
"""Resources are counted in thousandths."""


@dataclass(frozen=True)
class Demand:
    resources: Counter[str]
    fraction: float = 0
    memory: int = 0
    devices: int = 0
    """How many cards the pod shares with others; whole GPUs are in `resources`."""

    def cost(self, card_size: int) -> int:
        # Truncating a float is what KAI does: 0.29 of 100 costs 28.
        return self.memory or int(self.fraction * card_size)


@lru_cache(maxsize=4096)
def thousandths(quantity: str) -> int:
    return Quantity(quantity).milli_value


def amounts(quantities: Json | None) -> Counter[str]:
    return Counter({name: thousandths(text) for name, text in (quantities or {}).items()})


def demand_of(pod: Json) -> Demand:
    """Return what the pod asks of a node. Raises ValueError if KAI would not admit that."""
    resources = requested(pod)
    annotations = pod["metadata"].get("annotations", {})
    fraction, memory = annotations.get("gpu-fraction"), annotations.get("gpu-memory")
    if fraction is None and memory is None:
        return Demand(resources)
    if resources[GPU] or None not in (fraction, memory):
        raise ValueError(f"gpu-fraction, gpu-memory and {GPU} exclude each other")
    devices = int(annotations.get("gpu-fraction-num-devices", "1"))
    demand = Demand(resources, float(fraction or 0), int(memory or 0), devices)
    if devices < 1 or not (0 < demand.fraction < 1 or demand.memory > 0):
        raise ValueError("the GPU share is out of range")
    return demand


def requested(pod: Json) -> Counter[str]:
    spec = pod["spec"]
    sidecars: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.get("initContainers", ()):
        if container.get("restartPolicy") == "Always":
            sidecars += _requests(container)
        else:
            peak |= sidecars + _requests(container)
    running = sum(map(_requests, spec["containers"]), sidecars)
    return (running | peak) + amounts(spec.get("overhead")) + Counter(pods=ONE)


def _requests(container: Json) -> Counter[str]:
    return amounts(container.get("resources", {}).get("requests"))
