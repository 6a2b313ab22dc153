"""Build a fragmented GPU fleet from a production trace.

    python -m benchmarks.make_fleet TRACE OUT --pods gpushare60

TRACE holds the CSV files of Alibaba's cluster-trace-gpu-v2023 (Weng et al., "Beware of
Fragmentation", USENIX ATC 2023; github.com/alibaba/clusterdata). Its nodes and pod sizes are real.
The placement is simulated: pods are scheduled until the fleet is nearly full, then a random share
of them leaves. Writes OUT/snapshot.json, shaped like `kubectl get nodes,pods -A -o json`, and
OUT/manifests/policies.yaml, one GpuConsolidationPolicy for each GPU model.
"""

import argparse
import csv
import json
import random
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

NODE_LIST = "openb_node_list_gpu_node.csv"
POOL_LABEL = "kubex.ai/gpu-pool"
CREATED = "2026-01-01T00:00:00Z"
MAX_PODS = 110
PEAK_LOAD = 0.9
NODES_SCORED = 100  # kube-scheduler, too, scores only a sample of a large cluster

Json = dict[str, Any]


@dataclass(frozen=True)
class Shape:
    cpu: int
    memory: int
    gpus: int
    milli: int

    @property
    def shared(self) -> bool:
        return self.gpus == 1 and self.milli < 1000


@dataclass
class Node:
    name: str
    pool: str
    cpu: int
    memory: int
    gpus: int
    free_cpu: int
    free_memory: int
    free_milli: list[int]
    pods: list[tuple[Shape, list[int]]] = field(default_factory=list)

    def devices_for(self, shape: Shape) -> list[int] | None:
        if shape.cpu > self.free_cpu or shape.memory > self.free_memory:
            return None
        if len(self.pods) + self.gpus + 1 >= MAX_PODS:
            return None
        fitting = sorted((free, i) for i, free in enumerate(self.free_milli) if free >= shape.milli)
        return [i for _, i in fitting[: shape.gpus]] if len(fitting) >= shape.gpus else None

    def add(self, shape: Shape, devices: list[int]) -> None:
        self.pods.append((shape, devices))
        self.free_cpu -= shape.cpu
        self.free_memory -= shape.memory
        for device in devices:
            self.free_milli[device] -= shape.milli


@dataclass(frozen=True)
class Recipe:
    pods: str = "default"
    placement: str = "spread"
    stay: float = 0.65
    seed: int = 1
    scale: int = 1
    pools: tuple[str, ...] = ()
    nodes: int | None = None
    daemons: int = 1


def trace_folder(text: str) -> Path:
    """Return an argument as a path, or tell argparse that the folder holds no trace."""
    if not Path(text, NODE_LIST).is_file():
        raise argparse.ArgumentTypeError(f"{text} has no {NODE_LIST}: see docs/performance.md")
    return Path(text)


def read_nodes(trace: Path, recipe: Recipe, rng: random.Random) -> list[Node]:
    pools, limit, scale = recipe.pools, recipe.nodes, recipe.scale
    with (trace / NODE_LIST).open() as file:
        rows = [row for row in csv.DictReader(file) if not pools or row["model"].lower() in pools]
    if limit:
        rows = rng.sample(rows, min(limit, len(rows)))
    nodes = []
    for copy in range(scale):
        for row in rows:
            cpu, memory, gpus = int(row["cpu_milli"]), int(row["memory_mib"]), int(row["gpu"])
            name = row["sn"] + (f"-{copy}" if scale > 1 else "")
            pool = row["model"].lower()
            nodes.append(Node(name, pool, cpu, memory, gpus, cpu, memory, [1000] * gpus))
    return nodes


def read_shapes(trace: Path, pods: str) -> list[Shape]:
    with (trace / f"openb_pod_list_{pods}.csv").open() as file:
        columns = ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
        return [Shape(*(int(row[column]) for column in columns)) for row in csv.DictReader(file)]


def fill(nodes: list[Node], shapes: list[Shape], placement: str, rng: random.Random) -> None:
    demand = PEAK_LOAD * 1000 * sum(node.gpus for node in nodes)
    direction = -1 if placement == "spread" else 1
    while demand > 0:
        shape = rng.choice(shapes)
        demand -= shape.gpus * shape.milli
        sample = rng.sample(nodes, min(NODES_SCORED, len(nodes)))
        options = [(n, d) for n in sample if (d := n.devices_for(shape)) is not None]
        if options:
            node, devices = min(options, key=lambda o: direction * sum(o[0].free_milli) / o[0].gpus)
            node.add(shape, devices)


def new_uid(rng: random.Random) -> str:
    return str(uuid.UUID(int=rng.getrandbits(128), version=4))


def pod(node: Node, namespace: str, name: str, requests: Json, rng: random.Random) -> Json:
    limits = {key: value for key, value in requests.items() if key == "nvidia.com/gpu"}
    resources = {"requests": requests, "limits": limits}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "uid": new_uid(rng),
            "creationTimestamp": CREATED,
            "labels": {},
            "annotations": {},
        },
        "spec": {
            "nodeName": node.name,
            "containers": [
                {
                    "name": "main",
                    "image": "example/app:1",
                    "resources": resources,
                    "readinessProbe": {"tcpSocket": {"port": 8000}},
                }
            ],
        },
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    }


