"""Each scheduler's settings are read from the cluster, and its filters follow Kubernetes'."""

import pytest

from tests.gpus.scenes import plan, protected
from tests.support.objects import merged, node, pod
from tests.support.scenes import drained, kept, pair

GIB = 2**30
KAI = {"schedulerName": "kai-scheduler"}


def lands(*more, mover=None, fuller=None, roomier=None, **options):
    """Where a pod with one GPU goes, given two nodes that are in use."""
    nodes = [node("fuller", 4, **fuller or {}), node("roomier", 4, **roomier or {})]
    users = [pod("a", "fuller", gpus=3, cpu="16", memory="64Gi"), pod("b", "roomier", gpus=1)]
    scene = [node("source", 4), *map(protected, nodes), *users]
    mover = pod("mover", "source", gpus=1, spec=mover or {})
    (drain,) = plan(*scene, mover, *more, whole_gpu_nodes=True, **options).drains
    return drain.moves[0].predicted


def cluster_wide(api_version, kind, name, **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def shard(partition="", **spec):
    name = partition or "default"
    return cluster_wide(
        "kai.scheduler/v1", "SchedulingShard", name, partitionLabelValue=partition, **spec
    )


def openshift(profile):
    return cluster_wide("config.openshift.io/v1", "Scheduler", "cluster", profile=profile)


@pytest.mark.parametrize(
    ("found", "option", "expected"),
    [
        (shard(), None, "fuller"),
        (shard(placementStrategy={"gpu": "spread"}), None, "roomier"),
        (shard(placementStrategy={"cpu": "spread"}), None, "fuller"),
        (shard(plugins={"nodeplacement": {"arguments": {"gpu": "spread"}}}), None, "roomier"),
        (shard("other", placementStrategy={"gpu": "spread"}), None, "fuller"),
        (shard(placementStrategy={"gpu": "spread"}), "binpack", "fuller"),
    ],
)
def test_kai_places_as_the_pods_shard_says_unless_overridden(found, option, expected):
    assert lands(found, mover=KAI, kai_placement=option) == expected


def test_gkes_scheduler_for_utilization_packs():
    packing = {"schedulerName": "gke.io/optimize-utilization-scheduler"}
    assert (lands(), lands(mover=packing)) == ("roomier", "fuller")
    assert lands(mover=packing, kube_scheduler_scoring="least-allocated") == "roomier"


def test_openshifts_profile_is_that_of_the_default_scheduler_only():
    assert lands(openshift("LowNodeUtilization")) == "roomier"
    assert lands(openshift("HighNodeUtilization")) == "fuller"
    assert lands(openshift("HighNodeUtilization"), mover={"schedulerName": "second"}) == "roomier"


def cached(name, size):
    return {"status": {"images": [{"names": [name], "sizeBytes": size}]}}


def test_kube_scheduler_prefers_a_node_that_has_a_large_image():
    image = pod("p", "n")["spec"]["containers"][0]["image"]
    assert lands(fuller=cached(image, 10 * GIB)) == "fuller"
    assert lands(fuller=cached(image, GIB // 20)) == "roomier"
    assert lands(fuller=cached("another:1", 10 * GIB)) == "roomier"
    model = {"volumes": [{"name": "model", "image": {"reference": "host:5000/model"}}]}
    assert lands(fuller=cached("host:5000/model:latest", 10 * GIB), mover=model) == "fuller"


@pytest.mark.parametrize(
    ("operator", "value", "moves"),
    [("Gt", "900", True), ("Gt", "950", False), ("Lt", "951", True), ("Lt", "0950", False)],
)
def test_a_toleration_may_compare_numbers(operator, value, moves):
    tainted = {"spec": {"taints": [{"key": "sla", "value": "950", "effect": "NoSchedule"}]}}
    tolerations = [{"key": "sla", "operator": operator, "value": value}]
    assert bool(plan(*pair(target=tainted, spec={"tolerations": tolerations})).drains) == moves


def test_a_pod_goes_only_to_a_node_that_declares_the_features_it_needs():
    def declaring(*features):
        return {"status": {"declaredFeatures": list(features)}}

    def result(source, target):
        *nodes, mover, resident = pair(source=source, target=target)
        rules = [{"action": "RestartAllContainers"}]
        mover["spec"]["containers"][0] = merged(
            mover["spec"]["containers"][0], {"restartPolicyRules": rules}
        )
        return plan(*nodes, mover, resident)

    able = declaring("RestartAllContainersOnContainerExits")
    assert drained(result(able, able)) == drained(result({}, {})) == ["source"]
    assert kept(result(able, declaring("Another"))).reason == "NoRoom"
