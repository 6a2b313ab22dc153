"""Whatever dies, the next pass leaves no node closed and no workload short."""

import threading
from collections import Counter

import pytest

from fleetpack.sandbox.kubelet import START_DELAY

# How each write shows, and which of its kind it is. Events change nothing, and a death before a
# write is a death after the one before it.
WRITES = {
    "taint": ("/nodes/", b"", 1),
    "first intent": ("/nodes/", b"asked", 1),
    "its copy": ("/configmaps", b"asked", 1),
    "first eviction": ("/eviction", b"", 1),
    "its record": ("/nodes/", b"evicted", 1),
    "second intent": ("/nodes/", b"asked", 2),
    "second eviction": ("/eviction", b"", 2),
    "ending": ("/nodes/", b'drain":"ended', 1),
    "history": ("/configmaps", b"drained", 1),
    "hold": ("/nodes/", b'drain":"held', 1),
    "reopening": ("/nodes/", b'drain":"drained', 1),
}


def is_drain_write(request):
    parts = ("/nodes/", "/eviction", "fleetpack-history")
    return request.is_write and any(p in request.path or p.encode() in request.body for p in parts)


class Guarded:
    """Three replicas, two on `idle`, under a budget, and the fewest that were ever left serving."""

    def __init__(self, scene):
        scene.pool()
        scene.deploy(on=["idle", "idle", "busy"], annotations={START_DELAY: "0.3"})
        scene.fleet.add_pdb("web", min_available=1)
        self.scene, self.fewest_ready = scene, 3
        self._triggers, self._seen = {}, Counter()
        scene.proxy.on(where=is_drain_write, times=None).after(self._written)

    def after(self, write, callback):
        self._triggers[write] = callback

    def _written(self, request):
        self.fewest_ready = min(self.fewest_ready, self.scene.ready())
        for write, callback in self._triggers.items():
            path, text, number = WRITES[write]
            if path in request.path and text in request.body:
                self._seen[write] += 1
                if self._seen[write] == number:
                    callback()

    def assert_drained_once(self):
        scene = self.scene
        assert scene.taints() == ["drained:PreferNoSchedule"]
        assert scene.ready() == 3
        assert scene.fleet.wait_ready("web") == ["busy"] * 3
        assert self.fewest_ready == 2
        assert len(set(scene.evictions)) == 2
        assert scene.ledger() == [("idle", "drained", "", 2)]
        assert list(scene.history()["moved"]) == ["default/Deployment/web"]


@pytest.mark.parametrize("write", WRITES)
def test_after_sigkill_the_next_pass_finishes_the_drain(scene, write):
    guarded = Guarded(scene)
    guarded.after(write, scene.kill)
    scene.reconcile_until_killed()
    scene.reconcile()
    guarded.assert_drained_once()


def test_a_drain_outlives_a_restart_of_the_api_server(scene):
    guarded = Guarded(scene)
    restart = threading.Thread(target=scene.cluster.restart_api_server)
    guarded.after("first eviction", restart.start)
    scene.reconcile("--lease-duration", "2m")
    restart.join()
    guarded.assert_drained_once()


def test_sigterm_leaves_a_journal_that_the_next_pass_goes_on_from(scene):
    guarded = Guarded(scene)
    with scene.spawn() as process:
        guarded.after("first eviction", process.terminate)
        assert process.wait(60) == 0
    assert (scene.taints(), len(scene.evictions)) == (["draining:NoSchedule"], 1)
    scene.reconcile()  # the Lease was released
    guarded.assert_drained_once()


def test_lost_replies_and_throttling_evict_no_pod_twice_and_no_two_together(scene):
    scene.pool()
    scene.deploy(on=["idle", "idle"], annotations={START_DELAY: "0.3"})
    ready = []
    scene.proxy.on("PATCH", "/nodes/idle$").drop(after_forwarding=True)
    scene.proxy.on("POST", "/eviction$").drop(after_forwarding=True)
    scene.proxy.on("POST", "/eviction$").fail(429, retry_after=1)
    scene.proxy.on("POST", "/eviction$").before(lambda _: ready.append(scene.ready()))
    scene.reconcile()
    assert (ready, len(scene.evictions)) == ([2], 2)
    assert scene.ledger() == [("idle", "drained", "", 2)]


def test_a_run_that_loses_the_lease_evicts_nothing_more(scene):
    scene.pool()
    scene.deploy()
    usurper = {"spec": {"holderIdentity": "another"}}
    scene.on_taint(lambda: scene.api.patch("Lease", "fleetpack", usurper, "fleetpack"))
    assert "another has taken the Lease" in scene.reconcile(code=1).output
    assert not scene.proxy.seen("POST", "/eviction$")
