"""Whether a namespace's ResourceQuotas would admit another pod like this one."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from fleetpack.fleet.requests import effective_requests
from fleetpack.gpus.amounts import UnreadableError, amount
from fleetpack.model import resources
from fleetpack.model.pods import Container, Pod, PodStatus, Resources
from fleetpack.model.quotas import ResourceQuota, Scope
from fleetpack.model.selectors import Requirement
from fleetpack.model.snapshot import Snapshot

_DEVICES = ".deviceclass.resource.k8s.io/devices"


class FullQuota(NamedTuple):
    quota: str  # namespace/name
    resource: str
    used: str
    hard: str


def full_quota(snapshot: Snapshot, pod: Pod, *, beside: bool) -> FullQuota | None:
    """The first quota that would refuse a replacement, `beside` the pod or once it has gone."""
    namespace = pod.metadata.namespace
    for quota in sorted(snapshot.within(resources.QUOTAS, namespace), key=_name):
        if not all(_in_scope(pod, scope) for scope in _scopes(quota)):
            continue
        for key, hard in sorted(quota.status.hard.items()):
            used = quota.status.used.get(key, "0")
            if _exceeds(pod, key, used, hard, beside):
                return FullQuota(f"{namespace}/{quota.metadata.name}", key, used, hard)
    return None


def _name(quota: ResourceQuota) -> str:
    return quota.metadata.name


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
    return effective_requests(_at_limits(pod) if key.startswith("limits.") else pod).get(
        resource, 0
    )


def _at_limits(pod: Pod) -> Pod:
    """The pod as if it requested its limits, which add up by the same rules."""

    def limits(found: Resources | None) -> Resources | None:
        return Resources(requests=found.limits) if found else None

    def each(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(replace(one, resources=limits(one.resources)) for one in containers)

    spec = replace(
        pod.spec,
        containers=each(pod.spec.containers),
        init_containers=each(pod.spec.init_containers),
        resources=limits(pod.spec.resources),
    )
    return Pod(pod.metadata, spec, PodStatus())


def _scopes(quota: ResourceQuota) -> Iterator[Scope]:
    yield from map(Scope, quota.spec.scopes)
    if quota.spec.scope_selector:
        yield from quota.spec.scope_selector.match_expressions


def _in_scope(pod: Pod, scope: Scope) -> bool:
    name, spec = scope.scope_name, pod.spec
    if name in ("Terminating", "NotTerminating"):
        return (spec.active_deadline_seconds is not None) == (name == "Terminating")
    if name in ("BestEffort", "NotBestEffort"):
        sized = (c.resources for c in (*spec.containers, *spec.init_containers) if c.resources)
        asks = any({"cpu", "memory"} & {*size.requests, *size.limits} for size in sized)
        return asks == (name == "NotBestEffort")
    if name == "PriorityClass":
        labels = {name: spec.priority_class_name} if spec.priority_class_name else {}
        return Requirement(name, scope.operator, scope.values).matches(labels)
    terms = spec.affinity.pod_terms() if spec.affinity else ()
    return name == "CrossNamespacePodAffinity" and any(term.names_namespaces for term in terms)
