"""A client for the query API of Prometheus, which Thanos and Mimir serve too."""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Generic, TypeVar
from urllib.parse import unquote, urlencode, urlsplit

import msgspec

from fleetpack.support import http
from fleetpack.support.backoff import Backoff, retrying
from fleetpack.support.errors import FleetpackError, UsageError
from fleetpack.support.network import require_encryption
from fleetpack.support.proxies import proxy_for
from fleetpack.support.redaction import redact, register_secret
from fleetpack.support.tokens import Token

T = TypeVar("T")

TIMEOUT = 130.0  # Prometheus gives up after two minutes, and its own error says more than ours
_ATTEMPTS = 3
_BACKOFF = Backoff(1.0)
_LONGEST_QUOTE = 300
_HEADER = re.compile(r"([\w-]+) *[:=] *([!-~](?:[ -~]*[!-~])?) *", re.ASCII)
# Any other header may be a key. A tenant is often named like a namespace, which must stay readable.
_TENANT_HEADERS = ("x-scope-orgid", "thanos-tenant")
_HINTS = {
    401: "check --prometheus-token-file and --prometheus-header",
    403: "check --prometheus-token-file and --prometheus-header",
    404: "give the address under which /api/v1/query is served; for Mimir it ends in /prometheus",
}


class PrometheusError(FleetpackError):
    """A query failed. The scan goes on without measured use."""


class _PassingError(PrometheusError):
    """A failure that may be gone in a moment."""


class Series(msgspec.Struct, gc=False):
    metric: dict[str, str]
    values: list[tuple[float, str]] = []  # Unix times, and numbers as text


class _Matrix(msgspec.Struct):
    result: list[Series] | None


class _Answer(msgspec.Struct, Generic[T], rename="camel"):
    status: str
    data: T | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False  # VictoriaMetrics' way to warn


class Prometheus:
    """One server. Making the client checks the options and sends nothing. Threads may share it."""

    def __init__(
        self,
        url: str,
        token_file: Path | None = None,
        ca_file: Path | None = None,
        headers: Sequence[str] = (),
    ) -> None:
        self.url, login = _split_login(url)
        self.warnings: list[str] = []  # what the server said was missing from its answers
        self._headers = login | dict(map(_header, headers))
        self._token = Token(file=token_file) if token_file else None
        # A token that can't be read is the user's mistake, so it is refused before the scan.
        if any(name.lower() not in _TENANT_HEADERS for name in self._all_headers()):
            require_encryption(self.url, "the credentials for Prometheus")
        try:
            tls = http.public_tls_context(str(ca_file) if ca_file else None)
        except OSError as error:
            source = f"--prometheus-ca-file {ca_file}" if ca_file else "SSL_CERT_FILE"
            raise UsageError(f"cannot load {source} as PEM: {error.strerror}") from error
        self._client = http.HttpClient(tls, proxy_for(self.url, or_all=True))

    def close(self) -> None:
        self._client.close()

    def metric_names(self, pattern: str, start: int, end: int) -> list[str]:
        """Return the names of the metrics that match a regular expression and have data."""
        query = {"match[]": f'{{__name__=~"{pattern}"}}', "start": start, "end": end}
        names = self._get("label/__name__/values", query, list[str]) or ()
        return sorted(name for name in names if re.fullmatch(pattern, name, re.ASCII))

    def query_range(self, promql: str, start: int, end: int, step: int) -> list[Series]:
        query = {"query": promql, "start": start, "end": end, "step": step}
        matrix = self._get("query_range", query, _Matrix)
        return (matrix.result if matrix else None) or []

    def _get(self, path: str, query: Mapping[str, object], shape: type[T]) -> T | None:
        # Unless told not to, Thanos leaves out the data of a store that is down.
        url = f"{self.url}/api/v1/{path}?{urlencode({**query, 'partial_response': 'false'})}"
        reply = retrying(_PassingError, _ATTEMPTS, _BACKOFF)(self._fetch, url)
        try:
            answer: _Answer[T] = msgspec.json.decode(reply, type=_Answer[shape])  # type: ignore[valid-type]
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise PrometheusError(f"its answer is not Prometheus's JSON ({_HINTS[404]})") from None
        if answer.status != "success":
            raise PrometheusError(f"it answered: {_quoted(answer.error)}")
        self.warnings += map(_quoted, answer.warnings or ["a part is missing"] * answer.is_partial)
        return answer.data

    def _fetch(self, url: str) -> bytes:
        try:
            reply = self._client.fetch("GET", url, self._all_headers(), timeout=TIMEOUT)
        except http.UntrustedCertificateError as error:
            hint = "for a private certificate authority, give --prometheus-ca-file"
            raise PrometheusError(f"its certificate is not trusted ({hint}): {error}") from None
        except (http.TimedOutError, http.ReplyTooLargeError) as error:
            raise PrometheusError(_quoted(str(error))) from None
        except http.HttpError as error:
            raise _PassingError(f"it is unreachable: {_quoted(str(error))}") from None
        if not reply.is_success:
            raise _refusal(reply)
        return reply.body

    def _all_headers(self) -> dict[str, str]:
        if self._token is None:
            return self._headers
        if not (token := self._token.read()).isascii():
            raise UsageError("--prometheus-token-file has characters that no token has")
        return self._headers | {"Authorization": f"Bearer {token}"}


def _refusal(reply: http.Reply) -> PrometheusError:
    try:
        detail = msgspec.json.decode(reply.body, type=_Answer[object]).error
    except (msgspec.DecodeError, UnicodeDecodeError):
        is_page = reply.body.lstrip().startswith(b"<")
        detail = "" if is_page else reply.body.decode(errors="replace")
    redirect = "redirects are not followed: give the API's own address"
    hint = redirect if reply.status < 400 else _HINTS.get(reply.status)
    message = f"it answered {reply.status}: {_quoted(detail or reply.reason)}"
    kind = _PassingError if reply.status in (429, 502, 503, 504) else PrometheusError
    return kind(f"{message} ({hint})" if hint else message)


def _quoted(text: str) -> str:
    # Redacting comes first: a token that has been cut is no longer recognised.
    return " ".join(redact(text).split())[:_LONGEST_QUOTE]


def _split_login(text: str) -> tuple[str, dict[str, str]]:
    """Return the server's address without any user and password, and the header for those."""
    try:
        url = urlsplit(text.strip())
        host = (url.hostname or "").encode("idna")
        is_valid = url.scheme in ("https", "http") and host and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or url.query or url.fragment or "@" in url.path:
        # The text is not echoed: if it can't be parsed, its password can't be found and hidden.
        raise UsageError("--prometheus must be an address like https://prometheus.example.com")
    login, _, location = url.netloc.rpartition("@")
    address = f"{url.scheme}://{location}{url.path.rstrip('/').removesuffix('/api/v1')}"
    if not login:
        return address, {}
    encoded = b64encode(unquote(login).encode()).decode()
    register_secret(unquote(url.password or ""))
    register_secret(encoded)
    return address, {"Authorization": f"Basic {encoded}"}


def _header(text: str) -> tuple[str, str]:
    if not (match := _HEADER.fullmatch(text)):
        raise UsageError("--prometheus-header must be like 'X-Scope-OrgID: team', in ASCII")
    name, value = match.groups()
    if name.lower() not in _TENANT_HEADERS:
        register_secret(value)
        register_secret(value.rpartition(" ")[2])  # without a scheme such as `Bearer`
    return name.title(), value
