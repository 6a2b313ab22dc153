"""A pass leaves as few surges open as it can."""

import threading
from datetime import timedelta
from types import SimpleNamespace

import pytest

from fleetpack.drains.budget import PassBudget
from fleetpack.drains.settings import DrainSettings
from fleetpack.support import clock
from tests.drains.scenes import deployment, detached, journal, move, new
from tests.support.objects import UNREADY, snapshot

SURGE = journal(move("a", "detached", method="surge"))


def budget(seconds_left):
    """Of the default five minutes."""
    deadline = clock.now() + timedelta(seconds=seconds_left)
    store = SimpleNamespace(history=None)
    found = PassBudget(DrainSettings(), threading.Event(), deadline, store, lambda: 0)
    found.has_had_a_try = True
    return found


@pytest.mark.parametrize(
    ("left", "start_up", "postponed"), [(280, 200, False), (100, 200, True), (100, 900, False)]
)
def test_a_surge_waits_for_the_next_pass_if_only_a_whole_pass_is_enough(left, start_up, postponed):
    surge = move("a", "detaching", start_up_seconds=start_up, min_ready_seconds=30)
    remaining = budget(left)
    assert (remaining.postpones_surge(surge), remaining.is_spent()) == (postponed, postponed)


@pytest.mark.parametrize(
    ("left", "status", "waits"),
    [(100, UNREADY, True), (-1, UNREADY, False), (-1, {}, True), (-61, {}, False)],
)
def test_past_its_budget_a_pass_waits_only_briefly_for_a_ready_replacement(left, status, waits):
    cluster = snapshot(deployment(1), detached("a"), new(status=status))
    assert budget(left).awaits_surge(SURGE, cluster) == waits


def test_a_faster_clock_shortens_waits_but_not_the_time_that_other_programs_get():
    with clock.use(clock.Clock(speed=60, start=clock.now().timestamp() - 10)):
        fast = clock.now()
        assert (clock.real_seconds(600), clock.span(2)) == (10, timedelta(minutes=2))
    assert fast - clock.now() > timedelta(minutes=8)
