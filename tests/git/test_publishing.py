import itertools
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from fleetpack.git.command import GitError, PushRejectedError
from fleetpack.git.commits import Change
from fleetpack.git.credentials import Credentials
from fleetpack.git.repository import Repository
from fleetpack.support.tokens import Token
from tests.support.git_server import GitServer, Response


def writing(files, message="Report"):
    return lambda _tree: Change(files, message)


def install_hook(origin, name, script):
    hook = origin.bare / "hooks" / name
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(f"#!/bin/sh\n{script}\n")
    hook.chmod(0o755)


def test_a_missing_branch_starts_without_history_and_without_a_git_identity(origin, repository):
    origin.commit({"policy.yaml": "x"})
    odd = 'a/"é\\ \n.md'

    commit = repository.publish("reports", writing({odd: b"1"}, "First\n\nBody"))

    assert (
        origin.remote("log", "--format=%H %an %s|%b", "reports") == f"{commit} fleetpack First|Body"
    )
    assert origin.contents("reports") == {odd: "1"}
    origin.remote("fsck", "--strict")


def test_nothing_is_committed_when_nothing_changes(origin, repository):
    tip = origin.commit({"a": "1", "folder/b": "2"})

    assert repository.publish("main", writing({"a": b"1", "absent": None, "folder": None})) is None
    assert repository.publish("main", lambda _tree: None) is None
    assert repository.publish("new", writing({})) is None
    assert origin.remote("for-each-ref", "--format=%(objectname)") == tip


def test_only_the_named_paths_change(origin, repository):
    origin.commit({"clusters/a/old": "1", "clusters/a/kept": "2", "clusters/b/old": "3"})

    repository.publish("main", writing({"clusters/a/old": None, "clusters/a/new": b"4"}))

    assert origin.contents("main") == {
        "clusters/a/kept": "2",
        "clusters/a/new": "4",
        "clusters/b/old": "3",
    }


@pytest.mark.parametrize("path", ["file/x", "folder", "../x", "/x", ".GIT/config"])
def test_a_path_that_would_displace_others_or_escape_is_refused(origin, repository, path):
    tip = origin.commit({"file": "1", "folder/b": "2"})

    with pytest.raises(GitError, match="cannot write"):
        repository.publish("main", writing({path: b"x"}))

    assert repository.tip("main") == tip


def test_a_lost_race_renders_again_on_the_winners_files(origin, repository):
    origin.commit({"ledger": "1"})

    def append(tree):
        ledger = dict(tree.read(["ledger"]))["ledger"]
        if ledger == b"1":
            origin.commit({"ledger": "1 2"}, "Rival")
        return Change({"ledger": ledger + b" 3"}, "Ours")

    repository.publish("main", append)

    assert origin.contents("main") == {"ledger": "1 2 3"}
    assert origin.subjects("main") == ["Ours", "Rival", "Change the fleet"]


def test_a_commit_that_was_force_pushed_away_does_not_come_back(origin, repository):
    kept = origin.commit({"a": "1"}, "Kept")
    repository.fetch()
    leak = origin.commit({"leak": "oops"}, "Leak")
    repository.last_change_outside(leak, "reports")  # so that the clone knows their ancestry

    def rewind_meanwhile(_tree):
        origin.remote("update-ref", "refs/heads/main", kept)
        return Change({"report": b"1"}, "Ours")

    repository.publish("main", rewind_meanwhile)

    assert origin.subjects("main") == ["Ours", "Kept"]


def test_endless_races_end_in_an_error_and_lose_no_commit(origin, repository, monkeypatch):
    monkeypatch.setattr("fleetpack.git.repository.PUBLISH_ATTEMPTS", 2)

    def always_beaten(_tree):
        origin.commit({}, "Rival")
        return Change({"report": b"1"}, "Ours")

    with pytest.raises(PushRejectedError, match="gave up after 2 attempts"):
        repository.publish("main", always_beaten)

    assert origin.subjects("main") == ["Rival", "Rival"]


def test_clusters_that_publish_at_once_all_get_in(origin, cache):
    def publish(name):
        with Repository(origin.url, cache_dir=cache) as repository:
            repository.publish("reports", writing({f"clusters/{name}/README.md": name.encode()}))

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(publish, "abcde"))

    assert origin.contents("reports") == {f"clusters/{name}/README.md": name for name in "abcde"}
    assert len(origin.subjects("reports")) == 5


def test_a_protected_branch_fails_at_once_with_the_hosts_reason(origin, repository):
    install_hook(origin, "pre-receive", "echo tried >> attempts; echo 'reviews only' >&2; exit 1")

    with pytest.raises(PushRejectedError, match="reviews only"):
        repository.publish("main", writing({"a": b"1"}))

    assert (origin.bare / "attempts").read_text() == "tried\n"


def counting():
    """A render that is not idempotent, so that a repeated commit shows."""
    numbers = itertools.count(1)
    return lambda _tree: Change({"count": b"%d" % next(numbers)}, "Count")


@pytest.mark.parametrize("seconds_between_commits", [0, 1])
def test_a_push_whose_answer_is_lost_is_not_repeated(
    origin, repository, monkeypatch, seconds_between_commits
):
    # The hook ends the process that serves this push, just after the branch has moved.
    install_hook(origin, "reference-transaction", 'test "$1" != committed || kill -9 $PPID')
    # On a slow machine the same change, committed again, gets another time and so another id.
    seconds = itertools.count(1_800_000_000, seconds_between_commits)
    monkeypatch.setattr("fleetpack.git.commits.time", SimpleNamespace(time=seconds.__next__))

    commit = repository.publish("main", counting())

    assert (commit, origin.contents("main")) == (repository.tip("main"), {"count": "1"})


@pytest.mark.parametrize("rivals", [1, 20])
def test_an_unanswered_push_is_found_under_the_commits_of_others(origin, cache, rivals):
    origin.commit({"a": "1"}, "First")

    def others_push_and_the_answer_is_lost(_request):
        identity = ("-c", "user.name=rival", "-c", "user.email=rival@example.invalid")
        for _ in range(rivals):
            rival = origin.remote(*identity, "commit-tree", "-m", "Rival", "-p", "main", "main:")
            origin.remote("update-ref", "refs/heads/main", rival)
        return Response(502)

    with GitServer(origin.bare) as host:
        host.inject("POST", "receive-pack$", others_push_and_the_answer_is_lost, after_acting=True)
        credentials = Credentials(Token(host.token))
        with Repository(host.repo_url, cache_dir=cache, credentials=credentials) as repository:
            commit = repository.publish("main", counting())

    assert origin.subjects("main") == [*["Rival"] * rivals, "Count", "First"]
    assert commit == origin.remote("rev-parse", f"main~{rivals}")


def test_checking_push_access_writes_nothing(origin, repository):
    repository.check_push()

    assert origin.remote("for-each-ref") == ""
    assert origin.remote("count-objects") == "0 objects, 0 kilobytes"
