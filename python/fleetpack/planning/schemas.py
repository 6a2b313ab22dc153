"""Predicts what the API server makes of a value, given a CRD's schema."""

from collections.abc import Callable
from typing import Any

from fleetpack.support.fields import FieldPath, Json

ANYTHING: Json = {"x-kubernetes-preserve-unknown-fields": True}


def child_schema(schema: Json, key: str) -> Json | None:
    """Return the schema of the field `key`, or None if the API server would drop the field."""
    found = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    if isinstance(found, dict):
        return found
    return ANYTHING if found or schema.get("x-kubernetes-preserve-unknown-fields") else None


def pruned(
    value: Any,
    schema: Json,
    dropped: Callable[[FieldPath], None] | None = None,
    path: FieldPath = (),
) -> Any:
    """Return the value without nulls and without the fields that the schema lacks.

    `dropped` is called with the path of each field that the schema lacks.
    """
    if isinstance(value, list | tuple):
        items = schema.get("items", ANYTHING)
        return [pruned(item, items, dropped, (*path, index)) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, child in value.items():
        if child is None:
            continue
        if (known := child_schema(schema, key)) is not None:
            kept[key] = pruned(child, known, dropped, (*path, key))
        elif dropped:
            dropped((*path, key))
    return kept


def defaulted(value: Any, schema: Json) -> Any:
    """Return the value with the schema's defaults filled in, as the API server would store it."""
    if isinstance(value, list):
        return [defaulted(item, schema.get("items", ANYTHING)) for item in value]
    if not isinstance(value, dict):
        return value
    properties = schema.get("properties", {})
    defaults = {key: child["default"] for key, child in properties.items() if "default" in child}
    return {
        key: defaulted(child, child_schema(schema, key) or ANYTHING)
        for key, child in (defaults | value).items()
    }
