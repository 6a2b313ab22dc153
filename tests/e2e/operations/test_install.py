"""`install` on a cluster, the first time and again."""

import pytest

from fleetpack.kinds.crds import GENERATED_ANNOTATION, definition
from fleetpack.kinds.registry import kind_named
from fleetpack.model.names import DRAINING_TAINT
from tests.support.commands import run
from tests.support.jobs import container_of, job_in, printed

REPO = "https://git.example.com/platform/fleet.git"
CRD = "gpunodes.tensor-fusion.ai"


def results(*arguments):
    return dict(line.split(" ", 1) for line in run("install", *arguments).stdout.splitlines())


def changes(*arguments):
    return {name: result for name, result in results(*arguments).items() if result != "exists"}


def job_arguments(cluster, kind="CronJob"):
    return container_of(cluster.api.get(kind, "fleetpack", "fleetpack"))["args"]


def test_installing_again_changes_only_what_is_asked(cluster):
    assert results()["CronJob/fleetpack/fleetpack"] == "created"
    assert cluster.api.get("CronJob", "fleetpack", "fleetpack")["spec"]["suspend"] is True
    run("install", "--repo", REPO, "--path", "gpu", "--step", "evict", "--", "--prune")
    assert changes() == {}

    assert changes("--image", "example/fleetpack:2").keys() == {
        "CronJob/fleetpack/fleetpack",
        "ServiceAccount/fleetpack/fleetpack",
    }
    wanted = ["reconcile", f"--repo={REPO}", "--path=gpu", "--pass-budget=5m", "--prune"]
    assert job_arguments(cluster) == wanted
    run("install", "--no-options")
    assert job_arguments(cluster) == wanted[:-1]

    run("install", "--reset", "--repo", REPO)
    assert job_arguments(cluster) == [
        "reconcile",
        "--dry-run",
        f"--repo={REPO}",
        "--pass-budget=5m",
    ]


def test_what_is_no_longer_wanted_is_removed(cluster):
    run(
        "install",
        "--repo",
        REPO,
        "--step",
        "evict",
        "--allow",
        "none",
        "--palette-secret",
        "default/palette",
    )
    made = changes("--reset", "--repo", REPO, "--step", "apply", "--workload", "deployment")
    assert {name for name, result in made.items() if result == "deleted"} == {
        "CronJob/fleetpack/fleetpack",
        "ClusterRole/fleetpack-evict",
        "ClusterRoleBinding/fleetpack-evict",
        "Role/default/fleetpack-palette",
        "RoleBinding/default/fleetpack-palette",
    }
    assert {"--no-evict", "--watch"} <= set(job_arguments(cluster, "Deployment"))


@pytest.mark.parametrize("paused", [False, True])
def test_a_node_is_opened_before_the_right_to_open_it_goes_and_a_pause_is_as_it_was(
    cluster, proxy, paused
):
    run("install", "--repo", REPO, "--step", "evict")
    cluster.fleet.add_node(
        "n",
        labels={"fleetpack.dev/drain": "draining"},
        annotations={"fleetpack.dev/drain-journal": '{"format": 1, "instance": "fleetpack"}'},
        taints=[{"key": DRAINING_TAINT, "effect": "NoSchedule"}],
    )
    if paused:
        run("pause", "--for", "1h")
    pause, seen = run("status", "-o", "json").json()["pause"], []

    def look(_request):
        is_paused = bool(cluster.api.find("ConfigMap", "fleetpack-pause", "fleetpack"))
        seen.append((cluster.api.get("Node", "n")["spec"].get("taints"), is_paused))

    proxy.on("DELETE", "/fleetpack-surge$").before(look)
    run("install", "--step", "apply", "--kubeconfig", proxy.kubeconfig)
    assert seen == [(None, True)]
    assert run("status", "-o", "json").json()["pause"] == pause


def test_a_job_s_records_are_forgotten_only_once_the_job_is_gone(cluster):
    run("install")
    run("pause")
    cluster.api.create({"kind": "ConfigMap", "metadata": {"name": "own", "namespace": "fleetpack"}})
    assert "still needs its records" in run("forget", code=1).stderr
    cluster.api.delete("CronJob", "fleetpack", "fleetpack")
    assert run("forget").stdout == "ConfigMap/fleetpack/fleetpack-pause deleted\n"


