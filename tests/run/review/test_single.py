"""`review`, with real Git behind stand-ins for GitHub's and GitLab's APIs."""

import json
import subprocess

import pytest
import yaml

from fleetpack.model.inventory import Inventory, Source
from fleetpack.sandbox.binaries import binary
from fleetpack.snapshots.files import encode_snapshot
from tests.support.commands import run
from tests.support.git_server import PROJECT, Grant, Response
from tests.support.github_server import GitHubServer
from tests.support.gitlab_server import GitLabServer
from tests.support.kinds import vm_class
from tests.support.objects import gpu_node, snapshot
from tests.support.proposals import threshold

on_both = pytest.mark.parametrize("project", [GitHubServer, GitLabServer], indirect=True)
on_gitlab = pytest.mark.parametrize("project", [GitLabServer], indirect=True)
MARKER = "<!-- fleetpack: default -->"


@on_both
def test_one_comment_is_edited_in_place_and_only_on_change(project):
    host, number = project.host, project.propose(threshold(50))
    host.add_comment(number, "someone", f"{MARKER}\ncopied")
    for _ in range(120):
        host.add_comment(number, "someone", "+1")
    host.inject("POST", "/(comments|notes)$", Response(502), after_acting=True)
    project.review(number)
    [ours] = [comment for comment in host.pulls[number].comments if comment.author == "bot"]
    assert (
        "Merging this empties 1 more node (1 GPU), saves about \\$60 more a day and restarts "
        "1 more pod in 1 namespace" in ours.body
    )
    assert "**1 node is blocked** (DisruptionBudget). `n3`" in ours.body
    assert project.states(number) == ["success"]

    host.requests.clear()
    assert "dump read at 20" in ours.body
    ours.body = ours.body.replace("dump read at 20", "dump read at 19")
    project.review(number)
    assert host.writes == []

    project.push(number, {"policy.yaml": "kind: GpuConsolidationPolicy\nspec: {}\n"})
    project.review(number, code=2)
    assert "`policy.yaml:1" in ours.body
    assert (len(project.comments(number)), project.states(number)) == (122, ["failure"])


def test_an_unrelated_change_is_green_and_silent_and_needs_no_cluster(project):
    moved = {"policy.yaml": None, "gpu/policy.yaml": threshold(25)["policy.yaml"]}
    number = project.propose({"README.md": "More.\n", **moved})
    run("review", *project.options, "--pr", number)
    assert (project.comments(number), project.states(number)) == ([], ["success"])


def test_an_outdated_comment_is_replaced_unless_a_newer_release_wrote_it(project):
    number = project.propose(threshold(50))
    project.review(number)
    project.push(number, threshold(25))
    project.review(number)
    [comment] = project.host.pulls[number].comments
    assert "This changes nothing that fleetpack manages" in comment.body

    comment.body = newer = comment.body.replace("format=1", "format=2")
    assert "upgrade fleetpack" in project.review(number, code=1).stderr
    assert project.comments(number) == [newer]


def test_the_merged_result_is_reviewed_and_a_conflict_is_reported_as_such(project):
    apart = project.propose({"more.yaml": gpu_node("n3")})
    clashing = project.propose(threshold(50))
    prose = project.propose({"README.md": "Mine.\n"})
    project.repo.commit(threshold(30) | {"README.md": "Theirs.\n"})

    difference = project.review(apart, "--dry-run", "-o", "json").json()["difference"]
    assert [(c["object"]["name"], c["change"]) for c in difference["objects"]] == [("n3", "added")]
    project.review(clashing, code=1)
    assert "conflicts with main in 1 file" in project.comments(clashing)[0]
    assert project.states(clashing) == ["failure"]
    assert project.review(prose, "--dry-run", "-o", "json").json()["verdict"] == "unrelated"


def test_a_review_is_discarded_if_the_head_moved_meanwhile(project):
    number = project.propose(threshold(50))

    def move(_request):
        project.host.pulls[number].head_sha = "f" * 40

    project.host.inject("GET", "/info/refs$", move)
    assert "discarded" in project.review(number, code=1).stderr
    assert project.host.writes == []


