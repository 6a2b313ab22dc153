"""What a drain does next, and each way in which it ends."""

from datetime import timedelta

import pytest

from fleetpack.drains.actions import Claim, Close, End, Evict, File, Forget, Wait
from fleetpack.model.journal import Arrival, Ending
from fleetpack.model.rules import Limit
from fleetpack.model.selectors import LabelSelector
from fleetpack.model.windows import Window
from tests.drains.scenes import (
    LATE,
    deployment,
    journal,
    move,
    new,
    next_step,
    rules,
    web,
)
from tests.support.objects import NOW, TERMINATING, UNREADY, node, pod
from tests.support.scenes import budget

OPEN = node("source", 2)
OPT_OUT = {"annotations": {"fleetpack.dev/do-not-disrupt": "true"}}
PAUSED = Ending("released", "Paused")
ONE, GONE = journal(move("a")), journal(move("a", "evicted"))
TWO = journal(move("a", "evicted"), move("b", turn=1))
EVACUATING = rules(evacuate=LabelSelector({"kubernetes.io/hostname": "source"}))


def ending(action):
    assert isinstance(action, End), action
    return action.ending.result, action.ending.reason


def evicts(action):
    assert isinstance(action, Evict), action
    return action.move.plan.pod.removeprefix("team/")


def waits(action):
    assert isinstance(action, Wait), action
    return action.reason


def test_a_node_is_tainted_before_its_first_eviction():
    assert next_step(ONE, web("a"), source=OPEN, claimed=False) == Claim()
    action = next_step(ONE, web("a"))
    assert (evicts(action), action.move.state, action.move.plan.predicted) == ("a", "asked", "busy")
    assert action.move.plan.only_replica


@pytest.mark.parametrize(
    ("drain", "documents", "view", "reason"),
    [
        (ONE, [web("a", metadata=OPT_OUT)], {}, "OptedOut"),
        (ONE, [web("a"), web("late", app="late")], {}, "PlanOutdated"),
        (ONE, [web("a")], {"source": OPEN}, "TaintRemoved"),
        (ONE, [], {"source": None}, "NodeRemoved"),
        (TWO, [new()], {"source": None}, "NodeRemoved"),
        (TWO, [new()], {"source": node("source", metadata={"uid": "another"})}, "NodeRemoved"),
        (ONE, [web("a")], {"objection": PAUSED}, "Paused"),
        (ONE, [web("a")], {"admitted": False, "evictions_left": 0}, "EvictionLimit"),
        (
            ONE,
            [web("a")],
            {"admitted": False, "policy": rules(window=Window("22:00-06:00"))},
            "OutsideWindow",
        ),
        (ONE, [web("a")], {"policy": rules(window=Window("22:00-06:00"))}, "OutsideWindow"),
        (ONE, [web("a", spec={"nodeSelector": {"no": "node"}})], {}, "WouldNotLand"),
        (ONE, [web("a"), budget("all", 0)], {"stalled": True, "at": LATE}, "DisruptionBudget"),
        (
            ONE,
            [web("a"), web("b", "busy", status=UNREADY)],
            {"stalled": True, "at": LATE},
            "WorkloadDegraded",
        ),
        (TWO, [web("b")], {"at": LATE}, "NoReplacement"),
        (TWO, [web("b"), new(on="")], {"at": LATE}, "ReplacementUnschedulable"),
        (TWO, [web("b"), new(status=UNREADY)], {"at": LATE}, "ReplacementNotReady"),
        (GONE, [web("a", metadata=TERMINATING), new()], {"at": LATE}, "PodNotGone"),
        (
            GONE,
            [new(), pod("stuck", "source", metadata=TERMINATING)],
            {"stalled": True, "at": LATE},
            "PodNotGone",
        ),
        (TWO, [web("b"), node("empty"), new(on="empty")], {}, "LandedAstray"),
        (GONE, [new(on="source")], {}, "LandedAstray"),
        (journal(move("a"), goal="evacuate"), [web("a")], {}, "NotWanted"),
        (journal(move("a"), goal="make-room", partial=True), [web("a")], {}, "NotWanted"),
    ],
)
def test_a_drain_that_should_not_go_on_ends_with_its_reason(drain, documents, view, reason):
    result, found = ending(next_step(drain, *documents, **view))
    assert found == reason
    assert result in ("released", "vetoed")


