"""Finds the signs that a node is failing, or is about to be upgraded, rebooted or retired.

Most of these signs don't stop a scheduler, so a replacement could land on such a node, and then
fail or be moved again. Every platform has its own names for them, so conditions, taints and labels
are told apart by the words in their names. The tables hold the signs that words don't give away.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

from fleetpack.gpus.amounts import UnreadableError, amount
from fleetpack.model.nodes import Node

_TRUE_IS_GOOD = re.compile(r"(?<!Not)(?<!Un)(Ready|Healthy|Available|Ok|OK|Passed)$")
# These mention a GPU or a fault, and yet are no bad news whatever their status.
_NEUTRAL = re.compile(
    r"(^|Has)No[A-Z]|(Update|Upgrade)s?Available$"
    r"|(?<!Not)(Installed|Loaded|Present|Registered|Enabled|Validated|Initialized|Configured)$"
)
_TRUE_IS_BAD = re.compile(
    r"(?i:gpu|nvidia|nvlink|nvswitch|dcgm|xid|accelerator|pressure|unavailable|unhealthy|notready"
    r"|problem|error|fail|(?<!de)fault|missing|inactive|deadlock|readonly|corrupt|frequent|flapping"
    r"|degraded|offline|maintenance|scheduled|terminat|preempt|reboot|redeploy|retire|draining"
    r"|shutdown|badblock|uncorrectable|throttl|exhausted|upgrad)|Down$|Hung"
)
# In the key of a taint, or of a label whose value is "true".
_WARNING = re.compile(
    r"unhealthy|faulty|quarantin|(^|[/.]|under-|in-|needs-)maintenance$|gpu-?(xid-)?error"
    r"|(reboot|update|upgrade)-(needed|required|in-progress)|needs-(reboot|update|upgrade)"
)
# A label that reports on health, and the values that mean bad news.
_HEALTH_LABEL = re.compile(r"health(y|[-.]?(status|state))?$")
_ILL = re.compile(r"false|unhealthy|err|fail|evict|degraded|warn|testing|bad", re.IGNORECASE)
# The GPU Operator stops the device plugin in this way while it changes the driver or MIG layout.
_PLUGIN_LABEL, _PAUSED = "nvidia.com/gpu.deploy.device-plugin", "paused-for-"

_TAINT_PREFIXES = (
    "DeletionCandidateOfClusterAutoscaler",
    "UpdateInProgress",  # OpenShift
    "amd-dcm",
    "amd-gpu-driver-upgrade",
    "autopilot.ibm.com/gpuhealth",
    "aws-node-termination-handler/",
    "cloud.google.com/impending-node-termination",
    "cloud.google.com/maintenance-window-started",
    "deployment.machine.sapcloud.io/prefer-no-schedule",  # Gardener
    "kops.k8s.io/scheduled-for-update",
    "node.cloudprovider.kubernetes.io/shutdown",
    "node.cluster.x-k8s.io/outdated-revision",
    "node.kubernetes.io/out-of-service",
    "sagemaker.amazonaws.com/node-health-status",
    "weave.works/kured-node-reboot",
)

# By key, the values that mean that all is well. Any other value is a sign.
_LABELS = {
    "cloud.google.com/active-node-maintenance": (),
    "cloud.google.com/perform-maintenance": ("false",),
    "cloud.google.com/scheduled-maintenance-time": (),
    "dgxc.nvidia.com/nvsentinel-state": (),
    "nvidia.com/gpu-driver-upgrade-state": ("", "upgrade-done"),
    "nvidia.com/mig.config.state": ("", "success"),
    "nvidia.com/ofed-driver-upgrade-state": ("", "upgrade-done"),
    "sagemaker.amazonaws.com/deep-health-check-status": ("Passed",),
    "sagemaker.amazonaws.com/node-health-status": ("Schedulable",),
    **{f"metricsexporter.amd.com.gpu.{card}.state": ("healthy",) for card in range(64)},
}
_ANNOTATIONS = {
    "kops.k8s.io/needs-update": (),
    "machineconfiguration.openshift.io/state": ("", "Done"),
    "nvidia.com/gpu-driver-upgrade-requested": ("false",),
    "update.node.deckhouse.io/disruption-required": (),
    # kured never removes its other annotation, `kured-most-recent-reboot-needed`.
    "weave.works/kured-reboot-in-progress": (),
}
_CURRENT_CONFIG = "machineconfiguration.openshift.io/currentConfig"
_DESIRED_CONFIG = "machineconfiguration.openshift.io/desiredConfig"

# The annotations of nodes that a saved snapshot keeps.
ANNOTATIONS = (*_ANNOTATIONS, _CURRENT_CONFIG, _DESIRED_CONFIG)

_GPU_RESOURCES = ("nvidia.com/", "amd.com/")


def trouble(node: Node) -> str:
    """Return the first sign that the node is failing or due for maintenance, or "" if none."""
    return next(_signs(node), "")


def _signs(node: Node) -> Iterator[str]:
    for condition in node.status.conditions:
        if _is_bad(condition.type, condition.status):
            yield f"its condition {condition.type} is {condition.status}"
    for taint in node.spec.taints:
        if taint.key.startswith(_TAINT_PREFIXES) or _WARNING.search(taint.key):
            yield f"it has the taint {taint.key}"
    labels, annotations = node.metadata.labels, node.metadata.annotations
    for signs, values in ((_LABELS, labels), (_ANNOTATIONS, annotations)):
        for key in sorted(signs.keys() & values.keys()):
            if values[key] not in signs[key]:
                yield f'it has {key}: "{values[key][:40]}"'
    for key in sorted(filter(_may_report_trouble, labels)):
        if _reports_trouble(key, labels[key]):
            yield f'it has {key}: "{labels[key][:40]}"'
    if annotations.get(_CURRENT_CONFIG) != annotations.get(_DESIRED_CONFIG):
        yield "OpenShift is about to update it"
    yield from _failed_gpus(node)


@cache
def _is_bad(condition: str, status: str) -> bool:
    if _NEUTRAL.search(condition):
        return False
    if _TRUE_IS_GOOD.search(condition):
        return status != "True"
    return status == "True" and _TRUE_IS_BAD.search(condition) is not None


@lru_cache(maxsize=4096)  # nodes have a hundred labels each, under much the same keys
def _may_report_trouble(key: str) -> bool:
    return key == _PLUGIN_LABEL or bool(_WARNING.search(key) or _HEALTH_LABEL.search(key))


def _reports_trouble(key: str, value: str) -> bool:
    if key == _PLUGIN_LABEL:
        return _PAUSED in value
    return value.lower() == "true" if _WARNING.search(key) else _ILL.match(value) is not None


def _failed_gpus(node: Node) -> Iterator[str]:
    """Yield a sign for each kind of GPU of which the device plugin has marked some unhealthy.

    The kubelet counts such a device in the node's capacity, and leaves it out of allocatable.
    """
    capacity, allocatable = node.status.capacity, node.status.allocatable
    for resource, installed in capacity.items():
        usable = allocatable.get(resource, "0")
        if installed != usable and resource.startswith(_GPU_RESOURCES):
            try:
                if amount(resource, usable) < amount(resource, installed):
                    yield f"only {usable} of its {installed} {resource} are allocatable"
            except UnreadableError:
                yield f"its count of {resource} can't be read"
