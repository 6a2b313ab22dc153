"""Tells whether the source, be it Git or the cluster, still says what a running pass read."""

import logging
from collections import defaultdict
from functools import cached_property
from typing import Any

from fleetpack.cluster.client import Cluster, Target
from fleetpack.git.repository import Repository
from fleetpack.kinds.base import Kind
from fleetpack.kinds.registry import kind_named
from fleetpack.model.objects import Object
from fleetpack.planning.difference import same_manifests
from fleetpack.planning.steps import body_of, subject_of
from fleetpack.run.options import PassOptions
from fleetpack.run.source import Revision, read_revision
from fleetpack.support.errors import FleetpackError
from fleetpack.support.fields import Json

log = logging.getLogger(__name__)

_GIT_SECONDS = 15


class Tip:
    """Compares the source's latest state with the revision on which a pass is acting."""

    def __init__(
        self, cluster: Cluster, repository: Repository, options: PassOptions, revision: Revision
    ) -> None:
        self._cluster = cluster
        self._repository, self._options, self._revision = repository, options, revision
        self._last_checked: str | None = revision.commit

    def says_the_same(self) -> bool:
        """Return whether the source still has the manifests that the pass planned from.

        This takes one request, unless there is a new commit. If Git can't be asked, the answer is
        no.
        """
        try:
            if self._options.from_cluster:
                return self._policies_are_unchanged()
            tip = self._repository.tip(self._revision.source.branch, timeout=_GIT_SECONDS)
            if tip != self._last_checked:
                latest = read_revision(self._repository, self._options)
                if not same_manifests(self._revision.desired, latest.desired):
                    return False
                self._last_checked = tip
        except FleetpackError as error:
            log.warning("%s", error)
            return False
        return True

    def _policies_are_unchanged(self) -> bool:
        for kind, bodies in self._policies.items():
            found = self._cluster.list(Target(kind.resource), Object).items
            now = {
                o.metadata.name: body_of(kind, o)
                for o in found
                if not o.metadata.deletion_timestamp
            }
            if any(now.get(body["metadata"]["name"]) != body for body in bodies):
                return False
        return True

    @cached_property
    def _policies(self) -> dict[Kind[Any], list[Json]]:
        policies = defaultdict(list)
        for manifest in self._revision.desired.manifests:
            kind = kind_named(manifest.ref.kind)
            if kind.pool_rules(subject_of(kind, manifest, None)):
                policies[kind].append(manifest.body)
        return policies
