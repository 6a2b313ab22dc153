"""Answers questions about history, and deepens the clone only as far as an answer needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from fleetpack.git.clone import Clone
from fleetpack.git.command import GitError
from fleetpack.git.tree import GitTree
from fleetpack.support.files import FileTree

DEPTHS = (16, 256, 4096, 2**31 - 1)  # Git takes the last to mean all of it
RECENT_COMMITS = 30
USAGE_ERROR = 129


@dataclass(frozen=True)
class Merged:
    tree: FileTree
    changed_paths: tuple[str, ...]
    """What merging changes on the base."""
    merge_base: str


@dataclass(frozen=True)
class MergeConflict:
    paths: tuple[str, ...]
    merge_base: str


def merge(clone: Clone, base: str, head: str) -> Merged | MergeConflict:
    """Return the files that merging `head` into `base` would give, or the paths in conflict."""
    merge_base = _merge_base(clone, base, head)
    command = ("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", base, head)
    result = clone.attempt(*command)
    if result.status == USAGE_ERROR:
        raise GitError("merging a pull request needs Git 2.38 or later")
    if result.status not in (0, 1) or not result.output:
        raise result.error(f"merge {head[:12]} into {base[:12]}")
    tree_id, *conflicts = result.text.split("\0")[:-1]
    if result.status:
        return MergeConflict(tuple(sorted(set(conflicts))), merge_base)
    tree = GitTree(clone, tree_id, restore=lambda: merge(clone, base, head))
    return Merged(tree, changed_paths(clone, base, tree_id), merge_base)


def changed_paths(clone: Clone, before: str, after: str) -> tuple[str, ...]:
    options = ("-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none")
    return tuple(sorted(clone.run("diff-tree", *options, before, after).text.split("\0")[:-1]))


def last_change_outside(clone: Clone, commit: str, folders: Sequence[str]) -> str | None:
    outside = [":(top)", *(f":(top,exclude,literal){folder.strip('/')}" for folder in folders)]
    found = ""
    for _ in _deepening(clone, commit):
        found = clone.run("rev-list", "-1", "--first-parent", commit, "--", *outside).text
        # The oldest commit that we have seems to add every file, whatever it really did.
        if found not in clone.shallow_commits():
            break
    return found or None


def commits_since(clone: Clone, before: str, after: str) -> list[str]:
    clone.fetch(after, depth=RECENT_COMMITS)
    recent = clone.run("rev-list", f"-{RECENT_COMMITS}", "--first-parent", after).text.split()
    return recent[: recent.index(before)] if before in recent else recent


def find_ancestor(clone: Clone, tip: str, candidates: Sequence[str]) -> str | None:
    """Return the first of `candidates` that is `tip` or lies in its history, if any does.

    The candidates are never fetched: a host need not serve a commit that no branch has any more.
    Nor is the whole history, since nobody adds thousands of commits between two passes.
    """
    for _ in islice(_deepening(clone, tip), len(DEPTHS)):
        ancestors = set(clone.run("rev-list", tip).text.split())
        if found := [commit for commit in candidates if commit in ancestors]:
            return found[0]
        if clone.shallow_commits().isdisjoint(ancestors):
            break
    return None


def _merge_base(clone: Clone, base: str, head: str) -> str:
    for _ in _deepening(clone, base, head):
        # A common ancestor is not enough: a nearer one may hide behind a cut in the history.
        unshared = clone.run("rev-list", f"{base}...{head}").text.split()
        if clone.shallow_commits().isdisjoint(unshared):
            break
    result = clone.attempt("merge-base", base, head)
    if result.status and result.complaint:
        raise result.error(f"compare {head[:12]} with {base[:12]}")
    if result.status:
        raise GitError(f"{head[:12]} has no history in common with {base[:12]}")
    return result.text


def _deepening(clone: Clone, *commits: str) -> Iterator[None]:
    """Yield once with the commits present, and again after each deeper fetch of their history."""
    clone.require(*commits)
    yield
    for depth in DEPTHS:
        clone.fetch(*commits, depth=depth)
        yield
