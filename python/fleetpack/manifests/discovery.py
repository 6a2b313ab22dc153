"""Finds the files under a path that are read, and the folders that kustomize builds."""

import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from fleetpack.manifests.folders import Folders, Item, join
from fleetpack.manifests.validation import Collector
from fleetpack.support import limits
from fleetpack.support.files import decode

IGNORE_FILE = ".fleetpackignore"
KUSTOMIZATION_FILES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
EXTENSIONS = (".yaml", ".yml", ".json")
_MAY_BE_MANIFEST = re.compile(r"\.(ya?ml|json|jsonnet|tpl|tmpl|gotmpl|j2)\b|^Kustomization$", re.I)
_PLAINLY_FILES = (".md", ".txt", ".rst", ".sh", ".py", ".go", ".tf", ".toml", ".png", ".svg")
OR_IGNORE = f"or list it in {IGNORE_FILE}"

# True if a path is ignored, False if it is let back in, None if the file doesn't say.
_Rule: TypeAlias = Callable[[str], bool | None]


@dataclass
class Found:
    files: list[str] = field(default_factory=list)
    kustomized: list[str] = field(default_factory=list)  # folders
    charts: list[str] = field(default_factory=list)
    # What may be a manifest under those two, and templates. It counts only if something names it.
    enclosed: list[str] = field(default_factory=list)


def why_unreadable(item: Item) -> str | None:
    """Say why a file can't be read, with the remedy, or return None if it can."""
    if item.type == "symlink":
        return "is a symbolic link, and links are not followed: commit the file itself"
    if item.type == "submodule":
        return "is a Git submodule, and those are not fetched: commit its files"
    if item.type == "special":
        return "is not a regular file: replace it with one"
    if item.size > limits.FILE_BYTES:
        return f"{limits.too_large(limits.FILE_BYTES)}: split it"
    return None


def discover(repository: Folders, start: str, collector: Collector) -> Found:
    """Walk the folder `start`, and return its files, kustomizations and Helm charts."""
    walk = _Walk(repository, collector)
    pending = [(start, walk.inherited_rules(start))]
    while pending:
        folder, rules = pending.pop()
        try:
            pending += reversed(walk.visit(folder, rules, named=folder == start))
        except OSError as error:
            collector.error(repository.show(folder), f"cannot read this folder: {error.strerror}")
    return walk.found


class _Walk:
    def __init__(self, repository: Folders, collector: Collector) -> None:
        self.found = Found()
        self._repository, self._collector = repository, collector

    def inherited_rules(self, start: str) -> list[_Rule]:
        """Return the ignore rules of the folders above `start`.

        A rule that ignores all of `start` is left out, since the user has named that folder.
        """
        rules, folder = [], ""
        for name in filter(None, start.split("/")) if self._repository.bounded else ():
            rules += self._rules(folder, self._repository.find(join(folder, IGNORE_FILE)))
            folder = join(folder, name)
        return [rule for rule in rules if not rule(start + "/")]

    def visit(self, folder: str, rules: list[_Rule], named: bool) -> list[tuple[str, list[_Rule]]]:
        """Note the folder's files, and return the folders to visit next."""
        children, skipped = self._repository.children(folder), self._collector.skipped
        rules = rules + self._rules(folder, children.get(IGNORE_FILE))
        if any(
            name in children and not _ignored(join(folder, name), rules)
            for name in KUSTOMIZATION_FILES
        ):
            self.found.kustomized.append(folder)
            self._enclose(folder, rules)
            return []
        if "Chart.yaml" in children:
            skipped["Helm charts"] += 1
            self.found.charts.append(folder)
            self._enclose(folder, rules)
            if named:
                message = "is a Helm chart, which is skipped: render it with `helm template`"
                self._collector.warn(self._repository.show(folder), message)
            return []
        subfolders, reports = [], _report_files(folder, children)
        for name, item in children.items():
            path, is_folder = join(folder, name), item.type in ("folder", "submodule")
            if name in reports or name == ".git":
                continue
            if not _matters(name, item):
                is_template = _MAY_BE_MANIFEST.search(name) and not why_unreadable(item)
                if is_template and not _is_hidden(name) and not _ignored(path, rules):
                    self.found.enclosed.append(path)
                continue
            if _is_hidden(name):
                skipped["hidden paths"] += 1
            elif _ignored(path + "/" * is_folder, rules):
                skipped["ignored paths"] += 1
            elif item.type == "folder":
                subfolders.append((path, rules))
            else:
                self._file(path, item)
        return subfolders

    def _enclose(self, top: str, top_rules: list[_Rule]) -> None:
        quiet, pending = _Walk(self._repository, Collector()), [(top, top_rules)]
        while pending:
            folder, rules = pending.pop()
            try:
                children = self._repository.children(folder)
            except OSError:
                continue  # a kustomization that needs it says so
            if folder != top:
                rules = rules + quiet._rules(folder, children.get(IGNORE_FILE))
            reports = _report_files(folder, children)
            for name, item in children.items():
                path, is_folder = join(folder, name), item.type == "folder"
                if name in reports or _is_hidden(name) or _ignored(path + "/" * is_folder, rules):
                    continue
                if is_folder:
                    pending.append((path, rules))
                elif _MAY_BE_MANIFEST.search(name) and not why_unreadable(item):
                    self.found.enclosed.append(path)

    def _file(self, path: str, item: Item) -> None:
        if (why := why_unreadable(item)) is None:
            self.found.files.append(path)
        elif path.lower().endswith(EXTENSIONS):
            self._collector.error(self._repository.show(path), f"{why}, {OR_IGNORE}")
        else:
            self._collector.warn(self._repository.show(path), f"{why}, {OR_IGNORE}")
            self._collector.unread.add(self._repository.show(path))

    def _rules(self, folder: str, item: Item | None) -> list[_Rule]:
        if item is None or item.type == "folder":
            return []
        from pathspec import GitIgnoreSpec

        path = join(folder, IGNORE_FILE)
        if why := why_unreadable(item):
            self._collector.error(self._repository.show(path), why)
            return []
        [(_, data)] = self._repository.read([path])
        try:
            if isinstance(data, OSError):
                raise ValueError(data.strerror)
            spec = GitIgnoreSpec.from_lines(decode(data).splitlines())
        except ValueError as error:
            self._collector.error(self._repository.show(path), f"cannot be used: {error}")
            return []
        return [lambda path: spec.check_file(path.removeprefix(join(folder, ""))).include]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "node_modules"


def _ignored(path: str, rules: list[_Rule]) -> bool:
    """Return whether a path is ignored. As in Git, the nearest file that has a say decides."""
    verdicts = (rule(path) for rule in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _matters(name: str, item: Item) -> bool:
    if item.type in ("folder", "submodule") or name.lower().endswith(EXTENSIONS):
        return True
    may_be_folder = not name.lower().endswith(_PLAINLY_FILES)
    return item.type == "symlink" and may_be_folder


def _report_files(folder: str, children: Mapping[str, Item]) -> tuple[str, ...]:
    """Return the names in this folder that belong to our own report, and are no manifests.

    Manifests beside a report are read, since `clusters/<name>/` is Flux's layout too.
    """
    is_report = posixpath.basename(posixpath.dirname(folder)) == "clusters"
    return ("report.json", "status") if is_report and "report.json" in children else ()
