"""A pod moves only if its owner would make an equal replacement at once."""

import pytest

from fleetpack.planning.moves.planner import consolidate
from fleetpack.rules.inspection import inspect_drain
from fleetpack.workloads.kinds import workload_named
from tests.support.objects import TERMINATING, UNREADY, node, pod, snapshot
from tests.support.owners import (
    deployment,
    member,
    owner,
    replica,
    rollout,
    stage,
    stateful_set,
    thing,
)
from tests.support.scenes import (
    HOST,
    REQUIRED,
    SAFE_TO_EVICT,
    away_from,
    drained,
    every_strategy,
    kept,
    mounts,
    moves,
    nodes_with,
    plan,
    rules,
    whole,
)

WEB, DB = "team/Deployment/web", "team/StatefulSet/db"
A, B = replica("a", "source"), replica("b", "far")
BARE = pod("a", "source", 0.1, workload="web")


def container(image="example/app:1", **requests):
    main = {"name": "main", "image": image, "resources": {"requests": requests}}
    return {"spec": {"containers": [main]}}


def as_a_whole(cpu):
    return {"resources": {"requests": {"cpu": str(cpu)}}}


def replica_set(name="web", replicas=1, **fields):
    return owner("ReplicaSet", name, replicas, **fields)


def in_role(name, on, role, **options):
    return pod(name, on, 0.1, owner="Cluster", workload="db", labels={"role": role}, **options)


def blockers(*documents, **state):
    found = inspect_drain(whole(*stage(*documents)), "source", rules(), **state)
    return [(blocker.reason, blocker.pod, blocker.passing) for blocker in found.blockers]


@every_strategy
@pytest.mark.parametrize(
    ("scene", "counts"),
    [
        ([A, replica("b", "far", status=UNREADY)], "1 of 2"),
        ([A, B, replica("c", "far"), replica("d", "far", status=UNREADY), deployment(4)], "3 of 4"),
        ([A, B, replica("c", "")], "2 of 3"),
        ([A, B, deployment(3)], "2 of 3"),  # only the owner knows of the third
        ([replica("a", "source", status=UNREADY), deployment()], "0 of 1"),
        ([member(0, "far", status=UNREADY), member(1, "far"), member(2, "source")], "2 of 3"),
        ([member(0, "far"), member(2, "source")], "2 of 3"),
        ([member(1, "far"), member(2, "source")], "2 of 3"),
        ([member(0, "far", metadata=TERMINATING), member(1, "source")], "1 of 2"),
    ],
)
def test_no_replica_moves_while_its_workload_is_short_of_ready_ones(strategy, scene, counts):
    stays = kept(plan(*stage(*scene), strategy=strategy))
    assert stays.reason == "WorkloadDegraded"
    assert f"{counts} replicas Ready" in stays.message


def test_our_own_moves_are_no_degradation_but_anything_more_is():
    out = [A, B, replica("c", "far", status=UNREADY)]
    waits = [("WorkloadDegraded", "team/a", True)]
    assert blockers(*out, deployment(3)) == waits
    assert blockers(*out, deployment(3), moving={WEB: 1}) == []
    assert blockers(*out, deployment(4), moving={WEB: 1}) == waits


def test_the_last_ready_replica_of_several_is_never_evicted():
    scene = [A, replica("b", "far", status=UNREADY), deployment(2)]
    assert blockers(*scene, moving={WEB: 1}) == [("WorkloadDegraded", "team/a", True)]


def test_an_ordered_stateful_set_moves_one_pod_at_a_time():
    scene = [member(0, "far", status=UNREADY), member(1, "far"), member(2, "source")]
    assert blockers(*scene, stateful_set(3), moving={DB: 1})[0][0] == "WorkloadDegraded"
    parallel = stateful_set(3, spec={"podManagementPolicy": "Parallel"})
    assert blockers(*scene, parallel, moving={DB: 1}) == []


def revisions(strategy):
    return {
        "spec": {"updateStrategy": strategy},
        "status": {"currentRevision": "old", "updateRevision": "new"},
    }


ROLLOUT = {"ownerReferences": [{"kind": "Rollout", "name": "web", "controller": True}]}
PINNED = {"spec": {"affinity": {"nodeAffinity": {REQUIRED: nodes_with(HOST, "source")}}}}
GATED = {"spec": {"schedulingGates": [{"name": "example.com/approval"}]}}


