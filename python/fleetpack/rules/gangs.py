"""Pods that are scheduled all together or not at all, so that evicting one stops the rest."""

from fleetpack.model import resources
from fleetpack.model.names import POD_GROUP_ANNOTATION
from fleetpack.model.pods import Pod
from fleetpack.model.snapshot import Snapshot
from fleetpack.support.fields import Json

_KAI_MINIMUM = "kai.scheduler/batch-min-member"
_VOLCANO_GROUP = "scheduling.k8s.io/group-name"
_GROUP_LABELS = (
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",  # the coscheduling plugin's older name
    "kueue.x-k8s.io/pod-group-name",
    "leaderworkerset.sigs.k8s.io/group-key",  # its controller restarts the group with any member
)

# What a saved snapshot keeps.
ANNOTATIONS = (POD_GROUP_ANNOTATION, _KAI_MINIMUM, _VOLCANO_GROUP)


def gang_of(snapshot: Snapshot, pod: Pod) -> str | None:
    """The name of the pod's gang. KAI puts every pod in a group, but few groups are gangs."""
    return next((name for key, name in _groups(pod) if _is_gang(snapshot, pod, key, name)), None)


def _is_gang(snapshot: Snapshot, pod: Pod, key: str, name: str) -> bool:
    namespace = pod.metadata.namespace
    if key == POD_GROUP_ANNOTATION:
        if group := snapshot.find(resources.POD_GROUPS, name, namespace):
            return _needs_several(group.spec)
        if pod.metadata.annotations.get(_KAI_MINIMUM, "1") != "1":
            return True
    return len(snapshot.grouped(resources.PODS, _memberships, f"{namespace} {key} {name}")) > 1


def _memberships(pod: Pod) -> list[str]:
    groups = () if pod.finished else _groups(pod)
    return [f"{pod.metadata.namespace} {key} {name}" for key, name in groups]


def _groups(pod: Pod) -> list[tuple[str, str]]:
    """Each annotation or label that puts the pod in a group, with the group's name."""
    annotations, labels = pod.metadata.annotations, pod.metadata.labels
    keys = (POD_GROUP_ANNOTATION, _VOLCANO_GROUP)
    named = [(key, annotations[key]) for key in keys if key in annotations]
    named += [(key, labels[key]) for key in _GROUP_LABELS if key in labels]
    return [(key, name) for key, name in named if name]


def _needs_several(spec: Json) -> bool:
    if spec.get("minMember") not in (None, 0, 1) or spec.get("minSubGroup") not in (None, 0, 1):
        return True
    parts = spec.get("subGroups") or []
    if not isinstance(parts, list) or len(parts) > 1:
        return True
    return any(not isinstance(part, dict) or _needs_several(part) for part in parts)
