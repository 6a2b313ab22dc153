"""Finds the opt-outs on nodes and pods: ours, other evicting tools', and a policy's exclusions."""

from collections.abc import Iterator
from datetime import datetime
from fnmatch import fnmatchcase

from fleetpack.model.consolidations import Obstacle
from fleetpack.model.names import DO_NOT_DISRUPT, PREFIX
from fleetpack.model.nodes import Node
from fleetpack.model.objects import Metadata
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.support.times import parse_duration, timestamp
from fleetpack.workloads.base import Workload

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_KARPENTER = "karpenter.sh/do-not-disrupt"
_DESCHEDULER = "descheduler.alpha.kubernetes.io/prefer-no-eviction"  # its value is never read
_KOORDINATOR = "scheduling.koordinator.sh/eviction-cost"
_KOORDINATOR_NEVER = str(2**31 - 1)
# These count as labels too.
_ANYWHERE = (
    DO_NOT_DISRUPT,
    "tensor-fusion.ai/do-not-disrupt",
    "autoscaling.cast.ai/removal-disabled",
    "spotinst.io/restrict-scale-down",
)
_ON_NODES = (
    *_ANYWHERE,
    _KARPENTER,
    "karpenter.sh/do-not-consolidate",
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
)
_ON_PODS = (
    *_ANYWHERE,
    SAFE_TO_EVICT,
    _KARPENTER,
    "karpenter.sh/do-not-evict",
    _DESCHEDULER,
    _KOORDINATOR,
)
_ANY_ON_PODS = frozenset(_ON_PODS)

# What a saved snapshot keeps.
ANNOTATIONS = (f"{PREFIX}*", "cluster-autoscaler.kubernetes.io/*", *_ON_NODES, *_ON_PODS)


def marked_safe(pod: Pod) -> bool:
    """Return whether the pod says that its local data and its progress may be lost."""
    return pod.metadata.annotations.get(SAFE_TO_EVICT, "").lower() == "true"


def node_opt_outs(node: Node) -> Iterator[Obstacle]:
    """Yield each annotation or label that forbids draining the node."""
    for key, value in _forbidding(node.metadata, _ON_NODES):
        yield _opted_out("the node", key, value, None)


def pod_opt_outs(pod: Pod, workload: Workload, rules: PoolRules) -> Iterator[Obstacle]:
    """Yield each opt-out on the pod, its owners or its Namespace, and the policy's exclusions."""
    metadata = pod.metadata
    if not (
        _ANY_ON_PODS.isdisjoint(metadata.annotations) and _ANY_ON_PODS.isdisjoint(metadata.labels)
    ):
        yield from _own_opt_outs(pod, workload.snapshot.time)
    for kind, owner in workload.owners_and_namespace:
        for key, value in _forbidding(owner, (DO_NOT_DISRUPT,)):
            yield _opted_out(f"the {kind} {owner.name} of pod {pod.key}", key, value, pod.key)
    for each in rules.policies:
        patterns = each.exclude_namespaces
        if patterns and any(fnmatchcase(metadata.namespace, pattern) for pattern in patterns):
            yield _excluded(pod, each.policy, "exclude-namespaces")
        if each.exclude_pods and each.exclude_pods.matches(metadata.labels):
            yield _excluded(pod, each.policy, "exclude-pods")


def _own_opt_outs(pod: Pod, now: datetime) -> Iterator[Obstacle]:
    for key, value in _forbidding(pod.metadata, _ON_PODS):
        until = _protected_until(pod, value) if key == _KARPENTER else None
        if until is None:
            yield _opted_out(f"pod {pod.key}", key, value, pod.key)
        elif now < until:
            message = f"{key} protects pod {pod.key} until {timestamp(until)}"
            yield Obstacle(Reason.OPTED_OUT, message, pod.key, cause=key)


def _forbidding(metadata: Metadata, keys: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Yield those of the keys that the object sets so as to forbid a move, with their values."""
    for key in keys:
        values = (
            metadata.annotations.get(key),
            metadata.labels.get(key) if key in _ANYWHERE else None,
        )
        for value in values:
            if value is not None and _means_no(key, value):
                yield key, value
                break


def _means_no(key: str, value: str) -> bool:
    """Return whether the value forbids a move. A mistyped value does, so a slip costs nothing."""
    if key == _KOORDINATOR:
        return value == _KOORDINATOR_NEVER
    return key == _DESCHEDULER or value.lower() != ("true" if key == SAFE_TO_EVICT else "false")


def _protected_until(pod: Pod, value: str) -> datetime | None:
    """Return when the opt-out ends, if its value is a duration from the pod's start."""
    try:
        return pod.status.start_time + parse_duration(value) if pod.status.start_time else None
    except (ValueError, OverflowError):
        return None


def _opted_out(who: str, key: str, value: str, pod: str | None) -> Obstacle:
    message = f'{who} has {key}: "{value[:40]}"; remove that to allow a drain'
    return Obstacle(Reason.OPTED_OUT, message, pod, cause=key)


def _excluded(pod: Pod, policy: str, option: str) -> Obstacle:
    message = f"{PREFIX}{option} of the policy {policy} keeps pod {pod.key} where it is"
    return Obstacle(Reason.EXCLUDED, message, pod.key, cause=PREFIX + option)
