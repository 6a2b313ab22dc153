"""Splits a YAML or JSON file into documents, each with its value or its error."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fleetpack.support import limits
from fleetpack.support.documents.scalars import is_finite, json_number
from fleetpack.support.documents.yaml_values import (
    TOO_DEEP,
    Flaw,
    LimitError,
    ParseError,
    Position,
    find_positions,
    parse_yaml,
    too_many_values,
)
from fleetpack.support.errors import UsageError
from fleetpack.support.fields import FieldPath
from fleetpack.support.files import UNDECODABLE, decode, read_bytes
from fleetpack.support.problems import Finding, Location, Problem

_CUT_SHORT = "is the file cut short?"
_SEPARATOR = re.compile(r"\n(?=---(?:[ \t\n]|\Z))")
_DIRECTIVE = re.compile(r"^%(?=YAML 1\.[12] *$)", re.MULTILINE)
_PREAMBLE = re.compile(r"(?:---)?(?:[ \t]*(?:#.*)?\n)* *")
_LAST_WORD = re.compile(r"[a-z]{0,4}\s*")  # what a cut leaves of `false`
_SPACE = re.compile(r"\s*")
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*["}]')
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_NOT_FINITE = re.compile(r'"(?:[^"\\]++|\\.)*+"|(NaN|Infinity)')
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")
_TOO_MANY_DOCUMENTS = f"holds more than the limit of {limits.ENTRIES:,} documents: split it"


@dataclass(slots=True)
class Document:
    """One document of a file: its value or its error, and the means to locate its fields."""

    file: str
    text: str  # this document's part of the file
    first_line: int
    value: Any = None
    flaws: Sequence[Flaw] = ()
    error: ParseError | None = None
    is_json: bool = False
    offset: int = 0  # of `text` in the decoded file
    _positions: dict[int, dict[FieldPath, Position]] = field(default_factory=dict)
    _flaws: dict[int, dict[FieldPath | None, list[Flaw]]] = field(default_factory=dict)

    def flaws_at(self, prefix: FieldPath) -> list[Flaw]:
        """Return the flaws in the List item at `prefix`, and those of the Lists around it."""
        if not self.flaws:
            return []
        if (depth := len(prefix)) not in self._flaws:
            groups = self._flaws[depth] = {}
            for flaw in self.flaws:
                item = flaw.path[:depth] if len(flaw.path) >= depth else None
                groups.setdefault(item, []).append(flaw)
        return self._flaws[depth].get(None, []) + self._flaws[depth].get(prefix, [])

    @property
    def location(self) -> Location:
        preamble = _PREAMBLE.match(self.text)
        before = preamble[0] if preamble else ""
        return self._absolute(before.count("\n") + 1, len(before.rpartition("\n")[2]) + 1)

    def locate(self, path: FieldPath, depth: int = limits.NESTING) -> Location:
        """Return the field's place in the file, or else that of its nearest parent."""
        positions = self._find(depth)
        while path and path not in positions:
            path = path[:-1]
        if not path:
            return self.location
        return self._absolute(positions[path].line, positions[path].column)

    def spelling(self, path: FieldPath) -> str | None:
        position = self._find(limits.NESTING).get(path)
        return position.unquoted if position else None

    def problem(self, fault: Flaw | ParseError) -> Problem:
        finding = Finding(fault.path if isinstance(fault, Flaw) else (), fault.message)
        return Problem.at(self._absolute(fault.line, fault.column), finding)

    @property
    def problems(self) -> list[Problem]:
        """Return why the document has no value, or else its flaws."""
        return [self.problem(self.error)] if self.error else list(map(self.problem, self.flaws))

    def require_sound(self) -> None:
        if problems := self.problems:
            raise UsageError(str(problems[0]))

    def _absolute(self, line: int, column: int) -> Location:
        return Location(self.file, self.first_line + line - 1, column)

    def _find(self, depth: int) -> dict[FieldPath, Position]:
        if depth not in self._positions:
            text = _as_yaml(self.text) if self.is_json else self.text
            self._positions[depth] = find_positions(text, depth)
        return self._positions[depth]


def parse_documents(
    file: str,
    text: str,
    *,
    spellings: bool = False,
    most_values: int = limits.VALUES,
    may_be_cut: bool = False,
) -> Iterator[Document]:
    """Yield every document, empty and broken ones too, so that one fault hides no other.

    With `may_be_cut`, JSON that stops short is reported as that, whatever the file's name.
    """
    if text.count("\n---") > limits.ENTRIES:
        yield Document(file, "", 1, error=LimitError(_TOO_MANY_DOCUMENTS))
        return
    named_json = file.lower().endswith(".json")
    if named_json or _JSON_START.match(text):
        documents = list(_json_documents(file, text, most_values))
        # Like kubectl, go by the content: `{a: 1}` is YAML, and so is `-o yaml > dump.json`.
        error = documents[-1].error if documents else None
        is_final = type(error) is LimitError or (may_be_cut and is_cut_short(error))
        if not error or is_final or (named_json and _looks_like_json(text)):
            yield from documents
            return
    offset = 0
    for first_line, part in _split_yaml(text):
        document = Document(file, part, first_line, offset=offset)
        offset += len(part)
        try:
            document.value, document.flaws = parse_yaml(
                part, spellings=spellings, most_values=most_values
            )
        except ParseError as error:
            document.error = error.with_traceback(None)
        yield document


