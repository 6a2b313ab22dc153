"""A cluster with fleetpack's CRDs, a Git repository, and the command to run on both."""

import pytest

from tests.support.commands import run
from tests.support.kinds import settings
from tests.support.palette import Palette, host, nic
from tests.support.repos import GitRepo

METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


@pytest.fixture(scope="session")
def install_crds(shared_sandbox):
    """Does what `install --crds-only` does, but skips the CRDs if none has changed since."""
    api, installed = shared_sandbox.api, None

    def versions():
        path = api.path("CustomResourceDefinition")
        listing = api.request("GET", path, headers={"Accept": METADATA_ONLY})
        return [crd["metadata"]["resourceVersion"] for crd in listing["items"] or ()]

    def install():
        nonlocal installed
        if versions() == installed:
            shared_sandbox.fleet.add_namespace("fleetpack")
        else:
            run("install", "--crds-only")
            installed = versions()

    return install


@pytest.fixture
def cluster(sandbox, install_crds, monkeypatch):
    """The sandbox after `install --crds-only`, as the default cluster.

    A test that installs other CRDs ends with `sandbox.reset(crds=True)`.
    """
    monkeypatch.setenv("KUBECONFIG", str(sandbox.kubeconfig))
    install_crds()
    return sandbox


@pytest.fixture
def repo(tmp_path):
    return GitRepo(tmp_path)


@pytest.fixture
def reconcile(cluster, repo):
    """Runs one pass: `reconcile("--prune", code=1)`."""
    return lambda *arguments, code=0: run("reconcile", "--repo", repo.url, *arguments, code=code)


@pytest.fixture
def reason(cluster):
    """Returns why a policy is, or is not, draining."""

    def find(policy="pool-a"):
        found = cluster.api.find("GpuConsolidationPolicy", policy) or {}
        conditions = found.get("status", {}).get("conditions", ())
        return next((c["reason"] for c in conditions if c["type"] == "Available"), None)

    return find


@pytest.fixture
def palette(cluster):
    """Palette with a free host and a busy one, and the settings that lead to it."""
    with Palette([host("free", nics=[nic()]), host("busy", state="in-use")]) as running:
        cluster.api.create(running.secret_object())
        cluster.api.create(settings())
        yield running


@pytest.fixture
def resource_versions(cluster):
    """Returns the version of all that a pass might write, the Lease aside."""
    kinds = ["Node", "Pod", "ConfigMap", "Event"]
    kinds += ["GpuConsolidationPolicy", "GPUNode", "VirtualMachineClass", "Compute"]
    return lambda: {
        (kind, item["metadata"].get("namespace"), item["metadata"]["name"]): item["metadata"][
            "resourceVersion"
        ]
        for kind in kinds
        for item in cluster.api.list(kind)
    }
