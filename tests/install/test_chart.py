"""What the chart renders without a cluster."""

import json
import subprocess

import pytest
import yaml

from fleetpack.install import chart
from fleetpack.install.installation import KIND_NAMES, STEPS
from fleetpack.sandbox.binaries import binary
from fleetpack.sandbox.certificates import Authority
from fleetpack.support.files import MANIFESTS
from tests.support.charts import CHART, rendered, template
from tests.support.jobs import by_name, container_of, job_in, printed, template_of

REPO = "https://git.example.com/platform/fleet.git"
HELM_S_LABELS = {
    *(f"app.kubernetes.io/{key}" for key in ("instance", "managed-by", "version")),
    "helm.sh/chart",
}


def comparable(documents):
    """Index objects by name. Only `install` makes the namespace, and only Helm has hooks."""
    for document in documents:
        metadata = document["metadata"]
        if "labels" in metadata:
            kept = metadata["labels"].keys() - HELM_S_LABELS
            metadata["labels"] = {key: metadata["labels"][key] for key in kept}
    return by_name(each for each in documents if each["kind"] != "Namespace" and not hook_of(each))


def hook_of(document):
    return document["metadata"].get("annotations", {}).get("helm.sh/hook")


def of_kind(kind, documents):
    return [each for each in documents if each["kind"] == kind]


def test_the_generated_files_are_current_and_helm_finds_no_fault():
    assert chart.main(["--check", str(CHART)]) == 0
    linted = subprocess.run([binary("helm"), "lint", "--strict", CHART], capture_output=True)
    assert linted.returncode == 0, linted.stdout


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("kind", ["CronJob", "Deployment"])
def test_the_chart_has_the_objects_that_install_prints(kind, step):
    wanted = printed("--repo", REPO, "--step", step, "--workload", kind.lower())
    assert comparable(rendered(repo=REPO, step=step, kind=kind)) == comparable(wanted)


def test_without_values_it_is_as_install_without_options():
    assert comparable(rendered()) == comparable(printed())


@pytest.mark.parametrize("allow", [[], ["steer"], ["surge"]])
def test_each_value_does_what_its_option_does(tmp_path, allow):
    certificate, models = Authority(tmp_path).certificate, tmp_path / "models.json"
    table = {"models": {"Example-Z9": {"memory": "48Gi", "tflops": 100}}}
    models.write_text(json.dumps(table))
    found = rendered(
        repo=REPO,
        branch="live",
        path="fleet: 1",
        clusterName="prod",
        existingSecret="1e3",
        step="evict",
        allow=allow,
        fromCluster=True,
        extraArgs=["--max-evictions", 10**7],
        schedule="@hourly",
        passBudget="1h30m",
        image={"repository": "registry.example.com/fleetpack", "tag": 20260101},
        paletteSecrets=["edge/b", "edge/a", "core/a"],
        gpuModels=table,
        caCertificates=certificate.read_text(),
        namespaceOverride="y",
        crds={"enabled": True, "kinds": dict.fromkeys(KIND_NAMES, True)},
    )
    wanted = printed(
        *("--repo", REPO, "--branch", "live", "--path", "fleet: 1", "--cluster-name", "prod"),
        *("--git-secret", "1e3", "--step", "evict", "--allow", ",".join(allow), "--from-cluster"),
        *("--schedule", "@hourly", "--pass-budget", "1h30m", "-n", "y"),
        *("--image", "registry.example.com/fleetpack:20260101"),
        *(f"--palette-secret={secret}" for secret in ("edge/b", "edge/a", "core/a")),
        *("--gpu-models", models, "--ca-file", certificate, "--", "--max-evictions", 10**7),
        crds="all",
    )
    assert comparable(found) == comparable(wanted)


