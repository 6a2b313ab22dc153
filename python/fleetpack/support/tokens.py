"""A token that may rotate while we run."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from fleetpack.support import limits
from fleetpack.support.errors import UsageError
from fleetpack.support.files import decode, read_bytes
from fleetpack.support.redaction import register_secret


@dataclass(frozen=True)
class Token:
    """A token that is given outright, or as a file that is read afresh for each use."""

    value: str = field(default="", repr=False)
    file: Path | None = None

    def __post_init__(self) -> None:
        register_secret(self.value.strip())

    @classmethod
    def from_environment(cls, *names: str) -> Self | None:
        """Return the token of the first of `NAME_FILE` and `NAME` that is set, for each name."""
        for name in names:
            if file := os.environ.get(f"{name}_FILE"):
                return cls(file=Path(file).absolute())
            if value := os.environ.get(name, "").strip():
                return cls(value)
        return None

    def read(self) -> str:
        """Return the token's current text, and register it for redaction. Raises UsageError."""
        source = f"the token file {self.file}" if self.file else "the token"
        value = self.value
        if self.file:
            try:
                value = decode(read_bytes(self.file, limits.TOKEN_BYTES))
            except UsageError as error:
                raise UsageError(str(error).replace(str(self.file), source, 1)) from None
        value = value.strip()
        register_secret(value, rotates=self.file is not None)
        if not value or not value.isprintable():
            raise UsageError(f"{source} must be one line of text")
        return value
