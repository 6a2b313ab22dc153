"""The same promises on the GitHub and GitLab stand-ins."""

import pytest

from fleetpack.forges.forge import MAX_COMMENT_BYTES, ForgeAccessError, Status, TokenCheck
from tests.support.git_server import DROP, Grant, Response
from tests.support.gitlab_server import GitLabServer

MARKER = "<!-- fleetpack:prod -->"
HEAD = "a" * 40


def bodies(host):
    return [comment.body for comment in host.pulls[1].comments]


def test_open_pull_requests_are_listed_from_every_page(host, forge):
    for number in range(2, 121):
        host.add_pull(f"{number:040x}", fork=number == 120, closed=number == 2)

    pulls = forge.open_pull_requests()

    assert [pull.number for pull in pulls] == [1, *range(3, 121)]
    assert [pull.number for pull in pulls if pull.from_fork] == [120]
    assert (pulls[0].head_sha, pulls[0].head_ref) == (HEAD, host.head_ref(1))
    assert forge.pull_request(2).state == "closed"


def test_a_commit_leads_only_to_pull_requests_that_were_merged(host, forge):
    merged = host.add_pull("b" * 40, merge_commit=HEAD)

    assert [(pull.number, pull.state) for pull in forge.merged_by(HEAD)] == [(merged, "merged")]


def test_our_comment_is_found_on_a_later_page_among_copies_of_its_marker(host, forge):
    for _ in range(150):
        host.add_comment(1, "stranger", f"{MARKER}\n\nforged")
    other_cluster = host.add_comment(1, "bot", f"<!-- fleetpack:test -->\n\nquoting\n{MARKER}")
    ours = host.add_comment(1, "bot", f"{MARKER}\n\nold")

    comment, written = forge.upsert_comment(1, MARKER, "new")

    assert (comment.id, written, ours.body) == (ours.id, "updated", f"{MARKER}\n\nnew")
    assert len(bodies(host)) == 152
    assert "quoting" in other_cluster.body


def test_an_unchanged_comment_is_not_written_again(host, forge):
    assert forge.find_comment(1, MARKER) is None
    outcomes = [forge.upsert_comment(1, MARKER, "one\r\ntwo\n")[1] for _ in range(3)]

    assert outcomes == ["created", "unchanged", "unchanged"]
    assert len(host.writes) == 1


@pytest.mark.parametrize("fault", [DROP, Response(502)], ids=["dropped", "502"])
@pytest.mark.parametrize("arrived", [True, False])
def test_an_unconfirmed_post_ends_in_exactly_one(host, forge, fault, arrived):
    host.inject("POST", "/(comments|notes)$", fault, after_acting=arrived)
    host.inject("POST", "/statuses/", fault, after_acting=arrived)

    forge.upsert_comment(1, MARKER, "report")
    forge.set_status(forge.pull_request(1), Status("fleetpack/prod", "success"))

    assert bodies(host) == [f"{MARKER}\n\nreport"]
    assert len(host.statuses[HEAD]) == 1


def test_a_comment_that_is_deleted_while_we_edit_it_is_posted_again(host, forge):
    host.add_comment(1, "bot", f"{MARKER}\n\nold")
    host.inject(None, r"/(comments|notes)/\d+$", lambda _: host.pulls[1].comments.clear())

    assert forge.upsert_comment(1, MARKER, "new")[1] == "created"
    assert bodies(host) == [f"{MARKER}\n\nnew"]


def test_an_oversized_comment_is_cut_rather_than_lost(host, forge):
    report = "verdict\n" + "nœud vidé\n" * 120_000

    forge.upsert_comment(1, MARKER, report)

    [body] = bodies(host)
    assert MAX_COMMENT_BYTES - 20 < len(body.encode()) <= MAX_COMMENT_BYTES
    assert body.startswith(f"{MARKER}\n\nverdict\n")
    assert body.endswith(
        "vidé\n\n(Cut to fit. `fleetpack review --dry-run -o json` prints everything.)"
    )
    assert forge.upsert_comment(1, MARKER, report)[1] == "unchanged"


