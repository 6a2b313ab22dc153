"""The manifests that were loaded from Git, with the problems that loading found."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fleetpack.model.objects import Object
from fleetpack.model.resources import Ref
from fleetpack.support.fields import FieldPath, Json
from fleetpack.support.problems import Finding, Location, Problem


@dataclass(frozen=True, slots=True)
class Manifest:
    """One valid object of a managed kind."""

    ref: Ref
    # As it is applied: in the kind's preferred version, with no status, server fields or nulls.
    body: Json
    spec: Any  # the kind's parsed spec
    location: Location
    locate: Callable[[FieldPath], Location] | None = None  # may parse the file again

    def problem(self, finding: Finding) -> Problem:
        where = self.locate(finding.path) if self.locate else self.location
        return Problem.at(where, finding, str(self.ref))


@dataclass(frozen=True, kw_only=True)
class Desired:
    manifests: Sequence[Manifest] = ()
    # By `Resource.key`: objects that a kind checks but fleetpack never applies, such as VMs.
    related: Mapping[str, Sequence[Object]] = field(default_factory=dict)
    problems: Sequence[Problem] = ()
    skipped: Mapping[str, int] = field(default_factory=dict)  # why -> how many
    unread: Sequence[str] = ()  # paths that are no error, but may hide manifests

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]
