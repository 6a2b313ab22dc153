"""What a drain waits for, for how long, and what it notices meanwhile."""

import pytest

from fleetpack.sandbox.kubelet import NEVER_READY
from tests.support.objects import policy

# As by default, no stall can reach the time-out within one pass.
SHORT_PASSES = ("--pass-budget", "3s", "--drain-timeout", "3s")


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
    removal = {"policy.yaml": policy("another", pool="b")}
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
