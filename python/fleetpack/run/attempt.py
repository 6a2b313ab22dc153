"""Runs a pass, and reports how it went, well or badly. Timers and metrics are set from that."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

from fleetpack.cluster.client import Cluster
from fleetpack.cluster.lease import Lease
from fleetpack.drains.journal import read_journals
from fleetpack.git.repository import Repository
from fleetpack.model.journal import Journal
from fleetpack.model.outcome import Outcome
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.planner import PassPlan
from fleetpack.planning.settings import LastFinding
from fleetpack.run.options import PassOptions
from fleetpack.run.passes import Pass, dry_run
from fleetpack.run.publish import errors_of
from fleetpack.support.errors import FleetpackError, NewerFormatError

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """What a pass left: its outcome, or else the error that kept it from having one."""

    outcome: Outcome | None = None
    error: FleetpackError | None = None  # why there is no outcome
    seconds: float = 0.0
    stage_seconds: Mapping[str, float] = field(default_factory=dict)
    pass_plan: PassPlan | None = None  # as it left things; None unless its drains ran to the end
    snapshot: Snapshot | None = None
    journals: Sequence[Journal] = ()
    tally: Mapping[tuple[str, str], int] = field(default_factory=dict)  # see `Announcer.tally`
    published: bool | None = None  # None if it didn't get that far
    last_success: datetime | None = None  # of any run, as the Lease has it

    @property
    def errors(self) -> list[str]:
        return errors_of(self.outcome) if self.outcome else [str(self.error)]

    def log_errors(self) -> None:
        for error in self.errors:
            log.error("%s", error.replace(": error: ", ": ", 1))


def attempt_pass(
    cluster: Cluster,
    repository: Repository,
    options: PassOptions,
    lease: Lease,
    stop: threading.Event,
    resting: Mapping[str, LastFinding] = {},
) -> Attempt:
    """Run one pass under the caller's Lease. A failure is returned, not raised."""
    started, running = time.monotonic(), Pass(cluster, repository, options, lease, stop, resting)
    try:
        attempt = Attempt(outcome=running.run())
    except FleetpackError as error:
        attempt = Attempt(error=error)
    snapshot: Snapshot | None = getattr(running, "snapshot", None)
    return replace(
        attempt,
        seconds=time.monotonic() - started,
        stage_seconds=running.stage_seconds,
        pass_plan=running.pass_plan,
        snapshot=snapshot,
        journals=_journals(snapshot, options.namespace) if snapshot else (),
        tally=running.tally,
        published=running.published,
        last_success=lease.last_pass.last_success if lease.last_pass else None,
    )


def attempt_dry_run(cluster: Cluster, repository: Repository, options: PassOptions) -> Attempt:
    """Work out what a pass would do, and write nothing. A failure is returned, not raised."""
    started = time.monotonic()
    try:
        attempt = Attempt(outcome=dry_run(cluster, repository, options))
    except FleetpackError as error:
        attempt = Attempt(error=error)
    return replace(attempt, seconds=time.monotonic() - started)


def _journals(snapshot: Snapshot, namespace: str) -> list[Journal]:
    with suppress(NewerFormatError):  # the pass has failed with it already
        return read_journals(snapshot.nodes, namespace)
    return []
