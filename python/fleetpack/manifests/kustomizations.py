"""Follows a kustomization's references, so that kustomize gets the repository's files only.

No flag keeps kustomize from fetching a URL, so every field that can name a file is checked here.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from fleetpack.manifests.discovery import (
    IGNORE_FILE,
    KUSTOMIZATION_FILES,
    why_unreadable,
)
from fleetpack.manifests.folders import Folders, join, normalise
from fleetpack.manifests.metadata import unknown_field
from fleetpack.support import limits
from fleetpack.support.documents.reading import Document, parse_documents
from fleetpack.support.fields import FieldPath, Json
from fleetpack.support.files import UNDECODABLE, decode
from fleetpack.support.problems import Finding, Problem

# "plugin" files configure a built-in generator or transformer, and may name files in turn.
Role = Literal["resource", "plugin", "patch", "data"]

_FIELDS: dict[str, Role] = {
    **dict.fromkeys(("resources", "bases", "components"), "resource"),
    **dict.fromkeys(("generators", "transformers", "validators"), "plugin"),
    **dict.fromkeys(("patches", "patchesstrategicmerge", "patchesjson6902"), "patch"),
    **dict.fromkeys(("crds", "configurations", "openapi", "replacements"), "data"),
    **dict.fromkeys(("configmapgenerator", "secretgenerator"), "data"),
}
_OTHER_FIELDS = """
    apiversion kind metadata namespace nameprefix namesuffix labels commonlabels commonannotations
    images imagetags replicas vars generatoroptions sortoptions buildmetadata helmglobals
""".split()  # noqa: SIM905
_PATH_KEYS = ("path", "paths", "files", "envs", "env", "targetfilepath")
# In these, `path` names a field of an object.
_FIELD_SPECS = ("fieldspecs", "fields", "metadata", "target", "targets", "source")
_INLINE = re.compile(r"\n|^\s*\{")
_REMOTE = re.compile(r"://|^git::|^[^/]*@|^github\.com[/:]|^gh:|\?(ref|version)=", re.IGNORECASE)


class _Reference(NamedTuple):
    text: str
    role: Role
    field: FieldPath


class _Fault(NamedTuple):
    message: str
    is_gap: bool = False  # something isn't here to be read, which only the one who needs it minds


@dataclass
class Part:
    """What one kustomization of a build names itself."""

    files: set[str] = field(default_factory=set)
    kustomizations: list[tuple[str, Role]] = field(default_factory=list)
    gaps: list[Problem] = field(default_factory=list)
    charts: list[Problem] = field(default_factory=list)


@dataclass
class Build:
    """One kustomization, and all that it needs."""

    folder: str
    file: str = ""
    kustomizations: dict[str, Json] = field(default_factory=dict)  # by path
    files: dict[str, bytes] = field(default_factory=dict)
    resources: list[str] = field(default_factory=list)  # those of `files` that hold objects
    data: set[str] = field(default_factory=set)  # those of `files` that are only quoted
    problems: list[Problem] = field(default_factory=list)
    doubts: list[Problem] = field(default_factory=list)  # kustomize tells of these, if it is run
    parts: dict[str, Part] = field(default_factory=lambda: defaultdict(Part))  # by kustomization
    is_followed: bool = False  # only one of Flux's objects names it

    @property
    def is_component(self) -> bool:
        return self.kustomizations.get(self.file, {}).get("kind") == "Component"

    @property
    def used(self) -> set[str]:
        """Return the paths that the build reads. A Component's resources count for its users."""
        files = self.files.keys() - self.resources if self.is_component else self.files.keys()
        return {*files, *self.kustomizations}

    @property
    def patch_files(self) -> set[str]:
        return self.files.keys() - self.data - set(self.resources)

    def patches(self) -> Iterator[Any]:
        for kustomization in self.kustomizations.values():
            for key, value in kustomization.items():
                if _FIELDS.get(key.casefold()) == "patch" and isinstance(value, list):
                    yield from value
        for path in self.patch_files:
            yield decode(self.files[path])


def trace(repository: Folders, folder: str) -> Build:
    """Return the folder's kustomization with every file that it needs, or with its faults."""
    tracer = _Tracer(repository, Build(folder))
    try:
        tracer.folder(folder, "resource", ())
    except OSError as error:
        tracer.refuse_file(folder, f"cannot read a file that it needs: {error.strerror}")
    return tracer.build


