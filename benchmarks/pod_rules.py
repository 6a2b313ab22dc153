"""What `optimal` gains where replicas are spread over zones, avoid each other and have budgets.

python -m benchmarks.pod_rules TRACE
"""

import argparse
import json
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from benchmarks import measure, packing, referee
from benchmarks.make_fleet import (
    POOL_LABEL,
    Json,
    Recipe,
    make_fleet,
    owned_by,
    trace_folder,
    write_policies,
)

ZONE = "topology.kubernetes.io/zone"
ZONES = ("a", "b", "c")
REPLICAS_IN_A_ZONE = 2
TRACE_NODES = 1213


def zoned_fleet(trace: Path, nodes: int, seed: int) -> Json:
    """Return one pool in three zones, with workloads of up to six replicas, two in a zone."""
    scale = -(-nodes // TRACE_NODES)
    snapshot = make_fleet(trace, Recipe(seed=seed, scale=scale, nodes=nodes // scale))
    zones, alike = {}, defaultdict(lambda: defaultdict(list))
    for item in snapshot["items"]:
        metadata = item["metadata"]
        if item["kind"] == "Node":
            zones[metadata["name"]] = ZONES[len(zones) % len(ZONES)]
            metadata["labels"] |= {POOL_LABEL: "all", ZONE: zones[metadata["name"]]}
        elif metadata["namespace"] == "workloads":
            item["spec"]["nodeSelector"] = {POOL_LABEL: "all"}
            size = metadata["labels"]["app"].partition("-")[2]
            alike[size][zones[item["spec"]["nodeName"]]].append(item)
    for size, by_zone in alike.items():
        for number, replicas in enumerate(workloads(by_zone)):
            for pod in replicas:
                owned_by(pod, "ReplicaSet", f"{size}-{number}")
    return snapshot


def workloads(by_zone: dict[str, list[Json]]) -> Iterator[list[Json]]:
    """Group the pods into workloads, each within a skew of 1 and with no two pods on one node."""
    rows = [[pod for pod in row if pod] for row in zip_longest(*by_zone.values())]
    half = len(rows) // REPLICAS_IN_A_ZONE
    for first, second in zip_longest(rows[:half], rows[half:], fillvalue=[]):
        nodes = {pod["spec"]["nodeName"] for pod in (*first, *second)}
        if len(first) == len(ZONES) and len(nodes) == len(first) + len(second):
            yield first + second
        else:
            yield from filter(None, (first, second))


def with_rules(snapshot: Json, *, apart: bool) -> Json:
    """Return a copy with zone spread for all pods. `apart` adds anti-affinity and a PDB."""
    snapshot, replicas = json.loads(json.dumps(snapshot)), Counter()
    for pod in workload_pods(snapshot):
        app = pod["metadata"]["labels"]["app"]
        replicas[app] += 1
        peers = {"labelSelector": {"matchLabels": {"app": app}}}
        spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
        pod["spec"]["topologySpreadConstraints"] = [spread | peers]
        if apart:
            term = {"topologyKey": "kubernetes.io/hostname", **peers}
            required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
            pod["spec"]["affinity"] = {"podAntiAffinity": required}
    if apart:
        snapshot["items"] += (budget(app, count) for app, count in replicas.items())
    return snapshot


def budget(app: str, replicas: int) -> Json:
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app, "namespace": "workloads"},
        "spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": app}}},
        "status": {
            "disruptionsAllowed": 1,
            "currentHealthy": replicas,
            "desiredHealthy": replicas - 1,
            "expectedPods": replicas,
        },
    }


def workload_pods(snapshot: Json) -> list[Json]:
    pods = (item for item in snapshot["items"] if item["kind"] == "Pod")
    return [pod for pod in pods if pod["metadata"]["namespace"] == "workloads"]


def broken_rules(snapshot: Json, drains: list[Json]) -> Iterator[str]:
    """Yield each rule that a move breaks, by a replay that uses no code of the product's."""
    nodes = (item["metadata"] for item in snapshot["items"] if item["kind"] == "Node")
    zones = {node["name"]: node["labels"][ZONE] for node in nodes}
    pods = {f"workloads/{pod['metadata']['name']}": pod for pod in workload_pods(snapshot)}
    places = defaultdict(dict)
    for key, pod in pods.items():
        places[pod["metadata"]["labels"]["app"]][key] = pod["spec"]["nodeName"]
    for move in (move for drain in drains for move in drain["moves"]):
        pod = pods[move["pod"]]
        peers = places[pod["metadata"]["labels"]["app"]]
        del peers[move["pod"]]
        counts = Counter(zones[node] for node in peers.values())
        skewed = counts[zones[move["to"]]] > min(counts[zone] for zone in ZONES)
        if skewed and "topologySpreadConstraints" in pod["spec"]:
            yield f"{move['pod']} breaks its spread"
        if move["to"] in peers.values() and "affinity" in pod["spec"]:
            yield f"{move['pod']} joins a fellow replica"
        peers[move["pod"]] = move["to"]


def plan_each(snapshot: Json) -> dict[str, packing.Result]:
    """Plan with each strategy. The whole plan counts, since a cooldown puts most of it off."""
    items = [item for item in snapshot["items"] if item["kind"] in ("Node", "Pod")]
    nodes, results = referee.read_fleet({"items": items}), {}
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "snapshot.json")
        file.write_text(json.dumps(snapshot))
        for strategy in packing.STRATEGIES:
            manifests = write_policies(Path(scratch, strategy), snapshot, strategy, max_nodes="1")
            usage = measure.fleetpack("plan", manifests, "--snapshot", file, "-o", "json")
            (plan,) = json.loads(usage.stdout)["consolidations"]
            drains = plan["drains"] + plan["later"]
            if faults := [*referee.faults(nodes, drains), *broken_rules(snapshot, drains)]:
                raise SystemExit(f"{strategy}: {faults[:20]}")
            freed = sum(nodes[drain["node"]].gpus for drain in drains)
            evictions = sum(len(drain["moves"]) for drain in drains)
            soon, bound = sum(drain["gpus"] for drain in plan["drains"]), plan["gpusFreedBound"]
            results[strategy] = packing.Result(freed, soon, bound, evictions, usage)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=trace_folder)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    plain = zoned_fleet(options.trace, options.nodes, options.seed)
    packing.print_header()
    for name, snapshot in (
        ("no rules", plain),
        ("zone spread", with_rules(plain, apart=False)),
        ("spread, anti-affinity and PDBs", with_rules(plain, apart=True)),
    ):
        results = plan_each(snapshot)
        packing.print_results(name, results)
        gain = results["optimal"].freed / results["first-fit"].freed - 1
        measure.print_row(f"**{name}: gain**", f"{gain:.1%}", *[""] * 6)


if __name__ == "__main__":
    main()
