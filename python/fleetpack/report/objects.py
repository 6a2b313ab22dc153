"""Writes the sections about manifests and objects. This module knows no kind by name."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from fleetpack.model.plan import FieldChange, ObjectPlan, PruneBrake
from fleetpack.report.document import (
    Block,
    Bullets,
    Folded,
    Heading,
    Paragraph,
    Span,
    Style,
    Table,
    Text,
    code,
    printable,
)
from fleetpack.support.fields import format_path
from fleetpack.support.files import file_name
from fleetpack.support.problems import Problem
from fleetpack.support.wording import counted, listed

_MOST_ROWS_UNFOLDED = 12
_MOST_CREATIONS_UNFOLDED = 6
_LONGEST_VALUE = 120
_LONGEST_LIST_SHOWN_WHOLE = 3
_ACTION_STYLES: dict[str, Style] = {  # in order of importance
    "refuse": "bad",
    "delete": "bad",
    "keep": "warn",
    "update": "warn",
    "create": "good",
}


def problem_sections(problems: Sequence[Problem], level: int = 2) -> Iterator[Block]:
    """Yield a section of the errors, and then a section of the warnings."""
    styles: dict[str, Style] = {"error": "bad", "warning": "warn"}
    for severity, style in styles.items():
        if found := [problem for problem in problems if problem.severity == severity]:
            yield Heading(Span(counted(len(found), severity), style), level)
            yield Bullets([problem_line(problem) for problem in found])


def problem_line(problem: Problem) -> Text:
    pieces: list[str | Span] = []
    for label in (code(problem.location), Span(problem.object), code(problem.field)):
        if label.text:
            pieces += [label, ": "]
    return (*pieces, problem.message)


def brake_section(brake: PruneBrake | None, level: int = 2) -> Iterator[Block]:
    """Yield the section that asks for approval of many deletions, if they need it."""
    if brake:
        yield Heading(Span("Deletions need approval", "warn"), level)
        token = () if brake.token in brake.message else (" Approval token: ", code(brake.token))
        yield Paragraph((brake.message, *token))


def action_section(objects: Sequence[ObjectPlan]) -> Iterator[Block]:
    """Yield what a pass would do to each object. Many plain creations are folded away."""
    plain = [item for item in objects if item.action == "create" and not item.message]
    folded = {item.ref for item in plain} if len(plain) > _MOST_CREATIONS_UNFOLDED else set()
    rows: list[list[Text]] = [
        [Span(action, style), code(item.ref), detail]
        for action, style in _ACTION_STYLES.items()
        for item in objects
        if item.action == action and item.ref not in folded
        for detail in change_details(item.message, item.changes if action != "create" else ())
    ]
    if rows or folded:
        yield Heading("Objects")
    if rows:
        yield change_table("Action", rows)
    if folded:
        kinds = Counter(item.kind for item in plain).most_common()
        summary = f"To create: {listed([f'{kind} ({count:,})' for kind, count in kinds])}"
        yield Folded(summary, [Bullets([code(item.ref) for item in plain])], minor=True)


def kind_sections(
    objects: Sequence[ObjectPlan], *, linked: bool = False, brief: bool = False
) -> Iterator[Block]:
    """Yield a section for each kind, with a row for each object.

    `linked` makes each name a link to its status file on the report branch. `brief` has a terminal
    leave the rows out.
    """
    by_kind: dict[str, list[ObjectPlan]] = defaultdict(list)
    for item in objects:
        if item.summary or item.notes or item.status:
            by_kind[item.kind].append(item)
    for kind, items in sorted(by_kind.items()):
        yield Heading(f"{kind} ({len(items):,})")
        table = _summary_table(items, linked)
        if len(items) <= (1 if brief else _MOST_ROWS_UNFOLDED):
            yield table
        else:
            yield from _overview(items)
            yield Folded(f"Each {kind}", [table], minor=brief, titled=True)
        if notes := _notes(items):
            yield Bullets(notes)


def status_path(item: ObjectPlan) -> str:
    """Return the path of the object's status file, within its cluster's folder."""
    name = file_name(item.name, ".yaml")
    return "/".join(filter(None, ("status", item.kind.lower(), item.namespace, name)))


def _summary_table(items: Sequence[ObjectPlan], linked: bool) -> Table:
    headings = list(dict.fromkeys(heading for item in items for heading in item.summary))
    rows: list[list[Text]] = [
        [
            Span(_name(item), "code", status_path(item) if linked and item.status else ""),
            *(item.summary.get(heading, "") for heading in headings),
        ]
        for item in sorted(items, key=lambda item: not item.notes)
    ]
    return Table(["Name", *headings], rows)


def _overview(items: Sequence[ObjectPlan]) -> Iterator[Block]:
    """Yield a count of the objects by each column that holds a few words, such as a phase."""
    lines: list[Text] = []
    for heading in items[0].summary:
        counts = Counter(filter(None, (item.summary.get(heading) for item in items)))
        if 0 < len(counts) <= 8 and all(value[0].isalpha() for value in counts):
            tally = ", ".join(f"{value} ({count:,})" for value, count in counts.most_common())
            lines.append(f"{heading}: {tally}")
    if lines:
        yield Bullets(lines)


def _notes(items: Iterable[ObjectPlan]) -> list[Text]:
    """Return the objects' notes. A note that many objects share is given once."""
    names: dict[str, list[str]] = defaultdict(list)
    for item in items:
        for note in (*item.notes, *_other_writer(item)):
            names[note].append(_name(item))
    return [(named(who), f": {note}") for note, who in names.items()]


