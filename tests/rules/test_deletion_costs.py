"""Which pods a scale-down should take, and whose annotations we leave alone."""

import random

import pytest

from fleetpack.model.names import DELETION_COST
from fleetpack.rules.deletion_costs import MOST_RANKED, MOST_WRITES, cost_changes
from tests.support.objects import node, pod
from tests.support.scenes import ZONE, default_rules, whole


def nodes(**used):
    """8-GPU nodes, each with so many GPUs in use beside the replicas that a test adds."""
    for name, gpus in used.items():
        yield node(name, 8, labels={ZONE: name[0]})
        if gpus:
            yield pod(f"other-{name}", name, gpus=gpus)


def replicas(*homes, name="web", **more):
    return [pod(f"{name}-{i}", home, gpus=1, workload=name, **more) for i, home in enumerate(homes)]


def changes(*documents, policies=None, in_force=("pool-a",)):
    found = cost_changes(whole(*documents), policies or [default_rules()], in_force)
    return {change.pod.metadata.name: change.cost for change in found}


def annotate(pods, costs):
    for each in pods:
        if (name := each["metadata"]["name"]) in costs:
            each["metadata"]["annotations"].pop(DELETION_COST, None)
            if costs[name]:
                each["metadata"]["annotations"][DELETION_COST] = costs[name]
    return pods


def homes_in_order_of_removal(scene, pods):
    annotate(pods, changes(*scene, *pods))
    pods = sorted(pods, key=lambda each: int(each["metadata"]["annotations"].get(DELETION_COST, 0)))
    return [each["spec"]["nodeName"] for each in pods]


def test_the_pods_on_the_emptiest_nodes_go_first():
    scene = list(nodes(a1=6, a2=0, a3=3))

    assert homes_in_order_of_removal(scene, replicas("a1", "a2", "a3")) == ["a2", "a3", "a1"]


def test_a_node_that_cannot_be_drained_yet_is_emptied_too():
    scene = [*nodes(a1=6, a2=0, a3=3), pod("training", "a2", gpus=1, owner="Job")]

    assert homes_in_order_of_removal(scene, replicas("a1", "a2", "a3"))[0] == "a2"


def test_the_last_two_replicas_stay_on_two_nodes_and_in_two_zones():
    scene = list(nodes(a1=5, a2=4, b1=0))

    assert homes_in_order_of_removal(scene, replicas("a1", "a1", "a2")) == ["a1", "a2", "a1"]
    assert homes_in_order_of_removal(scene, replicas("a1", "a2", "b1")) == ["a2", "b1", "a1"]


def test_a_workload_that_asks_to_be_spread_stays_as_even_as_it_can():
    spread = {"topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": ZONE}]}
    pods = replicas("a1", "a1", "a2", "b1", "b1", "b1", spec=spread)

    order = homes_in_order_of_removal(list(nodes(a1=6, a2=4, b1=0)), pods)

    assert order == ["b1", "a2", "b1", "a1", "b1", "a1"]


@pytest.mark.parametrize("seed", range(20))
def test_nothing_is_written_twice_and_a_scale_down_alone_calls_for_no_write(seed):
    dice = random.Random(seed)
    scene = list(nodes(a1=0, a2=0, b1=0, b2=0))
    pods = replicas(*dice.choices(["a1", "a2", "b1", "b2"], k=7))
    annotate(pods, changes(*scene, *pods))

    assert changes(*scene, *pods) == {}

    pods.sort(key=lambda each: int(each["metadata"]["annotations"].get(DELETION_COST, 0)))
    assert changes(*scene, *pods[1:]) == {}


@pytest.mark.parametrize("theirs", ["100", "-5", "0", "-2147483647", "nonsense"])
def test_a_cost_of_somebody_else_is_kept_and_ours_beside_it_are_removed(theirs):
    pods = annotate(replicas("a1", "a2", "a3"), {"web-0": theirs, "web-1": "-002"})

    assert changes(*nodes(a1=6, a2=0, a3=3), *pods) == {"web-1": None}


@pytest.mark.parametrize(
    "settings",
    [
        {"in_force": ()},
        {"policies": [default_rules(pool="b")]},
        {"policies": [default_rules(steer=False)]},
        {"policies": [default_rules(strategy="gpu-only")]},
        {"policies": [default_rules(exclude_namespaces=("team",))]},
        {"policies": [default_rules(), default_rules(policy="second", steer=False)]},
    ],
)
def test_where_no_policy_steers_ours_are_removed(settings):
    pods = annotate(replicas("a1", "a2", "a3"), {"web-0": "-001"})

    assert changes(*nodes(a1=6, a2=0, a3=3), *pods, **settings) == {"web-0": None}


@pytest.mark.parametrize(
    "more", [{"owner": "StatefulSet"}, {"annotations": {"fleetpack.dev/do-not-disrupt": "true"}}]
)
def test_other_owners_and_pods_that_opt_out_get_no_cost(more):
    assert changes(*nodes(a1=6, a2=0), *replicas("a1", "a2", **more)) == {}


def test_a_pass_writes_a_bounded_number_and_each_replica_set_whole():
    scene = [node(f"n{number}", 8) for number in range(60)]
    homes = [each["metadata"]["name"] for each in scene]
    pods = [each for name in "abcdefg" for each in replicas(*homes, name=name)]

    written = changes(*scene, *pods)

    assert len(written) == MOST_WRITES
    assert len({name[0] for name in written}) == MOST_WRITES // MOST_RANKED
