"""Joins a real control plane, the stand-ins, and ways to add nodes and pods, into one object.

with Sandbox() as sandbox:
    sandbox.fleet.add_node("a", gpus=2, pool="t4")
    sandbox.fleet.add_deployment("web", [("a", 0), ("a", 1)], fraction="0.25")
    print(sandbox.kubectl("get", "pods", "-o", "wide"))
"""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Self

import msgspec

from fleetpack.sandbox import loader
from fleetpack.sandbox.api import Json
from fleetpack.sandbox.autoscaler import Autoscaler, InstanceType
from fleetpack.sandbox.binaries import binary
from fleetpack.sandbox.control_plane import API_SERVER, SCHEDULER, ControlPlane
from fleetpack.sandbox.errors import SandboxError
from fleetpack.sandbox.fleet import Fleet
from fleetpack.sandbox.hami import Hami
from fleetpack.sandbox.kai.queues import DEFAULT_PARENT, UNLIMITED, Queue, Queues
from fleetpack.sandbox.kai.real import RealKai, chosen_assets
from fleetpack.sandbox.kai.scheduler import Kai
from fleetpack.sandbox.kubelet import Kubelet
from fleetpack.sandbox.machines import Machines
from fleetpack.sandbox.mirror import Mirror
from fleetpack.sandbox.processes import retry_if_port_taken
from fleetpack.sandbox.reset import Baseline
from fleetpack.sandbox.stand_in import StandIn
from fleetpack.sandbox.waiting import wait_until


