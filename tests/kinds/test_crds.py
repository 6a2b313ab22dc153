"""The API server agrees with our validation, and stores all that we write."""

import pytest
import yaml
from pydantic import ValidationError

from fleetpack.kinds import crds
from fleetpack.kinds.registry import KINDS
from fleetpack.model.conditions import stamp
from fleetpack.model.edge_hosts import HostListing
from fleetpack.palette.replies import read_host
from fleetpack.sandbox.errors import ApiError
from fleetpack.support.fields import format_path
from fleetpack.support.files import MANIFESTS
from tests.support.kinds import DECKHOUSE, compute, evaluate, subject, vm_class
from tests.support.objects import NOW, gpu_node, merged, node, pod, policy
from tests.support.palette import host, nic

EXAMPLES = [
    example
    for path in sorted((MANIFESTS / "examples").glob("*.yaml"))
    for example in yaml.safe_load_all(path.read_text())
]
STATIC = {"ip": "192.0.2.10", "subnet": "255.255.255.0", "gateway": "192.0.2.1"}


def rule(operator, *values):
    return {"matchExpressions": [{"key": "a", "operator": operator, "values": list(values)}]}


def ranges(*bounds):
    return vm_class(sizingPolicies=[{"cores": {"min": low, "max": high}} for low, high in bounds])


def sized(**fields):
    return vm_class(sizingPolicies=[{"cores": {"min": 1, "max": 4}} | fields])


def static(**fields):
    return compute(edgeHostStaticIPs={"h": STATIC | fields})


VALID = [
    policy(requeueAfter="1h0.5s", nodeSelector=rule("NotIn", "a-*")),
    policy(nodeSelector={}, experimental={"gpuKaiContract": "none"}),
    gpu_node(costPerHour=".5", gpuCardIndices=[3, 0], cloudVendorParam="{}"),
    ranges((1, 4), (8, 1024)),
    vm_class(cpu={"type": "Discovery"}, nodeSelector=rule("Gt", "8")),
    vm_class(tolerations=[{"operator": "Exists"}, {"key": "a", "tolerationSeconds": -1}]),
    vm_class(sizingPolicies=[{"coreFractions": [50]}, {"cores": {"min": 1, "max": 2}}]),
    sized(memory={"min": "1.5Gi", "max": "1536Mi", "perCore": {"min": 1024, "max": 0}}),
    sized(coreFractions=[25, 50], defaultCoreFraction="Auto"),
    sized(coreFractions=[25, 50], defaultCoreFraction=50),
    static(dns=["192.0.2.53", "2001:db8::1"]),
]
INVALID = [
    (policy(experimental={"gpuKaiContract": "v1alpha1-2026-04"}), "experimental.gpuKaiContract"),
    *(
        (policy(utilizationThresholdPercent=value), "utilizationThresholdPercent")
        for value in (0, 101, "75", True)
    ),
    *((policy(requeueAfter=value), "requeueAfter") for value in ("999ms", "1d", "60", 60)),
    (policy(nodeSelector=rule("In")), "nodeSelector.matchExpressions[0].values"),
    (policy(nodeSelector=rule("Exists", "a")), "nodeSelector.matchExpressions[0].values"),
    (policy(nodeSelector=rule("Gt", "1")), "nodeSelector.matchExpressions[0].operator"),
    (policy(nodeSelector={"matchLabels": {"a": "b*"}}), "nodeSelector.matchLabels.a"),
    (policy(strategy="optimal"), "strategy"),
    (gpu_node(manageMode="Auto"), "manageMode"),
    *((gpu_node(costPerHour=value), "costPerHour") for value in (2.5, "$2", "-1", "NaN")),
    (gpu_node(gpuCardIndices=[1, 1]), "gpuCardIndices"),
    (gpu_node(gpuCardIndices=[-1]), "gpuCardIndices[0]"),
    (vm_class(cpu={"type": "Host", "model": "IvyBridge"}), "cpu.model"),
    (vm_class(cpu={"type": "Model"}), "cpu.type"),
    (vm_class(cpu={"type": "Model", "model": "a", "discovery": {}}), "cpu.discovery"),
    (vm_class(cpu={"type": "Features", "features": []}), "cpu.features"),
    (vm_class(nodeSelector=rule("Lt", "x")), "nodeSelector.matchExpressions[0].values"),
    (vm_class(tolerations=[{"value": "a"}]), "tolerations[0]"),
    (vm_class(tolerations=[{"operator": "Exists", "value": "a"}]), "tolerations[0].value"),
    *(
        (ranges(*bounds), "sizingPolicies[1].cores")
        for bounds in ([(1, 6), (6, 12)], [(3, 6), (1, 12)], [(1, 12), (3, 6)])
    ),
    (ranges(*((low, low + 1) for low in range(1, 35, 2))), "sizingPolicies"),
    *((ranges(bounds), "sizingPolicies[0].cores.max") for bounds in ((4, 4), (1, 1025))),
    (sized(cores={"min": 1, "max": 4, "step": 4}), "sizingPolicies[0].cores.step"),
    *((sized(coreFractions=[n]), "sizingPolicies[0].coreFractions[0]") for n in (0, 101, "25%")),
    *(
        (
            sized(coreFractions=[25, 100], defaultCoreFraction=default),
            "sizingPolicies[0].defaultCoreFraction",
        )
        for default in (50, "Auto", "25%")
    ),
    *(
        (sized(memory={"step": size}), "sizingPolicies[0].memory.step")
        for size in ("4GB", "-1", -1)
    ),
    (sized(memory={"min": "2Gi", "max": "1Gi"}), "sizingPolicies[0].memory.max"),
    (
        sized(memory={"perCore": {"min": "1Ki", "max": 1000}}),
        "sizingPolicies[0].memory.perCore.max",
    ),
    (
        vm_class(
            sizingPolicies=[
                {"cores": {"min": low, "max": low + 1}, "memory": {"min": low, "max": 30}}
                for low in range(1, 33, 2)
            ]
        ),
        "sizingPolicies[15].memory.max",
    ),
    (compute(settingsRef={"name": "A/b"}), "settingsRef.name"),
    *((static(ip=ip), "edgeHostStaticIPs.h.ip") for ip in ("192.0.2.256", "192.0.2.10/24")),
    (static(subnet="255.0.255.0"), "edgeHostStaticIPs.h.subnet"),
    (static(dns=["resolver"]), "edgeHostStaticIPs.h.dns[0]"),
]
# CEL has no address arithmetic before Kubernetes 1.31.
INVALID_FOR_US_ALONE = [
    (static(gateway="192.0.3.1"), "edgeHostStaticIPs.h.gateway"),
    (static(gateway=STATIC["ip"]), "edgeHostStaticIPs.h.gateway"),
    (static(ip="192.0.2.255"), "edgeHostStaticIPs.h.ip"),
    (compute(edgeHostStaticIPs={"a": STATIC, "b": STATIC}), "edgeHostStaticIPs.b.ip"),
]


