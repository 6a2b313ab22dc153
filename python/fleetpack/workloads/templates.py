"""Finds how a replacement made from a template would differ from the running pod.

Admission adds sidecars, volumes, tolerations and default requests, and will add them again. So
only what the template has, and the pod lacks, is a difference.
"""

from collections.abc import Iterator
from decimal import Decimal, InvalidOperation

from fleetpack.gpus.amounts import UnreadableError, amount
from fleetpack.gpus.signs import is_accelerator, uses_gpu
from fleetpack.model.affinity import Affinity
from fleetpack.model.containers import Resources
from fleetpack.model.owners import PodTemplate, TemplateAnnotations
from fleetpack.model.pods import Pod, PodSpec
from fleetpack.model.selectors import NodeSelector

SET_BY_VPA = "vpaUpdates"


def difference(template: PodTemplate, pod: Pod, *, made_it: bool) -> str | None:
    """Say in what the template asks for more than the pod has, or None if in nothing.

    `made_it` says that the pod is known to come from this very template.
    """
    if template.spec.scheduling_gates:
        return "has a scheduling gate"
    # If nobody has changed the pod since, whatever differs is the work of admission.
    if made_it and pod.metadata.generation == 1:
        return None
    found = (
        *_shares(template.metadata.annotations, pod),
        *_containers(template.spec, pod, made_it),
        *_pod_level(template.spec, pod),
        *_placement(template.spec, pod.spec),
    )
    return next(iter(found), None)


def _shares(wanted: TemplateAnnotations | None, pod: Pod) -> Iterator[str]:
    if wanted is None:
        return
    for key, text in (
        ("gpu-fraction", wanted.gpu_fraction),
        ("gpu-memory", wanted.gpu_memory),
        ("gpu-fraction-num-devices", wanted.gpu_devices),
    ):
        present = pod.metadata.annotations.get(key, "1" if key.endswith("devices") else "0")
        if text is not None and text != present and not _is_at_most(text, present):
            yield f"asks for {key} {text[:40]}"


def _is_at_most(wanted: str, present: str) -> bool:
    try:
        return Decimal(wanted) <= Decimal(present)
    except InvalidOperation:
        return False


def _containers(template: PodSpec, pod: Pod, made_it: bool) -> Iterator[str]:
    running = {c.name: c for c in (*pod.spec.containers, *pod.spec.init_containers)}
    for wanted in (*template.containers, *template.init_containers):
        present = running.get(wanted.name)
        if present is None:
            yield f"has another container, {wanted.name}"
            continue
        if wanted == present:
            continue
        if _is_another_image(wanted.image, present.image):
            yield f"has the image {wanted.image}"
        if {p.host_port for p in wanted.ports} - {0, *(p.host_port for p in present.ports)}:
            yield "has another host port"
        has = present.asked
        for name, text in wanted.asked.items():
            # Webhooks turn whole GPUs into shares, and a VPA sets CPU and memory anew each time.
            converted = made_it and is_accelerator(name) and name not in has and uses_gpu(pod)
            tuned = name in ("cpu", "memory") and SET_BY_VPA in pod.metadata.annotations
            if not (converted or tuned) and _is_more(name, text, has.get(name, "0")):
                yield f"asks for {text} {name}"


def _pod_level(template: PodSpec, pod: Pod) -> Iterator[str]:
    """Yield each pod-level request that an in-place resize has left below the template's."""
    has = (pod.spec.resources or Resources()).asked
    for name, text in (template.resources or Resources()).asked.items():
        if _is_more(name, text, has.get(name, "0")):
            yield f"asks for {text} {name} for the pod as a whole"


def _is_more(name: str, wanted: str, present: str) -> bool:
    try:
        return amount(name, wanted) > amount(name, present)
    except UnreadableError:
        return True


def _is_another_image(wanted: str, present: str) -> bool:
    """Return whether the names or tags differ. A webhook may change the registry and the digest."""
    names = [
        image.partition("@")[0].rpartition("/")[2].partition(":") for image in (wanted, present)
    ]
    return any(ours and theirs and ours != theirs for ours, theirs in zip(*names, strict=True))


def _placement(template: PodSpec, pod: PodSpec) -> Iterator[str]:
    if template.scheduler_name not in ("default-scheduler", pod.scheduler_name):
        yield f"names the scheduler {template.scheduler_name}"
    if not template.node_selector.items() <= pod.node_selector.items():
        yield "has another nodeSelector"
    if template.affinity and _is_stricter(template.affinity, pod.affinity or Affinity()):
        yield "has another required affinity"
    if len(template.topology_spread_constraints) > len(pod.topology_spread_constraints):
        yield "has another topology spread constraint"
    claims = [volume.persistent_volume_claim for volume in pod.volumes]
    for volume in template.volumes:
        if (claim := volume.persistent_volume_claim) and claim not in claims:
            yield f"mounts the claim {claim.claim_name}"
    if len(template.resource_claims) > len(pod.resource_claims):
        yield "has another resource claim"


def _is_stricter(wanted: Affinity, present: Affinity) -> bool:
    """Return whether the template requires an affinity that the pod doesn't.

    The API server rewrites terms that have matchLabelKeys, so pod terms are compared by topology.
    """
    for ours, theirs in (
        (wanted.pod_affinity, present.pod_affinity),
        (wanted.pod_anti_affinity, present.pod_anti_affinity),
    ):
        keys = {term.topology_key for term in theirs.required} if theirs else set()
        if ours and any(term.topology_key not in keys for term in ours.required):
            return True
    required = wanted.node_affinity.required if wanted.node_affinity else None
    met = present.node_affinity.required if present.node_affinity else None
    return required is not None and not (met and _implies(met, required))


def _implies(present: NodeSelector, wanted: NodeSelector) -> bool:
    return all(
        any(
            all(part in term.match_expressions for part in other.match_expressions)
            and all(part in term.match_fields for part in other.match_fields)
            for other in wanted.node_selector_terms
        )
        for term in present.node_selector_terms
    )
