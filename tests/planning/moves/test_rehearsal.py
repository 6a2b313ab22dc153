"""`drains` is what the next pass will start, and `later` is the rest."""

from datetime import timedelta

import pytest

from fleetpack.model.history import History
from fleetpack.model.rules import Limit
from fleetpack.model.selectors import LabelSelector
from fleetpack.planning.moves.planner import consolidate
from tests.support.objects import NOW, POOL_LABEL, node, pod, snapshot
from tests.support.owners import deployment, replica
from tests.support.scenes import (
    ALL_NODES,
    HOST,
    NO_REST,
    ZONE,
    away_from,
    drained,
    kept,
    moves,
    pair,
    plan,
    rules,
)


def sink(*free, name="sink"):
    """A node that is too full to drain, with this much room on its shared cards."""
    shares = [pod(f"{name}-{n}", name, round(1 - room, 2), card=n) for n, room in enumerate(free)]
    return [node(name, 6 + len(free)), pod(f"{name}-whole", name, gpus=6), *shares]


def sources(*shares, **options):
    scene = []
    for name, share in zip("abcdef", shares, strict=False):
        scene += [node(name), pod(f"web-{name}", name, share, **options)]
    return scene


def in_turn(result):
    made = sorted((move for drain in result.drains for move in drain.moves), key=lambda m: m.turn)
    return [move.pod.partition("/")[2] for move in made]


def test_a_node_whose_pod_would_leave_the_pool_is_kept_and_counts_in_no_total():
    lure = [node("lure", pool="b"), pod("other", "lure", 0.5, card=0)]
    result = plan(*pair(), *lure)
    assert (result.drains, result.later, result.gpus_freed) == ((), (), 0)
    assert (result.reason, kept(result).reason) == ("NoDrainableNode", "WouldLeavePool")
    assert "node selector" in kept(result).message
    assert all(usage.before == usage.after for usage in result.nodes)
    assert drained(plan(*pair(), *lure, steer=True)) == ["source"]


def test_the_option_that_a_refusal_names_lifts_it():
    scene = [node("a", 2), pod("x", "a", gpus=1), node("b", 4), pod("y", "b", gpus=3), node("idle")]
    (blocker,) = kept(plan(*scene, whole_gpu_nodes=True), "a").blockers
    assert (blocker.reason, blocker.pod) == ("WouldOpenNode", "team/x")
    assert blocker.remedy == 'fleetpack.dev/close-empty-nodes: "true"'
    assert drained(plan(*scene, whole_gpu_nodes=True, close_empty_nodes=True)) == ["a"]


def test_the_destination_of_a_refused_node_is_drained_in_its_place():
    scene = [node("a"), pod("roams", "a", 0.1), node("b"), node("0-lure", pool="b")]
    stays = pod("stays", "b", 0.2, spec={"nodeSelector": {POOL_LABEL: "a"}})
    result = plan(*scene, stays, pod("other", "0-lure", 0.5))
    assert (moves(result), kept(result, "a").reason) == ({"stays": "a"}, "WouldLeavePool")


def test_a_cooldown_that_the_pass_starts_leaves_the_other_replicas_to_later():
    scene = [*sink(0.9), *sources(0.1, 0.1, 0.1, workload="web")]
    scene += [node("d"), pod("api", "d", 0.2)]
    result = plan(*scene, max_nodes=ALL_NODES, steer=True)
    assert (drained(result), result.gpus_freed) == (["a", "d"], 4)
    assert all("team/ReplicaSet/web" in drain.waits_for for drain in result.later)
    assert [move.predicted for drain in result.later for move in drain.moves] == [None, None]
    assert len(plan(*scene, max_nodes=ALL_NODES, cooldown=NO_REST).drains) == 4


def test_a_step_that_would_take_a_later_pods_card_waits_for_that_pod():
    # KAI puts 0.3 on the fuller card, and the second 0.3 would then leave no card for 0.5.
    result = plan(*sink(0.5, 0.6), *sources(0.3, 0.3, 0.5), steer=True, strategy="optimal")
    assert (drained(result), result.gpus_freed) == (["c"], 3)


def test_steered_moves_cross_nodes_where_no_order_of_nodes_suits_the_cards():
    scene = [*sink(0.5, 0.6), *sink(0.5, 0.6, name="tank")]
    for name, near, far in (("a", "sink", "tank"), ("b", "tank", "sink")):
        for label, share, target in (("large", 0.5, near), ("s1", 0.3, far), ("s2", 0.3, far)):
            only_there = {"nodeSelector": {HOST: target}}
            scene.append(pod(f"{name}-{label}", name, share, spec=only_there))
        scene.append(node(name, 2))
    result = plan(*scene, steer=True, strategy="optimal", max_nodes=ALL_NODES)
    order = in_turn(result)
    assert sorted(drained(result)) == ["a", "b"]
    assert sorted(order[:2]) == ["a-large", "b-large"]


