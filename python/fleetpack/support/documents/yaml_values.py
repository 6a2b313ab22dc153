"""Reads one YAML document with PyYAML's composer, by kubectl's rules and within limits.

The composer builds the nodes, resolves aliases and marks where each node stands. This module adds
what kubectl makes of scalars, keys and merges. No message here quotes the document, which may be
someone else's Secret.
"""

import base64
import copy
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import yaml
from yaml import AliasEvent, MappingStartEvent, Node, ScalarEvent
from yaml._yaml import CParser
from yaml.composer import Composer, ComposerError

from fleetpack.support import limits
from fleetpack.support.documents.scalars import Scalar, is_finite, key_text, resolve
from fleetpack.support.fields import FieldPath
from fleetpack.support.files import UNDECODABLE

_STANDARD = "tag:yaml.org,2002:"
_TAG_TYPES: dict[str, tuple[type, ...]] = {
    _STANDARD + "int": (int,),
    _STANDARD + "float": (int, float),
    _STANDARD + "bool": (bool,),
    _STANDARD + "null": (type(None),),
}
_TEXT_TAGS = ("!", _STANDARD + "str", _STANDARD + "timestamp")
_COLLECTION_TAGS = (None, "!", _STANDARD + "map", _STANDARD + "seq")
_UNKNOWN_TAG = "has a YAML tag that means nothing to Kubernetes: remove it, or quote the value"
_CRAMPED = re.compile(r" *\w+:[^\s/]")
_MOST_FLAWS = 1000
TOO_DEEP = f"is nested deeper than the limit of {limits.NESTING} levels"
TOO_LONG = f"has a list or mapping of more than the limit of {limits.ENTRIES:,} entries: split it"
NOT_UTF8 = "holds bytes that are not UTF-8: save the file as UTF-8"


class ParseError(Exception):
    """The text has no value. Lines and columns count from 1, within the text."""

    def __init__(self, message: str, line: int = 1, column: int = 1) -> None:
        super().__init__(message)
        self.message, self.line, self.column = message, line, column


class LimitError(ParseError):
    pass


@dataclass(frozen=True, slots=True)
class Flaw:
    """A fault that leaves the rest readable. It matters only in a document that we use."""

    path: FieldPath
    message: str
    line: int
    column: int
    shadowed: Any = None  # the value that a repeated key replaced


@dataclass(frozen=True, slots=True)
class Unquoted:
    """A number or boolean with its spelling, for readers that know where text is meant."""

    text: str
    value: Scalar


@dataclass(frozen=True, slots=True)
class Position:
    line: int  # of the key or list item; from 1
    column: int
    unquoted: str | None = None  # the value's spelling, if it is a plain scalar


def too_many_values(limit: int) -> str:
    return f"holds more than the limit of {limit:,} values: split it"


def parse_yaml(
    text: str, *, spellings: bool = False, most_values: int = limits.VALUES
) -> tuple[Any, list[Flaw]]:
    """Return the value of a text that holds at most one document, and its flaws.

    With `spellings`, unquoted numbers and booleans come as `Unquoted`. Raises ParseError.
    """
    composer = _KubectlComposer(text, spellings, most_values)
    try:
        root = composer.get_single_node()
    except ComposerError as error:  # aliases are checked before, so this is a second document
        message = "not valid YAML: start each document with ---"
        raise ParseError(message, *_at(error.problem_mark)) from None
    except yaml.YAMLError as error:
        raise _syntax_error(error, text) from None
    value = root and composer.value_of(root)
    return value, sorted(composer.flaws, key=lambda flaw: (flaw.line, flaw.column))


def find_positions(text: str, depth: int = limits.NESTING) -> dict[FieldPath, Position]:
    """Return where each field is written, down to `depth` levels.

    Only a problem needs this, so the text is parsed again. What an alias or a merge brings in has
    no position of its own.
    """
    composer = _LocatingComposer(text, depth)
    with suppress(yaml.YAMLError, ParseError):  # some JSON is not YAML; a part still helps
        composer.get_single_node()
    return composer.positions


def _syntax_error(error: yaml.YAMLError, text: str) -> ParseError:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        before = text.encode()[: getattr(error, "position", 0)].decode(errors="ignore")
        message = "not valid YAML: it holds a control character"
        return ParseError(message, before.count("\n") + 1, len(before.rpartition("\n")[2]) + 1)
    mark, problem = error.problem_mark, error.problem or ""
    # An unclosed quote or bracket is only noticed later; where it opens is the place to look.
    unclosed = "flow" in (error.context or "") or "quoted" in (error.context or "")
    if error.context_mark and (unclosed or "expected ':'" in problem):
        mark = error.context_mark
    lines = text.rstrip().split("\n")
    line = min(mark.line, len(lines) - 1)
    column = mark.column if line == mark.line else len(lines[line])
    if "nesting depth" in problem:  # newer libyamls have a limit too, and read ahead
        return LimitError(TOO_DEEP, line + 1, column + 1)
    hint = _hint(lines[line], lines[max(line - 1, 0)], problem)
    message = " ".join(filter(None, (problem, error.context)))
    return ParseError(f"not valid YAML: {message}{hint}", line + 1, column + 1)


