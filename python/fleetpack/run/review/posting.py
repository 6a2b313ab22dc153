"""Keeps a cluster's comment and commit status on a pull request up to date."""

import logging

from fleetpack.forges.forge import Forge, ForgeAccessError, PullRequest, State, Status
from fleetpack.model.outcome import Outcome
from fleetpack.model.review import Review
from fleetpack.report.branch import report_folder
from fleetpack.report.comments import merged_comment, review_comment, stamp_of, tells_of_merge
from fleetpack.report.verdicts import status_line
from fleetpack.run.options import PassOptions
from fleetpack.support.errors import FleetpackError

log = logging.getLogger(__name__)


class StaleReviewError(FleetpackError):
    """The pull request changed while it was being planned."""


class Poster:
    """Writes to pull requests for one cluster.

    The cluster's name is in the comment's marker and in the status's context, so that several
    clusters can share a repository.
    """

    def __init__(self, forge: Forge, options: PassOptions) -> None:
        cluster = options.cluster_name
        self._forge = forge
        self._marker = f"<!-- fleetpack: {cluster} -->"
        self._context = f"fleetpack/{cluster}"
        page = f"{report_folder(cluster)}README.md"
        self.report_url = forge.file_url(options.report_branch, page)

    def post(self, pull: PullRequest, review: Review) -> None:
        """Post the review, or raise StaleReviewError if the pull request has changed meanwhile."""
        now = self._forge.pull_request(pull.number)
        if (now.head_sha, now.base_branch, now.state) != (pull.head_sha, pull.base_branch, "open"):
            raise StaleReviewError(
                f"pull request {pull.number} changed while {pull.head_sha[:7]} was being planned, "
                "so that review was discarded: review it again"
            )
        try:
            url = self._comment(pull, review)
        except ForgeAccessError:
            self._conclude(pull, review, "")  # a locked thread still needs its check
            raise
        self._conclude(pull, review, url)

    def report_failure(self, pull: PullRequest) -> None:
        """Set the status to `error`, so that a required check doesn't wait for ever.

        The cause stays in our log, as it may tell too much about the cluster.
        """
        self._set_status(pull, "error", "The review failed: see fleetpack's log", "")

    def tell(self, pull: PullRequest, outcome: Outcome, *, unreviewed_too: bool) -> None:
        """Tell a merged pull request what the pass did, unless it has been told already.

        A pull request that has no comment of ours is told only with `unreviewed_too`.
        """
        existing = self._forge.find_comment(pull.number, self._marker)
        if tells_of_merge(existing.body) if existing else not unreviewed_too:
            return
        body = merged_comment(outcome, existing.body if existing else "", self.report_url)
        self._forge.upsert_comment(pull.number, self._marker, body)
        log.info("told pull request %d what its merge did", pull.number)

    def _comment(self, pull: PullRequest, review: Review) -> str:
        existing = self._forge.find_comment(pull.number, self._marker)
        if existing is None and review.verdict == "unrelated":
            return ""
        body = review_comment(review, self.report_url)
        if existing and stamp_of(existing.body) == stamp_of(body):
            return existing.url
        comment, written = self._forge.upsert_comment(pull.number, self._marker, body)
        log.info("%s the comment on pull request %d", written, pull.number)
        return comment.url

    def _conclude(self, pull: PullRequest, review: Review, url: str) -> None:
        # A status belongs to the commit, which another pull request may propose for our branch.
        if pull.base_branch == review.base_branch:
            state: State = "failure" if review.failed else "success"
            self._set_status(pull, state, status_line(review), url)

    def _set_status(self, pull: PullRequest, state: State, description: str, url: str) -> None:
        status = Status(self._context, state, description, url)
        if self._forge.set_status(pull, status) != "unchanged":
            log.info("set %s to %s on %s", self._context, state, pull.head_sha[:7])
