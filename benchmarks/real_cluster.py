"""Count the nodes that plans empty on clusters from make_cluster, and the harm that they do.

python -m benchmarks.real_cluster [--seeds 10] [--first-seed 1]
"""

import argparse
import json
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from benchmarks import make_cluster, measure, sharing_referee
from benchmarks.catalogue import Json
from benchmarks.sharing_referee import key_of, owner_of

# The catalogue's only volumes on a node's disk that a new pod would not fill again.
DATA = {"ollama-data"}
HARMS = ("services_down", "data_lost", "gathered")


class Arm(NamedTuple):
    options: Mapping[str, str] | None  # None stands for `fleetpack scan`
    least_nodes: int = 0  # that seeds 1 to 10 must lose together
    harmless: bool = True


ARMS = {
    "No annotations": Arm({}),
    "Those of `scan`": Arm(None, least_nodes=78),
    "Every way of sharing, every volume disposable, and `downtime: allow`": Arm(
        {
            "whole-gpu-nodes": "true",
            "sharing": "all",
            "disposable-volumes": "*",
            "downtime": "allow",
        },
        least_nodes=120,
        harmless=False,
    ),
}


def plan_each(seeds: Iterable[int], options: Mapping[str, str] | None) -> Counter[str]:
    """Return the totals over those clusters. A plan that the referee faults ends the benchmark."""
    totals = Counter[str]()
    for seed in seeds:
        items = make_cluster.build(seed)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            make_cluster.write(folder, items, options or {})
            command = ("scan",) if options is None else ("plan", folder / "manifests")
            inputs = ("--snapshot", folder / "snapshot.json", "-o", "json")
            plan = json.loads(measure.fleetpack(*command, *inputs).stdout)
        score = sharing_referee.score(items, plan)._asdict()
        if faults := score.pop("faults"):
            raise SystemExit(f"seed {seed}: {faults[:20]}")
        totals.update(score | harms(items, plan))
    return totals


def harms(items: list[Json], plan: Json) -> dict[str, int]:
    """Count the moved pods that lose data, and the workloads that end on one node of several."""
    drains = [d for pool in plan["consolidations"] for d in (*pool["drains"], *pool["later"])]
    targets = {move["pod"]: move["to"] for drain in drains for move in drain["moves"]}
    before, after, lost = defaultdict(set), defaultdict(set), 0
    for pod in items:
        if pod["kind"] != "Pod" or not owner_of(pod)[0]:
            continue
        node = pod["spec"]["nodeName"]
        before[owner_of(pod)].add(node)
        after[owner_of(pod)].add(targets.get(key_of(pod), node))
        volumes = {volume["name"] for volume in pod["spec"].get("volumes", ())}
        lost += key_of(pod) in targets and bool(volumes & DATA)
    gathered = sum(len(nodes) > 1 == len(after[owner]) for owner, nodes in before.items())
    return {"data_lost": lost, "gathered": gathered}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=1)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    gains = ("Nodes emptied", "GPUs freed", "Moves")
    measure.print_header("Policies", *gains, "Services down", "Data lost", "Workloads gathered")
    misses = []
    for name, arm in ARMS.items():
        totals = plan_each(seeds, arm.options)
        measure.print_row(name, *totals.values())
        # Other seeds have other numbers of underused nodes.
        if seeds == range(1, 11) and totals["nodes"] < arm.least_nodes:
            misses.append(f"{name}: fewer than {arm.least_nodes} nodes")
        misses += (f"{name}: {harm}" for harm in HARMS if arm.harmless and totals[harm])
    if misses:
        raise SystemExit("\n".join(misses))


if __name__ == "__main__":
    main()
