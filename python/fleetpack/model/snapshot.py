"""Everything that planning reads from a cluster, at one moment."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from msgspec import Struct

from fleetpack.model import resources
from fleetpack.model.autoscaling import PodAutoscaler
from fleetpack.model.budgets import Budget
from fleetpack.model.history import History, Pause
from fleetpack.model.inventory import Inventory
from fleetpack.model.names import ROLLOUT_REVISION_LABEL
from fleetpack.model.nodes import Node
from fleetpack.model.objects import Definition, Object
from fleetpack.model.owners import Annotated, NetworkPolicy, Owner, Rollout, Service
from fleetpack.model.placeholders import is_placeholder
from fleetpack.model.pods import Pod
from fleetpack.model.quotas import KaiQueue, LimitRange, ResourceQuota
from fleetpack.model.resources import Resource
from fleetpack.model.volumes import CsiNode, PersistentVolume, PersistentVolumeClaim

STRUCTS: Mapping[str, type[Struct]] = {
    resources.NODES.key: Node,
    resources.PODS.key: Pod,
    resources.BUDGETS.key: Budget,
    resources.VOLUMES.key: PersistentVolume,
    resources.CLAIMS.key: PersistentVolumeClaim,
    resources.CSI_NODES.key: CsiNode,
    resources.DEPLOYMENTS.key: Owner,
    resources.REPLICA_SETS.key: Owner,
    resources.STATEFUL_SETS.key: Owner,
    resources.ROLLOUTS.key: Rollout,
    resources.POD_AUTOSCALERS.key: PodAutoscaler,
    resources.LIMIT_RANGES.key: LimitRange,
    resources.JOBS.key: Annotated,
    resources.CRON_JOBS.key: Annotated,
    resources.SERVICES.key: Service,
    resources.NETWORK_POLICIES.key: NetworkPolicy,
    resources.QUOTAS.key: ResourceQuota,
    resources.QUEUES.key: KaiQueue,
}

KeysOf = Callable[[Any], Iterable[str]]
_Groups = dict[str, dict[int, Any]]


class Need(Struct, frozen=True):
    """A kind of object that planning reads."""

    resource: Resource
    # For kinds without a struct: the dotted paths under `spec` and `status` that a saved
    # snapshot keeps. None keeps both whole.
    fields: tuple[str, ...] | None = ()
    annotations: tuple[str, ...] = ()  # shell patterns: the keys that a saved snapshot keeps
    # Saved as digests, which still tell whether Git and the cluster agree.
    secret_fields: tuple[str, ...] = ()
    managed_versions: tuple[str, ...] = ()  # for a kind that we apply: those we know, best first
    # Only moves depend on it. A job that may not list it still syncs, but evicts nothing.
    optional: bool = False
    watched: bool = False  # a drain needs it fresh
    selector: str = ""  # a label selector: only the objects that it matches are listed and watched

    @property
    def struct(self) -> type[Struct]:
        return STRUCTS.get(self.resource.key, Object)


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """The cluster's objects at one time, with what fleetpack has stored in the cluster."""

    time: datetime
    # By `Resource.key`. A kind that the cluster doesn't have is here with no items; a kind that
    # is missing here wasn't captured, so nothing is known about it.
    items: Mapping[str, Sequence[Any]]
    definitions: Mapping[str, Definition] = field(default_factory=dict)  # of the managed kinds
    history: History = field(default_factory=History)
    pause: Pause | None = None
    inventory: Inventory | None = None
    own_node: str | None = None  # where fleetpack itself runs
    dated: bool = True  # if not, this is kubectl's dump, and `time` is only when we read it
    missing_pods: str = ""  # for a dump that lacks some pods: how that shows, and the remedy
    shows_probes: bool = True  # False for a saved snapshot from which probes were left out
    forbidden: tuple[str, ...] = ()  # by `Resource.full_name`: what the cluster refused to list
    # By uid, for the pods that a drain has looked up: whether they left by the Eviction API.
    departures: Mapping[str, bool] = field(default_factory=dict)

    def captured(self, resource: Resource) -> bool:
        """Return whether the kind was listed, so that a missing object really doesn't exist."""
        return resource.key in self.items

    def objects(self, resource: Resource) -> Sequence[Object]:
        return self.items.get(resource.key, ())

    @property
    def nodes(self) -> Sequence[Node]:
        return self.items.get(resources.NODES.key, ())

    @property
    def pods(self) -> Sequence[Pod]:
        return self.items.get(resources.PODS.key, ())

    @property
    def cluster_uid(self) -> str:
        """Return the UID of the Namespace kube-system, which lives as long as the cluster does."""
        system = self.find(resources.NAMESPACES, "kube-system")
        return str(system.metadata.uid) if system else ""

    @cached_property
    def nodes_by_name(self) -> Mapping[str, Node]:
        return {node.name: node for node in self.nodes}

    def pods_on(self, node_name: str) -> Sequence[Pod]:
        """Return the unfinished pods on a node, or for the name "" those that have no node.

        Placeholders are left out, since they give way to any pod that needs their room.
        """
        return self._pods_by_node.get(node_name, ())

    def pods_of(self, workload: str) -> Collection[Pod]:
        """Return the pods whose `Pod.workload` is that key, finished pods included."""
        return self.grouped(resources.PODS, _workload, workload)

    def find(self, resource: Resource, name: str, namespace: str = "") -> Any:
        """Return the object of that kind and name, or None if the snapshot lacks it."""
        return next(iter(self.grouped(resource, _full_name, f"{namespace}/{name}")), None)

    def within(self, resource: Resource, namespace: str) -> Collection[Any]:
        """Return a namespace's objects of one kind. Cluster-scoped objects are within ""."""
        return self.grouped(resource, _namespace, namespace)

    def grouped(self, resource: Resource, keys_of: KeysOf, key: str) -> Collection[Any]:
        """Return the objects of one kind for which `keys_of` gives `key`.

        An index is built once for each function, so pass the same function each time and never a
        fresh lambda.
        """
        if not (items := self.items.get(resource.key)):
            return ()
        indexes = self._indexes[resource.key]
        if keys_of not in indexes:
            groups: _Groups = defaultdict(dict)
            for item in items:
                for found in keys_of(item):
                    groups[found][id(item)] = item
            indexes[keys_of] = groups
        group = indexes[keys_of].get(key)
        return group.values() if group else ()

    @cached_property
    def _indexes(self) -> dict[str, dict[KeysOf, _Groups]]:
        return defaultdict(dict)

    @cached_property
    def _pods_by_node(self) -> dict[str, list[Pod]]:
        by_node = defaultdict(list)
        for pod in self.pods:
            if _takes_room(pod):
                by_node[pod.spec.node_name].append(pod)
        return by_node


