"""Builds a packing problem, by numbering its shapes, resources and sets of nodes."""

from collections.abc import Collection, Hashable, Iterable, Sequence

from msgspec.msgpack import encode
from msgspec.structs import replace

from fleetpack._core import Misfit
from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.footprints import Footprint, PodInfo
from fleetpack.fleet.occupancy import Occupancy
from fleetpack.fleet.storage import ATTACHABLE
from fleetpack.gpus.demand import GpuDemand
from fleetpack.gpus.kai import mode_limits
from fleetpack.model.pods import Pod
from fleetpack.rules.fit import problem
from fleetpack.rules.fit.pod_rules import Neighbours
from fleetpack.rules.fit.spread import PodToMove, SpreadRules

_LEAST_ROOM = -(2**60)  # an overdrawn node takes nothing either way, and this fits 64 bits
# Numbered like a resource once a pod asks for it, since every node must then tell its cards' modes.
_SECOND_MODE = "sm-sharing"
_SHORTAGES = {
    "not-allowed": "not open to it",
    "closed": "being drained",
    "gpu": "too little room on the cards",
    "cpu": "too little CPU",
    "memory": "too little memory",
    "slots": "no pod slot",
}


class Encoding:
    """A problem in the making. `movers` are all the pods that will be given a shape.

    `Neighbours` explains `unreliable` and `unplaced`. The pods of `moved_by_us` also get the rules
    that keep their workloads spread.

    `resources` numbers the resources other than CPU, memory and cards, and is added to. As long as
    it stays the same, so does the encoding of an unchanged node, which lets a drain keep the
    encoded nodes from one eviction to the next.
    """

    def __init__(
        self,
        fleet: Fleet,
        movers: Sequence[PodInfo],
        unreliable: Collection[int] = (),
        unplaced: Collection[int] = (),
        resources: dict[str, int] | None = None,
        moved_by_us: Iterable[PodToMove] = (),
    ) -> None:
        self._fleet = fleet
        self._sets: list[int] = []
        self._set_ids: dict[int, int] = {}
        self._resources = {} if resources is None else resources
        self._shapes: dict[problem.Shape, int] = {}
        self._by_number: list[problem.Shape] = []
        self._seen: dict[Hashable, int] = {}  # several pod templates may come to one shape
        self._neighbours = Neighbours(fleet, movers, self.node_set, unreliable, unplaced)
        self.spread = SpreadRules(fleet, self._neighbours, moved_by_us)

    def node_set(self, nodes: int) -> int:
        """Return the number by which Rust knows a set of nodes."""
        if nodes not in self._set_ids:
            self._set_ids[nodes] = len(self._sets)
            self._sets.append(nodes)
        return self._set_ids[nodes]

    def shape(self, mover: PodInfo, within: int) -> int:
        """Return the number of the shape of a pod that may go to the nodes that suit it.

        `within` is the number of a set of nodes, and the pod goes nowhere else.
        """
        fleet, pod, spec = self._fleet, mover.pod, mover.pod.spec
        footprint = mover.footprint
        if footprint.gpu.count and not spec.node_name:
            footprint = fleet.waiting(pod)
        rules = tuple(self._neighbours.rules.get(id(pod), ()))
        marks = tuple(self._neighbours.marks.get(id(pod), ()))
        volumes = spec.volumes and [claim for claim, _ in self._fleet.storage.volumes(pod)]
        limits = (
            spec.node_selector,
            spec.affinity,
            spec.tolerations,
            fleet.shard(pod),
            spec.host_users,
        )
        attachments = fleet.storage.attachments(pod)
        key = (
            footprint,
            within,
            rules,
            marks,
            attachments,
            encode((limits, volumes and (pod.metadata.namespace, volumes))),
        )
        shape = self._seen.get(key)
        if shape is None:
            cards = fleet.serving(footprint.gpu)
            allowed = self.node_set(self._sets[within] & fleet.suiting(pod) & cards)
            needs = self._needs(footprint, attachments, allowed, rules, marks)
            shape = self._seen[key] = self._number(needs)
        return shape

    def with_spread(self, shape: int, pod: Pod) -> int:
        """Return the pod's shape with the rules added, last, that keep its workload spread."""
        if not (added := self.spread.rules.get(id(pod))):
            return shape
        plain = self._by_number[shape]
        return self._number(replace(plain, rules=(*plain.rules, *added)))

    def harm_to_spread(self, misfit: Misfit, pod: Pod) -> str | None:
        """Return what a move would do to the pod's spread, if that is what the misfit is about."""
        index = misfit.index - len(self._neighbours.rules.get(id(pod), ()))
        if misfit.kind != "rule" or index < 0:
            return None
        return list(self.spread.rules[id(pod)].values())[index]

    def without_rules(self, shape: int) -> int:
        """Return a shape that takes the same room, and that no rule between pods sees."""
        bare = replace(self._by_number[shape], rules=(), marks=())
        return self._number(bare)

    def gpu_alone(self, gpu: GpuDemand) -> int:
        """Return a shape that takes only that GPU demand from a node."""
        return self._number(problem.Shape(extra=(), gpu=encode_gpu(gpu), allowed=self.node_set(0)))

    def _number(self, shape: problem.Shape) -> int:
        if shape not in self._shapes:
            self._shapes[shape] = len(self._by_number)
            self._by_number.append(shape)
        return self._shapes[shape]

    def _needs(
        self,
        footprint: Footprint,
        attachments: tuple[tuple[str, int], ...],
        allowed: int,
        rules: tuple[problem.Rule, ...],
        marks: tuple[int, ...],
    ) -> problem.Shape:
        """Return the shape of a pod, and number any resource that it is the first to ask for."""
        gpu, resources = footprint.gpu, self._resources
        asked = footprint.extra + attachments
        extra = [
            problem.Request(resources.setdefault(name, len(resources)), size)
            for name, size in asked
        ]
        if gpu.second_mode and gpu.shared:
            resources.setdefault(_SECOND_MODE, len(resources))
        return problem.Shape(
            cpu=footprint.cpu,
            memory=footprint.memory,
            extra=tuple(extra),
            gpu=encode_gpu(gpu),
            allowed=allowed,
            rules=rules,
            marks=marks,
        )

    def finish(self, *, nodes: bool = True) -> problem.Problem:
        """Return the problem with the shapes and node sets so far, and as yet no pods or pools."""
        return problem.Problem(
            nodes=[self.node(node) for node in self._fleet.nodes] if nodes else [],
            shapes=list(self._shapes),
            node_sets=[self._fleet.sets.to_bytes(members) for members in self._sets],
            topologies=self._neighbours.topologies,
            counters=self._neighbours.counters,
        )

    def describe(self, misfit: Misfit, pod: Pod) -> str:
        """Return, in a few words, what keeps the pod off the nodes of a misfit."""
        name, index = misfit.kind, misfit.index
        if name == "extra":
            resource = list(self._resources)[index]
            if resource.startswith(ATTACHABLE):
                return f"at its limit of attached {resource.removeprefix(ATTACHABLE)} volumes"
            return f"too little {resource}"
        if name == "rule":
            return f"ruled out by {list(self._neighbours.rules[id(pod)].values())[index]}"
        return _SHORTAGES[name]

    def node(self, node: Occupancy) -> problem.Node:
        """Return a node's free room, with the resources that the shapes so far ask for."""
        room = encode_node(node, [self._left(node, name) for name in self._resources])
        if _SECOND_MODE in self._resources and node.way == "kai":
            room.limits = mode_limits(room.cards, node.allocations)
        return room

    def _left(self, node: Occupancy, resource: str) -> int:
        if resource.startswith(ATTACHABLE):
            return self._fleet.storage.attachable(node.node.name, resource)
        return node.free.get(resource, 0)


