"""The chart under real Helm, with the job and the hooks as their own ServiceAccounts.

The sandbox enforces the permissions on owner references as OpenShift does.
"""

import re
import sys
from pathlib import Path

import pytest
import yaml

from fleetpack.model.names import DETACHED_LABEL
from fleetpack.sandbox.kubelet import NEVER_READY
from tests.support.charts import CHART, Pod, shell
from tests.support.commands import run
from tests.support.git_server import GitServer
from tests.support.objects import policy

GUIDE = Path(__file__).parents[3] / "docs" / "adopting.md"
KINDS = (
    *("ClusterRole", "ClusterRoleBinding", "ValidatingAdmissionPolicy"),
    *("ValidatingAdmissionPolicyBinding", "Role", "RoleBinding", "ServiceAccount", "CronJob"),
    *("Deployment", "Job", "Pod", "ConfigMap", "Lease"),
)
QUICK = {"min-ready": "1s", "cooldown": "0s"}


@pytest.fixture
def site(repo):
    with GitServer(repo.bare) as server:
        yield server


@pytest.fixture
def fleet(sandbox):
    """A cluster without CRDs, in which the only replica of `web` keeps the node `idle` in use."""
    sandbox.reset(crds=True)
    sandbox.fleet.add_node("busy", pool="a")
    sandbox.fleet.add_node("idle", pool="a")
    sandbox.fleet.add_deployment("train", ["busy"], fraction="0.75")
    sandbox.fleet.add_deployment("web", ["idle"], fraction="0.2")
    yield sandbox.fleet
    sandbox.reset(crds=True)  # the release's CRD is Helm's, which `install` would not upgrade


def leftovers(cluster):
    """Return all that is fleetpack's in the cluster, but for its CRDs and their objects."""
    found = [
        f"{kind}/{each['metadata']['name']}"
        for kind in KINDS
        for each in cluster.api.list(kind)
        if "fleetpack" in each["metadata"]["name"] + each["metadata"].get("namespace", "")
    ]
    for each in (*cluster.api.list("Node"), *cluster.api.list("Pod")):
        metadata, taints = each["metadata"], each["spec"].get("taints", ())
        keys = [*metadata["labels"], *metadata.get("annotations", ()), *(t["key"] for t in taints)]
        found += [key for key in keys if re.search(r"^fleetpack\.dev|/fleetpack-|deletion-", key)]
    return found


def assert_nothing_is_left(cluster):
    cluster.wait_until(
        lambda: not [x for x in leftovers(cluster) if x.startswith(("Pod/", "Job/"))]
    )
    assert leftovers(cluster) == []
    assert len(cluster.api.list("CustomResourceDefinition")) == 1


@pytest.mark.long
@pytest.mark.timeout(400)
def test_the_guide_leads_from_a_scan_to_the_first_eviction(
    sandbox, fleet, repo, site, tmp_path, monkeypatch
):
    repo.commit({"README.md": "The fleet.\n"})
    repo.git("branch", "--set-upstream-to=origin/main")
    repo.git("config", "user.name", "Test")
    repo.git("config", "user.email", "test@example.com")
    (repo.work / "token.txt").write_text(site.token)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")

    def follow(block):
        block = block.replace("CHART", str(CHART))
        return shell(sandbox, re.sub(r"https://git\.\S+", site.repo_url, block), cwd=repo.work)

    def one_pass():
        return Pod.of_job(sandbox, tmp_path / "pod").run()

    scan, observe, apply, evict = re.findall(r"```sh\n(.*?)```", GUIDE.read_text(), re.S)
    follow(scan)
    [written] = (repo.work / "fleet").glob("*.yaml")
    document = yaml.safe_load(written.read_text())
    quick = {f"fleetpack.dev/{key}": value for key, value in QUICK.items()}
    document["metadata"].setdefault("annotations", {}).update(quick)
    written.write_text(yaml.safe_dump(document))
    repo.git("commit", "--all", "--message", "Wait less")
    repo.push()

    assert "0 failures, 0 warnings" in follow(observe)
    assert "idle" in one_pass()
    assert (sandbox.api.list("GpuConsolidationPolicy"), repo.tip()) == ([], None)

    follow(apply)
    one_pass()
    assert repo.tip()
    assert fleet.wait_ready("web") == ["idle"]

    said = " ".join(follow(evict).split())
    assert "0 failures, 0 warnings" in said
    assert "was admitted" in said
    one_pass()
    assert fleet.wait_ready("web") == ["busy"]
    [row] = repo.ledger_rows()
    assert (row["node"], row["result"], row["services_down"]) == ("idle", "drained", "0")

    assert sandbox.api.get("Node", "idle")["spec"]["taints"]
    follow(apply)  # going back opens the node, while the job still may
    assert "taints" not in sandbox.api.get("Node", "idle")["spec"]
    follow("helm uninstall fleetpack --namespace fleetpack")
    assert_nothing_is_left(sandbox)
    assert repo.ledger_rows() == [row]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("kind", ["CronJob", "Deployment"])
def test_an_uninstall_in_mid_surge_leaves_only_the_crd(sandbox, fleet, repo, tmp_path, kind):
    """The CronJob's pass has been terminated by then, and the Deployment's is still running."""
    repo.commit({"policy.yaml": policy(options=QUICK)})
    values = f"repo={repo.url},step=evict,kind={kind},crds.enabled=true,fullnameOverride=packer"
    shell(sandbox, f"helm install fleetpack {CHART} -n fleetpack --create-namespace --set {values}")
    [original] = fleet.pods("web")
    sandbox.kubelet.treat_new_pods({NEVER_READY: "true"}, app="web")

    with Pod.of_job(sandbox, tmp_path / "pod", kind, "packer").spawn() as job:
        sandbox.wait_until(lambda: len(fleet.pods("web")) == 2, "a surge", timeout=120)
        assert DETACHED_LABEL in leftovers(sandbox)
        if kind == "CronJob":
            job.terminate()
            job.communicate()
        shell(sandbox, "helm uninstall fleetpack -n fleetpack")
        sandbox.wait_until(lambda: len(fleet.pods("web")) == 1, "the replacement to go")
        assert_nothing_is_left(sandbox)

    [kept] = fleet.pods("web")
    for field in ("uid", "labels", "ownerReferences"):
        assert kept["metadata"][field] == original["metadata"][field]


def test_the_documented_way_to_leave_without_helm_leaves_nothing(cluster, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    run("install", "--step", "evict", "--palette-secret", "default/palette")
    leaving = (GUIDE.parent / "operations.md").read_text().partition("## Leaving")[2]
    leaving = leaving.partition("\n## ")[0]
    shell(cluster, "".join(re.findall(r"```sh\n(.*?)```", leaving, re.S)))
    assert leftovers(cluster) == []
