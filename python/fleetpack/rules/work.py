"""Finds pods whose work an eviction would end, because no replacement takes the work up again.

Allowing downtime lifts none of these obstacles.
"""

from collections.abc import Iterator

from fleetpack.model.consolidations import Obstacle
from fleetpack.model.names import PREFIX
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.rules.gangs import gang_of
from fleetpack.rules.opt_outs import SAFE_TO_EVICT, marked_safe
from fleetpack.rules.rule_sets import rule_set
from fleetpack.workloads.base import Workload, runs_to_completion
from fleetpack.workloads.multi_node import is_ray_pod, spans_nodes
from fleetpack.workloads.notebooks import is_notebook


def work_blockers(pod: Pod, workload: Workload, rules: PoolRules) -> Iterator[Obstacle]:
    """Yield each kind of work that would be lost with the pod."""
    owner, given_up = pod.metadata.controller, marked_safe(pod)
    ownerless = not (owner or rules.evict_ownerless or given_up or pod.is_static or pod.is_detached)
    if not given_up and is_notebook(pod, workload):
        what = (
            "is somebody's notebook, whose running work would be lost; wait for its user to stop "
            "it, or have idle notebooks culled"
        )
        yield _stays(
            pod, Reason.OWNERLESS_POD if ownerless else Reason.NOTEBOOK, what, "a notebook"
        )
    elif ownerless:
        yield _ownerless(pod)
    if not rule_set(rules).protects_pods:
        return
    if _runs_virtual_machine(pod):
        what = "runs a virtual machine; migrate or stop it"
        yield _stays(pod, Reason.VIRTUAL_MACHINE, what, "a virtual machine")
        return
    if gang := gang_of(workload.snapshot, pod):
        end = "wait for the gang to finish" if runs_to_completion(pod) else "move them by hand"
        what = f"belongs to the gang {gang}, whose other pods would stop with it; {end}"
        yield _stays(pod, Reason.GANG, what, "a gang")
    elif spans_nodes(pod, workload):
        what = "runs part of a model whose other parts would stop with it; move them by hand"
        yield _stays(pod, Reason.MULTI_NODE, what, "a model across several pods")
    elif not given_up and is_ray_pod(pod, workload):
        what = "belongs to a Ray cluster, which would lose its actors and objects; move it by hand"
        yield _stays(pod, Reason.MULTI_NODE, what, "a Ray cluster")
    if owner and runs_to_completion(pod) and not given_up:
        what = (
            f"of {owner.kind} {owner.name} would lose its progress; wait for it to finish, or "
            f'annotate it with {SAFE_TO_EVICT}: "true"'
        )
        yield _stays(pod, Reason.RUNNING_JOB, what, "a running job")


def _stays(pod: Pod, reason: Reason, what: str, cause: str) -> Obstacle:
    return Obstacle(reason, f"pod {pod.key} {what}", pod.key, cause=cause)


def _ownerless(pod: Pod) -> Obstacle:
    advice = "give it one" if pod.spec.restart_policy == "Always" else "wait for it to finish"
    return Obstacle(
        Reason.OWNERLESS_POD,
        f"pod {pod.key} has no controller and would not come back; {advice}, or set "
        f"{PREFIX}ownerless-pods: evict on the policy",
        pod.key,
        cause="a pod without a controller",
        option=("ownerless-pods", "evict"),
    )


def _runs_virtual_machine(pod: Pod) -> bool:
    owner, labels = pod.metadata.controller, pod.metadata.labels
    return bool(owner and owner.kind.endswith("VirtualMachineInstance")) or "virt-launcher" in (
        labels.get("kubevirt.io"),
        labels.get("kubevirt.internal.virtualization.deckhouse.io"),
    )