@pytest.fixture
def api(sandbox):
    sandbox.kubectl("apply", "--server-side", "--force-conflicts", "-k", MANIFESTS / "crds")
    sandbox.kubectl("wait", "--for=condition=Established", "crd", "--all")
    return sandbox.api


def server_accepts(api, manifest):
    path = api.path(manifest["kind"], None, "default")
    try:
        api.request("POST", path, manifest, params={"dryRun": "All", "fieldValidation": "Strict"})
    except ApiError as error:
        if error.status not in (400, 422):
            raise
        return False
    return True


@pytest.mark.parametrize(("manifest", "field"), INVALID + INVALID_FOR_US_ALONE)
def test_a_mistake_is_reported_at_its_field(manifest, field):
    with pytest.raises(ValidationError) as raised:
        subject(manifest)
    [error] = raised.value.errors()
    assert format_path(error["loc"]) == field
    assert "192.0" not in error["msg"]


def test_the_api_server_accepts_and_rejects_what_we_do(api):
    for manifest in VALID + EXAMPLES:
        subject(manifest)
        assert server_accepts(api, manifest), manifest
    assert [manifest for manifest, _ in INVALID if server_accepts(api, manifest)] == []

    api.create(vm_class())
    with pytest.raises(ApiError, match="cannot be changed"):
        api.patch("VirtualMachineClass", "general", {"spec": {"cpu": {"type": "HostPassthrough"}}})


def test_the_api_server_stores_every_status_field(api):
    features = {f"cpu-feature.node.{DECKHOUSE}/{name}": "true" for name in ("aes", "avx")}
    hypervisor = {"tensor-fusion.ai/component": "hypervisor"}
    objects = [
        node("n", labels=features | {"nvidia.com/gpu.product": "NVIDIA-A40"}),
        pod("p", "n", 0.3, labels=hypervisor, annotations={"fleetpack.dev/models": "m"}),
    ]
    gpus, tags = [{"model": "L4", "memory": "24G"}], {"palette.ai.rg/a": "b"}
    items = host("a", nics=[nic()]), host("b", state="in-use", health="", gpus=gpus, tags=tags)
    hosts = {subject(compute()).ref: HostListing(tuple(map(read_host, items)))}
    manifests = (
        policy(),
        gpu_node(),
        vm_class(cpu={"type": "Features", "features": ["aes"]}),
        compute(),
    )
    for kind, manifest in zip(KINDS, manifests, strict=True):
        found = evaluate(manifest, *objects, hosts=hosts)
        assert set(found.status) == set(kind.status_schema)
        conditions = stamp(found.conditions, None, 1, NOW)
        status = found.status | {"conditions": conditions, "observedGeneration": 1}
        api.create(manifest)
        stored = api.apply(merged(manifest, {"status": status}), manager="t", subresource="status")
        assert stored["status"] == status


def test_check_finds_stale_and_leftover_files(tmp_path):
    def current():
        return crds.main([str(tmp_path), "--check"]) == 0

    assert not current()
    crds.main([str(tmp_path)])
    (tmp_path / "by-hand.yaml").write_text("{}")
    assert current()
    (tmp_path / "old.yaml").write_text((tmp_path / "kustomization.yaml").read_text())
    assert not current()
    crds.main([str(tmp_path)])
    assert current()
    assert (tmp_path / "by-hand.yaml").exists()
