"""From `scan`, by a user who may only look, to `savings`."""

from datetime import datetime

import pytest

from tests.support.commands import run

RBAC = "rbac.authorization.k8s.io"


@pytest.fixture
def viewer(cluster):
    """May list only the main kinds that planning reads, and nothing of fleetpack's own."""
    kinds = {
        "": ["nodes", "pods", "namespaces", "persistentvolumes", "persistentvolumeclaims"],
        "policy": ["poddisruptionbudgets"],
        "scheduling.run.ai": ["podgroups"],
    }
    rules = [{"apiGroups": [key], "resources": kinds[key], "verbs": ["list"]} for key in kinds]
    cluster.api.create({"kind": "ClusterRole", "metadata": {"name": "scanner"}, "rules": rules})
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "scanner"},
        "subjects": [{"apiGroup": RBAC, "kind": "User", "name": "scanner"}],
    }
    cluster.api.create({"kind": "ClusterRoleBinding", "metadata": {"name": "scanner"}, **binding})
    return cluster.kubeconfig_for_user("scanner")


def test_the_policies_of_a_scan_free_its_nodes_and_the_saving_is_counted(
    cluster, viewer, repo, reconcile, resource_versions
):
    for name in ("busy", "full", "idle"):
        cluster.fleet.add_node(name, pool="a")
    cluster.fleet.add_deployment("train", ["busy"], fraction="0.5")
    cluster.fleet.add_deployment("model", ["full"], fraction="0.7")
    cluster.fleet.add_deployment("web", ["busy", "full", "idle"], fraction="0.25")
    before = resource_versions()
    options = ("--kubeconfig", viewer, "--cost-per-hour", "3600", "--write", repo.work)
    scan = run("scan", *options, "-o", "json").json()
    assert resource_versions() == before
    assert [drain["node"] for drain in scan["consolidations"][0]["drains"]] == ["idle"]

    [written] = repo.work.glob("*-policy.yaml")
    quick = "annotations:\n    fleetpack.dev/min-ready: 1s\n"
    written.write_text(written.read_text().replace("annotations:\n", quick))
    repo.commit({})
    reconcile()
    assert cluster.fleet.wait_ready("web") == ["busy", "busy", "full"]
    cluster.fleet.remove_node("idle")
    reconcile()

    [row] = repo.ledger_rows()
    savings = run("savings", "--repo", repo.url, "-o", "json").json()
    emptied, removed, until = map(
        datetime.fromisoformat, (row["ended"], row["node_fate_seen"], savings["until"])
    )
    total = savings["total"]
    # At this price, a second is a dollar.
    assert float(total["estimatedMoney"]) == (removed - emptied).total_seconds()
    assert float(total["realisedMoney"]) == (until - removed).total_seconds() > 0
    assert (total["nodesRemoved"], total["restarts"], total["servicesDown"]) == (1, 1, 0)
