"""Evacuations and waiting pods in the plan, the report, the review and the scan."""

import json

import pytest
import yaml

from fleetpack.model.review import Review
from fleetpack.planning.difference import Baseline
from fleetpack.planning.explaining import explain_node
from fleetpack.planning.planner import make_plan
from fleetpack.planning.settings import PlanSettings
from fleetpack.report.explanations import explanation_document
from fleetpack.report.reviews import whole_review
from fleetpack.report.terminal import to_terminal
from tests.planning.moves.test_make_room import fleet, waiting
from tests.support.commands import run
from tests.support.objects import evicting_policy, pod, snapshot
from tests.support.reports import Branch, outcome, render_plan
from tests.support.trees import load

EVACUATE = {"evacuate": "kubernetes.io/hostname=n1"}
STUCK = pod("db", "n1", gpus=1, annotations={"fleetpack.dev/do-not-disrupt": "true"})


def shown(options, *scene):
    """The plan, the cluster's page, and the review of the commit that sets `options`."""
    base, merged = (load(yaml.safe_dump(evicting_policy(options=each))) for each in (None, options))
    cluster, branch = snapshot(*scene), Branch()
    plan = make_plan(merged, cluster)
    branch.publish(outcome(plan))
    difference = Baseline(base, cluster, PlanSettings()).compare(merged)
    commits = {"head": "a" * 40, "base": "b" * 40, "base_branch": "main"}
    review = Review(cluster="c", pull_request=1, verdict="passed", difference=difference, **commits)
    page = branch.text("README.md").replace("*", "").replace("`", "")
    return render_plan(plan, width=300), page, to_terminal(whole_review(review), width=300)


@pytest.mark.parametrize(
    ("options", "scene", "phrases"),
    [
        (
            EVACUATE,
            fleet(2, 3, workload="web"),
            ["Evacuation: everything fits", "It empties n1. Pods restart in team (3), with no"],
        ),
        (
            EVACUATE,
            [*fleet(2, 3), STUCK],
            ["Evacuation: pods stay on 1 node", "with 3 services down", "do-not-disrupt"],
        ),
        (EVACUATE, [*fleet(2, 0), STUCK], ["pods stay on 1 node", "No pod can leave", "team/db"]),
        (EVACUATE, fleet(0, 2), ["empties 1 node (0 GPUs net)"]),
        (EVACUATE, fleet(2), ["evacuate matches no node"]),
        (EVACUATE, fleet(2, 0), ["Evacuation: done", "Empty and closed: n1."]),
        (
            {"make-room": "true"},
            [*fleet(7, 6, 7), waiting()],
            ["makes room for 1 waiting pod", "team/job on n1", "restarts 2 pods in 1 namespace"],
        ),
    ],
    ids=["fits", "partly", "blocked", "opens", "mistyped", "done", "room"],
)
def test_every_output_tells_of_the_goal(options, scene, phrases):
    for text in shown(options, *scene):
        assert [phrase for phrase in phrases if phrase not in text] == [], text


def test_a_waiting_pod_is_shown_with_its_option_but_not_to_a_change_that_leaves_it_waiting():
    plan, page, review = shown({"cooldown": "1m"}, *fleet(7, 6, 7), waiting())
    for phrase in ("1 pod waits on fragmentation", "after moving team/p1-", "make-room"):
        assert (phrase in plan, phrase in page, phrase in review) == (True, True, False)


def test_a_review_warns_in_its_first_line_of_an_evacuation_that_leaves_pods():
    first = shown(EVACUATE, *fleet(2, 3), STUCK)[2].splitlines()[0]
    assert first.startswith("⚠️")
    assert "takes 3 services down (team/p1-0, " in first
    assert first.endswith("; pods stay on 1 evacuated node")
    assert "empties" not in first


def test_a_scan_names_a_waiting_pod_and_suggests_the_option(tmp_path):
    items = [*fleet(7, 6, 7, workload="web"), waiting()]
    (source := tmp_path / "dump.json").write_text(
        json.dumps({"kind": "List", "apiVersion": "v1", "items": items})
    )
    result = run("scan", "--snapshot", source, "--write", tmp_path)
    assert "1 pod waits on fragmentation" in result.stdout
    assert '# fleetpack.dev/make-room: "true"' in (tmp_path / "a-policy.yaml").read_text()
    assert "<b>1 pod</b>waiting" in run("scan", "--snapshot", source, "-o", "html").stdout


def explained(name, options, *scene):
    desired = load(yaml.safe_dump(evicting_policy(options=options)))
    explanation = explain_node(name, desired, snapshot(*scene), PlanSettings())
    return explanation.verdicts[0], to_terminal(explanation_document(explanation), width=300)


def test_explain_does_not_call_a_node_emptied_that_keeps_a_pod():
    verdict, text = explained("n1", EVACUATE, *fleet(2, 1), STUCK)
    assert (verdict.drains, verdict.reason) == (False, "EvacuationIncomplete")
    assert [move.pod for move in verdict.moves] == ["team/p1-0"]
    assert "team/db" in text
    assert "moves these of its pods" in text


def test_explain_tells_of_the_moves_that_make_room():
    scene = {"make-room": "true"}, *fleet(7, 6, 7), waiting()
    (source, _), (target, _) = explained("n1", *scene), explained("n0", *scene)
    assert (len(source.moves), source.arrivals) == (2, ("team/job",))
    assert target.arrivals == tuple(move.pod for move in source.moves if move.to == "n0") != ()


def test_the_sketch_shows_an_empty_node_that_takes_pods_and_a_node_that_keeps_one():
    scene = *fleet(0, 3), STUCK
    lines = {
        line.split()[0]: line for line in shown(EVACUATE, *scene)[0].splitlines() if "→" in line
    }
    assert lines["n0"].endswith("takes pods")
    assert lines["n1"].endswith("gives up pods")
    (pool,) = make_plan(
        load(yaml.safe_dump(evicting_policy(options=EVACUATE))), snapshot(*scene)
    ).consolidations
    assert (pool.stranded_milli_before, pool.stranded_milli_after) == (4000, 12000)
