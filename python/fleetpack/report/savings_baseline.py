"""The pool as it would be without fleetpack, which is what a saving is measured against.

The baseline starts as a copy of the pool, from just before fleetpack first moved or steered a pod
there. It then gets the same demand as the real pool, but none of our moves. Its pods come and go
as a ReplicaSet and a scheduler would have them, and an autoscaler removes its empty nodes. So a
node that would have emptied anyway saves nothing from then on.

Which pod a scale-down takes is partly chance, and in a small pool one node more or less is much of
the saving. So a small pool has several baselines, each with its own luck, and their mean counts.

Where it simplifies, it packs tighter than a real cluster, which makes the saving smaller: only
GPUs limit what a node takes, nodes start at once, and they are removed the moment they are empty.
"""

import random
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from decimal import Decimal
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from fleetpack.model.layouts import PaidNode, PoolLayout, Replicas

_MOST_BASELINES = 8
_NODES_IN_ALL_BASELINES = 800  # in a larger pool, chance evens out among the nodes


class Saving(NamedTuple):
    """What a pool saves in each hour."""

    gpus: Decimal = Decimal(0)
    money: Decimal = Decimal(0)
    unpriced_gpus: Decimal = Decimal(0)  # those of `gpus` that have no part in the money


def first_baselines(real: PoolLayout) -> tuple[PoolLayout, ...]:
    """Return the copies of a pool from which its baselines start."""
    copies = _NODES_IN_ALL_BASELINES // max(len(real.nodes), 1)
    return (real,) * min(max(copies, 1), _MOST_BASELINES)


def saving(baselines: Sequence[PoolLayout], real: PoolLayout) -> Saving:
    """Return by how much the real pool is smaller and cheaper than the mean of its baselines.

    No part of the result is negative.
    """

    def beyond_real(measure: Callable[[PoolLayout], Decimal | int]) -> Decimal:
        return Decimal(sum(map(measure, baselines))) / len(baselines) - measure(real)

    if not baselines:
        return Saving()
    gpus = beyond_real(lambda pool: pool.gpus)
    unpriced, money = beyond_real(_unpriced_gpus), beyond_real(_price)
    if gpus < 0:
        return Saving()
    if unpriced < 0:  # nodes of unknown price have taken the place of some with a price
        money = money * gpus / (gpus - unpriced)
    return Saving(gpus, max(money, Decimal(0)), min(max(unpriced, Decimal(0)), gpus))


def follow(
    baseline: PoolLayout, before: PoolLayout, now: PoolLayout, drained: Collection[str], seed: int
) -> PoolLayout:
    """Return the baseline after the demand has changed as the real pool's did since `before`.

    `drained` names the real nodes that our drains have moved pods off in that time. `seed` is the
    baseline's own, and decides what is left to chance.
    """
    baseline = _with_replacements(baseline, before, now, drained)
    kept = {}
    for key, wanted in now.replicas.items():
        had = baseline.replicas[key].nodes if key in baseline.replicas else ()
        homes = _after_scale_down(had, len(wanted.nodes), f"{seed} {key}")
        kept[key] = replace(wanted, nodes=homes)
    pool = _Pool(PoolLayout(baseline.nodes, kept), now)
    for key, wanted in sorted(now.replicas.items(), key=lambda item: -item[1].gpu_milli):
        kept[key] = pool.scale_up(kept[key], len(wanted.nodes))
    # The autoscaler, if there is one, has not removed these either.
    idle = now.nodes.keys() - now.used_milli().keys()
    staying = {name: node for name, node in pool.nodes.items() if pool.used[name] or name in idle}
    return PoolLayout(_at_present_prices(staying, now), kept)


