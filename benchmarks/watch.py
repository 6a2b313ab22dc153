"""Whether `reconcile --watch` grows: memory, threads, open files and the clone. Linux only.

python -m benchmarks.watch
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from fleetpack.sandbox.cluster import Sandbox
from tests.support.objects import evicting_policy, gpu_node
from tests.support.repos import GitRepo

NODES = 20
PASSES_A_COMMIT = 5
PASSES_A_DRAIN = 50
ROWS = 5
MOST_GROWTH = 0.05  # of the memory, after the first fifth of the passes


class Sample(NamedTuple):
    mebibytes: float
    threads: int
    files: int
    clone_kibibytes: float


def sample(pid: int, cache: Path) -> Sample:
    status = Path(f"/proc/{pid}/status").read_text()
    memory, threads = (int(re.search(rf"{f}:\s+(\d+)", status)[1]) for f in ("VmRSS", "Threads"))
    # du, since Git's files come and go while they are counted.
    clone = subprocess.run(["du", "-sk", cache], capture_output=True, text=True).stdout
    files = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return Sample(memory / 1024, threads, files, int(clone.partition("\t")[0] or 0))


def total(metrics: Path, series: str) -> int:
    text = metrics.read_text() if metrics.exists() else ""
    return round(sum(map(float, re.findall(rf"^fleetpack_{series}\S* (\S+)$", text, re.MULTILINE))))


def build_fleet(sandbox: Sandbox) -> None:
    for number in range(NODES):
        sandbox.fleet.add_node(f"gpu-{number}", gpus=8, pool="a")
        sandbox.fleet.add_pod(f"train-{number}", f"gpu-{number}", gpus=7)


def commit(repo: GitRepo, number: int) -> None:
    """New prices, so that objects are applied and a report is published."""
    nodes = [gpu_node(f"gpu-{index}", costPerHour=f"{number + 1}.00") for index in range(NODES)]
    repo.commit({"nodes.yaml": nodes, "policy.yaml": evicting_policy(requeueAfter="1s")})


def add_node_to_drain(sandbox: Sandbox, number: int) -> None:
    """It joins the pool only once its pod is settled."""
    name = f"stray-{number}"
    sandbox.fleet.add_node(name, gpus=2)
    sandbox.fleet.add_deployment(name, [name], fraction="0.2")
    sandbox.api.patch("Node", name, {"metadata": {"labels": {"kubex.ai/gpu-pool": "a"}}})


def drive(sandbox: Sandbox, repo: GitRepo, folder: Path, passes: int) -> list[list[Sample]]:
    """The samples of each fifth of the passes."""
    metrics, cache = folder / "metrics.prom", folder / "cache"
    command = [sys.executable, "-m", "fleetpack"]
    cluster = ["--kubeconfig", sandbox.kubeconfig]
    subprocess.run([*command, "install", "--crds-only", *cluster], check=True, capture_output=True)
    command += ["reconcile", "--repo", repo.url, *cluster, "--watch", "--cache-dir", cache]
    command += ["--resync-interval=0.1s", "--poll-interval=0.5s", "--metrics-file", metrics]
    samples: list[list[Sample]] = [[] for _ in range(ROWS)]
    commits = drains = 0
    with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            while (done := total(metrics, "passes_total")) < passes:
                if process.poll() is not None or total(metrics, 'passes_total{result="failed"'):
                    raise SystemExit(f"a pass failed:\n{(folder / 'log').read_text()[-2000:]}")
                if done:
                    samples[done * ROWS // passes].append(sample(process.pid, cache))
                if done // PASSES_A_COMMIT > commits:
                    commit(repo, commits := commits + 1)
                if done // PASSES_A_DRAIN >= drains:
                    add_node_to_drain(sandbox, drains := drains + 1)
                time.sleep(0.2)
        finally:
            process.terminate()
    emptied = total(metrics, 'drains_total{policy="pool-a",result="drained"')
    print(f"{passes} passes, {commits} commits, {len(repo.subjects())} reports, {emptied} drains\n")
    if not emptied:
        raise SystemExit("no node was drained, so no watch was measured")
    if "Connection pool is full" in (folder / "log").read_text():
        raise SystemExit("the log says that the connection pool is full")
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passes", type=int, default=500)
    passes = parser.parse_args().passes
    with tempfile.TemporaryDirectory() as scratch, Sandbox() as sandbox:
        build_fleet(sandbox)
        repo = GitRepo(Path(scratch))
        commit(repo, 0)
        samples = drive(sandbox, repo, Path(scratch), passes)

    print("| Passes | Peak memory | Threads | Open files | Largest clone |")
    print("|---:|---:|---:|---:|---:|")
    peaks = []
    for row, taken in enumerate(samples):
        least, most = (Sample(*map(pick, zip(*taken, strict=True))) for pick in (min, max))
        peaks.append(most.mebibytes)
        print(
            f"| {row * passes // ROWS + 1} to {(row + 1) * passes // ROWS} "
            f"| {most.mebibytes:.1f} MiB | {least.threads} to {most.threads} "
            f"| {least.files} to {most.files} | {most.clone_kibibytes / 1024:.1f} MiB |"
        )
    if peaks[-1] > peaks[0] * (1 + MOST_GROWTH):
        raise SystemExit(f"memory grew from {peaks[0]:.1f} to {peaks[-1]:.1f} MiB")


if __name__ == "__main__":
    main()
