"""Finds the job in a cluster and reads its settings, whichever tool deployed it.

The CronJob or Deployment is the truth about what runs. Only `fleetpack install` leaves a record of
its choices, and Helm, Argo CD and Flux leave none.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.errors import ForbiddenError
from fleetpack.cluster.records import get_config_map
from fleetpack.install.installation import NAME, AccessStep, Installation
from fleetpack.install.workloads import GIT_VOLUME, PROXY_KEY, STEP_FLAGS
from fleetpack.model.objects import Object
from fleetpack.model.resources import CRON_JOBS, DEPLOYMENTS
from fleetpack.planning.ownership import written_by_us
from fleetpack.support.fields import Json, lookup

# The options that `doctor` looks at. The job may get any of them as a FLEETPACK_ variable.
_OPTIONS = ("repo", "branch", "path", "forge", "api-url")
_SWITCHES = ("dry-run", "no-evict", "no-apply", "from-cluster", "pull-requests")
_TRUE = ("1", "true", "t", "yes", "y", "on")  # as the command line reads a variable


@dataclass(frozen=True)
class DeployedJob:
    title: str  # such as CronJob/fleetpack/fleetpack
    service_account: str
    suspended: bool
    other_managers: list[str]  # empty if `fleetpack install` manages the job
    settings: Installation


def find_job(cluster: Cluster, namespace: str) -> DeployedJob | None:
    """Return the workload in this namespace whose container `fleetpack` runs `reconcile`."""
    for resource in (CRON_JOBS, DEPLOYMENTS):
        for found in cluster.list(Target(resource, namespace=namespace), dict).items:
            spec = found["spec"]
            pod = (lookup(spec, "jobTemplate", "spec") or spec)["template"]["spec"]
            for container in pod["containers"]:
                if container["name"] == NAME and "reconcile" in container.get("args", ()):
                    words = (*_from_variables(cluster, namespace, container), *container["args"])
                    job = Installation(
                        namespace=namespace,
                        workload="cronjob" if resource is CRON_JOBS else "deployment",
                        arguments=words,
                    )
                    return DeployedJob(
                        title=f"{resource.kind}/{namespace}/{found['metadata']['name']}",
                        service_account=pod.get("serviceAccountName", "default"),
                        suspended=bool(spec.get("suspend")) or spec.get("replicas") == 0,
                        other_managers=other_managers(msgspec.convert(found, Object)),
                        settings=_completed(job, pod, container),
                    )
    return None


def other_managers(live: Object) -> list[str]:
    """Return the tools that wrote an object, or nothing if `fleetpack install` did."""
    if written_by_us(live, "Apply"):
        return []
    managers = {entry.manager for entry in live.metadata.managed_fields if not entry.subresource}
    return sorted(managers) or ["another tool"]


def _completed(job: Installation, pod: Json, container: Json) -> Installation:
    """Fill in the fields that the job's arguments and its pod imply."""
    volumes = {volume["name"]: volume for volume in pod.get("volumes", ())}
    secret_keys = [lookup(v, "valueFrom", "secretKeyRef", "key") for v in container.get("env", ())]
    step: AccessStep = next(
        step for step, flags in STEP_FLAGS.items() if set(flags) <= set(job.arguments)
    )
    return msgspec.structs.replace(
        job,
        step=step,
        repo=job.argument("--repo") or "",
        branch=job.argument("--branch") or "",
        path=job.argument("--path") or "",
        git_secret=lookup(volumes, GIT_VOLUME, "secret", "secretName") or "",
        proxy_in_secret=PROXY_KEY in secret_keys,
    )


def _from_variables(cluster: Cluster, namespace: str, container: Json) -> Iterator[str]:
    """Yield the options that the container sets through its environment, as arguments."""
    variables: dict[str, str] = {}
    for source in container.get("envFrom", ()):
        if name := lookup(source, "configMapRef", "name"):
            with suppress(ForbiddenError):
                stored = get_config_map(cluster, namespace, name)
                variables |= stored.data if stored else {}
    variables |= {each["name"]: each.get("value", "") for each in container.get("env", ())}
    for option in (*_OPTIONS, *_SWITCHES):
        value = variables.get("FLEETPACK_" + option.replace("-", "_").upper(), "")
        if option in _OPTIONS and value:
            yield f"--{option}={value}"
        elif value.lower() in _TRUE:
            yield f"--{option}"
