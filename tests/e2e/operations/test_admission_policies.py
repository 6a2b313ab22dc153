"""What the API server lets the job do to pods, on the oldest Kubernetes that we support."""

import pytest

from fleetpack.cluster.client import Target
from fleetpack.cluster.connection import Connection, connect
from fleetpack.cluster.errors import AdmissionError, ClusterError, ForbiddenError
from fleetpack.install.installer import OLDEST_KUBERNETES
from fleetpack.model.names import (
    ANCHOR_IMAGE,
    ANCHOR_LABEL,
    DELETION_COST,
    DETACHED_LABEL,
    PLACEHOLDER_LABEL,
    REVISION_LABEL,
)
from fleetpack.model.resources import PODS
from fleetpack.sandbox.cluster import Sandbox
from fleetpack.sandbox.errors import ApiError
from tests.support.commands import run
from tests.support.kinds import vm_class
from tests.support.objects import merged

pytestmark = pytest.mark.servers

COST = DELETION_COST.replace("/", "~1")
HOME = Target(PODS, namespace="fleetpack")
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
PAUSE = {"name": "pause", "image": ANCHOR_IMAGE, "securityContext": RESTRICTED}
ANOTHER_OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "other", "uid": "other"}
PLACEHOLDER = {"name": "placeholder", "labels": {PLACEHOLDER_LABEL: "true"}}
ANCHOR = {
    "metadata": {"name": "anchor", "labels": {ANCHOR_LABEL: "true"}},
    "spec": {"nodeName": "n", "automountServiceAccountToken": False, "containers": [PAUSE]},
}


@pytest.fixture(scope="module")
def oldest():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLEETPACK_SANDBOX_KUBERNETES", "{}.{}".format(*OLDEST_KUBERNETES))
        sandbox = Sandbox()
    with sandbox:
        run("install", "--step", "evict", "--kubeconfig", sandbox.kubeconfig)
        sandbox.fleet.add_node("n")
        yield sandbox


@pytest.fixture(scope="module")
def web(oldest):
    [pod] = oldest.fleet.add_deployment("web", ["n"])
    oldest.api.patch("Pod", pod["metadata"]["name"], {"metadata": {"annotations": {"team": "a"}}})
    return pod


@pytest.fixture(scope="module")
def job(oldest, web):
    """The job's client, once both policies are in force. It changes nothing."""
    kubeconfig = oldest.kubeconfig_for_service_account("fleetpack", "fleetpack")
    client = connect(Connection(kubeconfig)).as_dry_run()
    assert client.version() == OLDEST_KUBERNETES
    for attempt in (
        lambda: client.create(HOME, anchor(image="other")),
        lambda: patch(client, web, replace("/spec/containers/0/image", "other")),
    ):
        oldest.wait_until(lambda attempt=attempt: refusal(attempt) is AdmissionError, "a policy")
    return client


def refusal(attempt):
    try:
        attempt()
    except ClusterError as error:
        return type(error)
    return None


def anchor(spec=None, **container):
    return merged(ANCHOR, {"spec": {"containers": [PAUSE | container], **(spec or {})}})


def patch(job, pod, *operations):
    return job.json_patch(Target(PODS, pod["metadata"]["name"], "default"), operations)


def replace(path, value):
    return {"op": "add", "path": path, "value": value}


def label(key):
    return "/metadata/labels/" + key.replace("/", "~1")


def test_the_crds_are_installed_and_their_rules_hold(oldest):
    with pytest.raises(ApiError, match=r"memory\.max must not be less than min"):
        oldest.api.create(vm_class(sizingPolicies=[{"memory": {"min": "2Gi", "max": "1Gi"}}]))
    oldest.api.create(vm_class(sizingPolicies=[{"memory": {"min": 1024, "max": "1Ki"}}]))


DETACH = (
    {"op": "move", "from": label(REVISION_LABEL), "path": label(DETACHED_LABEL)},
    replace("/metadata/ownerReferences/0/controller", False),
)


def test_the_job_may_detach_a_pod(job, web):
    assert patch(job, web, *DETACH)["metadata"]["labels"][DETACHED_LABEL]


