"""Batch quantity parsing beside the official Python client's.

python -m benchmarks.quantities
"""

import gc
import random
import time
import timeit

from kubernetes.utils import parse_quantity

from benchmarks import measure
from fleetpack import parse_quantities
from fleetpack._core import parse_millis

COUNT = 100_000
RUNS = 7


def requests(rng: random.Random) -> list[str]:
    """Return quantities in the forms that pods' CPU and memory requests take."""
    forms = (
        lambda: f"{rng.randrange(1, 64_000)}m",
        lambda: f"{rng.randrange(1, 500_000)}Mi",
        lambda: f"{rng.randrange(1, 128)}",
        lambda: f"{rng.randrange(1, 512)}Gi",
        lambda: f"{rng.randrange(64)}.{rng.choice((25, 5, 75))}{rng.choice(('', 'Gi', 'G'))}",
    )
    return [rng.choice(forms)() for _ in range(COUNT)]


def compare(title: str, texts: list[str]) -> None:
    parsers = (
        lambda: [parse_quantity(text) for text in texts],
        lambda: parse_quantities(texts),
        lambda: parse_millis(texts),
    )
    theirs, ours, millis = (parse() for parse in parsers)
    if not [value * 1000 for value in theirs] == [value.milli_value for value in ours] == millis:
        raise SystemExit("the parsers disagree")
    # In turns, so that all meet the same noise, and with the garbage collector on, as in real use.
    rounds = [
        [timeit.timeit(parse, gc.enable, time.process_time, 1) for parse in parsers]
        for _ in range(RUNS)
    ]
    baseline, *others = (min(column) / len(texts) * 1e9 for column in zip(*rounds, strict=True))
    cells = (f"{taken:,.0f} ns, {baseline / taken:.1f} times" for taken in others)
    measure.print_row(title, f"{baseline:,.0f} ns", *cells)


def main() -> None:
    texts = requests(random.Random(1))
    distinct = list(dict.fromkeys(texts))
    measure.print_header("Batch", "`parse_quantity`", "`parse_quantities`", "`_core.parse_millis`")
    compare(f"{len(texts):,} requests", texts)
    compare(f"The {len(distinct):,} different ones", distinct)
    compare("100 sizes, 1,000 times each", texts[:100] * 1000)


if __name__ == "__main__":
    main()
