"""`scan` finds the pools, and the policies that it writes give the figures that it gave."""

import json
import re
from decimal import Decimal

import pytest
import yaml

from benchmarks import make_cluster
from benchmarks.catalogue import POOLS
from fleetpack.fleet.fleet import Fleet
from fleetpack.planning.pools import find_pools
from fleetpack.support.times import now, timestamp
from tests.support.commands import run
from tests.support.objects import node, pod, snapshot
from tests.support.scenes import budget

PRICES = ",".join(f"{pool.instance_type}={pool.price}" for pool in POOLS.values() if pool.cards)
ALLOW = "fleetpack.dev/downtime: allow"
KARPENTER, PRODUCT = "karpenter.sh/nodepool", "nvidia.com/gpu.product"
SLICED = {
    "nvidia.com/gpu.sharing-strategy": "time-slicing",
    "nvidia.com/gpu.count": "1",
    "nvidia.com/gpu.replicas": "4",
}


def dump(folder, *items):
    path = folder / "dump.json"
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    return path


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    return dump(tmp_path_factory.mktemp("cluster"), *make_cluster.build(1))


def drains(plan):
    return [drain for pool in plan["consolidations"] for drain in pool["drains"] + pool["later"]]


def test_the_written_policies_are_valid_and_plan_what_the_scan_said(cluster, tmp_path):
    source = ("--snapshot", cluster, "-o", "json")
    scan = run("scan", *source, "--cost-per-hour", PRICES, "--write", tmp_path).json()
    assert run("validate", tmp_path).stdout.startswith("7 valid objects")
    plan = run("plan", tmp_path, *source).json()
    assert scan.keys() >= plan.keys()
    assert (scan["consolidations"], scan["problems"]) == (plan["consolidations"], [])

    gpu_pools = {name: pool for name, pool in POOLS.items() if pool.cards}
    assert {pool["policy"]: len(pool["pods"]) for pool in scan["pools"]} == {
        name: pool.nodes for name, pool in gpu_pools.items()
    }
    owned, freed = scan["capacity"], scan["withoutDowntime"]
    assert owned["gpus"] == sum(pool.nodes * pool.cards for pool in gpu_pools.values())
    assert owned["usedMilli"] + owned["strandedMilli"] + owned["emptyMilli"] == 1000 * owned["gpus"]
    assert freed["gpus"] == sum(drain["gpus"] for drain in drains(plan)) > 0
    daily = sum(24 * Decimal(drain["costPerHour"]) for drain in drains(plan))
    assert (Decimal(freed["savingsPerDay"]), freed["servicesDown"]) == (daily, 0)

    for path in tmp_path.iterdir():
        path.write_text(path.read_text().replace("annotations:\n", f"annotations:\n    {ALLOW}\n"))
    bolder = drains(run("plan", tmp_path, *source).json())
    assert scan["withDowntime"]["gpus"] == sum(drain["gpus"] for drain in bolder) > freed["gpus"]


def test_explain_names_the_nodes_that_plan_names(cluster, tmp_path):
    options = {
        "steer": "false",
        "downtime": "allow",
        "max-nodes": "100%",
        "whole-gpu-nodes": "true",
    }
    policy = tmp_path / "policy.json"
    policy.write_text(json.dumps(make_cluster.policy("h100", options)))
    plan = run("plan", policy, "--snapshot", cluster, "-o", "json").json()
    moves = (move for drain in drains(plan) for move in drain["moves"])
    move = next(move for move in moves if move["predicted"] not in (None, move["to"]))

    def explain(name, output):
        return run("explain", name, "--path", policy, "--snapshot", cluster, "-o", output)

    assert (
        f"| `{move['pod']}` | `{move['predicted']}` |" in explain(move["source"], "markdown").stdout
    )
    for name, arrives in ((move["predicted"], True), (move["to"], False)):
        [verdict] = explain(name, "json").json()["verdicts"]
        assert (move["pod"] in verdict["arrivals"]) == arrives


