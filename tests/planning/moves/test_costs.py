"""What a node is worth, where pools compete."""

from decimal import Decimal

import pytest

from fleetpack.planning.moves.planner import consolidate
from tests.support.objects import node, pod, snapshot
from tests.support.scenes import HOST, drained, rules


@pytest.mark.parametrize(
    ("prices", "winner"),
    [
        ({"a1": "2.01", "a2": "2.02", "b1": "98", "b2": "98"}, "b1"),
        ({"a1": "99", "a2": "99", "b1": "2.01", "b2": "2.02"}, "a1"),
        ({"a1": "2.01", "a2": "2.02"}, "b1"),  # whose two GPUs count as 2.015 each
    ],
)
def test_pools_that_compete_for_room_are_compared_in_one_unit(prices, winner):
    scene = [node("plain", 0, pool="c", cpu="3"), pod("resident", "plain")]
    for name, gpus in (("a", 1), ("b", 2)):
        scene += [node(f"{name}1", gpus, pool=name), node(f"{name}2", pool=name)]
        scene += [pod(f"web-{name}", f"{name}1", 0.1), pod(name, f"{name}2", 0.8)]
        only_there = {"nodeSelector": {HOST: "plain"}}
        scene.append(pod(f"helper-{name}", f"{name}1", cpu="2", spec=only_there))
    pools = [rules(name, strategy="optimal", steer=True) for name in "ab"]
    prices = {name: Decimal(price) for name, price in prices.items()}
    results = consolidate(pools, snapshot(*scene), prices=prices)
    assert [name for result in results for name in drained(result)] == [winner]
