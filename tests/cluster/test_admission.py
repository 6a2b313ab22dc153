"""A refusal is not an outage: real webhooks and policies, in front of the real API server."""

import base64
import json

import pytest

from fleetpack.cluster.client import Target
from fleetpack.cluster.connection import Connection, connect
from fleetpack.cluster.errors import (
    AdmissionError,
    ClusterError,
    UnavailableError,
    error_from_reply,
)
from fleetpack.model.resources import Resource
from fleetpack.sandbox.certificates import Authority
from fleetpack.sandbox.waiting import wait_until
from tests.support.serving import LoopbackServer, QuietHandler

WEBHOOKS = Resource(
    "admissionregistration.k8s.io",
    "v1",
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
)


class Denier(QuietHandler):
    def serve(self):
        uid = self.read_request().json()["request"]["uid"]
        self.server.calls += 1
        status = {"code": self.server.code, "message": "it is being migrated"}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        body = review | {"response": {"uid": uid, "allowed": False, "status": status}}
        self.reply(200 if self.server.code else 503, body, {"Content-Type": "application/json"})


@pytest.fixture
def webhook(sandbox, tmp_path):
    """Denies each eviction with `code`, or is broken if that is None."""
    authority = Authority(tmp_path)
    server = LoopbackServer(Denier, authority.issue_server())
    server.calls, server.code = 0, 403
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    hook = {
        "name": "deny.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "rules": [rule | {"resources": ["pods/eviction"]}],
        "clientConfig": {
            "url": server.url,
            "caBundle": base64.b64encode(authority.certificate.read_bytes()).decode(),
        },
    }
    cluster = connect(Connection(sandbox.kubeconfig))
    created = cluster.create(Target(WEBHOOKS), {"metadata": {"name": "deny"}, "webhooks": [hook]})
    with server:
        yield server
        cluster.delete(Target(WEBHOOKS, "deny"), created["metadata"]["uid"])


def test_a_webhook_is_asked_once_whatever_code_it_denies_an_eviction_with(sandbox, webhook):
    sandbox.fleet.add_node("n")
    [pod] = sandbox.fleet.add_deployment("web", ["n"])
    cluster = connect(Connection(sandbox.kubeconfig))

    def refusal(client=cluster):
        try:
            client.evict("default", pod["metadata"]["name"], pod["metadata"]["uid"])
        except ClusterError as error:
            return error
        return None

    wait_until(lambda: refusal(cluster.as_dry_run()), "the webhook to be in force")
    for code in (500, 429, 403, 404, 409, 401, None):
        webhook.calls, webhook.code = 0, code
        error = refusal()
        assert (type(error), error.status, webhook.calls) == (AdmissionError, code or 500, 1)


@pytest.mark.parametrize(
    ("action", "message", "kind"),
    [
        ("patch pods", "ValidatingAdmissionPolicy 'a' with binding 'b' denied request: no", True),
        ("patch pods", "ValidatingAdmissionPolicy 'a' denied request: no", True),
        ("patch pods", 'admission webhook "a" denied the request without explanation', True),
        ("patch nodes", 'Internal error occurred: failed calling webhook "a": EOF', False),
        ("create pods/eviction", "etcdserver: leader changed", False),
    ],
)
def test_only_a_denial_is_final(action, message, kind):
    error = error_from_reply(action, 500, json.dumps({"message": message}).encode())
    assert type(error) is (AdmissionError if kind else UnavailableError)
