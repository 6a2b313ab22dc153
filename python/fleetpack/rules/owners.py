"""Turns what `workloads` knows about a pod's owner into reasons for the pod to stay."""

from collections.abc import Iterator

from fleetpack.gpus.signs import uses_gpu
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.pods import DAEMON_ANNOTATION, Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.rules.consent import ALLOW_DOWNTIME, CONSENT_ADVICE
from fleetpack.rules.opt_outs import SAFE_TO_EVICT, marked_safe
from fleetpack.support.wording import listed
from fleetpack.workloads.base import Workload, is_serving
from fleetpack.workloads.chain import Siblings
from fleetpack.workloads.probes import proves_readiness
from fleetpack.workloads.unasked_gpus import uses_gpu_unasked
from fleetpack.workloads.unknown import UnknownController

_LEAST_AGENTS = 3  # fewer pods on as many nodes are no sign of anything


def missing_evidence(pod: Pod, workload: Workload, siblings: Siblings) -> Iterator[Obstacle]:
    """Yield what keeps us from knowing that a move is harmless. Allowing downtime lifts it all."""

    def doubt(reason: Reason, what: str, cause: str, other_remedy: str = "") -> Obstacle:
        message = f"pod {pod.key} {what}; {other_remedy}accept the risk with {CONSENT_ADVICE}"
        return Obstacle(reason, message, pod.key, cause=cause, option=ALLOW_DOWNTIME)

    if not workload.is_known:
        what = f"belongs to {workload}, a kind of controller whose pods may depend on each other"
        yield doubt(Reason.UNKNOWN_OWNER, what, "an unknown controller")
    elif found := siblings.under_unknown_owner(workload, pod):
        what = f"shares {found[0]} with {listed(found[1], 3)}, and they may be parts of one model"
        yield doubt(Reason.UNKNOWN_OWNER, what, "an unknown owner of several GPU workloads")
    unproven = workload.snapshot.shows_probes and not proves_readiness(pod, workload)
    if unproven and (uses_gpu(pod) or uses_gpu_unasked(pod)):
        what = "has a GPU and no readiness probe, so a replacement would look Ready too soon"
        yield doubt(Reason.NO_PROBE, what, "a GPU pod without a probe", "add a probe, or ")


def owner_blockers(pod: Pod, workload: Workload, rules: PoolRules) -> Iterator[Obstacle]:
    """Yield why the owner would not make an equal replacement at once, through the scheduler."""
    if workload.template and workload.template.spec.node_name:
        what = (
            "has nodeName in its template, so a replacement would skip the scheduler and start "
            "there again; remove that field"
        )
        yield _obstacle(Reason.PINNED_POD, pod, workload, what, "nodeName in a pod template")
    if isinstance(workload, UnknownController):
        yield from _role_blockers(pod, workload, rules)
    elif workload.is_paused:
        what = "is paused, so what it would start is unknown; resume it"
        yield _obstacle(Reason.ROLLOUT, pod, workload, what, f"a paused {workload.ref.kind}")
    elif change := workload.change_under_way:
        what = f"{change}; wait until that is over"
        yield _obstacle(Reason.ROLLOUT, pod, workload, what, "a rollout", passing=True)
    elif found := workload.template_difference(pod):
        what = (
            f"would not make an equal replacement, since its template {found}; bring the pod and "
            "the template into line"
        )
        cause = "a template that differs from its pod"
        yield _obstacle(Reason.TEMPLATE_DIFFERS, pod, workload, what, cause)


def shortage(pod: Pod, workload: Workload, moving: int, *, surging: bool) -> Obstacle | None:
    """Return an obstacle if the workload is too short of Ready replicas to give up this pod.

    `moving` replicas are out by our own doing, which is no fault of the workload. The last Ready
    replica of several is never evicted, whatever the cause.
    """
    ready, wanted = workload.serving, workload.wanted
    excused = 0 if workload.replaces_in_order else moving
    last = ready == 1 < wanted and is_serving(pod) and not surging
    if ready + excused >= wanted and not last:
        return None
    unready = sorted(other.key for other in workload.replicas if not is_serving(other))
    repair = f"; repair or wait for {listed(unready)}" if unready else ""
    what = f"has {ready} of {wanted} replicas Ready, so none of them moves{repair}"
    cause = "a workload that is short of Ready replicas"
    return _obstacle(Reason.WORKLOAD_DEGRADED, pod, workload, what, cause, passing=True)


def _role_blockers(pod: Pod, workload: UnknownController, rules: PoolRules) -> Iterator[Obstacle]:
    if marked_safe(pod):
        return
    if workload.may_lead(pod):
        what = (
            "has no other pod in that role, and the rest may depend on it; if they don't, "
            f'annotate it with {SAFE_TO_EVICT}: "true"'
        )
        yield _obstacle(Reason.MIXED_ROLES, pod, workload, what, "the only pod in its role")
    elif not uses_gpu(pod) and _has_a_pod_on_every_node(workload, rules):
        what = (
            "has one pod on every node of the pool, so it would probably start here again; if it "
            f'is a per-node agent, annotate its pods with {DAEMON_ANNOTATION}: "true"'
        )
        yield _obstacle(Reason.PINNED_POD, pod, workload, what, "a pod on every node")


def _has_a_pod_on_every_node(workload: Workload, rules: PoolRules) -> bool:
    hosts = {pod.spec.node_name for pod in workload.replicas}
    pool = (node for node in workload.snapshot.nodes if rules.selects(node))
    spread = len(hosts) == len(workload.replicas) >= _LEAST_AGENTS
    return spread and all(node.name in hosts for node in pool)


def _obstacle(
    reason: Reason, pod: Pod, workload: Workload, what: str, cause: str, *, passing: bool = False
) -> Obstacle:
    return Obstacle(reason, f"{workload} of pod {pod.key} {what}", pod.key, passing, cause=cause)
