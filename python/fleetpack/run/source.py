"""Reads the manifests at the tip of the branch that this instance follows."""

import logging
import posixpath
from dataclasses import dataclass, replace

from fleetpack.git.repository import Repository
from fleetpack.manifests.loader import load_tree
from fleetpack.model.desired import Desired
from fleetpack.model.inventory import Inventory, Source
from fleetpack.model.outcome import LastPass
from fleetpack.report.branch import report_paths
from fleetpack.run.options import PassOptions
from fleetpack.support.errors import FleetpackError, UsageError
from fleetpack.support.problems import Problem
from fleetpack.support.repository_url import RepositoryUrl

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Revision:
    """The manifests of one commit, with the place in Git that they came from."""

    source: Source
    commit: str
    desired: Desired


def read_revision(repository: Repository, options: PassOptions) -> Revision:
    """Fetch the branch that this instance follows, and load the manifests at its tip."""
    branch = options.branch or repository.default_branch()
    path = posixpath.normpath(options.path.strip("/"))
    commit = repository.fetch(branch)
    desired = Desired() if options.from_cluster else load_tree(repository.tree(commit), path)
    if branch == options.report_branch:
        # Our own commits are not what was applied. Manifests may share the report's folder.
        ours = report_paths(options.cluster_name)
        commit = repository.last_change_outside(commit, *ours) or commit
    return Revision(Source(repository.display_url, branch, path), commit, desired)


def noting_force_push(
    repository: Repository, revision: Revision, last: LastPass | None
) -> Revision:
    """Return the revision, with a warning added if the branch was force-pushed since `last`.

    Rewritten history can undo merged changes without any pull request that says so.
    """
    if not last or last.source != revision.source or last.commit in ("", revision.commit):
        return revision
    try:
        if not repository.was_rewritten(last.commit, revision.commit):
            return revision
    except FleetpackError as error:
        log.debug("cannot tell whether history was rewritten: %s", error)
        return revision
    message = (
        f"{revision.source.branch} was force-pushed: {last.commit[:7]}, which the last pass read, "
        f"is no longer part of it. This pass follows {revision.commit[:7]}"
    )
    log.warning("%s", message)
    problems = (*revision.desired.problems, Problem(message=message, severity="warning"))
    return replace(revision, desired=replace(revision.desired, problems=problems))


def require_same_source(inventory: Inventory | None, source: Source) -> None:
    """Raise UsageError if the inventory was applied from another repository, branch or path.

    Under another source, everything in the inventory would seem to have left Git.
    """
    if inventory and _identity(inventory.source) != _identity(source):
        raise UsageError(
            f"this cluster follows {inventory.source}, not {source}. To switch, run once with "
            "--adopt; to run a second instance, give it its own --namespace"
        )


def _identity(source: Source) -> tuple[str, str, str]:
    return RepositoryUrl.parse(source.repo).identity, source.branch, source.path
