"""Writes a command's result as text, Markdown or JSON."""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from fleetpack.report.document import Block
from fleetpack.support.redaction import redact

Output = Literal["text", "json", "markdown"]


def render(
    value: object, blocks: Iterable[Block], output: Output, *, color: bool = False, width: int = 100
) -> str:
    """Return `value` as JSON, or `blocks` as text or Markdown.

    Pass the blocks as a generator, and JSON output costs no layout.
    """
    if output == "json":
        return to_json(value)
    if output == "markdown":
        from fleetpack.report.markdown import to_markdown

        return to_markdown(blocks)
    from fleetpack.report.terminal import to_terminal

    return to_terminal(blocks, color=color, width=width)


def to_json(value: object) -> str:
    """Return the value as indented JSON, with every known secret masked."""
    text = _encode(value)
    # One search of the whole text is far quicker than a visit to every string.
    unescaped = text.replace('\\"', '"').replace("\\n", "\n").replace("\\\\", "\\")
    if redact(unescaped) == unescaped:
        return text
    return _encode(_redacted(msgspec.json.decode(text)))


def _encode(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode() + "\n"


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {redact(key): _redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value
