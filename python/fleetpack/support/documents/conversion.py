"""Decodes objects that a person has edited, or that came as YAML.

The struct says where text is meant, so there `gpu-fraction: 0.50` is read as "0.50".
"""

from datetime import datetime
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from fleetpack.support.documents.yaml_values import Unquoted

T = TypeVar("T")


def convert_leniently(value: Any, struct: type[T]) -> T:
    """Convert a parsed document to `struct`. Raises msgspec.ValidationError."""
    model: type = struct
    return msgspec.convert(_fit(value, _type_of(model)), struct, strict=False)


@cache
def _type_of(struct: type) -> inspect.Type:
    return inspect.type_info(struct)


def _fit(value: Any, wanted: inspect.Type) -> Any:
    if isinstance(wanted, inspect.UnionType):
        wanted = next(kind for kind in wanted.types if not isinstance(kind, inspect.NoneType))
    if isinstance(value, dict):
        return _fit_mapping(value, wanted)
    if isinstance(value, list):
        item_type = getattr(wanted, "item_type", wanted)
        return [_fit(item, item_type) for item in value]
    if isinstance(wanted, inspect.StrType):
        return _text(value)
    if isinstance(wanted, inspect.DateTimeType) and isinstance(value, str):
        return _zoned(value)
    return value.value if isinstance(value, Unquoted) else value


def _fit_mapping(value: dict[str, Any], wanted: inspect.Type) -> dict[str, Any]:
    if isinstance(wanted, inspect.StructType):
        return {
            field.encode_name: _fit(child, field.type)
            for field in wanted.fields
            if (child := value.get(field.encode_name)) is not None
        }
    value_type = wanted.value_type if isinstance(wanted, inspect.DictType) else inspect.AnyType()
    if isinstance(value_type, inspect.StrType):
        # A label without a value is still there, as the API server sees it.
        return {key: "" if child is None else _text(child) for key, child in value.items()}
    return {key: _fit(child, value_type) for key, child in value.items()}


def _text(value: Any) -> Any:
    if isinstance(value, Unquoted):
        return value.text
    return str(value).lower() if isinstance(value, bool | int | float) else value


def _zoned(text: str) -> str:
    """Put a time without a zone into UTC, so that it can be compared with Kubernetes' times."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return text
    return time.isoformat() + ("" if time.tzinfo else "Z")
