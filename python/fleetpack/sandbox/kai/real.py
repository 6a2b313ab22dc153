"""Real KAI in place of the stand-in, from a folder of programs that the user supplies.

Only the default shard runs. Stand-ins still name each reservation pod's GPU, and write the Queues'
status.
"""

import json
import os
import shutil
import socket
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

import yaml

from fleetpack.sandbox.api import Api, Json
from fleetpack.sandbox.control_plane import ControlPlane
from fleetpack.sandbox.errors import ApiError, SandboxError, SandboxUnavailableError
from fleetpack.sandbox.kai import reservations
from fleetpack.sandbox.kai.queues import Queue, Queues
from fleetpack.sandbox.kai.scheduler import Placement
from fleetpack.sandbox.mirror import Mirror
from fleetpack.sandbox.processes import LOOPBACK, free_ports
from fleetpack.sandbox.stand_in import Pausable, StandIn
from fleetpack.sandbox.waiting import wait_until

ASSETS_VARIABLE = "FLEETPACK_KAI_ASSETS"
_ADMISSION, _GROUPER, _BINDER, _SCHEDULER = "admission", "podgrouper", "binder", "scheduler"
_WORKERS = (_GROUPER, _BINDER, _SCHEDULER)
_NO_SERVERS = ("--metrics-bind-address=0", "--health-probe-bind-address=0")
_INDEX = "run.ai/reserve_for_gpu_index"
_PRIORITIES = {"train": 50, "build-preemptible": 75, "build": 100, "inference": 125}
# As KAI's operator configures it. The program's own default lacks `podaffinity`.
_PLUGINS = (
    "predicates proportion priority nodeavailability resourcetype podaffinity elastic kubeflow ray "
    "subgrouporder taskorder nominatednode dynamicresources minruntime topology snapshot "
    "sg-nodelocalgreedy sg-multinodegang"
)


def chosen_assets() -> Path | None:
    if not (setting := os.environ.get(ASSETS_VARIABLE)):
        return None
    folder = Path(setting).absolute()
    programs = [f"bin/{name}" for name in (_ADMISSION, *_WORKERS)]
    missing = [program for program in programs if not os.access(folder / program, os.X_OK)]
    missing += [] if any(folder.glob("chart/*.yaml")) else ["KAI's CRDs in chart/"]
    if missing:
        raise SandboxUnavailableError(f"{ASSETS_VARIABLE}: {folder} lacks {', '.join(missing)}")
    return folder


