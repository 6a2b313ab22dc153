"""Errors that a user can act on. The type chooses the exit code; none shows a traceback."""

from collections.abc import Iterable

from fleetpack.support.problems import Problem
from fleetpack.support.redaction import redact


class FleetpackError(Exception):
    """Something failed. The message names the cause and, where known, the remedy."""

    exit_code = 1

    def __str__(self) -> str:
        return redact(super().__str__())


class UsageError(FleetpackError):
    """An option or an input file is wrong, so trying again won't help."""

    exit_code = 2


class InvalidManifestsError(UsageError):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(map(str, self.problems)))


class NewerFormatError(FleetpackError):
    """Stored data comes from a later release; reading or rewriting it could lose something."""


def require_format(what: str, found: int, newest: int) -> None:
    """Raise NewerFormatError if stored data has a format that this release doesn't know."""
    if found > newest:
        raise NewerFormatError(
            f"{what} has format {found}, but this release reads formats up to {newest}: "
            "upgrade fleetpack"
        )
