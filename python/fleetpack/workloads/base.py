"""The questions that fleetpack asks about a workload, with the answers that hold for any owner."""

from functools import cached_property
from typing import ClassVar, NamedTuple, Self

from fleetpack.model import resources
from fleetpack.model.names import DOWNTIME
from fleetpack.model.objects import Metadata, OwnerReference
from fleetpack.model.owners import Owner, PodTemplate
from fleetpack.model.pods import Pod
from fleetpack.model.resources import Resource
from fleetpack.model.snapshot import Snapshot


class WorkloadRef(NamedTuple):
    """Names a workload. Journals and reports store it as its `key`."""

    namespace: str
    kind: str
    name: str

    @classmethod
    def parse(cls, key: str) -> Self:
        namespace, _, rest = key.partition("/")
        kind, _, name = rest.partition("/")
        return cls(namespace, kind, name)

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.name}"


class Link(NamedTuple):
    """One owner in a workload's chain of owners."""

    kind: str
    name: str
    metadata: Metadata | None  # None if the snapshot doesn't have the object
    resource_key: str = ""  # such as `Revision.serving.knative.dev`

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}"


def comes_back(pod: Pod) -> bool:
    """Return whether a controller replaces the pod once it is evicted."""
    return pod.metadata.controller is not None and not pod.is_static


def runs_to_completion(pod: Pod) -> bool:
    """Return whether the pod is a job: a Job's, a workflow's step or a training operator's."""
    owner = pod.metadata.controller
    if owner is None or owner.kind == "RayCluster":  # its pods may serve, yet never restart
        return False
    return pod.spec.restart_policy != "Always" or owner.kind == "Job"


def is_serving(pod: Pod) -> bool:
    """Return whether the pod is Ready, or Running in a dump whose conditions were trimmed."""
    return pod.ready or (pod.status.phase == "Running" and not pod.status.conditions)


def _resource_of(owner: OwnerReference) -> Resource:
    """Return the kind of the owner, whose version and plural play no part in finding it."""
    if not owner.api_version and owner.kind == resources.CRON_JOBS.kind:  # a dump made by hand
        return resources.CRON_JOBS
    return Resource(owner.api_version.rpartition("/")[0], "", owner.kind, "")


