"""A realised saving is what the pool would have cost beyond what it did."""

from datetime import timedelta
from decimal import Decimal

import pytest

from fleetpack.model.layouts import PaidNode, PoolLayout
from fleetpack.model.names import DELETION_COST
from fleetpack.report.branch import read_ledger
from fleetpack.report.savings import add_up
from fleetpack.report.savings_baseline import saving
from fleetpack.support.errors import FleetpackError, NewerFormatError
from tests.support.objects import NOW, node, pod
from tests.support.reports import FIRST_LEDGER, HOUR, Branch, drain, metered, outcome, sized

METER = "clusters/prod/meter/2026-06.csv"
PRICES = {"n1": "8", "n2": "8", "n3": "8"}
N1, N2, N3 = (node(name, 4) for name in ("n1", "n2", "n3"))


def model(on):
    return pod("model", on, gpus=1)


def other(on):
    return pod("other", on, gpus=2)


def emptied(prices=PRICES, first=N1):
    """A branch on which n1's only pod has moved to n2, and n1 has gone."""
    branch, before = Branch(), (first, N2, model("n1"), other("n2"))
    metered(branch, N2, model("n2"), other("n2"), before=before, prices=prices, drains=(drain(),))
    return branch


def saved(branch, hours=1000):
    total = add_up({"prod": read_ledger(branch, "prod")}, None, NOW + hours * HOUR).total
    return total.realised_gpu_hours, total.realised_money


def test_the_saving_ends_when_the_model_is_retired():
    branch = emptied()
    metered(branch, N2, model("n2"), other("n2"), prices=PRICES, after=12 * HOUR)
    metered(branch, N2, other("n2"), prices=PRICES, after=24 * HOUR)
    metered(branch, N2, other("n2"), prices=PRICES, after=36 * HOUR)

    # It was retired at some time in the second period, so none of that period counts.
    assert saved(branch) == (4 * 12, 8 * 12)


def test_nothing_is_counted_for_long_after_the_job_has_stopped_or_for_the_gap():
    branch = emptied()
    assert saved(branch) == (4, 8)

    metered(branch, N2, model("n2"), other("n2"), prices=PRICES, after=timedelta(days=20))
    assert saved(branch) == (4, 8)


def test_the_saving_goes_on_after_a_node_is_replaced():
    branch = emptied()
    assert metered(branch, N2, N3, model("n2"), other("n2"), prices=PRICES, after=2 * HOUR)
    assert metered(branch, N3, model("n3"), other("n3"), prices=PRICES, after=3 * HOUR)
    metered(branch, N3, model("n3"), other("n3"), prices=PRICES, after=15 * HOUR)

    assert saved(branch, hours=15) == (4 * 14, 8 * 14)


@pytest.mark.parametrize(
    ("price", "money"), [("2.50", 2.5), ("0", 0), (None, 0)], ids=["spot", "prepaid", "unpriced"]
)
def test_a_node_saves_its_own_price_and_not_that_of_its_neighbours(price, money):
    prices = {"n2": "8"} | ({"n1": price} if price else {})
    unlike = node("n1", 4, labels={"karpenter.sh/capacity-type": "spot"})

    assert saved(emptied(prices, unlike)) == (4, money)


def test_a_pool_that_fleetpack_never_touched_saves_nothing_but_is_measured():
    branch = Branch()
    metered(branch, N1, N2, model("n1"), other("n2"), prices=PRICES)
    metered(branch, N2, model("n2"), other("n2"), prices=PRICES, after=12 * HOUR)

    total = add_up({"prod": read_ledger(branch, "prod")}, None, NOW + 99 * HOUR).total
    assert (total.realised_gpu_hours, total.paid_gpu_hours) == (0, 6 * 12)
    assert "| 2026-06 | prod/pool-a | 72 | 36 | 100% |" in branch.files["README.md"].decode()


