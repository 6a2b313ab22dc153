"""One short life of an installation, which a released program and today's both go through."""

import json
import signal
import subprocess

from fleetpack.sandbox.kubelet import START_DELAY
from fleetpack.support.files import MANIFESTS
from tests.support.objects import gpu_node, policy

HOSTS = ("--palette-hosts", MANIFESTS / "demo" / "palette-hosts.json")
INSTALL = (
    *("--repo", "https://git.example.com/platform/fleet.git", "--branch", "main"),
    *("--path", "fleet", "--cluster-name", "prod", "--step", "evict"),
    *("--image", "registry.example.com/fleetpack:1", "--schedule", "*/10 * * * *"),
    *("--pass-budget", "4m", "--git-secret", "git", "--palette-secret", "default/palette"),
    *("--", "--prune", "--max-evictions", "20"),
)
# Only options that every release knows.
EVICTING = {"strategy": "first-fit", "downtime": "allow"}
SURGING = {"surge": "needed", "downtime": "never", "steer": "true"}


def build_fleet(fleet):
    """`idle` can be emptied onto `busy`, `guarded` has a spent budget, and `spare` is empty."""
    labels = {"nvidia.com/gpu.product": "NVIDIA-L4"}
    for name, gpus in (("busy", 4), ("idle", 2), ("guarded", 2), ("spare", 2)):
        fleet.add_node(name, gpus=gpus, pool="a", gpu_memory=23034, labels=labels)
    fleet.add_deployment("train", ["busy"], gpus=2)
    slow = {START_DELAY: "0.3"}
    fleet.add_deployment("web", ["idle", "idle", ("busy", 0)], fraction="0.2", annotations=slow)
    fleet.add_deployment("db", ["guarded"], fraction="0.1")
    fleet.add_pdb("db", max_unavailable=0)


def manifests(consent=EVICTING):
    examples = ("compute.yaml", "virtualmachineclass.yaml")
    return {
        "policy.yaml": policy(options=consent | {"hold-drained": "1h"}),
        "nodes.yaml": [gpu_node(name, costPerHour="2.50") for name in ("busy", "idle")],
        **{name: (MANIFESTS / "examples" / name).read_text() for name in examples},
    }


def cluster_outputs(run, repo, folder, pass_options=()):
    """Yields each command's JSON by name. `run(*arguments)` returns what a command prints."""

    def printed(*arguments):
        return json.loads(run(*arguments, "-o", "json"))

    repo.commit(manifests())
    yield "plan", printed("plan", repo.work, *HOSTS)
    yield "compare", printed("plan", repo.work, "--compare", *HOSTS)
    yield "explain", printed("explain", "idle", "--path", repo.work)
    yield "explain-kept", printed("explain", "guarded", "--path", repo.work)
    one_pass = ("reconcile", "--repo", repo.url, *HOSTS, "--metrics-file", folder / "metrics.prom")
    yield "reconcile", printed(*one_pass, *pass_options)
    yield "report", repo.report()
    run("pause", "--for", "87600h", "--by", "on-call", "--reason", "incident 4711")
    yield "status", printed("status")
    yield "doctor", printed("doctor", "--repo", repo.url, "--path", ".", "--own-permissions")


def build_service(fleet):
    """Return the pod of a Deployment's only replica, which can move from `idle` to `busy`."""
    fleet.add_node("busy", gpus=4, pool="a")
    fleet.add_node("idle", gpus=2, pool="a")
    fleet.add_deployment("train", ["busy"], gpus=2)
    return fleet.add_deployment("web", ["idle"], fraction="0.2")[0]


def kill_in_mid_surge(program, sandbox, proxy, repo):
    """Run a pass of `program`, and kill it once it has recorded that it detached a pod."""
    build_service(sandbox.fleet)
    repo.commit({"policy.yaml": policy(options=SURGING)})
    command = [*program, "reconcile", "--repo", repo.url, "--kubeconfig", proxy.kubeconfig]
    recorded = proxy.on("PUT", "/fleetpack-history$", where=lambda r: b'detached\\"' in r.body)
    with subprocess.Popen(command) as process:
        recorded.after(lambda _: process.kill())
        assert process.wait(120) == -signal.SIGKILL


def offline_outputs(run, project):
    """`project` is a tests.support.proposals.Project."""
    change = {
        "policy.yaml": policy(options=EVICTING, utilizationThresholdPercent=50),
        "nodes.yaml": [gpu_node("n1", costPerHour="3"), gpu_node("n3")],
    }
    asked = ("--pr", project.propose(change), "--snapshot", project.snapshot, "--dry-run")
    yield "review", json.loads(run("review", *project.options, *asked, "-o", "json"))
    broken = project.snapshot.with_name("broken.yaml")
    broken.write_text(json.dumps(policy(utilizationThresholdPercent="many")))
    yield "validate", json.loads(run("validate", broken, "-o", "json"))
