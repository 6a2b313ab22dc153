"""Writes the kustomize bases, from the same parts that `install` applies.

`python -m fleetpack.install.bases DIR` writes them; `--check` tells whether DIR is current.
"""

import sys
from collections.abc import Sequence

from fleetpack.install import rbac
from fleetpack.install.admission import admission_policies
from fleetpack.install.installation import NAME, POWERS, STEPS, AccessStep, Grant, Installation
from fleetpack.install.workloads import STEP_FLAGS, workload
from fleetpack.model.history import Power
from fleetpack.model.names import DEFAULT_NAMESPACE
from fleetpack.support.documents.writing import to_yaml
from fleetpack.support.fields import Json
from fleetpack.support.generated import YAML_HEADER, generate

_TEMPLATES = {"CronJob": "/spec/jobTemplate/spec/template", "Deployment": "/spec/template"}
_COMPONENT = {"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component"}
_SETTINGS = [{"configMapRef": {"name": "fleetpack-settings"}}]  # FLEETPACK_REPO and so on


def generated_files() -> dict[str, str]:
    files: dict[str, Sequence[Json]] = {
        "kustomization.yaml": _base("cronjob"),
        "cronjob/kustomization.yaml": _base("../rbac/observe", "cronjob.yaml"),
        "cronjob/cronjob.yaml": [_cron_job()],
        "watch/kustomization.yaml": _base("../rbac/observe", "deployment.yaml"),
        "watch/deployment.yaml": [_deployment()],
        "rbac/observe/kustomization.yaml": _base("account.yaml", "roles.yaml"),
        "rbac/observe/account.yaml": rbac.account(DEFAULT_NAMESPACE),
        "rbac/apply/kustomization.yaml": [_step_up("observe", "apply")],
        "rbac/evict/kustomization.yaml": [_evict()],
        "rbac/evict/policies.yaml": admission_policies(DEFAULT_NAMESPACE, movable=True),
        "rbac/evict/powers.yaml": [part for power in POWERS for part in _roles(power)],
        "rbac/evict-only/kustomization.yaml": [_evict_only()],
    }
    for step in STEPS:
        files[f"rbac/{step}/roles.yaml"] = _roles(step)
    for power in POWERS:
        files[f"rbac/{power}/kustomization.yaml"] = [
            {**_COMPONENT, "patches": _binding(power, bound=True)}
        ]
    return {name: YAML_HEADER + to_yaml(content) for name, content in files.items()}


def _roles(grant: Grant) -> list[Json]:
    return list(rbac.roles(grant, DEFAULT_NAMESPACE))


def _evict() -> Json:
    resources = ["roles.yaml", "policies.yaml", "powers.yaml"]
    return _step_up("apply", "evict") | {"components": ["../apply"], "resources": resources}


def _evict_only() -> Json:
    """Return the component for the evict step with no power: the powers' roles bind nobody."""
    patches = [patch for power in POWERS for patch in _binding(power, bound=False)]
    return {**_COMPONENT, "components": ["../evict"], "patches": patches}


def _binding(power: Power, *, bound: bool) -> list[Json]:
    """Return patches that bind a power's roles to the job, or to nobody.

    Patches, unlike resources, can be given twice, so an overlay may name `evict` and a power.
    """
    patches = []
    for binding in (part for part in _roles(power) if "subjects" in part):
        change = {"op": "add", "path": "/subjects", "value": binding["subjects"] if bound else []}
        target = {"kind": binding["kind"], "name": binding["metadata"]["name"]}
        patches.append({"target": target, "patch": to_yaml([[change]])})
    return patches


def _cron_job() -> Json:
    job = workload(Installation())
    del job["spec"]["suspend"]
    job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"][0]["envFrom"] = _SETTINGS
    return job


def _deployment() -> Json:
    deployment = workload(Installation(workload="deployment"))
    deployment["spec"]["template"]["spec"]["containers"][0]["envFrom"] = _SETTINGS
    return deployment


def _base(*resources: str) -> list[Json]:
    kind = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}
    return [{**kind, "resources": resources}]


def _step_up(before: AccessStep, step: AccessStep) -> Json:
    """Return a component that adds a step's roles, and changes the job's flag to use them."""
    patches = []
    for kind, template in _TEMPLATES.items():
        path = f"{template}/spec/containers/0/args/1"
        operations = [
            {"op": "test", "path": path, "value": STEP_FLAGS[before][0]},
            {"op": "remove", "path": path},
            *({"op": "add", "path": path, "value": flag} for flag in STEP_FLAGS[step]),
        ]
        patches.append({"target": {"kind": kind, "name": NAME}, "patch": to_yaml([operations])})
    return {**_COMPONENT, "resources": ["roles.yaml"], "patches": patches}


def main(arguments: Sequence[str] | None = None) -> int:
    return generate("fleetpack's kustomize bases", generated_files(), arguments)


if __name__ == "__main__":
    sys.exit(main())
