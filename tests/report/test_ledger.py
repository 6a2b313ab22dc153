"""The ledger records each drain once, and loses none."""

from datetime import timedelta

import pytest

from fleetpack.model.consolidations import NodeUsage
from fleetpack.model.history import Arrival, Landing
from fleetpack.support.errors import FleetpackError, NewerFormatError
from tests.support.objects import NOW
from tests.support.reports import (
    FIRST_LEDGER,
    HOUR,
    MINUTE,
    Branch,
    drain,
    outcome,
    plan,
    pool,
    sized,
)

JUNE = "clusters/prod/ledger/2026-06.csv"
WITHOUT_N1 = frozenset({"uid-n2"})


@pytest.fixture
def branch():
    published = Branch()
    published.publish(outcome(drains=(drain(),)))
    return published


def cells(row, *columns):
    return tuple(row[column] for column in columns)


def test_a_drain_that_is_published_twice_is_recorded_once(branch):
    assert branch.publish(outcome(drains=(drain(),), after=MINUTE)) is None
    second = drain("d2", "vetoed", node="n2", reason="DisruptionBudget", evicted=False)
    subject = branch.publish(outcome(drains=(drain(), second), after=MINUTE))
    assert subject == "prod: did not drain n2 (DisruptionBudget)"
    columns = ("id", "gpus_predicted", "gpus_achieved", "evictions_achieved", "format")
    assert [cells(row, *columns) for row in branch.ledger()] == [
        ("d1", "2", "2", "1", "1"),
        ("d2", "2", "0", "0", "1"),
    ]


def test_a_drain_in_progress_is_published_when_it_moves_and_never_goes_back():
    branch = Branch()
    waiting, moved = drain(result="in-progress", evicted=False), drain(result="in-progress")
    assert branch.publish(outcome(drains=(waiting,))) == "prod: still draining n1"
    assert branch.publish(outcome(drains=(waiting,), after=2 * HOUR)) is None
    assert branch.publish(outcome(drains=(moved,)))
    assert branch.publish(outcome(drains=(drain(),))).startswith("prod: emptied n1")
    assert branch.publish(outcome(drains=(moved,))) is None
    assert [row["result"] for row in branch.ledger()] == ["drained"]


def test_savings_are_realised_only_once_the_node_is_gone(branch):
    columns = ("estimated_savings_per_day", "realised_savings_per_day", "node_fate")
    assert cells(branch.ledger()[0], *columns) == ("36.00", "", "")
    assert branch.publish(outcome(node_uids=None)) is None

    gone = sized("n2", after=timedelta(days=40))
    assert branch.publish(gone) == "prod: n1 left the cluster after draining"
    assert cells(branch.ledger()[0], *columns) == ("36.00", "36.00", "removed")
    assert r"| 2026-06 | 1 | 0 | **0 GPU-h** | 1,416 GPU-h, \$1,062 |" in branch.text("README.md")
    assert branch.publish(gone) is None


def test_a_node_that_was_used_again_saved_nothing(branch):
    branch.publish(outcome(plan(pools=[pool()]), after=MINUTE))
    branch.publish(outcome(node_uids=WITHOUT_N1, after=2 * MINUTE))
    assert cells(branch.ledger()[0], "node_fate", "realised_savings_per_day") == ("reused", "")
    assert r"\$36" not in branch.text("README.md")


def test_a_gpu_that_a_daemon_set_holds_is_no_new_use(branch):
    emptied = pool(drained=True, nodes=(NodeUsage("n1", "empty", (1000, 0), (1000, 0)),))
    assert branch.publish(outcome(plan(pools=[emptied]), after=MINUTE))
    assert branch.ledger()[0]["node_fate"] == ""


def test_a_node_that_was_emptied_twice_is_realised_once(branch):
    branch.publish(outcome(drains=(drain("d2"),), node_uids=WITHOUT_N1))
    assert [row["realised_savings_per_day"] for row in branch.ledger()] == ["", "36.00"]


def test_each_month_has_its_file_and_outlives_the_rest_of_the_report(branch):
    june = branch.files[JUNE]
    branch.files = {JUNE: june}
    july = drain("d2", node="n2", node_uid="uid-n2", started=NOW + timedelta(days=30))
    branch.publish(outcome(drains=(july,)))
    assert branch.files[JUNE] == june
    assert [row["id"] for row in branch.ledger("2026-07")] == ["d2"]
    assert branch.report()["awaitingRemoval"] == ["uid-n1", "uid-n2"]


