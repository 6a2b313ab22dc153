"""Gives a pass the plan for its latest snapshot, and plans no more often than it has to."""

from collections.abc import Mapping
from dataclasses import replace

from fleetpack.model.desired import Desired
from fleetpack.model.edge_hosts import HostListing
from fleetpack.model.resources import Ref
from fleetpack.model.snapshot import Snapshot
from fleetpack.planning.planner import PassPlan, plan_pass
from fleetpack.planning.settings import PlanSettings


class Replanner:
    """The one place where a pass calls the planner, for one commit.

    A pass changes the cluster as it goes: it applies manifests, writes statuses and drains nodes.
    Each stage asks for the plan of the snapshot as it stands then. The plan is made again only for
    a new snapshot, and the pods are packed again only if they have been listed again, or the
    history of drains has changed.
    """

    def __init__(
        self, desired: Desired, settings: PlanSettings, hosts: Mapping[Ref, HostListing]
    ) -> None:
        self._desired, self._settings, self._hosts = desired, settings, hosts
        self._latest: tuple[Snapshot, PassPlan] | None = None
        self._is_stale = False

    def plan(self, snapshot: Snapshot) -> PassPlan:
        """Return the plan for the snapshot."""
        earlier = None
        if self._latest:
            seen, planned = self._latest
            if snapshot is seen and not self._is_stale:
                return planned
            if snapshot.pods is seen.pods and snapshot.history is seen.history:
                earlier = planned
        planned = plan_pass(self._desired, snapshot, self._settings, self._hosts, earlier)
        self._latest, self._is_stale = (snapshot, planned), False
        return planned

    def note_applied(self) -> None:
        """Say that the sync is over, so that a policy which still differs from Git can't evict."""
        self._settings = replace(self._settings, applied=True)
        self._is_stale = bool(self._latest and any(step.differs for step in self._latest[1].steps))
