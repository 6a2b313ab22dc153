"""Writes a document as Markdown for GitHub, GitLab and Gitea, in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence
from html import escape
from urllib.parse import quote

from fleetpack.report.document import (
    Block,
    Bullets,
    Folded,
    Heading,
    Image,
    Paragraph,
    Sketch,
    Span,
    Table,
    Text,
    left_out,
    printable,
    spans,
)

_JOINER = "\N{WORD JOINER}"
# Hosts look for these after Markdown is parsed, so a backslash doesn't stop them: mentions,
# references (#1, !1, ~label, %milestone, &1, GH-1), emoji and bare links.
_ACTIVE = re.compile(r"@|[#!~%&](?=[\w\"])|:(?=//|[\w+-]+:)|www(?=\.)|\bGH(?=-\d)", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*\[\]|~$#{}]|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_START = re.compile(r"[/+=:-]|\d+[.)]( |$)")  # a quick action, a list or a rule
_UNSAFE_IN_CODE = re.compile(r"[`|\\<@]")
_OWN_COMMAND = re.compile(r"(?<= )(`fleetpack [a-z -]*[a-z]`)(?!`)")
_WIDTH = 96  # of a code block that needs no scrolling
_ROW_LIMITS = (50, 20, 10, 5, 2)


def to_markdown(blocks: Iterable[Block], *, rows: int = 100) -> str:
    """Return the blocks as Markdown, with at most `rows` rows in each table and list."""
    return "\n\n".join(_block(block, rows) for block in blocks) + "\n"


def to_markdown_within(
    blocks: Sequence[Block], size: int, *, rows: int = 100, rest: tuple[str | Span, ...] = ()
) -> str:
    """Return the blocks as Markdown of at most `size` bytes.

    Tables get shorter first, and then the last blocks go. If anything is left out, the last line
    gives `rest`, which tells the reader how to get all of it.
    """
    whole = to_markdown(blocks, rows=rows)
    if len(whole.encode()) <= size and whole == to_markdown(blocks, rows=rows + 1):
        return whole
    cut = to_markdown([Paragraph(("Cut to fit. ", *rest))])
    room = size - len(cut.encode()) - 1
    for fewer in (rows, *(limit for limit in _ROW_LIMITS if limit < rows)):
        if len((text := to_markdown(blocks, rows=fewer)).encode()) <= room:
            return f"{text}\n{cut}"
    kept = []
    for block in blocks:
        part = _block(block, _ROW_LIMITS[-1]) + "\n\n"
        if (room := room - len(part.encode())) < 0:
            break
        kept.append(part)
    return "".join(kept) + cut


def _block(block: Block, rows: int) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {_inline(text)}"
        case Paragraph(text):
            return _line(text)
        case Bullets(items):
            shown = [*items[:rows], left_out(len(items), rows)]
            return "\n".join(f"- {_line(item)}" for item in shown if item)
        case Table():
            return _table(block, rows)
        case Sketch():
            drawn = ("".join(span.text for span in spans(line)) for line in block.at(_WIDTH))
            return "\n".join(["```text", *map(_fenced, drawn), "```"])
        case Image(path, description):
            return f"![{_escape(printable(description))}]({quote(path)})"
        case Folded(summary, blocks):
            title = escape(_defuse(printable(summary)))
            inside = to_markdown(blocks, rows=rows)
            return f"<details><summary>{title}</summary>\n\n{inside}\n</details>"


def _table(table: Table, rows: int) -> str:
    lines = [_row(table.headings), "|" + "---|" * len(table.headings)]
    lines += map(_row, table.rows[:rows])
    if more := left_out(len(table.rows), rows):
        lines += ["", more]
    return "\n".join(lines)


def _row(cells: Iterable[Text]) -> str:
    return f"| {' | '.join(map(_inline, cells))} |"


def _line(text: Text) -> str:
    line = _inline(text).lstrip()
    return _JOINER + line if _BLOCK_START.match(line) else line


def _fenced(line: str) -> str:
    return " " + re.sub(r"[`<@]", "?", line).rstrip()


def _inline(text: Text) -> str:
    return "".join(map(_span, spans(text)))


def _span(span: Span) -> str:
    if span.style == "code" and not _UNSAFE_IN_CODE.search(span.text):
        text = f"`{span.text}`"
    elif span.style in ("strong", "bad"):
        text = f"**{_escape(span.text.strip())}**"
    else:
        parts = enumerate(_OWN_COMMAND.split(span.text))
        text = "".join(part if index % 2 else _escape(part) for index, part in parts)
    return f"[{text}]({quote(span.link, safe='/:#%')})" if span.link else text


def _escape(text: str) -> str:
    return escape(_MARKUP.sub(r"\\\g<0>", _defuse(text)), quote=False)


def _defuse(text: str) -> str:
    return _ACTIVE.sub(rf"\g<0>{_JOINER}", text)
