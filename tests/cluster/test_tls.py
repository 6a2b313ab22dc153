"""Servers' certificates are verified as kubectl verifies them, on any Python."""

import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from urllib3.util import create_urllib3_context

from fleetpack.cluster.credentials import Credentials
from fleetpack.cluster.errors import ClusterError
from fleetpack.cluster.transport import Request, Transport
from fleetpack.sandbox.certificates import Authority, KeyPair
from fleetpack.support import http
from tests.support.serving import LoopbackServer, QuietHandler

PEM = serialization.Encoding.PEM


class Empty(QuietHandler):
    def serve(self):
        self.reply(204)


def certificate(subject, key, authority_key, extension):
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string("CN=kubernetes"),
        subject_name=x509.Name.from_rfc4514_string(f"CN={subject}"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(hours=1),
        not_valid_after=now + timedelta(hours=1),
    )
    signed = builder.add_extension(extension, critical=True).sign(authority_key, hashes.SHA256())
    return signed.public_bytes(PEM)


@pytest.fixture
def get(tmp_path, monkeypatch):
    """Asks a server whose authority has no key identifiers, with the defaults of Python 3.13."""
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    authority, served = tmp_path / "old.crt", tmp_path / "server.pem"
    is_authority = x509.BasicConstraints(ca=True, path_length=None)
    authority.write_bytes(certificate("kubernetes", authority_key, authority_key, is_authority))
    names = x509.SubjectAlternativeName([x509.DNSName("api.example.com")])
    plain = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    served.write_bytes(certificate("api", key, authority_key, names) + plain)

    def strict_context(**options):
        strict = create_urllib3_context(**options)
        strict.verify_flags |= ssl.VERIFY_X509_STRICT
        return strict

    def ask(**changes):
        usual = {"ca_file": str(authority), "tls_server_name": "api.example.com"}
        credentials = Credentials(server=server.url, authorization=lambda: None, **usual | changes)
        return Transport(lambda: credentials, 30).send(Request("GET", "/", "ask", retry=False))

    monkeypatch.setattr(http, "create_urllib3_context", strict_context)
    with LoopbackServer(Empty, KeyPair(served, served)) as server:
        yield ask


def test_an_authority_without_key_identifiers_is_accepted(get, monkeypatch):
    assert get() == b""
    monkeypatch.setattr(http, "tls_context", lambda verify: http.create_urllib3_context())
    with pytest.raises(ClusterError, match="failed the TLS check"):
        get()


def test_the_chain_and_the_name_are_still_verified_unless_the_kubeconfig_says_not(get, tmp_path):
    for wrong in (
        {"ca_file": str(Authority(tmp_path).certificate)},
        {"ca_file": None},
        {"tls_server_name": "other.example.com"},
    ):
        with pytest.raises(ClusterError, match="failed the TLS check"):
            get(**wrong)
        assert get(**wrong, verify=False) == b""