def test_only_safe_options_are_on_and_each_riskier_one_is_a_valid_line(cluster, tmp_path):
    run("scan", "--snapshot", cluster, "--write", tmp_path)
    path = tmp_path / "l4-policy.yaml"
    text = path.read_text()
    options = yaml.safe_load(text)["metadata"]["annotations"]
    assert {key.partition("/")[2]: value for key, value in options.items()} == {
        "whole-gpu-nodes": "true",
        "idle-gpu-nodes": "true",
        "max-nodes": "25%",
        "parallel": "10",
        "cooldown": "2m",
    }
    spec = yaml.safe_load(text)["spec"]
    assert (spec["requeueAfter"], spec["utilizationThresholdPercent"]) == ("30s", 80)
    assert (
        yaml.safe_load((tmp_path / "v100-hami-policy.yaml").read_text())["metadata"]["annotations"][
            "fleetpack.dev/sharing"
        ]
        == "hami"
    )
    suggested = re.findall(r"# (fleetpack\.dev/[\w-]+): (.*)", text.replace("PRICE", "1.5"))
    assert ("fleetpack.dev/downtime", "allow") in suggested
    for key, value in suggested:
        document = yaml.safe_load(text)
        document["metadata"]["annotations"][key] = yaml.safe_load(value)
        path.write_text(json.dumps(document))
        run("validate", path)


def written(tmp_path, *items, prices=()):
    """The scan's JSON, and the text and the options of the one policy that it writes."""
    command = ("scan", "--snapshot", dump(tmp_path, *items), "--write", tmp_path / "out", *prices)
    found = run(*command, "-o", "json").json()
    [text] = (path.read_text() for path in (tmp_path / "out").iterdir())
    options = yaml.safe_load(text)["metadata"]["annotations"]
    return found, text, {key.partition("/")[2]: value for key, value in options.items()}


@pytest.mark.parametrize(("method", "freed"), [("time-slicing", 0), ("mps", 1)])
def test_slices_without_memory_of_their_own_stay_out_of_the_headline(tmp_path, method, freed):
    labels = SLICED | {"nvidia.com/gpu.sharing-strategy": method}
    nodes = (node(name, 4, labels=labels) for name in "ab")
    pods = (pod(f"on-{name}", name, gpus=1) for name in "ab")
    consent = {"fleetpack.dev/downtime": "allow"}
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team"}}
    namespace["metadata"]["annotations"] = consent
    found, text, options = written(tmp_path, *nodes, *pods, namespace)
    assert found["withoutDowntime"]["gpus"] == freed
    assert options.get("sharing") == ("time-slicing" if freed else None)
    assert ("# fleetpack.dev/sharing: kai,time-slicing" in text) == (not freed)
    assert ("run out of its memory" in " ".join(text.replace("#", "").split())) == (not freed)


def test_every_price_is_kept_and_sizes_of_machine_stay_in_one_pool(tmp_path):
    typed = {name: {"node.kubernetes.io/instance-type": name} for name in "bc"}
    nodes = (labelled(name, karpenter="x", extra=labels) for name, labels in typed.items())
    prices = ("--cost-per-hour", "a=4,b=8,b/spot=3")
    _, _, options = written(tmp_path, *nodes, pod("p", "b", 0.5), prices=prices)
    assert options["cost-per-hour"] == "a=4,b=8,b/spot=3"


def test_it_fits_one_screen_and_ranks_the_blockers(cluster):
    text = run("scan", "--snapshot", cluster, "--cost-per-hour", PRICES).stdout
    assert re.match(r"\d+ of 176 GPUs \(\d+ nodes\) can be freed with no downtime, which", text)
    assert len(text.splitlines()) <= 45
    holds = run("scan", "--snapshot", cluster, "-o", "json").json()["holds"]
    gains = [hold["gpusFreed"] for hold in holds]
    assert gains == sorted(gains, reverse=True)
    assert holds[0]["remedy"] in text
    assert "| Pod | GPUs | From |" in run("scan", "--snapshot", cluster, "-o", "markdown").stdout


@pytest.mark.parametrize("link", [False, True], ids=["file", "dangling link"])
def test_nothing_is_written_if_any_file_is_there(tmp_path, link):
    source, folder = dump(tmp_path, node("a"), node("b", pool="b"), pod("p", "a")), tmp_path / "out"
    folder.mkdir()
    theirs = folder / "b-policy.yaml"
    theirs.symlink_to(tmp_path / "elsewhere") if link else theirs.write_text("mine")
    result = run("scan", "--snapshot", source, "--write", folder, code=2)
    assert "never overwrites" in result.stderr
    assert list(folder.iterdir()) == [theirs]
    assert not theirs.exists() if link else theirs.read_text() == "mine"


