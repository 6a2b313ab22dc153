"""No move gathers a workload's replicas, unless downtime is accepted."""

import random
from collections import Counter
from itertools import combinations

import pytest
from msgspec.structs import replace

from fleetpack.model.selectors import LabelSelector
from fleetpack.planning.moves.planner import consolidate
from fleetpack.rules.landing.lookahead import Clearance, Lookahead
from tests.support.objects import node, pod
from tests.support.scenes import (
    ALL_NODES,
    HOST,
    NO_REST,
    ZONE,
    default_plan,
    default_rules,
    kept,
    moves,
    whole,
)

PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
PLAIN = {"surge": "never", "max_nodes": ALL_NODES, "cooldown": NO_REST}
both_strategies = pytest.mark.parametrize("strategy", ["first-fit", "optimal"])


def web(*nodes, share=0.1, **options):
    return [pod(f"web-{n}", on, share, workload="web", **options) for n, on in enumerate(nodes)]


def full(name, share=0.75, zone=None):
    """A node of one card that is too full to be drained."""
    return [node(name, labels={ZONE: zone} if zone else {}), pod(f"on-{name}", name, share)]


def soft_spread(key, app="web"):
    rule = {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "ScheduleAnyway"}
    return {"topologySpreadConstraints": [rule | {"labelSelector": {"matchLabels": {"app": app}}}]}


def soft_anti_affinity(key, app="web"):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": term}]}}}


@both_strategies
def test_two_replicas_keep_two_nodes(strategy):
    scene = [node("source"), *full("a"), *web("source", "a")]
    entry = kept(default_plan(*scene, strategy=strategy, **PLAIN))
    assert entry.reason == "WouldGather"
    assert "would put all replicas of its workload on one node" in entry.message
    assert entry.blockers[0].remedy == 'fleetpack.dev/downtime: "allow"'
    assert moves(default_plan(*scene, *full("b"), strategy=strategy, **PLAIN)) == {"web-0": "b"}


def test_three_replicas_may_come_down_to_two_nodes():
    scene = [node("source"), *full("a"), *full("b", 0.9), *web("source", "a", "b")]
    assert moves(default_plan(*scene, **PLAIN)) == {"web-0": "a"}


def test_two_drains_do_not_gather_what_neither_would_alone():
    scene = [node("x"), node("y", 2), *full("a"), *web("x", "y")]
    assert moves(default_plan(*scene, **PLAIN)) == {"web-1": "a"}


def test_consent_or_the_vendors_rule_lets_replicas_gather():
    nodes, allow = [node("source"), *full("a")], {"fleetpack.dev/downtime": "allow"}
    for options in ({"downtime": "allow"}, {"strategy": "gpu-only"}):
        assert moves(default_plan(*nodes, *web("source", "a"), **PLAIN, **options))
    assert moves(default_plan(*nodes, *web("source", "a", annotations=allow), **PLAIN))


def test_two_zones_are_kept_and_a_surge_may_stay_in_its_own():
    scene = [
        node("source", labels={ZONE: "east"}),
        *full("a", zone="west"),
        *full("b", zone="west"),
    ]
    scene += web("source", "a")
    assert "in one zone" in kept(default_plan(*scene, *full("unzoned"), **PLAIN)).message
    scene += full("c", zone="east")
    assert moves(default_plan(*scene, **PLAIN)) == {"web-0": "c"}
    move = default_plan(*scene, **PLAIN).drains[0].moves[0]
    surge = replace(move, method="surge")
    cleared = Lookahead(whole(*scene)).check([surge], default_rules(), "consolidate", ())
    assert cleared == Clearance("c", steered=True)


@pytest.mark.parametrize("preference", [soft_spread, soft_anti_affinity])
def test_a_stated_preference_gets_no_worse(preference):
    nodes = [node("source"), *full("a"), *full("b")]
    replicas = web("source", "a", "b", spec=preference(HOST))
    assert kept(default_plan(*nodes, *replicas, **PLAIN)).reason == "WouldGather"
    assert moves(default_plan(*nodes, *full("c"), *replicas, **PLAIN)) == {"web-0": "c"}


def test_a_soft_spread_over_zones_may_change_zones_but_not_grow_less_even():
    def target(*homes):
        nodes = [node("source", labels={ZONE: "east"}), *full("e", 0.9, "east")]
        nodes += [*full("w", zone="west"), *full("n", 0.9, "north")]
        replicas = web("source", *homes, spec=soft_spread(ZONE))
        return moves(default_plan(*nodes, *replicas, **PLAIN)).get("web-0")

    assert target("e", "w", "n") == "w"  # from 2, 1, 1 to 1, 2, 1
    assert target("e", "w", "w", "n") is None  # 2, 2, 1 would become 1, 3, 1


