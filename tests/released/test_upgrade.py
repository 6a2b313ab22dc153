"""A pass takes over the drains and the taints that an earlier release left in the cluster."""

import json
import re
from datetime import datetime

import pytest

from fleetpack.model.names import DETACHED_LABEL, DRAINED_TAINT, JOURNAL_ANNOTATION
from fleetpack.support.times import timestamp
from tests.released import story
from tests.released.test_formats import items
from tests.support.commands import run
from tests.support.objects import policy
from tests.support.repos import GitRepo

TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")


@pytest.fixture
def repo(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(sandbox.kubeconfig))
    run("install", "--crds-only")
    repo = GitRepo(tmp_path)
    repo.commit({"policy.yaml": policy(options={"min-ready": "1s"})})
    return repo


def stored_objects(name):
    return {(item["kind"], item["metadata"]["name"]): item for item in items(name)}


def mark_node(api, stored):
    marks = {key: stored["metadata"][key] for key in ("labels", "annotations")}
    api.patch("Node", "idle", {"metadata": marks, "spec": {"taints": stored["spec"]["taints"]}})


def taints(api):
    return [taint["key"] for node in api.list("Node") for taint in node["spec"].get("taints", ())]


def restore_mid_surge(sandbox):
    """Bring the fixture to life. An API server gives out its own uids and times, so swap those."""
    api, stored = sandbox.api, stored_objects("4e40999/drains/mid-surge.json")
    pod = story.build_service(sandbox.fleet)["metadata"]
    found = (item["metadata"] for item in stored.values())
    [old] = (metadata for metadata in found if DETACHED_LABEL in metadata.get("labels", {}))
    text = json.dumps(list(stored.values()))
    swaps = {
        old["uid"]: pod["uid"],
        old["ownerReferences"][0]["uid"]: pod["ownerReferences"][0]["uid"],
        old["labels"][DETACHED_LABEL]: pod["labels"]["pod-template-hash"],
        stored["Node", "idle"]["metadata"]["uid"]: api.get("Node", "idle")["metadata"]["uid"],
    }
    for before, after in swaps.items():
        text = text.replace(before, after)
    then, now = (datetime.fromisoformat(each["creationTimestamp"]) for each in (old, pod))
    journal = json.loads(stored["Node", "idle"]["metadata"]["annotations"][JOURNAL_ANNOTATION])
    assert journal["moves"][0]["youngestCreated"] == timestamp(then)
    text = TIME.sub(timestamp(now), text)
    live = {(item["kind"], item["metadata"]["name"]): item for item in json.loads(text)}

    mark_node(api, live["Node", "idle"])
    for key in (("ConfigMap", "fleetpack-history"), ("Pod", f"fleetpack-anchor-{pod['uid']}")):
        metadata = {part: live[key]["metadata"][part] for part in ("name", "namespace", "labels")}
        api.create(live[key] | {"metadata": metadata})
    detached = live["Pod", pod["name"]]["metadata"]
    labels = {"pod-template-hash": None, DETACHED_LABEL: detached["labels"][DETACHED_LABEL]}
    change = {"labels": labels, "ownerReferences": detached["ownerReferences"]}
    api.patch("Pod", pod["name"], {"metadata": change})
    sandbox.wait_until(lambda: len(sandbox.fleet.pods("web")) == 2, "the replacement")


def test_a_surge_that_was_killed_is_finished_and_no_old_taint_is_left(sandbox, repo):
    restore_mid_surge(sandbox)
    assert taints(sandbox.api) == ["fleetpack.dev/draining"]
    run("reconcile", "--repo", repo.url)

    assert sandbox.fleet.wait_ready("web") == ["busy"]
    assert (taints(sandbox.api), sandbox.api.list("Pod", "fleetpack")) == ([DRAINED_TAINT], [])
    [row] = repo.ledger_rows()
    assert (row["result"], row["surges"], row["services_down"]) == ("drained", "1", "0")


def test_an_emptied_node_stays_closed_under_the_key_that_the_autoscaler_ignores(sandbox, repo):
    stored = stored_objects("4e40999/drains/held.json")["Node", "idle"]
    node = sandbox.fleet.add_node("idle", gpus=2, pool="a")
    annotations = stored["metadata"]["annotations"]
    journal = json.loads(annotations[JOURNAL_ANNOTATION])
    journal |= {"nodeUid": node["metadata"]["uid"], "heldUntil": "2999-01-01T00:00:00Z"}
    annotations[JOURNAL_ANNOTATION] = json.dumps(journal)
    mark_node(sandbox.api, stored)
    run("reconcile", "--repo", repo.url)

    [taint] = sandbox.api.get("Node", "idle")["spec"]["taints"]
    assert (taint["key"], taint["effect"]) == (DRAINED_TAINT, "NoSchedule")
