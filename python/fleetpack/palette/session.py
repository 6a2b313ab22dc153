"""Requests to Palette with a Secret's credentials: paced, retried, and bounded in time and size."""

import json
import re
import ssl
import threading
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import httpx

from fleetpack.kinds.lenient import integer_at, text_at
from fleetpack.palette.replies import PaletteError
from fleetpack.support.backoff import Backoff, retry
from fleetpack.support.errors import UsageError
from fleetpack.support.fields import Json, lookup
from fleetpack.support.network import is_loopback, like_other_clients, require_encryption
from fleetpack.support.redaction import MASK, register_secret

_LONGEST_QUOTE = 300
_HEADER_VALUE = re.compile(r"[!-~]+")


@dataclass(frozen=True, kw_only=True)
class Credentials:
    url: str
    api_key: str = field(repr=False)
    project: str
    authority: str = ""  # PEM
    verify: bool = True


def _invalid(problem: str) -> PaletteError:
    return PaletteError("InvalidSecret", f"In the Secret's palette key, {problem}.")


def read_credentials(secret_json: bytes) -> Credentials:
    """Raises PaletteError, which never quotes the Secret."""
    try:
        document = json.loads(secret_json)
    except (ValueError, RecursionError):
        raise _invalid("the value is not JSON") from None
    fields = {
        name: text_at(document, name).strip() for name in ("apiKey", "hostUrl", "defaultProjectID")
    }
    register_secret(fields["apiKey"], rotates=True)
    for name, value in fields.items():
        if not value:
            raise _invalid(f"{name} is missing or is not text")
        if not _HEADER_VALUE.fullmatch(value):
            raise _invalid(f"{name} has a space or a character outside ASCII")
    credentials = Credentials(
        url=_base_url(fields["hostUrl"]),
        api_key=fields["apiKey"],
        project=fields["defaultProjectID"],
        authority=text_at(document, "caCert"),
        verify=document.get("skipSSLCertificateVerification") is not True,
    )
    try:
        require_encryption(credentials.url, "the API key")
    except UsageError as error:
        raise _invalid(f"hostUrl must use https: {error}") from None
    return credentials


def _base_url(text: str) -> str:
    try:
        url = urlsplit(text if "://" in text else f"https://{text}")
        plain = url.hostname and url.port != 0 and not ("@" in url.netloc or url.query)
    except ValueError:
        plain = False
    if not plain or url.scheme not in ("http", "https"):
        raise _invalid("hostUrl is not an address like https://api.spectrocloud.com")
    return f"{url.scheme}://{url.netloc}{url.path.rstrip('/').removesuffix('/v1')}"


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Times are in seconds."""

    request_timeout: float = 30
    total_timeout: float = 120
    attempts: int = 4
    first_backoff: float = 0.5  # doubles
    request_interval: float = 0.1  # Palette allows ten requests a second
    reply_bytes: int = 32 * 2**20


class _Pace:
    """One for the process, since Palette counts requests by source address and not by key."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last = float("-inf")

    def wait(self, interval: float) -> None:
        with self._lock:
            time.sleep(max(0, self._last + interval - time.monotonic()))
            self._last = time.monotonic()


_PACE = _Pace()


class _TransientError(PaletteError):
    def __init__(self, reason: str, message: str, retry_after: float = 0) -> None:
        super().__init__(reason, message)
        self.retry_after = retry_after


