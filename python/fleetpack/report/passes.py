"""Writes the sections about what a pass did, and the same in one sentence."""

import math
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from datetime import timedelta

from msgspec.structs import replace

from fleetpack.model.history import DrainOutcome, Landing, Stranded
from fleetpack.model.outcome import Outcome, Synced
from fleetpack.model.plan import ObjectPlan, Plan
from fleetpack.report import phrases
from fleetpack.report.document import (
    Block,
    Bullets,
    Heading,
    Paragraph,
    Span,
    Style,
    Table,
    Text,
    code,
)
from fleetpack.report.objects import change_details, change_table
from fleetpack.rules.goals import GOALS
from fleetpack.support.problems import Problem
from fleetpack.support.times import format_duration
from fleetpack.support.wording import counted

APPLIED = ("created", "updated", "deleted")
_SYNC_STYLES: dict[str, Style] = {  # in order of importance
    "failed": "bad",
    "conflict": "bad",
    "deleted": "warn",
    "pending": "warn",
    "updated": "good",
    "created": "good",
}
_DRAIN_STYLES: dict[str, Style] = {
    "drained": "good",
    "in-progress": "warn",
    "vetoed": "warn",
    "released": "warn",
}


def all_problems(outcome: Outcome) -> tuple[Problem, ...]:
    """Return the problems that remain after the pass, without those that applying Git ended."""
    plan = outcome.settled or outcome.plan
    return tuple(dict.fromkeys((*outcome.problems, *(plan.problems if plan else ()))))


def failures(
    problems: Sequence[Problem], synced: Sequence[Synced], errors: Sequence[str]
) -> list[str]:
    """Return a phrase for each sort of failure, such as "2 conflicts". A good pass has none."""
    invalid = sum(problem.severity == "error" for problem in problems)
    results = Counter(item.result for item in synced)
    counts = {
        "manifest error": invalid,
        "failed object": results["failed"],
        "conflict": results["conflict"],
        "error": len(errors),
    }
    return [counted(count, noun) for noun, count in counts.items() if count]


def what_was_done(
    synced: Sequence[Synced], drains: Sequence[DrainOutcome], ended_earlier: Container[str] = ()
) -> list[str]:
    """Return clauses such as "emptied gpu-3 (2 GPUs, 3 evictions)" and "created 4 objects".

    `ended_earlier` has the ids of the drains that earlier passes ended, which this pass only
    followed up.
    """
    done = []
    earlier = [drain for drain in drains if drain.id in ended_earlier]
    drains = [drain for drain in drains if drain.id not in ended_earlier]
    ended = [drain for drain in drains if drain.result == "drained"]
    if emptied := [drain for drain in ended if GOALS[drain.goal].needs_whole_node or drain.gpus]:
        done.append(f"emptied {_nodes(emptied)} ({_size(emptied)})")
    for name, goal in sorted(GOALS.items()):
        if some := [drain for drain in ended if drain.goal == name and drain not in emptied]:
            done.append(f"{goal.done_in_part} {_nodes(some)} ({_size(some)})")
    verbs = {"in-progress": "still draining", "released": "gave up on", "vetoed": "did not drain"}
    for result, verb in verbs.items():
        if some := [drain for drain in drains if drain.result == result]:
            why = f" ({some[0].reason})" if len(some) == 1 and some[0].reason else ""
            done.append(f"{verb} {_nodes(some)}{why}")
    if earlier:
        noun = "drain" if len(earlier) == 1 else "drains"
        done.append(f"followed up the earlier {noun} of {_nodes(earlier)}")
    for result in APPLIED:
        if refs := [item.object for item in synced if item.result == result]:
            done.append(f"{result} {refs[0] if len(refs) == 1 else counted(len(refs), 'object')}")
    return done


def _nodes(drains: Sequence[DrainOutcome]) -> str:
    return drains[0].node if len(drains) == 1 else counted(len(drains), "node")


def _size(drains: Sequence[DrainOutcome]) -> str:
    gpus = sum(drain.gpus for drain in drains)
    down = {moved.workload for d in drains for moved in d.landings if moved.downtime_seconds}
    parts = [
        counted(gpus, "GPU") if gpus else "",
        counted(sum(drain.evictions for drain in drains), "eviction"),
        f"{counted(len(down), 'service')} down" if down else "",
    ]
    return ", ".join(filter(None, parts))


