"""ResourceQuotas, KAI's queues and shards, and the limit on attached volumes."""

import pytest

from fleetpack.fleet.queues import Queues
from fleetpack.model import resources
from tests.support.objects import POOL_LABEL, node, pod
from tests.support.owners import deployment, member, queue, queued, quota, replica, stage, thing
from tests.support.scenes import drained, kept, mounts, moves, plan, volume, whole

LIMITED = {"containers": [{"name": "main", "resources": {"limits": {"cpu": "2"}}}]}
UNSIZED_INIT = {"initContainers": [{"name": "fetch"}]}
POD_LEVEL = {"containers": [{"name": "main"}], "resources": {"limits": {"cpu": "1"}}}
A = replica("a", "source")
MOVER, OTHER = queued("a", "source", 0.25), queued("b", "far", 0.75)
PREEMPTIBLE = {"kai.scheduler/preemptibility": "preemptible"}
ONE = {"nvidia.com/gpu": "1"}


def by_priority(name):
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": [name]}
    return quota({"pods": "1"}, {"pods": "1"}, scopeSelector={"matchExpressions": [scope]})


@pytest.mark.parametrize(
    "scene",
    [
        [A, quota({"pods": "3"}, {"pods": "3"})],
        [A, quota({"requests.cpu": "1"}, {"requests.cpu": "950m"})],
        [A, quota({"memory": "1Gi"}, {"memory": "1000Mi"}, scopes=["NotBestEffort"])],
        [replica("a", "source", spec=LIMITED), quota({"limits.cpu": "3"}, {"limits.cpu": "2"})],
        [replica("a", "source", spec={"priorityClassName": "high"}), by_priority("high")],
        [member(0, "source"), quota({"pods": "2"}, {"pods": "3"})],
        [
            replica("a", "source", spec=POD_LEVEL),
            quota({"pods": "0"}, {}, scopes=["NotBestEffort"]),
        ],
    ],
)
def test_a_full_resource_quota_keeps_the_node(scene):
    stays = kept(plan(*stage(*scene)))
    assert (stays.reason, "team/cap" in stays.message) == ("ResourceQuota", True)


@pytest.mark.parametrize(
    "scene",
    [
        [A, quota({"pods": "4", "cpu": "1"}, {"pods": "3", "cpu": "900m"})],
        [
            A,
            quota(
                {"requests.nvidia.com/gpu": "1", "secrets": "0"}, {"requests.nvidia.com/gpu": "2"}
            ),
        ],
        [A, quota({"pods": "0"}, {}, scopes=["Terminating"])],
        [A, quota({"pods": "0"}, {}, scopes=["BestEffort"])],
        [A, quota({"memory": "7Ei"}, {})],
        [A, by_priority("high")],
        [A, quota({"limits.ephemeral-storage": "1Gi"}, {})],
        [replica("a", "source", spec=POD_LEVEL), quota({"limits.memory": "1Gi"}, {})],
        [member(0, "source"), quota({"pods": "3"}, {"pods": "3"})],  # it waits for the old pod
    ],
)
def test_a_quota_with_room_or_for_other_pods_lets_the_pod_move(scene):
    assert drained(plan(*stage(*scene))) == ["source"]


@pytest.mark.parametrize(
    ("spec", "key"), [({}, "limits.cpu"), (UNSIZED_INIT, "requests.memory"), (UNSIZED_INIT, "cpu")]
)
def test_a_pod_stays_if_it_lacks_a_figure_that_a_newer_quota_demands(spec, key):
    stays = kept(plan(*stage(replica("a", "source", spec=spec), quota({key: "1G"}, {key: "0"}))))
    assert (stays.reason, f"every container to set {key}" in stays.message) == (
        "ResourceQuota",
        True,
    )


def told(message, to="team"):
    verdict = {"type": "PodScheduled", "status": "False", "message": message}
    return queued("c", "", 0.25, to, status={"conditions": [verdict]})


def group(**spec):
    return thing(resources.POD_GROUPS.api_version, "PodGroup", "g", spec=spec)


OVER_QUOTA = "Non-preemptible workload is over quota. Workload requested 0.25 GPUs"
GROUPED = queued("a", "source", 0.25, annotations={"pod-group-name": "g"})
WAITING = queued("c", "", 0.25)


