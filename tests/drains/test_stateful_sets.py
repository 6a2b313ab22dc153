"""A StatefulSet's pod is replaced only by the pod of its name, whatever its fellows do."""

import pytest

from fleetpack.model.history import History
from fleetpack.rules.recovery import stranded
from tests.drains.scenes import BUSY, deployment, evicted, journal, observed
from tests.support.objects import TERMINATING, merged, pod, snapshot


def db(number, on="busy", created="11:00:00", **overrides):
    document = pod(f"db-{number}", on, 0.2, owner="StatefulSet", workload="db")
    document["metadata"]["creationTimestamp"] = f"2026-06-01T{created}Z"
    document["metadata"]["uid"] += f"-{created}"
    return merged(document, overrides)


def stateful_set(replicas, **spec):
    return deployment(replicas, "db", podManagementPolicy="Parallel", **spec) | {
        "kind": "StatefulSet"
    }


@pytest.mark.parametrize(
    "meanwhile",
    [
        pytest.param((db(1), db(2), stateful_set(3)), id="unchanged"),
        pytest.param((db(1), db(2), stateful_set(2)), id="scaled down"),
        pytest.param((db(1), db(2), db(3, created="12:00:05"), stateful_set(4)), id="scaled up"),
        pytest.param((db(1), db(2, created="12:00:05"), stateful_set(3)), id="fellow restarted"),
    ],
)
def test_a_pending_replacement_is_stranded(meanwhile):
    drain = journal(evicted(db(0, "source"), db(1), db(2), stateful_set(3)))
    drain = observed(drain, *BUSY, db(0, "source", metadata=TERMINATING), *meanwhile)
    later = (db(0, "", "12:00:31"), *meanwhile)
    history = History(journals=(observed(drain, *BUSY, *later),))
    assert [entry.pod for entry in stranded(snapshot(*later, history=history))] == ["team/db-0"]


@pytest.mark.parametrize(
    ("owner", "awaited"),
    [
        (stateful_set(3), True),
        (stateful_set(2), False),
        (stateful_set(1, ordinals={"start": 2}), True),
        (stateful_set(3, ordinals={"start": 3}), False),
    ],
)
def test_a_replacement_is_awaited_while_its_number_is_in_the_sets_range(owner, awaited):
    drain = journal(evicted(db(2, "source"), stateful_set(3)))
    assert bool(observed(drain, *BUSY, owner).awaits_node) == awaited
