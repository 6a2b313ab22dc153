"""What the history keeps of drains, and for how long."""

from datetime import timedelta

import msgspec

from fleetpack.drains.history import (
    close_lost,
    forget_expired,
    remember,
)
from fleetpack.model.history import History
from fleetpack.model.journal import Ending
from fleetpack.rules.backlog import must_publish_first
from tests.drains.scenes import journal, move, rules
from tests.support.objects import NOW

MOVED = move("a", "done")
VETO = Ending("vetoed", "WouldOpenNode", "", set_aside=True)
FAILURE = Ending("released", "ReplacementUnschedulable", "", set_aside=True)


def waits(ending, count, **fields):
    """How many minutes each of several failures in a row sets the node aside."""
    history, minutes = History(), []
    for number in range(count):
        history = remember(history, journal(id=str(number), ending=ending, **fields), NOW)
        minutes.append((history.set_aside["source"].until - NOW) / timedelta(minutes=1))
    return minutes, history


def test_a_node_that_keeps_being_vetoed_waits_up_to_a_day_and_is_reported_once():
    minutes, history = waits(VETO, 60)
    assert (minutes[:4], minutes[-1]) == ([5, 10, 20, 40], 24 * 60)
    assert len(history.unpublished) == 1


def test_a_failed_node_waits_for_its_cooldown_and_even_without_one_cannot_loop():
    assert waits(FAILURE, 2, cooldown_seconds=600)[0] == [10, 20]
    assert waits(FAILURE, 3)[0] == [0, 10, 20]
    assert waits(FAILURE, 2, cooldown_seconds=48 * 3600)[0] == [48 * 60] * 2


def test_a_final_outcome_replaces_the_one_in_progress_and_is_remembered_once():
    ended = journal(MOVED, ending=FAILURE, ended=NOW)
    history = remember(remember(History(), journal(MOVED), NOW), ended, NOW)
    assert [outcome.result for outcome in history.unpublished] == ["released"]
    assert remember(history, ended, NOW + timedelta(hours=1)) == history


def test_a_veto_that_is_remembered_twice_is_still_reported():
    vetoed = journal(ending=VETO, ended=NOW)
    once = remember(History(), vetoed, NOW)
    assert (len(once.unpublished), remember(once, vetoed, NOW)) == (1, once)


def test_a_node_that_a_replacement_opened_is_not_drained_straight_back():
    stray = msgspec.structs.replace(MOVED, actual="opened", astray=True)
    history = remember(History(), journal(stray, ending=Ending("drained")), NOW)
    assert history.set_aside["opened"].until > NOW


def test_no_unpublished_outcome_is_ever_dropped():
    history = History()
    for number in range(600):
        history = remember(history, journal(id=str(number), ending=Ending("released")), NOW)
    assert len(history.unpublished) == 600


def test_entries_expire_but_not_while_the_policies_are_unknown():
    history = remember(History(), journal(MOVED, ending=FAILURE), NOW)
    policies = {"p": rules()}
    assert forget_expired(history, NOW + timedelta(minutes=9), policies) == history
    assert forget_expired(history, NOW + timedelta(minutes=11), policies).moved == {}
    assert forget_expired(history, NOW + timedelta(minutes=11), None) == history
    later = forget_expired(history, NOW + timedelta(days=2), {})
    assert later == History(unpublished=history.unpublished)


def test_a_drain_whose_node_has_vanished_does_not_stay_in_progress():
    history = remember(History(), journal(MOVED), NOW)
    assert close_lost(history, {"source"}, NOW) == history
    closed = close_lost(history, (), NOW)
    assert (closed.unpublished[0].reason, closed.last_drains["p"].result) == (
        "JournalLost",
        "released",
    )


def test_a_copy_of_the_journal_is_kept_from_the_first_intent_until_all_have_recovered():
    history = remember(History(), journal(move("a", "asked")), NOW)
    assert [copy.id for copy in history.journals] == ["1"]
    assert remember(history, journal(move("a")), NOW) == History()
    ended = {"ending": Ending("drained"), "ended": NOW}
    history = remember(history, journal(move("a", "evicted"), **ended), NOW)
    assert len(history.journals) == 1
    published = msgspec.structs.replace(history, unpublished=())
    assert (
        remember(published, journal(move("a", "evicted", slow=True), **ended), NOW).unpublished
        == ()
    )
    history = remember(published, journal(move("a", "done", downtime_seconds=9), **ended), NOW)
    assert (history.journals, history.unpublished[0].landings[0].downtime_seconds) == ((), 9)


def test_a_pass_is_told_to_publish_while_the_history_has_room_to_spare():
    history, number = History(), 0
    while not must_publish_first(history):
        number += 1
        drain = journal(*[move("a" * 63, "done", app="w" * 52)] * 9, id=str(number), ending=FAILURE)
        history = remember(history, drain, NOW)
    assert 2**18 < len(msgspec.json.encode(history)) < 2**19


def test_drains_in_progress_call_for_no_publishing_since_that_keeps_them():
    history = History()
    for number in range(60):
        history = remember(history, journal(MOVED, *[move("b")] * 60, id=str(number)), NOW)
    assert (len(history.unpublished), must_publish_first(history)) == (60, False)
