"""Judges by a workload's chain of owners whether the workload is whole by itself.

An operator may run one model as several Deployments that need each other. fleetpack may not read
operators' own objects, so a chain ends at the first owner of such a kind.
"""

from collections import defaultdict
from collections.abc import Mapping

from fleetpack.gpus.signs import uses_gpu
from fleetpack.model import resources
from fleetpack.model.pods import Pod
from fleetpack.model.snapshot import Snapshot
from fleetpack.workloads.base import Workload
from fleetpack.workloads.kinds import OWNER_RESOURCES, workload_named

_BUILT_IN = frozenset(
    each.key for each in (*OWNER_RESOURCES, resources.JOBS, resources.CRON_JOBS, resources.PODS)
)
# Operators under which each workload serves by itself, unless `multi_node` finds otherwise.
_WRAPPERS = frozenset(
    {
        "InferenceService.serving.kserve.io",
        "LLMInferenceService.serving.kserve.io",
        "ServingRuntime.serving.kserve.io",
        "Revision.serving.knative.dev",
        "Configuration.serving.knative.dev",
        "Service.serving.knative.dev",
        "LeaderWorkerSet.leaderworkerset.x-k8s.io",
        "NIMService.apps.nvidia.com",
        "ScaledObject.keda.sh",
    }
)
# Labels that name the top owner, where an object that we can't read stands in between.
_TOP_LABELS = {
    "nvidia.com/dynamo-graph-deployment-name": "DynamoGraphDeployment",
    "nvidia.com/dynamo-namespace": "Dynamo namespace",
}


class Siblings:
    """Finds the GPU workloads that share an owner of an unknown kind."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._by_namespace: dict[str, Mapping[str, list[str]]] = {}

    def under_unknown_owner(self, workload: Workload, pod: Pod) -> tuple[str, list[str]] | None:
        """Return that owner and its other GPU workloads, if the pod has a GPU and there are any.

        The other pods of a StatefulSet count too, since operators use their numbers as ranks.
        """
        top = _unknown_top(workload, pod)
        if top is None or not uses_gpu(pod):
            return None
        namespace = workload.ref.namespace
        if namespace not in self._by_namespace:
            self._by_namespace[namespace] = self._gpu_workloads_by_top(namespace)
        others = [key for key in self._by_namespace[namespace].get(top, ()) if key != workload.key]
        if workload.keeps_pod_names:
            others += sorted(each.key for each in workload.replicas if each.key != pod.key)
        return (top, others) if others else None

    def _gpu_workloads_by_top(self, namespace: str) -> Mapping[str, list[str]]:
        pods = self._snapshot.within(resources.PODS, namespace)
        samples = {p.workload: p for p in pods if not (p.finished or p.terminating) and uses_gpu(p)}
        by_top = defaultdict(list)
        for key, pod in sorted(samples.items()):
            if top := _unknown_top(workload_named(self._snapshot, key), pod):
                by_top[top].append(key)
        return by_top


def _unknown_top(workload: Workload, pod: Pod) -> str | None:
    """Name the workload's top owner, if it is of a kind whose ways we don't know."""
    for label, kind in _TOP_LABELS.items():
        if name := pod.metadata.labels.get(label):
            return f"the {kind} {name}"
    if not workload.is_known:
        return str(workload)
    *below, top = workload.chain
    known = not below or top.resource_key in _BUILT_IN or top.resource_key in _WRAPPERS
    return None if known else str(top)
