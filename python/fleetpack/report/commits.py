"""Writes the report's commit messages, whose subjects say what happened."""

from collections.abc import Iterator, Sequence

from fleetpack.model.plan import ObjectPlan
from fleetpack.report import passes, phrases
from fleetpack.report.csv_files import Row
from fleetpack.report.document import printable
from fleetpack.report.ledger import News
from fleetpack.report.stored import Report
from fleetpack.support.wording import counted

_LONGEST_SUBJECT = 72


def commit_message(report: Report, previous: Report | None, news: News) -> str:
    """Return the message for a commit of `report`.

    Only names and counts appear in it, never the text of an error, because Git hosts act on words
    such as `@name` and `fixes #1`.
    """
    events = [*passes.what_was_done(report.synced, news.drains), *_changes(report, previous, news)]
    events = [_inert(event) for event in events or [_quiet_change(report, previous)]]
    subject = f"{report.cluster}: {events[0]}"
    for event in events[1:]:
        if len(subject) + len(event) + 2 <= _LONGEST_SUBJECT:
            subject += f"; {event}"
    body = [*(f"- {event}" for event in events), ""] if events[1:] else []
    source = f"Source: {report.source.branch} {report.commit}".rstrip()
    return "\n".join([printable(subject, 2 * _LONGEST_SUBJECT), "", *body, _inert(source), ""])


def _inert(text: str) -> str:
    return printable(text).replace("@", "(at)").replace("#", "")


def _changes(report: Report, previous: Report | None, news: News) -> Iterator[str]:
    if failed := passes.failures(report.problems, report.synced, report.errors):
        yield f"found {phrases.clauses(failed)}"
    elif previous and passes.failures(previous.problems, previous.synced, previous.errors):
        yield "errors cleared"
    if len(report.stranded) != len(previous.stranded if previous else ()):
        yield passes.unrecovered(report.stranded) if report.stranded else "replacements recovered"
    if news.removed:
        yield f"{_nodes(news.removed)} left the cluster after draining"
    if news.ended:
        yield f"the saving from {_nodes(news.ended)} has ended"
    if news.amended:
        yield f"more is known of the pods from {_nodes(news.amended)}"
    if report.pause != (previous.pause if previous else None):
        yield "drains paused" if report.pause else "drains resumed"
    if report.prune_brake and not (previous and previous.prune_brake):
        yield "deletions need approval"


def _nodes(rows: Sequence[Row]) -> str:
    return rows[0].get("node", "") if len(rows) == 1 else counted(len(rows), "node")


def _quiet_change(report: Report, previous: Report | None) -> str:
    if previous is None:
        return f"first report, on {counted(len(report.objects), 'object')}"
    now, before = report.fingerprints, previous.fingerprints
    if now.specs != before.specs:
        waiting = sum(item.result == "pending" for item in report.synced)
        return f"{counted(waiting, 'object')} to be applied" if waiting else "specs changed"
    if now.states != before.states:
        return _state_change(report, previous)
    if now.faults != before.faults:
        return f"now {counted(len(report.problems), 'warning')}"
    return "usage changed"


def _state_change(report: Report, previous: Report) -> str:
    before = {item.ref: _state(item) for item in previous.objects}
    changed = [item for item in report.objects if before.get(item.ref) != _state(item)]
    if len(changed) != 1:
        return f"{counted(len(changed), 'object')} changed state" if changed else "state changed"
    was = before.get(changed[0].ref, [])
    new = [word for word in _state(changed[0]) if word not in was]
    return f"{changed[0].ref} is now {new[0]}" if new else f"{changed[0].ref} changed state"


def _state(item: ObjectPlan) -> list[str]:
    reasons = [condition.get("reason") for condition in item.status.get("conditions", ())]
    return [str(word) for word in (item.status.get("phase"), *reasons) if word]
