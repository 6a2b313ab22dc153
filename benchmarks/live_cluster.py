"""make_cluster's cluster on the sandbox, reconciled until it rests.

    python -m benchmarks.live_cluster --seeds 1 2 3

The sandbox has no HAMi, so that pool gets no policy.
"""

import argparse
import tempfile
from collections.abc import Mapping
from pathlib import Path

from benchmarks import catalogue, make_cluster
from benchmarks.measure import print_header, print_row
from benchmarks.soak import Operator
from fleetpack.sandbox.cluster import Sandbox
from fleetpack.sandbox.kubelet import is_ready

OPTIONS = {
    "max-nodes": "100%",
    "cooldown": "0s",
    "whole-gpu-nodes": "true",
    "sharing": "all",
    "disposable-volumes": "*",
    "downtime": "allow",
    "min-ready": "1s",
}
LIVE_POOLS = [name for name in catalogue.MIX if catalogue.POOLS[name].sharing != "hami"]


def policies(options: Mapping[str, str]) -> list[dict]:
    documents = [make_cluster.policy(pool, options) for pool in LIVE_POOLS]
    return [each | {"spec": each["spec"] | {"requeueAfter": "1s"}} for each in documents]


def workload_pods(sandbox: Sandbox) -> list[dict]:
    def is_workload(pod: dict) -> bool:
        owners = {owner["kind"] for owner in pod["metadata"].get("ownerReferences", ())}
        is_part_of_node = "DaemonSet" in owners or pod["status"]["phase"] == "Succeeded"
        return not is_part_of_node and pod["metadata"]["namespace"] != make_cluster.RESERVATIONS

    return list(filter(is_workload, sandbox.api.list("Pod")))


def gpu_nodes_in_use(sandbox: Sandbox) -> set[str]:
    """Return the nodes that run a GPU workload. Only those workloads have a node selector."""
    pods = (pod for pod in workload_pods(sandbox) if "nodeSelector" in pod["spec"])
    return {pod["spec"].get("nodeName") for pod in pods} - {None}


def adopt_revisions(sandbox: Sandbox) -> None:
    """Label each StatefulSet's pods with its revision, which only the controller can name."""
    api = sandbox.api

    def counted() -> list[list[dict]]:
        sets = api.list("StatefulSet")
        return [sets] if all("updateRevision" in each["status"] for each in sets) else []

    for owner in sandbox.wait_until(counted, "StatefulSets to get a revision")[0]:
        name, namespace = owner["metadata"]["name"], owner["metadata"]["namespace"]
        labels = {"controller-revision-hash": owner["status"]["updateRevision"]}
        for pod in sandbox.fleet.pods(name, namespace):
            api.patch("Pod", pod["metadata"]["name"], {"metadata": {"labels": labels}}, namespace)


def run_to_rest(
    sandbox: Sandbox, scratch: Path, seed: int, options: Mapping[str, str]
) -> list[int]:
    sandbox.restore(make_cluster.build(seed))
    adopt_revisions(sandbox)
    operator = Operator(sandbox, scratch, policies(options))
    planned = sum(len(pool["drains"]) + len(pool["later"]) for pool in operator.plan())
    in_use, replicas = gpu_nodes_in_use(sandbox), len(workload_pods(sandbox))

    passes, _ = operator.reconcile_to_rest()

    rows = operator.ledger()
    sums = (
        sum(int(row.get(column) or 0) for row in rows)
        for column in ("evictions_achieved", "surges", "services_down")
    )
    emptied = len(in_use) - len(gpu_nodes_in_use(sandbox))
    return [planned, emptied, *sums, replicas - sum(map(is_ready, workload_pods(sandbox))), passes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--option", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    options = OPTIONS | dict(option.partition("=")[::2] for option in arguments.option)
    titles = ("Nodes planned", "Nodes emptied", "Evictions", "Surges", "Services down")
    print_header("Seed", *titles, "Pods not Ready", "Passes")
    with Sandbox() as sandbox:
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as scratch:
                print_row(seed, *run_to_rest(sandbox, Path(scratch), seed, options))
            sandbox.reset()


if __name__ == "__main__":
    main()