def _hint(line: str, above: str, problem: str) -> str:
    indentation = line[: len(line) - len(line.lstrip())]
    if line.startswith(("<<<<<<<", "=======", ">>>>>>>")):
        return "; resolve the merge conflict"
    if line.startswith("```"):
        return "; remove the Markdown fence"
    if "\t" in indentation:
        return "; indent with spaces, not tabs"
    if "\N{NO-BREAK SPACE}" in above + line:
        return "; replace the no-break spaces with plain ones"
    if "{{" in line or "{%" in line:
        return "; templates must be rendered first"
    if _CRAMPED.match(line) or _CRAMPED.match(above):
        return "; put a space after each colon"
    if "mapping values" in problem:
        return '; check the indentation, and quote text that holds ": "'
    if "alphabetic or numeric" in problem:
        return "; quote text that starts with * or &"
    return "; check the indentation" if "expected key" in problem else ""


class _KubectlComposer(Composer):
    """PyYAML's composer, on libyaml's parser.

    libyaml's own composer can't be stopped at a limit, and refuses an anchor that is defined twice.
    A list or mapping gets its Python value as soon as it is whole, since the nodes of a large
    document would take many times the memory of its values.
    """

    def __init__(self, text: str, spellings: bool, most_values: int) -> None:
        super().__init__()
        parser: Any = CParser(text)
        self.check_event, self.peek_event = parser.check_event, parser.peek_event
        self.get_event = parser.get_event
        self.flaws: list[Flaw] = []
        self._damaged, self._spellings = UNDECODABLE in text, spellings
        self._values, self._most_values = 0, most_values
        self._steps: list[Any] = []  # to the current node: list indexes and keys' nodes
        self._sizes: dict[str, tuple[int, int]] = {}  # each anchor's expanded length and height
        self._expanded = 0
        self._budget = min(limits.ALIAS_FACTOR * len(text), limits.ALIAS_BYTES)

    def resolve(self, kind: type[Node], value: Any, implicit: Any) -> None:
        """Leave a node without a tag as it is: `value_of` knows kubectl's rules."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        kind, expanded = type(event), self._expanded
        if parent is not None and len(parent.value) >= limits.ENTRIES:
            raise LimitError(TOO_LONG, *_at(event.start_mark))
        if kind is ScalarEvent:
            # The event serves as the node, which would drop the tag "!": to kubectl, that is text.
            node: Any = self.get_event()
        elif kind is AliasEvent:
            return self._follow_alias(event)
        else:
            if len(self._steps) + (parent is not None) >= limits.NESTING:
                raise LimitError(TOO_DEEP, *_at(event.start_mark))
            self.anchors.pop(event.anchor, None)  # kubectl lets a later anchor take the name
            node = self._compose_collection(event, parent, index)
        if event.anchor:
            length = node.end_mark.index - event.start_mark.index + self._expanded - expanded
            self.anchors[event.anchor] = node
            self._sizes[event.anchor] = (length, _height(node.value))
        return node

    def _compose_collection(self, event: Any, parent: Node | None, index: Any) -> Node:
        """Compose the list or mapping that `event` starts, and give the node its Python value."""
        if parent is not None:
            self._steps.append(index)
        if event.tag not in _COLLECTION_TAGS:
            self._flaw(event, _UNKNOWN_TAG)
        node: Node
        if type(event) is MappingStartEvent:
            node = self.compose_mapping_node(None)
            node.value = self._mapping(node.value)
        else:
            node = self.compose_sequence_node(None)
            node.value = [self.value_of(item, step) for step, item in enumerate(node.value)]
        self._values += len(node.value)
        if self._values > self._most_values:
            raise LimitError(too_many_values(self._most_values), *_at(node.end_mark))
        del self._steps[-1:]
        return node

    def value_of(self, node: Any, *step: str | int) -> Any:
        """Return what a whole node means to kubectl. `step` leads to it from the current node."""
        text = node.value
        if type(text) is not str:  # a list or mapping has its value already
            return text
        if self._damaged and UNDECODABLE in text:
            self._flaw(node, NOT_UTF8, step)
        if node.tag is None and node.style:
            return text
        value = resolve(text) if node.tag is None else self._tagged(node, step)
        if value is None or type(value) is str:
            return value
        if not is_finite(value):
            self._flaw(node, "is infinity or NaN, which JSON cannot hold: quote it", step)
            return text
        return Unquoted(text, value) if self._spellings else value

    def _mapping(self, pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        written: set[str] = set()
        for key_node, node in pairs:
            key = self._key(key_node)
            if key == "<<" and type(key_node) is ScalarEvent and not key_node.style:
                self._merge(mapping, key_node, self.value_of(node))
                continue
            if key in written:
                self._flaw(key_node, _repeated(key), (key,), mapping[key])
            written.add(key)
            mapping[key] = self.value_of(node, key)
        return mapping

    def _merge(self, mapping: dict[str, Any], key_node: Any, merged: Any) -> None:
        """Add the keys under `<<`. As in kubectl, they replace those written above the `<<`."""
        for source in reversed(merged) if isinstance(merged, list) else (merged,):
            if isinstance(source, dict):
                mapping.update(source)
            else:
                self._flaw(key_node, "can only merge a mapping, or a list of mappings")

    def _key(self, node: Any) -> str:
        if type(node) is not ScalarEvent:
            self._flaw(node, "has a key that is not text; templates must be rendered first")
            return f"?{node.start_mark.index}"
        if node.tag or (self._damaged and UNDECODABLE in node.value):
            key = _as_key(self.value_of(node))
        else:
            key = node.value if node.style or self._spellings else key_text(node.value)
        if key is None:
            self._flaw(node, "has a key that is not text: quote it")
        return "null" if key is None else key

    def _tagged(self, node: Any, step: FieldPath) -> Scalar:
        text: str = node.value
        if node.tag in _TAG_TYPES:
            if type(value := resolve(text)) in _TAG_TYPES[node.tag]:
                return value
            self._flaw(node, "is not of the type that its YAML tag names", step)
        elif node.tag == _STANDARD + "binary":
            try:
                return base64.b64decode("".join(text.split()), validate=True).decode()
            except ValueError:
                self._flaw(node, "is not UTF-8 text in base64", step)
        elif node.tag not in _TEXT_TAGS:
            self._flaw(node, _UNKNOWN_TAG, step)
        return text

    def _follow_alias(self, event: Any) -> Any:
        where = _at(event.start_mark)
        if event.anchor not in self.anchors:
            message = "this alias has no anchor above it in the same document"
            raise ParseError(f"not valid YAML: {message}", *where)
        length, height = self._sizes[event.anchor]
        self._expanded += length
        if self._expanded > self._budget:
            raise LimitError(
                f"its aliases expand beyond the limit of {limits.ALIAS_FACTOR} times the "
                f"document's length, or {limits.ALIAS_BYTES // limits.MIB} MiB",
                *where,
            )
        if len(self._steps) + 1 + height > limits.NESTING:
            raise LimitError(TOO_DEEP, *where)
        node: Any = copy.copy(self.anchors[self.get_event().anchor])
        node.start_mark = event.start_mark
        return node

    def _flaw(self, at: Any, message: str, step: FieldPath = (), shadowed: Any = None) -> None:
        where = _at(at.start_mark)
        if len(self.flaws) >= _MOST_FLAWS:
            raise ParseError(f"{message} (and {_MOST_FLAWS:,} more faults above)", *where)
        path = tuple(name for name in map(_name, self._steps) if name not in ("<<", "?"))
        self.flaws.append(Flaw((*path, *step), message, *where, shadowed))


class _LocatingComposer(_KubectlComposer):
    """Also notes the composer's mark for each key and list item."""

    def __init__(self, text: str, depth: int) -> None:
        super().__init__(text, spellings=False, most_values=limits.SNAPSHOT_VALUES)
        self.positions: dict[FieldPath, Position] = {}
        self._depth = depth

    def compose_node(self, parent: Any, index: Any) -> Any:
        if index is not None and len(self._steps) < self._depth:
            event = self.peek_event()
            mark = (event if isinstance(index, int) else index).start_mark
            unquoted = event.value if type(event) is ScalarEvent and not event.style else None
            path = tuple(map(_name, (*self._steps, index)))
            self.positions[path] = Position(*_at(mark), unquoted)
        return super().compose_node(parent, index)


def _at(mark: Any) -> tuple[int, int]:
    return mark.line + 1, mark.column + 1


def _name(step: Any) -> str | int:
    """Spell a list index or a key's node as a step of a `FieldPath`."""
    if isinstance(step, int):
        return step
    if type(step) is not ScalarEvent:
        return "?"
    return str(step.value if step.style else key_text(step.value) or "null")


def _repeated(key: str) -> str:
    if key in ("apiVersion", "kind"):
        return "duplicate key; is a --- missing between two objects?"
    return "duplicate key: remove one of the two"


def _as_key(value: Any) -> str | None:
    if isinstance(value, Unquoted):
        return value.text
    if isinstance(value, bool | int | float):
        return str(value).lower()
    return value if isinstance(value, str) else None


def _height(value: Any) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(_height, value), default=0) if isinstance(value, list) else 0
