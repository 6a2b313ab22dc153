"""Savings over a period, and the page across clusters. The expected sums are worked by hand."""

import csv
import io
import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from fleetpack.model.history import Landing
from fleetpack.report.branch import read_ledger
from fleetpack.report.savings import Figures, add_up
from fleetpack.report.savings_pages import price_paid
from tests.support.commands import run
from tests.support.objects import NOW, node, pod
from tests.support.reports import FIRST_LEDGER, HOUR, Branch, drain, metered, outcome, plan, sized
from tests.support.repos import REPORTS, GitRepo

DAY = timedelta(days=1)
JUNE = "clusters/old/ledger/2026-06.csv"
JULY, AUGUST = (datetime(2026, month, 1, tzinfo=UTC) for month in (7, 8))


N1, N2, OTHER = node("n1", 2), node("n2", 2), pod("other", "n2", gpus=1)
SPREAD = (N1, N2, OTHER, pod("db-0", "n1", gpus=1))
PACKED = (N2, OTHER, pod("db-0", "n2", gpus=1))
PRICES = dict.fromkeys(("n1", "n2", "n3"), "1.50")


@pytest.fixture(scope="module")
def branch():
    """n1 (2 GPUs, $1.50) is emptied on 1 June at noon, gone 2 h later, and back on 2 July."""
    branch = Branch()
    down = Landing("team/db-0", "team/StatefulSet/db", evicted=True, downtime_seconds=90)
    veto = drain("d2", "vetoed", node="n2", node_uid="uid-n2", evicted=False)
    drains = (drain(ended=NOW, landings=(down,)), veto)
    metered(branch, N1, *PACKED, before=SPREAD, prices=PRICES, drains=drains)
    for hours in (2, *range(12, 31 * 24, 12)):
        metered(branch, *PACKED, prices=PRICES, after=hours * HOUR)
    grown = (*PACKED, node("n3", 2), pod("new", "n3", gpus=1))
    metered(branch, *grown, prices=PRICES, after=31 * DAY)
    return branch


def savings(branch, since=None, until=AUGUST, cluster="prod"):
    return add_up({cluster: read_ledger(branch, cluster)}, since, until)


def test_a_saving_is_split_by_month_and_ends_when_the_pool_grows_back(branch):
    found = savings(branch)
    assert [(line.month, line.realised_gpu_hours) for line in found.lines] == [
        ("2026-06", 2 * (29 * 24 + 10)),
        ("2026-07", 2 * 36),
    ]
    assert found.total == Figures(
        nodes_emptied=1,
        nodes_removed=1,
        realised_gpu_hours=1484,
        realised_money=Decimal("1113.00"),
        estimated_gpu_hours=4,
        estimated_money=Decimal("3.00"),
        restarts=1,
        services_down=1,
        downtime_seconds=90,
        vetoes=1,
        paid_gpu_hours=4 * 2 + 2 * (31 * 24 - 2),
        requested_gpu_hours=2 * 31 * 24 + 0.5 * 12,  # the third pod came in the last 12 hours
    )


def test_a_period_takes_only_its_part(branch):
    july = savings(branch, JULY).total
    assert (july.realised_gpu_hours, july.realised_money, july.nodes_emptied) == (72, 54, 0)
    early = savings(branch, until=NOW + HOUR).total
    assert (early.estimated_gpu_hours, early.realised_gpu_hours, early.nodes_removed) == (2, 0, 0)
    assert savings(branch, JULY + 2 * DAY).lines == ()


def test_a_node_that_is_emptied_for_maintenance_saves_nothing_while_it_is_there():
    branch = Branch()
    branch.publish(sized("n1", "n2", drains=(drain(goal="evacuate"),)))
    assert savings(branch).total == Figures(nodes_emptied=1, restarts=1)


def test_an_estimate_ends_with_its_policy_unless_another_takes_the_node():
    branch = Branch()
    branch.publish(sized("n1", "n2", drains=(drain(ended=NOW),)))
    [before] = sized("n1", "n2").plan.consolidations
    branch.publish(outcome(plan(pools=[replace(before, policy="renamed")]), after=HOUR))
    assert savings(branch, until=NOW + 2 * HOUR).total.estimated_gpu_hours == 2 * 2

    assert branch.publish(outcome(after=3 * HOUR)) == "prod: the saving from n1 has ended"
    assert savings(branch).total.estimated_gpu_hours == 2 * 3
    assert "Empty, but still paid for" not in branch.files["README.md"].decode()

    branch.publish(outcome(node_uids=frozenset(), after=DAY))
    found = savings(branch).total
    assert (found.estimated_gpu_hours, found.realised_gpu_hours) == (2 * 3, 0)


