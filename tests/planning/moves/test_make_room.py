"""`make-room`: the moves after which a waiting pod fits."""

from datetime import timedelta

import pytest

from fleetpack.gpus.counted import MEMORY_WARNING
from fleetpack.model.history import History
from fleetpack.model.journal import Arrival, Ending
from fleetpack.model.rules import Limit
from fleetpack.model.selectors import LabelSelector
from fleetpack.planning.moves.planner import consolidate
from tests.drains.scenes import journal, move
from tests.gpus.scenes import sliced
from tests.support.objects import NOW, node, pod, snapshot
from tests.support.scenes import (
    ALL_NODES,
    HOST,
    away_from,
    budget,
    every_strategy,
    kept,
    plan,
    rules,
)

ON = {"make_room": True, "max_nodes": ALL_NODES}


def waiting(name="job", *, waited=timedelta(minutes=5), message="", **options):
    since = (NOW - waited).isoformat()
    verdict = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    status = {"conditions": [{**verdict, "lastTransitionTime": since, "message": message}]}
    return pod(
        name, **{"gpus": 4, "status": status, "metadata": {"creationTimestamp": since}} | options
    )


def fleet(*used, **options):
    """Nodes of eight GPUs with so many one-GPU pods."""
    scene = [node(f"n{index}", 8) for index in range(len(used))]
    for index, pods in enumerate(used):
        scene += [pod(f"p{index}-{n}", f"n{index}", gpus=1, **options) for n in range(pods)]
    return scene


def rooms(result):
    return [(room.pod.partition("/")[2], room.node, len(room.moves)) for room in result.rooms]


@every_strategy
def test_two_moves_let_a_four_gpu_pod_start(strategy):
    result = plan(*fleet(7, 6, 7), waiting(), strategy=strategy, make_room=True)
    assert rooms(result) == [("job", "n1", 2)]
    assert sorted(move.predicted for move in result.rooms[0].moves) == ["n0", "n2"]
    assert (result.reason, result.message) == ("Consolidating", "making room for team/job")
    assert (result.drains, result.waiting) == ((), ())


@pytest.mark.parametrize(("ending", "planned"), [(None, 0), (Ending("released"), 1)])
def test_a_pod_whose_room_is_being_made_gets_no_second_one(ending, planned):
    making = journal(goal="make-room", arrivals=(Arrival("team/job"),), ending=ending)
    state = {"history": History(journals=(making,))}
    assert len(plan(*fleet(7, 6, 7), waiting(), state=state, **ON).rooms) == planned


def test_with_the_option_off_the_plan_only_says_what_it_would_take():
    result = plan(*fleet(7, 6, 7), waiting())
    (entry,) = result.waiting
    assert (result.rooms, entry.pod, entry.reason) == ((), "team/job", "MakeRoomOff")
    assert (entry.node, len(entry.moves)) == ("n1", 2)


@pytest.mark.parametrize(
    "job",
    [
        waiting(waited=timedelta(seconds=20)),
        waiting(status={}),
        waiting(spec={"schedulingGates": [{"name": "kueue"}]}),
        waiting(
            spec={"schedulerName": "kai-scheduler"},
            message="Non-preemptible workload is over quota.",
        ),
        waiting(spec={"nodeSelector": {"model": "none"}}),
        waiting(cpu="33"),
        waiting(gpus=5),
        waiting(gpus=2),
        waiting(gpus=0, cpu="31500m"),
    ],
    ids=["young", "untried", "gated", "quota", "label", "huge", "full", "fits", "no-gpu"],
)
def test_nothing_moves_for_a_pod_that_lacks_something_else(job):
    result = plan(*fleet(7, 6, 7), job, **ON)
    assert (result.rooms, result.waiting) == ((), ())


def test_nothing_moves_for_a_pod_that_fits_in_another_pool():
    assert plan(*fleet(7, 6, 7), node("other", 4, pool="b"), waiting(), **ON).rooms == ()


@pytest.mark.parametrize(
    ("options", "extra", "reason"),
    [({"owner": "Job"}, [], "RunningJob"), ({}, [budget("all", 0)], "DisruptionBudget")],
)
def test_blockers_hold_and_are_named(options, extra, reason):
    result = plan(*fleet(7, 6, 7, **options), *extra, waiting(), **ON)
    (entry,) = result.waiting
    assert (result.rooms, entry.reason, entry.node) == ((), "NoMoves", None)
    assert reason in entry.message


def test_a_pod_that_would_not_come_back_is_never_moved():
    assert plan(*fleet(7, 6, 7, owner=None), waiting(), evict_ownerless=True, **ON).rooms == ()


def test_one_large_move_beats_two_small_ones():
    scene = [*fleet(6, 4, 6), pod("wide", "n1", gpus=2)]
    (room,) = plan(*scene, waiting(), **ON).rooms
    assert [move.pod for move in room.moves] == ["team/wide"]


