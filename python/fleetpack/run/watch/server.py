"""Serves /metrics, /healthz and /readyz, on prometheus_client's server."""

import logging
import re
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self, cast
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import make_wsgi_app, start_http_server

from fleetpack.cluster.lease import Lease
from fleetpack.run.metrics.store import Store
from fleetpack.support.errors import UsageError

log = logging.getLogger(__name__)

_ADDRESS = re.compile(r"(?:(?P<host>\[[0-9a-fA-F:.]+\]|[\w.-]*):)?(?P<port>[0-9]{1,5})")
_UNAVAILABLE = "503 Service Unavailable"
_CLIENT_TIMEOUT = 10


@dataclass(frozen=True)
class Address:
    host: str  # empty for every interface
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse PORT, HOST:PORT or :PORT. A port alone is on loopback."""
        match = _ADDRESS.fullmatch(text)
        if not match or int(match["port"]) > 65535:
            raise UsageError(f"--metrics-address: {text!r} is none of PORT, HOST:PORT and :PORT")
        host = "127.0.0.1" if match["host"] is None else match["host"].strip("[]")
        return cls(host, int(match["port"]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Health:
    """What the probes ask. A failing pass is not ill health: a restart would mend nothing."""

    def __init__(self, hang_limit: timedelta) -> None:
        self.ready = False  # whether it has ever found its place, as the leader or as a standby
        self.lease: Lease | None = None  # during a pass, only the Lease hears of progress
        self._hang_limit = hang_limit.total_seconds()
        self.beat()

    def beat(self) -> None:
        """Note that the loop is still running."""
        self._beaten_at = time.monotonic()

    @property
    def alive(self) -> bool:
        lease = self.lease
        latest = max(self._beaten_at, lease.progressed_at) if lease else self._beaten_at
        return time.monotonic() - latest < self._hang_limit


def _routes(metrics: Store, health: Health) -> WSGIApplication:
    """Return the application: prometheus_client's own for /metrics, beside the two probes."""
    scrape = make_wsgi_app(metrics.registry(process=True))

    def answer(request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        path = request["PATH_INFO"]
        if path == "/metrics":
            return cast("Iterable[bytes]", scrape(request, start))
        if path not in ("/healthz", "/readyz"):
            status, body = "404 Not Found", b"try /metrics, /healthz or /readyz\n"
        elif path == "/healthz" and not health.alive:
            status, body = _UNAVAILABLE, b"the loop has stopped making progress\n"
        elif path == "/readyz" and not health.ready:
            status, body = _UNAVAILABLE, b"the cluster has not been reached yet\n"
        else:
            status, body = "200 OK", b"ok\n"
        start(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [body]

    return answer


def _log_failure(_request: object, client: tuple[str, int]) -> None:
    log.debug("a request from %s failed", client[0], exc_info=True)


@contextmanager
def serving(address: Address, metrics: Store, health: Health) -> Iterator[Address]:
    """Serve inside a `with` block. Yields the address, with the port that was chosen for port 0."""
    every_interface = "::" if socket.has_dualstack_ipv6() else "0.0.0.0"
    try:
        server: Any = start_http_server(address.port, address.host or every_interface)[0]
    except OSError as error:
        message = f"--metrics-address: cannot listen on {address}: {error.strerror}"
        raise UsageError(message) from error
    server.set_app(_routes(metrics, health))
    server.RequestHandlerClass.timeout = _CLIENT_TIMEOUT  # or a silent client would keep a thread
    server.handle_error = _log_failure  # a traceback on stderr would break a log in JSON
    with server:
        bound = Address(address.host, server.server_port)
        log.info("serving metrics and probes on %s", bound)
        try:
            yield bound
        finally:
            server.shutdown()
