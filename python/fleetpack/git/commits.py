"""Makes commits without a checkout."""

import hashlib
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass

from fleetpack.git.clone import Clone
from fleetpack.git.command import GitError
from fleetpack.git.tree import GitTree, is_plain_path
from fleetpack.support.redaction import redact

SCRATCH_REF = "refs/outgoing"


@dataclass(frozen=True)
class Change:
    """The files to write in one commit, and the commit's message."""

    files: Mapping[str, bytes | None]
    """New contents by path; `None` deletes a file. Other files stay as they are."""
    message: str


def effective(change: Change, tree: GitTree) -> Change | None:
    """Return the part of `change` that alters `tree`, or None if nothing would change."""
    existing = {entry.path for entry in tree.entries()}
    files = {
        path: content
        for path, content in change.files.items()
        if (path in existing if content is None else tree.blob_id(path) != _blob_id(content))
    }
    written = {path for path, content in files.items() if content is not None}
    _check_room(written, existing - files.keys())
    return Change(files, change.message) if files else None


def commit(clone: Clone, parent: str | None, change: Change) -> str:
    """Make a commit in the clone, on top of `parent`, and return its id."""
    stream = [
        f"reset {SCRATCH_REF}\ncommit {SCRATCH_REF}\n".encode(),
        f"committer {_identity()} {int(time.time())} +0000\n".encode(),
        _data(redact(change.message).replace("\0", "").strip().encode(errors="replace") + b"\n"),
        f"from {parent}\n".encode() if parent else b"",
    ]
    stream += [b"D %s\n" % _quoted(path) for path, data in change.files.items() if data is None]
    for path, content in change.files.items():
        if content is not None:
            stream += [b"M 100644 inline %s\n" % _quoted(path), _data(content)]
    clone.run("fast-import", "--quiet", "--force", "--done", stdin=b"".join([*stream, b"done\n"]))
    return clone.resolve(SCRATCH_REF)


def _check_room(written: set[str], kept: set[str]) -> None:
    """Raise if a file would replace a folder, or a folder a file. Git would do so silently."""
    files = written | kept
    folders = {folder for path in files for folder in _folders_above(path)}
    for path in sorted(written):
        if not is_plain_path(path):
            raise GitError(f"cannot write {path!r}: it is not a plain path inside the repository")
        if path in folders:
            raise GitError(f"cannot write {path}: it is a folder")
        if in_the_way := files.intersection(_folders_above(path)):
            raise GitError(f"cannot write {path}: {min(in_the_way)} is not a folder")


def _folders_above(path: str) -> list[str]:
    return [path[: slash.start()] for slash in re.finditer("/", path)]


def _identity() -> str:
    name = os.environ.get("GIT_AUTHOR_NAME") or "fleetpack"
    email = os.environ.get("GIT_AUTHOR_EMAIL") or "fleetpack@fleetpack.invalid"
    return "{} <{}>".format(*(re.sub(r"[<>\n]", "", part) for part in (name, email)))


def _blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False).hexdigest()


def _data(content: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(content), content)


def _quoted(path: str) -> bytes:
    escaped = path.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'.encode(errors="surrogateescape")
