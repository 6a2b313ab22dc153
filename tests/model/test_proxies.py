"""`proxy_for` sends nothing, so these addresses are never contacted."""

import pytest

from fleetpack.support.errors import UsageError
from fleetpack.support.proxies import proxy_for


@pytest.mark.parametrize(
    ("server", "proxied"),
    [
        ("https://cluster.invalid", True),
        ("https://198.51.100.1:6443", True),
        ("https://192.0.2.1:6443", False),
        ("https://api.inner.invalid:6443", False),
        ("https://127.0.0.1:6443", False),
        ("https://[::1]:6443", False),
    ],
)
def test_the_environment_is_read_as_kubectl_reads_it(monkeypatch, server, proxied):
    monkeypatch.setenv("https_proxy", "proxy.invalid:3128")
    monkeypatch.setenv("no_proxy", ".inner.invalid, 192.0.2.0/24")
    assert proxy_for(server, None) == (("http://proxy.invalid:3128", {}) if proxied else None)


def test_a_login_in_the_url_becomes_a_header():
    proxy = proxy_for("https://cluster.invalid", "http://me:p%40ss@proxy.invalid")
    assert proxy == ("http://proxy.invalid", {"proxy-authorization": "Basic bWU6cEBzcw=="})


@pytest.mark.parametrize("url", ["socks5://me:hunter22@proxy.invalid", "http://me:hunter22@a:b"])
def test_a_proxy_that_cannot_be_used_is_refused_without_quoting_it(url):
    with pytest.raises(UsageError, match="http or https URL") as raised:
        proxy_for("https://cluster.invalid", url)
    assert "hunter22" not in str(raised.value)
