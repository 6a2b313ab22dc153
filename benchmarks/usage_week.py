"""`scan --prometheus` on a week of 5,000 GPUs, in a real Prometheus with its default limits.

python -m benchmarks.usage_week [--step SECONDS]

Every card has a pod of a Deployment that was rolled out in the middle of the week. Fails if our
side takes a minute of CPU or 1 GiB, or if any verdict is not the one that the series were made for.
"""

import argparse
import json
import math
import re
import tempfile
from collections import Counter
from pathlib import Path

import httpx

from benchmarks import measure
from tests.support.objects import node, pod
from tests.support.prometheus import dcgm, fill, running_prometheus

NODES, CARDS, REPLICAS = 625, 8, 4
HOURS = 7 * 24
A100 = {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-80GB", "nvidia.com/gpu.memory": "81920"}
REVISIONS = {"5c4b6d7f8": (HOURS / 2, HOURS + 1), "7d9f8b6c5d": (0, HOURS / 2)}  # in hours ago
# The highest activity and memory of each kind of workload, with the verdict that it must get.
KINDS = [(0, 20_000, "idle"), (20, 8000, "oversized"), (45, 20_000, "oversized")]
KINDS += [(95, 60_000, "fits")] * 2


def wave(peak: float, newest: float, oldest: float):
    """Return a series that changes with every sample, and exists only between those hours."""
    return lambda ago: round(peak * abs(math.sin(7 * ago))) if newest <= ago < oldest else None


def make_cluster() -> tuple[list[dict], list[tuple], Counter]:
    items = [node(f"n{n}", CARDS, pool=f"p{n % 5}", labels=A100) for n in range(NODES)]
    waves = {
        (kind, revision): (wave(kind[0], *span), wave(kind[1], *span))
        for kind in KINDS
        for revision, span in REVISIONS.items()
    }
    series, verdicts = [], Counter()
    for card in range(NODES * CARDS):
        number, home = card // REPLICAS, f"n{card // CARDS}"
        name, namespace, kind = f"model-{number}", f"team-{number % 40}", KINDS[number % 7 % 5]
        for revision in REVISIONS:
            pod_name = f"{name}-{revision}-{card:05}"
            series += dcgm(pod_name, *waves[kind, revision], str(card), namespace, Hostname=home)
        labels, owner = {"pod-template-hash": revision}, f"{name}-{revision}"
        items.append(
            pod(pod_name, home, gpus=1, workload=owner, namespace=namespace, labels=labels)
        )
        if card % REPLICAS == 0:
            template = {"spec": items[-1]["spec"] | {"nodeName": ""}}
            items.append(
                {
                    "apiVersion": "apps/v1",
                    "kind": "Deployment",
                    "metadata": {"name": name, "namespace": namespace},
                    "spec": {"replicas": REPLICAS, "template": template},
                }
            )
            verdicts[kind[2]] += 1
    return items, series, verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--step", type=int, default=60, help="seconds between two samples")
    step = parser.parse_args().step
    items, series, verdicts = make_cluster()
    with tempfile.TemporaryDirectory() as scratch, running_prometheus(Path(scratch)) as url:
        dump = Path(scratch, "dump.json")
        dump.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        fill(url, series, HOURS, step)
        command = ("scan", "--snapshot", dump, "-o", "json")
        plain = measure.fleetpack(*command)
        served = server_seconds(url)
        with_usage = measure.fleetpack(*command, "--prometheus", url)
        served = server_seconds(url) - served

    found = json.loads(with_usage.stdout)
    print(f"{NODES * CARDS:,} GPUs, {2 * NODES * CARDS * HOURS * 3600 // step:,} samples")
    measure.print_header("Command", "Time", "Our CPU", "Our peak memory", "Prometheus's CPU")
    for title, run, server in (("scan", plain, 0), ("scan --prometheus", with_usage, served)):
        times = (f"{seconds:.1f} s" for seconds in (run.wall, run.cpu))
        measure.print_row(f"`{title}`", *times, f"{run.peak_mib:.0f} MiB", f"{server:.0f} s")
    resizing = found["usageSummary"]["resizing"]
    print(f"Resizing {len(resizing['workloads'])} workloads frees {resizing['nodes']} more nodes.")
    if (judged := Counter(row["verdict"] for row in found["usage"])) != verdicts:
        raise SystemExit(f"wrong verdicts: {judged}; {found['usageSummary']['warnings']}")
    if with_usage.cpu > 60 or with_usage.peak_mib > 1024:
        raise SystemExit("over a minute, or over 1 GiB")


def server_seconds(url: str) -> float:
    metrics = httpx.get(f"{url}/metrics", trust_env=False, timeout=120).text
    return float(re.search(r"^process_cpu_seconds_total (\S+)", metrics, re.MULTILINE)[1])


if __name__ == "__main__":
    main()
