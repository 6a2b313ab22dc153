"""Admission policies that narrow the job's rights over pods, which RBAC can only grant whole.

One policy judges which pods the job creates and deletes, and the other how the job changes a pod.
Steering and surging each need rights of both sorts, so either power comes with both policies.
"""

import json
from collections.abc import Mapping, Sequence

from fleetpack.install.installation import user_name
from fleetpack.install.rbac import document, role_name
from fleetpack.model.names import (
    ANCHOR_IMAGE,
    ANCHOR_LABEL,
    DELETE_FIRST,
    DELETION_COST,
    DETACHED_LABELS,
    PLACEHOLDER_LABEL,
)
from fleetpack.support.fields import Json

_API_VERSION = "admissionregistration.k8s.io/v1"
# For each label that a surge moves, the pair of labels that it is moved between.
_MOVABLE = json.dumps({label: pair for pair in DETACHED_LABELS.items() for label in pair})


def _none_of(parent: str, *fields: str) -> str:
    return " && ".join(f"!has({parent}.{field})" for field in fields)


_OWN_PODS_VARIABLES = {
    "pod": "request.operation == 'DELETE' ? oldObject : object",
    "labels": "variables.pod.metadata.?labels.orValue({})",
}
# A pod that can run nothing and mount nothing can't be used to borrow credentials.
_OWN_PODS_RULES = {
    "fleetpack may create and delete only anchors and placeholders, in its own namespace": (
        f"('{ANCHOR_LABEL}' in variables.labels || '{PLACEHOLDER_LABEL}' in variables.labels)"
        " && request.userInfo.username.split(':')[2] == variables.pod.metadata.namespace"
    ),
    f"fleetpack's pods run only the image {ANCHOR_IMAGE}, as it is": (
        "object == null || !has(object.spec.initContainers) && size(object.spec.containers) == 1"
        f" && object.spec.containers.all(c, c.image == '{ANCHOR_IMAGE}' && "
        + _none_of("c", "command", "args", "lifecycle", "ports")
        + " && "
        + _none_of("c", "startupProbe", "readinessProbe", "livenessProbe")
        + ")"
    ),
    "fleetpack's pods get no token, volume, claim or Secret": (
        "object == null || !object.spec.?automountServiceAccountToken.orValue(true)"
        " && object.spec.?serviceAccountName.orValue('default') == 'default' && "
        + _none_of("object.spec", "volumes", "resourceClaims")
        + " && object.spec.containers.all(c, !has(c.envFrom)"
        " && c.?env.orValue([]).all(variable, !has(variable.valueFrom)))"
    ),
    "fleetpack's pods have no access to their node": (
        "object == null || "
        + _none_of("object.spec", "hostNetwork", "hostPID", "hostIPC")
        + " && object.spec.containers.all(c, !c.?securityContext.?privileged.orValue(false))"
    ),
    "an anchor names its node, and a placeholder leaves that to the scheduler": (
        f"object == null || has(object.spec.nodeName) == ('{ANCHOR_LABEL}' in variables.labels)"
    ),
}