@pytest.mark.parametrize(
    ("scene", "reason", "named"),
    [
        ([A, deployment(template={"spec": {"nodeName": "source"}})], "PinnedPod", "nodeName"),
        ([A, deployment(spec={"paused": True})], "Rollout", "paused"),
        ([A, replica("b", "far", "def")], "Rollout", "in a rollout"),
        ([A, deployment(status={"replicas": 1})], "Rollout", "in a rollout"),
        (
            [A, deployment(metadata={"generation": 3}, status={"observedGeneration": 2})],
            "Rollout",
            "just been changed",
        ),
        ([A, B, deployment(1)], "Rollout", "scaled down"),
        ([A, deployment(metadata=TERMINATING)], "Rollout", "being deleted"),
        ([member(0, "source", "old"), member(1, "far", "new")], "Rollout", "in a rollout"),
        ([member(0, "source", "old"), stateful_set(**revisions({}))], "Rollout", "in a rollout"),
        (
            [BARE, replica_set(metadata=ROLLOUT), replica_set("canary", metadata=ROLLOUT)],
            "Rollout",
            "in a rollout",
        ),
        (
            [member(0, "source", "old"), stateful_set(**revisions({"type": "OnDelete"}))],
            "TemplateDiffers",
            "newer revision",
        ),
        (
            [
                member(0, "source", "new"),
                stateful_set(**revisions({"rollingUpdate": {"partition": 1}})),
            ],
            "TemplateDiffers",
            "older revision",
        ),
        (rollout(phase="Progressing"), "Rollout", "in a rollout"),
        (rollout(currentPodHash="def"), "Rollout", "in a rollout"),
        (
            [
                replica("a", "source", spec=as_a_whole(4)),
                deployment(template={"spec": as_a_whole(16)}),
            ],
            "TemplateDiffers",
            "16 cpu for the pod as a whole",
        ),
        ([A, deployment(template=container(cpu="2"))], "TemplateDiffers", "2 cpu"),
        ([A, deployment(template=GATED)], "TemplateDiffers", "scheduling gate"),
        (
            [in_role("head", "source", "head"), in_role("w", "far", "worker")],
            "MixedRoles",
            "that role",
        ),
    ],
)
def test_an_owner_that_would_not_replace_it_alike_keeps_the_node(scene, reason, named):
    stays = kept(plan(*stage(*scene)))
    assert (stays.reason, named in stays.message) == (reason, True)


@pytest.mark.parametrize(
    ("template", "named"),
    [
        ({"metadata": {"annotations": {"gpu-fraction": "0.9"}}}, "gpu-fraction 0.9"),
        ({"metadata": {"annotations": {"gpu-fraction": "NaN"}}}, "gpu-fraction NaN"),
        ({"metadata": {"annotations": {"gpu-memory": "4000"}}}, "gpu-memory 4000"),
        (container(memory="1Gi"), "1Gi memory"),
        (container(**{"nvidia.com/gpu": "1"}), "1 nvidia.com/gpu"),
        (container("example/app:2"), "example/app:2"),
        ({"spec": {"initContainers": [{"name": "fetch"}]}}, "another container, fetch"),
        ({"spec": {"nodeSelector": {HOST: "far"}}}, "nodeSelector"),
        ({"spec": {"schedulerName": "other"}}, "scheduler other"),
        ({"spec": away_from("resident")}, "affinity"),
        (PINNED, "affinity"),
        ({"spec": mounts("disk")}, "claim disk"),
    ],
)
def test_a_replica_set_whose_template_was_edited_keeps_the_node(template, named):
    stays = kept(plan(*stage(BARE, replica_set(template=template))))
    assert (stays.reason, named in stays.message) == ("TemplateDiffers", True)


INJECTED = {
    "containers": [
        {
            "name": "main",
            "image": "mirror.example/example/app:1@sha256:00",
            "resources": {"requests": {"cpu": "0.1", "memory": "256Mi"}},
        },
        {"name": "istio-proxy"},
    ],
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    "nodeSelector": {HOST: "target"},
    "schedulerName": "kai-scheduler",
}
PARTITION = {"rollingUpdate": {"partition": 1}}


@pytest.mark.parametrize(
    "scene",
    [
        [A, B, deployment(2, status={"replicas": 2, "updatedReplicas": 2})],
        [A, B, replica("old", "far", "def", metadata=TERMINATING), deployment(2)],
        [A, replica("evicted", "far", status={"phase": "Failed"}), deployment()],
        [replica("a", "source", status={"conditions": []})],
        [replica("a", "source", spec=INJECTED), deployment()],
        [A, deployment(template=container(**{"nvidia.com/gpu": "1"}))],  # turned into a share
        [
            replica("a", "source", metadata={"generation": 1}),
            deployment(template=container(cpu="2")),
        ],
        [
            replica("a", "source", annotations={"vpaUpdates": "cpu request"}),
            deployment(template=container(cpu="2")),
        ],
        [BARE, replica_set(metadata=ROLLOUT), replica_set("old", 0, metadata=ROLLOUT)],
        [
            member(0, "source", "old"),
            member(1, "far", "new"),
            stateful_set(2, **revisions(PARTITION)),
        ],
        [
            in_role("head", "source", "head", annotations=SAFE_TO_EVICT),
            in_role("w", "far", "worker"),
        ],
    ],
)
def test_an_equal_replacement_lets_the_pod_move(scene):
    assert drained(plan(*stage(*scene))) == ["source"]


