"""What a policy, a Namespace or an owner says about a pod, with no edit of the pod."""

import pytest

from fleetpack.model.selectors import LabelSelector
from tests.support.objects import node, pod
from tests.support.owners import deployment, member, replica, stage, stateful_set, thing
from tests.support.scenes import (
    SAFE_TO_EVICT,
    budget,
    drained,
    kept,
    moves,
    pair,
    plan,
    scratch,
    static,
)

OURS = {"fleetpack.dev/do-not-disrupt": "true"}
ISTIO = ("workload-socket", "credential-socket", "workload-certs", "istio-data")
A = replica("a", "source")
JOB = pod("step", "source", 0.1, owner="Job", workload="nightly-1", annotations=SAFE_TO_EVICT)
SCHEDULED = {"ownerReferences": [{"kind": "CronJob", "name": "nightly", "controller": True}]}


@pytest.mark.parametrize(
    ("spec", "disposable", "goes"),
    [
        (scratch("hf-cache"), ("hf-cache",), True),
        (scratch("hf-cache", "data"), ("*-cache",), False),
        (scratch("hf-cache", "data"), ("*",), True),
        (scratch(*ISTIO, "linkerd-proxy-init-xtables-lock"), ("sidecars",), True),
        (scratch(*ISTIO, "hf-cache"), ("sidecars",), False),
        (scratch("gke-gcsfuse-buffer"), ("sidecars",), False),
        ({"volumes": [{"name": "data", "hostPath": {"path": "/data"}}]}, ("*",), False),
    ],
)
def test_only_the_listed_empty_dirs_are_disposable(spec, disposable, goes):
    assert bool(plan(*pair(spec=spec), disposable_volumes=disposable).drains) == goes


@pytest.mark.parametrize("strategy", ["gpu-only", "first-fit"])
def test_excluded_pods_keep_their_nodes(strategy):
    def reasons(**options):
        result = plan(
            *pair(), pod("agent", "source", owner="DaemonSet"), strategy=strategy, **options
        )
        return [entry.reason for entry in result.kept if entry.node == "source"]

    assert reasons(exclude_namespaces=("prod", "te*")) == ["Excluded"]
    assert reasons(exclude_namespaces=("tea",)) == []
    assert reasons(exclude_pods=LabelSelector({"app": "mover"})) == ["Excluded"]
    assert reasons(exclude_pods=LabelSelector({"app": "agent"})) == []


@pytest.mark.parametrize(
    ("scene", "named"),
    [
        (
            [A, thing("v1", "Namespace", "team", "", metadata={"annotations": OURS})],
            "Namespace team",
        ),
        ([A, thing("v1", "Namespace", "team", "", metadata={"labels": OURS})], "Namespace team"),
        ([A, deployment(metadata={"annotations": OURS})], "Deployment web"),
        ([member(0, "source"), stateful_set(metadata={"annotations": OURS})], "StatefulSet db"),
        (
            [JOB, thing("batch/v1", "Job", "nightly-1", metadata={"annotations": OURS})],
            "Job nightly-1",
        ),
        (
            [
                JOB,
                thing("batch/v1", "Job", "nightly-1", metadata=SCHEDULED),
                thing("batch/v1", "CronJob", "nightly", metadata={"annotations": OURS}),
            ],
            "CronJob nightly",
        ),
    ],
)
def test_an_opt_out_above_the_pod_is_honoured(scene, named):
    stays = kept(plan(*stage(*scene)))
    assert (stays.reason, named in stays.message) == ("OptedOut", True)


@pytest.mark.parametrize(
    ("where", "key", "blocks", "allows"),
    [
        ("annotations", "descheduler.alpha.kubernetes.io/prefer-no-eviction", "", None),
        ("annotations", "scheduling.koordinator.sh/eviction-cost", "2147483647", "100"),
        ("labels", "tensor-fusion.ai/do-not-disrupt", "true", "false"),
        ("labels", "spotinst.io/restrict-scale-down", "true", "false"),
        ("labels", "autoscaling.cast.ai/removal-disabled", "true", "false"),
        ("annotations", "autoscaling.cast.ai/removal-disabled", "true", "false"),
    ],
)
def test_the_opt_outs_of_other_tools_are_honoured(where, key, blocks, allows):
    stays = kept(plan(*pair(**{where: {key: blocks}})))
    assert (stays.reason, key in stays.message) == ("OptedOut", True)
    assert plan(*pair(**{where: {key: allows} if allows else {}})).drains


def test_a_node_that_another_tool_protects_or_empties_stays():
    def reason(label):
        return kept(plan(*pair(source={"labels": {label: "true"}}))).reason

    assert reason("tensor-fusion.ai/do-not-disrupt") == "OptedOut"
    assert reason("tensor-fusion.ai/defrag-source") == "Leaving"


def test_a_pod_without_a_controller_goes_if_it_is_marked_safe():
    assert moves(plan(*pair(owner=None, annotations=SAFE_TO_EVICT))) == {"mover": None}


def test_a_gpu_node_with_only_cpu_pods_is_not_empty_and_can_be_a_candidate():
    scene = stage(pod("web", "source"), node("bare"), static("mirror", "bare"))
    (blocker,) = kept(plan(*scene)).blockers
    assert (blocker.reason, blocker.remedy) == ("IdleGpus", 'fleetpack.dev/idle-gpu-nodes: "true"')
    roles = {usage.node: usage.role for usage in plan(*scene).nodes}
    assert (roles["source"], roles["bare"]) == ("kept", "empty")
    result = plan(*scene, idle_gpu_nodes=True, steer=True)
    assert (drained(result), moves(result), result.gpus_freed) == (["source"], {"web": "target"}, 1)
    assert (kept(result, "bare").reason, kept(result, "bare").blockers) == ("Empty", ())


def test_every_blocker_is_given_at_once_with_a_line_that_keeps_what_the_policy_has():
    scene = [
        node("source", 8),
        pod("a", "source", gpus=1, spec=scratch("hf-cache", "logs", *ISTIO)),
        pod("b", "source", gpus=1, spec=scratch("models"), owner="Job"),
        budget("strict", 0, {"app": "a"}),
    ]
    volumes = 'fleetpack.dev/disposable-volumes: "logs,hf-cache,models"'
    found = kept(plan(*scene, disposable_volumes=("logs",))).blockers
    assert [(blocker.reason, blocker.pod, blocker.remedy) for blocker in found] == [
        ("NoFractionalPods", None, 'fleetpack.dev/whole-gpu-nodes: "true"'),
        ("RunningJob", "team/b", None),
        ("LocalStorage", "team/a", volumes),
        ("LocalStorage", "team/b", volumes),
        ("DisruptionBudget", "team/a", None),
    ]


def test_a_notebook_is_not_told_to_get_a_controller():
    stays = kept(plan(*pair(owner=None, labels={"component": "singleuser-server"})))
    assert (stays.reason, "notebook" in stays.message) == ("OwnerlessPod", True)
    assert "controller" not in stays.message


def test_gpu_only_warns_of_the_volumes_and_jobs_that_it_destroys():
    scene = pair(owner="Job", spec=scratch("checkpoints", "logs"))
    assert plan(*scene, strategy="gpu-only", disposable_volumes=("logs",)).warnings == (
        "draining source loses the data in local volumes: team/mover (checkpoints)",
        "draining source stops running Jobs, which lose their progress: team/mover",
    )
