import pytest

from fleetpack.sandbox.api import Api
from fleetpack.sandbox.errors import ApiError
from fleetpack.support.http import HttpError, TimedOutError


@pytest.fixture
def client(sandbox, proxy):
    plane = sandbox.control_plane
    api = Api(proxy.url, plane.authority.certificate, plane.token)
    yield api
    api.close()


def config_map(name):
    return {"kind": "ConfigMap", "metadata": {"name": name}}


def test_a_fault_hits_only_the_chosen_requests(proxy, client):
    proxy.on("POST", "/configmaps$", skip=1).fail(429, retry_after=3)

    client.create(config_map("first"))
    with pytest.raises(ApiError, match="429 injected fault"):
        client.create(config_map("second"))
    client.create(config_map("second"))

    assert [request.status for request in proxy.writes] == [201, 429, 201]
    assert proxy.writes[0].json() == config_map("first")


@pytest.mark.parametrize("forwarded", [False, True])
def test_a_dropped_request_takes_effect_only_if_it_was_forwarded(sandbox, proxy, client, forwarded):
    proxy.on("POST").drop(after_forwarding=forwarded)

    with pytest.raises(HttpError):
        client.create(config_map("maybe"))

    assert bool(sandbox.api.find("ConfigMap", "maybe")) == forwarded


def test_callbacks_run_either_side_of_the_write(sandbox, proxy, client):
    existed = []

    def look(_request):
        existed.append(bool(sandbox.api.find("ConfigMap", "new")))

    proxy.on("POST").before(look).after(look)
    client.create(config_map("new"))

    assert existed == [False, True]


def test_a_hung_request_gets_no_answer(proxy, client):
    proxy.on("GET", "/version").hang()

    with pytest.raises(TimedOutError):
        client.request("GET", "/version", timeout=2)


def test_watches_stream_through_until_they_are_cut(sandbox, proxy, client):
    since = client.request("GET", "/api/v1/nodes")["metadata"]["resourceVersion"]
    sandbox.fleet.add_node("a")
    events = client.watch("Node", since)
    added = (event["object"]["metadata"]["name"] for event in events if event["type"] == "ADDED")
    assert next(added) == "a"
    sandbox.fleet.add_node("b")
    assert next(added) == "b"

    proxy.cut_watches()

    with pytest.raises(HttpError):
        next(added)


def test_kubectl_works_through_the_proxy_as_its_own_user(sandbox, proxy):
    kubeconfig = proxy.kubeconfig_for(sandbox.service_account_token("robot"))

    assert "default:robot" in sandbox.kubectl("auth", "whoami", kubeconfig=kubeconfig)
    assert proxy.seen("POST", "selfsubjectreviews")
