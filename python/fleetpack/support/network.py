"""The rules that every client shares: which certificates to accept, and where a token may go."""

import os
import ssl
from ipaddress import ip_address
from urllib.parse import urlsplit

from fleetpack.support.errors import UsageError

ALLOW_HTTP = "FLEETPACK_ALLOW_HTTP"


def like_other_clients(context: ssl.SSLContext) -> ssl.SSLContext:
    """Chains and host names are still verified, but as kubectl and Git verify them.

    From 3.13 on, Python also insists on RFC 5280's form, and so refuses an authority without key
    identifiers, such as that of an older EKS cluster.
    """
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def is_loopback(url: str) -> bool:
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
