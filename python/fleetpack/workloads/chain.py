"""Follows a workload's owners to the top, to learn whether the workload is whole by itself.

An operator may run one model as several Deployments that need each other. fleetpack may not read
operators' own objects, so a chain ends at the first owner of such a kind.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from fleetpack.gpus.signs import uses_gpu
from fleetpack.model import resources
from fleetpack.model.objects import Metadata
from fleetpack.model.pods import Pod
from fleetpack.model.resources import resource_key
from fleetpack.model.snapshot import Snapshot
from fleetpack.workloads.base import Workload
from fleetpack.workloads.kinds import OWNER_RESOURCES, workload_named

_READABLE = {
    name: resource
    for resource in (*OWNER_RESOURCES, resources.JOBS, resources.CRON_JOBS, resources.PODS)
    for name in (resource.key, resource.kind)  # a dump made by hand may leave out the group
}
# Operators under which each workload serves by itself, unless `multi_node` finds otherwise.
_WRAPPERS = frozenset(
    {
        "InferenceService.serving.kserve.io",
        "LLMInferenceService.serving.kserve.io",
        "ServingRuntime.serving.kserve.io",
        "Revision.serving.knative.dev",
        "NIMService.apps.nvidia.com",
        "ScaledObject.keda.sh",
    }
)
# Labels that name the top owner, where an object that we can't read stands in between.
_TOP_LABELS = {"nvidia.com/dynamo-graph-deployment-name": "DynamoGraphDeployment"}


class Link(NamedTuple):
    """One owner in a chain."""

    kind: str
    name: str
    metadata: Metadata | None  # None if the snapshot doesn't have the object
    resource_key: str = ""  # such as `Revision.serving.knative.dev`

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}"


def owners_above(workload: Workload) -> Iterator[Link]:
    """Yield the workload's own owner, then that object's owner, and so on to the top."""
    metadata, ref = workload.metadata, workload.ref
    yield Link(ref.kind, ref.name, metadata)
    seen = {(ref.kind, ref.name)}
    while metadata and metadata.owner_references:
        above = metadata.controller or metadata.owner_references[0]
        if (above.kind, above.name) in seen:
            return
        seen.add((above.kind, above.name))
        key = resource_key(above.api_version, above.kind)
        resource = _READABLE.get(key)
        found = workload.snapshot.find(resource, above.name, ref.namespace) if resource else None
        metadata = found.metadata if found else None
        yield Link(above.kind, above.name, metadata, key)


class Siblings:
    """Finds the GPU workloads that share an owner of an unknown kind."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._by_namespace: dict[str, Mapping[str, list[str]]] = {}

    def under_unknown_owner(self, workload: Workload, pod: Pod) -> tuple[str, list[str]] | None:
        """Return that owner and its other GPU workloads, if the pod has a GPU and there are any."""
        top = _unknown_top(workload, pod)
        if top is None or not uses_gpu(pod):
            return None
        namespace = workload.ref.namespace
        if namespace not in self._by_namespace:
            self._by_namespace[namespace] = self._gpu_workloads_by_top(namespace)
        others = [key for key in self._by_namespace[namespace].get(top, ()) if key != workload.key]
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
    *below, top = owners_above(workload)
    known = not below or top.resource_key in _READABLE or top.resource_key in _WRAPPERS
    return None if known else str(top)
