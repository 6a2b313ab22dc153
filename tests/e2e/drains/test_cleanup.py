"""`cleanup` leaves nothing of ours on nodes and pods, with no Git and whatever else is broken."""

import pytest

from fleetpack.model.names import (
    DELETE_FIRST,
    DELETION_COST,
    DETACHED_LABEL,
    DRAINED_TAINT,
    JOURNAL_ANNOTATION,
)
from fleetpack.sandbox.kubelet import NEVER_READY
from tests.support.commands import run

KINDS = ("CustomResourceDefinition", "CronJob", "ServiceAccount", "ClusterRole", "ConfigMap")
THEIRS = {"key": "example.com/theirs", "effect": "PreferNoSchedule"}


def installed(scene):
    return {(kind, item["metadata"]["name"]) for kind in KINDS for item in scene.api.list(kind)}


def start_surge(scene):
    scene.pool(surge="needed", downtime="never", steer="true")
    return scene.deploy(annotations={NEVER_READY: "true"})[0]


def assert_as_before(scene, pod):
    assert scene.fleet.wait_ready("web") == ["idle"]
    [kept] = scene.fleet.pods("web")
    assert kept["metadata"]["uid"] == pod["metadata"]["uid"]
    assert DETACHED_LABEL not in kept["metadata"]["labels"]
    assert (scene.marks(), scene.api.list("Pod", "fleetpack")) == ([], [])


@pytest.mark.parametrize("records", ["whole", "damaged"])
def test_a_killed_surge_is_undone_and_nothing_is_installed(scene, records):
    pod = start_surge(scene)
    scene.proxy.on("PATCH", "/pods/web-").after(scene.kill)
    scene.reconcile_until_killed()
    if records == "damaged":
        damage = {"data": {"record.json": "{"}}
        scene.api.patch("ConfigMap", "fleetpack-history", damage, "fleetpack")
    before = installed(scene)

    assert "Removed the taint and journal of node idle." in run("cleanup").stdout
    assert_as_before(scene, pod)
    assert installed(scene) == before
    if records == "whole":
        assert [drain["reason"] for drain in scene.history()["unpublished"]] == ["CleanedUp"]


def test_a_running_job_is_paused_and_lets_go(scene):
    pod = start_surge(scene)
    with scene.spawn("--watch"):
        scene.cluster.wait_until(lambda: len(scene.fleet.pods("web")) == 2, "the surge")
        assert "The job is paused" in run("cleanup").stdout
        assert_as_before(scene, pod)
    assert "fleetpack cleanup" in run("resume").stdout


def test_every_key_goes_and_other_peoples_marks_stay(sandbox):
    def node(name, key, journal=None):
        ours = {"key": key, "effect": "NoSchedule"}
        annotations = {JOURNAL_ANNOTATION: journal} if journal else {}
        sandbox.fleet.add_node(name, taints=[ours, THEIRS], annotations=annotations)

    node("old", "fleetpack.dev/draining")
    node("later", DRAINED_TAINT, '{"format": 99, "instance": "fleetpack"}')
    node("foreign", DRAINED_TAINT, '{"format": 2, "instance": "team-b"}')
    assert "--namespace team-b" in run("cleanup", "--kubeconfig", sandbox.kubeconfig).stdout
    left = {n["metadata"]["name"]: len(n["spec"]["taints"]) for n in sandbox.api.list("Node")}
    assert left == {"old": 1, "later": 1, "foreign": 2}


def test_what_cannot_be_removed_is_named_and_fails_the_command(scene):
    for name in ("a", "b"):
        scene.fleet.add_node(name, taints=[{"key": DRAINED_TAINT, "effect": "NoSchedule"}])
    scene.proxy.on("PATCH", "/nodes/a$", times=None).fail(403)
    result = run("cleanup", "--kubeconfig", scene.proxy.kubeconfig, code=1)
    assert "could not remove the taint and journal of node a" in result.output
    assert scene.marks("b") == []


def test_our_deletion_costs_go_and_other_peoples_stay(cluster):
    cluster.fleet.add_node("n")
    costs = {"steered": "-003", "spared": DELETE_FIRST, "theirs": "-3"}
    for name, cost in costs.items():
        cluster.fleet.add_pod(name, "n", annotations={DELETION_COST: cost})
    run("cleanup")
    left = (pod["metadata"].get("annotations", {}) for pod in cluster.api.list("Pod"))
    assert [each[DELETION_COST] for each in left if each] == ["-3"]
