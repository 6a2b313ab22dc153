import pytest

from tests.support.objects import TERMINATING, node, pod
from tests.support.scenes import drained, kept, moves, pair, plan, reservation

DEVICES = "gpu-fraction-num-devices"


def sized(mib):
    return {"labels": {"nvidia.com/gpu.memory": str(mib)}}


def onto(*shares, gpus=None, labelled=True, **mover):
    """Plans one pod's move onto a protected node with these shares, one a card."""
    protected = {"annotations": {"fleetpack.dev/do-not-disrupt": "true"}}
    scene = [node("source", 8), node("target", gpus or len(shares), metadata=protected)]
    for card, share in enumerate(shares):
        scene.append(pod(f"r{card}", "target", share, card=card if labelled else None))
    return [*scene, pod("mover", "source", **mover)]


def test_free_room_on_different_cards_does_not_add_up():
    assert "too little room on the cards" in kept(plan(*onto(0.6, 0.6, fraction=0.6))).message
    assert plan(*onto(0.6, 0.6, fraction=0.4)).drains


def test_shares_add_up_exactly():
    def scene(last):
        sharers = [pod("a", "target", 0.33, card=0), pod("b", "target", 0.56, card=0)]
        return plan(node("source"), node("target"), *sharers, pod("mover", "source", last))

    assert scene("0.11").nodes[1].after == (1000,)
    assert not scene("0.1100000000001").drains


def test_a_whole_gpu_needs_a_card_of_its_own():
    assert not plan(
        *onto(0.1, 0.1, gpus=2), pod("big", "source", gpus=1), pod("x", "source", 0.1)
    ).drains
    result = plan(*onto(0.1, 0.1, gpus=3, fraction=0.1), pod("big", "source", gpus=1))
    assert sorted(result.nodes[1].after) == [100, 200, 1000]


def test_whole_gpu_pods_take_room_and_count_towards_the_threshold():
    whole = [pod(f"w{index}", "source", gpus=1) for index in range(3)]
    assert kept(plan(*pair(source={"gpus": 4}), *whole)).reason == "AboveThreshold"
    assert not plan(*onto(0.95, gpus=2, fraction=0.1), pod("big", "target", gpus=1)).drains


def test_whole_gpu_nodes_are_candidates_only_if_asked():
    scene = [node("source", 2), node("target", 4), pod("a", "source", gpus=1)]
    scene.append(pod("b", "target", gpus=3))
    assert "whole-gpu-nodes" in kept(plan(*scene)).message
    assert moves(plan(*scene, whole_gpu_nodes=True)) == {"a": "target"}


def test_a_multi_device_pod_needs_distinct_cards():
    mover = {"fraction": 0.3, "annotations": {DEVICES: "2"}}
    assert not plan(*onto(0.1, 0.8, **mover)).drains
    result = plan(*onto(0.1, 0.7, **mover))
    assert (result.nodes[1].after, result.drains[0].moves[0].gpu_milli) == ((400, 1000), 600)


def test_a_multi_device_pod_is_charged_to_the_cards_that_its_labels_name():
    labels = {f"runai-gpu-group/target-card-{card}": f"target-card-{card}" for card in (0, 2)}
    wide = pod("wide", "target", 0.2, labels=labels, annotations={DEVICES: "2"})
    assert plan(*onto(0.1, 0.7, 0.3, fraction=0.1), wide).nodes[1].before == (300, 700, 500)


def test_shares_without_a_label_are_packed_onto_the_cards_first():
    result = plan(*onto(0.5, 0.4, labelled=False, fraction=0.9))
    assert (result.nodes[1].before, drained(result)) == ((900, 0), ["source"])


def test_a_node_whose_unlabelled_shares_will_not_pack_takes_no_more():
    assert not plan(*onto(0.6, 0.6, 0.6, gpus=2, labelled=False, fraction=0.1)).drains


def test_a_reserved_card_without_sharers_takes_a_share_but_no_whole_gpu():
    scene = [*onto(0.9, gpus=2, fraction=0.1), reservation("target", 0), reservation("target", 1)]
    assert plan(*scene, pod("more", "source", 0.9)).drains
    assert not plan(*scene, pod("more", "source", gpus=1)).drains


