"""The base of the tests' HTTP servers, which all listen on loopback."""

import contextlib
import json
import ssl
import threading
from dataclasses import dataclass, field
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.tls import on_p256


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str] = field(repr=False)
    """Names are in lower case."""
    body: bytes = field(repr=False)

    def json(self):
        return json.loads(self.body)


class QuietHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        raise NotImplementedError

    def do_GET(self):
        self.serve()

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET  # noqa: N815

    def reply(self, status, body=b"", headers=None):
        """Send a whole answer. `body` is bytes, or anything that JSON can hold."""
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass

    def read_request(self, shape=Request):
        url = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        if headers.get("transfer-encoding") == "chunked":
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        return shape(self.command, url.path, dict(parse_qsl(url.query)), headers, body)


class LoopbackServer(ThreadingHTTPServer):
    """Serves from construction to the end of its `with` block. `tls` is a KeyPair."""

    request_queue_size = 128

    def __init__(self, handler, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.stopping = threading.Event()
        self.connections = set()
        self._tls = on_p256(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)) if tls else None
        if tls:
            self._tls.load_cert_chain(tls.certificate, tls.key)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.stopping.set()
        self.shutdown()
        self.server_close()

    def finish_request(self, request, client_address):
        # Clients give up or get killed, and the API server restarts. Tests cause both on purpose.
        with (
            contextlib.suppress(OSError, HTTPException),
            self._tls.wrap_socket(request, server_side=True) if self._tls else request as client,
        ):
            self.connections.add(client)
            try:
                super().finish_request(client, client_address)
            finally:
                self.connections.discard(client)
