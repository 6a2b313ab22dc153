"""What HAMi does beyond fitting a pod to a card."""

import json
from datetime import timedelta

import pytest

from fleetpack.model.rules import HamiPlacement
from tests.gpus.scenes import GPU, occupancy, plan, protected, taking, vgpu_node, vgpu_pod
from tests.support.objects import NOW, merged, node, pod
from tests.support.scenes import drained, kept

HELD = "hami.io/vgpu-devices-allocated"
REGISTER = "hami.io/node-nvidia-register"
MEMORY = "nvidia.com/gpumem"


def annotated(document, annotations):
    return merged(document, {"metadata": {"annotations": annotations}})


def host(name, cards=1, numa=()):
    document = vgpu_node("hami-json", name, cards, 24000)
    listed = json.loads(document["metadata"]["annotations"][REGISTER])
    for card, group in zip(listed, numa, strict=False):
        card["numa"] = group
    return annotated(document, {REGISTER: json.dumps(listed)})


def user(name, on, mib, cards=(0,), **options):
    return vgpu_pod("hami", name, on, mib, 0, cards, **options)


def several(name, on, *containers, inits=()):
    """Each container is its MiB and its card. An init container without a GPU is None."""
    limits = [{GPU: 1, MEMORY: mib} for mib, _ in containers]
    document = taking(name, on, *limits, spec={"schedulerName": "hami-scheduler"})
    document["spec"]["initContainers"] = [
        {"name": "init", "resources": {"limits": {GPU: "1", MEMORY: str(each[0])} if each else {}}}
        for each in inits
    ]
    given = filter(None, (*inits, *containers))
    return annotated(document, {HELD: "".join(f"GPU-{on}-{c},NVIDIA,{n},0:;" for n, c in given)})


def scheduler(*flags, tag="v2.10.0"):
    command = ["scheduler", "--device-config-file=/device-config.yaml", *flags]
    container = {"name": "extender", "image": f"projecthami/hami:{tag}", "command": command}
    document = pod("hami-scheduler", "control", namespace="kube-system")
    document["spec"]["containers"] = [container]
    return [node("control", 0, pool="system"), document]


def landing(result):
    (move,) = (move for drain in result.drains for move in drain.moves)
    return move.predicted, move.cards


def three_nodes(*more, mover=None, **options):
    stay = [protected(host("fuller", 2)), protected(host("roomier", 2))]
    users = [user("a", "fuller", 9000), user("b", "roomier", 1000)]
    mover = mover or user("mover", "source", 2000)
    return plan(host("source"), *stay, users, mover, *more, **options)


@pytest.mark.parametrize(
    ("flags", "option", "expected"),
    [
        ([], None, ("fuller", (1,))),
        (["--node-scheduler-policy=spread"], None, ("roomier", (1,))),
        (
            ["--node-scheduler-policy", "spread", "--gpu-scheduler-policy=binpack"],
            None,
            ("roomier", (0,)),
        ),
        (["--node-scheduler-policy=spread"], HamiPlacement("binpack"), ("fuller", (1,))),
        (["--node-scheduler-policy=spread"], HamiPlacement(cards="binpack"), ("roomier", (0,))),
    ],
)
def test_placement_is_read_from_the_schedulers_flags_unless_overridden(flags, option, expected):
    result = three_nodes(scheduler(*flags), hami_placement=option)
    assert landing(result) == expected


def test_a_pods_own_policy_wins_over_the_option():
    mover = user("mover", "source", 2000, annotations={"hami.io/node-scheduler-policy": "binpack"})
    assert landing(three_nodes(mover=mover, hami_placement=HamiPlacement("spread")))[0] == "fuller"


def test_of_equal_cards_hami_takes_the_last():
    scene = [host("source"), protected(host("target", 4)), user("r", "target", 100, [3])]
    assert landing(plan(*scene, user("mover", "source", 100))) == ("target", (2,))


