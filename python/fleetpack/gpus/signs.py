"""Finds every sign that a pod uses a GPU, or that a node has one.

The signs are wider than what the ways of sharing explain. A node with an unexplained sign is left
alone, and never taken for empty.
"""

import re
from collections.abc import Mapping
from functools import lru_cache

from fleetpack.gpus.amounts import amount
from fleetpack.gpus.labels import card_count
from fleetpack.model.containers import Container
from fleetpack.model.names import GPU_RESOURCE
from fleetpack.model.nodes import Node
from fleetpack.model.pods import Pod

GROUP_LABEL = "runai-gpu-group"
COMPONENT_LABEL = "tensor-fusion.ai/component"
CONTAINER_PREFIX = "nvidia.com/container."
HAMI_SCHEDULER = "hami-scheduler"

# A saved snapshot keeps these, so that it shows the same signs as the cluster.
POD_ANNOTATIONS = (
    "gpu-fraction",
    "gpu-memory",
    "gpu-fraction-num-devices",
    f"{CONTAINER_PREFIX}*.gpu*",
    "hami.io/*-devices-allocated",
    "volcano.sh/vgpu-ids-new",
    "volcano.sh/gpu-index",
    "tensor-fusion.ai/gpu-ids",
)
NODE_ANNOTATIONS = ("hami.io/node-*register*", "volcano.sh/node-vgpu-register")

_RESERVATION = "kai-resource-reservation"
_RESOURCE = re.compile(
    r"(nvidia\.com|amd\.com|gpu\.intel\.com|tensor-fusion\.ai|habana\.ai|hygon\.com|cambricon\.com"
    r"|deviceclass\.resource\.kubernetes\.io)/.*"
    r"|.*/.*(gpu|neuron|vcuda).*|google\.com/tpu|microsoft\.com/directx|huawei\.com/Ascend.*"
)
# NVIDIA's network operator names its adapters under the same domain as the cards.
_NETWORK = re.compile(r"nvidia\.com/.*(rdma|hostdev|mlnx|sriov|roce|nic|ib[-_0-9]).*")


def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(re.escape(text).replace(r"\*", ".*") for text in patterns))


_POD_ANNOTATION, _NODE_ANNOTATION = _any_of(POD_ANNOTATIONS), _any_of(NODE_ANNOTATIONS)


@lru_cache(maxsize=1024)
def is_accelerator(resource: str) -> bool:
    """Return whether the resource is a GPU, a part of one, or a similar device."""
    return bool(_RESOURCE.fullmatch(resource)) and not _NETWORK.fullmatch(resource)


def has_accelerator(sizes: Mapping[str, str]) -> bool:
    """Return whether a list of resources has more than none of any accelerator."""
    return any(is_accelerator(name) and size != "0" for name, size in sizes.items())


@lru_cache(maxsize=4096)
def marks_use(annotation: str) -> bool:
    """Return whether a pod annotation with this key shows that the pod uses a GPU."""
    return bool(_POD_ANNOTATION.fullmatch(annotation))


def is_reservation(pod: Pod) -> bool:
    """Return whether the pod is KAI's reservation pod for a shared card.

    Such a pod requests the GPU on behalf of the card's sharers, and they die without it.
    """
    metadata = pod.metadata
    return (
        metadata.namespace == _RESERVATION
        or metadata.labels.get("app") == _RESERVATION
        # The namespace and the app label can be configured; the name and the group label can't.
        or (GROUP_LABEL in metadata.labels and metadata.name.startswith("gpu-reservation-"))
    ) and not any(map(marks_use, metadata.annotations))


def is_worker(pod: Pod) -> bool:
    """Return whether the pod is a TensorFusion worker, which has part of a card."""
    return pod.metadata.labels.get(COMPONENT_LABEL) == "worker"


def has_card_group(pod: Pod) -> bool:
    """Return whether KAI has labelled the pod as a sharer of some card.

    A pod on several cards has a label for each, whose key begins with the usual label's.
    """
    return GROUP_LABEL in "".join(pod.metadata.labels)


def devices_of(container: Container) -> dict[str, int]:
    """Return the accelerators that a container asks for, by resource. Raises UnreadableError."""
    sizes = container.asked.items()
    return {name: n for name, text in sizes if is_accelerator(name) and (n := amount(name, text))}


def device_requests(pod: Pod) -> dict[str, int]:
    """Return the accelerators that a pod asks for, by resource. Raises UnreadableError.

    Containers are added up as kube-scheduler does: an init container counts only while it runs.
    """
    running: dict[str, int] = {}
    peak: dict[str, int] = {}
    inits = ((each, each.restart_policy == "Always") for each in pod.spec.init_containers)
    for container, lasts in (*inits, *((each, True) for each in pod.spec.containers)):
        for name, count in devices_of(container).items():
            total = running.get(name, 0) + count
            peak[name] = max(peak.get(name, 0), total)
            if lasts:
                running[name] = total
    return peak


def has_other_marks(
    pod: Pod, annotation: str = "", *, claims: bool = False, worker: bool = False
) -> bool:
    """Return whether the pod shows a use of GPUs that the calling way of sharing can't read.

    The arguments name the marks that the caller does read. Resource requests are not looked at.
    """
    return (
        (bool(pod.spec.resource_claims) and not claims)
        or (is_worker(pod) and not worker)
        or has_card_group(pod)
        or any(marks_use(key) and key != annotation for key in pod.metadata.annotations)
    )


def uses_gpu(pod: Pod) -> bool:
    """Return whether the pod asks for a GPU by any resource, claim, label or annotation.

    KAI's reservation pods only keep a card for other pods, so they don't count.
    """
    containers = (*pod.spec.containers, *pod.spec.init_containers)
    asks = any(has_accelerator(container.asked) for container in containers)
    return (asks or has_other_marks(pod)) and not is_reservation(pod)


def shows_gpus(node: Node) -> bool:
    """Return whether the node has GPUs, even if none is allocatable just now."""
    status, metadata = node.status, node.metadata
    return (
        has_accelerator(status.allocatable)
        or has_accelerator(status.capacity)
        or card_count(metadata.labels) > 0
        or any(map(_NODE_ANNOTATION.fullmatch, metadata.annotations))
    )


def offers_whole_gpus(node: Node) -> bool:
    """Return whether a device plugin offers any `nvidia.com/gpu` on the node."""
    return node.status.allocatable.get(GPU_RESOURCE, "0") != "0"