def test_columns_that_someone_added_are_kept(branch):
    head, row = branch.files[JUNE].decode().splitlines()
    branch.files[JUNE] = f"\ufeff{head},note\r\n{row},booked\r\n".encode()
    branch.publish(outcome(drains=(drain("d2", "vetoed"),)))
    assert [row["note"] for row in branch.ledger()] == ["booked", ""]


@pytest.mark.parametrize(
    ("damage", "error", "message"),
    [
        (lambda text: text + b"<<<<<<< HEAD\n", FleetpackError, "row 3 has 1 cells"),
        (lambda text: text + b"\xff", FleetpackError, "can't be read"),
        (lambda text: text.partition(b"\n")[2], FleetpackError, "first line"),
        (lambda text: text.replace(b",d1,1", b",d1,2"), NewerFormatError, "has format 2"),
    ],
)
def test_a_ledger_that_cannot_be_read_is_not_overwritten(branch, damage, error, message):
    branch.files[JUNE] = damage(branch.files[JUNE])
    with pytest.raises(error, match=message):
        branch.publish(outcome(drains=(drain("d2"),)))


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1"])
def test_no_cell_is_a_formula(text):
    branch = Branch()
    hostile = outcome(drains=(drain(text, reason=text),))
    branch.publish(hostile)
    [row] = branch.ledger()
    assert row["reason"].startswith("'")
    assert branch.publish(hostile) is None


def test_an_ended_drain_is_updated_when_more_is_known_and_keeps_its_fate(branch):
    branch.publish(outcome(node_uids=WITHOUT_N1, after=MINUTE))
    landings = (
        Landing("team/a", "team/Deployment/a", "n2", "n2", "n2", True, downtime_seconds=41.2),
        Landing("team/b", "team/Deployment/b", "n2", "n2", "n2", True, "surge"),
    )
    later = outcome(
        drains=(drain(reason="ReplacementNotReady", landings=landings),),
        node_uids=WITHOUT_N1,
        after=HOUR,
    )
    assert branch.publish(later) == "prod: more is known of the pods from n1"
    assert branch.publish(later) is None
    [row] = branch.ledger()
    assert cells(row, "reason", "surges", "services_down", "downtime_seconds") == (
        "ReplacementNotReady",
        "1",
        "1",
        "42",
    )
    assert cells(row, "node_fate", "node_fate_seen") == ("removed", "2026-06-01T12:01:00Z")


def test_a_drained_node_that_is_gone_already_is_removed_at_once():
    branch = Branch()
    branch.publish(sized("n2", drains=(drain(),)))
    columns = ("node_fate", "realised_savings_per_day", "saving_ended")
    assert cells(branch.ledger()[0], *columns) == ("removed", "36.00", "")


@pytest.mark.parametrize("goal", ["make-room", "evacuate"])
def test_a_drain_that_leaves_pods_behind_empties_no_node(goal):
    branch = Branch()
    arrivals = (Arrival("team/job-0", "n1"), Arrival("team/job-1"))
    partial = drain(goal=goal, gpus=0, cost_per_hour=None, arrivals=arrivals)
    assert "emptied" not in branch.publish(outcome(drains=(partial,), node_uids=WITHOUT_N1))
    assert cells(branch.ledger()[0], "goal", "node_fate", "arrivals") == (
        goal,
        "",
        "team/job-0=n1 team/job-1=",
    )


def test_a_resting_policy_that_still_lists_a_removed_node_has_not_grown():
    branch = Branch()
    branch.publish(sized("n1", "n2", drains=(drain(),)))
    branch.publish(sized("n1", "n2", node_uids=WITHOUT_N1, node_names=frozenset({"n2"})))
    assert cells(branch.ledger()[0], "node_fate", "saving_ended") == ("removed", "")


def test_a_ledger_without_the_later_columns_is_kept_whole_and_handed_to_the_meter():
    branch = Branch({JUNE: FIRST_LEDGER})
    [old] = branch.ledger()
    branch.publish(sized("n2"))
    assert old.items() <= branch.ledger()[0].items()
    assert branch.ledger()[0]["metered_from"] == "2026-06-01T12:00:00Z"
