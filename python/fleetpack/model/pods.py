"""Pods, as far as scheduling and eviction care."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Self

from msgspec import field
from msgspec.structs import replace

from fleetpack.model.affinity import Affinity, TopologySpread
from fleetpack.model.containers import Container, Present, Resources
from fleetpack.model.names import (
    ANCHOR_LABEL,
    DETACHED_LABEL,
    DETACHED_LABELS,
    REVISION_LABEL,
    ROLLOUT_REVISION_LABEL,
)
from fleetpack.model.nodes import CORDON, Toleration
from fleetpack.model.objects import Metadata, ResourceList, StatusCondition, Wire, condition_status

MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
DAEMON_ANNOTATION = "cluster-autoscaler.kubernetes.io/daemonset-pod"
BUILT_IN_OWNERS = frozenset({"ReplicaSet", "StatefulSet", "Job", "ReplicationController"})
_NO_AGENTS = BUILT_IN_OWNERS | {"RayCluster", "CloneSet", "PodClique"}  # whatever they tolerate
# The kind of owner above a ReplicaSet, by the label in which that kind writes a pod's revision.
_KIND_ABOVE = {REVISION_LABEL: "Deployment", ROLLOUT_REVISION_LABEL: "Rollout"}
_ANY_DETACHED_LABEL = frozenset(DETACHED_LABELS.values())
_ANY_REVISION_LABEL = _ANY_DETACHED_LABEL.union(DETACHED_LABELS)


class EmptyDir(Wire):
    medium: str = ""


class ClaimSource(Wire):
    claim_name: str = ""


class ImageSource(Wire):
    reference: str = ""


class Volume(Wire):
    name: str = ""
    host_path: Present | None = None
    empty_dir: EmptyDir | None = None
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Present | None = None
    image: ImageSource | None = None


class PodClaim(Wire):
    """An entry for a DRA claim. In a pod's status it names the claim made from the template."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class SchedulingGroup(Wire):
    pod_group_name: str = ""


class WorkloadReference(Wire):
    """Kubernetes 1.35's way to put a pod in a group. `SchedulingGroup` took its place."""

    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class PodSpec(Wire):
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: ResourceList | None = None
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[TopologySpread, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    scheduling_gates: tuple[Present, ...] = ()
    host_network: bool = False
    host_users: bool = True
    priority: int = 0
    priority_class_name: str = ""
    active_deadline_seconds: int | None = None
    restart_policy: str = "Always"
    readiness_gates: tuple[Present, ...] = ()
    runtime_class_name: str = ""
    scheduling_group: SchedulingGroup | None = None
    workload_ref: WorkloadReference | None = None

    @property
    def sidecars(self) -> list[Container]:
        """Return the init containers that go on running beside the other containers."""
        return [each for each in self.init_containers if each.restart_policy == "Always"]

    @property
    def lasting_containers(self) -> tuple[Container, ...]:
        """Return the containers that run for as long as the pod does, sidecars last."""
        return (*self.containers, *self.sidecars) if self.init_containers else self.containers

    def with_containers(self, change: Callable[[Container], Container]) -> Self:
        """Return the spec with `change` made to each container and each init container."""
        return replace(
            self,
            containers=tuple(map(change, self.containers)),
            init_containers=tuple(map(change, self.init_containers)),
        )


class ContainerStateWaiting(Wire):
    reason: str = ""


class ContainerState(Wire):
    waiting: ContainerStateWaiting | None = None


class ContainerStatus(Wire):
    name: str = ""
    restart_count: int = 0
    started: bool | None = None
    state: ContainerState | None = None
    # What the kubelet has granted, which differs from the spec during an in-place resize.
    resources: Resources | None = None
    allocated_resources: ResourceList | None = None

    @property
    def waiting_reason(self) -> str:
        return self.state.waiting.reason if self.state and self.state.waiting else ""


class PodCondition(StatusCondition):
    last_transition_time: datetime | None = None
    message: str = ""


class PodStatus(Wire):
    phase: str = "Pending"
    start_time: datetime | None = None
    nominated_node_name: str = ""
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodClaim, ...] = ()
    extended_resource_claim_status: PodClaim | None = None
    # What the kubelet has granted to the pod as a whole, as in `ContainerStatus`.
    resources: Resources | None = None
    allocated_resources: ResourceList | None = None


