"""Runs the chart's job and hooks from the built image, against the sandbox, as their pods would.

`make test-image` builds the image and names this file, which the usual test run doesn't collect.
bubblewrap gives the process the image as a read-only root, and the pod's volumes. No container
runtime takes part, so the memory limit bounds each process's data segment, not a cgroup.
"""

import json
import os
import resource
import subprocess
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from fleetpack._core import parse_millis
from fleetpack.sandbox.certificates import Authority, write_ssh_key
from tests.support.charts import CHART, Pod, shell
from tests.support.git_server import GitServer
from tests.support.objects import policy
from tests.support.repos import REPORTS, GitRepo

IMAGE = Path(os.environ["IMAGE_ROOT"])
CONFIG = json.loads(os.environ["IMAGE_CONFIG"])["OCIv1"]["config"]
ACCOUNT = "/run/secrets/kubernetes.io/serviceaccount"  # Debian links /var/run to /run
MANIFESTS = {
    "fleet/policy.yaml": yaml.safe_dump(policy(options={"min-ready": "1s", "cooldown": "0s"})),
    "fleet/kustomization.yaml": "resources: [policy.yaml]\n",  # for the image's kustomize
}

pytestmark = pytest.mark.timeout(600)


def run_in_image(pod, user):
    """Run the pod's container to its end. Prints its output, and the memory that it took."""
    account = pod.path(ACCOUNT)
    account.mkdir(parents=True, exist_ok=True)
    (account / "token").write_text(pod.token())
    (account / "ca.crt").write_bytes(pod.cluster.control_plane.authority.certificate.read_bytes())
    (account / "namespace").write_text(pod.namespace)

    mounts = []
    for mount in (*pod.container.get("volumeMounts", ()), {"mountPath": ACCOUNT, "readOnly": True}):
        path = mount["mountPath"]
        (IMAGE / path.lstrip("/")).mkdir(parents=True, exist_ok=True)
        mounts += ["--ro-bind" if mount.get("readOnly") else "--bind", pod.path(path), path]
    server, (uid, gid) = urlsplit(pod.cluster.server), user.split(":")
    variables = {
        **dict(entry.split("=", 1) for entry in CONFIG["Env"]),
        "HOME": "/home/fleetpack",
        "KUBERNETES_SERVICE_HOST": server.hostname,
        "KUBERNETES_SERVICE_PORT": str(server.port),
        **pod.variables(),
    }
    assert pod.container["securityContext"]["readOnlyRootFilesystem"]
    limit = parse_millis([pod.container["resources"]["limits"]["memory"]])[0] // 1000
    command = [
        *("bwrap", "--ro-bind", IMAGE, "/", "--dev", "/dev", "--proc", "/proc", *mounts),
        *("--unshare-pid", "--as-pid-1", "--die-with-parent", "--chdir", "/", "--clearenv"),
        *(word for name, value in variables.items() for word in ("--setenv", name, value)),
        *("setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "--no-new-privs"),
        *("--inh-caps=-all", "--bounding-set=-all", *CONFIG["Entrypoint"], *pod.container["args"]),
    ]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit)),
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    print(f"\n{output}\n{pod.container['args'][0]}: at most {usage.ru_maxrss // 1024} MiB resident")
    assert status == 0, output


@pytest.fixture
def drain(sandbox, tmp_path):
    """Installs the chart, has one pass from the image surge a pod, and uninstalls again."""

    def through(secret, user=CONFIG["User"], **values):
        sandbox.reset(crds=True)
        for name in ("busy", "idle"):
            sandbox.fleet.add_node(name, pool="a")
        sandbox.fleet.add_deployment("train", ["busy"], fraction="0.75")
        sandbox.fleet.add_deployment("web", ["idle"], fraction="0.2")
        values |= {"path": "fleet", "step": "evict", "crds": {"enabled": True}}
        (tmp_path / "values.json").write_text(json.dumps(values))
        install = f"helm install fleetpack {CHART} -n fleetpack --create-namespace -f values.json"
        shell(sandbox, install, cwd=tmp_path)
        metadata = {"name": "fleetpack-git", "namespace": "fleetpack"}
        sandbox.api.create({"kind": "Secret", "metadata": metadata, "stringData": secret})

        run_in_image(Pod.of_job(sandbox, tmp_path / "pod"), user)
        assert sandbox.api.get("GpuConsolidationPolicy", "pool-a")["status"]
        assert sandbox.fleet.wait_ready("web") == ["busy"]
        shell(
            sandbox,
            "helm uninstall fleetpack -n fleetpack",
            run_hook=partial(run_in_image, user=user),
        )
        assert "taints" not in sandbox.api.get("Node", "idle")["spec"]
        assert sandbox.api.list("ConfigMap", "fleetpack") == []

    return through


@pytest.mark.parametrize("user", [CONFIG["User"], "1000680000:0"], ids=["own", "from OpenShift"])
def test_over_https_with_a_private_authority(drain, tmp_path, user):
    repo, authority = GitRepo(tmp_path), Authority(tmp_path)
    repo.commit(MANIFESTS)
    with GitServer(repo.bare, tls=authority.issue_server()) as site:
        assert site.repo_url.startswith("https://")
        certificate = authority.certificate.read_text()
        drain({"token": site.token}, user, repo=site.repo_url, caCertificates=certificate)
    assert [(row["node"], row["result"]) for row in repo.ledger_rows()] == [("idle", "drained")]


def test_over_ssh(drain, gitea, tmp_path):
    owner, key = gitea.add_user(), tmp_path / "key"
    gitea.call(owner, "POST", "/user/keys", {"title": "job", "key": write_ssh_key(key)})
    project = gitea.add_project(owner, MANIFESTS)
    secret = {"ssh-privatekey": key.read_text(), "known_hosts": gitea.known_hosts.read_text()}
    drain(secret, repo=project.ssh_url)
    commits = project.call("GET", f"/commits?sha={REPORTS}")
    assert any("idle" in commit["commit"]["message"] for commit in commits)
