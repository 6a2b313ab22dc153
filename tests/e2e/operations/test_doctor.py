"""`doctor` finds each fault, says how to mend it, and changes nothing."""

import re
from datetime import timedelta

from fleetpack.cluster.capture import capture
from fleetpack.cluster.connection import Connection, connect
from fleetpack.doctor.autoscalers import check_autoscalers
from fleetpack.doctor.checks import Check, Diagnosis, diagnosis_document
from fleetpack.install.admission import admission_policies
from fleetpack.model.resources import NODES, PODS
from fleetpack.model.rules import PoolRules
from fleetpack.model.selectors import LabelSelector
from fleetpack.model.snapshot import Need
from fleetpack.report.terminal import to_terminal
from fleetpack.support.files import MANIFESTS
from tests.support.commands import run
from tests.support.git_server import Grant
from tests.support.github_server import GitHubServer
from tests.support.jobs import built
from tests.support.kinds import compute, settings
from tests.support.objects import gpu_node, policy
from tests.support.palette import API_KEY, Palette, host


def findings(*arguments, code, result="failed"):
    """By area: the messages and remedies of the checks with that result."""
    diagnosis = run("doctor", "-o", "json", *arguments, code=code).json()
    assert diagnosis["healthy"] == (code == 0)
    found = {}
    for check in diagnosis["checks"]:
        if check["result"] == result:
            assert check["remedy"] or result == "ok"
            said = f"{check['message']} {check['remedy']} "
            found[check["area"]] = found.get(check["area"], "") + said
    return found


def test_a_sound_installation_passes_and_nothing_is_written(cluster, repo, proxy):
    repo.commit({"policy.yaml": policy()})
    run("install", "--repo", repo.url, "--step", "evict")
    output = run("doctor", "--kubeconfig", proxy.kubeconfig).output
    assert "0 failures, 0 warnings" in output
    said = " ".join(output.split())
    assert re.search(
        r"evict: all \d+ permissions are granted to the ServiceAccount fleetpack/", said
    )
    assert "1 manifest" in said
    assert [write.path for write in proxy.writes if not write.path.endswith("reviews")] == []
    assert repo.git("branch", bare=True).split() == ["*", "main"]


def test_without_a_cluster_git_is_still_checked(repo):
    repo.commit({"policy.yaml": policy(utilizationThresholdPercent=150)})
    failed = findings("--repo", repo.url, code=1)
    assert "no cluster to talk to" in failed["cluster"]
    assert "policy.yaml:11" in failed["git"]


def test_rejected_credentials_and_a_missing_crd_are_named(cluster, repo, proxy):
    failed = findings("--kubeconfig", proxy.kubeconfig_for("an-expired-token"), code=1)
    assert "rejects these credentials" in failed["cluster"]
    proxy.on("GET", "/customresourcedefinitions/gpunodes", times=None).fail(404)
    repo.commit({"policy.yaml": policy()})
    options = ("--kubeconfig", proxy.kubeconfig, "--repo", repo.url)
    assert "no manifest needs it" in findings(*options, code=0, result="ok")["crds"]
    repo.commit({"node.yaml": gpu_node("gpu-1")})
    failed = findings(*options, "-n", "absent", code=1)
    assert "gpunodes.tensor-fusion.ai is missing Run `fleetpack install" in failed["crds"]
    assert "namespace absent does not exist" in failed["job"]


def test_a_missing_permission_fails_only_the_step_that_is_asked_for(cluster):
    run("install", "--step", "apply")
    as_job = ("--kubeconfig", cluster.kubeconfig_for_service_account("fleetpack", "fleetpack"))
    for whose in ((), as_job):
        assert findings(*whose, "--step", "apply", code=0) == {}
        failed = findings(*whose, "--step", "evict", code=1)["permissions"]
        assert "get, watch, patch nodes; watch pods" in failed
        assert "install --step evict" in failed
    assert findings("--step", "evict", "--own-permissions", code=0) == {}


