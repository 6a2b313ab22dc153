"""Sends requests to a Git host's API, with retries and paging. The token goes to no other host."""

import json
import logging
import os
import re
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

import msgspec
from tenacity import RetryCallState

from fleetpack.forges.forge import (
    ForgeAccessError,
    ForgeError,
    ForgeNotFoundError,
    ForgeUnavailableError,
    UnconfirmedError,
)
from fleetpack.support import http
from fleetpack.support.backoff import Backoff, retry_after, retrying
from fleetpack.support.errors import UsageError
from fleetpack.support.network import require_encryption
from fleetpack.support.proxies import proxy_for
from fleetpack.support.redaction import redact
from fleetpack.support.tokens import Token

log = logging.getLogger(__name__)

T = TypeVar("T")

ATTEMPTS = 4
POST_ATTEMPTS = 3
BACKOFF = Backoff(1.0)
LONGEST_WAIT = 150
"""Seconds that one request may spend waiting for a rate limit to end."""
UNSTATED_LIMIT_WAIT = 60
MOST_PAGES = 500
MOST_REDIRECTS = 3
REDIRECTS = (301, 302, 307, 308)
_NEXT_LINK = re.compile(r'<([^>]*)>[^,<]*\brel="?next\b')
REFUSALS: dict[int, tuple[type[ForgeError], str]] = {
    401: (ForgeAccessError, "set FLEETPACK_TOKEN to a valid access token"),
    403: (ForgeAccessError, "the token needs to write to pull requests and commit statuses"),
    404: (ForgeNotFoundError, "it does not exist, or the token may not see it"),
    423: (ForgeAccessError, "the repository is archived"),
}


class _PassingError(ForgeUnavailableError):
    def __init__(self, problem: str, retry_after: float | None) -> None:
        super().__init__(problem)
        self.retry_after = retry_after  # the seconds that the host wants us to wait


class Transport:
    """Sends requests to one host's API. Paths are relative to `api_url`."""

    def __init__(
        self, api_url: str, token: Token | None, *, job_token: bool, timeout: float
    ) -> None:
        if token:
            require_encryption(api_url, "the token for the host's API")
        self.api_url = api_url
        self._token = token
        self._is_job_token = job_token
        self._timeout = timeout
        self._client = http.HttpClient(_trusted_authorities(), proxy_for(api_url, or_all=True))

    def close(self) -> None:
        self._client.close()

    def get(self, path: str, shape: type[T], **query: str | int) -> T:
        url = self._url(path, query)
        return _decode(url, self._request("GET", url), shape)

    def send(self, method: str, path: str, body: Mapping[str, Any], shape: type[T]) -> T:
        url = self._url(path, {})
        return _decode(url, self._request(method, url, msgspec.json.encode(body)), shape)

    def pages(self, path: str, shape: type[list[T]], **query: str | int) -> Iterator[T]:
        """Yield the items of every page of a list."""
        seen: set[str] = set()
        while (url := self._url(path, query)) not in seen and len(seen) < MOST_PAGES:
            seen.add(url)
            reply = self._request("GET", url)
            yield from _decode(url, reply, shape)
            if (next_page := _next_page(reply)) is None:
                return
            query |= next_page
        raise ForgeError(f"the pages of {_without_query(url)} do not end")

    def until_confirmed(self, look_then_write: Callable[[], T]) -> T:
        """Repeat `look_then_write` while its POST gets no clear answer.

        The function looks again before each repeat, so a POST that did arrive is not doubled.
        """
        return retrying(UnconfirmedError, POST_ATTEMPTS, BACKOFF)(look_then_write)

    def _url(self, path: str, query: Mapping[str, str | int]) -> str:
        return urljoin(f"{self.api_url}/", path) + (f"?{urlencode(query)}" if query else "")

    def _request(self, method: str, url: str, body: bytes | None = None) -> http.Reply:
        return retrying(_PassingError, ATTEMPTS, _wait)(self._attempt, method, url, body)

    def _attempt(self, method: str, url: str, body: bytes | None) -> http.Reply:
        request = f"{method} {_without_query(url)}"
        try:
            reply = self._exchange(method, url, body)
        except http.UntrustedCertificateError as error:
            remedy = "for a private certificate authority, set GIT_SSL_CAINFO"
            raise ForgeAccessError(f"{request}: {error} ({remedy})") from None
        except http.HttpError as error:
            problem, asked = f"{request}: {error}", None
            may_have_acted = not isinstance(error, http.NotConnectedError)
        else:
            if reply.is_success:
                return reply
            problem, asked = f"{request}: {_describe(reply)}", _rate_limit_wait(reply)
            may_have_acted = reply.status >= HTTPStatus.INTERNAL_SERVER_ERROR
            # GitLab answers 409 while another update of the same commit's statuses is under way.
            if asked is None and not may_have_acted and reply.status != HTTPStatus.CONFLICT:
                raise self._refusal(reply.status, problem)
        if method == "POST" and may_have_acted:
            raise UnconfirmedError(problem)
        raise _PassingError(problem, asked)

    def _exchange(self, method: str, url: str, body: bytes | None) -> http.Reply:
        """Send one request, and again at once for a rotated token or a renamed repository."""
        for _ in range(MOST_REDIRECTS + 1):
            credentials = self._credentials()
            headers = credentials | ({"Content-Type": "application/json"} if body else {})
            reply = self._client.fetch(method, url, headers, body, timeout=self._timeout)
            if reply.status in REDIRECTS and "location" in reply.headers:
                url = urljoin(url, reply.headers["location"])
                if _origin(url) != _origin(self.api_url):
                    raise ForgeError(
                        f"{self.api_url} redirects to {_origin(url)}, where the token is not sent: "
                        "if that is right, give it as --api-url"
                    )
            elif reply.status != HTTPStatus.UNAUTHORIZED or credentials == self._credentials():
                break
        return reply

    def _credentials(self) -> dict[str, str]:
        if self._token is None:
            return {}
        token = self._token.read()
        if not token.isascii():
            raise UsageError("the token has characters that no access token has")
        return {"JOB-TOKEN": token} if self._is_job_token else {"Authorization": f"Bearer {token}"}

    def _refusal(self, status: int, problem: str) -> ForgeError:
        if status not in REFUSALS:
            return ForgeError(problem)
        kind, remedy = REFUSALS[status]
        if self._is_job_token:
            remedy = "CI_JOB_TOKEN is not enough: set FLEETPACK_TOKEN to a token with scope api"
        elif self._token is None:
            remedy = "no token was given: set FLEETPACK_TOKEN"
        return kind(f"{problem} ({remedy})")


