"""Repositories that Flux, Helm and kustomize apply: what is followed, and what is warned of."""

import io
import json

import pytest

from fleetpack.manifests.loader import load_paths
from fleetpack.sandbox.binaries import binary
from tests.support.commands import run
from tests.support.kinds import DECKHOUSE, compute, document, vm_class
from tests.support.trees import POLICY, SECRET, SUBMODULE, errors, load, names, policy_text, write

REMOTE = "https://git.example.invalid/org/repo//base?ref=v1"
BROKEN = POLICY + "  requeueAfter: 1d\n"
UNREAD = "holds one of our kinds, but is not read"


@pytest.fixture(autouse=True)
def _kustomize(monkeypatch):
    monkeypatch.setenv("PATH", str(binary("kustomize").parent))


def resources(*paths, **more):
    return json.dumps({"resources": paths, **more})


def ks(path, source="home", **spec):
    spec = {"path": path, "sourceRef": {"kind": "GitRepository", "name": source}} | spec
    return json.dumps(document("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "gpu", spec))


def flux_layout(policy=POLICY, **spec):
    return {
        "apps/kustomization.yaml": resources("gpu/ks.yaml"),
        "apps/gpu/ks.yaml": ks("./apps/gpu/app", **spec),
        "apps/gpu/app/kustomization.yaml": resources("policy.yaml"),
        "apps/gpu/app/policy.yaml": policy,
    }


def warnings(desired):
    assert not desired.errors, desired.errors
    return [(problem.file, problem.message) for problem in desired.problems]


@pytest.mark.parametrize("reference", [REMOTE, "gone.yaml", "../vendor", "../plain"])
@pytest.mark.parametrize("under_ours", [False, True])
def test_a_gap_in_another_tools_kustomization_is_a_warning_that_brakes_pruning(
    reference, under_ours
):
    patch = {"patch": "{apiVersion: apps/v1, kind: Deployment, metadata: {name: from-there}}"}
    files = {
        "other/kustomization.yaml": resources(reference, "secret.yaml", patches=[patch]),
        "other/secret.yaml": SECRET,
        "plain/notes.txt": "",
        "policy.yaml": POLICY,
    }
    files |= {"vendor": SUBMODULE, ".fleetpackignore": "vendor"}
    if under_ours:
        files["kustomization.yaml"] = resources("other", "policy.yaml", namePrefix="a-")
    desired = load(files)
    assert names(desired) == ["a-pool-a" if under_ours else "pool-a"]
    assert [file for file, _ in warnings(desired)] == desired.unread == ["other/kustomization.yaml"]


def test_a_chart_in_a_base_of_other_kinds_does_not_stop_the_build():
    files = {
        "kustomization.yaml": resources("other", "policy.yaml"),
        "other/kustomization.yaml": "helmCharts: [{name: a}]",
        "policy.yaml": POLICY,
    }
    assert names(load(files)) == ["pool-a"]


@pytest.mark.parametrize(
    "files",
    [
        {"kustomization.yaml": resources("policy.yaml", REMOTE)},
        {"kustomization.yaml": resources("policy.yaml", "gone.yaml")},
        {"kustomization.yaml": resources(REMOTE, patches=[{"path": "policy.yaml"}])},
        {
            "kustomization.yaml": resources("policy.yaml", components=["part"]),
            "part/kustomization.yaml": f"kind: Component\npatches: [{{path: '{REMOTE}'}}]",
        },
    ],
)
def test_a_gap_that_could_change_our_objects_is_still_an_error(files):
    [error] = errors(files | {"policy.yaml": POLICY})
    assert "remote references" in error or "does not exist" in error


@pytest.mark.parametrize("path", [".", "apps", "apps/kustomization.yaml"])
def test_the_folder_that_a_flux_kustomization_names_is_read(path):
    usual = {
        "targetNamespace": "gpu",
        "commonMetadata": {"labels": {"app": "gpu"}},
        "postBuild": {"substituteFrom": [{"kind": "Secret", "name": "settings"}]},
        "patches": [{"target": {"kind": "HelmRelease"}, "patch": "spec: {suspend: true}"}],
    }
    desired = load(flux_layout(**usual), path)
    assert (names(desired), desired.problems, desired.unread) == (["pool-a"], [], [])
    [error] = errors(flux_layout(BROKEN), path)
    assert error.startswith("apps/gpu/app/policy.yaml:11:3: ")


def test_flux_paths_are_followed_in_turn_and_into_plain_folders_but_not_in_circles(tmp_path):
    files = flux_layout() | {
        "apps/gpu/app/kustomization.yaml": resources("ks.yaml"),
        "apps/gpu/app/policy.yaml": "",
        "apps/gpu/app/ks.yaml": ks("apps/gpu/app/plain"),
        "apps/gpu/app/plain/policy.yaml": POLICY,
        "apps/gpu/app/plain/back.yaml": ks("./apps", source="flux-system"),
    }
    for desired in (load(files), load_paths([write(tmp_path, files)])):
        assert (names(desired), desired.problems) == (["pool-a"], [])


def test_the_base_of_a_followed_overlay_is_not_loaded_twice():
    files = flux_layout("") | {
        "apps/gpu/app/kustomization.yaml": resources("../../../base", namePrefix="a-"),
        "base/kustomization.yaml": resources("policy.yaml"),
        "base/policy.yaml": POLICY,
    }
    assert names(load(files)) == ["a-pool-a"]


SUSPENDING = {"target": {"kind": "Kustomization"}, "patch": "spec: {suspend: true}"}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (flux_layout(suspend=True), "spec.suspend"),
        (flux_layout(kubeConfig={"secretRef": {"name": "edge"}}), "spec.kubeConfig"),
        (
            flux_layout() | {"all.yaml": ks("./apps", kubeConfig={"secretRef": {"name": "edge"}})},
            "another one applies it, and it sets spec.kubeConfig",
        ),
        (flux_layout(namePrefix="a-"), "spec.namePrefix"),
        (flux_layout(components=["../part"]), "spec.components"),
        (flux_layout(sourceRef={"kind": "OCIRepository", "name": "a"}), "another repository"),
        (flux_layout(patches=[{"patch": POLICY}]), "patches"),
        (flux_layout(patches=[{"target": {"name": "pool-a"}, "patch": "[]"}]), "patches"),
        (flux_layout(commonMetadata={"annotations": {"fleetpack.dev/window": "x"}}), "options"),
        (flux_layout(POLICY.replace("pool: a", "pool: ${POOL}")), "substitutes"),
        (flux_layout(json.dumps(compute()), targetNamespace="edge"), "namespace"),
        (
            flux_layout()
            | {"apps/kustomization.yaml": resources("gpu/ks.yaml", patches=[SUSPENDING])},
            "a patch above it",
        ),
    ],
)
def test_what_flux_would_read_differently_is_left_unread_and_not_pruned(files, cause):
    desired = load(files)
    [(file, message)] = warnings(desired)
    assert (names(desired), desired.unread) == ([], [file])
    assert file == "apps/gpu/app/policy.yaml"
    assert cause in message
    assert "--from-cluster" in message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_flux_path_never_leads_out_of_the_path_that_was_given(encoding):
    flux = ks("./apps", "flux-system").encode(encoding)
    files = {"clusters/prod/apps.yaml": flux, "apps/policy.yaml": POLICY}
    desired = load(files, "clusters/prod")
    [(file, message)] = warnings(desired)
    assert (names(desired), file, desired.unread) == ([], "apps/policy.yaml", [])
    assert "out of this path" in message


