"""We say that a pod fits a node exactly when the real kube-scheduler binds it there.

Each node offers a resource of its own, and a pod is aimed at a node by requesting it. A selector
would not do, since it changes which nodes count for topology spread.
"""

import os
import random
from collections import Counter

import msgspec

from fleetpack.model.pods import Pod
from fleetpack.sandbox.waiting import wait_until
from tests.support.fleet_room import FleetRoom
from tests.support.objects import merged, node, snapshot
from tests.support.random_scenes import NAMESPACES, random_node, random_pod, zonal_volumes
from tests.support.scenes import mounts

SEEDS = range(int(os.environ.get("SCHEDULER_SEEDS", "2")))
NODES, PODS = 7, 80


def test_a_pod_fits_exactly_where_kube_scheduler_binds_it(sandbox):
    verdicts = Counter()
    for seed in SEEDS:
        if seed:
            sandbox.reset()
        verdicts += compare_with_scheduler(sandbox.api, seed)
    assert verdicts[None] >= len(SEEDS) * PODS / 5
    refusals = " | ".join(filter(None, verdicts))
    for cause in (
        *("not open", "cards", "CPU", "memory", "slot", "nic", "host port", "topology spread"),
        *("its pod affinity", "its pod anti-affinity", "another pod's anti-affinity"),
    ):
        assert cause in refusals, f"no pod was refused for {cause}"


def compare_with_scheduler(api, seed):
    rng = random.Random(seed)
    start = set_scene(api, rng, seed)
    inputs, trials, verdicts = list(start), [], Counter()
    for index in range(PODS):
        document = random_pod(rng, f"p{index}")
        target = telling_node(rng, inputs, document, verdicts)
        asked = api.create(aimed(document, target, seed))
        bound = is_bound(api, asked)
        verdicts[agree(FleetRoom(snapshot(*inputs, asked)), asked, target, bound)] += 1
        trials.append((asked, target, bound))
        if bound:
            inputs.append(merged(asked, {"spec": {"nodeName": target}}))

    # Placing the pods one by one must give the same answers as reading them from a snapshot.
    room = FleetRoom(snapshot(*start, *(asked for asked, _, _ in trials)))
    for asked, target, bound in trials:
        agree(room, asked, target, bound)
        if bound:
            room.place(msgspec.convert(asked, Pod), target)
    return verdicts


def agree(room, asked, target, bound):
    pod = msgspec.convert(asked, Pod)
    why = room.misfit(pod, target)
    assert room.places(pod) == [target] * bound, (target, why, asked)
    return why


def telling_node(rng, inputs, document, verdicts):
    """Half the time one where we say it fits; otherwise one where our refusal is of a rare kind."""
    room, pod = FleetRoom(snapshot(*inputs, document)), msgspec.convert(document, Pod)
    expected = {f"n{i}": room.misfit(pod, f"n{i}") for i in rng.sample(range(NODES), NODES)}
    fitting = [name for name, why in expected.items() if why is None]
    if fitting and rng.random() < 0.5:
        return fitting[0]
    return min(expected, key=lambda name: verdicts[expected[name]])


def set_scene(api, rng, seed):
    heavy = {"handler": "heavy", "overhead": {"podFixed": {"cpu": "600m", "memory": "400Mi"}}}
    api.create({"kind": "RuntimeClass", "metadata": {"name": "heavy"}, **heavy})
    inputs = [
        api.create({"kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        for name, labels in NAMESPACES.items()
    ]
    inputs += map(api.create, zonal_volumes())
    last_claim = inputs[-1]["metadata"]
    nodes = [random_node(rng, f"n{index}") for index in range(NODES)]
    nodes.append(node("last", labels={"topology.kubernetes.io/zone": "north"}))
    for document in nodes:
        own = {aim(document["metadata"]["name"], seed): "1000"}
        inputs.append(
            api.create(merged(document, {"status": {"allocatable": own, "capacity": own}}))
        )

    for index in range(3):
        inputs.append(terminating(api, random_pod(rng, f"old{index}"), f"n{index}"))
    # Once this is bound, the scheduler has seen all that was created before it.
    spec = {"containers": [{"name": "main", "image": "x"}], **mounts(last_claim["name"])}
    metadata = {"name": "probe", "namespace": last_claim["namespace"]}
    probe = api.create(aimed({"kind": "Pod", "metadata": metadata, "spec": spec}, "last", seed))
    return [*inputs, await_pod(api, probe, lambda pod: pod["spec"].get("nodeName"))]


def terminating(api, document, on):
    document["spec"]["containers"][0]["resources"].pop("limits", None)
    document = merged(document, {"metadata": {"finalizers": ["example.com/hold"]}})
    metadata = api.create(merged(document, {"spec": {"nodeName": on}}))["metadata"]
    api.delete("Pod", metadata["name"], metadata["namespace"])
    return api.get("Pod", metadata["name"], metadata["namespace"])


def aim(name, seed):
    return f"example.com/{name}-of-{seed}"


def aimed(document, target, seed):
    resources = document["spec"]["containers"][0].setdefault("resources", {})
    resources.setdefault("limits", {})[aim(target, seed)] = "1"
    return document


def is_bound(api, created):
    def refused(pod):
        return any(c.get("reason") == "Unschedulable" for c in pod["status"].get("conditions", ()))

    pod = await_pod(api, created, lambda pod: pod["spec"].get("nodeName") or refused(pod))
    if not pod["spec"].get("nodeName"):
        # Left alone, it might be bound once a later pod satisfies its affinity.
        api.delete("Pod", pod["metadata"]["name"], pod["metadata"]["namespace"], grace=0)
    return bool(pod["spec"].get("nodeName"))


def await_pod(api, created, done):
    name, namespace = created["metadata"]["name"], created["metadata"]["namespace"]
    return wait_until(
        lambda: done(pod := api.get("Pod", name, namespace)) and pod, f"a verdict on {name}"
    )
