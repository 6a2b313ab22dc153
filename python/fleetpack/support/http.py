"""The one HTTP client, on urllib3. The cluster, Git hosts, Palette and Prometheus all use it.

It sends each request exactly once and follows no redirect. Only the caller knows whether a request
is safe to repeat, and where its token may go.
"""

import os
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import certifi
import urllib3
from urllib3 import BaseHTTPResponse, exceptions
from urllib3.util import create_urllib3_context

from fleetpack._core import __version__
from fleetpack.support.limits import MIB
from fleetpack.support.proxies import Proxy

_CONNECT_TIMEOUT = 10.0
# Connections are opened only on demand, so this costs nothing. It is far more than our threads and
# watches can use at once: urllib3 logs a warning for each connection that it has no room to keep.
_KEPT_CONNECTIONS = 512


class HttpError(Exception):
    """A request got no whole answer. The server may have acted on the request all the same."""


class NotConnectedError(HttpError):
    """No connection was made, so nothing was sent."""


class UntrustedCertificateError(NotConnectedError):
    """The server's certificate failed the check."""


class TimedOutError(HttpError):
    """The server took the request, but did not answer in time."""


class ReplyTooLargeError(HttpError):
    """The answer is longer than the caller is willing to hold in memory."""


@dataclass(frozen=True)
class Reply:
    status: int
    reason: str
    headers: Mapping[str, str]  # looked up without regard to case
    body: bytes

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300


class HttpClient:
    """Keeps connections open between requests. Threads may share a client."""

    def __init__(
        self, tls: ssl.SSLContext | None, proxy: Proxy | None = None, server_name: str | None = None
    ) -> None:
        """`server_name` is the name to expect in the certificate, if not the URL's host."""
        options: dict[str, Any] = {"maxsize": _KEPT_CONNECTIONS, "server_hostname": server_name}
        if tls:
            options |= {"ssl_context": tls, "cert_reqs": tls.verify_mode}
            if tls.verify_mode == ssl.CERT_NONE:  # the user has asked for that
                urllib3.disable_warnings(exceptions.InsecureRequestWarning)
        self._pool = (
            urllib3.ProxyManager(proxy.url, proxy_headers=proxy.headers, **options)
            if proxy
            else urllib3.PoolManager(**options)
        )

    def close(self) -> None:
        """Close the idle connections now, and each busy connection when its request ends."""
        pools = self._pool.pools
        for key in pools.keys():  # noqa: SIM118 - `clear` would leave them to the garbage collector
            pools.pop(key).close()

    @contextmanager
    def stream(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        *,
        timeout: float | None,
    ) -> Iterator[BaseHTTPResponse]:
        """Send a request, and yield the response before its body is read. Raises HttpError.

        `timeout` limits each wait for more bytes, so a watch may go on for longer than that.
        """
        all_headers = urllib3.HTTPHeaderDict(headers)
        all_headers.setdefault("User-Agent", f"fleetpack/{__version__}")
        all_headers.setdefault("Accept", "application/json")
        connect = min(timeout or _CONNECT_TIMEOUT, _CONNECT_TIMEOUT)
        try:
            response = self._pool.request(
                method,
                url,
                body=body,
                headers=all_headers,
                timeout=urllib3.Timeout(connect=connect, read=timeout),
                retries=False,
                preload_content=False,
            )
            try:
                yield response
            finally:
                # A fully read reply has returned its connection; any other must not be reused.
                response.close()
                response.release_conn()
        except exceptions.HTTPError as error:
            raise _translate(error) from error

    def fetch(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        *,
        timeout: float,
        most_bytes: int = 256 * MIB,
    ) -> Reply:
        """Send a request, and read its whole answer within `timeout` seconds. Raises HttpError."""
        deadline = time.monotonic() + timeout
        headers = {"Accept-Encoding": "gzip", **headers}
        with self.stream(method, url, headers, body, timeout=timeout) as response:
            content = bytearray()
            # `read1` returns what has come so far, so that a trickle can't outlast the deadline.
            while chunk := response.read1(MIB, decode_content=True):
                content += chunk
                if time.monotonic() > deadline:
                    raise TimedOutError("timed out")
                if len(content) > most_bytes:
                    raise ReplyTooLargeError(f"the answer is over {most_bytes // MIB:,} MiB long")
            return Reply(response.status, response.reason or "", response.headers, bytes(content))


class Interrupter:
    """Lets one thread break off the streamed responses that other threads are waiting on."""

    def __init__(self) -> None:
        self.interrupted = threading.Event()
        self._lock = threading.Lock()
        self._responses: set[BaseHTTPResponse] = set()

    @contextmanager
    def covering(self, response: BaseHTTPResponse) -> Iterator[None]:
        """Have reads of `response` in the `with` block fail as soon as `interrupt` is called."""
        with self._lock:
            self._responses.add(response)
        try:
            if self.interrupted.is_set():
                raise HttpError("interrupted")
            yield
        finally:
            with self._lock:
                self._responses.remove(response)

    def interrupt(self) -> None:
        self.interrupted.set()
        with self._lock:
            for response in self._responses:
                with suppress(OSError, RuntimeError, ValueError):  # it has just ended by itself
                    response.shutdown()


def lines(response: BaseHTTPResponse) -> Iterator[bytes]:
    """Yield each line of a streamed response as soon as it is whole. Empty lines are left out."""
    pending = b""
    for chunk in response.stream():
        *whole, pending = (pending + chunk).split(b"\n")
        yield from filter(None, whole)


def tls_context(*, verify: bool = True) -> ssl.SSLContext:
    """Return a context that checks certificates as kubectl and Git do, and trusts nobody yet.

    From 3.13 on, Python also insists on RFC 5280's form, and so refuses an authority without key
    identifiers, such as that of an older EKS cluster.
    """
    context = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if verify else ssl.CERT_NONE)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def public_tls_context(extra_authority: str | None = None) -> ssl.SSLContext:
    """Return a context that trusts the usual authorities, and those of one more file.

    Raises OSError if that file, or the file that SSL_CERT_FILE names, can't be loaded.
    """
    context = tls_context()
    context.load_verify_locations(os.environ.get("SSL_CERT_FILE") or certifi.where())
    context.load_default_certs()
    if extra_authority:
        context.load_verify_locations(extra_authority)
    return context


def _translate(error: Exception) -> HttpError:
    if isinstance(error, exceptions.ProxyError):
        # urllib3 also blames the proxy for some connections that broke after the request was sent.
        return _translate(error.original_error)
    if isinstance(error, exceptions.SSLError) and "CERTIFICATE" in str(error):
        return UntrustedCertificateError(str(error))
    if isinstance(error, exceptions.ReadTimeoutError):
        return TimedOutError("timed out")
    # urllib3's own text may name the connection object by its address in memory.
    cause = str(error.__cause__ or error)
    if isinstance(error, exceptions.ConnectTimeoutError):  # a refused connection is one too
        return NotConnectedError(cause)
    return HttpError(cause)
