"""A remote repository, as the rest of fleetpack sees it."""

import os
import random
import re
import secrets
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Self

from fleetpack.git import commits, history
from fleetpack.git.clone import Clone
from fleetpack.git.command import (
    BranchNotFoundError,
    CommandError,
    GitAccessError,
    GitError,
    GitUnreachableError,
    PushRejectedError,
)
from fleetpack.git.commits import Change
from fleetpack.git.credentials import Credentials
from fleetpack.git.history import MergeConflict, Merged
from fleetpack.git.tree import EMPTY_TREE, GitTree
from fleetpack.support.backoff import Backoff, pause
from fleetpack.support.errors import UsageError
from fleetpack.support.files import FileTree
from fleetpack.support.repository_url import RepositoryUrl

Render = Callable[[FileTree], Change | None]
_Unanswered = dict[str, str | None]  # commits that may have reached the host, with their parents

PUBLISH_ATTEMPTS = 8
UNREACHABLE_ATTEMPTS = 2
PUSH_BACKOFF = Backoff(0.2, longest=3)
# Another writer holds the branch's lock, and has not moved the branch yet.
CONTENDED = re.compile(r"cannot lock ref|failed to (lock|update ref)|stale info")
_NOT_IN_A_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|$)|[./]$")
_OBJECT_ID = re.compile(r"[0-9a-f]{40}")


