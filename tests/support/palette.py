"""A stand-in for Palette's edge host API, on loopback."""

import base64
import json
from time import monotonic

from tests.support.serving import LoopbackServer, QuietHandler

API_KEY = "key-4f9a7c1e2b6d"


def nic(name="ens160", ip="10.10.142.73", mac="00:50:56:b8:58:61", **fields):
    network = {"subnet": "255.255.192.0", "gateway": "10.10.128.1", "dns": ["10.10.128.8"]}
    return {"nicName": name, "ip": ip, **network, "macAddr": mac, "isDefault": True} | fields


def host(uid, *, state="ready", health="healthy", tags=None, clusters=None, **device):
    """Return an edge host, as Palette lists it."""
    return {
        "metadata": {"uid": uid, "name": uid, "labels": {"palette.ai": "true"} | (tags or {})},
        "spec": {"device": {"archType": "amd64", "cpu": {"cores": 4}, "gpus": None} | device},
        "status": {"state": state, "health": {"state": health}, "inUseClustersRef": clusters},
    }


def page(items, token="", count=None):
    total = len(items) if count is None else count
    return {"items": items, "listmeta": {"continue": token, "count": total, "limit": 50}}


class Palette(LoopbackServer):
    """Serves `hosts`, after first giving each reply in `script`.

    A scripted reply is (status, body[, headers]), or a function of the request's handler.
    """

    def __init__(self, hosts=(), tls=None):
        self.hosts, self.script, self.requests = list(hosts), [], []
        super().__init__(_Handler, tls)

    def secret(self, **changes):
        fields = {"apiKey": API_KEY, "hostUrl": self.url, "tenant": "t", "defaultProjectID": "p1"}
        return json.dumps(fields | changes).encode()

    def secret_object(self, **changes):
        """Return the Secret that `tests.support.kinds.settings` names."""
        data = {"palette": base64.b64encode(self.secret(**changes)).decode()}
        return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "palette"}, "data": data}

    def answer(self, request):
        key = request.headers["apikey"]
        if key != API_KEY:
            return 404, {
                "code": "ResourceNotFound",
                "message": f"No key '{key}'",
                "ref": monotonic(),
            }
        if (request.method, request.path) != ("POST", "/v1/dashboard/edgehosts/search"):
            return 405, {"code": 405, "message": "method not allowed"}
        start, limit = int(request.query.get("continue", 0)), int(request.query["limit"])
        if limit > 50:
            return 400, {"code": 608, "message": "limit should be at most 50"}
        token = str(start + limit) if start + limit < len(self.hosts) else ""
        return 200, page(self.hosts[start : start + limit], token, len(self.hosts))


class _Handler(QuietHandler):
    protocol_version = "HTTP/1.0"  # so that a scripted reply ends with its connection

    def serve(self):
        palette, request = self.server, self.read_request()
        request.time = monotonic()
        palette.requests.append(request)
        reply = palette.script.pop(0) if palette.script else palette.answer(request)
        reply(self) if callable(reply) else self.reply(*reply)