def test_a_node_whose_use_is_unknown_is_named_and_not_called_stranded(tmp_path):
    source = dump(tmp_path, node("a"), node("b", 8), pod("p", "a", 0.5), pod("q", "b", "half"))
    owned = run("scan", "--snapshot", source, "-o", "json").json()["capacity"]
    assert (owned["gpus"], owned["strandedMilli"], owned["unknownNodes"]) == (1, 500, ["b"])
    assert "GPU use is unknown. For b: cannot read" in run("scan", "--snapshot", source).output


@pytest.mark.parametrize("output", ["text", "html"])
def test_cards_that_the_dump_does_not_show_are_unknown_and_not_none(tmp_path, output):
    claims = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "one"}]}
    dra = node("a", 0, labels={"nvidia.com/gpu.count": "4"})
    gaudi = node("b", 0, pool="b", status={"allocatable": {"habana.ai/gaudi": "8"}})
    source = dump(tmp_path, dra, gaudi, pod("p", "a", spec=claims))
    text = run("scan", "--snapshot", source, "-o", output).output
    assert "leave out 2 nodes whose GPU use is unknown" in text
    assert not re.search(r"\b0 (of 0|GPUs)", text)


def test_mistakes_are_named(tmp_path):
    typed = node("a", labels={"node.kubernetes.io/instance-type": "g5.xlarge"})
    command = ("scan", "--snapshot", dump(tmp_path, typed, pod("p", "a", 0.5)))
    assert "neither a price" in run(*command, "--cost-per-hour", "$3", code=2).stderr
    assert 'did you mean "g5.xlarge"' in run(*command, "--cost-per-hour", "g5.xlrge=1").output
    assert "cannot write" in run(*command, "--write", tmp_path / "dump.json", code=2).stderr


@pytest.mark.parametrize("output", ["text", "markdown", "html"])
def test_a_cluster_without_gpus_says_so(tmp_path, output):
    source = dump(tmp_path, node("a", gpus=0), pod("p", "a"))
    assert (
        "No node of this cluster has a GPU"
        in run("scan", "--snapshot", source, "-o", output).stdout
    )


def test_a_name_from_the_cluster_cannot_add_a_line_to_a_policy(tmp_path):
    evil = "x\u2028spec: {}\nkind: Secret"
    volumes = {"volumes": [{"name": "cache", "emptyDir": {}}]}
    labels = {PRODUCT: evil, "node.kubernetes.io/instance-type": evil}
    source = dump(tmp_path, node("a", labels=labels), pod("p", "a", 0.5, spec=volumes))
    run("scan", "--snapshot", source, "--write", tmp_path / "out")
    assert run("validate", tmp_path / "out").stdout.startswith("1 valid object")


def labelled(name, gpus=1, **labels):
    keys = {"karpenter": KARPENTER, "product": PRODUCT, "group": "eks.amazonaws.com/nodegroup"}
    extra = labels.pop("extra", {})
    return node(name, gpus, pool=None, labels={keys[k]: v for k, v in labels.items()} | extra)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        (
            [labelled("a", karpenter="x", product="L4"), labelled("b", 0, karpenter="cpu")],
            {"x": ["a"]},
        ),
        (
            [
                labelled("a", karpenter="x", product="NVIDIA-L4"),
                labelled("b", karpenter="x", product="Tesla-T4"),
                labelled("c", 0, karpenter="x"),
            ],
            {"x-l4": ["a"], "x-tesla-t4": ["b"]},
        ),
        (
            [
                labelled("a", karpenter="x", product="T4"),
                labelled("b", 4, karpenter="x", product="T4", extra=SLICED),
            ],
            {"x": ["a"], "x-time-slicing": ["b"]},
        ),
        (
            [
                labelled("a", product="L4"),
                labelled("b", karpenter="x", product="L4"),
                labelled("c"),
            ],
            {"l4": ["a"], "x": ["b"], "gpu": ["c"]},
        ),
        (
            [labelled("a", karpenter="X_1", group="x.1"), labelled("b", group="x.1")],
            {"x-1": ["b"], "x-1-2": ["a"]},
        ),
    ],
    ids=["pool label", "models", "ways of sharing", "no pool label", "names that clash"],
)
def test_each_gpu_node_is_selected_by_one_pool(nodes, expected):
    cluster = snapshot(*nodes)
    selected = {
        pool.name: [n.name for n in cluster.nodes if pool.selector.matches(n.metadata.labels)]
        for pool in find_pools(Fleet(cluster).nodes)
    }
    assert selected == expected


