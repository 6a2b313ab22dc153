"""Gives one workload its verdict. When in doubt the verdict is `unknown`, and never `idle`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from math import ceil
from operator import or_
from typing import NamedTuple

from msgspec.structs import replace

from fleetpack.fleet.occupancy import Occupancy
from fleetpack.gpus.demand import to_milli
from fleetpack.model.usage import MeasuredUse, Measurements, UsageVerdict, WorkloadUsage
from fleetpack.planning.usage.histories import Replica, UsageHistory
from fleetpack.planning.usage.sizes import (
    NewRequest,
    PeakDemand,
    granted_compute,
    granted_memory,
    smaller_size,
)
from fleetpack.support.wording import counted

# Over the peak. In a production trace, a pod's peak grew by up to 55% from one half of a day to the
# next: see benchmarks/usage_trace.py.
MEMORY_MARGIN = 0.6

_IDLE_ACTIVITY = 0.02  # a driver's own work can show as a percent or two
_WORTH_RESIZING = 0.75  # of the request: a workload that needs more of it than this fits
_LEAST_HOURS = 6
_LEAST_COVERAGE = 0.8  # of the period's hours
_RECENT_HOURS = 6
_UNUSED_CARD_MIB = 1024  # a CUDA context alone takes some hundreds
# Servers that fill most of the card with their cache as they start, by their image or command.
_RESERVING_SERVER = re.compile(
    r"vllm|sglang|lmdeploy|text-generation-inference|tensorrt.llm|trtllm|nvcr\.io/nim/"
    r"|gpu.memory.utilization|mem-fraction-static"
)
_STEADY = 0.98  # of the peak: memory that never falls below this has not moved
_MOST_OF_THE_GRANT = 0.7  # JAX, which reserves least, takes three quarters


class Judged(NamedTuple):
    """A workload's row in the report, with the request that it would change to, if any."""

    history: UsageHistory
    row: WorkloadUsage
    size: NewRequest | None = None


def judge(
    history: UsageHistory,
    measurements: Measurements,
    pool: Sequence[Occupancy],
    margin: float = MEMORY_MARGIN,
) -> Judged:
    """Return the workload's verdict, with its figures and any advice. `pool` is where it runs."""
    ref, cards = history.ref, history.cards
    row = WorkloadUsage(
        workload=f"{ref.namespace}/{ref.name}",
        kind=ref.kind,
        verdict="unknown",
        reason="",
        pods=len(history.replicas),
        requested_milli=to_milli(sum(map(_requested, history.replicas))),
        pods_measured=len({use.pod for use in cards}),
        hours_measured=_hours(use.activity_hours for use in cards).bit_count(),
        reserves_memory=_is_reserving_server(history),
    )
    if doubt := _doubt(history, measurements):
        return Judged(history, replace(row, reason=doubt))
    peak, memory = min(max(use.peak_activity for use in cards), 1), _peak_memory(cards)
    row = replace(
        row,
        used_milli=_mean_use(history),
        peak_percent=ceil(round(100 * peak, 6)),
        peak_memory_mib=ceil(memory) if any(use.memory_hours for use in cards) else None,
        reserves_memory=row.reserves_memory or _keeps_memory_steadily(history),
    )
    if peak <= _IDLE_ACTIVITY:
        reason = f"it was never more than {row.peak_percent}% busy in {row.hours_measured:,} hours"
        advice = "Ask its owner to stop it."
        idle = replace(row, verdict="idle", reason=reason, advice=advice)
        return Judged(history, replace(idle, returned_milli=row.requested_milli))
    need = PeakDemand(_cards_at_work(history), max(memory, 1) * (1 + margin), peak)
    verdict, reason, size = _fit(history, row, need, measurements.hours, pool)
    row = replace(row, verdict=verdict, reason=reason)
    if size:
        returned = round(row.requested_milli * (1 - size.share))
        row = replace(row, request=size.request, advice=size.advice, returned_milli=returned)
    return Judged(history, row, size)


def _doubt(history: UsageHistory, measurements: Measurements) -> str | None:
    """Say why the workload's activity is not known well enough for any verdict."""
    hours = _hours(use.activity_hours for use in history.cards)
    if not measurements.complete:
        return "Prometheus did not give a whole answer"
    if history.shared:
        return "the exporter measures its card, which it shares with other pods"
    if not hours:
        return "no exporter has measured the activity of its pods"
    if history.unmeasured:
        return f"no exporter has measured its pod {min(history.unmeasured)}"
    if not _covers(hours, measurements.hours):
        wanted = counted(_hours_needed(measurements.hours), "hour")
        return f"its history is too short: {hours.bit_count():,} of the {wanted} needed"
    if not hours & ((1 << _RECENT_HOURS) - 1):
        return f"it has not been measured in the last {_RECENT_HOURS} hours"
    return None


