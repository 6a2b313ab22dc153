"""Reviews pull requests against one base commit and one snapshot.

A pull request is untrusted data. It gets no cluster client and no Palette client, so nothing in
it can make us read a Secret or call an address; all options come from whoever runs us.
"""

from collections.abc import Callable
from functools import cached_property, partial

from fleetpack.forges.forge import PullRequest
from fleetpack.git.history import MergeConflict, Merged
from fleetpack.git.repository import Repository
from fleetpack.manifests.loader import load_tree
from fleetpack.model.desired import Desired
from fleetpack.model.review import Review, ReviewVerdict
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.difference import Baseline, offline_difference, same_manifests
from fleetpack.run.options import PassOptions
from fleetpack.run.palette_lookup import find_hosts
from fleetpack.run.source import Revision


class Reviewer:
    """Reviews pull requests against one base commit.

    `snapshot` is called at most once, and only if a pull request has to be planned.
    """

    def __init__(
        self,
        repository: Repository,
        base: Revision,
        snapshot: Callable[[], Snapshot],
        options: PassOptions,
        *,
        allow_forks: bool = False,
    ) -> None:
        self._repository = repository
        self._base = base
        self._snapshot = snapshot
        self._options = options
        self._allow_forks = allow_forks

    def concerns_us(self, pull: PullRequest) -> bool:
        """Return whether the pull request is open, and aims at the branch that we follow."""
        return pull.state == "open" and pull.base_branch == self._base.source.branch

    def review(self, pull: PullRequest, rendered: Desired | None = None) -> Review:
        """Review a pull request by the manifests of its merge, or by `rendered` if given."""
        base = self._base
        review = partial(
            Review,
            cluster=self._options.cluster_name,
            pull_request=pull.number,
            head=pull.head_sha,
            base=base.commit,
            base_branch=base.source.branch,
        )
        if not self.concerns_us(pull):
            return review(verdict="unrelated", message=self._why_not_ours(pull))
        if rendered is None:
            self._repository.fetch_ref(pull.head_ref)
            merge = self._repository.merge(base.commit, pull.head_sha)
            if isinstance(merge, MergeConflict):
                if self._changes_manifests(merge.merge_base, pull.head_sha):
                    return review(verdict="conflict", conflicts=merge.paths)
                return review(verdict="unrelated")
            merged = load_tree(merge.tree, base.source.path)
            unrelated = self._is_unrelated(merge, merged)
        else:
            merged = rendered
            unrelated = not merged.errors and same_manifests(base.desired, merged)
        if unrelated:
            return review(verdict="unrelated")
        if merged.errors or (pull.from_fork and not self._allow_forks):
            verdict: ReviewVerdict = "invalid" if merged.errors else "validated"
            return review(verdict=verdict, difference=offline_difference(base.desired, merged))
        snapshot = self._baseline.snapshot
        hosts = find_hosts(merged, snapshot, None, self._options.palette_hosts)
        difference = self._baseline.compare(merged, hosts)
        refused = any(problem.severity == "error" for problem in difference.problems)
        return review(
            verdict="refused" if refused else "passed",
            snapshot_time=snapshot.time,
            dated=snapshot.dated,
            difference=difference,
        )

    @cached_property
    def _baseline(self) -> Baseline:
        return Baseline(self._base.desired, self._snapshot(), self._options.plan)

    def _is_unrelated(self, merge: Merged, merged: Desired) -> bool:
        broken = {problem.file for problem in merged.errors}
        return broken.isdisjoint(merge.changed_paths) and same_manifests(self._base.desired, merged)

    def _changes_manifests(self, before: str, after: str) -> bool:
        path = self._base.source.path
        return not same_manifests(
            *(load_tree(self._repository.tree(commit), path) for commit in (before, after))
        )

    def _why_not_ours(self, pull: PullRequest) -> str:
        if pull.state != "open":
            return f"This pull request is {pull.state}, so there is nothing to review"
        return (
            f"This pull request is for {pull.base_branch}, but cluster "
            f"{self._options.cluster_name} follows {self._base.source.branch}"
        )
