"""No drain while the pool grows, and none that would use up its headroom."""

from datetime import timedelta

import pytest

from fleetpack.model.rules import Limit
from fleetpack.model.selectors import LabelSelector
from fleetpack.support.times import timestamp
from tests.support.objects import NOW, node, pod
from tests.support.scenes import ALL_NODES, drained, kept, pair, plan


def ago(minutes):
    return timestamp(NOW - timedelta(minutes=minutes))


def condition(kind, status, minutes, **more):
    found = {"type": kind, "status": status, "lastTransitionTime": ago(minutes), **more}
    return {"conditions": [found]}


def unschedulable(minutes=1, **shape):
    status = condition("PodScheduled", "False", minutes, reason="Unschedulable")
    return pod("waiting", status=status, **{"gpus": 1} | shape)


def booting(minutes=1, pool="a", **fields):
    fields = {"status": condition("Ready", "False", minutes)} | fields
    return node("new", pool=pool, metadata={"creationTimestamp": ago(minutes)}, **fields)


@pytest.mark.parametrize(
    "sign",
    [
        unschedulable(),
        booting(),
        booting(labels={"karpenter.sh/registered": "true"}, status={}),
    ],
    ids=["a pod waits", "a node boots", "a node awaits its GPUs"],
)
def test_consolidation_waits_while_the_pool_grows(sign):
    planned = plan(*pair(), sign)

    assert (planned.reason, drained(planned)) == ("PoolGrowing", [])
    assert [drain.node for drain in planned.later] == ["source"]


@pytest.mark.parametrize(
    "other",
    [
        unschedulable(minutes=31),
        unschedulable(gpus=16),
        unschedulable(gpus=0, cpu="99"),
        unschedulable(spec={"nodeSelector": {"pool": "other"}}),
        booting(minutes=31),
        booting(pool="b"),
    ],
    ids=["long ago", "too large", "no GPU", "other pool", "never booted", "other pool's node"],
)
def test_what_will_not_grow_this_pool_holds_no_drain(other):
    assert drained(plan(*pair(), other)) == ["source"]


def test_an_evacuation_goes_on_while_the_pool_grows():
    evacuate = LabelSelector({"kubernetes.io/hostname": "source"})

    assert drained(plan(*pair(), booting(), evacuate=evacuate)) == ["source"]


def test_a_node_stays_until_it_has_been_ready_for_the_cooldown():
    def ready_for(minutes, **options):
        return plan(*pair(source={"status": condition("Ready", "True", minutes)}), **options)

    assert kept(ready_for(9)).reason == "Cooldown"
    assert drained(ready_for(10)) == drained(ready_for(0, cooldown=timedelta(0))) == ["source"]


@pytest.mark.parametrize(
    ("headroom", "freed"),
    [(Limit(0), 3), (Limit(4), 2), (Limit(5), 1), (Limit(50, percent=True), 2), (Limit(9), 0)],
)
def test_headroom_stays_free_on_the_nodes_in_use(headroom, freed):
    """Four nodes of 4 GPUs use one each, so each drain takes 4 of the 12 that are free."""
    scene = [item for n in "abcd" for item in (node(n, 4), pod(f"on-{n}", n, gpus=1))]

    options = {"whole_gpu_nodes": True, "steer": True, "max_nodes": ALL_NODES}

    planned = plan(*scene, node("empty", 4), headroom=headroom, **options)

    assert len(planned.drains + planned.later) == freed
    assert sum(entry.reason == "Headroom" for entry in planned.kept) == 3 - freed
