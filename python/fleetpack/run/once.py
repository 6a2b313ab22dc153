"""A run of a single pass, as a CronJob makes it."""

import logging
from typing import TYPE_CHECKING

from fleetpack.cluster.client import Cluster
from fleetpack.cluster.lease import Lease, LeaseHeldError
from fleetpack.git.repository import Repository
from fleetpack.model.outcome import Outcome
from fleetpack.run.attempt import Attempt, attempt_dry_run, attempt_pass
from fleetpack.run.options import PassOptions
from fleetpack.run.signals import stop_on_signals

if TYPE_CHECKING:
    from fleetpack.run.metrics.recorder import Recorder

log = logging.getLogger(__name__)


def run_once(
    cluster: Cluster,
    repository: Repository,
    options: PassOptions,
    *,
    dry: bool = False,
    metrics: "Recorder | None" = None,
) -> Outcome | None:
    """Make one pass and return its outcome, or None if another run has the Lease."""
    try:
        attempt = (attempt_dry_run if dry else _run)(cluster, repository, options)
    except LeaseHeldError as held:
        log.info("nothing to do: %s", held)
        if metrics:
            metrics.skipped()
        return None
    if metrics:
        metrics.record(attempt)
    if attempt.error:
        raise attempt.error
    attempt.log_errors()
    return attempt.outcome


def _run(cluster: Cluster, repository: Repository, options: PassOptions) -> Attempt:
    lease = Lease(cluster, options.namespace, options.lease_duration)
    with stop_on_signals() as stop, lease:
        return attempt_pass(cluster, repository, options, lease, stop)
