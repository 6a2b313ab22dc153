"""Commits the report, and leaves a summary of the pass on the Lease."""

import logging
from collections.abc import Callable

import msgspec

from fleetpack.cluster.client import Cluster
from fleetpack.cluster.history import update_history
from fleetpack.cluster.lease import Lease, LeaseLostError
from fleetpack.git.commits import Change
from fleetpack.git.repository import Repository
from fleetpack.model.history import History
from fleetpack.model.layouts import Layouts
from fleetpack.model.outcome import LastPass, Outcome, ReviewMemory
from fleetpack.report.branch import NameTakenError, report_change, require_own_folder
from fleetpack.report.passes import all_problems, summarize
from fleetpack.run.options import PassOptions
from fleetpack.support.errors import FleetpackError
from fleetpack.support.files import FileTree
from fleetpack.support.redaction import redact
from fleetpack.support.times import now

log = logging.getLogger(__name__)

_ERRORS_KEPT = 5
_LONGEST_ERROR = 500


def require_own_name(
    repository: Repository, cluster_uid: str, options: PassOptions, lease: Lease
) -> None:
    """Stop a pass before it acts, if another cluster reports under this cluster's name.

    Publishing checks the name in every pass, and fails if it is taken. So after a pass that
    succeeded, this earlier look at the report branch is saved.
    """
    if options.sync.adopt or (lease.last_pass and lease.last_pass.succeeded):
        return
    try:
        if repository.tip(options.report_branch):
            reports = repository.tree(repository.fetch(options.report_branch))
            require_own_folder(reports, options.cluster_name, cluster_uid)
    except NameTakenError:
        raise
    except FleetpackError as error:
        # A report branch that can't be read stops no pass. Publishing will report the fault.
        log.debug("cannot tell whose the report folder is: %s", error)


def publish(
    cluster: Cluster,
    repository: Repository,
    outcome: Outcome,
    options: PassOptions,
    lease: Lease,
    layouts: Callable[[], Layouts] | None = None,
) -> Outcome:
    """Commit the report, and return the outcome with any failure to do so added.

    A drain's outcome leaves the cluster's history only once the report has it.
    """

    def render(current: FileTree) -> Change | None:
        change = report_change(
            outcome,
            current,
            interval=options.report_interval,
            shared=options.report_branch == outcome.source.branch,
            adopt=options.sync.adopt,
            layouts=layouts,
        )
        lease.check()
        return Change(*change) if change else None

    def without_published(history: History) -> History:
        # One in progress stays, so that it can be closed if its Node and journal vanish.
        waiting = tuple(
            drain
            for drain in history.unpublished
            if drain not in outcome.drains or drain.result == "in-progress"
        )
        return msgspec.structs.replace(history, unpublished=waiting)

    try:
        if commit := repository.publish(options.report_branch, render):
            log.info("published the report as %s on %s", commit[:7], options.report_branch)
        if outcome.drains:
            update_history(cluster, options.namespace, without_published)
    except LeaseLostError:
        raise
    except FleetpackError as error:
        errors = (*outcome.errors, f"cannot publish the report: {error}")
        return msgspec.structs.replace(outcome, errors=errors)
    return outcome


def errors_of(outcome: Outcome) -> list[str]:
    """Return everything that makes the pass a failure."""
    return [
        *(str(problem) for problem in all_problems(outcome) if problem.severity == "error"),
        *(f"{s.object}: {s.message}" for s in outcome.synced if s.result in ("conflict", "failed")),
        *outcome.errors,
    ]


def exit_code(outcome: Outcome) -> int:
    """Return 2 if the outcome has an error among its problems, 1 for another failure, or 0."""
    if any(problem.severity == "error" for problem in outcome.problems):
        return 2
    return 1 if errors_of(outcome) else 0


def record_outcome(lease: Lease, outcome: Outcome) -> None:
    """Put a summary of the pass on the Lease, from where `status` reads it."""
    errors = errors_of(outcome)
    lease.last_pass = msgspec.structs.replace(
        _last_pass(lease, errors),
        source=outcome.source,
        commit=outcome.commit,
        summary=summarize(outcome),
    )


def record_failure(lease: Lease, error: FleetpackError) -> None:
    """Put on the Lease that the pass failed before it had an outcome."""
    lease.last_pass = _last_pass(lease, [str(error)])


def review_memory(lease: Lease) -> ReviewMemory:
    """Return what the last pass remembered about pull requests."""
    return lease.last_pass.pull_requests if lease.last_pass else ReviewMemory()


def remember_reviews(lease: Lease, memory: ReviewMemory) -> None:
    """Keep `memory` in the Lease's summary of the last pass, for the next pass to read."""
    last_pass = lease.last_pass or LastPass(time=now(), succeeded=False)
    lease.last_pass = msgspec.structs.replace(last_pass, pull_requests=memory)


def _last_pass(lease: Lease, errors: list[str]) -> LastPass:
    time, before = now(), lease.last_pass.last_success if lease.last_pass else None
    return LastPass(
        time=time,
        succeeded=not errors,
        last_success=before if errors else time,
        errors=tuple(redact(error)[:_LONGEST_ERROR] for error in errors[:_ERRORS_KEPT]),
        pull_requests=review_memory(lease),
    )
