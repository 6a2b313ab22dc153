"""Which drains may start a move."""

from fleetpack.drains.turns import drains_allowed_to_move, is_at_work, moves_in_flight
from fleetpack.model.journal import Ending
from fleetpack.rules.recovery import slow_workloads
from tests.drains.scenes import journal, move, rules
from tests.support.objects import NOW

B, C = journal(move("b", turn=1), id="b"), journal(move("c", turn=2), id="c")


def turns(*journals, parallel=1):
    allowed = drains_allowed_to_move(journals, lambda _: rules(parallel=parallel), NOW)
    return "".join(sorted(allowed))


def emptied(**fields):
    return journal(move("a", "evicted", **fields), id="a", ending=Ending("drained"))


def test_nodes_drain_in_the_plans_order_as_many_at_once_as_parallel_says():
    first = journal(move("a"), id="a")
    assert [turns(C, B, first, parallel=n) for n in (1, 2, 9)] == ["a", "ab", "abc"]


def test_a_starting_replacement_keeps_its_place_unless_it_is_slow():
    assert turns(emptied(actual="busy"), B, C) == ""
    assert turns(emptied(actual="busy"), B, C, parallel=2) == "b"
    assert turns(emptied(actual="busy", slow=True, app="model"), B, C) == "b"


def test_a_drain_that_may_have_to_wait_for_a_slow_fellow_keeps_no_place_either():
    slow = emptied(actual="busy", slow=True)
    api, db = (journal(move(app, app=app, turn=5), id=app) for app in "xy")
    assert turns(slow, B, api, db) == "bx"
    assert (is_at_work(B, slow_workloads([slow])), is_at_work(B)) == (False, True)


def test_no_more_drains_start_than_the_history_can_hold():
    def begun(pods):
        moves = [move("a", "evicted", actual="busy"), *[move("b")] * (pods - 1)]
        return journal(*moves, id="a")

    assert (turns(begun(499), C, parallel=9), turns(begun(500), C, parallel=9)) == ("ac", "a")


def test_nothing_starts_while_a_pod_has_no_node_or_a_request_no_answer():
    assert turns(emptied(), B, C, parallel=9) == ""
    assert turns(journal(move("a", "asked"), id="a"), B, parallel=9) == ""
    assert turns(journal(move("a", "detached"), id="a"), B, parallel=9) == ""


def test_pools_overlap_only_if_they_ask_for_parallel_drains():
    other = journal(move("x", turn=5), id="x", policy="q")
    assert (turns(B, C, other), turns(B, C, other, parallel=2)) == ("b", "bcx")


def test_a_node_whose_move_comes_between_anothers_drains_with_it():
    assert turns(journal(move("a"), move("z", turn=2), id="a"), B, C) == "ab"


def test_a_replacement_that_has_failed_is_no_move_to_wait_for():
    assert moves_in_flight([emptied(actual="busy"), B]) == {"team/Deployment/web": 1}
    assert moves_in_flight([emptied(actual="busy", overdue=True), B]) == {}


def test_a_pass_does_not_stay_for_an_ended_drains_request_but_nothing_starts_beside_it():
    ended = journal(move("a", "asked"), id="a", ending=Ending("released"))
    assert (is_at_work(ended), turns(ended, B, parallel=9)) == (False, "")
