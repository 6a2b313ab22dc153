import itertools
from dataclasses import replace
from decimal import Decimal

import pytest
from msgspec import structs

from fleetpack.model.consolidations import Drain, Move, NodeUsage
from fleetpack.model.rules import Limit
from fleetpack.model.selectors import LabelSelector
from fleetpack.planning.moves.compare import compare
from fleetpack.planning.moves.planner import consolidate
from tests.support.objects import node, pod, snapshot
from tests.support.scenes import (
    ALL_NODES,
    NO_REST,
    STRATEGIES,
    drained,
    kept,
    mounts,
    moves,
    pair,
    plan,
    rules,
    whole,
)


def ladder():
    """Three candidates whose pods all fit on `sink`."""
    scene = [node("sink", 2), node("idle"), pod("whole", "sink", gpus=1), pod("r", "sink", 0.4)]
    for name, share in (("a", 0.3), ("b", 0.1), ("c", 0.2)):
        scene += [node(name), pod(f"web-{name}", name, share, workload="web")]
    return scene


def test_a_consolidation_is_filled_in_whole():
    prices = {"source": Decimal("1.50")}
    (result,) = consolidate([rules()], whole(*pair(), node("idle", 2)), prices=prices)
    move = Move(
        "team/mover", "target", "uid-team-mover", "team/ReplicaSet/mover", 100, True, "source", (0,)
    )
    move = structs.replace(move, predicted="target")
    assert (result.policy, result.reason) == ("pool-a", "Consolidating")
    assert result.drains == (Drain("source", (move,), 1, "1.50"),)
    assert [(k.node, k.reason) for k in result.kept] == [
        ("idle", "Empty"),
        ("target", "AboveThreshold"),
    ]
    assert result.nodes == (
        NodeUsage("idle", "empty", (0, 0), (0, 0)),
        NodeUsage("source", "drain", (100,), (0,)),
        NodeUsage("target", "kept", (800,), (900,)),
    )
    assert (result.gpus, result.gpus_used_milli) == (4, 900)
    assert (result.gpus_freed, result.gpus_freed_bound) == (1, 1)
    assert (result.stranded_milli_before, result.stranded_milli_after) == (1100, 100)
    assert result.warnings == ()


@pytest.mark.parametrize(
    ("limit", "count"), [(Limit(1), 1), (Limit(21, True), 2), (Limit(10**30), 3)]
)
def test_a_pass_takes_the_first_steps_of_the_whole_plan_emptiest_first(limit, count):
    result = plan(*ladder(), max_nodes=limit, threshold_percent=50, cooldown=NO_REST, steer=True)
    assert [drain.node for drain in (*result.drains, *result.later)] == ["b", "c", "a"]
    assert (len(result.drains), result.gpus_freed) == (count, 3)
    assert not any(move.only_replica for drain in result.drains for move in drain.moves)


def test_each_pod_moves_once_to_its_final_place():
    scene = [node("a"), node("b"), node("sink", 4), pod("x", "a", 0.1), pod("y", "b", 0.2)]
    assert moves(plan(*scene, pod("r", "sink", gpus=3))) == {"x": "sink", "y": "sink"}


def test_a_candidate_that_takes_pods_says_from_where():
    result = plan(node("a"), node("b"), pod("x", "a", 0.1), pod("y", "b", 0.2))
    assert (kept(result, "b").reason, kept(result, "b").message) == (
        "Destination",
        "it takes pods from a",
    )


def test_an_evicted_ownerless_pod_is_a_warning_and_takes_no_room_afterwards():
    result = plan(*pair(owner=None), evict_ownerless=True)
    assert (moves(result), result.nodes[1].after) == ({"mover": None}, (800,))
    assert "will not return: team/mover" in result.warnings[0]


