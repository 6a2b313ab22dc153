"""Reads objects that anyone may have written. A value of the wrong shape counts as absent."""

from functools import lru_cache
from typing import Any

from fleetpack._core import Quantity
from fleetpack.support.fields import Json, lookup


def text_at(document: Any, *keys: str) -> str:
    value = lookup(document, *keys)
    return value if isinstance(value, str) else ""


def integer_at(document: Any, *keys: str) -> int | None:
    """Return the integer at the path, or None. Text of up to 18 digits counts, as in a label."""
    value = lookup(document, *keys)
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) <= 18:
        return int(value)
    return value if type(value) is int else None


def quantity_at(document: Any, *keys: str) -> Quantity | None:
    value = lookup(document, *keys)
    return _parse_quantity(str(value)) if type(value) in (str, int, float) else None


@lru_cache(maxsize=4096)
def _parse_quantity(text: str) -> Quantity | None:
    try:
        return Quantity(text)
    except ValueError:
        return None


def mapping_at(document: Any, *keys: str) -> Json:
    value = lookup(document, *keys)
    return value if isinstance(value, dict) else {}


def list_at(document: Any, *keys: str) -> list[Any]:
    value = lookup(document, *keys)
    return value if isinstance(value, list) else []


def records_at(document: Any, *keys: str) -> list[Json]:
    return [item for item in list_at(document, *keys) if isinstance(item, dict)]
