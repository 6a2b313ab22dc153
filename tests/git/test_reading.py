import shutil

import pytest

from fleetpack.git import clone
from fleetpack.git.command import BranchNotFoundError, GitAccessError, GitError
from fleetpack.git.repository import Repository
from fleetpack.support.errors import UsageError
from fleetpack.support.files import FileEntry


def contents(tree):
    return dict(tree.read([entry.path for entry in tree.entries()]))


def test_files_come_back_byte_for_byte_from_a_shallow_clone(origin, repository, cache):
    files = {"a.yaml": b"a: 1\r\n", 'deep/é \t\n"x".bin': bytes(range(256)), "empty": b""}
    first = origin.commit({"old": "gone"})
    commit = origin.commit(files | {"old": None})

    assert repository.default_branch() == "main"
    assert repository.fetch() == repository.fetch("main") == repository.tip("main") == commit
    assert contents(repository.tree(commit)) == files
    assert [file.read_text() for file in cache.rglob("shallow")] == [f"{commit}\n"]
    assert contents(repository.tree(first)) == {"old": b"gone"}


def test_links_and_submodules_are_listed_but_never_followed(origin, repository, tmp_path):
    (tmp_path / "secret").write_text("hunter2")
    (origin.work / "link.yaml").symlink_to("../secret")
    other = origin.commit({})
    origin.git("update-index", "--add", "--cacheinfo", f"160000,{other},module")
    origin.git("commit", "--message", "Add a submodule")

    tree = repository.tree(origin.push())

    assert tree.entries() == [
        FileEntry("link.yaml", 9, "symlink"),
        FileEntry("module", 0, "submodule"),
    ]
    with pytest.raises(GitError, match=r"link\.yaml is not a regular file"):
        list(tree.read(["link.yaml"]))


def test_a_tree_that_climbs_out_of_its_root_is_refused(origin, repository):
    blob = origin.remote("hash-object", "-w", "--stdin", stdin="x")
    inner = origin.remote("mktree", stdin=f"100644 blob {blob}\tx.yaml\n")
    outer = origin.remote("mktree", stdin=f"040000 tree {inner}\t..\n")
    origin.remote("update-ref", "refs/heads/main", origin.remote("commit-tree", outer, "-m", "Up"))

    with pytest.raises(GitError, match=r"would not check out: '\.\./x\.yaml'"):
        repository.tree(repository.fetch()).entries()


def test_a_force_push_to_unrelated_history_is_followed(origin, repository):
    origin.commit({"a": "1"})
    repository.fetch("main")
    origin.git("checkout", "--orphan", "rewritten")
    rewritten = origin.commit({"a": "2"}, to="main")

    assert repository.fetch("main") == rewritten
    assert contents(repository.tree(rewritten)) == {"a": b"2"}


def test_a_force_push_is_told_from_many_new_commits(origin, repository):
    base, dropped = origin.commit({"a": "1"}), origin.commit({"a": "2"})
    for _ in range(20):  # more than the first deepening fetches
        origin.git("commit", "--quiet", "--allow-empty", "--message", "More")
    origin.push()
    assert not repository.was_rewritten(dropped, repository.fetch("main"))
    origin.git("reset", "--quiet", "--hard", base)
    origin.push(to="main")
    assert repository.was_rewritten(dropped, repository.fetch("main"))
    origin.commit({"a": "3"})
    assert repository.was_rewritten(dropped, repository.fetch("main"))
    assert not repository.was_rewritten(base, repository.fetch("main"))


def test_files_read_one_by_one_start_no_process(origin, repository, monkeypatch):
    origin.commit({f"{number}.yaml": str(number) for number in range(20)})
    tree = repository.tree(repository.fetch())
    paths = [entry.path for entry in tree.entries()]
    monkeypatch.setattr("git.cmd.Git.execute", None)
    assert [next(tree.read([path]))[1] for path in paths] == [p[:-5].encode() for p in paths]


