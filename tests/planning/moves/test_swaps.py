"""`replace-nodes`: which swaps are planned, and what follows once a placeholder has a node."""

import json
from datetime import timedelta
from decimal import Decimal

import pytest
import yaml

from fleetpack.fleet.fleet import Fleet
from fleetpack.model.consolidations import whole_impact
from fleetpack.model.history import History, LastDrain
from fleetpack.model.placeholders import SwapRequest
from fleetpack.model.rules import Limit
from fleetpack.planning.moves.planner import decide
from fleetpack.rules.swaps import placeholder_of, why_given_up
from tests.support.commands import run
from tests.support.objects import NOW, node, pod, policy
from tests.support.scenes import default_rules, whole

TYPE, CARD = "node.kubernetes.io/instance-type", "nvidia.com/gpu.product"
PRICES = {"gpu-8": 8, "gpu-4": 4, "gpu-2": 2}
MINUTE = timedelta(minutes=1)


def machine(name, gpus, card="NVIDIA-L4", labels=None):
    return node(name, gpus, labels={TYPE: f"gpu-{gpus}", CARD: card, **(labels or {})})


def scene(small=None, large=None, **lone):
    """One pod on an 8-GPU node, beside a 4-GPU node that is full."""
    return [
        machine("large", 8, **large or {}),
        machine("small", 4, **small or {}),
        pod("lone", "large", **{"gpus": 3, "cpu": "2", "owner": "StatefulSet"} | lone),
        pod("resident", "small", gpus=4),
    ]


def swapping(prices=PRICES, **options):
    cost = {name: Decimal(price) for name, price in prices.items()}
    usual = {"whole_gpu_nodes": True, "replace_nodes": True, "downtime": "allow"}
    return default_rules(**usual | {"cost_per_hour": cost} | options)


def plan(documents, rules=None, **state):
    rules, fleet = rules or swapping(), Fleet(whole(*documents, **state))
    prices = {each.name: rules.price_of(each) for each in fleet.snapshot.nodes}
    explainer = decide(fleet, [rules], {n: p for n, p in prices.items() if p}, 1)[rules.policy]
    return explainer.explain(rules.policy)


def test_a_lone_pod_gets_a_cheaper_type_that_is_known_to_fit():
    planned = plan(scene())

    [swap] = planned.drains
    assert (swap.node, swap.goal, swap.swap.instance_types) == ("large", "replace", ("gpu-4",))
    assert swap.swap.requests == {"cpu": "2000m", "memory": str(128 * 2**20), "nvidia.com/gpu": "3"}
    assert (planned.gpus_freed, whole_impact([planned]).savings_per_day) == (4, 4 * 24)


def test_types_that_the_cluster_lacks_are_asked_for_by_their_card_at_the_lowest_saving():
    planned = plan([machine("large", 8), pod("lone", "large", gpus=1)])

    [swap] = planned.drains
    assert swap.swap.instance_types == ("gpu-2", "gpu-4")
    assert swap.swap.node_selector[CARD] == "NVIDIA-L4"
    assert whole_impact([planned]).savings_per_day == 4 * 24


def test_shares_are_asked_for_as_the_cards_that_they_fill():
    shares = [pod(f"share-{card}", "large", 0.5, card=card) for card in range(3)]

    [swap] = plan([machine("large", 8), *shares]).drains

    assert swap.swap.requests["nvidia.com/gpu"] == "2"


@pytest.mark.parametrize(
    ("documents", "options"),
    [
        (scene(), {"replace_nodes": False}),
        (scene(), {"headroom": Limit(2)}),
        (scene(), {"prices": {"gpu-8": 8, "gpu-4": 8}}),
        (scene(gpus=5), {}),
        (scene(owner=None), {}),
        (scene(spec={"nodeSelector": {TYPE: "gpu-8"}}), {}),
        (scene(small={"card": "Tesla-T4"}), {"prices": {"gpu-8": 8, "gpu-4": 4}}),
        (scene(large={"labels": {"karpenter.sh/capacity-type": "reserved"}}), {}),
        (scene(), {"prices": {"gpu-8": 8, "gpu-4/spot": 1}}),
        (
            [*scene(), pod("filler", "small", spec={"priority": -5})],
            {"prices": {"gpu-8": 8, "gpu-4": 4}},
        ),
    ],
    ids=[
        *("off", "headroom", "no cheaper", "too large", "cannot move", "pinned to its type"),
        *("other card", "prepaid", "only spot is cheaper", "would preempt"),
    ],
)
def test_no_swap_is_planned(documents, options):
    planned = plan(documents, swapping(**options))

    assert planned.drains + planned.later == ()