def gang(size):
    members = [queued(f"g{n}", "", 0.25, annotations={"pod-group-name": "g"}) for n in range(size)]
    return [*members, group(queue="team", minMember=size)]


def relabelled(key, value):
    """No rollout follows, and the running pod's group stays as it was."""
    old = group(queue="team")
    old["metadata"]["labels"] = {"kai.scheduler/node-pool": "x"}
    return [GROUPED, old, deployment(name="a", template=QUARTER, metadata={"labels": {key: value}})]


QUARTER = {"metadata": {"annotations": {"gpu-fraction": "0.25"}}}
REQUEUED = relabelled("kai.scheduler/queue", "new")


@pytest.mark.parametrize(
    ("scene", "named"),
    [
        ([MOVER, OTHER, WAITING, queue(gpus=1, firm=ONE)], "waiting pod team/c"),
        ([MOVER, OTHER, WAITING, queue(gpus=1)], "waiting pod team/c"),  # no status
        ([MOVER, OTHER, queue(gpus=0.5, firm=ONE)], "1 in use of its quota of 0.5 GPUs"),
        ([MOVER, told(OVER_QUOTA)], "waiting pod team/c"),  # no Queues
        ([MOVER, queue(gpus=0)], "quota of 0 GPUs"),
        ([MOVER, queue(parent="all"), queue("all", 0.5, firm=ONE)], "queue all"),
        ([MOVER, queue(cpu={"quota": 500, "limit": -1}, firm={"cpu": "1"})], "500 millicores"),
        ([MOVER, queue(memory={"quota": -1, "limit": 200}, firm={"memory": "1G"})], "200 MB"),
        (
            [queued("a", "source", 0.25, labels=PREEMPTIBLE), queue(limit=0.5, allocated=ONE)],
            "limit",
        ),
        ([MOVER, queue("other")], "team does not exist"),
        ([GROUPED, group(queue="small"), queue(), queue("small", 0)], "queue small"),
        ([MOVER, queue(parent="gone")], "gone does not exist"),
        ([MOVER, queue(), queue("child", parent="team")], "team has queues below it"),
        ([*REQUEUED, queue()], "new does not exist"),
        ([*REQUEUED, queue(), queue("new", 1, firm=ONE)], "new has 1 in use"),
        ([MOVER, OTHER, *gang(2), queue(gpus=1.25, firm=ONE)], "waiting pod team/g0"),
        ([MOVER, OTHER, WAITING, queued("d", "", 0.25), queue(gpus=1.25, firm=ONE)], "team/d"),
    ],
)
def test_a_queue_that_might_not_admit_the_replacement_keeps_the_node(scene, named):
    stays = kept(plan(*stage(*scene)))
    assert (stays.reason, named in stays.message) == ("QueueQuota", True)


@pytest.mark.parametrize(
    "scene",
    [
        [MOVER],
        [MOVER, told(OVER_QUOTA, "other")],
        [MOVER, OTHER, queue(gpus=1, firm=ONE)],
        [MOVER, OTHER, queued("c", "", 0.5), queue(gpus=1, firm=ONE)],  # too large to take it
        [
            MOVER,
            OTHER,
            queued("c", "", 0.25, "other"),
            queue(gpus=1, firm=ONE),
            queue("other", 0),
        ],
        [queued("a", "source", 0.25, labels=PREEMPTIBLE), queue(gpus=0, firm=ONE)],
        [GROUPED, group(queue="team", priorityClassName="train"), queue(gpus=0)],
        [MOVER, queue(parent="team")],
        [*REQUEUED, queue(gpus=0), queue("new", 1.25, firm=ONE)],
        [MOVER, OTHER, *gang(2), queue(gpus=1, firm=ONE)],  # too large to take it
        [
            MOVER,
            queued("c", "", 0.25, "other"),  # its own queue holds it back, whatever we free
            queue("all", 1, firm=ONE),
            queue(parent="all"),
            queue("other", 0, parent="all"),
        ],
        [A, queue("default-queue", 0)],
    ],
)
def test_a_queue_with_room_for_the_replacement_lets_the_pod_move(scene):
    assert drained(plan(*stage(*scene))) == ["source"]


