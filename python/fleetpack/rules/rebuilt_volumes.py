"""Recognises scratch volumes that a new pod fills again by itself, and so are no data."""

import posixpath
import re
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from fleetpack.gpus.signs import COMPONENT_LABEL
from fleetpack.model.containers import CACHE_VARIABLES, OFFLINE_VARIABLES, OLLAMA_MODELS, Container
from fleetpack.model.pods import Pod, Volume

_SIDECAR_VOLUMES = (
    "workload-socket",  # Istio's, like the next four
    "credential-socket",
    "workload-certs",
    "istio-data",
    "istio-envoy",
    "linkerd-proxy-init-xtables-lock",
    "kuma-sidecar-tmp",
    "consul-connect-inject-data",
    "opentelemetry-auto-instrumentation*",
    "datadog-auto-instrumentation*",
    "gke-gcsfuse-cache",
    "gke-gcsfuse-tmp",  # not its buffer, which holds writes that aren't uploaded yet
    "socket-dir",  # shared by a CSI controller's sidecars
    "tmp-dir",  # metrics-server's own certificate
)
_TENSOR_FUSION_VOLUMES = frozenset(
    {"tf-data", "tf-libs", "tf-soft-limiter", "soft-limiter", "tf-transport-shm"}
)
# A folder `.cache` as a whole counts too: by convention, all that it holds can be made again.
_CACHE_PATHS = re.compile(
    r".*/\.cache(/(huggingface|vllm|nim|ngc|triton|torch|torch_extensions|flashinfer)(/.*)?)?"
    r"|.*/\.(triton|nv)(/.*)?"  # compiled kernels
    r"|/tmp/torchinductor(_[^/]*)?"
    r"|/dev/shm"  # shared memory, whether or not the volume's medium says so
)
# Images that point their cache at another folder themselves, where a pod's spec doesn't show it.
_CACHES_OF_IMAGES = {"text-generation-inference": "/data", "text-embeddings-inference": "/data"}
# What every node has alike: its time zone, and the sockets of Datadog's agent.
_NODE_FILES = re.compile(r"/etc/(localtime|timezone)|/usr/share/zoneinfo(/.*)?|/var/run/datadog")
_OLLAMA = "ollama"


def is_sidecar_scratch(volume: Volume) -> bool:
    """Return whether the volume holds only the sockets and temporary files of a known sidecar."""
    return any(fnmatchcase(volume.name, pattern) for pattern in _SIDECAR_VOLUMES)


def is_tensor_fusions(pod: Pod, volume: Volume) -> bool:
    """Return whether TensorFusion added the volume, for its own libraries and sockets."""
    return volume.name in _TENSOR_FUSION_VOLUMES and COMPONENT_LABEL in pod.metadata.labels


def is_on_every_node(pod: Pod, volume: Volume) -> bool:
    """Return whether a hostPath volume is mounted only for files that any other node has too."""
    paths = [
        posixpath.normpath(mount.mount_path)
        for container in (*pod.spec.containers, *pod.spec.init_containers)
        for mount in container.volume_mounts
        if mount.name == volume.name
    ]
    return bool(paths) and all(map(_NODE_FILES.fullmatch, paths))


def has_models_in_container(pod: Pod) -> bool:
    """Return whether the pod runs Ollama with no volume on a disk for the models that people pull.

    A replacement would be Ready at once, and have no model to serve.
    """
    for container in pod.spec.containers:
        if _OLLAMA in container.image and container.image_name == _OLLAMA:
            in_memory = {v.name for v in pod.spec.volumes if v.empty_dir and v.empty_dir.medium}
            folder = container.variable(OLLAMA_MODELS) or "/root/.ollama/models"
            paths = (m.mount_path for m in container.volume_mounts if m.name not in in_memory)
            if not any(
                ".ollama" in path or PurePosixPath(folder).is_relative_to(path) for path in paths
            ):
                return True
    return False


def is_rebuilt(pod: Pod, volume: Volume) -> bool:
    """Return whether all that is written to the volume would be written again in a new pod.

    That holds for what init containers write, and for a known cache. A volume that shows no mount
    is data, since a trimmed dump may have lost its mounts.
    """
    inits = pod.spec.init_containers
    writes = [
        (container, mount.mount_path)
        for container in pod.spec.lasting_containers
        for mount in container.volume_mounts
        if mount.name == volume.name and not mount.read_only
    ]
    # KServe's sidecar for a model in an image puts only a link to that image in the volume.
    if any(container.name.startswith("modelcar") for container, _ in writes):
        return True
    filled = any(mount.name == volume.name for each in inits for mount in each.volume_mounts)
    if not writes:
        return filled
    # A server that may not download has its models from an init container, or else by hand.
    if not filled and any(_is_offline(container) for container, _ in writes):
        return False
    return all(_is_cache(container, posixpath.normpath(path)) for container, path in writes)


def _is_offline(container: Container) -> bool:
    values = (each.value for each in container.env if each.name in OFFLINE_VARIABLES)
    return any(value.lower() not in ("0", "false", "no", "off") for value in values)


def _is_cache(container: Container, path: str) -> bool:
    named = [each.value for each in container.env if each.name in CACHE_VARIABLES and each.value]
    if home := container.variable("HF_HOME"):
        named.append(f"{home}/hub")
    return (
        bool(_CACHE_PATHS.fullmatch(path))
        or path in map(posixpath.normpath, named)
        or path == _CACHES_OF_IMAGES.get(container.image_name)
    )