def test_a_pod_does_not_join_one_that_prefers_to_be_away_from_it():
    shy = pod("shy", "a", spec=soft_anti_affinity(HOST))
    scene = [node("source"), *full("a"), *full("b", 0.9), shy, *web("source", "b")]
    assert "another pod's preferred anti-affinity" in kept(default_plan(*scene, **PLAIN)).message


def test_an_evacuation_leaves_the_replica_that_it_would_gather():
    scene = [node("source"), *full("a"), *web("source", "a")]
    selector = LabelSelector({HOST: "source"})
    entry = kept(default_plan(*scene, evacuate=selector, **PLAIN))
    assert (entry.reason, entry.blockers[0].reason) == ("EvacuationIncomplete", "WouldGather")


def test_room_is_not_made_by_gathering_replicas():
    since = {"lastTransitionTime": "2026-01-01T00:00:00Z"}
    verdict = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"} | since
    scene = [node("source"), node("a"), *web("source", "a", share=0.3)]
    scene.append(pod("large", gpus=1, status={"conditions": [verdict]}))
    plan = default_plan(*scene, make_room=True, **PLAIN)
    assert (plan.rooms, [entry.reason for entry in plan.waiting]) == ((), ["NoMoves"])
    assert default_plan(*scene, make_room=True, downtime="allow", **PLAIN).rooms


def test_without_an_anchor_the_scheduler_s_own_choice_counts():
    scene = [node("source"), *full("a"), *full("b"), *web("source", "a")]
    kai = [
        each | {"spec": each["spec"] | {"schedulerName": "kai-scheduler"}} for each in scene[-2:]
    ]
    entry = kept(default_plan(*scene[:-2], *kai, steer=False, **PLAIN))
    assert entry.reason == "WouldGather"
    assert entry.message.startswith("kai-scheduler may put team/web-0 on a, which would put all")


def test_a_drain_stops_if_the_other_replica_has_come_to_its_destination():
    nodes = [node("source"), *full("a", 0.9), *full("b")]
    (drain,) = default_plan(*nodes, *web("source", "a"), **PLAIN).drains
    ask = (drain.moves, default_rules(), "consolidate", ())
    assert Lookahead(whole(*nodes, *web("source", "a"))).check(*ask).node == "b"
    changed = [node("source"), *full("a", 0.95), *full("b"), *web("source", "b")]
    assert Lookahead(whole(*changed)).check(*ask).reason == "WouldGather"


def test_replicas_that_share_a_node_may_leave_it_together():
    nodes = [node("source"), *full("a")]
    (drain,) = default_plan(*nodes, *web("source", "source"), **PLAIN).drains
    assert [(move.to, move.gathered) for move in drain.moves] == [("a", "node")] * 2
    (second,) = (move for move in drain.moves if move.pod == "team/web-1")
    halfway = Lookahead(whole(*nodes, *web("a", "source")))
    assert halfway.check([second], default_rules(), "consolidate", ()).node == "a"


def random_fleet(rng):
    zones = {f"n{index}": rng.choice(["east", "west", "north"]) for index in range(10)}
    scene, homes, stated = [node(n, 2, labels={ZONE: zone}) for n, zone in zones.items()], {}, {}
    for app in (f"app{index}" for index in range(8)):
        stated[app] = rng.choice([None, None, HOST, ZONE])
        spec = (
            rng.choice([soft_spread, soft_anti_affinity])(stated[app], app) if stated[app] else {}
        )
        spec["schedulerName"] = "kai-scheduler"
        for name in (f"{app}-{index}" for index in range(rng.randint(2, 4))):
            homes[f"team/{name}"] = rng.choice(list(zones))
            scene.append(pod(name, homes[f"team/{name}"], 0.1, workload=app, spec=spec))
    return scene, {HOST: {name: name for name in zones}, ZONE: zones}, homes, stated


@pytest.mark.parametrize("steer", [True, False])
@both_strategies
def test_every_step_of_a_random_plan_keeps_every_promise(strategy, steer):
    def counts(places, app, key):
        return Counter(domains[key][on] for name, on in places.items() if f"/{app}-" in name)

    def pairs(counted):
        return sum(a == b for a, b in combinations(counted.elements(), 2))

    made = 0
    for seed in range(25):
        scene, domains, homes, stated = random_fleet(random.Random(seed))
        rules = default_rules(strategy=strategy, steer=steer, surge="never", max_nodes=ALL_NODES)
        (plan,) = consolidate([rules], whole(*scene), effort=0.05)
        steps = sorted((m for drain in plan.drains for m in drain.moves), key=lambda m: m.turn)
        places = dict(homes)
        for move in (*steps, *(move for drain in plan.later for move in drain.moves)):
            places[move.pod], made = move.expected_on, made + 1
            app = move.workload.rpartition("/")[2]
            for key in (HOST, ZONE):
                before, after = counts(homes, app, key), counts(places, app, key)
                assert len(after) >= min(len(before), 2), (seed, move)
                assert stated[app] != key or pairs(after) <= pairs(before), (seed, move)
    assert made > 100