class Pod(Wire):
    metadata: Metadata
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def key(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def ready(self) -> bool:
        return condition_status(self.status.conditions, "Ready") == "True"

    @property
    def is_daemon(self) -> bool:
        """Return whether the pod belongs to its node, as a DaemonSet's pod or an agent does."""
        metadata, owner = self.metadata, self.metadata.controller
        if metadata.annotations.get(DAEMON_ANNOTATION) == "true":
            return True
        if owner is None or owner.kind in _NO_AGENTS:
            return False
        return "DaemonSet" in owner.kind or (not self.is_static and self._is_agent(owner.name))

    def _is_agent(self, owner: str) -> bool:
        """Return whether an operator's pod is tied to its node, and has no device or data."""
        spec = self.spec
        pinned = spec.affinity and spec.affinity.node_affinity
        terms = pinned.required.node_selector_terms if pinned and pinned.required else ()
        tied = (
            owner == spec.node_name
            or "kubernetes.io/hostname" in spec.node_selector
            or (bool(terms) and all(term.match_fields for term in terms))
            or CORDON.tolerated_by(spec.tolerations)
        )
        if not tied or spec.restart_policy != "Always" or spec.resource_claims:
            return False
        return not (
            any("/" in name for container in spec.containers for name in container.asked)
            or any("gpu-" in key for key in self.metadata.annotations)
            or any(volume.persistent_volume_claim for volume in spec.volumes)
        )

    @property
    def is_anchor(self) -> bool:
        """Return whether this is a pod of ours that draws a replacement to its node."""
        return ANCHOR_LABEL in self.metadata.labels

    @property
    def is_detached(self) -> bool:
        """Return whether a surge has taken the pod out of its ReplicaSet.

        A detached pod goes on serving until its replacement has proved itself.
        """
        labelled = not _ANY_DETACHED_LABEL.isdisjoint(self.metadata.labels)
        return labelled and self.metadata.controller is None

    @property
    def surge_labels(self) -> tuple[str, str]:
        """Return the keys of the pod's revision label: as usual, and while it is detached."""
        labels = self.metadata.labels
        for attached, detached in DETACHED_LABELS.items():
            if attached in labels or detached in labels:
                return attached, detached
        return REVISION_LABEL, DETACHED_LABEL

    @property
    def was_evicted(self) -> bool:
        """Return whether the Eviction API has accepted a request for the pod."""
        condition = self.condition("DisruptionTarget")
        return condition is not None and condition.reason == "EvictionByEvictionAPI"

    @property
    def start_up_time(self) -> timedelta | None:
        """Return the time from the pod's start until it last became Ready, if it is Ready."""
        ready, start = self.condition("Ready"), self.status.start_time
        if ready and ready.status == "True" and ready.last_transition_time and start:
            return max(ready.last_transition_time - start, timedelta(0))
        return None

    def condition(self, name: str) -> PodCondition | None:
        return next((found for found in self.status.conditions if found.type == name), None)

    @property
    def is_static(self) -> bool:
        return MIRROR_ANNOTATION in self.metadata.annotations

    @property
    def workload(self) -> str:
        """Return the key of the pod's workload, which is its Deployment and not its ReplicaSet.

        The key is `namespace/Kind/name`, for storing, printing and grouping. To learn anything
        about the workload, ask `workloads.kinds.workload_of`.
        """
        metadata = self.metadata
        owner, labels = metadata.controller, metadata.labels
        if owner is None and self.is_detached:
            owner = next((o for o in metadata.owner_references if o.kind == "ReplicaSet"), None)
        if owner is None or MIRROR_ANNOTATION in metadata.annotations:
            return f"{metadata.namespace}/Pod/{metadata.name}"
        if owner.kind == "ReplicaSet" and not _ANY_REVISION_LABEL.isdisjoint(labels):
            attached, detached = self.surge_labels
            revision = labels.get(attached) or labels.get(detached)
            if revision and owner.name.endswith(f"-{revision}"):
                name = owner.name[: -len(revision) - 1]
                return f"{metadata.namespace}/{_KIND_ABOVE[attached]}/{name}"
        return f"{metadata.namespace}/{owner.kind}/{owner.name}"
