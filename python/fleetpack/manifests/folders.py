"""Lists and reads files, folder by folder, from a Git commit or from disk. No link is followed."""

import os
import posixpath
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from io import FileIO
from pathlib import Path
from typing import Literal, NamedTuple

from fleetpack.support.files import FileTree


class Item(NamedTuple):
    type: Literal["file", "folder", "symlink", "submodule", "special"]
    size: int = 0


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(join(folder, ""))


def normalise(path: str) -> str | None:
    """Return the path from the root, which itself is "". Return None if it leaves the root."""
    path = posixpath.normpath(path)
    if path.startswith("/") or path.partition("/")[0] == "..":
        return None
    return "" if path == "." else path


def _printable(path: str) -> str:
    """Escape a file name that is not UTF-8, since JSON output must be."""
    return path if path.isascii() else path.encode(errors="backslashreplace").decode()


class Folders(ABC):
    # False for a folder outside any Git work tree, whose root is only the file system's.
    bounded = True

    @abstractmethod
    def children(self, folder: str) -> Mapping[str, Item]:
        """Return what is in a folder, sorted by name. Raises OSError."""

    @abstractmethod
    def read(self, paths: Sequence[str]) -> Iterator[tuple[str, bytes | OSError]]: ...

    def show(self, path: str) -> str:
        """Return the path as messages give it."""
        return _printable(path or ".")

    def find(self, path: str) -> Item | None:
        """Return what is at the path, or the link or submodule that is on the way there."""
        item, folder = Item("folder"), ""
        for name in filter(None, path.split("/")):
            if item.type != "folder":
                return item if item.type in ("symlink", "submodule") else None
            if (child := self._child(folder, name)) is None:
                return None
            item, folder = child, join(folder, name)
        return item

    def _child(self, folder: str, name: str) -> Item | None:
        return self.children(folder).get(name)


class CommitFolders(Folders):
    def __init__(self, tree: FileTree) -> None:
        self._tree = tree
        folders: dict[str, dict[str, Item]] = defaultdict(dict)
        for entry in tree.entries():
            # Git can be made to store such names, and they must never reach the disk.
            if normalise(entry.path) != entry.path:
                continue
            path, item = entry.path, Item(entry.type, entry.size)
            while path:
                path, _, name = path.rpartition("/")
                known = path in folders
                folders[path][name] = item
                if known:
                    break
                item = Item("folder")
        self._folders = {path: dict(sorted(found.items())) for path, found in folders.items()}

    def children(self, folder: str) -> Mapping[str, Item]:
        return self._folders.get(folder, {})

    def read(self, paths: Sequence[str]) -> Iterator[tuple[str, bytes | OSError]]:
        return self._tree.read(paths) if paths else iter(())


class DiskFolders(Folders):
    """The work tree around a path that the user named. That path itself may be a link."""

    def __init__(self, named: Path) -> None:
        real = named.resolve()
        root = next((up for up in (real, *real.parents) if os.path.lexists(up / ".git")), None)
        self.bounded = root is not None
        self.root = root or Path(real.anchor)
        self.start = normalise(real.relative_to(self.root).as_posix()) or ""
        self._named = named.as_posix()

    def children(self, folder: str) -> Mapping[str, Item]:
        with os.scandir(self.root / folder) as found:
            return dict(sorted((entry.name, _item(entry)) for entry in found))

    def read(self, paths: Sequence[str]) -> Iterator[tuple[str, bytes | OSError]]:
        for path in paths:
            try:
                # pathlib would take longer than the read.
                with FileIO(posixpath.join(self.root, path)) as file:
                    content = file.readall()
                yield path, content
            except OSError as error:
                yield path, error

    def show(self, path: str) -> str:
        if path.startswith(inside := join(self.start, "")):
            relative = path.removeprefix(inside)
        else:
            relative = posixpath.relpath(f"/{path}", f"/{self.start}")
        return _printable(posixpath.normpath(posixpath.join(self._named, relative)))

    def _child(self, folder: str, name: str) -> Item | None:
        try:
            return _item(self.root / folder / name)
        except (FileNotFoundError, ValueError):
            return None


def _item(entry: os.DirEntry[str] | Path) -> Item:
    if entry.is_symlink():
        return Item("symlink")
    if entry.is_dir():
        return Item("folder")
    size = entry.stat().st_size
    return Item("file", size) if entry.is_file() else Item("special")
