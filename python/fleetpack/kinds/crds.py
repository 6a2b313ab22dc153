"""CustomResourceDefinitions, generated from the models that validate manifests.

`python -m fleetpack.kinds.crds DIR` writes them; with `--check`, it tells whether DIR is current.
"""

import json
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

from fleetpack.kinds.base import Kind
from fleetpack.kinds.lenient import records_at, text_at
from fleetpack.kinds.openapi import TEXT, TIME, Column, list_of, one_of, record
from fleetpack.kinds.registry import KINDS
from fleetpack.model.names import PREFIX
from fleetpack.model.objects import Definition, Object
from fleetpack.model.resources import CRDS, Resource
from fleetpack.support.fields import Json, lookup
from fleetpack.support.generated import YAML_HEADER, generate

# Tells our definitions from a vendor's, which are never replaced.
GENERATED_ANNOTATION = PREFIX + "generated"

# Deleting a CRD deletes all of its objects, so no tool may do that when the CRD leaves its sources.
_ANNOTATIONS = {
    GENERATED_ANNOTATION: "true",
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "helm.sh/resource-policy": "keep",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}

_GENERATION = {"type": "integer", "format": "int64", "minimum": 0}
_CONDITION = record(
    type={**TEXT, "maxLength": 316},
    status=one_of("True", "False", "Unknown"),
    reason={**TEXT, "maxLength": 1024, "pattern": "^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$"},
    message={**TEXT, "maxLength": 32768},
    observedGeneration=_GENERATION,
    lastTransitionTime=TIME,
) | {"required": ["type", "status", "reason", "message", "lastTransitionTime"]}
_CONDITIONS = list_of(_CONDITION) | {
    "x-kubernetes-list-type": "map",
    "x-kubernetes-list-map-keys": ["type"],
}


def definition(kind: Kind[Any]) -> Json:
    model = kind.spec_model.model_json_schema()
    spec = _structural(model, model.get("$defs", {}))
    status = record(**kind.status_schema, conditions=_CONDITIONS, observedGeneration=_GENERATION)
    schema = _root(spec=spec, status=status)
    if "required" in spec:
        schema["required"] = ["spec"]
    else:
        spec["default"] = {}  # or the defaults of its fields would need a `spec: {}`
    columns = (*kind.columns, Column("Age", ".metadata.creationTimestamp", "date"))
    version = {
        "schema": {"openAPIV3Schema": schema},
        "subresources": {"status": {}},
        "additionalPrinterColumns": [_printer_column(column) for column in columns],
    }
    return _definition(kind.resource, version, kind.short_names)


@cache
def own_schema(kind: Kind[Any]) -> Json:
    """Return the schema of our own CRD for the kind. The value is shared, so don't change it."""
    schema: Json = definition(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    return schema


def definitions_of(kinds: Sequence[Kind[Any]] = KINDS) -> list[Json]:
    """Return the kinds' CRDs, and then minimal CRDs for what they read, in case no vendor has."""
    return [definition(kind) for kind in kinds] + [
        _definition(resource, {"schema": {"openAPIV3Schema": _root(spec=spec)}})
        for kind in kinds
        for resource, spec in kind.support_schemas.items()
    ]


def served_by(crd: Object) -> dict[str, Definition]:
    """Return what an installed CRD defines, by the name of each version that it serves."""
    return {
        text_at(version, "name"): Definition(
            version=text_at(version, "name"),
            schema=lookup(version, "schema", "openAPIV3Schema") or {},
            has_status=lookup(version, "subresources", "status") is not None,
            from_vendor=not crd.metadata.annotations.get(GENERATED_ANNOTATION),
        )
        for version in records_at(crd.spec, "versions")
        if version.get("served")
    }


def _root(**parts: Json) -> Json:
    return record(apiVersion=TEXT, kind=TEXT, metadata={"type": "object"}, **parts)


def _printer_column(column: Column) -> Json:
    shown = {"name": column.name, "type": column.type, "jsonPath": column.path}
    return {**shown, "priority": 1} if column.wide else shown


def _definition(resource: Resource, version: Json, short_names: Sequence[str] = ()) -> Json:
    names: Json = {
        "kind": resource.kind,
        "listKind": f"{resource.kind}List",
        "plural": resource.plural,
        "singular": resource.kind.lower(),
        "categories": ["fleetpack"],
    }
    if short_names:
        names["shortNames"] = list(short_names)
    document = {
        "apiVersion": CRDS.api_version,
        "kind": CRDS.kind,
        "metadata": {"name": resource.full_name, "annotations": dict(_ANNOTATIONS)},
        "spec": {
            "group": resource.group,
            "names": names,
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "versions": [{"name": resource.version, "served": True, "storage": True, **version}],
        },
    }
    # The building blocks are shared, and callers may change what they get.
    unshared: Json = json.loads(json.dumps(document))
    return unshared


def _structural(schema: Json, models: Json) -> Json:
    """Convert pydantic's JSON Schema to Kubernetes' form, which has no references and no nulls."""
    schema = dict(schema)
    if "$ref" in schema:
        target = models[schema.pop("$ref").rpartition("/")[2]]
        return _structural(target | schema, models)
    if {"type": "null"} in schema.get("anyOf", ()):
        [present] = (option for option in schema.pop("anyOf") if option != {"type": "null"})
        return _structural(present | schema, models)
    for key in ("title", "$defs", "propertyNames"):
        schema.pop(key, None)
    if schema.get("default") in (None, "", [], {}) or schema.get("default") is False:
        schema.pop("default", None)  # absence means the same, and keeps stored objects short
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "patternProperties" in schema:  # Kubernetes has no patterns for keys
        [schema["additionalProperties"]] = schema.pop("patternProperties").values()
    if "properties" in schema:
        schema.pop("additionalProperties", None)
        fields = schema["properties"].items()
        schema["properties"] = {name: _structural(field, models) for name, field in fields}
    for key in ("items", "additionalProperties"):
        if key in schema:
            schema[key] = _structural(schema[key], models)
    if "description" in schema:
        schema = {"description": " ".join(schema.pop("description").split()), **schema}
    return schema


def generated_files() -> dict[str, str]:
    from fleetpack.support.documents.writing import to_yaml

    documents = {f"{crd['metadata']['name']}.yaml": crd for crd in definitions_of()}
    documents["kustomization.yaml"] = {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": sorted(documents),
    }
    return {name: YAML_HEADER + to_yaml([document]) for name, document in documents.items()}


def main(arguments: Sequence[str] | None = None) -> int:
    return generate("fleetpack's CRDs", generated_files(), arguments)


if __name__ == "__main__":
    sys.exit(main())
