"""Jobs. A Job is read only for its annotations and for the CronJob or JobSet above it."""

from fleetpack.model import resources
from fleetpack.model.objects import Metadata
from fleetpack.workloads.base import Workload


class Job(Workload):
    @property
    def metadata(self) -> Metadata | None:
        job = self.snapshot.find(resources.JOBS, self.ref.name, self.ref.namespace)
        return job.metadata if job else None
