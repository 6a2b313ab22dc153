"""One test for each statement that the vendor makes about its controller, but for its timer."""

import pytest

from fleetpack.model.selectors import LabelSelector, Requirement
from fleetpack.planning.moves.planner import consolidate
from tests.support import scenes
from tests.support.objects import POOL_LABEL, node, pod, snapshot
from tests.support.scenes import ALL_NODES, drained, kept, moves, pair, rules, static


def plan(*documents, **options):
    return scenes.plan(*documents, strategy="gpu-only", evict_ownerless=True, **options)


def test_counts_only_scheduled_unfinished_fraction_pods():
    ignored = [
        pod("done", "target", 0.2, status={"phase": "Succeeded"}),
        pod("failed", "source", 0.9, status={"phase": "Failed"}),
        pod("unscheduled", "", 0.2),
    ]
    assert moves(plan(*pair(), *ignored)) == {"mover": "target"}
    starting = pod("starting", "target", 0.2, status={"phase": "Pending"})
    assert not plan(*pair(), starting).drains


@pytest.mark.parametrize(
    ("operator", "values", "selected"),
    [
        ("In", ("a",), ["source", "target"]),
        ("In", ("ba*",), ["batch"]),
        ("NotIn", ("a",), ["bare", "batch"]),
        ("NotIn", ("*",), ["bare"]),
        ("Exists", (), ["batch", "source", "target"]),
        ("DoesNotExist", (), ["bare"]),
    ],
)
def test_the_selector_has_label_selector_semantics(operator, values, selected):
    selector = LabelSelector(match_expressions=(Requirement(POOL_LABEL, operator, values),))
    result = plan(*pair(), node("batch", pool="batch"), node("bare", pool=""), selector=selector)
    assert [usage.node for usage in result.nodes] == selected


def test_each_policy_is_its_own_pool():
    other = [node("b1", pool="b"), node("b2", pool="b"), pod("x", "b1", 0.2), pod("y", "b2", 0.3)]
    pools = [rules(pool, strategy="gpu-only") for pool in "ab"]
    first, second = consolidate(pools, snapshot(*pair(), *other))
    assert (moves(first), moves(second)) == ({"mover": "target"}, {"x": "b2"})


def test_only_selected_nodes_are_candidates():
    assert plan(*pair(source={"pool": "b"})).reason == "NoCandidate"


def test_only_selected_nodes_are_destinations():
    assert kept(plan(*pair(target={"pool": "b"}))).reason == "NoRoom"


def test_selected_nodes_are_taken_to_be_compatible():
    scene = pair(target={"labels": {"model": "t4"}}, spec={"nodeSelector": {"model": "h100"}})
    assert moves(plan(*scene)) == {"mover": "target"}


def test_capacity_is_the_allocatable_gpus():
    def scene(allocatable):
        target = {"gpus": 8, "status": {"allocatable": {"nvidia.com/gpu": allocatable}}}
        return plan(*pair(fraction=0.3, target=target))

    assert (drained(scene("1")), drained(scene("2"))) == ([], ["source"])


@pytest.mark.parametrize(("threshold", "reason"), [(10, "NoCandidate"), (11, "Consolidating")])
def test_candidates_are_strictly_below_the_threshold(threshold, reason):
    assert plan(*pair(), threshold_percent=threshold).reason == reason


def test_nodes_without_fraction_pods_are_ignored():
    result = plan(*pair(fraction=None, gpus=1, source={"gpus": 8}), whole_gpu_nodes=True)
    assert (result.reason, kept(result).reason) == ("NoCandidate", "NoFractionalPods")


def test_candidates_go_emptiest_first():
    nodes = [node("a"), node("b", 4), node("c"), node("sink", 8)]
    pods = [pod("on-a", "a", 0.3), pod("on-b", "b", 0.4), pod("on-c", "c", 0.2)]
    pods += [pod(f"resident-{index}", "sink", 0.8, card=index) for index in range(8)]
    pods[1]["spec"]["nodeSelector"] = pods[2]["spec"]["nodeSelector"] = {scenes.HOST: "sink"}
    assert drained(plan(*nodes, *pods, max_nodes=ALL_NODES))[:2] == ["b", "c"]


def test_every_fraction_pod_must_fit():
    assert plan(*pair(), pod("second", "source", 0.1)).drains
    assert not plan(*pair(), pod("second", "source", 0.11)).drains


def test_fractions_fit_in_any_arrangement_that_works():
    sources = [pod(f"p{index}", "source", size) for index, size in enumerate((0.3, 0.2, 0.2))]
    targets = [node("x"), node("y"), pod("on-x", "x", 0.6), pod("on-y", "y", 0.7)]
    sources[0]["spec"]["nodeSelector"] = {scenes.HOST: "x"}
    result = plan(node("source", 2), *sources, *targets)
    assert moves(result) == {"p0": "y", "p1": "x", "p2": "x"}


def test_empty_nodes_are_no_destination():
    result = plan(node("source"), node("empty"), pod("mover", "source", 0.1))
    assert (result.reason, kept(result, "empty").reason) == ("NoDrainableNode", "Empty")


def test_one_pass_drains_the_first_drainable_candidate():
    stuck = [node("emptiest", 16), pod("huge", "emptiest", 0.95)]
    others = [node("next"), pod("other", "next", 0.15)]
    result = plan(*stuck, *others, *pair(spec={"nodeSelector": {scenes.HOST: "target"}}))
    assert drained(result) == ["source"]
    assert kept(result, "emptiest").reason == "NoRoom"


def test_eviction_takes_ownerless_and_static_pods_too():
    result = plan(*pair(), pod("bare", "source", owner=None), static("mirror", "source"))
    assert moves(result) == {"mover": "target", "bare": None, "mirror": None}
    assert "will not return: team/bare" in result.warnings[0]


def test_the_drain_is_not_limited_to_fraction_pods():
    result = plan(*pair(), pod("web", "source"), pod("agent", "source", owner="DaemonSet"))
    assert moves(result) == {"mover": "target", "web": "target"}


def test_records_that_no_node_can_be_drained():
    result = plan(*pair(fraction=0.5))
    assert (result.reason, result.drains, result.gpus_freed_bound) == ("NoDrainableNode", (), None)


@pytest.mark.parametrize(
    "mover", [{"cpu": "32"}, {"memory": "128Gi"}, {"spec": scenes.away_from("resident")}]
)
def test_cpu_memory_and_affinity_are_not_modelled_but_the_plan_warns(mover):
    result = plan(*pair(**mover))
    assert moves(result) == {"mover": "target"}
    assert "would strand team/mover" in result.warnings[0]


def test_room_is_pooled_over_a_nodes_cards():
    halves = [pod(f"half-{card}", "target", 0.6, card=card) for card in (0, 1)]
    scene = [node("source", 4), node("target", 2), pod("mover", "source", 0.6), *halves]
    assert drained(plan(*scene)) == ["source"]


def test_a_selector_that_matches_nothing_evicts_nothing():
    result = plan(*pair(), pool="missing")
    assert (result.reason, result.drains, result.kept) == ("NoMatchingNodeSelector", (), ())


def test_a_job_a_local_volume_and_a_claim_keep_no_node():
    risky = {"volumes": [{"name": "x", "emptyDir": {}}], "resourceClaims": [{}]}
    assert drained(plan(*pair(owner="Job", spec=risky))) == ["source"]
