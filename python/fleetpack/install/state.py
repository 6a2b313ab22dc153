"""Deletes the ConfigMaps and the Lease that the job wrote, as the last step of an uninstall.

No tool that deployed the job knows of these objects, so none would remove them.
"""

from collections.abc import Iterator
from contextlib import suppress

from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.errors import NotFoundError
from fleetpack.cluster.lease import LEASE_NAME
from fleetpack.cluster.records import MANAGED_BY
from fleetpack.install.deployed import find_job
from fleetpack.install.permissions import Permission
from fleetpack.model.objects import Object
from fleetpack.model.resources import CONFIG_MAPS, CRON_JOBS, DEPLOYMENTS, LEASES
from fleetpack.support.errors import FleetpackError

PERMISSIONS_TO_FORGET = (
    Permission(("list",), CRON_JOBS),
    Permission(("list",), DEPLOYMENTS),
    Permission(("list", "delete"), CONFIG_MAPS),
    Permission(("get", "delete"), LEASES, names=(LEASE_NAME,)),
)


def forget_state(cluster: Cluster, namespace: str) -> Iterator[str]:
    """Delete the job's records, and yield a line for each. Refuses while the job is deployed."""
    if job := find_job(cluster, namespace):
        raise FleetpackError(f"{job.title} still needs its records: remove it first")
    selector = ",".join(f"{key}={value}" for key, value in MANAGED_BY.items())
    records = cluster.list(Target(CONFIG_MAPS, namespace=namespace), Object, labelSelector=selector)
    found = [(CONFIG_MAPS, record) for record in records.items]
    if lease := cluster.get(Target(LEASES, LEASE_NAME, namespace), Object):
        found.append((LEASES, lease))
    for resource, live in found:
        with suppress(NotFoundError):
            cluster.delete(Target(resource, live.metadata.name, namespace), live.metadata.uid)
        yield f"{resource.kind}/{namespace}/{live.metadata.name} deleted"
