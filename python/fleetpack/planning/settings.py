"""The options that shape a plan."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from fleetpack.model.consolidations import Consolidation
from fleetpack.planning.steps import Step
from fleetpack.support.fields import Json


@dataclass(frozen=True)
class PolicyVersion:
    """A policy in Git and in the cluster. Writing its status changes neither."""

    manifest: Json | None
    uid: str
    generation: int

    @classmethod
    def of(cls, step: Step) -> Self:
        manifest, live = step.manifest.body if step.manifest else None, step.live
        if live is None:
            return cls(manifest, "", 0)
        return cls(manifest, live.metadata.uid, live.metadata.generation)


@dataclass(frozen=True)
class LastFinding:
    """A policy's last plan, which `--watch` reuses while the policy is neither changed nor due.

    So a pass that something else has set off starts no drain for it, and leaves its status alone.
    """

    version: PolicyVersion
    finding: Consolidation  # without drains

    def covers(self, step: Step) -> bool:
        """Return whether the finding is still valid, because its policy has not changed since."""
        return step.action == "unchanged" and PolicyVersion.of(step) == self.version


@dataclass(frozen=True, kw_only=True)
class PlanSettings:
    """The options that shape a plan, apart from those in the policies."""

    effort: float = 1.0
    gpu_models: Mapping[str, Any] = field(default_factory=dict)
    own_status: frozenset[str] = frozenset()  # kinds whose status we write, whoever else does
    max_evictions: int | None = None  # in one pass, over all policies
    prune: bool = True  # whether objects that left Git are planned as deletions
    evict: bool = True
    timing: bool = True  # whether windows, requeueAfter and a pause hold drains back
    warn_of_overlaps: bool = True  # a review does so itself, for the policies that it edits
    # Applying is over, so a policy that still differs from Git is not in force.
    applied: bool = False
    resting: Mapping[str, LastFinding] = field(default_factory=dict)  # policies that are not due
