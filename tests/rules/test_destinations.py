"""A pod moves only to a node that is as good as its own."""

from datetime import timedelta
from decimal import Decimal

import pytest
import yaml

from fleetpack.manifests.loader import load_paths
from fleetpack.planning.planner import make_plan
from tests.support.objects import evicting_policy, node, pod
from tests.support.scenes import drained, kept, moves, pair, plan, whole

READY = {"type": "Ready", "status": "True"}
CAPACITY, TYPE = "karpenter.sh/capacity-type", "node.kubernetes.io/instance-type"
CUDA, DRIVER = "nvidia.com/cuda.runtime-version", "nvidia.com/cuda.driver-version.major"
MACHINE_CONFIG = "machineconfiguration.openshift.io/"


def condition(name, status):
    return {"status": {"conditions": [READY, {"type": name, "status": status}]}}


def labels(key, value):
    return {"labels": {key: value}}


def annotations(**values):
    return {"metadata": {"annotations": values}}


def soft_taint(key):
    return {"spec": {"taints": [{"key": key, "effect": "PreferNoSchedule"}]}}


def cuda(major, minor="0", prefix=CUDA):
    return {"labels": {f"{prefix}.major": major, f"{prefix}.minor": minor}}


@pytest.mark.parametrize(
    "target",
    [
        condition("AcceleratedHardwareReady", "False"),
        condition("KernelReady", "Unknown"),
        condition("GpuThermalWatch", "True"),
        condition("SysLogsXIDError", "True"),
        condition("NVLinkStatusInactive", "True"),
        condition("KernelDeadlock", "True"),
        condition("VMEventScheduled", "True"),
        condition("XfsShutdown", "True"),
        condition("DiskBadBlock", "True"),
        condition("GPUUnHealthy", "True"),
        condition("InfiniBandLinkDown", "True"),
        condition("GpuDriverNotLoaded", "True"),
        labels("autopilot.ibm.com/gpuhealth", "EVICT"),
        labels("example.com/gpu-unhealthy", "true"),
        labels("flatcar-linux-update.v1.flatcar-linux.net/reboot-needed", "true"),
        labels("nvidia.com/gpu.deploy.device-plugin", "paused-for-driver-upgrade"),
        annotations(**{"weave.works/kured-reboot-in-progress": "2026-06-01T11:00:00Z"}),
        soft_taint("example.com/maintenance"),
        soft_taint("kops.k8s.io/scheduled-for-update"),
        soft_taint("nvidia.com/gpu-xid-error"),
        labels("nvidia.com/gpu-driver-upgrade-state", "upgrade-required"),
        labels("dgxc.nvidia.com/nvsentinel-state", "quarantined"),
        labels("sagemaker.amazonaws.com/node-health-status", "UnschedulablePendingReboot"),
        labels("cloud.google.com/scheduled-maintenance-time", "1800000000"),
        labels("metricsexporter.amd.com.gpu.3.state", "unhealthy"),
        annotations(
            **{f"{MACHINE_CONFIG}currentConfig": "a", f"{MACHINE_CONFIG}desiredConfig": "b"}
        ),
        soft_taint("DeletionCandidateOfClusterAutoscaler"),
        {"status": {"capacity": {"nvidia.com/gpu": "2"}}},
    ],
)
def test_no_pod_goes_to_a_node_that_is_failing_or_due_for_maintenance(target):
    found = plan(*pair(target=target))
    assert drained(found) == []
    assert "failing or due for maintenance" in kept(found).message


@pytest.mark.parametrize(
    "target",
    [
        condition("AcceleratedHardwareReady", "True"),
        condition("GpuThermalWatch", "False"),
        condition("SysctlChanged", "True"),
        condition("EtcdIsVoter", "True"),
        condition("GPUUnHealthy", "False"),
        condition("GpuDriverInstalled", "True"),
        condition("NoGpuErrors", "True"),
        condition("UpdateAvailable", "False"),
        labels("autopilot.ibm.com/gpuhealth", "PASS"),
        labels("example.com/gpu-unhealthy", "false"),
        labels("nvidia.com/gpu.deploy.device-plugin", "true"),
        annotations(**{"weave.works/kured-most-recent-reboot-needed": "2026-01-01T00:00:00Z"}),
        labels("nvidia.com/gpu-driver-upgrade-state", "upgrade-done"),
        labels("sagemaker.amazonaws.com/node-health-status", "Schedulable"),
        annotations(
            **{f"{MACHINE_CONFIG}currentConfig": "a", f"{MACHINE_CONFIG}desiredConfig": "a"}
        ),
    ],
)
def test_signs_of_good_health_keep_no_pod_away(target):
    assert drained(plan(*pair(target=target))) == ["source"]


