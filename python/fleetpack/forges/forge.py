"""The interface to a Git host: its values, its errors, and the rules that all hosts share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal, Self
from urllib.parse import quote

from fleetpack.support.errors import FleetpackError
from fleetpack.support.redaction import redact

if TYPE_CHECKING:
    from fleetpack.forges.transport import Transport


LONGEST_DESCRIPTION = 140  # GitHub's limit
LONGEST_STATUS_URL = 255  # GitLab's
CUT_NOTICE = "\n\n(Cut to fit. `fleetpack review --dry-run -o json` prints everything.)"
MAX_COMMENT_BYTES = 60_000
"""Fits every host; GitHub's 65,536 characters is the lowest of their limits."""

Written = Literal["created", "updated", "unchanged"]
State = Literal["pending", "success", "failure", "error"]

_STATES: dict[str, State] = {
    "pending": "pending",
    "running": "pending",
    "success": "success",
    "failure": "failure",
    "failed": "failure",
}


class ForgeError(FleetpackError):
    """The host refused a request, or answered with something else than its API's JSON."""


class ForgeAccessError(ForgeError):
    """The token is missing, wrong or read-only, or the thread or repository is locked."""


class ForgeNotFoundError(ForgeError):
    """It does not exist, or the token may not see it."""


class ForgeUnavailableError(ForgeError):
    """The host is down or is limiting us. Trying later may help."""


class UnconfirmedError(ForgeUnavailableError):
    """A request to create something got no clear answer, so it may have succeeded."""


@dataclass(frozen=True, kw_only=True)
class PullRequest:
    number: int
    state: Literal["open", "closed", "merged"]
    base_branch: str
    head_sha: str
    head_ref: str
    """Where the base repository keeps the head, also for a fork."""
    from_fork: bool
    """True unless the head is known to be a branch of the base repository."""


@dataclass(frozen=True)
class Comment:
    id: int
    author: str
    body: str
    url: str


@dataclass(frozen=True)
class Status:
    context: str
    state: State
    description: str = ""
    url: str = ""


@dataclass(frozen=True)
class TokenCheck:
    user: str
    can_write: bool | None
    """Whether the user's role may set statuses, if the host says. A token's scopes may be less."""


def state_named(name: str) -> State:
    """Return the nearest of our states to a state that a host has named."""
    return _STATES.get(name, "error")


