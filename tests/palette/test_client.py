"""The Palette client lists every host or none, and never gives the API key away."""

import json
import time
from dataclasses import replace

import pytest

from fleetpack.model.edge_hosts import EdgeHost, HostGpu
from fleetpack.palette.client import list_hosts
from fleetpack.palette.replies import PaletteError, read_host, read_hosts_file
from fleetpack.palette.session import Limits, read_credentials
from fleetpack.sandbox.certificates import Authority
from fleetpack.support.errors import UsageError
from tests.support.palette import API_KEY, Palette, host, page

QUICK = Limits(first_backoff=0.001, request_interval=0)
A, B, C = host("a"), host("b"), host("c")


@pytest.fixture
def palette():
    with Palette([A, B, C]) as running:
        yield running


def outcome(palette, limits=QUICK, **secret):
    listing = list_hosts(palette.secret(**secret), limits)
    assert not (listing.hosts and listing.failure_reason)
    return listing.failure_reason or "".join(each.uid for each in listing.hosts)


def test_every_page_is_fetched_at_no_more_than_ten_requests_a_second(palette):
    palette.hosts = [host(f"h{number:03}") for number in range(120)]
    started = time.monotonic()
    assert len(list_hosts(palette.secret()).hosts) == 120
    assert [request.query.get("continue") for request in palette.requests] == [None, "50", "100"]
    assert palette.requests[-1].time - started >= 0.2
    for request in palette.requests:
        assert request.headers["projectuid"] == "p1"
        assert request.headers["content-type"] == "application/json"
        assert b"palette.ai:true" in request.body


@pytest.mark.parametrize(
    "pages",
    [
        [page([A, B], "2", 3), page([B], "", 3)],
        [page([A], "1", 3), page([C], "", 2)],
        [page([A], "1", 3), page([A], "1", 3)],
    ],
    ids=["a row is lost", "the count shifts", "the token repeats"],
)
def test_pages_that_do_not_add_up_are_fetched_again_and_never_published(palette, pages):
    palette.script = [(200, each) for each in pages]
    assert outcome(palette) == "abc"
    palette.script = [(200, each) for each in pages * 3]
    assert outcome(palette) == "IncompleteList"


def test_a_proxy_that_cannot_be_used_fails_only_the_listing(palette, monkeypatch):
    monkeypatch.setenv("all_proxy", "ftp://127.0.0.1:1")
    listing = list_hosts(palette.secret(hostUrl="https://palette.invalid"), QUICK)
    assert (listing.failure_reason, "proxy" in listing.failure_message) == (
        "PaletteUnreachable",
        True,
    )


def test_a_failure_on_a_later_page_gives_no_hosts(palette):
    palette.script = [(200, page([A], "1", 3)), (403, {"code": "ResourceAccessDenied"})]
    assert outcome(palette) == "Unauthorized"


def test_passing_faults_are_retried(palette):
    palette.script = [(429, b""), (502, b"<html>Bad gateway</html>"), lambda handler: None]
    assert outcome(palette) == "abc"
    assert len(palette.requests) == 4


def test_retry_after_is_honoured_unless_it_outlasts_the_listing(palette):
    palette.script = [(429, b"", {"Retry-After": 1})]
    assert outcome(palette) == "abc"
    assert palette.requests[1].time - palette.requests[0].time >= 1
    palette.script = [(429, b"", {"Retry-After": 3600})]
    assert outcome(palette) == "RateLimited"


@pytest.mark.parametrize(
    ("reply", "reason", "requests"),
    [
        ((503, b"down"), "PaletteUnavailable", 4),
        ((429, {"code": 429}), "RateLimited", 4),
        ((401, b"\xff<html>"), "Unauthorized", 1),
        ((400, {"code": 608, "message": None}), "RequestRefused", 1),
        ((200, b"<html>Sign in</html>"), "InvalidReply", 1),
        ((200, {"status": "ok"}), "InvalidReply", 1),
        ((200, {"items": "none"}), "InvalidReply", 1),
        ((200, page([{"metadata": {}}])), "InvalidReply", 1),
    ],
)
def test_a_lasting_fault_names_its_cause(palette, reply, reason, requests):
    palette.script = [reply] * 10
    assert (outcome(palette), len(palette.requests)) == (reason, requests)


def test_a_silent_or_trickling_server_times_out(palette):
    def trickle(handler):
        handler.send_response(200)
        handler.end_headers()
        while not palette.stopping.wait(0.02):
            handler.wfile.write(b" ")

    for reply in (trickle, lambda handler: palette.stopping.wait()):
        palette.script = [reply]
        listing = list_hosts(palette.secret(), replace(QUICK, request_timeout=0.2, attempts=1))
        assert listing.failure_message == "Palette did not answer in time."


def test_an_oversized_reply_is_refused(palette):
    assert outcome(palette, replace(QUICK, reply_bytes=100)) == "InvalidReply"


@pytest.mark.parametrize("key", ["wrong-key-123456", "k3y", "long" * 100])
def test_a_key_that_palette_quotes_is_masked_in_a_steady_message(palette, key):
    first, second = (list_hosts(palette.secret(apiKey=key), QUICK) for _ in range(2))
    assert first.failure_message == "Palette answered 404: ResourceNotFound: No key '***'."
    assert first == second


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_never_takes_the_key_elsewhere(palette, status):
    with Palette([A]) as elsewhere:
        palette.script = [(status, b"", {"Location": elsewhere.url})]
        assert outcome(palette) == "Redirected"
        assert elsewhere.requests == []


