"""Surges, anchors and parallel drains, seen from a watch of our own."""

import pytest

from fleetpack.sandbox.kubelet import NEVER_READY, READY_DELAY, is_ready
from tests.support.objects import evicting_policy

SURGE = {"surge": "needed", "downtime": "never", "whole_gpu_nodes": "true"}
SHAPES = {"kai": {"fraction": "0.2"}, "kube-scheduler": {"fraction": None, "gpus": 1}}

# Each write of a steered surge: its method and path, and a text in its body.
WRITES = {
    "taint": ("PATCH", "/nodes/idle$", b"draining"),
    "anchor": ("POST", "/namespaces/fleetpack/pods$", b""),
    "intent to detach": ("PATCH", "/nodes/idle$", b"detaching"),
    "its copy": (None, "/configmaps", b"detaching"),
    "detach": ("PATCH", "/pods/web-", b""),
    "its record": ("PATCH", "/nodes/idle$", b"detached"),
    "anchor's removal": ("DELETE", "/pods/fleetpack-anchor", b""),
    "intent to evict": ("PATCH", "/nodes/idle$", b"asked"),
    "eviction": ("POST", "/eviction$", b""),
    "ending": ("PATCH", "/nodes/idle$", b'drain":"ended'),
}


class Service:
    """A Deployment of one replica on `idle`, and the fewest Ready pods that it has had since."""

    def __init__(self, scene, scheduler="kai", annotations=None, **options):
        scene.pool(**SURGE | options)
        slow = annotations or {READY_DELAY: "0.5"}
        [self.pod] = scene.deploy(annotations=slow, **SHAPES[scheduler])
        self.scene, [running] = scene, scene.fleet.pods("web")
        self._since = running["metadata"]["resourceVersion"]

    @property
    def fewest_ready(self):
        """Replays every change to a pod since the start, up to one that marks the end."""
        self.scene.fleet.add_pod("the-end", scheduler="none")
        ready, fewest = {self.pod["metadata"]["uid"]}, 1
        for event in self.scene.api.watch("Pod", self._since):
            pod, metadata = event["object"], event["object"]["metadata"]
            if metadata.get("name") == "the-end":
                return fewest
            if metadata.get("labels", {}).get("app") == "web":
                serves = event["type"] != "DELETED" and is_ready(pod)
                (ready.add if serves else ready.discard)(metadata["uid"])
                fewest = min(fewest, len(ready))
        raise AssertionError("the watch ended early")

    def assert_moved(self):
        scene = self.scene
        assert scene.fleet.wait_ready("web") == ["busy"]
        assert scene.ledger() == [("idle", "drained", "", 1)]
        assert scene.api.get("Deployment", "web")["metadata"]["generation"] == 1
        self.assert_never_down()

    def assert_never_down(self):
        assert self.fewest_ready == 1
        self.assert_nothing_left()

    def assert_nothing_left(self):
        labels = (pod["metadata"].get("labels", {}) for pod in self.scene.api.list("Pod"))
        assert not [key for keys in labels for key in keys if key.startswith("fleetpack.dev/")]


@pytest.mark.parametrize("scheduler", SHAPES)
def test_an_only_replica_under_a_budget_moves_without_going_down(scene, scheduler):
    service = Service(scene, scheduler)
    scene.fleet.add_pdb("web", min_available=1)
    scene.reconcile()
    service.assert_moved()
    assert scene.repo.ledger_rows()[0]["services_down"] == "0"


@pytest.mark.parametrize("write", WRITES)
def test_after_sigkill_the_next_pass_finishes_a_steered_surge(scene, write):
    service = Service(scene, steer="true")
    method, path, text = WRITES[write]
    rule = scene.proxy.on(method, path, where=lambda request: text in request.body)
    rule.after(scene.kill)
    scene.reconcile_until_killed()
    scene.reconcile()
    service.assert_moved()


def test_without_a_surge_the_same_watch_sees_the_service_go_down(scene):
    service = Service(scene, surge="never", downtime="allow")
    scene.reconcile()
    assert (service.fewest_ready, scene.repo.ledger_rows()[0]["services_down"]) == (0, "1")


