"""`validate` and `export` as people run them, and what ships for editors and hooks."""

import json
import re
import shlex
from pathlib import Path

import jsonschema
import pytest
import yaml

from fleetpack.manifests import editor_schemas, verdicts
from fleetpack.manifests.loader import load_paths
from fleetpack.planning.planner import make_plan
from fleetpack.run.preview import Inputs
from fleetpack.snapshots.files import encode_snapshot, read_snapshots
from tests.support.commands import run
from tests.support.objects import gpu_node, policy, snapshot
from tests.support.repos import GitRepo
from tests.support.trees import POLICY, SECRET, load, names, policy_text, write

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "manifests/examples"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wrong = policy_text("b", spec="  utilizationThresholdPercent: 50%\n")
    return write(tmp_path, {"good/a.yaml": f"{POLICY}---\n{SECRET}", "bad/b,1.yaml": wrong})


def test_validate_counts_what_it_read_and_skipped(folder):
    assert run("validate", "good").stdout == (
        "1 valid object (1 GpuConsolidationPolicy). Skipped: objects of other kinds (1).\n"
    )
    assert "no such file or folder" in run("validate", "good", "gone", code=2).stdout


def test_validate_prints_json(folder):
    verdict = run("validate", "good", "bad", "-o", "json", code=2).json()
    assert (verdict["format"], verdict["valid"]) == (1, False)
    assert [(item["name"], item["file"]) for item in verdict["objects"]] == [
        ("pool-a", "good/a.yaml")
    ]
    assert verdict["problems"] == [
        {
            "message": "must be a whole number, not text: leave out the % sign",
            "severity": "error",
            "file": "bad/b,1.yaml",
            "line": 11,
            "column": 3,
            "object": "GpuConsolidationPolicy/b",
            "field": "spec.utilizationThresholdPercent",
        }
    ]


def test_a_file_name_that_is_not_utf8_can_be_printed():
    desired = load({"z\udcfcrich.yaml": POLICY})
    assert json.loads(verdicts.as_json(desired))["objects"][0]["file"] == "z\\udcfcrich.yaml"


def test_validate_prints_github_annotations(folder):
    assert run("validate", "bad", "-o", "github", code=2).stdout.splitlines()[0] == (
        "::error file=bad/b%2C1.yaml,line=11,col=3,title=GpuConsolidationPolicy/b::"
        "spec.utilizationThresholdPercent: must be a whole number, not text: leave out the %25 sign"
    )


@pytest.mark.parametrize("style", ["text", "github"])
def test_a_manifest_cannot_start_a_line_of_the_output(folder, style):
    write(folder, {"good/a.yaml": POLICY + '  "a\\n::notice::b": 1\n'})
    assert len(run("validate", "good", "-o", style, code=2).stdout.splitlines()) == 2


def test_the_pre_commit_hook_runs(folder):
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert re.search(hook["files"], "bad/b.YML")
    assert not re.search(hook["files"], "README.md")
    assert "1 error" in run(*shlex.split(hook["entry"])[1:], *hook["args"], code=2).stdout


def test_editor_schemas_accept_the_examples_and_mark_mistakes():
    files = editor_schemas.generated_files()

    def is_valid(body):
        schema = json.loads(files[f"{body['kind'].lower()}.json"])
        jsonschema.Draft7Validator.check_schema(schema)
        return jsonschema.Draft7Validator(schema).is_valid(body)

    bodies = [manifest.body for manifest in load_paths([EXAMPLES]).manifests]
    assert {f"{body['kind'].lower()}.json" for body in bodies} == files.keys() - {"fleetpack.json"}
    assert all(map(is_valid, bodies))
    assert not is_valid(policy(requeAfter="1m"))
    assert not is_valid(policy(options={"stratgy": "optimal"}))
    assert not is_valid(gpu_node("n1", costPerHour=2.5))


def test_stale_editor_schemas_fail_the_check(tmp_path):
    assert editor_schemas.main([str(tmp_path), "--check"]) == 1
    assert editor_schemas.main([str(tmp_path)]) == 0
    assert editor_schemas.main([str(tmp_path), "--check"]) == 0


