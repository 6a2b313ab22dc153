"""What is published, and when."""

import json

import pytest
import yaml
from msgspec.structs import replace

from fleetpack.manifests.loader import load_tree
from fleetpack.model.consolidations import NodeUsage
from fleetpack.model.edge_hosts import EdgeHost, HostListing, HostNic
from fleetpack.model.history import Pause
from fleetpack.model.outcome import Synced
from fleetpack.model.plan import FieldChange, PruneBrake
from fleetpack.model.resources import Ref
from fleetpack.planning.planner import make_plan
from fleetpack.support.errors import NewerFormatError, UsageError
from fleetpack.support.problems import Problem
from fleetpack.support.redaction import register_secret
from tests.support.kinds import compute, inputs
from tests.support.objects import NOW
from tests.support.reports import (
    HOUR,
    MINUTE,
    Branch,
    drain,
    node_plan,
    outcome,
    plan,
    pool,
    render_plan,
    sized,
)
from tests.support.trees import load, write

N1 = Ref("GPUNode", "n1")
BROKEN = Problem(message="unknown field", file="nodes.yaml", line=7)


@pytest.fixture
def branch():
    published = Branch()
    assert published.publish(outcome()) == "prod: first report, on 1 object"
    return published


def test_the_report_has_the_passes_actions_and_the_statuses_after_it():
    branch = Branch()
    before = plan(node_plan(phase="Pending", action="create"), pools=[pool()])
    after = plan(pools=[pool(drained=True)])
    created = (Synced(N1, "created"),)
    subject = branch.publish(outcome(before, settled=after, synced=created, drains=(drain(),)))

    assert subject == "prod: emptied n1 (2 GPUs, 1 eviction); created GPUNode/n1"
    assert sorted(path.removeprefix("clusters/") for path in branch.files) == [
        "README.md",
        "_savings.svg",
        "prod/README.md",
        "prod/ledger/2026-06.csv",
        "prod/moves/2026-06.csv",
        "prod/pools/pool-a.svg",
        "prod/report.json",
        "prod/status/gpunode/n1.yaml",
    ]
    report = branch.report()
    [node], [consolidation] = report["objects"], report["consolidations"]
    assert (report["format"], node["action"], node["namespace"]) == (1, "create", None)
    assert node["status"]["phase"] == "Running"
    assert consolidation["drains"][0]["moves"][0]["to"] == "n2"
    assert yaml.safe_load(branch.text("status/gpunode/n1.yaml"))["status"] == node["status"]

    assert branch.publish(outcome(after, after=2 * HOUR)) is None
    assert branch.reads == ["clusters/prod/report.json"]


@pytest.mark.parametrize(
    "same",
    [
        outcome(commit="b" * 40),
        outcome(plan(node_plan(since="13:30"))),
        outcome(plan(node_plan(file="moved/elsewhere.yaml"), skipped={"other kinds": 3})),
        outcome(node_uids=frozenset({"uid-other"})),
    ],
    ids=["new commit", "transition time", "moved and unrelated files", "other nodes"],
)
def test_a_pass_that_changes_nothing_publishes_nothing(branch, same):
    assert branch.publish(same, interval=0 * HOUR) is None


def test_a_heartbeat_is_not_published():
    def beat(time):
        status = {"hypervisorStatus": {"hypervisorState": "Running", "lastHeartbeatTime": time}}
        return outcome(plan(node_plan(status=status)))

    branch = Branch()
    branch.publish(beat("2026-06-01T12:00:00Z"))
    assert branch.publish(beat("2026-06-01T14:00:00Z"), interval=0 * HOUR) is None


@pytest.mark.parametrize(
    ("news", "subject", "subject_when_over"),
    [
        ({"errors": ("no quorum",)}, "found 1 error", "errors cleared"),
        ({"synced": (Synced(N1, "conflict", "flux"),)}, "found 1 conflict", "errors cleared"),
        ({"synced": (Synced(N1, "failed", "422"),)}, "found 1 failed object", "errors cleared"),
        ({"problems": (Problem(message="m", severity="warning"),)}, "now 1 warning", "now 0 warn"),
        ({"pause": Pause(by="ops", reason="r", since=NOW)}, "drains paused", "drains resumed"),
        ({"planned": plan(node_plan(phase="Unknown"))}, "GPUNode/n1 is now Unknown", "GPUNode/n1"),
        ({"planned": plan(node_plan(reason="Gone"))}, "GPUNode/n1 is now Gone", "GPUNode/n1"),
        ({"planned": plan(node_plan(status={"observedGeneration": 2}))}, "specs changed", "specs"),
        ({"planned": plan(prune_brake=PruneBrake("m", "t"))}, "deletions need approval", "state"),
    ],
)
def test_news_is_published_at_once_and_once(branch, news, subject, subject_when_over):
    assert branch.publish(outcome(**news, after=MINUTE)) == f"prod: {subject}"
    assert branch.publish(outcome(**news, after=3 * HOUR)) is None
    assert branch.publish(outcome(after=3 * HOUR)).startswith(f"prod: {subject_when_over}")


