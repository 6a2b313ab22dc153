import msgspec
import pytest

from fleetpack.fleet.requests import effective_requests
from fleetpack.gpus.amounts import CARD
from fleetpack.gpus.demand import GpuDemand, gpu_demand
from fleetpack.model.pods import Pod
from tests.support.objects import pod
from tests.support.scenes import reservation

INFEASIBLE = [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]


def container(cpu, name="main", sidecar=False):
    policy = "Always" if sidecar else ""
    return {"name": name, "resources": {"requests": {"cpu": str(cpu)}}, "restartPolicy": policy}


def granted(actual, allocated):
    return {"containerStatuses": [container(actual) | {"allocatedResources": {"cpu": allocated}}]}


@pytest.mark.parametrize(
    ("spec", "status", "cpu"),
    [
        ({"containers": [container(2), container(3, "b")]}, {}, 5),
        ({"containers": [{"resources": {"limits": {"cpu": "4"}}}]}, {}, 4),
        ({"initContainers": [container(5, "a"), container(3, "b")]}, {}, 5),
        ({"initContainers": [container(1, "a", sidecar=True), container(1, "b")]}, {}, 3),
        ({"initContainers": [container(1, "a", sidecar=True), container(5, "b")]}, {}, 6),
        ({"initContainers": [container(5, "a"), container(1, "b", sidecar=True)]}, {}, 5),
        ({"resources": {"requests": {"cpu": "7"}}, "overhead": {"cpu": "1"}}, {}, 8),
        ({"resources": {"requests": {"cpu": "7"}}, "schedulerName": "kai-scheduler"}, {}, 7),
        ({}, granted(3, "1"), 3),
        ({}, granted(1, "4"), 4),
        ({}, granted(1, "1"), 2),
        ({}, granted(1, "1") | {"conditions": INFEASIBLE}, 1),
    ],
)
def test_a_pod_is_charged_what_the_scheduler_charges_it(spec, status, cpu):
    document = pod("p", "n", cpu="2", spec=spec, status=status)
    assert effective_requests(msgspec.convert(document, Pod))["cpu"] == 1000 * cpu


@pytest.mark.parametrize(
    ("document", "demand"),
    [
        (pod("p"), GpuDemand()),
        (pod("p", gpus=2), GpuDemand(2, CARD)),
        (pod("p", fraction="0.29"), GpuDemand(1, 290_000_000)),
        (pod("p", fraction=".5"), GpuDemand(1, 500_000_000)),
        (pod("p", fraction="25e-2"), GpuDemand(1, 250_000_000)),
        (pod("p", fraction="1e-30"), GpuDemand(1, 1)),
        (pod("p", fraction="0.99999999999"), GpuDemand(1, CARD - 1)),
        (
            pod("p", annotations={"gpu-memory": "2048", "gpu-fraction-num-devices": "3"}),
            GpuDemand(3, memory=2048),
        ),
        (reservation("n"), GpuDemand()),
    ],
)
def test_gpu_demand_is_exact_or_rounded_up(document, demand):
    assert gpu_demand(msgspec.convert(document, Pod)) == demand
