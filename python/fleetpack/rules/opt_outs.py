"""The ways to say "leave this alone": ours, those of other tools that evict, and the policy's."""

from collections.abc import Iterator
from datetime import datetime
from fnmatch import fnmatchcase
from typing import NamedTuple

from fleetpack.fleet.workloads import owners_above
from fleetpack.model import resources
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.names import DO_NOT_DISRUPT, PREFIX
from fleetpack.model.nodes import Node
from fleetpack.model.objects import Metadata
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.support.times import parse_duration, timestamp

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


class Inherited(NamedTuple):
    holder: str
    value: str


def marked_safe(pod: Pod) -> bool:
    return pod.metadata.annotations.get(SAFE_TO_EVICT, "").lower() == "true"


def node_opt_outs(node: Node) -> Iterator[Obstacle]:
    for key, value in _set(node.metadata, _ON_NODES):
        yield _opted_out("the node", key, value, None)


def inherited_opt_outs(snapshot: Snapshot, workload: str) -> list[Inherited]:
    """Those on the workload's owners and on its Namespace."""
    holders = list(owners_above(snapshot, workload))
    if namespace := snapshot.find(resources.NAMESPACES, workload.partition("/")[0]):
        holders.append(("Namespace", namespace.metadata))
    return [
        Inherited(f"the {kind} {holder.name}", value)
        for kind, holder in holders
        for _, value in _set(holder, (DO_NOT_DISRUPT,))
    ]


def pod_opt_outs(
    pod: Pod, inherited: list[Inherited], rules: PoolRules, now: datetime
) -> Iterator[Obstacle]:
    metadata = pod.metadata
    if not _ANY_ON_PODS.isdisjoint((*metadata.annotations, *metadata.labels)):
        yield from _own_opt_outs(pod, now)
    for holder, value in inherited:
        yield _opted_out(f"{holder} of pod {pod.key}", DO_NOT_DISRUPT, value, pod.key)
    if any(fnmatchcase(metadata.namespace, pattern) for pattern in rules.exclude_namespaces):
        yield _excluded(pod, "exclude-namespaces")
    if rules.exclude_pods and rules.exclude_pods.matches(metadata.labels):
        yield _excluded(pod, "exclude-pods")


def _own_opt_outs(pod: Pod, now: datetime) -> Iterator[Obstacle]:
    for key, value in _set(pod.metadata, _ON_PODS):
        until = _protected_until(pod, value) if key == _KARPENTER else None
        if until is None:
            yield _opted_out(f"pod {pod.key}", key, value, pod.key)
        elif now < until:
            message = f"{key} protects pod {pod.key} until {timestamp(until)}"
            yield Obstacle(Reason.OPTED_OUT, message, pod.key, cause=key)


def _set(metadata: Metadata, keys: tuple[str, ...]) -> Iterator[tuple[str, str]]:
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
    """Any value but the one that plainly allows it counts: a slip must not cost a workload."""
    if key == _KOORDINATOR:
        return value == _KOORDINATOR_NEVER
    return key == _DESCHEDULER or value.lower() != ("true" if key == SAFE_TO_EVICT else "false")


def _protected_until(pod: Pod, value: str) -> datetime | None:
    """Karpenter also takes a duration, counted from the pod's start."""
    try:
        return pod.status.start_time + parse_duration(value) if pod.status.start_time else None
    except (ValueError, OverflowError):
        return None


def _opted_out(who: str, key: str, value: str, pod: str | None) -> Obstacle:
    message = f'{who} has {key}: "{value[:40]}"; remove that to allow a drain'
    return Obstacle(Reason.OPTED_OUT, message, pod, cause=key)


def _excluded(pod: Pod, option: str) -> Obstacle:
    message = f"the policy's {PREFIX}{option} keeps pod {pod.key} where it is"
    return Obstacle(Reason.EXCLUDED, message, pod.key, cause=PREFIX + option)
