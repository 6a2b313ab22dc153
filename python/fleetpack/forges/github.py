"""GitHub, in the cloud and as Enterprise Server, and Gitea and Forgejo, which adopted its API."""

from collections.abc import Iterable
from typing import ClassVar, Literal
from urllib.parse import quote

from msgspec import Struct

from fleetpack.forges.forge import (
    Comment,
    Forge,
    ForgeAccessError,
    ForgeNotFoundError,
    PullRequest,
    Status,
    state_named,
)


class User(Struct):
    login: str


class Repo(Struct):
    id: int
    permissions: dict[str, bool] | None = None


class Side(Struct):
    ref: str
    sha: str
    repo: Repo | None = None  # a deleted fork has none


class Pull(Struct):
    number: int
    state: Literal["open", "closed"]
    base: Side
    head: Side
    merged_at: str | None = None

    def value(self) -> PullRequest:
        head_ref = f"refs/pull/{self.number}/head"
        head, base = self.head.repo, self.base.repo
        # On Gitea any reader can push a pull request without a fork; it then has no branch.
        is_own_branch = head and base and head.id == base.id and self.head.ref != head_ref
        return PullRequest(
            number=self.number,
            state="merged" if self.merged_at else self.state,
            base_branch=self.base.ref,
            head_sha=self.head.sha,
            head_ref=head_ref,
            from_fork=not is_own_branch,
        )


class _Comment(Struct):
    id: int
    html_url: str
    body: str | None = None
    user: User | None = None

    def value(self) -> Comment:
        return Comment(
            self.id, self.user.login if self.user else "", self.body or "", self.html_url
        )


class CommitStatus(Struct):
    id: int
    context: str
    state: str = ""
    status: str = ""  # Gitea's name for `state`
    description: str | None = None
    target_url: str | None = None

    def value(self) -> Status:
        state = state_named(self.state or self.status)
        return Status(self.context, state, self.description or "", self.target_url or "")


class GitHubStyleForge(Forge):
    _full_pages: ClassVar[dict[str, int]]

    @property
    def _repo(self) -> str:
        return f"repos/{quote(self.project)}"

    def pull_request(self, number: int) -> PullRequest:
        return self._http.get(f"{self._repo}/pulls/{number}", Pull).value()

    def open_pull_requests(self) -> list[PullRequest]:
        path = f"{self._repo}/pulls"
        pulls = self._http.pages(path, list[Pull], state="open", **self._full_pages)
        # A pull request that is opened meanwhile makes another appear on two pages.
        by_number = {pull.number: pull.value() for pull in pulls}
        return [by_number[number] for number in sorted(by_number)]

    def _ask_user(self) -> str:
        return self._http.get("user", User).login

    def _can_write(self) -> bool | None:
        permissions = self._http.get(self._repo, Repo).permissions or {}
        # An app's token has no role: the host reports every permission as false, even reading.
        return permissions.get("push") if permissions.get("pull") else None

    def _comments(self, number: int) -> Iterable[Comment]:
        path = f"{self._repo}/issues/{number}/comments"
        return map(_Comment.value, self._http.pages(path, list[_Comment], **self._full_pages))

    def _create_comment(self, number: int, text: str) -> Comment:
        path = f"{self._repo}/issues/{number}/comments"
        return self._http.send("POST", path, {"body": text}, _Comment).value()

    def _edit_comment(self, number: int, comment_id: int, text: str) -> Comment:
        path = f"{self._repo}/issues/comments/{comment_id}"
        return self._http.send("PATCH", path, {"body": text}, _Comment).value()

    def _statuses(self, commit: str, context: str) -> Iterable[CommitStatus]:
        path = f"{self._repo}/commits/{quote(commit)}/statuses"
        statuses = self._http.pages(path, list[CommitStatus], **self._full_pages)
        return (status for status in statuses if status.context == context)

    def _post_status(self, pull: PullRequest, status: Status) -> None:
        body = {"state": status.state, "context": status.context, "description": status.description}
        link = {"target_url": status.url} if status.url else {}
        path = f"{self._repo}/statuses/{quote(pull.head_sha)}"
        self._http.send("POST", path, body | link, CommitStatus)


class _Viewer(Struct):
    viewer: User


class _GraphAnswer(Struct):
    data: _Viewer | None = None


class GitHub(GitHubStyleForge):
    _file_route = "blob"
    _full_pages: ClassVar[dict[str, int]] = {"per_page": 100}

    def merged_by(self, commit: str) -> list[PullRequest]:
        path = f"{self._repo}/commits/{quote(commit)}/pulls"
        pulls = self._http.pages(path, list[Pull], **self._full_pages)
        return [pull.value() for pull in pulls if pull.merged_at]

    def _ask_user(self) -> str:
        try:
            return super()._ask_user()
        except ForgeAccessError as refusal:
            # The tokens of Actions and of apps have no user, but GraphQL names their bot.
            path = "../graphql" if self.api_url.endswith("/v3") else "graphql"
            query = {"query": "{ viewer { login } }"}
            answer = self._http.until_confirmed(
                lambda: self._http.send("POST", path, query, _GraphAnswer)
            )
            if answer.data is None:
                raise refusal from None
            return f"{answer.data.viewer.login.removesuffix('[bot]')}[bot]"

    def _latest_status(self, pull: PullRequest, context: str) -> Status | None:
        # Newest first, so the later pages are seldom read.
        return next((status.value() for status in self._statuses(pull.head_sha, context)), None)


class Gitea(GitHubStyleForge):
    _file_route = "src/branch"
    _full_pages: ClassVar[dict[str, int]] = {"limit": 50}

    def merged_by(self, commit: str) -> list[PullRequest]:
        try:
            return [self._http.get(f"{self._repo}/commits/{quote(commit)}/pull", Pull).value()]
        except ForgeNotFoundError:
            return []

    def _latest_status(self, pull: PullRequest, context: str) -> Status | None:
        # They are sorted by the second of their creation, which two of them can share.
        latest = max(
            self._statuses(pull.head_sha, context), key=lambda status: status.id, default=None
        )
        return latest.value() if latest else None
