"""A new policy gives Kubex's controller time to claim it, and only where that may be running."""

from datetime import timedelta

import pytest
import yaml

from fleetpack.manifests.loader import load_paths
from fleetpack.model.objects import Definition
from fleetpack.planning.planner import make_plan
from fleetpack.planning.settings import PlanSettings
from fleetpack.support.times import timestamp
from tests.support.objects import NOW, evicting_policy, merged, node, pod, snapshot

POOL = (node("busy", 4), node("idle"), pod("big", "busy", gpus=2), pod("web", "idle", 0.2))
KUBEX_STATUS = {"manager": "kubex", "fieldsV1": {"f:status": {"f:conditions": {}}}}
THEIR_CRD = {
    "GpuConsolidationPolicy.rightsizing.kubex.ai": Definition("v1alpha1", from_vendor=True)
}
SIGNS = {
    "its CRD": ((), THEIR_CRD),
    "its pod": (
        (pod("kubex", "busy", labels={"app.kubernetes.io/name": "kubex-automation-engine"}),),
        {},
    ),
    "its status": (
        (
            merged(
                evicting_policy("older", pool="z"), {"metadata": {"managedFields": [KUBEX_STATUS]}}
            ),
        ),
        {},
    ),
}


@pytest.fixture
def outcome(tmp_path):
    (tmp_path / "policy.yaml").write_text(yaml.safe_dump(evicting_policy()))

    def plan(objects=(), definitions=None, *, age=None, **settings):
        if age is not None:
            created = timestamp(NOW - timedelta(seconds=age))
            objects = (
                *objects,
                merged(evicting_policy(), {"metadata": {"creationTimestamp": created}}),
            )
        cluster = snapshot(*POOL, *objects, definitions=definitions or {})
        [pool] = make_plan(load_paths([tmp_path]), cluster, PlanSettings(**settings)).consolidations
        return pool.reason, len(pool.drains)

    return plan


@pytest.mark.parametrize("sign", SIGNS.values(), ids=list(SIGNS))
def test_a_new_policy_waits_where_kubex_has_left_a_sign(outcome, sign):
    assert outcome(*sign) == outcome(*sign, age=0) == ("NewPolicy", 0)
    assert outcome(*sign, age=30) == ("Consolidating", 1)
    assert outcome(*sign, own_status=frozenset({"GpuConsolidationPolicy"})) == ("Consolidating", 1)


def test_without_kubex_a_new_policy_drains_at_once(outcome):
    assert outcome() == outcome(age=0) == ("Consolidating", 1)
