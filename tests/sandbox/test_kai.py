"""Scenes that the stand-in and real KAI must play alike. FLEETPACK_KAI_ASSETS picks which."""

import pytest

from fleetpack.sandbox.errors import SandboxUnavailableError
from fleetpack.sandbox.fleet import card_group
from fleetpack.sandbox.kai.queues import QUEUE_LABEL
from fleetpack.sandbox.kai.real import chosen_assets
from fleetpack.sandbox.kai.reservations import NAMESPACE, groups_of
from fleetpack.sandbox.kai.scoring import SHARD_LABEL
from fleetpack.sandbox.kubelet import START_DELAY, STOP_DELAY, is_ready
from fleetpack.sandbox.waiting import wait_until


def landed(sandbox, name):
    wait_until(lambda: is_ready(sandbox.api.get("Pod", name)), f"{name} to land")
    return sandbox.api.get("Pod", name)


def refusal(sandbox, app):
    """The scheduler's message on the workload's pod that has no node."""

    def message():
        waiting = (pod for pod in sandbox.fleet.pods(app) if "nodeName" not in pod["spec"])
        conditions = (c for pod in waiting for c in pod["status"].get("conditions", ()))
        return next((c["message"] for c in conditions if c.get("reason") == "Unschedulable"), None)

    return wait_until(message, f"{app} to be refused")


def scale(sandbox, name, replicas):
    sandbox.api.patch("Deployment", name, {"spec": {"replicas": replicas}})


def reserved(sandbox):
    return {group for pod in sandbox.api.list("Pod", NAMESPACE) for group in groups_of(pod)}


def test_each_shared_card_has_a_reservation_until_its_last_sharer_leaves(sandbox):
    sandbox.fleet.add_node("a", gpus=2)
    sandbox.fleet.add_pod("first", "a", fraction=0.5)

    sandbox.fleet.add_pod("wide", fraction=0.5, devices=2)

    wide = landed(sandbox, "wide")
    assert len(reserved(sandbox)) == 2
    labels = {f"runai-gpu-group/{group}": group for group in reserved(sandbox)}
    assert wide["metadata"]["labels"] == {"app": "wide", **labels}
    sandbox.api.delete("Pod", "wide")
    wait_until(lambda: reserved(sandbox) == {card_group("a", 0)})
    assert is_ready(sandbox.api.get("Pod", "first"))


def test_losing_a_reservation_kills_the_sharers_of_that_card_only(sandbox):
    if sandbox.kai.is_real:
        pytest.skip("real KAI does so only when it next looks at the card")
    sandbox.fleet.add_node("a", gpus=2)
    sandbox.fleet.add_pod("sharer", ("a", 0), fraction=0.5)
    sandbox.fleet.add_pod("safe", ("a", 1), fraction=0.5)
    sandbox.fleet.add_pdb("sharer", min_available=1)
    [holder] = sandbox.api.list("Pod", NAMESPACE, labels=f"runai-gpu-group={card_group('a', 0)}")

    sandbox.api.evict(holder["metadata"]["name"], NAMESPACE)

    wait_until(lambda: not sandbox.api.find("Pod", "sharer"))
    assert is_ready(sandbox.api.get("Pod", "safe"))


def test_a_pod_without_room_is_marked_and_lands_when_room_appears(sandbox):
    sandbox.fleet.add_node("a")
    sandbox.fleet.add_pod("first", "a", fraction=0.6)
    sandbox.fleet.add_pod("second", fraction=0.6)

    [condition] = wait_until(lambda: sandbox.api.get("Pod", "second")["status"].get("conditions"))
    assert (condition["status"], condition["reason"]) == ("False", "Unschedulable")

    sandbox.api.delete("Pod", "first")
    assert landed(sandbox, "second")["spec"]["nodeName"] == "a"