def web(*homes):
    cost = {DELETION_COST: "-001"}
    return [
        pod(f"web-{number}", home, gpus=1, workload="web", annotations=cost)
        for number, home in enumerate(homes)
    ]


def test_a_node_that_a_steered_scale_down_empties_counts_without_any_drain():
    branch = Branch()
    metered(branch, N1, N2, N3, *web("n1", "n2", "n2", "n3"), prices=PRICES)
    metered(branch, N2, N3, *web("n2", "n2", "n3"), prices=PRICES, after=HOUR)

    assert saved(branch) == (4, 8)


def test_a_scale_down_that_might_have_emptied_the_node_by_itself_counts_in_part():
    """One replica of two goes. Had it been the one on n1, that node would have gone without us."""
    branch, second = Branch(), pod("web-1", "n2", gpus=1, workload="web")
    metered(branch, N1, N2, *web("n1", "n2"), other("n2"), prices=PRICES)
    metered(branch, N2, second, other("n2"), prices=PRICES, after=HOUR)

    gpu_hours, money = saved(branch)
    assert 1 <= gpu_hours <= 3
    assert money == 2 * gpu_hours


@pytest.mark.parametrize(("scheduler", "gpus"), [("default-scheduler", 4), ("kai-scheduler", 0)])
def test_the_baseline_places_a_new_pod_as_its_scheduler_would(scheduler, gpus):
    """A scheduler that spreads would have put it on n1, which then stays after the model goes."""
    branch, new = emptied(), pod("new", "n2", gpus=1, spec={"schedulerName": scheduler})
    metered(branch, N2, model("n2"), other("n2"), new, prices=PRICES, after=12 * HOUR)
    metered(branch, N2, other("n2"), new, prices=PRICES, after=24 * HOUR)

    assert saved(branch)[0] - saved(branch, hours=24)[0] == gpus


def test_a_node_that_somebody_else_drains_is_not_our_saving():
    branch = Branch()
    metered(branch, N1, N2, N3, model("n1"), *web("n2", "n3"), prices=PRICES)
    metered(branch, N2, N3, model("n2"), *web("n2", "n3"), prices=PRICES, after=HOUR)

    assert saved(branch) == (0, 0)


def test_the_saving_ends_with_its_policy_and_an_idle_pass_adds_no_commit():
    branch = emptied()
    assert not metered(branch, N2, model("n2"), other("n2"), prices=PRICES, after=11 * HOUR)
    branch.publish(outcome(after=2 * HOUR))

    assert saved(branch) == (4, 8)


def test_a_row_from_before_the_meter_counts_until_the_meter_takes_over():
    branch = Branch({"clusters/prod/ledger/2026-06.csv": FIRST_LEDGER})
    branch.publish(sized("n2", after=2 * HOUR))

    assert saved(branch) == (2 * 3, 1.5 * 3)


@pytest.mark.parametrize(
    ("damage", "error"),
    [
        (lambda text: text + b"<<<<<<< HEAD\n", FleetpackError),
        (lambda text: text.replace(b"4.000000", b"NaN"), FleetpackError),
        (lambda text: text.replace(b"2026-06-01T13", b"2026-06-01T12"), FleetpackError),
        (lambda text: text.replace(b",1\n", b",2\n"), NewerFormatError),
    ],
)
def test_a_meter_that_cannot_be_read_is_not_overwritten(damage, error):
    branch = emptied()
    branch.files[METER] = damage(branch.files[METER])

    with pytest.raises(error, match="meter/2026-06"):
        metered(branch, N3, after=HOUR)


def test_baselines_that_are_larger_and_smaller_by_chance_save_nothing_together():
    def pool(nodes):
        return PoolLayout({f"n{number}": PaidNode(8, price=Decimal(8)) for number in range(nodes)})

    assert saving([pool(1), pool(3)], pool(2)) == (0, 0, 0)
    assert saving([pool(2), pool(3)], pool(2)) == (4, 4, 0)
