"""`scan --prometheus` on a real Prometheus that holds a week of each exporter's series."""

import json

import pytest

from fleetpack.sandbox.certificates import Authority
from tests.gpus import scenes
from tests.support import prometheus
from tests.support.commands import run
from tests.support.git_server import GitServer, Response
from tests.support.objects import PROBE, merged, node, pod
from tests.support.prometheus import amd, dcgm, hami

pytestmark = pytest.mark.servers

A100 = {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-80GB", "nvidia.com/gpu.memory": "81920"}
HASH = "7d9f8b6c5d"
TOKEN = "token-for-prometheus"
ODD = 'a"b\\c}<blink>'


def in_pool(name, document):
    return merged(document, {"metadata": {"labels": {"kubex.ai/gpu-pool": name}}})


def between(newest, oldest, value, otherwise=None):
    return lambda ago: value if newest <= ago < oldest else otherwise


def lower_case(series):
    def lowered(labels):
        return {key.lower(): value.lower() for key, value in labels.items()}

    return [(lowered(labels), value) for labels, value in series]


def renamed(series, **names):
    return [({names.get(k, k): v for k, v in labels.items()}, value) for labels, value in series]


VLLM = {"image": "vllm/vllm-openai:v1", "resources": {"limits": {"nvidia.com/gpu": "1"}}, **PROBE}
WHOLE = ("idle", "small", "weekly", "spike", "young", "silent", "lower", "old-labels", ODD)
CLUSTER = [
    node("whole", 16, labels=A100),
    *(pod(name, "whole", gpus=1) for name in WHOLE),
    pod("llm", "whole", gpus=1, spec={"containers": [VLLM]}),
    pod(
        f"web-{HASH}-abcde",
        "whole",
        gpus=1,
        workload=f"web-{HASH}",
        labels={"pod-template-hash": HASH},
    ),
    in_pool("sliced", scenes.sliced("sliced", cards=1)),
    pod("slice", "sliced", gpus=1),
    in_pool("mig", scenes.mig_mixed("mig", cards=2, p3g_20gb=2, p1g_5gb=7)),
    *(scenes.taking(name, "mig", {"nvidia.com/mig-3g.20gb": 1}) for name in ("mig-a", "mig-b")),
    in_pool("hami", scenes.vgpu_node("hami", "hami", cards=2)),
    scenes.vgpu_pod("hami", "hami-new", "hami", 8000),
    scenes.vgpu_pod("hami", "hami-old", "hami", 8000),
    in_pool("amd", scenes.amd("amd")),
    scenes.taking("amd-idle", "amd", {"amd.com/gpu": 1}),
    scenes.taking("amd-busy", "amd", {"amd.com/gpu": 1}),
    in_pool("cpx", scenes.amd("cpx", partition="cpx_nps4")),
    scenes.taking("amd-part", "cpx", {"amd.com/gpu": 1}),
]
SERIES = [
    *dcgm(None, 0, 0, card="unused"),
    *dcgm("idle", 0, 20_000),
    *dcgm(ODD, 0, 20_000),
    *dcgm("small", 12, 10_000),
    *dcgm("weekly", between(100, 104, 97, 0), 4000),
    *dcgm("spike", 10, between(150, 150.1, 70_000, 4000)),
    *dcgm("young", between(0, 30, 0), between(0, 30, 1000)),
    *lower_case(dcgm("lower", 0, 1000)),
    *renamed(dcgm("old-labels", 0, 9), exported_pod="pod_name", exported_namespace="pod_namespace"),
    *dcgm("llm", 10, 73_000),
    *dcgm(f"web-{HASH}-abcde", between(0, 2, 5), between(0, 2, 4000), card="web"),
    *dcgm("web-5c4b6d7f8-x7k2p", between(2, 200, 20), between(2, 200, 15_000), card="web"),
    *dcgm("web-canary-x7k2p", 100, 80_000),
    *dcgm("slice", 0, 1000),
    *dcgm("mig-a", 20, 2000, card="mig", GPU_I_ID="1", GPU_I_PROFILE="3g.20gb"),
    *dcgm("mig-b", 90, 2000, card="mig", GPU_I_ID="2", GPU_I_PROFILE="3g.20gb"),
    *hami("hami-new", 20, 1000),
    *hami("hami-new", 0, 500, container="second"),
    *hami("hami-old", 0, 1000, legacy=True),
    *amd("amd-idle", 0, 1000),
    *amd("amd-busy", 95, 1000, prefix=""),
    *amd("amd-part", 0, 1000, partition="cpx"),
]
EXPECTED = {
    "idle": ("idle", None),
    ODD: ("idle", None),
    "small": ("oversized", 'annotations: {gpu-fraction: "0.2"}'),
    "weekly": ("fits", None),  # busy for four hours
    "spike": ("fits", None),  # one sample of its memory
    "young": ("unknown", None),
    "silent": ("unknown", None),
    "lower": ("idle", None),
    "old-labels": ("idle", None),
    "llm": ("unknown", None),
    "web": ("oversized", 'annotations: {gpu-fraction: "0.3"}'),  # by its earlier pod
    "slice": ("unknown", None),
    "mig-a": ("oversized", "limits: {nvidia.com/mig-1g.5gb: 1}"),
    "mig-b": ("fits", None),  # though GPU_UTIL says 0
    "hami-new": ("oversized", "limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 2560}"),
    "hami-old": ("idle", None),
    "amd-idle": ("idle", None),
    "amd-busy": ("fits", None),
    "amd-part": ("unknown", None),
}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with prometheus.running_prometheus(tmp_path_factory.mktemp("prometheus")) as address:
        prometheus.fill(address, SERIES, hours=7 * 24)
        yield address


@pytest.fixture
def scan(tmp_path):
    dump = tmp_path / "dump.json"
    dump.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": CLUSTER}))
    return lambda *options, **more: run(
        "scan", "--snapshot", dump, "--prometheus", *options, **more
    )


@pytest.fixture
def gateway(url, tmp_path):
    """Stands where Thanos or Mimir would: TLS, a token and a tenant, before the real Prometheus."""
    authority = Authority(tmp_path)
    (tmp_path / "token").write_text(f"{TOKEN}\n")

    class Gateway(GitServer):
        def answer(self, request):
            sent = request.headers.get("authorization"), request.headers.get("x-scope-orgid")
            if sent != (f"Bearer {TOKEN}", "team"):
                return Response(401, f"no access for {sent}".encode())
            path = request.path.removeprefix("/prometheus")
            reply = prometheus.httpx.get(url + path, params=request.query, timeout=120)
            return Response(reply.status_code, reply.content)

    with Gateway(tls=authority.issue_server()) as server:
        server.options = [
            f"{server.url}/prometheus/",
            f"--prometheus-ca-file={authority.certificate}",
            f"--prometheus-token-file={tmp_path / 'token'}",
            "--prometheus-header=X-Scope-OrgID: team",
        ]
        yield server


def verdicts(found):
    rows = found["usage"]
    return {r["workload"].removeprefix("team/"): (r["verdict"], r["request"]) for r in rows}


def test_each_exporters_series_give_the_right_verdict_and_request(scan, url):
    found = scan(url, "-o", "json").json()

    assert verdicts(found) == EXPECTED
    rows = {row["workload"]: row for row in found["usage"]}
    assert rows["team/web"]["podsMeasured"] == 2
    assert (rows["team/small"]["usedMilli"], rows["team/small"]["peakMemoryMib"]) == (120, 10_000)
    assert rows["team/llm"]["reservesMemory"]
    assert found["usageSummary"]["warnings"] == []


@pytest.mark.parametrize("output", ["text", "markdown", "html"])
def test_every_output_shows_the_whole_way_and_keeps_names_as_text(scan, url, output):
    shown = " ".join(scan(url, "-o", output).stdout.split())

    assert "Of 30 GPUs owned, 15 are requested" in shown
    assert "gpu-fraction" in shown
    assert "blink" in shown
    assert ("}<blink>" in shown) == (output == "text")


def test_a_history_shorter_than_the_period_is_said_and_nothing_is_idle(scan, url):
    found = scan(url, "--since", "2w", "-o", "json").json()

    [warning] = found["usageSummary"]["warnings"]
    assert "go back only 168 hours of the 336 asked for" in warning
    assert {verdict for verdict, _ in verdicts(found).values()} == {"unknown"}


def test_a_token_a_private_authority_and_a_tenant_get_through(scan, gateway):
    gateway.inject("GET", "query_range", Response(503))

    assert verdicts(scan(*gateway.options, "-o", "json").json()) == EXPECTED
    assert {request.query["partial_response"] for request in gateway.requests} == {"false"}


PARTIAL = {"status": "success", "data": {"result": []}, "warnings": ["store b is down"]}
TOO_MANY = {"status": "error", "error": "query would load too many samples"}


@pytest.mark.parametrize(
    ("path", "fault", "said"),
    [
        ("query_range", Response(200, PARTIAL), "its answer is partial: store b is down"),
        ("query_range", Response(422, TOO_MANY), "422: query would load too many samples"),
        ("", Response(401, f"bad token {TOKEN}".encode()), "401: bad token *** (check"),
        ("", Response(200, b"<html>Sign in</html>"), "not Prometheus's JSON"),
        ("", Response(302, headers={"Location": "/login"}), "redirects are not followed"),
        ("values", Response(200, {"status": "success", "data": []}), "no metric of dcgm-exporter"),
    ],
)
def test_a_fault_is_said_and_the_rest_of_the_scan_still_comes(scan, gateway, path, fault, said):
    gateway.inject("GET", path, fault)

    result = scan(*gateway.options, "-o", "json")

    found = result.json()
    assert said in found["usageSummary"]["warnings"][0]
    assert {verdict for verdict, _ in verdicts(found).values()} == {"unknown"}
    assert found["capacity"]["gpus"] == 30
    assert TOKEN not in result.stdout + result.stderr


def test_without_the_memory_metric_nothing_is_oversized(scan, gateway):
    names = {"status": "success", "data": ["DCGM_FI_DEV_GPU_UTIL", 'up"} or vector(1)']}
    gateway.inject("GET", "values", Response(200, names))

    found = scan(*gateway.options, "-o", "json").json()

    assert "but not DCGM_FI_DEV_FB_USED" in found["usageSummary"]["warnings"][0]
    judged = verdicts(found)
    assert [judged[name][0] for name in ("idle", "small", "weekly")] == ["idle", "unknown", "fits"]


def test_an_untrusted_certificate_is_named_in_the_text(scan, gateway):
    assert "give --prometheus-ca-file" in " ".join(scan(gateway.url).stdout.split())
    assert gateway.requests == []


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["localhost:9090"], "must be an address like"),
        (["http://me:pass/word@localhost"], "must be an address like"),
        (["http://localhost:1", "--since", "30m"], "--since must be from 1h to 92d"),
        (["http://localhost:1", "--since", "99w"], "--since must be from 1h to 92d"),
        (["http://localhost:1", "--prometheus-header", "Bearer word"], "must be like"),
        (["http://localhost:1", "--prometheus-token-file", "absent"], "cannot read the token file"),
        (["http://localhost:1", "--prometheus-ca-file", __file__], "as PEM"),
    ],
)
def test_a_wrong_option_is_refused_before_the_scan(scan, options, said):
    complaint = scan(*options, code=2).stderr
    assert said in complaint
    assert "word" not in complaint
