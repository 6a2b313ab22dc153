"""How pods move, where they land, and that a settled fleet stays still."""

import time

import pytest

from fleetpack.sandbox.kubelet import START_DELAY, STOP_DELAY, is_ready
from fleetpack.sandbox.workload import PodShape


def test_replicas_move_singly_workloads_together_and_events_tell_why(scene):
    scene.pool()
    slow = {START_DELAY: "1.5"}
    scene.deploy(on=["idle", "idle"], annotations=slow)
    scene.deploy("api", annotations=slow)
    commit, serving = scene.commit(), []
    rule = scene.proxy.on("POST", "/eviction$", times=None)
    rule.after(lambda _: serving.append((scene.ready("web"), scene.ready("api"))))
    scene.reconcile()

    assert min(web for web, _ in serving) == 1
    assert (1, 0) in serving
    assert not [pod for pod in scene.evictions if "reservation" in pod]
    assert scene.repo.ledger_rows()[0]["landings_as_predicted"] == "3"
    ours = [e for e in scene.api.list("Event") if e["source"].get("component") == "fleetpack"]
    assert all(commit[:12] in event["message"] for event in ours)
    [told] = [event for event in ours if event["involvedObject"]["name"] == "api"]
    assert told["involvedObject"]["uid"] == scene.api.get("Deployment", "api")["metadata"]["uid"]
    assert "It was the only replica, so the service is down" in told["message"]
    [log] = [path for path in scene.repo.files() if "/moves/" in path]
    assert scene.repo.read(log).count("default/Deployment/web,") == 2
    assert sorted((event["involvedObject"]["kind"], event["reason"]) for event in ours) == [
        *[("Deployment", "PodMoved")] * 3,
        ("GpuConsolidationPolicy", "DrainStarted"),
        ("GpuConsolidationPolicy", "Drained"),
        ("Node", "DrainStarted"),
        ("Node", "Drained"),
        *[("Pod", "Consolidated")] * 3,
    ]


def test_a_stateful_pod_that_returns_under_its_name_is_evicted_once(scene):
    scene.pool()
    scene.api.patch("Node", "busy", {"spec": {"unschedulable": True}})
    template = PodShape(fraction="0.2", annotations={STOP_DELAY: "0.3"}).template("db")
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": "db"}}, "template": template}
    scene.api.create(
        {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec}
    )
    scene.cluster.wait_until(lambda: scene.ready("db") == 2, "the StatefulSet")
    scene.api.patch("Node", "busy", {"spec": {"unschedulable": False}})
    scene.reconcile()
    assert sorted(scene.evictions) == ["db-0", "db-1"]
    assert [(p["spec"]["nodeName"], is_ready(p)) for p in scene.fleet.pods("db")] == [
        ("busy", True)
    ] * 2


def test_gpu_only_asks_for_static_pods_and_evicts_ownerless_ones(scene):
    scene.pool(strategy="gpu-only")
    scene.deploy("ballast", ["busy"], fraction="0.9")
    scene.deploy()
    scene.fleet.add_pod("loner", "idle")
    stays = {"kubernetes.io/config.mirror": "hash", STOP_DELAY: "600"}
    scene.fleet.add_pod("static", "idle", annotations=stays)
    scene.reconcile()
    assert {"loner", "static"} < set(scene.evictions)
    assert scene.ledger() == [("idle", "drained", "", 3)]


def test_a_node_whose_pod_would_land_badly_is_never_tainted_and_another_is_drained(scene):
    scene.pool("idle", "other", cooldown="0s")
    scene.fleet.add_node("outside", gpus=1, pool="b")
    scene.deploy("stranger", ["outside"])
    scene.deploy(fraction="0.1")
    scene.deploy("api", ["other"], fraction="0.95")
    kept = scene.kept()
    scene.reconcile()
    assert scene.ledger() == [("other", "drained", "", 1)]
    assert kept["idle"] == "WouldLeavePool"
    assert not scene.proxy.seen("PATCH", "/nodes/idle$")


def test_a_node_that_we_emptied_is_closed_while_it_would_draw_pods(scene):
    scene.empty_a_tempting_node()
    assert scene.taints("small") == ["drained:PreferNoSchedule"]
    time.sleep(1)  # requeueAfter
    scene.reconcile()
    assert scene.fleet.wait_ready("web") == ["busy", "busy"]
    assert scene.taints("small") == scene.taints("idle") == ["drained:PreferNoSchedule"]


def test_a_cooldown_holds_across_nodes_and_runs(scene):
    scene.pool("idle", "other", max_nodes="2")
    scene.deploy(on=["idle", "other"])
    scene.reconcile()
    time.sleep(1)  # requeueAfter
    scene.reconcile()
    assert [row[1] for row in scene.ledger()] == ["drained"]
    assert len(scene.evictions) == 1


def test_a_failed_push_causes_no_second_drain_and_loses_no_outcome(scene):
    scene.pool()
    scene.deploy()
    with scene.repo.refusing_pushes():
        scene.reconcile(code=1)
    scene.reconcile()
    assert (scene.ledger(), len(scene.evictions)) == ([("idle", "drained", "", 1)], 1)


@pytest.mark.timeout(500)  # the passes are bound by CPU, which a busy machine has little of
def test_twenty_passes_over_a_settled_fleet_evict_nothing_and_write_nothing(scene):
    scene.pool("idle", "other", "spare", cooldown="0s", max_nodes="100%", whole_gpu_nodes="true")
    scene.deploy(on=["idle", "idle"])
    scene.fleet.add_deployment("whole", ["other"], gpus=1)  # kube-scheduler would open `spare`
    assert scene.kept()["other"] == "WouldOpenNode"
    scene.reconcile()
    assert scene.ledger() == [("idle", "drained", "", 2)]
    time.sleep(1)  # requeueAfter
    scene.reconcile()
    scene.proxy.clear()
    for _ in range(20):
        scene.reconcile()
    assert [request.path for request in scene.proxy.writes if "/leases" not in request.path] == []
    assert not [request for request in scene.proxy.requests if request.is_watch]
