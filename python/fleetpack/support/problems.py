"""What is wrong with a manifest, and where."""

from typing import Literal

from msgspec import Struct

from fleetpack.support.fields import FieldPath, format_path
from fleetpack.support.wording import one_line

Severity = Literal["error", "warning"]


class Location(Struct, frozen=True, order=True):
    file: str
    line: int = 0  # from 1; 0 where unknown
    column: int = 0

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part)


class Finding(Struct, frozen=True):
    """A kind's remark on one object. It knows the field, but not the file."""

    path: FieldPath  # from the document's root: ("spec", "sizingPolicies", 0)
    message: str
    severity: Severity = "error"


class Problem(Struct, frozen=True, kw_only=True):
    message: str
    severity: Severity = "error"
    file: str = ""
    line: int = 0
    column: int = 0
    object: str = ""  # "GPUNode/n1"
    field: str = ""  # "spec.sizingPolicies[0]"

    @classmethod
    def at(cls, where: Location, finding: Finding, subject: str = "") -> "Problem":
        return cls(
            message=finding.message,
            severity=finding.severity,
            file=where.file,
            line=where.line,
            column=where.column,
            object=subject,
            field=format_path(finding.path),
        )

    @property
    def location(self) -> Location:
        return Location(self.file, self.line, self.column)

    def __str__(self) -> str:
        parts = (str(self.location), self.severity, self.object, self.field, self.message)
        return one_line(": ".join(filter(None, parts)))