def node_claim(hours_old, life="720h", condition="Ready"):
    created = (whole().time - timedelta(hours=hours_old)).isoformat()
    return {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": {"name": "claim", "creationTimestamp": created},
        "spec": {"expireAfter": life},
        "status": {"nodeName": "target", "conditions": [{"type": condition, "status": "True"}]},
    }


@pytest.mark.parametrize(
    ("claim", "emptied"),
    [
        (node_claim(1, condition="Drifted"), []),
        (node_claim(697), []),
        (node_claim(22, "24h"), []),
        (node_claim(695), ["source"]),
        (node_claim(21, "24h"), ["source"]),
        (node_claim(9000, "Never"), ["source"]),
        (node_claim(1) | {"spec": {}, "status": {"conditions": None}}, ["source"]),
    ],
)
def test_no_pod_goes_to_a_node_that_karpenter_is_about_to_replace(claim, emptied):
    assert drained(plan(*pair(), claim)) == emptied


def test_a_failing_node_can_still_be_emptied():
    assert drained(plan(*pair(source=condition("GPUMissing", "True")))) == ["source"]


@pytest.mark.parametrize(
    ("newer", "older"),
    [
        (cuda("13"), cuda("12", "9")),
        (cuda("12", "10"), cuda("12", "9")),
        (cuda("13"), cuda("12", prefix="nvidia.com/cuda.runtime")),
        (cuda("12"), {}),
        (labels(f"{CUDA}.full", "12.10"), cuda("12", "9")),
        (labels(DRIVER, "580"), labels(DRIVER, "570")),
        (labels("nvidia.com/gpu.compute.major", "9"), labels("nvidia.com/gpu.compute.major", "8")),
        (labels("cloud.google.com/gke-gpu-driver-version", "latest"), {}),
    ],
)
def test_a_gpu_pod_goes_to_a_newer_driver_and_never_to_an_older(newer, older):
    assert drained(plan(*pair(source=older, target=newer))) == ["source"]
    assert "an older driver" in kept(plan(*pair(source=newer, target=older))).message


def test_where_no_label_tells_the_card_only_the_same_type_of_machine_will_do():
    assert drained(plan(*pair(source=labels(TYPE, "a"), target=labels(TYPE, "a")))) == ["source"]
    assert drained(plan(*pair(source=labels(TYPE, "a"), target=labels(TYPE, "b")))) == []


def test_a_label_of_any_make_that_names_the_card_must_be_equal():
    large, small = (labels("gpu.example.com/class", name) for name in ("large", "small"))
    assert drained(plan(*pair(source=large, target=large))) == ["source"]
    assert drained(plan(*pair(source=large, target=small))) == []


SPOT = [
    labels(CAPACITY, "spot"),
    labels("eks.amazonaws.com/capacityType", "SPOT"),
    labels("cloud.google.com/gke-spot", "true"),
    labels("cloud.google.com/gke-preemptible", "true"),
    labels("kubernetes.azure.com/scalesetpriority", "spot"),
    labels("cloud.google.com/gke-flex-start", "true"),
    labels("machine.openshift.io/interruptible-instance", ""),
    labels("scheduling.cast.ai/spot", "true"),
    labels("spotinst.io/node-lifecycle", "spot"),
    labels("lifecycle", "Ec2Spot"),
    labels("cloud.google.com/gke-queued", "true"),
    labels("oci.oraclecloud.com/oke-is-preemptible", "true"),
    labels("node.alibabacloud.com/spot-strategy", "SpotAsPriceGo"),
    labels("node.alibabacloud.com/spot-strategy", "SpotWithPriceLimit"),
]


def replicated(**nodes):
    """A pair whose mover has two more replicas elsewhere, so that it may be evicted."""
    probe = {"readinessProbe": {"tcpSocket": {"port": 80}}}
    others = [pod(f"twin-{n}", f"far-{n}", 0.1, workload="mover") for n in "12"]
    objects = [*pair(**nodes), node("far-1", pool="b"), node("far-2", pool="b"), *others]
    for item in objects:
        if item["kind"] == "Pod":
            item["spec"]["containers"][0] |= probe
            item["spec"]["nodeSelector"] = {"kubex.ai/gpu-pool": "a"}
    return objects


