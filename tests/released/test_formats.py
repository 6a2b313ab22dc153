"""What each release stored opens whole. The folders beside this file are named for them."""

import csv
import json
from pathlib import Path

import msgspec
import pytest

import fleetpack
from fleetpack.cluster.connection import Connection, connect
from fleetpack.cluster.history import load_history, load_pause
from fleetpack.cluster.inventory import load_inventory
from fleetpack.cluster.lease import read_lease
from fleetpack.drains.history import outcome_of
from fleetpack.drains.journal import read_journal
from fleetpack.install.installation import Installation
from fleetpack.model.nodes import Node
from fleetpack.report.stored import Report, decode
from fleetpack.snapshots.files import encode_snapshot, read_snapshots
from tests.released import story
from tests.support.commands import run
from tests.support.jobs import container_of
from tests.support.objects import gpu_node
from tests.support.repos import REPORTS, GitRepo

HERE = Path(__file__).parent
RELEASES = ("v0_1", "4e40999")


def each_stored(pattern):
    """Run a test on each release's fixtures that match, by their paths from this folder."""
    paths = (path for release in RELEASES for path in sorted((HERE / release).glob(pattern)))
    return pytest.mark.parametrize("name", [str(path.relative_to(HERE)) for path in paths])


def items(name):
    return json.loads((HERE / name).read_text())["items"]


def lost(stored, opened, path=""):
    """The paths at which `opened` lacks or alters something. It may have more."""
    if isinstance(stored, dict) and isinstance(opened, dict):
        inner = ((value, opened.get(key), f"{path}.{key}") for key, value in stored.items())
    elif isinstance(stored, list) and isinstance(opened, list) and len(stored) == len(opened):
        inner = ((a, b, f"{path}[]") for a, b in zip(stored, opened, strict=True))
    else:
        return [] if stored == opened else [path]
    return [where for each in inner for where in lost(*each) if not where.endswith(".format")]


def as_json(value):
    return json.loads(msgspec.json.encode(value))


@pytest.fixture
def restore(sandbox, monkeypatch):
    """Puts a fixture's objects into a cluster, and returns their records by kind and name."""
    monkeypatch.setenv("KUBECONFIG", str(sandbox.kubeconfig))
    run("install", "--crds-only")

    def restore(name):
        records = {}
        for item in items(name):
            kept = ("name", "namespace", "labels", "annotations")
            metadata = {key: value for key, value in item["metadata"].items() if key in kept}
            sandbox.api.create(item | {"metadata": metadata})
            [text] = item.get("data", metadata.get("annotations")).values()
            records[item["kind"], metadata["name"]] = json.loads(text)
        return records

    return restore


@each_stored("records*.json")
def test_the_records_in_the_cluster_open_whole(sandbox, restore, name):
    records, cluster = restore(name), connect(Connection(sandbox.kubeconfig))
    del records["ServiceAccount", "fleetpack"]
    opened = {
        ("ConfigMap", "fleetpack-history"): load_history(cluster, "fleetpack"),
        ("ConfigMap", "fleetpack-pause"): load_pause(cluster, "fleetpack"),
        ("ConfigMap", "fleetpack-inventory-0"): load_inventory(cluster, "fleetpack"),
        ("Lease", "fleetpack"): read_lease(cluster, "fleetpack").last_pass,
    }
    for key, stored in records.items():
        assert lost(stored, as_json(opened[key])) == [], key


def test_a_stored_installation_loses_the_flag_that_reconcile_would_refuse():
    stored = {"format": 1, "statusTaints": True, "arguments": ["--status-taints", "--prune"]}
    assert Installation.decode(json.dumps(stored)).arguments == ("--prune",)


