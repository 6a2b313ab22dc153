"""`explain NAMESPACE/WORKLOAD`: whether and how a workload would move, or why not."""

import json

import pytest

from tests.support.commands import run
from tests.support.objects import node, pod, policy
from tests.support.owners import deployment, replica
from tests.support.scenes import scratch

FLEET = [
    *(node(name) for name in ("light", "stuck", "full")),
    node("roomy", 2),
    node("unmanaged", pool="b"),
    deployment(),
    replica("web-1", "light", fraction=0.4),
    pod("db-0", "stuck", 0.2, owner="StatefulSet", workload="db", spec=scratch("wal")),
    pod("api-1", "stuck", 0.5, workload="api"),
    pod("api-2", "unmanaged", 0.2, workload="api"),
    pod("llm", "full", 0.9, owner="StatefulSet"),
    pod("llm-job", "roomy", 0.6, card=0, owner="Job", workload="llm"),
    pod("train", "roomy", gpus=1, owner="Job"),
]


@pytest.fixture
def explain(tmp_path):
    def command(name, *more, options=None, code=0):
        snapshot, manifests = tmp_path / "snapshot.json", tmp_path / "policy.json"
        snapshot.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": FLEET}))
        manifests.write_text(json.dumps(policy(options=options)))
        return run("explain", name, "--path", manifests, "--snapshot", snapshot, *more, code=code)

    return command


def words(result):
    return " ".join(result.output.split())


@pytest.mark.parametrize("name", ["team/web", "team/deployment/web", "team/web-1"])
def test_a_move_is_told_with_its_place_its_time_and_its_method(explain, name):
    assert words(explain(name)).startswith(
        "team/Deployment/web: the plan moves 1 of its 1 pod, with no downtime. - team/web-1 on "
        "light moves to roomy in the next pass: its replacement starts first (surge). The plan "
        "empties its node. Policy pool-a."
    )


def test_downtime_is_told_first(explain):
    told = words(explain("team/web", options={"downtime": "allow", "surge": "never"}))
    assert told.startswith("team/Deployment/web: the plan moves 1 of its 1 pod, and takes it down.")


def test_a_pod_that_can_t_move_gets_all_its_own_blockers_and_their_remedies(explain):
    [verdict] = explain("team/db", "-o", "json").json()["pods"]
    assert [blocker["reason"] for blocker in verdict["blockers"]] == ["LocalStorage", "Downtime"]
    assert (verdict["move"], verdict["method"]) == (None, None)
    assert 'fleetpack.dev/disposable-volumes: "wal"' in words(explain("team/db"))


def test_blockers_are_found_on_a_node_that_the_plan_does_not_look_at(explain):
    [verdict] = explain("team/StatefulSet/llm", "-o", "json").json()["pods"]
    assert (verdict["reason"], verdict["blockers"][0]["reason"]) == ("AboveThreshold", "Downtime")


def test_a_pod_that_stays_only_for_its_neighbour_is_told_how_it_would_move(explain):
    told = words(explain("team/api"))
    assert "api-1 on stuck stays with its node (LocalStorage). Pod team/db-0 would lose" in told
    assert "If that node is emptied one day, it stops first, and is then replaced" in told
    assert "api-2 on unmanaged stays. No policy selects its node." in told


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("team/llm", "could be team/Job/llm and team/StatefulSet/llm"),
        ("team/wbe", 'did you mean "team/web"?'),
        ("default/train", 'did you mean "team/train"?'),
        ("train", "for a workload, give NAMESPACE/WORKLOAD"),
        ("/", 'no workload "/" has a pod'),
    ],
)
def test_a_name_that_fits_several_workloads_or_none_is_refused(explain, name, error):
    assert error in words(explain(name, code=2))
