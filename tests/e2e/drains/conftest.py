"""A pool to drain, and ways to look at what a drain left."""

import json
import signal
import time

import pytest

from fleetpack.drains.waits import TAINT_SEEN
from fleetpack.sandbox.kubelet import NEVER_READY, is_ready
from tests.support.commands import forked, run, spawned
from tests.support.objects import evicting_policy

OUR_TAINTS = "status-taint.cluster-autoscaler.kubernetes.io/fleetpack-"


class Scene:
    """fleetpack talks to the cluster through `proxy`."""

    def __init__(self, cluster, repo, proxy):
        self.cluster, self.repo, self.proxy = cluster, repo, proxy
        self.api, self.fleet = cluster.api, cluster.fleet
        self._command = ("reconcile", "--repo", repo.url, "--kubeconfig", proxy.kubeconfig)

    def pool(self, *idle, **options):
        """`busy` has room and stays; the others are empty so far."""
        self.fleet.add_node("busy", gpus=4, pool="a")
        self.fleet.add_pod("anchor", "busy", gpus=2)
        for name in idle or ("idle",):
            self.fleet.add_node(name, gpus=2, pool="a")
        self.commit(**options)

    def commit(self, **options):
        options = {name.replace("_", "-"): value for name, value in options.items()}
        return self.repo.commit(
            {"policy.yaml": evicting_policy(options=options, requeueAfter="1s")}
        )

    def deploy(self, name="web", on=("idle",), fraction="0.2", **shape):
        return self.fleet.add_deployment(name, on, fraction=fraction, **shape)

    def reconcile(self, *arguments, code=0):
        return run(*self._command, *arguments, code=code)

    def spawn(self, *arguments):
        return spawned(*self._command, *arguments)

    def kill(self, _request=None):
        """A callback for the proxy: ends `reconcile_until_killed`."""
        self._process.kill()

    def reconcile_until_killed(self):
        """Run a pass until the proxy calls `kill`, and then let the dead pass's Lease expire."""
        with forked(*self._command) as self._process:
            self._process.join(60)
            assert self._process.exitcode == -signal.SIGKILL
        patch = {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}
        self.api.patch("Lease", "fleetpack", patch, "fleetpack")

    def on_taint(self, callback):
        """Runs once `idle` has been tainted, before fleetpack hears so."""
        self.proxy.on("PATCH", "/nodes/idle$").after(lambda _: callback())

    def place_before_answering(self, method="POST", path="/eviction$"):
        """Holds back the answer until the replacement has a node, so a short time-out is fair."""
        known = {pod["metadata"]["uid"] for pod in self.fleet.pods("web")}

        def is_placed():
            new = (pod for pod in self.fleet.pods("web") if pod["metadata"]["uid"] not in known)
            return any(pod["spec"].get("nodeName") for pod in new)

        self.proxy.on(method, path).after(lambda _: self.cluster.wait_until(is_placed, "a node"))

    def set_ready(self, pod, ready):
        annotations = {NEVER_READY: None if ready else "true"}
        self.api.patch("Pod", pod, {"metadata": {"annotations": annotations}})
        self.cluster.wait_until(lambda: is_ready(self.api.get("Pod", pod)) == ready, pod)

    def fail_while_the_intent_is_written(self, find_pod):
        def fail(_request):
            self.set_ready(find_pod(), False)
            time.sleep(1)  # for fleetpack's watch to say so

        self.proxy.on("PATCH", "/nodes/idle$", where=lambda r: b"asked" in r.body).before(fail)

    def taints(self, node="idle"):
        taints = self.api.get("Node", node)["spec"].get("taints", ())
        return [f"{t['key'].removeprefix(OUR_TAINTS)}:{t['effect']}" for t in taints]

    def marks(self, node="idle"):
        metadata = self.api.get("Node", node)["metadata"]
        keys = [*metadata["labels"], *metadata.get("annotations", ())]
        return [key for key in keys if key.startswith("fleetpack.dev/drain")] + self.taints(node)

    def kept(self):
        """By node, why `plan` keeps it."""
        [pool] = json.loads(run("plan", self.repo.work, "-o", "json").stdout)["consolidations"]
        return {entry["node"]: entry["reason"] for entry in pool["kept"]}

    def pod_names(self, node):
        return [pod["metadata"]["name"] for pod in self.fleet.pods_on(node)]

    def ready(self, app="web"):
        return sum(map(is_ready, self.fleet.pods(app)))

    @property
    def evictions(self):
        """The pods whose eviction the API server accepted."""
        asked = self.proxy.seen("POST", "/eviction$")
        return [request.path.split("/")[-2] for request in asked if request.status == 201]

    def history(self):
        stored = self.api.get("ConfigMap", "fleetpack-history", "fleetpack")
        return json.loads(stored["data"]["record.json"])

    def ledger(self):
        """The published drains, as (node, result, reason, evictions)."""
        return [
            (row["node"], row["result"], row["reason"], int(row["evictions_achieved"]))
            for row in self.repo.ledger_rows()
        ]

    def empty_a_tempting_node(self):
        """Drain `small`, which would then draw the pods of `idle`."""
        self.pool(cooldown="0s")
        self.fleet.add_node("small", gpus=1, pool="a")
        self.deploy("first", ["small"], fraction="0.3")
        self.deploy(on=[("idle", 0), ("idle", 1)], fraction="0.71")
        self.api.delete("Pod", "anchor", grace=0)
        self.fleet.add_pod("lighter", "busy", gpus=1)
        self.reconcile()

    def interrupt(self):
        """Leave a drain half done: `idle` is tainted, and one of two replicas has left it."""
        self.deploy(on=["idle", "idle"])
        self.proxy.on("POST", "/eviction$").after(lambda _: time.sleep(1 - TAINT_SEEN))
        self.reconcile("--pass-budget", "1s")
        assert (self.taints(), len(self.evictions)) == (["draining:NoSchedule"], 1)


@pytest.fixture
def scene(cluster, repo, proxy):
    return Scene(cluster, repo, proxy)