class Session:
    def __init__(self, credentials: Credentials, limits: Limits) -> None:
        self._credentials, self._limits = credentials, limits
        self._deadline = time.monotonic() + limits.total_timeout
        try:
            self._client = httpx.Client(
                base_url=credentials.url,
                headers={"ApiKey": credentials.api_key, "ProjectUid": credentials.project},
                verify=_trust(credentials),
                follow_redirects=False,  # httpx would send the ApiKey header along to any host
                trust_env=not is_loopback(credentials.url),
            )
        except UnicodeError:
            raise  # a fault of the Secret's
        except (ImportError, OSError, ValueError):
            message = "Cannot connect with this SSL_CERT_FILE or proxy; SOCKS is not supported."
            raise PaletteError("PaletteUnreachable", message) from None

    def close(self) -> None:
        self._client.close()

    def call(self, method: str, path: str, query: Json | None = None, body: Any = None) -> Any:
        """The reply's JSON. Raises PaletteError."""
        return retry(
            lambda: self._call_once(method, path, query, body), _TransientError, self._wait
        )

    def _wait(self, error: _TransientError, failures: int) -> float | None:
        pause = max(error.retry_after, Backoff(self._limits.first_backoff).after(failures))
        in_time = time.monotonic() + pause < self._deadline
        return pause if in_time and failures < self._limits.attempts else None

    def _call_once(self, method: str, path: str, query: Json | None, body: Any) -> Any:
        _PACE.wait(self._limits.request_interval)
        timeout = min(self._limits.request_timeout, self._deadline - time.monotonic())
        if timeout <= 0:
            raise _timed_out()
        deadline = time.monotonic() + timeout
        try:
            with self._client.stream(
                method, path, params=query, json=body, timeout=timeout
            ) as response:
                content = self._read(response, deadline)
        except httpx.TimeoutException:
            raise _timed_out() from None
        except httpx.HTTPError as error:
            raise _connection_failure(error) from None
        try:
            reply = json.loads(content)
        except (ValueError, RecursionError):
            reply = None
        if not response.is_success:
            raise self._refusal(response, reply)
        if reply is None:
            raise PaletteError("InvalidReply", "The reply is not JSON: check hostUrl.")
        return reply

    def _read(self, response: httpx.Response, deadline: float) -> bytearray:
        content = bytearray()
        for chunk in response.iter_bytes():
            content += chunk
            # httpx's time-out is for each read, so a trickle would never trip it.
            if time.monotonic() > deadline:
                raise _timed_out()
            if len(content) > self._limits.reply_bytes:
                raise PaletteError("InvalidReply", "The reply is too large for a page of hosts.")
        return content

    def _refusal(self, response: httpx.Response, reply: Any) -> PaletteError:
        status = response.status_code
        answer = f"Palette answered {status}"
        if status == 429 or status >= 500:
            retry_after = integer_at(dict(response.headers), "retry-after") or 0
            reason = "RateLimited" if status == 429 else "PaletteUnavailable"
            return _TransientError(reason, f"{answer}.", retry_after)
        if status < 400:
            return PaletteError("Redirected", f"{answer}: set hostUrl to the API's own address.")
        code = lookup(reply, "code")
        parts = (str(code) if isinstance(code, str | int) else "", text_at(reply, "message"))
        # Palette quotes a bad key. Cutting the text first could leave half of it unmasked.
        quote = ": ".join(filter(None, parts)).replace(self._credentials.api_key, MASK)
        quote = " ".join(quote.split())[:_LONGEST_QUOTE].rstrip(".")
        reason = "Unauthorized" if status in (401, 403) else "RequestRefused"
        return PaletteError(reason, f"{answer}: {quote}." if quote else f"{answer}.")


def _trust(credentials: Credentials) -> ssl.SSLContext | bool:
    if not credentials.verify or credentials.url.startswith("http:"):
        return False
    if not credentials.authority:
        return True
    try:
        return like_other_clients(ssl.create_default_context(cadata=credentials.authority))
    except (ssl.SSLError, ValueError, TypeError):
        raise _invalid("caCert is not a PEM certificate") from None


def _timed_out() -> PaletteError:
    return _TransientError("PaletteUnreachable", "Palette did not answer in time.")


def _connection_failure(error: httpx.HTTPError) -> PaletteError:
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        message = (
            "Palette's certificate is not trusted: check hostUrl, or add caCert to the Secret."
        )
        return PaletteError("UntrustedCertificate", message)
    if isinstance(error, httpx.ConnectError):
        return _TransientError("PaletteUnreachable", f"Cannot connect to Palette: {error}.")
    # The text of other errors can quote what the server sent.
    return _TransientError("PaletteUnreachable", "The connection to Palette broke off.")
