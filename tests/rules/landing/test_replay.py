"""The replay of the schedulers, and the search for an order of evictions."""

import pytest

from fleetpack.fleet.fleet import Fleet
from fleetpack.model.consolidations import Move
from fleetpack.rules.landing.hosts import Hosts
from fleetpack.rules.landing.moving_pod import MovingPod
from fleetpack.rules.landing.replay import Replay
from fleetpack.rules.waiting import pending_pod_infos
from tests.support.objects import TERMINATING, node, pod, snapshot
from tests.support.scenes import ZONE, away_from, rules

KAI = {"schedulerName": "kai-scheduler"}


def route(*documents, anchor=None, method="evict", zone="x", **options):
    """The pods of `source` in their order of eviction, with their nodes; or why there is none."""
    hosts = Hosts(Fleet(snapshot(node("source", 4, labels={ZONE: zone}), *documents)))
    names, source, policy = hosts.fleet.names, hosts.fleet.index["source"], rules(**options)
    moving_pods = [
        MovingPod(
            Move(t.pod.key, anchor, source="source", method=method), t, policy, steer=bool(anchor)
        )
        for t in hosts.fleet.nodes[source].pod_infos
    ]
    replay = Replay(hosts, moving_pods, pending_pod_infos(hosts.fleet).pod_infos, policy)
    replay.core.set_closed([source], True)
    replay.core.seat_all(replay.pending)
    found = replay.route(range(len(moving_pods)))
    if not isinstance(found, list):
        return found.reason
    return [
        (
            moving_pods[landing.pod].info.pod.metadata.name,
            None if landing.node is None else names[landing.node],
        )
        + ("steered",) * landing.steered
        for landing in found
    ]


def test_binpack_takes_a_shared_card_before_a_fuller_node_and_spread_does_not():
    fleet = [node("full", 2), pod("a", "full", gpus=1), node("roomy", 8)]
    fleet += [pod("b", "roomy", 0.5, card=0), node("roomier", 8), pod("c", "roomier", 0.9, card=0)]
    assert route(*fleet, pod("web", "source", 0.4)) == [("web", "roomy")]
    assert route(*fleet, pod("web", "source", 0.6)) == [("web", "full")]
    assert route(*fleet, pod("web", "source", 0.4), kai_placement="spread") == [("web", "roomier")]


def test_kai_sends_a_pod_without_a_gpu_to_a_shared_card_then_to_the_fullest_node_without_gpus():
    job, plain = pod("job", "source", spec=KAI), [node("big", 0), node("small", 0, cpu="8")]
    full_card = [node("shared"), pod("a", "shared", 0.5, card=0), pod("b", "shared", 0.5, card=0)]
    whole = [node("whole", cpu="2"), pod("c", "whole", gpus=1)]
    assert route(job, *plain, *whole, *full_card) == [("job", "shared")]
    assert route(job, *plain, *whole, *full_card, kai_placement="spread") == [("job", "big")]
    assert route(job, *plain, *whole) == [("job", "small")]
    assert route(job, *whole, node("wide"), pod("d", "wide", gpus=1)) == [("job", "whole")]


def test_kai_waits_for_a_shared_card_that_a_terminating_pod_will_free_but_not_for_a_whole_one():
    fleet = [node("a"), pod("old", "a", 0.5, card=0, metadata=TERMINATING)]
    fleet += [node("b", 2), pod("x", "b", gpus=1)]
    web = pod("web", "source", 0.6)
    assert route(*fleet, web) == [("web", "b")]
    assert route(*fleet, web, pod("stays", "a", 0.3, card=0)) == "WouldWait"


def test_a_pod_that_only_its_queues_quota_keeps_pending_takes_no_room():
    fleet = [node("a"), pod("x", "a", 0.4, card=0), pod("web", "source", 0.5)]
    verdict = {
        "type": "PodScheduled",
        "status": "False",
        "message": "Non-preemptible workload is over quota",
    }
    waiting = pod("waiting", fraction=0.5, spec=KAI, status={"conditions": [verdict]})
    assert route(*fleet, waiting) == [("web", "a")]


