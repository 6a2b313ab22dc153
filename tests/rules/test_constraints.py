"""Scheduling constraints in plans. test_against_scheduler.py checks the rules themselves."""

import pytest

from fleetpack.model.rules import Limit
from fleetpack.planning.moves.planner import consolidate
from tests.support.objects import node, pod, snapshot
from tests.support.scenes import (
    ALL_NODES,
    HOST,
    NO_REST,
    REQUIRED,
    ZONE,
    away_from,
    beside,
    drained,
    kept,
    mounts,
    moves,
    nodes_with,
    pair,
    plan,
    rules,
    tainted,
    volume,
)

PORT = {"containers": [{"name": "main", "ports": [{"hostPort": 80}]}]}
NIC = {"containers": [{"name": "main", "resources": {"limits": {"example.com/nic": "1"}}}]}
PRESSED = [{"type": "Ready", "status": "True"}, {"type": "DiskPressure", "status": "True"}]


def zone(name):
    return {"labels": {ZONE: name}}


def spread(app, key):
    constraint = {"maxSkew": 1, "topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"topologySpreadConstraints": [constraint]}


@pytest.mark.parametrize(
    ("scene", "cause"),
    [
        (pair(cpu="32"), "too little CPU (1 node)"),
        (pair(memory="128Gi"), "too little memory"),
        ([*pair(), pod("agent", "target", cpu="31850m", owner="DaemonSet")], "too little CPU"),
        (pair(target={"status": {"allocatable": {"pods": "1"}}}), "no pod slot"),
        (pair(spec=NIC), "too little example.com/nic"),
        (pair(spec={"nodeSelector": {HOST: "source"}}), "node selector"),
        (pair(spec={"affinity": {"nodeAffinity": {REQUIRED: nodes_with(ZONE, "a")}}}), "affinity"),
        (pair(target=tainted("team")), "taint"),
        (pair(source={"cpu": "50m"}, target={"spec": {"unschedulable": True}}), "open to new pods"),
        (pair(target={"status": {"conditions": []}}), "open to new pods"),
        (pair(target={"status": {"conditions": PRESSED}}), "open to new pods"),
        (pair(spec=away_from("resident")), "its pod anti-affinity"),
        ([*pair(), pod("shy", "target", spec=away_from("mover"))], "another pod's anti-affinity"),
        (pair(spec=beside("absent")), "its pod affinity"),
        ([*pair(spec=spread("mover", HOST)), pod("twin", "target", workload="mover")], "spread"),
        ([*pair(spec=PORT), pod("agent", "target", owner="DaemonSet", spec=PORT)], "host port 80"),
        (
            [
                *pair(spec=mounts("disk"), target=zone("b")),
                *volume("disk", nodeAffinity={"required": nodes_with(ZONE, "a")}),
            ],
            "volumes",
        ),
    ],
)
def test_a_pod_with_no_place_keeps_its_node_and_the_message_says_why(scene, cause):
    stuck = kept(plan(*scene))
    assert stuck.reason == "NoRoom"
    assert "team/mover" in stuck.message
    assert cause in stuck.message


@pytest.mark.parametrize(("zones", "fits"), [("a__b", True), ("a", False)])
def test_an_older_volume_names_its_zones_in_a_label(zones, fits):
    disk, claim = volume("disk")
    disk["metadata"]["labels"] = {"failure-domain.beta.kubernetes.io/zone": zones}
    assert bool(plan(*pair(spec=mounts("disk"), target=zone("b")), disk, claim).drains) == fits


def test_a_pod_without_a_gpu_may_leave_the_pool_but_never_opens_an_empty_gpu_node():
    scene = [*pair(target={"cpu": "1"}), pod("web", "source", cpu="8"), node("idle")]
    assert "team/web" in kept(plan(*scene)).message
    assert moves(plan(*scene, node("plain", 0, pool=""), steer=True))["web"] == "plain"


def test_pods_that_move_in_one_plan_keep_apart():
    twins = [pod(name, "source", workload="web", spec=away_from("web")) for name in "ab"]
    assert not plan(*pair(), *twins).drains
    result = moves(plan(*pair(), *twins, node("plain", 0)))
    assert {result["a"], result["b"]} == {"target", "plain"}


def test_a_pod_moves_after_the_one_that_it_must_join():
    result = plan(*pair(spec=beside("db")), pod("db", "source"))
    assert [move.pod for move in result.drains[0].moves] == ["team/db", "team/mover"]


def test_replicas_that_must_stay_together_cannot_move_one_at_a_time():
    twins = [pod(name, "source", workload="web", spec=beside("web")) for name in "ab"]
    assert plan(*pair(), twins[0]).drains
    assert not plan(*pair(), *twins).drains


def test_no_affinity_relies_on_a_pod_that_will_not_return():
    scene = [*pair(spec=beside("db")), pod("db", "source", owner=None)]
    assert not plan(*scene, evict_ownerless=True).drains


def test_a_drain_waits_for_the_one_that_clears_its_way():
    scene = []
    for name, place, share in (("first", "a", 0.1), ("second", "b", 0.2)):
        scene += [node(name, **zone(place)), node(f"for-{name}", **zone(chr(ord(place) + 1)))]
        spec = away_from("web", ZONE) | {"nodeSelector": {HOST: f"for-{name}"}}
        scene.append(pod(f"web-{name}", name, share, workload="web", spec=spec))
        scene.append(pod(f"resident-{name}", f"for-{name}", 0.8))
    assert drained(plan(*scene, max_nodes=Limit(1))) == ["second"]
    assert drained(plan(*scene, max_nodes=ALL_NODES, cooldown=NO_REST)) == ["second", "first"]


def test_a_namespace_selector_is_read_at_its_strictest_without_namespaces():
    selector = {"namespaceSelector": {"matchLabels": {"tier": "gold"}}}
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team"}}
    (result,) = consolidate([rules()], snapshot(*pair(spec=away_from("resident", **selector))))
    assert (result.drains, "has no Namespaces" in result.warnings[-1]) == ((), True)
    assert plan(*pair(spec=away_from("resident", **selector)), namespace).drains
    assert not plan(*pair(spec=beside("resident", **selector))).drains


def test_pending_pods_get_their_room_first():
    assert not plan(*pair(), pod("waiting", "", 0.2)).drains
    assert not plan(*pair(), node("idle"), pod("waiting", "", 0.2)).drains
    assert plan(*pair(), pod("waiting", "", 0.1)).drains


def test_a_candidate_stays_for_a_pending_pod_that_fits_only_there():
    held = kept(plan(*pair(), pod("waiting", "", 0.5)))
    assert (held.reason, "team/waiting" in held.message) == ("PendingPod", True)


@pytest.mark.parametrize(
    "waiting",
    [
        {"fraction": 0.2, "spec": {"nodeSelector": {"pool": "elsewhere"}}},
        {"fraction": 0.2, "spec": {"schedulingGates": [{"name": "quota"}]}},
        {"gpus": 8},
        {"owner": "DaemonSet", "spec": {"nodeSelector": {HOST: "source"}}},
    ],
)
def test_a_pending_pod_that_cannot_use_the_pool_holds_nothing(waiting):
    assert plan(*pair(), pod("waiting", "", **waiting)).drains


def test_an_unreadable_pending_pod_is_a_warning():
    result = plan(*pair(), pod("odd", "", "NaN"))
    assert (drained(result), "team/odd" in result.warnings[0]) == (["source"], True)


@pytest.mark.parametrize("name", ["source", "target"])
def test_a_node_nominated_for_a_pending_pod_is_left_to_it(name):
    assert not plan(*pair(), pod("waiting", "", gpus=1, status={"nominatedNodeName": name})).drains


def test_pods_on_a_leaving_node_get_their_room_first():
    leaving = [node("leaving", **tainted("karpenter.sh/disrupted")), pod("soon", "leaving", 0.2)]
    assert not plan(*pair(), *leaving).drains
