from dataclasses import replace
from datetime import timedelta

import pytest

from fleetpack.model.history import History, SetAside
from fleetpack.model.names import DRAINING_TAINT
from fleetpack.rules.inspection import inspect_drain
from tests.support.objects import NOW, TERMINATING, UNREADY, node, pod, snapshot
from tests.support.scenes import (
    ALL_NODES,
    budget,
    every_strategy,
    kept,
    mounts,
    moves,
    pair,
    plan,
    reservation,
    rules,
    scratch,
    static,
    tainted,
    volume,
)

SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
KARPENTER = "karpenter.sh/do-not-disrupt"
OURS = "fleetpack.dev/do-not-disrupt"
SCRATCH = scratch("scratch")
UNREADY_JOB = {"status": UNREADY, "owner": "Job", "annotations": {SAFE: "true"}}
STARTED = {"startTime": "2026-06-01T11:00:00Z"}
ALL_BUT_OURS = [
    {"key": key, "operator": "Exists"}
    for key in ("karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler")
]


def annotated(key, value="true"):
    return {"metadata": {"annotations": {key: value}}}


def pod_group(**spec):
    metadata = {"name": "group", "namespace": "team"}
    version = "scheduling.run.ai/v2alpha2"
    return {"apiVersion": version, "kind": "PodGroup", "metadata": metadata, "spec": spec}


@every_strategy
@pytest.mark.parametrize(
    ("scene", "reason", "named"),
    [
        (pair(annotations={OURS: "true"}), "OptedOut", OURS),
        (pair(annotations={OURS: "yes"}), "OptedOut", "team/mover"),
        (pair(labels={OURS: "true"}), "OptedOut", OURS),
        (pair(annotations={KARPENTER: "true"}), "OptedOut", KARPENTER),
        (pair(annotations={KARPENTER: "2h"}, status=STARTED), "OptedOut", "T13:00:00Z"),
        (pair(annotations={KARPENTER: "2h"}), "OptedOut", KARPENTER),
        (pair(annotations={SAFE: "false"}), "OptedOut", SAFE),
        (pair(annotations={SAFE: "on-completion"}), "OptedOut", SAFE),
        (pair(source=annotated(OURS)), "OptedOut", "the node"),
        (pair(source=annotated(KARPENTER)), "OptedOut", KARPENTER),
        (
            pair(source=annotated("cluster-autoscaler.kubernetes.io/scale-down-disabled")),
            "OptedOut",
            "scale-down-disabled",
        ),
        ([*pair(), budget("strict", 0)], "DisruptionBudget", "team/strict allows 0"),
        ([*pair(), budget("a", 5), budget("b", 5)], "DisruptionBudget", "team/a and team/b"),
        ([*pair(status=UNREADY), budget("ill", 0, desiredHealthy=1)], "DisruptionBudget", "ill"),
        (pair(owner=None), "OwnerlessPod", "fleetpack.dev/ownerless-pods"),
        (pair(source={"status": UNREADY}), "NotReady", "Ready"),
    ],
)
def test_a_blocker_keeps_the_node_under_every_strategy_and_is_named(strategy, scene, reason, named):
    result = plan(*scene, strategy=strategy)
    assert (result.drains, kept(result).reason) == ((), reason)
    assert result.reason != "Consolidating"
    assert named in kept(result).message


@pytest.mark.parametrize(
    ("scene", "reason"),
    [
        (pair(spec=SCRATCH), "LocalStorage"),
        (pair(spec={"volumes": [{"name": "host", "hostPath": {"path": "/"}}]}), "LocalStorage"),
        ([*pair(spec=mounts("disk")), *volume("disk", local={})], "LocalStorage"),
        (pair(spec=mounts("missing")), "UnknownVolume"),
        (pair(owner="Job"), "RunningJob"),
        (pair(owner="VirtualMachineInstance"), "VirtualMachine"),
        (
            pair(labels={"kubevirt.io": "virt-launcher"}, annotations={SAFE: "true"}),
            "VirtualMachine",
        ),
        (pair(spec={"tolerations": [{"operator": "Exists"}]}), "ToleratesDrain"),
        ([*pair(annotations={"pod-group-name": "group"}), pod_group(minMember=2)], "Gang"),
        ([*pair(annotations={"pod-group-name": "group"}), pod_group(subGroups=[{}, {}])], "Gang"),
        (
            [
                *pair(annotations={"pod-group-name": "uncaptured"}),
                pod("peer", "target", annotations={"pod-group-name": "uncaptured"}),
            ],
            "Gang",
        ),
    ],
)
def test_a_pod_that_is_unsafe_to_move_keeps_its_node_and_is_named(scene, reason):
    result = plan(*scene)
    assert (result.reason, kept(result).reason) == ("NoDrainableNode", reason)
    assert "team/mover" in kept(result).message


