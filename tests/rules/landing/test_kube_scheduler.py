"""Our scoring against the real kube-scheduler's, on seeded random nodes and pods."""

import random

import pytest

from fleetpack.fleet.fleet import Fleet
from fleetpack.model.rules import PoolRules
from fleetpack.model.selectors import LabelSelector
from fleetpack.rules.landing.hosts import Hosts
from fleetpack.rules.landing.replay import Replay
from fleetpack.rules.waiting import pending_pod_infos
from fleetpack.sandbox.control_plane import MOST_ALLOCATED_SCHEDULER
from fleetpack.sandbox.workload import PodShape
from tests.support.objects import snapshot
from tests.support.scenes import HOST, ZONE

PODS = 30
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
GATED = [{"name": "example.com/test"}]


def random_spec(rng):
    friends = {"labelSelector": {"matchLabels": {"app": f"app-{rng.randrange(3)}"}}}
    term = {"weight": rng.randint(1, 100)}
    neighbours = [term | {"podAffinityTerm": friends | {"topologyKey": rng.choice([ZONE, HOST])}}]
    zone = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [rng.choice("xyz")]}]}
    spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway"}
    return rng.choice(
        [
            {},
            {},
            {"tolerations": [{"key": "soft", "operator": "Exists"}]},
            {"affinity": {"nodeAffinity": {PREFERRED: [term | {"preference": zone}]}}},
            {"affinity": {"podAffinity": {PREFERRED: neighbours}}},
            {"affinity": {"podAntiAffinity": {PREFERRED: neighbours}}},
            {"topologySpreadConstraints": [spread | friends]},
        ]
    )


def add_nodes(sandbox, rng):
    for number in range(7):
        sandbox.fleet.add_node(
            f"node-{number}",
            gpus=rng.choice([4, 8, 16]),
            cpu=str(rng.choice([32, 48, 96])),
            memory=f"{rng.choice([64, 128, 384])}Gi",
            labels={ZONE: "xyz"[number % 3]} if number else {},
            taints=[{"key": "soft", "effect": "PreferNoSchedule"}] * (number == 4),
        )
        if number in (1, 5):
            image = {"names": ["example/app:1"], "sizeBytes": 2**30}
            cached = {"status": {"images": [image]}}
            sandbox.api.patch("Node", f"node-{number}", cached, subresource="status")


def add_replica_sets(sandbox, rng, scheduler):
    for number in range(10):
        app = f"app-{number}"
        shape = PodShape(
            gpus=rng.randrange(2),
            cpu=f"{rng.randint(500, 6000)}m",
            memory=f"{rng.randint(1, 16)}Gi",
            scheduler=scheduler,
            spec=random_spec(rng) | {"schedulingGates": GATED},
        )
        spec = {"selector": {"matchLabels": {"app": app}}, "template": shape.template(app)}
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": app}}
        sandbox.api.create(owner | {"spec": spec | {"replicas": PODS // 10}})
    sandbox.wait_until(lambda: len(sandbox.api.list("Pod", "default")) == PODS, "the gated pods")


@pytest.mark.parametrize(
    ("scheduler", "scoring"),
    [("default-scheduler", "least-allocated"), (MOST_ALLOCATED_SCHEDULER, "most-allocated")],
)
def test_each_pod_lands_on_one_of_the_few_nodes_that_we_name(sandbox, scheduler, scoring):
    rng, api = random.Random(scoring), sandbox.api
    add_nodes(sandbox, rng)
    add_replica_sets(sandbox, rng, scheduler)
    rules = PoolRules(policy="p", selector=LabelSelector(), kube_scheduler_scoring=scoring)
    nodes, bound, named = api.list("Node"), [], 0
    waiting = sorted(api.list("Pod", "default"), key=lambda pod: pod["metadata"]["labels"]["app"])
    rng.shuffle(waiting)
    for pod in waiting:
        name = pod["metadata"]["name"]
        del pod["spec"]["schedulingGates"]
        hosts = Hosts(Fleet(snapshot(*nodes, *bound, pod)))
        replay = Replay(hosts, (), pending_pod_infos(hosts.fleet).pod_infos, rules)
        winners = [hosts.fleet.names[node] for node in replay.core.winners(0)]

        api.patch("Pod", name, {"spec": {"schedulingGates": None}})
        actual = sandbox.wait_until(lambda n=name: api.get("Pod", n)["spec"].get("nodeName"), name)
        assert actual in winners, pod["spec"]
        bound.append(pod | {"spec": pod["spec"] | {"nodeName": actual}})
        named += len(winners)
    assert named < 2 * PODS
