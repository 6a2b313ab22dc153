"""`--watch` through failures, signals and a change of leader."""

import json
import re
import signal
import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import httpx

from fleetpack.run.metrics import catalog
from fleetpack.run.options import PassOptions
from fleetpack.support.backoff import Backoff
from tests.support.commands import spawned
from tests.support.objects import evicting_policy


def address_of(process):
    first = json.loads(process.stderr.readline())
    return "http://" + re.search(r"127\.0\.0\.1:\d+", first["message"])[0]


def holder(cluster):
    lease = cluster.api.find("Lease", "fleetpack", "fleetpack")
    return lease["spec"].get("holderIdentity", "") if lease else ""


def test_the_standby_carries_on_when_the_leader_is_killed_and_stops_cleanly(
    cluster, repo, add_pool, reason
):
    repo.commit({"policy.yaml": evicting_policy(requeueAfter="1s")})
    unblock = add_pool(blocked=True)
    command = ("reconcile", "--repo", repo.url, "--watch", "--lease-duration=3s")
    command += ("--metrics-address=0", "--log-format=json")
    with spawned(*command) as first, spawned(*command) as second, httpx.Client() as http:
        addresses = {process: address_of(process) for process in (first, second)}
        cluster.wait_until(reason, "the first pass")
        leader, standby = sorted(addresses, key=lambda p: f"_{p.pid}_" not in holder(cluster))

        def get(process, path):
            return http.get(addresses[process] + path)

        cluster.wait_until(lambda: get(standby, "/readyz").is_success, "the standby to be ready")
        assert get(standby, "/healthz").status_code == 200
        assert "fleetpack_leader 0.0" in get(standby, "/metrics").text
        assert "fleetpack_leader 1.0" in get(leader, "/metrics").text

        leader.kill()
        unblock()
        evicted = 'fleetpack_evictions_total{policy="pool-a"} 1.0'
        cluster.wait_until(lambda: evicted in get(standby, "/metrics").text, "the standby's drain")
        assert cluster.fleet.wait_ready("a-web") == ["a-busy"]

        standby.send_signal(signal.SIGTERM)
        _, log = standby.communicate(timeout=60)
    assert (standby.returncode, holder(cluster)) == (0, "")
    assert [json.loads(line) for line in log.splitlines()][-1]["message"] == "stopped"


def test_a_leader_that_loses_the_lease_stands_by_until_it_is_free(cluster, repo, watch, reason):
    repo.commit({"policy.yaml": evicting_policy()})
    replica = watch(replace(PassOptions(), lease_duration=timedelta(seconds=3)))
    replica.wait_for_passes(1)

    renewed = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    taken = {"holderIdentity": "rival", "leaseDurationSeconds": 3600, "renewTime": renewed}
    cluster.api.patch("Lease", "fleetpack", {"spec": taken}, "fleetpack")
    cluster.wait_until(lambda: not replica.metric(catalog.LEADER), "the replica to stand by")
    repo.commit({"second.yaml": evicting_policy("pool-b", pool="b")})
    assert not replica.stop.wait(0.5)
    assert (reason("pool-b"), holder(cluster), replica.health.alive) == (None, "rival", True)

    cluster.api.patch("Lease", "fleetpack", {"spec": {"holderIdentity": ""}}, "fleetpack")
    cluster.wait_until(lambda: reason("pool-b"), "the replica to lead again")


def test_failures_are_retried_later_or_as_soon_as_git_changes(
    cluster, repo, watch, reason, monkeypatch
):
    monkeypatch.setattr("fleetpack.run.watch.schedule.BACKOFF", Backoff(120.0, 120.0))
    repo.commit({"policy.yaml": evicting_policy(utilizationThresholdPercent=150)})
    replica = watch(resync_interval=timedelta(seconds=0.1))
    replica.wait_for_passes(1, "failed")
    assert not replica.stop.wait(0.5)
    assert (replica.passes("failed"), replica.health.alive) == (1, True)

    repo.commit({"policy.yaml": evicting_policy()})
    replica.wait_for_passes(1)
    assert reason() == "NoMatchingNodeSelector"


def test_it_outlasts_git_and_the_cluster_being_unusable(cluster, repo, watch, proxy, monkeypatch):
    monkeypatch.setattr("fleetpack.run.watch.schedule.BACKOFF", Backoff(0.1, 120.0))
    repo.commit({"policy.yaml": evicting_policy()})
    proxy.on("GET", "/leases/", times=2).fail(403)
    replica = watch()
    replica.wait_for_passes(1)
    assert replica.passes("failed") == 2

    away = repo.bare.rename(repo.bare.with_name("away"))
    replica.wait_for_passes(3, "failed")
    away.rename(repo.bare)
    replica.wait_for_passes(2)


def test_liveness_fails_while_a_pass_hangs(cluster, repo, watch, proxy):
    repo.commit({"policy.yaml": evicting_policy()})
    released = threading.Event()
    proxy.on("GET", "/v1/pods$").before(lambda _: released.wait(60))
    replica = watch(hang_limit=timedelta(seconds=0.5))
    try:
        cluster.wait_until(lambda: not replica.health.alive, "liveness to fail")
    finally:
        released.set()
    replica.wait_for_passes(1)
    cluster.wait_until(lambda: replica.health.alive, "liveness to return")
