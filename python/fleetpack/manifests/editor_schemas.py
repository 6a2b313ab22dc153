"""JSON Schemas with which editors complete and check manifests.

`python -m fleetpack.manifests.editor_schemas DIR` writes them; `--check` tells whether DIR is
current.
"""

import json
import sys
from collections.abc import Sequence
from typing import Any

from fleetpack.kinds.base import Kind
from fleetpack.kinds.crds import own_schema
from fleetpack.kinds.labels import KEY, VALUE
from fleetpack.kinds.registry import KINDS
from fleetpack.kinds.specs import Shape
from fleetpack.manifests.metadata import NAME, NAMESPACE, SERVER_FIELDS
from fleetpack.model.names import PREFIX, PRUNE_ANNOTATION
from fleetpack.support.fields import Json
from fleetpack.support.generated import NOTICE, generate

_HEAD = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "$comment": NOTICE,
}
ANY_KIND = "fleetpack.json"


def schema_of(kind: Kind[Any]) -> Json:
    resource = kind.resource
    root = own_schema(kind)
    return {
        "title": resource.kind,
        "type": "object",
        "required": ["apiVersion", "kind", "metadata", *root.get("required", ())],
        "additionalProperties": False,
        "properties": {
            "apiVersion": {"const": resource.api_version},
            "kind": {"const": resource.kind},
            "metadata": _metadata(kind),
            "spec": _closed(root["properties"]["spec"]),
            "status": {"description": "Ignored: fleetpack computes it."},
        },
    }


def generated_files() -> dict[str, str]:
    schemas = {kind: schema_of(kind) for kind in KINDS}
    files = {f"{kind.resource.kind.lower()}.json": schema for kind, schema in schemas.items()}
    # This one passes other kinds, so it can be put on a whole folder.
    files[ANY_KIND] = {
        "title": "fleetpack manifests",
        "allOf": [
            {
                "if": {
                    "type": "object",
                    "required": ["apiVersion", "kind"],
                    "properties": {
                        key: schema["properties"][key] for key in ("apiVersion", "kind")
                    },
                },
                "then": {"$ref": f"{kind.resource.kind.lower()}.json"},
            }
            for kind, schema in schemas.items()
        ],
    }
    return {name: json.dumps(_HEAD | schema, indent=2) + "\n" for name, schema in files.items()}


def _metadata(kind: Kind[Any]) -> Json:
    options = [*(PREFIX + name for name in kind.options), PRUNE_ANNOTATION]
    return {
        "type": "object",
        "required": ["name"],
        "additionalProperties": False,
        "properties": {
            "name": _text(NAME),
            "namespace": _text(NAMESPACE),
            "labels": {
                "type": "object",
                "propertyNames": _text(KEY),
                "additionalProperties": _text(VALUE),
            },
            "annotations": {
                "type": "object",
                "properties": {option: {"type": "string"} for option in options},
                "propertyNames": {"if": {"pattern": f"^{PREFIX}"}, "then": {"enum": options}},
                "additionalProperties": {"type": "string"},
            },
        },
        "patternProperties": {f"^({'|'.join(SERVER_FIELDS)})$": {}},
    }


def _text(shape: Shape) -> Json:
    return {"type": "string", "pattern": f"^({shape.pattern})$", "maxLength": shape.longest}


def _closed(schema: Json) -> Json:
    """Forbid unknown fields in a schema. The API server drops them, but an editor should object."""
    closed = {key: value for key, value in schema.items() if not key.startswith("x-kubernetes-")}
    for key in ("items", "additionalProperties"):
        if isinstance(closed.get(key), dict):
            closed[key] = _closed(closed[key])
    if "properties" in closed:
        closed["properties"] = {name: _closed(part) for name, part in closed["properties"].items()}
        closed["additionalProperties"] = bool(schema.get("x-kubernetes-preserve-unknown-fields"))
    return closed


def main(arguments: Sequence[str] | None = None) -> int:
    return generate("JSON Schemas for editors", generated_files(), arguments)


if __name__ == "__main__":
    sys.exit(main())
