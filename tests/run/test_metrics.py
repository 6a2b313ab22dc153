"""What the recorder makes of a pass."""

from datetime import timedelta
from types import SimpleNamespace

import pytest
import yaml

from fleetpack.drains.settings import DrainSettings
from fleetpack.manifests.loader import load_paths
from fleetpack.model.consolidations import Move
from fleetpack.model.inventory import Source
from fleetpack.model.journal import Journal, TrackedMove
from fleetpack.model.outcome import Outcome
from fleetpack.model.rules import PoolRules
from fleetpack.model.selectors import LabelSelector
from fleetpack.planning.planner import make_plan
from fleetpack.run.attempt import Attempt
from fleetpack.run.metrics import catalog
from fleetpack.run.metrics.recorder import Recorder
from fleetpack.support.times import now
from tests.support.objects import NOW, evicting_policy, node, pod, snapshot

MINUTE = timedelta(minutes=1)


@pytest.mark.parametrize(
    ("minutes_since_eviction", "drain_timeout", "stuck"),
    [(7, None, 0), (11, None, 1), (11, 20 * MINUTE, 0)],
)
def test_a_long_drain_is_stuck_only_if_it_gets_no_further(
    minutes_since_eviction, drain_timeout, stuck
):
    since = now() - minutes_since_eviction * MINUTE
    move = TrackedMove(plan=Move("team/model", "b"), state="evicted", since=since)
    names = {"instance": "fleetpack", "id": "1", "node": "a", "node_uid": "a", "policy": "pool"}
    journal = Journal(
        format=2, phase="draining", started=now() - 60 * MINUTE, moves=(move,), **names
    )
    rules = PoolRules(policy="pool", selector=LabelSelector(), drain_timeout=drain_timeout)
    recorder = Recorder(DrainSettings())
    recorder.record(
        Attempt(
            snapshot=snapshot(),
            journals=[journal],
            pass_plan=SimpleNamespace(rules={"pool": rules}),
            tally={("pool", "downtime"): 42},
        )
    )
    assert recorder.store.get(catalog.STUCK_DRAINS, "pool") == stuck
    assert recorder.store.get(catalog.DOWNTIME, "pool") == 42


@pytest.mark.parametrize(("make_room", "getting", "without"), [("true", 1, 0), ("false", 0, 1)])
def test_a_pod_that_waits_on_fragmentation_is_counted(tmp_path, make_room, getting, without):
    wanted = evicting_policy(options={"make-room": make_room}, utilizationThresholdPercent=1)
    (tmp_path / "policy.yaml").write_text(yaml.safe_dump(wanted))
    since = (NOW - 5 * MINUTE).isoformat()
    verdict = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    verdict["lastTransitionTime"] = since
    cluster = snapshot(
        *(node(name, 2) for name in "ab"),
        *(pod(f"small-{name}", name, gpus=1) for name in "ab"),
        pod(
            "large", gpus=2, metadata={"creationTimestamp": since}, status={"conditions": [verdict]}
        ),
    )
    plan = make_plan(load_paths([tmp_path]), cluster)
    outcome = Outcome(
        cluster="c", source=Source("repo", "main"), commit="", time=now(), settled=plan
    )
    recorder = Recorder(DrainSettings())
    recorder.record(Attempt(outcome=outcome, snapshot=cluster))
    get = recorder.store.get
    assert (get(catalog.PODS_WAITING), get(catalog.PODS_GETTING_ROOM, "pool-a")) == (1, getting)
    assert get(catalog.PODS_WITHOUT_ROOM, "pool-a", "MakeRoomOff") == without
