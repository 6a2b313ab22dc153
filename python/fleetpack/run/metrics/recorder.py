"""Turns passes into metrics. What a failed pass couldn't find out keeps its last value."""

import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from fleetpack._core import __version__
from fleetpack.drains.settings import DrainSettings
from fleetpack.gpus.signs import uses_gpu
from fleetpack.model.consolidations import Consolidation, whole_impact
from fleetpack.model.journal import Journal
from fleetpack.model.outcome import Outcome
from fleetpack.model.plan import Plan
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.report.document import printable
from fleetpack.report.savings import Savings
from fleetpack.run.attempt import Attempt
from fleetpack.run.metrics import catalog
from fleetpack.run.metrics.catalog import METRICS, Metric
from fleetpack.run.metrics.store import Series, Store
from fleetpack.support.errors import FleetpackError, UsageError
from fleetpack.support.times import now

log = logging.getLogger(__name__)

_POOL_GAUGES: dict[Metric, Callable[[Consolidation], float]] = {
    catalog.GPUS: lambda pool: pool.gpus,
    catalog.GPUS_USED: lambda pool: pool.gpus_used_milli / 1000,
    catalog.GPUS_STRANDED: lambda pool: pool.stranded_milli_before / 1000,
    catalog.GPUS_FREEABLE: lambda pool: pool.gpus_freed,
    catalog.PODS_GETTING_ROOM: lambda pool: len(pool.rooms),
    catalog.SAVINGS_POSSIBLE: lambda pool: float(whole_impact([pool]).savings_per_day),
}
_DRAIN_RESULTS = ("drained", "vetoed", "released")
_NOTHING_TO_FREE = (Reason.LEAVING, Reason.NO_GPUS, Reason.EMPTY, Reason.ABOVE_THRESHOLD)
_LONGEST_LABEL = 400
_SECONDS_BETWEEN_SUMS = 300


def _blocked(pools: Iterable[Consolidation]) -> Iterator[tuple[str, ...]]:
    for pool in pools:
        for node in pool.kept:
            reasons = {node.reason, *(blocker.reason for blocker in node.blockers)}
            if reasons.isdisjoint(_NOTHING_TO_FREE):
                yield from ((pool.policy, str(reason)) for reason in reasons)


