"""What a pass would do. Its JSON is a contract: fields may be added, never changed."""

from datetime import datetime
from typing import Any, Literal

from fleetpack.model.consolidations import Blocker, BlockerGroup, Consolidation, Method, Move
from fleetpack.model.resources import Ref
from fleetpack.support.fields import Json
from fleetpack.support.problems import Problem
from fleetpack.support.records import Record

PLAN_FORMAT = 1

# "delete": left Git, and prune would remove it. "keep": left Git, but stays; `message` says why.
# "refuse": the change in Git can't be applied; `message` says why.
Action = Literal["create", "update", "unchanged", "delete", "keep", "refuse"]


class FieldChange(Record, frozen=True):
    field: str
    before: Any  # None where absent; private values are masked
    after: Any


class ObjectPlan(Record, frozen=True, kw_only=True):
    kind: str
    name: str
    namespace: str | None = None
    action: Action
    status: Json = {}
    message: str = ""
    file: str = ""
    changes: tuple[FieldChange, ...] = ()  # from the cluster to Git
    status_changes: tuple[FieldChange, ...] = ()  # from the cluster's status to ours
    status_writer: str | None = None  # another manager, whose status we leave alone
    summary: dict[str, str] = {}  # its row in the kind's table: heading -> cell
    notes: tuple[str, ...] = ()
    details: Json = {}

    @property
    def ref(self) -> Ref:
        return Ref(self.kind, self.name, self.namespace or "")


class PruneBrake(Record, frozen=True):
    """So much would be deleted that someone must approve this very set."""

    message: str
    token: str
    out_of: int = 0  # the size of the inventory that the deletions are weighed against


class Plan(Record, frozen=True, kw_only=True):
    format: int = PLAN_FORMAT
    time: datetime  # the snapshot's
    objects: tuple[ObjectPlan, ...] = ()
    consolidations: tuple[Consolidation, ...] = ()
    problems: tuple[Problem, ...] = ()
    prune_brake: PruneBrake | None = None
    skipped: dict[str, int] = {}
    holds: tuple[BlockerGroup, ...] = ()  # a pass and a review leave them out
    dated: bool = True  # these two are the snapshot's
    missing_pods: str = ""

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]


class NodeVerdict(Record, frozen=True):
    policy: str
    drains: bool  # whether the whole plan empties the node
    reason: str
    message: str
    moves: tuple[Move, ...] = ()
    arrivals: tuple[str, ...] = ()  # the pods that the plan sends here
    blockers: tuple[Blocker, ...] = ()


class Explanation(Record, frozen=True, kw_only=True):
    format: int = 1
    node: str
    verdicts: tuple[NodeVerdict, ...]  # empty if no policy selects the node
    policies: int  # how many there are
    warnings: tuple[str, ...] = ()
    holds: tuple[BlockerGroup, ...] = ()  # those that this node is among


class PodVerdict(Record, frozen=True, kw_only=True):
    """What the plan does with one pod of a workload."""

    pod: str
    node: str | None
    policy: str | None = None  # None if no policy selects the pod's node
    reason: str  # "Drain" in the next pass, "Later", or why the pod or its node stays
    message: str
    move: Move | None = None  # None if the pod stays
    # How the pod moves or, if it stays, how it would once its node is emptied. None if it can't.
    method: Method | None = None
    downtime: bool = False  # whether that move takes the service down
    blockers: tuple[Blocker, ...] = ()  # the pod's own, which keep it wherever it runs


class WorkloadExplanation(Record, frozen=True, kw_only=True):
    format: int = 1
    workload: str  # namespace/Kind/name
    pods: tuple[PodVerdict, ...]
    policies: int  # how many there are
    warnings: tuple[str, ...] = ()
