"""The shallow, bare clone. It is only a cache: whatever it loses is fetched again.

Concurrent runs each lock a folder of their own. None waits for another, and each may throw its
clone away whenever it likes.
"""

import fcntl
import hashlib
import logging
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from fleetpack.git.command import (
    CommandError,
    GitError,
    GitTimeoutError,
    GitUnreachableError,
    ObjectReader,
    Result,
    run_git,
)
from fleetpack.git.credentials import Credentials
from fleetpack.support.backoff import Backoff, retrying
from fleetpack.support.repository_url import RepositoryUrl

log = logging.getLogger(__name__)

T = TypeVar("T")

# Each fetch and each commit adds a pack. Starting afresh is cheaper than collecting garbage.
MOST_PACKS = 200
LAYOUT = "git-v1"
SLOTS = 4
ATTEMPTS = 3
BACKOFF = Backoff(0.4)


class Clone:
    """One run's clone of a repository, created on first use."""

    def __init__(
        self, url: RepositoryUrl, credentials: Credentials, cache_dir: Path | None, timeout: float
    ) -> None:
        self.url = url
        self._credentials = credentials
        self._cache_dir = cache_dir
        self._timeout = timeout
        self._turn = threading.RLock()
        self._is_repairing = False
        self._reader: ObjectReader | None = None
        self._release = ExitStack()
        weakref.finalize(self, self._release.close)

    @cached_property
    def directory(self) -> Path:
        directory = _claim_folder(self.url.identity, self._cache_dir, self._release) / "clone.git"
        if not self._is_repository(directory):
            self._create(directory)
        return directory

    def close(self) -> None:
        with self._turn:
            self._stop_reading()
            self._release.close()
            vars(self).pop("directory", None)

    def with_repair(self, operation: Callable[[], T]) -> T:
        """Run `operation`; if Git fails obscurely, run it once more on an empty clone."""
        with self._turn:
            if self._is_repairing:
                return operation()
            self._is_repairing = True
            try:
                if self._needs_rebuilding():
                    self._create(self.directory)
                try:
                    return operation()
                except CommandError as error:
                    log.debug("rebuilding the clone of %s: %s", self.url.address, error)
                    self._create(self.directory)
                    return operation()
            finally:
                self._is_repairing = False

    def attempt(self, *arguments: str, stdin: bytes | None = None) -> Result:
        """Run a local Git command, and return its result even if it failed."""
        return run_git(self.directory, arguments, timeout=self._timeout, stdin=stdin)

    def run(self, *arguments: str, stdin: bytes | None = None) -> Result:
        """Run a local Git command, and raise if it fails."""
        result = self.attempt(*arguments, stdin=stdin)
        if result.status:
            raise result.error(f"run git {arguments[0]} in the clone of {self.url.address}")
        return result

    def contact(self, command: Sequence[str], refs: Sequence[str], timeout: float = 0) -> Result:
        """Run a command that talks to the remote, once."""
        arguments = [*command, "--", self.url.address, *refs]
        with self._credentials.access(self.url) as access:
            try:
                return run_git(
                    self.directory, arguments, timeout=timeout or self._timeout, access=access
                )
            except GitTimeoutError as error:
                raise GitTimeoutError(f"cannot reach {self.url.address}: {error}") from None

    def read_remote(self, command: Sequence[str], refs: Sequence[str]) -> Result:
        """Run a command that only reads the remote, and retry while the host is unreachable."""

        def attempt() -> Result:
            if (result := self.contact(command, refs)).status:
                raise result.error(f"read {self.url.address}", remote=True)
            return result

        # A time-out is not repeated: it has already taken all the time that a pass can spare.
        return retrying(GitUnreachableError, ATTEMPTS, BACKOFF, unless=GitTimeoutError)(attempt)

    def fetch(self, *sources: str, depth: int = 1) -> list[str]:
        """Fetch refs or commits, whatever their ancestry, and return their commit ids."""
        # Hashed, since a branch `a` may be followed by a branch `a/b`.
        names = {s: f"refs/fetched/{hashlib.sha256(s.encode()).hexdigest()[:24]}" for s in sources}
        self.read_remote(
            ["fetch", "--quiet", "--no-tags", "--no-recurse-submodules", f"--depth={depth}"],
            [f"+{source}:{name}" for source, name in names.items()],
        )
        return [self.resolve(f"{names[source]}^{{commit}}") for source in sources]

    def resolve(self, name: str) -> str:
        return self._object(name)[0]

    def content(self, object_id: str) -> bytes:
        return self._object(object_id)[1]

    def has(self, object_id: str) -> bool:
        return self._read(object_id) is not None

    def require(self, *commits: str) -> None:
        """Fetch those of the commits that the clone lacks."""
        if missing := [commit for commit in commits if not self.has(commit)]:
            self.fetch(*missing)

    def shallow_commits(self) -> set[str]:
        """Return the commits whose parents have not been fetched."""
        file = self.directory / "shallow"
        return set(file.read_text(errors="replace").split()) if file.exists() else set()

    def _object(self, name: str) -> tuple[str, bytes]:
        if (found := self._read(name)) is None:
            raise CommandError(f"the clone of {self.url.address} has lost {name}")
        return found

    def _read(self, name: str) -> tuple[str, bytes] | None:
        self._reader = self._reader or ObjectReader(self.directory)
        if (found := self._reader.read(name)) is None:
            self._stop_reading()  # it may have died, and a fetch usually follows
        return found

    def _stop_reading(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None

    def _needs_rebuilding(self) -> bool:
        # The folder may also have been removed under a long-running process.
        packs = self.directory / "objects" / "pack"
        return not packs.is_dir() or sum(1 for _ in packs.glob("*.pack")) > MOST_PACKS

    def _is_repository(self, directory: Path) -> bool:
        return not run_git(directory, ["rev-parse", "--git-dir"], timeout=self._timeout).status

    def _create(self, directory: Path) -> None:
        self._stop_reading()
        shutil.rmtree(directory, ignore_errors=True)
        try:
            (directory / "info").mkdir(parents=True, exist_ok=True)
            # This outranks any .gitattributes, so a commit cannot choose a merge driver.
            (directory / "info" / "attributes").write_text("* !merge !filter !diff\n")
        except OSError as error:
            raise GitError(f"cannot create a clone in {directory}: {error.strerror}") from error
        result = run_git(directory, ["init", "--bare", "--template="], timeout=self._timeout)
        if result.status:
            raise result.error(f"create a clone in {directory}")


def _claim_folder(identity: str, cache_dir: Path | None, release: ExitStack) -> Path:
    """Return an existing, writable folder that is ours until `release` closes."""
    name = hashlib.sha256(identity.encode(errors="surrogateescape")).hexdigest()[:16]
    try:
        root = (cache_dir or _default_cache_dir()).absolute() / LAYOUT
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for slot in range(SLOTS):
            if _try_to_lock(folder := root / f"{name}-{slot}", release):
                return folder
    except (OSError, RuntimeError) as error:  # RuntimeError: this user has no home
        log.debug("cloning into a temporary folder, since the cache is unusable: %s", error)
    try:
        return Path(release.enter_context(tempfile.TemporaryDirectory(prefix="fleetpack-git-")))
    except OSError as error:
        raise GitError("no writable folder to clone into: set FLEETPACK_CACHE_DIR") from error


def _default_cache_dir() -> Path:
    if chosen := os.environ.get("FLEETPACK_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fleetpack"


def _try_to_lock(folder: Path, release: ExitStack) -> bool:
    folder.mkdir(exist_ok=True)
    with ExitStack() as attempt:
        lock = attempt.enter_context((folder / "lock").open("w"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        release.enter_context(attempt.pop_all())
    return True