def test_a_followed_folder_of_other_kinds_fails_nothing():
    files = flux_layout("spec: {a: [") | {"policy.yaml": POLICY}
    desired = load(files)
    assert (names(desired), desired.unread) == (["pool-a"], ["apps/gpu/app/policy.yaml"])


@pytest.mark.parametrize(
    ("path", "text", "cause", "brakes"),
    [
        ("chart/templates/a.yaml", policy_text("{{ .Release.Name }}"), "Helm", True),
        ("chart/templates/_a.tpl", "apiVersion: {{ .api }}\nkind: GPUNode\n", "Helm", True),
        ("built/argo/a.json", json.dumps(compute()), "no kustomization", True),
        ("built/retired.yaml", BROKEN, "no kustomization", False),
        ("a.yaml.j2", POLICY, "only .yaml", False),
    ],
)
def test_every_unread_file_of_our_kinds_is_warned_of_until_it_is_ignored(path, text, cause, brakes):
    files = {
        "chart/Chart.yaml": "name: a",
        "chart/crds/a.yaml": "kind: CustomResourceDefinition\nspec:\n  names:\n    kind: GPUNode",
        "built/kustomization.yaml": resources("secret.yaml"),
        "built/secret.yaml": SECRET,
        path: text,
    }
    desired = load(files)
    [(file, message)] = warnings(desired)
    assert (file, desired.unread) == (path, [path] * brakes)
    assert message.startswith(UNREAD)
    assert cause in message
    assert not load(files | {".fleetpackignore": path}).problems