def _with_replacements(
    baseline: PoolLayout, before: PoolLayout, now: PoolLayout, drained: Collection[str]
) -> PoolLayout:
    """Return the baseline without the nodes that it would have lost too.

    If the real pool has a new node for a lost one, the baseline's pods move there. Otherwise they
    are left out here, to be placed again.
    """
    lost = sorted(baseline.nodes.keys() & set(_emptied_by_others(before, now, drained)))
    used, was_used = baseline.used_milli(), before.used_milli()
    new = sorted(now.used_milli().keys() - baseline.nodes.keys(), key=lambda n: (n in was_used, n))
    nodes, homes = dict(baseline.nodes), {name: name for name in baseline.nodes}
    for name in lost:
        del nodes[name], homes[name]
        if heir := next((n for n in new if used[name] <= 1000 * now.nodes[n].gpus), None):
            new.remove(heir)
            nodes[heir], homes[name] = now.nodes[heir], heir
    replicas = {
        key: replace(each, nodes=tuple(homes[node] for node in each.nodes if node in homes))
        for key, each in baseline.replicas.items()
    }
    return PoolLayout(nodes, replicas)


def _emptied_by_others(
    before: PoolLayout, now: PoolLayout, drained: Collection[str]
) -> Iterator[str]:
    """Yield the nodes whose pods somebody else has moved, as an upgrade or a spot loss does."""
    in_use = now.used_milli()
    for key, earlier in before.replicas.items():
        if key in now.replicas and len(now.replicas[key].nodes) >= len(earlier.nodes):
            yield from (n for n in earlier.nodes if n not in in_use and n not in drained)


def _after_scale_down(homes: Sequence[str], wanted: int, seed: str) -> tuple[str, ...]:
    """Return the nodes of the pods that stay, one for each pod.

    A ReplicaSet removes pods from the nodes that have the most. Beyond that it compares their ages
    only roughly, and then their random uids.
    """
    if len(homes) <= wanted:
        return tuple(homes)
    counts, shuffled = Counter(homes), random.Random(f"{seed} {homes}").sample(homes, len(homes))
    return tuple(sorted(sorted(shuffled, key=counts.__getitem__)[:wanted]))


class _Pool:
    """The baseline's nodes, while new pods are placed on them."""

    def __init__(self, baseline: PoolLayout, real: PoolLayout) -> None:
        self.nodes, self.used = dict(baseline.nodes), baseline.used_milli()
        self._real = real
        self._names = (f"unstarted-{number}" for number in count(1))

    def scale_up(self, replicas: Replicas, wanted: int) -> Replicas:
        homes = list(replicas.nodes)
        while len(homes) < wanted:
            homes.append(self._node_for(replicas))
            self.used[homes[-1]] += replicas.gpu_milli
        return replace(replicas, nodes=tuple(homes))

    def _node_for(self, replicas: Replicas) -> str:
        shares = {
            name: share
            for name, node in self.nodes.items()
            if (share := (self.used[name] + replicas.gpu_milli) / (1000 * node.gpus)) <= 1
        }
        if not shares:
            return self._start_node(replicas.gpu_milli)
        return (min if replicas.spreads else max)(shares, key=shares.__getitem__)

    def _start_node(self, gpu_milli: int) -> str:
        """Add the smallest and cheapest real node that takes the pod, or one like it."""

        def preference(name: str) -> tuple[bool, int, Decimal, bool]:
            node = self._real.nodes[name]
            too_small = 1000 * node.gpus < gpu_milli
            return too_small, node.gpus, node.price or Decimal(0), name in self.nodes

        name = model = min(self._real.nodes, key=preference)
        while name in self.nodes:
            name = next(self._names)
        self.nodes[name] = self._real.nodes[model]
        return name


def _at_present_prices(nodes: dict[str, PaidNode], real: PoolLayout) -> dict[str, PaidNode]:
    """Return the nodes at today's prices. One that is gone costs as the cheapest of its kind."""
    priced = (node for node in real.nodes.values() if node.price is not None)
    dearest_first = sorted(priced, key=lambda node: node.price or 0, reverse=True)
    by_kind = {node.kind: node for node in dearest_first}
    return {
        name: real.nodes.get(name) or by_kind.get(node.kind, node) for name, node in nodes.items()
    }


def _price(pool: PoolLayout) -> Decimal:
    return sum((node.price or Decimal(0) for node in pool.nodes.values()), Decimal(0))


def _unpriced_gpus(pool: PoolLayout) -> int:
    return sum(node.gpus for node in pool.nodes.values() if node.price is None)