def test_a_missing_branch_is_told_from_a_missing_repository(origin, repository, tmp_path):
    with pytest.raises(BranchNotFoundError, match="no default branch: it is empty"):
        repository.fetch()
    origin.commit({}, to="refs/heads/team/refs/heads/main")

    assert repository.tip("main") is None
    with pytest.raises(BranchNotFoundError, match="no branch main: its branches are team/"):
        repository.fetch("main")
    with pytest.raises(BranchNotFoundError):
        repository.fetch_ref("refs/pull/1/head")
    with pytest.raises(GitAccessError, match="does not appear to be a git repository"):
        Repository(str(tmp_path / "absent")).tip("main")


@pytest.mark.parametrize("branch", ["a b", "a:b", "*", "../a", "a.lock", "a/", "a\nb"])
def test_a_malformed_branch_name_is_a_usage_error(branch):
    with pytest.raises(UsageError, match="not a valid name"):
        Repository("/nowhere").fetch(branch)


def scramble(file):
    data = bytearray(file.read_bytes())
    middle = slice(len(data) // 2, len(data) // 2 + 8)
    data[middle] = bytes(byte ^ 0xFF for byte in data[middle])
    file.unlink()
    file.write_bytes(data)


DAMAGE = {
    "scrambled pack": lambda folder: scramble(next(folder.rglob("*.pack"))),
    "lost pack": lambda folder: next(folder.rglob("*.pack")).unlink(),
    "garbled config": lambda folder: (folder / "config").write_text("[["),
    "garbled shallow list": lambda folder: (folder / "shallow").write_text("junk\n"),
    "lock of a killed run": lambda folder: (folder / "shallow.lock").touch(),
    "removed": shutil.rmtree,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_heals(origin, repository, cache, damage):
    numbers = repr([n**3 for n in range(2000)]).encode()
    old = origin.commit({"a": numbers})
    repository.fetch()

    DAMAGE[damage](next(cache.rglob("clone.git")))

    assert contents(repository.tree(old)) == {"a": numbers}
    origin.commit({"b": "2"})
    assert contents(repository.tree(repository.fetch())) == {"a": numbers, "b": b"2"}


def test_concurrent_runs_get_a_clone_each_and_later_runs_reuse_them(origin, repository, cache):
    commit = origin.commit({"a": "1"})
    repository.fetch()
    with Repository(origin.url, cache_dir=cache) as second:
        second.fetch()
    shutil.rmtree(origin.bare)

    with Repository(origin.url, cache_dir=cache) as third:
        assert contents(third.tree(commit)) == {"a": b"1"}
    assert len(list(cache.rglob("clone.git"))) == 2


def test_the_cache_does_not_grow_without_bound(origin, repository, cache, monkeypatch):
    monkeypatch.setattr(clone, "MOST_PACKS", 2)
    for number in range(5):
        origin.commit({"a": str(number)})
        assert contents(repository.tree(repository.fetch())) == {"a": b"%d" % number}

    assert len(list(cache.rglob("*.pack"))) <= 3


def test_an_unusable_home_falls_back_to_a_folder_that_is_removed(origin, tmp_path, monkeypatch):
    commit = origin.commit({})
    (tmp_path / "home").touch()  # a file, since permissions don't stop root
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home" / ".cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))

    with Repository(origin.url) as repository:
        assert repository.fetch() == commit
        assert list((tmp_path / "tmp").iterdir())

    assert not list((tmp_path / "tmp").iterdir())


def test_the_variables_of_a_surrounding_hook_are_ignored(origin, repository, tmp_path, monkeypatch):
    commit = origin.commit({"a": "1"})
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_OBJECT_DIRECTORY", "GIT_TRACE"):
        monkeypatch.setenv(name, str(tmp_path / "theirs"))

    assert contents(repository.tree(commit)) == {"a": b"1"}
    assert not (tmp_path / "theirs").exists()
