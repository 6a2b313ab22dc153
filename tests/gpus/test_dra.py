import pytest

from fleetpack.fleet.occupancy import GpuUse
from fleetpack.gpus.dra.objects import TAINT_RULES
from fleetpack.gpus.ways import nodes_touched
from fleetpack.rules.landing.lookahead import Lookahead
from tests.gpus.scenes import (
    DRIVER,
    claim,
    device,
    device_class,
    dra_node,
    dra_pod,
    flat,
    occupancy,
    plan,
    protected,
    resource_slice,
    template,
    wanting,
)
from tests.support.objects import NOW, merged, node, pod, snapshot
from tests.support.scenes import drained, kept, rules

OURS = f"device.attributes['{DRIVER}']"


def scene(mover=None, resident=(0,), **target):
    return flat(
        [
            device_class(),
            dra_node("source"),
            protected(dra_node("target", **target)),
            dra_pod("resident", "target", resident),
            mover or dra_pod("mover", "source"),
        ]
    )


def selecting(selector):
    return dra_pod("mover", "source", wanted=wanting(selector=selector))


def without(documents, kind):
    return [document for document in documents if document["kind"] != kind]


def test_claimed_devices_are_in_use_and_the_rest_are_room():
    two = dra_pod("mover", "source", (0, 3))
    result = plan(*scene(two, resident=(0, 2)))
    assert (drained(result), result.gpus, result.gpus_used_milli) == (["source"], 8, 4000)
    assert result.drains[0].moves[0].cards == (1, 3)
    assert not plan(*scene(two, resident=(0, 1, 2))).drains
    assert "add dra to" in kept(plan(*scene(), sharing=frozenset({"kai"}))).message


@pytest.mark.parametrize(
    ("selector", "same_elsewhere"),
    [
        (None, True),
        (f"device.capacity['{DRIVER}'].memory.compareTo(quantity('40Gi')) >= 0", True),
        (f"{OURS}.productName.lowerAscii().matches('l40s')", False),
        (f"{OURS}['productName'] == 'NVIDIA L40S'", False),
        (f"cel.bind(all, {OURS}, all.productName == 'NVIDIA L40S')", False),
        (f"{OURS}.exists(name, {OURS}[name] == 'NVIDIA L40S')", False),
    ],
)
def test_another_device_must_be_equal_in_all_that_a_selector_mentions(selector, same_elsewhere):
    assert plan(*scene(selecting(selector))).drains
    assert bool(plan(*scene(selecting(selector), product="NVIDIA A40")).drains) == same_elsewhere


def test_a_device_is_never_exchanged_for_a_smaller_one():
    assert plan(*scene(memory="80Gi")).drains
    assert "a smaller card" in kept(plan(*scene(memory="24Gi"))).message


def test_a_tainted_device_is_no_room():
    assert not plan(*scene(taints=[{"key": "bad", "effect": "NoSchedule"}])).drains


def named(*users):
    entry = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "ours"}]}
    pods = [pod(user, "source", spec=entry) for user in users]
    return [*pods, claim("ours", "source", [0], wanting(), users)]


def extended():
    status = {"extendedResourceClaimStatus": {"resourceClaimName": "made"}}
    return [pod("mover", "source", gpus=1, status=status), claim("made", "source", [0], wanting())]


@pytest.mark.parametrize(
    ("mover", "why"),
    [
        (named("mover"), "named ResourceClaim ours"),
        (named("mover", "second"), "shares the ResourceClaim ours"),
        (selecting(f"{OURS}.uuid == 'GPU-source-0'"), "by uuid"),
        (selecting(f"cel.bind(all, {OURS}, all.uuid != '')"), "by uuid"),
        (selecting(f"!has({OURS}.reserved)"), "by reserved"),
        (dra_pod("mover", "source", wanted=wanting(allocationMode="All")), "all of a node's"),
        (dra_pod("mover", "source", wanted=wanting(deviceClassName="gone")), "DeviceClass gone"),
        (without(dra_pod("mover", "source"), "ResourceClaimTemplate"), "does not exist"),
        (
            [
                *without(dra_pod("mover", "source"), "ResourceClaimTemplate"),
                template("mover", wanting(2)),
            ],
            "its template",
        ),
        (extended(), "which no class serves"),
    ],
)
def test_a_claim_that_would_not_follow_keeps_its_node_with_the_reason(mover, why):
    stay = kept(plan(*scene(mover)))
    assert stay.reason == "PinnedDevice"
    assert why in stay.message


def test_a_node_with_a_named_claim_still_takes_pods():
    documents = [device_class(), dra_node("source"), dra_node("target"), named("owner")]
    assert drained(plan(*documents, dra_pod("mover", "target"))) == ["target"]


def test_a_claim_without_a_pod_holds_its_device_unless_it_was_a_pods_own():
    found = occupancy(dra_node("source"), claim("kept", "source", [1], wanting()))
    assert (found.use, found.cards.count(0)) == (GpuUse.IN_USE, 1)
    assert "team/kept" in found.layout.pins[0].message
    lingering = without(dra_pod("gone", "source"), "Pod")
    assert occupancy(dra_node("source"), lingering).use is GpuUse.EMPTY


def test_a_daemon_that_watches_every_device_holds_none_and_keeps_no_node():
    agent, *rest, held = dra_pod("agent", "source", range(4), wanting(adminAccess=True))
    agent["metadata"]["ownerReferences"][0]["kind"] = "DaemonSet"
    for result in held["status"]["allocation"]["devices"]["results"]:
        result["adminAccess"] = True
    assert drained(plan(*scene(), agent, *rest, held)) == ["source"]


def test_a_terminating_pod_may_have_lost_its_claim_already():
    going = merged(
        dra_pod("old", "source")[0], {"metadata": {"deletionTimestamp": NOW.isoformat()}}
    )
    assert drained(plan(*scene(), going)) == ["source"]


