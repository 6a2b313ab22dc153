"""Defines the plain data of a replay, as it goes down to Rust.

rust/packing/src/landing/scene.rs has the same types, and says what each field means. A number that
stands for nodes is the position of their set in the problem's `node_sets`.
"""

from typing import Literal, NamedTuple

from msgspec import Struct

from fleetpack import _core
from fleetpack.rules.fit.problem import Counter, Pod, Problem

Manner = Literal["evict", "surge", "surge-or-evict", "regardless", "vanish"]


class Load(NamedTuple):
    """What pods request of a node, or what the node has, in the resources that are scored."""

    cpu: int = 0
    memory: int = 0
    gpus: int = 0
    assumed_cpu: int = 0
    assumed_memory: int = 0


class Scheduler(NamedTuple):
    """A scheduler, and whether it spreads pods or packs them."""

    name: Literal["kube", "openshift", "kai", "hami", "unknown"]
    spreads: bool = False  # over nodes
    spreads_cards: bool = False

    @property
    def is_kube(self) -> bool:
        """Return whether it is kube-scheduler, which OpenShift only gives other weights."""
        return self.name in ("kube", "openshift")


class Weighted(NamedTuple):
    """A set of nodes or a peer group, with what it adds to a score."""

    what: int  # a set of nodes, or a peer group
    weight: int


class SoftSpread(NamedTuple):
    """A topology spread constraint that only scores."""

    group: int
    max_skew: int
    by_hostname: bool


class ScoringProfile(Struct, frozen=True, kw_only=True):
    """All that scoring reads of a pod. Replicas have the same profile."""

    scheduler: Scheduler
    load: Load
    strays: int
    suiting: int
    images: tuple[Weighted, ...]  # sets of nodes
    containers: int
    soft_taints: tuple[int, ...]
    preferred: tuple[Weighted, ...]  # sets of nodes
    pulls: tuple[Weighted, ...] = ()  # peer groups
    spreads: tuple[SoftSpread, ...]
    spread_over: int
    marks: tuple[int, ...] = ()


class ReplayPod(Struct, gc=False, kw_only=True):
    """A pod that may be moved, or that waits for a node."""

    shape: int
    spread_shape: int | None = None  # with the rules that keep its workload spread, if it has any
    profile: int
    home: int | None = None  # the node that it leaves
    cards: int = 0  # those that it frees there
    manner: Manner = "regardless"
    welcome: int
    alternatives: int
    target: int | None = None
    steer: bool = False
    forgotten_as: int | None = None


class Scene(Struct, kw_only=True):
    """All that a replay is given: the problem for fit, and what the schedulers score."""

    problem: Problem  # without nodes, which come with the hosts
    hosts: list[_core.Host]
    replay_pods: list[ReplayPod]
    profiles: list[ScoringProfile]
    peer_groups: list[Counter]
    topologies: list[list[int | None]]
    terminating: list[Pod]
    forgotten: list[Pod]