@pytest.mark.parametrize(
    "scene",
    [
        pair(annotations={OURS: "false", KARPENTER: "false"}),
        pair(annotations={KARPENTER: "30m"}, status=STARTED),
        pair(spec=SCRATCH, annotations={SAFE: "true"}),
        pair(spec=SCRATCH, annotations={f"{SAFE}-local-volumes": "logs, scratch"}),
        pair(spec={"volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}]}),
        pair(owner="Job", annotations={SAFE: "true"}),
        pair(spec={"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]}),
        pair(source={"spec": {"unschedulable": True}}),
        pair(annotations={"pod-group-name": "alone"}),
        [*pair(annotations={"pod-group-name": "group"}), pod_group(minMember=1)],
        [
            *pair(),
            budget("roomy", 1),
            budget("other", 0, {"app": "x"}),
            budget("far", 0, None, "x"),
        ],
        [*pair(), budget("null", 0, spec={"selector": None})],
        [*pair(status={"phase": "Pending"}), budget("a", 0), budget("b", 0)],
        [*pair(**UNREADY_JOB), budget("met", 0, currentHealthy=1, desiredHealthy=1)],
        [
            *pair(**UNREADY_JOB),
            budget("lax", 0, spec={"unhealthyPodEvictionPolicy": "AlwaysAllow"}),
        ],
        [
            *pair(),
            pod("agent", "source", owner="DaemonSet", annotations={OURS: "true"}, spec=SCRATCH),
        ],
        [*pair(), static("mirror", "source")],
        [
            *pair(),
            pod("going", "source", owner=None, metadata=TERMINATING),
        ],
    ],
)
def test_what_only_resembles_a_blocker_lets_the_pod_move(scene):
    assert moves(plan(*scene)) == {"mover": "target"}


@every_strategy
def test_reservation_pods_are_never_evicted_never_block_and_count_once(strategy):
    scene = [node("source"), node("target"), reservation("source"), reservation("target")]
    scene += [pod("mover", "source", 0.2, card=0), pod("resident", "target", 0.8, card=0)]
    result = plan(*scene, strategy=strategy, evict_ownerless=True)
    assert moves(result) == {"mover": "target"}
    assert result.gpus_used_milli == 1000


def test_reservation_pods_are_known_in_a_namespace_of_any_name():
    renamed = reservation("source")
    renamed["metadata"] |= {"namespace": "gpus", "labels": {"runai-gpu-group": "source-card-0"}}
    assert moves(plan(*pair(card=0), renamed, evict_ownerless=True)) == {"mover": "target"}


@every_strategy
def test_fleetpack_never_drains_its_own_node(strategy):
    result = plan(*pair(), strategy=strategy, state={"own_node": "source"})
    assert kept(result).reason == "OwnNode"


def test_a_static_pod_that_holds_a_gpu_blocks():
    result = plan(*pair(source={"gpus": 4}), static("mirror", "source", gpus=1))
    assert kept(result).reason == "StaticPod"


@every_strategy
@pytest.mark.parametrize(
    "leaving",
    [
        tainted(DRAINING_TAINT),
        tainted("karpenter.sh/disrupted"),
        tainted("ToBeDeletedByClusterAutoscaler"),
        {"metadata": TERMINATING},
    ],
)
def test_a_leaving_node_is_neither_source_nor_destination(strategy, leaving):
    assert kept(plan(*pair(source=leaving), strategy=strategy)).reason == "Leaving"
    # The target's own pod is too big for the source, so it holds no room there.
    scene = pair(source={"cpu": "50m"}, target=leaving, spec={"tolerations": ALL_BUT_OURS})
    assert kept(plan(*scene, strategy=strategy)).reason == "NoRoom"


@every_strategy
def test_a_budget_paces_the_drains_and_does_not_cap_the_plan(strategy):
    scene = [node("sink", 4), *(pod(f"r{card}", "sink", 0.8, card=card) for card in range(4))]
    for name in ("n1", "n2", "n3"):
        scene += [node(name), pod(f"web-{name}", name, 0.1, workload="web")]
        scene[-1]["spec"]["nodeSelector"] = {"kubernetes.io/hostname": "sink"}
    result = plan(*scene, budget("web", 2, {"app": "web"}), strategy=strategy, max_nodes=ALL_NODES)
    assert sorted(drain.node for drain in (*result.drains, *result.later)) == ["n1", "n2", "n3"]


@every_strategy
def test_a_recently_moved_workload_stays_until_its_deadline(strategy):
    state = {"history": History(moved={"team/ReplicaSet/mover": NOW - timedelta(minutes=4)})}
    waiting = kept(plan(*pair(), strategy=strategy, state=state))
    assert (waiting.reason, waiting.message[-20:]) == ("Cooldown", "2026-06-01T12:06:00Z")
    assert plan(*pair(), strategy=strategy, state=state, cooldown=timedelta(minutes=4)).drains


def test_a_node_set_aside_stays_until_its_deadline():
    def result(until):
        aside = {"source": SetAside(until, "NoLanding", "the pod would open n9")}
        return plan(*pair(), state={"history": History(set_aside=aside)})

    waiting = kept(result(NOW + timedelta(seconds=1)))
    assert waiting.reason == "SetAside"
    assert "would open n9" in waiting.message
    assert result(NOW).drains


def test_further_blockers_are_counted():
    message = kept(plan(*pair(owner="Job", annotations={OURS: "true"}), budget("b", 0))).message
    assert message.endswith("(2 more blockers: RunningJob, DisruptionBudget)")


def test_a_drain_under_way_is_inspected_without_regard_to_our_taint():
    scene = [*pair(source=tainted(DRAINING_TAINT)), static("mirror", "source")]
    found = inspect_drain(snapshot(*scene), "source", rules())
    assert ([evicted.key for evicted in found.pods], found.blockers) == (["team/mover"], [])
    found = inspect_drain(snapshot(*scene), "source", replace(rules(), strategy="gpu-only"))
    assert [evicted.key for evicted in found.pods] == ["team/mirror", "team/mover"]

    late = snapshot(*scene, pod("late", "source", annotations={OURS: "true"}))
    assert [b.reason for b in inspect_drain(late, "source", rules()).blockers] == ["OptedOut"]
    theirs = snapshot(*pair(source=tainted("karpenter.sh/disrupted")))
    assert [b.reason for b in inspect_drain(theirs, "source", rules()).blockers] == ["Leaving"]
