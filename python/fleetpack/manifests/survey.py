"""Decides what to load from a path: what discovery finds, and what Flux's objects lead to.

Whatever holds one of our kinds and is still left out gets a warning.
"""

import posixpath
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace

import msgspec

from fleetpack.manifests import flux
from fleetpack.manifests.discovery import EXTENSIONS, OR_IGNORE, Found, discover
from fleetpack.manifests.flux import FluxPath, flux_paths
from fleetpack.manifests.folders import Folders, is_within
from fleetpack.manifests.kustomizations import Build, trace
from fleetpack.manifests.recognition import holds_our_object, worth_parsing
from fleetpack.manifests.validation import Collector
from fleetpack.support import limits
from fleetpack.support.files import decode

_FROM_CLUSTER = "let that tool apply it and run with --from-cluster"


@dataclass(frozen=True)
class Unread:
    why: str
    brakes: bool  # another tool may be applying it, so its objects must not be pruned


@dataclass
class Survey:
    files: list[str] = field(default_factory=list)
    contents: dict[str, bytes] = field(default_factory=dict)  # of most, to spare reading them again
    builds: dict[str, Build] = field(default_factory=dict)  # by folder
    unread: dict[str, Unread] = field(default_factory=dict)  # by path


def survey(repository: Folders, start: str, found: Found, collector: Collector) -> Survey:
    return _Surveyor(repository, start, found, collector).run()


def warn_of_unread(repository: Folders, unread: dict[str, Unread], collector: Collector) -> None:
    for path, text in _texts(repository, unread):
        if holds_our_object(text):
            why, file = unread[path].why, repository.show(path)
            collector.warn(file, f"holds one of our kinds, but is not read: {why}, {OR_IGNORE}")
            if unread[path].brakes:
                collector.unread.add(file)


class _Surveyor:
    def __init__(self, repository: Folders, start: str, found: Found, collector: Collector) -> None:
        self._repository, self._start, self._found = repository, start, found
        self._collector = collector
        self._root = "" if repository.bounded else start
        self._survey = Survey(list(found.files))
        self._enclosed = set(found.enclosed)
        self._enclosing = {folder for path in found.enclosed for folder in _folders_above(path)}
        self._pending: deque[FluxPath] = deque()

    def run(self) -> Survey:
        found, result = self._found, self._survey
        result.builds = {folder: trace(self._repository, folder) for folder in found.kustomized}
        for build in result.builds.values():
            self._pending += _paths_in(build, self._root)
        self._pending += self._paths_in_files(found.files)
        self._pending = deque(_with_inherited_doubts(self._pending))
        refusals: dict[str, str] = {}
        seen = {self._start}
        while self._pending:
            target = self._pending.popleft()
            if target.folder not in seen:
                seen.add(target.folder)
                refusals |= self._follow(target)

        used = {path for build in result.builds.values() for path in build.used}
        homes = {
            posixpath.dirname(path)
            for build in result.builds.values()
            for path in build.kustomizations
        }
        for path in self._enclosed.union(refusals).difference(used, result.files):
            result.unread[path] = self._why_unread(path, refusals.get(path), homes)
        return result

    def _follow(self, target: FluxPath) -> dict[str, str]:
        """Add the folder to the survey, or return the files that stay unread, and why."""
        folder = target.folder
        is_outside = not is_within(folder, self._start)
        if is_outside:
            if is_within(self._start, folder) or not target.is_ours:
                return {}
        elif folder not in self._enclosing or folder in self._survey.builds:
            return {}  # it is read anyway, or ignored
        item = self._repository.find(folder)
        if item is None or item.type != "folder":
            return {}
        scratch = Collector()
        found = discover(self._repository, folder, scratch)
        builds = [trace(self._repository, each) for each in found.kustomized]
        texts = dict(_texts(self._repository, found.files))
        built = {path: decode(data) for build in builds for path, data in build.files.items()}
        built |= {
            path: msgspec.json.encode(value).decode()  # for its inline patches
            for build in builds
            for path, value in build.kustomizations.items()
        }
        ours = {path: text for path, text in (texts | built).items() if worth_parsing(text)}
        named_by = f"the Flux Kustomization in {self._repository.show(target.file)}"
        if is_outside:
            why = f"{named_by} leads to it, out of this path. Give a path that holds both"
            return dict.fromkeys((*ours, *found.enclosed), why)

        doubt = target.passed_down()
        self._pending += (path for build in builds for path in _paths_in(build, self._root, doubt))
        self._pending += (
            each for p, text in texts.items() for each in flux_paths(p, text, self._root, doubt)
        )
        if why := target.why_unsafe(ours.values()):
            return dict.fromkeys(ours, f"{named_by} leads to it, but {why}. Either {_FROM_CLUSTER}")
        self._collector.tolerate(scratch.problems)
        self._survey.files += (path for path in texts if path in ours)
        for build in builds:
            build.is_followed = True
            self._survey.builds.setdefault(build.folder, build)
        return {}

    def _paths_in_files(self, paths: list[str]) -> Iterator[FluxPath]:
        room = limits.FILE_BYTES
        for path, data in self._repository.read(paths):
            if isinstance(data, OSError):
                continue
            if (room := room - len(data)) > 0:
                self._survey.contents[path] = data
            yield from flux_paths(path, decode(data), self._root)

    def _why_unread(self, path: str, refusal: str | None, homes: set[str]) -> Unread:
        if refusal:
            return Unread(refusal, brakes=path in self._enclosed)
        if any(is_within(path, chart) for chart in self._found.charts):
            return Unread(f"Helm charts are not rendered. Either {_FROM_CLUSTER}", brakes=True)
        if not path.lower().endswith(EXTENSIONS):
            return Unread("only .yaml, .yml and .json files are. Rename it", brakes=False)
        # Beside a kustomization that is built, it was left out on purpose.
        is_beside = posixpath.dirname(path) in homes
        return Unread("no kustomization that is built lists it. Add it to one", not is_beside)


def _with_inherited_doubts(paths: Collection[FluxPath]) -> Iterator[FluxPath]:
    """Yield the paths, each with any doubt about the Kustomization that applies its file.

    Discovery finds a Kustomization object without passing through the one that applies it.
    """
    above = {path.folder: path for path in paths if path.is_ours and path.passed_down()}
    for path in paths:
        parents = (above[folder] for folder in _folders_above(path.file) if folder in above)
        if parent := next((each for each in parents if each is not path), None):
            path = replace(path, doubt=f"another one applies it, and {parent.passed_down()}")
        yield path


def _paths_in(build: Build, root: str, doubt: str = "") -> Iterator[FluxPath]:
    if build.is_component:
        return
    if not doubt and any(map(flux.redirects, build.patches())):
        doubt = "a patch above it may change it"
    for path in build.resources:
        yield from flux_paths(path, decode(build.files[path]), root, doubt)


def _texts(repository: Folders, paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    for path, data in repository.read(sorted(paths)):
        if isinstance(data, bytes):
            yield path, decode(data)


def _folders_above(path: str) -> Iterator[str]:
    while path:
        yield (path := posixpath.dirname(path))
