"""What a pass gives its drains: options, limits, and what Git says."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from fleetpack.model.journal import Ending
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot


@dataclass(frozen=True, kw_only=True)
class DrainSettings:
    timeout: timedelta = timedelta(minutes=5)  # for each pod to be replaced, and for any other wait
    pass_budget: timedelta = timedelta(minutes=5)  # after this, the next pass takes over
    max_evictions: int | None = None  # in one pass, over all policies
    evict: bool = True


@dataclass(kw_only=True)
class PassLimits:
    """One for each pass, however often it reads Git again."""

    settings: DrainSettings
    stop: threading.Event
    clock: Callable[[], datetime]
    deadline: datetime
    evictions: Callable[[], int]  # so far


@dataclass(kw_only=True)
class Instructions:
    """What Git says about the journals. Without any, drains can only end."""

    policies: Mapping[str, PoolRules] = field(default_factory=dict)
    objections: dict[str, Ending] = field(default_factory=dict)  # by id
    is_current: Callable[[], bool] = lambda: True  # whether Git still says so
    on_tainted: Callable[[Snapshot], None] = lambda snapshot: None
