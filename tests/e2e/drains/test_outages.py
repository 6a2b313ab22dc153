"""No pass adds to an outage that an earlier one began, and the ledger has what really happened."""

import json
import time

from fleetpack.sandbox.kubelet import NEVER_READY, READY_DELAY
from tests.support.commands import run
from tests.support.objects import evicting_policy

FOUR = ("n1", "n2", "n3", "n4")


def test_replacements_that_never_serve_cost_one_replica_however_many_passes_run(scene):
    scene.pool(*FOUR, cooldown="0s")
    scene.deploy(on=FOUR, annotations={NEVER_READY: "true"})
    scene.place_before_answering()
    for _ in range(3):
        scene.reconcile("--drain-timeout", "1s")
    assert (scene.ready(), len(scene.evictions)) == (3, 1)
    assert [row[1:] for row in scene.ledger()] == [("drained", "ReplacementNotReady", 1)]


def test_a_replacement_without_a_node_stops_all_evictions_until_it_has_one(scene, reason):
    scene.pool(*FOUR[:3], cooldown="0s")
    for name in FOUR[:3]:
        scene.deploy(f"on-{name}", [name])
    scene.cluster.stop_schedulers()
    for _ in range(3):
        scene.reconcile("--drain-timeout", "1s")
    assert len(scene.evictions) == 1
    assert reason() == "ReplacementPending"
    [stranded] = json.loads(run("status", "-o", "json").stdout)["stranded"]
    assert stranded["pod"] in scene.repo.read("clusters/default/README.md")

    scene.cluster.start_schedulers()
    scene.fleet.wait_ready(stranded["workload"].rpartition("/")[2])
    scene.reconcile()
    assert len(scene.evictions) == 2


def test_an_eviction_whose_reply_is_lost_holds_up_parallel_drains_too(scene):
    scene.pool(*FOUR[:3], cooldown="0s", max_nodes="3", parallel="3")
    for name in FOUR[:3]:
        scene.deploy(f"on-{name}", [name])
    scene.cluster.stop_schedulers()
    scene.proxy.on("POST", "/eviction$").drop(after_forwarding=True)
    scene.reconcile("--drain-timeout", "3s")
    assert len({request.path for request in scene.proxy.seen("POST", "/eviction$")}) == 1


def test_a_policy_that_leaves_git_in_mid_drain_evicts_nothing_more(scene):
    scene.pool()
    for name in "abc":
        scene.deploy(name)
    unrelated, removal = (
        {"README.md": "fleet"},
        {"policy.yaml": evicting_policy("another", pool="b")},
    )
    scene.proxy.on("POST", "/eviction$").after(lambda _: scene.repo.commit(unrelated))
    scene.proxy.on("POST", "/eviction$").after(lambda _: scene.repo.commit(removal))
    scene.reconcile()
    assert (scene.ledger(), scene.marks()) == ([("idle", "released", "PolicyGone", 2)], [])


def test_a_slow_model_is_followed_across_passes_while_other_nodes_drain(scene):
    scene.pool("idle", "other", max_nodes="2", drain_timeout="5m")
    scene.deploy(on=["idle", "idle"], fraction="0.1", annotations={NEVER_READY: "true"})
    scene.deploy("api", ["other"], fraction="0.6")

    def other_is_drained():
        scene.reconcile("--pass-budget", "2s", "--drain-timeout", "1s")
        return ("other", "drained", "", 1) in scene.ledger()

    scene.cluster.wait_until(other_is_drained, "the other node's drain")
    assert ("idle", "in-progress", "", 1) in scene.ledger()
    assert "to be Ready on" in json.loads(run("status", "-o", "json").stdout)["waits"]["idle"]


def test_a_webhook_that_denies_an_eviction_is_asked_once(scene):
    scene.pool()
    scene.deploy()
    message = 'admission webhook "guard.example.com" denied the request: restarting it instead'
    scene.proxy.on("POST", "/eviction$", times=None).fail(500, message=message)
    scene.reconcile()
    assert len(scene.proxy.seen("POST", "/eviction$")) == 1
    assert scene.ledger() == [("idle", "vetoed", "EvictionRefused", 0)]


def test_sigterm_while_a_watch_reconnects_fails_nothing(scene):
    scene.pool()
    scene.deploy(on=["idle", "idle"], annotations={NEVER_READY: "true"})

    def break_the_watches(_request):
        scene.proxy.on("GET", "/api/v1/pods$", query="watch", times=None).fail(503)
        scene.proxy.on("GET", "/api/v1/pods$").before(lambda _: process.terminate())
        scene.proxy.cut_watches()

    scene.proxy.on("POST", "/eviction$").after(break_the_watches)
    with scene.spawn() as process:
        assert process.wait(60) == 0
    assert scene.ledger() == [("idle", "in-progress", "", 1)]


def test_a_node_removed_before_its_replacement_is_ready_is_drained_and_removed(scene):
    scene.pool()
    scene.deploy(annotations={READY_DELAY: "1"})
    scene.proxy.on("POST", "/eviction$").after(lambda _: scene.fleet.remove_node("idle"))
    scene.reconcile()
    [row] = scene.repo.ledger_rows()
    assert (row["result"], row["node_fate"], row["gpus_achieved"]) == ("drained", "removed", "2")
    assert scene.ready() == 1
    assert float(row["downtime_seconds"]) >= 1