def test_a_hopeless_drain_is_refused_before_its_node_is_tainted():
    pinned = web("a", spec={"nodeSelector": {"no": "node"}})
    assert ending(next_step(ONE, pinned, source=OPEN, claimed=False))[1] == "WouldNotLand"


def test_the_scheduler_is_quoted_when_a_replacement_finds_no_node():
    said = {"type": "PodScheduled", "status": "False", "message": "NonPreemptibleOverQuota."}
    action = next_step(GONE, new(on="", status={"conditions": [said]}), at=LATE)
    assert "team/new has no node: NonPreemptibleOverQuota" in action.ending.message
    assert action.ending.halts


@pytest.mark.parametrize("replacement", [new(), new(status=UNREADY)])
def test_an_empty_node_is_drained_however_slowly_its_replacement_starts(replacement):
    agent = pod("agent", "source", owner="DaemonSet")
    assert ending(next_step(GONE, replacement, agent)) == ("drained", "")
    assert ending(next_step(GONE, replacement, objection=PAUSED)) == ("drained", "")


def test_a_node_stays_open_to_its_replacement_until_that_has_another():
    assert waits(next_step(GONE, new(on=""))) is None


def test_an_emptied_node_that_the_autoscaler_removes_early_is_drained():
    assert ending(next_step(GONE, new(on=""), source=None)) == ("drained", "")


def test_scaling_down_ends_the_wait_at_once():
    assert waits(next_step(GONE, deployment(1))) is None
    assert ending(next_step(GONE, deployment(0))) == ("drained", "")


def test_replicas_move_as_far_as_max_unavailable_allows_and_other_workloads_do_not_wait():
    starting = new(status=UNREADY)
    assert waits(next_step(TWO, web("b"), starting)) is None
    assert evicts(next_step(TWO, web("b"), new())) == "b"
    two, third = {"policy": rules(max_unavailable=Limit(2))}, web("c", "busy")
    assert waits(next_step(TWO, web("b"), third, starting)) is None
    assert evicts(next_step(TWO, web("b"), third, starting, **two)) == "b"
    assert waits(next_step(TWO, web("b"), starting, **two)) is None  # the last one that serves
    three = journal(*TWO.moves, move("c", app="api", turn=2))
    assert evicts(next_step(three, web("b"), web("c", app="api"), starting)) == "c"


def test_a_move_whose_replacement_serves_excuses_no_other_replicas_outage():
    pods = (web("a", metadata=TERMINATING), new(), web("b"), web("c", "busy"), deployment(4))
    two = {"policy": rules(max_unavailable=Limit(2))}
    assert evicts(next_step(TWO, *pods, web("d", "busy"), **two)) == "b"
    crashed = next_step(TWO, *pods, web("d", "busy", status=UNREADY), **two)
    assert "has 3 of 4 replicas Ready" in crashed.message


def test_the_next_replica_waits_for_the_replacements_min_ready_seconds():
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2026-06-01T12:00:01Z"}
    documents = (web("b"), new(status={"conditions": [ready]}), deployment(2, minReadySeconds=30))
    assert waits(next_step(TWO, *documents, at=NOW + timedelta(seconds=20))) is None
    assert evicts(next_step(TWO, *documents, at=NOW + timedelta(seconds=40))) == "b"


def test_a_budget_paces_a_drain_and_only_a_drain_that_has_begun_waits_long_for_it():
    both = journal(move("a"), move("b", turn=1))
    assert evicts(next_step(both, web("a"), web("b"), budget("all", 1))) == "a"
    soon = {"at": NOW + timedelta(seconds=10), "stalled": True}
    assert waits(next_step(TWO, web("b"), new(), budget("all", 0), **soon)) == "DisruptionBudget"
    refused = next_step(both, web("a"), web("b"), budget("all", 0), **soon)
    assert ending(refused)[1] == "DisruptionBudget"