def test_git_and_its_host_are_tried_with_the_token(cluster, repo, monkeypatch):
    repo.commit({"policy.yaml": policy()})
    with GitHubServer(repo.bare) as site:
        site.tokens["a-token-that-reads"] = Grant("reader", writes=False)
        run("install", "--repo", site.repo_url, "--step", "apply")

        monkeypatch.setenv("FLEETPACK_TOKEN", "a-revoked-token")
        failed = findings("--forge", "github", code=1)
        assert failed.keys() == {"git", "forge", "job"}
        assert "create secret generic fleetpack-git --from-file=token" in failed["job"]
        assert "a-revoked-token" not in str(failed)

        metadata = {"name": "fleetpack-git", "namespace": "fleetpack"}
        cluster.api.create({"kind": "Secret", "metadata": metadata, "stringData": {"token": "x"}})
        monkeypatch.setenv("FLEETPACK_TOKEN", "a-token-that-reads")
        failed = findings("--forge", "github", code=1)
        assert "needs write access" in failed["git"]
        assert "only read" in failed["forge"]

        monkeypatch.setenv("FLEETPACK_TOKEN", site.token)
        run("install", "--", "--pull-requests", "--forge", "github")
        assert {"git", "forge"} <= findings(code=0, result="ok").keys()
        assert site.writes == []


def test_palette_needs_a_readable_secret_and_a_valid_key(cluster):
    cluster.api.create(settings())
    cluster.api.create(compute(settingsRef={"name": "palette"}))
    with Palette([host("edge-1")]) as palette:
        cluster.api.apply(palette.secret_object(apiKey=API_KEY + "-revoked"), manager="test")
        run("install")
        assert "--palette-secret default/palette" in findings(code=1)["palette"]
        run("install", "--palette-secret", "default/palette")
        failed = findings(code=1)["palette"]
        assert ("apiKey" in failed, API_KEY in failed) == (True, False)
        cluster.api.apply(palette.secret_object(), manager="test")
        assert "1 edge host" in findings(code=0, result="ok")["palette"]


def test_a_pass_warns_of_a_compute_whose_secret_it_may_not_read(cluster, repo, reconcile, proxy):
    cluster.api.create(settings())
    repo.commit({"compute.yaml": compute(settingsRef={"name": "palette"})})
    proxy.on("GET", "/secrets/palette", times=None).fail(403, message="no such right")
    said = " ".join(reconcile("--kubeconfig", proxy.kubeconfig).output.split())
    assert "cannot list its edge hosts: cannot get secrets palette in namespace default" in said


def test_competing_controllers_are_warnings(cluster):
    cluster.api.apply(policy(), manager="kustomize-controller")
    tracked = {"annotations": {"argocd.argoproj.io/tracking-id": "fleet:/GPUNode:/n"}}
    cluster.api.apply(gpu_node(metadata=tracked), manager="kubectl")
    status = {"status": {"phase": "Running"}}
    cluster.api.patch("GPUNode", "n", status, subresource="status", manager="tensor-fusion")
    cluster.fleet.add_node("n", labels={"karpenter.sh/nodepool": "gpu"})
    cluster.fleet.add_pod("descheduler", labels={"app.kubernetes.io/name": "descheduler"})

    warned = findings(code=0, result="warning")["controllers"]
    for expected in (
        "Flux manages 1 GpuConsolidationPolicy object Give the job --no-apply",
        "Argo CD manages 1 GPUNode object",
        "stop tensor-fusion and give the job --own-status GPUNode",
        "Karpenter manages 1 GPU node",
        "a descheduler runs in default",
    ):
        assert expected in warned
    for leaving_it in (("--", "--no-apply"), ("--reset", "--from-cluster")):
        run("install", *leaving_it)
        assert "Flux" not in findings(code=0, result="warning")["controllers"]


def test_no_fault_is_cut_off_however_many_there_are():
    long = "; ".join(f"clause {number}" for number in range(200))
    checks = [Check("palette", "warning", f"fault-{n}", f"remedy-{n}") for n in range(120)]
    diagnosis = Diagnosis(healthy=False, checks=(*checks, Check("git", "failed", long)))
    said = " ".join(to_terminal(diagnosis_document(diagnosis)).split())
    assert all(f"fault-{n}. → remedy-{n}" in said for n in range(120))
    assert long in said


