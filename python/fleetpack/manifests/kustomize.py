"""Builds kustomizations in a scratch folder that holds only the files they name."""

import os
import posixpath
import re
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec

from fleetpack.manifests.folders import Folders, normalise
from fleetpack.manifests.kustomizations import Build, Part
from fleetpack.manifests.plain_files import is_stand_in, read_file
from fleetpack.manifests.recognition import MANAGED, worth_parsing
from fleetpack.manifests.validation import Collector, Entry, entries_of, key_of
from fleetpack.support import limits
from fleetpack.support.documents.reading import Document, parse_documents
from fleetpack.support.errors import UsageError
from fleetpack.support.fields import Json, lookup, replace_at
from fleetpack.support.files import decode
from fleetpack.support.problems import Problem

_EMPTY: Json = {"resources": [], "namespace": "default"}  # kustomize refuses one with no field set
_ORIGIN = "config.kubernetes.io/origin"
_ORIGIN_PATH = re.compile(r"^path: (.+)$", re.MULTILINE)
# Kustomize quotes whole objects, Secrets too, so only these parts of its complaints are passed on.
_ID = r"\w+\.\w+\.[\w.\[\]-]+/[\w.:-]+(?:\[noNs\])?"
_CAUSES = re.compile(
    "|".join(
        (
            rf"no (?:matches for (?:Id|target)|resource matches strategic merge patch) \"?{_ID}\"?",
            rf"(?:already registered id|multiple matches for Id):? {_ID}",
            r'invalid Kustomization: json: unknown field "[\w-]+"',
            r"cannot unmarshal \w+ into Go struct field [\w.]+ of type [\w.\[\]]+",
            r"(?:add|remove|replace|move|copy) operation does not apply",
            r"(?:lstat|open) [\w./-]+: no such file or directory",
            r"missing (?:metadata\.name|kind|Resource metadata)",
            r"unable to parse SM or JSON patch",
            r"must specify a target for JSON patch",
            r"external plugins disabled",
            r"invalid literal source",
            r"kustomization\.yaml is empty",
            r"is not in or below",
            r"cycle detected",
            r"MalformedYAMLError",
            r"(?<= )in File: [\w./-]+",
        )
    )
)


def load_kustomized(repository: Folders, builds: Sequence[Build], collector: Collector) -> set[str]:
    """Load each kustomization that no other includes, and return the files that they cover."""
    # A Component counts only through the kustomizations that use it.
    users = [build for build in builds if not build.is_component]
    included = {path for build in users for path in build.kustomizations if path != build.file}
    for build in builds:
        if build.file in included:
            # Kustomizations that include each other are all included, and none is built.
            collector.problems += () if build.is_followed else build.problems
            continue
        ours = _parts_with_our_kinds(build)
        if build.is_component or build.file not in ours:
            _skip(repository, build, collector)
        elif problems := build.problems + _leave_out_gaps(build, ours, collector):
            collector.problems += problems
        else:
            _load(repository, build, collector)
    patches = (build.patch_files for build in builds)
    return set[str]().union(*patches, *(build.resources for build in users))


def _parts_with_our_kinds(build: Build) -> set[str]:
    """Return the kustomizations whose files or patches hold our kinds, and those above them."""
    files = {path for path, data in build.files.items() if worth_parsing(decode(data))}
    above = defaultdict(list)
    pending = []
    for path, part in build.parts.items():
        for below, _ in part.kustomizations:
            above[below].append(path)
        inline = msgspec.json.encode(build.kustomizations.get(path)).decode()
        if not files.isdisjoint(part.files) or worth_parsing(inline):
            pending.append(path)
    found = set()
    while pending:
        if (path := pending.pop()) not in found:
            found.add(path)
            pending += above[path]
    return found


def _leave_out_gaps(build: Build, ours: set[str], collector: Collector) -> list[Problem]:
    """Empty the bases that can't be built and hold none of our kinds, and return the other gaps.

    That is safe because a base changes only its own objects. A Component or a transformer may
    change any object.
    """
    left: list[Problem] = []
    kept: dict[str, Json] = {}
    pending = [build.file]
    while pending:
        if (path := pending.pop()) in kept:
            continue
        kept[path], part = build.kustomizations.get(path, {}), build.parts[path]
        left += part.gaps + part.charts
        for below, role in part.kustomizations:
            is_base = build.kustomizations.get(below, {}).get("kind") != "Component"
            parts = _parts_below(build, below) if below not in ours else []
            if role == "resource" and is_base and any(each.gaps or each.charts for each in parts):
                collector.tolerate(gap for each in parts for gap in each.gaps)
                kept.setdefault(below, _EMPTY)
            else:
                pending.append(below)
    build.kustomizations = kept
    return left


def _parts_below(build: Build, top: str) -> list[Part]:
    found: dict[str, Part] = {}
    pending = [top]
    while pending:
        if (path := pending.pop()) not in found:
            found[path] = build.parts[path]
            pending += (below for below, _ in found[path].kustomizations)
    return list(found.values())


def _skip(repository: Folders, build: Build, collector: Collector) -> None:
    """Skip a kustomization without our kinds, but note whatever in it can't be read.

    An unreadable part may hide our objects, and a prune would then delete them.
    """
    collector.skipped["kustomizations of other kinds"] += 1
    collector.tolerate(gap for part in build.parts.values() for gap in part.gaps)
    scratch = Collector()
    for path in () if build.is_component else build.resources:
        if is_stand_in(build.files[path]):
            collector.unread.add(repository.show(build.folder))
        else:
            read_file(repository.show(path), build.files[path], scratch)
    problems = build.problems or build.doubts + scratch.problems
    if build.is_followed:
        collector.tolerate(problems)
    else:
        collector.problems += problems


