"""Planning as a pure function of manifests and a snapshot."""

from dataclasses import replace
from datetime import timedelta

import msgspec
import pytest
import yaml

from fleetpack.kinds.registry import kind_named
from fleetpack.manifests.loader import load_paths
from fleetpack.model.desired import Desired
from fleetpack.model.history import History, LastDrain, Pause
from fleetpack.model.inventory import Inventory, InventoryEntry, Source
from fleetpack.planning.difference import Baseline
from fleetpack.planning.planner import make_plan
from fleetpack.planning.settings import PlanSettings
from tests.support.objects import NOW, evicting_policy, gpu_node, merged, node, pod, snapshot
from tests.support.reports import drain
from tests.support.trees import LINK, SUBMODULE, load

FLEET = (
    *(node(name) for name in "abc"),
    pod("a1", "a", 0.1, card=0),
    pod("a2", "a", 0.1, card=0),
    pod("b1", "b", 0.3, card=0),
    pod("c1", "c", 0.5, card=0),
)
OWNED = {"ownerReferences": [{"kind": "GPUPool", "name": "shared", "controller": True}]}


@pytest.fixture
def desired(tmp_path):
    def written(*documents):
        (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(documents))
        return load_paths([tmp_path])

    return written


def nodes_of(drains):
    return [drain.node for drain in drains]


def test_the_same_input_gives_the_same_plan_in_any_order(desired):
    wanted = desired(
        evicting_policy(options={"strategy": "optimal", "max-nodes": "2"}), gpu_node("a")
    )
    plans = [make_plan(wanted, snapshot(*objects)) for objects in (FLEET, FLEET[::-1])]
    assert msgspec.json.encode(plans[0]) == msgspec.json.encode(plans[1])
    assert len(plans[0].consolidations[0].drains) == 2


@pytest.mark.parametrize(
    ("options", "state", "reason", "deadline"),
    [
        ({"window": "Mon 22:00-06:00 Europe/Berlin"}, {}, "OutsideWindow", "2026-06-01T20:00:00Z"),
        (
            {},
            {"pause": Pause(by="ops", reason="x", since=NOW, until=NOW + timedelta(hours=2))},
            "Paused",
            "2026-06-01T14:00:00Z",
        ),
        (
            {},
            {"history": History(last_drains={"pool-a": LastDrain("z", NOW, "drained")})},
            "Waiting",
            "2026-06-01T12:01:00Z",
        ),
    ],
)
def test_a_drain_waits_for_a_deadline_that_does_not_tick(desired, options, state, reason, deadline):
    wanted, cluster = desired(evicting_policy(options=options)), snapshot(*FLEET, **state)
    [held] = make_plan(wanted, cluster).consolidations
    assert (held.reason, held.drains, nodes_of(held.later)) == (reason, (), ["a", "b"])
    assert deadline in held.message

    soon, tonight = (replace(cluster, time=NOW + timedelta(seconds=s)) for s in (30, 9 * 3600))
    assert make_plan(wanted, soon).consolidations == (held,)
    assert nodes_of(make_plan(wanted, tonight).consolidations[0].drains) == ["a"]
    untimed = make_plan(wanted, cluster, PlanSettings(timing=False))
    assert nodes_of(untimed.consolidations[0].drains) == ["a"]


def test_no_drain_starts_while_unpublished_outcomes_fill_their_store(desired):
    wanted = desired(evicting_policy())
    for waiting, reason, drained in ((399, "Consolidating", ["a"]), (400, "ReportPending", [])):
        history = History(unpublished=tuple(drain(str(number)) for number in range(waiting)))
        [pool] = make_plan(wanted, snapshot(*FLEET, history=history)).consolidations
        assert (pool.reason, nodes_of(pool.drains)) == (reason, drained)


@pytest.mark.parametrize(("limit", "drained"), [(3, ["a", "b"]), (2, ["a"]), (1, ["b"]), (0, [])])
def test_max_evictions_never_splits_a_node(desired, limit, drained):
    wanted = desired(evicting_policy(options={"max-nodes": "100%"}))
    [pool] = make_plan(wanted, snapshot(*FLEET), PlanSettings(max_evictions=limit)).consolidations
    assert nodes_of(pool.drains) == drained
    assert sorted(nodes_of(pool.drains + pool.later)) == ["a", "b"]


@pytest.mark.parametrize(
    ("applied", "removed", "braked"), [(10, 5, False), (10, 6, True), (30, 6, False), (29, 6, True)]
)
def test_the_brake_needs_over_five_objects_and_over_a_fifth(desired, applied, removed, braked):
    names = [f"n{index}" for index in range(applied)]
    entries = tuple(InventoryEntry("GPUNode", name, uid=name) for name in names)
    cluster = snapshot(
        *(gpu_node(name, {"uid": name}) for name in names),
        inventory=Inventory(source=Source("repo", "main"), entries=entries),
    )
    plan = make_plan(desired(*map(gpu_node, names[removed:])), cluster)
    assert [item.action for item in plan.objects].count("delete") == removed
    assert (plan.prune_brake is not None) is braked


def test_defaults_that_the_server_filled_in_are_no_change(desired):
    live = merged(
        evicting_policy(), {"spec": {"utilizationThresholdPercent": 75, "requeueAfter": "1m"}}
    )
    assert make_plan(desired(evicting_policy()), snapshot(live)).objects[0].action == "unchanged"


def test_a_changed_secret_field_is_reported_without_its_values(desired):
    wanted = desired(gpu_node("a", cloudVendorParam="new-secret"))
    plan = make_plan(wanted, snapshot(gpu_node("a", cloudVendorParam="old-secret")))
    assert [change.field for change in plan.objects[0].changes] == ["spec.cloudVendorParam"]
    assert b"-secret" not in msgspec.json.encode(plan)


