"""GPUNode under the ways of sharing that list their cards, or only count slices of them."""

import pytest

from fleetpack.gpus.models import BUILT_IN, model_key
from tests.gpus import scenes
from tests.gpus.scenes import GPU, flat, nvidia, taking
from tests.support.kinds import evaluate, reasons
from tests.support.objects import gpu_node, node, pod

A100 = node("n", 1, labels=nvidia(gpu_product="NVIDIA-A100-SXM4-80GB", gpu_memory=81920))
GKE = {
    "cloud.google.com/gke-accelerator": "nvidia-l4",
    "cloud.google.com/gke-gpu-sharing-strategy": "time-sharing",
    "cloud.google.com/gke-max-shared-clients-per-gpu": "4",
}


def status_of(*documents):
    return evaluate(gpu_node(), *flat(documents))


@pytest.mark.parametrize(
    ("documents", "cards", "available"),
    [
        *(
            ([scenes.vgpu_node(way, "n"), scenes.vgpu_pod(way, "p", "n", 4096, 40)], 1, "39/12Gi")
            for way in ("hami", "hami-json", "volcano")
        ),
        ([scenes.vgpu_node("hami", "n"), scenes.vgpu_pod("hami", "p", "n", 8192)], 1, "32500m/8Gi"),
        ([scenes.dra_node("n"), scenes.dra_pod("p", "n", [0, 2, 3])], 4, "362/48Gi"),
        ([scenes.dra_node("n", 2), scenes.claim("c", "n", [0], {})], 2, "362/48Gi"),
        ([scenes.amd("n", 2), taking("p", "n", {"amd.com/gpu": 1})], 2, "1307400m/192Gi"),
        ([scenes.amd("n", 8, "cpx_nps4"), taking("p", "n", {"amd.com/gpu": 4})], 1, "653700m/96Gi"),
        ([scenes.offering("n", {GPU: 8}, GKE), taking("p", "n", {GPU: 1})], 2, "211750m/42Gi"),
        (
            [
                A100,
                pod("p", "n", annotations={"nvidia.com/container.c.gpu-memory.request": "20Gi"}),
            ],
            1,
            "234/60Gi",
        ),
    ],
)
def test_physical_cards_are_counted_and_each_pod_is_charged(documents, cards, available):
    found = status_of(*documents)
    assert found.status["totalGPUs"] == cards
    assert f"{found.status['availableTFlops']}/{found.status['availableVRAM']}" == available
    assert "UsageKnown" not in reasons(found)
    assert reasons(found)["CapacityKnown"][0]


@pytest.mark.parametrize(
    "documents",
    [
        [A100, pod("p", "n", card=0)],
        [A100, pod("p", "n", spec={"resourceClaims": [{}]})],
        [A100, taking("p", "n", {"volcano.sh/gpu-memory": 1024})],
        [A100, pod("p", "n", labels={"tensor-fusion.ai/component": "worker"})],
        [scenes.vgpu_node("hami", "n"), pod("p", "n", gpus=1)],
        [node("n", 40, labels=nvidia(gpu_count=4, gpu_product="Tesla-T4")), pod("p", "n", gpus=1)],
        [scenes.dra_node("n", allowMultipleAllocations=True)],
    ],
)
def test_use_that_no_way_explains_is_never_shown_as_free(documents):
    found = status_of(*documents)
    assert reasons(found)["UsageKnown"] == (False, "UnexplainedUse")
    assert not [name for name in found.status if "available" in name.lower()]


def test_cards_that_cannot_be_read_are_not_counted_from_their_slots():
    broken = scenes.offering("n", {GPU: 10}, None, {"hami.io/node-nvidia-register": "GPU-a,10"})
    found = status_of(broken)
    assert (found.status["totalGPUs"], reasons(found)["CapacityKnown"]) == (
        0,
        (False, "UnknownCards"),
    )


def test_kubectls_columns_have_tflops_as_plain_numbers():
    l4 = node("n", 4, labels=nvidia(gpu_product="NVIDIA-L4"))
    status = status_of(l4, pod("p", "n", 0.5), pod("q", "n", gpus=1)).status
    assert status["availableTFlops"] == "302500m"
    assert status["tflops"] == {"total": "484", "available": "302.5"}


@pytest.mark.parametrize(
    "product",
    [
        *("NVIDIA-GB200", "NVIDIA-GB300", "NVIDIA-B300-SXM6-AC", "NVIDIA-GH200-480GB", "NVIDIA-A2"),
        *("NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition", "NVIDIA-RTX-6000-Ada-Generation"),
        *("NVIDIA-RTX-A6000", "NVIDIA-L20", "NVIDIA-A16", "AMD_Instinct_MI300X_OAM"),
        *("AMD_Instinct_MI325_OAM", "Instinct MI300A", "NVIDIA-NVIDIA A10"),
    ],
)
def test_the_table_knows_current_cards_as_their_labels_name_them(product):
    assert BUILT_IN[model_key(product)].milli_tflops
