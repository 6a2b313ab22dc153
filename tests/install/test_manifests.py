"""What `install --print` and the kustomize bases hold."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from fleetpack.install import bases
from fleetpack.install.installation import STEPS
from fleetpack.install.permissions import permissions
from fleetpack.install.workloads import USER
from fleetpack.model.resources import Resource
from fleetpack.model.snapshot import Need
from fleetpack.planning.needs import needs
from fleetpack.sandbox.certificates import Authority
from fleetpack.support.files import MANIFESTS
from tests.support.commands import run
from tests.support.jobs import built, container_of, job_in, printed, template_of

REPO = ("--repo", "https://git.example.com/platform/fleet.git")
MODELS = "models:\n  Example-Z9: {tflops: 100, memory: 48Gi}  # ours\n"
ROOT = Path(__file__).parents[2]


def grants(documents):
    return {
        (verb, resource, group)
        for document in documents
        for rule in document.get("rules", ())
        for verb in rule["verbs"]
        for resource in rule["resources"]
        for group in rule["apiGroups"]
    }


def test_observing_lists_all_that_planning_needs_and_writes_nothing():
    granted = grants(printed())
    assert {("list", need.resource.plural, need.resource.group) for need in needs()} <= granted
    assert {verb for verb, _, _ in granted} == {"get", "list"}


def test_a_new_kind_gets_its_permissions_by_itself():
    widgets = Resource("example.com", "v1", "Widget", "widgets")
    needed = (*needs(), Need(widgets, managed_versions=("v1",)))
    found = {
        step: {(p.verbs, p.subresource) for p in permissions(step, needed) if p.resource == widgets}
        for step in STEPS
    }
    assert found == {
        "observe": {(("list",), "")},
        "apply": {(("create", "patch", "delete"), ""), (("patch",), "status")},
        "evict": set(),
    }


def test_only_the_evict_step_touches_nodes_and_pods_and_none_deletes_a_pod():
    def writes(step):
        return {
            (verb, resource)
            for verb, resource, _ in grants(printed("--step", step))
            if resource.startswith(("pods", "nodes")) and verb not in ("get", "list", "watch")
        }

    assert writes("apply") == set()
    assert writes("evict") == {("patch", "nodes"), ("create", "pods/eviction")}


def test_a_drain_may_watch_all_that_it_needs_fresh():
    watched = {("watch", n.resource.plural, n.resource.group) for n in needs() if n.watched}
    assert {grant for grant in grants(printed("--step", "evict")) if grant[0] == "watch"} == watched


@pytest.mark.parametrize(
    ("power", "kind", "verbs"),
    [("steer", "Role", ["create", "delete"]), ("surge", "ClusterRole", ["patch"])],
)
def test_a_power_adds_one_rule_after_the_policy_that_narrows_it(tmp_path, power, kind, verbs):
    plain = printed("--step", "evict")
    added = [each for each in printed("--step", "evict", "--allow", power) if each not in plain]
    policy = "ValidatingAdmissionPolicy"
    assert [each["kind"] for each in added] == [policy, f"{policy}Binding", kind, f"{kind}Binding"]
    assert added[2]["rules"] == [{"apiGroups": [""], "resources": ["pods"], "verbs": verbs}]
    assert printed("--step", "apply", "--allow", power) == printed("--step", "apply")

    shutil.copytree(MANIFESTS / "deploy", tmp_path / "deploy")
    overlay = {"resources": ["deploy"], "components": ["deploy/rbac/evict", f"deploy/rbac/{power}"]}
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    found = built(tmp_path)
    assert all(each in found for each in added[1:])
    [judge] = (each["spec"] for each in found if each["kind"] == policy)
    assert judge["validations"] == added[0]["spec"]["validations"]
    [users] = re.findall(r"matches\('(.*)'\)", judge["matchConditions"][0]["expression"])
    assert re.match(users, "system:serviceaccount:moved-by-an-overlay:fleetpack")


def test_the_job_gets_its_gpu_models_and_authority_as_files_but_no_key(tmp_path):
    authority = Authority(tmp_path)
    bundle = tmp_path / "bundle.pem"
    bundle.write_text(authority.issue_server().key.read_text() + authority.certificate.read_text())
    models = tmp_path / "models.yaml"
    models.write_text(MODELS)
    options = (*REPO, "--workload", "deployment", "--gpu-models", models)
    documents = printed(*options, "--ca-file", bundle)

    job = job_in(documents)
    container, volumes = container_of(job), template_of(job)["spec"]["volumes"]
    [stored] = (each for each in documents if each["kind"] == "ConfigMap")
    assert {"name": "files", "configMap": {"name": stored["metadata"]["name"]}} in volumes
    [folder] = (
        mount["mountPath"] for mount in container["volumeMounts"] if mount["name"] == "files"
    )
    in_pod = {f"{folder}/{name}": text for name, text in stored["data"].items()}
    variables = {variable["name"]: variable.get("value") for variable in container["env"]}
    assert in_pod[variables["GIT_SSL_CAINFO"]] == authority.certificate.read_text()
    [path] = (word.partition("=")[2] for word in container["args"] if "--gpu-models" in word)
    assert json.loads(in_pod[path]) == yaml.safe_load(MODELS)
    assert template_of(job)["metadata"] != template_of(job_in(printed(*options)))["metadata"]


def test_the_proxy_spares_the_cluster_and_its_password_reaches_no_manifest():
    def variables(url):
        result = run("install", "--print", *REPO, "--proxy", url, "--no-proxy", ".example.org")
        assert "hunter22" not in result.output
        return container_of(job_in(yaml.safe_load_all(result.stdout)))["env"][-3:]

    assert variables("http://proxy.example.com:3128") == [
        {"name": "https_proxy", "value": "http://proxy.example.com:3128"},
        {"name": "http_proxy", "value": "http://proxy.example.com:3128"},
        {"name": "no_proxy", "value": "$(KUBERNETES_SERVICE_HOST),.example.org"},
    ]
    assert variables("http://me:hunter22@proxy.example.com:3128")[0] == {
        "name": "https_proxy",
        "valueFrom": {"secretKeyRef": {"name": "fleetpack-git", "key": "proxy"}},
    }


def test_no_role_has_a_wildcard_and_only_the_named_secrets_are_readable():
    documents = printed("--step", "evict", "--palette-secret", "edge/palette")
    assert not any("*" in part for grant in grants(documents) for part in grant)
    [role] = (each for each in documents if ("get", "secrets", "") in grants([each]))
    assert (role["kind"], role["metadata"]["namespace"]) == ("Role", "edge")
    assert [(r["verbs"], r["resourceNames"]) for r in role["rules"]] == [(["get"], ["palette"])]
    assert "secrets" not in {resource for _, resource, _ in grants(printed("--step", "evict"))}


def test_with_no_options_the_cron_job_only_observes_and_is_suspended():
    job = job_in(printed())
    assert (job["kind"], job["spec"]["suspend"]) == ("CronJob", True)
    assert "--dry-run" in container_of(job)["args"]
    assert job_in(printed(*REPO))["spec"]["suspend"] is False


def test_the_deadline_outlasts_the_pass_budget():
    job = job_in(printed(*REPO, "--pass-budget", "1h"))
    assert "--pass-budget=1h" in container_of(job)["args"]
    assert job["spec"]["jobTemplate"]["spec"]["activeDeadlineSeconds"] == 70 * 60


@pytest.mark.parametrize("userinfo", ["bot:hunter22", "ghp_0123456789abcdefghij", "bot:pw"])
def test_credentials_in_the_url_reach_no_manifest(userinfo):
    result = run("install", "--print", "--repo", f"https://{userinfo}@git.example.com/a/b.git")
    arguments = container_of(job_in(yaml.safe_load_all(result.stdout)))["args"]
    assert "--repo=https://git.example.com/a/b.git" in arguments
    assert userinfo not in result.output
    assert "Git Secret" in result.stderr


def test_names_that_kubectl_would_read_as_other_types_are_quoted():
    text = run("install", "--print", "--no-crds", "-n", "y", "--git-secret", "1e3").stdout
    assert 'namespace: "y"' in text
    assert 'secretName: "1e3"' in text


def test_crds_can_be_printed_alone_or_left_out():
    assert {each["kind"] for each in printed("--crds-only")} == {
        "Namespace",
        "CustomResourceDefinition",
    }
    assert "CustomResourceDefinition" not in {each["kind"] for each in printed("--no-crds")}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--schedule", "hourly"), "cron schedule"),
        (("--palette-secret", "palette"), "NAMESPACE/NAME"),
        (("--namespace", "Fleet Pack"), "--namespace"),
        (("--namespace", "Fleet Pack", "--crds-only"), "--namespace"),
        (("--pass-budget", "5"), "5s or 5m"),
        (("--cluster-name", "../x"), "can't name a cluster"),
        (("--allow", "steer,surges"), 'did you mean "surge"'),
        (("--proxy", "socks5://me:hunter22@proxy.example.com"), "http or https URL"),
        (("--proxy", "http://me:pw@proxy.example.com", "--git-secret", ""), "--git-secret"),
        (("--no-proxy", "$(HOME)"), "--no-proxy"),
        (("--ca-file", __file__), "cannot read a PEM certificate"),
        (("--gpu-models", "absent.yaml"), "absent.yaml is not a file"),
        (("--workload", "deployment"), "needs --repo"),
        (("--crds-only", "--no-crds"), "nothing to install"),
        (("--", "--prun"), 'did you mean "--prune"'),
        (("--", "--max-evictions", "many"), "--max-evictions"),
        (("--", "--drain-timeout", "10"), "--drain-timeout: "),
        (("--", "--no-apply", "--prune"), "drop --prune"),
        (("--", "--own-status", "GPUNodes"), "not a kind"),
        (("--", "--pass-budget=1h"), "sets --pass-budget itself"),
        (("--", "--api-url=https://bot:hunter22@git.example.com"), "holds credentials"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_printed(arguments, cause):
    result = run("install", "--print", *arguments, code=2)
    assert cause in result.stderr
    assert result.stdout == ""


def test_the_committed_bases_are_current_and_a_stale_one_is_noticed(tmp_path):
    assert bases.main(["--check", str(MANIFESTS / "deploy")]) == 0
    assert bases.main([str(tmp_path)]) == 0
    (tmp_path / "rbac" / "apply" / "roles.yaml").write_text("")
    assert bases.main(["--check", str(tmp_path)]) == 1


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(("base", "workload"), [(".", "cronjob"), ("watch", "deployment")])
def test_an_overlay_gives_the_roles_and_arguments_that_install_does(tmp_path, base, workload, step):
    shutil.copytree(MANIFESTS / "deploy", tmp_path / "deploy")
    overlay = {
        "resources": [f"deploy/{base}"],
        "components": [] if step == "observe" else [f"deploy/rbac/{step}"],
        "configMapGenerator": [
            {
                "name": "fleetpack-settings",
                "namespace": "fleetpack",
                "literals": ["FLEETPACK_REPO=x"],
            }
        ],
    }
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    found, wanted = built(tmp_path), printed(*REPO, "--step", step, "--workload", workload)

    assert grants(found) == grants(wanted)
    container = container_of(job_in(found))
    arguments = container_of(job_in(wanted))["args"]
    assert container["args"] == [word for word in arguments if not word.startswith("--repo")]
    [settings] = (each["metadata"]["name"] for each in found if each["kind"] == "ConfigMap")
    assert container["envFrom"] == [{"configMapRef": {"name": settings}}]


def test_the_overlay_in_the_docs_builds(tmp_path):
    [overlay] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/operations.md").read_text(), re.S)
    shutil.copytree(MANIFESTS / "deploy", tmp_path / "deploy")
    (tmp_path / "kustomization.yaml").write_text(overlay)
    container = container_of(job_in(built(tmp_path)))
    assert container["image"].startswith("registry.example.com/fleetpack:")
    assert "--no-evict" in container["args"]


def test_the_image_knows_the_user_that_the_pods_run_as():
    assert template_of(job_in(printed()))["spec"]["securityContext"]["runAsUser"] == USER
    assert re.search(rf"useradd --uid {USER}\b", (ROOT / "Dockerfile").read_text())
