"""All four kinds, from a commit to a status on a real control plane and a report in Git."""

import pytest

from fleetpack.kinds.crds import definition
from fleetpack.kinds.registry import kind_named
from tests.support.commands import run
from tests.support.kinds import DECKHOUSE, compute, machine, vm_class
from tests.support.objects import gpu_node, merged, policy
from tests.support.palette import API_KEY, nic

AT_ONCE = ("--report-interval", "0s")
T4 = {"nvidia.com/gpu.product": "Tesla-T4", "nvidia.com/gpu.memory": "15360"}
STATIC = {"ip": "192.0.2.10", "subnet": "255.255.255.0", "gateway": "192.0.2.1"}
PRIVATE = (API_KEY, "vendor-token", "10.10.1", "192.0.2", "00:50:56")


def sized(most_cores, **spec):
    cores = {"min": 1, "max": most_cores}
    return vm_class(sizingPolicies=[{"cores": cores, "coreFractions": [50, 100]}], **spec)


def edge(**static):
    return compute(settingsRef={"name": "palette"}, edgeHostStaticIPs=static)


@pytest.fixture
def define(cluster):
    """Installs a vendor's CRD in place of ours, for this test only."""
    names = []

    def install(crd):
        names.append(crd["metadata"]["name"])
        cluster.kubectl("delete", "crd", names[-1], "--ignore-not-found")
        cluster.api.create(crd | {"metadata": {"name": names[-1]}})
        cluster.kubectl("wait", "--for=condition=Established", "crd", names[-1])
        cluster.api.forget_kinds()

    yield install
    cluster.reset(crds=True)


def status(cluster, kind, name):
    return cluster.api.get(kind, name, "default")["status"]


def reasons(found):
    return {each["type"]: each["reason"] for each in found["conditions"]}


def assert_nothing_private(repo, *results):
    history = repo.git("log", "--patch", "fleetpack-reports", bare=True)
    for text in (history, *(result.stdout + result.stderr for result in results)):
        assert [secret for secret in PRIVATE if secret in text] == []


def test_every_kind_gets_a_status_and_a_second_pass_writes_nothing(
    cluster, repo, reconcile, palette, resource_versions, tmp_path
):
    cluster.fleet.add_node("n1", gpus=2, pool="a", labels=T4)
    cluster.fleet.add_deployment("chat", [("n1", 0)], fraction="0.2")
    cluster.fleet.add_pod("agent", "n1", labels={"tensor-fusion.ai/component": "hypervisor"})
    twin = merged(edge(), {"metadata": {"name": "twin"}})
    node = gpu_node("n1", costPerHour="2", cloudVendorParam="vendor-token")
    repo.commit({"fleet.yaml": [policy(), node, sized(8), edge(free=STATIC), twin]})

    first = reconcile()

    assert len(palette.requests) == 1
    # kubectl would look the category up in what it cached before the CRDs were installed.
    table = " ".join(cluster.kubectl("get", "fleetpack", "--cache-dir", tmp_path).split())
    assert "/n1 Running 2 130 117 30Gi 27Gi" in table
    assert "/general Ready Host 32 128Gi" in table
    assert "/edge true true HostsListed" in table
    assert "/pool-a 75 True No" in table
    assert status(cluster, "Compute", "edge")["edgeHostDetails"]["free"]["nics"][0]["ip"]
    assert cluster.api.get("GPUNode", "n1")["spec"]["cloudVendorParam"] == "vendor-token"

    stale = {"status": {"hypervisorStatus": {"lastHeartbeatTime": "2020-01-01T00:00:00Z"}}}
    cluster.api.patch("GPUNode", "n1", stale, subresource="status", manager="fleetpack")
    before = resource_versions(), repo.tip()
    second = reconcile(*AT_ONCE)
    assert (resource_versions(), repo.tip()) == before

    node["spec"]["cloudVendorParam"] += "-2"
    repo.commit({"fleet.yaml": [policy(), node, sized(8), edge(free=STATIC | {"ip": "192.0.2.9"})]})
    plans = [run("plan", repo.work, "-o", output) for output in ("markdown", "text")]
    for printed in (run("plan", repo.work, "-o", "json"), reconcile("-o", "json")):
        # JSON on stdout has the status as the cluster gets it, so that one field has addresses.
        document = printed.json()
        for item in document["objects"]:
            item["status"].pop("edgeHostDetails", None)
        assert [secret for secret in PRIVATE if secret in str(document) + printed.stderr] == []
        assert API_KEY not in printed.stdout
    assert_nothing_private(repo, first, second, *plans)


def test_a_host_in_use_is_frozen_and_the_inventory_outlives_palette(
    cluster, repo, reconcile, palette
):
    repo.commit({"edge.yaml": edge()})
    reconcile()
    listed = status(cluster, "Compute", "edge")

    palette.script = [(401, {"code": "Unauthorized", "message": f"{API_KEY} has expired"})]
    repo.commit({"edge.yaml": edge(busy=STATIC)})
    refused = reconcile(code=1)

    assert "host busy is in use" in refused.output
    assert not cluster.api.get("Compute", "edge", "default")["spec"].get("edgeHostStaticIPs")
    down = status(cluster, "Compute", "edge")
    assert (down["ready"], reasons(down)["Ready"]) == (False, "Unauthorized")
    assert down["controlPlaneCompute"] == listed["controlPlaneCompute"]
    assert API_KEY not in str(down)
    assert_nothing_private(repo, refused)


