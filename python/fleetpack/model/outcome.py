"""What a pass did."""

from datetime import datetime
from typing import Literal

from fleetpack.model.history import DrainOutcome, Pause, SetAside, Stranded
from fleetpack.model.inventory import Source
from fleetpack.model.plan import FieldChange, Plan
from fleetpack.model.resources import Ref
from fleetpack.support.problems import Problem
from fleetpack.support.records import Record

# "pending": it differs from Git, and applying it is left to another tool.
SyncResult = Literal["created", "updated", "deleted", "pending", "conflict", "failed"]


class Synced(Record, frozen=True):
    """What applying one object came to."""

    object: Ref
    result: SyncResult
    message: str = ""
    changes: tuple[FieldChange, ...] = ()


class Outcome(Record, frozen=True, kw_only=True):
    """All that one pass did and found. Its report, its output and its exit code come from this."""

    cluster: str
    cluster_uid: str = ""  # tells two clusters apart that were given the same name
    source: Source
    commit: str
    time: datetime
    dry_run: bool = False
    # Both are None when the manifests didn't load; `problems` then says why.
    plan: Plan | None = None  # what the pass set out to do
    settled: Plan | None = None  # how it left things: what an idle next pass would plan
    problems: tuple[Problem, ...] = ()
    synced: tuple[Synced, ...] = ()
    drains: tuple[DrainOutcome, ...] = ()  # not yet published, from earlier passes too
    ended_earlier: frozenset[str] = frozenset()  # the ids of those that an earlier pass ended
    errors: tuple[str, ...] = ()
    pause: Pause | None = None
    node_uids: frozenset[str] | None = None  # of all Nodes, to tell which drained ones are gone
    node_names: frozenset[str] | None = None
    stranded: tuple[Stranded, ...] = ()


class ReviewMemory(Record, frozen=True):
    """What passes remember about pull requests, to save asking the Git host again.

    Losing this repeats some work, but never a comment.
    """

    told: str = ""  # the last commit whose merged pull requests know what happened
    reviewed: dict[int, str] = {}  # by pull request: a digest of what it was reviewed against


class LastPass(Record, frozen=True, kw_only=True):
    """The summary that the Lease carries, for `status`."""

    format: int = 1
    time: datetime
    succeeded: bool
    last_success: datetime | None = None
    source: Source | None = None
    commit: str = ""
    summary: str = ""
    errors: tuple[str, ...] = ()
    pull_requests: ReviewMemory = ReviewMemory()


class ClusterStatus(Record, frozen=True, kw_only=True):
    """What `status` finds in the cluster."""

    format: int = 1
    time: datetime
    namespace: str
    last_pass: LastPass | None
    running: str | None  # who holds the Lease
    pause: Pause | None
    draining: tuple[str, ...]
    drained: tuple[str, ...]
    set_aside: dict[str, SetAside]
    unpublished: tuple[DrainOutcome, ...]
    stranded: tuple[Stranded, ...] = ()
    waits: dict[str, str] = {}  # by node: what its drain is waiting for
