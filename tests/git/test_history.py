import pytest

from fleetpack.git.command import GitError
from fleetpack.git.commits import Change
from fleetpack.git.history import MergeConflict

PULL = "refs/pull/1/head"
LINES = "".join(f"{number}\n" for number in range(9))


def add_empty_commits(origin, count):
    parent = origin.head()
    commit = "commit refs/heads/filler\ncommitter T <t@example.com> 1 +0000\ndata 0\n"
    origin.git("fast-import", "--force", stdin=f"{commit}from {parent}\n" + commit * (count - 1))
    origin.git("reset", "--hard", "filler")


def test_a_merge_combines_both_sides_however_old_the_branch_is(origin, repository):
    fork = origin.commit({"a": LINES, "moved": "same"})
    head = origin.commit({"a": LINES + "head\n", "moved": None, "renamed": "same"}, to=PULL)
    origin.git("reset", "--hard", fork)
    add_empty_commits(origin, 40)
    origin.commit({"a": "base\n" + LINES, "base-only": "1"})

    assert repository.fetch_ref(PULL) == head
    merged = repository.merge(repository.fetch(), head)

    assert merged.merge_base == fork
    assert merged.changed_paths == ("a", "moved", "renamed")
    assert dict(merged.tree.read(["a"])) == {"a": f"base\n{LINES}head\n".encode()}


def test_a_nearer_merge_base_beyond_the_shallow_cut_is_found(origin, repository):
    root = origin.commit({"a": "0"})
    side = origin.commit({"side": "1"})
    origin.git("reset", "--hard", root)
    near = origin.commit({"a": "1"}, to="main")
    head = origin.commit({"a": "2"}, to=PULL)
    origin.git("reset", "--hard", near)
    add_empty_commits(origin, 40)
    origin.git("merge", "--no-edit", side)  # a short way from the base to `root`
    base = origin.push()

    merged = repository.merge(base, head)

    assert (merged.merge_base, merged.changed_paths) == (near, ("a",))


def test_a_conflict_names_its_files_and_runs_no_driver(origin, repository, tmp_path, monkeypatch):
    (tmp_path / "attributes").write_text("* merge=touch\n")
    (tmp_path / "config").write_text(
        f'[merge "touch"]\ndriver = touch {tmp_path}/ran\n'
        f"[core]\nattributesFile = {tmp_path}/attributes\n"
    )
    fork = origin.commit({".gitattributes": "* merge=touch\n", "a b": "0", "c": "0", "d": "0"})
    head = origin.commit({"a b": "head", "c": None, "d": "head"}, to=PULL)
    origin.git("reset", "--hard", fork)
    base = origin.commit({"a b": "base", "c": "base"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))

    assert repository.merge(base, head) == MergeConflict(("a b", "c"), fork)
    assert not (tmp_path / "ran").exists()


def test_unrelated_histories_cannot_be_merged(origin, repository):
    base = origin.commit({"a": "1"})
    origin.git("checkout", "--orphan", "other")
    head = origin.commit({"a": "2"}, to=PULL)

    with pytest.raises(GitError, match="no history in common"):
        repository.merge(base, head)


def test_reports_on_the_source_branch_do_not_count_as_changes(origin, repository):
    origin.commit({"policy.yaml": "1"})
    source = origin.commit({"clusters.yaml": "2"})
    add_empty_commits(origin, 20)
    origin.push()
    report = repository.publish("main", lambda _: Change({"clusters/a/README.md": b"1"}, "Report"))

    assert repository.last_change_outside(report, "clusters") == source
    assert repository.last_change_outside(report, "clusters/b") == report


def test_a_branch_of_nothing_but_reports_has_no_source_commit(origin, repository):
    commit = origin.commit({"clusters/a/README.md": "1"})

    assert repository.last_change_outside(commit, "clusters") is None


def test_the_commits_since_an_earlier_tip_are_listed_newest_first(origin, repository):
    first, second, third = (origin.commit({"a": str(number)}) for number in range(3))

    assert repository.commits_since(first, third) == [third, second]
    assert repository.commits_since(third, third) == []
