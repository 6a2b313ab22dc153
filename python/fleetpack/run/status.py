"""Writes the statuses and finalizers that planning found out of date."""

import logging

from fleetpack.cluster.client import Cluster
from fleetpack.cluster.errors import ConflictError, NotFoundError
from fleetpack.model.objects import Object
from fleetpack.planning.steps import Step
from fleetpack.run.writing import Written, object_in, target_of
from fleetpack.support.fields import Json

log = logging.getLogger(__name__)


def is_out_of_date(step: Step) -> bool:
    """Return whether the object's status or finalizers have to be written."""
    return step.status_to_write is not None or step.finalizers_to_write is not None


def write_status(cluster: Cluster, step: Step) -> Written:
    """Write the status and finalizers that the step plans. A conflict waits for the next pass."""
    live = step.live
    try:
        if live and step.status_to_write is not None:
            has_subresource = step.definition is None or step.definition.has_status
            target = target_of(step, "status" if has_subresource else "")
            live = object_in(
                cluster.json_patch(target, _set(live, "/status", step.status_to_write))
            )
        if live and step.finalizers_to_write is not None:
            patch = _set(live, "/metadata/finalizers", step.finalizers_to_write)
            live = object_in(cluster.json_patch(target_of(step), patch))
    except NotFoundError:
        live = None
    except ConflictError:
        # Whoever changed it may be another status writer; the next pass will see.
        log.debug("%s changed meanwhile, so its status waits for the next pass", step.ref)
    return Written(step, live)


def _set(live: Object, pointer: str, value: object) -> list[Json]:
    unchanged = live.metadata.resource_version
    return [
        {"op": "replace", "path": "/metadata/resourceVersion", "value": unchanged},
        {"op": "add", "path": pointer, "value": value},
    ]
