"""The address of a Git repository, with any credentials taken out of it."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from fleetpack.support.errors import UsageError
from fleetpack.support.redaction import register_secret

_SCP_LIKE = re.compile(r"(?:[^/@:]+@)?(?P<host>\[[^\]/]+\]|[^/:@]+):(?P<path>[^:].*)")
_SCHEMES = ("https", "http", "ssh", "git")
# Hosts accept a token in place of the user name, and no token is shorter than this.
_SHORTEST_TOKEN = 20
# Hosts that serve SSH on port 443 under a second name.
_ALIASES = {"ssh.github.com": "github.com", "altssh.gitlab.com": "gitlab.com"}


@dataclass(frozen=True)
class RepositoryUrl:
    address: str
    """What to give to Git, and to show."""
    scheme: str
    host: str
    path: str
    """On the host, without `.git` or slashes around it; for a local repository, absolute."""
    username: str = field(default="", repr=False)
    password: str = field(default="", repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        text = text.strip()
        if not text or text.startswith("-") or not text.isprintable():
            raise _malformed()
        if text.startswith("file://"):
            return cls._local(unquote(urlsplit(text).path))
        if "://" in text:
            return cls._remote(text)
        if "/" in text.partition(":")[0] or ":" not in text:
            return cls._local(text)
        match = _SCP_LIKE.fullmatch(text)
        if not match or "@" in match["path"] or match["host"].startswith("-"):
            raise _malformed()
        return cls(text, "ssh", match["host"].strip("[]").lower(), _bare(match["path"]))

    @property
    def identity(self) -> str:
        """Return a name such as `host/team/fleet`, which is the same over HTTPS and SSH."""
        if self.scheme == "file":
            return self.path
        return f"{_ALIASES.get(self.host, self.host)}/{self.path.lower()}"

    @property
    def origin(self) -> str:
        """Return where the host serves HTTP or, for an SSH address, where it most likely does."""
        if self.scheme in ("https", "http"):
            return f"{self.scheme}://{urlsplit(self.address).netloc}"
        host = _ALIASES.get(self.host, self.host)
        return f"https://[{host}]" if ":" in host else f"https://{host}"

    @classmethod
    def _local(cls, text: str) -> Self:
        path = str(Path(text).expanduser().resolve())
        return cls(path, "file", "", path.removesuffix(".git").rstrip("/"))

    @classmethod
    def _remote(cls, text: str) -> Self:
        try:
            url = urlsplit(text)
            host, _ = url.hostname, url.port
        except ValueError:
            raise _malformed() from None
        # An "@" further on means that a password has an unescaped "/", "?" or "#" in it.
        if url.scheme not in _SCHEMES or not host or "@" in url.path or url.query or url.fragment:
            raise _malformed()
        username, password = unquote(url.username or ""), unquote(url.password or "")
        location = url.netloc.rpartition("@")[2]
        if url.scheme == "ssh" and username:
            location, username = f"{url.username}@{location}", ""
        elif password in ("", "x-oauth-basic") and len(username) >= _SHORTEST_TOKEN:
            username, password = "", username
        register_secret(password)
        address = f"{url.scheme}://{location}{url.path}"
        return cls(address, url.scheme, host, _bare(unquote(url.path)), username, password)


def _bare(path: str) -> str:
    return path.strip("/").removesuffix(".git").rstrip("/")


def _malformed() -> UsageError:
    # The text is not echoed: if it cannot be parsed, its password cannot be found and hidden.
    return UsageError(
        "the repository must be https://host/path, ssh://host/path, user@host:path, file:///path "
        "or a folder; special characters in a password must be percent-encoded"
    )
