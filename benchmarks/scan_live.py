"""Whether `scan` keeps its word: its policies, reconciled on make_cluster's cluster, and `savings`.

    python -m benchmarks.scan_live --seeds 1 2 3

The policies are committed as written, but that they wait less between drains. The sandbox has no
HAMi, so that pool is left out on both sides.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

import yaml

from benchmarks import catalogue, make_cluster, measure
from benchmarks.chaos.judge import Change
from benchmarks.chaos.trial import Record
from benchmarks.live_cluster import LIVE_POOLS, adopt_revisions, gpu_nodes_in_use, workload_pods
from benchmarks.soak import Operator
from fleetpack.sandbox.cluster import Sandbox
from fleetpack.sandbox.kubelet import is_ready

PRICES = ",".join(f"{p.instance_type}={p.price}" for p in catalogue.POOLS.values() if p.cards)


def impatient(path: Path) -> dict:
    policy = yaml.safe_load(path.read_text())
    policy["metadata"]["annotations"]["fleetpack.dev/cooldown"] = "0s"
    policy["spec"]["requeueAfter"] = "1s"
    return policy


def services_down(pods: Iterable[dict], changes: Iterable[Change]) -> int:
    """Count the apps that had a Ready pod, and at some moment had none."""

    def app(pod: dict) -> tuple[str, str]:
        return pod["metadata"]["namespace"], pod["metadata"].get("labels", {}).get("app", "")

    ready, down = defaultdict(set), set()
    for pod in filter(is_ready, pods):
        ready[app(pod)].add(pod["metadata"]["uid"])
    for change in sorted(changes, key=lambda change: change.revision):
        pod = change.item
        if change.kind == "Pod" and app(pod) in ready:
            leaving = change.deleted or "deletionTimestamp" in pod["metadata"]
            if is_ready(pod) and not leaving:
                ready[app(pod)].add(pod["metadata"]["uid"])
            else:
                ready[app(pod)].discard(pod["metadata"]["uid"])
            if not ready[app(pod)]:
                down.add(app(pod))
    return len(down)


def dollars_by_hand(nodes: list[dict], rows: list[dict], until: str) -> float:
    """Sum each removed node's list price, times the hours since the ledger saw the node go."""
    pools = {n["metadata"]["name"]: n["metadata"]["labels"]["karpenter.sh/nodepool"] for n in nodes}
    return sum(
        catalogue.POOLS[pools[row["node"]]].price
        * (datetime.fromisoformat(until) - datetime.fromisoformat(seen)).total_seconds()
        / 3600
        for row in rows
        if row["node_fate"] == "removed" and (seen := row["node_fate_seen"])
    )


def try_seed(sandbox: Sandbox, scratch: Path, seed: int) -> list[int | str]:
    sandbox.restore(make_cluster.build(seed))
    adopt_revisions(sandbox)
    options = ("--kubeconfig", sandbox.kubeconfig, "--cost-per-hour", PRICES, "-o", "json")
    scan = json.loads(measure.fleetpack("scan", *options, "--write", scratch / "written").stdout)
    pools = [pool for pool in scan["consolidations"] if pool["policy"] in LIVE_POOLS]
    promised = {drain["node"] for pool in pools for drain in pool["drains"] + pool["later"]}

    written = [impatient(scratch / "written" / f"{pool}-policy.yaml") for pool in LIVE_POOLS]
    operator = Operator(sandbox, scratch, written)
    record, pods, in_use = Record(sandbox.api), workload_pods(sandbox), gpu_nodes_in_use(sandbox)
    operator.reconcile_to_rest()
    emptied, nodes = in_use - gpu_nodes_in_use(sandbox), sandbox.api.list("Node")
    down = services_down(pods, record.close(sandbox))

    for node in emptied:  # as an autoscaler would
        sandbox.fleet.remove_node(node)
    operator.reconcile_to_rest()
    done = measure.fleetpack("savings", "--repo", scratch / "fleet.git", "-o", "json")
    savings = json.loads(done.stdout)
    by_hand = dollars_by_hand(nodes, operator.ledger(), savings["until"])
    counts = [len(promised), len(emptied), len(promised & emptied), down]
    return [*counts, savings["total"]["realisedMoney"], f"{by_hand:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    seeds = parser.parse_args().seeds
    titles = ("Nodes in the scan", "Nodes emptied", "The same nodes", "Services down")
    measure.print_header("Seed", *titles, "Dollars in `savings`", "Dollars by hand")
    with Sandbox() as sandbox:
        for seed in seeds:
            with tempfile.TemporaryDirectory() as scratch:
                measure.print_row(seed, *try_seed(sandbox, Path(scratch), seed))
            sandbox.reset()


if __name__ == "__main__":
    main()
