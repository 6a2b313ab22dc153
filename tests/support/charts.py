"""Runs real Helm on the chart, and stands in for the kubelet that would run the chart's pods."""

import contextlib
import json
import os
import subprocess
import tempfile
from base64 import b64decode
from pathlib import Path

import yaml

from fleetpack.sandbox.binaries import binary
from fleetpack.support.files import MANIFESTS
from tests.support.commands import spawned
from tests.support.jobs import template_of

CHART = (MANIFESTS / "helm" / "fleetpack").resolve()


def template(*options, **values):
    """Return the finished `helm template` process for these values."""
    command = [binary("helm"), "template", "fleetpack", CHART, "-n", "fleetpack", "-f", "-"]
    return subprocess.run(
        [*command, *options], input=json.dumps(values), capture_output=True, text=True
    )


def rendered(*options, **values):
    result = template(*options, **values)
    assert result.returncode == 0, result.stderr
    return list(filter(None, yaml.safe_load_all(result.stdout)))


class Pod:
    """Gives a pod what a kubelet would: its volumes, as folders under `root`, and its variables."""

    def __init__(self, cluster, spec, namespace, root):
        self.cluster, self.spec, self.namespace, self.root = cluster, spec, namespace, root
        [self.container] = spec["containers"]
        volumes = {volume["name"]: volume for volume in spec.get("volumes", ())}
        for mount in self.container.get("volumeMounts", ()):
            self._write(volumes[mount["name"]], self.path(mount["mountPath"]))

    @classmethod
    def of_job(cls, cluster, root, kind="CronJob", name="fleetpack"):
        spec = template_of(cluster.api.get(kind, name, "fleetpack"))["spec"]
        return cls(cluster, spec, "fleetpack", root)

    def path(self, in_pod):
        return self.root / in_pod.lstrip("/")

    def token(self):
        account = self.spec["serviceAccountName"]
        assert self.cluster.api.find("ServiceAccount", account, self.namespace)
        return self.cluster.service_account_token(account, self.namespace)

    def variables(self):
        fields = {"metadata.namespace": self.namespace, "spec.nodeName": "system"}
        found = {}
        for variable in self.container["env"]:
            source = variable.get("valueFrom", {})
            if reference := source.get("secretKeyRef"):
                if (value := self._secret(reference["name"]).get(reference["key"])) is not None:
                    found[variable["name"]] = value
            elif source:
                found[variable["name"]] = fields[source["fieldRef"]["fieldPath"]]
            else:
                found[variable["name"]] = variable["value"]
        return found

    def spawn(self):
        """Start the container's command from this checkout, as the pod's ServiceAccount."""
        variables = {
            name: str(self.path(value)) if value.startswith("/") else value
            for name, value in self.variables().items()
        }
        kubeconfig = self.cluster.control_plane.write_kubeconfig({"token": self.token()})
        # The pod's port is on every address, and a test's must be on none but loopback.
        arguments = [a for a in self.container["args"] if not a.startswith("--metrics-address")]
        return spawned(*arguments, env=os.environ | variables | {"KUBECONFIG": str(kubeconfig)})

    def run(self):
        with self.spawn() as process:
            output = "".join(process.communicate())
        assert process.returncode == 0, output
        return output

    def _secret(self, name):
        data = (self.cluster.api.find("Secret", name, self.namespace) or {}).get("data", {})
        return {key: b64decode(value).decode() for key, value in data.items()}

    def _write(self, volume, folder):
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o777 if "emptyDir" in volume else 0o755)
        if source := volume.get("secret"):
            files = self._secret(source["secretName"])
        elif source := volume.get("configMap"):
            files = self.cluster.api.get("ConfigMap", source["name"], self.namespace)["data"]
        else:
            return
        for name, text in files.items():
            (folder / name).unlink(missing_ok=True)
            (folder / name).write_text(text)
            (folder / name).chmod(source["defaultMode"])


def shell(cluster, command, run_hook=Pod.run, **options):
    """Run a command that may call Helm, and meanwhile the pods of its hooks. Returns its output."""
    path = [str(binary(name).parent) for name in ("helm", "kubectl")]
    variables = {
        "PATH": os.pathsep.join((*path, os.environ["PATH"])),
        "KUBECONFIG": str(cluster.kubeconfig),
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    words = ["bash", "-ec", command]
    with subprocess.Popen(words, env=os.environ | variables, **pipes, **options) as process:
        try:
            while True:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    output, _ = process.communicate(timeout=0.2)
                    break
                _run_hooks(cluster, run_hook)
        finally:
            process.kill()
    assert process.returncode == 0, f"{command}\n{output}"
    return output


def _run_hooks(cluster, run_hook):
    for pod in cluster.api.list("Pod", "fleetpack", labels="job-name"):
        if pod["status"]["phase"] == "Pending":
            with tempfile.TemporaryDirectory() as root:
                run_hook(Pod(cluster, pod["spec"], "fleetpack", Path(root)))
            done = {"status": {"phase": "Succeeded"}}
            cluster.api.patch(
                "Pod", pod["metadata"]["name"], done, "fleetpack", subresource="status"
            )
