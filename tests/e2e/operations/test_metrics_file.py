"""`--metrics-file`, which carries its counters from run to run."""

import json
import time
from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from fleetpack.cluster.connection import Connection, connect
from fleetpack.cluster.lease import Lease
from fleetpack.drains.settings import DrainSettings
from fleetpack.git.repository import Repository
from fleetpack.run.metrics.recorder import Recorder
from fleetpack.run.once import run_once
from fleetpack.run.options import PassOptions
from tests.support.commands import run
from tests.support.objects import evicting_policy


@pytest.fixture
def file(tmp_path, monkeypatch):
    path = tmp_path / "fleetpack.prom"
    monkeypatch.setenv("FLEETPACK_METRICS_FILE", str(path))
    return path


def read(file):
    """By the name without its prefix, followed by the labels' values."""
    return {
        " ".join([sample.name.removeprefix("fleetpack_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(file.read_text())
        for sample in family.samples
    }


def test_the_file_tells_of_a_drain_and_keeps_its_counts_through_failures(
    cluster, repo, reconcile, add_pool, file
):
    add_pool()
    repo.commit({"policy.yaml": evicting_policy()})
    reconcile("--no-evict")
    before = {"gpus": 6, "gpus_used": 2.2, "gpus_stranded": 3.8, "gpus_freeable": 2}
    assert {name: read(file)[f"{name} pool-a"] for name in before} == before

    succeeded = read(file)["last_success_timestamp_seconds"]
    with repo.refusing_pushes():
        reconcile(code=1)
    expected = {
        "evictions_total pool-a": 1,
        "gpus_freed_total pool-a": 2,
        "drains_total pool-a drained": 1,
        "gpus_stranded pool-a": 1.8,
        "report_unpublished": 1,
        "drains_unpublished": 1,
        "passes_total failed": 1,
        "last_success_timestamp_seconds": succeeded,
    }
    assert read(file).items() >= expected.items()
    assert read(file)["stage_duration_seconds drain"] > 0

    reconcile()
    expected = {"evictions_total pool-a": 1, "report_unpublished": 0, "passes_total succeeded": 2}
    assert read(file).items() >= expected.items()

    with Lease(connect(Connection()), "fleetpack"):
        reconcile()
    assert read(file).items() >= (expected | {"passes_total skipped": 1}).items()

    file.unlink()
    run("reconcile", "--repo", repo.url + "-gone", code=1)
    assert read(file)["passes_total failed"] == 1
    assert read(file)["last_success_timestamp_seconds"] > time.time() - 600  # from the Lease


def test_the_file_tells_what_blocks_what_waits_and_what_was_saved(
    cluster, repo, reconcile, add_pool, file
):
    unblock = add_pool(blocked=True)
    cluster.fleet.add_pod("too-large", gpus=16)
    priced = {"cost-per-hour": "3600"}
    repo.commit({"policy.yaml": evicting_policy(options=priced)})
    reconcile()
    found = read(file)
    assert {name: n for name, n in found.items() if "nodes_blocked" in name} == {
        "nodes_blocked pool-a OwnerlessPod": 2,
        "nodes_blocked pool-a NoFractionalPods": 1,
    }
    assert (found["pods_waiting"], found["downtime_seconds_total pool-a"]) == (1, 0)

    unblock()
    reconcile("--no-evict")
    assert read(file)["savings_possible_per_day pool-a"] == 24 * 3600
    reconcile()
    time.sleep(1)  # at one unit of money a second
    reconcile()
    saved = run("savings", "--repo", repo.url, "-o", "json").json()["total"]
    assert 1 <= read(file)["saved_money estimated pool-a"] <= float(saved["estimatedMoney"])
    assert read(file)["saved_money realised pool-a"] == 0
    assert read(file)["nodes_blocked pool-a OwnerlessPod"] == 1


def test_a_drain_that_outlasts_its_time_is_stuck(cluster, repo, add_pool, file):
    add_pool(replicas=2)
    repo.commit({"policy.yaml": evicting_policy()})
    options = PassOptions(drain=DrainSettings(pass_budget=timedelta(0)))
    impatient = DrainSettings(pass_budget=timedelta(0), timeout=timedelta(seconds=-1))
    with Repository(repo.url) as repository:
        run_once(connect(Connection()), repository, options, metrics=Recorder(options.drain, file))
        assert (read(file)["drains_in_progress pool-a"], read(file)["drains_stuck pool-a"]) == (
            1,
            0,
        )
        cluster.kubelet.pause()  # so that the evicted pod can't finish leaving
        run_once(connect(Connection()), repository, options, metrics=Recorder(impatient, file))
    assert read(file)["drains_stuck pool-a"] == 1


def test_a_run_that_reaches_no_cluster_writes_the_file_and_logs_its_end_as_json(file):
    file.write_text("not { metrics")
    result = run("reconcile", "--repo", "fleet.git", "--log-format", "json", code=2)
    afresh, fatal = map(json.loads, result.stderr.splitlines())
    assert "start afresh" in afresh["message"]
    assert (fatal["level"], "no cluster to talk to" in fatal["message"]) == ("error", True)
    assert (read(file)["passes_total failed"], read(file)["last_success_timestamp_seconds"]) == (
        1,
        0,
    )
