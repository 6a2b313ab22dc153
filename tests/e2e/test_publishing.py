"""The report's way back to Git."""

import json

import pytest

from fleetpack.sandbox.kubelet import NEVER_READY, is_ready
from tests.support.commands import run
from tests.support.objects import evicting_policy, gpu_node


def test_reports_on_the_source_branch_make_no_loop(cluster, repo, reconcile):
    repo.commit({"policy.yaml": evicting_policy()})
    source = repo.commit({"clusters/default/a.yaml": gpu_node("a")})
    arguments = ("--report-branch", "main", "--report-interval", "0s", "--prune")
    reconcile(*arguments)
    first = repo.tip("main")
    outcome = reconcile(*arguments, "-o", "json").json()
    assert source != first == repo.tip("main")
    assert (outcome["commit"], outcome["problems"]) == (source, [])
    assert "clusters/default/a.yaml" in repo.files("main")


def test_clusters_share_a_report_branch(cluster, repo, reconcile):
    repo.commit({"east/a.yaml": gpu_node("a"), "west/b.yaml": gpu_node("b")})
    run("install", "--crds-only", "--namespace", "west")
    reconcile("--path", "east", "--cluster-name", "east", "--prune")
    reconcile("--path", "west", "--cluster-name", "west", "--prune", "--namespace", "west")
    assert [item["name"] for item in repo.report("east")["objects"]] == ["a"]
    assert [item["name"] for item in repo.report("west")["objects"]] == ["b"]


def test_a_second_cluster_under_one_name_is_refused_before_it_acts(cluster, repo, reconcile):
    repo.commit({"a.yaml": gpu_node("a")})
    first = {"format": 1, "time": "2026-06-01T12:00:00Z", "clusterUid": "the-first-cluster"}
    theirs = repo.commit({"clusters/default/report.json": json.dumps(first)})
    refused = reconcile("--report-branch", "main", code=2)
    assert "another cluster reports under the name" in refused.stderr
    assert (repo.tip("main"), cluster.api.list("GPUNode")) == (theirs, [])

    reconcile("--report-branch", "main", "--adopt")
    report = json.loads(repo.read("clusters/default/report.json", "main"))
    assert report["clusterUid"] == cluster.api.find("Namespace", "kube-system")["metadata"]["uid"]
    reconcile("--report-branch", "main")


def test_a_commit_that_changes_no_manifest_is_not_reported(cluster, repo, reconcile):
    repo.commit({"a.yaml": gpu_node("a")})
    reconcile()
    published = repo.tip()
    repo.commit({"README.md": "Our fleet."})
    reconcile("--report-interval", "0s")
    assert repo.tip() == published


def test_an_unreachable_repository_fails_the_pass_and_shows_in_status(cluster, repo, tmp_path):
    failed = run("reconcile", "--repo", (tmp_path / "gone.git").as_uri(), code=1)
    assert "gone.git" in failed.stderr
    last = run("status", "-o", "json").json()["lastPass"]
    assert (last["succeeded"], last["lastSuccess"]) == (False, None)
    assert "gone.git" in last["errors"][0]


@pytest.fixture
def pool(cluster, repo):
    """`idle` can be emptied onto `busy`, once it has a pod."""
    cluster.fleet.add_node("busy", gpus=4, pool="a")
    cluster.fleet.add_pod("anchor", "busy", gpus=2)
    cluster.fleet.add_node("idle", gpus=2, pool="a")
    repo.commit({"policy.yaml": evicting_policy()})


def test_a_replacement_that_recovers_later_empties_no_node_again(cluster, repo, reconcile, pool):
    cluster.fleet.add_deployment("web", ["idle"], fraction="0.2", annotations={NEVER_READY: "true"})
    assert reconcile("--drain-timeout", "3s").stdout.startswith("Emptied idle")
    [replacement] = cluster.fleet.pods("web")
    recovered = {"metadata": {"annotations": {NEVER_READY: None}}}
    cluster.api.patch("Pod", replacement["metadata"]["name"], recovered)
    cluster.wait_until(lambda: all(map(is_ready, cluster.fleet.pods("web"))), "the replacement")

    summary = "Followed up the earlier drain of idle."
    assert reconcile("-o", "json").json()["summary"] == summary
    assert run("status", "-o", "json").json()["lastPass"]["summary"] == summary


def test_a_drain_that_waits_to_be_published_empties_no_node_again(cluster, repo, reconcile, pool):
    cluster.fleet.add_deployment("web", ["idle"], fraction="0.2")
    with repo.refusing_pushes():
        assert reconcile(code=1).stdout.startswith("Emptied idle")
        again = reconcile(code=1).stdout
    assert again.startswith("Followed up the earlier drain of idle and found")
    assert reconcile().stdout.startswith("Followed up the earlier drain of idle.")
    assert "**This pass** followed up the earlier" in repo.read("clusters/default/README.md")
    assert repo.subjects()[0].startswith("default: emptied idle")
