"""A copy of one kind's objects that a watch keeps current."""

import threading
from collections.abc import Callable

from fleetpack.sandbox.api import Api, Json
from fleetpack.sandbox.errors import SandboxError
from fleetpack.support.http import HttpError

Listener = Callable[[Json | None, Json | None], None]
"""Called with an object before and after a change; `None` means that it did not exist."""

_LISTINGS = 3
_SECONDS_BETWEEN_LISTINGS = 3


class Mirror:
    def __init__(self, api: Api, kind: str) -> None:
        self._api = api
        self._kind = kind
        self._objects: dict[str, Json] = {}
        self._listeners: list[Listener] = []
        self._changed = threading.Condition()
        self._stopped = threading.Event()

    def listen(self, listener: Listener) -> None:
        self._listeners.append(listener)

    def start(self) -> None:
        threading.Thread(target=self._run, name=f"{self._kind} watch", daemon=True).start()

    def stop(self) -> None:
        """Tell the watch to stop. Its thread ends at the next event, which no listener sees."""
        self._stopped.set()

    def get(self, uid: str) -> Json | None:
        return self._objects.get(uid)

    def all(self) -> list[Json]:
        with self._changed:
            return list(self._objects.values())

    def catch_up(self, condition: Callable[[], bool]) -> bool:
        """Wait some time for a change that is known to have happened, and say whether it came.

        A watch that starts within a bulk write to etcd misses the rest of it, so this lists again.
        """
        for _ in range(_LISTINGS):
            with self._changed:
                if self._changed.wait_for(condition, timeout=_SECONDS_BETWEEN_LISTINGS):
                    return True
            self._relist()
        return condition()

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                self._follow(self._relist())
            except (HttpError, SandboxError):
                # The API server is restarting, or the client was closed on the way out.
                self._stopped.wait(0.2)

    def _relist(self) -> str:
        with self._changed:  # throughout, or an older list could overwrite a newer one
            listing = self._api.request("GET", self._api.path(self._kind))
            current = {item["metadata"]["uid"]: item for item in listing["items"]}
            for uid in (*current, *(self._objects.keys() - current.keys())):
                self._store(uid, current.get(uid))
        return str(listing["metadata"]["resourceVersion"])

    def _follow(self, since: str) -> None:
        for event in self._api.watch(self._kind, since):
            if event["type"] == "ERROR" or self._stopped.is_set():
                return
            if event["type"] != "BOOKMARK":
                item = event["object"]
                self._store(item["metadata"]["uid"], None if event["type"] == "DELETED" else item)

    def _store(self, uid: str, item: Json | None) -> None:
        with self._changed:
            before = self._objects.get(uid)
            if item is None:
                self._objects.pop(uid, None)
            else:
                item["metadata"].pop("managedFields", None)
                self._objects[uid] = item
            if before or item:
                for listener in self._listeners:
                    listener(before, item)
            self._changed.notify_all()