REQUEST = SwapRequest(
    "large", "fleetpack/fleetpack-placeholder-1", NOW + 15 * MINUTE, NOW + 360 * MINUTE
)
ASKED = History(swaps={"pool-a": REQUEST})


def placeholder(on=""):
    shape = {"namespace": "fleetpack", "owner": None, "gpus": 3}
    return pod("fleetpack-placeholder-1", on, labels={"fleetpack.dev/placeholder": "true"}, **shape)


@pytest.mark.parametrize("more", [[placeholder()], []], ids=["waiting", "given up"])
def test_no_second_node_is_asked_for_soon(more):
    planned = plan([*scene(), *more], history=ASKED)

    assert (planned.drains, [drain.node for drain in planned.later]) == ((), ["large"])


@pytest.mark.parametrize(("minutes", "asks"), [(9, False), (10, True)])
def test_no_node_is_asked_for_within_a_cooldown_of_the_last_drain(minutes, asks):
    last = LastDrain("gone", NOW - minutes * MINUTE, "drained")

    planned = plan(scene(), history=History(last_drains={"pool-a": last}))

    assert (len(planned.drains), len(planned.later)) == (asks, not asks)


def test_once_the_node_has_come_the_pods_move_into_the_placeholder_s_room():
    planned = plan([*scene(), machine("new", 4), placeholder("new")], history=ASKED)

    [drain] = planned.drains
    assert (drain.goal, drain.swap, [move.to for move in drain.moves]) == ("replace", None, ["new"])
    assert whole_impact([planned]).savings_per_day == 4 * 24


@pytest.mark.parametrize(
    ("more", "minutes", "why"),
    [
        ([placeholder()], 14, None),
        ([machine("new", 2), placeholder("new")], 0, "its pods have outgrown new"),
        ([placeholder()], 15, "no node has come"),
        ([machine("new", 8), placeholder("new")], 0, "new is no cheaper, or has another card"),
        (
            [machine("new", 4, "T4"), placeholder("new")],
            0,
            "new is no cheaper, or has another card",
        ),
    ],
)
def test_a_swap_is_given_up_if_no_node_comes_or_the_wrong_one(more, minutes, why):
    snapshot = whole(*scene(), *more, history=ASKED, time=NOW + minutes * MINUTE)
    pod = placeholder_of(snapshot, REQUEST)

    given_up = why_given_up(Fleet(snapshot), swapping(), REQUEST, pod, is_planned=False)

    assert (given_up and given_up.why) == why


def test_plan_and_scan_name_the_swap_and_its_saving(tmp_path):
    dump, prices = tmp_path / "cluster.json", "gpu-8=8,gpu-4=4"
    replica = pod("lone-1", "small", workload="lone", owner="ReplicaSet")
    items = [*scene(owner="ReplicaSet", annotations={"fleetpack.dev/downtime": "allow"}), replica]
    dump.write_text(json.dumps({"kind": "List", "items": [*items, machine("idle", 8)]}))
    options = {"whole-gpu-nodes": "true", "replace-nodes": "true", "cost-per-hour": prices}
    (tmp_path / "git").mkdir()
    (tmp_path / "git" / "policy.json").write_text(json.dumps(policy(options=options)))

    planned = run("plan", tmp_path / "git", "--snapshot", dump, "-o", "markdown").stdout
    scan = run("scan", "--snapshot", dump, "--cost-per-hour", prices, "-o", "json").json()

    assert r"| `large` | a new gpu-4 | 1 pod | about \$96 a day |" in planned
    assert [(n["node"], n["savingsPerDay"], n["cheaperTypes"]) for n in scan["costlyNodes"]] == [
        ("idle", "192", []),
        ("large", "96", ["gpu-4"]),
    ]


@pytest.mark.parametrize(
    "labels", [{"karpenter.sh/nodepool": "gpu"}, {}], ids=["Karpenter", "none"]
)
def test_scan_writes_a_faster_pace_only_beside_an_autoscaler(tmp_path, labels):
    items = [machine("large", 8, labels=labels), pod("lone", "large", gpus=1)]
    (dump := tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": items}))

    run("scan", "--snapshot", dump, "--write", tmp_path / "git")

    [written] = (yaml.safe_load(path.read_text()) for path in (tmp_path / "git").iterdir())
    assert ("fleetpack.dev/max-nodes" in written["metadata"]["annotations"]) == bool(labels)