def test_each_repair_is_published_but_one_pass_only_once(branch):
    repaired = (Synced(N1, "updated", changes=(FieldChange("spec.manageMode", "a", "b"),)),)
    assert branch.publish(outcome(synced=repaired, after=MINUTE)) == "prod: updated GPUNode/n1"
    assert "`spec.manageMode`: `a` → `b`" in branch.text("README.md")
    assert branch.publish(outcome(synced=repaired, after=MINUTE)) is None
    assert branch.publish(outcome(synced=repaired, after=2 * MINUTE))


def test_usage_alone_waits_for_the_interval(branch):
    busier = plan(node_plan(used="2"))
    assert branch.publish(outcome(busier, after=HOUR - MINUTE)) is None
    assert branch.publish(outcome(busier, after=HOUR)) == "prod: usage changed"
    assert branch.publish(outcome(after=HOUR + MINUTE)) is None


def test_invalid_manifests_are_shown_beside_the_last_statuses(branch):
    status = branch.text("status/gpunode/n1.yaml")
    broken = {"plan": None, "settled": None, "problems": (BROKEN,)}
    assert branch.publish(outcome(**broken, after=MINUTE)) == "prod: found 1 manifest error"
    assert "`nodes.yaml:7`: unknown field" in branch.text("README.md")
    assert "as of 2026-06-01 12:00 UTC" in branch.text("README.md")
    assert branch.text("status/gpunode/n1.yaml") == status
    assert branch.report()["objects"][0]["status"]["phase"] == "Running"
    assert branch.publish(outcome(**broken, after=2 * HOUR)) is None
    assert branch.publish(outcome(after=2 * HOUR)) == "prod: errors cleared"


def test_only_changed_statuses_are_rewritten_and_those_of_gone_objects_removed():
    branch = Branch()
    branch.publish(outcome(plan(*map(node_plan, "abc"), pools=[pool()])))
    settled = plan(node_plan("a"), node_plan("b", phase="Unknown"))
    planned = plan(*settled.objects, node_plan("c", action="delete"))
    branch.publish(outcome(planned, settled=settled))
    written = {p.removeprefix("clusters/prod/"): bool(data) for p, data in branch.written.items()}
    assert written == {
        "README.md": True,
        "report.json": True,
        "status/gpunode/b.yaml": True,
        "status/gpunode/c.yaml": False,
        "pools/pool-a.svg": False,
    }
    assert branch.report()["objects"][2]["action"] == "delete"


def test_a_status_that_another_manager_writes_is_not_rewritten_for_its_times():
    branch = Branch()
    branch.publish(outcome(plan(node_plan(status_writer="operator"))))
    restamped = plan(node_plan(status_writer="operator", since="12:01"))
    assert branch.publish(outcome(restamped, errors=("news",)))
    assert "clusters/prod/status/gpunode/n1.yaml" not in branch.written
    assert "operator writes the status" in branch.text("README.md")


def test_users_files_in_the_clusters_folder_are_left_alone(branch):
    theirs = {f"clusters/prod/{path}": b"a: b" for path in ("pools/a.yaml", "status/page.yaml")}
    branch.files |= theirs
    assert branch.publish(outcome(errors=("news",)))
    assert theirs.items() <= branch.files.items()


def test_host_addresses_are_in_no_file():
    wire = HostNic(name="eth0", ip="10.10.142.73", gateway="10.10.128.1", is_default=True)
    tags = {"palette.ai": "true"}
    host = EdgeHost(
        uid="edge-01", tags=tags, cpu_cores=8, nics=(wire,), state="ready", health="healthy"
    )
    listing = HostListing((host,))
    address = {"ip": "10.10.142.99", "subnet": "255.255.192.0", "gateway": "10.10.128.1"}
    desired = load(yaml.safe_dump(compute(edgeHostStaticIPs={"edge-01": address})))
    hosts = {Ref("Compute", "edge", "default"): listing}
    planned = make_plan(desired, inputs(compute()).snapshot, hosts=hosts)
    assert "10.10.142.73" in render_plan(planned, "json")

    branch = Branch()
    [change] = planned.objects
    branch.publish(outcome(planned, synced=(Synced(change.ref, "updated", "", change.changes),)))
    assert "edge-01" in branch.text("status/compute/default/edge.yaml")
    assert not [path for path, data in branch.files.items() if b"10.10." in data]
    assert "10.10." not in render_plan(planned, "markdown")


def test_clusters_that_share_a_branch_leave_each_other_alone(branch):
    theirs = {path: data for path, data in branch.files.items() if path != "README.md"}
    branch.publish(outcome(plan(node_plan("other")), cluster="pro"))
    assert all(path.startswith("clusters/pro/") for path in branch.written.keys() - {"README.md"})
    assert theirs.items() <= branch.files.items()


def test_a_second_cluster_under_one_name_is_refused_and_books_no_saving():
    branch = Branch()
    branch.publish(sized("n1", "n2", cluster_uid="first", drains=(drain(),)))
    for uid in ("second", ""):
        with pytest.raises(UsageError, match=r'under the name "prod".*UID first.*--cluster-name'):
            branch.publish(sized("other", cluster_uid=uid, after=HOUR))


