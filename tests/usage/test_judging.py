"""Verdicts, requests and gains, from measurements made by hand."""

import json
from datetime import timedelta
from decimal import Decimal

import pytest

from fleetpack.model.usage import MeasuredUse, Measurements
from fleetpack.report.output import render
from fleetpack.report.scans import scan_document
from fleetpack.run.preview import Inputs
from fleetpack.run.scan import run_scan
from fleetpack.support.times import now, timestamp
from tests.gpus import scenes
from tests.support.objects import PROBE, merged, node, pod
from tests.support.scenes import reservation

WEEK = 168
A100 = {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-80GB", "nvidia.com/gpu.memory": "81920"}
HASH = "7d9f8b6c5d"


def hours(newest, oldest):
    return (1 << oldest) - (1 << newest)


def use(name, percent=0, mib=4000, span=(0, WEEK), **more):
    fields = {"exporter": "dcgm", "namespace": "team", "card": name, "least_memory": mib / 2}
    return MeasuredUse(
        pod=name,
        activity_hours=hours(*span),
        memory_hours=hours(*span),
        peak_activity=percent / 100,
        mean_activity=percent / 200,
        peak_memory=mib,
        **fields | more,
    )


@pytest.fixture
def scan(tmp_path):
    def scanned(documents, uses):
        dump = tmp_path / "dump.json"
        dump.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": documents}))
        measured = Measurements(hours=WEEK, cards=uses)
        return run_scan(Inputs(snapshots=[dump]), {"": Decimal(4)}, 1, None, lambda: measured)

    return scanned


@pytest.fixture
def judged(scan):
    """The row of the first of these pods, on one node with eight A100s."""

    def row(pods, *uses, on=None):
        rows = scan([on or node("n", 8, labels=A100), *pods], uses).usage
        return next(r for r in rows if pods[0]["metadata"]["name"].startswith(r.workload[5:30]))

    return row


def replica(name, on="n", suffix="abcde", **options):
    labels = {"pod-template-hash": HASH, "app": name}
    stem = f"{name}-{HASH}-"[:58]
    return pod(stem + suffix, on, workload=f"{name}-{HASH}", labels=labels, **{"gpus": 1} | options)


def service(name, on, **options):
    """A Deployment with one replica, which can move by surge."""
    made = replica(name, on, **options)
    template = {"metadata": {"labels": {"app": name}}, "spec": made["spec"] | {"nodeName": ""}}
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": "team"},
        "spec": {"replicas": 1, "template": template},
    }
    return [made, deployment]


def use_of(name, *figures, **more):
    return use(f"{name}-{HASH}-abcde", *figures, **more)


@pytest.mark.parametrize(
    ("figures", "verdict", "said"),
    [
        ({"percent": 2}, "idle", "never more than 2% busy"),
        ({"percent": 3}, "oversized", '"0.1"'),
        ({"percent": 50}, "oversized", '"0.5"'),
        ({"percent": 80}, "fits", "80% busy"),
        ({"percent": 10, "mib": 38_000}, "oversized", '"0.75"'),
        ({"percent": 10, "mib": 39_000}, "fits", "38.1 GiB"),
        ({"percent": 10, "mib": 74_000, "least_memory": 74_000}, "fits", "may be reserved"),
        ({"span": (0, 130)}, "unknown", "130 of the 135 hours needed"),
        ({"span": (7, WEEK)}, "unknown", "not been measured in the last 6 hours"),
        ({"shared": True}, "unknown", "shares with other pods"),
        ({"namespace": "other"}, "unknown", "no exporter"),
    ],
)
def test_a_whole_card_is_judged_by_its_peaks(judged, figures, verdict, said):
    row = judged([pod("a", "n", gpus=1)], use("a", **figures))
    assert row.verdict == verdict
    assert said in f"{row.reason} {row.request}"


