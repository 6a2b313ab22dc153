"""An evacuation from its pull request to the ledger, and its undoing, on a real Gitea."""

import base64
import csv
import time

import yaml

from fleetpack.model.names import DRAINED_TAINT
from tests.support.commands import run
from tests.support.objects import evicting_policy

REPORTS = "?ref=fleetpack-reports"


def files(**options):
    return {"policy.yaml": yaml.safe_dump(evicting_policy(options=options, requeueAfter="1s"))}


def test_a_commit_empties_a_node_and_closes_it_until_it_is_undone(cluster, gitea, monkeypatch):
    api, fleet = cluster.api, cluster.fleet
    for name in ("old", "new"):
        fleet.add_node(name, gpus=3, pool="a")
    fleet.add_deployment("web", ["old", "old"], gpus=1)
    fleet.add_pod("notebook", "old", gpus=1)
    bot, project = gitea.add_user(), gitea.add_project(gitea.add_user(), files())
    project.add_collaborator(bot)
    scopes = ["write:repository", "write:issue", "read:user"]
    monkeypatch.setenv("FLEETPACK_TOKEN", gitea.add_token(bot, scopes))
    where = ("--repo", project.url, "--forge", "gitea")

    def reviewed(branch, **options):
        project.commit(files(**options), branch)
        number = project.open_pull_request(branch)
        run("review", *where, "--pr", number)
        return number, project.comments(number)[0]["body"]

    def taints():
        return [taint["key"] for taint in api.get("Node", "old")["spec"].get("taints", ())]

    def status():
        conditions = api.get("GpuConsolidationPolicy", "pool-a")["status"]["conditions"]
        return " ".join(f"{found['reason']}: {found['message']}" for found in conditions)

    number, comment = reviewed("evacuate", evacuate="kubernetes.io/hostname=old")
    assert "restarts 2 pods" in comment
    for text in (
        "pods stay on 1 node",
        "Pods restart in default",
        "default/notebook",
        "somebody's notebook",
    ):
        assert text in comment, comment
    assert taints() == []

    project.merge(number)
    run("reconcile", *where, "--pull-requests")
    assert fleet.wait_ready("web") == ["new", "new"]
    assert taints() == [DRAINED_TAINT]
    (ledger,) = project.call("GET", f"/contents/clusters/default/ledger{REPORTS}")
    stored = project.call("GET", f"/contents/{ledger['path']}{REPORTS}")["content"]
    (row,) = csv.DictReader(base64.b64decode(stored).decode().splitlines())
    assert (row["node"], row["goal"], row["evictions_achieved"]) == ("old", "evacuate", "2")

    time.sleep(1)  # requeueAfter
    run("reconcile", *where)
    assert "EvacuationIncomplete: " in status()
    assert "old keeps default/notebook (OwnerlessPod)" in status()
    assert taints() == [DRAINED_TAINT]

    number, _ = reviewed("undo")
    project.merge(number)
    run("reconcile", *where, "--pull-requests")
    assert (taints(), fleet.wait_ready("web")) == ([], ["new", "new"])
    assert "notebook" not in status()
