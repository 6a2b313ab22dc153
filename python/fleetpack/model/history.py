"""What fleetpack remembers between passes about drains. It is kept in the cluster."""

from datetime import datetime
from typing import Literal

from fleetpack.model.consolidations import GoalName, Method
from fleetpack.model.journal import Arrival, DrainResult, Journal
from fleetpack.model.placeholders import SwapRequest
from fleetpack.support.records import Record
from fleetpack.support.times import timestamp

HISTORY_FORMAT = 1
PAUSE_FORMAT = 1

Power = Literal["steer", "surge"]


class Landing(Record, frozen=True):
    """One move of a drain, as the report and the ledger show it."""

    pod: str
    workload: str
    planned: str | None = None  # the packer's choice
    predicted: str | None = None  # where we expected the scheduler to put it
    actual: str | None = None
    evicted: bool = False
    method: Method = "evict"
    downtime_seconds: float = 0  # for which the move left its workload without a Ready pod
    source: str = ""  # the node that it left, which is not always the drain's own
    evicted_at: datetime | None = None


class Stranded(Record, frozen=True):
    """An evicted pod's replacement that has no node or has failed. It stops all evictions."""

    pod: str  # the replacement, or the evicted pod while there is none
    workload: str
    policy: str
    since: datetime
    message: str  # the scheduler's own, if it gave one
    node: str | None = None  # where it runs, if it has failed


class DrainOutcome(Record, frozen=True, kw_only=True):
    """What a drain did, or has done so far. It becomes a row of the ledger."""

    id: str  # unique, so that publishing twice records it once
    policy: str
    node: str
    node_uid: str = ""
    commit: str = ""
    result: DrainResult
    reason: str = ""
    message: str = ""
    started: datetime
    ended: datetime | None = None
    gpus: int = 0
    cost_per_hour: str | None = None
    landings: tuple[Landing, ...] = ()
    goal: GoalName = "consolidate"
    arrivals: tuple[Arrival, ...] = ()

    @property
    def evictions(self) -> int:
        return sum(landing.evicted for landing in self.landings)


class SetAside(Record, frozen=True):
    """A node whose drain failed or was vetoed. Plans leave it alone for a while."""

    until: datetime
    reason: str
    message: str
    strikes: int = 1  # each failure in a row doubles the wait, so an entry outlives `until`
    drain: str = ""  # the id of the drain that failed


class LastDrain(Record, frozen=True):
    """A policy's latest drain that evicted a pod, from which `requeueAfter` counts."""

    node: str
    time: datetime
    result: DrainResult


class History(Record, frozen=True):
    """The record in the ConfigMap `fleetpack-history`."""

    format: int = HISTORY_FORMAT
    moved: dict[str, datetime] = {}  # by `Pod.workload`: when a drain last moved it
    set_aside: dict[str, SetAside] = {}  # by node
    last_drains: dict[str, LastDrain] = {}  # by policy: its last drain that evicted a pod
    # An outcome comes again, under its id, when more is known of its replacements.
    unpublished: tuple[DrainOutcome, ...] = ()
    journals: tuple[Journal, ...] = ()  # copies, until every replacement has recovered
    denied: tuple[Power, ...] = ()  # those that a policy wants, and the job has no permission for
    swaps: dict[str, SwapRequest] = {}  # by policy
    excused: tuple[str, ...] = ()  # uids of evicted pods whose failed replacements stop nothing


class Pause(Record, frozen=True, kw_only=True):
    """An order to evict nothing, from `fleetpack pause` or `fleetpack cleanup`."""

    format: int = PAUSE_FORMAT
    by: str
    reason: str
    since: datetime
    until: datetime | None = None

    def active(self, now: datetime) -> bool:
        return self.until is None or now < self.until

    def __str__(self) -> str:
        until = timestamp(self.until) if self.until else "resumed"
        return f"Paused by {self.by} until {until}: {self.reason}"
