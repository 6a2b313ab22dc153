"""The loop of `reconcile --watch`: it runs a pass for each commit, and whenever a timer is due.

The loop watches nothing in the cluster, so no Pod or Node can set off a pass. Replicas take turns
through the Lease, and only its holder runs passes.
"""

import ctypes
import gc
import logging
import math
import platform
import threading
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import timedelta

from fleetpack.cluster.client import Cluster
from fleetpack.cluster.lease import Lease, LeaseHeldError, LeaseLostError
from fleetpack.git.repository import Repository
from fleetpack.report.passes import summarize
from fleetpack.run.attempt import Attempt, attempt_dry_run, attempt_pass
from fleetpack.run.metrics.recorder import Recorder
from fleetpack.run.options import PassOptions
from fleetpack.run.watch.schedule import BACKOFF, Schedule
from fleetpack.run.watch.server import Address, Health, serving
from fleetpack.support import clock
from fleetpack.support.errors import FleetpackError

log = logging.getLogger(__name__)

_TICK_SECONDS = 1.0
_LOOKS_PER_LEASE = 10
_M_ARENA_MAX = -8  # from glibc's malloc.h
_ARENAS = 2


def _limit_arenas() -> None:
    """Keep memory flat: glibc would give each pass's threads heaps of their own, which grow."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, _ARENAS)


@dataclass(frozen=True, kw_only=True)
class WatchSettings:
    poll_interval: timedelta = timedelta(seconds=10)
    resync_interval: timedelta = timedelta(minutes=1)  # the longest time between two passes
    address: Address | None = None  # for metrics and probes
    dry_run: bool = False
    # Longer than a stalled run keeps its Lease, so the standby is at work before the restart.
    hang_limit: timedelta = timedelta(minutes=6)


class Watch:
    """Runs passes until it is stopped, whenever this replica has the Lease."""

    def __init__(
        self,
        cluster: Cluster,
        repository: Repository,
        options: PassOptions,
        settings: WatchSettings,
        metrics: Recorder,
    ) -> None:
        self.health = Health(settings.hang_limit)
        self._cluster = cluster
        self._repository = repository
        self._options = replace(options, drain=replace(options.drain, next_pass_follows=True))
        self._settings = settings
        self._metrics = metrics
        self._tip: str | None = None
        self._next_poll = -math.inf
        self._last_said = ""

    def run(self, stop: threading.Event) -> None:
        """Run passes until `stop` is set. No failure of the cluster or of Git ends the loop."""
        _limit_arenas()
        address = self._settings.address
        with serving(address, self._metrics.store, self.health) if address else nullcontext():
            if self._settings.dry_run:
                self._work(None, stop)
            else:
                self._take_turns(stop)
        log.info("stopped")

    def _take_turns(self, stop: threading.Event) -> None:
        """Lead whenever the Lease can be had, and stand by otherwise."""
        failures = 0
        self._metrics.stand_by()
        while not stop.is_set():
            self.health.beat()
            wait = self._options.lease_duration.total_seconds() / _LOOKS_PER_LEASE
            try:
                self._lead(stop)
            except LeaseHeldError as held:
                failures, self.health.ready = 0, True
                self._say("standby", f"standing by: {held}")
            except LeaseLostError as lost:
                failures = 0
                log.warning("%s", lost)
            except FleetpackError as error:
                failures += 1
                wait = BACKOFF.after(failures)
                self._metrics.record(Attempt(error=error))
                log.error("%s; trying again in %.0f s", error, wait)
            stop.wait(wait)

    def _lead(self, stop: threading.Event) -> None:
        options = self._options
        with Lease(self._cluster, options.namespace, options.lease_duration) as lease:
            self.health.ready, self.health.lease = True, lease
            self._say("leader", f"leading as {lease.identity}")
            self._metrics.lead()
            try:
                self._work(lease, stop)
            finally:
                self._metrics.stand_by()

    def _work(self, lease: Lease | None, stop: threading.Event) -> None:
        schedule, self._next_poll = Schedule(self._settings.resync_interval), -math.inf
        while not stop.is_set():
            self.health.beat()
            if lease:
                lease.check()
            if self._git_calls_for_a_pass(schedule) or clock.monotonic() >= schedule.next_pass:
                self._run_pass(lease, schedule, stop)
                gc.collect()  # collections are rare, and a cycle can hold a whole snapshot
            wake = min(schedule.next_pass, self._next_poll)
            stop.wait(min(clock.real_seconds(wake - clock.monotonic()), _TICK_SECONDS))

    def _git_calls_for_a_pass(self, schedule: Schedule) -> bool:
        """Poll Git if that is due. A new commit also ends a back-off, as it may be the remedy."""
        if clock.monotonic() < self._next_poll:
            return False
        try:
            before, self._tip = self._tip, self._repository.tip(self._options.branch)
        except FleetpackError as error:
            log.debug("%s", error)
            self._tip = None
            return not schedule.failures  # a pass reports it, and starts the back-off
        finally:
            self._next_poll = clock.monotonic() + self._settings.poll_interval.total_seconds()
        return self._tip != before

    def _run_pass(self, lease: Lease | None, schedule: Schedule, stop: threading.Event) -> None:
        if stop.is_set():
            return
        if lease:
            resting = schedule.resting(clock.monotonic())
            attempt = attempt_pass(
                self._cluster, self._repository, self._options, lease, stop, resting
            )
        else:
            attempt = attempt_dry_run(self._cluster, self._repository, self._options)
        self._metrics.record(attempt)
        if isinstance(attempt.error, LeaseLostError):
            raise attempt.error
        schedule.follow(attempt, clock.monotonic())
        attempt.log_errors()
        if outcome := attempt.outcome:
            self.health.ready = True
            news = f"commit {outcome.commit[:7]}: {summarize(outcome)}"
            self._say(news, news)
        if attempt.errors:
            log.info("the next pass is in %.0f s", schedule.next_pass - clock.monotonic())

    def _say(self, topic: str, message: str) -> None:
        """Log a message, but quietly if its topic is the last one's, so an idle log stays short."""
        log.log(logging.DEBUG if topic == self._last_said else logging.INFO, "%s", message)
        self._last_said = topic
