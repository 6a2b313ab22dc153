"""Keeps the fleet's nodes in the form that the replay scores, and reads only changed ones again."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import reduce
from operator import or_

from fleetpack import _core
from fleetpack.fleet.fleet import Fleet
from fleetpack.fleet.footprints import PodInfo
from fleetpack.fleet.node_sets import members
from fleetpack.fleet.occupancy import Occupancy
from fleetpack.fleet.requests import effective_requests
from fleetpack.gpus.amounts import CARD, UnreadableError, amount
from fleetpack.gpus.cards import GpuAllocation
from fleetpack.model.consolidations import GoalName
from fleetpack.model.containers import Resources
from fleetpack.model.names import DRAINED_TAINTS, GPU_RESOURCE
from fleetpack.model.pods import Pod
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.fit.encoding import Encoding
from fleetpack.rules.goals import GOALS, evacuated_nodes
from fleetpack.rules.landing.scene import Load

# kube-scheduler's fit score charges these for a container that requests none.
_ASSUMED_CPU, _ASSUMED_MEMORY = 100, 200 * 2**20
_NOTHING = Resources()


class Hosts:
    """The fleet's nodes, converted for Rust and sorted into sets that are numbered as in `fleet`.

    `running` nodes are healthy and not on their way out, `known` nodes have free room that
    fleetpack can tell, and `idle` nodes have GPUs that no workload uses. A drain keeps one `Hosts`
    from move to move, since converting a large fleet takes longer than a replay.
    """

    def __init__(self, fleet: Fleet) -> None:
        self.resources: dict[str, int] = {}  # the numbering that the converted nodes follow
        self._converted_with = 0
        self._converted: list[_core.Host] = []
        self._stale: set[int] = set()
        self._sets: list[int] = []
        self.running = self.known = self.idle = self._with_terminating = self._with_forgotten = 0
        self._read(fleet)

    @property
    def terminating(self) -> list[tuple[int, PodInfo]]:
        """Return the terminating pods on nodes that may get pods, each with its node's number."""
        nodes = members(self._with_terminating & self.running & self.known)
        return [(i, t) for i in nodes for t in self.fleet.nodes[i].pod_infos if t.pod.terminating]

    @property
    def forgotten(self) -> list[tuple[int, GpuAllocation]]:
        """Return the GPU use that HAMi has lost count of, each with the number of its node."""
        nodes = members(self._with_forgotten & self.known)
        return [
            (i, each) for i in nodes for each in self.fleet.nodes[i].allocations if each.forgotten
        ]

    def refresh(self, snapshot: Snapshot, changed: Collection[str]) -> None:
        """Take in a newer snapshot, in which only the `changed` nodes differ."""
        indexes = [self.fleet.index[name] for name in changed if name in self.fleet.index]
        fleet = self.fleet.updated(snapshot, changed)
        if fleet is not self.fleet:
            self._renumber(fleet, changed)
            return
        self._stale.update(indexes)
        for index in indexes:
            flags = zip(self._sets, _flags(fleet.nodes[index]), strict=True)
            self._sets = [nodes & ~(1 << index) | flag << index for nodes, flag in flags]
        self.running, self.known, self.idle, self._with_terminating, self._with_forgotten = (
            self._sets
        )

    def closable(self, rules: PoolRules, goal: GoalName = "consolidate") -> int:
        """Return the nodes that a drain may close for the pass, if they would draw a pod."""
        nodes = evacuated_nodes(self.fleet, rules)
        if not GOALS[goal].opens_empty_nodes:
            nodes |= self.idle & self.emptied
            if rules.close_empty_nodes or rules.steer:
                nodes |= self.idle & self.fleet.sets.pool(rules.selector)
        return nodes & self.running

    @property
    def emptied(self) -> int:
        """Return the nodes that have the taint which fleetpack leaves on a drained node."""
        tainted = (nodes for taint, nodes in self.fleet.sets.taints if taint.key in DRAINED_TAINTS)
        return reduce(or_, tainted, 0)

    def converted(self, encoding: Encoding) -> list[_core.Host]:
        """Return every node as Rust reads it, converting only those that have changed."""
        nodes, snapshot = self.fleet.nodes, self.fleet.snapshot
        if self._converted_with != len(self.resources) or not self._converted:
            self._converted_with = len(self.resources)
            self._converted = [_convert(node, snapshot, encoding) for node in nodes]
        else:
            for index in self._stale:
                self._converted[index] = _convert(nodes[index], snapshot, encoding)
        self._stale.clear()
        return self._converted

    def _renumber(self, fleet: Fleet, changed: Collection[str]) -> None:
        """Take over a fleet with new nodes, and keep what is converted of the unchanged nodes."""
        old, hosts = self.fleet, self._converted
        stale = {*changed, *(old.names[index] for index in self._stale)}
        self._read(fleet)
        self._stale = {
            i for i, name in enumerate(fleet.names) if name in stale or name not in old.index
        }
        # A new node holds another's place until it is converted.
        self._converted = hosts and [hosts[old.index.get(name, 0)] for name in fleet.names]

    def _read(self, fleet: Fleet) -> None:
        self.fleet, flags = fleet, [_flags(node) for node in fleet.nodes]
        self._sets = [
            fleet.sets.of(index for index, own in enumerate(flags) if own[flag])
            for flag in range(5)
        ]
        self.running, self.known, self.idle, self._with_terminating, self._with_forgotten = (
            self._sets
        )