def test_a_pod_that_only_quota_keeps_pending_is_known_by_its_queue_or_by_kais_message():
    def held_back(*documents):
        taken = whole(*documents)
        return Queues(taken).keeps_pending(taken.pods[0])

    assert held_back(WAITING, queue(gpus=1, firm=ONE))
    assert not held_back(WAITING, queue(gpus=1.25, firm=ONE))
    assert held_back(*gang(2), queue(gpus=1.25, firm=ONE))
    assert not held_back(*gang(2), queue(gpus=1.5, firm=ONE))
    assert held_back(WAITING, queue(parent="gone"))
    assert held_back(told(OVER_QUOTA))
    assert not held_back(told("no nodes with enough resources were found"))


def test_room_is_held_for_a_pod_that_waits_for_room_but_not_for_one_that_waits_for_quota():
    def result(gpus):
        waiting = queued("c", "", 0.25, "other", spec={"nodeSelector": {POOL_LABEL: "a"}})
        return plan(*stage(MOVER, waiting, queue(), queue("other", gpus)))

    assert drained(result(0)) == ["source"]
    (blocker,) = kept(result(1)).blockers
    assert (blocker.reason, blocker.pod) == ("NoRoom", "team/a")
    assert blocker.message.endswith("is held for the waiting pod team/c")


@pytest.mark.parametrize(
    ("pods", "nodes", "goes"),
    [
        (None, "x", False),
        ("x", "x", True),
        ("x", "y", False),
        ("x", None, False),
        (None, None, True),
    ],
)
def test_kai_sees_only_the_nodes_of_the_pods_shard(pods, nodes, goes):
    def shard(name):
        return {"kai.scheduler/node-pool": name} if name else {}

    scene = [node("source", labels=shard(pods)), node("target", labels=shard(nodes))]
    scene.append(pod("resident", "target", 0.75))
    result = plan(*scene, queued("a", "source", 0.1, labels=shard(pods)))
    assert bool(result.drains) == goes
    assert goes or "another of KAI's node pools" in kept(result).message
    assert plan(*scene, A).drains  # kube-scheduler knows no shards


@pytest.mark.parametrize(
    ("driver", "count", "goes"),
    [("ebs", 2, False), ("ebs", 3, True), ("ebs", None, True), ("efs", 0, True)],
)
def test_a_node_takes_no_more_volumes_than_it_can_attach(driver, count, goes):
    drivers = [{"name": driver, "allocatable": {"count": count}}]
    scene = [thing("storage.k8s.io/v1", "CSINode", "target", "", spec={"drivers": drivers})]
    for name in ("shared", "one", "two"):
        scene += volume(name, csi={"driver": "ebs"})
    scene += [pod(f"reader-{n}", "target", spec=mounts("shared")) for n in (1, 2)]
    scene += [pod(name, "source", 0.1, spec=mounts(name)) for name in ("one", "two")]
    result = plan(*stage(*scene))
    assert bool(result.drains) == goes
    assert goes or "limit of attached ebs volumes" in kept(result).message


@pytest.mark.parametrize(("shard", "goes"), [("x", True), ("y", False)])
def test_a_replacement_goes_to_the_shard_that_its_deployment_names_now(shard, goes):
    label = "kai.scheduler/node-pool"
    scene = [node(name, labels={label: "x"}) for name in ("source", "target")]
    result = plan(*scene, pod("resident", "target", 0.75), *relabelled(label, shard))
    assert bool(result.drains) == goes


@pytest.mark.parametrize(
    ("taken", "steer", "goes"), [(0.75, False, False), (0.75, True, True), (0.95, False, True)]
)
def test_kai_may_choose_a_node_that_can_attach_no_more(taken, steer, goes):
    drivers = [{"name": "ebs", "allocatable": {"count": 0}}]
    result = plan(
        *(node(name) for name in ("source", "full", "roomy")),
        thing("storage.k8s.io/v1", "CSINode", "full", "", spec={"drivers": drivers}),
        pod("one", "full", taken, owner=None),
        pod("two", "roomy", 0.7, owner=None),
        *volume("disk", csi={"driver": "ebs"}),
        queued("a", "source", 0.1, spec=mounts("disk")),
        steer=steer,
    )
    assert moves(result) == ({"a": "roomy"} if goes else {})
    assert goes or "full, which can attach no more" in kept(result).message
