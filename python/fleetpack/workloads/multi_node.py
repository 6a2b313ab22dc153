"""Recognises pods that are one part of a program that runs across several pods.

Such a pod may look like one replica of several. But when it stops, the whole model stops or loses
the work that it held, and a replacement may not be able to join.
"""

from collections.abc import Iterator

from fleetpack.model import commands, resources
from fleetpack.model.containers import MASTER_ADDRESS, NODE_COUNT_VARIABLES, Container
from fleetpack.model.pods import Pod
from fleetpack.workloads.base import Workload

_RAY_LABELS = frozenset(
    {"ray.io/cluster", "ray.io/group", "ray.io/node-type", "ray.io/is-ray-node"}
)
_RAY_KINDS = frozenset({"RayCluster", "RayService"})
_THIS_POD = ("localhost", "127.", "0.0.0.0", "::1")
_KAITO = "Workspace.kaito.sh"
_KSERVE_MODEL = "serving.kserve.io/inferenceservice"
_KSERVE_ROLE = "multinode/role"
_KSERVE_WORKER = "worker-container"
_LEADER_WORKER_SET = "leaderworkerset.sigs.k8s.io/name"
GROUP_SIZE = "leaderworkerset.sigs.k8s.io/size"


def is_ray_pod(pod: Pod, workload: Workload) -> bool:
    """Return whether the pod is a head or a worker of Ray, by KubeRay or started by hand."""
    labels = pod.metadata.labels
    if not (_RAY_KINDS.isdisjoint(workload.owner_kinds) and _RAY_LABELS.isdisjoint(labels)):
        return True
    return any(commands.RAY in container.args for container in pod.spec.containers)


def spans_nodes(pod: Pod, workload: Workload) -> bool:
    """Return whether the pod serves one part of a model that is split across pods."""
    if any(map(_joins_other_nodes, pod.spec.containers)) or _is_split_by_kserve(pod, workload):
        return True
    if _LEADER_WORKER_SET in pod.metadata.labels or "LeaderWorkerSet" in workload.owner_kinds:
        return pod.metadata.annotations.get(GROUP_SIZE) != "1"
    # KAITO uses the replicas of a StatefulSet as the nodes of one model.
    return workload.keeps_pod_names and workload.wanted > 1 and _KAITO in workload.owner_kinds


def _joins_other_nodes(container: Container) -> bool:
    """Return whether a flag or a variable says that the program spans several nodes."""
    if not (container.args or container.env):
        return False
    master = container.variable(MASTER_ADDRESS)
    if master is not None and not master.startswith(_THIS_POD):
        return True
    return commands.SEVERAL_NODES in container.args or any(
        each.name in NODE_COUNT_VARIABLES and each.value != "1" for each in container.env
    )


def _is_split_by_kserve(pod: Pod, workload: Workload) -> bool:
    """Return whether the pod is the head or a worker of a KServe model that has workers."""
    labels, key = pod.metadata.labels, workload.key
    if "InferenceService.serving.kserve.io" in workload.owner_kinds and (
        key.endswith("-predictor-worker") or workload.snapshot.pods_of(f"{key}-worker")
    ):
        return True
    if _KSERVE_MODEL not in labels or labels.get("component") in ("transformer", "explainer"):
        return False
    model = f"{pod.metadata.namespace}/{labels[_KSERVE_MODEL]}"
    return _KSERVE_ROLE in labels or bool(
        workload.snapshot.grouped(resources.PODS, _models_worked_for, model)
    )


def _models_worked_for(pod: Pod) -> Iterator[str]:
    model = pod.metadata.labels.get(_KSERVE_MODEL)
    if model and not pod.finished and any(c.name == _KSERVE_WORKER for c in pod.spec.containers):
        yield f"{pod.metadata.namespace}/{model}"
