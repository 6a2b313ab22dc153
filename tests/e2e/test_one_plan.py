"""On a still cluster, a pass does what `plan` said: the same nodes, and the same pods."""

import random

import pytest

from benchmarks.make_fleet import Node, Recipe, Shape, populate
from fleetpack.sandbox.kubelet import is_ready
from tests.support.commands import run
from tests.support.objects import evicting_policy

AT_ONCE = {"max-nodes": "100%", "whole-gpu-nodes": "true", "parallel": "4"}
SHARES = [Shape(cpu, 4096, 1, milli) for cpu in (1000, 3000) for milli in (200, 300, 450, 600)]
WHOLE = [Shape(cpu, 8192, gpus, 1000) for cpu in range(1000, 7000, 900) for gpus in (1, 1, 2)]


def fleet(scheduler, seed, empty_nodes):
    """Replicas of one shape are one workload, so cooldowns come into play."""
    rng = random.Random(seed)
    sizes = [rng.choice([2, 2, 4] if scheduler == "kai-scheduler" else [4, 8]) for _ in range(9)]
    nodes = [
        Node(f"node-{number}", "a", 64000, 2**18, gpus, 64000, 2**18, [1000] * gpus)
        for number, gpus in enumerate(sizes)
    ]
    shapes = SHARES + WHOLE[:2] if scheduler == "kai-scheduler" else WHOLE
    items = populate(nodes, shapes, Recipe(stay=0.4, daemons=0), rng)["items"]
    for item in items:
        if item["metadata"].get("namespace") == "workloads":
            item["spec"]["schedulerName"] = scheduler
    used = {node.name for node in nodes if node.pods or empty_nodes}
    return {"items": [i for i in items if i["kind"] != "Node" or i["metadata"]["name"] in used]}


def workload_pods(cluster):
    pods = cluster.api.list("Pod", "workloads")
    return {f"workloads/{pod['metadata']['name']}": pod for pod in pods}


@pytest.mark.parametrize(
    ("scheduler", "seed", "options", "limit"),
    [
        ("kai-scheduler", 6, {}, ()),
        ("default-scheduler", 1, {"whole-gpu-nodes": "true"}, ()),
        ("kai-scheduler", 5, AT_ONCE | {"strategy": "optimal", "cooldown": "0s"}, ()),
        ("default-scheduler", 1, AT_ONCE | {"close-empty-nodes": "true"}, ("--max-evictions=5",)),
    ],
)
def test_the_ledger_holds_the_nodes_and_pods_of_the_plans_drains(
    cluster, repo, reconcile, scheduler, seed, options, limit
):
    cluster.load(fleet(scheduler, seed, "close-empty-nodes" in options))
    repo.commit({"policy.yaml": evicting_policy(options=options)})
    before = workload_pods(cluster)
    (plan,) = run("plan", repo.work, "-o", "json", *limit).json()["consolidations"]
    promised = {drain["node"]: [move["pod"] for move in drain["moves"]] for drain in plan["drains"]}
    assert promised
    assert plan["later"] or len(promised) > 2

    reconcile(*limit)

    rows = repo.ledger_rows()
    assert {row["node"]: (row["result"], int(row["evictions_achieved"])) for row in rows} == {
        node: ("drained", len(pods)) for node, pods in promised.items()
    }
    after = workload_pods(cluster)
    assert before.keys() - after.keys() == {pod for pods in promised.values() for pod in pods}
    assert sum(map(is_ready, after.values())) == len(before)
