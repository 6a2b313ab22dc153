"""Adds up a day from the record. All times are the clock's."""

from collections.abc import Iterable
from dataclasses import dataclass

from benchmarks.day.record import Change, NodeState, PodState


@dataclass
class Figures:
    gpu_hours_paid: float = 0  # of every Node, from its creation to its deletion
    gpu_hours_requested: float = 0
    evictions: int = 0
    seconds_down: float = 0  # summed over the services that have served and have no Ready pod
    seconds_pending: float = 0  # summed over the pods that have no node
    nodes_started: int = 0

    def add(self, seconds: float, cluster: "_Cluster") -> None:
        staying = [pod for pod in cluster.pods.values() if not pod.terminating]
        serving = {pod.app for pod in staying if pod.ready}
        self.gpu_hours_paid += seconds / 3600 * sum(node.gpus for node in cluster.nodes.values())
        self.gpu_hours_requested += seconds / 3600 * sum(p.gpus for p in staying if not p.detached)
        self.seconds_down += seconds * len(cluster.have_served - cluster.retired - serving)
        self.seconds_pending += seconds * sum(pod.node is None for pod in staying)


class _Cluster:
    def __init__(self) -> None:
        self.nodes: dict[str, NodeState] = {}
        self.pods: dict[str, PodState] = {}
        self.have_served: set[str] = set()
        self.retired: set[str] = set()

    def apply(self, change: Change) -> None:
        if change.kind == "Retired":
            self.retired.add(change.name)
            return
        objects = self.nodes if change.kind == "Node" else self.pods
        if change.state is None:
            del objects[change.name]
            return
        objects[change.name] = change.state
        if change.kind == "Pod" and change.state.ready:
            self.have_served.add(change.state.app)


def add_up(changes: Iterable[Change], start: float, end: float) -> Figures:
    """Return the figures from `start` to `end`. Earlier changes only set the scene."""
    figures, cluster, evicted, counted_to = Figures(), _Cluster(), set(), start
    for change in changes:
        if change.at > end:
            break
        if change.at > start:
            figures.add(change.at - counted_to, cluster)
            counted_to = change.at
            figures.nodes_started += change.kind == "Node" and change.name not in cluster.nodes
            if change.kind == "Pod" and change.state and change.state.evicted:
                evicted.add(change.name)
        cluster.apply(change)
    figures.add(end - counted_to, cluster)
    figures.evictions = len(evicted)
    return figures
