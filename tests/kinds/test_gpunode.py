"""GPUNode's status. Pairs are TFLOPS/VRAM: total, available, virtual and virtual available."""

from decimal import Decimal

import pytest

from fleetpack.kinds.gpunode.models import load_gpu_models
from fleetpack.kinds.registry import kind_named
from fleetpack.model.names import DRAINING_TAINT
from fleetpack.support.errors import NewerFormatError, UsageError
from tests.support.kinds import document, evaluate, inputs, reasons, subject, written
from tests.support.objects import gpu_node, merged, node, pod

KIND = kind_named("GPUNode")
TF = "tensor-fusion.ai/"
POOLED = gpu_node(metadata={"labels": {TF + "pool-shared": "true"}})
HOST = node("n", 0, memory="256Gi", status={"capacity": {"ephemeral-storage": "1000Gi"}})
GONE = {"deletionTimestamp": "2026-06-01T00:00:00Z"}


def gpus(count, tflops, vram):
    capacity, labels = {"tflops": tflops, "vram": vram}, {TF + "managed-by": "n"}
    return [
        document(TF + "v1", "GPU", f"g{i}", None, {"capacity": capacity, "index": i}, labels=labels)
        for i in range(count)
    ]


def pool(block):
    return document(TF + "v1", "GPUPool", "shared", {"capacityConfig": {"oversubscription": block}})


def worker(name, ids, **asks):
    annotations = {TF + key.replace("_", "-"): text for key, text in asks.items()}
    labels = {TF + "component": "worker", TF + "workload": "chat"}
    return pod(name, "n", labels=labels, annotations=annotations | {TF + "gpu-ids": ids})


def asks(tflops, vram, tflops_limit, vram_limit):
    return {
        "tflops_request": tflops,
        "vram_request": vram,
        "tflops_limit": tflops_limit,
        "vram_limit": vram_limit,
    }


def labelled(product, count, memory=None, extra=None, **overrides):
    facts = {"gpu.product": product, "gpu.count": count, "gpu.memory": memory} | (extra or {})
    labels = {f"nvidia.com/{key}": str(value) for key, value in facts.items() if value is not None}
    return node("n", labels=labels, **{"gpus": count} | overrides)


def taking(resource):
    return pod("p", "n", spec={"containers": [{"resources": {"limits": {resource: "1"}}}]})


def figures(found):
    parts = ("total", "available", "virtual", "virtualAvailable")
    return " ".join(f"{found.status[p + 'TFlops']}/{found.status[p + 'VRAM']}" for p in parts)


A100S = gpus(2, "312", "80Gi")
T4S = labelled("Tesla-T4", 2, 15360)
SMALL = asks("20", "4Gi", "100", "8Gi")
THREE_WORKERS = [worker(f"w{i}", card, **SMALL) for i, card in enumerate(["g0", "g0", "g1"])]
WORKED_EXAMPLES = {
    "65/15Gi 65/15Gi 65/15Gi 65/15Gi": [HOST, pool(None), *gpus(1, "65", "15360Mi")],
    "624/160Gi 624/160Gi 3120/988Gi 3120/988Gi": [HOST, pool({}), *A100S],
    "624/160Gi 424/120Gi 3120/988Gi 2920/948Gi": [
        *(HOST, pool({}), *A100S),
        worker("w", "g0,g1", **asks("100", "20Gi", "200", "40Gi")),
    ],
    "149700m/45Gi 105700m/37Gi 748/45Gi 674/37Gi": [
        *(HOST, *gpus(1, "149.7", "45Gi")),
        pool({"tflopsOversellRatio": 500, "vramExpandToHostMem": 0, "vramExpandToHostDisk": 0}),
        worker(
            "w", "g0", compute_percent_request="30", compute_percent_limit="50", vram_limit="8Gi"
        ),
    ],
    "242/46068Mi 182/33780Mi 242/46068Mi -58/21492Mi": [
        *(HOST, pool(None), *gpus(2, "121", "23034Mi"), *THREE_WORKERS)
    ],
    "260/60Gi 243750m/57600Mi 260/60Gi 243750m/57600Mi": [
        labelled("Tesla-T4-SHARED", 4, 15360, {"gpu.replicas": 4}, gpus=16),
        pod("p", "n", gpus=1),
    ],
}


@pytest.mark.parametrize("expected", WORKED_EXAMPLES)
def test_worked_examples_hold_and_stay_the_same_once_written(expected):
    found = evaluate(POOLED, *WORKED_EXAMPLES[expected])
    assert (figures(found), found.status["phase"]) == (expected, "Running")
    assert evaluate(POOLED, *WORKED_EXAMPLES[expected], live=written(POOLED, found)) == found