def load_of(pod: Pod) -> Load:
    """Return what a pod adds to the load by which kube-scheduler scores its node."""
    requests = effective_requests(pod)
    cpu, memory, gpus = (requests.get(name, 0) for name in ("cpu", "memory", GPU_RESOURCE))
    return _with_assumed(cpu, memory, gpus, [pod])


def _flags(node: Occupancy) -> tuple[bool, ...]:
    """Return whether the node is in each of the sets, in the order of `Hosts._sets`."""
    terminating = any(info.pod.terminating for info in node.pod_infos)
    forgotten = node.way == "hami" and any(each.forgotten for each in node.allocations)
    return node.running, node.known, node.idle, terminating, forgotten


def _convert(node: Occupancy, snapshot: Snapshot, encoding: Encoding) -> _core.Host:
    size = Load()
    allocatable = node.node.status.allocatable
    with suppress(UnreadableError):
        size = Load(*(amount(n, allocatable.get(n, "0")) for n in ("cpu", "memory", GPU_RESOURCE)))
    unused = node.free.get(GPU_RESOURCE, node.cards.count(CARD))
    load = _with_assumed(
        size.cpu - node.free["cpu"],
        size.memory - node.free["memory"],
        max(size.gpus - unused, 0),
        snapshot.pods_on(node.node.name),
    )
    sharers = sum(t.footprint.gpu.shared and not t.pod.terminating for t in node.pod_infos)
    compute, slots = next(((card.compute, card.slots) for card in node.layout.named), (0, 0))
    return _core.Host(
        encoding.node(node), size, load, sharers, card_compute=compute, card_slots=slots
    )


def _with_assumed(cpu: int, memory: int, gpus: int, pods: Iterable[Pod]) -> Load:
    """Return a load, with what kube-scheduler assumes for the containers that request nothing."""
    without_cpu = without_memory = 0
    for pod in pods:
        for container in pod.spec.containers:
            given = container.resources or _NOTHING
            without_cpu += "cpu" not in given.requests and "cpu" not in given.limits
            without_memory += "memory" not in given.requests and "memory" not in given.limits
    assumed = (cpu + without_cpu * _ASSUMED_CPU, memory + without_memory * _ASSUMED_MEMORY)
    return Load(*(min(part, 2**62) for part in (cpu, memory, gpus, *assumed)))
