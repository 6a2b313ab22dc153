"""The mirror follows the cluster, and says so when it can't."""

import threading
from contextlib import suppress

import pytest

from fleetpack.cluster.connection import Connection, connect
from fleetpack.cluster.errors import ForbiddenError, UnavailableError
from fleetpack.cluster.mirror import Mirror
from fleetpack.model.resources import NODES
from fleetpack.rules.needs import NEEDS
from tests.support.objects import snapshot


def node_names(mirror):
    with suppress(UnavailableError):
        return sorted(mirror.snapshot().nodes_by_name)
    return None


def test_it_lists_once_and_after_a_broken_watch_refuses_until_it_has_caught_up(sandbox, proxy):
    sandbox.fleet.add_node("a")
    with Mirror(
        connect(Connection(proxy.kubeconfig)).without_retries(), snapshot(), NEEDS
    ) as mirror:
        sandbox.fleet.add_node("b")
        sandbox.wait_until(lambda: node_names(mirror) == ["a", "b"], "the new node")
        assert (
            len([request for request in proxy.seen("GET", "/nodes") if not request.is_watch]) == 1
        )

        proxy.on("GET", "/nodes", times=None).fail(503)
        proxy.cut_watches()
        sandbox.wait_until(lambda: node_names(mirror) is None, "the mirror to refuse")
        sandbox.api.delete("Node", "a")
        proxy.clear()
        sandbox.wait_until(lambda: node_names(mirror) == ["b"], "the missed deletion")


def test_closing_it_ends_its_watches_at_once_and_quietly(sandbox, monkeypatch, caplog):
    caplog.set_level("DEBUG", "fleetpack.cluster.mirror")
    monkeypatch.setattr("fleetpack.cluster.mirror._WATCH_SECONDS", 3600)
    before = set(threading.enumerate())
    with connect(Connection(sandbox.kubeconfig)) as cluster:
        with Mirror(cluster, snapshot(), NEEDS) as mirror:
            watchers = set(threading.enumerate()) - before
            sandbox.fleet.add_node("a")
            sandbox.wait_until(lambda: node_names(mirror) == ["a"], "the new node")
        assert len(watchers) > 2
        sandbox.wait_until(lambda: not any(each.is_alive() for each in watchers), "the threads")
        assert cluster.serves(NODES)
    assert "listing again" not in caplog.text


def test_a_watch_that_is_forbidden_is_an_error(sandbox, proxy):
    proxy.on("GET", "/pods", query="watch").fail(403)
    with (
        Mirror(connect(Connection(proxy.kubeconfig)), snapshot(), NEEDS) as mirror,
        pytest.raises(ForbiddenError, match="watch pods"),
    ):
        sandbox.wait_until(lambda: not mirror.snapshot(), "the refusal")