def test_another_status_writer_is_left_alone_until_we_take_over(cluster, repo, reconcile):
    cluster.fleet.add_node("n1", labels=T4)
    cluster.api.create(gpu_node("n1"))
    theirs = {"phase": "Pending", "totalGPUs": 7}
    cluster.api.patch("GPUNode", "n1", {"status": theirs}, subresource="status", manager="vendor")
    repo.commit({"n.yaml": gpu_node("n1")})

    reconcile("--force-conflicts")
    assert status(cluster, "GPUNode", "n1") == theirs
    assert repo.report()["objects"][0]["statusWriter"] == "vendor"

    reconcile("--own-status", "GPUNode")
    assert status(cluster, "GPUNode", "n1")["totalGPUs"] == 1


def test_vendor_definitions_cause_no_repeated_writes_and_a_class_in_use_stays(
    cluster, repo, reconcile, define, resource_versions
):
    """One test for both, since replacing CRDs is slow."""
    nodes, classes = (definition(kind_named(name)) for name in ("GPUNode", "VirtualMachineClass"))
    fields = nodes["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]
    for name in ("allocationInfo", "observedGeneration", "nodeInfo"):
        del fields["properties"][name]
    fields["required"] = ["phase", "totalGPUs", "managedGPUs", "totalTFlops", "totalVRAM"]
    [version] = classes["spec"]["versions"]
    version["name"] = "v1alpha3"
    spec = version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    sizing = spec["sizingPolicies"]["items"]
    sizing["properties"]["coreFractions"]["items"] = {"type": "string", "pattern": "%$"}
    del sizing["x-kubernetes-validations"]
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": "v1alpha2", "served": True, "storage": True}
    machines = {
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"virtualmachines.{DECKHOUSE}"},
        "spec": {
            "group": DECKHOUSE,
            "scope": "Namespaced",
            "names": {"kind": "VirtualMachine", "plural": "virtualmachines"},
            "versions": [served | {"schema": {"openAPIV3Schema": anything}}],
        },
    }
    for crd in (nodes, classes, machines):
        define(crd)
    cluster.fleet.add_node("n1", labels=T4)
    cluster.fleet.add_deployment("chat", [("n1", 0)], fraction="0.2")
    cluster.api.create(machine(cores=6))
    repo.commit({"nodes.yaml": [gpu_node("n1"), gpu_node("absent")], "class.yaml": sized(8)})

    def live_class():
        return cluster.api.find("VirtualMachineClass", "general")

    reconcile()
    created = live_class()
    assert created["spec"]["sizingPolicies"][0]["coreFractions"] == ["50%", "100%"]
    assert status(cluster, "GPUNode", "n1")["availableTFlops"] == "52"
    before = resource_versions(), repo.tip()
    reconcile(*AT_ONCE)
    assert (resource_versions(), repo.tip()) == before

    repo.commit({"class.yaml": sized(4)})
    assert "puts VirtualMachine default/db in violation" in run("plan", repo.work).output

    repo.commit({"class.yaml": sized(8, cpu={"type": "HostPassthrough"})})
    refused = reconcile(code=1)
    assert "spec.cpu cannot be changed" in refused.output
    assert live_class() == created

    repo.commit({"class.yaml": None})
    assert "default/db" in reconcile("--prune", code=1).output
    assert "deletionTimestamp" not in live_class()["metadata"]

    cluster.api.delete("VirtualMachineClass", "general")
    reconcile()
    held = live_class()["status"]
    assert (held["phase"], reasons(held)["InUse"]) == ("Terminating", "VirtualMachineClassInUse")

    cluster.api.delete("VirtualMachine", "db", "default")
    reconcile()
    assert live_class() is None


def test_a_status_without_a_subresource_or_conditions_is_written_once(
    cluster, repo, reconcile, define, resource_versions
):
    nodes = definition(kind_named("GPUNode"))
    del nodes["spec"]["versions"][0]["subresources"]
    classes = definition(kind_named("VirtualMachineClass"))
    fields = classes["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    del fields["status"]["properties"]["conditions"]
    define(nodes)
    define(classes)
    repo.commit({"all.yaml": [gpu_node("n1"), vm_class()]})

    reconcile()
    live = cluster.api.get("GPUNode", "n1")
    assert live["status"]["observedGeneration"] == live["metadata"]["generation"]
    before = resource_versions(), repo.tip()
    reconcile(*AT_ONCE)
    assert (resource_versions(), repo.tip()) == before


def test_private_values_that_the_server_quotes_are_stored_nowhere(
    cluster, repo, reconcile, palette, proxy
):
    cluster.api.apply(gpu_node("n1", cloudVendorParam="vendor-token-old"), manager="fleetpack")
    twin = merged(edge(), {"metadata": {"name": "twin"}})
    repo.commit({"a.yaml": [gpu_node("n1", cloudVendorParam="new-param"), edge(free=STATIC), twin]})
    refusals = {
        "/gpunodes/n1$": 'cannot change "vendor-token-old" to "new-param"',
        "/computes/edge$": f"host free: {STATIC['ip']} is taken",
        "/computes/twin/status$": f"Invalid value: {nic()}",
    }
    for path, message in refusals.items():
        proxy.on("PATCH", path, times=None).fail(422, message=message)

    result = reconcile("--kubeconfig", proxy.kubeconfig, code=1)

    assert "host free: *** is taken" in result.stderr
    lease = str(cluster.api.get("Lease", "fleetpack", "fleetpack"))
    assert [secret for secret in (*PRIVATE, "new-param") if secret in lease] == []
    assert_nothing_private(repo, result)