def test_an_anchor_draws_a_pod_only_if_it_leaves_the_pod_its_slots():
    def fleet(slots):
        far = node("far", 8, status={"allocatable": {"pods": str(slots)}})
        near = [node("near"), pod("x", "near", 0.5, card=0), pod("web", "source", 0.4)]
        return [far, pod("y", "far", gpus=1), *near]

    assert route(*fleet(4), anchor="far") == [("web", "far", "steered")]
    assert route(*fleet(3), anchor="far") == [("web", "near")]


def test_an_anchor_loses_to_a_soft_taint_under_kube_scheduler():
    fleet = [
        node("a", 2),
        pod("x", "a", gpus=1),
        pod("y", "b", gpus=1),
        pod("web", "source", gpus=1),
    ]
    soft = {"taints": [{"key": "spot", "effect": "PreferNoSchedule"}]}
    assert route(*fleet, node("b", 2), anchor="b") == [("web", "b", "steered")]
    assert route(*fleet, node("b", 2, spec=soft), anchor="b") == [("web", "a")]


@pytest.mark.parametrize(
    ("empty", "landing"), [(99, [("web", "a", "steered")]), (100, "WouldOpenNode")]
)
def test_once_kube_scheduler_samples_the_nodes_it_may_never_see_the_anchor(empty, landing):
    fleet = [node("a", 2), pod("x", "a", gpus=1), *(node(f"empty-{n}") for n in range(empty))]
    assert route(*fleet, pod("web", "source", gpus=1), anchor="a") == landing


def test_a_surge_needs_a_place_while_the_old_pod_is_still_there():
    fleet = [node("a", labels={ZONE: "x"}), pod("x", "a", 0.5, card=0)]
    fleet.append(pod("web", "source", 0.3, spec=away_from("web", ZONE)))
    assert route(*fleet) == route(*fleet, method="surge", zone="y") == [("web", "a")]
    assert route(*fleet, method="surge") == "WouldNotLand"


def test_the_order_is_changed_when_an_early_pod_would_take_a_later_ones_place():
    fleet = [node("a"), pod("x", "a", 0.4, card=0), node("b"), pod("y", "b", 0.7, card=0)]
    pods = [pod("small", "source", 0.3), pod("large", "source", 0.6)]
    assert route(*fleet, *pods) == [("large", "a"), ("small", "b")]


def test_a_plan_that_fits_only_in_a_way_that_the_scheduler_never_takes_is_refused():
    # One pod needs a's CPU and the other a's card, and either would go there first.
    fleet = [node("a", cpu="4"), pod("x", "a", 0.5, card=0), node("b", cpu="2")]
    pods = [pod("one", "source", 0.3, cpu="3"), pod("two", "source", 0.3, cpu="3")]
    assert route(*fleet, pod("y", "b", 0.5, card=0), *pods) == "WouldNotLand"


@pytest.mark.parametrize(
    ("lure", "reason"),
    [
        ([node("lure", 1)], "WouldOpenNode"),
        ([node("lure", 1, pool="b"), pod("z", "lure", 0.1, card=0)], "WouldLeavePool"),
    ],
)
def test_a_pod_may_not_open_an_empty_node_or_leave_the_pool_unless_the_vendor_chose(lure, reason):
    fleet = [node("half", 8), pod("a", "half", gpus=4), *lure, pod("web", "source", 0.5)]
    assert route(*fleet) == reason
    assert route(*fleet, strategy="gpu-only") == [("web", "lure")]


def test_a_tie_that_kube_scheduler_could_break_towards_an_empty_node_is_refused():
    nothing = {"cpu": "0", "memory": "0"}
    fleet = [node("a", 2), pod("x", "a", gpus=1, **nothing), node("empty", 2)]
    assert route(*fleet, pod("web", "source", gpus=1)) == "WouldOpenNode"


def test_a_pending_pod_gets_its_room_first():
    fleet = [node("a"), pod("x", "a", 0.4, card=0), pod("web", "source", 0.5)]
    assert route(*fleet) == [("web", "a")]
    assert route(*fleet, pod("waiting", fraction=0.5)) == "WouldNotLand"


def test_a_pod_without_an_owner_needs_no_place():
    assert route(pod("loner", "source", 0.5, owner=None)) == [("loner", None)]


def test_a_gpu_node_whose_device_plugin_is_down_still_counts_as_empty():
    down = node("down", 4, status={"allocatable": {"nvidia.com/gpu": "0"}})
    assert route(down, pod("job", "source")) == "WouldOpenNode"
