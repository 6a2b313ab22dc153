"""Under `--watch`, a policy runs when it changes and on its own timer, and at no other time."""

import time
from dataclasses import replace
from datetime import timedelta

from fleetpack.drains.settings import DrainSettings
from fleetpack.kinds.compute.kind import Compute
from fleetpack.run.metrics import catalog
from fleetpack.run.options import PassOptions
from fleetpack.sandbox.kubelet import NEVER_READY
from tests.support.kinds import compute
from tests.support.objects import evicting_policy, policy


def test_pod_and_node_changes_start_nothing_but_a_change_to_the_policy_does(
    cluster, repo, watch, add_pool, reason, proxy
):
    repo.commit({"policy.yaml": evicting_policy(requeueAfter="1h")})
    replica = watch()
    replica.wait_for_passes(1)
    proxy.clear()

    add_pool()
    time.sleep(0.5)  # several polls
    assert [request.path for request in proxy.requests if "/leases" not in request.path] == []
    assert (replica.passes(), reason()) == (1, "NoMatchingNodeSelector")

    repo.commit({"policy.yaml": evicting_policy(requeueAfter="1h", options={"cooldown": "1m"})})
    replica.wait_for_passes(2)
    assert cluster.fleet.wait_ready("a-web") == ["a-busy"]


def test_a_policy_runs_on_its_own_timer_and_not_on_another_s_or_for_an_unrelated_commit(
    cluster, repo, watch, add_pool, reason, proxy
):
    policies = [
        evicting_policy(requeueAfter="1s"),
        evicting_policy("pool-b", pool="b", requeueAfter="1h"),
    ]
    repo.commit({"policies.yaml": policies})
    unblock_a, unblock_b = add_pool("a", blocked=True), add_pool("b", blocked=True)
    replica = watch()
    replica.wait_for_passes(1)
    proxy.clear()

    unblock_b()
    unblock_a()
    repo.commit({"README.md": "Nothing about the fleet."})
    cluster.wait_until(lambda: replica.metric(catalog.DRAINS, "pool-a", "drained"), "a drain")
    replica.wait_for_passes(replica.passes() + 1)

    assert cluster.fleet.wait_ready("a-web") == ["a-busy"]
    assert cluster.fleet.wait_ready("b-web") == ["b-idle"]
    assert reason("pool-b") == "NoDrainableNode"
    assert [write.path for write in proxy.writes if "pool-b" in write.path] == []


def test_with_nothing_to_drain_it_says_so_and_waits_for_requeue_after(
    cluster, repo, watch, reason, proxy
):
    cluster.fleet.add_node("only", gpus=2, pool="a")
    cluster.fleet.add_deployment("web", ["only"], fraction="0.2")
    repo.commit({"policy.yaml": evicting_policy(requeueAfter="1s")})
    listed = []
    proxy.on("GET", "/v1/pods$", times=None).before(lambda _: listed.append(time.monotonic()))
    watch().wait_for_passes(3)

    assert reason() == "NoDrainableNode"
    assert min(listed[1] - listed[0], listed[2] - listed[1]) >= 1
    assert len(proxy.seen("PATCH", "/status$")) == 1


def test_a_policy_edited_in_the_cluster_is_restored_and_run(cluster, repo, watch, add_pool):
    repo.commit({"policy.yaml": evicting_policy(requeueAfter="1h")})
    unblock = add_pool(blocked=True)
    replica = watch(resync_interval=timedelta(seconds=0.1))
    replica.wait_for_passes(1)
    unblock()
    replica.wait_for_passes(replica.passes() + 2)
    assert cluster.fleet.wait_ready("a-web") == ["a-idle"]

    drift = {"spec": {"requeueAfter": "2h"}}
    cluster.api.patch("GpuConsolidationPolicy", "pool-a", drift, manager="kubectl-edit")
    cluster.wait_until(lambda: replica.metric(catalog.DRAINS, "pool-a", "drained"), "a drain")
    assert cluster.api.get("GpuConsolidationPolicy", "pool-a")["spec"]["requeueAfter"] == "1h"


def test_an_interrupted_drain_goes_on_without_waiting_for_the_timer(cluster, repo, watch, add_pool):
    add_pool(replicas=2)
    repo.commit({"policy.yaml": evicting_policy(requeueAfter="1h")})
    replica = watch(replace(PassOptions(), drain=DrainSettings(pass_budget=timedelta(0))))
    cluster.wait_until(lambda: replica.metric(catalog.DRAINS, "pool-a", "drained"), "a drain")

    assert cluster.fleet.wait_ready("a-web") == ["a-busy", "a-busy"]
    assert replica.passes() > 1
    assert replica.metric(catalog.EVICTIONS, "pool-a") == 2


