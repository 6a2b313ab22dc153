"""Recognises pods that use their node's GPUs without asking the scheduler for any.

NVIDIA's container runtime hands cards to any container that names them in a variable. The
scheduler knows nothing of this, and would put the replacement on a node without GPUs.
"""

from fleetpack.gpus.signs import uses_gpu
from fleetpack.model.containers import DRIVER_CAPABILITIES, VISIBLE_DEVICES
from fleetpack.model.pods import Pod

NO_CARDS = ("none", "void")


def uses_gpu_unasked(pod: Pod) -> bool:
    """Return whether the pod gets GPUs from the container runtime and requests none."""
    # CUDA's images set the variable themselves, so NVIDIA's runtime class is a sign too, and so is
    # a choice of the driver's capabilities.
    by_runtime = pod.spec.runtime_class_name.startswith("nvidia")
    for container in pod.spec.containers:
        cards = container.variable(VISIBLE_DEVICES) if container.env else None
        implied = by_runtime or bool(container.env and container.variable(DRIVER_CAPABILITIES))
        if implied if cards is None else cards not in NO_CARDS:
            return not uses_gpu(pod)
    return False


def named_card(pod: Pod) -> str | None:
    """Return the card that such a pod names by its UUID, which no other node has."""
    for container in pod.spec.containers:
        cards = container.variable(VISIBLE_DEVICES) if container.env else None
        if cards and cards.startswith(("GPU-", "MIG-")) and not uses_gpu(pod):
            return cards[:80]
    return None