def test_a_landing_on_a_node_that_goes_later_is_avoided_or_told():
    # KAI prefers a shared card to the sink's free one, so either pod goes to the other's node.
    roomy = [node("sink", 8), pod("whole", "sink", gpus=7), *sources(0.1, 0.2)]
    pinned = pod("web-b", "b", 0.2, spec={"nodeSelector": {HOST: "sink"}})
    assert drained(plan(*roomy[:-1], pinned)) == ["b"]
    result = plan(*roomy)
    assert result.drains[0].moves[0].predicted == result.later[0].node
    assert any("move again: team/web-a on b" in warning for warning in result.warnings)
    assert not any("move again" in warning for warning in plan(*roomy, steer=True).warnings)


def test_max_evictions_skips_a_large_drain_but_not_a_step_that_another_depends_on():
    scene = [node("second", labels={ZONE: "b"}), pod("extra", "second", 0.05)]
    scene += [node("first", labels={ZONE: "a"})]
    for name, place in (("first", "b"), ("second", "c")):
        spec = away_from("web", ZONE) | {"nodeSelector": {HOST: f"for-{name}"}}
        scene += [pod(f"web-{name}", name, 0.1, workload="web", spec=spec)]
        scene += [node(f"for-{name}", labels={ZONE: place}), pod(name, f"for-{name}", 0.8)]
    (result,) = consolidate([rules(max_nodes=ALL_NODES)], snapshot(*scene), max_evictions=1)
    assert (result.reason, result.drains) == ("EvictionLimit", ())
    assert [drain.node for drain in result.later] == ["second", "first"]


def test_a_policy_that_may_only_report_takes_no_room_from_one_that_acts():
    scene = [node("shared", labels={"l": "y", "r": "y"}), pod("resident", "shared", 0.8)]
    for side, share in (("l", 0.1), ("r", 0.15)):
        there = {"nodeSelector": {HOST: "shared"}}
        scene += [node(side, labels={side: "y"}), pod(f"on-{side}", side, share, spec=there)]
    pools = [rules(side, selector=LabelSelector({side: "y"})) for side in "lr"]
    assert [drained(plan) for plan in consolidate(pools, snapshot(*scene))] == [["l"], []]
    plans = consolidate(pools, snapshot(*scene), barred={"pool-l"})
    assert [drained(plan) for plan in plans] == [[], ["r"]]


def test_without_the_permission_to_steer_the_plan_predicts_and_says_so():
    allowed = plan(*pair(), steer=True)
    denied = plan(*pair(), steer=True, state={"history": History(denied=("steer",))})
    assert [result.drains[0].moves[0].steered for result in (allowed, denied)] == [True, False]
    assert any("install --allow steer" in warning for warning in denied.warnings)


@pytest.mark.parametrize(
    ("options", "workload", "seconds"),
    [
        ({}, None, 4 * 101 + 3 * 60),
        ({"max_nodes": ALL_NODES}, None, 4 * 101),
        ({"max_nodes": ALL_NODES, "parallel": 2}, None, 2 * 101),
        ({"max_nodes": ALL_NODES, "parallel": 4}, "web", 4 * 100 + 3 * 600),
        ({"max_nodes": ALL_NODES, "parallel": 4, "cooldown": NO_REST}, "web", 4 * 100),
        (
            {
                "max_nodes": ALL_NODES,
                "parallel": 4,
                "cooldown": NO_REST,
                "max_unavailable": Limit(2),
            },
            "web",
            2 * 100,
        ),
    ],
)
def test_the_plan_estimates_its_time_from_how_long_the_pods_took_to_start(
    options, workload, seconds
):
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": NOW.isoformat()}
    status = {"startTime": (NOW - timedelta(seconds=100)).isoformat(), "conditions": [ready]}
    scene = [*sink(0.9), *sources(0.1, 0.1, 0.1, 0.1, workload=workload, status=status)]
    assert plan(*scene, **options).estimated_seconds == seconds


def test_without_start_up_times_the_plan_estimates_no_time():
    assert plan(*pair()).estimated_seconds is None


@pytest.mark.parametrize(("downtime", "methods"), [("allow", ["evict"]), ("never", [])])
def test_a_pod_that_cannot_run_beside_itself_is_evicted_only_if_it_may_go_down(downtime, methods):
    def planned(target_zone):
        apart = away_from("web", ZONE)
        scene = [node("source", labels={ZONE: "x"}), node("target", labels={ZONE: target_zone})]
        scene += [replica("a", "source", spec=apart), deployment(template={"spec": apart})]
        result = plan(*scene, pod("r", "target", 0.8), surge="needed", downtime=downtime)
        return [move.method for drain in result.drains for move in drain.moves]

    assert planned("y") == ["surge"]
    assert planned("x") == methods