class _Tracer:
    def __init__(self, repository: Folders, build: Build) -> None:
        self.build, self._repository = build, repository
        self._seen: set[tuple[str, Role, str]] = set()
        # The folder whose generators or transformers are being followed: their paths start there.
        self._user = ""
        self._part = Part()  # of the kustomization whose references are being followed

    def refuse_file(self, path: str, message: str) -> None:
        self.build.problems.append(Problem(file=self._repository.show(path), message=message))

    def folder(self, folder: str, role: Role, above: tuple[str, ...]) -> _Fault | None:
        """Follow the folder's kustomization, or return why a reference to the folder is wrong."""
        if folder in above:
            return _Fault("this makes the kustomizations include each other")
        if len(above) >= limits.NESTING:
            return _Fault(
                f"kustomizations are nested deeper than the limit of {limits.NESTING} levels"
            )
        children = self._repository.children(folder)
        paths = [join(folder, name) for name in KUSTOMIZATION_FILES if name in children]
        if not paths:
            return _Fault("this folder has no kustomization.yaml", is_gap=True)
        self.build.file = self.build.file or paths[0]
        self._part.kustomizations.append((paths[0], role))
        if len(paths) > 1:
            self.refuse_file(folder, "has more than one kustomization file: keep one")
        elif why := why_unreadable(children[posixpath.basename(paths[0])]):
            self.refuse_file(paths[0], why)
        elif self._is_new(folder, role):
            outer, self._part = self._part, self.build.parts[paths[0]]
            self._kustomization(paths[0], role, (*above, folder))
            self._part = outer
        return None

    def _kustomization(self, path: str, role: Role, above: tuple[str, ...]) -> None:
        documents = self._documents(path, self._read(path))
        if len(documents) > 1:
            self.refuse_file(path, "must hold one document")
        elif not documents:
            self.build.doubts.append(Problem(file=self._repository.show(path), message="is empty"))
        self.build.kustomizations[path] = documents[0].value if documents else {}
        for document in documents[:1]:
            for key, value in document.value.items():
                name = key.casefold()  # kustomize reads its fields in any letter case
                if role == "plugin" and name not in ("apiversion", "kind", "resources"):
                    message = "a folder of generators or transformers may only list resources"
                    self.build.problems.append(_problem(document, (key,), message))
                elif name.startswith("helmchart"):
                    message = "kustomize is run without Helm: move the chart to its own folder"
                    self._part.charts.append(_problem(document, (key,), message))
                elif name in _FIELDS:
                    self._user = self._user if role == "plugin" else above[-1]
                    wanted = role if name == "resources" else _FIELDS[name]
                    self._follow(_references(value, wanted, (key,)), document, above)
                elif name not in _OTHER_FIELDS:
                    message = unknown_field(key, (*_FIELDS, *_OTHER_FIELDS))
                    self.build.doubts.append(_problem(document, (key,), message))

    def _follow(
        self, references: Iterator[_Reference], document: Document, above: tuple[str, ...]
    ) -> None:
        for reference in references:
            if fault := self._resolve(reference, above):
                found = self._part.gaps if fault.is_gap else self.build.problems
                found.append(_problem(document, reference.field, fault.message))

    def _resolve(self, reference: _Reference, above: tuple[str, ...]) -> _Fault | None:
        text, role, _ = reference
        path = normalise(posixpath.join(above[-1], text))
        # Kustomize takes inline text that it cannot parse for a path, so that must be safe too.
        if path is not None and role != "resource" and _INLINE.search(text):
            return self._inline_plugins(text) if role == "plugin" else None
        if _REMOTE.search(text):
            remedy = f"copy the files into the repository, or list this folder in {IGNORE_FILE}"
            return _Fault(f"remote references are refused: {remedy}", is_gap=True)
        if path is None or ".git" in path.split("/"):
            return _Fault("this reference leaves the repository")
        item = self._repository.find(path)
        if item is None:
            # Data, such as a Secret's env file, is often kept out of Git.
            missing = _Fault(f"{self._repository.show(path)} does not exist", is_gap=True)
            return None if role == "data" else missing
        if why := why_unreadable(item):
            return _Fault(f"{self._repository.show(path)} {why}", is_gap=item.type == "submodule")
        if item.type == "folder":
            return self.folder(path, role, above) if role in ("resource", "plugin") else None
        self._file(path, role, above)
        return None

    def _file(self, path: str, role: Role, above: tuple[str, ...]) -> None:
        self._part.files.add(path)
        if path not in self.build.files:
            data = self._read(path)
            self.build.files[path] = data if role == "data" else _as_utf8(data)
            self.build.data.add(path)
        if role != "data":
            self.build.data.discard(path)
        if role == "resource" and self._is_new(path, role):
            self.build.resources.append(path)
        if role == "plugin":
            for document in self._documents(path, self.build.files[path]):
                self._follow(_references(document.value, "data", ()), document, (self._user,))

    def _inline_plugins(self, text: str) -> _Fault | None:
        for document in parse_documents("", text):
            if document.problems or not isinstance(document.value, dict | None):
                return _Fault("this inline configuration is not valid YAML")
            for reference in _references(document.value, "data", ()):
                if why := self._resolve(reference, (self._user,)):
                    return why
        return None

    def _is_new(self, path: str, role: Role) -> bool:
        key = (path, role, self._user if role == "plugin" else "")
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _read(self, path: str) -> bytes:
        [(_, data)] = self._repository.read([path])
        if isinstance(data, OSError):
            raise data
        return data

    def _documents(self, path: str, data: bytes) -> list[Document]:
        sound = []
        for document in parse_documents(self._repository.show(path), decode(data)):
            if problems := document.problems:
                self.build.problems += problems
            elif isinstance(document.value, dict):
                sound.append(document)
            elif document.value is not None:
                self.refuse_file(path, "must hold a mapping")
        return sound


def _as_utf8(data: bytes) -> bytes:
    text = decode(data)
    return data if UNDECODABLE in text else text.encode()


def _references(
    value: Any, role: Role, path: FieldPath, named: bool = True
) -> Iterator[_Reference]:
    """Yield each text that may name a file: in a list `named` for that, or under `path`."""
    if isinstance(value, str) and named and value.strip():
        # A generator's file may be given as `key=path`.
        keyed = any(str(step).casefold() == "files" for step in path[-2:])
        yield _Reference(value.split("=", 1)[-1] if keyed else value, role, path)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _references(item, role, (*path, index), named)
    elif isinstance(value, dict):
        for key, child in value.items():
            if (name := key.casefold()) not in _FIELD_SPECS:
                yield from _references(child, role, (*path, key), name in _PATH_KEYS)


def _problem(document: Document, path: FieldPath, message: str) -> Problem:
    return Problem.at(document.locate(path), Finding(path, message))
