"""Building a fleet: nodes, and workloads that start out exactly where they are wanted.

Each call returns once what it made is in place and Ready.
"""

import hashlib
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from fleetpack.sandbox.api import Json
from fleetpack.sandbox.control_plane import ControlPlane
from fleetpack.sandbox.errors import ApiError
from fleetpack.sandbox.kai import reservations
from fleetpack.sandbox.kai.demand import GPU
from fleetpack.sandbox.kai.room import MEMORY_LABEL
from fleetpack.sandbox.kubelet import START_TROUBLES, is_ready
from fleetpack.sandbox.mirror import Mirror
from fleetpack.sandbox.waiting import wait_until
from fleetpack.sandbox.workload import PodShape

Place = str | tuple[str, int] | tuple[str, Sequence[int]]
"""A node, with the card or cards to share on it; a bare name means its first cards."""

POOL_LABEL = "kubex.ai/gpu-pool"


class Fleet:
    """Adds nodes and workloads to the sandbox.

    Every `**shape` is the fields of `PodShape`, such as `fraction="0.25"` or `gpus=2`.
    """

    def __init__(
        self,
        control_plane: ControlPlane,
        nodes: Mirror,
        staging: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._staging = staging
        self._control_plane = control_plane
        self._api = control_plane.api
        self._nodes = nodes

    def add_namespace(self, name: str) -> None:
        if name != "default":
            self._api.create_if_missing({"kind": "Namespace", "metadata": {"name": name}})

    def add_node(
        self,
        name: str,
        *,
        gpus: int = 1,
        pool: str | None = None,
        gpu_memory: int | None = None,
        cpu: str = "32",
        memory: str = "128Gi",
        pods: int = 110,
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
        taints: Sequence[Json] = (),
    ) -> Json:
        size = {"cpu": cpu, "memory": memory, "pods": str(pods)} | (
            {GPU: str(gpus)} if gpus else {}
        )
        usual = {"kubernetes.io/hostname": name, POOL_LABEL: pool, MEMORY_LABEL: gpu_memory}
        all_labels = {key: str(value) for key, value in usual.items() if value} | dict(labels or {})
        conditions = [{"type": "Ready", "status": "True"}]
        node = self._api.create(
            {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": name, "labels": all_labels, "annotations": annotations},
                "spec": {"taints": taints},
                "status": {"capacity": size, "allocatable": size, "conditions": conditions},
            }
        )
        self._nodes.catch_up(lambda: self._nodes.get(node["metadata"]["uid"]) is not None)
        return node

    def remove_node(self, name: str) -> None:
        """Delete the Node and then its pods, as an autoscaler and the pod collector would."""
        self._api.delete("Node", name)
        for pod in self.pods_on(name):
            with suppress(ApiError):  # it has gone by itself
                self._api.delete_pod(pod, grace=0)

    def add_pod(
        self, name: str, on: Place | None = None, *, namespace: str = "default", **shape: Any
    ) -> Json:
        """Add an ownerless pod. Without `on`, it is left to its scheduler and not waited for."""
        self.add_namespace(namespace)
        pod_shape = PodShape(**shape)
        pod = _document("v1", "Pod", name, namespace, pod_shape.template(name))
        if on is None:
            return self._api.create(pod)
        self._create_in_place(pod, on, pod_shape)
        wait_until(lambda: is_ready(self._api.get("Pod", name, namespace)), f"pod {name} to start")
        return self._api.get("Pod", name, namespace)

    def add_deployment(
        self,
        name: str,
        on: Sequence[Place],
        *,
        namespace: str = "default",
        owner_spec: Json | None = None,
        **shape: Any,
    ) -> list[Json]:
        """Add a Deployment with one pod at each place, and return those pods.

        Their replacements are scheduled freely, and only they obey the annotations that hold up a
        pod's start. `owner_spec` adds to the Deployment's spec, such as `strategy`.
        """
        self.add_namespace(namespace)
        pod_shape = PodShape(**shape)
        template = pod_shape.template(name)
        revision = hashlib.sha256(repr(template).encode()).hexdigest()[:8]
        member = _with_labels(template, {"pod-template-hash": revision})
        members = {f"{name}-{revision}-{index}": member for index in range(len(on))}
        with self._placed(members, on, namespace, pod_shape):
            self._add_owner("ReplicaSet", f"{name}-{revision}", namespace, member, len(on))
            self._add_owner("Deployment", name, namespace, template, len(on), owner_spec)
        return [self._api.get("Pod", pod_name, namespace) for pod_name in members]

    def add_stateful_set(
        self,
        name: str,
        on: Sequence[Place],
        *,
        namespace: str = "default",
        owner_spec: Json | None = None,
        **shape: Any,
    ) -> list[Json]:
        """Add a StatefulSet with one pod at each place, the pod of ordinal 0 at the first."""
        self.add_namespace(namespace)
        pod_shape = PodShape(**shape)
        template = pod_shape.template(name)
        # Pods of another revision would be rolled, and only the controller can name this one.
        self._add_owner("StatefulSet", name, namespace, template, 0, owner_spec)
        revision = self._api.get("StatefulSet", name, namespace)["status"]["updateRevision"]
        self._api.delete("StatefulSet", name, namespace)
        wait_until(lambda: not self._api.find("ControllerRevision", revision, namespace), revision)
        revised = _with_labels(template, {"controller-revision-hash": revision})
        members = {
            pod_name: _with_labels(revised, {"statefulset.kubernetes.io/pod-name": pod_name})
            for pod_name in (f"{name}-{ordinal}" for ordinal in range(len(on)))
        }
        with self._placed(members, on, namespace, pod_shape):
            self._add_owner("StatefulSet", name, namespace, template, len(on), owner_spec)
        return [self._api.get("Pod", pod_name, namespace) for pod_name in members]

    def add_daemon_set(self, name: str, *, namespace: str = "kube-system", **shape: Any) -> None:
        """Add a DaemonSet that tolerates every taint."""
        self.add_namespace(namespace)
        template = PodShape(**shape).template(name)
        template["spec"].setdefault("tolerations", [{"operator": "Exists"}])
        spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
        self._api.create(_document("apps/v1", "DaemonSet", name, namespace, {"spec": spec}))

        def is_rolled_out() -> bool:
            status = self._api.get("DaemonSet", name, namespace)["status"]
            return "observedGeneration" in status and bool(
                status["numberReady"] == status["desiredNumberScheduled"]
            )

        wait_until(is_rolled_out, f"DaemonSet {name} to roll out")

    def add_pdb(
        self,
        app: str,
        *,
        min_available: int | str | None = None,
        max_unavailable: int | str | None = None,
        namespace: str = "default",
        name: str | None = None,
    ) -> Json:
        """Add a PodDisruptionBudget over the pods of the workload named `app`."""
        name = name or app
        spec = {
            "selector": {"matchLabels": {"app": app}},
            "minAvailable": min_available,
            "maxUnavailable": max_unavailable,
        }
        kind = "PodDisruptionBudget"
        self._api.create(_document("policy/v1", kind, name, namespace, {"spec": spec}))
        healthy = sum(map(is_ready, self.pods(app, namespace)))

        def counted() -> Json | None:
            budget = self._api.get(kind, name, namespace)
            status = budget["status"]
            return (
                budget if status.get("conditions") and status["currentHealthy"] >= healthy else None
            )

        return wait_until(counted, f"PodDisruptionBudget {name} to be counted")

    def pods(self, app: str, namespace: str = "default") -> list[Json]:
        return self._api.list("Pod", namespace, labels=f"app={app}")

    def pods_on(self, node: str) -> list[Json]:
        return self._api.list("Pod", fields=f"spec.nodeName={node}")

    def wait_ready(
        self, name: str, namespace: str = "default", *, timeout: float = 60
    ) -> list[str]:
        """Wait until a workload has just its replicas, all Ready, and return their nodes."""
        owner = self._api.find("StatefulSet", name, namespace)
        replicas = (owner or self._api.get("Deployment", name, namespace))["spec"]["replicas"]
        pods: list[Json] = []

        def is_whole() -> bool:
            pods[:] = self.pods(name, namespace)
            return len(pods) == replicas and all(map(is_ready, pods))

        wait_until(is_whole, f"{name} to be Ready", timeout=timeout)
        return sorted(pod["spec"]["nodeName"] for pod in pods)

    @contextmanager
    def _placed(
        self, members: Mapping[str, Json], on: Sequence[Place], namespace: str, shape: PodShape
    ) -> Iterator[None]:
        """Create a pod from each named template. The block adds their owners."""
        with self._staging():
            for (name, member), place in zip(members.items(), on, strict=True):
                self._create_in_place(_document("v1", "Pod", name, namespace, member), place, shape)
            # Each owner adopts what is there; a controller that had not seen it yet would add more.
            self._control_plane.wait_for_controllers()
            yield

    def _create_in_place(self, pod: Json, place: Place, shape: PodShape) -> None:
        node, cards = (place, range(shape.devices)) if isinstance(place, str) else place
        if shape.shares_cards:
            indices = [cards] if isinstance(cards, int) else cards
            groups = [self._reserve(node, index) for index in indices]
            pod = _with_labels(pod, reservations.group_labels(groups))
        metadata = pod["metadata"]
        annotations = {
            key: value
            for key, value in metadata["annotations"].items()
            if key not in START_TROUBLES
        }
        metadata = metadata | {"annotations": annotations}
        self._api.create(pod | {"metadata": metadata, "spec": pod["spec"] | {"nodeName": node}})

    def _reserve(self, node: str, card: int) -> str:
        group = card_group(node, card)
        pod = reservations.reservation_pod(node, group)
        name = pod["metadata"]["name"]
        if not self._api.find("Pod", name, reservations.NAMESPACE):
            self.add_namespace(reservations.NAMESPACE)
            self._api.create(pod)
            wait_until(lambda: is_ready(self._api.get("Pod", name, reservations.NAMESPACE)), name)
        return group

    def _add_owner(
        self,
        kind: str,
        name: str,
        namespace: str,
        template: Json,
        count: int,
        more: Json | None = None,
    ) -> None:
        labels = template["metadata"]["labels"]
        spec = {"replicas": count, "selector": {"matchLabels": labels}, "template": template}
        fields = {"metadata": {"labels": labels}, "spec": spec | (more or {})}
        self._api.create(_document("apps/v1", kind, name, namespace, fields))

        def has_adopted() -> bool:
            status = self._api.get(kind, name, namespace)["status"]
            return "observedGeneration" in status and bool(status.get("readyReplicas", 0) == count)

        wait_until(has_adopted, f"{kind} {name} to adopt its pods")


def card_group(node: str, card: int) -> str:
    """Return the `runai-gpu-group` of the pods that `Fleet` puts on this card."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{node}/{card}"))


def _document(api_version: str, kind: str, name: str, namespace: str, fields: Json) -> Json:
    metadata = fields.get("metadata", {}) | {"name": name, "namespace": namespace}
    return fields | {"apiVersion": api_version, "kind": kind, "metadata": metadata}


def _with_labels(item: Json, labels: Mapping[str, str]) -> Json:
    metadata = item["metadata"]
    return item | {"metadata": metadata | {"labels": metadata["labels"] | dict(labels)}}
