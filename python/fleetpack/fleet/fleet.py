"""A snapshot, read once for everything that fits pods to nodes."""

from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from fleetpack.fleet.footprints import Footprint, Footprints, PodInfo
from fleetpack.fleet.node_sets import NodeSets, members
from fleetpack.fleet.occupancy import Occupancy, occupancy_of
from fleetpack.fleet.pod_index import Residents
from fleetpack.fleet.queues import NODE_POOL_LABEL, shard_of
from fleetpack.fleet.storage import Storage, reach
from fleetpack.gpus.amounts import CARD, UnreadableError
from fleetpack.gpus.cards import Profile
from fleetpack.gpus.demand import GpuDemand
from fleetpack.gpus.ways import WAYS, unlisted
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.names import GPU_RESOURCE
from fleetpack.model.nodes import Node
from fleetpack.model.objects import Metadata
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import Sharing
from fleetpack.model.snapshot import Snapshot


class Fleet:
    """Nodes are numbered in name order, so a plan doesn't depend on the order of the input."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.names = sorted(snapshot.nodes_by_name)
        self.index = {name: index for index, name in enumerate(self.names)}
        self.sets = NodeSets([snapshot.nodes_by_name[name] for name in self.names])
        self.footprints = Footprints()
        self.storage = Storage(snapshot)
        self._reaches: dict[str, int] = {}
        self._serving: dict[GpuDemand, int] = {}
        self._equals: dict[tuple[Profile | None, GpuDemand], int] = {}

    @cached_property
    def nodes(self) -> list[Occupancy]:
        return [self._occupy(name) for name in self.names]

    @cached_property
    def residents(self) -> Residents:
        return Residents({name: tuple(self.snapshot.pods_on(name)) for name in self.names})

    def updated(self, snapshot: Snapshot, changed: Collection[str]) -> "Fleet":
        """This fleet, or one in its place, with only the nodes that have `changed` read again.

        A node that has gone keeps its number, as one that is not running. Only a new node makes a
        new fleet, since all are then numbered again.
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
            if nodes[index].layout.profile != old.layout.profile:
                stale += ["_profiles", "_not_plain"]
                self._serving, self._equals = {}, {}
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
        """The nodes that are healthy and not on their way out."""
        return self.sets.of(i for i, n in enumerate(self.nodes) if n.healthy and not n.leaving)

    @cached_property
    def known(self) -> int:
        """The nodes whose free room we can tell."""
        return self.sets.of(i for i, n in enumerate(self.nodes) if n.modelled and not n.overfull)

    def packed(self, sharing: Collection[Sharing]) -> int:
        """The nodes of those ways of sharing, and those without GPUs."""
        others = self._profiled(lambda profile: unlisted(profile, sharing) is not None)
        if "kai" not in sharing:
            others &= self.sets.of(i for i, node in enumerate(self.nodes) if node.gpus)
        return self.sets.all & ~others

    def serving(self, demand: GpuDemand) -> int:
        """The nodes whose cards are of a kind that the demand can be met from."""
        if not (demand.count or demand.needs):
            return self.sets.all
        if demand not in self._serving:
            self._serving[demand] = self._profiled(lambda profile: profile.suits(demand))
        return self._serving[demand]

    def equal_to(self, info: PodInfo) -> int:
        """Those of the serving nodes that a move may go to: their cards are no smaller."""
        source, demand = key = self.leaving_from(info), info.footprint.gpu
        if key not in self._equals:
            nodes = self.serving(demand)
            if source:
                nodes &= ~self._profiled(lambda profile: profile.may_be_smaller_than(source))
            self._equals[key] = nodes
        return self._equals[key]

    def leaving_from(self, info: PodInfo) -> Profile | None:
        """Its present cards, if their size matters: MiB are the same on any card."""
        demand, home = info.footprint.gpu, self.index.get(info.pod.spec.node_name)
        return self.nodes[home].layout.profile if demand.share and home is not None else None

    def strays(self, info: PodInfo) -> int:
        """The nodes that the pod's scheduler may choose, though they offer something else.

        A whole card, a time slice and a MIG instance may all be called nvidia.com/gpu.
        """
        demand = info.footprint.gpu
        wanted = dict(demand.units) or {GPU_RESOURCE: demand.count}
        if not demand.count or not (demand.units or demand.way == "kai"):
            return 0
        others = self.sets.all & ~self.serving(demand)
        others = others and others & self.suiting(info.pod)
        return others and self.sets.of(i for i in members(others) if _offers(self.nodes[i], wanted))

    def downgrade(self, info: PodInfo, index: int) -> Obstacle | None:
        """What is wrong with that node's GPUs as a new place for the pod."""
        if self.equal_to(info) >> index & 1:
            return None
        pod, source, target = info.pod, self.leaving_from(info), self.nodes[index]
        if source and self.serving(info.footprint.gpu) >> index & 1:
            change = f"from {source} to {target.layout.profile}"
        else:
            change = f"to cards that are {WAYS[target.way].title}, in other parts than it has now"
        message = f"on {self.names[index]}, {pod.key} would go {change}"
        return Obstacle(Reason.WOULD_CHANGE_CARD, message, pod.key)

    def waiting(self, pod: Pod) -> Footprint:
        """A pending pod's footprint, as the first way of sharing that suits it would read it.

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
    def _profiles(self) -> dict[Profile, int]:
        alike = defaultdict(list)
        for index, node in enumerate(self.nodes):
            alike[node.layout.profile].append(index)
        return {profile: self.sets.of(indexes) for profile, indexes in alike.items()}

    @cached_property
    def _not_plain(self) -> int:
        return self._profiled(lambda profile: profile.way != "kai")

    def _profiled(self, holds: Callable[[Profile], bool]) -> int:
        return sum(nodes for profile, nodes in self._profiles.items() if holds(profile))

    def suiting(self, pod: Pod) -> int:
        """The nodes that the pod's selectors, tolerations, shard and volumes allow."""
        nodes = self.sets.selected(pod.spec) & self.sets.tolerated(pod.spec.tolerations)
        nodes &= self.in_shard(pod)
        return nodes & self.reaching_volumes(pod) if pod.spec.volumes else nodes

    def shard(self, pod: Pod) -> str | None:
        """None if every node is the same to the pod's scheduler."""
        return shard_of(self.snapshot, pod) if self._sharded else None

    def in_shard(self, pod: Pod) -> int:
        shard = self.shard(pod)
        if shard:
            return self.sets.of(self.sets.by_value(NODE_POOL_LABEL).get(shard, ()))
        return self.sets.all if shard is None else self.sets.all & ~self._sharded

    @cached_property
    def _sharded(self) -> int:
        return self.sets.labelled(NODE_POOL_LABEL)

    def reaching_volumes(self, pod: Pod) -> int:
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
    bare = Node(Metadata(name=node.node.name))
    return replace(node, node=bare, pod_infos=[], ports=[], in_use=False)


def _offers(node: Occupancy, wanted: dict[str, int]) -> bool:
    whole = {GPU_RESOURCE: node.cards.count(CARD)} if node.way == "kai" else {}
    return all((node.free | whole).get(name, 0) >= count for name, count in wanted.items())