def _fit(
    history: UsageHistory,
    row: WorkloadUsage,
    need: PeakDemand,
    period: int,
    pool: Sequence[Occupancy],
) -> tuple[UsageVerdict, str, NewRequest | None]:
    """Judge a workload that does some work, by its replica with the largest request."""
    replica = max(history.replicas, key=_requested)
    is_busy = need.activity > _WORTH_RESIZING * granted_compute(replica)
    peaks = f"it peaks at {row.peak_percent}% busy"
    if not _covers(_hours(use.memory_hours for use in history.cards), period):
        doubt = "its memory has not been measured for long enough"
        return ("fits", peaks, None) if is_busy else ("unknown", doubt, None)
    peaks += f" and {(row.peak_memory_mib or 0) / 1024:.1f} GiB"
    knows_cards = replica.node.layout.profile.smallest or replica.node.way == "mig"
    if not (knows_cards and granted_memory(replica)):
        doubt = "its node's labels don't give the size of its cards"
        return ("fits", peaks, None) if is_busy else ("unknown", doubt, None)
    keeps_its_cards = is_busy or row.reserves_memory
    size = smaller_size(replica, need._replace(memory=0) if keeps_its_cards else need, pool)
    if size.share <= _WORTH_RESIZING:
        return "oversized", peaks, size
    if _is_reserving_server(history) and not is_busy:
        doubt = (
            f"{peaks}, but it reserves its memory at start, so its need doesn't show; lower the "
            "server's own setting, such as vLLM's --gpu-memory-utilization, before its request"
        )
        return "unknown", doubt, None
    steady = "; its memory never moves, so it may be reserved at start" * row.reserves_memory
    return "fits", peaks + steady * (not is_busy), None


def _is_reserving_server(history: UsageHistory) -> bool:
    containers = (c for replica in history.replicas for c in replica.info.pod.spec.containers)
    return any(_RESERVING_SERVER.search(" ".join((c.image.lower(), *c.args))) for c in containers)


def _keeps_memory_steadily(history: UsageHistory) -> bool:
    """Return whether the workload takes most of its memory and keeps it, as TensorFlow does."""
    granted = max(map(granted_memory, history.replicas))
    settled = [(u.least_memory, u.peak_memory) for u in history.cards if u.least_memory is not None]
    is_steady = bool(settled) and all(least >= _STEADY * peak for least, peak in settled)
    return is_steady and 0 < _MOST_OF_THE_GRANT * granted <= _peak_memory(history.cards)


def _peak_memory(cards: Iterable[MeasuredUse]) -> float:
    """Return the most that any pod has held on one card. HAMi measures each container apart."""
    used: dict[tuple[str, str], float] = defaultdict(float)
    for use in cards:
        key = use.pod, use.card
        is_part = use.exporter == "hami"
        used[key] = used[key] + use.peak_memory if is_part else max(used[key], use.peak_memory)
    return max(used.values())


def _cards_at_work(history: UsageHistory) -> int:
    """Return the most cards that any pod has worked on. A card without figures counts too."""
    requested = max(replica.info.footprint.gpu.count for replica in history.replicas)
    seen, working = defaultdict(set), defaultdict(set)
    for use in history.cards:
        seen[use.pod].add(use.card)
        is_measured = use.activity_hours and use.memory_hours
        if not is_measured or use.peak_activity or use.peak_memory > _UNUSED_CARD_MIB:
            working[use.pod].add(use.card)
    most = max(len(working[pod]) + max(requested - len(seen[pod]), 0) for pod in seen)
    return min(max(most, 1), requested)


def _mean_use(history: UsageHistory) -> int:
    """Return the thousandths of a GPU that today's pods use, at the period's mean activity."""
    weights = [(use.mean_activity, use.activity_hours.bit_count()) for use in history.cards]
    mean = sum(activity * hours for activity, hours in weights) / sum(h for _, h in weights)
    # Under MIG, activity is a share of the instance. Elsewhere it is a share of the whole card.
    size = sum(
        to_milli(_requested(r)) if r.node.way == "mig" else 1000 * r.info.footprint.gpu.count
        for r in history.replicas
    )
    return round(min(mean, 1) * size)


def _requested(replica: Replica) -> int:
    return replica.info.piece * replica.info.footprint.gpu.count


def _hours(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def _hours_needed(period: int) -> int:
    return max(ceil(_LEAST_COVERAGE * period), _LEAST_HOURS)


def _covers(hours: int, period: int) -> bool:
    return hours.bit_count() >= _hours_needed(period)
