"""Posts Kubernetes Events. An Event only informs, so failing to post one stops nothing."""

import logging
import time
from typing import NamedTuple

from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.errors import ClusterError
from fleetpack.model.names import FIELD_MANAGER
from fleetpack.model.resources import EVENTS, Resource
from fleetpack.support.redaction import redact
from fleetpack.support.times import now, timestamp

log = logging.getLogger(__name__)

_TIMEOUT = 3.0
_LONGEST_MESSAGE = 1024
_LONGEST_STEM = 200


class About(NamedTuple):
    """The object on which an Event is shown."""

    resource: Resource
    name: str
    uid: str
    namespace: str = ""


class Events:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster.without_retries(_TIMEOUT)
        self._warned = False

    def post(self, about: About, reason: str, message: str, *, warning: bool = False) -> None:
        stamp = timestamp(now())
        event = {
            "metadata": {"name": f"{about.name[:_LONGEST_STEM].rstrip('.-')}.{time.time_ns():x}"},
            "involvedObject": {
                "apiVersion": about.resource.api_version,
                "kind": about.resource.kind,
                "name": about.name,
                "namespace": about.namespace,
                "uid": about.uid,
            },
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": redact(message)[:_LONGEST_MESSAGE],
            "source": {"component": FIELD_MANAGER},
            "firstTimestamp": stamp,
            "lastTimestamp": stamp,
            "count": 1,
        }
        try:
            # Kubernetes keeps the events of cluster-scoped objects in `default`.
            self._cluster.create(Target(EVENTS, namespace=about.namespace or "default"), event)
        except ClusterError as error:
            log.log(logging.DEBUG if self._warned else logging.WARNING, "%s", error)
            self._warned = True