def test_a_kind_s_refresh_interval_times_passes_while_it_has_an_object(repo, watch, monkeypatch):
    assert Compute.refresh_every == timedelta(seconds=30)
    monkeypatch.setattr(Compute, "refresh_every", timedelta(seconds=0.1))
    repo.commit({"policy.yaml": evicting_policy(requeueAfter="1h")})
    replica = watch()
    replica.wait_for_passes(1)
    time.sleep(0.5)  # several intervals
    assert replica.passes() == 1

    repo.commit({"compute.yaml": compute()})
    replica.wait_for_passes(4)


def test_a_dry_run_follows_git_and_takes_no_lease(repo, watch, proxy):
    repo.commit({"policy.yaml": evicting_policy()})
    replica = watch(dry_run=True)
    replica.wait_for_passes(1)
    repo.commit({"second.yaml": evicting_policy("pool-b", pool="b")})
    replica.wait_for_passes(2)
    assert replica.metric(catalog.OBJECTS, "GpuConsolidationPolicy", "create") == 2
    assert (proxy.writes, repo.tip()) == ([], None)


def test_a_pass_starts_another_drain_while_a_replacement_is_starting(cluster, repo, watch):
    cluster.fleet.add_node("busy", gpus=8, pool="a")
    cluster.fleet.add_pod("resident", "busy", gpus=5)
    for name in ("first", "second", "third"):
        cluster.fleet.add_node(name, gpus=2, pool="a")
        cluster.fleet.add_deployment(name, [name], fraction="0.9")
    for name in ("second", "third"):
        cluster.fleet.add_pod(f"on-{name}", name, gpus=1)  # so the node is full
    cluster.kubelet.treat_new_pods({NEVER_READY: "true"}, app="first")
    options = {"parallel": "5", "max-nodes": "2", "min-ready": "0s"}
    repo.commit({"policy.yaml": policy(options=options, requeueAfter="1s")})
    replica = watch()
    cluster.wait_until(lambda: len(cluster.fleet.pods("first")) == 2, "the surge")

    cluster.api.delete("Pod", "on-second", grace=0)
    cluster.wait_until(lambda: not cluster.fleet.pods_on("second"), "a further drain")
    cluster.api.delete("Pod", "on-third", grace=0)
    time.sleep(2)  # the policy is due again, but the pass has had its two nodes

    assert replica.passes() == 0
    assert not cluster.api.get("Node", "third")["spec"].get("taints")
    cluster.kubelet.treat_new_pods({}, app="first")
    replica.wait_for_passes(1)
    assert {row["node"] for row in repo.ledger_rows()} >= {"first", "second"}


def test_a_further_drain_sees_the_opt_out_of_a_namespace_that_is_newer_than_its_pass(
    cluster, repo, watch, proxy
):
    cluster.fleet.add_node("busy", gpus=8, pool="a")
    cluster.fleet.add_pod("resident", "busy", gpus=6)
    for name in ("first", "second"):
        cluster.fleet.add_node(name, gpus=2, pool="a")
    cluster.fleet.add_deployment("first", ["first"], fraction="0.2")
    cluster.kubelet.treat_new_pods({NEVER_READY: "true"}, app="first")
    options = {"parallel": "5", "max-nodes": "2", "min-ready": "0s"}
    repo.commit({"policy.yaml": policy(options=options, requeueAfter="1s")})
    watch()
    cluster.wait_until(lambda: len(cluster.fleet.pods("first")) == 2, "the surge")

    cluster.fleet.add_namespace("late")
    opt_out = {"metadata": {"annotations": {"fleetpack.dev/do-not-disrupt": "true"}}}
    cluster.api.patch("Namespace", "late", opt_out)
    cluster.fleet.add_deployment("model", ["second"], fraction="0.2", namespace="late")
    proxy.clear()
    cluster.wait_until(lambda: len(proxy.seen("GET", "/v1/namespaces$")) >= 3, "further plans")
    assert not proxy.seen("PATCH", "/namespaces/late/pods/")

    cluster.api.patch("Namespace", "late", {"metadata": {"annotations": None}})
    cluster.wait_until(lambda: proxy.seen("PATCH", "/namespaces/late/pods/"), "its surge")