@pytest.mark.parametrize(("slots", "fits"), [("2", False), ("3", True)])
def test_opening_a_card_for_sharing_takes_a_second_pod_slot(slots, fits):
    target = {"gpus": 2, "status": {"allocatable": {"pods": slots}}}
    assert bool(plan(*pair(fraction=0.5, target=target), threshold_percent=51).drains) == fits


@pytest.mark.parametrize(
    ("target", "fits"),
    [(sized(40000), True), (sized(39999), False), (sized(40000 * 2**20), True), ({}, False)],
)
def test_gpu_memory_is_a_share_of_the_destinations_cards(target, fits):
    mover = {"fraction": None, "annotations": {"gpu-memory": "8000"}}
    assert bool(plan(*pair(source=sized(16000), target=target, **mover)).drains) == fits


@pytest.mark.parametrize(("last", "fits"), [("8000", True), ("8001", False)])
def test_gpu_memory_fills_a_card_to_the_last_mib(last, fits):
    scene = [node("source", **sized(24000)), node("target", **sized(24000))]
    scene += [pod(name, "target", card=0, annotations={"gpu-memory": "8000"}) for name in "ab"]
    assert bool(plan(*scene, pod("c", "source", annotations={"gpu-memory": last})).drains) == fits


def test_a_terminating_pod_holds_its_room():
    going = pod("going", "target", 0.15, metadata=TERMINATING)
    assert not plan(*pair(), going).drains


@pytest.mark.parametrize("strategy", ["gpu-only", "first-fit"])
@pytest.mark.parametrize(
    "odd",
    [
        *({"fraction": text} for text in ("NaN", "inf", "", "0", "1", "-0.5", "500m", "0x1p-1")),
        {"fraction": 0.1, "gpus": 1},
        {"fraction": 0.1, "annotations": {DEVICES: "0"}},
        {"fraction": 0.1, "annotations": {"gpu-memory": "100"}},
        {"annotations": {"gpu-memory": "100"}},
        {"annotations": {"gpu-memory": "1Gi"}},
        {"annotations": {DEVICES: "2"}},
        {"memory": "4GB"},
        {"cpu": "1e30"},
        {"cpu": "-1"},
    ],
)
def test_an_unreadable_pod_takes_only_its_node_out(strategy, odd):
    sound = [node("x"), node("y"), pod("on-x", "x", 0.3), pod("on-y", "y", 0.7)]
    for name in ("source", "target"):
        result = plan(*pair(), pod("odd", name, **odd), strategy=strategy)
        assert (result.drains, kept(result, name).reason) == ((), "Unreadable")
        assert "team/odd" in kept(result, name).message
    assert drained(plan(*pair(), *sound, pod("odd", "source", **odd), strategy=strategy)) == ["x"]


@pytest.mark.parametrize(
    ("odd_node", "odd_pod", "named"),
    [
        ({}, {"spec": {"resourceClaims": [{"name": "gpu"}]}}, "DRA"),
        ({}, {"labels": {"tensor-fusion.ai/component": "worker"}}, "TensorFusion"),
        ({}, {"gpus": 10**9}, "more than its 1"),
        ({"labels": {"nvidia.com/mig.strategy": "single"}}, {}, "MIG"),
        ({"status": {"allocatable": {"nvidia.com/mig-1g.5gb": "7"}}}, {}, "MIG"),
        ({"labels": {"nvidia.com/gpu.sharing-strategy": "time-slicing"}}, {}, "time-sliced"),
        ({"labels": {"nvidia.com/gpu.replicas": "4"}}, {}, "time-sliced"),
        ({"gpus": 65}, {}, "more than 64"),
        ({"status": {"allocatable": {"cpu": "many"}}}, {}, "allocatable"),
    ],
)
def test_what_cannot_be_modelled_takes_its_node_out(odd_node, odd_pod, named):
    for name in ("source", "target"):
        result = plan(*pair(**{name: odd_node}), pod("odd", name, **odd_pod))
        assert not result.drains
        assert named in kept(result, name).message


@pytest.mark.parametrize("off", [{"mig.capable": "false"}, {"mig.config": "all-disabled"}])
def test_the_gpu_operators_default_labels_are_not_mig(off):
    given = {"mig.strategy": "single", "gpu.replicas": "1", "gpu.sharing-strategy": "none", **off}
    labels = {f"nvidia.com/{key}": value for key, value in given.items()}
    assert plan(*pair(source={"labels": labels}, target={"labels": labels})).drains