def test_an_ignored_folder_is_not_followed():
    desired = load(flux_layout(BROKEN) | {"apps/gpu/.fleetpackignore": "app/"})
    assert (names(desired), desired.problems) == ([], [])


def test_validate_reads_stdin(monkeypatch):
    def validate(text, code):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return run("validate", "-", code=code).stdout

    assert validate(POLICY, 0).startswith("1 valid object")
    assert validate(BROKEN, 2).startswith("<stdin>:11:3: error")
    assert "is empty" in validate("", 2)


def test_validate_checks_each_clusters_folder_on_its_own(tmp_path, monkeypatch):
    files = {
        "base/kustomization.yaml": resources("policy.yaml"),
        "base/policy.yaml": POLICY,
        **{f"{name}/kustomization.yaml": resources("../base") for name in ("lab", "prod")},
        **{f"{name}/policy.yaml": POLICY for name in ("east", "west")},
    }
    monkeypatch.chdir(write(tmp_path, files))
    assert run("validate", "lab", "prod").stdout.startswith("2 valid objects")
    assert "duplicate object" in run("validate", "east", "west", code=2).stdout
    assert "duplicate object" in run("validate", "lab", "prod", "east", code=2).stdout
    assert run("validate", "east", "west", "--each").stdout.startswith("2 valid objects")
    write(tmp_path, {"base/policy.yaml": BROKEN})
    assert "prod/kustomization.yaml" in run("validate", "lab", "prod", code=2).stdout


def test_a_namespace_on_a_cluster_scoped_object_is_warned_of_unless_kustomize_set_it():
    desired = load(policy_text(metadata="  namespace: gpu\n"))
    assert desired.manifests[0].body["metadata"] == {"name": "pool-a"}
    [problem] = desired.problems
    assert (problem.severity, problem.field, problem.line) == ("warning", "metadata.namespace", 5)
    built = {"kustomization.yaml": resources("a.yaml", namespace="gpu"), "a.yaml": POLICY}
    assert not load(built).problems


def test_validate_warns_of_a_vm_whose_class_is_unknown(tmp_path):
    def machine(name):
        spec = {"virtualMachineClassName": name}
        return document(f"{DECKHOUSE}/v1alpha2", "VirtualMachine", f"on-{name}", spec)

    objects = [vm_class("general"), *map(machine, ("general", "generic", "", "genral"))]
    write(tmp_path, {"a.json": "\n".join(map(json.dumps, objects))})
    [problem] = run("validate", tmp_path, "-o", "json").json()["problems"]
    assert (problem["severity"], problem["line"]) == ("warning", 5)
    assert problem["message"].endswith('named "genral"; did you mean "general"?')
