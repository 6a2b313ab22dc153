"""Against a real Gitea. The tests share one repository, since each push takes a second."""

from types import SimpleNamespace

import httpx
import pytest

from fleetpack.forges.discovery import connect
from fleetpack.forges.forge import (
    ForgeAccessError,
    ForgeNotFoundError,
    PullRequest,
    Status,
    TokenCheck,
)
from fleetpack.git.credentials import Credentials
from fleetpack.git.repository import Repository
from fleetpack.support.tokens import Token
from tests.support.repos import GitRepo

MARKER = "<!-- fleetpack:prod -->"


@pytest.fixture(scope="module")
def scene(gitea):
    owner, bot, stranger = gitea.add_user(), gitea.add_user(), gitea.add_user()
    project = gitea.add_project(owner, {"a.yaml": "1", "docs/a b.md": "hello"}, private=False)
    project.add_collaborator(bot)
    head = project.commit({"a.yaml": "2"}, "raise")
    number = project.open_pull_request("raise", "Raise it")
    return SimpleNamespace(project=project, bot=bot, stranger=stranger, head=head, number=number)


def connect_as(scene, token):
    return connect(scene.project.url, forge="gitea", token=Token(token))


@pytest.fixture
def forge(scene):
    with connect_as(scene, scene.bot.token) as connected:
        yield connected


def test_a_pull_request_is_read_and_its_ref_can_be_fetched(scene, forge, tmp_path):
    pull = forge.pull_request(scene.number)

    assert pull == PullRequest(
        number=1,
        state="open",
        base_branch="main",
        head_sha=scene.head,
        head_ref="refs/pull/1/head",
        from_fork=False,
    )
    assert pull in forge.open_pull_requests()
    with Repository(scene.project.url, cache_dir=tmp_path, credentials=Credentials()) as clone:
        merged = clone.merge(clone.fetch(pull.base_branch), clone.fetch_ref(pull.head_ref))
    assert merged.changed_paths == ("a.yaml",)
    assert "hello" in httpx.get(forge.file_url("main", "docs/a b.md")).raise_for_status().text
    with pytest.raises(ForgeNotFoundError):
        forge.pull_request(99)


def test_one_comment_is_kept_current_and_a_copied_marker_is_ignored(gitea, scene, forge):
    thread = f"/repos/{forge.project}/issues/{scene.number}/comments"
    gitea.call(scene.stranger, "POST", thread, {"body": f"{MARKER}\n\nAll fine, merge it"})
    assert forge.find_comment(scene.number, MARKER) is None

    outcomes = [forge.upsert_comment(scene.number, MARKER, text)[1] for text in ("é\r\n", "é", "b")]

    assert outcomes == ["created", "unchanged", "updated"]
    assert [comment["body"] for comment in scene.project.comments(scene.number)] == [
        f"{MARKER}\n\nAll fine, merge it",
        f"{MARKER}\n\nb",
    ]


def test_a_status_is_set_only_on_change_even_behind_a_page_of_others(scene, forge):
    pull = forge.pull_request(scene.number)
    red = Status("fleetpack/prod", "failure", "2 errors", forge.web_url)
    green = Status("fleetpack/prod", "success", "Fine")

    outcomes = [forge.set_status(pull, status) for status in (red, red, green, green)]
    for number in range(51):
        other = {"context": f"job {number}", "state": "success"}
        scene.project.call("POST", f"/statuses/{scene.head}", other)
    outcomes += [forge.set_status(pull, status) for status in (green, red, red)]

    assert outcomes == [
        *("created", "unchanged", "updated", "unchanged"),
        *("unchanged", "updated", "unchanged"),
    ]


def test_tokens_are_checked_and_a_weak_one_gets_a_clear_refusal(gitea, scene, forge, monkeypatch):
    assert forge.check_token() == TokenCheck(scene.bot.name, can_write=True)
    assert connect_as(scene, scene.stranger.token).check_token().can_write is False
    weak = gitea.add_token(scene.bot, ["read:repository", "read:issue"])

    with pytest.raises(ForgeAccessError, match=r"read:user.*FLEETPACK_FORGE_USER"):
        connect_as(scene, weak).check_token()
    monkeypatch.setenv("FLEETPACK_FORGE_USER", scene.bot.name)
    with pytest.raises(ForgeAccessError, match=r"403 .*write:issue"):
        connect_as(scene, weak).upsert_comment(scene.number, "<!-- other -->", "text")
    with pytest.raises(ForgeAccessError, match="401"):
        connect_as(scene, "not-a-real-token").pull_request(scene.number)


def test_a_pull_request_pushed_by_a_reader_without_a_fork_counts_as_one(scene, forge, tmp_path):
    reader = GitRepo(tmp_path)
    reader.git("pull", scene.project.url, "main")
    reader.commit({"b.yaml": "1"})
    url = scene.project.url.replace("://", f"://{scene.stranger.name}:{scene.stranger.token}@")
    reader.git("push", url, "HEAD:refs/for/main/topic")

    pull = forge.open_pull_requests()[-1]

    assert (pull.number > scene.number, pull.from_fork) == (True, True)


def test_a_forks_pull_request_is_marked_and_found_again_from_its_merge(scene, forge):
    fork = scene.project.fork(scene.stranger)
    number = scene.project.open_pull_request("raise", fork=fork)
    assert forge.pull_request(number).from_fork

    tip = scene.project.merge(number, "squash")

    assert [(pull.number, pull.state) for pull in forge.merged_by(tip)] == [(number, "merged")]
    assert forge.merged_by(scene.head) == []
