"""Makes the JSON schema with which Helm refuses a wrong or misspelt value of the chart.

Objects are closed, except for those that go into a manifest unchanged: the API server checks them.
"""

from fleetpack.install.installation import KIND_NAMES, LABEL, POWERS, SCHEDULE, STEPS, SUBDOMAIN
from fleetpack.support.fields import Json
from fleetpack.support.generated import NOTICE

_TEXT: Json = {"type": "string"}
_SWITCH: Json = {"type": "boolean"}
_OBJECT: Json = {"type": "object"}
_TEXTS_BY_NAME: Json = {"type": "object", "additionalProperties": _TEXT}
_OBJECTS: Json = {"type": "array", "items": _OBJECT}
_COUNT_OR_PERCENTAGE: Json = {"type": ["integer", "string"], "minimum": 0, "pattern": "^[0-9]+%$"}
# A CronJob's name has at most 52 characters.
_SHORT_NAME = r"[a-z0-9]([-a-z0-9]{0,50}[a-z0-9])?"


def values_schema() -> Json:
    values = {**_job(), **_monitoring(), **_names(), **_pod()}
    # A parent chart passes `global` down, and switches its dependencies by `enabled`.
    schema = _closed(**values, **{"global": _OBJECT}, enabled=_SWITCH)
    return {
        "$comment": NOTICE,
        "$schema": "http://json-schema.org/draft-07/schema#",
        **schema,
        "required": ["step", "kind", "passBudget"],
    }


def _job() -> Json:
    return {
        "repo": _matching(r"\S*"),
        "branch": _TEXT,
        "path": _TEXT,
        "clusterName": _matching(r"([A-Za-z0-9]([\w.-]{0,98}[A-Za-z0-9])?)?"),
        "existingSecret": _matching(f"({SUBDOMAIN})?"),
        "step": {"enum": list(STEPS)},
        "allow": {"type": "array", "items": {"enum": list(POWERS)}, "uniqueItems": True},
        "fromCluster": _SWITCH,
        "extraArgs": {"type": "array", "items": {"type": ["string", "integer"]}},
        "kind": {"enum": ["CronJob", "Deployment"]},
        "schedule": _matching(SCHEDULE),
        "suspend": _SWITCH,
        "replicaCount": {"type": "integer", "minimum": 0},
        "passBudget": _matching("([1-9][0-9]*[hms])+"),
        "crds": _closed(enabled=_SWITCH, kinds=_closed(**dict.fromkeys(KIND_NAMES, _SWITCH))),
        "paletteSecrets": {
            "type": "array",
            "items": _matching(f"{LABEL}/{SUBDOMAIN}"),
            "uniqueItems": True,
        },
        "gpuModels": _OBJECT,
        "caCertificates": _TEXT,
    }


def _monitoring() -> Json:
    placed = {"enabled": _SWITCH, "namespace": _matching(f"({LABEL})?")}
    duration = _matching("([0-9]+(h|m|s|ms))+")
    monitor = _closed(
        **placed,
        additionalLabels=_TEXTS_BY_NAME,
        interval=duration,
        scrapeTimeout=duration,
        honorLabels=_SWITCH,
        relabelings=_OBJECTS,
        metricRelabelings=_OBJECTS,
    )
    return {
        "podMonitor": monitor,
        "serviceMonitor": monitor,
        "prometheusRule": _closed(**placed, additionalLabels=_TEXTS_BY_NAME),
        "grafanaDashboard": _closed(
            **placed, sidecarLabel=_TEXT, sidecarLabelValue={"type": ["string", "integer"]}
        ),
    }


def _names() -> Json:
    return {
        "nameOverride": _matching(f"({_SHORT_NAME})?"),
        "fullnameOverride": _matching(f"({_SHORT_NAME})?"),
        "namespaceOverride": _matching(f"({LABEL})?"),
        "commonLabels": _TEXTS_BY_NAME,
        "serviceAccount": _closed(
            create=_SWITCH, name=_matching(f"({SUBDOMAIN})?"), annotations=_TEXTS_BY_NAME
        ),
        "rbac": _closed(create=_SWITCH),
    }


def _pod() -> Json:
    return {
        "image": _closed(
            repository=_matching(r"[\w.\-/:]+"),
            # `--set image.tag=7` gives a number.
            tag={"type": ["string", "integer"], "pattern": r"^[\w.\-]*$"},
            digest=_matching("(sha256:[0-9a-f]{64})?"),
            pullPolicy={"enum": ["", "Always", "IfNotPresent", "Never"]},
        ),
        "imagePullSecrets": {"type": "array", "items": _closed(name=_TEXT)},
        "resources": _closed(requests=_OBJECT, limits=_OBJECT),
        "podSecurityContext": _OBJECT,
        "securityContext": _OBJECT,
        "nodeSelector": _TEXTS_BY_NAME,
        "affinity": _OBJECT,
        "tolerations": _OBJECTS,
        "topologySpreadConstraints": _OBJECTS,
        "priorityClassName": _TEXT,
        "podLabels": _TEXTS_BY_NAME,
        "podAnnotations": _TEXTS_BY_NAME,
        "podDisruptionBudget": _closed(
            enabled=_SWITCH, minAvailable=_COUNT_OR_PERCENTAGE, maxUnavailable=_COUNT_OR_PERCENTAGE
        ),
        "extraEnv": _OBJECTS,
        "extraVolumes": _OBJECTS,
        "extraVolumeMounts": _OBJECTS,
        "extraObjects": {"type": "array", "items": {"type": ["object", "string"]}},
    }


def _closed(**properties: Json) -> Json:
    return {"type": "object", "additionalProperties": False, "properties": properties}


def _matching(pattern: str) -> Json:
    return {"type": "string", "pattern": f"^({pattern})$"}
