"""Tells whether a pod's Ready condition means that its model has loaded.

Without a probe, Kubernetes calls a pod Ready as soon as its containers start, which is minutes
before a model serves.
"""

from collections.abc import Sequence

from fleetpack.gpus.signs import has_accelerator
from fleetpack.model.containers import VISIBLE_DEVICES, Container
from fleetpack.model.pods import Pod
from fleetpack.workloads.base import Workload
from fleetpack.workloads.unasked_gpus import NO_CARDS

# Injected containers, whose probes say nothing about the model beside them.
_SIDECARS = frozenset(
    {
        "istio-proxy",
        "linkerd-proxy",
        "kuma-sidecar",
        "consul-dataplane",
        "envoy",
        "envoy-sidecar",
        "daprd",
        "oauth-proxy",
        "kube-rbac-proxy",
        "cloud-sql-proxy",
        "vault-agent",
        "otc-container",
    }
)
_KNATIVE_PROXY = "queue-proxy"  # Knative has it run the probe of the user's container
# Where the pod as a whole asks for a GPU, these name the containers that get it.
ANNOTATIONS = ("gpu-fraction-container-name", "tensor-fusion.ai/inject-container")


def proves_readiness(pod: Pod, workload: Workload) -> bool:
    """Return whether a probe, a readiness gate or `minReadySeconds` vouches for a replacement.

    The probe must be on each container that has the GPU.
    """
    if pod.spec.readiness_gates or workload.min_ready_seconds:
        return True
    lasting = pod.spec.lasting_containers
    probed = [each for each in lasting if each.readiness_probe or each.startup_probe]
    if len(probed) == len(lasting) or any(each.name == _KNATIVE_PROXY for each in probed):
        return True
    return all(each in probed for each in _with_gpu(pod, lasting))


def _with_gpu(pod: Pod, containers: Sequence[Container]) -> Sequence[Container]:
    """Return the containers that use the pod's GPU, by the best sign that the pod gives.

    Without any sign it is the first container, to which KAI gives a fraction.
    """
    listed = ",".join(pod.metadata.annotations.get(key, "") for key in ANNOTATIONS)
    names = set(listed.replace(",", " ").split())
    own = [each for each in containers if each.name not in _SIDECARS] or containers
    return (
        [each for each in containers if _asks_for_gpu(each)]
        or [each for each in containers if each.name in names]
        or [each for each in own if each.variable(VISIBLE_DEVICES) not in (None, *NO_CARDS)]
        or own[:1]
    )


def _asks_for_gpu(container: Container) -> bool:
    claims = container.resources and container.resources.claims
    return bool(claims) or has_accelerator(container.asked)
