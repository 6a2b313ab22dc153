"""Writes what `status` prints: how the last pass went, and what is under way."""

from collections.abc import Iterator
from datetime import datetime

from fleetpack.model.outcome import ClusterStatus, LastPass
from fleetpack.report.document import Block, Bullets, Paragraph, Span, Text, code
from fleetpack.report.passes import error_section, stranded_section
from fleetpack.support.times import format_duration, timestamp
from fleetpack.support.wording import counted, listed


def status_document(status: ClusterStatus) -> Iterator[Block]:
    last = status.last_pass
    if last is None:
        yield Paragraph(("No pass has finished in the namespace ", code(status.namespace), "."))
    else:
        verdict = Span("succeeded", "good") if last.succeeded else Span("failed", "bad")
        when = _ago(last.time, status.time)
        yield Paragraph(("The last pass ", verdict, f" {when}. {last.summary}".rstrip()))
    if facts := [*(_about_pass(last, status.time) if last else ()), *_about_fleet(status)]:
        yield Bullets(facts)
    yield from stranded_section(status.stranded)
    yield from error_section(last.errors if last else ())


def _about_pass(last: LastPass, now: datetime) -> Iterator[Text]:
    if last.source:
        yield ("Commit ", code(last.commit[:7]), f" of {last.source}")
    if not last.succeeded:
        yield f"Last success: {_ago(last.last_success, now) if last.last_success else 'never'}"


def _about_fleet(status: ClusterStatus) -> Iterator[Text]:
    if status.running:
        yield ("Running now: ", code(status.running))
    if pause := status.pause:
        until = timestamp(pause.until) if pause.until else "resumed"
        yield (Span("Paused", "warn"), f" by {pause.by} until {until}: {pause.reason}")
    for node, wait in sorted(status.waits.items()):
        yield (Span("Draining", "warn"), " ", code(node), f": {wait}")
    if others := [node for node in status.draining if node not in status.waits]:
        yield (Span("Draining", "warn"), f": {listed(others)}")
    if status.drained:
        yield f"Emptied: {listed(status.drained)}"
    for node, aside in sorted(status.set_aside.items()):
        yield (code(node), f" is left alone until {timestamp(aside.until)}: {aside.message}")
    if status.unpublished:
        yield Span(f"{counted(len(status.unpublished), 'drain')} not yet published", "warn")


def _ago(time: datetime, now: datetime) -> str:
    return f"{format_duration(now - min(time, now))} ago ({timestamp(time)})"
