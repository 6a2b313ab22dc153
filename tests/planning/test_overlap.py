"""Where policies select the same node, every protection of each holds there, and only there."""

import pytest
import yaml

from fleetpack.manifests.loader import load_paths
from fleetpack.model.consolidations import all_drains, next_drains
from fleetpack.planning.planner import make_plan
from tests.support.objects import POOL_LABEL, evicting_policy, node, pod
from tests.support.scenes import scratch, whole

CLOSED = "Sat 01:00-02:00"


@pytest.fixture
def planned(tmp_path):
    """Plans pool `a` under a strict policy, beside a wide policy that also selects pool `b`."""

    def plan(strict, wide=None, *, movers=1, **mover):
        everything = evicting_policy("all", options={"max-nodes": "100%"} | (wide or {}))
        every_pool = {"matchExpressions": [{"key": POOL_LABEL, "operator": "Exists"}]}
        everything["spec"]["nodeSelector"] = every_pool
        policies = [everything, evicting_policy("prod", options={"max-nodes": "100%"} | strict)]
        (tmp_path / "policies.yaml").write_text(yaml.safe_dump_all(policies))
        objects = [node("target"), pod("resident", "target", 0.76, card=0)]
        for name in (*(f"a{number}" for number in range(1, movers + 1)), "b1"):
            objects += [node(name, pool=name[0]), pod(f"on-{name}", name, 0.05, **mover)]
        return make_plan(load_paths([tmp_path]), whole(*objects)).consolidations

    return plan


def nodes(drains):
    return sorted(drain.node for drain in drains)


def test_policies_that_both_consent_drain_the_node_that_they_share(planned):
    assert nodes(next_drains(planned({}))) == ["a1", "b1"]


@pytest.mark.parametrize(
    ("strict", "wide", "mover"),
    [
        ({"downtime": "never"}, {}, {}),
        ({"exclude-namespaces": "te*"}, {}, {}),
        ({"exclude-pods": "app"}, {}, {}),
        ({}, {"ownerless-pods": "evict"}, {"owner": None}),
        ({}, {"disposable-volumes": "*"}, {"spec": scratch("data")}),
        ({"disposable-volumes": "tmp"}, {"disposable-volumes": "*"}, {"spec": scratch("data")}),
        ({"downtime": "never"}, {"strategy": "gpu-only"}, {}),
        ({}, {"strategy": "gpu-only"}, {"spec": scratch("data")}),
    ],
)
def test_a_wider_policy_loosens_nothing(planned, strict, wide, mover):
    assert nodes(all_drains(planned(strict, wide, **mover))) == ["b1"]


def test_a_volume_that_both_policies_give_up_is_disposable(planned):
    plans = planned(
        {"disposable-volumes": "data"}, {"disposable-volumes": "*"}, spec=scratch("data")
    )
    assert nodes(all_drains(plans)) == ["a1", "b1"]


def test_a_window_holds_for_the_wider_policy_too(planned):
    plans = planned({"window": CLOSED})
    assert nodes(next_drains(plans)) == ["b1"]
    assert nodes(all_drains(plans)) == ["a1", "b1"]


def test_max_nodes_holds_for_the_wider_policy_too(planned):
    started = nodes(next_drains(planned({"max-nodes": "1"}, movers=3)))
    assert [name[0] for name in started] == ["a", "b"]
