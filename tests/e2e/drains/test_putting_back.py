"""A detached pod goes back to its ReplicaSet whatever else fails, and its failure stops nothing."""

import pytest

from fleetpack.model.names import DETACHED_LABEL
from fleetpack.sandbox.kubelet import NEVER_READY
from tests.support.commands import run

SURGE = {"surge": "needed", "downtime": "never"}


def detached(scene):
    return scene.api.list("Pod", labels=DETACHED_LABEL)


def test_every_pod_goes_back_though_the_history_cannot_be_written(scene):
    scene.pool("n1", "n2", max_nodes="2", parallel="2", **SURGE)
    for name in ("n1", "n2"):
        scene.deploy(name, [name], annotations={NEVER_READY: "true"})

    def stop(_request):
        scene.proxy.on("PUT", "/fleetpack-history$", times=None).fail(403)
        run("pause", "--reason", "incident")

    second_detach = scene.proxy.on("PATCH", "/pods/n", skip=1).after(stop)
    scene.reconcile(code=1)
    assert (second_detach.hits, detached(scene)) == (1, [])


@pytest.mark.parametrize(
    ("status", "message"),
    [(403, "forbidden"), (500, 'failed calling webhook "pods.example": connection refused')],
    ids=["no permission", "a dead webhook"],
)
def test_a_pod_that_cannot_be_put_back_is_reported_and_tried_again(scene, status, message):
    scene.pool(**SURGE)
    scene.deploy(annotations={NEVER_READY: "true"})
    scene.proxy.on("PATCH", "/pods/web-", skip=1, times=None).fail(status, message=message)
    scene.reconcile("--drain-timeout", "2s", code=1)
    scene.commit(cooldown="7m", **SURGE)
    assert "stays detached" in scene.reconcile(code=1).output
    [policy] = scene.api.list("GpuConsolidationPolicy")
    assert policy["metadata"]["annotations"]["fleetpack.dev/cooldown"] == "7m"

    scene.proxy.clear()
    scene.reconcile()
    assert detached(scene) == []


def test_an_ownerless_copy_of_a_detached_pod_is_left_alone(scene):
    scene.pool()
    scene.deploy()
    scene.fleet.add_pod("copy", "busy")
    scene.api.patch("Pod", "copy", {"metadata": {"labels": {DETACHED_LABEL: "abc"}}})
    scene.reconcile()
    assert (len(scene.evictions), scene.proxy.seen("PATCH", "/pods/")) == (1, [])
