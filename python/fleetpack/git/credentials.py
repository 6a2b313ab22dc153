"""Gives Git the credentials for a remote. Secrets reach Git through its environment only."""

import os
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from fleetpack.support.ci import ci_job_for
from fleetpack.support.errors import UsageError
from fleetpack.support.files import decode
from fleetpack.support.network import is_loopback, require_encryption
from fleetpack.support.repository_url import RepositoryUrl
from fleetpack.support.tokens import Token

# GitHub's app tokens need this name; GitLab and Gitea take any name with an access token.
DEFAULT_USERNAME = "x-access-token"
# `printf` is built into the shell, so the token never becomes an argument of a process.
HELPER = (
    '!f() { test "$1" != get || printf "username=%s\\npassword=%s\\n" '
    '"$FLEETPACK_HELPER_USERNAME" "$FLEETPACK_HELPER_PASSWORD"; }; f'
)


@dataclass(frozen=True)
class Access:
    """What to add to Git's configuration and environment for one command."""

    config: list[tuple[str, str]] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Credentials:
    """What fleetpack was given for Git. Without any, the user's own helpers and SSH apply."""

    token: Token | None = None
    username: str | None = None
    ssh_key: Path | None = None
    known_hosts: Path | None = None

    @classmethod
    def from_environment(cls, url: RepositoryUrl) -> Self:
        token = Token.from_environment("FLEETPACK_GIT_TOKEN", "FLEETPACK_TOKEN")
        username = os.environ.get("FLEETPACK_GIT_USERNAME")
        if token is None and (job := ci_job_for(url)):
            token, username = job.token, "gitlab-ci-token" if job.is_job_token else username
        return cls(
            token=token,
            username=username,
            ssh_key=_path_in("FLEETPACK_SSH_KEY_FILE"),
            known_hosts=_path_in("FLEETPACK_KNOWN_HOSTS_FILE"),
        )

    @contextmanager
    def access(self, url: RepositoryUrl) -> Iterator[Access]:
        """Yield what one Git command needs in order to authenticate at `url`."""
        if url.scheme in ("https", "http"):
            yield self._over_http(url)
        elif url.scheme == "ssh" and (self.ssh_key or self.known_hosts):
            with _usable_key(self.ssh_key) as key:
                yield Access(env={"GIT_SSH_COMMAND": self._ssh_command(key)})
        else:
            yield Access()

    def _over_http(self, url: RepositoryUrl) -> Access:
        username = url.username or self.username
        token = Token(url.password) if url.password else self.token
        if token is None:
            return Access([("credential.username", username)] if username else [])
        require_encryption(url.origin, "the Git token")
        # Over plain HTTP a proxy would read the token, and the proxy is not on loopback.
        is_local = url.scheme == "http" and is_loopback(url.origin)
        no_proxy = {"no_proxy": "*", "NO_PROXY": "*"} if is_local else {}
        return Access(
            # The empty value drops the user's helpers, which would store the token on disk.
            # Ours is for this host alone, so a redirect cannot take the token elsewhere.
            [("credential.helper", ""), (f"credential.{url.origin}.helper", HELPER)],
            {
                "FLEETPACK_HELPER_USERNAME": username or DEFAULT_USERNAME,
                "FLEETPACK_HELPER_PASSWORD": token.read(),
                **no_proxy,
            },
        )

    def _ssh_command(self, key: Path | None) -> str:
        options = ["BatchMode=yes"]
        if key:
            options += [f"IdentityFile={_for_ssh(key)}", "IdentitiesOnly=yes"]
        if self.known_hosts:
            _read(self.known_hosts, "known hosts file")
            hosts = _for_ssh(self.known_hosts)
            options += [f"UserKnownHostsFile={hosts}", "StrictHostKeyChecking=yes"]
        program = os.environ.get("GIT_SSH_COMMAND") or "ssh"
        return " ".join([program, *(f"-o {shlex.quote(option)}" for option in options)])


@contextmanager
def _usable_key(path: Path | None) -> Iterator[Path | None]:
    """Yield the key's path, or that of a tidy copy if ssh would refuse the file.

    A key in a Secret is often readable by others, or lacks its last newline.
    """
    if path is None:
        yield None
        return
    key = _read(path, "SSH key")
    tidy = f"{decode(key).strip()}\n".encode()
    if key == tidy and not path.stat().st_mode & 0o077:
        yield path
        return
    with tempfile.NamedTemporaryFile(prefix="fleetpack-key-") as copy:
        copy.write(tidy)
        copy.flush()
        yield Path(copy.name)


def _read(path: Path, what: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        # A key pasted where its path belongs must not be echoed.
        name = "(its text was given instead of a path)" if "PRIVATE KEY" in str(path) else path
        raise UsageError(f"cannot read the {what} {name}: {error.strerror}") from None


def _for_ssh(path: Path) -> str:
    return '"' + str(path.absolute()).replace("%", "%%") + '"'


def _path_in(variable: str) -> Path | None:
    return Path(value).expanduser() if (value := os.environ.get(variable)) else None