def test_if_the_replacement_never_starts_the_old_pod_is_put_back(scene):
    service = Service(scene, annotations={NEVER_READY: "true"})
    scene.place_before_answering("PATCH", "/pods/web-")
    scene.reconcile("--drain-timeout", "1s")
    assert scene.fleet.wait_ready("web") == ["idle"]
    [pod] = scene.fleet.pods("web")
    assert pod["metadata"]["uid"] == service.pod["metadata"]["uid"]
    assert pod["metadata"]["ownerReferences"][0]["controller"] is True
    assert (scene.ledger(), scene.marks()) == ([("idle", "released", "ReplacementNotReady", 0)], [])
    service.assert_never_down()


@pytest.mark.parametrize("meanwhile", ["rolled", "scaled to 0", "deleted", "records lost"])
def test_whatever_happens_after_a_crash_a_pass_without_git_leaves_no_detached_pod(scene, meanwhile):
    service = Service(scene, steer="true")
    scene.proxy.on("PATCH", "/pods/web-").after(scene.kill)
    scene.reconcile_until_killed()
    if meanwhile == "rolled":
        template = {"metadata": {"annotations": {"revision": "2"}}}
        scene.api.patch("Deployment", "web", {"spec": {"template": template}})
    elif meanwhile == "scaled to 0":
        scene.api.patch("Deployment", "web", {"spec": {"replicas": 0}})
    elif meanwhile == "deleted":
        scene.api.delete("Deployment", "web")
    else:
        scene.api.delete("ConfigMap", "fleetpack-history", "fleetpack")
        scene.api.patch("Node", "idle", {"metadata": {"annotations": None}})
    scene.repo.bare.rename(scene.repo.bare.with_name("away"))
    scene.reconcile(code=1)

    if meanwhile in ("rolled", "records lost"):
        scene.fleet.wait_ready("web")
        assert service.fewest_ready == 1
    else:
        scene.cluster.wait_until(lambda: not scene.fleet.pods("web"), "the pods to go")
    service.assert_nothing_left()


@pytest.mark.parametrize("scheduler", SHAPES)
def test_an_anchor_draws_the_replacement_from_where_its_scheduler_would_put_it(scene, scheduler):
    scene.pool(steer="true", whole_gpu_nodes="true")
    scene.fleet.add_node("outside", gpus=2, pool="b", cpu="256")
    scene.deploy("stranger", ["outside"])
    scene.deploy(**SHAPES[scheduler])
    scene.reconcile()
    assert scene.fleet.wait_ready("web") == ["busy"]
    assert scene.api.list("Pod", "fleetpack") == []


def test_parallel_drains_overlap_their_waits_with_one_pod_at_a_time_without_a_node(scene):
    nodes = ("n1", "n2", "n3")
    scene.pool(*nodes, max_nodes="3", parallel="3")
    for name in nodes:
        scene.deploy(name, [name], annotations={NEVER_READY: "true"})
    homeless = []

    def count_homeless(_request):
        homeless.append(len(scene.fleet.pods_on("")))
        if len(homeless) == len(nodes):  # none is Ready, so all three waits overlap
            process.terminate()

    scene.proxy.on("POST", "/eviction$", times=None).before(count_homeless)
    with scene.spawn() as process:
        assert process.wait(60) == 0
    assert homeless == [0, 0, 0]


def test_the_lower_parallel_of_two_overlapping_policies_holds(scene):
    nodes = ("n1", "n2")
    scene.pool(*nodes, max_nodes="2", parallel="2")
    scene.repo.commit({"other.yaml": evicting_policy("pool-b", options={"max-nodes": "2"})})
    for name in nodes:
        scene.deploy(name, [name])
    scene.cluster.kubelet.treat_new_pods({READY_DELAY: "1.5"})
    ready = []
    scene.proxy.on("POST", "/eviction$", times=None).before(
        lambda _: ready.append(sum(map(scene.ready, nodes)))
    )

    scene.reconcile()

    assert ready == [2, 2]


def test_the_old_pod_stays_if_the_new_one_fails_while_the_intent_is_written(scene):
    service = Service(scene)

    def replacement():
        return next(name for name in scene.pod_names("busy") if name.startswith("web"))

    scene.fail_while_the_intent_is_written(replacement)
    scene.reconcile("--drain-timeout", "6s")
    assert (scene.evictions, service.fewest_ready) == ([], 1)
