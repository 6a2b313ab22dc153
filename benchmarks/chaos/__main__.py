"""Faults of every kind while fleetpack packs a fleet, judged from an independent watch.

    python -m benchmarks.chaos --seeds 1 2 3 --seconds 600

Each seed has a sandbox of its own, and they run at once. A seed fixes the dice, not the timing.
"""

import argparse
import shutil
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.chaos.trial import THIS_FLEETPACK, Trial, Verdict
from benchmarks.chaos.world import DEFAULTS, MIXED
from benchmarks.measure import print_header, print_row
from fleetpack.sandbox.cluster import Sandbox

SCENES = {"missing-image": Trial.missing_image, "no-scheduler": Trial.no_scheduler}


def try_seed(options: argparse.Namespace, folder: Path, seed: int) -> Verdict:
    with Sandbox() as sandbox:
        trial = Trial(sandbox, folder / f"seed-{seed}", options.fleetpack or THIS_FLEETPACK)
        if options.scene:
            return SCENES[options.scene](trial)
        setting = DEFAULTS if options.defaults else MIXED
        return trial.chaos(seed, options.seconds, setting, single_passes=options.single_passes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--defaults", action="store_true", help="move pods by the default options")
    parser.add_argument("--single-passes", action="store_true", help="with gaps, as in a CronJob")
    parser.add_argument("--scene", choices=SCENES, help="one fault and three passes instead")
    parser.add_argument("--fleetpack", nargs=1, metavar="PROGRAM", help="judge another build")
    parser.add_argument("--keep", action="store_true", help="keep the logs of a clean run too")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="fleetpack-chaos-"))
    with ProcessPoolExecutor(len(options.seeds)) as pool:
        verdicts = list(pool.map(partial(try_seed, options, folder), options.seeds))

    ours = ("Anchors", "Placeholders", "Deletion costs")
    print_header("Seed", "Faults", "Evictions", "Surges", *ours, "Violations")
    for seed, each in zip(options.seeds, verdicts, strict=True):
        counts = (each.evictions, each.surges, each.anchors, each.placeholders, each.deletion_costs)
        print_row(seed, each.faults.total(), *counts, len(each.violations))
    faults = sum((each.faults for each in verdicts), Counter[str]())
    kinds = ", ".join(f"{count} {kind}" for kind, count in faults.most_common())
    print(f"\n{faults.total()} faults: {kinds}")
    for seed, each in zip(options.seeds, verdicts, strict=True):
        for rule, evidence, at in each.violations:
            clock = time.strftime(" at %H:%M:%S", time.gmtime(at)) if at else ""
            print(f"seed {seed}, {rule}{clock}: {evidence}")
    failed = any(each.violations for each in verdicts)
    if failed or options.keep:
        print(f"The logs and the record are in {folder}")
    else:
        shutil.rmtree(folder)
    raise SystemExit(int(failed))


if __name__ == "__main__":
    main()
