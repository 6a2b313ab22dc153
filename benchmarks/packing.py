"""GPUs freed, evictions, time and memory of `fleetpack plan` on six production-trace fleets.

python -m benchmarks.packing TRACE
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchmarks import measure, referee
from benchmarks.make_fleet import Json, Recipe, make_fleet, trace_folder, write_policies

STRATEGIES = ("first-fit", "optimal")
FLEETS = {
    "default": Recipe(),
    "default, packed": Recipe(placement="pack"),
    "gpushare60": Recipe("gpushare60"),
    "gpushare100, packed": Recipe("gpushare100", "pack"),
    "cpu250": Recipe("cpu250"),
    "multigpu40, packed, 80% stay": Recipe("multigpu40", "pack", stay=0.8),
}


class Result(NamedTuple):
    freed: int
    soon: int  # of those, by the next pass
    bound: int
    evictions: int
    usage: measure.Measurement


def plan_each(snapshot: Json, runs: int, effort: float = 1.0) -> dict[str, Result]:
    """Plan with each strategy. A plan that the referee faults ends the benchmark."""
    nodes, results = referee.read_fleet(snapshot), {}
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "snapshot.json")
        file.write_text(json.dumps(snapshot))
        for strategy in STRATEGIES:
            manifests = write_policies(Path(scratch, strategy), snapshot, strategy)
            options = ("--snapshot", file, "--effort", str(effort), "-o", "json")
            usage = measure.fleetpack("plan", manifests, *options, runs=runs)
            plan = json.loads(usage.stdout)
            freed, evictions, faults = referee.score(nodes, plan)
            soon = sum(d["gpus"] for entry in plan["consolidations"] for d in entry["drains"])
            bound = sum(entry.get("gpusFreedBound") or 0 for entry in plan["consolidations"])
            if faults or freed > bound:
                raise SystemExit(f"{strategy} frees {freed} of at most {bound}: {faults[:20]}")
            results[strategy] = Result(freed, soon, bound, evictions, usage)
    return results


def print_header() -> None:
    counts = ("GPUs freed", "By the next pass", "Bound", "Evictions")
    measure.print_header("Fleet and strategy", *counts, "Wall time", "CPU time", "Peak memory")


def print_results(fleet: str, results: dict[str, Result]) -> None:
    for strategy, (*counts, usage) in results.items():
        cost = (f"{usage.wall:.2f} s", f"{usage.cpu:.2f} s", f"{usage.peak_mib:.0f} MiB")
        measure.print_row(f"{fleet}: `{strategy}`", *counts, *cost)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=trace_folder)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--runs", type=int, default=2, help="the quickest is printed")
    options = parser.parse_args()
    print_header()
    fleets = []
    for name, recipe in FLEETS.items():
        snapshot = make_fleet(options.trace, replace(recipe, seed=options.seed))
        fleets.append(plan_each(snapshot, options.runs, options.effort))
        print_results(name, fleets[-1])
    for strategy in STRATEGIES:
        totals = (sum(fleet[strategy][i] for fleet in fleets) for i in range(4))
        freed, soon, bound, evictions = totals
        ratio = f"{evictions:,} ({evictions / freed:.2f} a GPU)"
        measure.print_row(f"**Total: `{strategy}`**", freed, soon, bound, ratio, "", "", "")


if __name__ == "__main__":
    main()
