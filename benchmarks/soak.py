"""How much of a plan survives the schedulers: a fleet on the sandbox, reconciled until it rests.

    python -m benchmarks.soak TRACE --runs kai kube --seeds 1 2 3

With FLEETPACK_KAI_ASSETS, `kai` is real KAI. SOAK_LOG names a file for what fleetpack prints.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from benchmarks.make_fleet import Recipe, make_fleet, trace_folder
from benchmarks.measure import print_header, print_row
from fleetpack.sandbox.cluster import Sandbox
from fleetpack.sandbox.control_plane import MOST_ALLOCATED_SCHEDULER
from fleetpack.sandbox.kubelet import READY_DELAY, is_ready
from tests.support.objects import POOL_LABEL, policy
from tests.support.repos import GitRepo

MOST_PASSES = 40
GPU = "nvidia.com/gpu"
KAI = "kai-scheduler"
# The soak measures where evicted pods land, so it does not surge, or wait for `min-ready`.
EVICTING = {"downtime": "allow", "surge": "never", "min-ready": "0s"}
OPTIONS = EVICTING | {"max-nodes": "100%", "cooldown": "0s", "whole-gpu-nodes": "true"}


class Run(NamedTuple):
    title: str
    scheduler: str
    options: Mapping[str, str] = {}
    counts_cpu_pods: bool = False
    """Whether a node is in use as long as it has a workload pod, with a GPU or without."""


CLOSING = {"close-empty-nodes": "true"}
RUNS = {
    "kai": Run("KAI", KAI),
    "kube": Run("kube-scheduler", "default-scheduler"),
    "kube-closing": Run("kube-scheduler, `close-empty-nodes`", "default-scheduler", CLOSING),
    # As cluster-autoscaler and the descheduler were measured.
    "peers": Run(
        "kube-scheduler, most-allocated, `idle-gpu-nodes`",
        MOST_ALLOCATED_SCHEDULER,
        CLOSING | {"kube-scheduler-scoring": "most-allocated", "idle-gpu-nodes": "true"},
        counts_cpu_pods=True,
    ),
}
COLUMNS = ("Scheduler", "Seed", "GPUs planned", "GPUs freed", "Evictions", "Landed as predicted")
COLUMNS += ("Moved again", "Vetoed", "Released", "Passes", "Seconds")


class Operator:
    """Runs fleetpack on the sandbox, from a repository of its own."""

    def __init__(self, sandbox: Sandbox, scratch: Path, policies: list[dict]) -> None:
        self._sandbox, self._scratch = sandbox, scratch
        self._repo = GitRepo(scratch)
        self._repo.commit({"policies.yaml": policies})
        self._run("install", "--crds-only")

    def plan(self) -> list[dict]:
        return json.loads(self._run("plan", str(self._repo.work), "-o", "json"))["consolidations"]

    def ledger(self) -> list[dict]:
        return self._repo.ledger_rows()

    def reconcile_to_rest(self) -> tuple[int, float]:
        """Run passes until the ledger stays the same. Returns how many changed it, and the time."""
        rows: list[dict] = []
        began = ended = time.monotonic()
        for passes in range(MOST_PASSES):
            self._run("reconcile", "--repo", self._repo.url, "--drain-timeout=90s")
            before, rows = rows, self.ledger()
            if rows == before and all(row["result"] != "in-progress" for row in rows):
                self._show_setbacks(rows)
                return passes, ended - began
            ended = time.monotonic()
            time.sleep(1)  # requeueAfter
        raise SystemExit(f"the fleet is not at rest after {MOST_PASSES} passes")

    def _show_setbacks(self, rows: list[dict]) -> None:
        for row in rows:
            if row["result"] != "drained":
                print(f"{row['node']}: {row['result']} ({row['reason']})", file=sys.stderr)

    def _run(self, *arguments: str) -> str:
        kubeconfig = f"--kubeconfig={self._sandbox.kubeconfig}"
        command = [sys.executable, "-m", "fleetpack", *arguments, kubeconfig]
        environment = os.environ | {"XDG_CACHE_HOME": str(self._scratch / "cache")}
        result = subprocess.run(command, capture_output=True, text=True, env=environment)
        if log := os.environ.get("SOAK_LOG"):
            with Path(log).open("a") as file:
                file.write(result.stderr + result.stdout)
        if result.returncode:
            raise SystemExit(f"fleetpack {arguments[0]} failed:\n{result.stderr[-3000:]}")
        return result.stdout


def shares_a_card(item: dict) -> bool:
    """Return whether the item is a pod on a shared card, or KAI's reservation of one."""
    return "runai-gpu-group" in item["metadata"].get("labels", ())


