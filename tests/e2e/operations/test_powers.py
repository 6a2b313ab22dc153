"""Surging and steering as the shipped ServiceAccount, and taking those powers away again."""

import msgspec
import pytest

from fleetpack.cluster.client import Target
from fleetpack.cluster.connection import Connection, connect
from fleetpack.cluster.errors import AdmissionError, ClusterError
from fleetpack.drains import surge
from fleetpack.drains.anchors import Anchors
from fleetpack.model.pods import Pod
from fleetpack.model.resources import PODS
from tests.support.commands import run
from tests.support.objects import policy

OPTIONS = {"min-ready": "0s", "cooldown": "0s"}


@pytest.fixture
def token(cluster):
    level = "pod-security.kubernetes.io/enforce=restricted"
    cluster.kubectl("label", "namespace", "fleetpack", level)
    run("install", "--step", "evict", "--allow", "none")
    return cluster.service_account_token("fleetpack", "fleetpack")


def test_the_job_surges_and_steers_once_allowed_but_may_not_change_an_image(
    cluster, repo, proxy, token
):
    for name, gpus in (("a-busy", 4), ("a-idle", 2), ("b-outside", 1)):
        cluster.fleet.add_node(name, gpus=gpus, pool=name[0])
    cluster.fleet.add_pod("training", "a-busy", gpus=2)
    # Left alone, KAI would put the replacement on this shared card.
    cluster.fleet.add_deployment("other", ["b-outside"], fraction="0.5")
    cluster.fleet.add_deployment("a-web", ["a-idle"], fraction="0.2")
    cluster.fleet.add_pdb("a-web", min_available=1)
    repo.commit({"policy.yaml": policy(options=OPTIONS)})
    as_job = ("--kubeconfig", proxy.kubeconfig_for(token))
    run("reconcile", "--repo", repo.url, *as_job)
    assert not proxy.seen("POST", "/eviction$")

    run("install", "--allow", "steer,surge")
    [old] = cluster.fleet.pods("a-web")
    job = connect(Connection(as_job[1])).as_dry_run()

    def image_is_held():
        change = [{"op": "replace", "path": "/spec/containers/0/image", "value": "other"}]
        try:
            job.json_patch(Target(PODS, old["metadata"]["name"], "default"), change)
        except ClusterError as error:
            return isinstance(error, AdmissionError) and "may not change a pod's spec" in str(error)
        return False

    cluster.wait_until(image_is_held, "the API server to refuse another image")
    [pool] = run("plan", repo.work, "-o", "json").json()["consolidations"]
    assert [move["method"] for drain in pool["drains"] for move in drain["moves"]] == ["surge"]
    proxy.clear()
    run("reconcile", "--repo", repo.url, *as_job)

    assert cluster.fleet.wait_ready("a-web") == ["a-busy"]
    to_pods = [
        (r.method, r.path.split("/")[4], r.status) for r in proxy.writes if "/pods" in r.path
    ]
    assert to_pods == [
        ("POST", "fleetpack", 201),
        ("PATCH", "default", 200),
        ("DELETE", "fleetpack", 200),
        ("POST", "default", 201),
    ]
    assert [(r.method, r.path) for r in proxy.requests if r.status == 403] == []


@pytest.mark.parametrize("less", [("--step", "observe"), ("--allow", "none")])
def test_taking_the_powers_away_leaves_no_detached_pod_and_no_anchor(
    cluster, token, add_pool, less
):
    add_pool()
    run("install", "--allow", "steer,surge")
    [found] = cluster.fleet.pods("a-web")
    pod = msgspec.convert(found, Pod)
    job = connect(Connection(cluster.kubeconfig_for_service_account("fleetpack", "fleetpack")))
    cluster.stop_schedulers()
    assert Anchors(job, "fleetpack").create(pod, "a-busy")
    surge.detach(job, pod)

    assert f"Removed the surge of pod {pod.key}" in run("install", *less).stdout
    restored = cluster.api.get("Pod", pod.metadata.name)["metadata"]
    assert restored["labels"] == found["metadata"]["labels"]
    assert restored["ownerReferences"] == found["metadata"]["ownerReferences"]
    assert cluster.api.list("Pod", "fleetpack") == []
