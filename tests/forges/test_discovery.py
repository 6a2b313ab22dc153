"""`connect` sends nothing, so these addresses are never contacted."""

import json

import pytest

from fleetpack.forges.discovery import connect
from fleetpack.forges.forge import ForgeAccessError, ForgeNotFoundError
from fleetpack.git.repository import Repository
from fleetpack.support.ci import detect_ci
from fleetpack.support.errors import UsageError
from tests.support.git_server import Grant
from tests.support.github_server import GitHubServer
from tests.support.gitlab_server import GitLabServer
from tests.support.repos import GitRepo

# The repository, the options given, and then the API and the address of a file.
ADDRESSES = """
git@github.com:a/b.git | | https://api.github.com | https://github.com/a/b/blob
https://github.com/a/b/ | api_url=https://api.github.com/ | https://api.github.com | https://github.com/a/b/blob
ssh://git@ssh.github.com:443/a/b | | https://api.github.com | https://github.com/a/b/blob
https://x.ghe.com/a/b | | https://api.x.ghe.com | https://x.ghe.com/a/b/blob
https://github.x.test/a/b | | https://github.x.test/api/v3 | https://github.x.test/a/b/blob
git@gitlab.com:a/b/c.git | | https://gitlab.com/api/v4 | https://gitlab.com/a/b/c/-/blob
https://x.test/g/a/b | api_url=https://x.test/g/api/v4 | https://x.test/g/api/v4 | https://x.test/g/a/b/-/blob
https://codeberg.org/a/b | | https://codeberg.org/api/v1 | https://codeberg.org/a/b/src/branch
http://x.test:3/g/a/b | forge=forgejo | http://x.test:3/g/api/v1 | http://x.test:3/g/a/b/src/branch
ssh://gitea:22/a/b | api_url=http://x.test:3 | http://x.test:3/api/v1 | http://x.test:3/a/b/src/branch
/srv/a/b.git | api_url=http://x.test/api/v3 | http://x.test/api/v3 | http://x.test/a/b/blob
"""


@pytest.mark.parametrize("row", ADDRESSES.strip().splitlines(), ids=lambda row: row.split()[0])
def test_the_api_is_inferred_from_the_repository(row):
    url, options, api_url, files = (cell.strip() for cell in row.split("|"))

    with connect(url, **dict(option.split("=") for option in options.split())) as forge:
        assert forge.api_url == api_url
        assert forge.file_url("x/y", "a b#.md") == f"{files}/x/y/a%20b%23.md"
        assert forge.project in ("a/b", "a/b/c")


@pytest.mark.parametrize(
    ("url", "options", "advice"),
    [
        ("https://git.example.com/a/b", {}, "give --forge"),
        ("https://git.example.com/a/b", {"forge": "svn"}, "must be github, gitlab or gitea"),
        ("https://github.com/a", {}, "does not end in an owner and"),
        ("https://github.com/a/b", {"api_url": "api.github.com"}, "--api-url must be"),
        ("/srv/a/b.git", {"forge": "gitea"}, "is a folder"),
    ],
)
def test_what_cannot_be_inferred_is_asked_for(url, options, advice):
    with pytest.raises(UsageError, match=advice):
        connect(url, **options)


def enter(monkeypatch, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))


def test_a_proxy_that_cannot_be_used_is_a_usage_error(monkeypatch):
    monkeypatch.setenv("all_proxy", "ftp://127.0.0.1:1")
    with pytest.raises(UsageError, match="cannot use the proxy"):
        connect("https://github.com/a/b")


def test_outside_ci_nothing_is_detected():
    assert detect_ci() is None


@pytest.mark.parametrize(
    ("ref", "event", "number"),
    [
        ("refs/pull/7/merge", None, 7),
        ("refs/heads/main", {"pull_request": {"number": 8}}, 8),
        ("refs/heads/main", {"issue": {"number": 9, "pull_request": {}}}, 9),
        ("refs/heads/main", {"issue": {"number": 9}}, None),
        ("refs/heads/main", [], None),
    ],
)
def test_actions_name_the_pull_request_by_ref_or_event(tmp_path, monkeypatch, ref, event, number):
    (tmp_path / "event").write_text(json.dumps(event))
    enter(monkeypatch, GITHUB_ACTIONS="true", GITHUB_SERVER_URL="https://x.test", GITHUB_REF=ref)
    enter(monkeypatch, GITHUB_REPOSITORY="a/b", GITHUB_EVENT_PATH=tmp_path / "event")

    job = detect_ci()

    assert (job.forge, job.repo_url, job.pull_request) == (
        "github",
        "https://x.test/a/b.git",
        number,
    )


def test_the_actions_token_serves_git_and_the_api_of_its_own_host_only(tmp_path, monkeypatch):
    origin = GitRepo(tmp_path)
    commit = origin.commit({})
    with GitHubServer(origin.bare) as host, GitHubServer() as other:
        enter(monkeypatch, GITHUB_ACTIONS="true", GITHUB_SERVER_URL=host.url)
        enter(monkeypatch, GITHUB_REPOSITORY="team/fleet", GITHUB_TOKEN=host.token)
        job = detect_ci()

        assert Repository(job.repo_url, cache_dir=tmp_path).fetch() == commit
        assert connect(job.repo_url).check_token().user == "bot"
        with pytest.raises(ForgeNotFoundError, match="no token was given"):
            connect(other.repo_url, forge="github").open_pull_requests()


def test_a_token_for_git_alone_does_not_displace_the_jobs(monkeypatch):
    with GitHubServer() as host:
        enter(monkeypatch, GITHUB_ACTIONS="true", GITHUB_SERVER_URL=host.url)
        enter(monkeypatch, GITHUB_REPOSITORY="team/fleet", GITHUB_TOKEN=host.token)
        enter(monkeypatch, FLEETPACK_GIT_TOKEN="only-for-cloning")
        with connect(host.repo_url) as forge:
            assert forge.check_token().can_write


def test_gitlabs_job_token_reads_and_an_access_token_takes_over_for_writing(monkeypatch):
    with GitLabServer() as host:
        host.tokens["token-of-the-job"] = Grant("developer", kind="job")
        host.add_pull("a" * 40)
        enter(monkeypatch, GITLAB_CI="true", CI_PROJECT_URL=f"{host.url}/someone/fork")
        enter(monkeypatch, CI_MERGE_REQUEST_PROJECT_URL=f"{host.url}/team/fleet")
        enter(monkeypatch, CI_MERGE_REQUEST_IID=1, CI_API_V4_URL=host.api_url)
        enter(monkeypatch, CI_JOB_TOKEN="token-of-the-job")
        job = detect_ci()

        assert connect(job.repo_url).pull_request(job.pull_request).head_sha == "a" * 40
        with pytest.raises(ForgeAccessError, match="CI_JOB_TOKEN is not enough"):
            connect(job.repo_url).upsert_comment(1, "<!-- x -->", "report")
        enter(monkeypatch, FLEETPACK_TOKEN=host.token)
        assert connect(job.repo_url).upsert_comment(1, "<!-- x -->", "report")[1] == "created"