def test_one_object_s_failure_stops_no_other(desired, monkeypatch):
    kind = kind_named("GPUNode")
    evaluate = kind.evaluate

    def failing_for_a(subject, inputs):
        if subject.ref.name == "a":
            raise KeyError("odd")
        return evaluate(subject, inputs)

    monkeypatch.setattr(kind, "evaluate", failing_for_a)
    plan = make_plan(desired(gpu_node("a"), gpu_node("b")), snapshot(*FLEET))
    assert [problem.object for problem in plan.errors] == ["GPUNode/a"]
    assert plan.objects[1].status["phase"] == "Running"


@pytest.mark.parametrize(
    ("path", "files"),
    [
        ("b.yaml", {"b.yaml": b"\0GITCRYPT\0\x91\xff"}),
        ("b.json", {"b.json": "version https://git-lfs.github.com/spec/v1\n"}),
        ("b.yaml", {"b.yaml": yaml.safe_dump(gpu_node("b") | {"apiVersion": "apps/v1"})}),
        ("more", {"more": SUBMODULE}),
        ("more", {"more": LINK}),
        ("k", {"k/kustomization.yaml": "resources: [b.yaml]", "k/b.yaml": b"\0GITCRYPT\0\x91"}),
    ],
)
def test_an_object_that_may_be_in_an_unreadable_place_is_pruned_only_on_approval(path, files):
    entries = (InventoryEntry("GPUNode", "b", uid="b"),)
    inventory = Inventory(source=Source("repo", "main"), entries=entries)
    cluster = snapshot(gpu_node("b", {"uid": "b"}), inventory=inventory)
    files = files | {"a.yaml": yaml.safe_dump(gpu_node("a"))}
    brake = make_plan(load(files), cluster).prune_brake
    assert brake
    assert f"may be in {path}" in brake.message
    assert make_plan(load(files | {".fleetpackignore": path}), cluster).prune_brake is None


def test_overlapping_policies_are_warned_of_once_in_words_that_outlast_the_nodes(desired):
    wanted = desired(evicting_policy(), evicting_policy("twin"), evicting_policy("apart", pool="b"))
    [warning] = make_plan(wanted, snapshot(*FLEET, node("x", pool="b"))).problems
    assert (warning.severity, warning.object) == ("warning", "GpuConsolidationPolicy/twin")
    assert "overlaps that of pool-a" in warning.message
    assert make_plan(wanted, snapshot(*FLEET, node("new"))).problems == (warning,)


def test_gpu_nodes_are_left_to_their_operator_to_create_and_then_kept_in_sync(desired):
    pool = gpu_node("shared") | {"kind": "GPUPool"}
    cluster = snapshot(pool, *FLEET, gpu_node("b", OWNED), gpu_node("c"))
    wanted = desired(*(gpu_node(name, costPerHour="2") for name in ("a", "b", "c", "gone")))
    plan = make_plan(wanted, cluster)
    assert [item.action for item in plan.objects] == ["refuse", "update", "update", "refuse"]
    assert {problem.severity for problem in plan.problems} == {"warning"}
    assert "TensorFusion creates" in plan.objects[0].message
    assert "the manifest is stale" in plan.objects[3].message
    assert [item.name for item in plan.objects if "No GPUPool owns" in str(item.notes)] == ["c"]
    taken_over = make_plan(wanted, cluster, PlanSettings(own_status=frozenset({"GPUNode"})))
    assert taken_over.objects[0].action == "create"


@pytest.mark.parametrize(
    ("metadata", "keeper"),
    [
        (OWNED, "GPUPool/shared owns it"),
        ({"labels": {"kustomize.toolkit.fluxcd.io/prune": "disabled"}}, "fluxcd.io/prune"),
        ({"annotations": {"kustomize.toolkit.fluxcd.io/prune": "Disabled"}}, "fluxcd.io/prune"),
        ({"annotations": {"kustomize.toolkit.fluxcd.io/reconcile": "disabled"}}, "reconcile"),
        ({"annotations": {"argocd.argoproj.io/sync-options": "A=b, Prune=false"}}, "argoproj"),
        ({"annotations": {"helm.sh/resource-policy": "keep"}}, "helm.sh"),
        ({"annotations": {"argocd.argoproj.io/sync-options": "PruneLast=true"}}, None),
        ({"labels": {"kustomize.toolkit.fluxcd.io/prune": "enabled"}}, None),
        ({"ownerReferences": [{"kind": "ConfigMap", "name": "bundle"}]}, None),
    ],
)
def test_what_a_controller_owns_or_another_tool_would_keep_is_not_pruned(desired, metadata, keeper):
    entries = (InventoryEntry("GPUNode", "a", uid="1"),)
    inventory = Inventory(source=Source("repo", "main"), entries=entries)
    cluster = snapshot(gpu_node("a", {"uid": "1", **metadata}), inventory=inventory)
    [departed] = (o for o in make_plan(desired(gpu_node("b")), cluster).objects if o.name == "a")
    assert departed.action == ("keep" if keeper else "delete")
    assert (keeper or "deletes it") in departed.message


def test_a_review_promises_what_the_plan_does(desired):
    wanted, lure = (
        desired(evicting_policy()),
        [node("0-lure", pool="b"), pod("other", "0-lure", 0.1)],
    )
    for cluster, nodes in ((snapshot(*FLEET), 1), (snapshot(*FLEET, *lure), 0)):
        review = Baseline(Desired(), cluster, PlanSettings()).compare(wanted)
        assert review.next_pass.nodes == nodes
        assert (review.pools[0].merged,) == make_plan(wanted, cluster).consolidations
