"""Loads the manifests of a commit or a folder. A bad manifest becomes a problem, not an error."""

import gc
import posixpath
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from fleetpack.manifests.discovery import KUSTOMIZATION_FILES, Found, discover, why_unreadable
from fleetpack.manifests.folders import CommitFolders, DiskFolders, Folders, normalise
from fleetpack.manifests.plain_files import read_file
from fleetpack.manifests.survey import Unread, survey, warn_of_unread
from fleetpack.manifests.validation import Collector, GivingUpError
from fleetpack.model.desired import Desired
from fleetpack.support import limits
from fleetpack.support.files import FileTree
from fleetpack.support.wording import did_you_mean

STDIN = Path("-")


def load_tree(tree: FileTree, path: str = ".") -> Desired:
    """Load the manifests in a folder or file of `tree`. Problems name files from its root."""
    with _collecting() as collector:
        if (start := normalise(path.lstrip("/"))) is None:
            collector.error(path, "this path leaves the repository")
        else:
            repository = CommitFolders(tree)
            warn_of_unread(repository, _load(repository, start, collector, set()), collector)
    return collector.finish()


def load_paths(paths: Sequence[Path]) -> Desired:
    """Load the manifests in files and folders on disk. A file that is named twice is read once."""
    return collect_paths(paths).finish()


def collect_paths(paths: Sequence[Path]) -> Collector:
    seen: dict[Path, set[str]] = {}
    left_out = []
    with _collecting() as collector:
        for path in map(Path, paths):
            try:
                if path == STDIN or path.is_fifo() or path.is_char_device():
                    _load_stream(path, collector)
                    continue
                repository = DiskFolders(path)
                done = seen.setdefault(repository.root, set())
                left_out.append((repository, _load(repository, repository.start, collector, done)))
            except OSError as error:
                collector.error(str(path), f"cannot be read: {error.strerror}")
            except RuntimeError:  # how `resolve` reports it before Python 3.13
                if not path.is_symlink():
                    raise
                collector.error(str(path), "cannot be read: its links form a loop")
        for repository, unread in left_out:
            done = seen[repository.root]  # another of the paths may have named it
            warn_of_unread(repository, {p: unread[p] for p in unread.keys() - done}, collector)
    return collector


@contextmanager
def _collecting() -> Iterator[Collector]:
    # Loading makes many objects and no garbage, so the collector's passes would be wasted.
    was_enabled = gc.isenabled()
    gc.disable()
    collector = Collector()
    try:
        yield collector
    except GivingUpError as error:
        collector.error(error.file, str(error))
    finally:
        if was_enabled:
            gc.enable()


def _load(
    repository: Folders, start: str, collector: Collector, done: set[str]
) -> dict[str, Unread]:
    """Load everything under `start` that is not `done`, and return the files that were left out."""
    found, (folder, name) = _find(repository, start, collector), posixpath.split(start)
    wanted = survey(repository, folder if name in KUSTOMIZATION_FILES else start, found, collector)
    if builds := [build for build in wanted.builds.values() if build.folder not in done]:
        from fleetpack.manifests.kustomize import load_kustomized

        done |= {*wanted.builds, *load_kustomized(repository, builds, collector)}
    files = [path for path in dict.fromkeys(wanted.files) if path not in done]
    done.update(files)
    others = repository.read([path for path in files if path not in wanted.contents])
    for path in files:
        data = wanted.contents.pop(path) if path in wanted.contents else next(others)[1]
        if isinstance(data, OSError):
            collector.error(repository.show(path), f"cannot be read: {data.strerror}")
        else:
            read_file(repository.show(path), data, collector)
    return wanted.unread


def _find(repository: Folders, start: str, collector: Collector) -> Found:
    item, (folder, name) = repository.find(start), posixpath.split(start)
    if item is None:
        parent = repository.find(folder)
        siblings = repository.children(folder) if parent and parent.type == "folder" else {}
        hint = did_you_mean(name, siblings)
        collector.error(repository.show(start), f"no such file or folder{hint}")
    elif item.type == "folder":
        return discover(repository, start, collector)
    elif why := why_unreadable(item):
        collector.error(repository.show(start), why)
    elif name in KUSTOMIZATION_FILES:
        return Found(
            kustomized=[folder], enclosed=discover(repository, folder, Collector()).enclosed
        )
    else:
        return Found(files=[start])
    return Found()


def _load_stream(path: Path, collector: Collector) -> None:
    """Load manifests from standard input or a pipe, such as the output of `helm template`."""
    name = "<stdin>" if path == STDIN else str(path)
    with nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as stream:
        data = stream.read(limits.FILE_BYTES + 1)
    if len(data) > limits.FILE_BYTES:
        collector.error(name, limits.too_large(limits.FILE_BYTES))
    elif path == STDIN and not data.strip():
        collector.error(name, "is empty: did the command before it fail?")
    else:
        read_file(name, data, collector)