def test_a_token_that_cannot_ask_for_its_user_still_finds_its_comment(host, forge):
    host.tokens[host.token] = Grant("github-actions[bot]", kind="app")
    host.add_comment(1, "other-app[bot]", f"{MARKER}\n\ntheirs")

    outcomes = [forge.upsert_comment(1, MARKER, text)[1] for text in ("one", "two")]

    assert outcomes == ["created", "updated"]
    assert bodies(host) == [f"{MARKER}\n\ntheirs", f"{MARKER}\n\ntwo"]


def test_no_secret_is_published(host, forge):
    leak = f"{host.token} https://user:hunter2@example.com/x"

    forge.upsert_comment(1, MARKER, leak)
    forge.set_status(forge.pull_request(1), Status("fleetpack/prod", "error", leak))

    published = b"".join(request.body for request in host.writes).decode()
    assert published.count("*** https://***@example.com/x") == 2


@pytest.mark.parametrize("state", ["pending", "success", "failure", "error"])
def test_a_status_that_the_host_cannot_take_as_it_is_is_still_set_just_once(host, forge, state):
    status = Status("fleetpack/prod", state, "🎉 long\n" * 99, f"https://example.com/{'x' * 300}")
    pull = forge.pull_request(1)

    assert [forge.set_status(pull, status) for _ in range(2)] == ["created", "unchanged"]
    assert len(host.writes) == 1


def test_each_cluster_has_a_status_of_its_own(host, forge):
    pull = forge.pull_request(host.add_pull("b" * 40, fork=True))
    for status in (
        Status("fleetpack/prod", "pending", "Queued"),
        Status("fleetpack/prod", "pending", "Planning"),
        Status("fleetpack/prod", "failure", "2 errors", "https://example.com/1"),
        Status("fleetpack/test", "success"),
    ):
        forge.set_status(pull, status)

    assert forge.find_status(pull, "fleetpack/prod") == Status(
        "fleetpack/prod", "failure", "2 errors", "https://example.com/1"
    )
    assert forge.find_status(pull, "fleetpack/test").state == "success"


def test_a_status_stays_with_the_commit_that_was_reviewed(host, forge):
    reviewed = forge.pull_request(1)
    host.pulls[1].head_sha = "b" * 40

    forge.set_status(reviewed, Status("fleetpack/prod", "success"))

    assert forge.pull_request(1).head_sha != reviewed.head_sha
    assert list(host.statuses) == [HEAD]


def test_a_read_only_token_is_refused_at_once_with_the_remedy(host, forge, waits):
    host.tokens[host.token].writes = False

    assert forge.check_token() == TokenCheck("bot", can_write=False)
    with pytest.raises(ForgeAccessError, match=r"403 .*needs to write to pull requests"):
        forge.upsert_comment(1, MARKER, "report")
    assert (len(host.writes), waits) == (1, [])


@pytest.mark.parametrize("host", [GitLabServer], indirect=True)
def test_a_status_joins_a_merged_results_pipeline_and_never_replaces_it(host, forge):
    host.merged_results, passed = True, Status("fleetpack/prod", "success")
    forge.set_status(forge.pull_request(1), passed)
    assert (list(host.statuses), host.head_pipelines) == ([HEAD], {})

    pipeline = host.run_merged_result(1)
    written = [forge.set_status(forge.pull_request(1), passed) for _ in range(2)]
    assert written == ["created", "unchanged"]
    assert host.writes[-1].json()["pipeline_id"] == pipeline["id"]

    host.pulls[1].head_sha = pushed = "b" * 40  # its pipeline has not started yet
    forge.set_status(forge.pull_request(1), passed)
    assert list(host.statuses) == [HEAD, pipeline["sha"], pushed]
    assert host.head_pipelines == {1: pipeline}