def test_every_worker_is_counted():
    status = evaluate(gpu_node(), HOST, *A100S, *THREE_WORKERS).status
    assert status["allocationInfo"] == [{"namespace": "team", "name": "chat", "count": 3}]
    assert status["nodeInfo"] == {"ramSize": "256Gi", "dataDiskSize": "1000Gi"}


@pytest.mark.parametrize(
    ("objects", "available"),
    [
        ([T4S, pod("p", "n", gpus=1)], "65/15Gi"),
        ([T4S, pod("p", "n", gpus=1, status={"phase": "Succeeded"})], "130/30Gi"),
        ([T4S, pod("p", "n", 0.2, annotations={"gpu-fraction-num-devices": "2"})], "104/24Gi"),
        ([T4S, pod("p", "n", annotations={"gpu-memory": "3072"})], "117/27Gi"),
        (
            [
                *(T4S, pod("p", "n", 0.2, card=0)),
                pod("gpu-reservation-a", "n", gpus=1, card=0, namespace="kai-resource-reservation"),
            ],
            "117/27Gi",
        ),
        ([HOST, *A100S, pod("p", "n", gpus=1)], "312/80Gi"),
        ([HOST, *A100S, worker("w", "g1", isolation="shared", **SMALL)], "312/80Gi"),
        (
            [
                HOST,
                *gpus(1, "70", "80Gi"),
                worker("w", "g0", isolation="partitioned", partition_id="2g.20gb"),
            ],
            "50/60Gi",
        ),
        ([labelled("NVIDIA-A30-MIG-1g.6gb", 4, 6144), pod("p", "n", gpus=1)], "123750m/18Gi"),
        ([labelled("NVIDIA-A30", 1, 24576), taking("nvidia.com/mig-2g.12gb")], "82500m/12Gi"),
        (
            [labelled("Tesla-T4", 1, 15360, {"gpu.replicas": 5}), taking("nvidia.com/gpu.shared")],
            "52/12Gi",
        ),
    ],
)
def test_each_way_of_using_a_gpu_is_charged_once(objects, available):
    assert figures(evaluate(gpu_node(), *objects)).split()[1] == available


def test_card_indices_shrink_what_is_managed_but_not_the_total():
    found = evaluate(gpu_node(gpuCardIndices=[1, 5]), HOST, *A100S, *THREE_WORKERS)
    assert figures(found) == "312/80Gi 292/76Gi 312/80Gi 212/72Gi"
    assert [found.status[key] for key in ("totalGPUs", "managedGPUs")] == [2, 1]
    assert found.status["managedGPUDeviceIDs"] == ["g1"]
    assert "none with index 5" in found.findings[0].message


def test_cards_without_uuids_are_named_after_the_node():
    assert evaluate(gpu_node(), T4S).status["managedGPUDeviceIDs"] == ["n-gpu-0", "n-gpu-1"]


def test_a_missing_card_is_left_out():
    missing = merged(A100S[0], {"metadata": {"annotations": {TF + "gpu-missing-since": "then"}}})
    assert evaluate(gpu_node(), T4S, missing, A100S[1]).status["managedGPUDeviceIDs"] == ["g1"]


def test_annotations_set_virtual_capacity_only_where_no_pool_does():
    options = {"tflops-oversell-ratio": "140", "vram-expand-to-host-mem": "25"}
    annotations = {f"fleetpack.dev/{key}": text for key, text in options.items()}
    manifest = merged(POOLED, {"metadata": {"annotations": annotations}})
    card = gpus(1, "165", "24Gi")
    assert figures(evaluate(manifest, HOST, *card)).split()[2] == "231/88Gi"
    pooled = evaluate(manifest, HOST, *card, pool(None))
    assert figures(pooled).split()[2] == "165/24Gi"
    assert "not the annotations" in pooled.notes[0]


def test_an_unknown_model_says_how_to_add_it():
    found = evaluate(gpu_node(), labelled("NVIDIA-Z9", 2))
    assert reasons(found)["CapacityKnown"] == (False, "UnknownModel")
    assert "--gpu-models" in found.notes[0]
    assert "availableTFlops" not in found.status
    models = load_gpu_models({"models": {"NVIDIA Z9": {"tflops": 500.5, "memory": "10Gi"}}})
    found = evaluate(gpu_node(), labelled("NVIDIA-Z9", 2), gpu_models=models)
    assert figures(found).startswith("1001/20Gi")


