"""When passes are due, on a clock of the test's own."""

from datetime import UTC, datetime, timedelta

import pytest
import yaml

from fleetpack.manifests.loader import load_paths
from fleetpack.model.consolidations import Move
from fleetpack.model.history import History, LastDrain
from fleetpack.model.inventory import Source
from fleetpack.model.journal import Journal, TrackedMove
from fleetpack.model.objects import Definition
from fleetpack.model.outcome import Outcome
from fleetpack.planning.planner import plan_pass
from fleetpack.planning.settings import PlanSettings
from fleetpack.run.attempt import Attempt
from fleetpack.run.watch.schedule import Schedule
from fleetpack.support.errors import FleetpackError
from fleetpack.support.times import now, timestamp
from tests.drains.scenes import journal as drain
from tests.drains.scenes import move
from tests.support.objects import evicting_policy, merged, node, pod, snapshot

HOUR = timedelta(hours=1)
POOL = (node("busy", 4), node("idle"), pod("big", "busy", gpus=2), pod("web", "idle", 0.2))


@pytest.fixture
def run_pass(tmp_path):
    """Plans the policies, which are applied already, and tells the schedule."""

    def run(schedule, time, *policies, errors=(), journals=(), **state):
        (tmp_path / "policies.yaml").write_text(yaml.safe_dump_all(policies))
        cluster = snapshot(*POOL, *policies, time=now(), **state)
        settings = PlanSettings(resting=schedule.resting(time))
        pass_plan = plan_pass(load_paths([tmp_path]), cluster, settings)
        source = Source("repo", "main")
        outcome = Outcome(cluster="c", source=source, commit="", time=now(), errors=errors)
        attempt = Attempt(outcome=outcome, pass_plan=pass_plan, snapshot=cluster, journals=journals)
        schedule.follow(attempt, time)
        return pass_plan

    return run


def test_each_policy_keeps_its_own_timer(run_pass):
    policies = (
        evicting_policy(requeueAfter="50s"),
        evicting_policy("pool-b", pool="b", requeueAfter="20s"),
    )
    schedule, time, ran = Schedule(HOUR), 0, []
    for _ in range(6):
        pass_plan = run_pass(schedule, time, *policies)
        ran.append(
            (time, "".join(sorted(name[-1] for name in pass_plan.rules.keys() - pass_plan.rested)))
        )
        time = schedule.next_pass
    assert ran == [(0, "ab"), (20, "b"), (40, "b"), (50, "a"), (60, "b"), (80, "b")]


def test_a_resting_policy_starts_no_drain_and_says_the_same_each_time(run_pass):
    schedule = Schedule(HOUR)
    first, second, third, due = (
        run_pass(schedule, time, evicting_policy()).plan.consolidations[0]
        for time in (0, 10, 20, 60)
    )
    assert [len(each.drains) for each in (first, second, third, due)] == [1, 0, 0, 1]
    assert (second, second.reason) == (third, "Waiting")


def test_failures_back_off_up_to_two_minutes_and_a_success_ends_that(run_pass):
    schedule, waits = Schedule(HOUR), []
    for _ in range(2000):
        schedule.follow(Attempt(error=FleetpackError("down")), 0)
        waits.append(schedule.next_pass)
    assert waits[:6] == sorted(waits[:6])
    assert waits[0] <= 2
    assert 90 <= min(waits[6:]) <= max(waits) <= 120
    run_pass(schedule, 0)
    assert (schedule.failures, schedule.next_pass) == (0, 3600)


def test_a_lasting_fault_in_one_object_delays_no_policy(run_pass):
    schedule = Schedule(HOUR)
    for time in range(0, 200, 10):
        run_pass(schedule, time, evicting_policy(requeueAfter="10s"), errors=("a conflict",))
    assert schedule.next_pass == 200


def test_a_new_leader_waits_only_for_the_rest_of_requeue_after(run_pass):
    last = LastDrain("other", now() - timedelta(minutes=50), "drained")
    schedule = Schedule(HOUR)
    run_pass(
        schedule,
        0,
        evicting_policy(requeueAfter="1h"),
        history=History(last_drains={"pool-a": last}),
    )
    assert schedule.next_pass == pytest.approx(600, abs=30)


def test_a_long_timer_does_not_miss_the_window(run_pass):
    window = f"{datetime.now(UTC) + 2 * HOUR:%H:%M}-{datetime.now(UTC) + 3 * HOUR:%H:%M} UTC"
    schedule = Schedule(48 * HOUR)
    run_pass(schedule, 0, evicting_policy(requeueAfter="24h", options={"window": window}))
    assert schedule.next_pass == pytest.approx(7200, abs=90)


def test_a_held_node_is_reopened_on_time(run_pass):
    names = {"instance": "fleetpack", "id": "1", "node": "n", "node_uid": "n", "policy": "pool-a"}
    held = Journal(format=1, phase="held", started=now(), held_until=now() + HOUR / 2, **names)
    schedule = Schedule(HOUR)
    run_pass(schedule, 0, evicting_policy(requeueAfter="1h"), journals=[held])
    assert schedule.next_pass == pytest.approx(1800, abs=30)


def test_a_slow_replacement_does_not_set_off_a_pass_every_second(run_pass):
    slow = TrackedMove(plan=Move("team/web", "busy"), state="evicted", slow=True)
    names = {"instance": "fleetpack", "id": "1", "node": "idle", "node_uid": "", "policy": "pool-a"}
    journal = Journal(format=2, phase="draining", started=now(), moves=(slow,), **names)
    schedule = Schedule(HOUR)
    run_pass(schedule, 0, evicting_policy(), journals=[journal])
    assert schedule.next_pass == 10


def test_nor_does_a_drain_that_waits_for_anothers_slow_replacement(run_pass):
    ended = drain(move("a", "evicted", slow=True, actual="busy"), phase="followed")
    waiting = drain(move("b", "done"), move("c"), id="2", policy="pool-a")
    schedule = Schedule(HOUR)
    run_pass(schedule, 0, evicting_policy(), journals=[waiting], history=History(journals=(ended,)))
    assert schedule.next_pass == 10


def test_nor_does_a_finished_room_that_waits_for_a_slow_one(run_pass):
    room = {"goal": "make-room", "partial": True, "policy": "pool-a"}
    loading = drain(move("b", "evicted", slow=True, actual="busy"), move("c"), id="2", **room)
    journals = (drain(move("a", "done", app="api"), **room), loading)
    schedule = Schedule(HOUR)
    run_pass(schedule, 0, evicting_policy(), journals=journals, history=History(journals=journals))
    assert schedule.next_pass == 10


def test_an_ended_drains_unanswered_request_is_looked_at_before_the_timer(run_pass):
    ended = drain(move("a", "asked"), phase="followed")
    schedule = Schedule(HOUR)
    run_pass(schedule, 0, evicting_policy(requeueAfter="1h"), history=History(journals=(ended,)))
    assert schedule.next_pass == 10


def test_a_new_policy_waits_for_kubex_and_not_for_its_long_timer(run_pass):
    created = {"metadata": {"creationTimestamp": timestamp(now())}}
    key = "GpuConsolidationPolicy.rightsizing.kubex.ai"
    schedule, theirs = Schedule(HOUR), {key: Definition("v1alpha1", from_vendor=True)}
    run_pass(schedule, 0, merged(evicting_policy(requeueAfter="1h"), created), definitions=theirs)
    assert schedule.next_pass == 30
