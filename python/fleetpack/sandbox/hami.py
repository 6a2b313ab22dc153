"""Runs HAMi's real scheduler on the sandbox, from a program that the user supplies.

The program is HAMi's scheduler extender and its admission webhook. A second kube-scheduler calls
the extender, since an extender applies to all profiles of its scheduler. Only the device plugin is
a stand-in.
"""

import json
import os
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fleetpack.sandbox.api import Api, Json
from fleetpack.sandbox.binaries import binary
from fleetpack.sandbox.control_plane import QPS, SCHEDULER, ControlPlane
from fleetpack.sandbox.errors import ApiError, SandboxError, SandboxUnavailableError
from fleetpack.sandbox.fleet import Fleet
from fleetpack.sandbox.mirror import Mirror
from fleetpack.sandbox.processes import LOOPBACK, free_ports
from fleetpack.sandbox.stand_in import StandIn
from fleetpack.sandbox.waiting import wait_until
from fleetpack.sandbox.workload import PodShape

PROGRAM_VARIABLE = "FLEETPACK_HAMI_SCHEDULER"
SCHEDULER_NAME = "hami-scheduler"
GPU, MEMORY, CORES = "nvidia.com/gpu", "nvidia.com/gpumem", "nvidia.com/gpucores"

_EXTENDER, _KUBE_SCHEDULER = "hami-extender", "hami-kube-scheduler"
_REGISTER, _HANDSHAKE = "hami.io/node-nvidia-register", "hami.io/node-handshake"
_LOCK, _BIND_PHASE = "hami.io/mutex.lock", "hami.io/bind-phase"
_SLOTS = 10
_RESOURCES = {
    "resourceCountName": GPU,
    "resourceMemoryName": MEMORY,
    "resourceMemoryPercentageName": "nvidia.com/gpumem-percentage",
    "resourceCoreName": CORES,
    "resourcePriorityName": "nvidia.com/priority",
}


def chosen_program() -> Path:
    """Return the user's HAMi scheduler. Raises SandboxUnavailableError if there is none."""
    program = Path(os.environ.get(PROGRAM_VARIABLE, "")).absolute()
    if not (program.is_file() and os.access(program, os.X_OK)):
        raise SandboxUnavailableError(
            f"{PROGRAM_VARIABLE} must name the program of HAMi's scheduler; see docs/sandbox.md"
        )
    return program


