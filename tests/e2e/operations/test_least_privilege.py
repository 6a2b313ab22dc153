"""The installed job, with its own arguments, environment and ServiceAccount, at each step."""

import pytest

from fleetpack.sandbox.errors import ApiError
from fleetpack.support.files import MANIFESTS
from tests.support.commands import run
from tests.support.github_server import GitHubServer
from tests.support.jobs import built, container_of, job_in, pod_environment, printed, template_of
from tests.support.kinds import compute, vm_class
from tests.support.objects import evicting_policy, gpu_node

FORGE = ("--forge", "github")


@pytest.fixture
def site(repo):
    """The repository, over HTTP and for holders of the token only."""
    with GitHubServer(repo.bare) as server:
        yield server


@pytest.fixture
def in_pod(cluster, proxy, site, tmp_path):
    """Runs a command as the CronJob's pod would; by default, its own."""

    def run_there(*arguments, code=0):
        job = cluster.api.get("CronJob", "fleetpack", "fleetpack")
        secret = tmp_path / "pod" / container_of(job)["volumeMounts"][1]["mountPath"].lstrip("/")
        secret.mkdir(parents=True, exist_ok=True)
        (secret / "token").write_text(site.token)
        token = cluster.service_account_token("fleetpack", "fleetpack")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("KUBECONFIG", str(proxy.kubeconfig_for(token)))
            for name, value in pod_environment(job, tmp_path / "pod", "system").items():
                patch.setenv(name, value)
            return run(*(arguments or container_of(job)["args"]), code=code)

    return run_there


def test_each_step_s_job_does_all_its_work_and_is_refused_nothing(
    cluster, repo, site, palette, proxy, in_pod, add_pool, reason
):
    add_pool()
    cluster.fleet.add_pdb("a-web", max_unavailable=1)
    others = [gpu_node("a-idle"), vm_class(), compute(settingsRef={"name": "palette"})]
    repo.commit(
        {"policy.yaml": evicting_policy(), "others.yaml": others, "old.yaml": gpu_node("old")}
    )
    repo.git("switch", "--quiet", "--create", "change")
    head = repo.commit({"policy.yaml": evicting_policy(utilizationThresholdPercent=5)})
    number = site.add_pull(head)
    repo.git("push", "--quiet", "origin", f"HEAD:{site.head_ref(number)}")
    repo.git("switch", "--quiet", "main")

    run("install", "--repo", site.repo_url, "--palette-secret", "default/palette")
    assert "a-idle" in in_pod().stdout
    [pool] = in_pod("plan", repo.work, "-o", "json").json()["consolidations"]
    assert [drain["node"] for drain in pool["drains"]] == ["a-idle"]
    in_pod("review", "--repo", site.repo_url, "--pr", number, *FORGE)
    assert "a-idle" in site.pulls[number].comments[0].body
    in_pod("status")
    assert (proxy.writes, repo.tip()) == ([], None)

    run("install", "--step", "apply", "--", "--prune", "--pull-requests", *FORGE)
    in_pod()
    repo.commit({"old.yaml": None})
    in_pod()
    assert reason() == "EvictionsDisabled"
    assert cluster.api.get("Compute", "edge")["status"]["ready"] is True
    assert cluster.api.find("GPUNode", "old") is None

    run("install", "--step", "evict")
    in_pod()
    assert cluster.fleet.wait_ready("a-web") == ["a-busy"]
    assert any("a-idle" in subject for subject in repo.subjects())

    assert (
        "Removed the taint and journal of node a-idle" in run("install", "--step", "apply").stdout
    )
    repo.commit({"policy.yaml": None})
    in_pod()
    assert [(r.method, r.path) for r in proxy.requests if r.status == 403] == []


def test_a_step_s_roles_hold_back_a_job_that_tries_for_more(cluster, repo, site, in_pod, add_pool):
    add_pool()
    repo.commit({"policy.yaml": evicting_policy()})
    run("install", "--repo", site.repo_url)
    assert "cannot create leases" in in_pod("reconcile", "--repo", site.repo_url, code=1).stderr
    run("install", "--step", "apply")
    assert "HTTP 403" in in_pod("reconcile", "--repo", site.repo_url, code=1).stderr
    assert cluster.fleet.wait_ready("a-web") == ["a-idle"]


@pytest.mark.parametrize("workload", ["cronjob", "deployment"])
def test_the_manifests_and_their_pods_pass_the_restricted_level(sandbox, workload):
    options = ("--repo", "git@git.example.com:a/b.git", "--step", "evict", "--workload", workload)
    documents = printed(*options, "--palette-secret", "default/palette")
    base = job_in(built(MANIFESTS / "deploy" / ("watch" if workload == "deployment" else "")))

    def create(document, **query):
        path = sandbox.api.path(document["kind"], None, document["metadata"].get("namespace"))
        sandbox.api.request("POST", path, document, params={"fieldValidation": "Strict", **query})

    def pod_from(job):
        template = template_of(job)
        metadata = template["metadata"] | {"name": "trial", "namespace": "fleetpack"}
        return {"apiVersion": "v1", "kind": "Pod", **template, "metadata": metadata}

    for document in documents[:-1]:
        create(document)
    for job in (job_in(documents), base):
        create(job, dryRun="All")
        create(pod_from(job), dryRun="All")
        assert container_of(job)["securityContext"]["readOnlyRootFilesystem"] is True

    del container_of(base)["securityContext"]
    with pytest.raises(ApiError, match='violates PodSecurity "restricted'):
        create(pod_from(base), dryRun="All")
