"""Which local volumes are data, and which a new pod fills again."""

import pytest

from tests.support.objects import pod
from tests.support.scenes import (
    HOST,
    SAFE_TO_EVICT,
    kept,
    mounts,
    nodes_with,
    pair,
    plan,
    scratch,
    volume,
)

EPHEMERAL = {"volumes": [{"name": "v", "ephemeral": {}}]}
HUB = "/root/.cache/huggingface"


def at(path, read_only=False, env=(), **fields):
    variables = [{"name": name, "value": value} for name, value in dict(env).items()]
    mount = {"name": "v", "mountPath": path, "readOnly": read_only}
    return {"name": "c", "volumeMounts": [mount], "env": variables, **fields}


def used_by(*containers, init=()):
    return scratch("v") | {"containers": list(containers), "initContainers": list(init)}


@pytest.mark.parametrize(
    "spec",
    [
        used_by(at("/mnt/models", read_only=True), init=[at("/mnt/models")]),
        used_by({"name": "c"}, init=[at("/work")]),
        used_by(at("/mnt"), at("/mnt", name="modelcar")),
        used_by(at(HUB)),
        used_by(at("/home/user/.cache/huggingface/hub/")),
        used_by(at("/root/.cache")),
        used_by(at("/root/.cache/vllm"), at("/models", read_only=True)),
        used_by(at("/opt/nim/.cache")),
        used_by(at("/opt/nim/.cache/ngc")),
        used_by(at("/root/.triton")),
        used_by(at("/dev/shm")),
        used_by(at("/m/hub", env={"HF_HOME": "/m"})),
        used_by(at(HUB, env={"HF_HUB_OFFLINE": "1"}), init=[at("/cache")]),
        used_by(at("/root/.cache/torch")),
        used_by(at("/tmp/torchinductor_root")),
        used_by(at("/model-store", env={"NIM_CACHE_PATH": "/model-store/"})),
        used_by(at("/data", image="ghcr.io/huggingface/text-embeddings-inference:1.8")),
        scratch("istio-data", "workload-socket"),
    ],
)
def test_what_a_new_pod_rebuilds_is_no_data_unless_the_policy_says_none(spec):
    assert plan(*pair(spec=spec)).drains
    assert kept(plan(*pair(spec=spec), disposable_volumes=("none",))).reason == "LocalStorage"
    assert plan(*pair(spec=spec), disposable_volumes=("none", "v", "sidecars")).drains


@pytest.mark.parametrize(
    "spec",
    [
        used_by(at("/root/.ollama")),
        used_by(at("/mnt/models"), init=[at("/mnt/models")]),
        used_by(at("/m", read_only=True), init=[at("/m", restartPolicy="Always")]),
        used_by(at("/m", read_only=True)),
        used_by(at(HUB), at("/uploads")),
        used_by(at("/root/.cache/results")),
        used_by(at("/root/.cache/huggingface/../../data")),
        used_by(at("/data", env={"HF_HOME": "/data/hf"})),
        used_by(at(HUB, env={"HF_HUB_OFFLINE": "1"})),
        used_by(at(HUB)) | {"volumes": [{"name": "v", "hostPath": {"path": "/models"}}]},
        used_by(at("/data")) | EPHEMERAL,
        used_by(at(HUB)) | EPHEMERAL,  # the snapshot doesn't show what kind of disk it is on
        used_by(at("/app/uploads", env={"HF_HOME": "/app"})),
        scratch("tf-libs"),
    ],
)
def test_anything_else_is_data(spec):
    assert kept(plan(*pair(spec=spec))).reason == "LocalStorage"


def test_a_host_path_for_what_every_node_has_is_no_data():
    from_host = {"volumes": [{"name": "v", "hostPath": {}}]}
    clock = used_by(at("/etc/localtime")) | from_host
    assert plan(*pair(spec=clock)).drains
    assert not plan(*pair(spec=clock), disposable_volumes=("none",)).drains
    assert not plan(*pair(spec=used_by(at("/etc/localtime"), at("/data")) | from_host)).drains


def test_ollama_moves_only_if_its_models_come_along():
    image = {"image": "docker.io/ollama/ollama:0.12"}
    bare = {"containers": [{"name": "c", **image}]}
    in_memory = {"volumes": [{"name": "v", "emptyDir": {"medium": "Memory"}}]}
    on_claim = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "d"}}]}
    usual, other = used_by(at("/root/.ollama", **image)), used_by(at("/m", **image))
    named = used_by(at("/m", env={"OLLAMA_MODELS": "/m/models"}, **image))
    for lost in (bare, usual | in_memory, other | on_claim):
        assert "pulled into its container" in kept(plan(*pair(spec=lost), *volume("d"))).message
    for safe in (usual | on_claim, named | on_claim):
        assert plan(*pair(spec=safe), *volume("d")).drains
    assert plan(*pair(spec=bare, annotations=SAFE_TO_EVICT)).drains


def test_tensor_fusions_own_volumes_are_no_data():
    volumes = [{"name": "tf-data", "hostPath": {}}, {"name": "tf-libs", "emptyDir": {}}]
    marks = {"labels": {"tensor-fusion.ai/component": "client"}, "spec": {"volumes": volumes}}
    assert plan(*pair(), pod("client", "source", **marks)).drains


ON_ITS_NODE = {"nodeAffinity": {"required": nodes_with("topology.topolvm.io/node", "source")}}


@pytest.mark.parametrize("disk", [{"local": {}}, ON_ITS_NODE])
def test_a_volume_on_a_local_disk_stays_even_as_an_ephemeral_cache(disk):
    scene = pair(spec=used_by(at(HUB)) | EPHEMERAL)
    assert kept(plan(*scene, *volume("mover-v", **disk))).reason == "LocalStorage"
    assert kept(plan(*pair(spec=mounts("d")), *volume("d", **disk))).reason == "LocalStorage"
    reachable = {"required": nodes_with(HOST, "source", "target")}
    assert plan(*scene, *volume("mover-v", nodeAffinity=reachable)).drains
