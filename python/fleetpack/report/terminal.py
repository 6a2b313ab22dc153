"""Writes a document's blocks as text for a terminal or a log.

This module chooses how much of each block to show, and rich wraps the text and aligns the tables.
"""

import io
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
_MOST_ROWS = 20
_FOLDED_ROWS = (_MOST_ROWS, 5, 0)  # tried in turn, until the output is short enough
_FOLDED_HINT = "For the details, use -o markdown, -o json or `fleetpack explain NODE`."
_GAP = 2
_NARROWEST_COLUMN = 12


def to_terminal(blocks: Iterable[Block], *, color: bool = False, width: int = 100) -> str:
    """Return the blocks as lines of at most `width` characters, unless one word is longer.

    What a web page would fold away is shown too, as far as the whole output stays short.
    """
    blocks = list(blocks)
    for folded_rows in _FOLDED_ROWS:
        layout = _Layout(max(width, 40), color, _MOST_ROWS, folded_rows)
        lines = list(layout.blocks(blocks))
        if len(lines) <= _MOST_LINES:
            break
    if any(isinstance(block, Folded) and (block.minor or not folded_rows) for block in blocks):
        lines += ["", _INDENT + layout.paint(Span(_FOLDED_HINT, "dim"))]
    return "\n".join(line.rstrip() for line in lines).strip("\n") + "\n"


@dataclass(frozen=True)
class _Layout:
    """One attempt at the output, with a limit on the rows of each table and list."""

    width: int
    color: bool
    rows: int
    folded_rows: int  # the limit inside a Folded block; with 0, only its summary is shown

    def blocks(self, blocks: Iterable[Block]) -> Iterator[str]:
        previous: Block | None = None
        for block in blocks:
            joined = isinstance(previous, Heading) and not isinstance(block, Heading)
            if isinstance(block, Folded) and (block.minor or not self.folded_rows):
                if block.titled:
                    continue
                joined = True
            if previous and not joined:
                yield ""
            yield from self._block(block)
            previous = block

    def paint(self, text: Text) -> str:
        """Return the text on one line, with the terminal's colour codes if colour is on."""
        return "".join(
            f"\x1b[{_COLORS[span.style]}m{span.text}\x1b[0m"
            if self.color and span.style in _COLORS
            else span.text
            for span in spans(text)
        )

    def _block(self, block: Block) -> Iterator[str]:
        match block:
            case Heading(text):
                bold = (Span(s.text, "strong") if s.style == "plain" else s for s in spans(text))
                yield from self._aligned([[tuple(bold)]], "")
            case Paragraph(text, wraps=False):
                yield self.paint(text)
            case Paragraph(text):
                yield from self._aligned([[text]], _INDENT)
            case Bullets(items):
                for item in items[: self.rows]:
                    yield from self._aligned([[item]], _INDENT + "- ")
                yield from self._more(len(items), self.rows)
            case Table():
                yield from self._table(block)
            case Sketch():
                yield from (_INDENT + self.paint(line) for line in block.at(self.width))
            case Folded(summary, blocks, minor) if self.folded_rows and not minor:
                yield from self._aligned([[Span(summary, "strong")]], _INDENT)
                yield from replace(self, rows=self.folded_rows).blocks(blocks)
            case Folded(summary):
                yield from self._aligned([[summary]], _INDENT + "- ")

    def _more(self, total: int, shown: int) -> Iterator[str]:
        if more := left_out(total, shown):
            yield _INDENT + self.paint(Span(f"{more} (-o json has them all)", "dim"))

    def _table(self, table: Table) -> Iterator[str]:
        short = table.essential is not None and self.folded_rows < self.rows
        shown = min(table.essential or 0, _MOST_ROWS) if short else self.rows
        shown = min(shown, table.most or shown)
        headings = [Span(heading, "dim") for heading in table.headings]
        yield from self._aligned([headings, *table.rows[:shown]], _INDENT)
        yield from self._more(len(table.rows), shown)

    def _aligned(self, rows: Sequence[Sequence[Text]], lead: str) -> Iterator[str]:
        """Wrap the cells and align them in columns. `lead` stands before the first line."""
        # Imported here, so that the single line of an idle pass doesn't wait for rich to load.
        from rich import console, table, text

        cells = [[text.Text.from_ansi(self.paint(cell)) for cell in row] for row in rows]
        printed = io.StringIO()
        screen = console.Console(
            file=printed, color_system="standard" if self.color else None, width=10_000, height=1
        )
        sizes = [[screen.measure(cell) for cell in column] for column in zip(*cells, strict=True)]
        grid = table.Table.grid()
        for width in _column_widths(sizes, self.width - len(lead)):
            grid.add_column(width=width)
            grid.add_column(width=_GAP)
        for row in cells:
            grid.add_row(*(part for cell in row for part in (cell, "")))
        screen.print(grid)
        for number, line in enumerate(printed.getvalue().splitlines()):
            yield (" " * len(lead) if number else lead) + line


def _column_widths(columns: Sequence[Sequence[tuple[int, int]]], room: int) -> list[int]:
    """Narrow the widest columns until the table fits, but never below a column's longest word.

    Each cell is given as the widths of its longest word and of its whole text. Left to itself,
    rich would cut a long name in two, and then nobody could copy the name or search for it.
    """
    widths = [max(whole for _, whole in column) for column in columns]
    floors = [max(_NARROWEST_COLUMN, *(word for word, _ in column)) for column in columns]
    for _ in range(sum(widths) + _GAP * (len(widths) - 1) - room):
        loose = [index for index, width in enumerate(widths) if width > floors[index]]
        if not loose:
            break
        widths[max(loose, key=widths.__getitem__)] -= 1
    return widths
