"""Reading the journal on a Node."""

import json
from pathlib import Path

import msgspec
import pytest

from fleetpack.drains.actions import Evict, View
from fleetpack.drains.journal import read_journal
from fleetpack.drains.replacements import observe
from fleetpack.drains.step import step
from fleetpack.drains.turns import moves_in_flight
from fleetpack.model.nodes import Node
from fleetpack.rules.landing.lookahead import Lookahead
from fleetpack.snapshots.files import read_snapshots
from fleetpack.support.errors import NewerFormatError
from tests.drains.scenes import TIMEOUT, journal, move, rules
from tests.support.objects import node

RELEASED = Path(__file__).parents[1] / "released/v0_1/drains"


def read(stored, name="source"):
    metadata = {"annotations": {"fleetpack.dev/drain-journal": json.dumps(stored)}}
    return read_journal(msgspec.convert(node(name, metadata=metadata), Node), "fleetpack")


def test_a_journal_is_read_back_whole_but_not_from_a_copy_of_its_node():
    written = journal(move("a", "detached", method="surge"), move("b"), goal="evacuate")
    stored = json.loads(msgspec.json.encode(written))
    assert (read(stored), read(stored, "clone")) == (written, None)


@pytest.mark.parametrize("owner", [{"instance": "fleetpack"}, {}, {"instance": {"name": "x"}}])
def test_a_newer_journal_is_never_taken_for_none(owner):
    with pytest.raises(NewerFormatError):
        read({"format": 3, **owner})


def test_another_instances_journal_is_not_ours_to_read():
    assert read({"format": 3, "instance": "other"}) is None


@pytest.mark.parametrize(
    ("scene", "evicted"),
    [("tainted", 0), ("first-eviction-asked", 0), ("mid-drain", 1), ("interrupted", 1)],
)
def test_a_drain_that_the_first_release_left_goes_on_with_its_next_pod(scene, evicted):
    state = read_snapshots([RELEASED / f"{scene}.json"])
    stored = read_journal(state.nodes_by_name["idle"], "fleetpack")
    policy, now = rules(policy=stored.policy), stored.started
    drain = observe(stored, state, policy, now, TIMEOUT)
    assert [move.evicted for move in drain.moves].count(True) == evicted
    moving = moves_in_flight([drain])
    view = View(
        snapshot=state, timeout=TIMEOUT, rules=policy, lookahead=Lookahead(state), moving=moving
    )
    action = step(drain, view, now)
    assert (type(action), action.move.plan.uid) == (Evict, stored.moves[evicted].plan.uid)
