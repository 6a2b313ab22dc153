"""Estimates how long a pool's whole plan takes, from the time that its pods took to start."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta
from math import ceil
from statistics import median

from fleetpack.model.consolidations import Drain
from fleetpack.model.pods import Pod
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.workloads.kinds import workload_named

_LONGEST_START = timedelta(hours=2)  # a pod that seems to have taken longer was unready since
_SECONDS_TO_BIND = 1  # moves take turns until their replacements have a node


def estimate_seconds(
    drains: Sequence[Drain],
    pods: Mapping[str, Pod],
    rules: PoolRules,
    nodes: int,
    snapshot: Snapshot,
) -> int | None:
    """Return the seconds that the drains take, or None if no pod shows its start-up time.

    Three things set the pace, and the slowest counts: the nodes that `parallel` and `max-nodes`
    let go at once, the turns that all moves take to get a node, and each workload's own limits.
    `pods` are by key, and `nodes` is the size of the pool.
    """
    start_ups = _start_ups(drains, pods, snapshot)
    if not start_ups:
        return None
    at_once = {
        workload: max(rules.max_unavailable.of(len(workload_named(snapshot, workload).replicas)), 1)
        for workload in start_ups
    }
    durations = []
    counts: dict[str, list[int]] = defaultdict(list)  # by workload, its pods on each drained node
    for drain in drains:
        moved = Counter(move.workload for move in drain.moves if move.to)
        waves = (ceil(count / at_once[name]) * start_ups[name] for name, count in moved.items())
        durations.append(max(waves, default=0) + len(drain.moves) * _SECONDS_TO_BIND)
        for name, count in moved.items():
            counts[name].append(count)
    per_pass = max(rules.max_nodes.of(nodes), 1)
    rests = (ceil(len(drains) / per_pass) - 1) * rules.requeue_after.total_seconds()
    by_nodes = max(*durations, sum(durations) / min(rules.parallel, per_pass)) + rests
    cooldown = rules.cooldown.total_seconds()

    def pace(name: str) -> float:
        groups = counts[name] if cooldown else [sum(counts[name])]
        waves = sum(ceil(count / at_once[name]) for count in groups)
        return waves * start_ups[name] + (len(groups) - 1) * cooldown

    binding = sum(len(drain.moves) for drain in drains) * _SECONDS_TO_BIND
    return ceil(max(by_nodes, binding, *map(pace, counts)))


def _start_ups(
    drains: Sequence[Drain], pods: Mapping[str, Pod], snapshot: Snapshot
) -> dict[str, float]:
    """Return the seconds until a new pod counts as serving, by workload.

    A workload whose pods show no start-up time is taken to be like the others.
    """
    seen: dict[str, list[float]] = {}
    for move in (move for drain in drains for move in drain.moves if move.to):
        times, took = seen.setdefault(move.workload, []), pods[move.pod].start_up_time
        if took is not None and took <= _LONGEST_START:
            times.append(took.total_seconds())
    known = {name: median(times) for name, times in seen.items() if times}
    if not known:
        return {}
    usual = median(known.values())
    return {
        name: known.get(name, usual) + workload_named(snapshot, name).min_ready_seconds
        for name in seen
    }
