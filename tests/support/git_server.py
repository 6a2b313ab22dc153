"""A loopback web server that serves a repository through Git's own `http-backend`.

It is also the base of the GitHub and GitLab stand-ins, and can inject faults:

    server.inject("POST", "/comments$", Response(502), after_acting=True)
    server.inject("GET", "", DROP, times=2)
"""

import gzip
import os
import re
import subprocess
from base64 import b64decode
from dataclasses import dataclass, field

from tests.support.serving import LoopbackServer, QuietHandler, Request

DROP = "close the connection"
HANG = "never answer"
PROJECT = "team/fleet"


@dataclass
class Response:
    status: int
    body: object = b""
    """Bytes, or anything JSON."""
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Grant:
    """The user that a token belongs to, and what the token may do."""

    user: str
    writes: bool = True
    kind: str = "personal"


@dataclass
class _Fault:
    method: str | None
    path: str
    outcome: object
    times: int
    after_acting: bool


class GitServer(LoopbackServer):
    """Serves the bare repository at `repository` as `repo_url`, to holders of `tokens`."""

    def __init__(self, repository=None, *, tls=None):
        self.token = "token-of-the-bot"
        self.tokens = {self.token: Grant("bot")}
        self.requests: list[Request] = []
        self._repository = repository
        self._faults: list[_Fault] = []
        super().__init__(_Handler, tls)
        self.repo_url = f"{self.url}/{PROJECT}.git"

    def inject(self, method, path, outcome, *, times=1, after_acting=False):
        """Meet matching requests with a `Response`, `DROP`, `HANG`, or a function of the request.

        A function may return one of the others, or `None` to let the request through.
        """
        self._faults.append(_Fault(method, path, outcome, times, after_acting))

    def answer(self, request):
        if not request.path.startswith(f"/{PROJECT}.git/"):
            return Response(404)
        basic = request.headers.get("authorization", "").removeprefix("Basic ")
        grant = self.tokens.get(b64decode(basic).decode().partition(":")[2])
        if not grant:
            return Response(401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        if (
            "git-receive-pack" in request.path + request.query.get("service", "")
            and not grant.writes
        ):
            return Response(403)
        return self._run_backend(request, grant)

    def _outcome(self, request):
        self.requests.append(request)
        for fault in self._faults:
            matches = fault.method in (None, request.method) and re.search(fault.path, request.path)
            if fault.times and matches:
                fault.times -= 1
                answer = self.answer(request) if fault.after_acting else None
                outcome = fault.outcome(request) if callable(fault.outcome) else fault.outcome
                return outcome or answer or self.answer(request)
        return self.answer(request)

    def _run_backend(self, request, grant):
        env = {
            "PATH": os.environ["PATH"],
            "PATH_TRANSLATED": f"{self._repository}{request.path.partition('.git')[2]}",
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("git-protocol", ""),
            "REQUEST_METHOD": request.method,
            "QUERY_STRING": "&".join(f"{key}={value}" for key, value in request.query.items()),
            "CONTENT_TYPE": request.headers.get("content-type", ""),
            "REMOTE_USER": grant.user,
        }
        command = ["git", "http-backend"]
        output = subprocess.run(command, input=request.body, env=env, capture_output=True).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        headers.pop("Content-Length", None)
        return Response(int(headers.pop("Status", "200")[:3]), body, headers)


class _Handler(QuietHandler):
    def serve(self):
        request = self.read_request()
        if request.headers.get("content-encoding") == "gzip":
            request.body = gzip.decompress(request.body)
        outcome = self.server._outcome(request)
        if outcome == HANG:
            self.server.stopping.wait()
        if outcome in (DROP, HANG):
            self.close_connection = True
        else:
            self.reply(outcome.status, outcome.body, outcome.headers)