class LiveSnapshot(Snapshot):
    """A snapshot that watches update in place, so that no change rebuilds its indexes."""

    def swap(self, resource: Resource, old: Any, new: Any) -> None:
        """Replace `old` with `new` in the indexes. `items` must show the change already.

        `old` is None for an object that was created, and `new` for one that was deleted.
        """
        for keys_of, groups in self._indexes[resource.key].items():
            for key in keys_of(old) if old else ():
                groups[key].pop(id(old), None)
            for key in keys_of(new) if new else ():
                groups[key][id(new)] = new
        if resource is resources.NODES and "nodes_by_name" in vars(self):
            by_name = vars(self)["nodes_by_name"]
            if old and by_name.get(old.name) is old:
                del by_name[old.name]
            if new:
                by_name[new.name] = new
        if resource is resources.PODS and "_pods_by_node" in vars(self):
            by_node = self._pods_by_node  # its lists are replaced, since a caller may hold one
            if old:
                home = old.spec.node_name
                by_node[home] = [pod for pod in by_node[home] if pod is not old]
            if new and _takes_room(new):
                by_node[new.spec.node_name] = [*by_node[new.spec.node_name], new]

    def advance(self, time: datetime) -> None:
        """Set the snapshot's time."""
        object.__setattr__(self, "time", time)


def _takes_room(pod: Pod) -> bool:
    """Return whether the pod counts against its node's room.

    A placeholder doesn't, since it is deleted before any pod needs its room.
    """
    return not (pod.finished or is_placeholder(pod.metadata))


def _workload(pod: Pod) -> tuple[str, ...]:
    if ROLLOUT_REVISION_LABEL in pod.metadata.labels and (owner := pod.metadata.controller):
        # Stored journals may name a Rollout's pods by their ReplicaSet.
        return pod.workload, f"{pod.metadata.namespace}/{owner.kind}/{owner.name}"
    return (pod.workload,)


def _full_name(item: Any) -> tuple[str]:
    return (f"{item.metadata.namespace}/{item.metadata.name}",)


def _namespace(item: Any) -> tuple[str]:
    return (item.metadata.namespace,)