def test_a_ledger_without_the_later_columns_counts_and_says_what_it_lacks():
    found = savings(Branch({JUNE: FIRST_LEDGER}), until=NOW + DAY, cluster="old")
    assert (found.total.realised_money, found.total.estimated_money) == (37.5, 1.5)
    assert (found.total.unmeasured_restarts, found.unfollowed_removals) == (3, 1)


def test_the_front_page_is_the_same_whichever_cluster_pushes_last():
    passes = [
        lambda branch: metered(branch, *PACKED, before=SPREAD, prices=PRICES, drains=(drain(),)),
        lambda branch: metered(branch, N1, cluster="edge", after=DAY),
    ]
    pages = []
    for order in (passes, passes[::-1]):
        branch = Branch()
        assert all(publish(branch) for publish in order)
        assert not any(publish(branch) for publish in order)
        pages.append((branch.files["README.md"].decode(), branch.files["clusters/_savings.svg"]))
    assert pages[0] == pages[1]
    page, chart = pages[0]
    assert r"Removed nodes saved 2 GPU-hours and \$1.50." in page
    assert "[**edge**](clusters/edge/README.md) | ✅ In sync" in page
    assert ElementTree.fromstring(chart).find(".//{*}path[@class='realised']") is not None


@pytest.mark.parametrize(
    "theirs", [b"# Our fleet\n", b"<!-- fleetpack-front-page format=2 -->\n"], ids=["own", "newer"]
)
def test_the_front_page_replaces_nobody_s_page(theirs):
    branch = Branch({"README.md": theirs})
    branch.publish(outcome())
    assert branch.files["README.md"] == theirs
    assert b"(prod/README.md)" in branch.files["clusters/README.md"]

    branch = Branch({"README.md": theirs, "clusters/README.md": theirs})
    branch.publish(outcome())
    assert all(path.startswith("clusters/prod/") for path in branch.written)


def test_the_root_of_the_source_branch_is_left_alone():
    branch = Branch()
    branch.publish(outcome(), shared=True)
    assert {"README.md", "clusters/README.md"} & branch.files.keys() == {"clusters/README.md"}


@pytest.mark.parametrize(
    "ledger",
    [
        b"<<<<<<< HEAD",
        *(
            FIRST_LEDGER.replace(b"2026-06-01T10:00:00Z", time)
            for time in (b"6/1/26", b"0001-01-01")
        ),
    ],
)
def test_another_cluster_s_damaged_files_stop_no_report(ledger):
    branch = Branch({JUNE: ledger, "clusters/old/report.json": b'{"format": 9}'})
    assert branch.publish(outcome())
    assert "can't be read" in branch.files["README.md"].decode()


@pytest.fixture
def url(branch, tmp_path):
    repo = GitRepo(tmp_path)
    files = branch.files | {JUNE: FIRST_LEDGER.replace(b"2026-", b"2025-")}
    repo.commit(files, to=f"refs/heads/{REPORTS}")
    return repo.url


def test_the_command_gives_the_same_sums_in_every_format(url):
    command = ("savings", "--repo", url, "--since", "2025-06", "--until", "2025-06-02")
    assert json.loads(run(*command, "-o", "json").stdout)["total"]["realisedMoney"] == "19.50"
    [line] = csv.DictReader(io.StringIO(run(*command, "-o", "csv").stdout))
    assert (line["cluster"], line["month"], line["realised_money"]) == ("old", "2025-06", "19.50")
    assert run(*command).stdout.startswith("Removed nodes saved 26 GPU-hours and $20.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--since", "June"], "--since: 'June' is not a time"),
        (["--since", "2025-07", "--until", "2025-06"], "--since must be before 2025-06-01"),
        (["--report-branch", "nowhere"], "has no branch nowhere"),
    ],
)
def test_a_wrong_option_is_named(url, arguments, message):
    result = run("savings", "--repo", url, *arguments, code=None)
    assert result.code != 0
    assert message in result.stderr


@pytest.mark.parametrize(
    ("figures", "expected"),
    [
        (Figures(), "No node was emptied in this period, and no pod was restarted."),
        (Figures(restarts=2), "Moves that emptied no node took 2 restarts, with no service down."),
        (
            Figures(
                nodes_emptied=2,
                restarts=5,
                services_down=1,
                downtime_seconds=9,
                unmeasured_restarts=4,
            ),
            "Emptying 2 nodes took 5 restarts, and 1 service went down for at least 9s in all.",
        ),
    ],
)
def test_the_price_paid_claims_only_what_the_ledgers_know(figures, expected):
    assert price_paid(figures) == expected


def test_the_front_page_says_when_only_some_nodes_have_a_price():
    branch = Branch()
    unpriced = drain("d2", node="n2", node_uid="uid-n2", ended=NOW, cost_per_hour=None)
    branch.publish(sized("n1", "n2", drains=(drain(ended=NOW), unpriced)))
    assert "a day on the 2 GPUs with a price" in branch.files["README.md"].decode()
