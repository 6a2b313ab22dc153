"""Snapshot files, ours and kubectl's."""

import json

import pytest
import yaml

from fleetpack.kinds.crds import definition
from fleetpack.kinds.registry import kind_named
from fleetpack.model import resources
from fleetpack.model.history import History, LastDrain, Pause
from fleetpack.model.inventory import Inventory, InventoryEntry, Source
from fleetpack.model.objects import Definition
from fleetpack.snapshots.files import encode_snapshot, read_snapshots
from fleetpack.support.errors import NewerFormatError, UsageError
from tests.support.objects import NOW, node, pod, policy, snapshot
from tests.support.trees import PASSWORD, SECRET, write

POLICIES = kind_named("GpuConsolidationPolicy").resource
OBJECTS = [node("n1"), pod("web", "n1", "0.50", card=0), policy()]


def listing(*items, **fields):
    return {"apiVersion": "v1", "kind": "List", "items": list(items), **fields}


def typed(item):
    bare = {key: value for key, value in item.items() if key not in ("apiVersion", "kind")}
    return json.dumps(listing(bare, apiVersion=item["apiVersion"], kind=item["kind"] + "List"))


@pytest.fixture
def read(tmp_path):
    def read_files(*contents):
        files = {f"{number}.json": content for number, content in enumerate(contents)}
        write(tmp_path, files)
        return read_snapshots([tmp_path / name for name in files])

    return read_files


JSON, YAML = json.dumps(listing(*OBJECTS), indent=4), yaml.safe_dump(listing(*OBJECTS))
FORMS = {
    "json": [JSON],
    "bom": [JSON.encode("utf-8-sig")],
    "powershell": [JSON.replace("\n", "\r\n").encode("utf-16")],
    "yaml": [YAML],
    "yaml in utf-16": [YAML.encode("utf-16")],
    "documents": [yaml.safe_dump_all(OBJECTS) + "---\n" + SECRET],
    "one object a file": [json.dumps(item) for item in OBJECTS],
    "typed lists": [typed(item) for item in OBJECTS],
    "appended lists": ["\n".join(typed(item) for item in OBJECTS)],
    "nested lists": [json.dumps(listing(listing(*OBJECTS)))],
    "bare array": [json.dumps(OBJECTS)],
    "later file wins": [json.dumps(listing(node("n1", gpus=8))), JSON],
    "unquoted yaml": [YAML.replace("'0.50'", "0.50").replace("'110'", "110")],
    "unquoted json": [JSON.replace('"0.50"', "0.50").replace('"110"', "110")],
    "nulls": [JSON.replace('"nodeName"', '"tolerations": null, "priority": null, "nodeName"')],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_objects(read, form):
    expected = {key: items for key, items in snapshot(*OBJECTS).items.items() if items}
    assert read(*FORMS[form]).items == expected


def test_a_dump_has_captured_only_what_it_shows(read):
    assert not read(JSON).captured(resources.BUDGETS)
    none = json.dumps(listing(apiVersion="policy/v1", kind="PodDisruptionBudgetList"))
    assert read(JSON, none).captured(resources.BUDGETS)


def test_a_crd_in_a_dump_gives_its_definition(read):
    crd = definition(kind_named(POLICIES.kind))
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert read(JSON, yaml.safe_dump(crd)).definitions == {
        POLICIES.key: Definition("v1alpha1", schema)
    }
    del crd["metadata"]["annotations"]
    assert read(JSON, yaml.safe_dump(crd)).definitions[POLICIES.key].from_vendor


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(listing(node("n1"))), "no Pods were captured"),
        (json.dumps(listing(pod("web"))), "no Nodes were captured"),
        ("\n", "is empty"),
        (JSON[:-40], "cut short"),
        ("NAME   STATUS\nn1     Ready\n", "not a Kubernetes object"),
        ('{"format": 1, "objects": []}', "has no kind"),
        (json.dumps(listing(*OBJECTS, 7)), r"items\[3\] is not a Kubernetes object"),
        (json.dumps(listing(*OBJECTS, metadata={"continue": "abc"})), "only one page"),
        (json.dumps(listing(node("n1", spec={"taints": 1}))), r"\(n1\): .* at `spec.taints`"),
        (YAML.replace("kind: Pod", "kind: pod"), 'did you mean "Pod" in "v1"'),
        (JSON.replace('"name": "web"', '"name": ""'), "has an empty name"),
        (YAML + YAML, "is a --- missing"),
        (JSON.replace("web", "wéb").encode("cp1252"), "not UTF-8"),
        ('{"items": [' + "[" * 100_000, "limit of 100 levels"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_a_file_that_would_mislead_is_refused(read, content, cause):
    with pytest.raises(UsageError, match=cause):
        read(content)


def test_a_saved_snapshot_reads_back_whole(read):
    saved = snapshot(
        *OBJECTS,
        definitions={POLICIES.key: Definition("v1alpha1", {"type": "object"}, has_status=False)},
        history=History(moved={"a": NOW}, last_drains={"p": LastDrain("n1", NOW, "drained")}),
        pause=Pause(by="ops", reason="upgrade", since=NOW),
        inventory=Inventory(source=Source("r", "main"), entries=(InventoryEntry("GPUNode", "a"),)),
        own_node="n1",
    )
    content = encode_snapshot(saved)
    assert read(content) == saved
    assert read(yaml.safe_dump(json.loads(content))) == saved
    assert read(encode_snapshot(snapshot())).pods == []


def test_a_saved_snapshot_holds_only_what_planning_reads(read):
    applied = {"kubectl.kubernetes.io/last-applied-configuration": PASSWORD}
    web = pod("web", "n1", 0.5, annotations={"note": PASSWORD, **applied})
    web["spec"]["containers"][0] |= {
        "env": [{"name": "A", "value": PASSWORD}],
        "command": ["serve", f"--nnodes={PASSWORD}"],
        "args": [PASSWORD],
        "readinessProbe": {"exec": {"command": [PASSWORD]}},
    }
    group = {
        "apiVersion": resources.POD_GROUPS.api_version,
        "kind": "PodGroup",
        "metadata": {"name": "g", "namespace": "a", "managedFields": [{"manager": PASSWORD}]},
        "spec": {"minMember": 2, "schedulingBackoff": PASSWORD},
    }
    template = {"metadata": {"annotations": web["metadata"]["annotations"]}, "spec": web["spec"]}
    owner = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web", "namespace": "team", "annotations": applied},
        "spec": {"replicas": 3, "template": template},
    }
    managed = policy()
    managed["metadata"] |= {"annotations": applied, "managedFields": [{"manager": "kubectl"}]}
    objects = listing(node("n1"), web, group, owner, managed)
    content = encode_snapshot(read(json.dumps(objects), SECRET))
    assert PASSWORD.encode() not in content
    again = read(content)
    assert again.shows_probes
    assert again.pods[0].spec.containers[0].readiness_probe
    assert not read(content.replace(b',"probes":true', b"")).shows_probes
    assert again.pods[0].metadata.annotations == {"gpu-fraction": "0.5"}
    assert again.find(resources.DEPLOYMENTS, "web", "team").spec.replicas == 3
    assert again.objects(resources.POD_GROUPS)[0].spec == {"minMember": 2}
    assert again.objects(POLICIES)[0].metadata.managed_fields[0].manager == "kubectl"


@pytest.mark.parametrize("block", [{"format": 2}, {"format": 1, "history": {"format": 2}}])
@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_a_newer_format_is_refused(read, block, dump):
    with pytest.raises(NewerFormatError, match="upgrade fleetpack"):
        read(dump(listing(*OBJECTS, fleetpack=block)))