def test_a_job_that_may_only_steer_sets_deletion_costs_and_detaches_no_pod(oldest, web):
    options = ("--step", "evict", "--allow", "steer", "-n", "other")
    run("install", *options, "--kubeconfig", oldest.kubeconfig)
    job = connect(Connection(oldest.kubeconfig_for_service_account("fleetpack", "other")))
    job = job.as_dry_run()
    oldest.wait_until(lambda: refusal(lambda: patch(job, web, DETACH[0])) is AdmissionError)
    assert patch(job, web, replace("/metadata/annotations/" + COST, "-0050"))


@pytest.mark.parametrize(("old", "allowed"), [("-0010", True), ("-10", False), ("7", False)])
def test_the_job_may_change_only_its_own_deletion_costs(oldest, job, old, allowed):
    metadata = {"name": f"cost{old}", "annotations": {DELETION_COST: old}}
    pod = connect(Connection(oldest.kubeconfig)).create(
        Target(PODS, namespace="default"), {**ANCHOR, "metadata": metadata}
    )
    path = "/metadata/annotations/" + COST
    for change in (replace(path, "-0020"), {"op": "remove", "path": path}):
        refused = refusal(lambda change=change: patch(job, pod, change))
        assert refused is (None if allowed else AdmissionError)


@pytest.mark.parametrize(
    "change",
    [
        replace("/spec/containers/0/image", "other"),
        replace("/spec/activeDeadlineSeconds", 1),
        replace(label("app"), "other"),
        replace(label("new"), "x"),
        replace(label(REVISION_LABEL), "other"),
        {"op": "remove", "path": label("app")},
        {"op": "move", "from": label("app"), "path": label(DETACHED_LABEL)},
        replace("/metadata/annotations", {"a": "b"}),
        replace("/metadata/annotations/" + COST, "-5"),
        replace("/metadata/finalizers", ["example.com/hold"]),
        replace("/metadata/ownerReferences/-", ANOTHER_OWNER),
        replace("/metadata/ownerReferences/0/name", "another"),
        {"op": "remove", "path": "/metadata/ownerReferences"},
    ],
)
def test_the_job_may_change_nothing_else_of_a_pod(job, web, change):
    assert refusal(lambda: patch(job, web, change)) is AdmissionError


@pytest.mark.parametrize(
    "pod",
    [
        {**ANCHOR, "metadata": {"name": "unlabelled"}},
        anchor(image="other"),
        anchor(command=["sh"]),
        anchor(livenessProbe={"tcpSocket": {"port": 80}}),
        anchor(envFrom=[{"secretRef": {"name": "fleetpack-git"}}]),
        anchor(env=[{"name": "A", "valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}}]),
        anchor({"initContainers": [PAUSE | {"name": "first"}]}),
        anchor({"volumes": [{"name": "git", "secret": {"secretName": "fleetpack-git"}}]}),
        anchor({"serviceAccountName": "fleetpack"}),
        anchor({"automountServiceAccountToken": True}),
        anchor({"nodeName": ""}),
        {**ANCHOR, "metadata": PLACEHOLDER},
    ],
)
def test_the_job_may_create_no_pod_but_an_anchor_or_a_placeholder(job, pod):
    assert refusal(lambda: job.create(HOME, pod)) is AdmissionError


def test_the_job_may_create_and_delete_only_its_own_pods_and_only_at_home(oldest, job, web):
    def delete(pod):
        metadata = pod["metadata"]
        target = Target(PODS, metadata["name"], metadata["namespace"])
        return refusal(lambda: job.delete(target, metadata["uid"]))

    admin = connect(Connection(oldest.kubeconfig))
    job.create(HOME, ANCHOR)
    job.create(HOME, {**anchor({"nodeName": ""}), "metadata": PLACEHOLDER})
    assert delete(admin.create(HOME, ANCHOR)) is None
    assert delete(admin.create(HOME, {**ANCHOR, "metadata": {"name": "job"}})) is AdmissionError
    assert delete(web) is AdmissionError
    assert delete(admin.create(Target(PODS, namespace="default"), ANCHOR)) is AdmissionError
    assert refusal(lambda: job.create(Target(PODS, namespace="default"), ANCHOR)) is ForbiddenError
