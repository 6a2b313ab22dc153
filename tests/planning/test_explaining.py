"""`explain`, what lifting each blocker would free, and prices from the policy."""

import json

import pytest
import yaml

from fleetpack.model.selectors import LabelSelector
from fleetpack.planning.moves.blocker_groups import rank_blockers
from tests.support.commands import run
from tests.support.objects import evicting_policy, gpu_node, node, pod
from tests.support.scenes import HOST, plan, rules, scratch, whole

DOMAIN = ".eu-west-1.compute.internal"
TYPE = "node.kubernetes.io/instance-type"
CARD = {"nvidia.com/gpu.product": "NVIDIA-L4"}


# The sink has room for two of the three nodes that only hf-cache holds.
FLEET = [
    *(node(f"ip-{number}{DOMAIN}", labels={TYPE: f"g{number}", **CARD}) for number in (1, 2, 3, 4)),
    node("sink", 4, labels={TYPE: "other", **CARD}),
    pod("resident", "sink", gpus=2),
    *(pod(f"llm-{n}", f"ip-{n}{DOMAIN}", 0.7, spec=scratch("hf-cache")) for n in (1, 2, 3)),
    pod("train", f"ip-4{DOMAIN}", 0.5, owner="Job", spec=scratch("hf-cache", "logs")),
]


@pytest.fixture
def fleetpack(tmp_path):
    def command(*arguments, options=None, more=(), code=0, fleet=FLEET):
        snapshot, manifests = tmp_path / "snapshot.json", tmp_path / "fleet.yaml"
        snapshot.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": fleet}))
        manifests.write_text(yaml.safe_dump_all([evicting_policy(options=options), *more]))
        where = [manifests] if arguments[0] == "plan" else ["--path", manifests]
        return run(*arguments, *where, "--snapshot", snapshot, code=code)

    return command


def drains(result):
    (pool,) = result.json()["consolidations"]
    return pool["drains"] + pool["later"]


@pytest.mark.parametrize("name", [f"ip-4{DOMAIN}", "ip-4", "…p-4", "…4.eu-west-1.compute.internal"])
def test_explain_takes_the_names_that_plan_prints(fleetpack, name):
    assert fleetpack("explain", name, "-o", "json").json()["node"] == f"ip-4{DOMAIN}"


def test_a_name_that_fits_several_nodes_or_none_is_refused(fleetpack):
    assert "give the whole name" in fleetpack("explain", "…internal", code=2).output
    assert 'did you mean "sink"' in fleetpack("explain", "sinc", code=2).output


def test_explain_gives_every_blocker_and_the_line_to_paste(fleetpack):
    text = fleetpack("explain", "ip-4").output
    assert (text.count("LocalStorage:"), text.count("RunningJob:")) == (2, 1)
    assert text.count('fleetpack.dev/disposable-volumes: "hf-cache,logs"') == 1


def test_explain_looks_past_the_threshold(fleetpack):
    low = evicting_policy("strict", utilizationThresholdPercent=10)
    verdicts = fleetpack("explain", "ip-1", "-o", "json", more=[low]).json()["verdicts"]
    assert [blocker["reason"] for blocker in verdicts[1]["blockers"]] == [
        "AboveThreshold",
        "LocalStorage",
    ]


def test_a_hold_frees_what_the_plan_says_once_its_remedy_is_pasted(fleetpack):
    first, *others = fleetpack("plan", "-o", "json").json()["holds"]
    assert (first["title"], len(first["nodes"])) == ("hf-cache in 4 workloads", 4)
    assert (first["nodesHeldAlone"], first["nodesFreed"], first["gpusFreed"]) == (3, 2, 2)
    assert {hold["gpusFreed"] for hold in others} == {0}
    ((key, value),) = yaml.safe_load(first["remedy"]).items()
    pasted = {key.removeprefix("fleetpack.dev/"): value}
    assert len(drains(fleetpack("plan", "-o", "json", options=pasted))) == 2
    assert "lifting it frees 2 more GPUs on 2 nodes" in fleetpack("explain", "ip-1").output


def test_past_the_work_limit_a_hold_is_counted_but_gets_no_figure():
    first, *_ = rank_blockers([plan(*FLEET)], [rules()], whole(*FLEET), work=5)
    assert (first.cause, first.nodes_held_alone, first.gpus_freed) == ("hf-cache", 3, None)


def test_a_hold_gains_nothing_by_evacuating_a_node_onto_an_empty_one():
    scene = [node("old", 2), node("new", 2), pod("held", "old", gpus=1, spec=scratch("hf-cache"))]
    evacuated = {"evacuate": LabelSelector({HOST: "old"})}
    [hold] = rank_blockers([plan(*scene, **evacuated)], [rules(**evacuated)], whole(*scene))
    assert (hold.cause, hold.nodes_held_alone, hold.gpus_freed) == ("hf-cache", 1, 0)


@pytest.mark.parametrize(
    ("prices", "expected"),
    [("2.5", {"9", "2.5"}), ("g1=1,g2=2,g3=3.25,g4=1,other=0.5", {"9", "3.25"})],
)
def test_the_policy_prices_its_nodes_and_a_gpu_nodes_own_price_wins(fleetpack, prices, expected):
    options = {"cost-per-hour": prices, "disposable-volumes": "*", "strategy": "optimal"}
    own = gpu_node(f"ip-1{DOMAIN}", costPerHour="9")
    result = fleetpack("plan", "-o", "json", options=options, more=[own])
    assert {drain["costPerHour"] for drain in drains(result)} == expected


def test_explain_says_why_a_drain_is_left_to_a_later_pass(fleetpack):
    options = {"disposable-volumes": "*"}
    _, later = drains(fleetpack("plan", "-o", "json", options=options))
    (verdict,) = fleetpack("explain", later["node"], "-o", "json", options=options).json()[
        "verdicts"
    ]
    assert (verdict["reason"], "max-nodes" in verdict["message"]) == ("Later", True)


def test_explain_names_every_pod_but_gives_each_remedy_once(fleetpack):
    caches = (pod(f"cache-{n}", "crowded", 0.1, spec=scratch("hf-cache")) for n in range(3))
    jobs = (pod(f"job-{n}", "crowded", 0.1, owner="Job") for n in range(2))
    fleet = [node("crowded"), *caches, *jobs]
    text = " ".join(fleetpack("explain", "crowded", fleet=fleet).output.split())
    assert "hf-cache (likewise team/cache-1 and team/cache-2); if it can, add hf-cache" in text
    assert all(text.count(f"team/{name}") == 1 for name in ("cache-0", "job-0", "job-1"))
    assert (text.count("if it can"), text.count("wait for it to finish")) == (1, 1)
