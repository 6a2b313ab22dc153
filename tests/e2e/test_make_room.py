"""Room for a waiting pod, on the real kube-scheduler and on the KAI stand-in."""

import time
from datetime import timedelta

import pytest

from fleetpack.sandbox.kubelet import is_ready
from fleetpack.sandbox.waiting import wait_until
from fleetpack.sandbox.workload import PodShape
from tests.support.objects import evicting_policy


def whole_gpus(fleet):
    """No node can be emptied, and none has the four GPUs that are free in all."""
    for name in "abc":
        fleet.add_node(name, gpus=8, pool="a")
    fleet.add_deployment("web", [*"a" * 7, *"b" * 6, *"c" * 7], gpus=1)
    return ["web"], PodShape(gpus=4)


def shares(fleet):
    """Every card is in use, and the shares on b's would fit on the others."""
    for name in "abc":
        fleet.add_node(name, pool="a")
    fleet.add_deployment("train", ["a", "c"], fraction="0.75")
    fleet.add_deployment("web", ["b", "b"], fraction="0.25")
    return ["train", "web"], PodShape(gpus=1, scheduler="kai-scheduler")


def add_waiting_pod(api, shape):
    pod = shape.template("job")
    pod["metadata"] |= {"name": "job", "namespace": "default"}
    api.create({"apiVersion": "v1", "kind": "Pod", **pod})
    (verdict,) = wait_until(
        lambda: api.get("Pod", "job", "default")["status"].get("conditions"), "a verdict"
    )
    assert verdict["reason"] == "Unschedulable"


@pytest.mark.timeout(500)  # the passes are bound by CPU, which a busy machine has little of
@pytest.mark.parametrize("scene", [whole_gpus, shares])
def test_the_waiting_pod_runs_and_then_nothing_moves(cluster, repo, reconcile, scene, monkeypatch):
    monkeypatch.setattr("fleetpack.rules.waiting.PATIENCE", timedelta(0))
    api, fleet = cluster.api, cluster.fleet
    workloads, shape = scene(fleet)
    add_waiting_pod(api, shape)
    # Neither a threshold nor a cooldown keeps consolidation from undoing it.
    options = {"make-room": "true", "whole-gpu-nodes": "true", "cooldown": "0s"}
    document = evicting_policy(options=options, requeueAfter="1s", utilizationThresholdPercent=100)
    repo.commit({"policy.yaml": document})

    def places():
        return {
            pod["metadata"]["uid"]: pod["spec"].get("nodeName")
            for pod in api.list("Pod", "default")
        }

    before = places()
    reconcile()
    wait_until(lambda: is_ready(api.get("Pod", "job", "default")), "the waiting pod to run")
    assert api.get("Pod", "job", "default")["spec"]["nodeName"] == "b"
    for name in workloads:
        fleet.wait_ready(name)
    after = places()
    assert [before[uid] for uid in before.keys() - after.keys()] == ["b", "b"]

    time.sleep(1)  # requeueAfter
    for _ in range(20):
        reconcile()
    assert places() == after
    assert not any(node["spec"].get("taints") for node in api.list("Node"))
    (row,) = repo.ledger_rows()
    assert (row["node"], row["goal"], row["evictions_achieved"]) == ("b", "make-room", "2")
    assert "default/job" in row["arrivals"]
