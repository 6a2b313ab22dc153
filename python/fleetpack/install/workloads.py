"""Makes the job: a CronJob of single passes, or a Deployment that runs `reconcile --watch`.

The chart has templates of its own for both, and a test holds those to what is made here.
"""

import hashlib
from datetime import timedelta

from fleetpack.install.installation import NAME, AccessStep, Installation
from fleetpack.install.rbac import NAME_LABEL, document
from fleetpack.model.names import PREFIX
from fleetpack.support.fields import Json
from fleetpack.support.network import ALLOW_HTTP
from fleetpack.support.times import parse_duration

# What keeps a pass within each step's permissions. It comes second among the job's arguments.
STEP_FLAGS: dict[AccessStep, tuple[str, ...]] = {
    "observe": ("--dry-run",),
    "apply": ("--no-evict",),
    "evict": (),
}
PORT = 8080
GIT_VOLUME = "git"
PROXY_KEY = "proxy"
_CREDENTIALS = "/etc/fleetpack/git"
_FILES, _FILES_NAME = "/etc/fleetpack/files", f"{NAME}-files"
_MODELS, _AUTHORITIES = "gpu-models.json", "ca.crt"
# The budget bounds only the drains; reading, applying and publishing come on top.
_BESIDES_DRAINS = timedelta(minutes=10)
_SECONDS_TO_STOP = 90


def workload(installation: Installation) -> Json:
    return (_cron_job if installation.workload == "cronjob" else _deployment)(installation)


def files(installation: Installation) -> list[Json]:
    """Return the ConfigMap that carries the user's files into the pod, if there are any files."""
    given = {_MODELS: installation.gpu_models, _AUTHORITIES: installation.authorities}
    data = {name: text for name, text in given.items() if text}
    namespace = installation.namespace
    return [document("v1", "ConfigMap", _FILES_NAME, namespace, data=data)] if data else []


def job_arguments(installation: Installation) -> list[str]:
    values = {
        "repo": installation.repo,
        "branch": installation.branch,
        "path": installation.path,
        "cluster-name": installation.cluster_name,
        "pass-budget": installation.pass_budget,
        "gpu-models": installation.gpu_models and f"{_FILES}/{_MODELS}",
    }
    watch = ("--watch", f"--metrics-address=:{PORT}", "--log-format=json")
    return [
        "reconcile",
        *STEP_FLAGS[installation.step],
        *(f"--{flag}={value}" for flag, value in values.items() if value),
        *(watch if installation.workload == "deployment" else ()),
        *(("--from-cluster",) if installation.from_cluster else ()),
        *installation.arguments,
    ]


def _cron_job(installation: Installation) -> Json:
    template = _template(installation)
    template["spec"]["restartPolicy"] = "Never"
    deadline = parse_duration(installation.pass_budget) + _BESIDES_DRAINS
    job = {
        "activeDeadlineSeconds": round(deadline.total_seconds()),
        "backoffLimit": 0,  # the next run is the retry
        "template": template,
    }
    spec = {
        "schedule": installation.schedule,
        "suspend": not installation.repo,
        "concurrencyPolicy": "Forbid",
        "startingDeadlineSeconds": 300,
        "successfulJobsHistoryLimit": 1,
        "failedJobsHistoryLimit": 3,
        "jobTemplate": {"spec": job},
    }
    return document("batch/v1", "CronJob", NAME, installation.namespace, spec=spec)


def _deployment(installation: Installation) -> Json:
    template = _template(installation)
    template["metadata"]["annotations"] = {
        "prometheus.io/scrape": "true",
        "prometheus.io/port": str(PORT),
        # Its emptyDir is only a cache, so the standby need not keep a node in use.
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
    }
    if mounted := installation.gpu_models + installation.authorities:
        # They are read at the start, so a change must restart the pods.
        digest = hashlib.sha256(mounted.encode()).hexdigest()[:16]
        template["metadata"]["annotations"][PREFIX + "files"] = digest
    selector = {"matchLabels": template["metadata"]["labels"]}
    template["spec"]["topologySpreadConstraints"] = [
        {
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": selector,
        }
    ]
    template["spec"]["containers"][0] |= {
        "ports": [{"name": "metrics", "containerPort": PORT}],
        "livenessProbe": _probe("/healthz", period=20, failures=3),
        "readinessProbe": _probe("/readyz", period=10, failures=3),
    }
    spec = {"replicas": 2, "selector": selector, "template": template}
    return document("apps/v1", "Deployment", NAME, installation.namespace, spec=spec)