@each_stored("records.json")
def test_installing_again_keeps_every_released_option(sandbox, restore, name):
    stored = restore(name)["ServiceAccount", "fleetpack"]
    stored.pop("statusTaints", None)  # no longer a choice
    run("install")
    account = sandbox.api.get("ServiceAccount", "fleetpack", "fleetpack")
    kept = json.loads(account["metadata"]["annotations"]["fleetpack.dev/installation"])
    assert lost(stored, kept) == []
    container = container_of(sandbox.api.get("CronJob", "fleetpack", "fleetpack"))
    assert container["image"] == stored["image"]
    assert set(stored["arguments"]) <= set(container["args"])


@each_stored("snapshot*.json")
def test_a_saved_snapshot_opens_whole(name):
    def by_name(listing):
        objects = {f"{o['kind']}/{o['metadata']['name']}": o for o in listing["items"]}
        return {"block": listing["fleetpack"], **objects}

    path = HERE / name
    stored, opened = json.loads(path.read_text()), encode_snapshot(read_snapshots([path]))
    stored, opened = by_name(stored), by_name(json.loads(opened))
    assert set(stored["block"].pop("captured")) <= set(opened["block"]["captured"])
    assert lost(stored, opened) == []


@each_stored("snapshot.json")
def test_a_saved_snapshot_gives_a_plan(tmp_path, name):
    path = HERE / name
    repo = GitRepo(tmp_path)
    repo.commit(story.manifests({} if name.startswith("v0_1") else story.EVICTING))
    plan = fleetpack.plan(repo.work, [path], palette_hosts=story.HOSTS[1])
    assert {item.action for item in plan.objects} == {"unchanged"}
    [pool] = plan.consolidations
    assert [(kept.node, kept.reason) for kept in pool.kept if kept.node == "guarded"] == [
        ("guarded", "DisruptionBudget")
    ]


@each_stored("drains/*.json")
def test_a_journal_opens_with_its_drain_and_every_pod(name):
    [node] = (item for item in items(name) if item["metadata"]["name"] == "idle")
    stored = json.loads(node["metadata"]["annotations"]["fleetpack.dev/drain-journal"])
    journal = read_journal(msgspec.convert(node, Node), "fleetpack")
    if stored["format"] > 1:
        assert lost(stored, as_json(journal)) == []
        return
    outcome = as_json(outcome_of(journal))
    shared = ("id", "policy", "node", "nodeUid", "commit", "started", "gpus", "costPerHour")
    assert lost({key: stored[key] for key in shared if key in stored}, outcome) == []
    assert as_json(journal).get("heldUntil") == stored.get("heldUntil")
    assert [(each["pod"], each["planned"], each["evicted"]) for each in outcome["landings"]] == [
        (leg["pod"], leg["planned"], leg.get("state") in ("evicted", "done"))
        for leg in stored.get("legs", ())
    ]


@each_stored("reports/clusters/default/report.json")
def test_the_report_opens_whole(name):
    content = (HERE / name).read_bytes()
    assert lost(json.loads(content), as_json(decode(content, "report.json", Report))) == []


@each_stored("reports")
def test_a_pass_goes_on_from_the_released_report_branch(sandbox, restore, tmp_path, name):
    def rows(text):
        return list(csv.DictReader(text.splitlines()))

    folder = HERE / name
    files = {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}
    repo = GitRepo(tmp_path)
    released = repo.commit(files, to=f"refs/heads/{REPORTS}")
    repo.commit(dict.fromkeys(files) | {"busy.yaml": gpu_node("busy")})
    sandbox.fleet.add_node("busy")
    run("reconcile", "--repo", repo.url)

    assert repo.remote("rev-parse", f"{REPORTS}^") == released
    [ledger] = (path for path in files if "/ledger/" in path)
    [before], [after] = rows(files[ledger]), rows(repo.read(ledger))
    # The node that the release emptied is not in this cluster.
    assert (after["node_fate"], after["realised_savings_per_day"]) == ("removed", "60.00")
    assert lost({column: cell for column, cell in before.items() if cell}, after) == []
    statuses = [path for path in repo.files() if "/status/" in path]
    assert statuses == ["clusters/default/status/gpunode/busy.yaml"]
