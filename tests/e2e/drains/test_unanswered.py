"""The ledger is right about a pod that leaves after a request with no answer."""

import pytest

from fleetpack.sandbox.kubelet import STOP_DELAY
from tests.support.commands import run


def only_pod(scene, **shape):
    scene.pool()
    [pod] = scene.deploy(**shape)
    return pod["metadata"]["name"]


def kill_at_the_eviction(scene, *, reaches_the_server):
    rule = scene.proxy.on("POST", "/eviction$")
    if reaches_the_server:
        rule.after(scene.kill)
    else:
        rule.drop().before(scene.kill)
    scene.reconcile_until_killed()


def wait_gone(scene, pod):
    scene.cluster.wait_until(lambda: not scene.api.find("Pod", pod), "the pod to go")


def scale_to_nothing(scene):
    scene.api.patch("Deployment", "web", {"spec": {"replicas": 0}})
    scene.cluster.wait_until(lambda: not scene.fleet.pods("web"), "no pod")


def booked(scene):
    return [evictions for *_, evictions in scene.ledger()]


def is_replay(request):
    return request.is_watch and "fieldSelector" in request.query


@pytest.mark.parametrize("arguments", [(), ("--no-evict",)], ids=["taken up", "released"])
def test_an_eviction_counts_though_its_runner_node_and_replacement_are_gone(scene, arguments):
    only_pod(scene)
    kill_at_the_eviction(scene, reaches_the_server=True)
    scale_to_nothing(scene)
    if not arguments:
        scene.fleet.remove_node("idle")
    scene.proxy.on(where=is_replay).fail(503)
    scene.reconcile(*arguments)
    assert booked(scene) == [1]


def test_a_pod_that_someone_deleted_after_a_crash_is_no_eviction(scene):
    pod = only_pod(scene)
    kill_at_the_eviction(scene, reaches_the_server=False)
    scene.api.delete("Pod", pod)
    wait_gone(scene, pod)
    scene.fleet.wait_ready("web")
    scene.reconcile()
    assert booked(scene) == [0]


def test_an_eviction_counts_though_its_reply_and_the_watch_are_both_lost(scene):
    only_pod(scene)

    def lose_the_watch(_request):
        scene.proxy.on("GET", "^/api/v1/pods$", times=None, where=lambda _: blind).fail(503)
        scene.proxy.cut_watches()

    def remove_all_traces(_request):
        scale_to_nothing(scene)
        blind.clear()

    blind = [True]
    rule = scene.proxy.on("POST", "/eviction$").fail(504).after_forwarding()
    rule.before(lose_the_watch).after(remove_all_traces)
    scene.reconcile()
    assert booked(scene) == [1]


def test_once_the_api_server_has_forgotten_a_replacement_stands_for_the_eviction(scene):
    pod = only_pod(scene)
    kill_at_the_eviction(scene, reaches_the_server=True)
    wait_gone(scene, pod)
    scene.fleet.wait_ready("web")
    expired = scene.proxy.on(where=is_replay, times=None).fail(410)
    scene.reconcile()
    assert (booked(scene), expired.hits) == ([1], 1)


def test_an_eviction_counts_though_the_pod_collector_overwrites_its_reason(scene):
    pod = only_pod(scene, annotations={STOP_DELAY: "3600"})
    kill_at_the_eviction(scene, reaches_the_server=True)
    said = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"}
    status = {"phase": "Failed", "conditions": [said]}
    scene.api.patch("Pod", pod, {"status": status}, subresource="status")
    scene.fleet.remove_node("idle")
    scene.reconcile()
    assert booked(scene) == [1]


def test_a_request_that_takes_effect_after_its_drain_has_ended_counts(scene):
    pod = only_pod(scene)
    timing_out = scene.proxy.on("POST", "/eviction$", times=None).fail(504)
    timing_out.before(lambda _: run("pause", "--reason", "incident"))
    scene.reconcile()
    assert booked(scene) == [0]
    scene.api.evict(pod)
    scene.reconcile()
    assert booked(scene) == [1]