def test_a_device_that_the_search_omits_is_fetched(palette):
    palette.script = [(200, page([A | {"spec": None}])), (200, host("a", cpu={"cores": 96}))]
    assert [each.cpu_cores for each in list_hosts(palette.secret(), QUICK).hosts] == [96]
    assert (palette.requests[1].method, palette.requests[1].path) == ("GET", "/v1/edgehosts/a")


def test_tls_is_verified_unless_the_secret_says_otherwise(tmp_path):
    authority = Authority(tmp_path)
    with Palette([A], tls=authority.issue_server()) as palette:
        assert outcome(palette) == "UntrustedCertificate"
        assert outcome(palette, caCert="junk") == "InvalidSecret"
        assert palette.requests == []
        assert outcome(palette, caCert=authority.certificate.read_text()) == "a"
        assert outcome(palette, skipSSLCertificateVerification=True) == "a"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"apiKey": None}, "apiKey is missing"),
        ({"apiKey": "two\nlines"}, "apiKey has a space"),
        ({"defaultProjectID": 7}, "defaultProjectID is missing"),
        ({"hostUrl": "http://palette.example"}, "must use https"),
        ({"hostUrl": "https://user:word@palette.example"}, "not an address"),
        ({"hostUrl": "ftp://palette.example"}, "not an address"),
        ({"hostUrl": "palette.example:port"}, "not an address"),
    ],
)
def test_a_bad_secret_names_the_field(palette, change, cause):
    with pytest.raises(PaletteError, match=cause):
        read_credentials(palette.secret(**change))


def test_a_secret_needs_json_but_no_scheme(palette):
    credentials = read_credentials(palette.secret(hostUrl="palette.example/"))
    assert credentials.url == "https://palette.example"
    assert API_KEY not in repr(credentials)
    for secret in (API_KEY.encode(), b"[]", b"\xff"):
        listing = list_hosts(secret)
        assert listing.failure_reason == "InvalidSecret"
        assert API_KEY not in listing.failure_message


def test_fields_may_be_missing_null_or_of_another_type():
    bare = {"metadata": {"uid": "a", "labels": None}, "spec": [], "status": {"health": "x"}}
    assert read_host(bare) == EdgeHost(uid="a")
    odd = read_host(host("a", cpu={"cores": "8"}, gpus=[None, {"memory": 81920}], nics="none"))
    assert (odd.cpu_cores, odd.gpus, odd.nics) == (8, (HostGpu(memory="81920"),), ())


def test_a_saved_reply_must_be_whole(tmp_path):
    path = tmp_path / "hosts.json"
    path.write_text(json.dumps([page([B], "1", 2), page([A], "", 2)]), encoding="utf-16")
    assert [each.uid for each in read_hosts_file(path).hosts] == ["a", "b"]
    for text, cause in [
        (json.dumps(page([A], "1", 2)), "only part"),
        (json.dumps(page([A], "", 2)), "only part"),
        ("{}", "not a list of edge hosts"),
        ('{"items": [', "not valid JSON"),
        (
            json.dumps(page([host("a", cpu={"cores": 8.5})])),
            "a: spec.device.cpu.cores must be a whole",
        ),
        (json.dumps(page([host("a", cpu={"cores": "eight"})])), "cores must be a whole number"),
        (json.dumps(page([host("a", cpu=8)])), 'cpu must be a mapping with "cores"'),
        (json.dumps(page([host("a", gpus=[{"gpuCount": -1}])])), r"gpus\[0\].gpuCount must be"),
    ]:
        path.write_text(text)
        with pytest.raises(UsageError, match=cause):
            read_hosts_file(path)


@pytest.mark.parametrize("count", [8, 8.0, "8", " 8.0"])
@pytest.mark.parametrize("state", ["in-use", "In Use", "IN_USE", "InUse"])
def test_counts_and_states_read_as_people_and_tools_write_them(tmp_path, count, state):
    item = host("a", cpu={"cores": count}, gpus=[{"gpuCount": count}], archType="ARM64")
    item["status"] = {"state": state, "health": {"state": "Healthy"}}
    (tmp_path / "hosts.json").write_text(json.dumps(page([item])))
    for read in (read_host(item), *read_hosts_file(tmp_path / "hosts.json").hosts):
        assert (read.cpu_cores, read.gpus[0].count, read.architecture) == (8, 8, "arm64")
        assert (read.state, read.health) == ("in-use", "healthy")


@pytest.mark.parametrize(
    ("status", "architecture", "cause"),
    [
        ({"health": {"state": "helthy"}}, "amd64", "must be healthy or unhealthy, not 'helthy'"),
        ({"state": "redy"}, "amd64", "status.state must be ready or in-use or unpaired"),
        ({}, "amd46", "archType must be amd64 or arm64"),
    ],
)
def test_a_saved_reply_may_hold_only_words_that_palette_uses(tmp_path, status, architecture, cause):
    item = host("a", archType=architecture) | {"status": status}
    (tmp_path / "hosts.json").write_text(json.dumps(page([item])))
    with pytest.raises(UsageError, match=cause):
        read_hosts_file(tmp_path / "hosts.json")
