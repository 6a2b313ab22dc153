"""What a policy may start while one of its drains still waits for a replacement."""

from datetime import timedelta

import pytest
import yaml
from msgspec.structs import replace

from fleetpack.manifests.loader import load_paths
from fleetpack.model.history import History, LastDrain
from fleetpack.planning.planner import make_plan
from tests.drains.scenes import DRAINING, journal, move, new, web
from tests.support.objects import NOW, evicting_policy, node, pod, snapshot

MINUTE = timedelta(minutes=1)
STARTING = {"conditions": [{"type": "Ready", "status": "False"}]}
PLACED = move("a", "evicted", actual="busy")
BESIDE = {"parallel": "2", "max-nodes": "2"}


@pytest.fixture
def plan(tmp_path):
    """Plans a pool in which `source` is being drained onto `busy`, and `next` could follow."""

    def planned(*more, moves=(PLACED,), options=BESIDE, resident=0.5, names="a", **fields):
        options = {"strategy": "first-fit"} | options
        manifests = [evicting_policy(f"pool-{name}", options=options) for name in names]
        (tmp_path / "policy.yaml").write_text(yaml.safe_dump_all(manifests))
        drain = journal(*moves, **{"policy": "pool-a", "planned": NOW - MINUTE} | fields)
        evicting = {"pool-a": LastDrain("source", NOW, "in-progress")}
        cluster = snapshot(
            node("source", 1, spec=DRAINING),
            node("busy", 1),
            node("next", 1),
            new(status=STARTING),
            pod("resident", "busy", resident, card=0),
            pod("small", "next", 0.2, card=0),
            *more,
            history=History(journals=(drain,), last_drains=evicting),
        )
        return make_plan(load_paths([tmp_path]), cluster).consolidations[0]

    return planned


def drained(pool):
    return [drain.node for drain in pool.drains]


def test_a_free_slot_starts_another_drain_and_the_status_names_both(plan):
    pool = plan()

    assert drained(pool) == ["next"]
    assert (pool.reason, pool.message) == (
        "Consolidating",
        "Still draining source, and draining next.",
    )


@pytest.mark.parametrize(
    "change",
    [
        {"options": {"max-nodes": "2"}},
        {"options": {"parallel": "2"}},
        {"options": BESIDE | {"strategy": "gpu-only"}},
        {"planned": NOW - MINUTE / 2},
        {"stalled_since": NOW},
        {"policy": "pool-b"},
        {"names": "ab"},
        {"goal": "evacuate"},
        {"moves": [replace(PLACED, actual=None)]},
        {"moves": [move("a", "asked")]},
    ],
    ids=[
        *("parallel", "max-nodes", "the vendor's rule", "requeueAfter", "stalled"),
        *("another policy's", "overlap", "another goal"),
        *("a pod without a node", "an unanswered request"),
    ],
)
def test_otherwise_the_policy_waits_for_the_drain(plan, change):
    pool = plan(**change)

    assert (drained(pool), pool.reason) == ([], "Consolidating")
    assert pool.message == "Still draining source."


def test_the_earlier_drain_counts_against_max_nodes(plan):
    more = (node("third", 1), pod("tiny", "third", 0.05, card=0))

    assert len(plan(*more).drains) == 1
    assert len(plan(*more, options={"parallel": "2", "max-nodes": "3"}).drains) == 2


def test_the_room_that_a_move_to_come_was_promised_is_not_taken(plan):
    spare = (node("spare", 1), pod("filler", "spare", 0.8, card=0), web("b"))

    pool = plan(*spare, moves=(PLACED, move("b")))

    assert [(move.pod, move.to) for drain in pool.drains for move in drain.moves] == [
        ("team/small", "spare")
    ]


def test_a_node_stays_while_a_replacement_on_it_has_yet_to_prove_itself(plan):
    roomy = (node("roomy", 4), pod("large", "roomy", gpus=3))
    replacement = new("fresh", "next", app="other")
    ready = [move("other", "detached", app="other", actual="next")]

    pool = plan(*roomy, replacement, moves=ready)

    assert {entry.node: entry.reason for entry in pool.kept}["next"] == "Destination"
    assert (drained(pool), pool.message) == ([], "Still draining source.")


@pytest.mark.parametrize(("cooldown", "starts"), [("10m", []), ("0s", ["next"])])
def test_a_workload_that_is_moving_rests_for_the_cooldown(plan, cooldown, starts):
    fellow = web("fellow", "next", app="other")
    moving = [move("a", "detached", app="other", actual="busy")]

    pool = plan(fellow, moves=moving, options=BESIDE | {"cooldown": cooldown}, resident=0.1)

    assert drained(pool) == starts
