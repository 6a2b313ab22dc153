"""The examples in the README and the docs work, and their links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer
import yaml

from fleetpack.cli.app import app
from fleetpack.kinds.registry import KINDS
from fleetpack.model.reasons import Reason
from fleetpack.snapshots.dumps import KUBECTL
from tests.support.commands import run
from tests.support.objects import merged, policy
from tests.support.repos import GitRepo

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMANDS = typer.main.get_command(app).commands
REPOSITORY = re.compile(r"(https://|git@)git\.example\.com\S+")
# These need a Git host or never end. The tests of `review` and `--watch` run them.
ONLY_PARSED = {"review", "--watch", "demo"}
# The page shows what this prints for a broken manifest; the tests of `validate` compare that.
SHOWS_A_FAILURE = "$ fleetpack validate fleet"


def blocks(page, *languages):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [text for language, text in fenced if language in languages]


def commands(page):
    lines = "".join(blocks(page, "sh", "console")).replace("\\\n", " ").splitlines()
    lines = [line.removeprefix("$ ") for line in lines if line != SHOWS_A_FAILURE]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("fleetpack ")]


def pages_with(find):
    pages = [page for page in PAGES if find(page)]
    return pytest.mark.parametrize("page", pages, ids=[page.stem for page in pages])


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A folder that has the paths which the docs name."""
    repo = GitRepo(tmp_path)
    for folder in ("examples", "demo"):
        shutil.copytree(ROOT / "manifests" / folder, repo.work / "manifests" / folder)
    repo.commit({"fleet/policy.yaml": policy(), "gpu/policy.yaml": policy()})
    shutil.copy(ROOT / "manifests/demo/snapshot.json", repo.work)
    monkeypatch.chdir(repo.work)
    return repo


@pages_with(lambda page: page.stem != "adopting" and commands(page))  # test_helm.py runs that page
def test_a_page_s_commands_run_in_order(page, sandbox, checkout, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(sandbox.kubeconfig))
    sandbox.fleet.add_node("gpu-17", pool="a")
    run("install", "--crds-only")
    secret = {"name": "fleetpack-git", "namespace": "fleetpack"}
    sandbox.api.create({"kind": "Secret", "metadata": secret, "stringData": {"token": "a-token"}})
    for words in commands(page):
        if ONLY_PARSED.intersection(words):
            COMMANDS[words[0]].make_context(words[0], words[1:])
        else:
            run(*(REPOSITORY.sub(checkout.url, word) for word in words))


def manifests(page):
    kinds = {kind.resource.kind for kind in KINDS}
    for text in blocks(page, "yaml"):
        for document in yaml.safe_load_all(text):
            if document.get("kind") in kinds:
                yield document
            elif document.keys() == {"metadata"}:  # a policy's options
                yield merged(policy(), document)


@pages_with(lambda page: SHOWS_A_FAILURE not in page.read_text() and list(manifests(page)))
def test_a_page_s_manifests_are_valid(page, tmp_path):
    for document in manifests(page):
        (tmp_path / "example.yaml").write_text(yaml.safe_dump(document))
        assert run("validate", tmp_path).stdout.startswith("1 valid object")


def test_the_python_example_runs(checkout):
    [code] = blocks(ROOT / "docs" / "commands.md", "python")
    names = {}
    exec(code, names)
    assert names["plan"].format == 1


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_manual_explains_every_reason():
    text = "".join(page.read_text() for page in PAGES)
    assert [reason for reason in Reason if f"`{reason}`" not in text] == []


def test_errors_advise_the_dump_that_the_manual_advises():
    assert KUBECTL.strip("`") in (ROOT / "docs" / "manifests.md").read_text()
