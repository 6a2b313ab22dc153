"""A stand-in for the machines behind Nodes that an autoscaler creates.

The sandbox runs neither kubelets nor the pod collector, so nothing else would make a new Node
Ready, or remove the pods of a deleted Node.
"""

from fleetpack.sandbox.api import Api, Json
from fleetpack.sandbox.mirror import Mirror
from fleetpack.sandbox.stand_in import StandIn
from fleetpack.support import clock, times

BOOTING = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}
# Karpenter copies a NodePool's startup taints to the Node as it removes this taint.
_UNREGISTERED = "karpenter.sh/unregistered"
_LOST_PODS = "lost pods"


class Machines(StandIn):
    """Makes each new Node Ready after `boot_seconds` on the clock, and lifts its boot taint."""

    def __init__(self, api: Api, pods: Mirror, nodes: Mirror, boot_seconds: float) -> None:
        super().__init__(threads=2)
        self._api, self._pods, self._nodes = api, pods, nodes
        self._boot_seconds = boot_seconds
        self._ready_at: dict[str, float] = {}  # by the Node's uid
        nodes.listen(self._on_node)

    def work(self, key: str) -> None:
        if key == _LOST_PODS:
            self._collect_lost_pods()
        elif (node := self._nodes.get(key)) and is_booting(node):
            remaining = self._ready_at[key] - clock.monotonic()
            if remaining > 0:
                self.enqueue(key, clock.real_seconds(remaining))
            elif all(taint["key"] != _UNREGISTERED for taint in node["spec"].get("taints", ())):
                self._finish_booting(node)

    def _on_node(self, before: Json | None, node: Json | None) -> None:
        if node is None:
            self.enqueue(_LOST_PODS, 0.2)
        elif is_booting(node):
            uid = node["metadata"]["uid"]
            self._ready_at.setdefault(uid, clock.monotonic() + self._boot_seconds)
            self.enqueue(uid)

    def _finish_booting(self, node: Json) -> None:
        name = node["metadata"]["name"]
        since = times.timestamp(times.now())
        status = {
            "capacity": node["status"]["allocatable"],
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": since}],
        }
        node = self._api.patch("Node", name, {"status": status}, subresource="status")
        metadata = {
            "resourceVersion": node["metadata"]["resourceVersion"],
            "labels": {"kubernetes.io/hostname": name},
        }
        spec = {"taints": booted(node)["spec"]["taints"]}
        self._api.patch("Node", name, {"metadata": metadata, "spec": spec})

    def _collect_lost_pods(self) -> None:
        present = {node["metadata"]["name"] for node in self._nodes.all()}
        for pod in self._pods.all():
            if (home := pod["spec"].get("nodeName")) and home not in present:
                self._api.delete_pod(pod, grace=0)


def is_booting(node: Json) -> bool:
    """Return whether the Node still has the taint that it started with."""
    return any(taint["key"] == BOOTING["key"] for taint in node["spec"].get("taints", ()))


def booted(node: Json) -> Json:
    """Return the Node as it will be once it has booted."""
    taints = [taint for taint in node["spec"].get("taints", ()) if taint["key"] != BOOTING["key"]]
    status = node["status"] | {"conditions": [{"type": "Ready", "status": "True"}]}
    return node | {"spec": node["spec"] | {"taints": taints}, "status": status}
