"""What a drain waits for, for how long, and what it notices meanwhile."""

import json

import pytest

from fleetpack.model.names import JOURNAL_ANNOTATION
from fleetpack.sandbox.kubelet import NEVER_READY
from tests.support.commands import run
from tests.support.objects import POOL_LABEL, evicting_policy

# As by default, no stall can reach the time-out within one pass.
SHORT_PASSES = ("--pass-budget", "3s", "--drain-timeout", "3s")


def amend_journal(scene, node, fields):
    journal = json.loads(scene.api.get("Node", node)["metadata"]["annotations"][JOURNAL_ANNOTATION])
    annotations = {JOURNAL_ANNOTATION: json.dumps(journal | fields)}
    scene.api.patch("Node", node, {"metadata": {"annotations": annotations}})


def wait_until_planned(scene, node):
    def is_planned():
        pools = run("plan", scene.repo.work, "-o", "json").json()["consolidations"]
        return node in [drain["node"] for pool in pools for drain in pool["drains"]]

    scene.cluster.wait_until(is_planned, f"a plan for {node}")


def ledger_once_ended(scene):
    def has_ended():
        scene.reconcile(*SHORT_PASSES)
        return any(result != "in-progress" for _, result, *_ in scene.ledger())

    scene.cluster.wait_until(has_ended, "the drain to be given up")
    return scene.ledger()


def test_a_stalled_drain_runs_out_of_time_across_passes(scene):
    scene.pool()
    scene.interrupt()
    scene.fleet.wait_ready("web")
    scene.cluster.stop_schedulers()
    scene.api.patch("Deployment", "web", {"spec": {"replicas": 3}})
    assert ledger_once_ended(scene) == [("idle", "released", "WorkloadDegraded", 1)]
    assert scene.taints() == []


def test_a_first_eviction_that_a_budget_keeps_refusing_does_not_take_up_every_pass(scene):
    scene.pool()
    scene.deploy()
    causes = {"causes": [{"reason": "DisruptionBudget", "message": "still being processed"}]}
    scene.proxy.on("POST", "/eviction$", times=None).fail(429, details=causes)
    assert ledger_once_ended(scene) == [("idle", "vetoed", "DisruptionBudget", 0)]


def test_a_replacement_that_is_unschedulable_for_a_moment_fails_nothing(scene):
    if scene.cluster.kai.is_real:
        pytest.skip("real KAI does so only now and then")
    scene.pool()
    scene.deploy()
    scene.cluster.kai.hesitation = 2
    scene.reconcile()
    assert scene.ledger() == [("idle", "drained", "", 1)]


def test_a_drain_that_is_waiting_notices_that_its_policy_has_left_git(scene):
    scene.pool()
    scene.deploy(on=["idle", "idle"], annotations={NEVER_READY: "true"})
    removal = {"policy.yaml": evicting_policy("another", pool="b")}
    scene.proxy.on("POST", "/eviction$").after(lambda _: scene.repo.commit(removal))
    scene.reconcile("--pass-budget", "1h", "--drain-timeout", "1h")
    assert (scene.ledger(), scene.marks()) == ([("idle", "released", "PolicyGone", 1)], [])


def test_a_pass_with_invalid_manifests_keeps_the_policys_time_out(scene):
    scene.pool(drain_timeout="30m")
    scene.deploy(annotations={NEVER_READY: "true"})
    scene.place_before_answering()
    impatient = ("--pass-budget", "4s", "--drain-timeout", "1s")
    scene.reconcile(*impatient)
    scene.repo.commit({"policy.yaml": "kind: ["})
    scene.reconcile(*impatient, code=2)
    assert scene.ledger() == [("idle", "drained", "", 1)]


def test_a_stall_that_has_cleared_leaves_a_later_one_its_own_time(scene):
    scene.pool()
    scene.interrupt()
    scene.fleet.wait_ready("web")
    [fellow] = (name for name in scene.pod_names("idle") if name.startswith("web"))
    scene.set_ready(fellow, False)
    scene.reconcile("--pass-budget", "1s")
    scene.set_ready(fellow, True)
    amend_journal(scene, "idle", {"stalledSince": "2020-01-01T00:00:00Z"})
    scene.proxy.on("POST", "/eviction$").fail(503)
    scene.reconcile()
    assert scene.ledger() == [("idle", "drained", "", 2)]


def test_a_drain_that_waits_for_anothers_slow_replacement_holds_up_no_third(scene):
    scene.pool("n1", "n2", "n3", max_nodes="3", cooldown="0s")
    scene.deploy(on=["n1", "n2"], fraction="0.1", annotations={NEVER_READY: "true"})
    scene.deploy("api", ["n3"], fraction="0.1")
    scene.reconcile("--pass-budget", "16s")
    assert [name.split("-")[0] for name in scene.evictions] == ["web", "api"]


def test_a_new_drain_does_not_spend_the_evictions_that_a_waiting_one_needs(scene):
    scene.pool()
    scene.interrupt()
    scene.fleet.wait_ready("web")
    scene.set_ready(next(name for name in scene.pod_names("idle") if "web" in name), False)
    for name in ("other", "home"):
        scene.fleet.add_node(name, gpus=4, pool="b")
    scene.fleet.add_pod("resident", "home", gpus=2)
    scene.deploy("api", ["other", "other"], spec={"nodeSelector": {POOL_LABEL: "b"}})
    scene.repo.commit({"b.yaml": evicting_policy("b", pool="b", options={"parallel": "2"})})
    wait_until_planned(scene, "other")
    scene.reconcile("--pass-budget", "3s", "--max-evictions", "2")
    assert len(scene.evictions) == 1


def test_a_drain_does_not_wait_for_a_node_that_another_instance_emptied(scene):
    scene.empty_a_tempting_node()
    amend_journal(scene, "small", {"instance": "another"})
    scene.api.patch("Node", "small", {"metadata": {"labels": {POOL_LABEL: "b"}}})
    wait_until_planned(scene, "idle")  # the policy rests for a second
    scene.reconcile("--pass-budget", "1h", "--drain-timeout", "1h")
    assert scene.ledger()[-1] == ("idle", "vetoed", "WouldOpenNode", 0)
