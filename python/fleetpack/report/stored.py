"""Defines report.json, which has the shape of a plan and says what the pass made of that plan."""

from contextlib import suppress
from datetime import datetime
from typing import TypeVar

import msgspec

from fleetpack.model.consolidations import Consolidation
from fleetpack.model.history import DrainOutcome, Pause, Stranded
from fleetpack.model.inventory import Source
from fleetpack.model.outcome import Outcome, Synced
from fleetpack.model.plan import ObjectPlan, PruneBrake
from fleetpack.report.fingerprints import Fingerprints, public_object
from fleetpack.report.passes import all_problems, objects_after
from fleetpack.support.fields import Json
from fleetpack.support.problems import Problem
from fleetpack.support.records import DamagedRecordError, Record, read_versioned

REPORT_FORMAT = 1

_SINCE = "lastTransitionTime"
_T = TypeVar("_T")


class Header(Record, frozen=True, kw_only=True):
    """The part of the report that tells whether a pass has news. An idle pass decodes no more."""

    format: int = REPORT_FORMAT
    time: datetime
    cluster_uid: str = ""  # of the cluster that owns the folder; a report may name none
    fingerprints: Fingerprints = Fingerprints()
    awaiting_removal: tuple[str, ...] = ()  # UIDs of the emptied Nodes that are still there
    emptied_nodes: tuple[str, ...] = ()  # their names
    pool_limits: dict[str, int] = {}  # unused, but stored reports have it and must open whole
    # By policy, for the pools whose savings are metered: a digest of their nodes' names.
    metered_nodes: dict[str, str] = {}


class Summary(Header, frozen=True, kw_only=True):
    """The report without its objects, which are most of the file."""

    cluster: str
    source: Source
    commit: str
    planned_at: datetime | None = None  # before `time` while the manifests don't load
    errors: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    pause: Pause | None = None
    prune_brake: PruneBrake | None = None
    synced: tuple[Synced, ...] = ()
    drains: tuple[DrainOutcome, ...] = ()
    stranded: tuple[Stranded, ...] = ()
    consolidations: tuple[Consolidation, ...] = ()  # what the pass set out to do
    settled: tuple[Consolidation, ...] | None = None  # what is left, where that differs

    @property
    def pools(self) -> tuple[Consolidation, ...]:
        return self.consolidations if self.settled is None else self.settled


class Report(Summary, frozen=True, kw_only=True):
    objects: tuple[ObjectPlan, ...] = ()


def decode(content: bytes | None, path: str, shape: type[_T]) -> _T | None:
    """Return the report in the given shape, or None if the file is missing or damaged.

    Such a file can be made anew. A report from a later release is refused instead.
    """
    if content is None:
        return None
    with suppress(DamagedRecordError):
        return read_versioned(path, content, shape, REPORT_FORMAT)
    return None


def new_report(outcome: Outcome, previous: Report | None, header: Header) -> Report:
    """Return the pass's report. If the pass could not plan, the last plan is carried over."""
    report = Report(
        **msgspec.structs.asdict(header),
        cluster=outcome.cluster,
        source=outcome.source,
        commit=outcome.commit,
        errors=outcome.errors,
        problems=all_problems(outcome),
        pause=outcome.pause,
        synced=outcome.synced,
        drains=outcome.drains,
        stranded=outcome.stranded,
    )
    if plan := outcome.plan:
        settled = outcome.settled or plan
        earlier = {item.ref: item for item in previous.objects} if previous else {}
        objects = (public_object(item) for item in objects_after(plan, settled))
        same = settled.consolidations == plan.consolidations
        return msgspec.structs.replace(
            report,
            planned_at=outcome.time,
            prune_brake=settled.prune_brake,
            objects=tuple(_with_steady_times(item, earlier.get(item.ref)) for item in objects),
            consolidations=plan.consolidations,
            settled=None if same else settled.consolidations,
        )
    if previous is None:
        return report
    return msgspec.structs.replace(
        report,
        planned_at=previous.planned_at,
        objects=tuple(_at_rest(item) for item in previous.objects if item.status),
        consolidations=tuple(map(_postponed, previous.pools)),
    )


def _with_steady_times(item: ObjectPlan, earlier: ObjectPlan | None) -> ObjectPlan:
    """Return the object with the last report's time on each condition that has not changed.

    Every plan puts new times on a status that another controller writes, which would rewrite the
    status file in every commit.
    """
    if not (item.status_writer and earlier and item.status.get("conditions")):
        return item

    def state(condition: Json) -> tuple[object, ...]:
        return condition.get("type"), condition.get("status"), condition.get("reason")

    since = {state(old): old.get(_SINCE) for old in earlier.status.get("conditions", ())}
    conditions = [
        {**condition, _SINCE: since.get(state(condition)) or condition.get(_SINCE)}
        for condition in item.status["conditions"]
    ]
    return msgspec.structs.replace(item, status={**item.status, "conditions": conditions})


def _at_rest(item: ObjectPlan) -> ObjectPlan:
    return msgspec.structs.replace(item, action="unchanged", changes=(), message="")


def _postponed(pool: Consolidation) -> Consolidation:
    """Return the pool with every drain left for later: a pass without manifests starts none."""
    return msgspec.structs.replace(pool, drains=(), later=(*pool.drains, *pool.later))
