"""Makes the TLS handshakes of live tests cheap.

Where OpenSSL is set to prefer P-384, a handshake takes five times the CPU that it takes on P-256.
A pass makes about thirty handshakes, and the proxy adds two to each.
"""

from urllib3.util import create_urllib3_context

from fleetpack.support import http


def on_p256(context):
    context.set_ecdh_curve("prime256v1")
    return context


def connect_on_p256(set_attribute=setattr):
    """Have fleetpack's own clients in this process exchange keys on P-256."""

    def create_context(**options):
        return on_p256(create_urllib3_context(**options))

    set_attribute(http, "create_urllib3_context", create_context)
