"""Sends requests to the API server, with current credentials, a time-out and bounded retries."""

import logging
import ssl
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from urllib.parse import urlencode, urlsplit

import tenacity
from urllib3 import BaseHTTPResponse, HTTPHeaderDict

from fleetpack.cluster.credentials import Credentials
from fleetpack.cluster.errors import (
    ClusterError,
    UnauthorizedError,
    UnavailableError,
    error_from_reply,
)
from fleetpack.support import http
from fleetpack.support.backoff import Backoff, retrying
from fleetpack.support.errors import UsageError
from fleetpack.support.network import is_loopback, require_encryption
from fleetpack.support.proxies import proxy_for
from fleetpack.support.redaction import register_secret

log = logging.getLogger(__name__)

CONNECTIONS = 16  # how many requests a caller may make side by side
_ATTEMPTS = 6
_BACKOFF = Backoff(0.2)


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    action: str  # for errors, in RBAC's words
    query: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None
    content_type: str = "application/json"
    retry: bool = True
    timeout: float | None = None
    large: bool = False  # its reply may be worth compressing


class Transport:
    """The connection to one API server. Threads may share a transport."""

    def __init__(self, load_credentials: Callable[[], Credentials], timeout: float) -> None:
        self._load_credentials = load_credentials
        self._timeout = timeout
        self._lock = threading.Lock()
        self._credentials = load_credentials()
        self._clients: dict[str, http.HttpClient] = {}  # one, by the certificate that it presents
        self._ahead = timedelta(0)  # how far the server's clock is known to be ahead of ours

    @property
    def server(self) -> str:
        return self._credentials.server

    def server_time(self) -> datetime:
        """Return the time on the API server's clock, as its last answer showed it."""
        return datetime.now(UTC) + self._ahead

    def send(self, request: Request, before_attempt: Callable[[], None] | None = None) -> bytes:
        """Send `request`, and return the body of its answer. Raises ClusterError.

        `before_attempt` runs before every try, so that a run that has lost the Lease while it
        waited writes nothing more. A request without `retry` reaches the cluster at most once:
        it is sent again only after a 401, which means that the cluster did not look at it.
        """

        def once() -> bytes:
            if before_attempt:
                before_attempt()
            with self._open(request) as response:
                return response.read()

        attempts = _ATTEMPTS if request.retry else 1
        persist = retrying(UnavailableError, attempts, _BACKOFF)
        persist.before_sleep = tenacity.before_sleep_log(log, logging.DEBUG)
        used = self._credentials
        try:
            return persist(once)
        except UnauthorizedError:
            self._reload(used)  # the token may have been rotated
            return persist(once)

    def stream_lines(
        self, request: Request, until: http.Interrupter | None = None
    ) -> Iterator[bytes]:
        """Send `request`, and yield the lines of its answer as they come. Only a 401 is retried."""

        def once() -> Iterator[bytes]:
            with self._open(request) as reply, until.covering(reply) if until else nullcontext():
                yield from http.lines(reply)

        used = self._credentials
        try:
            yield from once()
        except UnauthorizedError:
            self._reload(used)
            yield from once()

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def _reload(self, rejected: Credentials) -> None:
        with self._lock:
            if self._credentials is rejected:  # or another thread has done it
                self._credentials, self._clients = self._load_credentials(), {}

    def _client(self) -> http.HttpClient:
        with self._lock:
            credentials = self._credentials
            identity = credentials.issued_identity()
            if identity not in self._clients:
                tls = _tls_context(credentials, identity)
                proxy = proxy_for(credentials.server, credentials.proxy)
                self._clients = {identity: http.HttpClient(tls, proxy, credentials.tls_server_name)}
            return self._clients[identity]

    @contextmanager
    def _open(self, request: Request) -> Iterator[BaseHTTPResponse]:
        timeout = request.timeout or self._timeout
        query = f"?{urlencode(request.query)}" if request.query else ""
        url = self.server.rstrip("/") + request.path + query
        sent = datetime.now(UTC)
        try:
            with self._client().stream(
                request.method, url, self._headers(request), request.body, timeout=timeout
            ) as response:
                self._note_time(response.headers.get("Date", ""), sent)
                if response.status >= 300:
                    raise _refusal(request, response)
                yield response
        except http.HttpError as error:
            raise _no_answer(f"cannot {request.action}: {self.server}", error, timeout) from error

    def _note_time(self, date: str, sent: datetime) -> None:
        """Correct our clock by the least that makes it agree with an answer's Date header.

        The header is in whole seconds, and was written at some moment while we waited. So a slow
        answer is not taken for a wrong clock.
        """
        with suppress(ValueError, TypeError):  # no such header, or one without a time zone
            stamped = parsedate_to_datetime(date)
            least, most = stamped - datetime.now(UTC), stamped + timedelta(seconds=1) - sent
            self._ahead = min(max(self._ahead, least), most)

    def _headers(self, request: Request) -> HTTPHeaderDict:
        headers = HTTPHeaderDict(self._credentials.impersonation)
        if request.large and self._credentials.compress:
            headers["Accept-Encoding"] = "gzip"
        if request.body is not None:
            headers["Content-Type"] = request.content_type
        with self._lock:
            authorization = self._credentials.authorization()
        if authorization:
            _require_encryption(self._credentials)
            register_secret(authorization.partition(" ")[2], rotates=True)
            headers["Authorization"] = authorization
        return headers


def _require_encryption(credentials: Credentials) -> None:
    """Raise UsageError if the token would cross a network in clear text, to a proxy too."""
    require_encryption(credentials.server, "the cluster's token")
    is_plain = urlsplit(credentials.server).scheme == "http"
    if is_plain and is_loopback(credentials.server) and credentials.proxy:
        proxy = credentials.proxy
        require_encryption(proxy if "://" in proxy else f"http://{proxy}", "the cluster's token")


def _tls_context(credentials: Credentials, identity: str) -> ssl.SSLContext:
    context = http.tls_context(verify=credentials.verify)
    try:
        if credentials.ca_file:
            context.load_verify_locations(credentials.ca_file)
        else:
            context.load_default_certs()
        if credentials.certificate_file:
            context.load_cert_chain(credentials.certificate_file, credentials.key_file)
        elif identity:
            with tempfile.NamedTemporaryFile("w") as file:  # `ssl` reads keys only from files
                file.write(identity)
                file.flush()
                context.load_cert_chain(file.name)
    except OSError as error:
        raise UsageError(f"cannot load the certificates for the cluster: {error}") from error
    return context


def _refusal(request: Request, response: BaseHTTPResponse) -> ClusterError:
    error = error_from_reply(request.action, response.status, response.read())
    retry_after = response.headers.get("Retry-After", "")
    if isinstance(error, UnavailableError) and retry_after.isdecimal():
        error.retry_after = float(retry_after)
    return error


def _no_answer(prefix: str, error: http.HttpError, timeout: float) -> ClusterError:
    if isinstance(error, http.UntrustedCertificateError):
        return ClusterError(f"{prefix} failed the TLS check: {error}")
    if isinstance(error, http.TimedOutError):
        return UnavailableError(f"{prefix} did not answer within {timeout:g} s")
    return UnavailableError(f"{prefix} is unreachable: {error}")
