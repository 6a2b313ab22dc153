"""Checks a spec against its kind's model, and puts pydantic's errors in plain words."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fleetpack.kinds.base import Kind
from fleetpack.manifests.metadata import Spelling, describe, not_text, unknown_field
from fleetpack.support.fields import FieldPath, Json, format_path
from fleetpack.support.problems import Finding
from fleetpack.support.wording import counted, did_you_mean

_TYPES = {
    "bool_type": "true or false",
    "dict_type": "a mapping",
    "float_type": "a number",
    "int_from_float": "a whole number",
    "int_type": "a whole number",
    "list_type": "a list",
    "model_attributes_type": "a mapping",
    "model_type": "a mapping",
    "string_type": "text",
}
_BOUNDS = {"ge": "at least", "gt": "more than", "le": "at most", "lt": "less than"}


def without_nulls(spec: Any, kind: Kind[Any]) -> Any:
    """Return the spec without its null fields, which count as absent.

    A null in a map such as matchLabels stays, to be refused: dropping `pool:` from a selector would
    select every node. A null also stays where a required mapping holds nothing else.
    """
    return _drop_nulls(spec, _schema(kind), kind) if _has_null(spec) else spec


def parse_spec(spec: Any, kind: Kind[Any], spelling: Spelling) -> tuple[Any, list[Finding]]:
    """Return the parsed spec, or None with the findings that say why it can't be parsed."""
    try:
        return kind.spec_model.model_validate(spec), []
    except ValidationError as failure:
        by_path: dict[FieldPath, list[ErrorDetails]] = {}
        for error in failure.errors(include_url=False):
            by_path.setdefault(_path(error, spec), []).append(error)
    return None, list(_findings(by_path, kind, spelling))


def _findings(
    by_path: dict[FieldPath, list[ErrorDetails]], kind: Kind[Any], spelling: Spelling
) -> Iterator[Finding]:
    messages = {path: _message(errors, path, kind, spelling) for path, errors in by_path.items()}
    # A misspelt field is one mistake, not an unknown field and a missing one.
    hints = {(path[:-1], message.partition("; ")[2]) for path, message in messages.items()}
    for path, message in messages.items():
        missing = by_path[path][0]["type"] == "missing"
        if not (missing and (path[:-1], f'did you mean "{path[-1]}"?') in hints):
            yield Finding(("spec", *path), message)


def _path(error: ErrorDetails, spec: Any) -> FieldPath:
    """Return the field that an error is about. Pydantic's location also names union members."""
    path: list[str | int] = []
    value, steps = spec, error["loc"]
    may_be_absent = error["type"] in ("missing", "value_error")
    for number, step in enumerate(steps, 1):
        in_list = isinstance(value, list) and isinstance(step, int) and step < len(value)
        if in_list or (isinstance(value, dict) and step in value):
            path.append(step)
            value = value[step]
        elif isinstance(value, dict) and number == len(steps) and may_be_absent:
            path += [step] if str(step).isidentifier() else []
    return tuple(path)


def _message(
    errors: list[ErrorDetails], path: FieldPath, kind: Kind[Any], spelling: Spelling
) -> str:
    specific = [error for error in errors if error["type"] not in _TYPES]
    error, value = (specific or errors)[0], errors[0]["input"]
    if not specific:
        wanted = dict.fromkeys(_TYPES[error["type"]] for error in errors)
        return _wrong_type(list(wanted), value, spelling(("spec", *path)))
    context = error.get("ctx", {})
    match error["type"]:
        case "missing":
            return "this field is required"
        case "extra_forbidden":
            return _unknown(path, kind)
        case "value_error" | "assertion_error":
            return str(context["error"])
        case "literal_error" | "enum":
            return _not_a_choice(error["input"], context["expected"], spelling(("spec", *path)))
    return _out_of_bounds(error)


