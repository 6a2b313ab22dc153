"""Describes a Job as a workload. It is read only for its annotations and its own owner."""

from fleetpack.model import resources
from fleetpack.model.objects import Metadata
from fleetpack.workloads.base import Workload


class Job(Workload):
    """The pods of a Job."""

    @property
    def metadata(self) -> Metadata | None:
        job = self.snapshot.find(resources.JOBS, self.ref.name, self.ref.namespace)
        return job.metadata if job else None