class Forge(ABC):
    """One repository on a host. Whatever is written is redacted first, and only on change."""

    _file_route: ClassVar[str]

    def __init__(self, http: "Transport", project: str, web_url: str, user: str | None) -> None:
        self._http = http
        self._given_user = user
        self.api_url = http.api_url
        self.project = project
        self.web_url = web_url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    @abstractmethod
    def pull_request(self, number: int) -> PullRequest: ...

    @abstractmethod
    def open_pull_requests(self) -> list[PullRequest]:
        """Return the open pull requests, oldest first, whatever their base branch."""

    @abstractmethod
    def merged_by(self, commit: str) -> list[PullRequest]:
        """Return the pull requests whose merging put `commit` on their base branch."""

    def find_comment(self, number: int, marker: str) -> Comment | None:
        """Return our oldest comment whose first line is `marker`.

        The author is checked too, since anyone can copy a marker.
        """
        ours = (
            comment
            for comment in self._comments(number)
            if _first_line(comment.body) == marker and comment.author.lower() == self.user.lower()
        )
        return min(ours, key=lambda comment: comment.id, default=None)

    def upsert_comment(self, number: int, marker: str, body: str) -> tuple[Comment, Written]:
        """Make our comment say `body`, under `marker`: one line, such as an HTML comment."""
        text = _comment_text(marker, body)
        _ = self.user  # without it, we could post a comment that we would never find again

        def write() -> tuple[Comment, Written]:
            existing = self.find_comment(number, marker)
            if existing and _normalised(existing.body) == text:
                return existing, "unchanged"
            if existing and (edited := self._edit_if_present(number, existing, text)):
                return edited, "updated"
            return self._create_comment(number, text), "created"

        return self._http.until_confirmed(write)

    def find_status(self, pull: PullRequest, context: str) -> Status | None:
        """Return the current status of that name on the pull request's head commit."""
        return self._latest_status(pull, _plain(context))

    def set_status(self, pull: PullRequest, status: Status) -> Written:
        """Set a status on the head commit that `pull` had when it was read."""
        wanted = self._as_stored(status)

        def write() -> Written:
            existing = self.find_status(pull, wanted.context)
            if existing and self._makes_no_difference(existing, wanted):
                return "unchanged"
            self._post_status(pull, wanted)
            return "updated" if existing else "created"

        return self._http.until_confirmed(write)

    def file_url(self, branch: str, path: str) -> str:
        return f"{self.web_url}/{self._file_route}/{quote(branch)}/{quote(path)}"

    def check_token(self) -> TokenCheck:
        """Raise unless the token can read pull requests and name its user. Writes nothing."""
        can_write = self._can_write()
        self.open_pull_requests()
        return TokenCheck(self.user, can_write)

    @cached_property
    def user(self) -> str:
        """Return the name that our comments appear under."""
        try:
            return self._given_user or self._ask_user()
        except (ForgeAccessError, ForgeNotFoundError) as error:
            raise ForgeAccessError(
                f"cannot tell which comments are ours: {error}. If the token is right but may not "
                "read its own user, set FLEETPACK_FORGE_USER to that user's name"
            ) from error

    def _edit_if_present(self, number: int, comment: Comment, text: str) -> Comment | None:
        try:
            return self._edit_comment(number, comment.id, text)
        except ForgeNotFoundError:
            return None  # someone has just deleted it

    def _as_stored(self, status: Status) -> Status:
        description = _plain(redact(status.description))
        if len(description) > LONGEST_DESCRIPTION:
            description = description[: LONGEST_DESCRIPTION - 1] + "…"
        url = redact(status.url) if len(status.url) <= LONGEST_STATUS_URL else ""
        return replace(status, context=_plain(status.context), description=description, url=url)

    def _makes_no_difference(self, existing: Status, wanted: Status) -> bool:
        return existing == wanted

    @abstractmethod
    def _ask_user(self) -> str: ...

    @abstractmethod
    def _can_write(self) -> bool | None: ...

    @abstractmethod
    def _comments(self, number: int) -> Iterable[Comment]: ...

    @abstractmethod
    def _create_comment(self, number: int, text: str) -> Comment: ...

    @abstractmethod
    def _edit_comment(self, number: int, comment_id: int, text: str) -> Comment: ...

    @abstractmethod
    def _latest_status(self, pull: PullRequest, context: str) -> Status | None: ...

    @abstractmethod
    def _post_status(self, pull: PullRequest, status: Status) -> None: ...


def _comment_text(marker: str, body: str) -> str:
    text = _normalised(redact(body))
    if _first_line(text) != marker:
        text = f"{marker}\n\n{text}".rstrip()
    if len(encoded := text.encode()) <= MAX_COMMENT_BYTES:
        return text
    # Callers know what matters most and should cut first; this only beats posting nothing.
    kept = encoded[: MAX_COMMENT_BYTES - len(CUT_NOTICE)].decode(errors="ignore")
    return kept.rpartition("\n")[0] + CUT_NOTICE


def _normalised(body: str) -> str:
    """Remove what hosts drop or refuse, so that a stored comment equals the one that was sent."""
    return body.replace("\r", "").replace("\0", "").encode(errors="replace").decode().strip()


def _first_line(body: str) -> str:
    return body.lstrip().partition("\n")[0].strip()


def _plain(text: str) -> str:
    """Return one line, without the characters beyond U+FFFF that GitHub refuses in a status."""
    return " ".join("".join(c for c in _normalised(text) if c <= "\uffff").split())
