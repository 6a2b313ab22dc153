"""What the HTTP clients share: which certificates they accept, and which hosts are local."""

import ssl
from ipaddress import ip_address
from urllib.parse import urlsplit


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
