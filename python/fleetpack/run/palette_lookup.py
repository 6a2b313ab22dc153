"""Lists edge hosts for the objects that want them, once for each set of credentials."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from fleetpack.kinds.base import StatusInputs
from fleetpack.model.desired import Desired
from fleetpack.model.edge_hosts import HostListing, HostSource
from fleetpack.model.resources import SECRETS, Ref
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.planner import pair_up
from fleetpack.support.fields import lookup

if TYPE_CHECKING:
    from fleetpack.cluster.client import Cluster

_SECRET_KEY = "palette"
_PARALLEL_FETCHES = 4


def find_hosts(
    desired: Desired, snapshot: Snapshot, cluster: "Cluster | None", saved_reply: Path | None
) -> Mapping[Ref, HostListing]:
    """Return the edge hosts of each object that wants them, from a saved reply or from Palette.

    With neither a cluster nor a saved reply, nothing is looked up.
    """
    if cluster is None and saved_reply is None:
        return {}
    sources = host_sources(desired, snapshot)
    if saved_reply:
        from fleetpack.palette.replies import read_hosts_file

        return dict.fromkeys(sources, read_hosts_file(saved_reply))
    return fetch_hosts(cluster, sources) if cluster and sources else {}


def host_sources(desired: Desired, snapshot: Snapshot) -> dict[Ref, HostSource | HostListing]:
    """Return where each desired object that wants edge hosts gets them, or why it can't."""
    inputs = StatusInputs(snapshot=snapshot, desired=desired)
    return {
        step.ref: source
        for step in pair_up(desired, snapshot)
        if step.manifest
        and step.subject
        and (source := step.kind.host_source(step.subject, inputs))
    }


def fetch_hosts(
    cluster: "Cluster", sources: Mapping[Ref, HostSource | HostListing]
) -> dict[Ref, HostListing]:
    """Read each source's credentials from the cluster, and list its hosts from Palette."""
    from concurrent.futures import ThreadPoolExecutor

    from fleetpack.palette.client import list_hosts

    secrets = {source for source in sources.values() if isinstance(source, HostSource)}
    credentials = {source: _read_credentials(cluster, source) for source in secrets}
    distinct = [found for found in set(credentials.values()) if isinstance(found, bytes)]
    with ThreadPoolExecutor(_PARALLEL_FETCHES) as pool:
        listings = dict(zip(distinct, pool.map(list_hosts, distinct), strict=True))

    def listing_of(source: HostSource | HostListing) -> HostListing:
        found = credentials[source] if isinstance(source, HostSource) else source
        return listings[found] if isinstance(found, bytes) else found

    return {ref: listing_of(source) for ref, source in sources.items()}


def _read_credentials(cluster: "Cluster", source: HostSource) -> bytes | HostListing:
    from fleetpack.cluster.client import Target
    from fleetpack.cluster.errors import ClusterError

    def failure(message: str) -> HostListing:
        return HostListing(failure_reason="CredentialsUnavailable", failure_message=message)

    name = f"The Secret {source.namespace}/{source.name}"
    try:
        secret = cluster.get(Target(SECRETS, source.name, source.namespace), dict)
    except ClusterError as error:
        return failure(str(error))
    if secret is None:
        return failure(f"{name} does not exist.")
    encoded = lookup(secret, "data", _SECRET_KEY)
    return base64.b64decode(encoded) if encoded else failure(f"{name} has no key {_SECRET_KEY}.")