class RealKai(Pausable):
    """Runs KAI's programs behind the stand-in's methods, so the same tests run against either."""

    is_real = True

    def __init__(self, plane: ControlPlane, pods: Mirror, queues: Queues, assets: Path) -> None:
        self._plane, self._api, self._processes = plane, plane.api, plane.processes
        self._pods, self._queues, self._assets = pods, queues, assets
        self._indexer = _Indexer(plane.api, pods)
        self._placement: Placement = "binpack"

    @property
    def placement(self) -> Placement:
        return self._placement

    @placement.setter
    def placement(self, placement: Placement) -> None:
        self._placement = placement
        self._start(_SCHEDULER)

    def start(self) -> None:
        for path in sorted(self._assets.glob("chart/*.yaml")):
            for document in filter(None, yaml.safe_load_all(path.read_bytes())):
                self._api.create(document)
        for name in ("kai-scheduler", reservations.NAMESPACE):
            self._api.create({"kind": "Namespace", "metadata": {"name": name}})
        for name, value in _PRIORITIES.items():
            self._api.create({"kind": "PriorityClass", "metadata": {"name": name}, "value": value})
        runtime = {"kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "nvidia"}
        self._api.create(runtime)
        self._queues.put()
        self._indexer.start()
        self._start_admission()
        self._start(*_WORKERS)

    def stop(self) -> None:
        """Stop the indexer. KAI's own programs end with the control plane."""
        self._indexer.stop()

    def pause(self) -> None:
        self._paused = True
        self._processes.pause(f"kai-{_SCHEDULER}")

    def resume(self) -> None:
        self._paused = False
        self._processes.resume(f"kai-{_SCHEDULER}")

    def set_queue(self, queue: Queue) -> None:
        self._queues.put(queue)

    @contextmanager
    def staging(self, *, bulk: bool = False) -> Iterator[None]:
        """Stop the programs that would interfere while the block places pods by hand.

        The grouper would file a pod that has no owner yet under the wrong priority, and the binder
        deletes sharers that it sees before their reservation.
        """
        stopped = _WORKERS if bulk else (_GROUPER,)
        for name in stopped:
            self._processes.kill(f"kai-{name}")
        try:
            yield
        finally:
            wait_until(self._indexer.is_done, "reservation pods to name their GPU", timeout=600)
            self._start(*stopped)
            wait_until(self._all_grouped, "pods to get a PodGroup", timeout=600)

    def reset(self) -> None:
        self._placement = "binpack"
        self._queues.put()

    def reconnect(self) -> None:
        """Restart KAI's programs, which would be backing off after the API server's restart."""
        self._start(*_WORKERS)

    def log(self, program: str) -> str:
        return self._processes.log(f"kai-{program}")

    def _start(self, *names: str) -> None:
        for name in names:
            self._run(name, *(self._scheduler_flags() if name == _SCHEDULER else _NO_SERVERS))
        for name in names:
            self._processes.wait_until_up(f"kai-{name}", partial(self._is_working, name))
        if self._paused:
            self.pause()

    def _is_working(self, name: str) -> bool:
        sign = "End scheduling" if name == _SCHEDULER else "Starting workers"
        is_up = sign in self.log(name)
        self._refuse_if_exposed(name)
        return is_up

    def _refuse_if_exposed(self, name: str) -> None:
        if ports := self._processes.exposed_ports(f"kai-{name}"):
            self._processes.kill(f"kai-{name}")
            raise SandboxError(
                f"KAI's {name} listened beyond loopback, on port {min(ports)}, and was stopped. "
                f"Supply a build that listens on {LOOPBACK} only; see docs/sandbox.md"
            )

    def _run(self, name: str, *flags: str) -> None:
        folder = str(self._plane.directory)
        env = {"KUBECONFIG": str(self._plane.kubeconfig), "HOME": folder, "TMPDIR": folder}
        self._processes.start(f"kai-{name}", [self._assets / "bin" / name, *flags], env=env)

    def _scheduler_flags(self) -> list[str]:
        packs = self._placement == "binpack"
        names = [*_PLUGINS.split(), *(["gpupack", "gpusharingorder"] if packs else ["gpuspread"])]
        order = {"cpu": self._placement, "gpu": self._placement}
        plugins = [*({"name": n} for n in names), {"name": "nodeplacement", "arguments": order}]
        actions = ["allocate", *["consolidation"] * packs, "reclaim", "preempt"]
        config = {
            "actions": ", ".join([*actions, "stalegangeviction"]),
            "tiers": [{"plugins": plugins}],
        }
        path = self._plane.directory / "kai-scheduler.json"
        path.write_text(json.dumps(config))
        metrics, plugin_server = free_ports(2)
        return [
            f"--scheduler-conf={path}",
            f"--listen-address={LOOPBACK}:{metrics}",
            f"--plugin-server-port={plugin_server}",  # on loopback by itself
            "--v=3",
            "--log-json",
        ]

    def _start_admission(self) -> None:
        folder = self._plane.directory / "k8s-webhook-server" / "serving-certs"
        folder.mkdir(parents=True)
        shutil.copy(self._plane.serving.certificate, folder / "tls.crt")
        shutil.copy(self._plane.serving.key, folder / "tls.key")
        [port] = free_ports(1)
        self._run(_ADMISSION, f"--webhook-addr={port}", "--gpu-sharing-enabled", *_NO_SERVERS)

        def listens() -> bool:
            with socket.socket() as probe:
                is_up = probe.connect_ex((LOOPBACK, port)) == 0
            self._refuse_if_exposed(_ADMISSION)
            return is_up

        self._processes.wait_until_up(f"kai-{_ADMISSION}", listens)
        self._add_webhook("Mutating", f"{port}/mutate--v1-pod", ["CREATE"])
        self._add_webhook("Validating", f"{port}/validate--v1-pod", ["CREATE", "UPDATE"])
        wait_until(self._mutates, "KAI's webhook to be called", timeout=120)

    def _add_webhook(self, kind: str, port_and_path: str, operations: list[str]) -> None:
        authority = b64encode(self._plane.authority.certificate.read_bytes()).decode()
        pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        ours = f"object.spec.schedulerName == '{reservations.SCHEDULER_NAME}'"
        hook = {
            "name": "admission.run.ai",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "rules": [pods | {"operations": operations}],
            "clientConfig": {"url": f"https://{LOOPBACK}:{port_and_path}", "caBundle": authority},
            "matchConditions": [{"name": "ours", "expression": ours}],
        }
        metadata = {"name": "kai"}
        self._api.create(
            {"kind": f"{kind}WebhookConfiguration", "metadata": metadata, "webhooks": [hook]}
        )

    def _mutates(self) -> bool:
        pod = {
            "metadata": {"name": "probe", "annotations": {"gpu-fraction": "0.5"}},
            "spec": {
                "schedulerName": reservations.SCHEDULER_NAME,
                "containers": [{"name": "main", "image": "none"}],
            },
        }
        path = self._api.path("Pod", None, "default")
        with suppress(ApiError):
            admitted = self._api.request("POST", path, pod, params={"dryRun": "All"})
            return "runtimeClassName" in admitted["spec"]
        return False

    def _all_grouped(self) -> bool:
        return all(
            "pod-group-name" in pod["metadata"].get("annotations", {})
            for pod in self._pods.all()
            if pod["spec"].get("schedulerName") == reservations.SCHEDULER_NAME
        )


class _Indexer(StandIn):
    """Stands in for the program in a reservation pod, which says what GPU it was given."""

    def __init__(self, api: Api, pods: Mirror) -> None:
        super().__init__(threads=1)
        self._api, self._pods = api, pods
        self._given: dict[str, str] = {}
        pods.listen(self._on_pod)

    def is_done(self) -> bool:
        return not any(map(_lacks_index, self._pods.all()))

    def work(self, key: str) -> None:
        if (pod := self._pods.get(key)) and _lacks_index(pod):
            names = (f"GPU-{pod['spec']['nodeName']}-{index}" for index in count())
            taken = set(self._given.copy().values())
            card = self._given.setdefault(key, next(name for name in names if name not in taken))
            patch = {"metadata": {"annotations": {_INDEX: card}}}
            self._api.patch("Pod", pod["metadata"]["name"], patch, reservations.NAMESPACE)

    def _on_pod(self, before: Json | None, pod: Json | None) -> None:
        if pod and _lacks_index(pod):
            self.enqueue(pod["metadata"]["uid"])
        elif before and not pod:
            self._given.pop(before["metadata"]["uid"], None)


def _lacks_index(pod: Json) -> bool:
    return (
        pod["metadata"]["namespace"] == reservations.NAMESPACE
        and pod["status"]["phase"] == "Running"
        and _INDEX not in pod["metadata"].get("annotations", {})
    )
