"""What a pass does with a drain that an earlier one left, and with the marks on nodes."""

import json
import time

import pytest

from fleetpack.cli import main
from fleetpack.model.names import DRAINING_TAINT
from tests.support.commands import run
from tests.support.objects import evicting_policy

JOURNAL = "fleetpack.dev/drain-journal"
DRAINING = {"key": DRAINING_TAINT, "effect": "NoSchedule"}


@pytest.fixture
def interrupted(scene):
    scene.pool()
    scene.interrupt()
    return scene


def assert_released(scene, reason):
    assert scene.marks() == []
    assert len(scene.evictions) == 1
    assert scene.ledger() == [("idle", "released", reason, 1)]


def test_past_the_budget_a_pass_publishes_and_the_next_goes_on(interrupted):
    assert interrupted.ledger() == [("idle", "in-progress", "", 1)]
    interrupted.reconcile()
    assert interrupted.ledger() == [("idle", "drained", "", 2)]
    assert interrupted.fleet.wait_ready("web") == ["busy", "busy"]


def test_a_published_drain_whose_node_is_deleted_is_closed_in_the_ledger(interrupted):
    interrupted.api.delete("Node", "idle")
    interrupted.reconcile()
    assert interrupted.ledger() == [("idle", "released", "JournalLost", 1)]
    assert interrupted.history()["unpublished"] == []


def test_a_history_that_cannot_be_written_keeps_no_node_closed(scene):
    scene.pool()
    scene.deploy()

    scene.proxy.on("POST", "/eviction$").after(
        lambda _: scene.proxy.on("PUT", "/fleetpack-history$", times=None).fail(
            403, message="quota"
        )
    )
    scene.reconcile(code=1)
    assert (len(scene.evictions), scene.taints()) == (1, [])

    run("reconcile", "--repo", scene.repo.url)
    assert scene.ledger() == [("idle", "drained", "", 1)]


@pytest.mark.parametrize("signalled", [True, False], ids=["a signal", "the budget"])
def test_the_end_of_a_pass_opens_the_nodes_that_wait_for_their_turn(scene, signalled):
    scene.pool("idle", "other", max_nodes="2")
    scene.deploy(on=["idle", "idle"])
    scene.deploy("api", ["other", "other"])
    tainted = []

    def end_the_pass(_request):
        tainted.extend(scene.taints("idle") + scene.taints("other"))
        process.terminate() if signalled else time.sleep(1)

    scene.proxy.on("POST", "/eviction$").after(end_the_pass)
    with scene.spawn("--pass-budget", "5m" if signalled else "1s") as process:
        assert process.wait(60) == 0
    assert tainted == ["draining:NoSchedule"] * 2  # `other` would have drawn the replacement
    stopped = [("released", "Stopped", 0)] * signalled
    assert sorted(row[1:] for row in scene.ledger()) == [("in-progress", "", 1), *stopped]
    assert sorted([scene.taints("idle"), scene.taints("other")]) == [[], ["draining:NoSchedule"]]


def test_a_bug_in_a_pass_leaves_no_node_closed(interrupted, monkeypatch):
    monkeypatch.setattr("fleetpack.run.replanner.plan_pass", lambda *_: 1 / 0)
    assert main(["reconcile", "--repo", interrupted.repo.url]) == 1
    assert interrupted.marks() == []


def test_with_git_down_only_our_taint_goes_and_the_outcome_is_kept(interrupted):
    scene, theirs = interrupted, {"key": "example.com/repair", "effect": "NoSchedule"}
    scene.api.patch("Node", "idle", {"spec": {"unschedulable": True, "taints": [DRAINING, theirs]}})
    away = scene.repo.bare.rename(scene.repo.bare.with_name("away"))
    scene.reconcile(code=1)
    assert scene.api.get("Node", "idle")["spec"] == {"unschedulable": True, "taints": [theirs]}

    away.rename(scene.repo.bare)
    scene.reconcile()
    assert scene.ledger() == [("idle", "released", "PassFailed", 1)]
    assert (len(scene.evictions), scene.history()["unpublished"]) == (1, [])


def test_an_interrupted_drain_is_released_when_its_policy_is_gone(interrupted):
    interrupted.repo.commit({"policy.yaml": evicting_policy("another", pool="b")})
    interrupted.reconcile()
    assert_released(interrupted, "PolicyGone")


def test_an_interrupted_drain_is_released_under_no_evict(interrupted):
    interrupted.reconcile("--no-evict")
    assert_released(interrupted, "EvictionsDisabled")


def test_an_interrupted_drain_is_released_when_paused(interrupted):
    run("pause", "--reason", "incident")
    interrupted.reconcile()
    assert_released(interrupted, "Paused")


def test_removing_the_taint_by_hand_calls_an_interrupted_drain_off(interrupted):
    interrupted.api.patch("Node", "idle", {"spec": {"taints": None}})
    interrupted.reconcile()
    assert_released(interrupted, "TaintRemoved")


def test_orphaned_taints_go_but_another_instances_drain_and_a_newer_journal_stay(scene):
    scene.pool()
    theirs = {JOURNAL: json.dumps({"format": 1, "instance": "other"})}
    scene.fleet.add_node("orphan", taints=[DRAINING])
    scene.fleet.add_node("damaged", taints=[DRAINING], annotations={JOURNAL: "{"})
    scene.fleet.add_node("theirs", taints=[DRAINING], annotations=theirs)
    scene.reconcile()
    assert scene.marks("orphan") == scene.marks("damaged") == []
    assert scene.taints("theirs") == ["draining:NoSchedule"]

    newer = {JOURNAL: json.dumps({"format": 3, "instance": "fleetpack"})}
    scene.fleet.add_node("newer", taints=[DRAINING], annotations=newer)
    assert "upgrade fleetpack" in scene.reconcile(code=1).output
    assert scene.taints("newer") == ["draining:NoSchedule"]


def test_an_emptied_node_is_held_then_a_last_resort_until_it_is_used_again(scene):
    scene.pool(hold_drained="1h")
    scene.deploy()
    scene.reconcile()
    scene.reconcile()
    assert scene.taints() == ["drained:NoSchedule"]

    journal = json.loads(scene.api.get("Node", "idle")["metadata"]["annotations"][JOURNAL])
    expired = json.dumps(journal | {"heldUntil": "2020-01-01T00:00:00Z"})
    scene.api.patch("Node", "idle", {"metadata": {"annotations": {JOURNAL: expired}}})
    scene.reconcile()
    assert scene.taints() == ["drained:PreferNoSchedule"]

    scene.fleet.add_pod("newcomer", "idle", gpus=2)
    scene.reconcile()
    assert scene.marks() == []


def test_an_outcome_leaves_a_node_that_was_opened_by_hand_before_it_was_filed(scene):
    scene.pool(hold_drained="1h")
    scene.deploy()
    scene.proxy.on("POST", "/eviction$").after(
        lambda _: scene.proxy.on("PUT", "/fleetpack-history$", times=None).fail(403)
    )
    scene.reconcile(code=1)
    assert scene.taints() == ["drained:NoSchedule"]
    scene.api.patch("Node", "idle", {"spec": {"taints": None}})
    run("reconcile", "--repo", scene.repo.url)
    assert (scene.ledger(), scene.marks()) == ([("idle", "drained", "", 1)], [])