def test_a_claim_does_not_explain_its_pods_other_use_of_gpus():
    mover, *rest = dra_pod("mover", "source")
    sharing = merged(mover, {"metadata": {"annotations": {"gpu-fraction": "0.5"}}})
    assert "in another way" in kept(plan(*scene([sharing, *rest]))).message


def test_without_resource_slices_the_labels_still_count_an_idle_nodes_cards():
    found = occupancy(node("source", 0, labels={"nvidia.com/gpu.count": "4"}))
    assert (found.gpus, found.use) == (4, GpuUse.EMPTY)
    assert "no ResourceSlices" in found.unmodelled.message


def test_only_a_pools_newest_generation_counts():
    old = resource_slice("source", [device("source", card) for card in range(8)], generation=0)
    assert occupancy(dra_node("source"), old, dra_pod("p", "source")).gpus == 4


def test_the_beta_api_reads_the_same():
    documents = scene()
    for document in documents:
        spec = document.get("spec", {})
        if document["kind"] == "ResourceSlice":
            spec["devices"] = [{"name": d.pop("name"), "basic": d} for d in spec["devices"]]
        elif document["kind"] == "ResourceClaim":  # its template holds the same request
            request = spec["devices"]["requests"][0]
            request |= request.pop("exactly")
    assert drained(plan(*documents)) == ["source"]


def test_a_pending_pod_holds_its_devices():
    assert plan(*scene(), dra_pod("waiting", "", (0, 1))).drains
    assert not plan(*scene(), dra_pod("waiting", "", (0, 1, 2))).drains


@pytest.mark.parametrize(
    ("documents", "why"),
    [
        (dra_node("source", allowMultipleAllocations=True), "shared between claims"),
        (dra_node("source", consumesCounters=[{"counterSet": "x"}]), "partitioned"),
        (dra_node("source", attributes={"type": {"string": "mig"}}), "partitioned"),
        (
            [node("source", 0), resource_slice("source", [device("source", 0)], count=2)],
            "announces",
        ),
        ([node("source", 0), resource_slice("source", "many")], "ResourceSlice source-gpu-1"),
        ([node("source", 0)], "no ResourceSlices"),
        ([node("source", 4), dra_node("source")[1]], "device plugin"),
    ],
)
def test_devices_that_are_not_simply_whole_take_their_node_out(documents, why):
    found = occupancy(documents, device_class(), dra_pod("p", "source"))
    assert why in found.excluded({"dra"}).message
    assert found.use is GpuUse.IN_USE


def test_a_snapshot_without_claims_or_with_the_old_form_of_a_pod_fails_closed():
    assert "no ResourceClaims" in occupancy(without(scene(), "ResourceClaim")).unmodelled.message
    old = merged(pod("mover", "source"), {"spec": {"resourceClaims": [{}]}})
    assert kept(plan(*scene([old]))).reason == "Unmodelled"


def plain(name, on, card=0):
    """A pod that asks for nvidia.com/gpu, and the claim that the scheduler made for it."""
    status = {"extendedResourceClaimStatus": {"resourceClaimName": name}}
    return [pod(name, on, gpus=1, status=status), claim(name, on, [card], wanting(), [name])]


def served_by_dra(*more, cards=2):
    nodes = [dra_node("source"), protected(dra_node("target", cards))]
    pods = [plain("mover", "source"), plain("resident", "target")]
    return plan(device_class(extendedResourceName="nvidia.com/gpu"), *nodes, *pods, *more)


def test_plain_requests_that_a_device_class_serves_are_counted_and_moved():
    result = served_by_dra()
    assert (drained(result), result.gpus_used_milli) == (["source"], 2000)
    assert not served_by_dra(cards=1).drains
    assert not served_by_dra(pod("waiting", "", gpus=1)).drains


def test_a_plain_request_may_also_land_where_the_device_plugin_serves_it():
    plugin = [node("plugin", 4, cpu="256", memory="1Ti"), pod("other", "plugin", gpus=1)]
    assert kept(served_by_dra(protected(plugin))).reason == "WouldChangeCard"


def taint_rule(selector, effect="NoSchedule"):
    return {
        "apiVersion": "resource.k8s.io/v1beta2",
        "kind": "DeviceTaintRule",
        "metadata": {"name": "broken"},
        "spec": {"deviceSelector": selector, "taint": {"key": "broken", "effect": effect}},
    }


@pytest.mark.parametrize(
    ("selector", "effect", "moves"),
    [
        ({"driver": DRIVER, "pool": "target", "device": "gpu-1"}, "NoSchedule", False),
        ({"pool": "target"}, "NoExecute", False),
        ({}, "NoSchedule", False),
        ({"pool": "target"}, "None", True),
        ({"pool": "target", "device": "gpu-0"}, "NoSchedule", True),
        ({"driver": "other.example.com"}, "NoSchedule", True),
    ],
)
def test_a_device_that_a_rule_taints_takes_no_pod(selector, effect, moves):
    assert bool(plan(*scene(cards=2), taint_rule(selector, effect)).drains) == moves


def test_a_drain_sees_a_rule_that_comes_after_its_plan():
    documents = scene()
    (move,) = plan(*documents).drains[0].moves
    lookahead, policy = Lookahead(snapshot(*documents)), rules(sharing=frozenset({"dra"}))
    assert lookahead.check([move], policy, "consolidate", ()).node == "target"
    later = snapshot(*documents, taint_rule({"driver": DRIVER}))
    lookahead.refresh(later, nodes_touched(TAINT_RULES, later.objects(TAINT_RULES)[0]))
    assert lookahead.check([move], policy, "consolidate", ()).reason == "WouldNotLand"
