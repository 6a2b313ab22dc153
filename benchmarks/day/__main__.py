"""Plays a day in a living cluster, and prints what each way of consolidating pays and disturbs.

    python -m benchmarks.day empty fleetpack --seeds 1 2 3
    python -m benchmarks.day karpenter fleetpack --karpenter FOLDER
    python -m benchmarks.day fleetpack,cooldown=5m,threshold=90 fleetpack,without=deletion-costs

An arm may be followed by a policy's options, and by levers to do without.
"""

import argparse
import dataclasses
import itertools
import json
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.day.demand import Day
from benchmarks.day.job import BUILT_IN_LEVERS
from benchmarks.day.play import Arm, Result, Setting, play
from benchmarks.measure import print_header, print_row
from fleetpack.sandbox.cluster import Sandbox

ARMS = {
    "empty": Arm(),
    "karpenter": Arm(karpenter_policy="WhenEmptyOrUnderutilized"),
    "karpenter-safe": Arm(karpenter_policy="WhenEmptyOrUnderutilized", keep_only_replicas=True),
    "karpenter-balanced": Arm(karpenter_policy="Balanced"),
    "fleetpack": Arm(options={"replace-nodes": "true"}),
}


def parse_arm(text: str) -> Arm:
    name, *changes = text.split(",")
    if name not in ARMS or (changes and name != "fleetpack"):
        raise SystemExit(f"{text}: the arms are {', '.join(ARMS)}, and only the last has options")
    arm = ARMS[name]
    for key, _, value in (change.partition("=") for change in changes):
        if key != "without":
            arm = dataclasses.replace(arm, options={**arm.options, key: value})
        elif value in BUILT_IN_LEVERS:
            arm = dataclasses.replace(arm, without=(*arm.without, value))
        else:
            raise SystemExit(f"{text}: the levers are {', '.join(BUILT_IN_LEVERS)}")
    return arm


def play_on_new_sandbox(setting: Setting, arm: str, folder: Path) -> Result:
    folder = folder / f"{arm}-seed-{setting.day.seed}"
    folder.mkdir(parents=True)
    with Sandbox() as sandbox:
        result = play(sandbox, setting, parse_arm(arm), folder)
    (folder / "result.json").write_text(json.dumps(dataclasses.asdict(result)))
    return result


def print_result(arm: str, seed: int, result: Result) -> None:
    figures = result.figures
    paid, requested = figures.gpu_hours_paid, figures.gpu_hours_requested
    claimed = f"{result.savings['realisedGpuHours']:.1f}" if result.savings else ""
    hours = (f"{paid:.1f}", f"{requested:.1f}", f"{paid / requested - 1:.1%}")
    waits = (round(figures.seconds_down), round(figures.seconds_pending))
    load = f"{result.load:.1f}"
    print_row(arm, seed, *hours, figures.evictions, *waits, figures.nodes_started, claimed, load)


def parse_options() -> argparse.Namespace:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("arms", nargs="+", metavar="ARM", help=", ".join(ARMS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--fractions", action="store_true", help="pods ask KAI for shares")
    parser.add_argument("--seconds", type=float, default=Day.seconds, help="on the clock")
    parser.add_argument("--services", type=int, default=Day.services, help="those that scale")
    parser.add_argument("--speed", type=float, default=Setting.speed, help="of the clock")
    parser.add_argument("--at-once", type=int, default=2, help="days to play side by side")
    parser.add_argument("--out", type=path, help="keep the logs and records here")
    real = parser.add_mutually_exclusive_group()
    real.add_argument("--karpenter", type=path, metavar="FOLDER", help="has karpenter and crds/")
    real.add_argument("--cluster-autoscaler", type=path, metavar="PROGRAM")
    options = parser.parse_args()
    arms = [parse_arm(arm) for arm in options.arms]
    if not options.karpenter and any(arm.karpenter_policy for arm in arms):
        parser.error("Karpenter's own policies need --karpenter")
    if options.fractions and (options.karpenter or options.cluster_autoscaler):
        parser.error("only the stand-in autoscaler reads KAI's fractions")
    return options


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(options.at_once) as pool:
        days = []
        for seed, arm in itertools.product(options.seeds, options.arms):
            day = Day(seed, options.seconds, options.services, options.fractions)
            setting = Setting(day, options.speed, options.karpenter, options.cluster_autoscaler)
            folder = options.out or Path(scratch)
            days.append((arm, seed, pool.submit(play_on_new_sandbox, setting, arm, folder)))
        hours = ("GPU-hours paid", "Requested", "Paid over requested")
        harm = ("Evictions", "Seconds down", "Seconds Pending")
        print_header("Arm", "Seed", *hours, *harm, "Nodes started", "`savings`", "Load")
        for arm, seed, playing in days:
            print_result(arm, seed, playing.result())


if __name__ == "__main__":
    main()
