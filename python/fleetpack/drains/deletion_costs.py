"""Writes and removes the deletion costs that `rules.deletion_costs` decides on.

A cost only changes which pod a scale-down takes, so one that outlives fleetpack strands nothing.
It needs no journal either: its own form marks it as ours.
"""

import logging
import threading
from collections.abc import Collection
from contextlib import suppress

from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.errors import AdmissionError, ConflictError, ForbiddenError, NotFoundError
from fleetpack.model.names import DELETION_COST
from fleetpack.model.pods import Pod
from fleetpack.model.resources import PODS
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.deletion_costs import CostChange, cost_changes

log = logging.getLogger(__name__)

_MOST_REFUSALS = 3  # in one pass; a missing permission would refuse every write


def steer_scale_downs(
    cluster: Cluster,
    snapshot: Snapshot,
    policies: Collection[PoolRules],
    in_force: Collection[str],
    stop: threading.Event,
) -> None:
    """Bring the pods' deletion costs up to date. A refusal is logged, and fails no pass."""
    is_paused = snapshot.pause and snapshot.pause.active(snapshot.time)
    if is_paused or "steer" in snapshot.history.denied:
        return
    refusals = 0
    for change in cost_changes(snapshot, policies, in_force):
        if stop.is_set() or refusals >= _MOST_REFUSALS:
            return
        try:
            _write(cluster, change)
        except (NotFoundError, ConflictError):
            continue  # the pod has changed, and the next pass sees how
        except (ForbiddenError, AdmissionError) as error:
            refusals += 1
            if refusals == 1:
                log.warning("%s; scale-downs are not steered", error)


def remove(cluster: Cluster, pod: Pod) -> None:
    """Take our deletion cost off a pod. Raises ConflictError if the pod has changed."""
    with suppress(NotFoundError):
        _write(cluster, CostChange(pod, None))


def _write(cluster: Cluster, change: CostChange) -> None:
    # The version keeps us from overwriting a cost that somebody has set since we looked.
    metadata = {
        "resourceVersion": change.pod.metadata.resource_version,
        "annotations": {DELETION_COST: change.cost},
    }
    cluster.merge_patch(_target(change.pod), {"metadata": metadata})


def _target(pod: Pod) -> Target:
    return Target(PODS, pod.metadata.name, pod.metadata.namespace)