def named(names: Sequence[str]) -> str | Span:
    return code(names[0]) if len(names) == 1 else listed(names, 3)


def _other_writer(item: ObjectPlan) -> Iterator[str]:
    if item.status_writer:
        fields = [change.field for change in item.status_changes]
        differs = f"; ours differs in {listed(fields, 4)}" if fields else ""
        yield f"{item.status_writer} writes the status, so fleetpack only reports it{differs}."


def _name(item: ObjectPlan) -> str:
    return f"{item.namespace}/{item.name}" if item.namespace else item.name


def change_details(
    message: str, changes: Iterable[FieldChange], *, new: bool = False
) -> list[Text]:
    """Return a cell for the message and one for each changed field, and at least one in all.

    The fields of a `new` object show only their new values.
    """
    details: list[Text] = [message] if message else []
    for change in changes:
        for field, before, after in _narrowed(change.field, change.before, change.after):
            details.append(
                (code(field), ": ", *((_value(after),) if new else _shift(before, after)))
            )
    return details or [""]


def change_table(heading: str, rows: Sequence[Sequence[Text]]) -> Table:
    """Return a table of rows that hold what happens, to which object, and a detail."""
    if not any(detail for _, _, detail in rows):
        return Table([heading, "Object"], [row[:2] for row in rows])
    shown = [
        ["", "", row[2]] if number and rows[number - 1][:2] == row[:2] else row
        for number, row in enumerate(rows)
    ]
    return Table([heading, "Object", "Change"], shown)


def _narrowed(field: str, before: Any, after: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yield the innermost fields that differ, with their values before and after.

    The API replaces a list whole, but a reader wants to see the item that differs.
    """
    if isinstance(before, dict) and isinstance(after, dict):
        for key in sorted(before.keys() | after.keys()):
            if before.get(key) != after.get(key):
                step = format_path(("_", key)).removeprefix("_")
                yield from _narrowed(field + step, before.get(key), after.get(key))
    elif _holds_maps(before) and _holds_maps(after) and len(before) == len(after):
        for index, (old, new) in enumerate(zip(before, after, strict=True)):
            yield from _narrowed(f"{field}[{index}]", old, new)
    else:
        yield field, before, after


def _holds_maps(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _shift(before: Any, after: Any) -> tuple[str | Span, ...]:
    if isinstance(before, list) and isinstance(after, list):
        old, new = dict.fromkeys(map(_text, before)), dict.fromkeys(map(_text, after))
        sides = {
            "gains": [i for i in new if i not in old],
            "loses": [i for i in old if i not in new],
        }
        parts = [f"{verb} {listed(items)}" for verb, items in sides.items() if items]
        if parts and max(len(before), len(after)) > _LONGEST_LIST_SHOWN_WHOLE:
            return (printable("; ".join(parts), 3 * _LONGEST_VALUE),)
    return (_value(before), " → ", _value(after))


def _value(value: Any) -> Span:
    return Span("unset", "dim") if value is None else code(printable(_text(value), _LONGEST_VALUE))


def _text(value: Any) -> str:
    return value if isinstance(value, str) and value else msgspec.json.encode(value).decode()
