"""Go durations and Kubernetes timestamps."""

import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction

from fleetpack.support import clock

_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "\N{MICRO SIGN}s": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
_PART = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_NANOSECONDS)})")
_DURATION = re.compile(rf"[+-]?(0|({_PART.pattern})+)")
_LONGEST_TEXT = 100


def parse_duration(text: str) -> timedelta:
    """Read what Go's `time.ParseDuration` reads, to the microsecond. Raises ValueError."""
    if len(text) > _LONGEST_TEXT or not _DURATION.fullmatch(text):
        raise ValueError(f"{text[:_LONGEST_TEXT]!r} is not a duration: {_duration_hint(text)}")
    parts = _PART.findall(text)
    nanoseconds = sum(int(Fraction(number) * _NANOSECONDS[unit]) for number, unit in parts)
    if nanoseconds >= 2**63:
        raise ValueError(f"{text!r} is too long a duration: the limit is about 292 years")
    duration = timedelta(microseconds=nanoseconds // 1000)
    return -duration if text.startswith("-") else duration


def _duration_hint(text: str) -> str:
    if re.fullmatch(r"[0-9]{1,9}", text):
        return f"add a unit, as in {text}s or {text}m"
    if days := re.fullmatch(r"([0-9]{1,5})d", text):
        return f"the largest unit is the hour, so write {24 * int(days[1])}h"
    return "write it like 90s, 10m or 1h30m"


def format_duration(duration: timedelta) -> str:
    minutes, seconds = divmod(round(duration.total_seconds()), 60)
    parts = zip((*divmod(minutes, 60), seconds), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"


def timestamp(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def now() -> datetime:
    """Return the time of day in whole seconds, as Kubernetes stores times."""
    return clock.now().replace(microsecond=0)
