import pytest

from fleetpack.fleet.node_sets import NodeSets
from fleetpack.model.nodes import Node, Taint, Toleration
from fleetpack.model.objects import Metadata
from fleetpack.model.selectors import LabelSelector, NodeSelector, NodeSelectorTerm, Requirement

LABELS = {"pool": "batch-l40s", "cores": "16"}


@pytest.mark.parametrize(
    ("key", "operator", "values", "matches"),
    [
        ("pool", "In", ("batch-l40s", "x"), True),
        ("pool", "In", ("batch-*",), False),
        ("zone", "In", ("",), False),
        ("zone", "NotIn", ("a",), True),
        ("pool", "Exists", (), True),
        ("pool", "DoesNotExist", (), False),
        ("cores", "Gt", ("8",), True),
        ("cores", "Gt", ("16",), False),
        ("cores", "Lt", ("100",), True),
        ("pool", "Lt", ("100",), False),
        ("pool", "Like", ("batch-l40s",), False),
    ],
)
def test_operators(key, operator, values, matches):
    assert Requirement(key, operator, values).matches(LABELS) is matches


def test_wildcards_work_only_where_asked_for():
    assert Requirement("pool", "In", ("batch-*",)).matches(LABELS, wildcards=True)
    assert not Requirement("pool", "NotIn", ("*-l40s",)).matches(LABELS, wildcards=True)
    assert not Requirement("zone", "In", ("*",)).matches(LABELS, wildcards=True)


def test_an_empty_label_selector_matches_all_but_an_empty_node_term_none():
    assert LabelSelector().matches(LABELS)
    sets = NodeSets([Node(Metadata("n1", labels=LABELS))])
    assert (sets.matching(None), sets.matching(NodeSelector((NodeSelectorTerm(),)))) == (1, 0)


@pytest.mark.parametrize(
    ("toleration", "tolerates"),
    [
        (Toleration(operator="Exists"), True),
        (Toleration(key="gpu", value="a"), True),
        (Toleration(key="gpu"), False),
        (Toleration(key="gpu", operator="Exists", effect="NoExecute"), False),
        (Toleration(key="cpu", operator="Exists"), False),
    ],
)
def test_tolerations(toleration, tolerates):
    assert toleration.tolerates(Taint("gpu", "a", "NoSchedule")) is tolerates
