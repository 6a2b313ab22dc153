"""A stand-in autoscaler. It starts nodes for Pending pods, removes empty ones, and evicts nothing.

That is what Karpenter does under `consolidationPolicy: WhenEmpty`. Like Karpenter, it sees no
room on a tainted node, and labels its nodes with their NodePool.
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fleetpack.sandbox.api import Api, Json
from fleetpack.sandbox.kai.demand import GPU, demand_of
from fleetpack.sandbox.kai.filters import refusal
from fleetpack.sandbox.kai.reservations import is_reservation
from fleetpack.sandbox.kai.room import Room
from fleetpack.sandbox.machines import BOOTING, booted, is_booting
from fleetpack.sandbox.mirror import Mirror
from fleetpack.sandbox.stand_in import StandIn
from fleetpack.support import clock

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
POOL_LABELS = {"karpenter.sh/nodepool": "gpu", "karpenter.sh/capacity-type": "on-demand"}
_REMOVING = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}
_LOOK = "look"


@dataclass(frozen=True)
class InstanceType:
    """A size of node that the autoscaler can start. Each GPU comes with 8 CPUs and 32 GiB."""

    name: str
    gpus: int
    price: float
    labels: Mapping[str, str] = field(default_factory=dict)

    @property
    def resources(self) -> dict[str, str]:
        size = {"cpu": str(8 * self.gpus), "memory": f"{32 * self.gpus}Gi", "pods": "110"}
        return size | {GPU: str(self.gpus)}

    def node(self, name: str) -> Json:
        """Return a Node of this type that has yet to boot."""
        labels = {INSTANCE_TYPE: self.name, "kubernetes.io/hostname": name, **self.labels}
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": [BOOTING]},
            "status": {"capacity": self.resources, "allocatable": self.resources},
        }


class Autoscaler(StandIn):
    """Adds and removes nodes, timed by `support.clock`. `Machines` must run too, to boot them."""

    def __init__(
        self,
        api: Api,
        pods: Mirror,
        nodes: Mirror,
        types: Sequence[InstanceType],
        empty_seconds: float,
        look_seconds: float,
    ) -> None:
        super().__init__(threads=1)
        self._api, self._pods, self._nodes = api, pods, nodes
        self._types = sorted(types, key=lambda kind: kind.price)
        self._empty_seconds, self._look_seconds = empty_seconds, look_seconds
        self._empty_since: dict[str, float] = {}
        self._numbers = itertools.count(1)
        self.enqueue(_LOOK)

    def work(self, key: str) -> None:
        residents: dict[str, list[Json]] = defaultdict(list)
        for pod in self._pods.all():
            if pod["status"]["phase"] in ("Pending", "Running"):
                residents[pod["spec"].get("nodeName", "")].append(pod)
        waiting = sorted(filter(_is_unschedulable, residents[""]), key=_size, reverse=True)
        nodes = self._nodes.all()
        homeless = [pod for pod in waiting if not _seat(pod, nodes, residents)]
        self._start_nodes_for(homeless)
        self._remove_empty(nodes, residents)
        self.enqueue(_LOOK, clock.real_seconds(self._look_seconds))

    def _start_nodes_for(self, pods: Sequence[Json]) -> None:
        """Put the pods in as few batches as it can, and start the cheapest node for each batch."""
        batches: list[list[Json]] = []
        for pod in pods:
            batch = next((batch for batch in batches if self._cheapest_for([*batch, pod])), None)
            if batch:
                batch.append(pod)
            elif self._cheapest_for([pod]):
                batches.append([pod])
        for kind in filter(None, map(self._cheapest_for, batches)):
            self._start_node(kind)

    def _start_node(self, kind: InstanceType) -> None:
        name = f"{kind.name}-auto-{next(self._numbers)}"
        uid = self._api.create(_in_pool(kind.node(name)))["metadata"]["uid"]
        self._nodes.catch_up(lambda: self._nodes.get(uid) is not None)

    def _cheapest_for(self, pods: Sequence[Json]) -> InstanceType | None:
        for kind in self._types:
            node, residents = _in_pool(kind.node("new")), defaultdict[str, list[Json]](list)
            if all(_seat(pod, [node], residents) for pod in pods):
                return kind
        return None

    def _remove_empty(self, nodes: Sequence[Json], residents: Mapping[str, list[Json]]) -> None:
        """Taint a node first and delete it at the next look, so that no pod can slip onto it."""
        now = clock.monotonic()
        for node in nodes:
            metadata, taints = node["metadata"], node["spec"].get("taints", [])
            name, is_tainted = metadata["name"], _REMOVING in taints
            if not POOL_LABELS.items() <= metadata["labels"].items() or is_booting(node):
                continue
            if not all(map(_belongs_to_node, residents.get(name, ()))):
                self._empty_since.pop(name, None)
                if is_tainted:
                    self._set_taints(node, [taint for taint in taints if taint != _REMOVING])
            elif is_tainted:
                self._api.delete("Node", name)
            elif now - self._empty_since.setdefault(name, now) >= self._empty_seconds:
                self._set_taints(node, [*taints, _REMOVING])

    def _set_taints(self, node: Json, taints: Sequence[Json]) -> None:
        version = {"resourceVersion": node["metadata"]["resourceVersion"]}
        patch = {"metadata": version, "spec": {"taints": taints}}
        self._api.patch("Node", node["metadata"]["name"], patch)


def _seat(pod: Json, nodes: Sequence[Json], residents: dict[str, list[Json]]) -> bool:
    """Add the pod to the residents of the first node that would take it, if there is one."""
    demand = demand_of(pod)
    for node in nodes:
        there = residents[node["metadata"]["name"]]
        is_refused = refusal(pod, booted(node) if is_booting(node) else node, there)
        if not is_refused and Room(node, there).place(demand, spread=False) is not None:
            there.append(pod)
            return True
    return False


def _in_pool(node: Json) -> Json:
    node["metadata"]["labels"] |= POOL_LABELS
    return node


def _is_unschedulable(pod: Json) -> bool:
    reasons = (condition.get("reason") for condition in pod["status"].get("conditions", ()))
    return "Unschedulable" in reasons and "deletionTimestamp" not in pod["metadata"]


def _size(pod: Json) -> tuple[int, float]:
    demand = demand_of(pod)
    return demand.resources[GPU], demand.fraction


def _belongs_to_node(pod: Json) -> bool:
    owners = pod["metadata"].get("ownerReferences", ())
    return is_reservation(pod) or any(owner["kind"] == "DaemonSet" for owner in owners)
