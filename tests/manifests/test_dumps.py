"""Dumps as newcomers make them: packed, mixed with other output, or lacking pods."""

import gzip
import io
import json
import tarfile

import pytest
import yaml

from fleetpack.support import limits
from tests.support.commands import run
from tests.support.objects import merged, node, pod, policy
from tests.support.scenes import reservation
from tests.support.trees import write

NODES = [node(f"n{number}", 2) for number in range(4)]
PLUGINS = [
    pod(f"plugin-{n}", f"n{n}", owner="DaemonSet", namespace="kube-system") for n in range(4)
]
OURS = [pod(f"web-{n}", f"n{n}", gpus=1, workload="web", namespace="default") for n in range(2)]
THEIRS = [
    pod(f"train-{n}", f"n{n}", gpus=1 if n < 2 else 2, owner="Job", namespace="ml")
    for n in range(4)
]
EVERYTHING = [*NODES, *OURS, *PLUGINS, *THEIRS]


def kubectl_list(items):
    return {"apiVersion": "v1", "items": items, "kind": "List", "metadata": {"resourceVersion": ""}}


def as_json(items):
    return json.dumps(kubectl_list(items), indent=4) + "\n"


def typed(kind, items=(), api_version="v1"):
    bare = [{k: v for k, v in item.items() if k not in ("apiVersion", "kind")} for item in items]
    listing = {"kind": f"{kind}List", "apiVersion": api_version, "items": bare}
    return json.dumps(listing | {"metadata": {"resourceVersion": "7"}}, indent=4) + "\n"


def cluster_info(*namespaces):
    """As it prints: for each namespace a list of each kind, and then every container's log."""
    text = typed("Node", NODES).encode()
    for pods in namespaces:
        text += (typed("Event") + typed("DaemonSet", [], "apps/v1") + typed("Pod", pods)).encode()
        for each in pods:
            name = f"logs for container main of pod {each['metadata']['name']} ====\n".encode()
            text += b"==== START " + name + b'{"kind": "Pod"}\n\xff no newline==== END ' + name
    return text


def tarred(content):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        entry = tarfile.TarInfo("dump.json")
        entry.size = len(content)
        archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


@pytest.fixture
def scan(tmp_path):
    def scanned(content, *options, code=0):
        write(tmp_path, content if isinstance(content, dict) else {"dump": content})
        return run("scan", "--snapshot", tmp_path / "dump", *options, code=code)

    return scanned


JSON, YAML = as_json(EVERYTHING), yaml.safe_dump(kubectl_list(EVERYTHING))
WARNING = "Warning: v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1: EndpointSlice\n"
THROTTLED = "I0601 12:00:00.000001   42 request.go:697] Waited for 1.1s: GET:https://a/apis\n"
WHOLE = {
    "json": JSON,
    "gzip": gzip.compress(JSON.encode()),
    "gzipped yaml in utf-16": gzip.compress(YAML.encode("utf-16")),
    "a warning above": WARNING + JSON,
    "messages around": THROTTLED + WARNING + JSON + "error: the server has no resource type\n",
    "a login above": "[info] To sign in, use a web browser\n\n" + JSON,
    "a warning above yaml": WARNING + YAML,
    "yaml, then json": yaml.safe_dump(NODES[0]) + "---\n" + as_json(EVERYTHING[1:]),
    "cluster-info": cluster_info(PLUGINS, OURS, THEIRS, []),
    "cluster-info in a folder": {
        "dump/nodes.json": typed("Node", NODES),
        "dump/default/pods.json": typed("Pod", OURS),
        "dump/kube-system/pods.json": typed("Pod", PLUGINS),
        "dump/ml/pods.json": typed("Pod", THEIRS),
        "dump/ml/train-0/logs.txt": "anything",
    },
}


@pytest.mark.parametrize("form", WHOLE)
def test_a_whole_dump_reads_alike_in_every_form(scan, form):
    found = scan(WHOLE[form], "-o", "json").json()
    assert (found["capacity"]["usedMilli"], found["missingPods"]) == (8000, "")