@pytest.mark.parametrize(
    "server",
    [
        {"image": "vllm/vllm-openai:v1"},
        {"image": "own/llm:1", "args": ["--gpu-memory-utilization=0.2"]},
        {"image": "own/llm:1", "command": ["python", "-m", "sglang.launch_server"]},
    ],
)
@pytest.mark.parametrize(("percent", "verdict"), [(0, "idle"), (10, "unknown"), (95, "fits")])
def test_a_server_that_reserves_memory_is_never_sized_by_it(judged, server, percent, verdict):
    container = {"resources": {"limits": {"nvidia.com/gpu": "1"}}, **PROBE, **server}
    row = judged([pod("a", "n", spec={"containers": [container]})], use("a", percent, 16_000))
    assert (row.verdict, row.reserves_memory, row.request) == (verdict, True, None)


LONG = "a-name-that-is-so-long-that-kubernetes-cuts-its-hash"


@pytest.mark.parametrize(
    ("today", "earlier", "is_its"),
    [
        (replica("web"), "web-5c4b6d7f8-x7k2p", True),
        (replica("web"), "web-canary-x7k2p", False),
        (replica("web"), "web-api-5c4b6d7f8-x7k2p", False),
        (replica(LONG), f"{LONG}-5c4b6x7k2p", True),
        (pod("db-0", "n", gpus=1, owner="StatefulSet", workload="db"), "db-3", True),
        (pod("db-0", "n", gpus=1, owner="StatefulSet", workload="db"), "db-old-3", False),
        (pod("job-abcde", "n", gpus=1, owner="Job", workload="job"), "job-7-x7k2p", True),
        (
            pod("cron-29000002-abcde", "n", gpus=1, owner="Job", workload="cron-29000002"),
            "cron-29000001-x7k2p",
            True,
        ),
    ],
)
def test_a_pod_that_has_gone_counts_for_the_workload_that_named_it(judged, today, earlier, is_its):
    row = judged([today], use(today["metadata"]["name"]), use(earlier, 100, span=(90, 94)))
    assert row.verdict == ("fits" if is_its else "idle")


@pytest.mark.parametrize(("age", "verdict"), [(5, "idle"), (600, "unknown")])
def test_a_replica_without_figures_leaves_the_workload_unknown_unless_new(judged, age, verdict):
    started = {"startTime": timestamp(now() - timedelta(minutes=age))}
    pods = [replica("web"), replica("web", suffix="fghjk", status=started)]
    assert judged(pods, use_of("web")).verdict == verdict


@pytest.mark.parametrize(("until", "verdict"), [(48, "idle"), (40, "unknown")])
def test_pods_that_were_on_one_card_together_are_unknown(judged, until, verdict):
    uses = use("a", span=(0, 50), card="x"), use("a", span=(50, WEEK)), use("b", 0, 9, (until, 99))
    uses[2].card = "x"
    assert judged([pod("a", "n", gpus=1), pod("b", "n", gpus=1)], *uses).verdict == verdict


@pytest.mark.parametrize(
    ("days", "neighbours", "verdict"), [(9, 0, "oversized"), (9, 1, "unknown"), (2, 0, "unknown")]
)
def test_a_kai_share_has_its_cards_figures_only_if_alone(judged, days, neighbours, verdict):
    started = {"startTime": timestamp(now() - timedelta(days=days))}
    holder = reservation("n")
    pods = [pod("a", "n", 0.5, card=0, status=started), holder]
    pods += [pod("b", "n", 0.25, card=0)] * neighbours
    card = use(holder["metadata"]["name"], 10, namespace=holder["metadata"]["namespace"])
    assert judged(pods, card).verdict == verdict


def test_another_clusters_pods_lend_no_history(judged):
    ours, theirs = use_of("web", span=(0, 9), cluster="a"), use("web-5c4b6d7f8-x7k2p", cluster="b")
    assert judged([replica("web")], ours, theirs).verdict == "unknown"


@pytest.mark.parametrize(
    ("cards", "wanted"),
    [
        ([(90, 70_000), (0, 400), (0, 0), (0, 0)], "limits: {nvidia.com/gpu: 1}"),
        ([(90, 70_000), (0, 70_000), (0, 70_000), (0, 70_000)], None),
        ([(90, 70_000)], None),  # the other three were not measured
        ([(9, 4000)] * 4, 'annotations: {gpu-fraction: "0.1", gpu-fraction-num-devices: "4"}'),
    ],
)
def test_a_pod_with_several_cards_keeps_each_that_it_works_on(judged, cards, wanted):
    uses = [use("a", *figures, card=str(index)) for index, figures in enumerate(cards)]
    assert judged([pod("a", "n", gpus=4)], *uses).request == wanted