def encode_gpu(gpu: GpuDemand) -> problem.Gpu:
    """Return what a pod asks of its cards, as Rust reads it."""
    return problem.Gpu(
        count=min(gpu.count, 1 << 16),  # no node has this many cards, so the pod still fits nowhere
        share=gpu.share,
        memory=gpu.memory,
        compute=gpu.compute,
        slots=gpu.slots,
        alone=gpu.alone,
        second_mode=gpu.second_mode,
        unreserved=gpu.way != "kai",
        one_numa=gpu.one_numa,
        together=gpu.together,
    )


def encode_node(node: Occupancy, extra: Sequence[int]) -> problem.Node:
    """Return a node's free room as Rust reads it. `extra` is what is free of other resources.

    A node whose GPUs we can't model gets no cards, so that no GPU pod fits on it.
    """
    free, layout = node.free, node.layout
    cards, limits = (layout.room, layout.limits) if node.modelled else ([], ())
    return problem.Node(
        cpu=max(free["cpu"], _LEAST_ROOM),
        memory=max(free["memory"], _LEAST_ROOM),
        slots=free["pods"],
        extra=[max(amount, _LEAST_ROOM) for amount in extra],
        cards=cards,
        limits=limits,
        card_memory=layout.scale,
        card_compute=max(card.compute for card in layout.named) if layout.named else 0,
        gpus=layout.gpus,
        fractions=node.fractions,
    )