@pytest.mark.parametrize(
    ("models", "cause"),
    [
        (None, "write it like"),
        ({"Z9": {"tflop": 1}}, 'did you mean "tflops"'),
        ({"Z9": {"tflops": 0}}, "positive"),
        ({"Z9": {"tflops": 1, "memory": 48}}, "with its unit"),
        ({"Z9": {"tflops": 1}, "nvidia z9": {"tflops": 2}}, "twice"),
    ],
)
def test_a_bad_models_file_names_the_cause(models, cause):
    with pytest.raises(UsageError, match=cause):
        load_gpu_models({"models": models})


def test_a_models_file_from_a_later_release_is_refused():
    with pytest.raises(NewerFormatError):
        load_gpu_models({"format": 2, "models": {}})


def ready(status):
    return {"status": {"conditions": [{"type": "Ready", "status": status}]}}


@pytest.mark.parametrize(
    ("change", "phase"),
    [
        ({"spec": {"unschedulable": True}}, "Running"),
        ({"spec": {"taints": [{"key": DRAINING_TAINT}]}}, "Migrating"),
        (ready("False"), "Failed"),
        (ready("Unknown"), "Unknown"),
        ({"metadata": GONE}, "Destroying"),
    ],
)
def test_the_phase_follows_the_node(change, phase):
    assert evaluate(gpu_node(), merged(T4S, change)).status["phase"] == phase


def test_the_phase_without_a_node_or_during_deletion():
    assert evaluate(gpu_node()).status["phase"] == "Pending"
    assert evaluate(gpu_node(manageMode="Provisioned")).status["phase"] == "Provisioning"
    assert evaluate(gpu_node(), T4S, live=gpu_node(metadata=GONE)).status["phase"] == "Destroying"


def test_what_was_not_captured_or_cannot_be_read_is_not_passed_off_as_idle():
    assert reasons(evaluate(gpu_node(), uncaptured=["Node"])) == {"Ready": (None, "NotCaptured")}
    found = evaluate(gpu_node(), T4S, uncaptured=["Pod"])
    assert reasons(found)["UsageKnown"] == (None, "NotCaptured")
    assert "availableVRAM" not in found.status
    found = evaluate(gpu_node(), T4S, pod("odd", "n", "half"), worker("w", "g0", vram_limit="4GB"))
    assert "team/odd and team/w" in found.notes[0]


def test_the_hypervisor_and_loaded_models_come_from_pods():
    image = {"containers": [{"name": "hypervisor", "image": "example:5000/hypervisor:1.4"}]}
    hypervisor = pod("h", "n", labels={TF + "component": "hypervisor"}, spec=image)
    serving = [pod(name, "n", annotations={"fleetpack.dev/models": f"z, {name}"}) for name in "ab"]
    status = evaluate(gpu_node(), T4S, hypervisor, *serving).status
    steady = {"hypervisorState": "Running", "hypervisorVersion": "1.4"}
    assert status["hypervisorStatus"] == steady | {"lastHeartbeatTime": "2026-06-01T12:00:00Z"}
    assert KIND.public_status(status)["hypervisorStatus"] == steady
    assert status["loadedModels"] == ["a", "b", "z"]


def test_cost_prices_the_node():
    assert KIND.node_price(subject(gpu_node(costPerHour="2.10"))) == Decimal("2.10")
    assert KIND.node_price(subject(gpu_node())) is None


def test_only_undescribed_gpu_nodes_are_proposed():
    cluster = inputs(node("known"), gpu_node("known"), node("new"), node("cpu", 0)).snapshot
    assert list(KIND.discover(cluster)) == [gpu_node("new", manageMode="AutoSelect")]


def test_where_tensorfusion_runs_it_alone_creates_gpunodes():
    wanted, with_pool = subject(gpu_node()), inputs(pool(None), T4S)
    assert "stale" in KIND.forbids_creation(wanted, inputs(pool(None)))
    assert "TensorFusion creates" in KIND.forbids_creation(wanted, with_pool)
    assert list(KIND.discover(with_pool.snapshot)) == []
    assert KIND.forbids_creation(wanted, inputs(T4S)) is None


def test_a_request_that_no_way_of_sharing_explains_makes_usage_unknown():
    found = evaluate(gpu_node(), T4S, taking("nvidia.com/gpumem"))
    assert "availableTFlops" not in found.status
    assert (found.conditions[-1].type, found.conditions[-1].status) == ("UsageKnown", False)
    assert "nvidia.com/gpumem" in found.conditions[-1].message
