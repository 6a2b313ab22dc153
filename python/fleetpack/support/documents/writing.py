"""Writes YAML that kubectl, and every other reader, reads back unchanged."""

import re
from collections.abc import Iterable

import yaml

from fleetpack.support.documents.scalars import resolve

# Some readers take `1:30` for a number and `2026-07-01` for a date, so only these may go unquoted:
# words, paths, options, and amounts with a unit.
_PLAIN = re.compile(r"[A-Za-z/][ -~]*|--?[A-Za-z][ -~]*|[0-9][0-9.]*[A-Za-z][A-Za-z0-9.]*")
_SYNTAX = re.compile(r": | #|[: ]$")
_LINES = re.compile(r"[ -~]+\n[ -~\n]*")
_NO_FOLDING = 2**30


def needs_quotes(text: str) -> bool:
    return not _PLAIN.fullmatch(text) or bool(_SYNTAX.search(text)) or resolve(text) != text


class _Dumper(yaml.CSafeDumper):
    """libyaml's emitter, since a fleet has thousands of status files."""

    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(_: _Dumper, text: str) -> yaml.ScalarNode:
    style = "|" if _LINES.fullmatch(text) else '"' if needs_quotes(text) else None
    return yaml.ScalarNode("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(str, _represent_text)


def to_yaml(documents: Iterable[object]) -> str:
    """Write documents of JSON's types as YAML, with their keys in the order given."""
    return yaml.dump_all(
        documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=_NO_FOLDING
    )
