"""The files of a commit, read straight from Git's objects."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Literal

from fleetpack.git.clone import Clone
from fleetpack.git.command import CommandError, GitError
from fleetpack.support.files import FileEntry

EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
BATCH_BYTES = 32 * 2**20
TYPES: dict[str, Literal["symlink", "submodule"]] = {"120000": "symlink", "160000": "submodule"}


class GitTree:
    """A `FileTree` of one commit. `restore` fetches its objects again if the clone loses them."""

    def __init__(self, clone: Clone, object_id: str, restore: Callable[[], object]) -> None:
        self._clone = clone
        self._object_id = object_id
        self._restore = restore

    def entries(self) -> Sequence[FileEntry]:
        return [entry for entry, _ in self._listing.values()]

    def read(self, paths: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        for batch in self._batches(paths):
            contents = self._clone.with_repair(partial(self._read_blobs, batch))
            yield from zip(batch, contents, strict=True)

    def blob_id(self, path: str) -> str | None:
        entry, object_id = self._listing.get(path, (None, None))
        return object_id if entry and entry.type == "file" else None

    @cached_property
    def _listing(self) -> dict[str, tuple[FileEntry, str]]:
        return self._clone.with_repair(self._list)

    def _batches(self, paths: Sequence[str]) -> Iterator[list[str]]:
        batch: list[str] = []
        size = 0
        for path in paths:
            if self.blob_id(path) is None:
                raise GitError(f"{path} is not a regular file in {self._object_id[:12]}")
            batch.append(path)
            size += self._listing[path][0].size
            if size >= BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _read_blobs(self, paths: Sequence[str]) -> list[bytes]:
        self._ensure_present()
        return [self._clone.content(self._listing[path][1]) for path in paths]

    def _list(self) -> dict[str, tuple[FileEntry, str]]:
        self._ensure_present()
        command = ("ls-tree", "-r", "-z", "--long", "--full-tree", self._object_id)
        return _parse_listing(self._clone.run(*command).output)

    def _ensure_present(self) -> None:
        if self._object_id != EMPTY_TREE and not self._clone.has(self._object_id):
            self._restore()


def is_plain_path(path: str) -> bool:
    """Return whether `path` stays inside a checkout, and out of its `.git`."""
    return "\0" not in path and {"", ".", "..", ".git"}.isdisjoint(path.lower().split("/"))


def _parse_listing(output: bytes) -> dict[str, tuple[FileEntry, str]]:
    listing = {}
    for record in output.decode(errors="surrogateescape").split("\0")[:-1]:
        details, _, path = record.partition("\t")
        mode, _, object_id, size = details.split()
        if not is_plain_path(path) or path in listing:
            raise GitError(f"the commit has a path that Git would not check out: {path!r}")
        if size == "BAD":
            raise CommandError(f"the clone has lost {path}")
        entry = FileEntry(path, 0 if size == "-" else int(size), TYPES.get(mode, "file"))
        listing[path] = (entry, object_id)
    return dict(sorted(listing.items()))