@pytest.mark.parametrize(
    ("age", "holder", "waits"),
    [
        (30, ",team,a", True),
        (30, "", True),
        (2, ",team,a", False),
        (301, ",team,a", False),
        (30, ",team,gone", False),
    ],
)
def test_no_pod_is_sent_to_a_node_whose_lock_is_stuck(age, holder, waits):
    lock = {"hami.io/mutex.lock": (NOW - timedelta(seconds=age)).isoformat() + holder}
    target = protected(annotated(host("target"), lock))
    result = plan(host("source"), target, user("a", "target", 9000), user("mover", "source", 100))
    assert (kept(result).reason if waits else drained(result)) == (
        "WouldWait" if waits else ["source"]
    )


def test_nodes_without_gpus_fill_the_sample_unless_the_pod_selects_the_pool():
    others = [node(f"cpu-{number}", 0, pool="cpu") for number in range(200)]
    guessed = three_nodes(others)
    assert any("node selector" in warning for warning in guessed.warnings)
    mover = merged(
        user("mover", "source", 2000), {"spec": {"nodeSelector": {"kubex.ai/gpu-pool": "a"}}}
    )
    assert not any("guess" in warning for warning in three_nodes(others, mover=mover).warnings)


@pytest.mark.parametrize("strategy", ["first-fit", "optimal"])
@pytest.mark.parametrize(("full", "cards"), [((0,), (2, 3)), ((3,), (0, 1)), ((1, 2), None)])
def test_a_numa_bound_pod_needs_enough_cards_in_one_group(strategy, full, cards):
    mover = user("mover", "source", 4000, [0, 1], annotations={"nvidia.com/numa-bind": "true"})
    nodes = [host("source", 4, (0, 0, 1, 1)), protected(host("target", 4, (0, 0, 1, 1)))]
    result = plan(*nodes, user("r", "target", 24000, full), mover, strategy=strategy)
    assert (landing(result)[1] if result.drains else None) == cards


@pytest.mark.parametrize("strategy", ["first-fit", "optimal"])
@pytest.mark.parametrize("held", [(0, 0), (0, 1)])
@pytest.mark.parametrize(
    ("free", "cards"), [((8000, 0), (0,)), ((5000, 5000), (0, 1)), ((7999, 2999), None)]
)
def test_a_pods_containers_may_share_a_card_or_not(strategy, held, free, cards):
    residents = [user(f"r{card}", "target", 24000 - mib, [card]) for card, mib in enumerate(free)]
    mover = several("mover", "source", (5000, held[0]), (3000, held[1]))
    result = plan(
        host("source", 2), protected(host("target", 2)), residents, mover, strategy=strategy
    )
    assert (landing(result)[1] if result.drains else None) == cards


@pytest.mark.parametrize(("tag", "used"), [("v2.10.0", 3000), ("latest", 3000), ("v2.9.0", 20000)])
def test_an_init_containers_part_is_freed_but_a_replacement_needs_it(tag, used):
    mover = several("mover", "source", (3000, 0), inits=[(20000, 0)])
    found = occupancy(host("source"), mover, scheduler(tag=tag))
    assert found.layout.named[0].used_memory == used
    assert found.pod_infos[0].footprint.gpu.memory == 20000


def beside_forgotten(mib, *more):
    """HAMi believes that 8,000 MiB of the card of `forgetful` are in use, though 22,000 are."""
    nodes = [host("source"), protected(host("forgetful")), protected(host("other"))]
    users = [several("llm", "forgetful", (14000, 0), inits=[None]), user("api", "forgetful", 8000)]
    return plan(*nodes, users, user("small", "other", 6000), user("mover", "source", mib), *more)


def test_no_pod_moves_while_hami_may_give_it_a_forgotten_pods_room():
    result = beside_forgotten(9000)
    assert (kept(result).reason, "init container" in kept(result).message) == ("WouldNotLand", True)
    assert any("team/llm" in warning for warning in result.warnings)
    assert landing(beside_forgotten(2000))[0] == "forgetful"
    assert landing(beside_forgotten(17000))[0] == "other"
    assert landing(beside_forgotten(9000, scheduler(tag="v2.9.0")))[0] == "other"


def test_a_replacement_that_hami_will_forget_is_not_given_away_to_the_next_pod():
    pods = [several(name, "source", (10000, card), inits=[None]) for card, name in enumerate("ab")]
    nodes = [host("source", 2), protected(host("x")), protected(host("y"))]
    result = plan(*nodes, pods, user("rx", "x", 9000), user("ry", "y", 8000))
    assert kept(result).reason == "WouldNotLand"
