"""Versioned JSON records in ConfigMaps: fleetpack's only database."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import msgspec

from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.errors import ConflictError, NotFoundError, UnavailableError
from fleetpack.model.objects import Metadata, Wire
from fleetpack.model.resources import CONFIG_MAPS
from fleetpack.support.backoff import retrying
from fleetpack.support.errors import FleetpackError
from fleetpack.support.records import DamagedRecordError, Record, read_versioned

R = TypeVar("R", bound=Record)
T = TypeVar("T")

MANAGED_BY = {"app.kubernetes.io/managed-by": "fleetpack"}
_KEY = "record.json"
_CONFLICT_ATTEMPTS = 8


class ConfigMap(Wire):
    metadata: Metadata
    data: dict[str, str] = {}


def retry_on_conflict(what: str, attempt: Callable[[], T]) -> T:
    """Repeat `attempt` while another writer gets in first. `what` is like `the node a`.

    `attempt` must read afresh each time, and then write with a precondition.
    """
    try:
        return retrying(ConflictError, _CONFLICT_ATTEMPTS)(attempt)
    except ConflictError as error:
        raise ConflictError(f"cannot update {what}: it keeps changing", 409) from error


def get_config_map(cluster: Cluster, namespace: str, name: str) -> ConfigMap | None:
    return cluster.get(Target(CONFIG_MAPS, name, namespace), ConfigMap)


def read_record(stored: ConfigMap, record: type[R], newest_format: int) -> R:
    """Decode the record in a ConfigMap. Raises NewerFormatError or DamagedRecordError."""
    what = f"the ConfigMap {stored.metadata.namespace}/{stored.metadata.name}"
    try:
        return read_versioned(what, stored.data.get(_KEY, ""), record, newest_format)
    except DamagedRecordError as error:
        raise DamagedRecordError(f"{error}: restore it, or delete it to start afresh") from error


def write_record(
    cluster: Cluster,
    target: Target,
    record: Record,
    previous: ConfigMap | None,
    labels: Mapping[str, str] = {},
) -> None:
    """Store a record. Raises ConflictError if `previous` is no longer what the cluster holds."""
    metadata = {"name": target.name, "labels": {**MANAGED_BY, **labels}}
    data = {_KEY: msgspec.json.encode(record).decode()}
    body = {"metadata": metadata, "data": data}
    try:
        if previous:
            metadata["resourceVersion"] = previous.metadata.resource_version
            cluster.replace(target, body)
        else:
            cluster.create(Target(CONFIG_MAPS, namespace=target.namespace), body)
    except NotFoundError as error:
        if previous:
            raise ConflictError(f"the ConfigMap {target.name} was deleted meanwhile") from error
        raise missing_namespace(target.namespace) from error
    except (ConflictError, UnavailableError) as error:
        # If the reply was lost, the write took effect, and its repeat conflicts with it.
        reader = (
            cluster
            if isinstance(error, ConflictError)
            else cluster.without_retries(cluster.timeout)
        )
        stored = reader.get(target, ConfigMap)
        if stored is None or stored.data != data:
            raise


def missing_namespace(namespace: str) -> FleetpackError:
    return FleetpackError(
        f"the namespace {namespace} does not exist: run `fleetpack install --crds-only`"
    )
