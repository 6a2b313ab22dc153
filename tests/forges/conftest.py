import pytest

from fleetpack.forges.discovery import connect
from fleetpack.support.tokens import Token
from tests.support.github_server import GitHubServer
from tests.support.gitlab_server import GitLabServer


@pytest.fixture(params=[GitHubServer, GitLabServer], ids=["github", "gitlab"])
def host(request):
    with request.param() as server:
        server.add_pull("a" * 40)
        yield server


@pytest.fixture
def waits(monkeypatch):
    """The seconds that the client would have slept."""
    seconds = []
    monkeypatch.setattr("fleetpack.support.backoff.pause", seconds.append)
    return seconds


@pytest.fixture
def forge(host, waits):
    with connect(host.repo_url, forge=host.kind, token=Token(host.token)) as f:
        yield f
