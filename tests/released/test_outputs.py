"""A program that follows a release's docs keeps its imports, JSON fields and metrics."""

import importlib
import json
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.released import story
from tests.support.commands import run
from tests.support.github_server import GitHubServer
from tests.support.proposals import Project
from tests.support.repos import GitRepo

RELEASE = Path(__file__).with_name("v0_1")


@pytest.mark.parametrize(
    "path",
    [
        "fleetpack.plan",
        "fleetpack.Quantity",
        "fleetpack.parse_quantities",
        "fleetpack.model.errors.FleetpackError",
        "fleetpack.sandbox.cluster.Sandbox",
        "fleetpack.sandbox.binaries.binary",
        "fleetpack.sandbox.errors.SandboxUnavailableError",
    ],
)
def test_documented_names_can_be_imported(path):
    module, _, name = path.rpartition(".")
    assert callable(getattr(importlib.import_module(module), name))


def _shape(value, path=""):
    """Each field's path with its JSON type. A null may be filled, so it has only its path."""
    yield path
    if value is not None:
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _shape(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from _shape(inner, f"{path}[]")


def _lost(outputs):
    lost = {}
    for name, output in outputs:
        released = json.loads((RELEASE / "outputs" / f"{name}.json").read_text())
        assert output["format"] == released["format"], name
        lost[name] = sorted(set(_shape(released)) - set(_shape(output)))
    return {name: fields for name, fields in lost.items() if fields}


def _stdout(*arguments):
    return run(*arguments, code=None).stdout


def test_review_and_validate_print_every_released_field(tmp_path, monkeypatch):
    repo = GitRepo(tmp_path)
    with GitHubServer(repo.bare) as host:
        monkeypatch.setenv("FLEETPACK_TOKEN", host.token)
        assert _lost(story.offline_outputs(_stdout, Project(repo, host, tmp_path))) == {}


@pytest.mark.long
def test_the_other_commands_print_every_released_field(sandbox, tmp_path, monkeypatch):
    def series(path):
        families = text_string_to_metric_families(path.read_text())
        return {(s.name, *sorted(s.labels)) for family in families for s in family.samples}

    monkeypatch.setenv("KUBECONFIG", str(sandbox.kubeconfig))
    run("install", *story.INSTALL)
    story.build_fleet(sandbox.fleet)
    assert _lost(story.cluster_outputs(_stdout, GitRepo(tmp_path), tmp_path)) == {}
    assert series(RELEASE / "metrics.prom") <= series(tmp_path / "metrics.prom")