@pytest.mark.parametrize("shares", [(0.3, 0.5), (0.8, 0.9), (0.1, 0.15)])
def test_the_message_does_not_change_with_mere_usage(shares):
    assert len({plan(*pair(fraction=share)).message for share in shares}) == 1


@pytest.mark.parametrize(
    ("missing", "named"),
    [
        ("PodDisruptionBudget.policy", "PodDisruptionBudgets"),
        ("PersistentVolume", "PersistentVolumes"),
        ("PersistentVolumeClaim", "claims"),
        ("Pod", "Pods"),
        ("Node", "Nodes"),
    ],
)
def test_what_was_not_captured_is_not_passed_off_as_none(missing, named):
    taken = snapshot(*pair(spec=mounts("disk")))
    items = {key: found for key, found in taken.items.items() if key != missing}
    (result,) = consolidate([rules()], replace(taken, items=items))
    assert [named in warning for warning in result.warnings] == [True]


@pytest.mark.parametrize(("first", "second"), list(itertools.product(STRATEGIES, repeat=2)))
def test_overlapping_policies_never_drain_each_others_destinations(first, second):
    sides = {"left": ["l"], "middle": ["l", "r"], "right": ["r"]}
    scene = [node(name, labels=dict.fromkeys(labels, "y")) for name, labels in sides.items()]
    scene += [pod("x", "left", 0.1), pod("y", "middle", 0.3), pod("z", "right", 0.7)]
    pools = [
        rules(side, selector=LabelSelector({side: "y"}), strategy=strategy, max_nodes=ALL_NODES)
        for side, strategy in (("l", first), ("r", second))
    ]
    results = consolidate(pools, snapshot(*scene))
    sources = [name for result in results for name in drained(result)]
    targets = [name for result in results for name in moves(result).values()]
    assert sources
    assert len(set(sources)) == len(sources)
    assert not set(sources) & set(targets)
    assert [len(result.drains) + len(result.kept) for result in results] == [2, 2]


@pytest.mark.parametrize(("first", "second"), list(itertools.product(STRATEGIES, repeat=2)))
def test_overlapping_policies_never_promise_the_same_room(first, second):
    scene = [node("shared", labels={"l": "y", "r": "y"}), pod("resident", "shared", 0.8)]
    for side in "lr":
        scene += [node(side, labels={side: "y"}), pod(f"on-{side}", side, 0.15)]
    pools = [
        rules(side, selector=LabelSelector({side: "y"}), strategy=strategy, steer=True)
        for side, strategy in (("l", first), ("r", second))
    ]
    assert sum(len(result.drains) for result in consolidate(pools, snapshot(*scene))) == 1


def test_a_node_in_two_pools_is_drained_once():
    first, second = consolidate([rules(), rules(policy="twin")], snapshot(*pair()))
    assert (drained(first), drained(second)) == (["source"], [])
    assert (kept(second).reason, "pool-a" in kept(second).message) == ("OtherPolicy", True)


def test_compare_counts_the_drains_by_which_gpu_only_would_strand_pods():
    scene = [*pair(), node("hungry"), pod("big", "hungry", 0.05, cpu="32")]
    prices = dict.fromkeys(("source", "hungry"), Decimal("2.5"))
    (comparison,) = compare([rules()], snapshot(*scene), prices=prices)
    rows = [
        (s.strategy, s.nodes, s.gpus, s.evictions, s.stranding_drains) for s in comparison.scores
    ]
    assert rows == [("gpu-only", 2, 2, 2, 1), ("first-fit", 1, 1, 1, 0), ("optimal", 1, 1, 1, 0)]
    assert [score.cost_per_hour for score in comparison.scores] == ["5.0", "2.5", "2.5"]


def test_a_policy_that_may_not_evict_leaves_a_shared_node_to_one_that_may():
    pools = [rules(), rules(policy="twin")]
    first, second = consolidate(pools, snapshot(*pair()), barred={"pool-a"})
    assert (drained(first), drained(second)) == ([], ["source"])
