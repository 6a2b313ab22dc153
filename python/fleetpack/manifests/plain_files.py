"""Reads one file of a repository, and decides whether a fault in it concerns us."""

import re
from contextlib import suppress

import msgspec
import yaml
from yaml._yaml import CParser

from fleetpack.manifests.discovery import IGNORE_FILE, OR_IGNORE
from fleetpack.manifests.recognition import MANAGED, declared_kinds, may_be_ours, worth_parsing
from fleetpack.manifests.validation import (
    NOT_MANIFESTS,
    OTHER_KINDS,
    Collector,
    as_skipped,
    key_of,
)
from fleetpack.support import limits
from fleetpack.support.documents.reading import Document, parse_documents
from fleetpack.support.documents.yaml_values import LimitError, ParseError
from fleetpack.support.files import decode

_LFS_POINTER = "version https://git-lfs.github.com/spec/"
_ENCRYPTED_FILES = (b"\0GITCRYPT", b"$ANSIBLE_VAULT;", b"age-encryption.org/", b"-----BEGIN AGE")
_SOPS_HIDES_KIND = re.compile(r'^[\t ]{0,4}"?kind"?: "?ENC\[', re.MULTILINE)
_TEMPLATE = re.compile(r"^(?>.*?\{\{).*\}\}|\{%|\$\{|<%|%\{", re.MULTILINE)
_ROOT_KIND = re.compile(r'(?:^|\n)(?:kind|\{?\s{0,4}"kind") ?:')
# libyaml takes quadratic time over deep brackets, and `raw_parse` cannot be stopped.
_MOST_BRACKETS = 2000


def is_stand_in(data: bytes) -> bool:
    """Return whether the file is encrypted or a Git LFS pointer, so that its content is hidden."""
    text = decode(data)
    return text.startswith(_LFS_POINTER) or _is_encrypted(data, text)


def _is_encrypted(data: bytes, text: str) -> bool:
    if data.startswith(_ENCRYPTED_FILES):
        return True
    return "ENC[" in text and _SOPS_HIDES_KIND.search(text) is not None


def read_file(file: str, data: bytes, collector: Collector) -> None:
    """Add a file's objects to the collector, with those of its faults that may concern us."""
    text = decode(data)
    is_json = file.lower().endswith(".json")
    is_pointer = text.startswith(_LFS_POINTER)
    if (_is_encrypted(data, text) and not worth_parsing(text)) or (is_json and is_pointer):
        collector.skipped[NOT_MANIFESTS] += 1
        collector.unread.add(file)
    elif is_pointer:
        collector.error(file, f"is stored in Git LFS: commit the file itself, {OR_IGNORE}")
    elif worth_parsing(text) or not (is_json or _is_settled(text)):
        _read_documents(file, text, collector)
    else:
        _count_foreign(text, collector)


def _is_settled(text: str) -> bool:
    """Return whether another tool's YAML has no fault to report. This builds no values."""
    if len(text) > limits.MIB:
        return True
    if text.count("[") + text.count("{") <= _MOST_BRACKETS:
        with suppress(yaml.YAMLError):
            CParser(text).raw_parse()
            return True
    return _TEMPLATE.search(text) is not None


def _count_foreign(text: str, collector: Collector) -> None:
    objects = len(_ROOT_KIND.findall(text)) if "apiVersion" in text else 0
    collector.skipped[OTHER_KINDS if objects else NOT_MANIFESTS] += objects or 1


def _read_documents(file: str, text: str, collector: Collector) -> None:
    broken = []
    for document in parse_documents(file, text):
        if isinstance(document.value, dict):
            collector.add_document(document)
            continue
        if document.value is not None:
            document.error = _not_an_object(document)
            collector.skipped[NOT_MANIFESTS] += not document.error
        if document.error:
            broken.append(document)
        if len(broken) > limits.ERRORS:
            break
    if broken:
        _report_broken(broken, text, collector)


def _not_an_object(document: Document) -> ParseError | None:
    value, line = document.value, document.location.line - document.first_line + 1
    if isinstance(value, list):
        if any(isinstance(item, dict) and key_of(item) in MANAGED for item in value):
            message = "kubectl reads no bare list: separate the objects by ---, or use kind: List"
            return ParseError(message, line)
    elif may_be_ours(document.text):
        return ParseError("this is text, not an object: put a space after each colon", line)
    return None


def _report_broken(broken: list[Document], text: str, collector: Collector) -> None:
    problems = [document.problem(document.error) for document in broken if document.error]
    if may_be_ours(text):
        collector.problems += problems
    elif broken[0].is_json or _TEMPLATE.search(text):
        collector.skipped[NOT_MANIFESTS] += 1
    else:
        # A file that names other kinds is another tool's. One that names none may be what is
        # left of a manifest, and passing over it would let prune delete that object.
        for document, problem in zip(broken, problems, strict=True):
            if declared_kinds(text) and not isinstance(document.error, LimitError):
                problem = as_skipped(problem)
            else:
                message = f"{problem.message} (if this is no manifest, list it in {IGNORE_FILE})"
                problem = msgspec.structs.replace(problem, message=message)
            collector.problems.append(problem)
