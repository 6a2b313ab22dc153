"""What the installed job does with the kinds of object that its checks read, and without them."""

import pytest

from fleetpack.sandbox.kubelet import is_ready
from fleetpack.sandbox.workload import PodShape
from tests.support.commands import run
from tests.support.objects import merged, policy
from tests.support.owners import ROLLOUT_HASH, thing

ANY_SCHEMA = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
ROLLOUTS = thing(
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    "rollouts.argoproj.io",
    "",
    spec={
        "group": "argoproj.io",
        "scope": "Namespaced",
        "names": {"kind": "Rollout", "plural": "rollouts"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": ANY_SCHEMA}],
    },
)


@pytest.fixture
def reconcile(cluster, repo, proxy):
    """Runs a pass with the ServiceAccount and the admission policies that `install` makes."""
    run("install", "--step", "evict")
    repo.commit({"policy.yaml": policy(options={"min-ready": "0s"})})
    kubeconfig = proxy.kubeconfig_for(cluster.service_account_token("fleetpack", "fleetpack"))
    return lambda: run("reconcile", "--repo", repo.url, "--kubeconfig", kubeconfig, "-o", "json")


def test_a_job_that_may_not_list_deployments_syncs_but_evicts_nothing(
    cluster, add_pool, proxy, reconcile
):
    add_pool()
    withheld = (["apps"], ["scheduling.k8s.io"])  # this cluster has no PodGroups in the second
    for role in cluster.api.list("ClusterRole"):
        if role["metadata"]["name"].startswith("fleetpack"):
            rules = [rule for rule in role["rules"] if rule["apiGroups"] not in withheld]
            cluster.api.patch("ClusterRole", role["metadata"]["name"], {"rules": rules})
    can_list = ("auth", "can-i", "--list", "--as", "system:serviceaccount:fleetpack:fleetpack")
    cluster.wait_until(lambda: "deployments" not in cluster.kubectl(*can_list), "the new roles")

    [pool] = reconcile().json()["consolidations"]
    [kept] = (entry for entry in pool["kept"] if entry["node"] == "a-idle")
    assert (kept["reason"], "deployments.apps" in kept["message"]) == ("MissingPermission", True)
    assert "podgroups" not in kept["message"]
    assert not proxy.seen("POST", "/eviction$")
    assert cluster.api.find("GpuConsolidationPolicy", "pool-a")


@pytest.fixture
def rollouts(cluster):
    cluster.api.create(ROLLOUTS)
    cluster.kubectl("wait", "--for=condition=Established", "crd/rollouts.argoproj.io")
    yield
    cluster.kubectl("delete", "crd/rollouts.argoproj.io")
    cluster.api.forget_kinds()


def test_an_argo_rollouts_only_replica_surges(cluster, proxy, rollouts, reconcile):
    """Argo's controller doesn't run. It leaves a ReplicaSet at rest alone, as this test does."""
    api, fleet = cluster.api, cluster.fleet
    fleet.add_node("idle", gpus=2, pool="a")
    status = {"currentPodHash": "abc", "stableRS": "abc"}
    spec = {"replicas": 1, "strategy": {"canary": {}}}
    api.create(thing("argoproj.io/v1alpha1", "Rollout", "web", "default", spec=spec, status=status))
    template = merged(
        PodShape(fraction="0.2").template("web"), {"metadata": {"labels": {ROLLOUT_HASH: "abc"}}}
    )
    spec = {"selector": {"matchLabels": template["metadata"]["labels"]}, "template": template}
    api.create(thing("apps/v1", "ReplicaSet", "web-abc", "default", spec=spec))
    cluster.wait_until(lambda: any(map(is_ready, fleet.pods("web"))), "the pod to start on idle")
    fleet.add_node("busy", gpus=4, pool="a")
    fleet.add_pod("training", "busy", gpus=2)

    reconcile()
    [new] = fleet.pods("web")
    assert (new["spec"]["nodeName"], new["metadata"]["labels"][ROLLOUT_HASH]) == ("busy", "abc")
    writes = [(r.method, r.status) for r in proxy.writes if "/namespaces/default/pods" in r.path]
    assert writes == [("PATCH", 200), ("POST", 201)]
