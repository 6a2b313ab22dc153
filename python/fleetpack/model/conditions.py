"""Writes the conditions of a status, in the form that Kubernetes' own kinds use."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from msgspec import Struct

from fleetpack.support.fields import Json
from fleetpack.support.times import timestamp

_LONGEST_MESSAGE = 32768


class Condition(Struct, frozen=True):
    type: str
    status: bool | None  # None is Unknown
    reason: str
    message: str = ""


def stamp(
    conditions: Iterable[Condition],
    previous: Any,
    generation: int,
    time: datetime,
) -> list[Json]:
    """Return the conditions in the API's form, each with its generation and transition time.

    A condition whose status and reason are unchanged keeps its earlier time.
    """
    earlier = previous if isinstance(previous, list) else []
    since = {
        (old.get("type"), old.get("status"), old.get("reason")): old.get("lastTransitionTime")
        for old in earlier
        if isinstance(old, dict)
    }
    stamped = []
    for condition in conditions:
        status = "Unknown" if condition.status is None else str(condition.status)
        unchanged_since = since.get((condition.type, status, condition.reason))
        stamped.append(
            {
                "type": condition.type,
                "status": status,
                "reason": condition.reason,
                "message": condition.message[:_LONGEST_MESSAGE],
                "observedGeneration": generation,
                "lastTransitionTime": unchanged_since or timestamp(time),
            }
        )
    return stamped