def test_a_burst_of_pods_held_by_a_pause_never_overfills_a_card(sandbox):
    sandbox.fleet.add_node("a", gpus=3)
    names = [f"pod-{index}" for index in range(6)]
    with sandbox.kai.paused():
        for name in names:
            sandbox.fleet.add_pod(name, fraction=0.5)
        sandbox.fleet.add_pod("witness", "a")
        assert [pod["metadata"]["name"] for pod in sandbox.fleet.pods_on("a")] == ["witness"]

    cards = [group for name in names for group in groups_of(landed(sandbox, name))]

    assert sorted(cards) == sorted(2 * list(reserved(sandbox)))


def test_a_pod_follows_its_local_volume(sandbox):
    sandbox.fleet.add_node("a")
    sandbox.fleet.add_node("b")
    size, modes = {"storage": "1Gi"}, ["ReadWriteOnce"]
    on_b = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["b"]}
    affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_b]}]}}
    disk = {"capacity": size, "accessModes": modes, "local": {"path": "/data"}}
    claim = {"resources": {"requests": size}, "accessModes": modes, "volumeName": "data"}
    for kind, spec in (
        ("PersistentVolume", disk | {"nodeAffinity": affinity}),
        ("PersistentVolumeClaim", claim),
    ):
        sandbox.api.create({"kind": kind, "metadata": {"name": "data"}, "spec": spec})

    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    sandbox.fleet.add_pod("reader", fraction=0.5, spec={"volumes": volumes})

    assert landed(sandbox, "reader")["spec"]["nodeName"] == "b"


def test_a_waiting_pod_takes_the_quota_that_an_evicted_one_gives_up(sandbox):
    fleet, api = sandbox.fleet, sandbox.api
    sandbox.set_queue("default-queue", gpu_quota=1)
    fleet.add_node("a", gpus=4)
    fleet.add_deployment("large", ["a"], fraction=0.75)
    [small] = fleet.add_deployment(
        "small", [("a", 1)], fraction=0.25, annotations={STOP_DELAY: "3600"}
    )
    fleet.add_deployment("rival", [], fraction=0.25)
    scale(sandbox, "rival", 1)
    over_quota = (
        "NonPreemptibleOverQuota: Non-preemptible workload is over quota. Workload requested "
        "0.25 GPUs, but default-queue quota is 1 GPUs, while 1 GPUs are already allocated for "
        "non-preemptible pods. Use a preemptible workload to go over quota."
    )
    assert over_quota in refusal(sandbox, "rival")
    held = api.get("Queue", "default-parent-queue")["status"]["allocatedNonPreemptible"]
    assert held["nvidia.com/gpu"] == "1"

    api.evict(small["metadata"]["name"])

    assert fleet.wait_ready("rival") == ["a"]  # though the old pod is still terminating
    assert over_quota in refusal(sandbox, "small")

    fleet.add_pod("lost", fraction=0.1, labels={QUEUE_LABEL: "nowhere"})
    assert "QueueDoesNotExist: Queue 'nowhere' does not exist" in refusal(sandbox, "lost")
    sandbox.set_queue("capped", gpu_quota=0, gpu_limit=0.5)
    fleet.add_pod("borrower", fraction=0.5, labels={QUEUE_LABEL: "capped"})
    landed(sandbox, "borrower")
    fleet.add_pod("beyond", fraction=0.25, labels={QUEUE_LABEL: "capped"})
    assert (
        "OverLimit: capped quota has reached the allowable limit of GPUs. Limit is 0.5 GPUs, "
        "currently 0.5 GPUs allocated and workload requested 0.25 GPUs"
    ) in refusal(sandbox, "beyond")


def test_a_queue_reclaims_room_beside_a_closed_empty_node(sandbox):
    fleet = sandbox.fleet
    sandbox.set_queue("guests", gpu_quota=0)
    sandbox.set_queue("owners", gpu_quota=1)
    fleet.add_node("a")
    fleet.add_node("closed", taints=[{"key": "drained", "effect": "NoSchedule"}])
    fleet.add_pod("guest", gpus=1, scheduler="kai-scheduler", labels={QUEUE_LABEL: "guests"})
    landed(sandbox, "guest")

    fleet.add_pod("owner", gpus=1, scheduler="kai-scheduler", labels={QUEUE_LABEL: "owners"})

    assert landed(sandbox, "owner")["spec"]["nodeName"] == "a"
    assert not sandbox.api.find("Pod", "guest")


