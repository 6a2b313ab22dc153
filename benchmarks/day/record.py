"""The benchmark's own watch on Nodes and pods. It shares no code with fleetpack's passes."""

import threading
from typing import NamedTuple, TypeVar

from fleetpack.sandbox.api import Api, Json
from fleetpack.sandbox.kai.demand import GPU, ONE, demand_of
from fleetpack.sandbox.kubelet import is_ready
from fleetpack.sandbox.mirror import Mirror
from fleetpack.support import clock


class NodeState(NamedTuple):
    gpus: int
    taints: tuple[str, ...] = ()


class PodState(NamedTuple):
    app: str
    gpus: float
    node: str | None = None
    ready: bool = False
    terminating: bool = False
    evicted: bool = False
    detached: bool = False  # its replacement is starting, and asks for the GPUs in its place


_State = TypeVar("_State", NodeState, PodState)


class Change(NamedTuple):
    at: float  # `clock.monotonic`
    kind: str  # "Node", "Pod", or "Retired" for a service that its team has deleted
    name: str
    state: NodeState | PodState | None  # None once it has gone


class Record:
    """Holds each change to the Nodes and to the teams' pods, which are in `default`."""

    def __init__(self, api: Api) -> None:
        self.changes: list[Change] = []
        self.pods: dict[str, PodState] = {}
        self.nodes: dict[str, NodeState] = {}
        self._lock = threading.Lock()
        self._mirrors = (Mirror(api, "Node"), Mirror(api, "Pod"))
        for mirror, listener in zip(self._mirrors, (self._on_node, self._on_pod), strict=True):
            mirror.listen(listener)
            mirror.start()

    def stop(self) -> None:
        for mirror in self._mirrors:
            mirror.stop()

    def note(self, kind: str, name: str, state: NodeState | PodState | None = None) -> None:
        with self._lock:
            self.changes.append(Change(clock.monotonic(), kind, name, state))

    def _on_node(self, before: Json | None, node: Json | None) -> None:
        name = (node or before)["metadata"]["name"]
        if (state := _node_state(node)) != self.nodes.get(name):
            self.note("Node", name, state)
            self.nodes = _updated(self.nodes, name, state)

    def _on_pod(self, before: Json | None, pod: Json | None) -> None:
        metadata = (pod or before)["metadata"]
        name = metadata["name"]
        if metadata["namespace"] == "default" and (state := _pod_state(pod)) != self.pods.get(name):
            self.note("Pod", name, state)
            self.pods = _updated(self.pods, name, state)


def _updated(states: dict[str, _State], name: str, state: _State | None) -> dict[str, _State]:
    """Return a changed copy, since other threads may be reading the original."""
    others = {key: each for key, each in states.items() if key != name}
    return others if state is None else others | {name: state}


def _node_state(node: Json | None) -> NodeState | None:
    if node is None:
        return None
    taints = tuple(f"{taint['key']}:{taint['effect']}" for taint in node["spec"].get("taints", ()))
    return NodeState(int(node["status"]["allocatable"][GPU]), taints)


def _pod_state(pod: Json | None) -> PodState | None:
    if pod is None or pod["status"]["phase"] in ("Succeeded", "Failed"):
        return None
    metadata, demand = pod["metadata"], demand_of(pod)
    reasons = {condition.get("reason") for condition in pod["status"].get("conditions", ())}
    return PodState(
        app=metadata["labels"]["app"],
        gpus=demand.fraction or demand.resources[GPU] / ONE,
        node=pod["spec"].get("nodeName"),
        ready=is_ready(pod),
        terminating="deletionTimestamp" in metadata,
        evicted="EvictionByEvictionAPI" in reasons,
        detached="fleetpack.dev/detached" in metadata["labels"],
    )