@pytest.mark.parametrize(("workers", "only"), [(0, True), (1, False)])
def test_only_pods_of_the_same_role_are_fellow_replicas(workers, only):
    others = [in_role("head", "far", "head"), *[in_role("w2", "far", "worker")] * workers]
    (drain,) = plan(*stage(in_role("w", "source", "worker"), *others)).drains
    assert [move.only_replica for move in drain.moves] == [only]


BY_NAME = {"key": "metadata.name", "operator": "In", "values": ["source"]}
TIED = {
    "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchFields": [BY_NAME]}]}}}
}


@pytest.mark.parametrize(
    "agent",
    [
        {"owner": None, "annotations": {"cluster-autoscaler.kubernetes.io/daemonset-pod": "true"}},
        {"owner": "ExtendedDaemonSetReplicaSet"},
        {"owner": "GPUNode", "workload": "source"},
        {"owner": "NodeAgent", "spec": TIED},
        {"owner": "NodeAgent", "spec": {"nodeSelector": {HOST: "source"}}},
        {"owner": "NodeAgent", "spec": {"tolerations": [{"operator": "Exists"}]}},
    ],
)
def test_a_per_node_agent_stays_and_does_not_keep_its_node(agent):
    assert moves(plan(*stage(A, pod("agent", "source", **agent)))) == {"a": "target"}


@pytest.mark.parametrize(
    "workload",
    [
        {"owner": "Model", "fraction": 0.1, "spec": TIED},
        {"owner": "Database", "spec": TIED | mounts("data")},
        {"owner": "Workflow", "spec": TIED | {"restartPolicy": "Never"}},
        {"owner": "ReplicaSet", "spec": TIED},
        {"owner": "RayCluster", "spec": {"tolerations": [{"operator": "Exists"}]}},
        {"owner": "CloneSet", "spec": TIED},
    ],
)
def test_a_workload_that_is_tied_to_its_node_is_no_agent(workload):
    stays = kept(plan(*stage(A, pod("tied", "source", **workload))))
    assert "team/tied" in stays.message


def test_an_operator_with_a_pod_on_every_node_gets_the_advice_to_say_so():
    agents = [pod(f"x-{n}", n, owner="Agent", workload="x") for n in ("source", "target", "far")]
    stays = kept(plan(*stage(A, *agents)))
    assert (stays.reason, "daemonset-pod" in stays.message) == ("PinnedPod", True)
    assert drained(plan(*stage(A, *agents), node("bare"), steer=True)) == ["source"]


def test_wanted_replicas_tells_an_owner_that_is_gone_from_one_that_cannot_be_read():
    def wanted_replicas(state, key):
        return workload_named(state, key).stated_replicas

    slow = workload_named(whole(A, deployment(3, spec={"minReadySeconds": 20})), WEB)
    assert (slow.stated_replicas, slow.min_ready_seconds) == (3, 20)
    assert wanted_replicas(whole(A), WEB) == 0
    assert wanted_replicas(whole(A, deployment(metadata=TERMINATING)), WEB) == 0
    assert wanted_replicas(snapshot(A), WEB) is None
    foreign = member(0, "source")
    foreign["metadata"]["ownerReferences"][0]["apiVersion"] = "apps.kruise.io/v1beta1"
    assert wanted_replicas(whole(foreign), DB) is None


def test_on_a_dump_without_some_kinds_the_plan_goes_on_and_says_what_is_unchecked():
    namespace = thing("v1", "Namespace", "team", "")
    (result,) = consolidate([rules()], snapshot(*stage(A), namespace))
    (warning,) = result.warnings
    assert drained(result) == ["source"]
    assert "lacks deployments, replicasets, resourcequotas and limitranges" in warning
    assert "rollouts" in warning
    assert plan(*stage(A, deployment())).warnings == ()


@pytest.mark.parametrize(
    ("namespace", "waiting", "stays"),
    [
        ("team", "ImagePullBackOff", True),
        ("team", "ContainerCreating", False),
        ("other", "ImagePullBackOff", False),
    ],
)
def test_a_pod_stays_while_another_workload_cannot_pull_its_image(namespace, waiting, stays):
    container_status = {"name": "main", "state": {"waiting": {"reason": waiting}}}
    status = {"phase": "Pending", "containerStatuses": [container_status], **UNREADY}
    state = snapshot(node("source"), BARE, pod("api", "far", namespace=namespace, status=status))
    reasons = [found.reason for found in inspect_drain(state, "source", rules()).blockers]
    assert reasons == ["UnpullableImage"] * stays


@pytest.mark.parametrize(("due", "stuck"), [("11:54:00", True), ("11:59:00", False)])
def test_a_node_stays_while_a_pod_is_long_past_its_grace_period(due, stuck):
    going = pod("old", "source", metadata={"deletionTimestamp": f"2026-06-01T{due}Z"})
    blockers = inspect_drain(snapshot(node("source"), BARE, going), "source", rules()).blockers
    assert [found.reason for found in blockers] == ["StuckPod"] * stuck