def _load(repository: Folders, build: Build, collector: Collector) -> None:
    file, errors_before = repository.show(build.file), len(collector.problems)
    sources = {path: _sources(repository, build, path, collector) for path in build.resources}
    if len(collector.problems) > errors_before:
        return
    try:
        output = _run(build, repository.bounded)
    except UsageError as error:
        collector.error(file, str(error))
        return
    wants_origin = "originAnnotations" in _build_metadata(build.kustomizations[build.file])
    for document in parse_documents(file, output):
        if document.error:
            collector.error(file, f"kustomize's output {document.error.message}")
        for built in entries_of(document):
            origin = str(lookup(built.value, "metadata", "annotations", _ORIGIN))
            value = built.value if wants_origin else _without_origin(built.value)
            source = _source(value, sources.get(_origin_path(build, origin), {}))
            source = source or Entry({}, Document(file, "", 1))
            if key_of(value) in MANAGED and document.flaws:
                collector.error(file, f"kustomize's output {document.flaws[0].message}")
            collector.add(Entry(value, source.document, source.prefix, file))


def _sources(
    repository: Folders, build: Build, path: str, collector: Collector
) -> dict[str, list[Entry]]:
    """Return a file's objects by name, and report its faults while their lines are known."""
    text = decode(build.files[path])
    found = defaultdict(list)
    if worth_parsing(text):
        for document in parse_documents(repository.show(path), text):
            collector.problems += document.problems
            for entry in entries_of(document):
                found[str(lookup(entry.value, "metadata", "name"))].append(entry)
    return found


def _source(value: Json, by_name: dict[str, list[Entry]]) -> Entry | None:
    """Return the written object from which kustomize built `value`, if it can be told.

    An overlay may have added a prefix and a suffix, so the longest part of the name wins.
    """
    name = str(lookup(value, "metadata", "name"))[:253]
    for length in range(len(name), 0, -1) if by_name else ():
        for start in range(len(name) - length + 1):
            for entry in by_name.get(name[start : start + length], ()):
                if entry.value.get("kind") == value.get("kind"):
                    return entry
    return None


def _origin_path(build: Build, origin: str) -> str:
    match = _ORIGIN_PATH.search(origin)
    return (normalise(posixpath.join(build.folder, match[1].strip("'\""))) or "") if match else ""


def _without_origin(value: Json) -> Json:
    def drop(annotations: object) -> object:
        if not isinstance(annotations, dict):
            return annotations
        return {key: text for key, text in annotations.items() if key != _ORIGIN}

    return replace_at(value, "metadata.annotations", drop)


def _build_metadata(kustomization: Json) -> list[str]:
    options = kustomization.get("buildMetadata")
    return options if isinstance(options, list) else []


def _command() -> list[str]:
    if program := shutil.which("kustomize"):
        return [str(Path(program).absolute()), "build"]
    if program := shutil.which("kubectl"):
        return [str(Path(program).absolute()), "kustomize"]
    raise UsageError("building this needs `kustomize` or `kubectl`, and neither is installed")


def _run(build: Build, bounded: bool) -> str:
    command = _command()
    if bounded:  # as Flux does; nothing but the repository's files is within reach
        command += ["--load-restrictor", "LoadRestrictionsNone"]
    try:
        with tempfile.TemporaryDirectory(prefix="fleetpack-kustomize-") as scratch:
            root = Path(scratch).resolve() / "files"
            _write(build, root)
            done = subprocess.run(
                [*command, str(root / build.folder)],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=limits.KUSTOMIZE_SECONDS,
                cwd=scratch,
                env=_environment(scratch),
                check=False,
            )
    except subprocess.TimeoutExpired:
        raise UsageError(f"kustomize took over {limits.KUSTOMIZE_SECONDS} s") from None
    except OSError as error:
        raise UsageError(f"cannot run kustomize: {error.strerror}") from error
    if done.returncode:
        stderr = done.stderr.decode(errors="replace").replace(f"{root}/", "" if bounded else "/")
        raise UsageError(f"kustomize failed: {_cause(stderr)}")
    return done.stdout.decode(errors="replace")


def _environment(scratch: str) -> dict[str, str]:
    """Return an environment with no tokens, no kubeconfig, and no way for Git to fetch.

    PATH and HOME stay, since version managers need them for their shims.
    """
    kept = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    return {**kept, "GIT_ALLOW_PROTOCOL": "none", "KUBECONFIG": str(Path(scratch, "none"))}


def _write(build: Build, root: Path) -> None:
    top = build.kustomizations[build.file]
    options = list(dict.fromkeys(map(str, (*_build_metadata(top), "originAnnotations"))))
    # Kustomize gets what was checked, not a text that it might read differently.
    checked = {**build.kustomizations, build.file: {**top, "buildMetadata": options}}
    encoded = {path: msgspec.json.encode(value) for path, value in checked.items()}
    for path, data in {**build.files, **encoded}.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(data)


def _cause(stderr: str) -> str:
    known = ", ".join(dict.fromkeys(_CAUSES.findall(stderr)))
    remedy = "run `kustomize build` on this folder for its whole message"
    return f"{known[:500]}; {remedy}" if known else remedy