class Recorder:
    """Keeps the metrics of one run up to date, and saves them to a file if one is given."""

    def __init__(self, drains: DrainSettings, file: Path | None = None) -> None:
        self.store = Store()
        self.savings: Callable[[], Savings] | None = None  # adds up this cluster's ledger
        self._summed_at = -math.inf
        self._file = file
        self._drains = drains
        if file:
            self.store.load(file)
        self.store.replace(catalog.BUILD, {(__version__,): 1})
        # A counter that first appears with a value above 0 shows no increase.
        for result in ("succeeded", "failed", "skipped"):
            self.store.add(catalog.PASSES, 0, result)
        self.store.add(catalog.LAST_SUCCESS, 0)

    def record(self, attempt: Attempt) -> None:
        """Set the metrics from a pass that has ended, well or badly."""
        store, errors, ended = self.store, attempt.errors, time.time()
        store.add(catalog.PASSES, 1, "failed" if errors else "succeeded")
        store.set(catalog.LAST_PASS, ended)
        store.set(catalog.ERRORS, len(errors))
        on_record = attempt.last_success.timestamp() if attempt.last_success else 0
        earlier = max(on_record, store.get(catalog.LAST_SUCCESS))
        store.set(catalog.LAST_SUCCESS, earlier if errors else ended)
        store.set(catalog.PASS_SECONDS, attempt.seconds)
        store.replace(catalog.STAGE_SECONDS, {(s,): t for s, t in attempt.stage_seconds.items()})
        if attempt.outcome:
            self._record_outcome(attempt.outcome, attempt.published)
        if attempt.snapshot:
            self._record_snapshot(attempt.snapshot)
        self._record_drains(attempt)
        self._save()

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        """Record an exception in the block as a failed pass, unless the block recorded a pass."""
        before = self.store.get(catalog.LAST_PASS)
        try:
            yield
        except Exception as error:
            if self.store.get(catalog.LAST_PASS) == before:
                self.record(Attempt(error=FleetpackError(error)))
            raise

    def skipped(self) -> None:
        """Count a pass that was not made, because another run had the Lease."""
        self.store.add(catalog.PASSES, 1, "skipped")
        self._save()

    def lead(self) -> None:
        """Record that this replica has the Lease."""
        self.store.set(catalog.LEADER, 1)

    def stand_by(self) -> None:
        """Record that this replica is not the leader, and clear its gauges of the fleet.

        The leader reports those gauges, so old values here would be counted twice.
        """
        for metric in METRICS:
            if not metric.is_counter and metric not in (catalog.BUILD, catalog.LAST_SUCCESS):
                self.store.replace(metric, {})
        self.store.set(catalog.LEADER, 0)
        self._summed_at = -math.inf

    def _record_outcome(self, outcome: Outcome, published: bool | None) -> None:
        self.store.set(catalog.PAUSED, outcome.pause is not None)
        for item in outcome.synced:
            if item.result != "pending":
                self.store.add(catalog.WRITES, 1, item.object.kind, item.result)
        if published is not None:
            self.store.set(catalog.UNPUBLISHED_REPORT, not published)
            self.store.set(catalog.UNPUBLISHED_DRAINS, 0 if published else len(outcome.drains))
        pending: Series = {
            (e.policy, e.workload, e.pod, printable(e.message, _LONGEST_LABEL)): e.since.timestamp()
            for e in outcome.stranded
        }
        self.store.replace(catalog.REPLACEMENT_PENDING, pending)
        if outcome.settled:
            self._record_plan(outcome.settled)
        is_due = outcome.drains or time.monotonic() - self._summed_at > _SECONDS_BETWEEN_SUMS
        if published and is_due and self.savings:
            self._record_savings(self.savings)

    def _record_savings(self, add_up: Callable[[], Savings]) -> None:
        self._summed_at = time.monotonic()
        try:
            lines = add_up().lines
        except FleetpackError as error:
            log.warning("the metrics of savings keep their last values: %s", error)
            return
        for metric, unit in (
            (catalog.SAVED_GPU_HOURS, "gpu_hours"),
            (catalog.SAVED_MONEY, "money"),
        ):
            sums: defaultdict[tuple[str, ...], float] = defaultdict(float)
            for line, basis in product(lines, ("realised", "estimated")):
                sums[line.pool, basis] += float(getattr(line, f"{basis}_{unit}"))
            self.store.replace(metric, sums)

    def _record_snapshot(self, snapshot: Snapshot) -> None:
        waiting = (pod for pod in snapshot.pods_on("") if not pod.terminating)
        self.store.set(catalog.PODS_WAITING, sum(map(uses_gpu, waiting)))
        aside = snapshot.history.set_aside.values()
        self.store.set(catalog.SET_ASIDE, sum(entry.until > now() for entry in aside))

    def _record_plan(self, plan: Plan) -> None:
        store, pools = self.store, plan.consolidations
        store.replace(catalog.OBJECTS, Counter((o.kind, o.action) for o in plan.objects))
        store.replace(catalog.POLICY_STATE, {(pool.policy, pool.reason): 1 for pool in pools})
        store.replace(catalog.NODES_BLOCKED, Counter(_blocked(pools)))
        waiting = ((pool.policy, str(pod.reason)) for pool in pools for pod in pool.waiting)
        store.replace(catalog.PODS_WITHOUT_ROOM, Counter(waiting))
        for metric, value in _POOL_GAUGES.items():
            store.replace(metric, {(pool.policy,): value(pool) for pool in pools})
        for pool in pools:
            self._count(pool.policy, Counter())

    def _record_drains(self, attempt: Attempt) -> None:
        for (policy, what), count in attempt.tally.items():
            self._count(policy, Counter({what: count}))
        if attempt.snapshot is None:
            return
        policies = attempt.pass_plan.rules if attempt.pass_plan else {}
        unfinished = [journal for journal in attempt.journals if journal.phase == "draining"]
        stuck = [j for j in unfinished if self._is_stuck(j, policies.get(j.policy))]
        none = dict.fromkeys(policies, 0)
        for metric, journals in ((catalog.OPEN_DRAINS, unfinished), (catalog.STUCK_DRAINS, stuck)):
            counts = none | Counter(journal.policy for journal in journals)
            self.store.replace(metric, {(policy,): count for policy, count in counts.items()})

    def _is_stuck(self, journal: Journal, rules: PoolRules | None) -> bool:
        """Return whether a drain has made no progress for a pass's budget and a time-out.

        The time counts from its latest move, since a node of slow models takes long without being
        stuck.
        """
        timeout = (rules and rules.drain_timeout) or self._drains.timeout
        last_step = max([journal.started, *(move.since for move in journal.moves if move.since)])
        return now() - last_step > self._drains.pass_budget + timeout

    def _count(self, policy: str, tally: Counter[str]) -> None:
        self.store.add(catalog.EVICTIONS, tally["evictions"], policy)
        self.store.add(catalog.GPUS_FREED, tally["gpus"], policy)
        self.store.add(catalog.DOWNTIME, tally["downtime"], policy)
        for result in _DRAIN_RESULTS:
            self.store.add(catalog.DRAINS, tally[result], policy, result)

    def _save(self) -> None:
        if self._file is None:
            return
        try:
            self.store.save(self._file)
        except UsageError as error:  # it must not hide how the pass went
            log.error("%s", error)
