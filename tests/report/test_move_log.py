"""The log of moves, which answers "how often was my service moved last month"."""

import csv
import io
from datetime import timedelta

import pytest
from msgspec.structs import replace

from fleetpack.model.history import Landing
from fleetpack.support.errors import NewerFormatError
from fleetpack.support.records import DamagedRecordError
from tests.support.objects import NOW
from tests.support.reports import MINUTE, Branch, drain, outcome

JUNE = "clusters/prod/moves/2026-06.csv"
WEB = Landing("team/web-1", "team/Deployment/web", "n2", evicted=True, method="surge")


def rows(branch, month="2026-06"):
    return list(csv.DictReader(io.StringIO(branch.text(f"moves/{month}.csv"))))


def publish(branch, *landings, id="d1", **fields):
    return branch.publish(outcome(drains=(drain(id, landings=landings, **fields),)))


def test_each_evicted_pod_has_one_row_that_grows_as_more_is_known():
    branch, unmoved = Branch(), Landing("team/db-0", "team/StatefulSet/db")
    moved = replace(WEB, source="n0", evicted_at=NOW + MINUTE)
    publish(branch, moved, unmoved, commit="abc")
    assert publish(branch, moved, unmoved, commit="abc") is None
    assert publish(branch, replace(moved, actual="n3"), unmoved, commit="abc")
    assert publish(branch, moved, unmoved, commit="abc") is None
    assert branch.text("moves/2026-06.csv").splitlines() == [
        "time,workload,pod,from,to,method,downtime_seconds,goal,policy,commit,drain,id,format",
        "2026-06-01T12:01:00Z,team/Deployment/web,team/web-1,n0,n3,surge,0,consolidate,pool-a,abc,"
        "d1,d1/team/web-1,1",
    ]


def test_the_page_counts_this_month_s_moves_and_the_last_s():
    branch = Branch()
    for number, days in enumerate((0, 3, 4, 40)):
        publish(branch, WEB, id=f"d{number}", started=NOW - timedelta(days=days))
    assert [len(rows(branch, f"2026-0{month}")) for month in (4, 5, 6)] == [1, 2, 1]
    page = branch.text("README.md")
    assert (
        "| Workload | 2026-06 | 2026-05 |\n|---|---|---|\n| `team/Deployment/web` | 1 | 2 |" in page
    )
    assert "[2026-04](moves/2026-04.csv)" in page


def test_a_spreadsheet_s_changes_are_kept_and_no_cell_is_a_formula():
    branch = Branch({JUNE: b"\xef\xbb\xbfid,note\r\nold,ours\r\n"})
    publish(branch, replace(WEB, pod="=1+1"))
    assert [(row["note"], row["pod"]) for row in rows(branch)] == [("ours", ""), ("", "'=1+1")]


@pytest.mark.parametrize(
    ("content", "error"),
    [(b"id,format\na,2\n", NewerFormatError), (b"id\na,b", DamagedRecordError)],
)
def test_a_log_that_can_t_be_read_is_not_overwritten(content, error):
    with pytest.raises(error, match=JUNE):
        publish(Branch({JUNE: content}), WEB)
