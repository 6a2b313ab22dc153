"""Reads a snapshot once, for all the code that fits pods to nodes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from fleetpack.fleet.features import needed_features
from fleetpack.fleet.footprints import Footprint, Footprints
from fleetpack.fleet.grades import Grade, grade_of
from fleetpack.fleet.node_sets import NodeSets, members
from fleetpack.fleet.occupancy import Occupancy, occupancy_of
from fleetpack.fleet.pod_index import Residents
from fleetpack.fleet.queues import NODE_POOL_LABEL, shard_of
from fleetpack.fleet.storage import Storage, reach
from fleetpack.gpus.amounts import UnreadableError
from fleetpack.gpus.cards import CardProfile
from fleetpack.gpus.demand import GpuDemand
from fleetpack.gpus.ways import WAYS, unlisted
from fleetpack.model.nodes import Node
from fleetpack.model.objects import Metadata
from fleetpack.model.pods import Pod
from fleetpack.model.rules import Sharing
from fleetpack.model.snapshot import Snapshot


class Fleet:
    """The nodes of a snapshot with their pods, and the sets of nodes that suit a pod.

    Nodes are numbered in name order, so that a plan doesn't depend on the order of the input. A
    set of nodes is an integer with one bit for each number: see `NodeSets`.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.names = sorted(snapshot.nodes_by_name)
        self.index = {name: index for index, name in enumerate(self.names)}
        self.sets = NodeSets([snapshot.nodes_by_name[name] for name in self.names])
        self.footprints = Footprints()
        self.storage = Storage(snapshot)
        self._reaches: dict[str, int] = {}
        self._serving: dict[GpuDemand, int] = {}
        self._graded: dict[Hashable, int] = {}

    @cached_property
    def nodes(self) -> list[Occupancy]:
        """Return each node with its pods and its free room, by the node's number."""
        return [self._occupy(name) for name in self.names]

    @cached_property
    def grades(self) -> list[Grade]:
        """Return the facts by which each node is compared with others, by the node's number."""
        return [grade_of(node, self.snapshot) for node in self.nodes]

    @cached_property
    def by_grade(self) -> dict[Grade, int]:
        """Return the set of nodes of each grade."""
        alike = defaultdict(list)
        for index, grade in enumerate(self.grades):
            alike[grade].append(index)
        return {grade: self.sets.of(indexes) for grade, indexes in alike.items()}

    @cached_property
    def has_spot_nodes(self) -> bool:
        return any(grade.capacity_type == "spot" for grade in self.by_grade)

    def graded(self, question: Hashable, passes: Callable[[Grade], bool]) -> int:
        """Return the set of nodes whose grade passes a test, and remember it under `question`."""
        if (found := self._graded.get(question)) is None:
            found = sum(nodes for grade, nodes in self.by_grade.items() if passes(grade))
            self._graded[question] = found
        return found

    @cached_property
    def residents(self) -> Residents:
        """Return the pods of every node, indexed for rules between pods such as affinity."""
        return Residents({name: tuple(self.snapshot.pods_on(name)) for name in self.names})

    def updated(self, snapshot: Snapshot, changed: Collection[str]) -> "Fleet":
        """Bring the fleet up to date with a newer snapshot, reading only the `changed` nodes again.

        Use the returned fleet in place of this one. A node that has gone keeps its number, and
        counts as not running. A new node makes a new fleet, since all nodes are then renumbered.
        """
        if any(name in snapshot.nodes_by_name and name not in self.index for name in changed):
            return self._renumbered(snapshot, changed)
        nodes, residents = self.nodes, self.residents
        self.snapshot, self.storage = snapshot, Storage(snapshot)
        self._reaches.clear()
        stale = ["running", "known", "_sharded"]
        for name in self.index.keys() & changed:
            index, gone = self.index[name], name not in snapshot.nodes_by_name
            old = nodes[index]
            nodes[index] = _vacated(old) if gone else self._occupy(name)
            self.sets.replace(index, nodes[index].node)
            residents.update(name, () if gone else snapshot.pods_on(name))
            if gone:
                del self.index[name]
            grade = grade_of(nodes[index], snapshot) if "grades" in vars(self) else None
            if grade and grade != self.grades[index]:
                self.grades[index], self._graded = grade, {}
                stale += ["by_grade", "has_spot_nodes"]
            if nodes[index].layout.profile != old.layout.profile:
                stale += ["_profiles", "_not_plain"]
                self._serving = {}
        for cached in stale:
            vars(self).pop(cached, None)
        return self

    def _renumbered(self, snapshot: Snapshot, changed: Collection[str]) -> "Fleet":
        fleet = Fleet(snapshot)
        fleet.footprints, fleet.residents = self.footprints, self.residents
        stale = {*changed, *(fleet.index.keys() ^ self.index.keys())}
        fleet.nodes = [
            fleet._occupy(name) if name in stale else self.nodes[self.index[name]]
            for name in fleet.names
        ]
        for name in stale:
            fleet.residents.update(name, snapshot.pods_on(name) if name in fleet.index else ())
        return fleet

    def _occupy(self, name: str) -> Occupancy:
        return occupancy_of(self.snapshot, name, self.footprints)

    @cached_property
    def running(self) -> int:
        """Return the set of nodes that are Ready, under no pressure, and not on their way out."""
        return self.sets.of(i for i, n in enumerate(self.nodes) if n.running)

    @cached_property
    def known(self) -> int:
        """Return the set of nodes whose free room is known."""
        return self.sets.of(i for i, n in enumerate(self.nodes) if n.known)

    def packed(self, sharing: Collection[Sharing]) -> int:
        """Return the set of nodes that share GPUs in one of those ways, or have no GPUs."""
        others = self._profiled(lambda profile: unlisted(profile, sharing) is not None)
        if "kai" not in sharing:
            others &= self.sets.of(i for i, node in enumerate(self.nodes) if node.gpus)
        return self.sets.all & ~others

    def serving(self, demand: GpuDemand) -> int:
        """Return the set of nodes whose kind of card or slice can meet the demand, room apart."""
        if not (demand.count or demand.needs):
            return self.sets.all
        if demand not in self._serving:
            self._serving[demand] = self._profiled(lambda profile: profile.suits(demand))
        return self._serving[demand]

    def waiting(self, pod: Pod) -> Footprint:
        """Return a Pending pod's footprint, as the first way of sharing that suits it reads it.

        Raises UnreadableError.
        """
        footprint = self.footprints.of(pod)
        demand = footprint.gpu
        if not demand.count or (demand.way and not self._not_plain):
            return footprint
        suiting = self.suiting(pod)
        for profile, nodes in sorted(self._profiles.items(), key=lambda item: item[0].way != "kai"):
            if not any(self.nodes[index].gpus for index in members(nodes & suiting)):
                continue
            with suppress(UnreadableError):
                asked = WAYS[profile.way].asks(pod, profile, self.snapshot)
                if asked and profile.suits(asked):
                    return self.footprints.restated(footprint, asked)
        return footprint

    @cached_property
    def _profiles(self) -> dict[CardProfile, int]:
        alike = defaultdict(list)
        for index, node in enumerate(self.nodes):
            alike[node.layout.profile].append(index)
        return {profile: self.sets.of(indexes) for profile, indexes in alike.items()}

    @cached_property
    def _not_plain(self) -> int:
        return self._profiled(lambda profile: profile.way != "kai")

    def _profiled(self, passes: Callable[[CardProfile], bool]) -> int:
        return sum(nodes for profile, nodes in self._profiles.items() if passes(profile))

    def suiting(self, pod: Pod) -> int:
        """Return the set of nodes that a pod's selectors, tolerations, shard and volumes allow."""
        nodes = self.sets.selected(pod.spec) & self.sets.tolerated(pod.spec.tolerations)
        nodes &= self.in_shard(pod)
        for feature in needed_features(pod.spec):
            nodes &= self.sets.declaring(feature)
        return nodes & self.reaching_volumes(pod) if pod.spec.volumes else nodes

    def shard(self, pod: Pod) -> str | None:
        """Return the KAI node pool that the pod is confined to, or None if it is not confined."""
        return shard_of(self.snapshot, pod) if self._sharded else None

    def in_shard(self, pod: Pod) -> int:
        """Return the set of nodes in the pod's KAI node pool, or all for a pod without one."""
        shard = self.shard(pod)
        if shard:
            return self.sets.of(self.sets.by_value(NODE_POOL_LABEL).get(shard, ()))
        return self.sets.all if shard is None else self.sets.all & ~self._sharded

    @cached_property
    def _sharded(self) -> int:
        return self.sets.labelled(NODE_POOL_LABEL)

    def reaching_volumes(self, pod: Pod) -> int:
        """Return the set of nodes that can mount all the pod's PersistentVolumes."""
        nodes = self.sets.all
        for _, volume in self.storage.volumes(pod):
            if volume is None:
                continue
            name = volume.metadata.name
            if name not in self._reaches:
                self._reaches[name] = self.sets.all
                for selector in reach(volume):
                    self._reaches[name] &= self.sets.matching(selector)
            nodes &= self._reaches[name]
        return nodes


def _vacated(node: Occupancy) -> Occupancy:
    """Return what stands in for a deleted node: it has no pods, and is not Ready."""
    bare = Node(Metadata(name=node.node.name))
    return replace(node, node=bare, pod_infos=[], ports=[], in_use=False)