def test_the_manuals_mistake_gives_the_manuals_output(folder):
    manual = (ROOT / "docs/manifests.md").read_text()
    manifest, session = re.search(
        r"```yaml\n(.*?)```\s*```console\n(.*?)```", manual, re.S
    ).groups()
    command, _, output = session.partition("\n")
    write(folder, {"fleet/pool.yaml": manifest})
    assert run(*shlex.split(command)[2:], code=2).stdout == output


def test_virtual_machines_in_git_are_related_not_managed():
    machine = (
        "apiVersion: virtualization.deckhouse.io/v1alpha2\nkind: VirtualMachine\n"
        "metadata: {name: vm, labels: {a: 1}}\nspec: {virtualMachineClassName: small, x: null}\n"
    )
    desired = load({"a.yaml": machine, "b.yaml": machine.replace("spec: {", "spec: 1\nx: {")})
    assert names(desired) == []
    [[found]] = desired.related.values()
    assert (found.ref.namespace, found.spec["virtualMachineClassName"]) == ("default", "small")


def test_an_export_changes_no_object_and_a_saved_snapshot_plans_alike(
    sandbox, tmp_path, monkeypatch
):
    monkeypatch.setenv("KUBECONFIG", str(sandbox.kubeconfig))
    run("install", "--crds-only")
    examples = load_paths([EXAMPLES]).manifests
    for namespace in {manifest.ref.namespace for manifest in examples} - {""}:
        sandbox.fleet.add_namespace(namespace)
    sandbox.kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(m.body for m in examples))
    sandbox.api.apply(gpu_node("vendors", cloudVendorParam="key=hunter2"), manager="operator")
    sandbox.kubectl("label", "gpunode", "vendors", "on=y", "size=1e3")
    for name, fraction in (("bare-1", "0.25"), ("bare-2", "0.5")):
        sandbox.fleet.add_node(name, pool="pool-a")
        sandbox.fleet.add_deployment(name, [name], fraction=fraction, annotations={"note": "x"})

    repo = GitRepo(tmp_path)
    run("export", repo.work, "--dry-run")
    assert not repo.git("status", "--porcelain")
    assert "cloudVendorParam may hold credentials" in run("export", repo.work).stdout
    repo.commit({})
    assert "hunter2" not in repo.git("show")

    plan = run("plan", repo.work, "-o", "json", code=None).json()
    actions = {(item["kind"], item["name"]): item["action"] for item in plan["objects"]}
    assert actions == {
        **{(manifest.ref.kind, manifest.ref.name): "unchanged" for manifest in examples},
        ("GPUNode", "vendors"): "unchanged",
        ("GPUNode", "bare-1"): "create",
        ("GPUNode", "bare-2"): "create",
    }

    saved = tmp_path / "snapshot.json"
    current, desired = Inputs().snapshot(), load_paths([repo.work])
    saved.write_bytes(encode_snapshot(current))
    live_plan = make_plan(desired, current)
    assert [drain.node for packed in live_plan.consolidations for drain in packed.drains] == [
        "bare-1"
    ]
    assert make_plan(desired, read_snapshots([saved])) == live_plan

    run("export", repo.work)
    run("export", repo.work, "--snapshot", saved)
    assert not repo.git("status", "--porcelain")


def test_a_printed_snapshot_is_the_saved_one(tmp_path, monkeypatch):
    links = {"wiki": "https://example.com?owner=ml@example.com", "feed": "https://ml@example.com"}
    cluster = snapshot(gpu_node("a", {"annotations": links}))
    monkeypatch.setattr(Inputs, "snapshot", lambda _: cluster)
    run("snapshot", tmp_path / "saved.json")
    printed = run("snapshot")
    assert printed.stdout == (tmp_path / "saved.json").read_text()
    assert printed.json()["items"][0]["metadata"]["annotations"] == links


def test_a_snapshot_that_is_saved_through_a_link_reaches_its_file(tmp_path, monkeypatch):
    monkeypatch.setattr(Inputs, "snapshot", lambda _: snapshot(gpu_node("a")))
    link = write(tmp_path, {"saved.json": "old"}) / "latest.json"
    link.symlink_to("saved.json")
    run("snapshot", link)
    assert link.is_symlink()
    assert (tmp_path / "saved.json").read_text() == run("snapshot").stdout
