"""The plain data that goes down to Rust, and what comes back. See rust/packing/src/problem.rs."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import Struct, field

Misfit: TypeAlias = tuple[str, int]  # its name, and the index of a resource or a rule


class Node(Struct, gc=False, kw_only=True):
    cpu: int
    memory: int
    slots: int
    extra: list[int]
    cards: list[int]
    limits: Sequence[tuple[int, int, int, int]] = ()  # compute, slots, and users in each mode
    card_memory: int
    card_compute: int = 0
    gpus: int
    fractions: int
    cost: int = 0


class Avoid(Struct, frozen=True):
    avoided: int


class Join(Struct, frozen=True):
    counters: tuple[int, ...]
    may_be_first: bool


class Spread(Struct, frozen=True):
    counter: int
    lead: int
    min_domains: int


Rule: TypeAlias = Avoid | Join | Spread


class Shape(Struct, frozen=True, kw_only=True):
    cpu: int
    memory: int
    extra: tuple[tuple[int, int], ...]
    gpu: tuple[int, int, int]  # count, share, memory
    # compute, slots, alone, second mode, unreserved
    terms: tuple[int, int, bool, bool, bool] = (0, 0, False, False, False)
    allowed: int
    rules: tuple[Rule, ...]
    marks: tuple[int, ...]


class Counter(Struct):
    topology: int
    nodes: int
    members: list[int]


class Pool(Struct):
    strategy: str
    candidates: list[int]
    destinations: int


class Goals(Struct, kw_only=True):
    """See rust/packing/src/goals.rs."""

    evacuations: list[int] = []
    cordoned: list[int] = []
    holds: list[tuple[int, int, int]] = []  # home, shape, pending pod
    gangs: list[list[int]] = []
    acting: list[bool] = []
    outages: list[int] = []  # the pods whose move takes a service down


class Problem(Struct, kw_only=True):
    nodes: list[Node]
    shapes: list[Shape]
    node_sets: list[bytes]
    topologies: list[list[int | None]]
    counters: list[Counter]
    pods: list[tuple[int, int, int, int]] = []  # shape, node, cards, fraction
    pools: list[Pool] = []
    pending: list[int] = []
    goals: Goals = field(default_factory=Goals)


class Drain(Struct):
    node: int
    moves: list[tuple[int, int, int]]  # pod, node, cards
    assumed: list[tuple[int, int]]  # pod, node
    stranded: list[int]


class Stay(Struct):
    node: int
    cause: Literal["receives", "no-room"]
    subject: int  # the pod that found no room
    misfits: list[tuple[Misfit, int]]


class Room(Struct):
    pool: int
    moves: list[tuple[int, int, int]]  # pod, node, cards
    arrivals: list[tuple[int, int]]  # pending pod, node


class Solution(Struct):
    reservations: list[tuple[int, int]]  # pending pod, node
    drains: list[Drain]
    stays: list[Stay]
    bounds: list[int | None]
