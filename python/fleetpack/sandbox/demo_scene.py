"""The demo's fleet, its Git repository, and a witness to what happens to one service."""

import shutil
import time
from pathlib import Path
from typing import NamedTuple, Self

import git

from fleetpack.sandbox.api import Json
from fleetpack.sandbox.cluster import Sandbox
from fleetpack.sandbox.fleet import POOL_LABEL, Place
from fleetpack.sandbox.kubelet import READY_DELAY, is_ready
from fleetpack.sandbox.mirror import Mirror
from fleetpack.support.files import MANIFESTS

ONLY_REPLICA = "ocr"
_POOL = "pool-a"
_NODES = [f"gpu-{number}" for number in range(1, 7)]
_GPUS = 2
_GPU_MEMORY = 23034
_NODE_LABELS = {
    "nvidia.com/gpu.product": "NVIDIA-L4",
    "nvidia.com/gpu.count": str(_GPUS),
    **{f"cpu-feature.node.kubevirt.io/{name}": "true" for name in ("aes", "avx", "avx2", "sse2")},
}
_WORKLOADS: list[tuple[str, str, str, list[Place]]] = [
    ("chat", "assistant", "0.6", [("gpu-1", 0), ("gpu-1", 1), ("gpu-2", 0)]),
    ("search", "embedder", "0.25", [("gpu-1", 0), ("gpu-3", 0), ("gpu-4", 0)]),
    ("search", "reranker", "0.5", [("gpu-2", 1), ("gpu-4", 0)]),
    ("speech", "transcriber", "0.3", [("gpu-3", 1), ("gpu-5", 0)]),
    ("vision", ONLY_REPLICA, "0.15", [("gpu-6", 0)]),
]
_AUTHOR = git.Actor("fleetpack demo", "demo@fleetpack.invalid")


class Sighting(NamedTuple):
    seconds: float
    news: str
    ready: int


class Witness:
    """Follows one workload's pods with a watch of its own, inside a `with` block."""

    def __init__(self, sandbox: Sandbox, app: str) -> None:
        self._api, self._app = sandbox.api, app
        self._pods = Mirror(sandbox.api, "Pod")
        self._ready: set[str] = set()
        self._began = 0.0
        self.sightings: list[Sighting] = []

    def __enter__(self) -> Self:
        self._pods.listen(self._on_pod)
        self._pods.start()
        self._catch_up()
        return self

    def __exit__(self, *_: object) -> None:
        self._catch_up()
        self._pods.stop()

    def _catch_up(self) -> None:
        pods = self._api.list("Pod", labels=f"app={self._app}")
        ready = {pod["metadata"]["uid"] for pod in pods if is_ready(pod)}
        self._pods.catch_up(lambda: self._ready == ready)

    def _on_pod(self, before: Json | None, after: Json | None) -> None:
        pod = after or before
        if not pod or pod["metadata"].get("labels", {}).get("app") != self._app:
            return
        note = self._ready.add if after and is_ready(after) else self._ready.discard
        note(pod["metadata"]["uid"])
        if _state(after) != _state(before):
            self._began = self._began or time.monotonic()
            news = f"{pod['metadata']['name']} {_state(after)}"
            self.sightings.append(Sighting(time.monotonic() - self._began, news, len(self._ready)))


def _state(pod: Json | None) -> str:
    if pod is None:
        return "has gone"
    if "deletionTimestamp" in pod["metadata"]:
        return "is stopping"
    if not (node := pod["spec"].get("nodeName")):
        return "waits for a node"
    return f"is Ready on {node}" if is_ready(pod) else f"starts on {node}"


def build_fleet(sandbox: Sandbox) -> None:
    fleet = sandbox.fleet
    for name in _NODES:
        fleet.add_node(name, gpus=_GPUS, pool=_POOL, gpu_memory=_GPU_MEMORY, labels=_NODE_LABELS)
    fleet.add_daemon_set("device-plugin")
    for namespace, name, fraction, places in _WORKLOADS:
        in_pool = {"nodeSelector": {POOL_LABEL: _POOL}}
        fleet.add_deployment(name, places, namespace=namespace, fraction=fraction, spec=in_pool)
    fleet.add_pdb("transcriber", namespace="speech", max_unavailable=0)
    fleet.add_pdb(ONLY_REPLICA, namespace="vision", min_available=1)
    sandbox.kubelet.treat_new_pods({READY_DELAY: "2"}, app=ONLY_REPLICA)  # it loads its model


def wait_until_whole(sandbox: Sandbox) -> int:
    """Wait until all the demo's replicas are Ready, and return how many there are."""
    return sum(len(sandbox.fleet.wait_ready(name, namespace)) for namespace, name, *_ in _WORKLOADS)


def make_repository(folder: Path) -> git.Repo:
    shutil.copytree(MANIFESTS / "examples", folder)
    repository = git.Repo.init(folder, initial_branch="main")
    repository.index.add([path.name for path in folder.glob("*.yaml")])
    repository.index.commit(
        "Describe the fleet", author=_AUTHOR, committer=_AUTHOR, skip_hooks=True
    )
    return repository
