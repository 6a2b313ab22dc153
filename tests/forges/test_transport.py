import time
from email.utils import formatdate

import pytest

from fleetpack.forges.discovery import connect
from fleetpack.forges.forge import ForgeAccessError, ForgeError, ForgeUnavailableError, Status
from fleetpack.sandbox.certificates import Authority
from fleetpack.support.tokens import Token
from tests.support.git_server import DROP, HANG, GitServer, Grant, Response
from tests.support.github_server import GitHubServer

MARKER = "<!-- fleetpack -->"


@pytest.fixture
def host():
    """One host is enough: they all share the transport."""
    with GitHubServer() as server:
        server.add_pull("a" * 40)
        yield server


def spent_until(prefix, seconds):
    return {f"{prefix}-remaining": 0, f"{prefix}-reset": int(time.time() + seconds)}


LIMITS = {
    "seconds": (lambda: Response(429, headers={"Retry-After": 40}), 40),
    "date": (
        lambda: Response(429, headers={"Retry-After": formatdate(time.time() + 40, usegmt=True)}),
        40,
    ),
    "github quota": (lambda: Response(403, headers=spent_until("x-ratelimit", 40)), 40),
    "gitlab quota": (lambda: Response(429, headers=spent_until("ratelimit", 40)), 40),
    "github secondary": (lambda: Response(403, {"message": "A secondary rate limit"}), 60),
    "unexplained": (lambda: Response(429, headers={"Retry-After": "soon"}), 60),
}


@pytest.mark.parametrize("limit", LIMITS)
def test_a_rate_limit_is_waited_out_as_the_host_asks(host, forge, waits, limit):
    refusal, seconds = LIMITS[limit]
    host.inject("POST", "/comments$", lambda _: refusal())

    assert forge.upsert_comment(1, MARKER, "report")[1] == "created"
    assert waits == [pytest.approx(seconds, abs=8)]


def test_a_long_rate_limit_is_reported_rather_than_waited_for(host, forge, waits):
    host.inject("GET", "", Response(403, headers=spent_until("x-ratelimit", 3000)))

    with pytest.raises(ForgeUnavailableError, match=r"rate limited for another [23]\d\d\d s"):
        forge.pull_request(1)
    assert waits == []


@pytest.mark.parametrize("fault", [Response(503, b"<html>"), DROP], ids=["503", "dropped"])
def test_a_read_is_retried_a_few_times_and_no_more(host, forge, fault):
    host.inject("GET", "", fault, times=7)

    with pytest.raises(ForgeUnavailableError, match="/pulls/1"):
        forge.pull_request(1)
    assert len(host.requests) == 4
    assert forge.pull_request(1).number == 1


def test_a_concurrent_status_update_is_retried(host, forge):
    host.inject("POST", "/statuses/", Response(409))

    assert forge.set_status(forge.pull_request(1), Status("fleetpack", "success")) == "created"


def test_a_silent_host_times_out(host, waits):
    host.inject("GET", "", HANG, times=4)
    forge = connect(host.repo_url, forge="github", timeout=0.05)

    with pytest.raises(ForgeUnavailableError, match="timed out"):
        forge.pull_request(1)


def test_a_token_that_rotates_in_mid_request_is_read_again(host, tmp_path, monkeypatch):
    file = tmp_path / "token"
    file.write_text(f"{host.token}\n")
    monkeypatch.setenv("FLEETPACK_TOKEN_FILE", str(file))
    forge = connect(host.repo_url, forge="github")

    def rotate(_request):
        host.tokens = {"the-next-token": Grant("bot")}
        file.write_text("the-next-token")

    host.inject("GET", "", rotate)
    assert forge.pull_request(1).number == 1
    host.tokens.clear()
    with pytest.raises(ForgeAccessError, match="401 Bad credentials"):
        forge.pull_request(1)
    assert len(host.requests) == 3


def test_neither_a_link_nor_a_redirect_takes_the_token_to_another_server(host, forge):
    with GitServer() as elsewhere:
        link = {"Link": f'<{elsewhere.url}/more?page=1>; rel="next"'}
        host.inject("GET", "/pulls$", Response(200, [], link))
        host.inject("GET", "/pulls/1$", Response(301, headers={"Location": elsewhere.url}))

        assert [pull.number for pull in forge.open_pull_requests()] == [1]
        with pytest.raises(ForgeError, match="where the token is not sent"):
            forge.pull_request(1)
        assert elsewhere.requests == []


def test_a_renamed_repository_is_followed_also_by_writes(host):
    def moved(request):
        return Response(307, headers={"Location": request.path.replace("/old/", "/fleet/")})

    host.inject(None, "/old/", moved, times=9)
    forge = connect(f"{host.url}/team/old", forge="github", token=Token(host.token))

    assert forge.upsert_comment(1, MARKER, "report")[1] == "created"


def test_pages_that_go_in_a_circle_are_an_error(host, forge):
    host.inject("GET", "/pulls$", Response(200, [], {"X-Next-Page": "2"}), times=9)

    with pytest.raises(ForgeError, match="do not end"):
        forge.open_pull_requests()


@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b"\xff", {"number": "one"}])
def test_an_answer_that_is_not_the_apis_points_at_the_options(host, forge, body):
    host.inject("GET", "", Response(200, body))

    with pytest.raises(ForgeError, match="check --forge and --api-url"):
        forge.pull_request(1)


def test_an_error_that_echoes_the_token_hides_it(host, forge):
    host.inject("GET", "", Response(400, {"message": f"{'x' * 390}{host.token}"}))

    with pytest.raises(ForgeError, match=r"x\*\*\*$"):
        forge.pull_request(1)


def test_tls_is_verified_against_the_authority_that_git_trusts(tmp_path, monkeypatch):
    authority = Authority(tmp_path)
    with GitHubServer(tls=authority.issue_server()) as host:
        options = {"forge": "github", "token": Token(host.token)}
        with pytest.raises(ForgeAccessError, match="GIT_SSL_CAINFO"):
            connect(host.repo_url, **options).check_token()

        monkeypatch.setenv("GIT_SSL_CAINFO", str(authority.certificate))
        assert connect(host.repo_url, **options).check_token().user == "bot"
