"""Jobs, and other pods that run to completion. Evicting such a pod loses its progress."""

from fleetpack.model import resources
from fleetpack.model.objects import Metadata
from fleetpack.model.pods import Pod
from fleetpack.workloads.base import Workload


class Job(Workload):
    @property
    def metadata(self) -> Metadata | None:
        job = self.snapshot.find(resources.JOBS, self.ref.name, self.ref.namespace)
        return job.metadata if job else None


def runs_to_completion(pod: Pod) -> bool:
    """Return whether the pod is a job: a Job's, a workflow's step or a training operator's."""
    owner = pod.metadata.controller
    return owner is not None and (pod.spec.restart_policy != "Always" or owner.kind == "Job")
