"""Finds the quotas, LimitRanges and images that would keep a replacement from starting."""

from collections.abc import Iterator

from fleetpack.fleet.limit_ranges import limit_refusal, with_defaults
from fleetpack.fleet.queues import Queues
from fleetpack.fleet.quotas import quota_refusal
from fleetpack.fleet.refusals import Refusal
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.resources import LIMIT_RANGES, PODS, QUOTAS
from fleetpack.model.snapshot import Snapshot
from fleetpack.workloads.base import Workload
from fleetpack.workloads.kinds import is_replaced_once_gone

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff")


def quota_blockers(
    workload: Workload, queues: Queues, pod: Pod, *, surging: bool
) -> Iterator[Obstacle]:
    """Yield the ResourceQuota and the scheduler's queue that have no room for a replacement."""
    refusals = (
        _full_quota(workload, pod) if workload.snapshot.objects(QUOTAS) else None,
        queues.refusal(pod, beside=surging),
        queues.of_other_schedulers.refusal(pod, beside=surging),
    )
    for reason, quota, why, remedy in filter(None, refusals):
        message = f"{quota} {why}, so a replacement for pod {pod.key} might never start; {remedy}"
        yield Obstacle(reason, message, pod.key, passing=True, cause=quota)


def _full_quota(workload: Workload, pod: Pod) -> Refusal | None:
    replacement = with_defaults(workload.snapshot, pod, workload.template)
    # A ResourceQuota counts a pod until it has gone.
    return quota_refusal(workload.snapshot, replacement, beside=not is_replaced_once_gone(pod))


def limit_range_blocker(workload: Workload, pod: Pod) -> Obstacle | None:
    """Return the LimitRange that would refuse or enlarge the pod's replacement, if any."""
    if not workload.snapshot.objects(LIMIT_RANGES):
        return None
    if (refusal := limit_refusal(workload.snapshot, pod, workload.template)) is None:
        return None
    reason, cause, why, remedy = refusal
    message = f"{cause} {why}, so pod {pod.key} would get no equal replacement; {remedy}"
    return Obstacle(reason, message, pod.key, cause=cause)


def image_blocker(snapshot: Snapshot, pod: Pod) -> Obstacle | None:
    """Return an image of the pod that another pod fails to pull, if there is one.

    A pod runs from its node's cache, and so may outlive its image. Only the pod's own namespace
    counts, since another namespace may merely lack the pull secret.
    """
    for container in (*pod.spec.init_containers, *pod.spec.containers):
        key = f"{pod.metadata.namespace} {container.image}"
        if failing := snapshot.grouped(PODS, _unpullable, key):
            return Obstacle(
                Reason.UNPULLABLE_IMAGE,
                f"pod {pod.key} needs the image {container.image}, which pod "
                f"{min(other.key for other in failing)} can't pull; restore the image",
                pod.key,
                cause="an image that can't be pulled",
            )
    return None


def _unpullable(pod: Pod) -> Iterator[str]:
    if pod.status.phase != "Pending" or pod.terminating:
        return
    statuses = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    names = {status.name for status in statuses if status.waiting_reason in _PULL_FAILURES}
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    yield from {f"{pod.metadata.namespace} {c.image}" for c in containers if c.name in names}
