"""A pull request's whole life, on a real Gitea and a real control plane."""

import re

import httpx
import yaml

from tests.support.commands import run
from tests.support.objects import evicting_policy


def threshold(percent, downtime="never", **annotations):
    document = evicting_policy(utilizationThresholdPercent=percent, options={"downtime": downtime})
    document["metadata"]["annotations"] |= annotations
    return {"policy.yaml": yaml.safe_dump(document)}


def test_a_pull_request_is_reviewed_merged_applied_and_told(cluster, gitea, proxy, monkeypatch):
    for name in ("busy", "idle"):
        cluster.fleet.add_node(name, pool="a")
    cluster.fleet.add_deployment("train", ["busy"], fraction="0.6")
    cluster.fleet.add_deployment("web", ["idle"], fraction="0.25")
    bot, project = gitea.add_user(), gitea.add_project(gitea.add_user(), threshold(50))
    project.add_collaborator(bot)
    scopes = ["write:repository", "write:issue", "read:user"]
    monkeypatch.setenv("FLEETPACK_TOKEN", gitea.add_token(bot, scopes))
    where = ("--repo", project.url, "--forge", "gitea", "--kubeconfig", proxy.kubeconfig)

    broken = project.commit(threshold(500), "raise")
    number = project.open_pull_request("raise")
    run("review", *where, "--pr", number, code=2)
    [first] = project.comments(number)
    assert re.search(r"`policy.yaml:\d+:\d+`.*utilizationThresholdPercent", first["body"])
    assert [status["status"] for status in project.statuses(broken)] == ["failure"]

    text = f"@{project.owner.name} #1 <b>x</b> [a](b) | :tada: $a$ www.example.com"
    head = project.commit(threshold(50, "allow", note=text), "raise")
    run("review", *where, "--pr", number)
    [comment], [status] = project.comments(number), project.statuses(head)
    assert comment["id"] == first["id"]
    assert "Merging this empties 1 node (1 GPU) and restarts 1 pod" in comment["body"]
    assert "takes 1 service down (default/web)" in "".join(comment["body"].splitlines()[:5])
    assert status["description"] == "Warning: takes 1 service down (default/web)"
    assert (status["status"], status["target_url"]) == ("success", comment["html_url"])
    page = httpx.post(
        f"{gitea.api_url}/markdown",
        json={"Text": comment["body"], "Mode": "comment", "Context": project.url[:-4]},
        headers={"Authorization": f"token {bot.token}"},
    ).text
    [cell] = re.findall(r"<td>(<code[^>]*>metadata.annotations.note.*?)</td>", page, re.DOTALL)
    shown = re.sub(r"</?code[^>]*>|\N{WORD JOINER}", "", cell)
    assert shown.endswith(text.replace("<", "&lt;").replace(">", "&gt;"))

    run("review", *where, "--pr", number)
    assert (project.comments(number), project.statuses(head)) == ([comment], [status])
    assert not proxy.writes

    merged = project.merge(number)
    run("reconcile", *where, "--pull-requests")
    assert cluster.fleet.wait_ready("web") == ["busy"]
    [told] = project.comments(number)
    assert f"Applied `{merged[:7]}`" in told["body"]
    assert "Emptied idle (1 GPU, 1 eviction, 1 service down)" in told["body"]
    folder = project.call("GET", "/contents/clusters/default?ref=fleetpack-reports")
    names = {entry["name"] for entry in folder}
    assert names == {"README.md", "report.json", "status", "pools", "moves", "meter", "ledger"}