def test_problems_name_no_place_in_files_that_only_the_scan_has_seen(tmp_path):
    source = dump(tmp_path, node("a", pool=None), pod("p", "a", 0.5))
    [problem] = run("scan", "--snapshot", source, "-o", "json").json()["problems"]
    assert "empty selector" in problem["message"]
    assert (problem["file"], problem["line"]) == ("", 0)
    source = dump(tmp_path, node("a", pool="<redacted>"), pod("p", "a", 0.5))
    error = run("scan", "--snapshot", source, code=2).stderr
    assert "labels make no valid policy" in error
    assert "'<redacted>' is not a label value" in error
    assert ".yaml" not in error


@pytest.mark.parametrize("price", ["", " ", ","])
def test_an_empty_price_is_refused_as_an_option_and_not_as_an_annotation(cluster, price):
    error = run("scan", "--snapshot", cluster, "--cost-per-hour", price, code=2).stderr
    assert "leave the option out" in error


def test_each_sentence_follows_what_it_refers_to(cluster, tmp_path):
    assert "no downtime.\n  That moves" in run("scan", "--snapshot", cluster).stdout
    pods = (pod(name, name, gpus=1, workload=name) for name in "ab")
    text = run("scan", "--snapshot", dump(tmp_path, node("a", 2), node("b", 2), *pods)).stdout
    assert text.startswith("No node can be freed without downtime.\n  2 GPUs can be freed if")


def test_the_gain_of_downtime_says_when_only_some_nodes_have_a_price(cluster):
    some = f"{POOLS['h100'].instance_type}=50"
    for prices, partly in ((some, True), (PRICES, False)):
        text = run("scan", "--snapshot", cluster, "--cost-per-hour", prices, "-o", "html").stdout
        assert ("a day on the nodes with a price, can be freed if" in text) == partly


def test_a_remedy_says_what_to_do_and_not_only_what_else_failed(tmp_path):
    pods = (pod(f"web-{on}", on, 0.2, workload="web", owner="StatefulSet") for on in "ab")
    counts = dict.fromkeys(("expectedPods", "currentHealthy", "desiredHealthy"), 2)
    tight = budget("web", 0, {"app": "web"}, spec={"minAvailable": 2}, **counts)
    source = dump(tmp_path, node("a"), node("b"), *pods, tight)
    [hold] = run("scan", "--snapshot", source, "-o", "json").json()["holds"]
    assert "add one or relax the budget; it can't start its replacement first" in hold["remedy"]


def tiles(page):
    return {meaning: figure for figure, meaning in re.findall(r"<b>([^<]+)</b>([^<]+)", page)}


@pytest.mark.parametrize(("size", "expected"), [(23, ["11.5", "11.5"]), (101, ["51", "50"])])
def test_the_page_s_tiles_add_up(tmp_path, size, expected):
    names = [f"n{number}" for number in range(size)]
    source = dump(tmp_path, *map(node, names), *(pod(n, n, 0.5, owner=None) for n in names))
    shown = tiles(run("scan", "--snapshot", source, "-o", "html").stdout)
    assert [shown["GPUs in use"], shown["GPUs stranded"]] == expected


def test_empty_nodes_are_named_with_what_they_cost(tmp_path):
    source = dump(tmp_path, *(node(f"h{n}", 8) for n in range(8)), pod("p", "h0", gpus=8))
    command = ("scan", "--snapshot", source, "--cost-per-hour", "55.04")
    assert run(*command).stdout.startswith(
        "7 GPU nodes are empty already, at a cost of about $9,250 a day.\n  No other node can be"
    )
    assert tiles(run(*command, "-o", "html").stdout)["a month for empty nodes"] == "$281,000"
    assert "For money, add --cost-per-hour" in " ".join(run(*command[:3]).stdout.split())