def test_of_as_few_moves_those_win_that_take_no_service_down():
    scene = [*fleet(5, 4, 7), *(pod(f"web{n}", f"n{n}", gpus=1, workload="web") for n in (1, 2))]
    (room,) = plan(*scene, waiting(), **ON).rooms
    assert [move.pod for move in room.moves] == ["team/web1"]


def test_fractions_are_moved_off_a_card_to_free_it_whole():
    scene = [node("a"), pod("x", "a", 0.2, card=0), pod("y", "a", 0.3, card=0)]
    scene += [node("b", 2), pod("u", "b", 0.7, card=0), pod("v", "b", 0.7, card=1)]
    (room,) = plan(*scene, waiting(gpus=1), **ON).rooms
    assert (room.node, {move.pod: move.to for move in room.moves}) == (
        "a",
        {"team/x": "b", "team/y": "b"},
    )


def test_the_pod_that_a_waiting_one_avoids_is_the_one_that_moves():
    (room,) = plan(*fleet(5, 8, 7), waiting(spec=away_from("p0-3")), **ON).rooms
    assert [move.pod for move in room.moves] == ["team/p0-3"]


def test_priority_comes_first_and_then_age():
    old, young = waiting("old", waited=timedelta(hours=1)), waiting("young")
    assert rooms(plan(*fleet(7, 6, 7), young, old, **ON)) == [("old", "n1", 2)]
    urgent = waiting("urgent", spec={"priority": 10})
    assert rooms(plan(*fleet(7, 6, 7), old, urgent, **ON)) == [("urgent", "n1", 2)]


def gang(size):
    labels = {"scheduling.x-k8s.io/pod-group": "train"}
    return [waiting(f"worker{index}", labels=labels) for index in range(size)]


def test_a_gang_gets_room_for_all_or_none():
    result = plan(*fleet(5, 5, 7, 7), *gang(2), **ON)
    assert sorted(rooms(result)) == [("worker0", "n0", 1), ("worker1", "n1", 1)]
    assert {room.gang for room in result.rooms} == {"team/train"}
    assert plan(*fleet(5, 5, 7, 8), *gang(2), **ON).rooms == ()
    limited = plan(*fleet(5, 5, 7, 7), *gang(2), make_room=True, max_nodes=Limit(1))
    assert (limited.rooms, [entry.reason for entry in limited.waiting]) == ((), ["MaxNodes"] * 2)
    assert "raise fleetpack.dev/max-nodes to 2" in limited.waiting[0].message


def test_the_eviction_limit_holds():
    scene = snapshot(*fleet(7, 6, 7), waiting())
    (result,) = consolidate([rules(**ON)], scene, max_evictions=1)
    assert (result.rooms, [entry.reason for entry in result.waiting]) == ((), ["EvictionLimit"])


@pytest.mark.parametrize("evacuated", ["n1", "n2"], ids=["cleared", "filled"])
def test_an_evacuated_node_is_neither_cleared_nor_filled(evacuated):
    result = plan(*fleet(7, 6, 7), waiting(), evacuate=LabelSelector({HOST: evacuated}), **ON)
    assert result.rooms == ()


def test_consolidation_keeps_off_the_room_and_off_the_nodes_that_take_its_pods():
    scene = [*fleet(1, 1, 1), waiting(gpus=8)]
    result = plan(*scene, whole_gpu_nodes=True, kube_scheduler_scoring="most-allocated", **ON)
    (room,) = result.rooms
    (move,) = room.moves
    assert (kept(result, room.node).reason, kept(result, move.to).reason) == (
        "PendingPod",
        "Destination",
    )
    (drain,) = (*result.drains, *result.later)
    assert [other.to for other in drain.moves] == [move.to]


def test_the_cards_after_the_plan_show_the_room():
    result = plan(*fleet(7, 6, 7), waiting(), make_room=True)
    assert [sum(usage.after) for usage in result.nodes] == [8000, 4000, 8000]


def test_packing_time_slices_to_make_room_is_warned_of():
    scene = [sliced("a"), sliced("b"), waiting(gpus=2)]
    scene += [pod(f"{name}{index}", name, gpus=1) for name in "ab" for index in range(19)]
    result = plan(*scene, make_room=True, sharing=frozenset({"time-slicing"}))
    assert (len(result.rooms), result.warnings.count(MEMORY_WARNING)) == (1, 1)
    assert sorted(sum(usage.after) for usage in result.nodes) == [3600, 4000]


def test_no_room_is_made_on_a_node_where_a_replacement_has_yet_to_prove_itself():
    surging = journal(move("a", "detached", actual="n0"))
    state = {"history": History(journals=(surging,))}

    assert rooms(plan(*fleet(5, 6), waiting(), **ON)) == [("job", "n0", 1)]
    assert rooms(plan(*fleet(5, 6), waiting(), state=state, **ON)) == [("job", "n1", 2)]