def summarize(outcome: Outcome) -> str:
    """Return one sentence on what the pass did."""
    done = what_was_done(outcome.synced, outcome.drains, outcome.ended_earlier)
    if waiting := sum(item.result == "pending" for item in outcome.synced):
        done.append(f"left {counted(waiting, 'object')} to be applied")
    if failed := failures(all_problems(outcome), outcome.synced, outcome.errors):
        done.append(f"found {phrases.clauses(failed)}")
    if outcome.stranded:
        done.append(f"found that {unrecovered(outcome.stranded)}")
    return phrases.sentence(phrases.clauses(done) or "nothing to do")


def error_section(errors: Sequence[str], level: int = 2) -> Iterator[Block]:
    if errors:
        yield Heading(Span("What failed", "bad"), level)
        yield Bullets(errors)


def unrecovered(stranded: Sequence[Stranded]) -> str:
    """Return a clause such as "1 replacement has no node", or "... has not recovered"."""
    count = counted(len(stranded), "replacement has", "replacements have")
    return f"{count} {'not recovered' if any(entry.node for entry in stranded) else 'no node'}"


def stranded_section(stranded: Sequence[Stranded], level: int = 2) -> Iterator[Block]:
    """Yield the replacements that have no node or have failed. They stop all evictions."""
    if not stranded:
        return
    yield Heading(Span(f"{unrecovered(stranded)}, so nothing is evicted", "bad"), level)
    rows: list[list[Text]] = [
        [code(entry.pod), code(entry.policy), phrases.moment(entry.since), entry.message]
        for entry in stranded
    ]
    yield Table(["Pod", "Policy", "Since", "Why"], rows)
    if any(entry.node for entry in stranded):
        yield Paragraph(("Repair the workload, or run ", code("fleetpack resume"), " to go on."))


def sync_section(synced: Sequence[Synced], level: int = 2) -> Iterator[Block]:
    rows: list[list[Text]] = [
        [Span(result, style), code(item.object), detail]
        for result, style in _SYNC_STYLES.items()
        for item in synced
        if item.result == result
        for detail in change_details(item.message, item.changes if result != "created" else ())
    ]
    if rows:
        yield Heading("Sync", level)
        yield change_table("Result", rows)


def drain_section(drains: Sequence[DrainOutcome], level: int = 2) -> Iterator[Block]:
    if not drains:
        return
    yield Heading("Drains", level)
    yield Bullets([_drain_line(drain) for drain in drains])
    rows: list[list[Text]] = [
        [code(landing.pod), code(drain.node), _landed(landing), _method(landing)]
        for drain in drains
        for landing in drain.landings
        if landing.evicted
    ]
    if rows:
        yield Table(["Evicted pod", "From", "To", "How"], rows)


def _drain_line(drain: DrainOutcome) -> Text:
    why = ": ".join(filter(None, (drain.reason, drain.message)))
    note = GOALS[drain.goal].note
    arrivals = "".join(
        f". {arrival.pod} started on {arrival.node}" for arrival in drain.arrivals if arrival.node
    )
    size = f" ({note}; {_size([drain])})" if note else f" ({_size([drain])})"
    result = Span(drain.result, _DRAIN_STYLES[drain.result])
    return (code(drain.node), " ", result, size, arrivals, f". {why}" if why else "")


def _method(landing: Landing) -> Text:
    if not landing.downtime_seconds:
        return landing.method
    down = format_duration(timedelta(seconds=math.ceil(landing.downtime_seconds)))
    return (landing.method, Span(f" (down for {down})", "warn"))


def _landed(landing: Landing) -> Text:
    if landing.actual is None:
        return "not placed yet" if landing.planned else Span("will not come back", "bad")
    expected = landing.predicted or landing.planned
    if expected in (None, landing.actual):
        return code(landing.actual)
    return (code(landing.actual), " (expected ", code(expected), ")")


def objects_after(plan: Plan, settled: Plan) -> tuple[ObjectPlan, ...]:
    """Return each object with its action in the pass and its status after the pass.

    An object that the pass deleted has no status.
    """
    remaining = {item.ref: item for item in settled.objects}
    joined = []
    for item in plan.objects:
        if after := remaining.pop(item.ref, None):
            message = item.message or after.message
            joined.append(replace(after, action=item.action, changes=item.changes, message=message))
        else:
            joined.append(replace(item, status={}, summary={}, notes=(), details={}))
    return (*joined, *remaining.values())
