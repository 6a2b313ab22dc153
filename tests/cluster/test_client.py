"""The client against the real API server, with faults injected on the way."""

import time
from dataclasses import replace

import pytest
import urllib3

from fleetpack.cluster.capture import capture
from fleetpack.cluster.client import Cluster, Target
from fleetpack.cluster.connection import Connection, connect
from fleetpack.cluster.credentials import load_credentials
from fleetpack.cluster.errors import (
    BudgetRefusalError,
    ConflictError,
    ForbiddenError,
    OverlappingBudgetsError,
    UnauthorizedError,
    UnavailableError,
)
from fleetpack.cluster.transport import Transport
from fleetpack.model.nodes import Node
from fleetpack.model.resources import BUDGETS, NODES, POD_GROUPS
from fleetpack.model.snapshot import Need


def client(kubeconfig, timeout=30.0):
    return Cluster(connect(Connection(kubeconfig, request_timeout=timeout)).transport, page_size=2)


def node_names(cluster):
    return [node.name for node in cluster.list(Target(NODES), Node).items]


@pytest.fixture
def five_nodes(sandbox):
    names = [f"n{index}" for index in range(5)]
    for name in names:
        sandbox.fleet.add_node(name)
    return names


def test_a_list_is_read_in_pages(proxy, five_nodes):
    assert node_names(client(proxy.kubeconfig)) == five_nodes
    assert len(proxy.seen("GET", "/nodes$")) == 3


def test_an_expired_page_restarts_the_list_and_discards_what_was_read(sandbox, proxy, five_nodes):
    rule = proxy.on("GET", "/nodes$", query="continue", skip=1)
    rule.before(lambda _: sandbox.api.delete("Node", "n0")).fail(410)
    assert node_names(client(proxy.kubeconfig)) == five_nodes[1:]


def test_a_list_that_cannot_be_finished_is_an_error(proxy, five_nodes):
    proxy.on("GET", "/nodes$", query="continue", times=None).fail(503)
    with pytest.raises(UnavailableError, match="cannot list nodes"):
        node_names(client(proxy.kubeconfig).without_retries())


def test_throttling_waits_as_long_as_the_server_asks(proxy):
    proxy.on("GET", "/nodes$").fail(429, retry_after=1)
    started = time.monotonic()
    assert node_names(client(proxy.kubeconfig)) == []
    assert time.monotonic() - started >= 1


def test_server_faults_and_dropped_connections_are_retried(proxy):
    proxy.on("GET", "/nodes$").answer(502, b"<html>Bad Gateway</html>")
    proxy.on("GET", "/nodes$").drop()
    assert node_names(client(proxy.kubeconfig)) == []
    assert len(proxy.seen("GET", "/nodes$")) == 3


def test_a_call_that_hangs_times_out(proxy):
    proxy.on("GET", "/nodes$").hang()
    with pytest.raises(UnavailableError, match=r"did not answer within 0\.5 s"):
        node_names(client(proxy.kubeconfig).without_retries(0.5))


def test_a_rotated_token_is_read_again(sandbox, proxy, tmp_path):
    token = tmp_path / "token"
    token.write_text("the-expired-token")
    cluster = client(proxy.kubeconfig_for(tokenFile=str(token)))
    token.write_text(sandbox.control_plane.token + "\n")
    assert node_names(cluster) == []
    assert [request.status for request in proxy.requests] == [401, 200]


def test_a_bad_token_is_tried_twice_and_never_shown(proxy):
    proxy.on("GET", times=None).fail(401, message="bad token not-the-token-1234")
    with pytest.raises(UnauthorizedError) as raised:
        node_names(client(proxy.kubeconfig_for("not-the-token-1234")))
    assert "not-the-token" not in str(raised.value)
    assert len(proxy.requests) == 2


def test_a_refusal_names_the_missing_verb_and_resource(sandbox):
    with pytest.raises(ForbiddenError, match="grant the permission to list nodes"):
        node_names(client(sandbox.kubeconfig_for_user("nobody")))


def test_the_kubeconfig_s_impersonation_is_honoured(sandbox):
    user = {"token": sandbox.control_plane.token, "as": "nobody", "as-groups": ["a", "b"]}
    with pytest.raises(ForbiddenError, match='User "nobody"'):
        node_names(client(sandbox.control_plane.write_kubeconfig(user)))


def test_a_budget_s_refusal_is_not_taken_for_throttling(sandbox, proxy):
    sandbox.fleet.add_node("n")
    [pod] = sandbox.fleet.add_deployment("web", ["n"])
    name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
    cluster = client(proxy.kubeconfig)
    with pytest.raises(ConflictError):
        cluster.evict("default", name, "00000000-0000-0000-0000-000000000000")
    sandbox.fleet.add_pdb("web", min_available=1)
    with pytest.raises(BudgetRefusalError):
        cluster.evict("default", name, uid)
    sandbox.fleet.add_pdb("web", min_available=0, name="second")
    with pytest.raises(OverlappingBudgetsError):
        cluster.evict("default", name, uid)
    assert len(proxy.seen("POST", "/eviction$")) == 3


def test_a_kind_that_is_not_installed_has_no_objects(sandbox):
    snapshot = capture(client(sandbox.kubeconfig), [Need(POD_GROUPS)], "fleetpack")
    assert snapshot.captured(POD_GROUPS)
    assert snapshot.objects(POD_GROUPS) == []


def test_budgets_that_cannot_be_read_are_never_taken_for_none(proxy):
    proxy.on("GET", "/poddisruptionbudgets$").fail(403)
    with pytest.raises(ForbiddenError):
        capture(client(proxy.kubeconfig), [Need(NODES), Need(BUDGETS)], "fleetpack")


def test_a_large_list_comes_compressed_where_that_is_asked_for(sandbox, monkeypatch):
    sandbox.fleet.add_node("n", annotations={"padding": "x" * 200_000})
    credentials = replace(load_credentials(sandbox.kubeconfig, None), compress=True)
    sizes, read = [], urllib3.HTTPResponse.read

    def measured(response, *arguments, **options):
        content = read(response, *arguments, **options)
        sizes.append(response.tell())
        return content

    monkeypatch.setattr(urllib3.HTTPResponse, "read", measured)
    [node] = Cluster(Transport(lambda: credentials, 30)).list(Target(NODES), Node).items
    assert len(node.metadata.annotations["padding"]) == 200_000
    assert 0 < max(sizes) < 20_000