def is_cut_short(error: ParseError | None) -> bool:
    """Return whether the error is that of JSON which ends too early."""
    return error is not None and error.message.endswith(_CUT_SHORT)


def _split_yaml(text: str) -> Iterator[tuple[int, str]]:
    """Yield each document's first line and text. kubectl, too, splits before it parses."""
    if "%YAML" in text:
        text = _DIRECTIVE.sub("#", text)
    line, start = 1, 0
    for separator in _SEPARATOR.finditer(text):
        part = text[start : separator.end()]
        yield line, part
        line, start = line + part.count("\n"), separator.end()
    yield line, text[start:]


def read_data_file(path: str | Path) -> Any:
    """Return the value of the one YAML or JSON document in a file. Raises UsageError."""
    values = []
    for document in parse_documents(str(path), decode(read_bytes(Path(path)))):
        document.require_sound()
        if document.value is not None:
            values.append(document.value)
    if not values:
        raise UsageError(f"{path} is empty")
    if len(values) > 1:
        raise UsageError(f"{path} holds {len(values)} documents, but must hold one")
    return values[0]


def count_values(value: Any, most: int) -> int:
    """Count the values in nested lists and mappings, but stop once there are over `most`."""
    count, pending = 0, [value]
    while pending and count <= most:
        if isinstance(parent := pending.pop(), dict | list):
            count += len(parent)
            pending += parent.values() if isinstance(parent, dict) else parent
    return count


def _looks_like_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "[", "/"))


def _as_yaml(json_text: str) -> str:
    """Return JSON in the same layout, without the two things that libyaml refuses in it."""
    return _SURROGATE_ESCAPE.sub("______", json_text).replace("\t", " ")


def _json_documents(file: str, text: str, most_values: int) -> Iterator[Document]:
    """Yield the JSON values in a text. Several may follow one another, as `jq` prints them."""
    # The decoder can't be stopped part of the way, so values are counted first, by their commas.
    if text.count(",") > most_values and _STRING.sub("", text).count(",") > most_values:
        yield Document(file, "", 1, error=LimitError(too_many_values(most_values)), is_json=True)
        return
    repeated = False

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal repeated
        result = dict(pairs)
        repeated = repeated or len(result) < len(pairs)
        return result

    decoder = json.JSONDecoder(
        object_pairs_hook=mapping, parse_float=_json_float, parse_constant=_json_float
    )
    line, start, count = 1, 0, 0
    while (space := _SPACE.match(text, start)) and space.end() < len(text):
        if (count := count + 1) > limits.ENTRIES:
            yield Document(file, "", 1, error=LimitError(_TOO_MANY_DOCUMENTS), is_json=True)
            return
        repeated = False
        try:
            value, end = decoder.raw_decode(text, space.end())
            _check_json_value(value, text[start:end])
        except (ValueError, RecursionError) as error:
            yield Document(file, text, 1, error=_json_error(error, text), is_json=True)
            return
        document = Document(file, text[start:end], line, value, is_json=True, offset=start)
        if repeated or UNDECODABLE in document.text:
            _find_flaws(document)
        yield document
        line, start = line + document.text.count("\n"), end


def _find_flaws(document: Document) -> None:
    try:
        _, document.flaws = parse_yaml(_as_yaml(document.text))
    except ParseError:
        document.flaws = ()
    if not document.flaws:
        document.error = ParseError("not valid JSON: a key is repeated, or text is not UTF-8")


def _json_float(text: str) -> int | float:
    if not is_finite(number := float(text)):
        raise ValueError("a number is out of range")
    return json_number(number)


def _check_json_value(value: Any, text: str) -> None:
    level = [value]
    for _ in range(limits.NESTING + 1):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            break
    if level:
        raise RecursionError
    if _SURROGATE_ESCAPE.search(text):
        json.dumps(value, ensure_ascii=False).encode()  # half a pair raises


def _json_error(error: ValueError | RecursionError, text: str) -> ParseError:
    if isinstance(error, RecursionError):
        return LimitError(TOO_DEEP)
    if not isinstance(error, json.JSONDecodeError):
        message = "not valid JSON: a number or a \\u escape is out of range"
        start = next((found.start() for found in _NOT_FINITE.finditer(text) if found[1]), 0)
        return ParseError(
            message, text.count("\n", 0, start) + 1, start - text.rfind("\n", 0, start)
        )
    rest, hint = text[error.pos : error.pos + 2], ""
    if rest in ("//", "/*"):
        hint = "; JSON has no comments"
    elif _LAST_WORD.fullmatch(text, error.pos) or error.msg.startswith("Unterminated"):
        hint = f"; {_CUT_SHORT}"
    elif rest[0] in "]}" and text[: error.pos].rstrip().endswith(","):
        hint = "; remove the comma before it"
    cause = error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")
    return ParseError(f"not valid JSON: {cause}{hint}", error.lineno, error.colno)