def owned_by(document: Json, kind: str, name: str) -> Json:
    uid = str(uuid.uuid5(uuid.NAMESPACE_OID, name))
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": True}
    document["metadata"]["ownerReferences"] = [owner]
    document["metadata"]["labels"]["app"] = name
    return document


def documents(node: Node, daemons: int, rng: random.Random) -> Iterator[Json]:
    size = {
        "cpu": f"{node.cpu}m",
        "memory": f"{node.memory}Mi",
        "pods": str(MAX_PODS),
        "nvidia.com/gpu": str(node.gpus),
    }
    labels = {"kubernetes.io/hostname": node.name, POOL_LABEL: node.pool}
    yield {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": node.name,
            "uid": new_uid(rng),
            "creationTimestamp": CREATED,
            "labels": labels,
        },
        "spec": {},
        "status": {
            "capacity": size,
            "allocatable": size,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }
    for name in (f"agent{index}" for index in range(daemons)):
        yield owned_by(pod(node, "kube-system", f"{name}-{node.name}", {}, rng), "DaemonSet", name)

    groups: dict[int, str] = {}
    for index, (shape, devices) in enumerate(node.pods):
        requests = {"cpu": f"{shape.cpu}m", "memory": f"{shape.memory}Mi"}
        if shape.gpus and not shape.shared:
            requests["nvidia.com/gpu"] = str(shape.gpus)
        app = f"{node.pool}-c{shape.cpu}-m{shape.memory}-g{shape.gpus * shape.milli}"
        name = f"{app}-{node.name.removeprefix('openb-node-')}-{index}"
        document = owned_by(pod(node, "workloads", name, requests, rng), "ReplicaSet", app)
        document["spec"]["nodeSelector"] = {POOL_LABEL: node.pool}
        document["spec"]["schedulerName"] = "kai-scheduler"
        if shape.shared:
            group = groups.setdefault(devices[0], new_uid(rng))
            document["metadata"]["annotations"]["gpu-fraction"] = str(shape.milli / 1000)
            document["metadata"]["labels"]["runai-gpu-group"] = group
        yield document

    for device, group in groups.items():
        name = f"gpu-reservation-{node.name}-{device}"
        holder = pod(node, "kai-resource-reservation", name, {"nvidia.com/gpu": "1"}, rng)
        holder["metadata"]["labels"] = {"app": "kai-resource-reservation", "runai-gpu-group": group}
        yield holder


def policy(pool: str, strategy: str, options: dict[str, str]) -> str:
    # The trace knows nothing of probes or replicas, so no pod could move without this consent.
    chosen = {"strategy": strategy, "max_nodes": "100%", "downtime": "allow"} | options
    annotations = {f"fleetpack.dev/{key.replace('_', '-')}": text for key, text in chosen.items()}
    return f"""\
apiVersion: rightsizing.kubex.ai/v1alpha1
kind: GpuConsolidationPolicy
metadata:
  name: pool-{pool}
  annotations: {json.dumps(annotations)}
spec:
  experimental:
    gpuKaiContract: v1alpha1-2026-07
  nodeSelector:
    matchLabels:
      {POOL_LABEL}: {pool}
  utilizationThresholdPercent: 75
  requeueAfter: 1m
"""


def populate(nodes: list[Node], shapes: list[Shape], recipe: Recipe, rng: random.Random) -> Json:
    """Fill the nodes, let some pods leave, and return the snapshot."""
    fill(nodes, shapes, recipe.placement, rng)
    for node in nodes:
        node.pods = [placed for placed in node.pods if rng.random() < recipe.stay]
    items = [document for node in nodes for document in documents(node, recipe.daemons, rng)]
    return {"apiVersion": "v1", "kind": "List", "items": items}


def make_fleet(trace: Path, recipe: Recipe) -> Json:
    rng = random.Random(recipe.seed)
    return populate(read_nodes(trace, recipe, rng), read_shapes(trace, recipe.pods), recipe, rng)


def write_policies(folder: Path, snapshot: Json, strategy: str, **options: str) -> Path:
    nodes = (item for item in snapshot["items"] if item["kind"] == "Node")
    pools = sorted({node["metadata"]["labels"][POOL_LABEL] for node in nodes})
    folder.mkdir(parents=True, exist_ok=True)
    policies = (policy(pool, strategy, options) for pool in pools)
    (folder / "policies.yaml").write_text("---\n".join(policies))
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("trace", type=trace_folder)
    parser.add_argument("out", type=Path)
    parser.add_argument("--pods", help="which pod list, such as default or gpushare60")
    parser.add_argument("--placement", choices=("spread", "pack"))
    parser.add_argument("--stay", type=float, help="share of pods that stay")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--scale", type=int, help="copies of the 1,213 nodes")
    parser.add_argument("--pools", nargs="*", help="GPU models, such as g2 t4")
    parser.add_argument("--nodes", type=int, help="a random sample of this many nodes")
    parser.add_argument("--daemons", type=int, help="DaemonSet pods on each node")
    parser.add_argument("--strategy", default="optimal")
    options = vars(parser.parse_args())
    trace, out, strategy = (options.pop(name) for name in ("trace", "out", "strategy"))
    snapshot = make_fleet(trace, Recipe(**options))
    write_policies(out / "manifests", snapshot, strategy)
    (out / "snapshot.json").write_text(json.dumps(snapshot))
    print(f"{len(snapshot['items']):,} nodes and pods")


if __name__ == "__main__":
    main()
