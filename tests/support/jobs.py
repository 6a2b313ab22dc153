"""Reads fleetpack's manifests as Kubernetes would."""

import subprocess

import yaml

from fleetpack.sandbox.binaries import binary
from tests.support.commands import run


def printed(*arguments, crds="none"):
    return list(yaml.safe_load_all(run("install", "--print", "--crds", crds, *arguments).stdout))


def built(folder):
    result = subprocess.run([binary("kustomize"), "build", folder], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return list(yaml.safe_load_all(result.stdout))


def by_name(documents):
    return {
        (each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]): each
        for each in documents
    }


def job_in(documents):
    [job] = (each for each in documents if each["kind"] in ("CronJob", "Deployment"))
    return job


def template_of(job):
    spec = job["spec"]
    return (spec["jobTemplate"]["spec"] if "jobTemplate" in spec else spec)["template"]


def container_of(job):
    [container] = template_of(job)["spec"]["containers"]
    return container


def pod_environment(job, root, node):
    """Return the variables that the job's pod would get, with its file system under `root`."""
    fields = {"metadata.namespace": job["metadata"]["namespace"], "spec.nodeName": node}
    environment = {}
    for variable in container_of(job)["env"]:
        if "value" in variable:
            environment[variable["name"]] = str(root / variable["value"].removeprefix("/"))
        elif field := variable["valueFrom"].get("fieldRef"):
            environment[variable["name"]] = fields[field["fieldPath"]]
    return environment
