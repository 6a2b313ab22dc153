"""Finds gangs: pods that run all together or not at all, so that evicting one stops the rest.

Every scheduler has its own mark for a group of pods, and some put every pod in a group. Where the
snapshot says how many members a group needs, that figure decides. Otherwise any group of several
pods counts as a gang.
"""

from collections.abc import Iterator

from fleetpack.fleet.sharing_quotas.volcano import GROUP_NAMES as _VOLCANO
from fleetpack.model import resources
from fleetpack.model.names import POD_GROUP_ANNOTATION
from fleetpack.model.pods import Pod
from fleetpack.model.snapshot import Snapshot
from fleetpack.support.fields import Json, lookup
from fleetpack.workloads.multi_node import GROUP_SIZE

_KUBERNETES = "schedulingGroup"
_KOORDINATOR = "gang.scheduling.koordinator.sh/name"
_KUEUE = "kueue.x-k8s.io/pod-group-name"
_LEADER_WORKER_SET = "leaderworkerset.sigs.k8s.io/group-key"  # it restarts a group with any member
_TENSOR_FUSION = "tensor-fusion.ai/gang-enabled"
_TENSOR_FUSION_GROUP = "tensor-fusion.ai/gang-group-key"
_YUNIKORN = "yunikorn.apache.org/task-group-name"
_ARMADA = "armadaproject.io/gangId"

# Annotations, and then labels, whose value is the name of the pod's group.
_GROUP_ANNOTATIONS = (
    POD_GROUP_ANNOTATION,
    *_VOLCANO,
    _KOORDINATOR,
    _ARMADA,
    "godel.bytedance.com/pod-group-name",
)
_GROUP_LABELS = (
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",  # the coscheduling plugin's older names
    "pod-group.scheduling.sigs.k8s.io/name",
    _KUEUE,
    _LEADER_WORKER_SET,
    "grove.io/podgang",
    "jobset.sigs.k8s.io/jobset-name",
    "training.kubeflow.org/job-name",
)
# By a group's mark: the kind of object that has the group's name and says what it needs.
_GROUP_OBJECTS = {
    POD_GROUP_ANNOTATION: resources.POD_GROUPS,
    **dict.fromkeys(_VOLCANO, resources.VOLCANO_POD_GROUPS),
    _KUBERNETES: resources.KUBERNETES_POD_GROUPS,
}
# By a group's mark: the pod's annotation that says how many members the group needs.
_SIZE_ANNOTATIONS = {
    POD_GROUP_ANNOTATION: "kai.scheduler/batch-min-member",
    **dict.fromkeys(_VOLCANO, "scheduling.volcano.sh/group-min-member"),
    _KOORDINATOR: "gang.scheduling.koordinator.sh/min-available",
    _KUEUE: "kueue.x-k8s.io/pod-group-total-count",
    _LEADER_WORKER_SET: GROUP_SIZE,
    _ARMADA: "armadaproject.io/gangCardinality",
}
_ALWAYS_GANGS = (_TENSOR_FUSION, _YUNIKORN)  # only a gang's pods have these marks

# What a saved snapshot keeps.
ANNOTATIONS = (
    *_GROUP_ANNOTATIONS,
    *_SIZE_ANNOTATIONS.values(),
    *_ALWAYS_GANGS,
    _TENSOR_FUSION_GROUP,
)
_ANY_MARK = frozenset((*_GROUP_ANNOTATIONS, *_GROUP_LABELS, *_ALWAYS_GANGS))


def gang_of(snapshot: Snapshot, pod: Pod) -> str | None:
    """Return the name of the pod's gang, or None if the pod runs by itself."""
    for mark, name in _groups(pod):
        if _is_gang(snapshot, pod, mark, name):
            return name
    return None


def _is_gang(snapshot: Snapshot, pod: Pod, mark: str, name: str) -> bool:
    namespace = pod.metadata.namespace
    if mark in _GROUP_OBJECTS and (group := snapshot.find(_GROUP_OBJECTS[mark], name, namespace)):
        return _needs_several(group.spec)
    size = pod.metadata.annotations.get(_SIZE_ANNOTATIONS.get(mark, ""), "1")
    if mark in _ALWAYS_GANGS or size != "1":
        return True
    return len(snapshot.grouped(resources.PODS, _memberships, f"{namespace} {mark} {name}")) > 1


def _memberships(pod: Pod) -> list[str]:
    groups = () if pod.finished else _groups(pod)
    return [f"{pod.metadata.namespace} {mark} {name}" for mark, name in groups]


def _groups(pod: Pod) -> Iterator[tuple[str, str]]:
    """Yield each mark that puts the pod in a group, with the group's name."""
    annotations, labels, spec = pod.metadata.annotations, pod.metadata.labels, pod.spec
    if spec.scheduling_group and spec.scheduling_group.pod_group_name:
        yield _KUBERNETES, spec.scheduling_group.pod_group_name
    if ref := spec.workload_ref:
        parts = (ref.name, ref.pod_group, ref.pod_group_replica_key)
        yield "workloadRef", "-".join(filter(None, parts))
    if _ANY_MARK.isdisjoint(annotations) and _ANY_MARK.isdisjoint(labels):
        return
    yield from ((key, annotations[key]) for key in _GROUP_ANNOTATIONS if annotations.get(key))
    yield from ((key, labels[key]) for key in _GROUP_LABELS if labels.get(key))
    if annotations.get(_TENSOR_FUSION, "").lower() == "true":
        yield _TENSOR_FUSION, annotations.get(_TENSOR_FUSION_GROUP) or pod.workload
    if task_group := annotations.get(_YUNIKORN):
        yield _YUNIKORN, f"{labels.get('applicationId', pod.workload)}/{task_group}"


def _needs_several(spec: Json) -> bool:
    """Return whether the spec of a PodGroup, of any scheduler, asks for more than one pod."""
    sizes = [spec.get("minMember"), spec.get("minSubGroup")]
    sizes.append(lookup(spec, "schedulingPolicy", "gang", "minCount"))
    if isinstance(by_task := spec.get("minTaskMember"), dict):
        needed = [size for size in by_task.values() if size]
        sizes += [*needed, len(needed)]
    if any(size not in (None, 0, 1) for size in sizes):
        return True
    parts = spec.get("subGroups") or []
    if not isinstance(parts, list) or len(parts) > 1:
        return True
    return any(not isinstance(part, dict) or _needs_several(part) for part in parts)