def _out_of_bounds(error: ErrorDetails) -> str:
    context = error.get("ctx", {})
    for name, words in _BOUNDS.items():
        if name in context:
            return f"must be {words} {context[name]}, not {error['input']}"
    unit = "character" if error["type"].startswith("string") else "item"
    if "min_length" in context:
        least = context["min_length"]
        return "must not be empty" if least == 1 else f"must have at least {counted(least, unit)}"
    if "max_length" in context:
        return f"must have at most {counted(context['max_length'], unit)}"
    return error["msg"].replace("Input should", "must").replace("String should", "must")


def _wrong_type(wanted: list[str], value: Any, spelling: str | None) -> str:
    if "text" in wanted and not isinstance(value, str):
        return not_text(value, spelling)
    message = f"must be {' or '.join(wanted)}"
    if value is None:
        return f"{message}, but is empty"
    if isinstance(value, float) and "a whole number" in wanted:
        return f"{message} that fits 64 bits" if value.is_integer() else f"{message}, not {value}"
    return f"{message}, not {describe(value)}{_type_hint(wanted, value, spelling)}"


def _type_hint(wanted: list[str], value: Any, spelling: str | None) -> str:
    if "a list" in wanted:
        return ': start each item with "- "'
    if not isinstance(value, str):
        return ""
    if "a whole number" in wanted and value.endswith("%"):
        return ": leave out the % sign"
    literal = value.isdigit() if "a whole number" in wanted else value in ("true", "false")
    return ": remove the quotes" if literal and spelling is None else ""


def _not_a_choice(value: Any, expected: str, spelling: str | None) -> str:
    choices = expected.split("'")[1::2]
    message = "must be " + expected.replace("'", '"')
    if isinstance(value, str):
        return f'{message}, not "{value[:80]}"{did_you_mean(value, choices)}'
    return f"{message}, not {describe(value)}" + (": quote it" if spelling in choices else "")


def _unknown(path: FieldPath, kind: Kind[Any]) -> str:
    key, schema = str(path[-1]), _schema(kind)
    for step in path[:-1]:
        schema = _child(schema, step, kind)
    known = schema.get("properties", {})
    homes = [home for home in _field_paths(_schema(kind), ("spec",), kind) if home[-1] == key]
    if len(homes) == 1:
        return f"unknown field; it belongs at {format_path(homes[0])}"
    message = unknown_field(key, known)
    return message if message != "unknown field" else f"{message}; known here: {', '.join(known)}"


def spec_fields(kind: Kind[Any]) -> list[str]:
    return list(_schema(kind).get("properties", {}))


def _field_paths(schema: Json, path: FieldPath, kind: Kind[Any]) -> Iterator[FieldPath]:
    for name in schema.get("properties", {}):
        yield (*path, name)
        yield from _field_paths(_child(schema, name, kind), (*path, name), kind)


@cache
def _schema(kind: Kind[Any]) -> Json:
    schema: Json = kind.spec_model.model_json_schema()
    return schema


def _child(schema: Json, step: str | int, kind: Kind[Any]) -> Json:
    child = schema.get("items") if isinstance(step, int) else schema.get("properties", {}).get(step)
    patterned = next(iter(schema.get("patternProperties", {}).values()), None)
    child = child or patterned or schema.get("additionalProperties")
    child = child if isinstance(child, dict) else {}
    child = next((option for option in child.get("anyOf", ()) if option), child)
    if "$ref" in child:
        child = _schema(kind)["$defs"][child["$ref"].rpartition("/")[2]]
    return dict(child)


def _has_null(value: Any) -> bool:
    if type(value) is dict:
        return any(map(_has_null, value.values()))
    return any(map(_has_null, value)) if type(value) is list else value is None


def _drop_nulls(value: Any, schema: Json, kind: Kind[Any]) -> Any:
    if isinstance(value, list):
        return [_drop_nulls(item, _child(schema, 0, kind), kind) for item in value]
    if not isinstance(value, dict):
        return value
    free_form = not schema or schema.get("additionalProperties") is True
    kept = {}
    for key, child in value.items():
        if child is not None or not (free_form or key in schema.get("properties", {})):
            rest = _drop_nulls(child, _child(schema, key, kind), kind)
            kept[key] = child if rest == {} and key in schema.get("required", ()) else rest
    return kept
