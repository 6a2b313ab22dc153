"""What `install --print` and the kustomize bases hold."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from fleetpack.install import bases
from fleetpack.install.choices import choose
from fleetpack.install.installation import POWERS, STEPS, Installation
from fleetpack.install.permissions import permissions
from fleetpack.model.resources import Resource
from fleetpack.model.snapshot import Need
from fleetpack.planning.needs import needs
from fleetpack.sandbox.certificates import Authority
from fleetpack.support.files import MANIFESTS
from tests.support.commands import run
from tests.support.jobs import built, by_name, container_of, job_in, printed, template_of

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


def test_a_new_kind_gets_its_permissions_by_itself(monkeypatch):
    widgets = Resource("example.com", "v1", "Widget", "widgets")
    needed = (*needs(), Need(widgets, managed_versions=("v1",)))
    monkeypatch.setattr("fleetpack.install.permissions.needs", lambda: needed)
    found = {
        step: {(p.verbs, p.subresource) for p in permissions(step) if p.resource == widgets}
        for step in STEPS
    }
    assert found == {
        "observe": {(("list",), "")},
        "apply": {(("create", "patch", "delete"), ""), (("patch",), "status")},
        "evict": set(),
    }


def test_only_the_evict_step_touches_nodes_and_pods():
    def writes(*options):
        return {
            (verb, resource)
            for verb, resource, _ in grants(printed(*options))
            if resource.startswith(("pods", "nodes")) and verb not in ("get", "list", "watch")
        }

    plain = {("patch", "nodes"), ("create", "pods/eviction")}
    assert writes("--step", "apply", "--allow", "steer,surge") == set()
    assert writes("--step", "evict", "--allow", "none") == plain
    assert printed("--step", "evict") == printed("--step", "evict", "--allow", "steer,surge")


def test_a_drain_may_watch_all_that_it_needs_fresh():
    watched = {("watch", n.resource.plural, n.resource.group) for n in needs() if n.watched}
    assert {grant for grant in grants(printed("--step", "evict")) if grant[0] == "watch"} == watched


@pytest.mark.parametrize("power", POWERS)
def test_a_power_s_roles_come_after_the_policies_that_narrow_them(power):
    plain = printed("--step", "evict", "--allow", "none")
    added = [each for each in printed("--step", "evict", "--allow", power) if each not in plain]
    policy = "ValidatingAdmissionPolicy"
    assert [each["kind"] for each in added[:4]] == [policy, f"{policy}Binding"] * 2
    assert {resource for _, resource, _ in grants(added)} == {"pods"}


@pytest.mark.parametrize(
    ("components", "allow"),
    [
        (["evict"], "steer,surge"),
        (["evict", "steer", "surge"], "steer,surge"),
        (["evict-only"], "none"),
        (["evict-only", "surge"], "surge"),
    ],
)
def test_an_overlay_binds_the_powers_that_it_names_in_any_namespace(tmp_path, components, allow):
    def bound(documents):
        return {
            (each["kind"], each["roleRef"]["name"]) for each in documents if each.get("subjects")
        }

    shutil.copytree(MANIFESTS / "deploy", tmp_path / "deploy")
    components = [f"deploy/rbac/{name}" for name in components]
    overlay = {"namespace": "moved", "resources": ["deploy"], "components": components}
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    found = built(tmp_path)
    assert bound(found) == bound(printed("--step", "evict", "--allow", allow))
    assert {s["namespace"] for each in found for s in each.get("subjects", ())} == {"moved"}
    policies = [each["spec"] for each in found if each["kind"] == "ValidatingAdmissionPolicy"]
    assert len(policies) == 2
    for policy in policies:
        [users] = re.findall(r"matches\('(.*)'\)", policy["matchConditions"][0]["expression"])
        assert re.match(users, "system:serviceaccount:moved:fleetpack")


@pytest.mark.parametrize(
    ("before", "given", "powers"),
    [
        (Installation(step="apply"), {"step": "evict"}, POWERS),
        (Installation(step="evict"), {"image": "newer"}, ()),
        (Installation(step="apply", allow=("steer",)), {"step": "evict"}, ("steer",)),
        (choose("fleetpack", {"allow": "none"}, None), {"step": "evict"}, ()),
    ],
)
def test_only_asking_for_the_evict_step_grants_powers_and_never_against_allow(
    before, given, powers
):
    assert choose("fleetpack", given, before).powers == powers


def test_a_token_is_sent_over_plain_http_only_with_consent(monkeypatch):
    plain = ("--repo", "http://git.example.com/a/b.git")
    assert "unencrypted" in run("install", "--print", "--no-crds", *plain, code=2).stderr
    assert printed(*plain, "--git-secret", "")
    monkeypatch.setenv("FLEETPACK_ALLOW_HTTP", "git.example.com")
    consent = {"name": "FLEETPACK_ALLOW_HTTP", "value": "git.example.com"}
    assert consent in container_of(job_in(printed(*plain)))["env"]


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
        result = run(
            "install", "--print", "--no-crds", *REPO, "--proxy", url, "--no-proxy", ".example.org"
        )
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
    result = run(
        "install", "--print", "--no-crds", "--repo", f"https://{userinfo}@git.example.com/a/b.git"
    )
    arguments = container_of(job_in(yaml.safe_load_all(result.stdout)))["args"]
    assert "--repo=https://git.example.com/a/b.git" in arguments
    assert userinfo not in result.output
    assert "Git Secret" in result.stderr


def test_names_that_kubectl_would_read_as_other_types_are_quoted():
    text = run("install", "--print", "--no-crds", "-n", "y", "--git-secret", "1e3").stdout
    assert 'namespace: "y"' in text
    assert 'secretName: "1e3"' in text


def test_the_user_chooses_whose_crds_are_printed_and_no_tool_prunes_them():
    def crds(*options, **chosen):
        found = printed(*options, **chosen)
        return [each["metadata"] for each in found if each["kind"] == "CustomResourceDefinition"]

    for options in ((), ("--crds-only",)):
        undecided = run("install", "--print", *options, code=2)
        assert ("choose with --crds" in undecided.output, undecided.stdout) == (True, "")
    assert crds(crds="none") == []
    assert [crd["name"] for crd in crds("--crds-only", crds="gpuconsolidationpolicy,Compute")] == [
        "gpuconsolidationpolicies.rightsizing.kubex.ai",
        "computes.spectrocloud.com",
        "settings.spectrocloud.com",
        "projects.spectrocloud.com",
    ]
    everything = crds(crds="all")
    assert len(everything) == 6
    for crd in everything:
        assert crd["annotations"]["kustomize.toolkit.fluxcd.io/prune"] == "disabled"
        assert "Prune=false" in crd["annotations"]["argocd.argoproj.io/sync-options"]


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
        (("--no-crds",), "either --crds or --no-crds"),
        (("--crds", "GPUNodes"), 'did you mean "GPUNode"'),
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
    result = run("install", "--print", "--crds", "all", *arguments, code=2)
    assert cause in result.stderr
    assert result.stdout == ""


def test_the_committed_bases_are_current_and_a_stale_one_is_noticed(tmp_path):
    assert bases.main(["--check", str(MANIFESTS / "deploy")]) == 0
    assert bases.main([str(tmp_path)]) == 0
    (tmp_path / "rbac" / "apply" / "roles.yaml").write_text("")
    assert bases.main(["--check", str(tmp_path)]) == 1


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(("base", "workload"), [(".", "cronjob"), ("watch", "deployment")])
def test_an_overlay_gives_the_objects_that_install_prints(tmp_path, base, workload, step):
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

    # An overlay gives the repository as a variable, and its policies hold in any namespace.
    [settings] = (each for each in found if each["kind"] == "ConfigMap")
    found.remove(settings)
    source = {"configMapRef": {"name": settings["metadata"]["name"]}}
    assert container_of(job_in(found)).pop("envFrom") == [source]
    container_of(job_in(wanted))["args"].remove(f"--repo={REPO[1]}")
    job_in(wanted)["spec"].pop("suspend", None)
    found = json.loads(json.dumps(found).replace(":[^:]+:", ":fleetpack:"))
    assert by_name(found) == by_name(wanted)


def test_the_overlay_in_the_docs_builds(tmp_path):
    [overlay] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/operations.md").read_text(), re.S)
    shutil.copytree(MANIFESTS / "deploy", tmp_path / "deploy")
    (tmp_path / "kustomization.yaml").write_text(overlay)
    container = container_of(job_in(built(tmp_path)))
    assert container["image"].startswith("registry.example.com/fleetpack:")
    assert "--no-evict" in container["args"]


def test_the_pods_set_no_ids_since_the_image_has_a_numeric_user():
    assert not re.search("runAsUser|runAsGroup|fsGroup", json.dumps(printed()))
    [user] = re.findall(r"(?m)^USER ([1-9]\d*):", dockerfile := (ROOT / "Dockerfile").read_text())
    assert f"useradd --uid {user} " in dockerfile
