"""Reads files within a limit and as text, and saves files whole or not at all."""

import codecs
import io
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, Protocol

from msgspec import Struct

from fleetpack.support import limits
from fleetpack.support.errors import UsageError
from fleetpack.support.redaction import fingerprint

# The project's manifests/ folder, which the wheel carries too.
MANIFESTS = Path(__file__).parents[1] / "bundled_manifests"

# Stands for bytes that aren't text, so that a stray byte in a comment need not refuse a file.
# Unicode keeps this code point for such uses: no file holds it.
UNDECODABLE = "\ufdd0"
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"
_LONGEST_FILE_NAME = 255
_BOM = "\N{ZERO WIDTH NO-BREAK SPACE}"


class FileEntry(Struct, frozen=True):
    path: str  # from the tree's root, with forward slashes
    size: int
    type: Literal["file", "symlink", "submodule"] = "file"


class FileTree(Protocol):
    """Files to read from, such as those of a Git commit."""

    def entries(self) -> Sequence[FileEntry]:
        """Return everything but folders, sorted by path. Links are listed, never followed."""

    def read(self, paths: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """Yield the contents of regular files, in the order asked for."""


def read_bytes(path: Path, limit: int = limits.FILE_BYTES) -> bytes:
    """Return a file's content. Raises UsageError if it is unreadable or over `limit`.

    A pipe has no size to ask for, so it is read up to the limit.
    """
    try:
        with path.open("rb") as file:
            if (size := os.fstat(file.fileno()).st_size) <= limit:
                data = file.read((size or limit) + 1)
                if len(data) <= limit:
                    return data
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    raise UsageError(f"{path} {limits.too_large(limit)}")


def decode(data: bytes) -> str:
    """Return the text of a file in UTF-8, UTF-16 or UTF-32, with plain newlines.

    Bytes that are not text come out as `UNDECODABLE`, for the caller to judge.
    """
    encoding = json.detect_encoding(data)
    text = io.TextIOWrapper(io.BytesIO(data), encoding, "replace").read()
    # A replacement character that was saved as such, as in a pod's last message, is text.
    if _REPLACEMENT in text and data.decode(encoding, "ignore") != data.decode(encoding, "replace"):
        text = text.replace(_REPLACEMENT, UNDECODABLE)
    return text.lstrip(_BOM).replace("\n" + _BOM, "\n")  # `cat` leaves a mark at each seam


def encode_like(text: str, original: bytes) -> bytes:
    """Encode text with the encoding, byte order mark and line ends of the file it replaces."""
    encoding = json.detect_encoding(original)
    if "\r\n" in original.decode(encoding, "replace"):
        text = text.replace("\n", "\r\n")
    if original.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        return (_BOM + text).encode(f"{encoding}-be")
    return text.encode(encoding)


def file_name(name: str, suffix: str) -> str:
    """Return a file name for an object, shortened with a digest if the suffix wouldn't fit."""
    if len(name + suffix) <= _LONGEST_FILE_NAME:
        return name + suffix
    return f"{name[:200]}-{fingerprint(name)[:8]}{suffix}"


def save_file(path: Path, content: bytes) -> None:
    """Write a file whole or not at all, by swapping in a finished copy. Raises UsageError."""
    try:
        if path.exists() and not path.is_file():  # a device or a pipe can't be swapped
            path.write_bytes(content)
            return
        target = Path(os.path.realpath(path))  # or the swap would replace a link, not its file
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = target.with_name(f".{target.name[:50]}.{os.getpid()}.tmp")
        try:
            scratch.write_bytes(content)
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
