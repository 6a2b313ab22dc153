"""Compares two documents field by field."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from fleetpack._core import Quantity
from fleetpack.model.plan import FieldChange
from fleetpack.planning.schemas import ANYTHING, child_schema
from fleetpack.support.fields import FieldPath, Json, format_path, replace_at
from fleetpack.support.redaction import MASK


class FieldDifference(NamedTuple):
    """One field whose value differs between two documents."""

    path: FieldPath
    before: Any  # None where absent
    after: Any


def differences(
    before: Any, after: Any, schema: Json = ANYTHING, path: FieldPath = ()
) -> Iterator[FieldDifference]:
    """Yield each field that differs between two documents.

    Maps are compared key by key, and lists whole, as the API server replaces them whole.
    """
    if before == after:
        return
    if _is_map(before) and _is_map(after) and (before or after):
        before, after = before or {}, after or {}
        for key in sorted(before.keys() | after.keys()):
            child = child_schema(schema, key) or ANYTHING
            yield from differences(before.get(key), after.get(key), child, (*path, key))
    elif not _equivalent(before, after, schema):
        yield FieldDifference(path, before, after)


def _is_map(value: Any) -> bool:
    return value is None or isinstance(value, dict)


def _equivalent(before: Any, after: Any, schema: Json) -> bool:
    """Return whether two unequal values mean the same.

    A Go controller that writes an object back drops empty maps and lists, and respells quantities.
    """
    if before is None or after is None:
        return before in ({}, []) or after in ({}, [])
    if isinstance(before, list) and isinstance(after, list):
        items = schema.get("items", ANYTHING)
        return len(before) == len(after) and not any(
            any(differences(old, new, items)) for old, new in zip(before, after, strict=True)
        )
    if schema.get("x-kubernetes-int-or-string"):
        try:
            return Quantity(str(before)) == Quantity(str(after))
        except ValueError:
            return False
    return False


def field_changes(
    found: Iterable[FieldDifference], hidden: Iterable[str]
) -> tuple[FieldChange, ...]:
    """Return the differences for printing, with the values at the `hidden` dotted paths masked."""
    hidden = tuple(hidden)
    return tuple(
        FieldChange(format_path(path), _masked(before, path, hidden), _masked(after, path, hidden))
        for path, before, after in found
    )


def _masked(value: Any, path: FieldPath, hidden: tuple[str, ...]) -> Any:
    here = ".".join(map(str, path)) + "."
    for dotted in hidden:
        if value is not None and here.startswith(dotted + "."):
            return MASK
        if isinstance(value, dict) and dotted.startswith(here):
            value = replace_at(value, dotted.removeprefix(here), lambda _: MASK)
    return value
