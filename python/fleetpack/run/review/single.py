"""Reviews one pull request, as a CI job does."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fleetpack.forges.forge import ForgeAccessError, ForgeError
from fleetpack.git.repository import Repository
from fleetpack.manifests.loader import load_paths
from fleetpack.model.inventory import Source
from fleetpack.model.review import Review
from fleetpack.model.snapshot import Snapshot
from fleetpack.run.options import PassOptions, ReviewSettings
from fleetpack.run.preview import Inputs
from fleetpack.run.review.posting import Poster
from fleetpack.run.review.reviewer import Reviewer
from fleetpack.run.source import read_revision
from fleetpack.support.errors import FleetpackError, UsageError

log = logging.getLogger(__name__)


class Rendered(NamedTuple):
    """Manifests that the user's CI has rendered, as with Helm, to review in place of Git's."""

    base: Path
    head: Path


def review_pull_request(
    number: int,
    repository: Repository,
    settings: ReviewSettings,
    inputs: Inputs,
    options: PassOptions,
    *,
    show: Callable[[Review, str], None],
    dry_run: bool = False,
    rendered: Rendered | None = None,
) -> Review:
    """Review the pull request and, unless this is a dry run, post the result.

    `show` gets the review and the report's URL first, so that a failure to post loses nothing.
    """
    pull = settings.forge.pull_request(number)
    poster = Poster(settings.forge, options)
    posts = pull.state == "open" and not dry_run
    try:
        base = read_revision(repository, replace(options, from_cluster=bool(rendered)))
        if rendered:
            base = replace(base, desired=load_paths([rendered.base]))
        reviewer = Reviewer(
            repository,
            base,
            lambda: _checked(inputs.snapshot(), base.source),
            options,
            allow_forks=settings.allow_forks,
        )
        review = reviewer.review(pull, load_paths([rendered.head]) if rendered else None)
    except FleetpackError:
        if posts and options.branch in (None, pull.base_branch):
            with suppress(ForgeError):
                poster.report_failure(pull)
        raise
    show(review, poster.report_url)
    try:
        if posts:
            poster.post(pull, review)
    except ForgeAccessError as error:
        if not pull.from_fork:
            raise
        log.warning("not posted, since a fork's job gets a token that can only read: %s", error)
    return review


def exit_code(review: Review) -> int:
    return 2 if review.verdict == "invalid" else int(review.failed)


def _checked(snapshot: Snapshot, source: Source) -> Snapshot:
    """Return the snapshot, unless its cluster follows another branch or path than `source`.

    The repository's URL isn't compared, because a cluster may follow a mirror.
    """
    followed = snapshot.inventory.source if snapshot.inventory else source
    if (followed.branch, followed.path) != (source.branch, source.path):
        raise UsageError(
            f"this cluster follows {followed}, not branch {source.branch}, path {source.path}: "
            "give `review` the --branch and --path that `reconcile` has"
        )
    return snapshot
