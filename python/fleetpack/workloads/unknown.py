"""Describes the pods that a controller of an unknown kind makes directly.

Nothing says that such pods are equal replicas, so they move only where downtime is allowed. Even
then they may have different roles, as a database's primary and its standbys have, and only pods of
one role stand in for each other.
"""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from fleetpack.gpus.signs import uses_gpu
from fleetpack.model.pods import Pod
from fleetpack.workloads.base import Workload

_ROLE_LABELS = (
    "role",
    "component",
    "app.kubernetes.io/component",
    "ray.io/node-type",
    "cnpg.io/instanceRole",
    "spark-role",
)
_FOLLOWERS = frozenset({"worker", "replica", "executor"})


class _Role(NamedTuple):
    labels: tuple[str, ...]
    container: str
    gpu: bool


class UnknownController(Workload):
    """The pods of a controller that fleetpack doesn't know, which may not be equal replicas."""

    @cached_property
    def is_known(self) -> bool:
        return False

    def _stands_alone(self, pod: Pod) -> bool:
        return self._roles[_role_of(pod)] <= 1

    def may_lead(self, pod: Pod) -> bool:
        """Return whether the pod is alone in a role on which the other pods may depend."""
        role = _role_of(pod)
        alone = len(self._roles) > 1 and self._roles[role] == 1
        return alone and _FOLLOWERS.isdisjoint(role.labels)

    @cached_property
    def _roles(self) -> Mapping[_Role, int]:
        return Counter(map(_role_of, self.replicas))


def _role_of(pod: Pod) -> _Role:
    labels, first = pod.metadata.labels, next(iter(pod.spec.containers), None)
    named = tuple(labels[key] for key in _ROLE_LABELS if key in labels)
    return _Role(named, first.name if first else "", uses_gpu(pod))
