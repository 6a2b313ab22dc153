"""Paths into JSON documents."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]
FieldPath: TypeAlias = tuple[str | int, ...]

_PLAIN_KEY = re.compile(r"[A-Za-z_][\w-]*")


def format_path(path: FieldPath) -> str:
    """Spell a path for people: `spec.policies[0]`, `metadata.labels["a.b/c"]`."""
    return "".join(map(_format_step, path)).removeprefix(".")


def _format_step(step: str | int) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    return f".{step}" if _PLAIN_KEY.fullmatch(step) else f'["{step}"]'


def lookup(document: Any, *keys: str) -> Any:
    """Return the value under nested keys, or None if any level is missing or no mapping."""
    for key in keys:
        if not isinstance(document, dict):
            return None
        document = document.get(key)
    return document


def keep_only(document: Json, dotted_paths: Iterable[str]) -> Json:
    """Return a document that has only the values at those paths."""
    kept: Json = {}
    for path in dotted_paths:
        *parents, last = path.split(".")
        if (value := lookup(document, *parents, last)) is not None:
            target = kept
            for key in parents:
                target = target.setdefault(key, {})
            target[last] = value
    return kept


def replace_at(document: Json, dotted_path: str, change: Callable[[Any], Any]) -> Json:
    """Return a copy with `change` applied to one value, if present. A result of None removes it."""
    key, _, rest = dotted_path.partition(".")
    if key not in document or (rest and not isinstance(document[key], dict)):
        return document
    value = replace_at(document[key], rest, change) if rest else change(document[key])
    if value is None:
        return {name: other for name, other in document.items() if name != key}
    return {**document, key: value}


def without(document: Json, dotted_paths: Iterable[str]) -> Json:
    for path in dotted_paths:
        document = replace_at(document, path, lambda _: None)
    return document
