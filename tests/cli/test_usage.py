"""Mistakes on the command line get a cause and exit code 2, before anything is contacted."""

import json
import os

import pytest

import fleetpack
from fleetpack.support.errors import InvalidManifestsError
from fleetpack.support.files import MANIFESTS
from tests.support.commands import run, spawned

EXAMPLES, SNAPSHOT = MANIFESTS / "examples", MANIFESTS / "demo" / "snapshot.json"
PLAN = ("plan", EXAMPLES, "--snapshot", SNAPSHOT)
RECONCILE = ("reconcile", "--repo", "fleet.git")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("plan", EXAMPLES), "no cluster to talk to"),
        (("plan", "no-such-folder", "--snapshot", SNAPSHOT), "no-such-folder"),
        (("plan", EXAMPLES, "--snapshot", "no-such.json"), "no-such.json"),
        ((*PLAN, "-o", "xml"), "xml"),
        ((*PLAN, "--effort", "nan"), "--effort"),
        ((*PLAN, "--own-status", "GpuNodes"), 'did you mean "GPUNode"'),
        ((*PLAN, "--gpu-models", "no-such.yaml"), "no-such.yaml"),
        ((*PLAN, "--palette-hosts", "no-such.json"), "no-such.json"),
        (("explain", "gpu5", "--snapshot", SNAPSHOT), 'did you mean "gpu-5"'),
        (("reconcile",), "--repo"),
        ((*RECONCILE, "--drain-timeout", "5"), "5s or 5m"),
        ((*RECONCILE, "--approve-prune", "abc"), "needs --prune"),
        ((*RECONCILE, "--no-apply", "--prune"), "--no-apply"),
        ((*RECONCILE, "--cluster-name", "../other"), "can't name a cluster"),
    ],
)
def test_a_mistake_is_named(arguments, cause):
    result = run(*arguments, code=2)
    assert cause in result.stderr
    assert result.stdout == ""


def test_a_plan_prints_on_a_terminal_that_knows_only_ascii():
    with spawned(*PLAN, env=os.environ | {"PYTHONIOENCODING": "ascii"}) as process:
        stdout, stderr = process.communicate()
    assert (process.returncode, stderr) == (0, "")
    assert "Nodes that stay" in stdout


def test_options_are_read_from_the_environment(monkeypatch):
    monkeypatch.setenv("FLEETPACK_SNAPSHOT", str(SNAPSHOT))
    monkeypatch.setenv("FLEETPACK_OUTPUT", "json")
    assert run("plan", EXAMPLES).json()["format"] == 1


def test_the_plan_s_json_keeps_its_contract():
    plan = run(*PLAN, "-o", "json").json()
    [node] = (item for item in plan["objects"] if item["name"] == "gpu-1")
    assert node.items() >= {"kind": "GPUNode", "namespace": None, "action": "create"}.items()
    assert node["status"]["phase"] == "Running"
    [pool] = plan["consolidations"]
    assert (pool["policy"], pool["reason"]) == ("pool-a", "Consolidating")
    [drain] = pool["drains"]
    assert (drain["node"], [move["to"] for move in drain["moves"]]) == ("gpu-6", ["gpu-3"])
    assert drain["moves"][0]["pod"].startswith("vision/ocr-")
    assert {kept["node"]: kept["reason"] for kept in pool["kept"]}["gpu-5"] == "DisruptionBudget"


def test_the_python_api_returns_the_plan_or_raises_the_problems(tmp_path):
    plan = fleetpack.plan(str(EXAMPLES), snapshots=[str(SNAPSHOT)])
    assert plan.consolidations[0].drains[0].node == "gpu-6"
    (tmp_path / "a.yaml").write_text("apiVersion: tensor-fusion.ai/v1\nkind: GPUNode\n")
    with pytest.raises(InvalidManifestsError) as raised:
        fleetpack.plan(tmp_path, snapshots=[SNAPSHOT])
    assert raised.value.problems[0].file.endswith("a.yaml")


def test_compare_sets_the_three_strategies_side_by_side():
    [pool] = run(*PLAN, "--compare", "-o", "json").json()["comparisons"]
    freed = {score["strategy"]: score["gpus"] for score in pool["scores"]}
    assert freed == {"gpu-only": 4, "first-fit": 6, "optimal": 6}


def test_json_stays_valid_where_the_locale_knows_only_ascii(tmp_path, monkeypatch):
    name = "zo\u00eb-\U0001f3a8.yaml"
    (tmp_path / name).write_text("spec: [")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    with spawned("validate", tmp_path, "-o", "json") as process:
        [problem] = json.loads(process.communicate()[0])["problems"]
    assert problem["file"].endswith(name)
