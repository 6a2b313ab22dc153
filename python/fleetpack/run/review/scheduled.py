"""Reviews pull requests at the end of a pass, for `reconcile --pull-requests`.

The Lease, which every pass writes anyway, remembers what was reviewed and told. So a pass in which
nothing moved asks the host one question: which pull requests are open.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from fleetpack.forges.forge import ForgeAccessError, ForgeError, ForgeUnavailableError, PullRequest
from fleetpack.git.command import GitUnreachableError
from fleetpack.git.repository import Repository
from fleetpack.model.outcome import Outcome, ReviewMemory
from fleetpack.model.snapshot import Snapshot
from fleetpack.report.passes import APPLIED
from fleetpack.run.options import PassOptions, ReviewSettings
from fleetpack.run.review.posting import Poster, StaleReviewError
from fleetpack.run.review.reviewer import Reviewer
from fleetpack.run.source import Revision
from fleetpack.support.errors import FleetpackError
from fleetpack.support.redaction import fingerprint

log = logging.getLogger(__name__)

_BUDGET_SECONDS = 120  # then the rest wait, so that reviews never hold up the next pass for long
_OUTAGES_TOLERATED = 3
_MOST_REMEMBERED = 2000  # an annotation has room for 256 KiB
_OUTAGES = (ForgeUnavailableError, GitUnreachableError)


@dataclass(kw_only=True)
class PullRequests:
    """One pass's work on pull requests. Failures are collected in `errors`, never raised."""

    repository: Repository
    settings: ReviewSettings
    options: PassOptions
    outcome: Outcome
    may_go_on: Callable[[], bool]
    errors: list[str] = field(default_factory=list)

    def attend(self, base: Revision, snapshot: Snapshot, memory: ReviewMemory) -> ReviewMemory:
        """Tell the merged pull requests and review the open ones. Return what to remember."""
        told = self.tell_merged(memory.told)
        return ReviewMemory(told, self.review_open_pull_requests(base, snapshot, memory.reviewed))

    def tell_merged(self, told: str) -> str:
        """Tell the pull requests merged since the commit `told`, and return the last one told."""
        commit = self.outcome.commit
        if commit == told or not self.may_go_on():
            return told
        try:
            for merged in self.repository.commits_since(told, commit) if told else [commit]:
                for pull in self.settings.forge.merged_by(merged):
                    self._tell(pull, is_only_cause=merged == commit and bool(told))
        except FleetpackError as error:
            self.errors.append(f"cannot tell merged pull requests what happened: {error}")
            return told
        return commit

    def review_open_pull_requests(
        self, base: Revision, snapshot: Snapshot, reviewed: dict[int, str]
    ) -> dict[int, str]:
        """Review each pull request that is new or has changed, and return the next `reviewed`."""
        try:
            pulls = self.settings.forge.open_pull_requests()
        except FleetpackError as error:
            self.errors.append(f"cannot list the pull requests: {error}")
            return reviewed
        reviewer = Reviewer(
            self.repository,
            base,
            lambda: snapshot,
            self.options,
            allow_forks=self.settings.allow_forks,
        )
        # A pull request that has left our branch is kept, so that its comment can say so.
        ours = [pull for pull in pulls if reviewer.concerns_us(pull) or pull.number in reviewed]
        done = {pull.number: reviewed[pull.number] for pull in ours if pull.number in reviewed}
        due = [pull for pull in ours if done.get(pull.number) != self._key(pull)]
        deadline, outages = time.monotonic() + _BUDGET_SECONDS, 0
        for pull in sorted(due, key=lambda pull: (pull.from_fork, pull.number in done)):
            if time.monotonic() > deadline or outages >= _OUTAGES_TOLERATED or not self.may_go_on():
                log.info("the remaining pull requests are left to the next pass")
                break
            failure = self._review(reviewer, pull)
            outages += isinstance(failure, _OUTAGES)
            if failure is None or not self._is_worth_retrying(pull, failure):
                done[pull.number] = self._key(pull)
        return dict(sorted(done.items())[-_MOST_REMEMBERED:])

    def _tell(self, pull: PullRequest, *, is_only_cause: bool) -> None:
        if pull.base_branch != self.outcome.source.branch:
            return
        applied = any(item.result in APPLIED for item in self.outcome.synced)
        try:
            self._poster().tell(pull, self.outcome, unreviewed_too=is_only_cause and applied)
        except ForgeAccessError as error:
            # Many projects lock a thread once it is merged, and no later pass would do better.
            log.warning("cannot tell pull request %d what happened: %s", pull.number, error)

    def _review(self, reviewer: Reviewer, pull: PullRequest) -> Exception | None:
        try:
            self._poster().post(pull, reviewer.review(pull))
        except StaleReviewError as error:
            log.info("%s", error)
            return error
        except Exception as error:  # whatever a pull request holds, the others get their turn
            log.debug("cannot review pull request %d", pull.number, exc_info=True)
            message = f"cannot review pull request {pull.number}: {error}"
            if pull.from_fork:  # anyone can open such a pull request, so it must not fail the job
                log.warning("%s", message)
            else:
                self.errors.append(message)
            if not isinstance(error, (ForgeError, *_OUTAGES)):
                with suppress(ForgeError):
                    self._poster().report_failure(pull)
            return error
        return None

    @staticmethod
    def _is_worth_retrying(pull: PullRequest, failure: Exception) -> bool:
        return not pull.from_fork or isinstance(failure, (StaleReviewError, *_OUTAGES))

    def _key(self, pull: PullRequest) -> str:
        """Return a digest of all that a review depends on. A new digest calls for a new review.

        The cluster never stands still, so its changes count only once for each --report-interval.
        """
        interval = max(self.options.report_interval.total_seconds(), 1e-6)
        period = self.outcome.time.timestamp() // interval
        inputs = [pull.head_sha, pull.base_branch, self.outcome.commit, self.settings.allow_forks]
        return fingerprint([*inputs, period])[:10]

    def _poster(self) -> Poster:
        return Poster(self.settings.forge, self.options)
