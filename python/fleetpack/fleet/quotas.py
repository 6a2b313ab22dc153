"""Tells whether a namespace's ResourceQuotas would admit a pod's replacement."""

from collections.abc import Iterator

from fleetpack.fleet.refusals import Refusal
from fleetpack.fleet.requests import at_limits, effective_requests
from fleetpack.gpus.amounts import UnreadableError, amount
from fleetpack.model import resources
from fleetpack.model.containers import Resources
from fleetpack.model.pods import Pod
from fleetpack.model.quotas import ResourceQuota, Scope
from fleetpack.model.reasons import Reason
from fleetpack.model.selectors import Requirement
from fleetpack.model.snapshot import Snapshot

_DEVICES = ".deviceclass.resource.k8s.io/devices"


def quota_refusal(snapshot: Snapshot, pod: Pod, *, beside: bool) -> Refusal | None:
    """Return the first quota that would refuse a replacement, `beside` the pod or after it."""
    namespace = pod.metadata.namespace
    for quota in sorted(
        snapshot.within(resources.QUOTAS, namespace), key=lambda q: q.metadata.name
    ):
        if not all(_in_scope(pod, scope) for scope in _scopes(quota)):
            continue
        name = f"the ResourceQuota {namespace}/{quota.metadata.name}"
        for key, hard in sorted(quota.status.hard.items()):
            used = quota.status.used.get(key, "0")
            if _exceeds(pod, key, used, hard, beside):
                why = f"has {used} of {hard} {key} in use"
                return Refusal(Reason.RESOURCE_QUOTA, name, why, "raise it by one pod's worth")
            if _omits(pod, key):
                why = f"requires every container to set {key}"
                return Refusal(Reason.RESOURCE_QUOTA, name, why, "set that in the pod's template")
    return None


def _omits(pod: Pod, key: str) -> bool:
    """Return whether the pod lacks a CPU or memory figure that the quota requires of new pods."""
    resource, spec = key.removeprefix("requests.").removeprefix("limits."), pod.spec
    if resource not in ("cpu", "memory") or _is_sized(spec.resources):
        return False
    sizes = (c.resources or Resources() for c in (*spec.containers, *spec.init_containers))
    stated = (s.limits if key.startswith("limits.") else s.asked for s in sizes)
    return any(resource not in names for names in stated)


def _is_sized(size: Resources | None) -> bool:
    return size is not None and not {"cpu", "memory"}.isdisjoint(size.asked)


def _exceeds(pod: Pod, key: str, used: str, hard: str, beside: bool) -> bool:
    resource = key.removeprefix("requests.").removeprefix("limits.")
    try:
        charge = _charge(pod, key, resource)
        return charge > 0 and amount(resource, used) + beside * charge > amount(resource, hard)
    except UnreadableError:  # a bound beyond any real amount
        return False


def _charge(pod: Pod, key: str, resource: str) -> int:
    if key in ("pods", "count/pods"):
        return 1
    if key == "count/resourceclaims.resource.k8s.io" or key.endswith(_DEVICES):
        return len(pod.spec.resource_claims)
    if key in ("persistentvolumeclaims", "count/persistentvolumeclaims"):
        return sum(volume.ephemeral is not None for volume in pod.spec.volumes)
    return effective_requests(at_limits(pod) if key.startswith("limits.") else pod).get(resource, 0)


def _scopes(quota: ResourceQuota) -> Iterator[Scope]:
    yield from map(Scope, quota.spec.scopes)
    if quota.spec.scope_selector:
        yield from quota.spec.scope_selector.match_expressions


def _in_scope(pod: Pod, scope: Scope) -> bool:
    name, spec = scope.scope_name, pod.spec
    if name in ("Terminating", "NotTerminating"):
        return (spec.active_deadline_seconds is not None) == (name == "Terminating")
    if name in ("BestEffort", "NotBestEffort"):
        sizes = (c.resources for c in (*spec.containers, *spec.init_containers))
        asks = any(map(_is_sized, (spec.resources, *sizes)))
        return asks == (name == "NotBestEffort")
    if name == "PriorityClass":
        labels = {name: spec.priority_class_name} if spec.priority_class_name else {}
        return Requirement(name, scope.operator, scope.values).matches(labels)
    terms = spec.affinity.pod_terms() if spec.affinity else ()
    return name == "CrossNamespacePodAffinity" and any(term.names_namespaces for term in terms)
