"""`evacuate`, and the room that cordoned nodes get before consolidation."""

from datetime import timedelta
from decimal import Decimal

import pytest

from fleetpack.model.consolidations import next_impact, whole_impact
from fleetpack.model.history import History
from fleetpack.model.names import DRAINED_TAINT
from fleetpack.model.selectors import LabelSelector
from fleetpack.planning.moves.compare import compare
from fleetpack.planning.moves.planner import consolidate
from tests.support.objects import NOW, node, pod, snapshot
from tests.support.scenes import (
    ALL_NODES,
    HOST,
    ZONE,
    away_from,
    drained,
    every_strategy,
    kept,
    moves,
    pair,
    plan,
    rules,
    tainted,
)

OLD = LabelSelector({HOST: "old"})
CORDONED = {"spec": {"unschedulable": True}}


def full(name, gpus, **options):
    pods = [pod(f"{name}-{index}", name, gpus=1) for index in range(gpus)]
    return [node(name, gpus, **options), *pods]


@every_strategy
def test_a_full_node_is_emptied_onto_an_empty_one(strategy):
    result = plan(*full("old", 2), node("new", 2), evacuate=OLD, strategy=strategy)
    (drain,) = result.drains
    assert (drain.node, drain.goal, drain.partial) == ("old", "evacuate", False)
    assert moves(result) == {"old-0": "new", "old-1": "new"}
    assert (result.evacuating, result.message) == (("old",), "evacuating old")


def test_a_node_in_use_is_filled_before_an_empty_one_is_opened():
    scene = [*full("old", 1), node("small"), node("busy", 8), pod("resident", "busy", gpus=4)]
    assert moves(plan(*scene, evacuate=OLD)) == {"old-0": "busy"}


@every_strategy
def test_an_evacuation_gets_room_before_consolidation(strategy):
    scene = pair(source={"cpu": "1"}, target={"cpu": "64"}, fraction=0.2)
    scene += [node("old"), pod("leaver", "old", 0.15, cpu="31900m")]
    assert moves(plan(*scene, strategy=strategy, max_nodes=ALL_NODES)) != {}
    result = plan(*scene, strategy=strategy, max_nodes=ALL_NODES, evacuate=OLD)
    assert (result.drains[0].node, moves(result)["leaver"]) == ("old", "target")
    if strategy != "gpu-only":
        assert (drained(result), kept(result).reason) == (["old"], "NoRoom")


@every_strategy
def test_an_evacuated_node_is_no_destination_even_if_its_pods_stay(strategy):
    scene = pair()
    scene[-1] = pod("resident", "target", 0.8, annotations={"karpenter.sh/do-not-disrupt": "true"})
    result = plan(*scene, strategy=strategy, evacuate=LabelSelector({HOST: "target"}))
    assert (result.drains, result.later) == ((), ())


def test_what_stays_is_named_with_its_reason_and_the_rest_goes():
    scene = [node("old", 4), node("new", 1), pod("web", "old", gpus=1), pod("wide", "old", gpus=2)]
    result = plan(*scene, pod("train", "old", gpus=1, owner="Job"), evacuate=OLD)
    (drain,) = result.drains
    assert (drain.partial, drain.gpus, moves(result)) == (True, 0, {"web": "new"})
    entry = kept(result, "old")
    assert entry.reason == "EvacuationIncomplete"
    assert [(b.pod, b.reason) for b in entry.blockers] == [
        ("team/train", "RunningJob"),
        ("team/wide", "NoRoom"),
    ]
    assert "old keeps team/train (RunningJob)" in result.message
    assert "team/wide (NoRoom)" in result.message
    assert sum(next(usage for usage in result.nodes if usage.node == "old").after) == 3000


@every_strategy
def test_with_nothing_that_can_go_the_status_says_so(strategy):
    scene = [node("old"), node("new"), pod("train", "old", gpus=1, owner="Job")]
    result = plan(*scene, evacuate=OLD, strategy=strategy)
    assert (result.drains, result.reason) == ((), "EvacuationIncomplete")
    assert result.message == "old keeps team/train (RunningJob)"


def test_a_nodes_opt_out_keeps_all_its_pods():
    opted_out = {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}
    result = plan(*full("old", 1, **opted_out), node("new"), evacuate=OLD)
    assert (result.drains, result.message) == ((), "old keeps all its pods (OptedOut)")


def test_a_cooldown_holds_every_replica_and_only_them():
    scene = [node("old", 3), node("new", 3), pod("api", "old", gpus=1)]
    scene += [pod(f"web-{index}", "old", gpus=1, workload="web") for index in range(2)]
    history = History(moved={"team/ReplicaSet/web": NOW - timedelta(minutes=1)})
    result = plan(*scene, evacuate=OLD, state={"history": history})
    assert moves(result) == {"api": "new"}
    assert {b.pod for b in kept(result, "old").blockers} == {"team/web-0", "team/web-1"}


