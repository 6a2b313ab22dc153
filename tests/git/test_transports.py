"""HTTPS to Git's own backend, and SSH to a real Gitea."""

from base64 import b64decode
from pathlib import Path

import pytest

from fleetpack.git import clone
from fleetpack.git.command import GitAccessError, GitUnreachableError
from fleetpack.git.commits import Change
from fleetpack.git.credentials import Credentials
from fleetpack.git.repository import Repository
from fleetpack.sandbox.certificates import Authority, write_ssh_key
from fleetpack.support.backoff import Backoff
from fleetpack.support.errors import UsageError
from fleetpack.support.repository_url import RepositoryUrl
from fleetpack.support.tokens import Token
from tests.support.git_server import HANG, GitServer, Grant, Response


def report(_tree):
    return Change({"report": b"1"}, "Report")


@pytest.fixture
def server(origin, tmp_path, monkeypatch):
    origin.commit({"a": "1"})
    authority = Authority(tmp_path)
    monkeypatch.setenv("GIT_SSL_CAINFO", str(authority.certificate))
    monkeypatch.setenv("FLEETPACK_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(clone, "BACKOFF", Backoff(0))
    with GitServer(origin.bare, tls=authority.issue_server()) as running:
        yield running


def open_with_token(server, **options):
    return Repository(server.repo_url, credentials=Credentials(Token(server.token)), **options)


def configure_git(tmp_path, monkeypatch, text):
    (tmp_path / "gitconfig").write_text(text)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))


def test_a_token_in_the_url_reaches_no_argument_and_no_file(server, origin, tmp_path, monkeypatch):
    server.tokens = {"p@ss/w0rd %s'\"$x": Grant("bot")}
    url = server.repo_url.replace("://", "://me:p%40ss%2Fw0rd%20%25s'%22$x@")
    # Git logs the arguments of every process that it is or starts; `store` writes what it is told.
    settings = f"[trace2]\nnormalTarget = {tmp_path}/calls\n[credential]\nhelper = store --file "
    configure_git(tmp_path, monkeypatch, f"{settings}{tmp_path}/stored\n")

    with Repository(url) as repository:
        repository.publish("reports", report)

    assert origin.contents("reports") == {"report": "1"}
    assert repository.display_url == server.repo_url
    assert "git remote-https" in (tmp_path / "calls").read_text()
    assert [f for f in tmp_path.rglob("*") if f.is_file() and b"w0rd" in f.read_bytes()] == []


def test_a_rotated_token_file_is_read_again(server, tmp_path, monkeypatch):
    file = tmp_path / "token"
    file.write_text(f"{server.token}\n")
    monkeypatch.setenv("FLEETPACK_TOKEN", "only-for-the-api")
    monkeypatch.setenv("FLEETPACK_GIT_TOKEN_FILE", str(file))
    monkeypatch.setenv("FLEETPACK_GIT_USERNAME", "deployer")
    repository = Repository(server.repo_url)
    tip = repository.tip("main")

    server.tokens = {"the-next-token": Grant("bot")}
    with pytest.raises(GitAccessError, match="check FLEETPACK_GIT_TOKEN"):
        repository.tip("main")
    file.write_text("the-next-token")

    assert repository.tip("main") == tip
    assert b64decode(server.requests[-1].headers["authorization"][6:]) == b"deployer:the-next-token"


def test_without_a_token_the_users_helper_is_asked_but_never_the_user(
    server, tmp_path, monkeypatch
):
    askpass = tmp_path / "askpass"
    askpass.write_text(f"#!/bin/sh\necho {server.token}\n")
    askpass.chmod(0o755)
    monkeypatch.setenv("GIT_ASKPASS", str(askpass))
    monkeypatch.setenv("SSH_ASKPASS", str(askpass))
    with pytest.raises(GitAccessError, match="FLEETPACK_GIT_TOKEN"):
        Repository(server.repo_url).fetch()

    (tmp_path / "stored").write_text(server.url.replace("://", f"://me:{server.token}@") + "\n")
    configure_git(tmp_path, monkeypatch, f"[credential]\nhelper = store --file {tmp_path}/stored\n")

    assert Repository(server.repo_url).default_branch() == "main"


