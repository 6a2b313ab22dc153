"""Nodes, their taints, and the tolerations that cover them."""

import re
from collections.abc import Iterable
from datetime import datetime

from msgspec import field

from fleetpack.model.names import DRAINED_TAINTS, DRAINING_TAINTS
from fleetpack.model.objects import Metadata, ResourceList, StatusCondition, Wire, condition_status

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


class Taint(Wire):
    key: str
    value: str = ""
    effect: str = ""
    time_added: str | None = None  # kept so that rewriting a node's taints loses nothing

    @property
    def repels(self) -> bool:
        return self.effect in ("NoSchedule", "NoExecute")

    def tolerated_by(self, tolerations: Iterable["Toleration"]) -> bool:
        return any(toleration.tolerates(self) for toleration in tolerations)

    def __str__(self) -> str:
        return f"{self.key}{f'={self.value}' if self.value else ''}:{self.effect}"


CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")


class Toleration(Wire):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator == "Exists":
            return True
        if self.operator in ("Gt", "Lt"):
            if not (_INTEGER.fullmatch(self.value) and _INTEGER.fullmatch(taint.value)):
                return False
            lead = int(taint.value) - int(self.value)
            return lead > 0 if self.operator == "Gt" else lead < 0
        return self.operator in ("", "Equal") and self.value == taint.value


class NodeSpec(Wire):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeCondition(StatusCondition):
    last_transition_time: datetime | None = None


class CachedImage(Wire):
    names: tuple[str, ...] | None = None
    size_bytes: int = 0


class NodeStatus(Wire):
    capacity: ResourceList = {}
    allocatable: ResourceList = {}
    conditions: tuple[NodeCondition, ...] = ()
    images: tuple[CachedImage, ...] = ()
    declared_features: tuple[str, ...] = ()


class Node(Wire):
    metadata: Metadata
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def readiness(self) -> str:
        """Return the status of the Ready condition: "True", "False" or "Unknown"."""
        return condition_status(self.status.conditions, "Ready")

    @property
    def ready_since(self) -> datetime | None:
        """Return when the node last became Ready, or None if it is not Ready or doesn't say."""
        ready = (c for c in self.status.conditions if (c.type, c.status) == ("Ready", "True"))
        return next((condition.last_transition_time for condition in ready), None)

    @property
    def draining_taint(self) -> Taint | None:
        return self.taint(*DRAINING_TAINTS)

    @property
    def drained_taint(self) -> Taint | None:
        return self.taint(*DRAINED_TAINTS)

    def taint(self, *keys: str) -> Taint | None:
        return next((taint for taint in self.spec.taints if taint.key in keys), None)
