"""No token crosses a network unencrypted unless the user says so.

Every server here is a mock on loopback. The `remote` fixture only makes the rule take it for a
host elsewhere, so a test that fails still sends nothing off this machine.
"""

import pytest
import yaml

# These two are imported lazily, and must not pick up what `remote` patches.
import fleetpack.cluster.transport
import fleetpack.forges.transport  # noqa: F401
from fleetpack.cluster.connection import Connection, connect
from fleetpack.forges.discovery import connect as connect_forge
from fleetpack.git.credentials import Credentials
from fleetpack.git.repository import Repository
from fleetpack.palette.client import list_hosts
from fleetpack.support.errors import FleetpackError, UsageError
from fleetpack.support.network import require_encryption
from fleetpack.support.tokens import Token
from fleetpack.usage.prometheus import Prometheus
from tests.support.git_server import GitServer, Response
from tests.support.repos import GitRepo


@pytest.mark.parametrize(
    ("url", "consent", "accepted"),
    [
        ("https://git.invalid", "", True),
        ("http://localhost:3000", "", True),
        ("http://127.0.0.2", "", True),
        ("http://[::1]:9090/prometheus", "", True),
        ("http://git.invalid", "", False),
        ("HTTP://git.invalid", "", False),
        ("http://localhost.invalid", "", False),
        ("http://127.0.0.1@git.invalid", "", False),
        ("http://git.invalid:3000", "other.invalid, Git.invalid", True),
        ("http://git.invalid:3000", "git.invalid:3000", True),
        ("http://git.invalid:3000", "git.invalid:80", False),
        ("http://git.invalid", "my-git.invalid", False),
        ("http://git.invalid", "true", False),
    ],
)
def test_plain_http_needs_loopback_or_consent_for_that_host(monkeypatch, url, consent, accepted):
    monkeypatch.setenv("FLEETPACK_ALLOW_HTTP", consent)
    if accepted:
        assert require_encryption(url, "the token") is None
    else:
        with pytest.raises(UsageError, match=r"the token would .* set FLEETPACK_ALLOW_HTTP=\w"):
            require_encryption(url, "the token")


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("FLEETPACK_CACHE_DIR", str(tmp_path / "cache"))
    with GitServer(GitRepo(tmp_path).bare) as running:
        yield running


@pytest.fixture
def remote(server, monkeypatch):
    monkeypatch.setattr("fleetpack.support.network.is_loopback", lambda url: server.url not in url)
    return server


def kubeconfig(folder, cluster, user):
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": cluster}],
        "users": [{"name": "a", "user": user}],
    }
    (folder / "kubeconfig").write_text(yaml.safe_dump(config))
    return Connection(folder / "kubeconfig")


def git(server, _folder):
    Repository(server.repo_url, credentials=Credentials(Token(server.token))).tip()


def git_with_password_in_url(server, _folder):
    Repository(server.repo_url.replace("://", f"://bot:{server.token}@")).tip()


def host_api(server, _folder):
    server.inject("GET", "/pulls$", Response(200, []))
    connect_forge(server.repo_url, forge="gitea", token=Token(server.token)).open_pull_requests()


def palette(server, _folder):
    server.inject("POST", "/search$", Response(200, {"items": []}))
    secret = f'{{"apiKey": "{server.token}", "hostUrl": "{server.url}", "defaultProjectID": "p"}}'
    if failure := list_hosts(secret.encode()).failure_message:
        raise FleetpackError(failure)


def cluster(server, folder):
    server.inject("GET", "/apis$", Response(200, {}))
    connect(kubeconfig(folder, {"server": server.url}, {"token": server.token})).served_versions()


def cluster_behind_proxy(server, folder):
    server.inject("GET", "/apis$", Response(200, {}))
    settings = {"server": "http://localhost:1", "proxy-url": server.url}
    connect(kubeconfig(folder, settings, {"token": server.token})).served_versions()


def prometheus(server, folder):
    server.inject("GET", "/values$", Response(200, {"status": "success", "data": []}))
    (folder / "token").write_text(server.token)
    Prometheus(server.url, folder / "token").metric_names("up", 0, 1)


CLIENTS = [git, git_with_password_in_url, host_api, palette, cluster, prometheus]


def tokens_seen(server):
    return sum(bool({"authorization", "apikey"} & each.headers.keys()) for each in server.requests)


@pytest.mark.parametrize("use", [*CLIENTS, cluster_behind_proxy])
def test_each_client_keeps_its_token_until_the_user_consents(remote, tmp_path, monkeypatch, use):
    with pytest.raises(FleetpackError, match=r"set FLEETPACK_ALLOW_HTTP=127\.0\.0\.1"):
        use(remote, tmp_path)
    assert remote.requests == []

    monkeypatch.setenv("FLEETPACK_ALLOW_HTTP", "127.0.0.1")
    use(remote, tmp_path)
    assert tokens_seen(remote)


@pytest.mark.parametrize("use", CLIENTS)
def test_a_token_for_loopback_does_not_leave_through_a_proxy(server, tmp_path, monkeypatch, use):
    with GitServer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.delenv("no_proxy")
        monkeypatch.delenv("NO_PROXY")
        use(server, tmp_path)
    assert proxy.requests == []
    assert tokens_seen(server)


def test_plain_http_without_a_token_needs_no_consent(remote, tmp_path):
    remote.inject("GET", "/apis$", Response(200, {}))
    assert connect(kubeconfig(tmp_path, {"server": remote.url}, {})).served_versions() == {
        "": ["v1"]
    }


def test_a_kubeconfigs_refresh_token_is_kept_too(remote, tmp_path):
    provider = {"name": "oidc", "config": {"idp-issuer-url": remote.url, "refresh-token": "x"}}
    with pytest.raises(UsageError, match="refresh token would travel unencrypted"):
        connect(
            kubeconfig(tmp_path, {"server": "https://localhost:1"}, {"auth-provider": provider})
        )
