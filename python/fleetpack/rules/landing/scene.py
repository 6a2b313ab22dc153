"""The plain data of a replay. See rust/packing/src/landing/scene.rs."""

from typing import Literal, NamedTuple

from msgspec import Struct

from fleetpack import _core
from fleetpack.rules.fit.problem import Counter, Pod, Problem

Manner = Literal["evict", "surge", "surge-or-evict", "regardless", "vanish"]


class Load(NamedTuple):
    cpu: int = 0
    memory: int = 0
    gpus: int = 0
    assumed_cpu: int = 0
    assumed_memory: int = 0


class Scheduler(NamedTuple):
    name: Literal["kube", "openshift", "kai", "hami", "unknown"]
    spreads: bool = False  # over nodes
    spreads_cards: bool = False

    @property
    def is_kube(self) -> bool:
        """Return whether it is kube-scheduler, which OpenShift only gives other weights."""
        return self.name in ("kube", "openshift")


class Weighted(NamedTuple):
    what: int  # a set of nodes, or a peer group
    weight: int


class SoftSpread(NamedTuple):
    group: int
    max_skew: int
    by_hostname: bool


class Profile(Struct, frozen=True, kw_only=True):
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
    problem: Problem  # without nodes, which come with the hosts
    hosts: list[_core.Host]
    replay_pods: list[ReplayPod]
    profiles: list[Profile]
    peer_groups: list[Counter]
    topologies: list[list[int | None]]
    terminating: list[Pod]
    forgotten: list[Pod]
