"""A pod moves only on evidence that it can be replaced, or with its team's consent."""

import pytest

from fleetpack.workloads.kinds import workload_named
from tests.support.objects import PROBE, node, pod
from tests.support.owners import (
    ROLLOUT_HASH,
    deployment,
    member,
    owned_by,
    replica,
    rollout,
    stage,
    stateful_set,
    thing,
)
from tests.support.scenes import (
    SAFE_TO_EVICT,
    default_plan,
    every_strategy,
    kept,
    moves,
    plan,
    whole,
)

A = replica("a", "source")
ALLOW = {"annotations": {"fleetpack.dev/downtime": "allow"}}
RECREATE = {"strategy": {"type": "Recreate"}}
WHOLE_GPU = {"resources": {"limits": {"nvidia.com/gpu": "1"}}}
IN_MODEL = {"gpu-fraction-container-name": "model"}
LWS = {"leaderworkerset.sigs.k8s.io/name": "llm"}
KSERVE = {"serving.kserve.io/inferenceservice": "big", "component": "predictor"}


def reasons(*scene, **options):
    """Why `source` stays under the default rules. Nothing, if it is drained."""
    result = default_plan(*stage(*scene), **options)
    return [b.reason for entry in result.kept if entry.node == "source" for b in entry.blockers]


def web(*containers, owner=None, labels=None, annotations=None, **spec):
    """An only replica with these containers, which would otherwise surge."""
    named = [{"name": "main", "image": "example/app:1"} | each for each in containers]
    spec |= {"containers": named} if named else {}
    owner = {"template": {"spec": spec}, **(owner or {})}
    return [
        replica("a", "source", spec=spec, labels=labels, annotations=annotations),
        deployment(**owner),
    ]


def beside_it(owner, labels=None, **options):
    """A second Deployment, outside the pool."""
    other = replica("o", "far", of="other", labels=labels, **options)
    return [other, deployment(name="other", metadata=owner)]


def as_made(spec):
    """The Deployment of a pod that has this spec and no fraction."""
    return deployment(template={"spec": spec, "metadata": {"annotations": {"gpu-fraction": "0"}}})


def env(**values):
    return {"env": [{"name": name, "value": value} for name, value in values.items()]}


@pytest.mark.parametrize(
    "scene",
    [
        web(PROBE),
        web({"startupProbe": {"exec": {}}}),
        web({}, readinessGates=[{"conditionType": "example.com/loaded"}]),
        web({}, owner={"spec": {"minReadySeconds": 120}}),
        web({}, {"name": "queue-proxy", **PROBE}),
        web(PROBE, {"name": "metrics"}),
        web(PROBE | env(NNODES="1") | {"args": ["--nnodes", "1"]}),
        web(PROBE | {"image": "quay.io/jupyterhub/k8s-hub:4"}),
        web(PROBE | {"image": "example/notebooklm-speech:1"}),
        web(PROBE | {"args": ['torchrun --nnodes "1" serve.py; xray start']}),
        web(PROBE | {"args": ["--data-parallel-address", "127.0.0.1"]}),
        web(PROBE | env(MASTER_ADDR="localhost")),
        web({"name": "istio-proxy"}, PROBE),
        web({}, {"name": "model", **PROBE}, annotations=IN_MODEL),
        web({}, {"name": "model", **PROBE, **env(NVIDIA_VISIBLE_DEVICES="")}),
        web(labels=LWS, annotations={"leaderworkerset.sigs.k8s.io/size": "1"}),
        web(owner={"metadata": owned_by("example.com/v1", "Model")}),
        web(labels=KSERVE),
        [
            *web(owner={"metadata": owned_by("example.com/v1", "Model")}),
            *beside_it(owned_by("example.com/v1", "Model", "another")),
        ],
        [
            *web(owner={"metadata": owned_by("example.com/v1", "Model")}),
            *beside_it(owned_by("example.com/v1", "Model"), fraction=None),
        ],
        [
            *web(owner={"metadata": owned_by("serving.kserve.io/v1beta1", "InferenceService")}),
            *beside_it(owned_by("serving.kserve.io/v1beta1", "InferenceService")),
        ],
    ],
)
def test_a_whole_replica_that_proves_its_readiness_surges(scene):
    (drain,) = default_plan(*stage(*scene)).drains
    assert [move.method for move in drain.moves] == ["surge"]


