"""Tells whether Karpenter is about to replace a node.

The node itself shows nothing until its drain begins. Its NodeClaim says that it has drifted from
its NodePool, and how old it may grow.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from fleetpack.model.nodes import Node
from fleetpack.model.objects import Object
from fleetpack.model.resources import Resource
from fleetpack.model.snapshot import Need, Snapshot
from fleetpack.support.times import parse_duration, timestamp

NODE_CLAIMS = Resource("karpenter.sh", "v1", "NodeClaim", "nodeclaims")
NEED = Need(
    NODE_CLAIMS, fields=("spec.expireAfter", "status.nodeName", "status.conditions"), optional=True
)

# A node counts as expiring for its last day, or for the last tenth of its life if that is shorter,
# so that a pool of short-lived nodes still has destinations.
_LONGEST_NOTICE = timedelta(days=1)
_PARTS_OF_LIFE = 10


def retirement(snapshot: Snapshot, node: Node) -> str:
    """Say why Karpenter will soon replace the node, or return "" if nothing shows that."""
    for claim in snapshot.grouped(NODE_CLAIMS, _node_name, node.name):
        if claim.metadata.deletion_timestamp:
            return "its NodeClaim is being deleted"
        if _has_drifted(claim):
            return "it has drifted, so Karpenter will replace it"
        if end := _near_expiry(claim, snapshot.time):
            return f"Karpenter lets it expire at {timestamp(end)}"
    return ""


def _node_name(claim: Object) -> Iterator[str]:
    if isinstance(name := claim.status.get("nodeName"), str):
        yield name


def _has_drifted(claim: Object) -> bool:
    conditions = claim.status.get("conditions")
    return isinstance(conditions, list) and any(
        isinstance(each, dict) and (each.get("type"), each.get("status")) == ("Drifted", "True")
        for each in conditions
    )


def _near_expiry(claim: Object, now: datetime) -> datetime | None:
    """Return when the claim expires, if that is soon."""
    if (created := claim.metadata.creation_timestamp) is None:
        return None
    try:
        life = parse_duration(str(claim.spec.get("expireAfter")))
        end = created + life
    except (ValueError, OverflowError):  # as for `Never`
        return None
    return end if end - now < min(_LONGEST_NOTICE, life / _PARTS_OF_LIFE) else None