class Repository:
    """A remote repository. Nothing is contacted until it is needed. Threads may share it."""

    def __init__(
        self,
        url: str,
        *,
        cache_dir: Path | None = None,
        credentials: Credentials | None = None,
        timeout: float = 120,
    ) -> None:
        """Credentials come from the environment unless given. `timeout` is for each Git call."""
        self._url = RepositoryUrl.parse(url)
        self.display_url = self._url.address
        credentials = credentials or Credentials.from_environment(self._url)
        self._clone = Clone(self._url, credentials, cache_dir, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Hand the cached clone on to the next run; dropping the object does so too."""
        self._clone.close()

    def default_branch(self) -> str:
        if branch := re.search(r"^ref: refs/heads/(.+)\tHEAD$", self._list("HEAD"), re.MULTILINE):
            return branch[1]
        raise self._not_found("default branch")

    def tip(self, branch: str | None = None, *, timeout: float | None = None) -> str | None:
        """Return the branch's commit without fetching it, or None if there is no such branch.

        With `timeout`, the host is asked once, no other thread is waited for, and the call takes no
        longer than that.
        """
        ref = _branch_ref(branch) if branch else "HEAD"
        if timeout is None:
            listing = self._list(ref)
        elif (result := self._clone.contact(_lister(ref), [ref], timeout)).status:
            raise result.error(f"read {self.display_url}", remote=True)
        else:
            listing = result.text
        found = re.search(rf"^(\w+)\t{re.escape(ref)}$", listing, re.MULTILINE)
        return found[1] if found else None

    def fetch(self, branch: str | None = None) -> str:
        """Fetch the tip of `branch`, or of the default branch, and return its commit id."""
        if commit := self._fetch_if_present(branch):
            return commit
        raise self._not_found(f"branch {branch}" if branch else "default branch")

    def fetch_ref(self, ref: str) -> str:
        """Fetch any ref, such as `refs/pull/7/head`, and return its commit id."""
        return self._clone.with_repair(lambda: self._clone.fetch(_checked_ref(ref))[0])

    def tree(self, commit: str) -> FileTree:
        """Return the files of a commit."""
        _check_commits(commit)
        return self._tree(commit)

    def merge(self, base: str, head: str) -> Merged | MergeConflict:
        """Return what merging commit `head` into commit `base` would give."""
        _check_commits(base, head)
        return self._clone.with_repair(lambda: history.merge(self._clone, base, head))

    def last_change_outside(self, commit: str, *folders: str) -> str | None:
        """Return the newest commit, from `commit` back, that changed a file outside `folders`."""
        _check_commits(commit)
        return self._clone.with_repair(
            partial(history.last_change_outside, self._clone, commit, folders)
        )

    def commits_since(self, before: str, after: str) -> list[str]:
        """Return the latest few of the branch's own commits after `before`, newest first."""
        _check_commits(before, after)
        return self._clone.with_repair(partial(history.commits_since, self._clone, before, after))

    def was_rewritten(self, before: str, after: str) -> bool:
        """Return whether a branch that went from `before` to `after` dropped commits on the way."""
        _check_commits(before, after)
        return self._find_ancestor(after, [before]) is None

    def publish(self, branch: str, render: Render) -> str | None:
        """Commit what `render` makes of the branch's files; return the commit, if one was needed.

        A missing branch is created with no history. If someone else pushes first, `render` is
        called again on their files, so it must do nothing but render.

        A push that gets no clear answer may still have moved the branch, and others may have built
        on it since. So before each new try, the branch's history is searched for every such commit.
        """
        ref = _branch_ref(branch)
        parent = self._fetch_if_present(branch)
        unanswered: _Unanswered = {}
        for attempt in range(1, PUBLISH_ATTEMPTS + 1):
            tree = self._tree(parent or EMPTY_TREE)
            if not (wanted := render(tree)) or not (change := commits.effective(wanted, tree)):
                return None
            push = partial(self._push, ref, parent, change, unanswered)
            commit, failure = self._clone.with_repair(push)
            if failure is None:
                return commit
            pause(random.uniform(0, PUSH_BACKOFF.after(attempt)))
            tip = self._fetch_if_present(branch)
            if tip and (arrived := self._arrived(tip, unanswered)):
                return arrived
            if tip == parent and not _may_pass(failure, attempt):
                raise failure
            parent = tip
        raise PushRejectedError(f"{failure} (gave up after {PUBLISH_ATTEMPTS} attempts)")

    def check_push(self) -> None:
        """Raise unless we may push. Nothing is written, so rules for one branch go untested."""

        def push_nothing() -> None:
            commit = commits.commit(self._clone, None, Change({}, "Check access"))
            refspec = f"{commit}:refs/heads/fleetpack-check-{secrets.token_hex(4)}"
            result = self._clone.contact(["push", "--dry-run"], [refspec])
            if result.status:
                raise result.error(f"push to {self.display_url}", remote=True)

        self._clone.with_repair(push_nothing)
        if self._url.scheme == "file" and not os.access(self._url.address, os.W_OK):
            raise GitAccessError(f"cannot push to {self.display_url}: the folder is read-only")

    def _arrived(self, tip: str, unanswered: _Unanswered) -> str | None:
        """Return the commit of an unanswered push that did reach the branch, if there is one."""
        if not unanswered:
            return None
        # Reaching a parent ends the search: its child cannot lie further back.
        found = self._find_ancestor(tip, [*unanswered, *filter(None, unanswered.values())])
        return found if found in unanswered else None

    def _find_ancestor(self, tip: str, candidates: Sequence[str]) -> str | None:
        return self._clone.with_repair(partial(history.find_ancestor, self._clone, tip, candidates))

    def _push(
        self, ref: str, parent: str | None, change: Change, unanswered: _Unanswered
    ) -> tuple[str, GitError | None]:
        """Commit `change` and push it once. The commit stays in `unanswered` unless refused."""
        if parent:
            self._clone.require(parent)
        commit = commits.commit(self._clone, parent, change)
        # A compare-and-swap, which overwrites nothing since our commit is a child of `parent`.
        # A plain push would also succeed after a rewind, and bring the dropped commits back.
        only_if_unmoved = f"--force-with-lease={ref}:{parent or ''}"
        was_sent_before = commit in unanswered
        unanswered[commit] = parent
        try:
            result = self._clone.contact(["push", "--quiet", only_if_unmoved], [f"{commit}:{ref}"])
        except GitUnreachableError as error:
            return commit, error
        if not result.status:
            return commit, None
        doing = f"push to {ref.removeprefix('refs/heads/')} of {self.display_url}"
        if "rejected]" in result.complaint:
            if not was_sent_before:
                del unanswered[commit]
            return commit, PushRejectedError(f"cannot {doing}: {result.complaint}")
        failure = result.error(doing, remote=True)
        if isinstance(failure, CommandError):
            raise failure
        return commit, failure

    def _fetch_if_present(self, branch: str | None) -> str | None:
        def fetch() -> str | None:
            tip = self.tip(branch)
            if tip is None or self._clone.has(tip):
                return tip
            return self._clone.fetch(_branch_ref(branch) if branch else "HEAD")[0]

        return self._clone.with_repair(fetch)

    def _tree(self, object_id: str) -> GitTree:
        return GitTree(self._clone, object_id, restore=partial(self._clone.fetch, object_id))

    def _list(self, *refs: str) -> str:
        return self._clone.with_repair(lambda: self._clone.read_remote(_lister(*refs), refs).text)

    def _not_found(self, what: str) -> BranchNotFoundError:
        branches = re.findall(r"\trefs/heads/(.+)", self._list())
        listed = ", ".join(branches[:10]) + (", ..." if len(branches) > 10 else "")
        hint = f"its branches are {listed}" if branches else "it is empty"
        return BranchNotFoundError(f"{self.display_url} has no {what}: {hint}")


def _lister(*refs: str) -> list[str]:
    return ["ls-remote", "--symref" if "HEAD" in refs else "--heads"]


def _may_pass(failure: GitError, attempt: int) -> bool:
    if isinstance(failure, GitUnreachableError):
        return attempt < UNREACHABLE_ATTEMPTS
    return bool(CONTENDED.search(str(failure)))


def _branch_ref(branch: str) -> str:
    return _checked_ref(f"refs/heads/{branch.removeprefix('refs/heads/')}")


def _checked_ref(ref: str) -> str:
    if not ref.startswith("refs/") or _NOT_IN_A_REF.search(ref) or not ref.isprintable():
        raise UsageError(f"{ref.removeprefix('refs/heads/')!r} is not a valid name in Git")
    return ref


def _check_commits(*commits: str) -> None:
    for commit in commits:
        if not _OBJECT_ID.fullmatch(commit):
            raise UsageError(f"{commit!r} is not a full commit id")
