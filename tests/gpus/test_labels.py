import pytest

from tests.gpus.scenes import GPU, nvidia, occupancy, offering, plan, protected, sliced, taking
from tests.support.kinds import evaluate, reasons
from tests.support.objects import gpu_node

GKE = "cloud.google.com/gke-accelerator"


def aws(name, memory, count, domain="karpenter.k8s.aws"):
    facts = {"name": name, "memory": memory, "count": count}
    return {f"{domain}/instance-gpu-{key}": str(value) for key, value in facts.items()}


def moves_between(source, target, units=4, **options):
    return plan(
        offering("source", {GPU: units}, source),
        protected(offering("target", {GPU: units}, target)),
        [taking(name, name, {GPU: 1}) for name in ("source", "target")],
        whole_gpu_nodes=True,
        **options,
    ).drains


@pytest.mark.parametrize(
    ("labels", "units", "found"),
    [
        (aws("l40s", 45776, 4), 4, ("kai", 4, "l40s", 45776)),
        (aws("l40s", 45776, 1), 4, ("time-slicing", 1, "l40s", 45700)),
        (aws("l4", 22888, 4, "eks.amazonaws.com"), 40, ("time-slicing", 4, "l4", 22800)),
        (aws("l4", 91553, 4), 4, ("kai", 4, "l4", 22888)),
        (aws("a100", 81920, 8), 8, ("kai", 8, "a100-80gb", 81920)),
        (aws("a100", 40960, 8), 8, ("kai", 8, "a100-40gb", 40960)),
        ({"k8s.amazonaws.com/accelerator": "nvidia-a10g"}, 1, ("kai", 1, "nvidia-a10g", 24576)),
        ({GKE: "nvidia-h200-141gb"}, 8, ("kai", 8, "nvidia-h200-141gb", 144384)),
        ({GKE: "nvidia-l4", f"{GKE}-count": "2"}, 6, ("time-slicing", 2, "nvidia-l4", 24500)),
        (
            aws("t4", 16384, 1) | nvidia(gpu_product="Tesla-T4", gpu_memory=15360),
            1,
            ("kai", 1, "Tesla-T4", 15300),
        ),
    ],
)
def test_a_clouds_labels_count_and_name_the_cards(labels, units, found):
    node = occupancy(offering("source", {GPU: units}, labels))
    assert (node.way, node.gpus, node.model, node.layout.profile.largest) == found


@pytest.mark.parametrize(
    ("source", "target", "moves"),
    [
        (aws("l40s", 45776, 4), aws("t4", 16384, 4), False),
        (aws("t4", 16384, 4), aws("l40s", 45776, 4), True),
        (aws("a100", 81920, 4), aws("a100", 40960, 4), False),
        (aws("l4", 22888, 4), aws("l4", 11444, 4), False),
        (aws("t4", 16384, 4), nvidia(gpu_product="Tesla-T4", gpu_memory=15360), True),
        ({GKE: "nvidia-h100-80gb"}, {GKE: "nvidia-tesla-a100"}, False),
    ],
)
def test_no_pod_goes_to_a_smaller_card_by_a_clouds_labels(source, target, moves):
    assert bool(moves_between(source, target)) == moves


def test_slices_that_only_a_clouds_count_shows_move_between_equal_nodes():
    one, two = aws("l4", 22888, 1), aws("l4", 22888, 2)
    assert moves_between(one, one)
    assert not moves_between(two, one)
    assert not moves_between(one, one, sharing=frozenset({"kai"}))


@pytest.mark.parametrize(
    ("labels", "vram", "tflops"),
    [
        ({GKE: "nvidia-h100-80gb"}, "80Gi", "989"),
        ({GKE: "nvidia-a100-80gb"}, "80Gi", "312"),
        ({GKE: "nvidia-tesla-v100"}, "16Gi", "125"),
        (aws("h100", 81920, 1), "80Gi", "989"),
        (aws("l40s", 45776, 1), "45776Mi", "362"),
    ],
)
def test_a_gpunode_knows_a_clouds_names(labels, vram, tflops):
    status = evaluate(gpu_node("n"), offering("n", {GPU: 1}, labels)).status
    assert (status["totalVRAM"], status["totalTFlops"]) == (vram, tflops)


def test_a_slice_for_each_mebibyte_is_still_one_card():
    nodes = [sliced("source", 1, 23034), protected(sliced("target", 1, 23034))]
    resident = taking("resident", "target", {GPU: 15000})
    result = plan(*nodes, resident, taking("mover", "source", {GPU: 8034}))
    assert (result.gpus, result.gpus_freed) == (2, 1)
    assert not plan(*nodes, resident, taking("mover", "source", {GPU: 8035})).drains


@pytest.mark.parametrize(("denial", "gpus"), [({}, 1), ({f"{GPU}.sharing-strategy": "none"}, 3)])
def test_more_gpus_than_the_label_counts_are_not_taken_for_known(denial, gpus):
    node = offering("n", {GPU: 3}, nvidia(gpu_count=1, gpu_product="Tesla-T4") | denial)
    assert occupancy(node, name="n").gpus == gpus
    assert reasons(evaluate(gpu_node("n"), node))["CapacityKnown"] == (False, "UnknownCards")
