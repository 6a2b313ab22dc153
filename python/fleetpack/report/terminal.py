"""Blocks as text for a terminal or a log."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from fleetpack.report.document import (
    Block,
    Bullets,
    Folded,
    Heading,
    Paragraph,
    Sketch,
    Span,
    Table,
    Text,
    left_out,
    spans,
)

_COLORS = {"strong": "1", "code": "36", "dim": "2", "good": "32", "warn": "33", "bad": "1;31"}
_INDENT = "  "
_MOST_LINES = 88
_DETAIL = ((20, 20), (20, 5), (20, 0))  # the rows shown of a table, and of a folded one
_FOLDED_HINT = "For the details, use -o markdown, -o json or `fleetpack explain NODE`."
_GAP = 2
_NARROWEST_COLUMN = 12

_Line = list[Span]


def to_terminal(blocks: Iterable[Block], *, color: bool = False, width: int = 100) -> str:
    """What is folded on a web page is shown too, as far as the whole stays short."""
    blocks = list(blocks)
    for rows, folded_rows in _DETAIL:
        lines = list(_Layout(max(width, 40), rows, folded_rows).blocks(blocks))
        if len(lines) <= _MOST_LINES:
            break
    if any(isinstance(block, Folded) and (block.minor or not folded_rows) for block in blocks):
        lines += [[], [Span(_INDENT + _FOLDED_HINT, "dim")]]
    return "\n".join(_paint(line, color).rstrip() for line in lines).strip("\n") + "\n"


@dataclass(frozen=True)
class _Layout:
    width: int
    rows: int
    folded_rows: int

    def blocks(self, blocks: Iterable[Block]) -> Iterator[_Line]:
        previous: Block | None = None
        for block in blocks:
            joined = isinstance(previous, Heading) and not isinstance(block, Heading)
            if isinstance(block, Folded) and (block.minor or not self.folded_rows):
                if block.titled:
                    continue
                joined = True
            if previous and not joined:
                yield []
            yield from self._block(block)
            previous = block

    def _block(self, block: Block) -> Iterator[_Line]:
        match block:
            case Heading(text):
                bold = [Span(s.text, "strong") if s.style == "plain" else s for s in spans(text)]
                yield from _wrap(bold, self.width)
            case Paragraph(text, wraps=False):
                yield spans(text)
            case Paragraph(text):
                yield from self._indented(text, _INDENT)
            case Bullets(items):
                for item in items[: self.rows]:
                    yield from self._indented(item, _INDENT + "- ")
                yield from self._more(len(items), self.rows)
            case Table():
                yield from self._table(block)
            case Sketch():
                yield from ([Span(_INDENT), *spans(line)] for line in block.at(self.width))
            case Folded(summary, blocks, minor) if self.folded_rows and not minor:
                yield from self._indented(Span(summary, "strong"), _INDENT)
                yield from replace(self, rows=self.folded_rows).blocks(blocks)
            case Folded(summary):
                yield from self._indented(summary, _INDENT + "- ")

    def _indented(self, text: Text, lead: str) -> Iterator[_Line]:
        for number, line in enumerate(_wrap(spans(text), self.width - len(lead))):
            yield [Span(" " * len(lead) if number else lead), *line]

    def _more(self, total: int, shown: int) -> Iterator[_Line]:
        if more := left_out(total, shown):
            yield [Span(f"{_INDENT}{more} (-o json has them all)", "dim")]

    def _table(self, table: Table) -> Iterator[_Line]:
        head = [Span(heading, "dim") for heading in table.headings]
        short = table.essential is not None and self.folded_rows < self.rows
        shown = min(table.essential or 0, _DETAIL[0][0]) if short else self.rows
        shown = min(shown, table.most or shown)
        rows = [[spans(cell) for cell in row] for row in (head, *table.rows[:shown])]
        widths = _column_widths(rows, self.width - len(_INDENT))
        for row in rows:
            cells = [_wrap(cell, width) for cell, width in zip(row, widths, strict=True)]
            for number in range(max(map(len, cells))):
                line = [Span(_INDENT)]
                for cell, width in zip(cells, widths, strict=True):
                    part = cell[number] if number < len(cell) else []
                    line += [*part, Span(" " * max(width + _GAP - _length(part), 1))]
                yield line
        yield from self._more(len(table.rows), shown)


def _column_widths(rows: Sequence[Sequence[_Line]], room: int) -> list[int]:
    """The widest columns give way until the table fits, but words are never split."""
    columns = list(zip(*rows, strict=True))
    widths = [max(map(_length, column)) for column in columns]
    words = [[_length(word) for cell in column for word in _words(cell)] for column in columns]
    floors = [max([_NARROWEST_COLUMN, *lengths]) for lengths in words]
    for _ in range(sum(widths) + _GAP * (len(widths) - 1) - room):
        loose = [index for index, width in enumerate(widths) if width > floors[index]]
        if not loose:
            break
        widths[max(loose, key=widths.__getitem__)] -= 1
    return widths


def _words(line: _Line) -> list[_Line]:
    words: list[_Line] = [[]]
    for span in line:
        for piece in re.split(r"( +)", span.text):
            if piece.startswith(" "):
                words.append([])
            elif piece:
                words[-1].append(Span(piece, span.style))
    return [word for word in words if word]


def _wrap(line: _Line, width: int) -> list[_Line]:
    if _length(line) <= width:
        return [line]
    lines: list[_Line] = []
    for word in _words(line):
        if lines and _length(lines[-1]) + 1 + _length(word) <= width:
            lines[-1] += [Span(" "), *word]
        else:
            lines.append(word)
    return lines


def _length(line: _Line) -> int:
    return sum(len(span.text) for span in line)


def _paint(line: _Line, color: bool) -> str:
    return "".join(
        f"\x1b[{_COLORS[span.style]}m{span.text}\x1b[0m"
        if color and span.style in _COLORS
        else span.text
        for span in line
    )
