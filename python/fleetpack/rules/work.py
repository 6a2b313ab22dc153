"""Pods whose work an eviction would end, because nothing takes it up again where it stopped."""

from collections.abc import Iterator

from fleetpack.model.consolidations import Obstacle
from fleetpack.model.names import PREFIX
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.gangs import gang_of
from fleetpack.rules.opt_outs import SAFE_TO_EVICT, marked_safe
from fleetpack.rules.rule_sets import rule_set


def runs_to_completion(pod: Pod) -> bool:
    """Workflow steps and training operators' pods are jobs too, and many are never retried."""
    owner = pod.metadata.controller
    return owner is not None and (pod.spec.restart_policy != "Always" or owner.kind == "Job")


def work_blockers(pod: Pod, rules: PoolRules, snapshot: Snapshot) -> Iterator[Obstacle]:
    owner = pod.metadata.controller
    if not (owner or rules.evict_ownerless or marked_safe(pod) or pod.is_static or pod.is_detached):
        yield _ownerless(pod)
    if not rule_set(rules).protects_pods:
        return
    if _runs_virtual_machine(pod):
        message = f"pod {pod.key} runs a virtual machine; migrate or stop it"
        yield Obstacle(Reason.VIRTUAL_MACHINE, message, pod.key, cause="a virtual machine")
        return
    if gang := gang_of(snapshot, pod):
        end = "wait for the gang to finish" if runs_to_completion(pod) else "move them by hand"
        yield Obstacle(
            Reason.GANG,
            f"pod {pod.key} belongs to the gang {gang}, whose other pods would stop with it; {end}",
            pod.key,
            cause="a gang",
        )
    if owner and runs_to_completion(pod) and not marked_safe(pod):
        yield Obstacle(
            Reason.RUNNING_JOB,
            f"pod {pod.key} of {owner.kind} {owner.name} would lose its progress; wait for it to "
            f'finish, or annotate it with {SAFE_TO_EVICT}: "true"',
            pod.key,
            cause="a running job",
        )


def _ownerless(pod: Pod) -> Obstacle:
    if pod.metadata.labels.get("component") == "singleuser-server":  # JupyterHub's
        return Obstacle(
            Reason.OWNERLESS_POD,
            f"pod {pod.key} is somebody's notebook, which would stop and not come back; wait for "
            "its user to stop it, or have JupyterHub cull idle servers",
            pod.key,
            cause="a notebook",
        )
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
