"""Room that a plan must leave to pods that are, or soon will be, without a node."""

import pytest

from tests.support.objects import POOL_LABEL, TERMINATING, node, pod
from tests.support.scenes import ZONE, away_from, beside, drained, kept, pair, plan, tainted

LEAVING = tainted("karpenter.sh/disrupted")


@pytest.mark.parametrize(("owner", "drains"), [("StatefulSet", []), ("ReplicaSet", ["source"])])
def test_a_stateful_pod_keeps_its_claim_while_it_terminates(owner, drains):
    going = pod("web-0", "old", 0.2, owner=owner, metadata=TERMINATING)
    assert drained(plan(*pair(), node("old", **LEAVING), going)) == drains


def test_a_pod_on_a_leaving_node_is_not_in_its_own_way():
    zone = {"labels": {ZONE: "east"}}
    going = pod("web", "old", 0.2, spec=away_from("web", ZONE))
    scene = [*pair(source=zone, target=zone), node("old", **zone, **LEAVING), going]
    assert kept(plan(*scene)).message.endswith("is held for the waiting pod team/web")


def test_a_pending_pod_is_not_given_the_room_that_is_promised_to_another():
    nominee = pod("nominee", gpus=1, status={"nominatedNodeName": "promised"})
    promised = [node("promised"), pod("small", "promised", 0.8), nominee]
    waiting = pod("waiting", fraction=0.2, spec={"nodeSelector": {POOL_LABEL: "a"}})
    assert kept(plan(*pair(), *promised, waiting)).message.endswith("and team/waiting")


def test_a_peer_that_may_not_last_still_ends_the_exception_for_the_first_pod():
    east, west = ({"labels": {ZONE: zone}} for zone in ("east", "west"))
    scene = pair(source=east, target=west, workload="web", spec=beside("web", ZONE))
    assert drained(plan(*scene)) == ["source"]
    peer = pod("peer", "full", gpus=1, workload="web", metadata=TERMINATING)
    assert drained(plan(*scene, node("full", **east), peer)) == []
