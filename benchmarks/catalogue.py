"""The pools, charts and add-ons that make_cluster draws from.

The weights are a judgement, not a survey.
"""

from typing import Any, NamedTuple

Json = dict[str, Any]


class Pool(NamedTuple):
    nodes: int
    instance_type: str
    product: str
    cards: int
    card_mib: int
    cpu: int
    gib: int
    price: float  # dollars an hour
    tainted: bool
    sharing: str = "kai"


class Chart(NamedTuple):
    image: str
    owner: str  # empty for a bare pod
    volumes: list[Json | str]  # "ebs" and "efs" stand for claims
    cpu: int
    gib: int


class Demand(NamedTuple):
    weight: int
    chart: str
    namespace: str
    sizes: list[float]  # in cards, or in slices where the pool has those
    replicas: list[int]  # at the peak


def disk(name: str) -> Json:
    return {"name": name, "emptyDir": {}}


def memory(name: str) -> Json:
    return {"name": name, "emptyDir": {"medium": "Memory"}}


def host(name: str, path: str) -> Json:
    return {"name": name, "hostPath": {"path": path}}


POOLS = {
    "system": Pool(3, "m6i.2xlarge", "", 0, 0, 8, 30, 0.43, False, ""),
    "l4": Pool(12, "g6.12xlarge", "NVIDIA-L4", 4, 23034, 48, 182, 4.60, True),
    "a10g-dev": Pool(6, "g5.12xlarge", "NVIDIA-A10G", 4, 23028, 48, 182, 5.67, False),
    "h100": Pool(7, "p5.48xlarge", "NVIDIA-H100-80GB-HBM3", 8, 81559, 192, 1950, 55.04, True),
    "t4-sliced": Pool(
        3, "g4dn.12xlarge", "Tesla-T4", 4, 15360, 48, 182, 3.91, True, "time-slicing"
    ),
    "a100-mig": Pool(
        2, "p4d.24xlarge", "NVIDIA-A100-SXM4-40GB", 8, 40960, 96, 1100, 21.96, True, "mig"
    ),
    "v100-hami": Pool(
        3, "p3.8xlarge", "Tesla-V100-SXM2-16GB", 4, 16384, 32, 235, 12.24, True, "hami"
    ),
    "l40s-dra": Pool(2, "g6e.12xlarge", "NVIDIA-L40S", 4, 46068, 48, 365, 10.49, True, "dra"),
}
SLICES = {"time-slicing": 4, "mig": 3}  # on each card
NAMESPACES = (
    *("kube-system", "gpu-operator", "monitoring", "kai-resource-reservation", "vision", "search"),
    *("speech", "ranking", "llm", "assistant", "jhub", "research"),
)
MESHED = ("search", "assistant")  # namespaces with Istio's sidecar
MESH_VOLUMES = [
    *map(disk, ("workload-socket", "credential-socket", "workload-certs")),
    memory("istio-envoy"),
    disk("istio-data"),
]

_VLLM = "vllm/vllm-openai:v0.11.0"
_TEI = "ghcr.io/huggingface/text-embeddings-inference:1.8"
_KSERVE = "kserve/huggingfaceserver:v0.15.2-gpu"
_RAY = "rayproject/ray:2.46.0-gpu"
_NIM = "nvcr.io/nim/meta/llama-3.1-8b-instruct:1.8.5"
_JUPYTER = "quay.io/jupyter/pytorch-notebook:cuda12-latest"
_PYTORCH = "pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime"
CHARTS = {
    "vllm-pvc": Chart(_VLLM, "Deployment", ["ebs", memory("shm")], 4, 16),
    "vllm-efs": Chart(_VLLM, "Deployment", ["efs", memory("shm")], 4, 16),
    "vllm-cache": Chart(_VLLM, "Deployment", [disk("hf-cache"), memory("shm")], 4, 16),
    "triton": Chart("nvcr.io/nvidia/tritonserver:25.06-py3", "Deployment", [], 2, 8),
    "tei": Chart(_TEI, "Deployment", [memory("shm")], 2, 6),
    "kserve": Chart(_KSERVE, "Deployment", [disk("kserve-provision-location")], 2, 8),
    "ray": Chart(_RAY, "RayCluster", [disk("log-volume"), memory("shared-mem")], 3, 12),
    "nim": Chart(_NIM, "StatefulSet", ["ebs", memory("dshm")], 4, 24),
    "ollama": Chart("ollama/ollama:0.12.3", "Deployment", [disk("ollama-data")], 2, 8),
    "notebook": Chart(_JUPYTER, "", ["ebs", memory("shm-volume")], 2, 8),
    "train": Chart(_PYTORCH, "Job", ["efs", memory("dshm")], 4, 24),
}