class Workload:
    """The pods of one owner, as one snapshot shows them.

    This class itself serves for a pod without an owner and for a ReplicationController. Answers
    are cached, so make a new instance after a live snapshot has changed.
    """

    resource: ClassVar[Resource | None] = None  # where the snapshot keeps owners of this kind
    # Whether a replacement takes the old pod's name, and so is made only once the old pod is gone.
    keeps_pod_names: ClassVar[bool] = False

    def __init__(self, snapshot: Snapshot, ref: WorkloadRef) -> None:
        self.snapshot, self.ref, self.key = snapshot, ref, ref.key

    def __str__(self) -> str:
        return f"the {self.ref.kind} {self.ref.name}"

    # Who is the owner?

    @cached_property
    def is_known(self) -> bool:
        """Return whether we know that this kind of owner runs each pod as a whole, equal replica.

        A kind from another API group may have a name that we know, as OpenKruise's StatefulSet has.
        """
        pod = next(iter(self.snapshot.pods_of(self.key)), None) if self.resource else None
        controller = pod.metadata.controller if pod else None
        if controller is None or self.resource is None:
            return True
        return controller.api_version.rpartition("/")[0] in ("apps", self.resource.group)

    @cached_property
    def owner(self) -> Owner | None:
        """Return the object that says how many pods are wanted, if the snapshot has it."""
        if self.resource is None or not self.is_known:
            return None
        found: Owner | None = self.snapshot.find(self.resource, self.ref.name, self.ref.namespace)
        return found

    @property
    def metadata(self) -> Metadata | None:
        """Return the owner's labels, annotations and own owners, if the snapshot has them."""
        return self.owner.metadata if self.owner else None

    @cached_property
    def chain(self) -> list[Link]:
        """Return the workload's owner, that object's owner, and so on as far as can be read."""
        metadata = self.metadata
        links = [Link(self.ref.kind, self.ref.name, metadata)]
        while metadata and metadata.owner_references:
            above = metadata.controller or metadata.owner_references[0]
            if any((link.kind, link.name) == (above.kind, above.name) for link in links):
                break
            resource = _resource_of(above)
            found = self.snapshot.find(resource, above.name, self.ref.namespace)
            metadata = found.metadata if found else None
            links.append(Link(above.kind, above.name, metadata, resource.key))
        return links

    @cached_property
    def owner_kinds(self) -> frozenset[str]:
        """Return the kinds in the chain of owners, each with and without its API group."""
        return frozenset(name for link in self.chain for name in (link.kind, link.resource_key))

    @cached_property
    def owners_and_namespace(self) -> list[tuple[str, Metadata]]:
        """Return the kind and metadata of each owner, nearest first, and of the Namespace."""
        found = [(link.kind, link.metadata) for link in self.chain if link.metadata]
        namespace = self.snapshot.find(resources.NAMESPACES, self.ref.namespace)
        return [*found, ("Namespace", namespace.metadata)] if namespace else found

    @cached_property
    def inherited_downtime(self) -> str | None:
        """Return the `downtime` mark of the nearest owner that has one, or of the Namespace."""
        values = (metadata.mark(DOWNTIME) for _, metadata in self.owners_and_namespace)
        return next((value for value in values if value is not None), None)

    # Who are a pod's fellow replicas?

    @cached_property
    def replicas(self) -> list[Pod]:
        """Return the pods that the owner counts: not finished, terminating or detached ones."""
        pods = self.snapshot.pods_of(self.key)
        return [pod for pod in pods if not (pod.finished or pod.terminating or pod.is_detached)]

    @cached_property
    def serving(self) -> int:
        """Return how many of the replicas are Ready, as `is_serving` judges that."""
        return sum(map(is_serving, self.replicas))

    @property
    def ready_uids(self) -> set[str]:
        """Return the uids of the Ready replicas."""
        return {pod.metadata.uid for pod in self.replicas if pod.ready}

    @property
    def stated_replicas(self) -> int | None:
        """Return how many pods the owner asks for: 0 if it is gone, None if it can't be read."""
        if not (self.resource and self.is_known and self.snapshot.captured(self.resource)):
            return None
        owner = self.owner
        return 0 if owner is None or owner.metadata.deletion_timestamp else owner.spec.replicas

    @cached_property
    def wanted(self) -> int:
        """Return how many pods the workload should have, by its owner or else by its pods."""
        return (self.stated_replicas or 0) if self.owner else self._guess_wanted()

    def _guess_wanted(self) -> int:
        return len(self.replicas)

    def _stands_alone(self, pod: Pod) -> bool:
        """Return whether no other pod is meant to do this pod's work."""
        return self.wanted <= 1

    def is_only_replica(self, pod: Pod) -> bool:
        """Return whether evicting the pod takes its service down until a replacement is Ready.

        The rule against downtime, the plan's count of services that go down and the ledger's
        count all come from here. A job, or a pod that nothing replaces, is no service.
        """
        return self._stands_alone(pod) and comes_back(pod) and not runs_to_completion(pod)

    def still_wants(self, pod_key: str, uid: str) -> bool:
        """Return whether the owner means to replace that pod, which a drain has taken away."""
        return sum(pod.metadata.uid != uid for pod in self.replicas) < (self.stated_replicas or 0)

    # Does an equal replacement come?

    @cached_property
    def template(self) -> PodTemplate | None:
        """Return what a replacement would be made from, if that is known."""
        return self.owner.spec.template if self.owner else None

    @cached_property
    def is_paused(self) -> bool:
        return self.owner is not None and self.owner.spec.paused

    @cached_property
    def change_under_way(self) -> str | None:
        """Return what is happening to the workload, such as "is in a rollout", or None."""
        owner = self.owner
        if owner and owner.metadata.deletion_timestamp:
            return "is being deleted"
        if owner and 0 < owner.status.observed_generation < owner.metadata.generation:
            return "has just been changed"
        if self._is_rolling_out():
            return "is in a rollout"
        return "is being scaled down" if len(self.replicas) > self.wanted else None

    def _is_rolling_out(self) -> bool:
        return False

    def _has_several_revisions(self, label: str) -> bool:
        labels = (pod.metadata.labels for pod in self.replicas)
        return len({each[label] for each in labels if label in each}) > 1

    def template_difference(self, pod: Pod) -> str | None:
        """Say how the pod's replacement would differ from the pod, or None if it would not."""
        return None

    @property
    def replaces_in_order(self) -> bool:
        """Return whether the owner makes no new pod while another of its pods is not Ready."""
        return False

    # What does its own rollout do?

    @cached_property
    def min_ready_seconds(self) -> int:
        """Return how long the owner wants a new pod to be Ready before it counts as available."""
        return self.owner.spec.min_ready_seconds if self.owner else 0

    @property
    def rolls_out_at_full_strength(self) -> bool:
        """Return whether the owner's rollouts keep each replica until the next is available."""
        return False

    def why_no_surge(self) -> str | None:
        """Say why the owner rules out a replacement beside the old pod, or None if it doesn't."""
        return "only the pods of a Deployment or an Argo Rollout can run twice"
