import pytest

from tests.gpus.scenes import nvidia, occupancy, plan, protected
from tests.support.objects import node, pod
from tests.support.scenes import drained, kept, moves, pair

REQUEST = "nvidia.com/container.c.gpu-memory.request"
LIMIT = "nvidia.com/container.c.gpu-memory.limit"
MODES = ("kai.scheduler/gpu-compute-sharing-mode", "nvidia.com/container.c.gpu-compute.mode")
A100 = {"labels": nvidia(gpu_memory=81920)}


def test_a_containers_request_is_a_share_and_never_goes_to_a_node_without_gpus():
    mover = pod("mover", "source", card=0, annotations={REQUEST: "24Gi"})
    scene = [node("source", **A100), node("cpu", 0), pod("web", "cpu"), mover]
    result = plan(*scene)
    assert (result.drains, kept(result).reason) == ((), "NoRoom")
    target = [protected(node("target", **A100)), pod("resident", "target", 0.69)]
    assert moves(plan(*scene, *target)) == {"mover": "target"}
    assert not plan(*scene, *target, pod("more", "target", 0.02)).drains


@pytest.mark.parametrize(
    ("annotations", "share", "memory"),
    [
        ({LIMIT: "1Gi"}, 0, 1024),
        ({REQUEST: "1500M", LIMIT: "4Gi"}, 0, 1431),
        ({REQUEST: "40Gi", "gpu-fraction": "0.5"}, 5 * 10**8, 0),
    ],
)
def test_the_forms_of_a_request(annotations, share, memory):
    found = occupancy(node("source", **A100), pod("p", "source", annotations=annotations))
    demand = found.pod_infos[0].footprint.gpu
    assert (demand.share, demand.memory, found.modelled) == (share, memory, True)


def test_pods_of_one_template_with_different_requests_are_not_confused():
    sizes = ("1Gi", "2Gi")
    pods = [pod(size, "source", annotations={REQUEST: size}) for size in sizes]
    pod_infos = occupancy(node("source", **A100), pods).pod_infos
    assert [info.footprint.gpu.memory for info in pod_infos] == [1024, 2048]


@pytest.mark.parametrize(
    "odd",
    [
        {"card": 0},
        {"labels": {"runai-gpu-group/a": "a"}},
        {"annotations": {REQUEST: "lots"}},
        {"annotations": {REQUEST: "0"}},
        {"annotations": {REQUEST: "1Gi", REQUEST.replace(".c.", ".d."): "1Gi"}},
        {"annotations": {REQUEST: "1Gi", "nvidia.com/container.c.gpu-compute.portion": "0.5"}},
        {"fraction": 0.1, "annotations": {MODES[0]: "turbo"}},
        {"gpus": 1, "spec": {"schedulerName": "hami-scheduler"}},
        {"annotations": {"hami.io/dcu-devices-allocated": "x"}},
        {"annotations": {"volcano.sh/gpu-index": "0"}},
    ],
)
def test_a_sign_that_is_not_understood_takes_the_node_out(odd):
    for name in ("source", "target"):
        result = plan(*pair(source=A100, target=A100), pod("odd", name, **odd))
        assert not result.drains
        assert kept(result, name).reason in ("Unmodelled", "Unreadable")


@pytest.mark.parametrize("key", MODES)
@pytest.mark.parametrize("resident", ["time-slicing", "sm-sharing", None])
@pytest.mark.parametrize("mover", ["time-slicing", "sm-sharing", None])
def test_pods_of_different_compute_modes_never_share_a_card(key, resident, mover):
    def cards(gpus):
        shares = [
            pod(name, name, 0.3, card=0, annotations={key: mode} if mode else {})
            for name, mode in (("source", mover), ("target", resident))
        ]
        drains = plan(node("source"), protected(node("target", gpus)), shares).drains
        return drains[0].moves[0].cards if drains else None

    alike = (resident == "sm-sharing") == (mover == "sm-sharing")
    assert (cards(1), cards(2)) == (((0,), (0,)) if alike else (None, (1,)))


@pytest.mark.parametrize(("state", "fits"), [("True", True), ("False", False), (None, False)])
def test_enforced_shares_go_only_to_nodes_that_are_ready_for_them(state, fits):
    def ready(status):
        conditions = [{"type": "Ready", "status": "True"}]
        conditions += [{"type": "gpu-sharing.nvidia.com/Ready", "status": status}] * bool(status)
        return {"status": {"conditions": conditions}}

    assert bool(plan(*pair(source=ready("True"), target=ready(state))).drains) == fits


@pytest.mark.parametrize(("slots", "fits"), [("2", False), ("3", True)])
def test_a_share_needs_two_free_pod_slots_even_on_a_card_in_use(slots, fits):
    assert bool(plan(*pair(target={"status": {"allocatable": {"pods": slots}}})).drains) == fits


def cards(memory=None, product=None):
    labels = {"gpu_memory": memory, "gpu_product": product}
    return {"gpus": 2, "labels": nvidia(**{key: text for key, text in labels.items() if text})}


@pytest.mark.parametrize("mover", [{"fraction": 0.5}, {"gpus": 1}])
@pytest.mark.parametrize(
    ("source", "target", "goes"),
    [
        (cards(81559), cards(23034), False),
        (cards(23034), cards(81559), True),
        (cards(23034, "NVIDIA-L4"), cards(23028, "NVIDIA-A10G"), True),
        (cards(None, "NVIDIA-H100-80GB-HBM3"), cards(None, "NVIDIA-L4"), False),
        (cards(None, "NVIDIA-L4"), cards(None, "NVIDIA-H100-80GB-HBM3"), True),
        (cards(None, "NVIDIA-L4"), cards(23034, "NVIDIA-L4"), True),
        (cards(None, "Novel"), cards(None, "Novel"), True),
        (cards(None, "Novel"), cards(None, "Other"), False),
        (cards(81559), cards(), False),
    ],
)
def test_no_pod_goes_to_a_card_that_may_be_smaller(mover, source, target, goes):
    scene = [node("source", **source), protected(node("target", **target))]
    scene += [pod("mover", "source", **mover), pod("resident", "target", 0.9)]
    result = plan(*scene, whole_gpu_nodes=True)
    assert drained(result) == ["source"] * goes
    assert goes or "a smaller card" in kept(result).message


def test_a_pod_that_asks_in_mib_goes_wherever_that_fits():
    mover = {"fraction": None, "annotations": {"gpu-memory": "4000"}}
    assert plan(
        *pair(source=cards(81559), target=cards(23034), **mover), threshold_percent=30
    ).drains


@pytest.mark.parametrize(
    ("fraction", "request_", "moves"),
    [(0.1, "48Gi", False), (0.6, "8Gi", False), (0.5, "40Gi", True), (0.1, "39Gi", True)],
)
def test_of_a_fraction_and_a_containers_request_the_larger_counts(fraction, request_, moves):
    mover = pod("mover", "source", fraction, annotations={REQUEST: request_})
    target = [protected(node("target", **A100)), pod("resident", "target", 0.5)]
    assert bool(plan(node("source", **A100), mover, *target).drains) == moves