_CHANGES_VARIABLES = {
    "labels": "object.metadata.?labels.orValue({})",
    "oldLabels": "oldObject.metadata.?labels.orValue({})",
    "annotations": "object.metadata.?annotations.orValue({})",
    "oldAnnotations": "oldObject.metadata.?annotations.orValue({})",
    "owners": "object.metadata.?ownerReferences.orValue([])",
    "oldOwners": "oldObject.metadata.?ownerReferences.orValue([])",
}
_CHANGES_RULES = {
    "fleetpack may not change a pod's spec or finalizers": (
        "object.spec == oldObject.spec"
        " && object.metadata.?finalizers == oldObject.metadata.?finalizers"
    ),
    f"of a pod's annotations, fleetpack may change only {DELETION_COST}": (
        f"variables.annotations.all(key, key == '{DELETION_COST}'"
        " || variables.oldAnnotations[?key] == variables.annotations[?key])"
        f" && variables.oldAnnotations.all(key, key == '{DELETION_COST}'"
        " || key in variables.annotations)"
    ),
    # Leading zeros mark a cost as fleetpack's. The lowest cost is for the replacement in a surge
    # that is undone, whatever its template gave it: that pod is about to be deleted.
    "fleetpack may not overwrite a deletion cost that somebody else has set": (
        f"variables.annotations[?'{DELETION_COST}'] == variables.oldAnnotations[?'{DELETION_COST}']"
        f" || variables.annotations[?'{DELETION_COST}'].orValue('') == '{DELETE_FIRST}'"
        " || [variables.annotations, variables.oldAnnotations].all(each,"
        f" each[?'{DELETION_COST}'].orValue('-001').matches('^(-00[0-9]+|{DELETE_FIRST})$'))"
    ),
    # Only the surge's role may delete pods in every namespace, which tells the two powers apart.
    "without the power to surge, fleetpack may not change a pod's labels or owners": (
        "variables.labels == variables.oldLabels && variables.owners == variables.oldOwners"
        " || authorizer.group('').resource('pods').check('delete').allowed()"
    ),
    "fleetpack may only move a value between a pod's revision label and its detached label": (
        "size(variables.labels) == size(variables.oldLabels)"
        f" && variables.labels.all(key, (key in {_MOVABLE} ? {_MOVABLE}[key] : [key]).exists(old,"
        " old in variables.oldLabels && variables.oldLabels[old] == variables.labels[key]))"
        f" && variables.oldLabels.all(key, key in {_MOVABLE} || key in variables.labels)"
    ),
    "of a pod's owners, fleetpack may change only whether its ReplicaSet is the controller": (
        "variables.owners.map(o, o.uid) == variables.oldOwners.map(o, o.uid)"
        " && variables.owners.all(o, variables.oldOwners.exists(old, o == old"
        " || old.kind == 'ReplicaSet' && o.?blockOwnerDeletion == old.?blockOwnerDeletion"
        " && [o.apiVersion, o.kind, o.name, o.uid] == [old.apiVersion, old.kind, old.name, old.uid]"
        "))"
    ),
}


def admission_policies(namespace: str, *, movable: bool = False) -> list[Json]:
    """Return both policies with their bindings. They judge only the job's ServiceAccount.

    If the manifests are `movable`, they judge that ServiceAccount in any namespace. kustomize
    rewrites the roles' subjects but no expression, and the roles must never lose their policies.
    """
    specs = policy_specs(user_name("[^:]+" if movable else namespace))
    return [
        part for name, spec in specs.items() for part in _bound(role_name(name, namespace), spec)
    ]


def policy_specs(user: str) -> dict[str, Json]:
    """Return the spec of each policy, by its name's ending. `user` is a regular expression."""
    return {
        "steer": _policy(user, ["CREATE", "DELETE"], _OWN_PODS_VARIABLES, _OWN_PODS_RULES),
        "surge": _policy(user, ["UPDATE"], _CHANGES_VARIABLES, _CHANGES_RULES),
    }


def _policy(
    user: str, operations: Sequence[str], variables: Mapping[str, str], rules: Mapping[str, str]
) -> Json:
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "operations": operations}
    is_ours = f"request.userInfo.username.matches('^{user}$')"
    return {
        "failurePolicy": "Fail",
        "matchConstraints": {
            "resourceRules": [{**pods, "resources": ["pods"], "scope": "*"}],
            # The defaults, stated: the field is atomic, so applying it again would differ.
            "matchPolicy": "Equivalent",
            "namespaceSelector": {},
            "objectSelector": {},
        },
        "matchConditions": [{"name": "fleetpack", "expression": is_ours}],
        "variables": [{"name": key, "expression": value} for key, value in variables.items()],
        "validations": [
            {"expression": rule, "message": message, "reason": "Forbidden"}
            for message, rule in rules.items()
        ],
    }


def _bound(name: str, policy: Json) -> list[Json]:
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        document(_API_VERSION, "ValidatingAdmissionPolicy", name, spec=policy),
        document(_API_VERSION, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    ]
