"""Workloads with their owners, for tests of what an owner would do."""

from tests.support.objects import merged, node, pod

HASH = "pod-template-hash"
ROLLOUT_HASH = "rollouts-pod-template-hash"


def thing(api_version, kind, name, namespace="team", **fields):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return merged({"apiVersion": api_version, "kind": kind, "metadata": metadata}, fields)


def replica(name, on, revision="abc", *, of="web", labels=None, **options):
    """Return a pod of the Deployment named `of`."""
    labels = {"app": of, HASH: revision, **(labels or {})}
    return pod(name, on, workload=f"{of}-{revision}", labels=labels, **{"fraction": 0.1} | options)


def member(number, on, revision=None, **options):
    """Return a pod of the StatefulSet `db`."""
    labels = {"controller-revision-hash": revision} if revision else {}
    return pod(
        f"db-{number}", on, 0.1, owner="StatefulSet", workload="db", labels=labels, **options
    )


def owner(kind, name, replicas=1, *, template=None, **fields):
    """Return a workload whose template matches `replica` and `member`, except for `template`."""
    made = pod(name, fraction=0.1)
    made = {"metadata": {"annotations": made["metadata"]["annotations"]}, "spec": made["spec"]}
    spec = {"replicas": replicas, "template": merged(made, template)}
    return merged(thing("apps/v1", kind, name, spec=spec), fields)


def deployment(replicas=1, name="web", **fields):
    return owner("Deployment", name, replicas, **fields)


def stateful_set(replicas=1, **fields):
    return owner("StatefulSet", "db", replicas, **fields)


def rollout(strategy=None, **status):
    """Return the Argo Rollout `web`, its ReplicaSet, and its only pod, on `source`."""
    spec = {"replicas": 1, "strategy": strategy or {"canary": {}}}
    status = {"observedGeneration": "1", "currentPodHash": "abc", "stableRS": "abc"} | status
    return [
        pod("a", "source", 0.1, workload="web-abc", labels={ROLLOUT_HASH: "abc"}),
        owner("ReplicaSet", "web-abc"),
        thing("argoproj.io/v1alpha1", "Rollout", "web", spec=spec, status=status),
    ]


def owned_by(api_version, kind, name="top"):
    """Return metadata that puts an object under a controller."""
    above = {"apiVersion": api_version, "kind": kind, "name": name, "controller": True}
    return {"ownerReferences": [above]}


def stage(*documents):
    """Return a pool in which `source` can be emptied onto `target`, and `far` outside the pool."""
    nodes = [node("source"), node("target"), node("far", 8, pool="b")]
    return [*nodes, pod("resident", "target", 0.75), *documents]


def quota(hard, used, **spec):
    return thing("v1", "ResourceQuota", "cap", spec=spec, status={"hard": hard, "used": used})


def queue(name="team", gpus=-1, limit=-1, parent="", allocated=None, firm=None, **others):
    unlimited = {"quota": -1, "limit": -1}
    resources = {"gpu": {"quota": gpus, "limit": limit}, "cpu": unlimited, "memory": unlimited}
    status = {"allocated": allocated or firm or {}, "allocatedNonPreemptible": firm or {}}
    spec = {"parentQueue": parent, "resources": resources | others}
    return thing("scheduling.run.ai/v2", "Queue", name, "", spec=spec, status=status)


def queued(name, on, fraction, to="team", labels=None, spec=None, **options):
    """Return a Deployment's only pod, which KAI schedules in the queue `to`."""
    labels = {"kai.scheduler/queue": to, **(labels or {})}
    spec = {"schedulerName": "kai-scheduler", **(spec or {})}
    return replica(name, on, of=name, fraction=fraction, labels=labels, spec=spec, **options)