def test_beside_a_job_that_another_tool_manages_nothing_is_installed(cluster, proxy):
    job = job_in(printed("--repo", REPO, "--workload", "deployment"))
    cluster.api.apply(job, manager="argocd-controller")
    result = run("install", "--step", "observe", "--kubeconfig", proxy.kubeconfig, code=1)
    assert "Deployment/fleetpack/fleetpack is managed by argocd-controller" in result.output
    assert "fleetpack cleanup" in result.output
    assert proxy.writes == []


def test_an_upgrade_does_not_restart_a_job_that_someone_has_suspended(cluster):
    run("install", "--repo", REPO)
    suspended = {"spec": {"suspend": True}}
    cluster.api.patch("CronJob", "fleetpack", suspended, "fleetpack", manager="kubectl-patch")
    assert ".spec.suspend" in run("install", "--image", "example/fleetpack:2", code=1).stderr
    assert cluster.api.get("CronJob", "fleetpack", "fleetpack")["spec"]["suspend"] is True


@pytest.mark.parametrize("refused", ["/customresourcedefinitions", "/cronjobs/"])
def test_if_the_cluster_refuses_one_part_nothing_is_installed(sandbox, proxy, refused):
    proxy.on("GET", "/customresourcedefinitions/virtualmachineclasses").fail(404)
    proxy.on("POST" if "custom" in refused else "PATCH", refused).fail(422, message="too costly")
    result = run("install", "-n", "trial", "--kubeconfig", proxy.kubeconfig, code=1)
    assert "nothing was changed" in result.stderr
    assert "too costly" in result.stderr
    assert {write.path for write in proxy.writes} <= {"/api/v1/namespaces/trial"}
    sandbox.wait_until(lambda: gone(sandbox.api.find("Namespace", "trial")))


def gone(found):
    return found is None or "deletionTimestamp" in found["metadata"]


def test_powers_are_remembered_and_go_with_the_evict_step(cluster):
    run("install", "--repo", REPO, "--step", "evict")
    assert changes() == {}
    assert [
        name for name, result in changes("--allow", "steer").items() if result == "deleted"
    ] == [
        "ClusterRoleBinding/fleetpack-surge",
        "ClusterRole/fleetpack-surge",
    ]
    assert changes("--step", "apply")["Role/fleetpack/fleetpack-steer"] == "deleted"
    again = changes("--step", "evict")
    assert again["Role/fleetpack/fleetpack-steer"] == "created"
    assert "ClusterRole/fleetpack-surge" not in again


def test_two_instances_share_no_role(cluster):
    first, second = changes("--no-crds"), results("--no-crds", "-n", "second")
    assert any(name.startswith("ClusterRole/") for name in first)
    assert not first.keys() & second.keys()


@pytest.fixture
def rewrite_crd(cluster):
    """Writes the CRD without its printer columns, as someone else; ours is back afterwards."""
    path = cluster.api.path("CustomResourceDefinition", CRD)

    def rewrite(manager, annotations, columns=False):
        stored = cluster.api.request("GET", path)
        stored["metadata"]["annotations"] = annotations
        stored["spec"] = definition(kind_named("GPUNode"))["spec"]
        if not columns:
            del stored["spec"]["versions"][0]["additionalPrinterColumns"]
        cluster.api.request("PUT", path, stored, params={"fieldManager": manager})

    yield rewrite
    rewrite("fleetpack", {})
    rewrite("fleetpack", {GENERATED_ANNOTATION: "true"}, columns=True)


@pytest.mark.parametrize(
    ("manager", "annotations", "upgraded"),
    [
        ("fleetpack", {GENERATED_ANNOTATION: "true"}, True),
        ("helm", {}, False),
        ("kubectl-client-side-apply", {GENERATED_ANNOTATION: "true"}, False),
    ],
    ids=["an older release's", "the vendor's", "the vendor's, applied over ours"],
)
def test_only_our_own_crd_is_upgraded(cluster, rewrite_crd, manager, annotations, upgraded):
    rewrite_crd(manager, annotations)
    assert changes("--crds-only") == (
        {f"CustomResourceDefinition/{CRD}": "updated"} if upgraded else {}
    )
    [version] = cluster.api.get("CustomResourceDefinition", CRD)["spec"]["versions"]
    assert ("additionalPrinterColumns" in version) == upgraded
