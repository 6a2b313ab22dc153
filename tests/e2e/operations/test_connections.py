"""A command closes its connections, without waiting for the garbage collector."""

import threading

from urllib3.connection import HTTPSConnection

import fleetpack
from tests.support.commands import run
from tests.support.objects import evicting_policy


def test_no_command_leaves_a_connection_open(cluster, repo, tmp_path, monkeypatch):
    repo.commit({"policy.yaml": evicting_policy()})
    cluster.fleet.add_node("a", gpus=1, pool="a")
    of_the_sandbox = set(threading.enumerate()) - {threading.current_thread()}
    opened, connect = [], HTTPSConnection.connect

    def note_and_connect(connection):
        if threading.current_thread() not in of_the_sandbox:
            opened.append(connection)
        connect(connection)

    def assert_all_closed(what):
        assert opened, what
        assert [each for each in opened if not each.is_closed] == [], what
        opened.clear()

    monkeypatch.setattr(HTTPSConnection, "connect", note_and_connect)
    for command in (
        ("install", "--crds-only"),
        ("reconcile", "--repo", repo.url, "--no-evict"),
        ("doctor", "--repo", repo.url),
        ("plan", repo.work),
        ("explain", "no-such-node"),
        ("export", tmp_path / "exported"),
        *((name,) for name in ("scan", "snapshot", "status", "pause", "resume", "cleanup")),
    ):
        run(*command, code=None)
        assert_all_closed(command[0])
    fleetpack.plan(repo.work)
    assert_all_closed("fleetpack.plan")