REPLICA_SET = {
    "apiVersion": "apps/v1",
    "kind": "ReplicaSet",
    "metadata": {"name": "chat", "namespace": "ml"},
    "status": {"replicas": 1},
}
STORED = [merged(each, {"metadata": {"resourceVersion": "7"}}) for each in NODES]
CUT = YAML.rindex("- apiVersion: v1\n  kind: Pod")
LACKING = {
    "without -A": (as_json([*NODES, *OURS]), "only the namespace default: make it again with -A"),
    "-n kube-system": (as_json([*NODES, *PLUGINS]), "only the namespace kube-system"),
    "through jq": (json.dumps([*STORED, *OURS]), "only the namespace default"),
    "nodes alone": (as_json(NODES), "no pods at all"),
    "an empty list": (typed("Node", NODES) + typed("Pod"), "list of pods is empty"),
    "yaml cut between items": (YAML[:CUT], "is cut off"),
    "yaml cut in an item": (YAML[: CUT + 25], "is cut off"),
    "a stream cut off": (yaml.safe_dump_all([*STORED, *OURS, *PLUGINS[:2]]), "on 2 GPU nodes"),
    "an owner's pods": (as_json([*EVERYTHING, REPLICA_SET]), "running pods of ml/chat"),
    "sharers": (as_json([*NODES, *PLUGINS, reservation("n0"), reservation("n1")]), "2 cards"),
    "cluster-info": (cluster_info(PLUGINS, OURS), "--all-namespaces"),
}


@pytest.mark.parametrize("form", LACKING)
def test_a_dump_that_lacks_pods_gets_no_figures(scan, form):
    content, sign = LACKING[form]
    text = scan(content).output
    assert text.startswith("Pods are missing from this dump")
    assert sign in text
    assert "freed" not in text
    found = scan(content, "-o", "json").json()
    assert (found["withoutDowntime"]["gpus"], found["consolidations"]) == (0, [])


def test_the_page_the_policies_and_a_plan_say_so_too(scan, tmp_path):
    partial = as_json([*NODES, *OURS])
    assert "<h1>Pods are missing" in scan(partial, "-o", "html").stdout
    assert "pods are missing" in scan(partial, "--write", tmp_path / "out", code=2).stderr
    assert not (tmp_path / "out").exists()
    write(tmp_path, {"fleet/policy.yaml": yaml.safe_dump(policy())})
    planned = run("plan", tmp_path / "fleet", "--snapshot", tmp_path / "dump").stdout
    assert planned.startswith("Pods are missing from the dump")
    assert "Planned at" in planned


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (JSON[: JSON.rindex("},\n        {") + 3], "cut off, so pods may be missing"),
        (JSON[: JSON.rindex("true") + 2], "cut off, so pods may be missing"),
        (gzip.compress(JSON.encode())[:-30], "cut off, so pods may be missing"),
        (b"\x1f\x8b" + b"x" * 30, "damaged gzip"),
        (gzip.compress(b" " * 200_000), "unpacked, is larger than the limit"),
        (tarred(JSON.encode()), "is a tar archive: unpack it first"),
        (WARNING + WARNING + JSON.replace('"Node"', "[", 1), "dump:8:22: error"),
        ({"dump/a.json": JSON}, "is a folder"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_dump_that_cannot_be_read_names_the_cause(scan, monkeypatch, content, cause):
    monkeypatch.setattr(limits, "SNAPSHOT_BYTES", 100_000)
    assert cause in scan(content, code=2).stderr


def test_only_our_own_snapshot_says_when_the_cluster_was_so(scan):
    assert "scan, scanned at" in scan(JSON, "-o", "html").stdout
    block = {"format": 1, "time": "2026-05-01T08:00:00Z", "captured": []}
    ours = json.dumps(kubectl_list([*NODES, *OURS]) | {"fleetpack": block})
    assert "cluster as of 2026-05-01 08:00 UTC" in scan(ours, "-o", "html").stdout
