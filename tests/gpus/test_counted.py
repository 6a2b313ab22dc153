import pytest

from fleetpack.gpus.mig import mig_profile
from tests.gpus.scenes import (
    GPU,
    amd,
    mig_mixed,
    mig_single,
    nvidia,
    occupancy,
    offering,
    plan,
    protected,
    sliced,
    taking,
)
from tests.support.objects import merged, node, pod
from tests.support.scenes import drained, kept

GKE = "cloud.google.com/gke-"
SMALL, LARGE = "nvidia.com/mig-1g.5gb", "nvidia.com/mig-3g.20gb"


def gke(name, units, **labels):
    named = {GKE + key.replace("_", "-"): str(value) for key, value in labels.items()}
    return offering(name, {GPU: units}, named)


def pods(on, count, resource=GPU):
    return [taking(f"{on}-{resource[-4:]}{index}", on, {resource: 1}) for index in range(count)]


def gke_shared(name):
    sharing = {"gpu_sharing_strategy": "time-sharing", "max_shared_clients_per_gpu": 4}
    return gke(name, 8, accelerator="nvidia-l4", **sharing)


KINDS = {
    "time-slicing": (sliced, GPU, 20, 4, "time-slicing"),
    "renamed": (
        lambda n: sliced(n, resource=f"{GPU}.shared"),
        f"{GPU}.shared",
        20,
        4,
        "time-slicing",
    ),
    "mps": (lambda n: sliced(n, strategy="mps"), GPU, 20, 4, "time-slicing"),
    "gke": (gke_shared, GPU, 8, 2, "time-slicing"),
    "gke mig": (
        lambda n: gke(n, 14, accelerator="nvidia-tesla-a100", gpu_partition_size="1g.5gb"),
        GPU,
        14,
        2,
        "mig",
    ),
    "mig single": (mig_single, GPU, 14, 2, "mig"),
    "mig mixed": (lambda n: mig_mixed(n, p3g_20gb=4), LARGE, 4, 2, "mig"),
    "amd": (amd, "amd.com/gpu", 8, 8, "amd"),
    "amd cpx": (lambda n: amd(n, 16, "cpx_nps4"), "amd.com/gpu", 16, 2, "amd"),
    "amd mixed": (lambda n: amd(n, 16, "", "amd.com/cpx_nps4"), "amd.com/cpx_nps4", 16, 2, "amd"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_slices_fill_a_node_exactly_and_savings_count_physical_cards(kind):
    make, resource, units, cards, _ = KINDS[kind]
    scene = [make("source"), protected(make("target")), pods("source", 2, resource)]
    result = plan(*scene, pods("target", units - 2, resource))
    assert (drained(result), result.gpus_freed, result.gpus) == (["source"], cards, 2 * cards)
    assert sum(move.gpu_milli for move in result.drains[0].moves) == pytest.approx(
        2000 * cards / units, abs=2
    )
    assert not plan(*scene, pods("target", units - 1, resource)).drains


@pytest.mark.parametrize("kind", KINDS)
def test_a_way_that_the_policy_does_not_list_stays_and_names_the_option(kind):
    make, resource, _, cards, way = KINDS[kind]
    scene = [
        make("source"),
        make("target"),
        pods("source", 1, resource),
        pods("target", 1, resource),
    ]
    result = plan(*scene, sharing=frozenset({"kai"}))
    assert (result.drains, result.gpus) == ((), 2 * cards)
    assert f"add {way} to fleetpack.dev/sharing" in kept(result).message
    assert plan(*scene, sharing=frozenset({way})).drains


def test_an_unlisted_node_takes_no_pod_without_a_gpu_either():
    scene = [node("source"), node("target", cpu="1"), sliced("other"), pods("other", 19)]
    scene += [pod("share", "source", 0.1), pod("web", "source", cpu="2"), pod("r", "target", 0.8)]
    assert not plan(*scene, sharing=frozenset({"kai"})).drains
    assert plan(*scene).drains


@pytest.mark.parametrize(
    "other",
    [
        sliced("target", replicas=10),
        sliced("target", strategy="mps"),
        sliced("target", product="NVIDIA-A2"),
        mig_single("target"),
        node("target", 4),
    ],
)
def test_a_pod_moves_only_to_an_equal_slice(other):
    result = plan(sliced("source"), protected(other), pods("source", 1), pods("target", 1))
    assert "another kind of card or slice" in kept(result).message


def test_equal_slices_may_be_on_a_node_with_more_cards():
    scene = [sliced("source", 1), protected(sliced("target", 2)), pods("source", 3)]
    assert plan(*scene, pods("target", 7)).drains
    assert not plan(*scene, pods("target", 8)).drains


def test_free_instances_of_another_profile_are_no_room():
    scene = [mig_mixed(name, 1, p1g_5gb=4, p3g_20gb=1) for name in ("source", "target")]
    scene = [scene[0], protected(scene[1]), pods("source", 1, LARGE)]
    assert plan(*scene, pods("target", 4, SMALL)).drains
    assert f"too little {LARGE}" in kept(plan(*scene, pods("target", 1, LARGE))).message


def test_a_container_with_two_slices_stays_under_one_configuration_of_the_plugin():
    other = {"metadata": {"labels": {"nvidia.com/device-plugin.config": "strict"}}}
    scene = [sliced("source"), pods("target", 1)]
    strict = protected(merged(sliced("target"), other))
    assert plan(*scene, protected(sliced("target")), taking("p", "source", {GPU: 2})).drains
    assert plan(*scene, strict, taking("p", "source", {GPU: 1}, {GPU: 1})).drains
    assert not plan(*scene, strict, taking("p", "source", {GPU: 2})).drains


def test_time_sliced_mig_needs_both_ways_listed():
    def shared(name):
        return merged(mig_single(name, 28), {"metadata": {"labels": nvidia(gpu_replicas=2)}})

    scene = [shared("source"), shared("target"), pods("source", 1), pods("target", 2)]
    assert "add time-slicing" in kept(plan(*scene, sharing=frozenset({"mig"}))).message
    assert plan(*scene).gpus_freed == 2


def test_a_pending_pod_holds_its_slice():
    scene = [
        sliced("source", 1),
        protected(sliced("target", 1)),
        pods("source", 1),
        pods("target", 4),
    ]
    assert plan(*scene).drains
    assert not plan(*scene, taking("waiting", "", {GPU: 1})).drains


@pytest.mark.parametrize(
    ("model", "counts"),
    [
        ("A100-SXM4-40GB", {"1g.5gb": 7, "1g.10gb": 4, "2g.10gb": 3, "3g.20gb": 2, "4g.20gb": 1}),
        ("NVIDIA-H100-80GB-HBM3", {"1g.10gb": 7, "1g.20gb": 4, "7g.80gb": 1, "1c.3g.40gb": 6}),
        ("NVIDIA-H100-NVL", {"1g.12gb": 7, "1g.24gb": 4, "3g.47gb": 2}),
        ("NVIDIA-GB200", {"1g.23gb": 7, "1g.47gb": 4, "2g.47gb": 3, "3g.93gb": 2}),
        ("NVIDIA-A30", {"1g.6gb": 4, "2g.12gb": 2, "4g.24gb": 1}),
        ("nvidia-rtx-pro-6000", {"1g.24gb": 4, "2g.48gb": 2, "4g.96gb": 1}),
    ],
)
def test_instances_on_one_card(model, counts):
    assert {name: mig_profile(name).per_card(model) for name in counts} == counts


@pytest.mark.parametrize(
    ("odd_node", "odd_pod", "named"),
    [
        (node("source", 40, labels=nvidia(gpu_count=4)), pods("source", 1), "no label says how"),
        (mig_single("source", profile="INVALID"), pods("source", 1), "INVALID"),
        (
            merged(
                mig_single("source"),
                {"metadata": {"labels": {"nvidia.com/mig.config.state": "pending"}}},
            ),
            [],
            "pending",
        ),
        (sliced("source"), pod("p", "source", 0.5), "KAI's shares"),
        (sliced("source"), taking("p", "source", {GPU: 1, f"{GPU}mem": 9}), "gpumem"),
        (sliced("source", 1, 2), pods("source", 3), "more nvidia.com/gpu than"),
        (amd("source", partition="zpx_nps1"), [], "zpx"),
    ],
)
def test_what_the_labels_do_not_explain_takes_the_node_out(odd_node, odd_pod, named):
    assert named in occupancy(odd_node, odd_pod).unmodelled.message