def test_a_redirect_does_not_take_the_token_to_another_server(server, origin):
    with GitServer(origin.bare) as elsewhere:
        target = f"{elsewhere.repo_url}/info/refs?service=git-upload-pack"
        server.inject("GET", "", Response(302, headers={"Location": target}), times=9)

        with pytest.raises(GitAccessError):
            open_with_token(server).fetch()

        assert elsewhere.requests
        assert not any("authorization" in request.headers for request in elsewhere.requests)


def test_an_error_that_echoes_the_token_hides_it(server):
    echo = Response(403, f"no entry for {server.token}".encode(), {"Content-Type": "text/plain"})
    server.inject("GET", "", echo)

    with pytest.raises(GitAccessError, match=r"no entry for \*\*\* "):
        open_with_token(server).fetch()


def test_a_read_only_token_fails_the_push_check_and_the_push(server):
    repository = open_with_token(server)
    repository.check_push()
    server.tokens[server.token].writes = False

    with pytest.raises(GitAccessError, match="403"):
        repository.check_push()
    with pytest.raises(GitAccessError, match="403"):
        repository.publish("reports", report)


def test_an_unknown_certificate_authority_is_refused(server, monkeypatch):
    monkeypatch.delenv("GIT_SSL_CAINFO")

    with pytest.raises(GitAccessError, match="set GIT_SSL_CAINFO"):
        open_with_token(server).fetch()


def test_a_passing_outage_is_ridden_out_and_a_lasting_one_reported(server):
    server.inject("GET", "", Response(503), times=5)
    repository = open_with_token(server)

    with pytest.raises(GitUnreachableError, match="503"):
        repository.fetch()
    assert repository.fetch()


def test_a_silent_host_times_out(server):
    server.inject("GET", "", HANG)

    with pytest.raises(GitUnreachableError, match="ls-remote timed out after 1 s"):
        open_with_token(server, timeout=1).fetch()


def test_a_tip_with_a_time_limit_is_asked_for_once(server, origin):
    repository = open_with_token(server)
    assert repository.tip("main", timeout=30) == origin.head()
    server.inject("GET", "", Response(503))
    with pytest.raises(GitUnreachableError, match="503"):
        repository.tip("main", timeout=30)
    server.inject("GET", "", HANG)
    with pytest.raises(GitUnreachableError, match=r"timed out after 0\.5 s"):
        repository.tip("main", timeout=0.5)


def test_ssh_takes_a_key_as_a_secret_holds_it_and_checks_the_host(gitea, tmp_path, monkeypatch):
    project = gitea.add_project(gitea.admin)
    key, stranger, impostor = tmp_path / "my 100% key", tmp_path / "stranger", tmp_path / "hosts"
    project.call("POST", "/keys", {"title": "deploy", "key": write_ssh_key(key)})
    key.write_text(key.read_text().strip(), "utf-8-sig", newline="\r\n")
    key.chmod(0o644)
    impostor.write_text(f"[127.0.0.1]:{gitea.ssh_port} {write_ssh_key(stranger)}\n")
    monkeypatch.setenv("GIT_SSH_COMMAND", "ssh -F none")  # ssh finds the real home by itself

    def open_with(ssh_key, known_hosts):
        monkeypatch.setenv("FLEETPACK_SSH_KEY_FILE", str(ssh_key))
        monkeypatch.setenv("FLEETPACK_KNOWN_HOSTS_FILE", str(known_hosts))
        return Repository(project.ssh_url, cache_dir=tmp_path / "cache")

    repository = open_with(key, gitea.known_hosts)
    commit = repository.publish("reports", report)
    assert dict(repository.tree(commit).read(["report"])) == {"report": b"1"}
    assert (
        RepositoryUrl.parse(project.ssh_url).identity == RepositoryUrl.parse(project.url).identity
    )
    with pytest.raises(GitAccessError, match="FLEETPACK_SSH_KEY_FILE"):
        open_with(stranger, gitea.known_hosts).fetch()
    with pytest.raises(GitAccessError, match="FLEETPACK_KNOWN_HOSTS_FILE"):
        open_with(key, impostor).fetch()
    with pytest.raises(UsageError, match=r"key \(its text was given instead of a path\)"):
        open_with(Path(key.read_text()), gitea.known_hosts).fetch()