TYPED = {"node.kubernetes.io/instance-type": "g5.xlarge"}


@pytest.mark.parametrize(
    "sign",
    [
        {"labels": {"nvidia.com/gpu.count": "1"}},
        {"labels": {PRODUCT: "A10G"}},
        {"labels": {"nvidia.com/gpu.present": "true"}},
        {"labels": TYPED},
        {"status": {"capacity": {"nvidia.com/gpu": "1"}, "allocatable": {"nvidia.com/gpu": "0"}}},
    ],
    ids=["count", "model", "present", "like its pool's other nodes", "unhealthy"],
)
def test_nodes_that_have_gpus_and_offer_none_are_called_broken(tmp_path, sign):
    working = [node(f"ok-{n}", labels=TYPED) for n in range(34)]
    broken = [node(f"bad-{n}", 0, **sign) for n in range(94)]
    plain = [node("cpu", 0), node("same-type", 0, pool="b", labels=TYPED)]
    source = dump(tmp_path, *working, *broken, *plain, pod("p", "ok-0", 0.5))
    for output in ("text", "html"):
        text = " ".join(run("scan", "--snapshot", source, "-o", output).stdout.split())
        assert "94 of 128 GPU nodes are broken and offer no GPU" in text
    assert re.search(r" 34 +0\.5 of 34 ", run("scan", "--snapshot", source).stdout)
    owned = run("scan", "--snapshot", source, "-o", "json").json()["capacity"]
    assert (owned["gpus"], len(owned["brokenNodes"]), owned["unknownNodes"]) == (34, 94, [])


def test_a_node_that_is_still_installing_its_driver_is_not_broken(tmp_path):
    new = {"creationTimestamp": timestamp(now())}
    booting = node("new", 0, labels={PRODUCT: "A10G"}, metadata=new)
    source = dump(tmp_path, node("a"), booting, pod("p", "a", 0.5))
    assert "broken" not in run("scan", "--snapshot", source).stdout


def test_the_services_that_downtime_would_take_down_are_named(tmp_path):
    pods = (pod(f"{n}-0", n, gpus=1, workload=f"db-{n}", owner="StatefulSet") for n in "ab")
    source = dump(tmp_path, node("a", 2), node("b", 2), *pods)
    [down] = run("scan", "--snapshot", source, "-o", "json").json()["withDowntime"]["workloadsDown"]
    text = " ".join(run("scan", "--snapshot", source).stdout.split())
    assert f"so that 1 service may go down: team/{down.rpartition('/')[2]}." in text


def test_a_plan_shows_no_title_of_a_table_that_it_leaves_out(cluster, tmp_path):
    run("scan", "--snapshot", cluster, "--write", tmp_path)
    for output, shown in (("text", False), ("markdown", True)):
        text = run("plan", tmp_path, "--snapshot", cluster, "-o", output).stdout
        assert ("Each GpuConsolidationPolicy" in text) == shown


def test_each_cause_that_downtime_would_lift_is_named_and_a_probe_is_advised(tmp_path):
    blind, only = pod("blind", "a", 0.2), pod("db-0", "b", gpus=1, owner="StatefulSet")
    del blind["spec"]["containers"][0]["readinessProbe"]
    command = ("scan", "--snapshot", dump(tmp_path, node("a", 2), node("b", 2), blind, only))
    [hold] = run(*command, "-o", "json").json()["holds"]
    assert "without a probe" in hold["title"]
    assert "an only replica" in hold["title"]
    assert "On 1 node, a GPU pod has no probe" in run(*command).output


def test_a_table_of_empty_nodes_has_no_columns_of_money_without_prices(tmp_path):
    source = dump(tmp_path, node("a"), node("b"), pod("p", "a", 0.5))
    command = ("scan", "--snapshot", source, "-o", "markdown")
    assert "Costs a day" in run(*command, "--cost-per-hour", "2").stdout
    assert "Costs a day" not in run(*command).stdout
