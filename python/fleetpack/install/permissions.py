"""Lists what the job may do at each step. The roles are made from it, and `doctor` checks it.

The reads come from `planning.needs`, so a resource that planning starts to read is granted too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fleetpack.cluster.lease import LEASE_NAME
from fleetpack.install.installation import Grant
from fleetpack.model.names import AUTOSCALER_STATUS
from fleetpack.model.resources import CONFIG_MAPS, CRDS, EVENTS, LEASES, NODES, PODS, Resource
from fleetpack.model.snapshot import Need
from fleetpack.planning.needs import needs


@dataclass(frozen=True)
class Permission:
    verbs: tuple[str, ...]
    resource: Resource
    subresource: str = ""
    names: tuple[str, ...] = ()  # none means any
    in_own_namespace: bool = False  # only in fleetpack's own namespace


def permissions(grant: Grant) -> list[Permission]:
    """Return what a step adds to the steps before it, or what a power adds to the evict step."""
    needed = needs()
    managed = [need.resource for need in needed if need.managed_versions]
    match grant:
        case "observe":
            return list(_observe(needed, managed))
        case "apply":
            return list(_apply(managed))
        case "evict":
            return list(_evict(needed))
        case "steer":
            # Its own pods draw replacements, and deletion costs steer scale-downs.
            return [
                Permission(("create", "delete"), PODS, in_own_namespace=True),
                Permission(("patch",), PODS),
            ]
        case "surge":
            # Under OwnerReferencesPermissionEnforcement, as on OpenShift, only those who may delete
            # a pod may change its owners. The admission policy forbids the deletion itself.
            return [Permission(("patch", "delete"), PODS)]


def _observe(needed: Sequence[Need], managed: Sequence[Resource]) -> Iterator[Permission]:
    yield from (Permission(("list",), need.resource) for need in needed)
    yield Permission(("get",), CRDS, names=tuple(resource.full_name for resource in managed))
    yield Permission(("get", "list"), CONFIG_MAPS, in_own_namespace=True)
    yield Permission(("get",), LEASES, names=(LEASE_NAME,), in_own_namespace=True)


def _apply(managed: Sequence[Resource]) -> Iterator[Permission]:
    for resource in managed:
        yield Permission(("create", "patch", "delete"), resource)
        yield Permission(("patch",), resource, "status")
    yield Permission(("create", "update"), CONFIG_MAPS, in_own_namespace=True)
    yield Permission(
        ("create",), LEASES, in_own_namespace=True
    )  # RBAC can't limit creation by name
    yield Permission(("update",), LEASES, names=(LEASE_NAME,), in_own_namespace=True)


def _evict(needed: Sequence[Need]) -> Iterator[Permission]:
    yield Permission(("get", "watch", "patch"), NODES)
    for need in needed:
        if need.watched and need.resource != NODES:
            yield Permission(("watch",), need.resource)
    yield Permission(("create",), PODS, "eviction")
    yield Permission(("create",), EVENTS)
    yield Permission(("get",), CONFIG_MAPS, names=(AUTOSCALER_STATUS,))
