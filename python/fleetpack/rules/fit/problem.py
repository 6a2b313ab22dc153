"""The plain data in which a packing problem goes down to Rust.

rust/packing/src/problem.rs has the same types, and says what each field means. Nodes, pods,
shapes, node sets, topologies and counters refer to each other by their positions in `Problem`'s
lists. Rust's answers are the classes of `fleetpack._core`.
"""

from collections.abc import Sequence
from typing import TypeAlias

from msgspec import Struct, field

from fleetpack.gpus.cards import CardLimits
from fleetpack.gpus.demand import Together


class Node(Struct, gc=False, kw_only=True):
    """The room that is free on a node."""

    cpu: int = 0
    memory: int = 0
    slots: int
    extra: list[int]
    cards: list[int]
    limits: Sequence[CardLimits] = ()
    card_memory: int = 0
    card_compute: int = 0
    gpus: int = 0
    fractions: int = 0
    cost: int = 0
    lasting: bool = False  # it stays whatever the plan does, so pods go there first


class Avoid(Struct, frozen=True):
    """The pod may not join any pod that the counter `avoided` counts."""

    avoided: int


class Join(Struct, frozen=True):
    """The pod must join a pod of each counter, unless it may be the first and is."""

    counters: tuple[int, ...]
    may_be_first: bool


class Spread(Struct, frozen=True):
    """The pod may go only to a domain that has at most `lead` more pods than the emptiest."""

    counter: int
    lead: int
    min_domains: int


class AtMost(Struct, frozen=True):
    """The pod may go only to a domain that has at most `most` counted pods."""

    counter: int
    most: int


class NoFuller(Struct, frozen=True):
    """The pod may go only to a domain with no more counted pods than it leaves in `home`."""

    counter: int
    home: int  # a domain


Rule: TypeAlias = Avoid | Join | Spread | AtMost | NoFuller


class Gpu(Struct, frozen=True, kw_only=True):
    """What a pod asks of each of `count` cards."""

    count: int
    share: int
    memory: int = 0
    compute: int = 0
    slots: int = 0
    alone: bool = False
    second_mode: bool = False
    unreserved: bool = False
    one_numa: bool = False
    together: Together | None = None


class Request(Struct, frozen=True):
    """An amount of a resource other than CPU, memory and cards."""

    resource: int  # a position in `Node.extra`
    amount: int


class Shape(Struct, frozen=True, kw_only=True):
    """All that decides where a pod fits. Pods of one shape are interchangeable."""

    cpu: int = 0
    memory: int = 0
    extra: tuple[Request, ...]
    gpu: Gpu
    allowed: int = 0
    rules: tuple[Rule, ...] = ()
    marks: tuple[int, ...] = ()


class Pod(Struct, gc=False):
    """A pod on the node where it runs now."""

    shape: int
    node: int
    cards: int
    fraction: int = 0  # its `gpu-fraction` annotation, which is all that `gpu-only` sees
    outage: bool = False  # whether its move takes a service down


class Counter(Struct):
    """Counts one kind of pod in each domain of a topology, for the rules between pods."""

    topology: int
    nodes: int  # the set of nodes that take part
    members: list[int]  # the node of each counted pod


class Pool(Struct):
    """One policy's strategy, and the nodes that the policy may drain."""

    strategy: str
    candidates: list[int]
    destinations: int  # the set of nodes to which `gpu-only` may send fractions


class ReservedRoom(Struct):
    """Room that is kept elsewhere for a running pod which somebody will have to move."""

    home: int
    shape: int
    pending: int  # the pending pod that stands in for the running pod in its new place


class Goals(Struct, kw_only=True):
    """What a problem asks for besides consolidation. See rust/packing/src/goals.rs."""

    evacuations: list[int] = []
    urgent: list[int] = []
    reserved_rooms: list[ReservedRoom] = []
    gangs: list[list[int]] = []
    acting: list[bool] = []


class Problem(Struct, kw_only=True):
    """A fleet, the pods that may move or that wait, and the nodes that may be drained."""

    nodes: list[Node]
    shapes: list[Shape]
    node_sets: list[bytes]
    topologies: list[list[int | None]]
    counters: list[Counter]
    pods: list[Pod] = []
    pools: list[Pool] = []
    pending: list[int] = []  # the shape of each pod that waits for a node
    goals: Goals = field(default_factory=Goals)
