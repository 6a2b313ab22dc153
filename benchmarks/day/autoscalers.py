"""What buys and removes the day's nodes: the sandbox's stand-in, or a program of the user's.

Karpenter and cluster-autoscaler must be builds with their kwok providers. docs/performance.md
says what else each needs.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from fleetpack.sandbox.api import Json
from fleetpack.sandbox.autoscaler import INSTANCE_TYPE, InstanceType
from fleetpack.sandbox.cluster import Sandbox
from fleetpack.sandbox.machines import BOOTING
from fleetpack.sandbox.processes import LOOPBACK, free_ports
from fleetpack.support import clock

CARD = {"nvidia.com/gpu.product": "NVIDIA-L4"}
TYPES = (InstanceType("gpu-4", 4, 4, CARD), InstanceType("gpu-8", 8, 8, CARD))


@contextmanager
def karpenter(sandbox: Sandbox, assets: Path, folder: Path, speed: float) -> Iterator[None]:
    """Run `assets/karpenter` with the CRDs in `assets/crds`. It starts out under `WhenEmpty`."""
    sandbox.kubectl("create", "-f", assets / "crds")
    sandbox.kubectl("wait", "--for=condition=Established", "crd", "--all", "--timeout=100s")
    node_class = {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "gpu"}
    sandbox.api.create(_named("karpenter.kwok.sh/v1alpha1", "KWOKNodeClass", spec={}))
    on_demand = _one_of("karpenter.sh/capacity-type", "on-demand")
    claim = {
        "nodeClassRef": node_class,
        "requirements": [on_demand],
        "startupTaints": [BOOTING],
        "expireAfter": "Never",
    }
    pool = {
        "template": {"metadata": {"labels": CARD}, "spec": claim},
        "disruption": {
            "consolidationPolicy": "WhenEmpty",
            "consolidateAfter": f"{clock.real_seconds(60):.0f}s",
            "budgets": [{"nodes": "100%"}],
        },
    }
    sandbox.api.create(_named("karpenter.sh/v1", "NodePool", spec=pool))
    offered = [on_demand, _one_of("topology.kubernetes.io/zone", "a")]
    catalogue = [
        {
            "name": kind.name,
            "architecture": "amd64",
            "operatingSystems": ["linux"],
            "resources": kind.resources,
            "offerings": [{"Price": kind.price, "Available": True, "Requirements": offered}],
        }
        for kind in TYPES
    ]
    (types_file := folder / "instance-types.json").write_text(json.dumps(catalogue))
    metrics, health = free_ports(2)
    flags = {
        "instance-types-file-path": types_file,
        "metrics-port": metrics,
        "health-probe-port": health,
        "disable-leader-election": "true",
        "disable-cluster-state-observability": "true",
        "batch-idle-duration": _duration(4),
        "batch-max-duration": _duration(20),
    }
    with _program(sandbox, assets / "karpenter", flags, {"CLOCK_SPEED": f"{speed:g}"}, folder):
        yield


def set_consolidation_policy(sandbox: Sandbox, policy: str) -> None:
    sandbox.api.patch("NodePool", "gpu", {"spec": {"disruption": {"consolidationPolicy": policy}}})


@contextmanager
def cluster_autoscaler(sandbox: Sandbox, program: Path, folder: Path) -> Iterator[None]:
    """Run cluster-autoscaler with a node group for each type. Its waits follow the clock."""
    templates = [kind.node(kind.name) for kind in TYPES]
    for node in templates:
        node["metadata"]["annotations"] = {"cluster-autoscaler.kwok.nodegroup/max-count": "100"}
    config = {
        "readNodesFrom": "configmap",
        "configmap": {"name": "kwok-provider-templates"},
        "nodegroups": {"fromNodeLabelKey": INSTANCE_TYPE},
        "nodes": {
            "skipTaint": True,
            "gpuConfig": {
                "gpuLabelKey": next(iter(CARD)),
                "availableGPUTypes": {model: {} for model in CARD.values()},
            },
        },
    }
    for key, text in {"config": json.dumps(config), "templates": yaml.dump_all(templates)}.items():
        sandbox.api.create(_named("v1", "ConfigMap", f"kwok-provider-{key}", data={key: text}))
    flags = {
        "cloud-provider": "kwok",
        "kubeconfig": sandbox.kubeconfig,
        "address": f"{LOOPBACK}:{free_ports(1)[0]}",
        "leader-elect": "false",
        "kube-client-qps": 200,
        "kube-client-burst": 200,
        "scan-interval": _duration(10),
        "scale-down-unneeded-time": _duration(600),
        "scale-down-delay-after-add": _duration(600),
        "scale-down-delay-after-failure": _duration(180),
        "unremovable-node-recheck-timeout": _duration(300),
        "node-delete-delay-after-taint": _duration(5),
    }
    env = {"KWOK_PROVIDER_MODE": "local", "POD_NAMESPACE": "default"}
    with _program(sandbox, program, flags, env, folder):
        yield


@contextmanager
def _program(
    sandbox: Sandbox, program: Path, flags: Json, env: dict[str, str], folder: Path
) -> Iterator[None]:
    processes, name = sandbox.control_plane.processes, "autoscaler"
    command = [program, *(f"--{flag}={value}" for flag, value in flags.items())]
    processes.start(name, command, env=env | {"KUBECONFIG": str(sandbox.kubeconfig)})
    try:
        processes.wait_until_up(name, lambda: sandbox.api.list("Node"))
        if ports := processes.exposed_ports(name):
            raise SystemExit(f"{program} must listen on loopback only, but exposes {sorted(ports)}")
        yield
    finally:
        processes.kill(name)
        shutil.copy(sandbox.directory / f"{name}.log", folder)


def _duration(seconds: float) -> str:
    return f"{clock.real_seconds(seconds) * 1000:.0f}ms"


def _one_of(key: str, *values: str) -> Json:
    return {"key": key, "operator": "In", "values": values}


def _named(version: str, kind: str, name: str = "gpu", **fields: object) -> Json:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}
