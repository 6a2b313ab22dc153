"""The real programs: etcd, kube-apiserver, kube-controller-manager and kube-scheduler."""

import json
import platform
import secrets
from base64 import b64encode
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fleetpack.sandbox.api import Api, Json
from fleetpack.sandbox.binaries import binaries
from fleetpack.sandbox.certificates import Authority
from fleetpack.sandbox.errors import ApiError
from fleetpack.sandbox.etcd import Etcd
from fleetpack.sandbox.processes import LOOPBACK, RARE_COLLECTIONS, Processes, free_ports

ETCD = "etcd"
API_SERVER = "kube-apiserver"
CONTROLLERS = "kube-controller-manager"
SCHEDULER = "kube-scheduler"

MOST_ALLOCATED_SCHEDULER = "most-allocated-scheduler"
QPS = 2000
ENABLED_CONTROLLERS = (
    "daemonset",
    "deployment",
    "disruption",
    "endpointslice",
    "garbagecollector",
    "job",
    "namespace",
    "persistentvolume-binder",
    "replicaset",
    "resourceclaim-controller",
    "resourcequota",
    "statefulset",
)


class ControlPlane:
    """Starts the four programs on construction, and registers their end with `cleanup`."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._programs = binaries(ETCD, API_SERVER, CONTROLLERS, SCHEDULER)
        self.processes = Processes("sandbox")
        cleanup.callback(self.processes.close)
        self.directory = self.processes.directory
        self.authority = Authority(self.directory)
        self.serving = self.authority.issue_server()
        self.token = secrets.token_hex(16)
        self._port, etcd_port, peer_port = free_ports(3)
        self.server = f"https://{LOOPBACK}:{self._port}"
        self.kubeconfig = self.write_kubeconfig({"token": self.token})
        self.api = Api(self.server, self.authority.certificate, self.token)
        cleanup.callback(self.api.close)
        self.etcd = Etcd(f"http://{LOOPBACK}:{etcd_port}")
        cleanup.callback(self.etcd.close)
        self._start_etcd(f"http://{LOOPBACK}:{peer_port}")
        self.start()

    def start(self) -> None:
        """Start the API server, and then its clients afresh: old ones would be backing off."""
        self._start_api_server()
        self._start_clients()

    @contextmanager
    def clients_stopped(self) -> Iterator[None]:
        """Stop the controllers and the scheduler; they come back with fresh caches."""
        self.processes.kill(CONTROLLERS)
        self.processes.kill(SCHEDULER)
        try:
            yield
        finally:
            self._start_clients()

    def write_kubeconfig(self, user: Json, server: str | None = None) -> Path:
        authority = b64encode(self.authority.certificate.read_bytes()).decode()
        cluster = {"server": server or self.server, "certificate-authority-data": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": user}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "current-context": "sandbox",
        }
        return self._write(f"kubeconfig-{secrets.token_hex(4)}", json.dumps(config, indent=2))

    def _start_clients(self) -> None:
        self._start_controllers()
        self._start_scheduler()
        self.wait_for_controllers()
        self._wait_for_scheduler()

    def _start_controllers(self) -> None:
        self._run(
            CONTROLLERS,
            kubeconfig=self.kubeconfig,
            controllers=",".join(ENABLED_CONTROLLERS),
            leader_elect="false",
            secure_port=0,
            kube_api_qps=QPS,
            kube_api_burst=QPS,
            flex_volume_plugin_dir=self.directory / "volume-plugins",
        )

    def wait_for_controllers(self) -> None:
        """Return once the controllers have seen every earlier write to pods and ReplicaSets.

        Watches are ordered, so it is enough that they react to one more of each: a ReplicaSet
        of no replicas, which adopts and deletes a pod.
        """
        pod = _probe_pod("nobody")
        name, labels = pod["metadata"]["name"], pod["metadata"]["labels"]
        template = {"metadata": {"labels": labels}, "spec": pod["spec"]}
        spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
        self.api.create(pod)
        self.api.create(pod | {"apiVersion": "apps/v1", "kind": "ReplicaSet", "spec": spec})
        self.processes.wait_until_up(
            CONTROLLERS, lambda: not self.api.find("Pod", name, "kube-public")
        )
        self.api.delete("ReplicaSet", name, "kube-public")

    def _wait_for_scheduler(self) -> None:
        name = self.api.create(_probe_pod("default-scheduler"))["metadata"]["name"]
        self.processes.wait_until_up(
            SCHEDULER, lambda: self.api.get("Pod", name, "kube-public")["status"].get("conditions")
        )
        with suppress(ApiError):
            self.api.delete("Pod", name, "kube-public")

    def _start_etcd(self, peer_url: str) -> None:
        name = self.directory.name
        self._run(
            ETCD,
            name=name,
            data_dir=self.directory / "etcd",
            listen_client_urls=self.etcd.url,
            advertise_client_urls=self.etcd.url,
            listen_peer_urls=peer_url,
            initial_advertise_peer_urls=peer_url,
            initial_cluster=f"{name}={peer_url}",
        )
        # By name, so that we never take another sandbox's etcd for ours.
        self.processes.wait_until_up(ETCD, lambda: self.etcd.has_member(name))

    def _start_api_server(self) -> None:
        self._run(
            API_SERVER,
            etcd_servers=self.etcd.url,
            bind_address=LOOPBACK,
            advertise_address=LOOPBACK,
            secure_port=self._port,
            endpoint_reconciler_type="none",
            service_cluster_ip_range="10.96.0.0/24",
            tls_cert_file=self.serving.certificate,
            tls_private_key_file=self.serving.key,
            client_ca_file=self.authority.certificate,
            token_auth_file=self._write("tokens.csv", f"{self.token},admin,admin,system:masters\n"),
            authorization_mode="RBAC",
            service_account_issuer=self.server,
            service_account_key_file=self.serving.key,
            service_account_signing_key_file=self.serving.key,
            # As on OpenShift. It only refuses more, and only to those who aren't administrators.
            enable_admission_plugins="OwnerReferencesPermissionEnforcement",
            disable_admission_plugins="ServiceAccount,TaintNodesByCondition",
            enable_priority_and_fairness="false",
            allow_privileged="true",
            profiling="false",
        )
        self.processes.wait_until_up(
            API_SERVER, lambda: self.api.is_ready() and len(self.api.list("Namespace")) >= 4
        )

    def _start_scheduler(self) -> None:
        resources = [{"name": name, "weight": 1} for name in ("cpu", "memory", "nvidia.com/gpu")]
        packing = {"scoringStrategy": {"type": "MostAllocated", "resources": resources}}
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": QPS, "burst": QPS},
            "leaderElection": {"leaderElect": False},
            "podInitialBackoffSeconds": 1,
            "podMaxBackoffSeconds": 1,
            "profiles": [
                {"schedulerName": "default-scheduler"},
                {
                    "schedulerName": MOST_ALLOCATED_SCHEDULER,
                    "pluginConfig": [{"name": "NodeResourcesFit", "args": packing}],
                },
            ],
        }
        self._run(
            SCHEDULER,
            config=self._write("scheduler.json", json.dumps(config)),
            secure_port=0,
            pod_max_in_unschedulable_pods_duration="1s",
        )

    def _run(self, program: str, **flags: object) -> None:
        arguments = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
        # The data is thrown away. Unlike a flag, an older etcd ignores a variable that it lacks.
        env = {"ETCD_UNSAFE_NO_FSYNC": "true", **RARE_COLLECTIONS}
        if platform.machine() in ("aarch64", "arm64"):
            env["ETCD_UNSUPPORTED_ARCH"] = "arm64"  # or older versions refuse to start
        self.processes.start(program, [self._programs[program], *arguments], env=env)

    def _write(self, name: str, text: str) -> Path:
        path = self.directory / name
        path.touch(mode=0o600)
        path.write_text(text)
        return path


def _probe_pod(scheduler: str) -> Json:
    name = f"sandbox-probe-{secrets.token_hex(4)}"
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "kube-public", "labels": {"probe": name}},
        "spec": {
            "schedulerName": scheduler,
            "nodeSelector": {"probe": name},
            "containers": [{"name": "main", "image": "none"}],
        },
    }
