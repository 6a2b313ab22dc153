"""Describes a StatefulSet, which can't surge because a replacement has the old pod's name."""

from fleetpack.gpus.amounts import is_count
from fleetpack.model import resources
from fleetpack.model.owners import Owner
from fleetpack.model.pods import Pod
from fleetpack.workloads.base import Workload
from fleetpack.workloads.templates import difference

_REVISION = "controller-revision-hash"


class StatefulSet(Workload):
    """The pods of a StatefulSet."""

    resource = resources.STATEFUL_SETS
    keeps_pod_names = True

    def _guess_wanted(self) -> int:
        """Count by the pods' numbers, which have a gap between an old pod and its replacement.

        The numbers are taken to start at 0, since a missing first pod holds up all the others.
        """
        pods = self.snapshot.pods_of(self.key)
        numbers = [number for pod in pods if (number := _ordinal(pod.metadata.name)) is not None]
        return max(len(pods), max(numbers, default=-1) + 1)

    def still_wants(self, pod_key: str, uid: str) -> bool:
        number = _ordinal(pod_key)
        if self.owner is None or number is None:
            return super().still_wants(pod_key, uid)
        return number - self.owner.spec.first_ordinal in range(self.wanted)

    @property
    def replaces_in_order(self) -> bool:
        return not (self.owner and self.owner.spec.pod_management_policy == "Parallel")

    def _is_rolling_out(self) -> bool:
        if (owner := self.owner) is None:
            return self._has_several_revisions(_REVISION)
        strategy = owner.spec.update_strategy
        if strategy and strategy.type == "OnDelete":
            return False
        return any(_is_outdated(owner, p) and not _is_partitioned(owner, p) for p in self.replicas)

    def template_difference(self, pod: Pod) -> str | None:
        owner, has_revision = self.owner, _REVISION in pod.metadata.labels
        if owner is None or _is_partitioned(owner, pod):
            return None
        if _is_below_partition(owner, pod) and has_revision:
            return "is of an older revision below the partition"
        if _is_outdated(owner, pod):
            return "is of a newer revision"
        return difference(self.template, pod, made_it=has_revision) if self.template else None


def _ordinal(pod_name: str) -> int | None:
    """Return the number at the end of a pod's name."""
    number = pod_name.rpartition("-")[2]
    return int(number) if is_count(number) else None


def _is_outdated(owner: Owner, pod: Pod) -> bool:
    newest = owner.status.update_revision
    return bool(newest) and pod.metadata.labels.get(_REVISION, newest) != newest


def _is_partitioned(owner: Owner, pod: Pod) -> bool:
    """Return whether the partition keeps the pod, and its replacement, at the pod's revision."""
    current = pod.metadata.labels.get(_REVISION) == owner.status.current_revision
    return current and _is_below_partition(owner, pod)


def _is_below_partition(owner: Owner, pod: Pod) -> bool:
    """Return whether the pod would come back at the current revision, and not at the newest."""
    strategy = owner.spec.update_strategy
    partition = strategy.rolling_update.partition if strategy and strategy.rolling_update else 0
    number = _ordinal(pod.metadata.name)
    return number is not None and number - owner.spec.first_ordinal < partition