def test_a_policy_that_wants_a_power_and_a_power_without_its_policy_are_named(cluster, repo):
    repo.commit({"policy.yaml": policy()})
    run("install", "--repo", repo.url, "--step", "evict", "--allow", "surge")
    warned = findings(code=0, result="warning")["permissions"]
    assert "so pool-a can't steer" in warned
    assert "install --step evict --allow steer,surge" in warned
    cluster.kubectl("delete", "validatingadmissionpolicybinding", "fleetpack-surge")
    assert "policy that narrows it is missing" in findings(code=1)["permissions"]


def test_a_job_that_another_tool_applied_is_checked_with_its_variables(cluster, repo):
    repo.commit({"fleet/policy.yaml": policy(), "broken.yaml": policy(unknown=1)})
    variables = {"FLEETPACK_REPO": repo.url, "FLEETPACK_PATH": "fleet"}
    metadata = {"name": "fleetpack-settings", "namespace": "fleetpack"}
    cluster.api.create({"kind": "ConfigMap", "metadata": metadata, "data": variables})
    for document in built(MANIFESTS / "deploy"):
        cluster.api.apply(document, manager="argocd-controller")
    passed = findings(code=0, result="ok")
    assert f"a cronjob at the observe step follows {repo.url}" in passed["job"]
    assert "1 manifest" in passed["git"]

    journal = {"fleetpack.dev/drain-journal": '{"format": 1, "instance": "fleetpack"}'}
    cluster.fleet.add_node("left", labels={"fleetpack.dev/drain": "drained"}, annotations=journal)
    failed = findings("--step", "apply", code=1)
    assert "Have argocd-controller apply" in failed["permissions"]
    assert re.search("left on left.*fleetpack cleanup", failed["job"])


def test_a_surge_is_tried_as_the_job_so_that_admission_s_refusal_shows(cluster, repo, add_pool):
    add_pool()
    repo.commit({"policy.yaml": policy()})
    run("install", "--repo", repo.url, "--step", "evict")
    assert "was admitted" in findings(code=0, result="ok")["permissions"]
    [pod] = cluster.fleet.pods("a-web")
    assert "pod-template-hash" in pod["metadata"]["labels"]

    [policy_, binding, *_] = admission_policies("fleetpack")[2:]
    policy_["spec"]["validations"] = [{"expression": "false", "message": "labels are frozen"}]
    policy_["metadata"]["name"] = binding["metadata"]["name"] = binding["spec"]["policyName"] = "no"
    cluster.api.create(policy_)
    cluster.api.create(binding)
    cluster.wait_until(lambda: run("doctor", code=None).code, "the policy to be in force")
    assert "labels are frozen" in findings(code=1)["permissions"]


def test_karpenter_s_warnings_clear_once_its_node_pools_are_right(sandbox, proxy):
    sandbox.fleet.add_node("n", gpus=1, labels={"karpenter.sh/nodepool": "gpu"})
    client = connect(Connection(proxy.kubeconfig))
    snapshot = capture(client, [Need(NODES), Need(PODS)], "fleetpack")

    def warning(hold=0, **disruption):
        pool = {"metadata": {"name": "gpu"}, "spec": {"disruption": disruption}}
        proxy.on("GET", "/karpenter.sh/v1/nodepools").answer(200, {"metadata": {}, "items": [pool]})
        rules = PoolRules(
            policy="a", selector=LabelSelector(), hold_drained=timedelta(minutes=hold)
        )
        checks = check_autoscalers(client, snapshot, [rules])
        return "".join(f"{c.message} {c.remedy}" for c in checks if c.result != "ok")

    assert "may move their pods" in warning(consolidationPolicy="WhenEmptyOrUnderutilized")
    assert "never removes" in warning(consolidationPolicy="WhenEmpty", consolidateAfter="Never")
    assert warning(budgets=[{"nodes": "0", "reasons": ["Underutilized"]}]) == ""
    assert warning(consolidationPolicy="WhenEmpty") == ""
    assert "Remove fleetpack.dev/hold-drained" in warning(15, consolidationPolicy="WhenEmpty")
