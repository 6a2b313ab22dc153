import pytest

from fleetpack.git.repository import Repository
from tests.support.repos import GitRepo


@pytest.fixture
def origin(tmp_path):
    return GitRepo(tmp_path)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def repository(origin, cache):
    with Repository(origin.url, cache_dir=cache) as opened:
        yield opened