# Where the charts mount their volumes, by the volume's name.
PATHS = {
    "hf-cache": "/root/.cache/huggingface",
    "kserve-provision-location": "/mnt/models",
    "log-volume": "/tmp/ray",
    "ollama-data": "/root/.ollama",
    **dict.fromkeys(("shm", "dshm", "shm-volume", "shared-mem"), "/dev/shm"),
}

MIX = {
    "l4": [
        Demand(5, "triton", "vision", [0.25, 0.5], [2, 3, 4, 6]),
        Demand(2, "tei", "search", [0.25], [2, 4]),
        Demand(2, "tei", "speech", [0.25, 0.5], [1, 2, 3]),
        Demand(3, "kserve", "ranking", [0.25, 0.5], [1, 2, 3]),
        Demand(2, "vllm-pvc", "llm", [0.5, 1], [1]),
        Demand(1, "vllm-cache", "assistant", [0.5, 1], [1, 2]),
        Demand(1, "vllm-efs", "llm", [0.5, 1], [2, 3]),
        Demand(1, "ray", "ranking", [0.5], [2, 3]),
        Demand(1, "nim", "llm", [1], [1]),
    ],
    "a10g-dev": [
        Demand(5, "notebook", "jhub", [0.25, 0.5], [1]),
        Demand(2, "ollama", "research", [0.5], [1]),
        Demand(2, "train", "research", [0.5, 1], [1]),
        Demand(3, "triton", "vision", [0.25, 0.5], [1, 2]),
    ],
    "h100": [
        Demand(3, "vllm-efs", "llm", [1, 2], [2, 3]),
        Demand(2, "vllm-pvc", "llm", [2, 4], [1]),
        Demand(2, "nim", "llm", [1, 2], [1, 2]),
        Demand(1, "vllm-cache", "assistant", [1, 2], [2]),
        Demand(2, "train", "research", [2, 4], [1]),
    ],
    "t4-sliced": [
        Demand(3, "triton", "vision", [1], [2, 4]),
        Demand(2, "tei", "speech", [1], [2, 3]),
    ],
    "a100-mig": [
        Demand(2, "triton", "vision", [1], [4, 6]),
        Demand(1, "kserve", "ranking", [1], [3, 4]),
    ],
    "v100-hami": [
        Demand(2, "triton", "vision", [0.25, 0.5], [2, 3]),
        Demand(1, "tei", "speech", [0.25], [2]),
    ],
    "l40s-dra": [Demand(1, "vllm-efs", "llm", [1], [2, 3])],
}

# Namespace, name, CPU and volumes. Those of the GPU Operator run only on GPU nodes.
_KUBELET = "/var/lib/kubelet"
DAEMONS: list[tuple[str, str, str, list[Json]]] = [
    ("kube-system", "aws-node", "50m", [host("cni-bin-dir", "/opt/cni/bin")]),
    ("kube-system", "kube-proxy", "100m", [host("varlog", "/var/log")]),
    ("kube-system", "ebs-csi-node", "30m", [host("kubelet-dir", _KUBELET), disk("probe-dir")]),
    ("monitoring", "node-exporter", "50m", [host("proc", "/proc"), host("root", "/")]),
    *(
        ("gpu-operator", name, "", [host(volume, path)])
        for name, volume, path in (
            ("nvidia-container-toolkit-daemonset", "toolkit-install-dir", "/usr/local/nvidia"),
            ("nvidia-device-plugin-daemonset", "device-plugin", f"{_KUBELET}/device-plugins"),
            ("gpu-feature-discovery", "host-sys", "/sys"),
            ("nvidia-dcgm-exporter", "pod-gpu-resources", f"{_KUBELET}/pod-resources"),
            ("nvidia-operator-validator", "run-nvidia-validations", "/run/nvidia/validations"),
        )
    ),
]

# Namespace, name, replicas, volumes, and whether a PDB covers it. They land on untainted nodes.
_COREFILE = {"name": "config-volume", "configMap": {"name": "coredns"}}
ADDONS: list[tuple[str, str, int, list[Json], bool]] = [
    ("kube-system", "coredns", 2, [_COREFILE], True),
    ("kube-system", "metrics-server", 2, [disk("tmp-dir")], False),
    ("kube-system", "ebs-csi-controller", 2, [disk("socket-dir")], True),
    ("jhub", "proxy", 1, [], False),
]
