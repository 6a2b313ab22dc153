"""How a drain tells what became of a pod, and what later plans make of that."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from fleetpack.model.history import History
from fleetpack.model.journal import Ending
from fleetpack.rules.recovery import begin, busy_nodes, stranded
from tests.drains.scenes import (
    BUSY,
    EVICTED,
    SOURCE,
    deployment,
    evicted,
    journal,
    move,
    new,
    observed,
    rules,
    web,
)
from tests.support.objects import NOW, TERMINATING, UNREADY, node, pod, snapshot

OTHERS = (web("twin", "busy"), web("elder", "busy", created="10:00:00"))
START = snapshot(web("a"), *OTHERS)
ASKED = begin(move("a"), START.pods[0], START, NOW)
LEAVING = web("a", metadata=TERMINATING, status={"conditions": [EVICTED]})


def seen(tracked, *documents, **state):
    return observed(journal(tracked), *BUSY, *documents, **state).moves[0]


@pytest.mark.parametrize(
    ("pods", "state", "actual"),
    [
        ([web("a")], "asked", None),
        ([LEAVING], "evicted", None),
        ([web("new", "")], "evicted", None),
        ([web("new", "busy", status=UNREADY)], "evicted", "busy"),
        ([web("new", "busy", status={"phase": "Failed"}), LEAVING], "evicted", None),
        ([web("new", "busy"), LEAVING], "evicted", "busy"),
        ([web("new", "busy", status=UNREADY), web("extra", "")], "evicted", None),
        ([web("new", "busy"), web("extra", "")], "done", "busy"),
        ([web("new", "busy")], "done", "busy"),
    ],
)
def test_only_a_new_pod_that_serves_counts_as_the_replacement(pods, state, actual):
    found = seen(ASKED, *OTHERS, *pods)
    assert (found.state, found.actual) == (state, actual)


def test_a_later_moves_replacement_does_not_hold_up_an_earlier_one():
    placed = seen(ASKED, *OTHERS, new(status=UNREADY))
    assert seen(placed, *OTHERS, new(), new("second", "")).state == "done"


def test_a_pod_that_did_not_serve_needs_only_a_node_for_its_replacement():
    assert seen(replace(ASKED, awaits="placed"), new(status=UNREADY)).state == "done"


@pytest.mark.parametrize(
    ("pods", "departures", "counts"),
    [
        ([LEAVING, new()], {}, True),
        ([web("a", status={"phase": "Succeeded", "conditions": [EVICTED]})], {}, True),
        ([web("a", status={"phase": "Failed"}), new()], {}, False),
        ([web("a", metadata=TERMINATING), new()], {}, False),
        ([new(revision="r2")], {"uid-team-a": True}, True),
        ([web("a", metadata=TERMINATING), new()], {"uid-team-a": True}, True),
        ([new()], {"uid-team-a": False}, False),
        ([new()], {}, True),
        ([new(revision="r2")], {}, False),
        ([], {}, False),
    ],
)
def test_a_request_without_an_answer_counts_only_if_it_evicted(pods, departures, counts):
    assert seen(ASKED, *OTHERS, *pods, departures=departures).evicted == counts


@pytest.mark.parametrize(("on", "astray"), [("busy", False), ("empty", True), ("foreign", True)])
def test_a_replacement_is_astray_on_an_empty_node_or_outside_the_pool(on, astray):
    others = (node("empty"), node("foreign", pool="b"), pod("x", "foreign", 0.2))
    assert seen(ASKED, *others, new(on=on)).astray == astray


def test_downtime_runs_until_the_replacement_was_ready_not_until_we_looked():
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2026-06-01T12:00:40Z"}
    later = {"at": NOW + timedelta(hours=1)}
    back = new(status={"conditions": [ready]})
    assert seen(move("a", "evicted", only=True), back, **later).downtime_seconds == 41
    assert seen(move("a", "evicted"), back, **later).downtime_seconds == 0
    assert seen(move("a", "evicted", only=True, method="surge"), back).downtime_seconds == 0


def test_a_replacement_is_stranded_until_it_has_a_node_or_is_no_longer_wanted():
    def found(*documents, overdue=False):
        history = History(journals=(journal(move("a", "evicted", overdue=overdue)),))
        return [(s.pod, s.message) for s in stranded(snapshot(*documents, history=history))]

    said = {"type": "PodScheduled", "status": "False", "message": "over quota"}
    pending = new(on="", status={"conditions": [said]})
    assert found(pending, overdue=True) == [("team/new", "over quota")]
    assert found(deployment(1), overdue=True) == [("team/a", "its owner has made no replacement")]
    assert found(new(status=UNREADY)) == found(deployment(0)) == found(overdue=True) == []


def test_a_slow_replacement_holds_up_no_other_node_of_the_pool():
    def busy(minutes):
        drain, at = journal(move("a", "evicted"), move("b")), NOW + timedelta(minutes=minutes)
        drain = observed(drain, *BUSY, web("b"), new(status=UNREADY), at=at)
        return busy_nodes(snapshot(SOURCE, history=History(journals=(drain,))), rules())

    assert (busy(1), busy(3)) == (["source"], [])


def test_a_node_that_runs_only_an_older_replica_was_not_empty():
    start = snapshot(web("a"), web("sibling", "shared"))
    asked = begin(move("a"), start.pods[0], start, NOW)
    found = seen(asked, node("shared"), web("sibling", "shared"), new(on="shared"))
    assert (found.state, found.astray) == ("done", False)


def test_an_operators_stateful_set_is_awaited_though_it_has_no_pod_just_now():
    old = pod("a", "source", 0.2, owner="StatefulSet", workload="db")
    old["metadata"]["ownerReferences"][0]["apiVersion"] = "apps.kruise.io/v1beta1"
    other = deployment(1) | {"kind": "StatefulSet"}
    assert seen(evicted(old, other), other).awaits_node


def test_a_pod_whose_replica_set_has_lost_its_deployment_is_awaited():
    other = deployment(1, "other")
    gone = seen(evicted(web("a"), other), web("a", metadata=TERMINATING), other)
    assert seen(gone, new(on=""), other).awaits_node


def test_growth_is_not_stranded_once_a_second_replacement_serves():
    drain = observed(journal(move("a", "evicted")), *BUSY, new(status=UNREADY), deployment(1))
    later = (new("mended", revision="r2"), new("growth", "", revision="r2"), deployment(2))
    assert stranded(snapshot(*later, history=History(journals=(drain,)))) == []


def test_a_replacement_that_waits_out_long_min_ready_seconds_is_slow():
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2026-06-01T12:00:10Z"}
    documents = (new(status={"conditions": [ready]}), deployment(1, minReadySeconds=1800))
    assert seen(move("a", "evicted"), *documents, at=NOW + timedelta(minutes=20)).slow


@pytest.mark.parametrize(("seconds", "state"), [(34, "asked"), (60, "done")])
def test_an_ended_drain_remembers_a_request_for_as_long_as_it_may_take_effect(seconds, state):
    drain = journal(ASKED, phase="followed", ending=Ending("released"))
    at = NOW + timedelta(seconds=seconds)
    assert observed(drain, *BUSY, web("a"), at=at).moves[0].state == state
