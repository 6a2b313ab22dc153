"""Beside an autoscaler: steered scale-downs, swaps, a pod that comes in mid-surge, a short day."""

import pytest

from benchmarks.day.demand import Day
from benchmarks.day.play import Arm, Setting, play
from fleetpack.model.names import DELETION_COST, PLACEHOLDER_LABEL
from fleetpack.sandbox.autoscaler import INSTANCE_TYPE, InstanceType
from fleetpack.sandbox.kubelet import NEVER_READY
from fleetpack.support import clock
from tests.support.commands import run, spawned
from tests.support.objects import POOL_LABEL, policy

CARD = {"nvidia.com/gpu.product": "NVIDIA-L4"}
QUICK = {"whole-gpu-nodes": "true", "min-ready": "0s", "cooldown": "0s"}
SWAPPING = QUICK | {"replace-nodes": "true", "cost-per-hour": "gpu-8=8,gpu-2=2"}


def costs(cluster):
    found = (pod["metadata"].get("annotations", {}) for pod in cluster.api.list("Pod"))
    return sorted(each[DELETION_COST] for each in found if DELETION_COST in each)


def placeholders(cluster):
    return cluster.api.list("Pod", labels=PLACEHOLDER_LABEL)


def test_a_scale_down_empties_a_node_and_the_costs_go_with_the_policy(cluster, repo, reconcile):
    for name in ("a", "b", "c"):
        cluster.fleet.add_node(name, gpus=4, pool="a")
    cluster.fleet.add_pod("notebook", "b", gpus=2)
    cluster.fleet.add_deployment("web", ["a", "a", "a", "b", "c"], gpus=1)
    repo.commit({"policy.yaml": policy()})
    reconcile()

    cluster.api.patch("Deployment", "web", {"spec": {"replicas": 4}})

    # By itself, the ReplicaSet would have taken one of the three pods on a.
    assert cluster.fleet.wait_ready("web") == ["a", "a", "a", "b"]
    assert costs(cluster) == ["-001", "-002", "-003"]
    repo.commit({"policy.yaml": policy(pool="other")})
    reconcile()
    assert costs(cluster) == []


@pytest.fixture
def asked(cluster, repo, reconcile):
    """One pod is on an 8-GPU node, and a pass has asked for a smaller node."""
    cluster.fleet.add_node("large", gpus=8, pool="a", labels=CARD | {INSTANCE_TYPE: "gpu-8"})
    cluster.fleet.add_deployment("model", ["large"], gpus=1)
    repo.commit({"policy.yaml": policy(options=SWAPPING)})
    reconcile()
    [placeholder] = placeholders(cluster)
    return lambda: cluster.api.get("Pod", placeholder["metadata"]["name"], "fleetpack")


def test_a_lone_pod_moves_to_the_cheaper_node_that_its_placeholder_brings(
    cluster, repo, reconcile, asked
):
    small = InstanceType("gpu-2", 2, 2, CARD | {POOL_LABEL: "a"})
    with cluster.booting_nodes(0), cluster.autoscaling([small], look_seconds=0.2):
        new = cluster.wait_until(lambda: asked()["spec"].get("nodeName"), "a node")

    reconcile()

    assert cluster.fleet.wait_ready("model") == [new]
    assert placeholders(cluster) == []
    [row] = repo.ledger_rows()
    assert (row["goal"], row["result"], row["services_down"]) == ("replace", "drained", "0")


def test_the_wrong_node_ends_a_swap_untouched_and_no_other_is_asked_for(
    cluster, repo, reconcile, asked
):
    [before] = cluster.fleet.pods("model")
    labels = CARD | {INSTANCE_TYPE: "gpu-2"}
    cluster.fleet.add_node("wrong", gpus=2, pool="a", labels=labels)
    cluster.wait_until(lambda: asked()["spec"].get("nodeName"), "a node")
    cluster.api.patch("Node", "wrong", {"metadata": {"labels": dict.fromkeys(CARD, "Tesla-T4")}})

    assert "wrong is no cheaper, or has another card" in reconcile().stderr
    cluster.fleet.remove_node("wrong")
    reconcile()

    assert placeholders(cluster) == []
    assert cluster.fleet.pods("model") == [before]


def test_cleanup_removes_a_placeholder(cluster, asked):
    assert "the placeholder pod" in run("cleanup").stdout
    assert placeholders(cluster) == []


def test_a_pod_that_only_the_closed_node_can_take_gets_it_in_mid_surge(cluster, repo):
    for name in ("busy", "idle"):
        cluster.fleet.add_node(name, gpus=8, pool="a")
    cluster.fleet.add_pod("resident", "busy", gpus=6)
    [original] = cluster.fleet.add_deployment("model", ["idle"], gpus=1)
    cluster.kubelet.treat_new_pods({NEVER_READY: "true"}, app="model")
    repo.commit({"policy.yaml": policy(options=QUICK)})

    with spawned("reconcile", "--repo", repo.url) as job:
        cluster.wait_until(lambda: len(cluster.fleet.pods("model")) == 2, "the surge")
        cluster.fleet.add_pod("large", gpus=4)
        assert job.wait(100) == 0

    cluster.wait_until(lambda: cluster.api.get("Pod", "large")["spec"].get("nodeName") == "idle")
    cluster.fleet.wait_ready("model")
    assert cluster.fleet.pods("model")[0]["metadata"]["uid"] == original["metadata"]["uid"]
    assert [row["reason"] for row in repo.ledger_rows()] == ["PendingPod"]


@pytest.mark.long
@pytest.mark.timeout(500)
@pytest.mark.parametrize("fractions", [False, True], ids=["whole GPUs", "KAI"])
def test_a_short_day_gives_up_nodes_and_takes_no_service_down(sandbox, tmp_path, fractions):
    def has_shrunk(record):
        """Say whether a node that an eviction helped to empty has gone, five minutes ago."""
        past = [change for change in record.changes if change.at < clock.monotonic() - 300]
        left = {c.state.node for c in past if c.kind == "Pod" and c.state and c.state.evicted}
        return any(c.kind == "Node" and c.state is None and c.name in left for c in past)

    day = Day(seed=2, seconds=1600, services=12, fractions=fractions)
    setting = Setting(day, speed=60, ends_when=has_shrunk)

    result = play(sandbox, setting, Arm({"replace-nodes": "true", "threshold": "100"}), tmp_path)

    assert result.figures.seconds_down == 0
    assert result.figures.gpu_hours_paid > result.figures.gpu_hours_requested > 0
    assert result.savings["paidGpuHours"] > result.savings["requestedGpuHours"] > 0
    assert "Traceback" not in (tmp_path / "fleetpack.log").read_text()
