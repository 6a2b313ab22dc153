"""Checks an object's metadata as the API server would, and drops what the server writes."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, TypeAlias

from fleetpack.kinds.labels import KEY, VALUE
from fleetpack.kinds.specs import DNS_LABEL, DNS_NAME, Shape
from fleetpack.model.names import MANIFEST_COPIES
from fleetpack.model.resources import Resource
from fleetpack.support.fields import FieldPath, Json
from fleetpack.support.problems import Finding
from fleetpack.support.wording import did_you_mean

Spelling: TypeAlias = Callable[[FieldPath], str | None]

SERVER_FIELDS = (
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
)
NAME = Shape(
    DNS_NAME,
    253,
    "a valid name: use lower-case letters, digits, '-' and '.', with a letter or digit at each end",
)
NAMESPACE = Shape(
    DNS_LABEL,
    63,
    "a valid namespace: use lower-case letters, digits and '-', with a letter or digit at each end",
)
_FIELDS = ("name", "namespace", "labels", "annotations")
_ANNOTATION_KEY = Shape(
    f"(?ai:{KEY.pattern})", KEY.longest, KEY.what.replace("a label", "an annotation")
)
_LONGEST_PREFIX = 253
_ANNOTATION_BYTES = 256 * 1024


def describe(value: Any) -> str:
    """Name a value's type, in the words of someone who writes YAML."""
    if value is None:
        return "empty"
    names = {bool: "a boolean", str: "text", list: "a list", dict: "a mapping"}
    return names.get(type(value), "a number")


def not_text(value: Any, spelling: str | None) -> str:
    if value is None:
        return 'must be text, but is empty: give it a value, or write ""'
    if isinstance(value, list | dict):
        return f"must be text, not {describe(value)}"
    hint = f'quote it, as "{spelling}"' if spelling else "put it in quotes"
    return f"must be text, but YAML reads it as {describe(value)}: {hint}"


def unknown_field(key: str, known: Any) -> str:
    if re.search(r"[^\x20-\x7e]", key):
        return f"unknown field: {key[:80]!a} holds a character that may be invisible"
    return "unknown field" + did_you_mean(key, known)


def check_metadata(metadata: Any, resource: Resource, spelling: Spelling) -> Iterator[Finding]:
    if metadata is None:
        yield Finding(("metadata",), "this field is required, with a name in it")
        return
    if not isinstance(metadata, dict):
        yield Finding(("metadata",), f"must be a mapping, not {describe(metadata)}")
        return
    for key in metadata:
        if key not in _FIELDS and key not in SERVER_FIELDS:
            hint = "; check its indentation" if key in ("spec", "status") else ""
            yield Finding(("metadata", key), unknown_field(key, _FIELDS) + hint)
    if metadata.get("name") in (None, ""):
        hint = ": generateName cannot be applied twice" if "generateName" in metadata else ""
        yield Finding(("metadata", "name"), f"this field is required{hint}")
    else:
        yield from _check_text(("metadata", "name"), metadata["name"], NAME, spelling)
    if resource.namespaced and metadata.get("namespace") not in (None, ""):
        yield from _check_text(
            ("metadata", "namespace"), metadata["namespace"], NAMESPACE, spelling
        )
    yield from _check_map("labels", metadata.get("labels"), KEY, VALUE, spelling)
    yield from _check_map(
        "annotations", metadata.get("annotations"), _ANNOTATION_KEY, None, spelling
    )
    if _size(metadata.get("annotations")) > _ANNOTATION_BYTES:
        yield Finding(("metadata", "annotations"), "together they exceed the limit of 256 KiB")


def clean_metadata(metadata: Any, resource: Resource) -> Json:
    """Return the metadata to apply. Whatever `check_metadata` finds wrong is left out."""
    metadata = metadata if isinstance(metadata, dict) else {}
    name, namespace = metadata.get("name"), metadata.get("namespace")
    cleaned: Json = {"name": name if isinstance(name, str) else ""}
    if resource.namespaced:
        cleaned["namespace"] = namespace if namespace and isinstance(namespace, str) else "default"
    for field in ("labels", "annotations"):
        if isinstance(written := metadata.get(field), dict):
            kept = {
                key: value
                for key, value in written.items()
                if isinstance(value, str) and key not in MANIFEST_COPIES
            }
            if kept:
                cleaned[field] = kept
    return cleaned


def _check_map(
    field: str, entries: Any, keys: Shape, values: Shape | None, spelling: Spelling
) -> Iterator[Finding]:
    if entries is None:
        return
    if not isinstance(entries, dict):
        message = f"must be a mapping of `key: value` lines, not {describe(entries)}"
        yield Finding(("metadata", field), message)
        return
    for key, value in entries.items():
        path = ("metadata", field, key)
        yield from _check_text(path, key, keys, spelling)
        if key.find("/") > _LONGEST_PREFIX:
            yield Finding(path, f"the key's domain is longer than {_LONGEST_PREFIX} characters")
        yield from _check_text(path, value, values, spelling)


def _check_text(
    path: FieldPath, value: Any, shape: Shape | None, spelling: Spelling
) -> tuple[Finding, ...]:
    if not isinstance(value, str):
        return (Finding(path, not_text(value, spelling(path))),)
    why = _why_not(shape, value) if shape else None
    return (Finding(path, why),) if why else ()


@lru_cache(maxsize=4096)  # a fleet's objects share most of their labels
def _why_not(shape: Shape, text: str) -> str | None:
    try:
        shape.check(text)
    except ValueError as error:
        return str(error)
    return None


def _size(annotations: Any) -> int:
    if not isinstance(annotations, dict):
        return 0
    return sum(
        len(key) + len(value.encode())
        for key, value in annotations.items()
        if isinstance(value, str) and key not in MANIFEST_COPIES
    )
