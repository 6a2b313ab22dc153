"""Pods are packed onto the nodes that must stay anyway."""

import pytest

from tests.support.objects import node, pod
from tests.support.scenes import ALL_NODES, away_from, default_plan, moves

NOTEBOOK = {"labels": {"notebook-name": "mine"}}
PREPAID = {"labels": {"karpenter.sh/capacity-type": "reserved"}}
PLAIN = {"downtime": "allow", "surge": "never", "max_nodes": ALL_NODES}
both_strategies = pytest.mark.parametrize("strategy", ["first-fit", "optimal"])


def scene(share, mover=None, on_node=None, **resident):
    """Best fit alone would choose `full`."""
    return [
        *(node("source"), node("full"), node("roomy", **on_node or {})),
        pod("mover", "source", 0.1, **mover or {}),
        pod("service", "full", 0.9),
        pod("resident", "roomy", share, **resident),
    ]


@both_strategies
@pytest.mark.parametrize("share", [0.2, 0.8])
def test_a_node_with_a_notebook_is_filled_first(strategy, share):
    plan = default_plan(*scene(share, **NOTEBOOK), strategy=strategy, **PLAIN)
    assert moves(plan) == {"mover": "roomy"}


def test_so_is_a_prepaid_node():
    assert moves(default_plan(*scene(0.8, on_node=PREPAID), **PLAIN)) == {"mover": "roomy"}


def test_a_node_whose_job_will_end_is_not_preferred():
    job = {"owner": "Job", "spec": {"restartPolicy": "Never"}}
    assert moves(default_plan(*scene(0.2, **job), **PLAIN)) == {"mover": "full"}


@both_strategies
def test_the_preference_breaks_no_rule_between_pods(strategy):
    objects = scene(0.2, mover={"spec": away_from("resident")}, **NOTEBOOK)
    assert moves(default_plan(*objects, strategy=strategy, **PLAIN)) == {"mover": "full"}