UNKNOWN = owned_by("example.com/v1", "Model")
GRAPH = {"nvidia.com/dynamo-graph-deployment-name": "llm"}
DYNAMO = {"nvidia.com/dynamo-namespace": "llm"}
DOUBTFUL = [
    (web({}), "NoProbe"),
    (web({"livenessProbe": {"exec": {}}}), "NoProbe"),
    (web({}, {"name": "istio-proxy", **PROBE}), "NoProbe"),
    (web({}, {"name": "exporter", **PROBE}), "NoProbe"),
    (web(PROBE, {"name": "model"}, annotations=IN_MODEL), "NoProbe"),
    (web(owner={"spec": RECREATE}), "Downtime"),
    ([member(0, "source"), member(1, "far"), stateful_set(2, metadata=UNKNOWN)], "UnknownOwner"),
    ([*web(labels=DYNAMO), *beside_it({}, DYNAMO)], "UnknownOwner"),
    ([pod(n, n, 0.1, owner="Model", workload="m") for n in ("source", "far")], "UnknownOwner"),
    ([*web(owner={"metadata": UNKNOWN}), *beside_it(UNKNOWN)], "UnknownOwner"),
    ([*web(owner={"metadata": UNKNOWN}), pod("o", "far", 0.1, metadata=UNKNOWN)], "UnknownOwner"),
    ([*web(labels=GRAPH), *beside_it({}, GRAPH)], "UnknownOwner"),
    (
        [
            member(n, on, metadata=owned_by("apps.kruise.io/v1beta1", "StatefulSet", "db"))
            for n, on in enumerate(("source", "far"))
        ],
        "UnknownOwner",
    ),
]


@pytest.mark.parametrize(("scene", "reason"), DOUBTFUL)
def test_a_doubtful_pod_stays_until_the_policy_or_its_namespace_allows_downtime(scene, reason):
    (blocker,) = kept(default_plan(*stage(*scene))).blockers
    assert (blocker.reason, blocker.remedy) == (reason, 'fleetpack.dev/downtime: "allow"')
    assert reasons(*scene, downtime="allow") == []
    assert reasons(*scene, thing("v1", "Namespace", "team", "", metadata=ALLOW)) == []
    assert reasons(*scene, thing("v1", "Namespace", "other", "", metadata=ALLOW)) == [reason]


def test_the_probe_must_be_on_the_container_with_the_gpu_and_a_pod_without_one_needs_none():
    def with_front(*containers):
        spec = {"containers": [{"name": "main", **containers[0]}, {"name": "b", **containers[1]}]}
        return replica("b", "source", fraction=None, spec=spec), as_made(spec)

    assert "NoProbe" in reasons(
        *with_front(WHOLE_GPU, PROBE), whole_gpu_nodes=True, threshold_percent=101
    )
    assert reasons(*with_front({}, {}), idle_gpu_nodes=True) == []


def test_a_sidecar_that_has_the_gpu_needs_its_own_probe():
    def with_sidecar(probe):
        sidecar = {"name": "model", "restartPolicy": "Always", **WHOLE_GPU, **probe}
        spec = {"containers": [{"name": "main", **PROBE}], "initContainers": [sidecar]}
        scene = replica("b", "source", fraction=None, spec=spec), as_made(spec)
        return reasons(*scene, whole_gpu_nodes=True, threshold_percent=101)

    assert "NoProbe" in with_sidecar({})
    assert "NoProbe" not in with_sidecar(PROBE)


def test_the_nearest_word_on_downtime_counts():
    never = {"annotations": {"fleetpack.dev/downtime": "never"}}
    namespace = thing("v1", "Namespace", "team", "", metadata=ALLOW)
    assert reasons(A, deployment(spec=RECREATE, metadata=ALLOW)) == []
    assert reasons(*web(owner={"spec": RECREATE}, **ALLOW)) == []
    guarded = deployment(spec=RECREATE, metadata=never)
    assert reasons(A, guarded, namespace, downtime="allow") == ["Downtime"]