def _probe(path: str, *, period: int, failures: int) -> Json:
    return {
        "httpGet": {"path": path, "port": "metrics"},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }


def _template(installation: Installation) -> Json:
    # fleetpack never drains the node that it runs on.
    no_gpu = {"matchExpressions": [{"key": "nvidia.com/gpu.present", "operator": "DoesNotExist"}]}
    preferred = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": no_gpu}]
    }
    volumes: list[Json] = [{"name": "tmp", "emptyDir": {"sizeLimit": "2Gi"}}]
    if installation.git_secret:
        # Optional, so that a missing Secret is an error in the log, not a pod that never starts.
        secret = {"secretName": installation.git_secret, "defaultMode": 0o444, "optional": True}
        volumes.append({"name": GIT_VOLUME, "secret": secret})
    if files(installation):
        volumes.append({"name": "files", "configMap": {"name": _FILES_NAME}})
    return {
        "metadata": {
            "labels": {NAME_LABEL: NAME, "app.kubernetes.io/component": installation.workload}
        },
        "spec": {
            "serviceAccountName": NAME,
            "enableServiceLinks": False,  # a Service could set FLEETPACK_* variables
            "terminationGracePeriodSeconds": _SECONDS_TO_STOP,
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "affinity": {"nodeAffinity": preferred},
            # No ids: the image has its own, and OpenShift refuses any that it has not assigned.
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [_container(installation)],
            "volumes": volumes,
        },
    }


def _container(installation: Installation) -> Json:
    environment: list[Json] = [
        _from_pod("FLEETPACK_NAMESPACE", "metadata.namespace"),
        _from_pod("FLEETPACK_NODE_NAME", "spec.nodeName"),
        {"name": "FLEETPACK_CACHE_DIR", "value": "/tmp/cache"},
    ]
    mounts: list[Json] = [{"name": "tmp", "mountPath": "/tmp"}]
    if installation.git_secret:
        environment += _credentials(installation.git_secret)
        mounts.append({"name": GIT_VOLUME, "mountPath": _CREDENTIALS, "readOnly": True})
    if files(installation):
        mounts.append({"name": "files", "mountPath": _FILES, "readOnly": True})
    if installation.authorities:
        environment.append({"name": "GIT_SSL_CAINFO", "value": f"{_FILES}/{_AUTHORITIES}"})
    if installation.proxy:
        environment += _proxy(installation)
    if installation.allow_http:
        environment.append({"name": ALLOW_HTTP, "value": installation.allow_http})
    return {
        "name": NAME,
        "image": installation.image,
        "args": job_arguments(installation),
        "env": environment,
        "resources": {"requests": {"cpu": "250m", "memory": "512Mi"}, "limits": {"memory": "2Gi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": mounts,
    }


def _from_pod(variable: str, field: str) -> Json:
    return {"name": variable, "valueFrom": {"fieldRef": {"fieldPath": field}}}


def _proxy(installation: Installation) -> list[Json]:
    """Return the proxy's variables. They exempt the API server, whose address the kubelet gives."""
    url: Json = {"value": installation.proxy}
    if installation.proxy_in_secret:
        url = {"valueFrom": {"secretKeyRef": {"name": installation.git_secret, "key": PROXY_KEY}}}
    direct = ",".join(filter(None, ("$(KUBERNETES_SERVICE_HOST)", installation.no_proxy)))
    return [
        {"name": "https_proxy", **url},
        {"name": "http_proxy", **url},
        {"name": "no_proxy", "value": direct},
    ]


def _credentials(secret: str) -> list[Json]:
    """Return variables that name the Secret's files. Files follow a rotation, unlike values."""
    username = {"secretKeyRef": {"name": secret, "key": "username", "optional": True}}
    return [
        {"name": "FLEETPACK_TOKEN_FILE", "value": f"{_CREDENTIALS}/token"},
        {"name": "FLEETPACK_SSH_KEY_FILE", "value": f"{_CREDENTIALS}/ssh-privatekey"},
        {"name": "FLEETPACK_KNOWN_HOSTS_FILE", "value": f"{_CREDENTIALS}/known_hosts"},
        {"name": "FLEETPACK_GIT_USERNAME", "valueFrom": username},
    ]
