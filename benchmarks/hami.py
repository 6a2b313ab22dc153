"""How much of a plan survives real HAMi: a thinned-out pool on the sandbox, reconciled to rest.

    FLEETPACK_HAMI_SCHEDULER=PROGRAM python -m benchmarks.hami --runs binpack spread --seeds 1 2 3

HAMi itself places the workloads, and then most of them are deleted. It breaks ties between nodes
at random, so a seed fixes the workloads but not their nodes. The policy has the safe defaults, and
says nothing of HAMi's placement.
"""

import argparse
import random
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import print_header, print_row
from benchmarks.soak import Operator, workload_pods
from fleetpack.sandbox.cluster import Sandbox
from fleetpack.sandbox.hami import CORES, MEMORY, Hami
from fleetpack.sandbox.kubelet import is_ready
from tests.support.objects import policy

NODES, CARDS, CARD_MIB = 10, 4, 23034
FILLED, KEPT = 0.7, 0.35  # of the pool's memory, and then of the workloads
OPTIONS = {"sharing": "hami", "cooldown": "0s", "min-ready": "1s"}
PARALLEL = {"parallel": "5", "max-nodes": "50%"}
# The MiB that each namespace's quota has beyond what its pods use.
SPARE_QUOTA = {"roomy": CARD_MIB, "full": 0, "over": -1000}


class Run(NamedTuple):
    nodes: str = "binpack"
    options: Mapping[str, str] = {}
    has_quotas: bool = False


RUNS = {
    "binpack": Run(),
    "spread": Run("spread"),
    "parallel": Run(options=PARALLEL),
    "spread-parallel": Run("spread", PARALLEL),
    # Plain evictions are what can lose a replica, since a surge that is refused is only undone.
    "quota": Run(options=PARALLEL | {"downtime": "allow"}, has_quotas=True),
}
COLUMNS = ("Run", "Seed", "Nodes planned", "Nodes freed", "Moves", "Landed as predicted")
COLUMNS += ("Drains given up", "Replicas lost", "Passes")


def fill(sandbox: Sandbox, hami: Hami, rng: random.Random, namespaces: list[str]) -> dict[str, int]:
    """Add and thin out the workloads, and return the MiB that each namespace then uses."""
    for number in range(NODES):
        hami.add_node(f"node-{number}", cards=CARDS, mib=CARD_MIB, pool="a")
    added, total = [], 0
    while total < FILLED * NODES * CARDS * CARD_MIB:
        name, namespace = f"app-{len(added)}", rng.choice(namespaces)
        mib, replicas = rng.choice([2000, 4000, 6000, 8000, 11000]), rng.choice([1, 1, 2, 3])
        limits = {MEMORY: mib, CORES: rng.choice([0, 10, 20])}
        hami.add_deployment(name, limits, replicas=replicas, namespace=namespace)
        added.append((name, namespace, mib * replicas, replicas))
        total += mib * replicas
    rng.shuffle(added)
    kept = added[: round(KEPT * len(added))]
    for name, namespace, _, _ in added[len(kept) :]:
        sandbox.api.delete("Deployment", name, namespace)
    pods = sum(replicas for *_, replicas in kept)
    sandbox.wait_until(lambda: len(sandbox.api.list("Pod")) == pods, "the deleted pods to go")
    return {name: sum(mib for _, own, mib, _ in kept if own == name) for name in namespaces}


def nodes_in_use(sandbox: Sandbox) -> int:
    return len({pod["spec"].get("nodeName") for pod in workload_pods(sandbox)} - {None})


def measure(sandbox: Sandbox, hami: Hami, scratch: Path, run: Run, seed: int) -> list[str | int]:
    namespaces = [*["roomy"] * 6, *["full"] * 3, "over"] if run.has_quotas else ["default"]
    used = fill(sandbox, hami, random.Random(seed), namespaces)
    for name, spare in SPARE_QUOTA.items() if run.has_quotas else ():
        hard = {f"limits.{MEMORY}": max(used[name] + spare, 0)}
        metadata = {"name": "gpu", "namespace": name}
        sandbox.fleet.add_namespace(name)
        sandbox.api.create({"kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}})
    options = OPTIONS | dict(run.options)
    operator = Operator(sandbox, scratch, [policy(options=options, requeueAfter="1s")])
    (pool,) = operator.plan()
    in_use, replicas = nodes_in_use(sandbox), len(workload_pods(sandbox))

    passes, _ = operator.reconcile_to_rest()

    rows = operator.ledger()
    return [
        len(pool["drains"]) + len(pool["later"]),
        in_use - nodes_in_use(sandbox),
        sum(int(row["evictions_achieved"]) for row in rows),
        sum(int(row["landings_as_predicted"]) for row in rows),
        sum(row["result"] != "drained" for row in rows),
        replicas - sum(map(is_ready, workload_pods(sandbox))),
        passes,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    arguments = parser.parse_args()
    print_header(*COLUMNS)
    with Sandbox() as sandbox:
        for name in arguments.runs:
            for seed in arguments.seeds:
                with (
                    sandbox.hami(nodes=RUNS[name].nodes) as hami,
                    tempfile.TemporaryDirectory() as scratch,
                ):
                    print_row(name, seed, *measure(sandbox, hami, Path(scratch), RUNS[name], seed))
                sandbox.reset()


if __name__ == "__main__":
    main()
