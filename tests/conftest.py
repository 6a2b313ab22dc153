"""Fixtures for every test: one shared control plane, and isolation from the user's settings."""

import gc
import os
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, settings

from tests.support.tls import connect_on_p256

# As fleetpack's command sets it. By default, a quarter of the time to collect tests goes on this.
gc.set_threshold(100_000)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

USER_SETTINGS = (
    "CI_",
    "FLEETPACK_",
    "FORGEJO_",
    "GH_",
    "GIT_",
    "GITEA_",
    "GITHUB_",
    "GITLAB_",
    "KUBECONFIG",
    "KUBERNETES_",
    "SSH_",
)
SERVER_FIXTURES = {"shared_sandbox", "gitea"}


def pytest_sessionstart(session):
    """Download the sandbox's programs first, so that no download counts against a time-out."""
    from fleetpack.install.installer import OLDEST_KUBERNETES
    from fleetpack.sandbox.binaries import fetch_all
    from fleetpack.sandbox.errors import SandboxUnavailableError

    if not hasattr(session.config, "workerinput"):
        # Offline, the tests that need a program fail with this error, and the others still run.
        with suppress(SandboxUnavailableError):
            fetch_all("{}.{}".format(*OLDEST_KUBERNETES))


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if SERVER_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.servers)
    # If a long test began last, the other workers would idle until it ended.
    items.sort(key=lambda item: not item.get_closest_marker("long"))


def pytest_collection_finish():
    gc.freeze()  # the tests and their modules stay to the end, so no collection need scan them


@pytest.fixture(scope="session", autouse=True)
def _isolated_from_the_user(tmp_path_factory):
    """No test can reach the user's cluster, tokens, caches or Git configuration."""
    from fleetpack.sandbox.binaries import cache_directory

    programs = cache_directory()
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(USER_SETTINGS)]:
            if name not in ("FLEETPACK_KAI_ASSETS", "FLEETPACK_HAMI_SCHEDULER"):
                patch.delenv(name)
        patch.setenv("FLEETPACK_SANDBOX_CACHE", str(programs))
        patch.setenv("HOME", str(home))
        patch.setenv("XDG_CACHE_HOME", str(home / ".cache"))
        patch.setenv("XDG_CONFIG_HOME", str(home / ".config"))
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        for name in ("NO_PROXY", "no_proxy"):
            patch.setenv(name, f"127.0.0.1,localhost,{os.environ.get(name, '')}".rstrip(","))
        yield


@pytest.fixture(scope="session")
def shared_sandbox():
    """The worker's one control plane, as the last test left it. Prefer `sandbox`."""
    from fleetpack.sandbox.cluster import Sandbox

    with Sandbox() as running:
        yield running


@pytest.fixture
def sandbox(shared_sandbox):
    """An empty cluster. Only the CRDs of earlier tests remain; `reset(crds=True)` removes them."""
    shared_sandbox.reset()
    with pytest.MonkeyPatch.context() as patch:
        connect_on_p256(patch.setattr)
        yield shared_sandbox
    shared_sandbox.reset()


@pytest.fixture
def proxy(sandbox):
    """A proxy in front of `sandbox` that records requests and injects faults."""
    from tests.support.proxy import Proxy

    with Proxy(sandbox) as running:
        yield running


@pytest.fixture(scope="session")
def gitea():
    """The worker's one Gitea. It is never reset: each test makes its own users and repositories."""
    from tests.support.gitea import Gitea

    with Gitea() as running:
        yield running
