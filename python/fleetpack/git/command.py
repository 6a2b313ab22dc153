"""Runs Git with a time limit and never a prompt, and sorts its failures by cause."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from fleetpack.git.credentials import Access
from fleetpack.support.errors import FleetpackError

if TYPE_CHECKING:
    from git.cmd import Git


class GitError(FleetpackError):
    """A Git operation failed."""


class CommandError(GitError):
    """Git failed for a reason that we don't recognise, which may be a damaged clone."""


class GitAccessError(GitError):
    """The credentials are missing or refused, or the repository or its host is not as expected."""


class GitUnreachableError(GitError):
    """The host is down or too slow. Trying later may help."""


class GitTimeoutError(GitUnreachableError):
    """A command used up its time limit, so it is not tried again at once."""


class BranchNotFoundError(GitError):
    """The repository answered, but has no such branch, ref or commit."""


class PushRejectedError(GitError):
    """The host refused the commit, or other writers kept getting in first."""


# A few nested trees can describe billions of files.
LARGEST_LISTING = 256 * 2**20

CONFIG = (
    ("core.hooksPath", os.devnull),
    ("core.fsmonitor", "false"),
    ("credential.interactive", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("fetch.unpackLimit", "1"),
    ("fastimport.unpackLimit", "0"),
    ("push.followTags", "false"),
    ("push.gpgSign", "false"),
)
ENVIRONMENT = {
    "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
}
# Set inside a hook, these would point Git at the user's repository; traces can hold credentials.
UNWANTED = re.compile(
    r"GIT_(WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|(ALTERNATE_)?OBJECT_DIRECTOR.*|SHALLOW_FILE"
    r"|GRAFT_FILE|QUARANTINE_PATH|PREFIX|DEFAULT_HASH|.*_PATHSPECS|TRACE.*|CURL_VERBOSE)"
)
CAUSES: tuple[tuple[str, type[GitError], str], ...] = (
    (
        r"Host key verification failed",
        GitAccessError,
        "add the host's key to the file that FLEETPACK_KNOWN_HOSTS_FILE names",
    ),
    (r"Permission denied \(", GitAccessError, "check the key that FLEETPACK_SSH_KEY_FILE names"),
    (
        r"certificate (verif|problem|subject)|SSL certificate",
        GitAccessError,
        "for a private certificate authority, set GIT_SSL_CAINFO",
    ),
    (
        r"Authentication failed|could not read (Username|Password)|unable to get password"
        r"|returned error: 40[13]",
        GitAccessError,
        "check FLEETPACK_GIT_TOKEN and what it is allowed to do",
    ),
    (r"couldn't find remote ref|not our ref|unadvertised object", BranchNotFoundError, ""),
    (
        r"Could not resolve|(Failed|Couldn't|unable) to connect|Connection (refused|reset|closed)"
        r"|timed out|unreachable|No route|returned error: (429|5\d\d)|RPC failed|Empty reply",
        GitUnreachableError,
        "",
    ),
    (
        r"repository .*not found|does not appear to be a git repository|dubious ownership"
        r"|and the repository exists|unable to access 'http",
        GitAccessError,
        "",
    ),
)


@dataclass(frozen=True)
class Result:
    status: int
    output: bytes
    complaint: str

    @property
    def text(self) -> str:
        return self.output.decode(errors="surrogateescape").removesuffix("\n")

    def error(self, doing: str, *, remote: bool = False) -> GitError:
        """Return the error that fits Git's complaint. `doing` completes "cannot ..."."""
        message = f"cannot {doing}: {self.complaint or f'git exited with status {self.status}'}"
        for pattern, kind, remedy in CAUSES if remote else ():
            if re.search(pattern, self.complaint, re.IGNORECASE):
                return kind(f"{message} ({remedy})" if remedy else message)
        return CommandError(message)


def run_git(
    directory: Path,
    arguments: Sequence[str],
    *,
    timeout: float,
    stdin: bytes | None = None,
    access: Access | None = None,
) -> Result:
    """Run Git in `directory`. If it outlasts `timeout`, kill it with all of its helpers."""
    handle = _git(directory, access or Access()).execute(
        [*_program(), *arguments],
        as_process=True,
        istream=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
        # Without a terminal ssh cannot prompt, and one signal ends Git and all of its helpers.
        start_new_session=True,
    )
    process = cast("subprocess.Popen[bytes]", handle.proc)
    try:
        output, complaint = _finish(process, stdin, timeout)
    except subprocess.TimeoutExpired:
        raise GitTimeoutError(f"git {arguments[0]} timed out after {timeout:g} s") from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    return Result(process.returncode, output, _tidy(complaint))


class ObjectReader:
    """Reads any number of objects through the one `git cat-file` that GitPython keeps running."""

    def __init__(self, directory: Path) -> None:
        self._git = _git(directory, Access())
        # Started here, since GitPython's own would get the unwanted variables.
        self._git.cat_file_all = self._git.execute(
            [*_program(), "cat-file", "--batch"],
            as_process=True,
            istream=subprocess.PIPE,
            start_new_session=True,
        )

    def read(self, name: str) -> tuple[str, bytes] | None:
        """Return the object's id and content, or None if the object is missing or damaged."""
        try:
            object_id, _, size, content = self._git.get_object_data(name)
        except (ValueError, OSError):
            return None
        # GitPython says text, and gives bytes.
        return (os.fsdecode(object_id), content) if len(content) == size else None

    def close(self) -> None:
        with suppress(OSError):  # the pipe to a process that has died
            self._git.clear_cache()


def _git(directory: Path, access: Access) -> "Git":
    try:
        from git.cmd import Git
    except ImportError as error:
        raise GitError("git is not installed, or not on the PATH") from error
    git = Git()
    git.update_environment(**_environment(directory, access))
    return git


def _program() -> list[str]:
    from git.cmd import Git

    # GitPython can add to the environment but not take from it.
    unset = [word for name in os.environ if UNWANTED.fullmatch(name) for word in ("-u", name)]
    return [*(["env", *unset] if unset else []), Git.GIT_PYTHON_GIT_EXECUTABLE or "git"]


def _finish(
    process: subprocess.Popen[bytes], stdin: bytes | None, timeout: float
) -> tuple[bytes, bytes]:
    if stdin is not None:
        return process.communicate(stdin, timeout)
    deadline = time.monotonic() + timeout
    while True:
        try:
            return process.communicate(timeout=min(timeout, 1))
        except subprocess.TimeoutExpired as waiting:
            if len(waiting.output or b"") > LARGEST_LISTING:
                raise GitError("the repository lists too many files to read") from None
            if time.monotonic() >= deadline:
                raise


def _environment(directory: Path, access: Access) -> dict[str, str]:
    env = ENVIRONMENT | access.env | {"GIT_DIR": str(directory)}
    count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    for key, value in (*CONFIG, *access.config):
        env |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value}
        count += 1
    return env | {"GIT_CONFIG_COUNT": str(count)}


def _tidy(complaint: bytes) -> str:
    lines = (line.strip() for line in complaint.decode(errors="replace").splitlines())
    kept = [line for line in lines if line and line != "remote:" and not line.startswith("hint:")]
    text = " ".join(line.removeprefix("fatal: ").removeprefix("error: ") for line in kept[-12:])
    return "".join(filter(str.isprintable, text))