def without_shares(items: list[dict], scheduler: str) -> list[dict]:
    return [
        item | {"spec": item["spec"] | {"schedulerName": scheduler}}
        if item["kind"] == "Pod"
        else item
        for item in items
        if not shares_a_card(item)
    ]


def policies(items: list[dict], options: Mapping[str, str]) -> list[dict]:
    pools = {item["metadata"]["labels"][POOL_LABEL] for item in items if item["kind"] == "Node"}
    return [policy(f"pool-{p}", pool=p, options=options, requeueAfter="1s") for p in sorted(pools)]


def workload_pods(sandbox: Sandbox) -> list[dict]:
    return [
        pod
        for pod in sandbox.api.list("Pod")
        if any(o["kind"] == "ReplicaSet" for o in pod["metadata"].get("ownerReferences", ()))
    ]


def gpus_in_use(sandbox: Sandbox, run: Run) -> int:
    """Count the GPUs of the nodes that workloads use, from the cluster and not from the report."""
    used = {
        pod["spec"].get("nodeName")
        for pod in workload_pods(sandbox)
        if run.counts_cpu_pods
        or shares_a_card(pod)
        or GPU in pod["spec"]["containers"][0]["resources"].get("limits", ())
    }
    nodes = (node for node in sandbox.api.list("Node") if node["metadata"]["name"] in used)
    return sum(int(node["status"]["allocatable"][GPU]) for node in nodes)


def soak(
    sandbox: Sandbox, scratch: Path, items: list[dict], run: Run, start_seconds: float
) -> list[str | int]:
    items = items if run.scheduler == KAI else without_shares(items, run.scheduler)
    sandbox.load({"items": items})
    sandbox.kubelet.treat_new_pods({READY_DELAY: str(start_seconds)})
    operator = Operator(sandbox, scratch, policies(items, OPTIONS | dict(run.options)))
    planned = sum(pool["gpusFreed"] for pool in operator.plan())
    originals = {pod["metadata"]["uid"] for pod in workload_pods(sandbox)}
    in_use = gpus_in_use(sandbox, run)

    passes, seconds = operator.reconcile_to_rest()

    pods, rows = workload_pods(sandbox), operator.ledger()
    freed = in_use - gpus_in_use(sandbox, run)
    if missing := len(originals) - sum(map(is_ready, pods)):
        raise SystemExit(f"{missing} pods are Pending, unready or missing")
    evictions = sum(int(row["evictions_achieved"]) for row in rows)
    predicted = sum(int(row["landings_as_predicted"]) for row in rows)
    moved_once = len(originals - {pod["metadata"]["uid"] for pod in pods})
    return [
        planned,
        f"{freed} ({freed / planned:.0%})" if planned else freed,
        evictions,
        f"{predicted} ({predicted / evictions:.0%})" if evictions else "",
        evictions - moved_once,
        *(sum(row["result"] == result for row in rows) for result in ("vetoed", "released")),
        passes,
        round(seconds),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=trace_folder)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=["kai", "kube", "kube-closing"])
    parser.add_argument("--nodes", type=int, default=100)
    parser.add_argument("--seeds", "--seed", type=int, nargs="+", default=[1])
    parser.add_argument("--option", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--start-seconds", type=float, default=0, help="until a new pod is Ready")
    arguments = parser.parse_args()
    options = dict(option.partition("=")[::2] for option in arguments.option)
    print_header(*COLUMNS)
    with Sandbox() as sandbox:
        for name in arguments.runs:
            run = RUNS[name]._replace(options={**RUNS[name].options, **options})
            kai = "Real KAI" if sandbox.kai.is_real else "KAI stand-in"
            title = ", ".join([kai if name == "kai" else run.title, *arguments.option])
            for seed in arguments.seeds:
                fleet = make_fleet(arguments.trace, Recipe(nodes=arguments.nodes, seed=seed))
                with tempfile.TemporaryDirectory() as scratch:
                    row = soak(sandbox, Path(scratch), fleet["items"], run, arguments.start_seconds)
                print_row(title, seed, *row)
                sandbox.reset()


if __name__ == "__main__":
    main()
