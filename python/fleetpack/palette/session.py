"""Sends requests to Palette with a Secret's credentials. They are paced, retried and bounded."""

import json
import math
import re
import ssl
import threading
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode, urlsplit

from tenacity import stop_after_attempt, stop_before_delay

from fleetpack.kinds.lenient import text_at
from fleetpack.palette.replies import PaletteError
from fleetpack.support import http
from fleetpack.support.backoff import Backoff, retrying
from fleetpack.support.errors import UsageError
from fleetpack.support.fields import Json, lookup
from fleetpack.support.network import require_encryption
from fleetpack.support.proxies import proxy_for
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
    """Read the Secret's JSON. Raises PaletteError, which never quotes the Secret."""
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
        host = (url.hostname or "").encode("idna")  # raises for an empty or overlong label
        plain = host and url.port != 0 and not ("@" in url.netloc or url.query)
    except ValueError:
        plain = False
    if not plain or url.scheme not in ("http", "https"):
        raise _invalid("hostUrl is not an address like https://api.spectrocloud.com")
    return f"{url.scheme}://{url.netloc}{url.path.rstrip('/').removesuffix('/v1')}"


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The bounds on one listing. Times are in seconds."""

    request_timeout: float = 30
    total_timeout: float = 120
    attempts: int = 4
    first_backoff: float = 0.5  # doubles
    request_interval: float = 0.1  # Palette allows ten requests a second
    reply_bytes: int = 32 * 2**20


class _Pace:
    """Spaces out all requests of the process, since Palette counts them by source address."""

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
    """The requests of one listing, which share a connection and a deadline."""

    def __init__(self, credentials: Credentials, limits: Limits) -> None:
        self._credentials, self._limits = credentials, limits
        self._deadline = time.monotonic() + limits.total_timeout
        try:
            proxy = proxy_for(credentials.url, or_all=True)
            self._client = http.HttpClient(_trust(credentials), proxy)
        except (OSError, UsageError):
            message = "Cannot connect with this SSL_CERT_FILE or proxy; SOCKS is not supported."
            raise PaletteError("PaletteUnreachable", message) from None

    def close(self) -> None:
        self._client.close()

    def call(self, method: str, path: str, query: Json | None = None, body: Any = None) -> Any:
        """Return the reply's JSON, and retry what may pass. Raises PaletteError."""
        attempts = self._limits.attempts
        # However long Palette asks us to wait, we either wait that long or give up.
        backoff = Backoff(self._limits.first_backoff, longest=math.inf)
        in_time = stop_before_delay(self._deadline - time.monotonic())
        persist = retrying(_TransientError, attempts, backoff)
        persist.stop = stop_after_attempt(attempts) | in_time
        return persist(self._call_once, method, path, query, body)

    def _call_once(self, method: str, path: str, query: Json | None, body: Any) -> Any:
        _PACE.wait(self._limits.request_interval)
        timeout = min(self._limits.request_timeout, self._deadline - time.monotonic())
        if timeout <= 0:
            raise _timed_out()
        credentials = self._credentials
        headers = {"ApiKey": credentials.api_key, "ProjectUid": credentials.project}
        try:
            response = self._client.fetch(
                method,
                credentials.url + path + (f"?{urlencode(query)}" if query else ""),
                headers | {"Content-Type": "application/json"},
                None if body is None else json.dumps(body).encode(),
                timeout=timeout,
                most_bytes=self._limits.reply_bytes,
            )
        except http.HttpError as error:
            raise _no_answer(error) from None
        try:
            reply = json.loads(response.body)
        except (ValueError, RecursionError):
            reply = None
        if not response.is_success:
            raise self._refusal(response, reply)
        if reply is None:
            raise PaletteError("InvalidReply", "The reply is not JSON: check hostUrl.")
        return reply

    def _refusal(self, response: http.Reply, reply: Any) -> PaletteError:
        status = response.status
        answer = f"Palette answered {status}"
        if status == 429 or status >= 500:
            asked = response.headers.get("retry-after", "")
            retry_after = float(asked) if asked.isdecimal() else 0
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


def _trust(credentials: Credentials) -> ssl.SSLContext:
    if not credentials.verify or credentials.url.startswith("http:"):
        return http.tls_context(verify=False)
    if not credentials.authority:
        return http.public_tls_context()
    try:
        context = http.tls_context()
        context.load_verify_locations(cadata=credentials.authority)
        return context
    except (ssl.SSLError, ValueError, TypeError):
        raise _invalid("caCert is not a PEM certificate") from None


def _timed_out() -> PaletteError:
    return _TransientError("PaletteUnreachable", "Palette did not answer in time.")


def _no_answer(error: http.HttpError) -> PaletteError:
    if isinstance(error, http.TimedOutError):
        return _timed_out()
    if isinstance(error, http.ReplyTooLargeError):
        return PaletteError("InvalidReply", "The reply is too large for a page of hosts.")
    if isinstance(error, http.UntrustedCertificateError):
        message = (
            "Palette's certificate is not trusted: check hostUrl, or add caCert to the Secret."
        )
        return PaletteError("UntrustedCertificate", message)
    if isinstance(error, http.NotConnectedError):
        return _TransientError("PaletteUnreachable", f"Cannot connect to Palette: {error}.")
    # The text of other errors can quote what the server sent.
    return _TransientError("PaletteUnreachable", "The connection to Palette broke off.")
