import pytest

from fleetpack.fleet.occupancy import GpuUse, use_of
from tests.support.objects import node, pod, snapshot
from tests.support.scenes import reservation


def asking(resource):
    return {"spec": {"containers": [{"name": "c", "resources": {"limits": {resource: "1"}}}]}}


SIGNS = {
    "mig": asking("nvidia.com/mig-2g.10gb"),
    "shared": asking("nvidia.com/gpu.shared"),
    "amd": asking("amd.com/gpu"),
    "volcano": asking("volcano.sh/vgpu-number"),
    "old volcano": asking("volcano.sh/gpu-memory"),
    "intel": asking("gpu.intel.com/i915"),
    "tpu": asking("google.com/tpu"),
    "a class as a resource": asking("deviceclass.resource.kubernetes.io/gpu.nvidia.com"),
    "claim": {"spec": {"resourceClaims": [{"name": "gpu"}]}},
    "group": {"card": 0},
    "container": {"annotations": {"nvidia.com/container.c.gpu-memory.request": "24Gi"}},
    "hami": {"annotations": {"hami.io/vgpu-devices-allocated": "GPU-a,NVIDIA,1,0:;"}},
    "worker": {"labels": {"tensor-fusion.ai/component": "worker"}},
}


@pytest.mark.parametrize("sign", SIGNS)
def test_any_sign_of_a_gpu_keeps_a_node_from_being_empty(sign):
    use = use_of(snapshot(node("n"), pod("p", "n", **SIGNS[sign])), "n")
    assert use is GpuUse.IN_USE


def test_a_node_is_empty_without_a_workload_on_its_gpus():
    others = [pod("web", "n"), pod("agent", "n", gpus=1, owner="DaemonSet"), reservation("n")]
    network = pod("net", "n", **asking("nvidia.com/hostdev"))
    assert use_of(snapshot(node("n", 4), network, *others), "n") is GpuUse.EMPTY


def test_a_terminating_pod_keeps_its_node_in_use():
    leaving = pod("old", "n", 0.5, metadata={"deletionTimestamp": "2026-06-01T12:00:00Z"})
    assert use_of(snapshot(node("n", 4), leaving), "n") is GpuUse.IN_USE


def test_a_node_without_gpus_is_not_called_empty():
    assert use_of(snapshot(node("n", 0)), "n") is GpuUse.NO_GPUS


def test_a_node_that_cannot_be_read_or_found_is_unknown():
    broken = snapshot(node("n"), pod("p", "n", cpu="much"))
    assert use_of(broken, "n") is use_of(broken, "gone") is GpuUse.UNKNOWN
