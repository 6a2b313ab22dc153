"""Runs one pass: recover, read Git and the cluster, sync, write statuses, drain, and publish."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import msgspec

from fleetpack.cluster.capture import capture
from fleetpack.cluster.client import Cluster
from fleetpack.cluster.history import load_history, update_history
from fleetpack.cluster.lease import Lease, LeaseLostError
from fleetpack.drains import placeholders
from fleetpack.drains.deletion_costs import steer_scale_downs
from fleetpack.drains.drainer import Drainer
from fleetpack.drains.powers import denied_powers
from fleetpack.git.repository import Repository
from fleetpack.model.layouts import Layouts
from fleetpack.model.outcome import Outcome, Synced
from fleetpack.model.plan import Plan
from fleetpack.model.reasons import Reason
from fleetpack.model.resources import NODES
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.layouts import layouts_of_pass
from fleetpack.planning.needs import needs
from fleetpack.planning.planner import PassPlan
from fleetpack.planning.settings import LastFinding
from fleetpack.planning.steps import desired_in
from fleetpack.rules.recovery import stranded
from fleetpack.run.options import PassOptions
from fleetpack.run.palette_lookup import find_hosts
from fleetpack.run.publish import (
    publish,
    record_failure,
    record_outcome,
    remember_reviews,
    require_own_name,
    review_memory,
)
from fleetpack.run.replanner import Replanner
from fleetpack.run.source import Revision, noting_force_push, read_revision, require_same_source
from fleetpack.run.status import is_out_of_date, write_status
from fleetpack.run.sync import sync
from fleetpack.run.tip import Tip
from fleetpack.run.writing import with_writes, write_each
from fleetpack.support.errors import FleetpackError
from fleetpack.support.times import now

log = logging.getLogger(__name__)

_MOST_COMMITS = 3  # that one pass acts on


def dry_run(cluster: Cluster, repository: Repository, options: PassOptions) -> Outcome:
    """Return what a pass would do, without taking the Lease or writing to the cluster or Git."""
    revision, snapshot = _read_both(cluster, repository, options)
    outcome = _empty_outcome(revision, options, snapshot)
    if revision.desired.errors:
        return msgspec.structs.replace(outcome, dry_run=True)
    hosts = find_hosts(revision.desired, snapshot, cluster, options.palette_hosts)
    plan = Replanner(revision.desired, options.plan, hosts).plan(snapshot).plan
    return msgspec.structs.replace(outcome, dry_run=True, plan=plan, settled=plan)


class Pass:
    """One run of the job, under a Lease that the caller has taken.

    Once Git and the cluster have been read, a failure becomes part of the outcome and is published.
    Before that, and on losing the Lease, `run` raises.
    """

    def __init__(
        self,
        cluster: Cluster,
        repository: Repository,
        options: PassOptions,
        lease: Lease,
        stop: threading.Event,
        resting: Mapping[str, LastFinding] = {},
    ) -> None:
        self.stage_seconds: dict[str, float] = {}
        self.pass_plan: PassPlan | None = None  # as it left things, unless it was cut short
        self.published: bool | None = None
        self._settings = replace(options.plan, resting=resting)  # reviews plan without these
        self._cluster = cluster.guarded(lease.check)
        self._repository = repository
        self._options = options
        self._lease = lease
        self._stop = stop
        self._drainer = Drainer(self._cluster, options.namespace, lease, options.drain, stop)
        self.tally = self._drainer.tally
        self._plan: Plan | None = None
        self._settled: Plan | None = None
        self._layouts: Callable[[], Layouts] | None = None  # read only for a report
        self._synced: list[Synced] = []
        self._errors: list[str] = []
        self.snapshot: Snapshot  # the latest; set once the cluster has been read

    def run(self) -> Outcome:
        """Make the pass, publish its report, review pull requests, and return the outcome."""
        try:
            revision = self._follow_git()
            with self._stage("publish"):
                report = self._outcome(revision)
                outcome = publish(
                    self._cluster,
                    self._repository,
                    report,
                    self._options,
                    self._lease,
                    self._layouts,
                )
                self.published = outcome.errors == report.errors
            outcome = self._attend_pull_requests(revision, outcome)
        except FleetpackError as error:
            record_failure(self._lease, error)
            raise
        except Exception as error:
            # A bug may recur in every pass, and no node may stay closed for that long.
            failure = FleetpackError(f"fleetpack failed unexpectedly: {type(error).__name__}")
            self._release_drains(failure)
            record_failure(self._lease, failure)
            raise
        record_outcome(self._lease, outcome)
        return outcome

    def _follow_git(self) -> Revision:
        """Act on Git's latest commit, and return the last commit that was acted on.

        A new commit that changes a manifest stops the drains, and the pass starts again from it.
        """
        for _ in range(_MOST_COMMITS):
            revision = self._read()
            self._drainer.overtaken = False
            if revision.desired.errors:
                self._drainer.abandon(Reason.INVALID_MANIFESTS, "a manifest in Git is invalid")
                placeholders.remove_all(self._cluster, self._options.namespace)
            else:
                self._act_or_note_failure(revision)
            if not self._drainer.overtaken or self._errors or self._stop.is_set():
                break
            log.info("Git has changed since %s: reading it again", revision.commit[:7])
        return revision

    def _read(self) -> Revision:
        """Tidy up after earlier passes, and then read Git and the cluster."""
        try:
            with self._stage("recover"):
                self._drainer.recover()
            with self._stage("read"):
                revision, self.snapshot = _read_both(self._cluster, self._repository, self._options)
                revision = noting_force_push(self._repository, revision, self._lease.last_pass)
                uid = self.snapshot.cluster_uid
                require_own_name(self._repository, uid, self._options, self._lease)
        except FleetpackError as error:
            self._release_drains(error)
            raise
        return revision

    def _act_or_note_failure(self, revision: Revision) -> None:
        try:
            self._act(revision)
        except LeaseLostError:
            raise
        except FleetpackError as error:
            self._errors.append(str(error))
            self._release_drains(error)

    def _release_drains(self, cause: FleetpackError) -> None:
        """Open the nodes of unfinished drains, which a failed pass can't go on with."""
        try:
            self._drainer.abandon(Reason.PASS_FAILED, str(cause))
            placeholders.remove_all(self._cluster, self._options.namespace)
        except FleetpackError as error:
            log.warning("interrupted drains are left to the next pass: %s", error)

    def _act(self, revision: Revision) -> None:
        """Bring the cluster into line with one commit: apply it, write statuses, and drain."""
        options = self._options
        with self._stage("plan"):
            hosts = find_hosts(
                revision.desired, self.snapshot, self._cluster, options.palette_hosts
            )
            planner = Replanner(revision.desired, self._settings, hosts)
            self._note_denied_powers(planner.plan(self.snapshot))
            pass_plan = planner.plan(self.snapshot)
            self._plan = self._settled = pass_plan.plan

        with self._stage("sync"):
            result = sync(
                self._cluster, pass_plan, self.snapshot, revision.source, options, self._stop
            )
            self.snapshot = result.snapshot
            self._synced += result.synced
            self._errors += result.errors
            if result.outage:
                raise result.outage
            planner.note_applied()
            # The report shows what the pass set out to apply, beside the moves that it may make.
            consolidations = planner.plan(self.snapshot).plan.consolidations
            self._plan = msgspec.structs.replace(self._plan, consolidations=consolidations)
        pass_plan = self._write_statuses(planner)

        with self._stage("drain"):
            show = partial(self._show_draining, planner, pass_plan)
            tip = Tip(self._cluster, self._repository, options, revision)
            found, prices = self.snapshot, pass_plan.prices  # of nodes that may soon be gone too
            swaps = placeholders.Placeholders(
                self._cluster, options.namespace, options.drain.timeout
            )
            swapped = swaps.tend(pass_plan, found)
            afresh = partial(self._plan_afresh, planner)
            drained = self._drainer.run(
                pass_plan, self.snapshot, revision.commit, tip.says_the_same, show, afresh
            )
            drained = drained or swapped
            if drained:
                self.snapshot = capture(self._cluster, needs(), options.namespace)
            pass_plan = self._plan_and_steer(planner, self.snapshot)
            pools = (found, self.snapshot, pass_plan.rules, {**prices, **pass_plan.prices})
            self._layouts = partial(layouts_of_pass, *pools)
        self.pass_plan = self._write_statuses(planner) if drained else pass_plan

    def _plan_afresh(self, planner: Replanner) -> tuple[Snapshot, PassPlan]:
        """List the cluster again in the middle of the drains, and return that with its plan."""
        snapshot = capture(self._cluster, needs(), self._options.namespace)
        return snapshot, self._plan_and_steer(planner, snapshot)

    def _plan_and_steer(self, planner: Replanner, snapshot: Snapshot) -> PassPlan:
        """Return the plan for a snapshot, and bring the pods' deletion costs up to date."""
        pass_plan = planner.plan(snapshot)
        policies, in_force = pass_plan.rules.values(), pass_plan.may_evict
        steer_scale_downs(self._cluster, snapshot, policies, in_force, self._stop)
        return pass_plan

    def _note_denied_powers(self, pass_plan: PassPlan) -> None:
        """Find out whether the job may steer and surge, and record any change in the history.

        The planner reads the history, so `plan` and reviews then leave those methods out too.
        """
        history, namespace = self.snapshot.history, self._options.namespace
        moves = any(p.drains or p.later or p.rooms for p in pass_plan.plan.consolidations)
        if not (self._options.drain.evict and (moves or history.denied)):
            return
        denied = denied_powers(self._cluster, namespace, pass_plan.rules.values())
        if denied == history.denied:
            return
        note = partial(msgspec.structs.replace, denied=denied)
        self.snapshot = replace(
            self.snapshot, history=update_history(self._cluster, namespace, note)
        )

    def _show_draining(self, planner: Replanner, pass_plan: PassPlan, fresh: Snapshot) -> None:
        """Write the statuses of the objects that describe a draining node, while it drains."""
        draining = {node.name for node in fresh.nodes if node.draining_taint}
        if not any(step.ref.name in draining for step in pass_plan.steps):
            return
        items = {**self.snapshot.items, NODES.key: list(fresh.nodes)}
        steps = planner.plan(replace(self.snapshot, items=items)).steps
        stale = [step for step in steps if step.ref.name in draining and is_out_of_date(step)]
        # A failure is no reason to stop the drain: the statuses are written again after it.
        written, _ = write_each(
            stale, partial(write_status, self._cluster.without_retries()), self._stop
        )
        self.snapshot = with_writes(self.snapshot, written)

    def _write_statuses(self, planner: Replanner) -> PassPlan:
        """Write the statuses that are out of date, and return the plan as things then stand."""
        with self._stage("status"):
            stale = list(filter(is_out_of_date, planner.plan(self.snapshot).steps))
            # A stop request doesn't skip these: they tell what a drain that it ended has left.
            written, outage = write_each(
                stale, lambda step: write_status(self._cluster, step), threading.Event()
            )
            failed = (write.synced for write in written if write.synced)
            self._synced += [item for item in failed if item not in self._synced]
            self.snapshot = with_writes(self.snapshot, written)
            pass_plan = planner.plan(self.snapshot)
            self._settled = pass_plan.plan
            if outage:
                raise outage
            return pass_plan

    def _attend_pull_requests(self, revision: Revision, outcome: Outcome) -> Outcome:
        if self._options.pull_requests is None:
            return outcome
        from fleetpack.run.review.scheduled import PullRequests

        def may_go_on() -> bool:
            self._lease.progress()
            self._lease.check()
            return not self._stop.is_set()

        with self._stage("review"):
            pull_requests = PullRequests(
                repository=self._repository,
                settings=self._options.pull_requests,
                options=self._options,
                outcome=outcome,
                may_go_on=may_go_on,
            )
            memory = pull_requests.attend(revision, self.snapshot, review_memory(self._lease))
        remember_reviews(self._lease, memory)
        return msgspec.structs.replace(outcome, errors=(*outcome.errors, *pull_requests.errors))

    def _outcome(self, revision: Revision) -> Outcome:
        """Return all that the pass has done, with the drains that no report has yet recorded."""
        drains = self.snapshot.history.unpublished
        if self._errors or self._plan is None:  # the snapshot may be older than the last drain
            try:
                drains = load_history(self._cluster, self._options.namespace).unpublished
            except FleetpackError as error:
                log.warning("the latest drains are left to the next report: %s", error)
        ended = frozenset(drain.id for drain in drains if drain.result != "in-progress")
        return msgspec.structs.replace(
            _empty_outcome(revision, self._options, self.snapshot),
            plan=self._plan,
            settled=self._settled,
            synced=tuple(self._synced),
            drains=drains,
            ended_earlier=ended - self._drainer.ended_ids,
            errors=(*self._errors, *self._drainer.errors.values()),
        )

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        """Time a stage for the metrics, and tell the Lease that the pass is getting on."""
        self._lease.progress()
        started = time.monotonic()
        try:
            yield
        finally:
            seconds = time.monotonic() - started
            self.stage_seconds[name] = self.stage_seconds.get(name, 0.0) + seconds
            log.debug("%s took %.2f s", name, seconds)


def _read_both(
    cluster: Cluster, repository: Repository, options: PassOptions
) -> tuple[Revision, Snapshot]:
    """Fetch Git and list the cluster at the same time."""
    with ThreadPoolExecutor(1) as pool:
        capturing = pool.submit(capture, cluster, needs(), options.namespace)
        revision = read_revision(repository, options)
        snapshot = capturing.result()
    if options.from_cluster:
        revision = replace(revision, desired=desired_in(snapshot))
    if not options.sync.adopt:
        require_same_source(snapshot.inventory, revision.source)
    return revision, snapshot


def _empty_outcome(revision: Revision, options: PassOptions, snapshot: Snapshot) -> Outcome:
    pause = snapshot.pause
    return Outcome(
        cluster=options.cluster_name,
        cluster_uid=snapshot.cluster_uid,
        source=revision.source,
        commit=revision.commit,
        time=now(),
        problems=tuple(revision.desired.problems),
        pause=pause if pause and pause.active(snapshot.time) else None,
        node_uids=frozenset(node.metadata.uid for node in snapshot.nodes),
        stranded=tuple(stranded(snapshot)),
        node_names=frozenset(snapshot.nodes_by_name),
    )