def test_an_emptied_node_that_gets_work_again_is_reported_at_once():
    def using(role, milli, **fields):
        nodes = (NodeUsage("n1", role, (milli, 0), (milli, 0)),)
        return outcome(plan(pools=[pool(drained=True, nodes=nodes)]), **fields)

    branch = Branch()
    branch.publish(using("empty", 0, drains=(drain(),)))
    assert branch.publish(using("kept", 500, after=MINUTE))
    assert branch.ledger()[0]["node_fate"] == "reused"
    assert branch.publish(using("kept", 750, after=2 * MINUTE)) is None


def test_a_report_that_names_no_cluster_is_claimed_at_once(branch):
    early = branch.report()
    del early["clusterUid"]
    branch.files["clusters/prod/report.json"] = json.dumps(early).encode()
    assert branch.publish(outcome(cluster_uid="first"))
    assert branch.report()["clusterUid"] == "first"
    assert branch.publish(outcome(cluster_uid="first")) is None


def test_a_cluster_that_adopts_the_name_ends_the_savings_of_the_one_it_replaces():
    branch = Branch()
    drains = (drain(), drain("d2", node="n2", node_uid="uid-n2"))
    branch.publish(sized("n1", "n2", "n3", cluster_uid="first", drains=drains))
    branch.publish(sized("n1", "n3", cluster_uid="first", after=HOUR))
    branch.publish(sized("other", cluster_uid="second", after=2 * HOUR), adopt=True)
    columns = ("node_fate", "realised_savings_per_day", "saving_ended", "saving_ended_by")
    assert [[row[column] for column in columns] for row in branch.ledger()] == [
        ["unknown", "", "2026-06-01T14:00:00Z", "cluster-replaced"],
        ["removed", "36.00", "2026-06-01T14:00:00Z", "cluster-replaced"],
    ]
    assert branch.publish(sized("other", cluster_uid="second", after=3 * HOUR)) is None


@pytest.mark.parametrize("name", ["", "..", "a/b", "a b", "-x", "a-->", "x" * 101])
def test_a_cluster_name_cannot_leave_its_folder(name):
    with pytest.raises(UsageError, match="can't name a cluster"):
        Branch().publish(outcome(cluster=name))


def test_a_newer_report_is_refused_and_a_damaged_one_made_anew(branch):
    path = "clusters/prod/report.json"
    branch.files[path] = json.dumps({"format": 2, "time": "a new shape"}).encode()
    with pytest.raises(NewerFormatError, match=r"report\.json has format 2"):
        branch.publish(outcome())
    branch.files[path] = b"<<<<<<< HEAD"
    assert branch.publish(outcome())
    assert branch.report()["format"] == 1


def test_status_files_quote_what_kubectl_would_misread_and_are_no_manifests():
    texts = ["y", "N", "08", "0o10", "1e3", "1.10", "1:30", "null", "~", "Off", "", "a: b", ".inf"]
    branch = Branch()
    branch.publish(outcome(plan(node_plan(status={"loadedModels": texts}))))
    written = branch.text("status/gpunode/n1.yaml")
    assert all(f'- "{text}"' in written for text in texts)
    desired = load_tree(branch)
    assert (list(desired.manifests), list(desired.problems)) == ([], [])


def test_no_file_holds_a_secret():
    secret = 'hunter2-"token"_*x'
    register_secret(secret)
    leaky = node_plan(status={"loadedModels": [secret]}, notes=(secret,), summary={"Phase": secret})
    branch = Branch()
    errors = (f"{secret} at https://me:hunter2@git.example.com/x",)
    branch.publish(outcome(plan(leaky), errors=errors, drains=(drain(reason=secret),)))
    assert not [path for path, data in branch.files.items() if b"hunter2" in data]
    assert "hunter2" not in branch.message
    assert branch.report()["errors"] == ["*** at https://***@git.example.com/x"]


def test_a_readme_that_a_person_wrote_is_not_replaced(branch):
    del branch.files["clusters/prod/report.json"]
    assert branch.publish(outcome())

    theirs = Branch()
    theirs.files["clusters/prod/README.md"] = b"# How to run prod\n"
    with pytest.raises(UsageError, match=r"clusters/prod/README\.md is not a report"):
        theirs.publish(outcome())


def test_the_longest_names_give_files_that_can_be_checked_out(tmp_path):
    fits, *long = "a" * 250, "a" * 253, "a" * 252 + "b"
    branch = Branch()
    branch.files[f"clusters/prod/status/gpunode/{long[0]}.yaml"] = b"from an earlier release"
    pools = [replace(pool(), policy=name) for name in long]
    branch.publish(outcome(plan(*(node_plan(name) for name in (fits, *long)), pools=pools)))

    write(tmp_path, branch.files)
    folder = tmp_path / "clusters/prod"
    statuses = {yaml.safe_load(p.read_text())["object"]["name"]: p for p in folder.rglob("*.yaml")}
    assert (statuses.keys(), statuses[fits].stem) == ({fits, *long}, fits)
    assert len(list(folder.glob("pools/*.svg"))) == 2
    assert all(path.name in branch.text("README.md") for path in statuses.values())