def test_a_pod_without_a_gpu_goes_to_a_full_shared_card_before_a_node_without_gpus(sandbox):
    fleet = sandbox.fleet
    fleet.add_node("a", gpus=0, cpu="2")
    fleet.add_node("z")
    fleet.add_pod("one", "z", fraction=0.5)
    fleet.add_pod("two", "z", fraction=0.5)

    fleet.add_pod("plain", scheduler="kai-scheduler")

    assert landed(sandbox, "plain")["spec"]["nodeName"] == "z"


def test_a_share_passes_over_a_last_pod_slot_and_another_shards_node(sandbox):
    fleet = sandbox.fleet
    fleet.add_node("a", pods=3)
    fleet.add_node("b", labels={SHARD_LABEL: "other"})
    fleet.add_node("c", gpus=8)
    fleet.add_pod("first", "a", fraction=0.5)

    fleet.add_pod("second", fraction=0.25)

    assert landed(sandbox, "second")["spec"]["nodeName"] == "c"


@pytest.mark.parametrize("free_card_on", ["a", "b"])
def test_a_share_waits_for_a_shared_card_rather_than_take_a_free_one(sandbox, free_card_on):
    fleet, api = sandbox.fleet, sandbox.api
    fleet.add_node("a", gpus=1 + (free_card_on == "a"))
    fleet.add_node("b", gpus=int(free_card_on == "b"))
    fleet.add_node("cpu", gpus=0)
    fleet.add_pod("staying", "a", fraction=0.4)
    fleet.add_pod("leaving", "a", fraction=0.5, annotations={STOP_DELAY: "3600"})
    api.delete("Pod", "leaving")

    fleet.add_pod("new", fraction=0.5)
    fleet.add_pod("later", scheduler="kai-scheduler")
    landed(sandbox, "later")
    assert "nodeName" not in api.get("Pod", "new")["spec"]

    api.delete("Pod", "leaving", grace=0)
    assert groups_of(landed(sandbox, "new")) == [card_group("a", 0)]


def test_a_share_is_unbound_until_its_reservation_has_started(sandbox):
    sandbox.fleet.add_node("a")
    sandbox.kubelet.treat_new_pods({START_DELAY: "3600"}, app=NAMESPACE)
    sandbox.fleet.add_pod("share", fraction=0.5)
    wait_until(lambda: reserved(sandbox))
    sandbox.fleet.add_pod("whole", gpus=1, scheduler="kai-scheduler")
    refusal(sandbox, "whole")
    assert "nodeName" not in sandbox.api.get("Pod", "share")["spec"]

    sandbox.kubelet.treat_new_pods({}, app=NAMESPACE)

    assert groups_of(landed(sandbox, "share")) == list(reserved(sandbox))


def test_the_stand_in_can_call_a_pod_with_room_unschedulable_for_a_while(sandbox):
    if sandbox.kai.is_real:
        pytest.skip("real KAI does so only now and then")
    sandbox.fleet.add_node("a")
    sandbox.kai.hesitation = 3600
    sandbox.fleet.add_pod("share", fraction=0.5)
    refusal(sandbox, "share")

    sandbox.kai.hesitation = 0
    sandbox.fleet.add_node("b")

    assert landed(sandbox, "share")["spec"]["nodeName"] == "a"


def test_a_folder_without_kais_programs_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("FLEETPACK_KAI_ASSETS", str(tmp_path))
    with pytest.raises(SandboxUnavailableError, match=r"lacks bin/admission, .*CRDs in chart/"):
        chosen_assets()
