"""What merging a pull request would change. Its JSON is a contract, like the plan's."""

from datetime import datetime
from typing import Literal

from fleetpack.model.consolidations import Consolidation, Drain, Impact, Kept
from fleetpack.model.plan import FieldChange, PruneBrake
from fleetpack.model.resources import Ref
from fleetpack.support.problems import Problem
from fleetpack.support.records import Record

REVIEW_FORMAT = 1

# "unrelated": it changes nothing that this cluster reads.
# "validated": the manifests are valid, but it comes from a fork and so wasn't planned.
# "refused": the manifests are valid, but the cluster can't take the change.
ReviewVerdict = Literal["unrelated", "passed", "validated", "conflict", "invalid", "refused"]


class ObjectChange(Record, frozen=True):
    object: Ref
    change: Literal["added", "changed", "removed"]
    changes: tuple[FieldChange, ...] = ()  # from the base branch to the merged result
    message: str = ""


class StatusChange(Record, frozen=True):
    object: Ref
    changes: tuple[FieldChange, ...] = ()
    new_notes: tuple[str, ...] = ()
    cleared_notes: tuple[str, ...] = ()


# "down": a service has no Ready pod for a while. "data": data or running work is lost.
# "lost": a pod never comes back. "risk": nothing shows that a service survives its move.
HarmKind = Literal["down", "data", "lost", "risk"]


class Harm(Record, frozen=True, order=True):
    """What a plan costs one workload, beyond a restart."""

    kind: HarmKind
    workload: str
    message: str


class PoolChange(Record, frozen=True, kw_only=True):
    """How one pool's plan differs with the pull request merged."""

    policy: str
    merged: Consolidation | None  # None if the policy is removed or turned off
    emptied: tuple[Drain, ...] = ()  # only after the merge
    spared: tuple[Drain, ...] = ()  # only without it
    kept: tuple[Kept, ...] = ()  # the nodes that stay for a new reason
    waits: tuple[str, ...] = ()  # what the plans left out: windows, a pause and the like
    same_plan: bool = False  # the same pods move in the same way, with the change or without


class Difference(Record, frozen=True, kw_only=True):
    """All that the merged result does and the base branch doesn't, or the other way round."""

    harms: tuple[Harm, ...] = ()  # those that only the merged result does
    inherited_harms: tuple[Harm, ...] = ()  # the base branch does them too
    objects: tuple[ObjectChange, ...] = ()
    problems: tuple[Problem, ...] = ()
    inherited_problems: tuple[Problem, ...] = ()  # the base branch has them too
    fixed_errors: int = 0
    prune_brake: PruneBrake | None = None
    statuses: tuple[StatusChange, ...] = ()
    pools: tuple[PoolChange, ...] = ()
    # Over all pools: the whole plan without the merge and with it, and the pass after it.
    base: Impact = Impact()
    merged: Impact = Impact()
    next_pass: Impact = Impact()


class Review(Record, frozen=True, kw_only=True):
    """The verdict on one pull request, for one cluster."""

    format: int = REVIEW_FORMAT
    cluster: str
    pull_request: int
    head: str
    base: str
    base_branch: str
    verdict: ReviewVerdict
    message: str = ""
    snapshot_time: datetime | None = None  # None if the cluster wasn't looked at
    dated: bool = True  # if not, as for kubectl's dump, that time is only when the dump was read
    conflicts: tuple[str, ...] = ()  # files
    difference: Difference = Difference()

    @property
    def failed(self) -> bool:
        return self.verdict in ("conflict", "invalid", "refused")
