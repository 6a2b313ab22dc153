"""Chooses the proxy that leads to a server. NO_PROXY is read by kubectl's rules."""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from urllib3 import make_headers

from fleetpack.support.errors import UsageError
from fleetpack.support.network import is_loopback


class Proxy(NamedTuple):
    url: str  # without credentials
    headers: dict[str, str]


def proxy_for(server: str, configured: str | None = None, *, or_all: bool = False) -> Proxy | None:
    """Return the proxy through which to reach `server`, or None to connect directly.

    `configured` is a kubeconfig's `proxy-url`, which wins over the environment. With `or_all`,
    ALL_PROXY serves where no other variable does, as for Git; kubectl ignores that variable.
    """
    text = configured or _from_environment(server, or_all)
    if not text:
        return None
    # The URL may hold a password, so no message quotes it.
    source = "the kubeconfig's proxy-url" if configured else "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY"
    problem = f"cannot use the proxy in {source}: it must be an http or https URL"
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise UsageError(f"{problem}; SOCKS is not supported")
    except ValueError:
        raise UsageError(problem) from None
    login, _, address = url.netloc.rpartition("@")
    headers = make_headers(proxy_basic_auth=unquote(login)) if login else {}
    return Proxy(f"{url.scheme}://{address}", headers)


def _from_environment(server: str, or_all: bool) -> str | None:
    url, proxies = urlsplit(server), getproxies()
    host = url.hostname or ""
    exempt = proxies.get("no", "").split(",")
    if is_loopback(server) or proxy_bypass(url.netloc) or any(_within(host, n) for n in exempt):
        return None
    return proxies.get(url.scheme) or (proxies.get("all") if or_all else None)


def _within(host: str, network: str) -> bool:
    with suppress(ValueError):
        return ip_address(host) in ip_network(network.strip(), strict=False)
    return False
