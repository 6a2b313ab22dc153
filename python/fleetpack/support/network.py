"""Where a token may go: the one rule that Git and every HTTP client ask."""

import os
from ipaddress import ip_address
from urllib.parse import urlsplit

from fleetpack.support.errors import UsageError

ALLOW_HTTP = "FLEETPACK_ALLOW_HTTP"


def is_loopback(url: str) -> bool:
    """Return whether `url` names this machine, so that nothing sent there crosses a network."""
    host = urlsplit(url).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def require_encryption(url: str, secret: str) -> None:
    """Raise UsageError if `secret`, such as "the Git token", would go to `url` unencrypted.

    Plain HTTP is accepted on loopback, and for the hosts that the user lists in
    FLEETPACK_ALLOW_HTTP. Consent names hosts so that it can't spread to another of our clients.
    """
    address = urlsplit(url)
    if address.scheme != "http" or is_loopback(url):
        return
    host_and_port = address.netloc.rpartition("@")[2].lower()
    allowed = os.environ.get(ALLOW_HTTP, "").lower().replace(",", " ").split()
    if address.hostname not in allowed and host_and_port not in allowed:
        raise UsageError(
            f"{secret} would travel unencrypted to http://{host_and_port}: use https, or "
            f"set {ALLOW_HTTP}={address.hostname} if you trust the network on the way"
        )