def two(labels=None, annotations=None, **spec):
    """Two replicas with the same marks."""
    marks = {"labels": labels, "annotations": annotations, "spec": spec}
    return [replica("a", "source", **marks), replica("b", "far", **marks), deployment(2)]


VOLCANO = {"scheduling.k8s.io/group-name": "g"}
GROUPED = {"schedulingGroup": {"podGroupName": "g"}}
WORKER = {"containers": [{"name": "worker-container"}]}


def volcano_group(**spec):
    return thing("scheduling.volcano.sh/v1beta1", "PodGroup", "g", spec=spec)


def own_group(**policy):
    return thing("scheduling.k8s.io/v1beta1", "PodGroup", "g", spec={"schedulingPolicy": policy})


@pytest.mark.parametrize(
    ("scene", "reason"),
    [
        (web(labels={"notebook-name": "demo"}), "Notebook"),
        (
            [member(0, "source"), stateful_set(metadata=owned_by("kubeflow.org/v1", "Notebook"))],
            "Notebook",
        ),
        (web({"image": "quay.io/jupyter/pytorch-notebook:cuda12"}), "Notebook"),
        (web({"image": "tensorflow/tensorflow:latest-gpu-jupyter"}), "Notebook"),
        (web({"command": ["sh", "-c"], "args": ["jupyter lab --ip 0.0.0.0"]}), "Notebook"),
        (
            [pod("a", "source", 0.1, owner=None, labels={"component": "singleuser-server"})],
            "Notebook",
        ),
        (web({"image": "quay.io/jupyter/docker-stacks-foundation"}), "Notebook"),
        (web({"image": "apache/zeppelin:0.11"}), "Notebook"),
        (web({"command": ["python", "-m", "jupyterlab"]}), "Notebook"),
        (web({"command": ["start-notebook.py"]}), "Notebook"),
        (web({"command": ["code-server", "--auth", "none"]}), "Notebook"),
        (web({"command": ["/usr/sbin/sshd", "-D"]}), "Notebook"),
        (web(labels={"app.kubernetes.io/name": "jupyterlab"}), "Notebook"),
        (web(owner={"metadata": owned_by("kubeflow.org/v1beta1", "Workspace")}), "Notebook"),
        ([pod("a", "source", 0.1, owner="RayCluster")], "MultiNode"),
        (web({"args": ["multi-node-serving.sh leader --ray_cluster_size=2"]}), "MultiNode"),
        (web({"args": ["torchrun --nnodes=1:4"]}), "MultiNode"),
        (web({"args": ["mpirun --hostfile /etc/hosts"]}), "MultiNode"),
        (web(env(NIM_NUM_COMPUTE_NODES="2")), "MultiNode"),
        (web(labels=LWS), "MultiNode"),
        (web(env(MASTER_ADDR="llm-0.llm")), "MultiNode"),
        (web(owner={"metadata": owned_by("ray.io/v1", "RayService")}), "MultiNode"),
        (
            [
                *web(owner={"metadata": owned_by("serving.kserve.io/v1beta1", "InferenceService")}),
                replica("w", "far", of="web-worker"),
            ],
            "MultiNode",
        ),
        (web({"args": ["ray start --address=head:6379 --block"]}), "MultiNode"),
        (web({"args": ["--nnodes", "16"]}), "MultiNode"),
        (web(env(NNODES="2")), "MultiNode"),
        ([*web(labels=KSERVE), *beside_it({}, KSERVE, spec=WORKER)], "MultiNode"),
        (web(labels=KSERVE | {"multinode/role": "head"}), "MultiNode"),
        (
            [
                member(0, "source"),
                member(1, "far"),
                stateful_set(2, metadata=owned_by("kaito.sh/v1beta1", "Workspace")),
            ],
            "MultiNode",
        ),
        ([*two(annotations=VOLCANO), volcano_group(minMember=2)], "Gang"),
        (
            [*two(annotations=VOLCANO), volcano_group(minMember=1, minTaskMember={"a": 1, "b": 1})],
            "Gang",
        ),
        (two(annotations=VOLCANO), "Gang"),
        ([*two(**GROUPED), own_group(gang={"minCount": 2})], "Gang"),
        (two(workloadRef={"name": "w", "podGroup": "g"}), "Gang"),
        (two(annotations={"tensor-fusion.ai/gang-enabled": "true"}), "Gang"),
        (two(annotations={"yunikorn.apache.org/task-group-name": "g"}), "Gang"),
        (two(annotations={"gang.scheduling.koordinator.sh/name": "g"}), "Gang"),
        (two(labels={"grove.io/podgang": "g"}), "Gang"),
        (
            web(
                labels={"leaderworkerset.sigs.k8s.io/group-key": "g"},
                annotations={"leaderworkerset.sigs.k8s.io/size": "2"},
            ),
            "Gang",
        ),
    ],
)
def test_notebooks_and_parts_of_a_whole_stay_even_where_downtime_is_allowed(scene, reason):
    assert reasons(*scene, downtime="allow", evict_ownerless=True) == [reason]


