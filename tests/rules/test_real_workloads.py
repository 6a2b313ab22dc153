"""Workloads and nodes as operators and cloud providers really make them."""

import pytest

from tests.support.objects import TERMINATING, merged, node, pod
from tests.support.scenes import SAFE_TO_EVICT, beside, kept, mounts, moves, pair, plan, volume

REPLICA = "leaderworkerset.sigs.k8s.io/group-key"
A100 = {"nvidia.com/mig.capable": "true", "nvidia.com/gpu.product": "NVIDIA-A100-SXM4-80GB"}


def claim(*modes, **metadata):
    disk, bound = volume("disk")
    return [disk, merged(bound, {"metadata": metadata, "spec": {"accessModes": list(modes)}})]


@pytest.mark.parametrize(
    ("owner", "restart"), [("Workflow", "Never"), ("TaskRun", "Never"), ("PyTorchJob", "OnFailure")]
)
def test_any_pod_that_runs_to_completion_is_protected_like_a_job(owner, restart):
    batch = {"owner": owner, "spec": {"restartPolicy": restart}}
    blocked = kept(plan(*pair(**batch)))
    assert (blocked.reason, f"{owner} mover" in blocked.message) == ("RunningJob", True)
    assert plan(*pair(**batch, annotations=SAFE_TO_EVICT)).drains
    assert plan(*pair(owner=owner, spec={"restartPolicy": "Always"})).drains


def test_the_ownerless_option_alone_decides_on_a_bare_pod_that_runs_to_completion():
    assert plan(*pair(owner=None, spec={"restartPolicy": "Never"}), evict_ownerless=True).drains


@pytest.mark.parametrize("label", [REPLICA, "pod-group.scheduling.sigs.k8s.io"])
@pytest.mark.parametrize("annotations", [{}, {"pod-group-name": "its-own"}])
def test_pods_that_restart_together_are_a_gang(label, annotations):
    scene = pair(labels={label: "g1"}, annotations=annotations)
    assert kept(plan(*scene, pod("peer", "target", labels={label: "g1"}))).reason == "Gang"
    assert plan(*scene, pod("other", "target", labels={label: "g2"})).drains


@pytest.mark.parametrize("owner", ["ReplicaSet", "DaemonSet"])
def test_pods_that_share_a_single_node_volume_stay(owner):
    scene = [*pair(spec=mounts("disk")), pod("twin", "source", owner=owner, spec=mounts("disk"))]
    blocked = kept(plan(*scene, *claim("ReadWriteOnce")))
    assert (blocked.reason, "team/twin" in blocked.message) == ("PinnedVolume", True)
    assert plan(*scene, *claim("ReadWriteOnce", "ReadWriteMany")).drains
    assert plan(*scene, *claim("ReadOnlyMany")).drains


def test_a_single_node_volume_follows_its_only_user():
    others = [
        pod("old", "source", spec=mounts("disk"), metadata=TERMINATING),
        pod("namesake", "source", owner="DaemonSet", namespace="other", spec=mounts("disk")),
    ]
    scene = [*pair(spec=mounts("disk")), *others, *claim("ReadWriteOnce")]
    assert moves(plan(*scene)) == {"mover": "target"}


def test_a_pod_whose_claim_is_being_deleted_stays():
    blocked = kept(plan(*pair(spec=mounts("disk")), *claim("ReadWriteMany", **TERMINATING)))
    assert (blocked.reason, "being deleted" in blocked.message) == ("PinnedVolume", True)


def test_no_affinity_relies_on_a_pod_that_is_terminating_or_has_no_node_yet():
    scene = pair(spec=beside("db"))
    assert plan(*scene, pod("db", "target")).drains
    assert not plan(*scene, pod("db", "target", metadata=TERMINATING)).drains
    assert not plan(*scene, pod("db", "")).drains


@pytest.mark.parametrize(
    ("labels", "named"),
    [
        ({"cloud.google.com/gke-gpu-sharing-strategy": "time-sharing"}, "time-sliced"),
        ({"cloud.google.com/gke-gpu-partition-size": "1g.5gb"}, "MIG"),
        ({"nvidia.com/gpu.count": "1"}, "more nvidia.com/gpu than it has cards"),
        (A100 | {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-80GB-MIG-1g.10gb"}, "MIG"),
        (A100 | {"nvidia.com/mig.config": "all-1g.10gb"}, "MIG"),
    ],
)
def test_slices_of_cards_are_not_taken_for_cards(labels, named):
    result = plan(*pair(target={"gpus": 4, "labels": labels}))
    assert (result.drains, named in kept(result, "target").message) == ((), True)


@pytest.mark.parametrize("strategy", ["single", "mixed"])
def test_cards_that_could_be_split_but_are_not_can_be_drained(strategy):
    labels = A100 | {"nvidia.com/mig.strategy": strategy, "nvidia.com/gpu.count": "1"}
    assert plan(*pair(source={"labels": labels}, target={"labels": labels})).drains


def test_a_gpu_node_whose_device_plugin_is_down_is_still_an_empty_gpu_node():
    scene = [*pair(target={"cpu": "200m"}), pod("web", "source")]
    down = node("spare", 8, status={"allocatable": {"nvidia.com/gpu": "0"}})
    assert moves(plan(*scene, node("spare", 0))) == {"mover": "target", "web": "spare"}
    assert not plan(*scene, down).drains
