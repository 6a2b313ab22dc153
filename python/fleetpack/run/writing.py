"""Writes to many objects at once, and keeps the snapshot in step without listing again."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import msgspec

from fleetpack.cluster.capture import at_version
from fleetpack.cluster.client import Target
from fleetpack.cluster.errors import ClusterError, UnavailableError
from fleetpack.model.objects import Object
from fleetpack.model.outcome import Synced
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.steps import Step
from fleetpack.support.fields import Json, lookup
from fleetpack.support.redaction import mask

_PARALLEL_WRITES = 8
_FAULTS_IN_A_ROW = 8  # each was retried already


@dataclass(frozen=True)
class Written:
    """The result of writing one step's object."""

    step: Step
    live: Object | None  # the object afterwards
    synced: Synced | None = None  # None if there is nothing to tell


def target_of(step: Step, subresource: str = "") -> Target:
    """Return where the step's object is written, in the API version that the cluster serves."""
    resource = step.kind.resource
    if step.definition:
        resource = at_version(resource, step.definition.version)
    return Target(resource, step.ref.name, step.ref.namespace, subresource)


def object_in(reply: Json) -> Object | None:
    """Return the object in the API server's reply, or None if the reply says that it is gone."""
    if reply.get("kind") == "Status":
        return None
    live = msgspec.convert(reply, Object)
    return None if live.metadata.deletion_timestamp and not live.metadata.finalizers else live


def write_each(
    steps: Sequence[Step], write: Callable[[Step], Written], stop: threading.Event
) -> tuple[list[Written], ClusterError | None]:
    """Write each step, and return the results with any outage that ended the writes early.

    The refusal of one object doesn't stop the others.

    Server faults end only their own kind's writes, since its webhook may be all that is down.
    """
    outages: list[ClusterError] = []
    faults: Counter[str] = Counter()
    abandoned: dict[str, ClusterError] = {}

    def attempt(step: Step) -> Written | None:
        kind = step.ref.kind
        if outages or kind in abandoned or stop.is_set():
            return None
        try:
            written = write(step)
        except ClusterError as error:
            message = mask(str(error), _private_values(step))
            faults[kind] = faults[kind] + 1 if isinstance(error, UnavailableError) else 0
            if not error.status:
                outages.append(error)
            elif faults[kind] >= _FAULTS_IN_A_ROW:
                stopped = f"stopped writing {kind} objects after {_FAULTS_IN_A_ROW} faults in a row"
                abandoned[kind] = UnavailableError(f"{stopped}: {message}", error.status)
            return Written(step, step.live, Synced(step.ref, "failed", message))
        faults[kind] = 0
        return written

    with ThreadPoolExecutor(_PARALLEL_WRITES) as pool:
        written = list(filter(None, pool.map(attempt, steps)))
    return written, next(iter((*outages, *abandoned.values())), None)


def _private_values(step: Step) -> Iterator[str]:
    """Yield the object's private values, which must be masked in an error message.

    The API server and its webhooks quote what they refuse, and what it would replace.
    """
    stored = {"spec": step.live.spec, "status": step.live.status} if step.live else {}
    for document in (step.body, {"status": step.status}, stored):
        for path in step.kind.secret_fields + step.kind.private_fields:
            for text in _texts_in(lookup(document, *path.split("."))):
                yield from (text, msgspec.json.encode(text).decode()[1:-1])


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(child)


def with_writes(snapshot: Snapshot, written: Sequence[Written]) -> Snapshot:
    """Return the snapshot with the written objects in place of their old copies."""
    items = dict(snapshot.items)
    for resource in {write.step.kind.resource for write in written}:
        objects: dict[object, Object | None] = {o.ref: o for o in snapshot.objects(resource)}
        objects |= {w.step.ref: w.live for w in written if w.step.kind.resource == resource}
        items[resource.key] = [live for live in objects.values() if live is not None]
    return replace(snapshot, items=items) if written else snapshot