@pytest.mark.parametrize(
    "scene",
    [
        [*two(annotations=VOLCANO), volcano_group(minMember=1)],
        [*two(**GROUPED), own_group(basic={})],
        two(annotations={"tensor-fusion.ai/gang-enabled": "false"}),
        web(labels={"notebook-name": "demo"}, annotations=SAFE_TO_EVICT),
    ],
)
def test_a_group_that_needs_one_member_is_no_gang_and_a_notebook_may_give_itself_up(scene):
    assert reasons(*scene) == []


@pytest.mark.parametrize(
    ("variables", "runtime", "needs_gpu"),
    [
        (env(NVIDIA_VISIBLE_DEVICES="all"), "", True),
        ({}, "nvidia", True),
        (env(NVIDIA_DRIVER_CAPABILITIES="video"), "", True),
        (env(NVIDIA_VISIBLE_DEVICES="void"), "nvidia", False),
        ({}, "", False),
    ],
)
def test_a_pod_that_uses_a_gpu_without_asking_goes_only_to_a_gpu_node(
    variables, runtime, needs_gpu
):
    spec = {"containers": [{"name": "main", **variables}], "runtimeClassName": runtime}
    scene = [node("source"), pod("video", "source", spec=spec)]
    options = {"idle_gpu_nodes": True, "steer": True}
    without_gpus = [node("cpu", 0), pod("web", "cpu")]
    assert moves(plan(*scene, *without_gpus, **options)) == ({} if needs_gpu else {"video": "cpu"})
    assert moves(plan(*scene, node("gpu"), pod("llm", "gpu", 0.8), **options)) == {"video": "gpu"}


def test_a_pod_that_uses_a_gpu_unasked_stays_if_its_scheduler_prefers_a_node_without_one():
    spec = {"containers": [{"name": "main", **env(NVIDIA_VISIBLE_DEVICES="all")}]}
    cards = {"labels": {"nvidia.com/gpu.product": "NVIDIA-L4"}}
    scene = [node("source", **cards), pod("video", "source", spec=spec)]
    scene += [node("gpu", **cards), pod("llm", "gpu", 0.8), node("cpu", 0)]

    unsteered = plan(*scene, idle_gpu_nodes=True, steer=False)
    assert moves(unsteered) == {}
    assert "to a node without GPUs" in kept(unsteered).message

    (drain,) = plan(*scene, idle_gpu_nodes=True, steer=True).drains
    assert [move.expected_on for move in drain.moves] == ["gpu"]


def test_a_pod_that_names_its_card_in_a_variable_stays():
    spec = {"containers": [{"name": "main", **PROBE, **env(NVIDIA_VISIBLE_DEVICES="GPU-1f")}]}
    scene = [replica("a", "source", fraction=None, spec=spec), as_made(spec)]
    assert reasons(*scene, idle_gpu_nodes=True) == ["PinnedDevice"]


