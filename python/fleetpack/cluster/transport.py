"""HTTP to the API server: raw bodies, a time-out on every call, and bounded retries."""

import logging
import ssl
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlencode, urlsplit

import urllib3
from urllib3.util import create_urllib3_context

from fleetpack._core import __version__
from fleetpack.cluster.credentials import Credentials
from fleetpack.cluster.errors import (
    ClusterError,
    UnauthorizedError,
    UnavailableError,
    error_from_reply,
)
from fleetpack.support.backoff import Backoff, retry
from fleetpack.support.errors import UsageError
from fleetpack.support.network import is_loopback, like_other_clients, require_encryption
from fleetpack.support.proxies import proxy_for
from fleetpack.support.redaction import register_secret

log = logging.getLogger(__name__)

CONNECTIONS = 16
_BACKGROUND_CONNECTIONS = 16  # for the Lease and for watches, beside a full set of reads
_ATTEMPTS = 6
_BACKOFF = Backoff(0.2)
_CONNECT_TIMEOUT = 10.0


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
    def __init__(self, load_credentials: Callable[[], Credentials], timeout: float) -> None:
        self._load_credentials = load_credentials
        self._timeout = timeout
        self._lock = threading.Lock()
        self._credentials = load_credentials()
        self._pools: dict[str, urllib3.PoolManager] = {}  # one, by its issued identity

    @property
    def server(self) -> str:
        return self._credentials.server

    def send(self, request: Request, before_attempt: Callable[[], None] | None = None) -> bytes:
        def once() -> bytes:
            if before_attempt:
                before_attempt()
            with self._open(request) as response:
                return response.read()

        def wait(error: UnavailableError, failures: int) -> float | None:
            if not request.retry or failures == _ATTEMPTS:
                return None
            log.debug("%s; trying again", error)
            return min(max(_BACKOFF.after(failures), error.retry_after or 0), _BACKOFF.longest)

        used = self._credentials
        try:
            return retry(once, UnavailableError, wait)
        except UnauthorizedError:
            self._reload(used)  # the token may have been rotated
            return retry(once, UnavailableError, wait)

    def stream_lines(self, request: Request) -> Iterator[bytes]:
        with self._open(request) as response:
            pending = b""
            for chunk in response.stream():
                *lines, pending = (pending + chunk).split(b"\n")
                yield from filter(None, lines)

    def _reload(self, rejected: Credentials) -> None:
        with self._lock:
            if self._credentials is rejected:  # or another thread has done it
                self._credentials, self._pools = self._load_credentials(), {}

    def _pool(self) -> urllib3.PoolManager:
        with self._lock:
            identity = self._credentials.issued_identity()
            if identity not in self._pools:
                self._pools = {identity: _connection_pool(self._credentials, identity)}
            return self._pools[identity]

    @contextmanager
    def _open(self, request: Request) -> Iterator[urllib3.BaseHTTPResponse]:
        timeout = request.timeout or self._timeout
        query = f"?{urlencode(request.query)}" if request.query else ""
        try:
            response = self._pool().request(
                request.method,
                self.server.rstrip("/") + request.path + query,
                body=request.body,
                headers=self._headers(request),
                timeout=urllib3.Timeout(connect=min(timeout, _CONNECT_TIMEOUT), read=timeout),
                retries=False,
                preload_content=False,
            )
            try:
                if response.status >= 300:
                    raise _refusal(request, response)
                yield response
            finally:
                # A fully read reply has returned its connection; any other must not be reused.
                response.close()
                response.release_conn()
        except urllib3.exceptions.HTTPError as error:
            raise _no_answer(f"cannot {request.action}: {self.server}", error, timeout) from error

    def _headers(self, request: Request) -> urllib3.HTTPHeaderDict:
        headers = urllib3.HTTPHeaderDict(self._credentials.impersonation)
        headers["Accept"] = "application/json"
        headers["User-Agent"] = f"fleetpack/{__version__}"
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


def _connection_pool(credentials: Credentials, identity: str) -> urllib3.PoolManager:
    options = {
        "maxsize": CONNECTIONS + _BACKGROUND_CONNECTIONS,
        "cert_reqs": "CERT_REQUIRED" if credentials.verify else "CERT_NONE",
        "ssl_context": _tls_context(credentials, identity),
        "server_hostname": credentials.tls_server_name,
    }
    if not credentials.verify:
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    if proxy := proxy_for(credentials.server, credentials.proxy):
        return urllib3.proxy_from_url(proxy.url, proxy_headers=proxy.headers, **options)
    return urllib3.PoolManager(**options)  # type: ignore[arg-type]


def _tls_context(credentials: Credentials, identity: str) -> ssl.SSLContext:
    mode = ssl.CERT_REQUIRED if credentials.verify else ssl.CERT_NONE
    context = like_other_clients(create_urllib3_context(cert_reqs=mode))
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


def _refusal(request: Request, response: urllib3.BaseHTTPResponse) -> ClusterError:
    error = error_from_reply(request.action, response.status, response.read())
    retry_after = response.headers.get("Retry-After", "")
    if isinstance(error, UnavailableError) and retry_after.isdecimal():
        error.retry_after = float(retry_after)
    return error


def _no_answer(prefix: str, error: urllib3.exceptions.HTTPError, timeout: float) -> ClusterError:
    if isinstance(error, urllib3.exceptions.SSLError) and "CERTIFICATE" in str(error):
        return ClusterError(f"{prefix} failed the TLS check: {error}")
    if isinstance(error, urllib3.exceptions.ReadTimeoutError):
        return UnavailableError(f"{prefix} did not answer within {timeout:g} s")
    return UnavailableError(f"{prefix} is unreachable: {error.__cause__ or error}")
