"""Whole passes on seeded fleets, scheduled by the KAI stand-in, which shares no code with ours."""

import random
from collections import Counter

import msgspec
import pytest

from benchmarks import referee
from benchmarks.make_fleet import Node, Recipe, Shape, populate
from fleetpack.drains.anchors import anchor_pod
from fleetpack.model.pods import Pod
from fleetpack.model.rules import Limit
from fleetpack.planning.moves.planner import consolidate
from fleetpack.rules.landing.lookahead import Lookahead
from fleetpack.sandbox.kai.scoring import Host, choose
from tests.support.objects import merged, snapshot
from tests.support.scenes import ALL_NODES, NO_REST, rules

GROUP = "runai-gpu-group"
SHAPES = [Shape(cpu, 1024, 1, milli) for cpu in (900, 4000) for milli in (170, 310, 460, 640)]
SHAPES += [Shape(2000, 1024, 1, 1000), Shape(3000, 1024, 2, 1000), Shape(1500, 1024, 0, 0)]


def fleet(seed):
    rng = random.Random(seed)
    sizes = [rng.choice([1, 2, 4]) for _ in range(14)]
    nodes = [
        Node(f"n{number:02}", "a", 9000 * gpus, 2**17, gpus, 9000 * gpus, 2**17, [1000] * gpus)
        for number, gpus in enumerate(sizes)
    ]
    return populate(nodes, SHAPES, Recipe(stay=0.7, daemons=0), rng)["items"]


class Cluster:
    def __init__(self, items, spread):
        self.spread = spread
        self.nodes = [item for item in items if item["kind"] == "Node"]
        self.pods = {i["metadata"]["name"]: i for i in items if i["kind"] == "Pod"}

    def snapshot(self):
        return snapshot(*self.nodes, *self.pods.values())

    def move(self, move, closed):
        """Returns the node that the stand-in gives the replacement."""
        old = self.pods.pop(move.pod.partition("/")[2])
        pods = list(self.pods.values())
        if move.steered:
            pods.append(anchor_pod(msgspec.convert(old, Pod), move.to, "fleetpack"))
        hosts = [
            Host(node, [pod for pod in pods if pod["spec"]["nodeName"] == name])
            for node in self.nodes
            if (name := node["metadata"]["name"]) not in closed
        ]
        old["metadata"]["labels"].pop(GROUP, None)
        landing = choose(merged(old, {"spec": {"nodeName": ""}}), hosts, spread=self.spread)
        new = merged(old, {"spec": {"nodeName": landing.host.name}})
        for group in landing.cards:
            new["metadata"]["labels"][GROUP] = group or f"opened-by-{move.uid}"
        self.pods[f"{move.pod}-new"] = new
        return landing.host.name


@pytest.mark.parametrize("placement", ["binpack", "spread"])
@pytest.mark.parametrize("steer", [False, True])
@pytest.mark.parametrize("max_nodes", [Limit(2), ALL_NODES])
def test_each_pod_lands_where_the_plan_and_the_lookahead_say(placement, steer, max_nodes):
    options = {"kai_placement": placement, "steer": steer, "max_nodes": max_nodes}
    policy = rules(strategy="optimal", cooldown=NO_REST, close_empty_nodes=True, **options)
    seen = Counter()
    for seed in range(12):
        items = fleet(seed)
        nodes, cluster = referee.read_fleet({"items": items}), Cluster(items, placement == "spread")
        (plan,) = consolidate([policy], cluster.snapshot(), effort=0.05)
        whole_plan = msgspec.to_builtins([*plan.drains, *plan.later])
        assert referee.faults(nodes, whole_plan) == [], seed

        moves = sorted((m for drain in plan.drains for m in drain.moves), key=lambda m: m.turn)
        lookahead, closed = Lookahead(cluster.snapshot()), set()
        for turn, move in enumerate(moves):
            closed.add(move.source)
            closable = lookahead.closable(policy) | {drain.node for drain in plan.drains}
            ask = (moves[turn:], policy, "consolidate", closable)
            cleared = lookahead.check(*ask)
            assert cleared == Lookahead(cluster.snapshot()).check(*ask), (seed, move)
            assert (cleared.node, cleared.steered) == (move.predicted, move.steered), (seed, move)
            assert cluster.move(move, closed | cleared.close) == move.predicted, (seed, move)
            assert move.predicted == move.to or not move.steered
            lookahead.refresh(cluster.snapshot(), {move.source, move.predicted})
            seen[move.steered] += 1
    assert seen[steer] > 20


def test_steered_passes_of_one_node_each_free_what_the_first_plan_did():
    policy = rules(strategy="optimal", cooldown=NO_REST, steer=True, whole_gpu_nodes=True)
    for seed in range(8):
        cluster, freed, promised = Cluster(fleet(seed), spread=False), 0, None
        while (plan := consolidate([policy], cluster.snapshot(), effort=0.05)[0]).drains:
            promised = promised or plan.gpus_freed
            (drain,) = plan.drains
            for move in sorted(drain.moves, key=lambda move: move.turn):
                assert cluster.move(move, {drain.node}) == move.to
            freed += drain.gpus
        assert promised, seed
        assert freed >= promised, seed
