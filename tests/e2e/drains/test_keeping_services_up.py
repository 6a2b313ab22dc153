"""What a drain does about replacements that fail, flap or are late, and about slow exits."""

import pytest

from fleetpack.model.names import DELETION_COST, DETACHED_LABEL
from fleetpack.sandbox.kubelet import CRASHING, NEVER_READY, STOP_DELAY
from fleetpack.support import clock
from tests.support.commands import run

SURGE = {"surge": "needed", "downtime": "never"}


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def detached(scene):
    return scene.api.list("Pod", labels=DETACHED_LABEL)


def leave_a_surge_open(scene, replicas=1):
    """Return the original pods. The replacement is not Ready until it is told to be."""
    scene.pool(**SURGE | {"surge": "always"})
    originals = scene.deploy(on=["idle"] * replicas, annotations={NEVER_READY: "true"})
    scene.proxy.on("PATCH", "/pods/web-").after(scene.kill)
    scene.reconcile_until_killed()

    def replacement():
        return next((name for name in scene.pod_names("busy") if name.startswith("web")), None)

    return originals, scene.cluster.wait_until(replacement, "the replacement")


def test_once_a_replacement_has_failed_nothing_moves_until_someone_resumes(scene, reason):
    scene.pool("n1", "n2", min_ready="1s", cooldown="0s")
    names = ("a", "b", "c", "d")
    for name, node in zip(names, ("n1", "n1", "n2", "n2"), strict=True):
        scene.deploy(name, [node], annotations={CRASHING: "true"})
    scene.reconcile("--drain-timeout", "3s")
    for _ in range(2):
        scene.reconcile("--drain-timeout", "3s")
        assert (sum(map(scene.ready, names)), reason()) == (3, "ReplacementNotReady")
    assert scene.repo.ledger_rows()[0]["services_down"] == "1"
    assert "it has restarted" in run("status").output

    assert "has not recovered" in run("resume").stdout
    scene.reconcile("--drain-timeout", "1s")
    assert len(scene.evictions) == 2


def test_a_replacement_that_has_restarted_does_not_take_the_old_pods_place(scene):
    originals, replacement = leave_a_surge_open(scene)
    scene.set_ready(replacement, True)
    [container] = scene.api.get("Pod", replacement)["status"]["containerStatuses"]
    crashed = {"status": {"containerStatuses": [container | {"restartCount": 5}]}}
    scene.api.patch("Pod", replacement, crashed, subresource="status")
    scene.reconcile()

    scene.fleet.wait_ready("web")
    assert (uids(scene.fleet.pods("web")), scene.evictions) == (uids(originals), [])
    assert scene.ledger() == [("idle", "released", "ReplacementNotReady", 0)]


@pytest.mark.parametrize("cause", ["a pause", "a typo", "cleanup"])
def test_putting_a_pod_back_costs_the_replacement_and_no_original(scene, cause):
    originals, replacement = leave_a_surge_open(scene, replicas=2)
    scene.fleet.add_pdb("web", min_available=2)
    scene.set_ready(replacement, True)
    if cause == "a pause":
        run("pause")
        scene.reconcile()
    elif cause == "a typo":
        scene.repo.commit({"typo.yaml": "kind: ["})
        scene.reconcile(code=2)
    else:
        assert "Removed the surge of pod default/web-" in run("cleanup").stdout

    scene.fleet.wait_ready("web")
    pods = scene.fleet.pods("web")
    assert (uids(pods), scene.marks(), detached(scene)) == (uids(originals), [], [])
    assert not any(DELETION_COST in pod["metadata"]["annotations"] for pod in pods)


def test_a_pod_gets_its_whole_grace_period_whatever_the_time_out(scene):
    scene.pool()
    scene.deploy(annotations={STOP_DELAY: "6"}, spec={"terminationGracePeriodSeconds": 600})
    scene.place_before_answering()
    scene.reconcile("--drain-timeout", "3s")
    assert scene.ledger() == [("idle", "drained", "", 1)]


def test_a_pass_goes_past_its_budget_to_end_a_surge_whose_replacement_is_ready(scene):
    scene.pool(**SURGE, min_ready="4s")
    scene.deploy()

    def until_ready(_request):
        scene.cluster.wait_until(lambda: scene.ready() == 2, "the replacement")

    scene.proxy.on("PATCH", "/pods/web-").after(until_ready)
    scene.reconcile("--pass-budget", "1s")
    assert len(scene.evictions) == 1


def test_a_slow_replacement_does_not_end_the_pass_while_a_pod_is_detached(scene):
    scene.pool(**SURGE)
    scene.deploy(annotations={NEVER_READY: "true"})

    def heal(_request):
        [name] = (name for name in scene.pod_names("busy") if name.startswith("web"))
        scene.set_ready(name, True)

    scene.proxy.on("PATCH", "/nodes/idle$", where=lambda r: b"slow" in r.body).after(heal)
    with clock.use(clock.Clock(speed=2)):
        scene.reconcile("--pass-budget", "30s")
    assert (len(scene.evictions), scene.ledger()) == (1, [("idle", "drained", "", 1)])


def test_a_pass_that_must_leave_a_pod_detached_says_so(scene):
    scene.pool(**SURGE)
    [pod] = scene.deploy(annotations={NEVER_READY: "true"})
    told = scene.reconcile("--pass-budget", "1s").output
    assert f"ends the surge: default/{pod['metadata']['name']}" in told


def test_a_service_that_is_down_is_in_the_ledger_before_it_recovers(scene):
    scene.pool()
    scene.deploy(annotations={NEVER_READY: "true"})
    scene.reconcile("--pass-budget", "1s")
    assert [row["services_down"] for row in scene.repo.ledger_rows()] == ["1"]


@pytest.mark.parametrize("when", ["before the drain", "during it"])
def test_a_node_whose_annotations_are_full_can_always_be_opened(scene, when):
    def fill():
        annotations = scene.api.get("Node", "idle")["metadata"].get("annotations", {})
        used = sum(len(key) + len(text) for key, text in annotations.items())
        filler = {"filler": "x" * (256 * 1024 - used - len("filler"))}
        scene.api.patch("Node", "idle", {"metadata": {"annotations": filler}})

    scene.pool()
    if when == "during it":
        scene.interrupt()
        fill()
        run("pause")
    else:
        scene.deploy()
        fill()
    scene.reconcile()
    expected = ("released", "Paused", 1) if when == "during it" else ("vetoed", "JournalFull", 0)
    assert (scene.marks(), scene.ledger()) == ([], [("idle", *expected)])