def test_evictions_reach_the_ledger_though_the_run_is_killed_and_the_node_deleted(scene):
    scene.pool()
    for name in "abc":
        scene.deploy(name)
    scene.proxy.on("POST", "/eviction$", skip=1).after(scene.kill)
    scene.reconcile_until_killed()
    scene.fleet.remove_node("idle")
    for name in "abc":
        scene.fleet.wait_ready(name)
    scene.reconcile()
    assert scene.ledger() == [("idle", "released", "JournalLost", 2)]


def test_a_pod_that_something_else_removes_after_our_request_failed_is_no_eviction(scene):
    scene.pool()
    [pod] = scene.deploy()
    rule = scene.proxy.on("POST", "/eviction$", times=None).fail(503)
    rule.before(lambda _: rule.hits == 1 and scene.api.delete("Pod", pod["metadata"]["name"]))
    scene.reconcile()
    assert scene.ledger() == [("idle", "drained", "", 0)]


def test_a_held_node_is_opened_for_a_pod_that_needs_it(scene):
    scene.pool(hold_drained="1h")
    scene.deploy()
    scene.reconcile()
    scene.fleet.add_pod("hopeless", gpus=8)
    scene.reconcile()
    assert scene.taints() == ["drained:NoSchedule"]
    scene.fleet.add_pod("job", gpus=2)
    scene.reconcile()
    scene.cluster.wait_until(lambda: "job" in scene.pod_names("idle"), "the job to start")


def test_a_held_node_is_opened_for_a_replacement_that_has_no_other(scene):
    scene.pool("idle", "other", hold_drained="1h")
    scene.deploy()
    scene.reconcile()
    scene.deploy("api", ["other"])
    scene.cluster.stop_schedulers()
    scene.cluster.wait_until(
        lambda: scene.reconcile("--drain-timeout", "1s") and len(scene.evictions) == 2, "a drain"
    )
    assert scene.taints() == ["drained:NoSchedule"]
    for node in ("busy", "other"):
        scene.api.patch("Node", node, {"spec": {"unschedulable": True}})
    scene.reconcile()
    assert scene.taints() == ["drained:PreferNoSchedule"]


def leave_a_placed_replacement(scene):
    scene.proxy.on("POST", "/eviction$").after(scene.kill)
    scene.reconcile_until_killed()
    scene.cluster.wait_until(
        lambda: [pod["spec"].get("nodeName") for pod in scene.fleet.pods("web")] == ["busy"],
        "the replacement to be placed",
    )


def test_a_replacement_that_still_has_time_is_no_failure_though_its_old_node_is_gone(scene):
    scene.pool()
    scene.deploy(annotations={NEVER_READY: "true"})
    leave_a_placed_replacement(scene)
    scene.fleet.remove_node("idle")
    scene.reconcile("--drain-timeout", "90s")
    assert scene.ledger() == [("idle", "drained", "", 1)]


def test_a_replacement_that_failed_while_no_pass_ran_is_in_the_ledger(scene):
    scene.pool()
    scene.deploy(annotations={NEVER_READY: "true"})
    leave_a_placed_replacement(scene)
    time.sleep(1)
    scene.reconcile("--drain-timeout", "1s")
    assert scene.ledger() == [("idle", "drained", "ReplacementNotReady", 1)]


def test_a_node_that_was_emptied_before_a_pause_is_drained(scene):
    scene.pool()
    scene.deploy()
    leave_a_placed_replacement(scene)
    run("pause", "--reason", "incident")
    scene.reconcile()
    assert scene.ledger() == [("idle", "drained", "", 1)]


def test_a_node_is_opened_though_the_pods_that_would_show_it_empty_cannot_be_read(scene):
    scene.pool()
    scene.deploy()
    leave_a_placed_replacement(scene)
    scene.proxy.on("GET", "/pods$", times=None).fail(403)
    scene.reconcile(code=1)
    assert scene.taints() == []


def test_a_replacement_that_was_never_made_is_remembered_past_an_invalid_commit(scene, reason):
    scene.pool("idle", "other", cooldown="0s")
    scene.deploy()
    scene.deploy("api", ["other"], fraction="0.6")
    scene.proxy.on("POST", "/eviction$").before(lambda _: forbid_new_pods(scene))
    scene.reconcile("--drain-timeout", "2s")
    scene.repo.commit({"policy.yaml": "kind: ["})
    scene.reconcile(code=2)
    scene.commit(cooldown="0s")
    scene.reconcile("--drain-timeout", "2s")
    assert (len(scene.evictions), reason()) == (1, "ReplacementPending")


def forbid_new_pods(scene):
    spec = {"hard": {"pods": "0"}}
    scene.api.create({"kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": spec})
    scene.cluster.wait_until(lambda: scene.api.get("ResourceQuota", "q")["status"], "the quota")


def test_a_replica_that_fails_while_the_intent_is_written_stops_the_eviction(scene):
    scene.pool()
    _, fellow = scene.deploy(on=["idle", "busy"])
    scene.fail_while_the_intent_is_written(lambda: fellow["metadata"]["name"])
    scene.reconcile()
    assert scene.ledger() == [("idle", "vetoed", "WorkloadDegraded", 0)]
