"""Tells whether a pod's Ready condition means that its model has loaded.

Without a probe, Kubernetes calls a pod Ready as soon as its containers start, which is minutes
before a model serves.
"""

from fleetpack.gpus.signs import is_accelerator
from fleetpack.model.containers import Container
from fleetpack.model.pods import Pod
from fleetpack.workloads.base import Workload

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


def proves_readiness(pod: Pod, workload: Workload) -> bool:
    """Return whether a probe, a readiness gate or `minReadySeconds` vouches for a replacement.

    The probe must be on each container that asks for a GPU. Where the pod as a whole asks, as for
    a KAI fraction, a probe on any container but a known sidecar will do.
    """
    containers = pod.spec.containers
    probed = [each for each in containers if each.readiness_probe or each.startup_probe]
    if len(probed) == len(containers) or pod.spec.readiness_gates or workload.min_ready_seconds:
        return True
    if any(each.name == _KNATIVE_PROXY for each in probed):
        return True
    if with_gpu := list(filter(_asks_for_gpu, containers)):
        return all(each in probed for each in with_gpu)
    return any(each.name not in _SIDECARS for each in probed)


def _asks_for_gpu(container: Container) -> bool:
    if (resources := container.resources) is None:
        return False
    sizes = (resources.limits | resources.requests).items()
    return bool(resources.claims) or any(is_accelerator(name) and n != "0" for name, n in sizes)
