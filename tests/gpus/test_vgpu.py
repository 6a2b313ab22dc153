import pytest

from tests.gpus.scenes import GPU, occupancy, plan, protected, taking, vgpu_node, vgpu_pod
from tests.support.kinds import evaluate
from tests.support.objects import gpu_node, merged, pod
from tests.support.scenes import drained, kept

WAYS = pytest.mark.parametrize("way", ["hami", "hami-json", "volcano"])
HELD = "hami.io/vgpu-devices-allocated"
REGISTER = "hami.io/node-nvidia-register"


def onto(way, residents, mover, source=None, target=None, **options):
    """Each resident, and the mover, is the arguments of `vgpu_pod` after its node."""
    return plan(
        vgpu_node(way, "source", **{"cards": 4} | (source or {})),
        protected(vgpu_node(way, "target", **target or {})),
        [vgpu_pod(way, f"r{index}", "target", *each) for index, each in enumerate(residents)],
        vgpu_pod(way, "mover", "source", *mover, **options),
    )


def annotated(document, annotations):
    return merged(document, {"metadata": {"annotations": annotations}})


@WAYS
@pytest.mark.parametrize(
    ("residents", "mover", "fits"),
    [
        ([(8000, 60)], (8384, 40), True),
        ([(8000, 60)], (8385, 0), False),
        ([(8000, 60)], (4000, 41), False),
        ([(8000, 60), (8000, 40)], (300, 0), False),
        ([(8000, 60), (8000, 39)], (300, 0), True),
        ([(100, 0)], (100, 100), False),
        ([(100, 0)] * 9, (100, 0), True),
        ([(100, 0)] * 10, (100, 0), False),
    ],
)
def test_memory_cores_and_slots_must_all_fit_the_card(way, residents, mover, fits):
    assert bool(onto(way, residents, mover).drains) == fits


@WAYS
def test_memory_on_one_card_and_cores_on_another_are_no_room(way):
    residents = [(16000, 10, [0]), (1000, 90, [1])]
    assert not onto(way, residents, (2000, 20), target={"cards": 2}).drains
    result = onto(way, residents, (2000, 10), target={"cards": 2})
    assert (result.drains[0].moves[0].cards, result.gpus, result.gpus_freed) == ((1,), 6, 4)


@WAYS
def test_a_percentage_is_worked_out_on_the_destination_which_is_never_smaller(way):
    def move(resident, mib):
        target = {"mib": mib, "model": "NVIDIA-Other"}
        return onto(way, [(resident, 0)], (5406, 0, [0], 33), target=target).drains

    assert move(32768 - 10814, 32768)
    assert not move(32768 - 10812, 32768)
    assert not move(1, 8192)
    assert onto(way, [(1, 0)], (5406, 0), target={"mib": 8192, "model": "NVIDIA-Tesla P4"}).drains


@WAYS
def test_a_pod_on_two_cards_needs_two(way):
    assert not onto(way, [(100, 0)], (100, 0, [0, 1])).drains
    assert onto(way, [(100, 0)], (100, 0, [0, 1]), target={"cards": 2}).drains


@WAYS
def test_an_unhealthy_card_takes_no_pod(way):
    assert not onto(way, [(100, 0)], (100, 0), target={"healthy": False}).drains


@pytest.mark.parametrize(
    ("key", "value", "fits"),
    [
        ("use-gputype", "a10,t4", True),
        ("use-gputype", "V100", False),
        ("nouse-gputype", "tesla", False),
        ("nouse-gputype", "", True),
        ("vgpu-mode", "hami-core,mig", True),
        ("vgpu-mode", "mps", False),
    ],
)
def test_annotations_choose_the_type_and_mode(key, value, fits):
    result = onto("hami", [(100, 0)], (100, 0), annotations={f"nvidia.com/{key}": value})
    assert bool(result.drains) == fits


def test_a_mutex_pod_needs_an_unused_card():
    alone = {"annotations": {"hami.io/gpu-scheduler-policy": "mutex"}}
    assert not onto("hami", [(100, 0)], (100, 0), **alone).drains
    assert onto("hami", [(100, 0)], (100, 0), target={"cards": 2}, **alone).drains


@pytest.mark.parametrize(
    ("way", "key"), [("hami", "nvidia.com/use-gpuuuid"), ("volcano", "volcano.sh/vgpu-use-gpuuuid")]
)
def test_a_pod_that_names_its_card_keeps_its_node(way, key):
    stay = kept(onto(way, [(100, 0)], (100, 0), annotations={key: "GPU-source-0"}))
    assert (stay.reason, stay.blockers[0].pod) == ("PinnedDevice", "team/mover")


def test_a_cordoned_card_takes_no_pod():
    cordoned = annotated(vgpu_node("hami", "target"), {"hami.io/device-cordon": "GPU-target-0"})
    users = [vgpu_pod("hami", name, name, 100) for name in ("source", "target")]
    assert drained(plan(vgpu_node("hami", "source"), cordoned, users)) == ["target"]


@pytest.mark.parametrize("sharing", ["kai", "hami"])
def test_one_card_with_ten_slots_is_one_gpu_and_takes_nothing_when_full(sharing):
    whole = annotated(taking("full", "target", {GPU: 1}), {HELD: "GPU-target-0,NVIDIA,16384,100:;"})
    scene = [vgpu_node("hami", "source"), vgpu_node("hami", "target"), whole]
    mover = vgpu_pod("hami", "mover", "source", 100)
    result = plan(*scene, mover, sharing=frozenset({sharing}), whole_gpu_nodes=True)
    assert (result.drains, result.gpus) == ((), 2)


