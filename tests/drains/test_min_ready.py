"""A replacement proves itself before the old pod goes, or the next pod moves."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from fleetpack.drains.actions import End, Evict, Wait
from fleetpack.drains.turns import drains_allowed_to_move, moves_in_line, plan_of
from fleetpack.model.history import History
from fleetpack.model.journal import Ending
from fleetpack.rules.recovery import stranded
from tests.drains.scenes import (
    LATE,
    deployment,
    detached,
    journal,
    move,
    new,
    next_step,
    observed,
    rules,
    web,
)
from tests.support.objects import NOW, UNREADY, snapshot

CAREFUL = {"min_ready": timedelta(seconds=30)}
SURGE = journal(move("a", "detached", method="surge"))
ENDED = {"phase": "followed", "ending": Ending("drained"), "ended": NOW}


def after(seconds):
    return NOW + timedelta(seconds=seconds)


def ready(since=0, restarts=0, **more):
    condition = {"type": "Ready", "status": "True", "lastTransitionTime": after(since).isoformat()}
    containers = [{"name": "main", "restartCount": restarts}]
    return new(status={"conditions": [condition], "containerStatuses": containers} | more)


def surge_step(replacement, seconds, **spec):
    documents = (deployment(1, **spec), detached("a"), replacement)
    return next_step(SURGE, *documents, at=after(seconds), policy=rules(surge="needed", **CAREFUL))


@pytest.mark.parametrize(("own", "needed"), [(0, 30), (10, 30), (120, 120)])
def test_the_old_pod_stays_for_min_ready_or_a_longer_min_ready_seconds(own, needed):
    assert isinstance(surge_step(ready(), needed, minReadySeconds=own), Wait)
    assert isinstance(surge_step(ready(), needed + 1, minReadySeconds=own), Evict)


def test_a_replacement_that_flaps_starts_again_and_is_given_up_in_the_end():
    assert isinstance(surge_step(ready(since=100), 110), Wait)
    assert surge_step(ready(since=7200), 7210).ending.reason == "ReplacementNotReady"


def test_one_restart_ends_a_surge_at_once_but_an_init_containers_retry_does_not():
    assert "has restarted 1 time" in surge_step(ready(restarts=1), 100).ending.message
    retried = ready(initContainerStatuses=[{"name": "wait-for-db", "restartCount": 4}])
    assert isinstance(surge_step(retried, 100), Evict)


@pytest.mark.parametrize(
    ("options", "early"), [(CAREFUL, Wait), (CAREFUL | {"parallel": 2}, Evict), ({}, Evict)]
)
def test_another_workload_waits_for_an_evicted_pods_replacement(options, early):
    drain = journal(move("a", "evicted"), move("b", app="api", turn=1))
    documents = (deployment(1), deployment(1, "api"), ready(), web("b", app="api"))
    for seconds, expected in ((10, early), (31, Evict)):
        action = next_step(drain, *documents, at=after(seconds), policy=rules(**options))
        assert isinstance(action, expected)


def unrecovered(*documents, seconds=400, excused=(), **fields):
    evicted = move("a", "evicted", min_ready_seconds=30, **fields)
    history = History(journals=(journal(evicted, **ENDED),), excused=excused)
    return stranded(snapshot(*documents, history=history, time=after(seconds)))


def test_a_failed_replacement_stops_all_moves_until_it_recovers_goes_or_is_excused():
    broken = (deployment(1), new(status=UNREADY))
    assert unrecovered(*broken) == []  # it may only be starting
    assert [entry.node for entry in unrecovered(*broken, overdue=True)] == ["busy"]
    assert unrecovered(*broken, overdue=True, seconds=7 * 86400)
    assert unrecovered(*broken, overdue=True, excused=("uid-team-a",)) == []
    assert unrecovered(deployment(0), overdue=True) == []
    assert unrecovered(deployment(1), ready(), overdue=True) == []


def test_each_restart_of_an_evicted_pods_replacement_asks_for_min_ready_again():
    documents = (deployment(1), ready(restarts=3))
    assert unrecovered(*documents, seconds=120)
    assert unrecovered(*documents, seconds=121) == []


def test_no_drain_has_a_turn_beside_a_replacement_that_crashes():
    crashing = new(status=UNREADY | {"containerStatuses": [{"restartCount": 1}]})
    other = journal(move("b", app="api", turn=1), id="2")
    for replacement, turns in ((new(status=UNREADY), {"1", "2"}), (crashing, set())):
        first = observed(journal(move("a", "evicted")), deployment(1), replacement)
        assert drains_allowed_to_move([first, other], lambda _: rules(parallel=2), NOW) == turns


@pytest.mark.parametrize("only", [False, True])
def test_others_go_on_beside_a_slow_start_unless_its_service_is_down(only):
    starting = (deployment(1), new(status=UNREADY))
    first = observed(journal(move("a", "evicted", only=only), **ENDED), *starting, at=after(200))
    other = journal(move("b", app="api", turn=1), id="2")
    assert drains_allowed_to_move([first, other], lambda _: rules(), NOW) == (
        set() if only else {"2"}
    )


def test_a_pod_is_late_only_after_its_grace_period():
    stopping = web("a", metadata={"deletionTimestamp": after(600).isoformat()})
    drain, documents = journal(move("a", "evicted")), (deployment(1), stopping, new())
    assert isinstance(next_step(drain, *documents, at=LATE), Wait)
    assert next_step(drain, *documents, at=after(630)).ending.reason == "PodNotGone"


def test_an_owner_that_replaces_a_pod_only_once_it_has_gone_then_gets_the_whole_time_out():
    stopping = web("a", metadata={"deletionTimestamp": after(600).isoformat()})
    drain = observed(journal(move("a", "evicted")), deployment(1), stopping)
    drain = observed(drain, deployment(1), at=after(330))
    assert isinstance(next_step(drain, deployment(1), at=after(629)), Wait)
    assert isinstance(next_step(drain, deployment(1), at=after(630)), End)


@pytest.mark.parametrize(
    ("steered", "to", "stalled", "expected"),
    [
        (False, "other", None, Wait),
        (True, "busy", None, Wait),
        (True, "other", None, Evict),
        (False, "other", NOW, Evict),
    ],
)
def test_a_move_overtakes_an_earlier_one_only_where_that_cannot_change_a_landing(
    steered, to, stalled, expected
):
    earlier, later = move("x", app="api"), move("a", turn=1)
    earlier = replace(earlier, plan=replace(earlier.plan, to=to, steered=steered))
    drain = journal(replace(later, plan=replace(later.plan, steered=steered)))
    drains = [journal(earlier, id="2", node="elsewhere", stalled_since=stalled), drain]
    in_line = moves_in_line(drains, {"1", "2"})[plan_of(drain)]
    assert isinstance(next_step(drain, deployment(1), web("a"), in_line=in_line), expected)
