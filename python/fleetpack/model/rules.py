"""A consolidation policy, reduced to what packing and draining need."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import reduce
from typing import Literal, Self

from fleetpack.model.capacity_types import capacity_type, instance_type
from fleetpack.model.nodes import Node
from fleetpack.model.selectors import LabelSelector
from fleetpack.model.windows import Window

Strategy = Literal["gpu-only", "first-fit", "optimal"]
Placement = Literal["binpack", "spread"]
KubeSchedulerScoring = Literal["least-allocated", "most-allocated"]
Surge = Literal["never", "needed", "always"]
Downtime = Literal["allow", "never"]
Sharing = Literal["kai", "hami", "volcano", "mig", "time-slicing", "dra", "tensorfusion", "amd"]

ANY_INSTANCE_TYPE = ""
SPOT_SUFFIX = "/spot"
NO_DISPOSABLE_VOLUMES = "none"
# `never` forbids a second pod, which outweighs another policy's wish for one.
_STRICTER_SURGE = ("needed", "always", "never")


@dataclass(frozen=True)
class Limit:
    """A number of things, given either outright or as a percentage."""

    amount: int = 1
    percent: bool = False

    def of(self, total: int) -> int:
        """Return the limit as a number, out of `total` things. A percentage is rounded up."""
        return -(-self.amount * total // 100) if self.percent else self.amount


@dataclass(frozen=True)
class HamiPlacement:
    """How HAMi chooses among nodes, and among a node's cards. None leaves a setting as it is."""

    nodes: Placement | None = None
    cards: Placement | None = None


@dataclass(frozen=True, kw_only=True)
class PoolRules:
    """One policy's selector and options, parsed and with their defaults."""

    policy: str
    selector: LabelSelector
    threshold_percent: int = 75
    requeue_after: timedelta = timedelta(minutes=1)
    strategy: Strategy = "optimal"
    max_nodes: Limit = Limit()
    evict_ownerless: bool = False
    whole_gpu_nodes: bool = False
    window: Window | None = None
    cooldown: timedelta = timedelta(minutes=10)
    hold_drained: timedelta | None = None  # None leaves it to the autoscaler that is found
    close_empty_nodes: bool = False
    # These override what the cluster shows of its schedulers, where they are not None.
    kai_placement: Placement | None = None
    hami_placement: HamiPlacement | None = None
    kube_scheduler_scoring: KubeSchedulerScoring | None = None
    drain_timeout: timedelta | None = None  # None leaves it to --drain-timeout
    parallel: int = 1
    max_unavailable: Limit = Limit()
    steer: bool = True
    surge: Surge = "needed"
    downtime: Downtime = "never"
    min_ready: timedelta = timedelta(seconds=30)
    disposable_volumes: tuple[str, ...] = ()
    exclude_namespaces: tuple[str, ...] = ()
    exclude_pods: LabelSelector | None = None
    sharing: frozenset[Sharing] = frozenset({"kai"})
    idle_gpu_nodes: bool = False
    cost_per_hour: Mapping[str, Decimal] = field(default_factory=dict)  # by `price_key`
    evacuate: LabelSelector | None = None
    make_room: bool = False
    headroom: Limit = Limit(0)  # GPUs that stay free on the pool's open nodes
    replace_nodes: bool = False
    # The other policies that select some of the same nodes. See `on`.
    overlapping: tuple["PoolRules", ...] = ()
    # Causes of blockers to overlook, when asking what lifting them would free. No policy sets it.
    waived: frozenset[str] = frozenset()

    def selects(self, node: Node) -> bool:
        """Return whether the node is in the policy's pool."""
        return self.selector.matches(node.metadata.labels, wildcards=True)

    def on(self, node: Node) -> Self:
        """Return the rules that hold on a node: the strictest of every policy that selects it.

        A second policy must never loosen the first. Protections that are single values are
        merged here. Exclusions, windows and limits each have to be met on their own, so callers
        ask them of all `policies` of the result.
        """
        if not self.overlapping:
            return self
        others = tuple(other for other in self.overlapping if other.selects(node))
        policies: tuple[PoolRules, ...] = (self, *others)
        return replace(
            self,
            overlapping=others,
            evict_ownerless=all(rules.evict_ownerless for rules in policies),
            downtime="allow" if all(rules.downtime == "allow" for rules in policies) else "never",
            surge=max((rules.surge for rules in policies), key=_STRICTER_SURGE.index),
            min_ready=max(rules.min_ready for rules in policies),
            cooldown=max(rules.cooldown for rules in policies),
            parallel=min(rules.parallel for rules in policies),
            disposable_volumes=reduce(_in_both, (rules.disposable_volumes for rules in policies)),
        )

    @property
    def policies(self) -> tuple["PoolRules", ...]:
        """Return these rules, followed by those of the overlapping policies."""
        return (self, *self.overlapping)

    def most_nodes(self, nodes: Iterable[Node]) -> int:
        """Return how many nodes one pass may drain, given all the nodes of the cluster."""
        return self.max_nodes.of(sum(map(self.selects, nodes)))

    def most_unavailable(self, replicas: int) -> int:
        """Return how many of a workload's replicas may be moving at once, by every policy."""
        return min(rules.max_unavailable.of(replicas) for rules in self.policies)

    def price_of(self, node: Node) -> Decimal | None:
        """Return the hourly price that the policy gives for a node of its pool, if it gives one.

        An instance type's plain price is its on-demand price, so a spot node needs its own.
        """
        if not self.selects(node):
            return None
        prices = self.cost_per_hour
        return prices.get(price_key(node), prices.get(ANY_INSTANCE_TYPE))

    def evacuates(self, node: Node) -> bool:
        """Return whether the node is in the pool, and the policy's `evacuate` names the node."""
        named = self.evacuate is not None and self.evacuate.matches(node.metadata.labels)
        return named and self.selects(node)


def price_key(node: Node) -> str:
    """Return the name of the node's price in `cost-per-hour`, such as "g5.xlarge/spot"."""
    labels = node.metadata.labels
    name = instance_type(labels)
    return name + SPOT_SUFFIX if name and capacity_type(labels) == "spot" else name


def with_overlaps(pools: Sequence[PoolRules], nodes: Sequence[Node]) -> list[PoolRules]:
    """Return each policy's rules, told of the other policies that select one of its nodes."""
    if len(pools) < 2:
        return list(pools)
    selected = [{node.name for node in nodes if rules.selects(node)} for rules in pools]
    told = []
    for rules, own in zip(pools, selected, strict=True):
        others = zip(pools, selected, strict=True)
        overlapping = tuple(other for other, its in others if other is not rules and own & its)
        told.append(replace(rules, overlapping=overlapping))
    return told


def _in_both(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    """Return the `disposable-volumes` patterns that both lists consent to."""
    patterns = (
        pattern
        for own, other in ((first, second), (second, first))
        for pattern in own
        if pattern == NO_DISPOSABLE_VOLUMES or any(fnmatchcase(pattern, wider) for wider in other)
    )
    return tuple(dict.fromkeys(patterns))