def _wait(state: RetryCallState) -> float:
    """Return the wait that the host asks for, or else the usual one. Raises if it is too long."""
    if not (asked := retry_after(state)):
        return BACKOFF(state)
    error = state.outcome and state.outcome.exception()
    if state.idle_for + asked > LONGEST_WAIT:
        raise ForgeUnavailableError(f"{error} (rate limited for another {asked:.0f} s)")
    if state.attempt_number < ATTEMPTS:
        log.info("waiting %.0f s, as the host asks: %s", asked, error)
    return asked


def _next_page(reply: http.Reply) -> dict[str, str] | None:
    """Return what to change in the query for the next page, or None on the last page."""
    if page := reply.headers.get("x-next-page"):
        return {"page": page}
    if link := _NEXT_LINK.search(reply.headers.get("link", "")):
        # Only its query is taken: behind a proxy the link names another host, and may name any.
        return dict(parse_qsl(link[1].partition("?")[2]))
    return None


def _origin(url: str) -> str:
    address = urlsplit(url)
    usual_port = ":443" if address.scheme == "https" else ":80"
    return f"{address.scheme}://{address.netloc.lower().removesuffix(usual_port)}"


def _without_query(url: str) -> str:
    return url.partition("?")[0]


def _rate_limit_wait(reply: http.Reply) -> float | None:
    """Return the seconds for which the host limits us, or None if the refusal is no rate limit."""
    headers = reply.headers
    if asked := headers.get("retry-after"):
        with suppress(ValueError):
            if asked.isdecimal():
                return float(asked)
            return max(parsedate_to_datetime(asked).timestamp() - time.time(), 1)
    if reply.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS):
        return None
    for prefix in ("x-ratelimit", "ratelimit"):
        reset = headers.get(f"{prefix}-reset", "")
        if headers.get(f"{prefix}-remaining") == "0" and reset.isdecimal():
            return max(int(reset) - time.time(), 0) + 1
    # GitHub also says 403 when it means "slow down".
    if reply.status == HTTPStatus.FORBIDDEN and b"rate limit" not in reply.body.lower():
        return None
    return UNSTATED_LIMIT_WAIT


def _decode(url: str, reply: http.Reply, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(reply.body, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ForgeError(
            f"{_without_query(url)} did not answer as expected ({error}): "
            "check --forge and --api-url"
        ) from None


def _describe(reply: http.Reply) -> str:
    try:
        answer = json.loads(reply.body)
        parts = [answer.get(key) for key in ("message", "error", "error_description", "errors")]
        detail = "; ".join(str(part) for part in parts if part)
    except (ValueError, AttributeError):
        detail = ""  # a proxy's HTML page says nothing that the status does not
    detail = "".join(filter(str.isprintable, detail or reply.reason))
    return f"{reply.status} {redact(detail)[:400]}"


def _trusted_authorities() -> ssl.SSLContext:
    """Trust the usual authorities, and any that Git has been told to trust for the same host."""
    try:
        return http.public_tls_context(os.environ.get("GIT_SSL_CAINFO"))
    except OSError as error:
        raise UsageError(f"cannot load GIT_SSL_CAINFO or SSL_CERT_FILE: {error}") from error