def test_only_open_pull_requests_for_the_clusters_branch_are_reviewed(project):
    other = project.propose(threshold(50), base="staging")
    assert "is for staging, but cluster default follows main" in project.review(other).output
    closed = project.propose(threshold(60), closed=True)
    assert "is closed" in project.review(closed).output
    assert project.host.writes == []


def test_clusters_that_share_a_repository_have_a_comment_and_a_status_each(project):
    number = project.propose(threshold(50))
    for cluster in ("prod", "prod-eu"):
        project.review(number, "--cluster-name", cluster)
    assert [comment.splitlines()[0] for comment in project.comments(number)] == [
        "<!-- fleetpack: prod -->",
        "<!-- fleetpack: prod-eu -->",
    ]
    [statuses] = project.host.statuses.values()
    assert [status.context for status in statuses] == ["fleetpack/prod", "fleetpack/prod-eu"]


def test_a_fork_is_validated_and_learns_nothing_of_the_cluster_unless_allowed(project):
    number = project.propose(threshold(50), fork=True)
    run("review", *project.options, "--pr", number)
    [comment] = project.comments(number)
    assert "The manifests are valid" in comment
    assert "`25` → `50`" in comment
    assert "n2" not in comment

    project.host.tokens[project.host.token] = Grant("bot", writes=False)
    result = project.review(number, "--allow-forks")
    assert "vision/ocr" in result.stdout
    assert "can only read" in result.stderr


def test_a_token_that_cannot_write_fails_the_job_after_printing_the_review(project):
    project.host.tokens[project.host.token] = Grant("bot", writes=False)
    result = project.review(project.propose(threshold(50)), code=1)
    assert "empties 1 more node" in result.output
    assert "403" in result.stderr
    assert project.host.token not in result.output


def test_a_repository_that_cannot_be_fetched_still_ends_the_check(project, monkeypatch):
    number = project.propose(threshold(50))
    monkeypatch.setenv("FLEETPACK_GIT_TOKEN", "not-a-valid-token")
    project.review(number, code=1)
    assert (project.comments(number), project.states(number)) == ([], ["error"])


def test_a_review_that_cannot_be_made_still_ends_the_check(project):
    number = project.propose(threshold(50))
    inventory = Inventory(source=Source(project.host.repo_url, "main", "gpu"))
    project.snapshot.write_bytes(encode_snapshot(snapshot(inventory=inventory)))
    assert "path gpu" in project.review(number, code=2).stderr
    assert (project.comments(number), project.states(number)) == ([], ["error"])


@on_gitlab
def test_nothing_in_a_pull_request_is_obeyed_followed_or_leaked(project, tmp_path):
    (private := tmp_path / "private.yaml").write_text("kind: GPUNode\nsecret: on-this-disk\n")
    text = f"x\r\n/merge\n```\n@all <img src=x> | {project.host.token}"
    vendor = {"cloudVendorParam": "vendor-password"}
    number = project.propose({"a.yaml": gpu_node("n3", {"annotations": {"note": text}}, **vendor)})
    project.review(number)
    [comment] = project.comments(number)
    assert "/merge" in comment
    for unwanted in ("@all", "<img", "vendor-password", project.host.token):
        assert unwanted not in comment

    project.repo.git("checkout", "--quiet", f"change-{number}")
    (project.repo.work / "link.yaml").symlink_to(private)
    project.push(number, {})
    project.review(number, code=2)
    assert "`link.yaml`" in project.comments(number)[0]
    assert "on-this-disk" not in project.comments(number)[0]
    assert project.host.quick_actions == []


