"""The jobs in manifests/ci, and the release workflow."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml

from fleetpack.sandbox.binaries import binary
from fleetpack.support.files import MANIFESTS
from tests.support.commands import run

GITHUB, GITLAB = MANIFESTS / "ci/github-actions.yaml", MANIFESTS / "ci/gitlab-ci.yaml"
RELEASE = Path(__file__).parents[2] / ".github/workflows/release.yaml"


def actionlint(text):
    command = [binary("actionlint"), "-"]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("workflow", [GITHUB, RELEASE], ids=["review", "release"])
def test_actionlint_accepts_the_workflow(workflow):
    linted = actionlint(workflow.read_text())
    assert (linted.returncode, linted.stdout) == (0, "")
    assert actionlint(workflow.read_text().replace("github.token", "github.tokn")).returncode == 1


def test_the_privileged_workflow_never_checks_out_the_pull_request():
    steps = yaml.safe_load(GITHUB.read_text())["jobs"]["review"]["steps"]
    assert [step["uses"].partition("@")[0] for step in steps if "uses" in step] == [
        "actions/setup-python"
    ]


@pytest.mark.parametrize("job", [GITHUB, GITLAB], ids=["github", "gitlab"])
def test_a_job_sets_only_options_that_review_has(job):
    variables = re.findall(
        r"(?m)^ +FLEETPACK_(\w+):", yaml.safe_dump(yaml.safe_load(job.read_text()))
    )
    flags = {f"--{name.lower().replace('_', '-')}" for name in variables}
    assert flags
    assert flags <= set(run("review", "--help").stdout.split())


def test_the_gitlab_job_installs_the_kustomize_that_the_image_has():
    [job] = yaml.safe_load(GITLAB.read_text()).values()
    image = (Path(__file__).parents[2] / "Dockerfile").read_text()
    assert f"kustomize/v5@{job['variables']['KUSTOMIZE_VERSION']}" in image
    [install] = (line for line in job["before_script"] if "KUSTOMIZE_VERSION" in line)
    assert subprocess.run(["sh", "-n", "-c", install], check=False).returncode == 0
