"""How often pods outgrow the advice of `scan --prometheus`, on a production trace.

python -m benchmarks.usage_trace FOLDER

FOLDER holds pod_gpu_duty_cycle_anon.tar.gz and pod_gpu_memory_used_bytes_anon.tar.gz, from
Alibaba's cluster-trace-v2026-GenAI (Lin et al., "Understanding Diffusion Model Serving in
Production", SoCC 2025; github.com/alibaba/clusterdata).

The first half of the day goes into a real Prometheus, and each pod is judged as a workload with one
whole card. The second half tells whose memory then exceeds the advice. The trace doesn't give the
size of its cards, so they are taken to have 80 GiB. Fails if any pod exceeds the shipped margin.
"""

import argparse
import csv
import io
import tarfile
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.measure import print_header, print_row
from fleetpack.fleet.fleet import Fleet
from fleetpack.planning.usage.histories import find_histories
from fleetpack.planning.usage.judge import MEMORY_MARGIN, judge
from fleetpack.support.times import now
from fleetpack.usage.prometheus import Prometheus
from fleetpack.usage.reading import read_usage
from tests.support.objects import node, pod, snapshot
from tests.support.prometheus import HOUR, MIB, dcgm, fill, running_prometheus

CARD_MIB = 80 * 1024
STEP = 60
MARGINS = sorted({0, 0.1, 0.2, 0.3, 0.4, 0.5, MEMORY_MARGIN})

Samples = dict[str, list[tuple[float, float]]]  # times and values, by pod


def read(path: Path, scale: float = 1) -> Samples:
    samples = defaultdict(list)
    with tarfile.open(path) as archive:
        for row in csv.DictReader(io.TextIOWrapper(archive.extractfile(archive.next()))):
            point = float(row["timestamp_anon"]), float(row["value"]) * scale
            samples[row["container_ip"]].append(point)
    return samples


def until(middle: float, points: list[tuple[float, float]]):
    """Return the highest sample of each step before `middle`, as `fill` asks for it."""
    steps: dict[int, float] = {}
    for time, value in points:
        step = int((middle - time) // STEP)
        steps[step] = max(steps.get(step, 0), value)
    return lambda hours_ago: steps.get(round(hours_ago * HOUR / STEP))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    activity = read(folder / "pod_gpu_duty_cycle_anon.tar.gz")
    memory = read(folder / "pod_gpu_memory_used_bytes_anon.tar.gz", 1 / MIB)
    times = [time for points in memory.values() for time, _ in points]
    middle = (min(times) + max(times)) / 2
    hours = -int((min(times) - middle) // HOUR)
    later = {n: [mib for time, mib in points if time > middle] for n, points in memory.items()}
    names = sorted(name for name in activity if later.get(name))

    end = now()
    series = [
        each
        for name in names
        for each in dcgm(name, until(middle, activity[name]), until(middle, memory[name]))
    ]
    with tempfile.TemporaryDirectory() as scratch, running_prometheus(Path(scratch)) as url:
        fill(url, series, hours, STEP, end.timestamp())
        measured = read_usage(Prometheus(url), hours, end)
    nodes = [node(name, labels={"nvidia.com/gpu.memory": str(CARD_MIB)}) for name in names]
    fleet = Fleet(snapshot(*nodes, *(pod(name, name, gpus=1) for name in names)))
    histories = find_histories(fleet, measured.cards)

    print(f"{len(names)} pods run in the second half. The advice is from the {hours} hours before.")
    print_header(
        "Margin",
        "Advised",
        "Outgrew the advice",
        "Memory saved",
        "Of all judged",
        "Outgrew the margin",
    )
    for margin in MARGINS:
        verdicts = [judge(history, measured, (), margin) for history in histories]
        advised = {j.history.ref.name: j.size.share * CARD_MIB for j in verdicts if j.size}
        outgrew = sum(max(later[name]) > mib for name, mib in advised.items())
        saved = sum(CARD_MIB - mib for mib in advised.values())
        peaks = {j.history.ref.name: j.row.peak_memory_mib for j in verdicts}
        peaks = {name: peak for name, peak in peaks.items() if peak}
        # A fraction also holds the peak of activity, but HAMi's memory has only the margin.
        grew = sum(max(later[name]) > peak * (1 + margin) for name, peak in peaks.items())
        judged = len(peaks)
        rate = f"{outgrew} ({outgrew / len(advised):.0%})"
        share = f"{saved / (judged * CARD_MIB):.0%} of {judged} cards"
        print_row(f"{margin:.0%}", str(len(advised)), rate, f"{saved / 1024:,.0f} GiB", share, grew)
        if margin == MEMORY_MARGIN and (outgrew or grew):
            raise SystemExit("a pod outgrew the advice at the margin that fleetpack uses")
    idle = [j.history.ref.name for j in verdicts if j.row.verdict == "idle"]
    woke = [max(round(value) for time, value in activity[name] if time > middle) for name in idle]
    print(f"\nIdle in the first half: {len(idle)}. Their peaks in the second: {woke} percent.")


if __name__ == "__main__":
    main()
