"""A loopback proxy in front of the sandbox's API server: it records requests and injects faults.

proxy.on("POST", "/eviction$").fail(429, retry_after=1)
proxy.on("GET", "/pods", query="continue").fail(410)
proxy.on("PATCH", "/nodes/a$", skip=1).drop(after_forwarding=True)
proxy.on("POST", "/eviction$").before(lambda request: child.kill())
run_fleetpack("--kubeconfig", proxy.kubeconfig)
assert not proxy.writes
"""

import contextlib
import http.client
import json
import re
import socket
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlsplit

from urllib3.util import wait_for_read

from tests.support import serving
from tests.support.tls import on_p256

HOP_BY_HOP = {"connection", "content-length", "host", "keep-alive", "transfer-encoding"}
REASONS = {410: "Expired", 500: "InternalError", 504: "Timeout"}


@dataclass
class Request(serving.Request):
    status: int | None = None
    """What the API server, or an injected fault, answered."""

    @property
    def is_write(self):
        return self.method != "GET" and "dryRun" not in self.query

    @property
    def is_watch(self):
        return self.query.get("watch", "").lower() in ("true", "1")


@dataclass
class Rule:
    """Which requests to act on, and how. The actions return the rule, so they can be chained."""

    matches: Callable[[Request], bool]
    times: int | None
    skip: int
    hits: int = 0
    _before: Callable | None = None
    _after: Callable | None = None
    _answer: tuple | None = None
    _fate: str | None = None

    def fail(self, status, *, retry_after=None, message="injected fault", **fields):
        """Answer with a Kubernetes Status instead of forwarding; `fields` add to its body."""
        reason = REASONS.get(status, HTTPStatus(status).phrase.replace(" ", ""))
        body = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": status}
        headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
        return self.answer(status, body | {"reason": reason, "message": message} | fields, headers)

    def answer(self, status, body, headers=None):
        """Answer with this body (bytes, or anything JSON) instead of forwarding."""
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._answer = (status, content, headers or {})
        return self

    def hang(self):
        """Neither forward nor answer."""
        self._fate = "hang"
        return self

    def drop(self, *, after_forwarding=False):
        """Close the connection unanswered; the API server may have acted first."""
        self._fate = "drop-after" if after_forwarding else "drop-before"
        return self

    def after_forwarding(self):
        """Let the API server act on a request, though `fail` or `answer` replaces its reply."""
        self._fate = "answer-after"
        return self

    def before(self, callback):
        """Call `callback(request)` before the API server sees the request."""
        self._before = callback
        return self

    def after(self, callback):
        """Call `callback(request)` once the API server has answered, before the client knows."""
        self._after = callback
        return self

    def _claims(self, request):
        if self.hits == self.times or not self.matches(request):
            return False
        if self.skip:
            self.skip -= 1
            return False
        self.hits += 1
        return True


class Proxy(serving.LoopbackServer):
    """Forwards requests with the client's own token, so RBAC applies as without the proxy."""

    def __init__(self, sandbox):
        self._plane = sandbox.control_plane
        self.requests: list[Request] = []
        self._rules: list[Rule] = []
        self._errors: list[BaseException] = []
        self._watches: set[socket.socket] = set()
        self._lock = threading.Lock()
        authority = self._plane.authority.certificate
        self._client_tls = on_p256(ssl.create_default_context(cafile=authority))
        super().__init__(_Handler, self._plane.serving)
        self.kubeconfig = self.kubeconfig_for(self._plane.token)

    def __exit__(self, *_):
        super().__exit__()
        _shut_down(self.connections | self._watches)
        if self._errors:
            raise self._errors[0]

    def kubeconfig_for(self, token=None, **user):
        """Write a kubeconfig for the proxy, with a token or other user fields (`tokenFile=...`)."""
        return self._plane.write_kubeconfig(user | ({"token": token} if token else {}), self.url)

    def on(self, method=None, path="", *, query=None, where=None, times=1, skip=0):
        """Add a rule for requests whose path contains the pattern `path` and that have `query`.

        The rule passes over the first `skip` requests and then acts `times` times (`None`: always).
        `where(request)` narrows it further. The first rule that claims a request wins.
        """

        def matches(request):
            return (
                method in (None, request.method)
                and re.search(path, request.path)
                and (query is None or query in request.query)
                and (where is None or where(request))
            )

        self._rules.append(rule := Rule(matches, times, skip))
        return rule

    def seen(self, method=None, path=""):
        return [r for r in self.requests if method in (None, r.method) and re.search(path, r.path)]

    @property
    def writes(self):
        return [request for request in self.requests if request.is_write]

    def clear(self):
        """Forget the rules and the requests so far."""
        self._rules.clear()
        self.requests.clear()

    def cut_watches(self):
        """End every watch that is open now."""
        _shut_down(self._watches)

    def _record(self, request):
        with self._lock:
            self.requests.append(request)
            claimed = (rule for rule in self._rules if rule._claims(request))
            return next(claimed, None) or Rule(bool, None, 0)

    def _call(self, callback, request):
        try:
            if callback:
                callback(request)
        except BaseException as error:  # raised in the test's own thread, when the proxy closes
            self._errors.append(error)


def _shut_down(sockets):
    for open_socket in sockets.copy():
        with contextlib.suppress(OSError):
            socket.socket.shutdown(open_socket, socket.SHUT_RDWR)


class _Handler(serving.QuietHandler):
    def handle(self):
        """Serve a client's connection, through one connection of its own to the API server."""
        proxy = self.server
        address = urlsplit(proxy._plane.server).netloc
        self._upstream = http.client.HTTPSConnection(address, context=proxy._client_tls)
        with contextlib.closing(self._upstream):
            super().handle()

    def serve(self):
        proxy = self.server
        request = self.read_request(Request)
        rule = proxy._record(request)
        proxy._call(rule._before, request)
        if rule._fate == "hang":
            proxy.stopping.wait()
        if rule._fate in ("hang", "drop-before"):
            self.close_connection = True
        elif rule._answer and rule._fate != "answer-after":
            request.status = rule._answer[0]
            self._answer_with(*rule._answer)
        else:
            self._forward(request, rule)

    def _answer_with(self, status, body, headers):
        self._begin(status, {"Content-Type": "application/json", **headers}.items())
        self._finish_with(body)

    def _forward(self, request, rule):
        proxy = self.server
        headers = {name: value for name, value in request.headers.items() if name not in HOP_BY_HOP}
        upstream = self._upstream
        if upstream.sock and wait_for_read(upstream.sock, timeout=0):
            upstream.close()  # the API server has hung up; the request opens a new connection
        upstream.request(request.method, self.path, request.body or None, headers)
        if request.is_watch:
            proxy._watches.add(upstream.sock)
        response = upstream.getresponse()
        request.status = response.status
        body = None if request.is_watch else response.read()
        proxy._call(rule._after, request)
        if rule._fate == "drop-after":
            self.close_connection = True
            return
        if rule._answer:
            self._answer_with(*rule._answer)
            return
        self._begin(response.status, response.getheaders())
        if body is None:
            self._stream(response)
            upstream.close()  # or `cut_watches` would cut a later request
        else:
            self._finish_with(body)

    def _begin(self, status, headers):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in HOP_BY_HOP:
                self.send_header(name, value)

    def _finish_with(self, body):
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _stream(self, response):
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while chunk := response.read1():
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")
