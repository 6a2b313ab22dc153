"""Edits a document that a person wrote, without disturbing its comments or layout."""

import io
import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, SingleQuotedScalarString

from fleetpack.support.documents.reading import Document, parse_documents
from fleetpack.support.documents.writing import needs_quotes
from fleetpack.support.fields import FieldPath

_COMMENT = re.compile(r"\s*(#.*)?")
_HEAD = re.compile(r"(?:---[ \t]*(?:#.*)?\n)?(?:[ \t]*(?:#.*)?\n)*")
_NESTED = re.compile(r"^( *)[^\s#-].*:[ \t]*(?:#.*)?\n(?:[ \t]*(?:#.*)?\n)*(?=\1( *)(- )?)", re.M)


class Edit(NamedTuple):
    path: FieldPath
    value: Any  # None removes the field


def edited_text(document: Document, edits: Sequence[Edit]) -> str | None:
    """Return the document's text with the edits made, or None if other fields would change too.

    That happens where an anchor shares an edited field.
    """
    wanted = json.loads(json.dumps(document.value))
    for edit in edits:
        _apply(wanted, edit, lambda _, new: new)
    for text in _attempts(document, edits, wanted):
        parsed = [found for found in parse_documents(document.file, text) if found.text.strip()]
        if [(found.value, bool(found.flaws)) for found in parsed] == [(wanted, False)]:
            return text
    return None


def _attempts(document: Document, edits: Sequence[Edit], wanted: Any) -> Iterator[str]:
    """Yield edited texts to try, from the one that changes least to the one that changes most."""
    if document.is_json:
        indent = re.search(r"\n([ \t]+)", document.text)
        lead = document.text[: len(document.text) - len(document.text.lstrip())]
        yield lead + json.dumps(wanted, indent=indent[1] if indent else None, ensure_ascii=False)
        return
    match = _HEAD.match(document.text)
    head = match[0] if match else ""
    original = document.text.removeprefix(head)
    yaml = _yaml(*_indentation(original))
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = yaml.load(original)
        before = _dump(yaml, tree)
        for edit in edits:
            _apply(tree, edit, _updated)
        after = _dump(yaml, tree)
    except (YAMLError, LookupError, ValueError):  # its YAML 1.2 is not quite kubectl's
        return
    yield head + _carried_over(original, before, after)
    yield head + after


def _carried_over(original: str, before: str, after: str) -> str:
    """Return `after` with the original's spelling and comments put back.

    ruamel respells some lines (`~`, spaces in braces), and drops a comment along with the field
    above it.
    """
    own, old, new = (text.splitlines() for text in (original, before, after))
    own = own if len(own) == len(old) else old
    dropped = Counter(old) - Counter(new)
    lines = []
    for tag, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if tag == "equal":
            lines += own[start:end]
        else:
            lines += new[new_start:new_end]
            lines += (line for line in old[start:end] if dropped[line] and _COMMENT.fullmatch(line))
    return "\n".join(lines) + "\n"


def _apply(tree: Any, edit: Edit, update: Callable[[Any, Any], Any]) -> None:
    *parents, last = edit.path
    for step in parents:
        if isinstance(tree, dict) and tree.get(step) is None:
            tree[step] = update(None, {})
        tree = tree[step]
    if edit.value is None:
        tree.pop(last, None)
    elif last in tree:
        tree[last] = update(tree[last], edit.value)
    else:
        tree[update(None, last)] = update(None, edit.value)


def _updated(old: Any, new: Any) -> Any:
    """Return `new`, built from the parts of `old` where possible, since those carry comments."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in [key for key in old if key not in new]:
            del old[key]
        for key, value in new.items():
            _apply(old, Edit((key,), value), _updated)
        return old
    if isinstance(old, list) and isinstance(new, list):
        while len(old) > len(new):
            old.pop()
        for index, value in enumerate(new[: len(old)]):
            old[index] = _updated(old[index], value)
        old.extend(map(_quoted, new[len(old) :]))
        return old
    if old == new and isinstance(old, bool) == isinstance(new, bool):
        return old
    if isinstance(new, str) and isinstance(
        old, DoubleQuotedScalarString | SingleQuotedScalarString
    ):
        return type(old)(new)
    return _quoted(new)


def _quoted(value: Any) -> Any:
    if isinstance(value, dict):
        return {_quoted(key): _quoted(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_quoted(item) for item in value]
    if isinstance(value, str) and needs_quotes(value):
        return DoubleQuotedScalarString(value)
    return value


def _indentation(text: str) -> tuple[int, int]:
    """Return how far the text indents its mappings, and the dashes of its lists."""
    steps = [(len(match[2]), bool(match[3])) for match in _NESTED.finditer(text)]
    mapping = next((width for width, dash in steps if width and not dash), 2)
    return mapping, next((width for width, dash in steps if dash), mapping)


def _yaml(mapping: int, dash: int) -> YAML:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 1 << 20
    yaml.indent(mapping=mapping, sequence=dash + 2, offset=dash)
    return yaml


def _dump(yaml: YAML, tree: Any) -> str:
    stream = io.StringIO()
    yaml.dump(tree, stream)
    return stream.getvalue()