def test_consolidation_takes_one_crd_which_outlives_the_release():
    [crd] = of_kind("CustomResourceDefinition", rendered(crds={"enabled": True}))
    assert crd["spec"]["names"]["kind"] == "GpuConsolidationPolicy"
    assert crd["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"


@pytest.mark.parametrize(
    ("step", "hooks"),
    [
        ("observe", {}),
        ("apply", {"post-delete": ["forget"]}),
        ("evict", {"pre-delete": ["cleanup"], "post-delete": ["forget"]}),
    ],
)
def test_an_uninstall_runs_only_the_hooks_that_the_step_needs(step, hooks):
    jobs = of_kind("Job", rendered(step=step))
    assert {hook_of(job): container_of(job)["args"] for job in jobs} == hooks


def test_the_roles_policies_and_hooks_follow_the_names_and_settings_that_are_given():
    shared = {
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "high",
        "imagePullSecrets": [{"name": "pull"}],
    }
    variable = {"name": "https_proxy", "value": "http://proxy.example.com:3128"}
    extra = {"kind": "Secret", "apiVersion": "v1", "metadata": {"name": "{{ .Release.Name }}-x"}}
    documents = rendered(
        step="evict",
        fullnameOverride="packer",
        serviceAccount={"create": False, "name": "robot"},
        commonLabels={"team": "gpu"},
        extraEnv=[variable],
        extraObjects=[extra],
        **shared,
    )
    objects = comparable(documents)
    assert objects.pop(("Secret", None, "fleetpack-x"))
    assert all(name.startswith("packer") for _, _, name in objects)
    assert all(each["metadata"]["labels"]["team"] == "gpu" for each in objects.values())
    assert {s["name"] for each in objects.values() for s in each.get("subjects", ())} == {"robot"}
    policies = of_kind("ValidatingAdmissionPolicy", documents)
    conditions = [each["spec"]["matchConditions"][0]["expression"] for each in policies]
    assert ["^system:serviceaccount:fleetpack:robot$" in each for each in conditions] == [True] * 2
    assert variable in container_of(job_in(documents))["env"]
    for job in (job_in(documents), *of_kind("Job", documents)):
        assert shared.items() <= template_of(job)["spec"].items()
    assert {kind for kind, _, _ in comparable(rendered(step="evict", rbac={"create": False}))} == {
        "ServiceAccount",
        "CronJob",
    }


def test_monitors_find_the_pods_and_the_alerts_and_dashboard_are_whole():
    on = {"enabled": True}
    documents = rendered(
        repo=REPO,
        kind="Deployment",
        podMonitor=on | {"additionalLabels": {"release": "prometheus"}},
        serviceMonitor=on,
        prometheusRule=on,
        grafanaDashboard=on,
        podDisruptionBudget=on,
    )
    by_kind, pod = {each["kind"]: each for each in documents}, template_of(job_in(documents))
    for kind in ("PodMonitor", "PodDisruptionBudget"):
        assert by_kind[kind]["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    assert by_kind["PodMonitor"]["metadata"]["labels"]["release"] == "prometheus"
    assert by_kind["Service"]["spec"]["selector"] == pod["metadata"]["labels"]
    selected = by_kind["ServiceMonitor"]["spec"]["selector"]["matchLabels"]
    assert selected.items() <= by_kind["Service"]["metadata"]["labels"].items()
    [endpoint] = by_kind["ServiceMonitor"]["spec"]["endpoints"]
    assert endpoint == {"port": "metrics", "path": "/metrics", "interval": "30s"}

    groups = yaml.safe_load((MANIFESTS / "monitoring/alerts.yaml").read_text())["groups"]
    assert by_kind["PrometheusRule"]["spec"]["groups"] == groups[:-1]
    dashboard = (MANIFESTS / "monitoring/dashboard.json").read_text()
    assert by_kind["ConfigMap"]["data"] == {"fleetpack.json": dashboard}
    [rule] = of_kind("PrometheusRule", rendered(prometheusRule=on, fullnameOverride="packer"))
    [group] = rule["spec"]["groups"]
    assert 'cronjob="packer"' in group["rules"][0]["expr"]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"step": "drain"}, "'observe', 'apply', 'evict'"),
        ({"clustername": "prod"}, "'clustername' not allowed"),
        ({"clusterName": "../x"}, "/clusterName"),
        ({"allow": ["surges"]}, "/allow/0"),
        ({"crds": {"kinds": {"GpuNode": True}}}, "'GpuNode' not allowed"),
        ({"image": {"tag": 1.1}}, "/image/tag"),
        ({"schedule": "hourly"}, "/schedule"),
        ({"passBudget": "5"}, "/passBudget"),
        ({"repo": "https://bot:hunter22@git.example.com/a.git"}, "holds credentials"),
        ({"repo": "http://git.example.com/a.git"}, "unencrypted"),
        ({"caCertificates": "-----BEGIN PRIVATE KEY-----hunter22"}, "private key"),
        ({"kind": "Deployment"}, "needs repo"),
        ({"podMonitor": {"enabled": True}}, "needs kind: Deployment"),
        ({"fromCluster": True, "extraArgs": ["--prune"]}, "drop --prune"),
    ],
)
def test_a_wrong_value_is_named_and_nothing_is_rendered(values, cause):
    result = template(**values)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr
    assert "hunter22" not in result.stderr
