"""Another tool applies the objects, and fleetpack takes them from the cluster."""

import json

import pytest

from tests.support.commands import run
from tests.support.jobs import container_of, job_in, printed
from tests.support.objects import evicting_policy, gpu_node, node, pod


@pytest.fixture
def applied_by_helm(cluster, repo):
    cluster.fleet.add_node("busy", gpus=4, pool="a")
    cluster.fleet.add_pod("large", "busy", gpus=2)
    cluster.fleet.add_node("idle", gpus=2, pool="a")
    cluster.fleet.add_deployment("web", ["idle", "idle"], fraction="0.2")
    for document in (evicting_policy(), gpu_node("idle", costPerHour="2")):
        cluster.api.apply(document, manager="helm")
    repo.commit({"policy.yaml": "kind: GpuConsolidationPolicy\nspec: {{ .Values.spec }}"})
    return cluster


def test_a_pass_drains_and_reports_but_applies_nothing(applied_by_helm, repo, reconcile, proxy):
    reconcile("--from-cluster", "--kubeconfig", proxy.kubeconfig)
    assert applied_by_helm.fleet.wait_ready("web") == ["busy", "busy"]
    [drain] = repo.report()["drains"]
    assert (drain["node"], drain["result"], drain["costPerHour"]) == ("idle", "drained", "2")
    to_objects = [r.path for r in proxy.writes if ".ai/" in r.path or b"inventory" in r.body]
    assert {path.rpartition("/")[2] for path in to_objects} == {"status"}


def test_a_policy_that_goes_in_mid_drain_evicts_nothing_more(applied_by_helm, reconcile, proxy):
    proxy.on("POST", "/eviction$").after(
        lambda _: applied_by_helm.api.delete("GpuConsolidationPolicy", "pool-a")
    )
    reconcile("--from-cluster", "--kubeconfig", proxy.kubeconfig)
    assert len(proxy.seen("POST", "/eviction$")) == 1
    assert "taints" not in applied_by_helm.api.get("Node", "idle")["spec"]


def test_a_plan_leaves_out_an_invalid_object_and_says_so(tmp_path):
    fleet = [node("a"), node("b"), pod("p", "a", 0.1, card=0), pod("q", "b", 0.5, card=0)]
    objects = [
        evicting_policy(),
        evicting_policy("odd", options={"max-nodes": "many"}),
        gpu_node("a", manageMode=7),
    ]
    (path := tmp_path / "dump.json").write_text(json.dumps({"items": fleet + objects}))
    plan = run("plan", "--from-cluster", "--snapshot", path, "-o", "json").json()
    assert [(item["name"], item["action"]) for item in plan["objects"]] == [("pool-a", "unchanged")]
    assert [drain["node"] for drain in plan["consolidations"][0]["drains"]] == ["a"]
    assert sorted((problem["object"], problem["severity"]) for problem in plan["problems"]) == [
        ("GPUNode/a", "warning"),
        ("GpuConsolidationPolicy/odd", "warning"),
    ]


def test_install_passes_it_on_and_what_needs_manifests_is_refused():
    job = job_in(printed("--from-cluster"))
    assert "--from-cluster" in container_of(job)["args"]
    for refused in (
        ("plan", "fleet"),
        ("reconcile", "--repo", "fleet", "--prune"),
        ("reconcile", "--repo", "fleet", "--pull-requests"),
    ):
        assert "reads no manifests" in run(*refused, "--from-cluster", code=2).output
    assert (
        "--prune"
        in run("install", "--print", "--no-crds", "--from-cluster", "--", "--prune", code=2).output
    )
    assert "or --from-cluster" in run("plan", code=2).output