class Sandbox:
    """A cluster that runs from construction until `close`, or until this process ends."""

    wait_until = staticmethod(wait_until)

    def __init__(self) -> None:
        self._kai_assets = chosen_assets()
        self._cleanup = retry_if_port_taken(self._start)

    def _start(self) -> ExitStack:
        with ExitStack() as cleanup:
            self.control_plane = ControlPlane(cleanup)
            self.api = self.control_plane.api
            self.server = self.control_plane.server
            self.kubeconfig = self.control_plane.kubeconfig
            self.directory = self.control_plane.directory
            self._pods, self._nodes = Mirror(self.api, "Pod"), Mirror(self.api, "Node")
            self.kubelet = Kubelet(self.api, self._pods)
            self._queues = Queues(self.api, self._pods, self._nodes)
            self.kai = (
                RealKai(self.control_plane, self._pods, self._queues, self._kai_assets)
                if self._kai_assets
                else Kai(self.api, self._pods, self._nodes, self._queues)
            )
            self.fleet = Fleet(self.control_plane, self._nodes, self.kai.staging)
            for part in (self._pods, self._nodes, self.kubelet, self._queues, self.kai):
                cleanup.callback(part.stop)
                part.start()
            self._baseline = Baseline(self.control_plane)
            return cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    def reset(self, *, crds: bool = False) -> None:
        """Remove every object made since the start, CRDs only if asked, and undo any pause."""
        if API_SERVER not in self.control_plane.processes.pids:
            self.start_api_server()
        self.start_schedulers()
        self.kubelet.pause()
        try:
            with self.kai.staging(bulk=True):
                self._queues.clear()
                self._baseline.restore(crds=crds)
                self._pods.catch_up(lambda: not self._pods.all())
                self._nodes.catch_up(lambda: not self._nodes.all())
                self.kai.reset()
        finally:
            self.kubelet.reset()
            self.kubelet.resume()
        if crds:
            self.api.forget_kinds()

    def load(self, snapshot: Path | Json) -> None:
        """Recreate the nodes and pods of a `kubectl get -o json` List, with the pods' owners."""
        listing: Json = (
            msgspec.json.decode(snapshot.read_bytes()) if isinstance(snapshot, Path) else snapshot
        )
        with self.kai.staging(bulk=True):
            loader.load(self.control_plane, self._pods, listing["items"])

    def restore(self, items: Sequence[Json]) -> None:
        """Recreate objects of every built-in kind as they are: owners, volumes, claims, budgets."""
        nodes = [item["metadata"]["uid"] for item in items if item["kind"] == "Node"]
        with self.kai.staging(bulk=True):
            loader.restore(self.control_plane, self._pods, items)
            self._nodes.catch_up(lambda: all(map(self._nodes.get, nodes)))

    def set_queue(
        self,
        name: str,
        *,
        gpu_quota: float = UNLIMITED,
        gpu_limit: float = UNLIMITED,
        parent: str | None = DEFAULT_PARENT,
    ) -> None:
        """Make or change a KAI queue. Pods without `kai.scheduler/queue` are in `default-queue`."""
        parent = None if name == parent else parent
        self.kai.set_queue(Queue(name, parent, gpu_quota, gpu_limit))

    def booting_nodes(self, seconds: float) -> AbstractContextManager[None]:
        """Within the block, each node that an autoscaler creates is Ready after so long."""
        return _running(Machines(self.api, self._pods, self._nodes, seconds))

    def autoscaling(
        self, types: Sequence[InstanceType], *, empty_seconds: float = 60, look_seconds: float = 10
    ) -> AbstractContextManager[None]:
        """Within the block, the stand-in autoscaler runs. Its nodes need `booting_nodes`."""
        watched = (self.api, self._pods, self._nodes)
        return _running(Autoscaler(*watched, types, empty_seconds, look_seconds))

    def hami(
        self, *, nodes: str = "binpack", cards: str = "spread"
    ) -> AbstractContextManager[Hami]:
        """Within the block, the user's HAMi scheduler runs, with those policies."""
        return Hami(self.control_plane, self.fleet, self._pods).running(nodes, cards)

    def stop_schedulers(self) -> None:
        """Pause the schedulers, so that no pod is bound or marked as unschedulable."""
        self.control_plane.processes.pause(SCHEDULER)
        self.kai.pause()

    def start_schedulers(self) -> None:
        self.control_plane.processes.resume(SCHEDULER)
        self.kai.resume()

    def stop_api_server(self) -> None:
        self.control_plane.processes.kill(API_SERVER)

    def start_api_server(self) -> None:
        """Bring the API server back, on the same port and with the same data."""
        self.control_plane.start()
        self.kai.reconnect()

    def restart_api_server(self) -> None:
        self.stop_api_server()
        self.start_api_server()

    def service_account_token(self, name: str, namespace: str = "default") -> str:
        """Return a token for the ServiceAccount, which is created if it is missing."""
        self.fleet.add_namespace(namespace)
        metadata = {"name": name, "namespace": namespace}
        self.api.create_if_missing({"kind": "ServiceAccount", "metadata": metadata})
        path = self.api.path("ServiceAccount", name, namespace, "token")
        answer = self.api.request("POST", path, {"spec": {"expirationSeconds": 86_400}})
        return str(answer["status"]["token"])

    def kubeconfig_for_service_account(self, name: str, namespace: str = "default") -> Path:
        token = self.service_account_token(name, namespace)
        return self.control_plane.write_kubeconfig({"token": token})

    def kubeconfig_for_user(self, name: str, groups: Sequence[str] = ()) -> Path:
        """Return a kubeconfig for a user who may do only what RBAC objects grant."""
        pair = self.control_plane.authority.issue_client(name, groups)
        return self.control_plane.write_kubeconfig(
            {"client-certificate": str(pair.certificate), "client-key": str(pair.key)}
        )

    def kubectl(
        self, *arguments: str | Path, stdin: str = "", kubeconfig: Path | None = None
    ) -> str:
        """Run kubectl and return its output; a failure raises `SandboxError` with its message."""
        result = subprocess.run(
            [binary("kubectl"), *arguments],
            input=stdin,
            env={"KUBECONFIG": str(kubeconfig or self.kubeconfig), "HOME": str(self.directory)},
            capture_output=True,
            text=True,
            timeout=120,
        )
        if result.returncode:
            command = " ".join(map(str, arguments))
            raise SandboxError(f"kubectl {command}: {result.stderr.strip() or result.stdout}")
        return result.stdout


@contextmanager
def _running(stand_in: StandIn) -> Iterator[None]:
    stand_in.start()
    try:
        yield
    finally:
        stand_in.pause()  # waits for a write that is under way
        stand_in.stop()