class Hami:
    """HAMi on one control plane, with ways to add its nodes and workloads."""

    def __init__(self, plane: ControlPlane, fleet: Fleet, pods: Mirror) -> None:
        self._plane, self._api, self._fleet = plane, plane.api, fleet
        self._program, self._plugin = chosen_program(), _DevicePlugin(plane.api, pods)

    @contextmanager
    def running(self, node_policy: str, card_policy: str) -> Iterator["Hami"]:
        """Within the block, HAMi admits and schedules every pod that asks for an NVIDIA GPU."""
        port, metrics_port = free_ports(2)
        url = f"https://{LOOPBACK}:{port}"
        settings = [
            f"--scheduler-name={SCHEDULER_NAME}",
            f"--node-scheduler-policy={node_policy}",
            f"--gpu-scheduler-policy={card_policy}",
        ]
        self._plugin.start()
        try:
            self._start_extender(port, metrics_port, settings)
            self._start_kube_scheduler(url)
            self._show_deployment(settings)
            self._add_webhook(url)
            yield self
        finally:
            self._plugin.stop()
            self._plane.processes.kill(_KUBE_SCHEDULER)
            self._plane.processes.kill(_EXTENDER)
            with suppress(ApiError):
                self._api.delete("MutatingWebhookConfiguration", SCHEDULER_NAME)

    def add_node(
        self, name: str, *, cards: int = 1, mib: int = 23034, numa_groups: int = 1, **more: Any
    ) -> Json:
        """Add a node as HAMi's device plugin registers it. `more` goes to `Fleet.add_node`."""
        alike = {"count": _SLOTS, "devmem": mib, "devcore": 100, "type": "NVIDIA A10"}
        alike |= {"mode": "hami-core", "health": True}
        listed = [
            {
                "id": f"GPU-{name}-{card}",
                "index": card,
                "numa": card * numa_groups // cards,
                **alike,
            }
            for card in range(cards)
        ]
        annotations = {_REGISTER: json.dumps(listed)}
        return self._fleet.add_node(name, gpus=cards * _SLOTS, annotations=annotations, **more)

    def add_deployment(
        self,
        name: str,
        *containers: Mapping[str, int],
        replicas: int = 1,
        on: str | None = None,
        init_containers: Sequence[Mapping[str, int]] = (),
        namespace: str = "default",
        **shape: Any,
    ) -> list[str]:
        """Add a Deployment whose containers have those limits, and return the nodes of its pods.

        HAMi refuses a pod that names its node, so `on` cordons the other nodes for a while.
        """
        self._fleet.add_namespace(namespace)
        template = PodShape(**shape).template(name)
        (main,) = template["spec"]["containers"]
        plain = {"image": main["image"], "resources": main["resources"]}
        template["spec"]["containers"] = _with_limits(main, "c", containers)
        template["spec"]["initContainers"] = _with_limits(plain, "init", init_containers)
        spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}}
        metadata = {"name": name, "namespace": namespace}
        document = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata}
        nodes = wait_until(self._registered_nodes, "HAMi to register the nodes")
        with self._cordoned([node for node in nodes if on not in (None, node)]):
            self._api.create(document | {"spec": spec | {"template": template}})
            return self._fleet.wait_ready(name, namespace)

    def _registered_nodes(self) -> list[str]:
        """Return the names of HAMi's nodes once it has seen them all, and until then nothing."""
        listed = (node["metadata"] for node in self._api.list("Node"))
        ours = [each for each in listed if _REGISTER in each.get("annotations", ())]
        seen = all(_HANDSHAKE in each["annotations"] for each in ours)
        return [each["name"] for each in ours if seen]

    @contextmanager
    def _cordoned(self, nodes: Sequence[str]) -> Iterator[None]:
        for node in nodes:
            self._api.patch("Node", node, {"spec": {"unschedulable": True}})
        try:
            yield
        finally:
            for node in nodes:
                self._api.patch("Node", node, {"spec": {"unschedulable": None}})

    def _start_extender(self, port: int, metrics_port: int, settings: Sequence[str]) -> None:
        plane, processes = self._plane, self._plane.processes
        devices = plane.directory / "hami-devices.yaml"
        defaults = {"defaultMemory": 0, "defaultCores": 0, "defaultGPUNum": 1, "memoryFactor": 1}
        devices.write_text(json.dumps({"nvidia": _RESOURCES | defaults}))
        flags = [
            f"--http_bind={LOOPBACK}:{port}",
            f"--metrics-bind-address={LOOPBACK}:{metrics_port}",  # by default, every address
            f"--cert_file={plane.serving.certificate}",
            f"--key_file={plane.serving.key}",
            f"--device-config-file={devices}",
            f"--kube-qps={QPS}",
            f"--kube-burst={QPS}",
        ]
        environment = {"KUBECONFIG": str(plane.kubeconfig)}
        processes.start(_EXTENDER, [self._program, *flags, *settings], env=environment)
        processes.wait_until_up(_EXTENDER, lambda: "HTTPS server" in processes.log(_EXTENDER))
        if ports := processes.exposed_ports(_EXTENDER):
            raise SandboxError(
                f"HAMi listened beyond loopback, on port {min(ports)}, and was stopped"
            )

    def _start_kube_scheduler(self, url: str) -> None:
        extender = {
            "urlPrefix": url,
            "filterVerb": "filter",
            "bindVerb": "bind",
            "enableHTTPS": True,
            "tlsConfig": {"caFile": str(self._plane.authority.certificate)},
            "nodeCacheCapable": True,
            "httpTimeout": "30s",
            "managedResources": [
                {"name": name, "ignoredByScheduler": True} for name in _RESOURCES.values()
            ],
        }
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {
                "kubeconfig": str(self._plane.kubeconfig),
                "qps": QPS,
                "burst": QPS,
            },
            "leaderElection": {"leaderElect": False},
            "podMaxBackoffSeconds": 1,
            "profiles": [{"schedulerName": SCHEDULER_NAME}],
            "extenders": [extender],
        }
        path = self._plane.directory / "hami-scheduler.json"
        path.write_text(json.dumps(config))
        flags = [
            f"--config={path}",
            "--secure-port=0",
            "--pod-max-in-unschedulable-pods-duration=1s",
        ]
        self._plane.processes.start(_KUBE_SCHEDULER, [binary(SCHEDULER), *flags])

    def _show_deployment(self, settings: Sequence[str]) -> None:
        """Add the scheduler's Deployment, with no replicas, to show its settings in the cluster."""
        container = {"name": "extender", "image": "hami", "command": ["scheduler", *settings]}
        labels = {"app": SCHEDULER_NAME}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
        spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
        metadata = {"name": SCHEDULER_NAME, "namespace": "kube-system"}
        document = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata}
        self._api.apply(document | {"spec": spec}, manager="fleetpack-sandbox")

    def _add_webhook(self, url: str) -> None:
        authority = b64encode(self._plane.authority.certificate.read_bytes()).decode()
        pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        hook = {
            "name": "vgpu.hami.io",
            "admissionReviewVersions": ["v1beta1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
            "timeoutSeconds": 30,
            "rules": [pods | {"operations": ["CREATE"]}],
            "clientConfig": {"url": f"{url}/webhook", "caBundle": authority},
        }
        metadata = {"name": SCHEDULER_NAME}
        self._api.create(
            {"kind": "MutatingWebhookConfiguration", "metadata": metadata, "webhooks": [hook]}
        )
        self._plane.processes.wait_until_up(_EXTENDER, self._redirects_pods)

    def _redirects_pods(self) -> bool:
        spec = PodShape(gpus=1).template("probe")["spec"]
        pod, path = (
            {"metadata": {"name": "probe"}, "spec": spec},
            self._api.path("Pod", None, "default"),
        )
        admitted = self._api.request("POST", path, pod, params={"dryRun": "All"})
        return bool(admitted["spec"]["schedulerName"] == SCHEDULER_NAME)


class _DevicePlugin(StandIn):
    """Stands in for HAMi's device plugin, which releases the node's lock after each binding."""

    def __init__(self, api: Api, pods: Mirror) -> None:
        super().__init__(threads=1)
        self._api, self._pods = api, pods
        pods.listen(self._on_pod)

    def work(self, key: str) -> None:
        pod = self._pods.get(key)
        if pod is None or not _awaits_devices(pod):
            return
        node, metadata = pod["spec"]["nodeName"], pod["metadata"]
        held = self._api.get("Node", node)["metadata"]["annotations"].get(_LOCK, "")
        if held.endswith(f",{metadata['namespace']},{metadata['name']}"):
            self._api.patch("Node", node, {"metadata": {"annotations": {_LOCK: None}}})
        done = {"metadata": {"annotations": {_BIND_PHASE: "success"}}}
        self._api.patch("Pod", metadata["name"], done, metadata["namespace"])

    def _on_pod(self, before: Json | None, pod: Json | None) -> None:
        if pod and not self._stopped and _awaits_devices(pod):
            self.enqueue(pod["metadata"]["uid"])


def _awaits_devices(pod: Json) -> bool:
    phase = pod["metadata"].get("annotations", {}).get(_BIND_PHASE)
    return phase == "allocating" and bool(pod["spec"].get("nodeName"))


def _with_limits(container: Json, prefix: str, limits: Sequence[Mapping[str, int]]) -> list[Json]:
    """Return one copy of the container for each set of limits."""
    return [
        container
        | {
            "name": f"{prefix}{number}",
            "resources": container["resources"] | {"limits": dict(each)},
        }
        for number, each in enumerate(limits)
    ]