def test_nothing_else_is_evicted_while_an_eviction_is_unanswered():
    drain = journal(move("a", app="api"), move("b", "asked", turn=1))
    assert evicts(next_step(drain, web("a", app="api"), web("b"), its_turn=False)) == "b"


def test_nothing_starts_out_of_turn_or_once_the_pass_is_ending():
    assert waits(next_step(ONE, web("a"), its_turn=False)) is None
    assert waits(next_step(ONE, web("a"), may_evict=False)) is None


def test_only_the_empty_nodes_that_would_win_are_closed():
    documents = (node("small", 1), node("large", 8), pod("y", "busy", gpus=1))
    documents += (node("wide", 4), pod("x", "wide", gpus=1))
    documents += (web("a", metadata={"annotations": {"gpu-fraction": "0.9"}}),)
    assert ending(next_step(ONE, *documents))[1] == "WouldOpenNode"
    assert next_step(ONE, *documents, closable={"small", "large"}) == Close(frozenset({"small"}))


def test_a_slow_start_is_no_failure_but_a_crash_is():
    def at(minutes, took=0, **container):
        drain = journal(move("a", "evicted", start_up_seconds=60 * took), move("b", turn=1))
        replacement = new(status=UNREADY | {"containerStatuses": [{"name": "main", **container}]})
        return next_step(drain, web("b"), replacement, at=NOW + timedelta(minutes=minutes))

    assert waits(at(8, took=7)) is None
    assert waits(at(30, started=False)) is None
    assert ending(at(20, took=7))[1] == "ReplacementNotReady"
    assert ending(at(5, took=7, restartCount=1))[1] == "ReplacementNotReady"
    pulling = {"waiting": {"reason": "ImagePullBackOff"}}
    assert ending(at(5, took=7, state=pulling))[1] == "ReplacementNotReady"


def test_an_ended_drain_is_filed_then_followed_until_its_replacement_serves():
    ended = {"ending": Ending("drained"), "ended": NOW}
    assert next_step(journal(*GONE.moves, phase="ended", **ended), new()) == File()
    followed = journal(*GONE.moves, phase="followed", **ended)
    assert waits(next_step(followed, new(status=UNREADY))) is None
    assert ending(next_step(followed, new(status=UNREADY), at=LATE))[1] == "ReplacementNotReady"
    assert next_step(followed, new()) == Forget()


def test_part_of_a_node_can_be_evacuated_onto_an_empty_one():
    drain = journal(move("a"), goal="evacuate", partial=True)
    stays = pod("stays", "source", 0.1, metadata=OPT_OUT)
    assert evicts(next_step(drain, web("a"), stays, policy=EVACUATING)) == "a"
    drain = journal(*GONE.moves, goal="evacuate", partial=True)
    landed = (node("empty"), new(on="empty"))
    assert ending(next_step(drain, *landed, stays, policy=EVACUATING)) == ("drained", "")


def test_a_room_opens_with_the_others_and_is_dropped_if_its_pod_starts_elsewhere():
    room = {"goal": "make-room", "partial": True, "arrivals": (Arrival("team/job"),)}
    made, job = journal(*GONE.moves, **room), pod("job", gpus=2)
    assert waits(next_step(made, new(), job, rooms_to_make=True)) is None
    assert ending(next_step(made, new(), job)) == ("drained", "")
    elsewhere = (node("other", 2), pod("job", "other", gpus=2))
    assert ending(next_step(journal(move("a"), **room), web("a"), *elsewhere))[1] == "NotWanted"


def test_a_request_without_an_answer_does_not_wait_for_ever_for_room():
    pinned = web("a", spec={"nodeSelector": {"no": "node"}})
    action = next_step(journal(move("a", "asked")), pinned, stalled=True, at=LATE)
    assert ending(action) == ("released", "WouldNotLand")
