"""Which pods run on which nodes of a pool, in just enough detail to work out savings."""

from collections import Counter
from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal
from typing import NamedTuple

from fleetpack.support.records import Record


class PaidNode(Record, frozen=True):
    gpus: int
    kind: str = ""  # its instance type and how it is paid for; nodes of one kind cost the same
    price: Decimal | None = None  # for an hour


class Replicas(Record, frozen=True):
    """The pods that have one owner and one size."""

    gpu_milli: int  # of each pod
    nodes: tuple[str, ...]  # one for each pod
    spreads: bool = False  # their scheduler prefers the emptiest node, and not the fullest


class PoolLayout(Record, frozen=True):
    nodes: dict[str, PaidNode] = {}
    replicas: dict[str, Replicas] = {}
    is_steered: bool = False  # a pod has a deletion cost of ours

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.nodes.values())

    def used_milli(self) -> Counter[str]:
        """Return the thousandths of a GPU that pods ask for, for each node that has a pod."""
        used = Counter[str]()
        for replicas in self.replicas.values():
            for node in replicas.nodes:
                used[node] += replicas.gpu_milli
        return used


class Layouts(NamedTuple):
    """Each policy's pool, as a pass found it and as the pass's drains left it."""

    found: Mapping[str, PoolLayout]
    left: Mapping[str, PoolLayout]
    drain_time: timedelta = timedelta(0)  # between the two
