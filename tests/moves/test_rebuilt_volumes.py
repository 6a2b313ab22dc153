"""Which local volumes are data, and which a new pod fills again."""

import pytest

from tests.moves.scenes import HOST, kept, mounts, nodes_with, pair, plan, scratch, volume
from tests.support.objects import pod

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
        used_by(at("/root/.triton")),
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
        scratch("tf-libs"),
    ],
)
def test_anything_else_is_data(spec):
    assert kept(plan(*pair(spec=spec))).reason == "LocalStorage"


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
