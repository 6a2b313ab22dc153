"""Making the cluster match Git, beside other writers."""

import json

from tests.support.objects import gpu_node, policy


def spec_of(cluster, name="n1"):
    return cluster.api.get("GPUNode", name)["spec"]


def applies(proxy):
    return [r.path for r in proxy.writes if "apply-patch" in r.headers["content-type"]]


def test_only_what_differs_is_applied(cluster, repo, reconcile, proxy):
    repo.commit({"a.yaml": [gpu_node("n1", costPerHour="1"), gpu_node("n2"), policy()]})
    reconcile()
    repo.commit({"a.yaml": [gpu_node("n1", costPerHour="2"), gpu_node("n2"), policy()]})
    reconcile("--kubeconfig", proxy.kubeconfig)
    assert applies(proxy) == ["/apis/tensor-fusion.ai/v1/gpunodes/n1"]
    assert cluster.api.get("GPUNode", "n1")["status"]["observedGeneration"] == 2


def test_a_lost_reply_to_the_inventorys_write_fails_nothing(cluster, repo, reconcile, proxy):
    repo.commit({"a.yaml": gpu_node("n1", costPerHour="1")})
    writes_it = proxy.on("POST", "/configmaps$", where=lambda request: b"inventory" in request.body)
    lost = writes_it.drop(after_forwarding=True)
    reconcile("--kubeconfig", proxy.kubeconfig)
    assert (lost.hits, spec_of(cluster)["costPerHour"]) == (1, "1")


def test_a_change_made_with_kubectl_is_repaired_and_reported_by_field(cluster, repo, reconcile):
    repo.commit({"a.yaml": gpu_node("n1", costPerHour="1")})
    reconcile()
    edit = {"spec": {"costPerHour": "9", "gpuCardIndices": [0]}}
    cluster.kubectl("patch", "gpunode", "n1", "--type=merge", "-p", json.dumps(edit))
    cluster.kubectl("label", "gpunode", "n1", "on-call=note")

    [synced] = reconcile("-o", "json").json()["synced"]
    assert synced["changes"] == [
        {"field": "spec.costPerHour", "before": "9", "after": "1"},
        {"field": "spec.gpuCardIndices", "before": [0], "after": None},
    ]
    live = cluster.api.get("GPUNode", "n1")
    assert live["spec"] == {"costPerHour": "1", "manageMode": "AutoSelect"}
    assert live["metadata"]["labels"] == {"on-call": "note"}


def test_a_conflict_names_the_other_manager_and_is_adopted_only_when_asked(
    cluster, repo, reconcile
):
    cluster.api.apply(gpu_node("n1", costPerHour="5"), manager="pricing-operator")
    repo.commit({"a.yaml": [gpu_node("n1", costPerHour="1"), gpu_node("n2")]})
    assert "pricing-operator manages spec.costPerHour" in reconcile(code=1).stderr
    assert spec_of(cluster)["costPerHour"] == "5"
    assert cluster.api.find("GPUNode", "n2")

    published = repo.tip()
    reconcile(code=1)
    assert repo.tip() == published
    reconcile("--force-conflicts")
    assert spec_of(cluster)["costPerHour"] == "1"


def test_a_field_removed_from_git_goes_even_after_kubectl_apply(cluster, repo, reconcile, proxy):
    labels = {"labels": {"team": "ml", "tier": "gold"}}
    first = gpu_node("n1", labels, costPerHour="1", manageMode="Manual", gpuCardIndices=[0])
    cluster.kubectl("apply", "-f", "-", stdin=json.dumps(first))
    cluster.api.patch("GPUNode", "n1", {"spec": {"cloudVendorParam": "x"}}, manager="operator")
    repo.commit({"a.yaml": gpu_node("n1", {"labels": {"team": "ml"}}, costPerHour="1")})

    reconcile()
    live = cluster.api.get("GPUNode", "n1")
    assert live["spec"] == {"costPerHour": "1", "manageMode": "AutoSelect", "cloudVendorParam": "x"}
    assert live["metadata"]["labels"] == {"team": "ml"}
    reconcile("--kubeconfig", proxy.kubeconfig)
    assert applies(proxy) == []


def test_another_controller_may_set_a_field_that_git_leaves_to_its_default(
    cluster, repo, reconcile, proxy
):
    cluster.api.apply(gpu_node("n1", manageMode="Provisioned"), manager="operator")
    repo.commit({"a.yaml": gpu_node("n1")})
    reconcile("--kubeconfig", proxy.kubeconfig)
    assert (applies(proxy), spec_of(cluster)) == ([], {"manageMode": "Provisioned"})
    assert reconcile("--no-apply", "-o", "json").json()["synced"] == []


def test_a_policy_that_another_controller_has_narrowed_evicts_nothing(cluster, repo, reconcile):
    cluster.fleet.add_node("a", pool="a")
    cluster.fleet.add_node("b", pool="a")
    cluster.fleet.add_deployment("web", ["a"], fraction="0.25")
    cluster.fleet.add_deployment("api", ["b"], fraction="0.5")
    cluster.api.apply(policy(utilizationThresholdPercent=10), manager="operator")
    repo.commit({"a.yaml": policy()})
    [pool] = reconcile("-o", "json").json()["consolidations"]
    assert (pool["reason"], pool["drains"]) == ("NotApplied", [])
    assert "spec.utilizationThresholdPercent" in pool["message"]
    assert cluster.fleet.wait_ready("web") == ["a"]


