"""The quotas that HAMi, Volcano and TensorFusion enforce by themselves."""

import pytest

from fleetpack.fleet.sharing_quotas import SharingQuotas
from tests.gpus.scenes import flat, fusion_node, plan, protected, vgpu_node, vgpu_pod, worker
from tests.support.objects import merged, snapshot
from tests.support.scenes import kept

TERMINATING = {"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}
BOTH, EVICTION, NEITHER = {"surge", "evict"}, {"evict"}, set()


def thing(api_version, kind, name, namespace=None, **content):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **content}


def allowed(*documents):
    """The ways in which the pod `mover` may be replaced."""
    taken = snapshot(*flat(documents))
    (mover,) = (pod for pod in taken.pods if pod.metadata.name == "mover")
    quotas = SharingQuotas(taken)
    return {way for way in BOTH if not quotas.refusal(mover, beside=way == "surge")}


def hami_quota(resource, most, namespace="team"):
    hard = {f"limits.nvidia.com/{resource}": str(most)}
    return thing(
        "v1", "ResourceQuota", "gpu", namespace, spec={"hard": hard}, status={"hard": hard}
    )


def vgpu_scene(way):
    """The mover has 8,000 MiB and 40 cores over two cards, and another pod has 5,000 and 10."""
    nodes = [vgpu_node(way, "source", 2), protected(vgpu_node(way, "target", 2))]
    mover = vgpu_pod(way, "mover", "source", 4000, 20, [0, 1])
    return flat([*nodes, mover, vgpu_pod(way, "other", "target", 5000, 10)])


@pytest.mark.parametrize(
    ("quota", "ways"),
    [
        (hami_quota("gpumem", "21k"), BOTH),
        (hami_quota("gpumem", 20999), EVICTION),
        (hami_quota("gpumem", 13000), EVICTION),
        (hami_quota("gpumem", 12999), NEITHER),
        (hami_quota("gpucores", 89), EVICTION),
        (hami_quota("gpucores", 49), NEITHER),
        (hami_quota("gpumem", 0, "elsewhere"), BOTH),
    ],
)
def test_hami_counts_every_card_of_the_namespace(quota, ways):
    assert allowed(vgpu_scene("hami"), quota) == ways


def test_hami_counts_terminating_pods_and_those_that_wait_for_its_quota():
    scene, quota = vgpu_scene("hami"), hami_quota("gpumem", 13000)
    leaving = merged(vgpu_pod("hami", "leaving", "target", 1), TERMINATING)
    waiting = vgpu_pod("hami", "waiting", "", 1000)
    refused = thing(
        "apps/v1", "Deployment", "d", "team", spec={"template": {"spec": waiting["spec"]}}
    )
    assert [allowed(scene, quota, each) for each in (leaving, waiting, refused)] == [NEITHER] * 3
    assert allowed(scene, quota, vgpu_pod("hami", "hopeless", "", 8001)) == EVICTION


def test_hamis_memory_factor_scales_the_quota_too():
    given = {"hami.io/vgpu-devices-allocated": "GPU-source-0,NVIDIA,4096,0:;"}
    mover = merged(vgpu_pod("hami", "mover", "source", 4), {"metadata": {"annotations": given}})
    scene = [vgpu_node("hami", "source"), mover]
    assert [allowed(scene, hami_quota("gpumem", gib)) for gib in (8, 7, 3)] == [
        BOTH,
        EVICTION,
        NEITHER,
    ]


def test_a_percentage_counts_on_the_largest_card_that_the_replacement_may_get():
    scene = [vgpu_node("hami", "source"), vgpu_pod("hami", "mover", "source", 8192, percent=50)]
    quota = hami_quota("gpumem", 16384)
    assert allowed(scene, quota) == BOTH
    assert allowed(scene, quota, vgpu_node("hami", "large", mib=49152)) == NEITHER


def test_a_pod_over_its_quota_keeps_its_node():
    stay = kept(plan(vgpu_scene("hami"), hami_quota("gpumem", 12999)))
    assert (stay.reason, "13000 of 12999" in stay.message) == ("ResourceQuota", True)


def queue(name="default", state="Open", parent="", **capability):
    capability = {key.replace("vgpu_", "volcano.sh/vgpu-"): n for key, n in capability.items()}
    spec = {"capability": capability, "parent": parent}
    return thing("scheduling.volcano.sh/v1beta1", "Queue", name, spec=spec, status={"state": state})


@pytest.mark.parametrize(
    ("queues", "ways"),
    [
        ([], BOTH),
        ([queue()], BOTH),
        ([queue(state="Closed")], NEITHER),
        ([queue("other")], NEITHER),
        ([queue(vgpu_memory=21000)], BOTH),
        ([queue(vgpu_memory="20999")], EVICTION),
        ([queue(vgpu_cores=49)], NEITHER),
        ([queue(parent="root"), queue("root", vgpu_number=4)], EVICTION),
    ],
)
def test_a_volcano_queue_must_be_open_and_have_room(queues, ways):
    assert allowed(vgpu_scene("volcano"), queues) == ways


def test_a_pods_volcano_queue_is_its_groups():
    grouped = {"metadata": {"annotations": {"scheduling.k8s.io/group-name": "g"}}}
    mover = merged(vgpu_pod("volcano", "mover", "source", 100), grouped)
    group = thing("scheduling.volcano.sh/v1beta1", "PodGroup", "g", "team", spec={"queue": "own"})
    assert allowed(mover, group, queue(), queue("own", "Closing")) == NEITHER


@pytest.mark.parametrize(
    ("spec", "ways"),
    [
        ({"total": {"maxWorkers": 3, "requests": {"tflops": "40", "vram": "16Gi"}}}, BOTH),
        ({"total": {"maxWorkers": 2}}, EVICTION),
        ({"total": {"requests": {"tflops": "39", "vram": "16Gi"}}}, EVICTION),
        ({"total": {"limits": {"tflops": "99", "vram": "11Gi"}}}, NEITHER),
        ({"single": {"maxRequests": {"tflops": "0", "vram": "4Gi"}}}, BOTH),
        ({"single": {"maxRequests": {"tflops": "9"}}}, NEITHER),
    ],
)
def test_tensorfusions_quota_bounds_workers_tflops_and_vram(spec, ways):
    workers = [worker("mover", "n", 10, 4), worker("other", "n", 20, 8)]
    quota = thing("tensor-fusion.ai/v1", "GPUResourceQuota", "q", "team", spec=spec)
    assert allowed(fusion_node("n", (35, 4)), workers, quota) == ways
