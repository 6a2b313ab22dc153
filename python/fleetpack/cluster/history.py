"""Stores the drain history and the pause."""

from collections.abc import Callable
from contextlib import suppress

from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.errors import NotFoundError
from fleetpack.cluster.records import (
    ConfigMap,
    get_config_map,
    read_record,
    retry_on_conflict,
    write_record,
)
from fleetpack.model.history import HISTORY_FORMAT, PAUSE_FORMAT, History, Pause
from fleetpack.model.resources import CONFIG_MAPS
from fleetpack.support.records import DamagedRecordError
from fleetpack.support.times import now

HISTORY_NAME = "fleetpack-history"
PAUSE_NAME = "fleetpack-pause"


def load_history(cluster: Cluster, namespace: str) -> History:
    return _history_in(get_config_map(cluster, namespace, HISTORY_NAME))


def update_history(
    cluster: Cluster, namespace: str, change: Callable[[History], History]
) -> History:
    """Store what `change` makes of the history, if that differs, and return the result.

    After a conflict with another writer, `change` is called again on the newer history.
    """

    def attempt() -> History:
        stored = get_config_map(cluster, namespace, HISTORY_NAME)
        before = _history_in(stored)
        after = change(before)
        if after != before:
            write_record(cluster, Target(CONFIG_MAPS, HISTORY_NAME, namespace), after, stored)
        return after

    return retry_on_conflict(f"the ConfigMap {HISTORY_NAME}", attempt)


def _history_in(stored: ConfigMap | None) -> History:
    return read_record(stored, History, HISTORY_FORMAT) if stored else History()


def load_pause(cluster: Cluster, namespace: str) -> Pause | None:
    """Return the pause on record, which may have expired."""
    stored = get_config_map(cluster, namespace, PAUSE_NAME)
    if stored is None:
        return None
    try:
        return read_record(stored, Pause, PAUSE_FORMAT)
    except DamagedRecordError:
        # A bare `kubectl create configmap fleetpack-pause` is a pause too.
        return Pause(
            by=stored.data.get("by", "kubectl"),
            reason=stored.data.get("reason", f"the ConfigMap {PAUSE_NAME} exists"),
            since=stored.metadata.creation_timestamp or now(),
        )


def active_pause(cluster: Cluster, namespace: str) -> Pause | None:
    """Return the pause that is in force now, if there is one."""
    pause = load_pause(cluster, namespace)
    return pause if pause and pause.active(now()) else None


def set_pause(cluster: Cluster, namespace: str, pause: Pause) -> Pause | None:
    """Store a pause, and return the pause that it replaced, if one was in force."""
    earlier = active_pause(cluster, namespace)

    def write() -> None:
        stored = get_config_map(cluster, namespace, PAUSE_NAME)
        write_record(cluster, Target(CONFIG_MAPS, PAUSE_NAME, namespace), pause, stored)

    retry_on_conflict(f"the ConfigMap {PAUSE_NAME}", write)
    return earlier


def lift_pause(cluster: Cluster, namespace: str) -> Pause | None:
    """Delete the pause, and return it if it was in force."""
    stored = get_config_map(cluster, namespace, PAUSE_NAME)
    earlier = active_pause(cluster, namespace)
    if stored:
        with suppress(NotFoundError):
            cluster.delete(Target(CONFIG_MAPS, PAUSE_NAME, namespace), stored.metadata.uid)
    return earlier