@pytest.mark.parametrize(
    ("on", "resource", "wanted", "advice"),
    [
        (
            scenes.mig_mixed("n", p3g_20gb=2, p2g_10gb=3),
            "nvidia.com/mig-3g.20gb",
            "limits: {nvidia.com/mig-2g.10gb: 1}",
            "in place of",
        ),
        (
            scenes.mig_single("n", 4, "3g.20gb"),
            "nvidia.com/gpu",
            'nodeSelector: {nvidia.com/gpu.product: "A100-SXM4-40GB-MIG-1g.5gb"}',
            "No node of its pool offers 1g.5gb",
        ),
    ],
)
def test_a_mig_profile_is_one_that_the_pool_offers_if_any(judged, on, resource, wanted, advice):
    row = judged([scenes.taking("a", "n", {resource: 1})], use("a", 10, 1000), on=on)
    assert row.request == wanted
    assert advice in row.advice


def test_without_the_size_of_the_card_there_is_no_advice(judged):
    row = judged([pod("a", "n", gpus=1)], use("a", 10), on=node("n", 8))
    assert (row.verdict, row.request) == ("unknown", None)


def test_the_advice_is_ranked_by_what_the_packer_frees(scan):
    """Three small services could share one card. The fourth is alone in its pool, and the fifth
    is idle."""
    nodes = [node(name, labels=A100) for name in ("n1", "n2", "n3", "n5")]
    nodes.append(node("n4", pool="b", labels=A100))
    services = [each for n in range(1, 6) for each in service(f"s{n}", f"n{n}")]
    uses = [*(use_of(f"s{n}", 20) for n in range(1, 4)), use_of("s4", 5), use_of("s5", 0)]

    found = scan([*nodes, *services], uses)

    summary = found.usage_summary
    assert found.without_downtime.nodes == 0
    assert summary.resizing.workloads == ("team/s1", "team/s2", "team/s3")
    assert (summary.resizing.nodes, summary.resizing.savings_per_day) == (2, 2 * 4 * 24)
    assert (summary.stopping_idle.workloads, summary.stopping_idle.nodes) == (("team/s5",), 1)
    assert (found.usage[0].workload, found.usage[0].nodes_freed) == ("team/s5", 1)
    [team] = summary.namespaces
    assert (team.requested_milli, team.used_milli, team.returned_milli) == (5000, 325, 4300)
    text = " ".join(render(found, scan_document(found), "text").split())
    assert "Resizing these 3 workloads frees 2 more nodes, worth about $192 a day" in text


def test_only_the_workloads_that_a_gain_needs_are_named(scan):
    """The third could shrink too, but no card would then hold all three."""
    nodes = [node(name, labels=A100) for name in ("n1", "n2", "n3")]
    services = [*service("a", "n1"), *service("b", "n2"), *service("c", "n3")]
    uses = [use_of("a", 20), use_of("b", 30), use_of("c", 70)]

    gain = scan([*nodes, *services], uses).usage_summary.resizing

    assert (gain.workloads, gain.nodes) == (("team/a", "team/b"), 1)


def test_smaller_hami_shares_free_a_node(scan):
    def shared(name, on):
        made, deployment = service(name, on, gpus=0)
        taking = scenes.vgpu_pod("hami", name, on, 12_000, cores=60)
        annotations = {"annotations": taking["metadata"]["annotations"]}
        deployment["spec"]["template"]["spec"] = taking["spec"] | {"nodeName": ""}
        return [merged(made, {"spec": taking["spec"], "metadata": annotations}), deployment]

    nodes = [scenes.vgpu_node("hami", name) for name in ("n1", "n2")]
    uses = [use_of(name, 20, 2000, exporter="hami") for name in "ab"]

    found = scan([*nodes, *shared("a", "n1"), *shared("b", "n2")], uses)

    assert found.usage[0].request.endswith("gpumem: 3328, nvidia.com/gpucores: 25}")
    assert (found.without_downtime.nodes, found.usage_summary.resizing.nodes) == (0, 1)