def test_app_containers_add_up_and_an_init_container_counts_only_if_larger():
    def used(held, inits):
        document = annotated(taking("p", "source", {GPU: 2}, {}, {GPU: 1}), {HELD: held})
        document["spec"]["initContainers"] = [{"name": "init"}] * inits
        cards = occupancy(vgpu_node("hami", "source", 2), document).layout.named
        return [(card.used_memory, card.used_compute, card.used_slots) for card in cards]

    apps = "GPU-source-0,NVIDIA,6000,30:GPU-source-1,NVIDIA,6000,30:;;GPU-source-0,NVIDIA,1000,0:;"
    assert used(apps, 0) == used(apps, 1) == [(7000, 30, 2), (6000, 30, 1)]
    assert used(f"GPU-source-0,NVIDIA,9000,10:;{apps}", 1) == [(9000, 30, 2), (6000, 30, 1)]


def test_what_a_pod_was_given_counts_where_it_exceeds_what_it_asks():
    scaled = annotated(vgpu_pod("hami", "p", "source", 9), {HELD: "GPU-source-0,NVIDIA,9000,5:;"})
    demand = occupancy(vgpu_node("hami", "source"), scaled).pod_infos[0].footprint.gpu
    assert (demand.memory, demand.compute) == (9000, 5)


def test_cards_of_different_sizes_on_one_node_keep_their_own_memory():
    text = "GPU-target-0,10,8000,100,NVIDIA-T4,0,true:GPU-target-1,10,24000,100,NVIDIA-L4,0,true:"
    target = protected(annotated(vgpu_node("hami", "target"), {REGISTER: text}))
    scene = [vgpu_node("hami", "source"), target, vgpu_pod("hami", "r", "target", 20000, 0, [1])]
    assert plan(*scene, vgpu_pod("hami", "mover", "source", 8000)).drains
    assert not plan(*scene, vgpu_pod("hami", "mover", "source", 8001)).drains


@WAYS
def test_a_pending_pod_holds_its_room(way):
    scene = [vgpu_node(way, "source"), protected(vgpu_node(way, "target"))]
    scene += [vgpu_pod(way, name, name, 6000) for name in ("source", "target")]
    assert plan(*scene, vgpu_pod(way, "waiting", "", 4384)).drains
    assert not plan(*scene, vgpu_pod(way, "waiting", "", 4385)).drains


@pytest.mark.parametrize(
    ("register", "odd", "named"),
    [
        ("GPU-a,10,16384", None, "3 fields"),
        ("GPU-a,10,lots,100,T4,0,true:", None, "lots"),
        ('[{"id": 7}]', None, REGISTER),
        ("[" * 100_000, None, REGISTER),
        ("", None, "no card"),
        ("GPU-a,10,16384,100,A100,0,true,0,mig:", None, "MIG"),
        (None, pod("p", "source", gpus=1), f"without {HELD}"),
        (None, pod("p", "source", 0.5), "KAI's shares"),
        (None, vgpu_pod("hami", "p", "source", 100, 0, [7]), "unlisted card"),
        (None, annotated(pod("p", "source"), {HELD: "GPU-source-0,NVIDIA:;"}), "short entry"),
    ],
    ids=range(10),
)
def test_what_cannot_be_read_takes_the_node_out(register, odd, named):
    changed = annotated(
        vgpu_node("hami", "source"), {} if register is None else {REGISTER: register}
    )
    assert named in occupancy(changed, [odd] if odd else []).excluded({"hami"}).message


@pytest.mark.parametrize("missing", ["memory", "cores", "number"])
def test_volcano_gives_no_pod_to_a_node_that_lacks_one_of_its_resources(missing):
    zero = {"status": {"allocatable": {f"volcano.sh/vgpu-{missing}": "0"}}}
    users = [vgpu_pod("volcano", name, name, 100) for name in ("source", "target")]
    target = protected(merged(vgpu_node("volcano", "target"), zero))
    assert not plan(vgpu_node("volcano", "source"), target, users).drains


def test_volcanos_memory_factor_is_worked_out_from_the_model():
    a100 = {"model": "NVIDIA-NVIDIA A100-SXM4-80GB", "mib": 8192}
    scene = [vgpu_node("volcano", "n", **a100), vgpu_pod("volcano", "p", "n", 2048)]
    status = evaluate(gpu_node("n"), *scene).status
    assert (status["totalVRAM"], status["availableVRAM"]) == ("80Gi", "60Gi")
    assert onto("volcano", [(6144, 0)], (2048, 0), a100, a100).drains
    assert not onto("volcano", [(6145, 0)], (2048, 0), a100, a100).drains
    assert not onto("volcano", [(1, 0)], (2048, 0), a100, a100 | {"mib": 81920}).drains


@pytest.mark.parametrize("way", ["hami", "volcano"])
def test_a_node_with_one_failed_card_takes_no_pod_on_the_others(way):
    target = vgpu_node(way, "target", 2)
    ((key, text),) = target["metadata"]["annotations"].items()
    failing = protected(annotated(target, {key: text.replace("true", "false", 1)}))
    users = [vgpu_pod(way, "mover", "source", 100), vgpu_pod(way, "r", "target", 100, 0, [1])]
    assert plan(vgpu_node(way, "source"), protected(target), users).drains
    assert not plan(vgpu_node(way, "source"), failing, users).drains
