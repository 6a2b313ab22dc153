"""HTTP for every host: time-outs, retries, rate limits, paging, and keeping the token at home."""

import logging
import os
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, TypeVar

import httpx
import msgspec

from fleetpack.forges.forge import (
    ForgeAccessError,
    ForgeError,
    ForgeNotFoundError,
    ForgeUnavailableError,
    UnconfirmedError,
)
from fleetpack.support.backoff import Backoff, retry
from fleetpack.support.errors import UsageError
from fleetpack.support.network import is_loopback, like_other_clients, require_encryption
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
# These fail before anything is sent, so that even a POST can be repeated.
NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
REFUSALS: dict[int, tuple[type[ForgeError], str]] = {
    401: (ForgeAccessError, "set FLEETPACK_TOKEN to a valid access token"),
    403: (ForgeAccessError, "the token needs to write to pull requests and commit statuses"),
    404: (ForgeNotFoundError, "it does not exist, or the token may not see it"),
    423: (ForgeAccessError, "the repository is archived"),
}


class _PassingError(ForgeUnavailableError):
    def __init__(self, problem: str, asked: float | None) -> None:
        super().__init__(problem)
        self.asked = asked  # the seconds that the host wants us to wait


class Transport:
    def __init__(
        self,
        api_url: str,
        token: Token | None,
        *,
        job_token: bool = False,
        timeout: float = 30,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        if token:
            require_encryption(api_url, "the token for the host's API")
        self.api_url = api_url
        self._token = token
        self._is_job_token = job_token
        self._sleep = sleep
        try:
            self._client = httpx.Client(
                timeout=timeout,
                trust_env=not is_loopback(api_url),
                verify=_trusted_authorities(),
                headers={"Accept": "application/json", "User-Agent": "fleetpack"},
            )
        except (ImportError, ValueError, httpx.InvalidURL):
            # The cause may quote the proxy's password.
            message = "cannot use the proxy in ALL_PROXY, HTTPS_PROXY or HTTP_PROXY"
            raise UsageError(f"{message}: it must be an http or https URL") from None

    def close(self) -> None:
        self._client.close()

    def get(self, path: str, shape: type[T], **query: str | int) -> T:
        return _decode(self._request("GET", self._url(path, query)), shape)

    def send(self, method: str, path: str, body: Mapping[str, Any], shape: type[T]) -> T:
        return _decode(self._request(method, self._url(path, {}), body), shape)

    def pages(self, path: str, shape: type[list[T]], **query: str | int) -> Iterator[T]:
        url: httpx.URL | None = self._url(path, query)
        seen: set[httpx.URL] = set()
        while url is not None:
            if url in seen or len(seen) == MOST_PAGES:
                raise ForgeError(f"the pages of {url.copy_with(query=None)} do not end")
            seen.add(url)
            response = self._request("GET", url)
            yield from _decode(response, shape)
            url = _next_page(url, response)

    def until_confirmed(self, look_then_write: Callable[[], T]) -> T:
        """Looking again before each repeat keeps a POST that did arrive from being doubled."""

        def wait(_: UnconfirmedError, failures: int) -> float | None:
            return BACKOFF.after(failures) if failures < POST_ATTEMPTS else None

        return retry(look_then_write, UnconfirmedError, wait, self._sleep)

    def _url(self, path: str, query: Mapping[str, str | int]) -> httpx.URL:
        return httpx.URL(f"{self.api_url}/").join(path).copy_merge_params(query)

    def _request(self, method: str, url: httpx.URL, body: object = None) -> httpx.Response:
        waited = 0.0

        def wait(error: _PassingError, failures: int) -> float | None:
            nonlocal waited
            if error.asked is None:
                return BACKOFF.after(failures) if failures < ATTEMPTS else None
            if (waited := waited + error.asked) > LONGEST_WAIT:
                raise ForgeUnavailableError(
                    f"{error} (rate limited for another {error.asked:.0f} s)"
                )
            if failures == ATTEMPTS:
                return None
            log.info("waiting %.0f s, as the host asks: %s", error.asked, error)
            return error.asked

        return retry(lambda: self._attempt(method, url, body), _PassingError, wait, self._sleep)

    def _attempt(self, method: str, url: httpx.URL, body: object) -> httpx.Response:
        try:
            response = self._exchange(method, url, body)
        except httpx.RequestError as error:
            problem, asked = _describe_failure(method, url, error), None
            if "CERTIFICATE_VERIFY_FAILED" in problem:
                remedy = "for a private certificate authority, set GIT_SSL_CAINFO"
                raise ForgeAccessError(f"{problem} ({remedy})") from None
            may_have_acted = not isinstance(error, NOT_SENT)
        else:
            if response.is_success:
                return response
            problem, asked = _describe(response), _rate_limit_wait(response)
            if asked is None and not _is_transient(response):
                raise self._refusal(response.status_code, problem)
            may_have_acted = response.is_server_error
        if method == "POST" and may_have_acted:
            raise UnconfirmedError(problem)
        raise _PassingError(problem, asked)

    def _exchange(self, method: str, url: httpx.URL, body: object) -> httpx.Response:
        """One request, repeated at once for a rotated token or a renamed repository."""
        for _ in range(MOST_REDIRECTS + 1):
            credentials = self._credentials()
            response = self._client.request(method, url, json=body, headers=credentials)
            if response.next_request:
                target = response.next_request.url
                if (target.scheme, target.netloc) != (url.scheme, url.netloc):
                    elsewhere = f"{target.scheme}://{target.netloc.decode()}"
                    raise ForgeError(
                        f"{self.api_url} redirects to {elsewhere}, where the token is not sent: "
                        "if that is right, give it as --api-url"
                    )
                url = target
            elif response.status_code != HTTPStatus.UNAUTHORIZED or (
                credentials == self._credentials()
            ):
                break
        return response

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


def _next_page(url: httpx.URL, response: httpx.Response) -> httpx.URL | None:
    if page := response.headers.get("x-next-page"):
        return url.copy_set_param("page", page)
    if link := response.links.get("next", {}).get("url"):
        # Only its query is taken: behind a proxy the link names another host, and may name any.
        return url.copy_merge_params(httpx.QueryParams(link.partition("?")[2]))
    return None


def _is_transient(response: httpx.Response) -> bool:
    # GitLab answers 409 while another update of the same commit's statuses is under way.
    return response.is_server_error or response.status_code == HTTPStatus.CONFLICT


def _rate_limit_wait(response: httpx.Response) -> float | None:
    headers = response.headers
    if asked := headers.get("retry-after"):
        with suppress(ValueError):
            if asked.isdecimal():
                return float(asked)
            return max(parsedate_to_datetime(asked).timestamp() - time.time(), 1)
    if response.status_code not in (HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS):
        return None
    for prefix in ("x-ratelimit", "ratelimit"):
        reset = headers.get(f"{prefix}-reset", "")
        if headers.get(f"{prefix}-remaining") == "0" and reset.isdecimal():
            return max(int(reset) - time.time(), 0) + 1
    # GitHub also says 403 when it means "slow down".
    if response.status_code == HTTPStatus.FORBIDDEN and "rate limit" not in response.text.lower():
        return None
    return UNSTATED_LIMIT_WAIT


def _decode(response: httpx.Response, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(response.content, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ForgeError(
            f"{response.url.copy_with(query=None)} did not answer as expected ({error}): "
            "check --forge and --api-url"
        ) from None


def _describe(response: httpx.Response) -> str:
    try:
        answer = response.json()
        parts = [answer.get(key) for key in ("message", "error", "error_description", "errors")]
        detail = "; ".join(str(part) for part in parts if part)
    except (ValueError, AttributeError):
        detail = ""  # a proxy's HTML page says nothing that the status does not
    detail = "".join(filter(str.isprintable, detail)) or response.reason_phrase
    request = f"{response.request.method} {response.url.copy_with(query=None)}"
    return f"{request}: {response.status_code} {redact(detail)[:400]}"


def _describe_failure(method: str, url: httpx.URL, error: httpx.RequestError) -> str:
    return f"{method} {url.copy_with(query=None)}: {str(error) or type(error).__name__}"


def _trusted_authorities() -> ssl.SSLContext:
    """The usual ones, and any that Git has been told to trust for the same host."""
    try:
        context = httpx.create_ssl_context()
        context.load_default_certs()
        if extra := os.environ.get("GIT_SSL_CAINFO"):
            context.load_verify_locations(extra)
    except OSError as error:
        raise UsageError(f"cannot load GIT_SSL_CAINFO or SSL_CERT_FILE: {error}") from error
    return like_other_clients(context)
