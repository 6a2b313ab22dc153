"""GitLab, where a pull request is a merge request and a comment is a note."""

from collections.abc import Iterable
from dataclasses import replace
from urllib.parse import quote

from msgspec import Struct

from fleetpack.forges.forge import (
    Comment,
    Forge,
    ForgeAccessError,
    PullRequest,
    Status,
    state_named,
)
from fleetpack.support.fields import Json

PAGE = 100
DEVELOPER = 30


class _User(Struct):
    username: str


class _OwnToken(Struct):
    user_id: int


class _Role(Struct):
    access_level: int


class _Project(Struct):
    permissions: dict[str, _Role | None] | None = None
    merge_pipelines_enabled: bool | None = None


class _Pipeline(Struct):
    id: int
    project_id: int
    sha: str
    ref: str


class _Commit(Struct):
    parent_ids: list[str]


class _MergeRequest(Struct):
    iid: int
    state: str
    target_branch: str
    target_project_id: int
    sha: str | None = None
    source_project_id: int | None = None
    head_pipeline: _Pipeline | None = None

    def value(self) -> PullRequest:
        # "locked" is an open merge request that is being merged.
        is_open = self.state in ("opened", "locked")
        return PullRequest(
            number=self.iid,
            state="open" if is_open else "merged" if self.state == "merged" else "closed",
            base_branch=self.target_branch,
            head_sha=self.sha or "",
            head_ref=f"refs/merge-requests/{self.iid}/head",
            from_fork=self.source_project_id != self.target_project_id,
        )


class _Note(Struct):
    id: int
    body: str
    author: _User
    system: bool = False


class _CommitStatus(Struct):
    id: int
    name: str
    status: str
    description: str | None = None
    target_url: str | None = None


class GitLab(Forge):
    _file_route = "-/blob"

    @property
    def _root(self) -> str:
        return f"projects/{quote(self.project, safe='')}"

    def pull_request(self, number: int) -> PullRequest:
        return self._http.get(f"{self._root}/merge_requests/{number}", _MergeRequest).value()

    def open_pull_requests(self) -> list[PullRequest]:
        path = f"{self._root}/merge_requests"
        requests = self._http.pages(path, list[_MergeRequest], state="opened", per_page=PAGE)
        # A merge request that has no commits yet has no head to review.
        by_number = {request.iid: request.value() for request in requests if request.sha}
        return [by_number[number] for number in sorted(by_number)]

    def merged_by(self, commit: str) -> list[PullRequest]:
        path = f"{self._root}/repository/commits/{quote(commit)}/merge_requests"
        requests = self._http.pages(path, list[_MergeRequest], per_page=PAGE)
        return [request.value() for request in requests if request.state == "merged"]

    def _ask_user(self) -> str:
        try:
            return self._http.get("user", _User).username
        except ForgeAccessError:
            # Whatever its scopes, an access token may look itself up.
            user_id = self._http.get("personal_access_tokens/self", _OwnToken).user_id
            return self._http.get(f"{self._root}/members/all/{user_id}", _User).username

    def _can_write(self) -> bool | None:
        roles = (self._http.get(self._root, _Project).permissions or {}).values()
        levels = [role.access_level for role in roles if role]
        return max(levels) >= DEVELOPER if levels else None

    def _comments(self, number: int) -> Iterable[Comment]:
        path = f"{self._root}/merge_requests/{number}/notes"
        # Oldest first, so that a note added meanwhile does not shift the pages.
        notes = self._http.pages(path, list[_Note], per_page=PAGE, sort="asc")
        return (self._comment(number, note) for note in notes if not note.system)

    def _create_comment(self, number: int, text: str) -> Comment:
        path = f"{self._root}/merge_requests/{number}/notes"
        return self._comment(number, self._http.send("POST", path, {"body": text}, _Note))

    def _edit_comment(self, number: int, comment_id: int, text: str) -> Comment:
        path = f"{self._root}/merge_requests/{number}/notes/{comment_id}"
        return self._comment(number, self._http.send("PUT", path, {"body": text}, _Note))

    def _comment(self, number: int, note: _Note) -> Comment:
        url = f"{self.web_url}/-/merge_requests/{number}#note_{note.id}"
        return Comment(note.id, note.author.username, note.body, url)

    def _latest_status(self, pull: PullRequest, context: str) -> Status | None:
        pipeline = self._head_pipeline(pull)
        commit = pipeline.sha if pipeline else pull.head_sha
        path = f"{self._root}/repository/commits/{quote(commit)}/statuses"
        statuses = self._http.pages(path, list[_CommitStatus], name=context, per_page=PAGE)
        if not (latest := max(statuses, key=lambda status: status.id, default=None)):
            return None
        state = state_named(latest.status)
        return Status(latest.name, state, latest.description or "", latest.target_url or "")

    def _as_stored(self, status: Status) -> Status:
        stored = super()._as_stored(status)
        return replace(stored, state="failure") if stored.state == "error" else stored

    def _makes_no_difference(self, existing: Status, wanted: Status) -> bool:
        # GitLab refuses to go from pending to pending, even with another description.
        return existing == wanted or existing.state == wanted.state == "pending"

    def _post_status(self, pull: PullRequest, status: Status) -> None:
        """Add the status to the merge request's own pipeline, if it has one.

        To GitLab, a status is a job of a pipeline. If GitLab had to start a pipeline for it on the
        source branch, that would become the head pipeline, and our success would hide the failure
        of the real one.
        """
        state = "failed" if status.state == "failure" else status.state
        body: Json = {"state": state, "name": status.context, "description": status.description}
        body |= {"target_url": status.url} if status.url else {}

        def post(commit: str, **place: str | int) -> None:
            path = f"{self._root}/statuses/{quote(commit)}"
            self._http.send("POST", path, body | place, _CommitStatus)

        if pipeline := self._head_pipeline(pull):
            post(pipeline.sha, pipeline_id=pipeline.id, ref=pipeline.ref)
        elif pull.from_fork or self._http.get(self._root, _Project).merge_pipelines_enabled:
            # A fork's commit is on no branch here, and a merged result's pipeline is yet to come.
            post(pull.head_sha, ref=pull.head_ref)
        else:
            post(pull.head_sha)

    def _head_pipeline(self, pull: PullRequest) -> _Pipeline | None:
        """Return the merge request's pipeline, if it runs here on the head that was reviewed."""
        request = self._http.get(f"{self._root}/merge_requests/{pull.number}", _MergeRequest)
        pipeline = request.head_pipeline
        if pipeline is None or pipeline.project_id != request.target_project_id:
            return None
        if pipeline.sha == pull.head_sha:
            return pipeline
        if pipeline.ref != f"refs/merge-requests/{pull.number}/merge":
            return None
        merged = self._http.get(f"{self._root}/repository/commits/{quote(pipeline.sha)}", _Commit)
        return pipeline if pull.head_sha in merged.parent_ids else None
