"""What a drain asks before each eviction."""

from fleetpack.rules.landing.lookahead import Clearance, Lookahead
from tests.support.objects import node, pod, snapshot
from tests.support.scenes import ALL_NODES, away_from, pair, plan, rules, tainted


def test_a_planned_move_is_cleared_until_a_pending_pod_needs_its_room():
    (drain,) = plan(*pair()).drains
    ask = (drain.moves, rules(), "consolidate", ())
    assert Lookahead(snapshot(*pair())).check(*ask) == Clearance("target")
    crowded = snapshot(*pair(), pod("waiting", fraction=0.2))
    assert Lookahead(crowded).check(*ask).reason == "WouldNotLand"


def test_a_closed_node_is_wanted_only_by_a_pod_that_fits_nowhere_else():
    fleet = [*pair(), node("held")]
    small, large = pod("small", fraction=0.1), pod("large", gpus=1)
    assert Lookahead(snapshot(*fleet, small)).wanted({"held"}, rules()) is None
    name, waiting = Lookahead(snapshot(*fleet, large)).wanted({"held"}, rules())
    assert (name, waiting.key) == ("held", "team/large")


def test_only_the_empty_nodes_that_would_draw_the_replacement_are_closed():
    fleet = [node("source"), pod("web", "source", 0.5), node("busy", 4), pod("x", "busy", gpus=2)]
    fleet += [node("small"), node("large", 8)]
    policy = rules(close_empty_nodes=True)
    (drain,) = plan(*fleet, close_empty_nodes=True).drains
    lookahead = Lookahead(snapshot(*fleet))
    assert (lookahead.closable(rules()), lookahead.closable(policy)) == (set(), {"small", "large"})
    cleared = lookahead.check(drain.moves, policy, "consolidate", lookahead.closable(policy))
    assert cleared == Clearance("busy", frozenset({"small"}))


def test_a_move_may_not_overtake_one_whose_card_it_would_take():
    fleet = [node("sink", 8), pod("whole", "sink", gpus=6)]
    fleet += [pod("x", "sink", 0.5, card=0), pod("y", "sink", 0.4, card=1)]
    for name, share in (("a", 0.3), ("b", 0.3), ("c", 0.5)):
        fleet += [node(name), pod(name, name, share)]
    options = {"steer": True, "strategy": "optimal", "max_nodes": ALL_NODES}
    drains = plan(*fleet, **options).drains
    moves = sorted((move for drain in drains for move in drain.moves), key=lambda move: move.turn)
    lookahead, ask = Lookahead(snapshot(*fleet)), (rules(**options), "consolidate", ())
    assert lookahead.check(moves, *ask) == Clearance("sink", steered=True)
    refusal = lookahead.check([moves[-1], *moves[:-1]], *ask)
    assert (refusal.reason, refusal.pod, refusal.passing) == ("OutOfTurn", "team/c", True)


def test_nodes_that_come_go_or_change_are_taken_in():
    (drain,) = plan(*pair()).drains
    lookahead, ask = Lookahead(snapshot(*pair())), (drain.moves, rules(), "consolidate", ())
    assert lookahead.check(*ask).node == "target"
    other = [node("other"), pod("r", "other", 0.5)]
    lookahead.refresh(snapshot(*pair(target=tainted("repair")), *other), {"target", "other"})
    assert lookahead.check(*ask).node == "other"
    guard = pod("guard", "target", spec=away_from("mover"))
    lookahead.refresh(snapshot(*pair(), guard), {"target", "other"})
    assert "anti-affinity" in lookahead.check(*ask).message
    lookahead.refresh(snapshot(*pair()), {"target"})
    assert lookahead.check(*ask).node == "target"
    lookahead.refresh(snapshot(*pair(target={"pool": "b"})), {"target"})
    assert lookahead.check(*ask).reason == "WouldLeavePool"
    lookahead.refresh(snapshot(*pair(target={"spec": {"unschedulable": True}})), {"target"})
    assert lookahead.check(*ask).reason == "WouldNotLand"
    lookahead.refresh(snapshot(*pair(), *other), {"target", "other"})
    assert lookahead.check(*ask).node == "other"
