"""The one clock that plans, drains, timers, reports and the sandbox's kubelet read.

A test or a benchmark injects a faster clock with `use`, so that ten minutes of cooldown pass in a
few seconds. A few things keep real time whatever the clock says, because other programs share
them: the Lease, credentials, and the time that an API server or a scheduler needs to react.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta


@dataclass(frozen=True)
class Clock:
    """Runs `speed` times as fast as real time. Equal clocks agree, even in different processes."""

    speed: float = 1
    start: float = field(default_factory=time.time)  # the Unix time at which it shows real time


_clock = Clock()


@contextmanager
def use(clock: Clock) -> Iterator[None]:
    """Put every thread of this process on `clock` for the length of the `with` block."""
    global _clock
    before, _clock = _clock, clock
    try:
        yield
    finally:
        _clock = before


def now() -> datetime:
    """Return the time of day. `times.now` gives it in whole seconds, as Kubernetes stores it."""
    return datetime.fromtimestamp(_clock.start + (time.time() - _clock.start) * _clock.speed, UTC)


def reading_at(real: datetime) -> datetime:
    """Return what the clock showed at a time that the API server or a scheduler has written."""
    if _clock.speed == 1:
        return real
    start = datetime.fromtimestamp(_clock.start, UTC)
    return real if real < start else start + (real - start) * _clock.speed


def monotonic() -> float:
    """Return a count of the clock's seconds that never goes back, for timers."""
    return time.monotonic() * _clock.speed


def real_seconds(seconds: float) -> float:
    """Return how long to sleep for so many `seconds` to pass on the clock."""
    return seconds / _clock.speed


def span(real: float) -> timedelta:
    """Return the time that passes on the clock in so many `real` seconds."""
    return timedelta(seconds=real * _clock.speed)
