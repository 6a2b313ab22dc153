"""Turns documents into manifests, and collects every problem on the way."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec

from fleetpack.kinds.base import Kind, Subject
from fleetpack.manifests.metadata import check_metadata, clean_metadata, unknown_field
from fleetpack.manifests.recognition import (
    MANAGED,
    RELATED,
    may_be_ours,
    names_our_kind,
    near_miss,
    unknown_version,
)
from fleetpack.manifests.specs import parse_spec, spec_fields, without_nulls
from fleetpack.model.desired import Desired, Manifest
from fleetpack.model.objects import Object
from fleetpack.model.resources import Ref, Resource, resource_key
from fleetpack.support import limits
from fleetpack.support.documents.conversion import convert_leniently
from fleetpack.support.documents.reading import Document, count_values
from fleetpack.support.documents.yaml_values import Flaw
from fleetpack.support.fields import FieldPath, Json, format_path, lookup
from fleetpack.support.problems import Finding, Location, Problem
from fleetpack.support.redaction import MASK, is_concealed

OTHER_KINDS = "objects of other kinds"
NOT_MANIFESTS = "files that are not manifests"

_ROOT_FIELDS = ("apiVersion", "kind", "metadata", "spec", "status")

# These look at a whole document, and each item of a long List may ask.
_may_be_ours = lru_cache(maxsize=1)(may_be_ours)
_lowered = lru_cache(maxsize=1)(str.lower)


@dataclass(frozen=True, slots=True)
class Entry:
    """One object, and its place in a document: the root, or an item of a List."""

    value: Json
    document: Document
    prefix: FieldPath = ()
    built_by: str = ""  # the kustomization that made `value`; `document` is then its source

    @property
    def location(self) -> Location:
        if not self.prefix:
            return self.document.location
        return self.document.locate(self.prefix, len(self.prefix))

    def locate(self, path: FieldPath) -> Location:
        return self.document.locate(self.prefix + path)

    def spelling(self, path: FieldPath) -> str | None:
        return None if self.built_by else self.document.spelling(self.prefix + path)

    @property
    def flaws(self) -> list[Flaw]:
        return self.document.flaws_at(self.prefix)


def entries_of(document: Document) -> Iterator[Entry]:
    return _entries(document.value, document, ())


def _entries(value: Any, document: Document, prefix: FieldPath) -> Iterator[Entry]:
    if not isinstance(value, dict):
        return
    kind, items = value.get("kind"), value.get("items")
    if not (isinstance(items, list) and (kind is None or str(kind).lower().endswith("list"))):
        yield Entry(value, document, prefix)
        return
    for index, item in enumerate(items):
        if isinstance(item, dict) and kind not in (None, "List") and "kind" not in item:
            item = {"apiVersion": value.get("apiVersion"), "kind": str(kind)[:-4], **item}
        yield from _entries(item, document, (*prefix, "items", index))


def key_of(value: Json) -> str:
    api_version, kind = value.get("apiVersion"), value.get("kind")
    if isinstance(api_version, str) and isinstance(kind, str):
        return resource_key(api_version, kind)
    return ""


class GivingUpError(Exception):
    """A limit is passed, so the load ends with this error."""

    def __init__(self, file: str, message: str) -> None:
        super().__init__(message)
        self.file = file


class Collector:
    """All that one load has found so far."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.skipped: Counter[str] = Counter()
        self.unread: set[str] = set()
        self.entries: dict[Ref, Entry] = {}  # of invalid objects too
        self.related_entries: dict[Ref, Entry] = {}
        self._manifests: dict[Ref, Manifest] = {}
        self._subjects: dict[Kind[Any], list[Subject[Any]]] = defaultdict(list)
        self._related: dict[str, dict[Ref, Object]] = defaultdict(dict)
        self._count = self._errors = 0

    def error(self, file: str, message: str) -> None:
        self.problems.append(Problem(file=file, message=message))

    def warn(self, file: str, message: str) -> None:
        self.problems.append(Problem(file=file, message=message, severity="warning"))

    def tolerate(self, problems: Iterable[Problem]) -> None:
        """Warn of faults in another tool's files, and keep what they hide from being pruned."""
        for problem in problems:
            self.problems.append(as_skipped(problem))
            self.unread.add(problem.file)

    def add_document(self, document: Document) -> None:
        entries = list(entries_of(document))
        for entry in entries:
            self.add(entry)
        if not entries:  # an empty List may have overwritten a full one
            self.problems += map(document.problem, filter(_hides_ours, document.flaws))

    def add(self, entry: Entry) -> None:
        key = key_of(entry.value)
        if kind := MANAGED.get(key):
            self._add_managed(entry, kind)
        elif hiding := list(filter(_hides_ours, entry.flaws)):
            self._note(map(entry.document.problem, hiding))
        elif resource := RELATED.get(key):
            self._add_related(entry, resource)
        elif finding := _malformed_list(entry) or near_miss(entry.value):
            self.report(entry, [finding])
            self.unread.add(entry.document.file)
        else:
            self.skipped[OTHER_KINDS if key else NOT_MANIFESTS] += 1

    def finish(self) -> Desired:
        for kind, subjects in self._subjects.items():
            for ref, finding in kind.check_together(subjects):
                self.problems.append(self._manifests[ref].problem(finding))
        return Desired(
            manifests=list(self._manifests.values()),
            related={key: list(found.values()) for key, found in self._related.items()},
            problems=sorted(dict.fromkeys(self.problems), key=lambda problem: problem.location),
            skipped=dict(sorted((+self.skipped).items())),
            unread=sorted(self.unread),
        )

    def _add_managed(self, entry: Entry, kind: Kind[Any]) -> None:
        self._count += 1
        if self._count > limits.OBJECTS:
            message = f"more objects than the limit of {limits.OBJECTS:,}"
            raise GivingUpError(entry.document.file, message)
        metadata = clean_metadata(entry.value.get("metadata"), kind.resource)
        ref = Ref(kind.resource.kind, metadata["name"], metadata.get("namespace", ""))
        if _is_oversized(entry):
            message = f"holds more than the limit of {limits.OBJECT_VALUES:,} values for one object"
            where = entry.location
            self.problems.append(
                Problem(message=message, file=where.file, line=where.line, object=str(ref))
            )
            return
        flaws = entry.flaws
        self._note(_flaw_problem(entry, flaw, ref) for flaw in flaws)
        if "sops" in entry.value:
            message = "encrypted with SOPS, which fleetpack cannot decrypt: commit it in plain text"
            self.report(entry, [Finding(("sops",), message)], ref)
            return
        findings = list(_check_envelope(entry, kind))
        body, spec = _check_spec(entry, kind, metadata, findings)
        subject = Subject(ref, spec, metadata.get("labels", {}), metadata.get("annotations", {}))
        findings += Kind.check(kind, subject) if spec is None else kind.check(subject)
        first = self.entries.setdefault(ref, entry) if ref.name else entry
        if first is not entry:
            findings.append(Finding(("metadata", "name"), _duplicate(first, entry)))
        if findings:
            self.report(entry, map(_masking(entry, kind), findings), ref)
        if not flaws and all(finding.severity != "error" for finding in findings):
            self._subjects[kind].append(subject)
            self._manifests[ref] = Manifest(ref, body, spec, entry.location, entry.locate)

    def _add_related(self, entry: Entry, resource: Resource) -> None:
        """Keep another tool's object that our kinds refer to, unless it makes no sense."""
        value = entry.value
        self.skipped[OTHER_KINDS] += 1
        metadata = clean_metadata(value.get("metadata"), resource)
        try:
            found = convert_leniently({**value, "metadata": metadata, "status": None}, Object)
        except msgspec.ValidationError:
            return
        if found.metadata.name:
            self._related[resource.key][found.ref] = found
            self.related_entries[found.ref] = entry

    def report(self, entry: Entry, findings: Iterable[Finding], ref: Ref | None = None) -> None:
        self._note(_finding_problem(entry, finding, ref) for finding in findings)

    def _note(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            self._errors += problem.severity == "error"
            if self._errors > limits.ERRORS:
                message = f"stopped after the limit of {limits.ERRORS:,} errors"
                raise GivingUpError(problem.file, message)
            self.problems.append(problem)


def as_skipped(problem: Problem) -> Problem:
    message = f"skipped: {problem.message}"
    return msgspec.structs.replace(problem, severity="warning", message=message)


def _finding_problem(entry: Entry, finding: Finding, ref: Ref | None) -> Problem:
    built = f" (as built by {entry.built_by})" if entry.built_by else ""
    finding = msgspec.structs.replace(finding, message=finding.message + built)
    return Problem.at(entry.locate(finding.path), finding, str(ref or ""))


def _is_oversized(entry: Entry) -> bool:
    """Return whether an object is too large for any cluster, and so not worth checking."""
    may_be = (
        entry.built_by or len(entry.document.text) > limits.OBJECT_VALUES // limits.ALIAS_FACTOR
    )
    return bool(may_be) and count_values(entry.value, limits.OBJECT_VALUES) > limits.OBJECT_VALUES


def _hides_ours(flaw: Flaw) -> bool:
    """Return whether a repeated key has overwritten our object, as when a `---` is missing."""
    at_root = all(step == "items" or isinstance(step, int) for step in flaw.path[:-1])
    return at_root and (
        flaw.path[-1:] == ("items",)
        or (flaw.path[-1:] == ("kind",) and names_our_kind(flaw.shadowed))
    )


def _malformed_list(entry: Entry) -> Finding | None:
    """Return a finding for a List whose objects are misplaced. A sound List never gets here."""
    element, is_list, rest = str(entry.value.get("kind")).rpartition("List")
    if not is_list or rest or (element and not names_our_kind(element)):
        return None
    holds_more = entry.value.keys() - {"apiVersion", "kind", "metadata", "items"}
    if (holds_more or entry.value.get("items")) and _may_be_ours(entry.document.text):
        return Finding(("items",), 'a List needs its objects here, each starting with "- "')
    return None


def _flaw_problem(entry: Entry, flaw: Flaw, ref: Ref) -> Problem:
    problem, depth = entry.document.problem(flaw), len(entry.prefix)
    if flaw.path[:depth] != entry.prefix:
        return problem
    return msgspec.structs.replace(problem, object=str(ref), field=format_path(flaw.path[depth:]))


def _check_envelope(entry: Entry, kind: Kind[Any]) -> Iterator[Finding]:
    for key in entry.value:
        if key in _ROOT_FIELDS:
            continue
        if key in ("name", "namespace", "labels", "annotations"):
            yield Finding((key,), "unknown field; indent it under metadata")
        elif key in spec_fields(kind):
            yield Finding((key,), "unknown field; indent it under spec")
        else:
            yield Finding((key,), unknown_field(key, _ROOT_FIELDS))
    yield from check_metadata(entry.value.get("metadata"), kind.resource, entry.spelling)
    # kustomize gives its namespace to every kind that it doesn't know.
    stray = lookup(entry.value, "metadata", "namespace") and not entry.built_by
    if stray and not kind.resource.namespaced:
        message = f"this is ignored, since a {kind.resource.kind} is in no namespace: remove it"
        yield Finding(("metadata", "namespace"), message, "warning")


def _check_spec(
    entry: Entry, kind: Kind[Any], metadata: Json, findings: list[Finding]
) -> tuple[Json, Any]:
    """Return the body to apply and its parsed spec. The spec is None if `findings` says why."""
    resource, api_version = kind.resource, entry.value["apiVersion"]
    body: Json = {"apiVersion": api_version, "kind": resource.kind, "metadata": metadata}
    if (written := entry.value.get("spec")) is not None:
        body["spec"] = without_nulls(written, kind)
    if api_version != resource.api_version:
        if api_version.rpartition("/")[2] not in kind.other_versions:
            versions = (resource.version, *kind.other_versions)
            findings.append(unknown_version(resource, api_version, versions))
        elif isinstance(body.get("spec", {}), dict):
            body = kind.convert(body, resource.version)
    spec, errors = parse_spec(body.get("spec", {}), kind, entry.spelling)
    findings += errors
    for dotted in kind.secret_fields:
        if is_concealed(lookup(body, *dotted.split("."))):
            message = "this is a digest from a snapshot, not the value itself"
            findings.append(Finding(tuple(dotted.split(".")), message))
    return body, spec


def _duplicate(first: Entry, second: Entry) -> str:
    message = f"duplicate object: it is also in {first.location}"
    if first.built_by and second.built_by and first.built_by != second.built_by:
        return f"{message}, built by {first.built_by}; give the path of one overlay"
    return message


def _masking(entry: Entry, kind: Kind[Any]) -> Callable[[Finding], Finding]:
    """Return a function that removes the values of secret fields from a finding's message."""
    secrets = [tuple(dotted.split(".")) for dotted in kind.secret_fields]

    def mask(finding: Finding) -> Finding:
        message = finding.message
        for path in secrets:
            # A missing space or quote spills the value into a key, or into the value above.
            message = re.sub(rf"(?<={path[-1]}:)\S.*", f'{MASK}"', message)
            odd_key = finding.path[:-1] == path[:-1] and not str(finding.path[-1]).isidentifier()
            if odd_key and (entry.built_by or path[-1].lower() in _lowered(entry.document.text)):
                hint = f"has an unknown field; is {path[-1]} missing quotes or a space?"
                return Finding(path[:-1], hint, finding.severity)
            value = lookup(entry.value, *path)
            if value in (None, "") or finding.path[: len(path)] != path:
                continue
            if finding.path != path:
                return Finding(path, "this value is not valid", finding.severity)
            for text in (repr(value), f'"{entry.spelling(path)}"', f'"{str(value)[:80]}"'):
                message = message.replace(text, f'"{MASK}"')
        return Finding(finding.path, message, finding.severity)

    return mask
