"""How our clients try again: tenacity's loop, with one rule for the waits in between."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass

import tenacity

from fleetpack.support import clock

_MOST_DOUBLINGS = 32


@dataclass(frozen=True)
class Backoff:
    """A wait that doubles from `first` up to `longest` seconds, with jitter to spread out runs."""

    first: float
    longest: float = 30.0

    def after(self, failures: int) -> float:
        """Return the seconds to wait after so many failures in a row, counted from 1."""
        doubled = self.first * 2.0 ** min(failures - 1, _MOST_DOUBLINGS)
        return min(doubled, self.longest) * random.uniform(0.75, 1.0)

    def __call__(self, state: tenacity.RetryCallState) -> float:
        """Return the wait for tenacity. An error's `retry_after` lengthens it, up to `longest`."""
        return min(max(self.after(state.attempt_number), retry_after(state)), self.longest)


def retry_after(state: tenacity.RetryCallState) -> float:
    """Return the seconds that the server asked us to wait in the last error, or 0."""
    return getattr(state.outcome and state.outcome.exception(), "retry_after", None) or 0


def pause(seconds: float) -> None:
    """Sleep for so many seconds of the injected clock."""
    time.sleep(clock.real_seconds(seconds))


def retrying(
    passing: type[Exception],
    attempts: int,
    wait: Callable[[tenacity.RetryCallState], float] = lambda _: 0,
    *,
    unless: type[Exception] | tuple[()] = (),
) -> tenacity.Retrying:
    """Return a caller that repeats a function while it raises `passing`, and then raises that."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(
            lambda e: isinstance(e, passing) and not isinstance(e, unless)
        ),
        stop=tenacity.stop_after_attempt(attempts),
        wait=wait,
        sleep=pause,
        reraise=True,
    )