@pytest.mark.parametrize("spot", SPOT)
def test_a_move_to_spot_needs_consent(spot):
    assert "a spot node" in kept(plan(*replicated(target=spot), downtime="never")).message
    assert drained(plan(*replicated(target=spot), downtime="allow")) == ["source"]
    assert drained(plan(*replicated(source=spot, target=spot), downtime="never")) == ["source"]
    assert drained(plan(*replicated(source=spot), downtime="never")) == ["source"]


@pytest.mark.parametrize(
    "steady",
    [
        labels("cloud.google.com/gke-spot", "false"),
        labels("team", "spot"),
        labels("hotspot", "true"),
    ],
)
def test_other_labels_with_the_word_make_no_spot_node(steady):
    assert drained(plan(*replicated(target=steady), downtime="never")) == ["source"]


@pytest.mark.parametrize(
    "prepaid",
    [
        labels(CAPACITY, "reserved"),
        labels("eks.amazonaws.com/capacityType", "CAPACITY_BLOCK"),
        labels("cloud.google.com/reservation-name", "ours"),
        labels("eks.amazonaws.com/capacity-reservation-id", "cr-1"),
    ],
)
def test_a_prepaid_node_is_not_emptied_for_one_that_is_paid_by_the_hour(prepaid):
    assert "prepaid" in kept(plan(*pair(source=prepaid))).message
    assert drained(plan(*pair(target=prepaid))) == ["source"]


def planned(tmp_path, objects, **options):
    (tmp_path / "policy.yaml").write_text(yaml.safe_dump(evicting_policy(options=options)))
    [found] = make_plan(load_paths([tmp_path]), whole(*objects)).consolidations
    return found


def test_a_prepaid_node_may_be_evacuated_to_any_other(tmp_path):
    objects = pair(source=labels(CAPACITY, "reserved"))
    assert moves(planned(tmp_path, objects, evacuate=CAPACITY)) == {"mover": "target"}


@pytest.mark.parametrize(
    ("capacity", "prices", "saved"),
    [
        ("on-demand", "g5=4,g5/spot=1.5", Decimal(4)),
        ("spot", "g5=4,g5/spot=1.5", Decimal("1.5")),
        ("spot", "g5=4", None),
        ("spot", "2", Decimal(2)),
        ("reserved", "g5=4", Decimal(0)),
    ],
)
def test_a_node_is_priced_by_how_it_is_paid_for(tmp_path, capacity, prices, saved):
    paid = {"labels": {TYPE: "g5", CAPACITY: capacity}}
    found = planned(tmp_path, pair(source=paid, target=paid), **{"cost-per-hour": prices})
    [drain] = found.drains
    assert (drain.cost_per_hour and Decimal(drain.cost_per_hour)) == saved


def test_a_pod_stays_if_its_scheduler_may_prefer_a_worse_node():
    """KAI packs, so it would choose the fuller node, which has a failed GPU."""
    by_kai = {"spec": {"schedulerName": "kai-scheduler"}, "card": 0}
    objects = [
        node("source"),
        node("target"),
        node("sick", **condition("GPUMissing", "True")),
        pod("mover", "source", 0.1, **by_kai),
        pod("resident", "target", 0.76, **by_kai),
        pod("patient", "sick", 0.85, **by_kai),
    ]
    refusal = kept(plan(*objects))
    assert refusal.reason == "WorseNode"
    assert "its condition GPUMissing is True" in refusal.message
    assert moves(plan(*objects, steer=True)) == {"mover": "target"}


@pytest.mark.parametrize(("until", "emptied"), [("12:00:30", ["source"]), ("23:00:00", [])])
def test_no_node_is_drained_around_a_pod_with_a_long_grace_period(until, emptied):
    leaving = pod("old", "source", 0.2, metadata={"deletionTimestamp": f"2026-06-01T{until}Z"})
    assert drained(plan(*pair(), leaving)) == emptied


def test_a_node_whose_last_pod_is_terminating_is_neither_empty_nor_a_destination():
    leaving = pod("old", "target", 0.2, metadata={"deletionTimestamp": "2026-06-01T12:00:30Z"})
    found = plan(node("source"), node("target"), pod("mover", "source", 0.1), leaving)
    assert drained(found) == []
    assert kept(found, "target").reason == "TerminatingPod"
    assert "empty" not in {usage.role for usage in found.nodes}
