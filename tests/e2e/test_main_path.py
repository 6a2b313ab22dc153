"""A policy committed to Git empties a node, and the report comes back to Git."""

import json

import pytest

import fleetpack
from fleetpack.model.names import DRAINED_TAINT
from tests.support.commands import run
from tests.support.objects import evicting_policy, gpu_node, policy


@pytest.fixture
def fragmented(cluster, repo):
    for name in ("busy", "idle", "empty"):
        cluster.fleet.add_node(name, gpus=2, pool="a")
    cluster.fleet.add_daemon_set("agent")
    cluster.fleet.add_deployment("train", [("busy", 0)], fraction="0.7")
    env = {"name": "PASSWORD", "value": "an-env-value"}
    setup = {"initContainers": [{"name": "setup", "image": "example/setup:1", "env": [env]}]}
    cluster.fleet.add_deployment("web", [("idle", 0), ("busy", 1)], fraction="0.25", spec=setup)
    repo.commit({"policy.yaml": evicting_policy()})
    return cluster


def available(cluster):
    conditions = cluster.api.get("GpuConsolidationPolicy", "pool-a")["status"]["conditions"]
    return next(condition for condition in conditions if condition["type"] == "Available")


def writes_besides_the_lease(proxy):
    return [(r.method, r.path) for r in proxy.writes if "/leases" not in r.path]


def test_a_policy_empties_a_node_and_the_next_pass_writes_nothing(
    fragmented, repo, reconcile, proxy, resource_versions
):
    reconcile("--kubeconfig", proxy.kubeconfig)

    assert fragmented.fleet.wait_ready("web") == ["busy", "busy"]
    assert len(proxy.seen("POST", "/eviction$")) == 1
    assert not proxy.seen("DELETE")
    taints = fragmented.api.get("Node", "idle")["spec"]["taints"]
    assert [(t["key"], t["effect"]) for t in taints] == [(DRAINED_TAINT, "PreferNoSchedule")]
    [consolidation] = repo.report()["consolidations"]
    [drain] = consolidation["drains"]
    assert (consolidation["reason"], drain["node"]) == ("Consolidating", "idle")
    assert [move["to"] for move in drain["moves"]] == ["busy"]
    assert "idle" in repo.subjects()[0]
    assert "clusters/default/status/gpuconsolidationpolicy/pool-a.yaml" in repo.files()

    fragmented.wait_until(lambda: len(fragmented.fleet.pods_on("idle")) == 1, "only the daemon")
    before = resource_versions(), repo.tip()
    proxy.clear()
    reconcile("--kubeconfig", proxy.kubeconfig, "--report-interval", "0s")
    assert writes_besides_the_lease(proxy) == []
    assert (resource_versions(), repo.tip()) == before
    assert "The last pass succeeded" in run("status").output


def test_a_gpu_node_is_migrating_while_its_pods_leave(fragmented, repo, reconcile, proxy):
    def phase():
        return fragmented.api.get("GPUNode", "idle")["status"]["phase"]

    repo.commit({"idle.yaml": gpu_node("idle")})
    during = []
    proxy.on("POST", "/eviction$").before(lambda _: during.append(phase()))
    reconcile("--kubeconfig", proxy.kubeconfig)
    assert (during, phase()) == (["Migrating"], "Running")


def test_a_dry_run_writes_nothing_at_all(fragmented, repo, reconcile, proxy):
    plan = reconcile("--dry-run", "--kubeconfig", proxy.kubeconfig, "-o", "json").json()
    assert [drain["node"] for drain in plan["consolidations"][0]["drains"]] == ["idle"]
    assert (proxy.writes, repo.tip()) == ([], None)


def test_no_evict_does_everything_but_drain(fragmented, repo, reconcile, proxy, reason):
    reconcile("--no-evict", "--kubeconfig", proxy.kubeconfig)
    assert not [write for write in proxy.writes if "/nodes/" in write.path or "/pods" in write.path]
    assert reason() == "EvictionsDisabled"
    assert [drain["node"] for drain in repo.report()["consolidations"][0]["later"]] == ["idle"]


def test_an_invalid_manifest_is_located_and_nothing_changes(fragmented, repo, reconcile, proxy):
    repo.commit({"second.yaml": policy("pool-b", utilizationThresholdPercent=150)})
    result = reconcile("--kubeconfig", proxy.kubeconfig, code=2)
    assert "second.yaml:11" in result.stderr
    assert "utilizationThresholdPercent" in result.stderr
    assert writes_besides_the_lease(proxy) == []
    assert "second.yaml" in repo.read("clusters/default/README.md")


def test_a_selector_that_matches_nothing_is_a_condition(repo, reconcile, reason):
    repo.commit({"policy.yaml": evicting_policy()})
    reconcile()
    assert reason() == "NoMatchingNodeSelector"


def test_a_policy_that_has_left_git_evicts_nothing_more(fragmented, repo, reconcile, proxy, reason):
    reconcile("--no-evict")
    repo.commit({"policy.yaml": None})
    reconcile("--kubeconfig", proxy.kubeconfig)
    assert not proxy.seen("POST", "/eviction$")
    assert reason() == "NotInGit"


def test_beside_the_vendor_s_controller_a_policy_is_only_reported(
    fragmented, repo, reconcile, proxy
):
    reconcile("--no-evict")
    theirs = available(fragmented) | {"reason": "NoCandidate", "message": ""}
    fragmented.api.patch(
        "GpuConsolidationPolicy",
        "pool-a",
        {"status": {"conditions": [theirs]}},
        subresource="status",
        manager="kubex",
    )
    reconcile("--kubeconfig", proxy.kubeconfig)
    assert writes_besides_the_lease(proxy) == []
    assert repo.report()["consolidations"][0]["reason"] == "ReportOnly"

    reconcile("--own-status", "GpuConsolidationPolicy")
    assert fragmented.fleet.wait_ready("web") == ["busy", "busy"]


def test_a_saved_snapshot_gives_the_live_plan_and_holds_no_env_value(
    fragmented, repo, reconcile, tmp_path
):
    reconcile("--no-evict")
    saved, dump = tmp_path / "snapshot.json", tmp_path / "dump.yaml"
    run("snapshot", saved)
    dump.write_text(fragmented.kubectl("get", "nodes,pods", "-A", "-o", "yaml"))

    live = run("plan", repo.work, "-o", "json").json()
    offline = run("plan", repo.work, "--snapshot", saved, "-o", "json").json()
    assert offline["consolidations"] == live["consolidations"]
    assert [item["action"] for item in offline["objects"]] == ["unchanged"]
    assert "an-env-value" in dump.read_text()
    assert "an-env-value" not in json.dumps(json.loads(saved.read_text()))

    [from_dump] = fleetpack.plan(repo.work, snapshots=[dump]).consolidations
    assert [drain.node for drain in from_dump.drains] == ["idle"]
    assert any("PodDisruptionBudget" in warning for warning in from_dump.warnings)
    assert "idle is to be emptied" in run("explain", "idle").output
    assert "busy stays" in run("explain", "busy", "--snapshot", saved, "--path", repo.work).output
