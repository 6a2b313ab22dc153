"""What the GitHub and GitLab stand-ins share, so that one test can run against either.

with GitHubServer(origin.path) as host:
    number = host.add_pull(head_sha)  # and push that commit to host.head_ref(number)
    connect(host.repo_url, forge=host.kind, token=Token(host.token))
    assert len(host.pulls[number].comments) == 1
"""

import itertools
import re
import threading
from dataclasses import dataclass, field
from urllib.parse import urlencode

from tests.support.git_server import GitServer, Response


class RefusalError(Exception):
    def __init__(self, status, message, **more):
        self.response = Response(status, {"message": message, **more})


@dataclass
class StoredComment:
    id: int
    author: str
    body: str


@dataclass
class StoredStatus:
    id: int
    context: str
    state: str
    description: str | None
    target_url: str | None


@dataclass
class StoredPull:
    number: int
    head_sha: str
    title: str = "Change the fleet"
    author: str = "contributor"
    base: str = "main"
    fork: bool = False
    closed: bool = False
    merge_commit: str | None = None
    comments: list[StoredComment] = field(default_factory=list)


class ForgeServer(GitServer):
    kind: str
    api_route: str
    default_page_size: int

    def __init__(self, repository=None, *, tls=None):
        super().__init__(repository, tls=tls)
        self.api_url = self.url + self.api_route
        self.pulls: dict[int, StoredPull] = {}
        self.statuses: dict[str, list[StoredStatus]] = {}
        """The statuses of each commit, oldest first, with states in the host's own words."""
        self._ids = itertools.count(1000)
        self._turn = threading.Lock()

    @property
    def writes(self):
        """Return the API requests that could change something."""
        api = [request for request in self.requests if request.path.startswith(self.api_route)]
        return [request for request in api if request.method != "GET"]

    def add_pull(self, head_sha, **fields):
        number = len(self.pulls) + 1
        self.pulls[number] = StoredPull(number, head_sha, **fields)
        return number

    def add_comment(self, number, author, body):
        self.pulls[number].comments.append(comment := StoredComment(next(self._ids), author, body))
        return comment

    def answer(self, request):
        if not request.path.startswith("/api/"):
            return super().answer(request)
        try:
            grant = self._authenticate(request)
            for method, pattern, handler in self._routes():
                if method == request.method and (match := re.fullmatch(pattern, request.path)):
                    with self._turn:
                        return handler(request, grant, *match.groups())
            raise RefusalError(404, "Not Found")
        except RefusalError as refusal:
            return refusal.response

    def _pull(self, number):
        if int(number) not in self.pulls:
            raise RefusalError(404, "Not Found")
        return self.pulls[int(number)]

    def _pulls_with(self, commit):
        return [
            pull for pull in self.pulls.values() if commit in (pull.head_sha, pull.merge_commit)
        ]

    def _open_pulls(self):
        newest_first = reversed(self.pulls.values())
        return [pull for pull in newest_first if not (pull.closed or pull.merge_commit)]

    def _comment(self, comment_id):
        for pull in self.pulls.values():
            for comment in pull.comments:
                if comment.id == int(comment_id):
                    return comment
        raise RefusalError(404, "Not Found")

    def _add_status(self, commit, context, body):
        details = (body["state"], body.get("description"), body.get("target_url"))
        status = StoredStatus(next(self._ids), context, *details)
        self.statuses.setdefault(commit, []).append(status)
        return status

    def _page(self, request, items):
        size = min(int(request.query.get("per_page", self.default_page_size)), 100)
        page = int(request.query.get("page", 1))
        following = page + 1 if page * size < len(items) else None
        link = f"{self.url}{request.path}?{urlencode(request.query | {'page': following})}"
        headers = self._paging_headers(following, link)
        return Response(200, items[(page - 1) * size : page * size], headers)
