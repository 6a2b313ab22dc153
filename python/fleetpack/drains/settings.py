"""What a pass gives its drains: the command line's options, and what Git says."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from fleetpack.model.journal import Ending, Journal
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot


@dataclass(frozen=True, kw_only=True)
class DrainSettings:
    """The options of `reconcile` that concern drains."""

    timeout: timedelta = timedelta(minutes=5)  # for each pod to be replaced, and for any other wait
    pass_budget: timedelta = timedelta(minutes=5)  # after this, the next pass takes over
    max_evictions: int | None = None  # in one pass, over all policies
    evict: bool = True
    next_pass_follows: bool = False  # at once, as under `--watch`


@dataclass(kw_only=True)
class Instructions:
    """What Git says about the drains. With no policies, drains can only end."""

    policies: Mapping[str, PoolRules] = field(default_factory=dict)
    objections: dict[str, Ending] = field(default_factory=dict)  # by drain: why it must end
    is_current: Callable[[], bool] = lambda: True  # whether Git still says so
    on_tainted: Callable[[Snapshot], None] = lambda snapshot: None
    further_drains: Callable[[Snapshot], Sequence[Journal]] = lambda snapshot: ()
