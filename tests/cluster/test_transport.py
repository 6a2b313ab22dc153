"""Retries and connections, against a mock on loopback."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleetpack.cluster.credentials import Credentials
from fleetpack.cluster.errors import UnavailableError
from fleetpack.cluster.lease import LeaseLostError
from fleetpack.cluster.transport import Request, Transport
from fleetpack.support import clock
from tests.support.git_server import DROP, GitServer, Response


@pytest.fixture
def server():
    with GitServer() as running, clock.use(clock.Clock(speed=1000)):
        yield running


def transport(server):
    return Transport(lambda: Credentials(server=server.url, authorization=lambda: None), 60)


@pytest.mark.parametrize("fault", [DROP, Response(503), Response(429, b"", {"Retry-After": 1})])
@pytest.mark.parametrize(("retry", "tries"), [(False, 1), (True, 6)])
def test_only_a_request_that_allows_it_is_repeated(server, fault, retry, tries):
    server.inject("POST", "", fault, times=9)
    with pytest.raises(UnavailableError):
        transport(server).send(Request("POST", "/eviction", "evict", retry=retry))
    assert len(server.requests) == tries


def test_the_lease_is_checked_before_each_try(server):
    def check():
        if len(server.requests) == 2:
            raise LeaseLostError("lost")

    server.inject("PATCH", "", Response(503), times=9)
    with pytest.raises(LeaseLostError):
        transport(server).send(Request("PATCH", "/node", "patch"), check)
    assert len(server.requests) == 2


def test_a_watch_reads_a_rotated_token_again(server):
    tokens = ["Bearer the-new-token", "Bearer the-old-token"]

    def load():
        token = tokens.pop()
        return Credentials(server=server.url, authorization=lambda: token)

    answers = iter([Response(401), Response(200, b"{}\n")])
    server.inject("GET", "", lambda _request: next(answers), times=2)
    assert list(Transport(load, 60).stream_lines(Request("GET", "/", "watch"))) == [b"{}"]
    assert tokens == []


def test_many_watches_at_once_fill_no_pool(server, caplog):
    watches, shared = 100, transport(server)
    all_open = threading.Barrier(watches)

    def answer_together(_request):
        all_open.wait(60)
        return Response(200, b"{}\n")

    server.inject("GET", "", answer_together, times=watches)
    with ThreadPoolExecutor(watches) as pool:
        streams = (shared.stream_lines(Request("GET", "/", "watch")) for _ in range(watches))
        assert list(pool.map(list, streams)) == [[b"{}"]] * watches
    assert caplog.messages == []
