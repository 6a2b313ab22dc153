"""The steps of a move whose replacement starts first."""

import pytest

from fleetpack.drains.actions import Detach, Evict, PutBack, Wait
from fleetpack.model.journal import Ending
from tests.drains.scenes import (
    LATE,
    deployment,
    detached,
    journal,
    move,
    new,
    next_step,
    rules,
    web,
)
from tests.gpus.scenes import vgpu_node, vgpu_pod
from tests.support.objects import NOW, UNREADY

SURGING = rules(surge="needed", downtime="never")
DETACHED = move("a", "detached", method="surge")


def surge_step(tracked, *documents, replicas=1, **view):
    return next_step(journal(tracked), deployment(replicas), *documents, policy=SURGING, **view)


def test_the_old_pod_is_detached_and_evicted_only_once_the_new_one_is_ready():
    first = surge_step(move("a", method="surge"), web("a"))
    assert (type(first), first.move.state) == (Detach, "detaching")
    for replacement in ([], [new(on="")], [new(status=UNREADY)]):
        assert isinstance(surge_step(DETACHED, detached("a"), *replacement), Wait)
    assert isinstance(surge_step(DETACHED, detached("a"), new()), Evict)


def test_a_detach_without_an_answer_is_told_from_the_pod():
    unanswered = move("a", "detaching", method="surge")
    assert isinstance(surge_step(unanswered, web("a")), Detach)
    assert isinstance(surge_step(unanswered, detached("a")), Wait)


def test_the_old_pod_stays_while_another_replica_is_down():
    down = web("b", "busy", status=UNREADY)
    assert surge_step(DETACHED, detached("a"), new(), down, replicas=2).reason == "WorkloadDegraded"


def test_another_surge_excuses_no_replica_that_is_down():
    drain = journal(DETACHED, move("b", "detached", method="surge", turn=1, replacements=("x",)))
    pods = (detached("a"), detached("b"), new(), new("x", metadata={"uid": "x"}))
    down = web("c", "busy", status=UNREADY)
    action = next_step(drain, deployment(3), *pods, down, policy=SURGING)
    assert action.reason == "WorkloadDegraded"


def test_a_replacement_of_the_next_revision_serves_as_well():
    assert isinstance(surge_step(DETACHED, detached("a"), new(revision="r2")), Evict)


@pytest.mark.parametrize(
    ("pods", "reason"),
    [
        ([detached("a"), new(status=UNREADY)], "ReplacementNotReady"),
        ([detached("a"), new(on="")], "ReplacementUnschedulable"),
        ([web("a"), new()], "SurgeUndone"),
    ],
)
def test_a_surge_that_fails_ends_the_drain(pods, reason):
    assert surge_step(DETACHED, *pods, at=LATE).ending.reason == reason


@pytest.mark.parametrize("state", ["detaching", "detached", "asked"])
def test_an_ended_drain_first_gives_its_pod_back(state):
    tracked = move("a", state, method="surge")
    ended = journal(tracked, phase="ended", ending=Ending("released"), ended=NOW)
    action = next_step(ended, detached("a"), new(status=UNREADY), rules=None, at=LATE)
    assert (type(action), action.move.state, action.move.evicted) == (PutBack, "done", False)


def test_a_pod_is_not_given_back_while_its_eviction_may_yet_take_effect():
    asked = move("a", "asked", method="surge")
    ended = journal(asked, phase="followed", ending=Ending("released"), ended=NOW)
    assert isinstance(next_step(ended, detached("a"), new(), rules=None), Wait)


def test_scaled_to_nothing_the_pod_goes_back_for_its_replica_set_to_delete():
    assert isinstance(surge_step(DETACHED, detached("a"), replicas=0), PutBack)


def test_a_request_without_an_answer_and_a_finished_surge_do_not_wait_for_each_other():
    drain = journal(DETACHED, move("b", "asked", app="api", turn=1))
    api = (web("b", app="api"), web("c", "busy", app="api", status=UNREADY))
    documents = (deployment(1), deployment(2, "api"), detached("a"), new(), *api)
    action = next_step(drain, *documents, policy=SURGING, stalled=True, at=LATE)
    assert (type(action), action.move.plan.pod) == (Evict, "team/a")


def test_a_surge_that_cannot_finish_runs_out_of_time_behind_a_request_without_an_answer():
    drain = journal(DETACHED, move("b", "asked", turn=1))
    pods = (detached("a"), new(), web("b", status=UNREADY))
    action = next_step(drain, deployment(2), *pods, policy=SURGING, stalled=True, at=LATE)
    assert action.ending.reason == "WorkloadDegraded"


@pytest.mark.parametrize(("resident", "undone"), [(8384, False), (8385, True)])
def test_a_surge_onto_a_card_that_hami_overbooked_is_undone(resident, undone):
    given = vgpu_pod("hami", "new", "shared", 8000)
    replacement = new(on="shared", spec=given["spec"])
    replacement["metadata"]["annotations"] = given["metadata"]["annotations"]
    card = [vgpu_node("hami", "shared"), vgpu_pod("hami", "forgotten", "shared", resident)]
    action = surge_step(DETACHED, detached("a"), replacement, *card)
    assert action.ending.reason == "LandedAstray" if undone else isinstance(action, Evict)