def test_a_huge_change_is_cut_to_fit_with_its_verdict_first(project):
    notes = {f"note-{key}": "<é" * 100 for key in range(3)}
    long_names = [gpu_node(f"{n}{'x' * 240}", {"annotations": notes}) for n in range(100, 160)]
    number = project.propose({f"{'d' * 250}/many.yaml": long_names})
    project.review(number)
    [comment] = project.comments(number)
    assert len(comment.encode()) < 50_000
    assert "changes 60 objects" in comment[:300]
    assert comment.count("<details>") == comment.count("</details>")
    assert f"Cut to fit. To get everything, run `fleetpack review --pr {number} " in comment
    assert comment.endswith("/blob/fleetpack-reports/clusters/default/README.md)")


@pytest.mark.parametrize("objects", [50, 51])
def test_a_comment_says_how_to_get_the_rows_that_it_leaves_out(project, objects):
    number = project.propose({"many.yaml": [vm_class(f"class-{n}") for n in range(objects)]})
    project.review(number)
    assert ("--dry-run -o json" in project.comments(number)[0]) == (objects > 50)


def test_a_change_to_an_immutable_field_fails_before_the_merge(project):
    project.base = project.repo.commit({"class.yaml": vm_class()})
    number = project.propose({"class.yaml": vm_class(cpu={"type": "HostPassthrough"})})
    printed = project.review(number, "--dry-run", code=1).stdout
    assert "This can't be applied" in printed
    assert "`class.yaml:" in printed
    assert project.host.writes == []


@on_both
def test_a_ci_job_needs_no_flags(project, monkeypatch, tmp_path):
    host, number = project.host, project.propose(threshold(50))
    (event := tmp_path / "event.json").write_text(json.dumps({"pull_request": {"number": number}}))
    environments = {
        "github": {
            "GITHUB_ACTIONS": "true",
            "GITHUB_SERVER_URL": host.url,
            "GITHUB_REPOSITORY": PROJECT,
            "GITHUB_EVENT_PATH": event,
            "GITHUB_TOKEN": host.token,
        },
        "gitlab": {
            "GITLAB_CI": "true",
            "CI_PROJECT_URL": f"{host.url}/{PROJECT}",
            "CI_MERGE_REQUEST_IID": number,
            "GITLAB_TOKEN": host.token,
        },
    }
    monkeypatch.delenv("FLEETPACK_TOKEN")
    for name, value in environments[host.kind].items():
        monkeypatch.setenv(name, str(value))
    run("review", "--snapshot", project.snapshot)
    assert (len(project.comments(number)), project.states(number)) == (1, ["success"])


def test_outside_ci_the_missing_flag_is_named():
    assert "give --repo" in run("review", code=2).stderr
    assert "give --pr" in run("review", "--repo", "http://127.0.0.1/a/b", code=2).stderr


def test_manifests_that_helm_renders_are_reviewed_in_place_of_git_s(project, tmp_path):
    [document] = threshold(25).values()
    policy = yaml.safe_dump(document).replace("Percent: 25", "Percent: {{ .Values.threshold }}")
    chart = {
        "chart/Chart.yaml": "{apiVersion: v2, name: fleet, version: 1.0.0}",
        "chart/templates/policy.yaml": policy,
        "chart/templates/other.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: other}}",
    }
    project.base = project.repo.commit({"policy.yaml": None, **chart})
    number = project.propose({"chart/values.yaml": "threshold: 50"})

    def rendered(side, percent):
        command = [binary("helm"), "template", "chart", "--set", f"threshold={percent}"]
        path = tmp_path / f"{side}.yaml"
        path.write_bytes(subprocess.check_output(command, cwd=project.repo.work))
        return f"--rendered-{side}", path

    base = rendered("base", 25)
    project.review(number, *base, *rendered("head", 25))
    assert project.comments(number) == []
    project.review(number, *base, *rendered("head", 50))
    assert "empties 1 more node" in project.comments(number)[0]
    project.review(number, *base, *rendered("head", 150), code=2)
    assert "head.yaml" in project.comments(number)[0]
    assert "go together" in project.review(number, *base, code=2).stderr
    assert "does not exist" in project.review(number, *base, "--rendered-head=no", code=2).stderr