def test_a_new_source_is_adopted_once_under_no_apply_too(cluster, repo, reconcile):
    repo.commit({"old/a.yaml": gpu_node("n1"), "new/a.yaml": gpu_node("n1")})
    reconcile("--path", "old")
    assert "--adopt" in reconcile("--path", "new", "--no-apply", code=2).stderr
    reconcile("--path", "new", "--no-apply", "--adopt")
    reconcile("--path", "new", "--no-apply")


def test_a_key_removed_from_a_selector_goes(cluster, repo, reconcile):
    wide = policy(nodeSelector={"matchLabels": {"pool": "a", "zone": "east"}})
    cluster.kubectl("apply", "-f", "-", stdin=json.dumps(wide))
    narrow = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
    repo.commit({"a.yaml": policy(nodeSelector=narrow)})
    reconcile()
    assert cluster.api.get("GpuConsolidationPolicy", "pool-a")["spec"]["nodeSelector"] == narrow


def test_no_apply_leaves_specs_to_another_tool_and_does_the_rest(cluster, repo, reconcile, proxy):
    cluster.fleet.add_node("a", pool="a")
    cluster.fleet.add_node("b", pool="a")
    cluster.fleet.add_deployment("web", ["a"], fraction="0.25")
    cluster.fleet.add_deployment("api", ["b"], fraction="0.5")
    cluster.api.apply(policy(utilizationThresholdPercent=10), manager="kustomize-controller")
    repo.commit({"a.yaml": [policy(), gpu_node("a")]})

    outcome = reconcile("--no-apply", "--kubeconfig", proxy.kubeconfig, "-o", "json").json()
    assert [item["result"] for item in outcome["synced"]] == ["pending", "pending"]
    assert outcome["consolidations"][0]["reason"] == "NotApplied"
    assert (applies(proxy), proxy.seen("POST", "/eviction$")) == ([], [])

    cluster.api.apply(policy(), manager="kustomize-controller")
    reconcile("--no-apply")
    assert len(set(cluster.fleet.wait_ready("web"))) == 1
    assert cluster.api.find("GPUNode", "a") is None


def test_one_refused_object_stops_no_other_and_its_secret_is_not_echoed(
    cluster, repo, reconcile, proxy
):
    secret = '{"key": "vendor-secret-value"}'
    repo.commit({"a.yaml": [gpu_node("n1", cloudVendorParam=secret), gpu_node("n2")]})
    proxy.on("PATCH", "/gpunodes/n1$").fail(422, message=f"Invalid value: {json.dumps(secret)}")
    result = reconcile("--kubeconfig", proxy.kubeconfig, code=1)
    assert cluster.api.get("GPUNode", "n2")["status"]["phase"] == "Pending"
    published = "".join(repo.read(path) for path in repo.files())
    assert "GPUNode/n1" in result.stderr
    assert "vendor-secret-value" not in result.output + published


def test_a_partial_view_of_the_cluster_is_never_acted_on(cluster, repo, reconcile, proxy):
    repo.commit({"a.yaml": policy()})
    proxy.on("GET", "/api/v1/pods$", times=None).fail(403, message="user cannot list pods")
    result = reconcile("--kubeconfig", proxy.kubeconfig, code=1)
    assert "grant the permission to list pods" in result.stderr
    assert all("/leases" in write.path for write in proxy.writes)


def test_an_overlapping_run_says_who_holds_the_lease_and_exits_0(cluster, repo, reconcile):
    repo.commit({"a.yaml": gpu_node("n1")})
    spec = {
        "holderIdentity": "the-other-pod",
        "leaseDurationSeconds": 25,
        "renewTime": "2999-01-01T00:00:00.000000Z",
    }
    metadata = {"name": "fleetpack", "namespace": "fleetpack"}
    cluster.api.create({"kind": "Lease", "metadata": metadata, "spec": spec})
    assert "the-other-pod holds the Lease" in reconcile().stderr
    assert (cluster.api.find("GPUNode", "n1"), repo.tip()) == (None, None)


def test_a_run_that_loses_the_lease_stops_writing(cluster, repo, reconcile, proxy):
    repo.commit({"a.yaml": gpu_node("n1")})

    def take_over(_):
        cluster.api.patch("Lease", "fleetpack", {"spec": {"holderIdentity": "next"}}, "fleetpack")
        looks = len(proxy.seen("GET", "/leases/"))
        cluster.wait_until(lambda: len(proxy.seen("GET", "/leases/")) > looks, "a renewal")

    proxy.on("GET", "^/apis$").before(take_over)
    result = reconcile("--kubeconfig", proxy.kubeconfig, "--lease-duration", "6s", code=1)
    assert "next has taken the Lease" in result.stderr
    assert (cluster.api.find("GPUNode", "n1"), repo.tip()) == (None, None)