def test_a_node_that_we_hold_closed_is_still_a_source_and_then_done():
    closed = tainted(DRAINED_TAINT)
    assert drained(plan(*full("old", 1, **closed), node("new"), evacuate=OLD)) == ["old"]
    result = plan(node("old", **closed), node("new"), evacuate=OLD)
    assert (result.drains, kept(result, "old").reason) == ((), "Evacuated")


def test_nodes_that_fit_only_in_one_arrangement_all_go():
    """Best fit would put the 0.3 into the 0.5, and leave the 0.5 and the 0.4 with one card."""
    labels = {"type": "dear"}
    scene = [node("x"), pod("on-x", "x", 0.5), node("y"), pod("on-y", "y", 0.3)]
    for name, share in (("a", 0.3), ("b", 0.4), ("c", 0.5)):
        scene += [node(name, labels=labels), pod(name, name, share)]
    result = plan(*scene, evacuate=LabelSelector(labels), max_nodes=ALL_NODES, steer=True)
    assert moves(result) == {"a": "y", "b": "y", "c": "x"}


def test_another_policy_neither_drains_nor_fills_an_evacuated_node():
    pools = [rules(policy="other"), rules(evacuate=LabelSelector({HOST: "source"}))]
    other, own = consolidate(pools, snapshot(*pair()))
    assert (drained(other), kept(other).reason) == ([], "OtherPolicy")
    assert [drain.goal for drain in own.drains] == ["evacuate"]


@pytest.mark.parametrize("strategy", ["first-fit", "optimal"])
def test_the_room_that_a_cordoned_nodes_pods_need_is_not_emptied(strategy):
    scene = [*pair(), node("ailing", **CORDONED), pod("needy", "ailing", 0.8)]
    result = plan(*scene, strategy=strategy)
    assert (drained(result), kept(result).reason) == ([], "PendingPod")
    assert "team/needy" in kept(result).message
    assert drained(plan(*pair(), node("ailing", **CORDONED), strategy=strategy)) == ["source"]


def test_a_cordoned_candidate_goes_first_and_holds_no_room_besides():
    scene = [*pair(fraction=0.05), node("ailing", **CORDONED), pod("needy", "ailing", 0.1)]
    result = plan(*scene, max_nodes=ALL_NODES)
    assert drained(result) == ["ailing", "source"]
    assert set(moves(result).values()) == {"target"}


def test_a_cordoned_pod_still_counts_for_the_rules_of_others_where_it_is():
    zone = {"labels": {ZONE: "z"}}
    scene = pair(target=zone, spec=away_from("needy", ZONE))
    scene += [node("ailing", **zone, **CORDONED), pod("needy", "ailing", 0.95)]
    scene += [node("spare", labels={ZONE: "y"})]
    assert "anti-affinity" in kept(plan(*scene)).message


def test_a_selector_that_matches_no_node_is_warned_of():
    (warning,) = plan(*full("odl", 1), evacuate=OLD).warnings
    assert "evacuate matches no node" in warning
    assert plan(node("old"), evacuate=OLD).warnings == ()


def test_the_plan_says_that_opening_an_empty_node_offsets_its_saving():
    (warning,) = plan(*full("old", 2), node("new", 4), evacuate=OLD).warnings
    assert "takes 4 GPUs on empty nodes into use (new)" in warning
    busy = [node("new", 4), pod("resident", "new", gpus=1)]
    assert plan(*full("old", 2), *busy, evacuate=OLD).warnings == ()


@pytest.mark.parametrize(("gpus", "price", "freed", "saved"), [(4, 7, 4, 72), (16, 12, 0, 0)])
def test_an_opened_node_is_deducted_once_from_what_is_freed_and_saved(gpus, price, freed, saved):
    labels = {"type": "dear"}
    scene = [node("new", gpus)]
    for name in "ab":
        scene += [node(name, 4, labels=labels), pod(name, name, gpus=1)]
    prices = {"a": Decimal(5), "b": Decimal(5), "new": Decimal(price)}
    plans = consolidate([rules(evacuate=LabelSelector(labels))], snapshot(*scene), prices=prices)
    impact = whole_impact(plans)
    assert (plans[0].gpus_freed, impact.gpus, impact.savings_per_day) == (freed, freed, saved)
    assert (impact.nodes, impact.opened_nodes) == (2, 1)
    assert (next_impact(plans).nodes, next_impact(plans).gpus) == (1, 0)


def test_compare_counts_no_node_on_which_pods_stay():
    scene = [node("old", 2), pod("web", "old", gpus=1), pod("train", "old", gpus=1, owner="Job")]
    (comparison,) = compare([rules(evacuate=OLD)], snapshot(*scene, node("new")))
    assert {(score.nodes, score.evictions) for score in comparison.scores} == {(0, 1)}
