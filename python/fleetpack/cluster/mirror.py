"""A snapshot that is listed once and then kept fresh by watches."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any, Self

from fleetpack.cluster.capture import at_version, query_for
from fleetpack.cluster.client import Cluster, Listing, Target, WatchEvent
from fleetpack.cluster.errors import ExpiredError, NotFoundError, UnavailableError
from fleetpack.model.objects import Object
from fleetpack.model.pods import Pod
from fleetpack.model.resources import NODES, PODS, Resource
from fleetpack.model.snapshot import LiveSnapshot, Need, Snapshot
from fleetpack.support.http import Interrupter
from fleetpack.support.times import now

log = logging.getLogger(__name__)

_WATCH_SECONDS = 15  # short, so that a connection which has died silently is soon noticed
_RECONNECT_SECONDS = 0.5
_REPLAY_SECONDS = 5
_BATCH_SECONDS = 0.02  # a busy cluster always has news; take it in batches


@dataclass
class _Watched:
    need: Need
    target: Target
    objects: dict[str, Any]  # by uid; only the mirror's reader touches these
    news: deque[WatchEvent[Any] | Listing[Any]] = field(default_factory=deque)
    version: str = ""  # empty while its watch is broken
    taken_in: str = ""  # the version of `objects`, which `news` is ahead of


class Mirror:
    """Watches the cluster inside a `with` block. Other kinds stay as they are in `base`."""

    def __init__(self, cluster: Cluster, base: Snapshot, needs: Iterable[Need] = ()) -> None:
        self._cluster = cluster
        self._base = base
        self._needs = [need for need in needs if need.watched and base.captured(need.resource)]
        self._watched: dict[str, _Watched] = {}
        self._departures: dict[str, bool] = {}
        self._changes: list[tuple[Resource, Any]] = []
        self._has_news = threading.Event()
        self._watches = Interrupter()
        self._closed = self._watches.interrupted
        self._failure: Exception | None = None

    def __enter__(self) -> Self:
        served = self._cluster.served_versions() if self._needs else {}
        for need in self._needs:
            if watched := self._first_list(need, served.get(need.resource.group, ())):
                self._watched[need.resource.key] = watched
        followed = list(self._watched.values())
        if NODES.key not in self._watched:  # it still shows our own writes
            nodes = {node.metadata.uid: node for node in self._base.nodes}
            self._watched[NODES.key] = _Watched(Need(NODES), Target(NODES), nodes, version="0")
        items = {key: watched.objects.values() for key, watched in self._watched.items()}
        base = {part.name: getattr(self._base, part.name) for part in fields(Snapshot)}
        live: dict[str, Any] = {
            "items": {**self._base.items, **items},
            "departures": self._departures,
        }
        self._live = LiveSnapshot(**base | live)
        for watched in followed:
            name = watched.need.resource.key
            threading.Thread(target=self._follow, args=(watched,), name=name, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        # Or each thread would keep its connection, and the whole snapshot, until its watch ends.
        self._watches.interrupt()

    def snapshot(self) -> Snapshot:
        """Bring the one live snapshot up to date, and return it.

        Raises UnavailableError while a watch is broken: a stale view must decide nothing.
        """
        if self._failure:
            raise self._failure
        self._has_news.clear()
        for watched in self._watched.values():
            if not watched.version:
                raise UnavailableError(f"the watch on {watched.need.resource.plural} is broken")
            for _ in range(len(watched.news)):
                self._take_in(watched, watched.news.popleft())
        self._live.advance(now())
        return self._live

    def take_changes(self) -> list[tuple[Resource, Any]]:
        """Return each object that has changed since the last call, as it was and as it is."""
        changes, self._changes = self._changes, []
        return changes

    def wait(self, seconds: float) -> None:
        """Wait until something has changed since the last snapshot, or for so many seconds."""
        if self._has_news.wait(seconds):
            time.sleep(_BATCH_SECONDS)

    def note(self, resource: Resource, item: Any) -> None:
        """Take in an object that we have just changed, so that no snapshot is older than that."""
        watched = self._watched.get(resource.key)
        if watched and item.metadata.uid in watched.objects:
            self._put(watched, item.metadata.uid, item)

    def version(self, resource: Resource) -> str:
        """Return the resourceVersion up to which the last snapshot shows a watched kind."""
        return self._watched[resource.key].taken_in

    def recall(self, key: str, uid: str, since: str) -> None:
        """Add a pod to the snapshot's `departures`, if it has begun to leave and doesn't say why.

        The API server replays its recent changes from a resourceVersion, if it still has them.
        A busy server keeps them for little over a minute, and none across a restart.
        Only the first change tells: the collector of a deleted Node's pods overwrites the reason.
        """
        namespace, _, name = key.partition("/")
        pod = self._live.find(PODS, name, namespace)
        if pod and pod.metadata.uid == uid and (pod.was_evicted or not _is_leaving(pod)):
            return
        target, named = Target(PODS, namespace=namespace), f"metadata.name={name}"
        began = time.monotonic()
        with suppress(ExpiredError):
            changes = self._cluster.watch(target, Pod, since, _REPLAY_SECONDS, fieldSelector=named)
            for change in changes:
                pod = change.object
                if pod.metadata.uid == uid and (change.type == "DELETED" or _is_leaving(pod)):
                    self._departures[uid] = pod.was_evicted
                    return
            if time.monotonic() - began < _REPLAY_SECONDS:
                raise UnavailableError(f"the watch on the pod {key} ended early")

    def _first_list(self, need: Need, versions: Sequence[str]) -> _Watched | None:
        for version in sorted(versions, key=lambda found: found != need.resource.version):
            watched = _Watched(need, Target(at_version(need.resource, version)), {})
            try:
                listing = self._list(watched)
            except NotFoundError:
                if need.struct is not Object and not need.optional:
                    raise
                continue
            watched.objects = {item.metadata.uid: item for item in listing.items}
            watched.version = watched.taken_in = listing.resource_version
            return watched
        return None

    def _take_in(self, watched: _Watched, news: WatchEvent[Any] | Listing[Any]) -> None:
        if isinstance(news, Listing):
            listed = {item.metadata.uid: item for item in news.items}
            for uid in watched.objects.keys() | listed.keys():
                self._put(watched, uid, listed.get(uid))
            watched.taken_in = news.resource_version
            return
        watched.taken_in = news.object.metadata.resource_version
        uid, deleted = news.object.metadata.uid, news.type == "DELETED"
        self._put(watched, uid, None if deleted else news.object)

    def _put(self, watched: _Watched, uid: str, new: Any) -> None:
        old, resource = watched.objects.get(uid), watched.need.resource
        if old and new and _age(old) >= _age(new):
            return  # our own writes get here before the events that precede them
        if new:
            watched.objects[uid] = new
        else:
            watched.objects.pop(uid, None)
        self._live.swap(resource, old, new)
        self._changes += ((resource, item) for item in (old, new) if item)

    def _list(self, watched: _Watched) -> Listing[Any]:
        return self._cluster.list(watched.target, watched.need.struct, **query_for(watched.need))

    def _follow(self, watched: _Watched) -> None:
        while not self._closed.is_set():
            try:
                if not watched.version:
                    listing = self._list(watched)
                    self._tell(watched, listing, listing.resource_version)
                self._watch(watched)
            except (UnavailableError, ExpiredError) as error:
                if self._closed.is_set():  # closing has broken the watch off
                    return
                log.debug("%s; listing again", error)
                watched.version = ""
                self._closed.wait(_RECONNECT_SECONDS)
            except Exception as error:
                self._failure = error  # raised again in the thread that reads the mirror
                self._has_news.set()
                return

    def _watch(self, watched: _Watched) -> None:
        struct: type[Any] = watched.need.struct
        target, began = watched.target, time.monotonic()
        since, query = watched.version, query_for(watched.need)
        changes = self._cluster.watch(target, struct, since, _WATCH_SECONDS, self._watches, **query)
        for change in changes:
            self._tell(watched, change, change.object.metadata.resource_version)
        if time.monotonic() - began < _RECONNECT_SECONDS:
            raise UnavailableError(f"the watch on {target.resource.plural} ended at once")

    def _tell(self, watched: _Watched, news: WatchEvent[Any] | Listing[Any], version: str) -> None:
        watched.news.append(news)
        watched.version = version
        self._has_news.set()


def _is_leaving(pod: Pod) -> bool:
    return pod.terminating or pod.finished


def _age(item: Any) -> tuple[int, str]:
    """Return a key that orders an object's versions, which are decimal numbers that only grow."""
    version = item.metadata.resource_version
    return len(version), version
