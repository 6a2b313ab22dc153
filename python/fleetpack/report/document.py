"""The blocks of plain text of which every report is made, and which the writers lay out.

No block holds markup, so the writers are the only place where users' text has to be made safe.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from fleetpack.support.redaction import redact

Style = Literal["plain", "strong", "code", "dim", "good", "warn", "bad"]

# Controls, line separators, direction overrides and surrogates.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_BREAKS = re.compile(r"[\t\r\n]+")
_LONGEST_TEXT = 1000


@dataclass(frozen=True, slots=True)
class Span:
    """A piece of text in one style."""

    text: str
    style: Style = "plain"
    link: str = ""  # never taken from a manifest


Text: TypeAlias = str | Span | tuple[str | Span, ...]


@dataclass(frozen=True, slots=True)
class Heading:
    text: Text
    level: int = 2


@dataclass(frozen=True, slots=True)
class Paragraph:
    text: Text
    wraps: bool = True  # if not, it is one line in a log


@dataclass(frozen=True, slots=True)
class Bullets:
    """A list. A writer may leave out the last items, so put the most important first."""

    items: Sequence[Text]


@dataclass(frozen=True, slots=True)
class Table:
    """A table. A writer may leave out the last rows, so put the most important first."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Text]]
    essential: int | None = None  # the rows that a terminal shows, where it is short of room
    most: int | None = None  # the rows that it shows at best


@dataclass(frozen=True, slots=True)
class Sketch:
    """Lines that need a fixed-width font."""

    lines: Sequence[Text] | Callable[[int], Iterable[Text]]  # or what draws them at a width

    def at(self, width: int) -> Iterable[Text]:
        return self.lines(width) if callable(self.lines) else self.lines


@dataclass(frozen=True, slots=True)
class Image:
    path: str
    description: str


@dataclass(frozen=True, slots=True)
class Folded:
    """Detail that a web page shows on a click."""

    summary: str
    blocks: Sequence["Block"]
    minor: bool = False  # a terminal shows only the summary, however much room it has
    titled: bool = False  # the summary is a mere title, which says nothing without the blocks


Block: TypeAlias = Heading | Paragraph | Bullets | Table | Sketch | Image | Folded


def code(text: object) -> Span:
    return Span(str(text), "code")


def spans(text: Text) -> list[Span]:
    """Return the pieces of a text, each made `printable`."""
    pieces = text if isinstance(text, tuple) else (text,)
    styled = (Span(piece) if isinstance(piece, str) else piece for piece in pieces)
    return [Span(printable(span.text), span.style, span.link) for span in styled if span.text]


def printable(text: str, most: int = _LONGEST_TEXT) -> str:
    """Return the text on one line of at most `most` characters, without secrets or controls."""
    # Redacting comes first: a secret that has been cut or altered is no longer recognised.
    line = _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", _BREAKS.sub(" ", redact(text)))
    return line if len(line) <= most else line[: most - 1] + "…"


def left_out(total: int, shown: int) -> str:
    """Return the line that ends a shortened list, or nothing if the list is whole."""
    return f"… and {total - shown:,} more" if total > shown else ""