def test_a_job_is_no_service_and_a_pod_that_stays_anyway_is_not_told_to_allow_downtime():
    job = {"owner": "Job", "spec": {"containers": [{"name": "main"}]}}
    assert reasons(pod("a", "source", 0.1, **job)) == ["RunningJob"]
    assert reasons(pod("a", "source", 0.1, owner=None)) == ["OwnerlessPod"]
    assert reasons(pod("a", "source", 0.1, **job | {"owner": "RayCluster"})) == ["MultiNode"]
    given_up = pod("a", "source", 0.1, annotations=SAFE_TO_EVICT, **job)
    (drain,) = default_plan(*stage(given_up)).drains
    assert [move.causes_downtime for move in drain.moves] == [False]


def test_a_snapshot_that_was_saved_without_probes_is_not_said_to_have_none():
    result = default_plan(*stage(*web({})), state={"shows_probes": False})
    assert result.drains
    assert "saved without probes" in result.warnings[0]


def test_a_cycle_of_owners_ends():
    assert reasons(A, deployment(metadata=owned_by("apps/v1", "Deployment", "web"))) == []


def test_a_detached_pod_of_a_rollout_still_belongs_to_it_but_is_no_replica():
    old, *owners = rollout()
    labels = old["metadata"]["labels"]
    labels["fleetpack.dev/detached-rollout"] = labels.pop(ROLLOUT_HASH)
    old["metadata"]["ownerReferences"][0]["controller"] = False
    state = whole(old, *owners)
    assert state.pods[0].workload == "team/Rollout/web"
    assert workload_named(state, "team/Rollout/web").replicas == []


def test_a_stored_journal_that_names_a_rollouts_replica_set_still_finds_its_pods():
    assert len(workload_named(whole(*rollout()), "team/ReplicaSet/web-abc").replicas) == 1


@every_strategy
def test_a_job_that_may_not_read_what_a_check_needs_evicts_nothing(strategy):
    result = plan(*stage(A), strategy=strategy, state={"forbidden": ("deployments.apps",)})
    assert (result.drains, kept(result).reason) == ((), "MissingPermission")
    assert "list deployments.apps" in kept(result).message
    assert "list deployments.apps" in result.warnings[0]


def limit_range(kind="Container", **bounds):
    return thing("v1", "LimitRange", "sizes", spec={"limits": [{"type": kind, **bounds}]})


@pytest.mark.parametrize(
    ("bounds", "why"),
    [
        (limit_range(min={"cpu": "1"}), "at least 1 cpu"),
        (limit_range(max={"memory": "1Gi"}), "limit of at most 1Gi memory"),
        (limit_range("Pod", min={"memory": "1Gi"}), "the pod to request at least 1Gi"),
        (limit_range(default={"cpu": "50m"}), "limit below its request"),
        (limit_range(default={"cpu": "1"}, maxLimitRequestRatio={"cpu": "4"}), "at most 4 times"),
        (limit_range(defaultRequest={"ephemeral-storage": "1Gi"}), "more ephemeral-storage"),
        (limit_range(min={"cpu": "lots"}), "can't be read"),
    ],
)
def test_a_limit_range_that_would_refuse_or_enlarge_the_replacement_keeps_the_pod(bounds, why):
    stays = kept(default_plan(*stage(*web(), bounds)))
    assert (stays.reason, why in stays.message) == ("LimitRange", True)


@pytest.mark.parametrize(("cpu", "expected"), [("31", []), ("32", ["NoRoom"])])
def test_a_pod_that_lacks_a_default_request_is_packed_at_its_replacements_size(cpu, expected):
    assert reasons(*web(PROBE), limit_range(defaultRequest={"cpu": cpu})) == expected


def test_a_limit_range_supplies_what_a_quota_requires():
    hard = {"hard": {"limits.cpu": "10"}, "used": {"limits.cpu": "0"}}
    scene = [*web(), thing("v1", "ResourceQuota", "cap", status=hard)]
    assert "ResourceQuota" in reasons(*scene)
    assert reasons(*scene, limit_range(default={"cpu": "2"}, max={"cpu": "4"})) == []
