"""Times a whole `fleetpack` command, and prints Markdown tables."""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

BYTECODE = Path(__file__).parent.parent / "target" / "bench-bytecode"


class Measurement(NamedTuple):
    wall: float
    cpu: float
    peak_mib: float
    stdout: str


def fleetpack(*arguments: str | Path, runs: int = 1) -> Measurement:
    """Run a command, and return the quickest of the runs. A failure ends the benchmark."""
    # A child's peak memory starts from its parent's, so a small process stands in between.
    command = [sys.executable, __file__, sys.executable, "-m", "fleetpack", *arguments]
    # An installed package has its bytecode, which a checkout may not.
    caching = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(BYTECODE)}
    measurements = []
    for _ in range(runs):
        done = subprocess.run(command, stdout=subprocess.PIPE, env=os.environ | caching)
        if done.returncode:
            raise SystemExit(f"fleetpack {arguments[0]} exited with {done.returncode}")
        measurements.append(Measurement(*json.loads(done.stdout)))
    return min(measurements)


def print_header(*titles: str) -> None:
    """Print the head of a table whose first column is text, and whose others are figures."""
    print_row(*titles)
    print("|---|" + "---:|" * (len(titles) - 1))


def print_row(*cells: str | int) -> None:
    texts = (f"{cell:,}" if isinstance(cell, int) else cell for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def main() -> None:
    start = time.perf_counter()
    done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True)
    wall = time.perf_counter() - start
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    json.dump([wall, usage.ru_utime + usage.ru_stime, peak_bytes / 2**20, done.stdout], sys.stdout)
    sys.exit(done.returncode)


if __name__ == "__main__":
    main()
