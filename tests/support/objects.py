"""Kubernetes objects as plain dicts, and snapshots of them, for tests that need no cluster."""

from collections import defaultdict
from datetime import UTC, datetime

import msgspec

from fleetpack.model import resources
from fleetpack.model.objects import Object
from fleetpack.model.snapshot import STRUCTS, Snapshot
from fleetpack.rules.needs import NEEDS

NOW = datetime(2026, 6, 1, 12, 0, tzinfo=UTC)  # a Monday
POOL_LABEL = "kubex.ai/gpu-pool"
PROBE = {"readinessProbe": {"tcpSocket": {"port": 8000}}}
UNREADY = {"conditions": [{"type": "Ready", "status": "False"}]}
TERMINATING = {"deletionTimestamp": "2026-06-01T12:00:30Z"}
EVICTING = {
    "strategy": "first-fit",
    "downtime": "allow",
    "surge": "never",
    "steer": "false",
    "min-ready": "0s",
}
ALWAYS_CAPTURED = [n.resource.key for n in NEEDS if n.resource.key in STRUCTS and not n.optional]


def merged(base, extra):
    result = dict(base)
    for key, value in (extra or {}).items():
        nested = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if nested else value
    return result


def node(name, gpus=1, *, pool="a", cpu="32", memory="128Gi", labels=None, **overrides):
    """Return a Ready node. `overrides` are merged into it: `spec={"unschedulable": True}`."""
    size = {"cpu": cpu, "memory": memory, "pods": "110"}
    if gpus:
        size["nvidia.com/gpu"] = str(gpus)
    all_labels = {"kubernetes.io/hostname": name, **({POOL_LABEL: pool} if pool else {})}
    document = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "uid": f"uid-{name}", "labels": all_labels | (labels or {})},
        "spec": {},
        "status": {
            "capacity": size,
            "allocatable": size,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }
    return merged(document, overrides)


def pod(
    name,
    on="",
    fraction=None,
    *,
    card=None,
    gpus=0,
    cpu="100m",
    memory="128Mi",
    owner="ReplicaSet",
    workload=None,
    namespace="team",
    labels=None,
    annotations=None,
    **overrides,
):
    """Return a Ready pod, or without `on` a Pending pod. `card` numbers the GPU that it shares."""
    whole = {"nvidia.com/gpu": str(gpus)} if gpus else {}
    wanted = {"requests": {"cpu": cpu, "memory": memory, **whole}, "limits": whole}
    workload = workload or name
    metadata = {
        "name": name,
        "namespace": namespace,
        "uid": f"uid-{namespace}-{name}",
        "labels": {"app": workload, **(labels or {})},
        "annotations": dict(annotations or {}),
    }
    if fraction is not None:
        metadata["annotations"]["gpu-fraction"] = str(fraction)
    if card is not None:
        metadata["labels"]["runai-gpu-group"] = f"{on}-card-{card}"
    if owner:
        reference = {"apiVersion": "apps/v1", "kind": owner, "name": workload, "controller": True}
        metadata["ownerReferences"] = [{**reference, "uid": f"uid-{workload}"}]
    running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    document = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {
            "nodeName": on,
            "containers": [{"name": "main", "image": "example/app:1", "resources": wanted} | PROBE],
        },
        "status": running if on else {"phase": "Pending"},
    }
    return merged(document, overrides)


def evicting_policy(name="pool-a", *, options=None, **spec):
    """Return a policy that consents to plain evictions, so a test meets only its own rule."""
    return policy(name, options=EVICTING | (options or {}), **spec)


def policy(name="pool-a", *, pool="a", options=None, **spec):
    """Return a policy. `options` are its fleetpack.dev/ annotations, without that prefix."""
    metadata = {"name": name}
    if options:
        metadata["annotations"] = {f"fleetpack.dev/{key}": text for key, text in options.items()}
    return {
        "apiVersion": "rightsizing.kubex.ai/v1alpha1",
        "kind": "GpuConsolidationPolicy",
        "metadata": metadata,
        "spec": {
            "experimental": {"gpuKaiContract": "v1alpha1-2026-07"},
            "nodeSelector": {"matchLabels": {POOL_LABEL: pool}},
            **spec,
        },
    }


def snapshot(*documents, **state):
    """Return a Snapshot of the documents. `state` sets its other fields, such as `history`."""
    items = defaultdict(list, {key: [] for key in ALWAYS_CAPTURED})
    for document in documents:
        key = resources.resource_key(document["apiVersion"], document["kind"])
        items[key].append(msgspec.convert(document, STRUCTS.get(key, Object)))
    return Snapshot(items=dict(items), **{"time": NOW, **state})


def gpu_node(name="n", metadata=None, **spec):
    return {
        "apiVersion": "tensor-fusion.ai/v1",
        "kind": "GPUNode",
        "metadata": {"name": name, **(metadata or {})},
        "spec": spec,
    }
