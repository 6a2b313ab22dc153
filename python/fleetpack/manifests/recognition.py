"""Tells our objects from everything else in a repository, and a typo from someone else's kind."""

import re
import unicodedata
from functools import lru_cache
from typing import Any

from fleetpack.kinds.registry import KINDS
from fleetpack.model.resources import Resource
from fleetpack.support.fields import Json
from fleetpack.support.problems import Finding
from fleetpack.support.wording import did_you_mean, listed

MANAGED = {kind.resource.key: kind for kind in KINDS}
RELATED = {resource.key: resource for kind in KINDS for resource in kind.reads_from_git}

_RESOURCES = [kind.resource for kind in KINDS]
_GROUPS = sorted({resource.group for resource in _RESOURCES})
_RELATED_KINDS = {resource.kind for resource in RELATED.values()}
_TELLTALES = (
    *_GROUPS,
    *(resource.group or resource.kind for resource in RELATED.values()),
    # `Compute` is a common word, so a kind's name alone counts only if it is a compound.
    *(resource.kind for resource in _RESOURCES if not resource.kind.istitle()),
)
_VALUE = r"""["']?[ \t]*:\s{0,40}(?:[!&]\S{1,40} )?["']?([\w./-]{1,100})"""
_KIND = re.compile("kind" + _VALUE)
_API_VERSION = re.compile("apiversion" + _VALUE)
_VERSION = re.compile(r"(v\d+((alpha|beta)\d*)?)?", re.IGNORECASE)


def worth_parsing(text: str) -> bool:
    """Return whether the text may hold one of our kinds, or a typo of one, without parsing it."""
    if any(telltale in text for telltale in _TELLTALES):
        return True
    kinds, api_versions = _declared(text)
    return any(map(_resembled_kind, kinds)) or any(map(_resembled_group, api_versions))


def may_be_ours(text: str) -> bool:
    """Return whether a text that doesn't parse was probably meant to hold one of our kinds."""
    kinds, api_versions = _declared(text)
    if any(_resembled_kind(kind.removesuffix("list")) for kind in kinds):
        return True
    # With a kind for each apiVersion, these are other kinds of the same group.
    return len(kinds) < len(api_versions) and any(map(_resembled_group, api_versions))


def holds_our_object(text: str) -> bool:
    """Return whether an unread file, perhaps a template, declares an object of our kinds."""
    return any(
        at_root.search(text) or (kind.search(text) and api_version.search(text))
        for name, (at_root, kind, api_version) in _DECLARATIONS.items()
        if name in text
    )


def _declaration(resource: Resource) -> tuple[re.Pattern[str], ...]:
    kind = rf"""kind["']?\s?:\s{{0,4}}["']?{resource.kind}\b"""
    api_version = rf"""apiVersion["']?\s?:\s{{0,4}}["']?{re.escape(resource.group)}/"""
    # A template may fill in the apiVersion. `Compute` alone is too common a word to go by.
    at_root = rf"(?m)^{kind}" if not resource.kind.istitle() else "(?!)"
    return tuple(map(re.compile, (at_root, kind, api_version)))


_DECLARATIONS = {resource.kind: _declaration(resource) for resource in _RESOURCES}


def declared_kinds(text: str) -> list[str]:
    return _KIND.findall(text.lower())


def _declared(text: str) -> tuple[list[str], list[str]]:
    lowered = text.lower()
    return _KIND.findall(lowered), _API_VERSION.findall(lowered)


def names_our_kind(kind: Any) -> bool:
    return isinstance(kind, str) and _resembled_kind(kind) is not None


def near_miss(document: Json) -> Finding | None:
    """Return a finding if a document that isn't one of ours was probably meant to be."""
    api_version, kind = _loosely(document, "apiVersion"), _loosely(document, "kind")
    resource, group = _resembled_kind(kind), _resembled_group(api_version)
    if not group and not (resource and ("metadata" in document or "spec" in document)):
        return None
    for field, text in (("apiVersion", api_version), ("kind", kind)):
        if text and field not in document:
            key = next(key for key in document if key.lower() == field.lower())
            return Finding((key,), f'unknown field; did you mean "{field}"?')
    if not kind:
        ours = [resource.kind for resource in _RESOURCES if resource.group == group]
        return Finding(("kind",), f"this field is required: here, fleetpack reads {listed(ours)}")
    if resource:
        return _misnamed(resource, api_version, kind, group)
    if group and group != api_version.partition("/")[0]:
        return Finding(("apiVersion",), f'unknown API group; did you mean "{group}"?')
    return None


def _misnamed(resource: Resource, api_version: str, kind: str, group: str | None) -> Finding | None:
    written = api_version.partition("/")[0]
    hint = f'did you mean "{resource.api_version}"?'
    if not api_version:
        return Finding(("apiVersion",), f'this field is required: write "{resource.api_version}"')
    if written == resource.group and kind != resource.kind:
        return Finding(("kind",), f'unknown kind "{kind}"; did you mean "{resource.kind}"?')
    if group or _VERSION.fullmatch(written) or _same_owner(written, resource.group):
        return Finding(("apiVersion",), f'{resource.kind} is not in "{api_version}"; {hint}')
    if kind == resource.kind:
        message = f"skipped, since this {kind} is of another API group; {hint}"
        return Finding(("apiVersion",), message, "warning")
    return None


def unknown_version(resource: Resource, found: str, known: tuple[str, ...]) -> Finding:
    choices = [f"{resource.group}/{version}" for version in known]
    hint = did_you_mean(found, choices) or f": write {choices[0]}"
    return Finding(("apiVersion",), f'fleetpack does not know "{found[:100]}"{hint}')


def _loosely(document: Json, field: str) -> str:
    values = (value for key, value in document.items() if key.lower() == field.lower())
    value = document.get(field) or next(values, "")
    return value[:100] if isinstance(value, str) else ""


def _same_owner(written: str, group: str) -> bool:
    """Return whether a group is the same vendor's, as `kubex.ai` is, or this project's."""
    owner = group.split(".")[-2].replace("-", "")
    return any(name in written.lower().replace("-", "") for name in (owner, "fleetpack"))


@lru_cache(maxsize=4096)
def _resembled_kind(kind: str) -> Resource | None:
    word = _folded(kind)
    if any(word == related.lower() for related in _RELATED_KINDS):
        return None
    for resource in _RESOURCES:
        name = resource.kind.lower()
        cut_short = len(word) >= 12 and word in name
        if word == resource.plural or cut_short or _within_edits(word, name, 1 + (len(name) > 8)):
            return resource
    return None


@lru_cache(maxsize=4096)
def _resembled_group(api_version: str) -> str | None:
    written = _folded(api_version).partition("/")[0]
    return next((group for group in _GROUPS if _within_edits(written, group, 2)), None)


def _folded(text: str) -> str:
    """Return the text in lower case, stripped, and without an East Asian keyboard's wide forms."""
    return unicodedata.normalize("NFKC", text).strip().lower()


def _within_edits(left: str, right: str, edits: int) -> bool:
    """Return whether so many edits turn one word into the other.

    An edit adds, drops or changes a letter, or swaps two letters.
    """
    if left == right:
        return True
    if edits == 0 or abs(len(left) - len(right)) > edits:
        return False
    same = next((n for n, (a, b) in enumerate(zip(left, right, strict=False)) if a != b), None)
    if same is None:
        return True
    left, right = left[same:], right[same:]
    options = [(left[1:], right), (left, right[1:]), (left[1:], right[1:])]
    if left[:2] == right[1::-1]:
        options.append((left[2:], right[2:]))
    return any(_within_edits(a, b, edits - 1) for a, b in options)
