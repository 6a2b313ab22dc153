"""What the stand-ins share: a queue of keys, worked off by threads that can be paused."""

import heapq
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from fleetpack.sandbox.errors import ApiError
from fleetpack.support.http import HttpError

log = logging.getLogger(__name__)

RETRY_DELAY = 0.2
RESTARTING = (429, 500, 503, 504)  # what an API server answers as it stops and starts
# The object changed or went away meanwhile; looking again settles it.
OVERTAKEN = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


class Pausable(ABC):
    _paused = False

    @abstractmethod
    def pause(self) -> None: ...

    @abstractmethod
    def resume(self) -> None: ...

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_paused = self._paused
        self.pause()
        try:
            yield
        finally:
            if not was_paused:
                self.resume()


class StandIn(Pausable):
    def __init__(self, threads: int) -> None:
        self._threads = [threading.Thread(target=self._run, daemon=True) for _ in range(threads)]
        self._state = threading.Condition()
        self._queue: list[tuple[float, str]] = []
        self._due: dict[str, float] = {}
        self._active = 0
        self._stopped = False

    @abstractmethod
    def work(self, key: str) -> None:
        """Act on the current state of whatever `key` names."""

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        with self._state:
            self._stopped = True
            self._state.notify_all()

    def pause(self) -> None:
        """Wait for the work in hand to end, and then write nothing more until `resume`."""
        with self._state:
            self._paused = True
            self._state.wait_for(lambda: not self._active)

    def resume(self) -> None:
        with self._state:
            self._paused = False
            self._state.notify_all()

    def enqueue(self, key: str, delay: float = 0) -> None:
        due = time.monotonic() + delay
        with self._state:
            if due < self._due.get(key, float("inf")):
                self._due[key] = due
                heapq.heappush(self._queue, (due, key))
                self._state.notify_all()

    def _run(self) -> None:
        while (key := self._take()) is not None:
            try:
                self.work(key)
            except HttpError:
                self.enqueue(key, RETRY_DELAY)
            except Exception as error:
                passing = isinstance(error, ApiError) and error.status in OVERTAKEN + RESTARTING
                if not (passing or self._stopped):
                    log.exception("the %s stand-in failed", type(self).__name__)
                self.enqueue(key, RETRY_DELAY if passing else 1)
            finally:
                with self._state:
                    self._active -= 1
                    self._state.notify_all()

    def _take(self) -> str | None:
        with self._state:
            while not self._stopped:
                if self._paused or not self._queue:
                    self._state.wait()
                elif (remaining := self._queue[0][0] - time.monotonic()) > 0:
                    self._state.wait(remaining)
                else:
                    due, key = heapq.heappop(self._queue)
                    if self._due.get(key) == due:
                        del self._due[key]
                        self._active += 1
                        return key
            return None
