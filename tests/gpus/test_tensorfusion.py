import pytest

from tests.gpus.scenes import FUSION, flat, fusion_node, occupancy, plan, protected, worker
from tests.support.objects import gpu_node, merged, node, pod
from tests.support.scenes import drained, kept


def scene(mover, *available, **target):
    """The target's first card has a worker of 40 TFLOPS and 10 GiB."""
    return flat(
        [
            fusion_node("source", (65, 16), (65, 16)),
            protected(fusion_node("target", *available or [(25, 6)], **target)),
            worker("resident", "target", 40, 10),
            mover,
        ]
    )


@pytest.mark.parametrize(
    ("mover", "fits"),
    [
        (worker("mover", "source", 25, 6), True),
        (worker("mover", "source", "25001m", 1), False),
        (worker("mover", "source", 10, 8), False),
        (worker("mover", "source", 0, 4, compute_percent_request=39), True),
        (worker("mover", "source", 0, 4, compute_percent_request=40), False),
        (worker("mover", "source", 1, 1, gpu_model="Tesla T4"), True),
        (worker("mover", "source", 1, 1, gpu_model="NVIDIA L4"), False),
        (worker("mover", "source", 1, 1, isolation="hard"), False),
        (worker("mover", "source", 1, 1, isolation="shared"), False),
    ],
)
def test_a_worker_needs_tflops_and_vram_on_one_card_that_suits_it(mover, fits):
    assert drained(plan(*scene(mover))) == ["source"] * fits


def test_a_worker_that_wants_a_whole_card_takes_an_idle_one():
    result = plan(*scene(worker("mover", "source", 1, 1, isolation="shared"), (25, 6), (65, 16)))
    assert (result.drains[0].moves[0].cards, result.gpus_freed) == ((1,), 2)


def test_the_object_or_the_pods_count_whichever_leave_less():
    mover = worker("mover", "source", 20, 6)
    assert not plan(*scene(mover, (19, 6))).drains
    assert not plan(*scene(worker("mover", "source", 26, 6), (65, 16))).drains


@pytest.mark.parametrize(
    "status", [{"phase": "Pending"}, {"usedBy": "nvidia-device-plugin"}, {"isolationMode": "hard"}]
)
def test_a_card_that_tensorfusion_would_not_use_is_no_room(status):
    assert not plan(*scene(worker("mover", "source", 1, 1), **status)).drains


def test_a_worker_stays_within_its_gpu_pool():
    documents = scene(worker("mover", "source", 1, 1))
    for document in documents:
        if document["metadata"]["name"] == "gpu-target-0":
            document["metadata"]["labels"][FUSION + "gpupool"] = "other"
    assert not plan(*documents).drains


@pytest.mark.parametrize("name", ["source", "target"])
def test_a_node_that_its_defragmenter_is_emptying_is_left_alone(name):
    label = {"metadata": {"labels": {FUSION + "defrag-source": "true"}}}
    documents = scene(worker("mover", "source", 1, 1))
    marked = [merged(d, label) if d["metadata"]["name"] == name else d for d in documents]
    result = plan(*marked)
    assert (result.drains, kept(result, name).reason) == ((), "Leaving")


@pytest.mark.parametrize(
    "mover",
    [
        worker("mover", "source", 1, 1, gpu_indices="1"),
        worker("mover", "source", 1, 1, isolation="partitioned"),
        worker("mover", "source", 1, 1, labels={FUSION + "do-not-disrupt": "true"}),
        [
            worker("mover", "source", 1, 1),
            gpu_node("source", {"labels": {FUSION + "do-not-disrupt": "true"}}),
        ],
    ],
)
def test_a_worker_that_is_tied_or_protected_keeps_its_node(mover):
    assert kept(plan(*scene(mover))).reason in ("PinnedDevice", "OptedOut")


def test_cards_that_are_left_to_the_device_plugin_are_plain():
    found = occupancy(
        node("source", 1), fusion_node("source", (65, 16))[1], pod("p", "source", 0.5)
    )
    assert (found.way, found.modelled) == ("kai", True)


@pytest.mark.parametrize(
    ("odd", "status", "why"),
    [
        (pod("p", "source", gpus=1), {}, "asks for nvidia.com/gpu"),
        (worker("p", "source", 1, 1, card=5), {}, "names no GPU object"),
        (worker("p", "source", "fast", 1), {}, "tflops-request"),
        ([], {"available": None}, "lacks what is available"),
    ],
)
def test_what_is_unexplained_takes_the_node_out(odd, status, why):
    host, card = fusion_node("source", (65, 16))
    documents = [host, merged(card, {"status": status}), worker("w", "source", 1, 1), odd]
    assert why in occupancy(*documents).excluded({"tensorfusion"}).message


@pytest.mark.parametrize("text", ["[]", '{"a":' + "[" * 100_000], ids=["a list", "too deep"])
def test_capabilities_that_cannot_be_read_allow_every_mode(text):
    host, card = fusion_node("source", (65, 16))
    odd = {"metadata": {"annotations": {FUSION + "virtualization-capabilities": text}}}
    traits = occupancy(host, merged(card, odd)).layout.profile.traits
    assert {"isolation=soft", "isolation=hard"} <= traits
