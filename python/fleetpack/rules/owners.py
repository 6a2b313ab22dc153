"""Whether a pod's owner would make an equal replacement at once, through the scheduler."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property

from fleetpack.fleet import workloads
from fleetpack.fleet.workloads import Role, has_custom_owner, is_serving, ordinal, role_of
from fleetpack.gpus.signs import uses_gpu
from fleetpack.model import resources
from fleetpack.model.consolidations import Obstacle
from fleetpack.model.names import REVISION_LABEL
from fleetpack.model.owners import Owner
from fleetpack.model.pods import DAEMON_ANNOTATION, Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.model.snapshot import Snapshot
from fleetpack.rules.opt_outs import SAFE_TO_EVICT, inherited_opt_outs, marked_safe
from fleetpack.rules.templates import difference
from fleetpack.support.wording import listed

_SET_REVISION = "controller-revision-hash"
_FOLLOWERS = frozenset({"worker", "replica", "executor"})
_LEAST_AGENTS = 3  # fewer pods on as many nodes are no sign of anything


class Workload:
    """One owner's pods, read once for all of them."""

    def __init__(self, snapshot: Snapshot, name: str) -> None:
        self.name, self.kind = name, name.split("/")[1]
        self.owner = workloads.owner_of(snapshot, name)
        self.replicas = workloads.replicas(snapshot, name)
        self.ready = sum(map(is_serving, self.replicas))
        self._is_custom = any(map(has_custom_owner, self.replicas[:1]))
        self.opt_outs = inherited_opt_outs(snapshot, name)
        self._snapshot = snapshot

    @cached_property
    def wanted(self) -> int:
        if self.owner:
            return 0 if self.owner.metadata.deletion_timestamp else self.owner.spec.replicas
        if self.kind != "StatefulSet":
            return len(self.replicas)
        # It makes no successor until a pod has gone, so there may be gaps in the numbers.
        # They are taken to start at 0, since a missing first pod holds up all the others.
        pods = self._snapshot.pods_of(self.name)
        numbers = [number for pod in pods if (number := ordinal(pod.metadata.name)) is not None]
        return max(len(pods), max(numbers, default=-1) + 1)

    def is_only(self, pod: Pod) -> bool:
        """Whether no other pod is meant to do its work."""
        if self._is_custom and len(self._roles) > 1:
            return self._roles[role_of(pod)] <= 1
        return self.wanted <= 1

    def blockers(self, pod: Pod, rules: PoolRules) -> Iterator[Obstacle]:
        template = self.owner.spec.template if self.owner else None
        if template and template.spec.node_name:
            yield self._obstacle(
                Reason.PINNED_POD,
                pod,
                "has nodeName in its template, so a replacement would skip the scheduler and "
                "start there again; remove that field",
                "nodeName in a pod template",
            )
        if self._is_custom:
            yield from self._operator_blockers(pod, rules)
        elif self.owner and self.owner.spec.paused:
            what = "is paused, so what it would start is unknown; resume it"
            yield self._obstacle(Reason.ROLLOUT, pod, what, "a paused Deployment")
        elif change := self._change:
            what = f"{change}; wait until that is over"
            yield self._obstacle(Reason.ROLLOUT, pod, what, "a rollout", passing=True)
        elif self.owner and (found := self._difference(self.owner, pod)):
            yield self._obstacle(
                Reason.TEMPLATE_DIFFERS,
                pod,
                f"would not make an equal replacement, since its template {found}; bring the pod "
                "and the template into line",
                "a template that differs from its pod",
            )

    def shortage(self, pod: Pod, moving: int, *, surging: bool) -> Obstacle | None:
        """`moving` replicas are out by our own doing."""
        excused = 0 if self._is_ordered else moving
        last = self.ready == 1 < self.wanted and is_serving(pod) and not surging
        if self.ready + excused >= self.wanted and not last:
            return None
        unready = sorted(other.key for other in self.replicas if not is_serving(other))
        repair = f"; repair or wait for {listed(unready)}" if unready else ""
        what = f"has {self.ready} of {self.wanted} replicas Ready, so none of them moves{repair}"
        cause = "a workload that is short of Ready replicas"
        return self._obstacle(Reason.WORKLOAD_DEGRADED, pod, what, cause, passing=True)

    def _obstacle(
        self, reason: Reason, pod: Pod, what: str, cause: str, *, passing: bool = False
    ) -> Obstacle:
        message = f"the {self.kind} {self.name.split('/', 2)[2]} of pod {pod.key} {what}"
        return Obstacle(reason, message, pod.key, passing, cause=cause)

    @property
    def _is_ordered(self) -> bool:
        """It then makes no pod while one with a lower number isn't Ready."""
        parallel = self.owner and self.owner.spec.pod_management_policy == "Parallel"
        return self.kind == "StatefulSet" and not parallel

    @cached_property
    def _change(self) -> str | None:
        owner = self.owner
        if owner and owner.metadata.deletion_timestamp:
            return "is being deleted"
        if owner and 0 < owner.status.observed_generation < owner.metadata.generation:
            return "has just been changed"
        if self._is_rolling:
            return "is in a rollout"
        return "is being scaled down" if len(self.replicas) > self.wanted else None

    @property
    def _is_rolling(self) -> bool:
        owner = self.owner
        if self.kind == "Deployment":
            behind = owner is not None and owner.status.updated_replicas < owner.status.replicas
            return behind or len(self._revisions(REVISION_LABEL)) > 1
        if owner is None:
            return len(self._revisions(_SET_REVISION)) > 1
        if self.kind == "StatefulSet":
            strategy = owner.spec.update_strategy
            by_hand = strategy is not None and strategy.type == "OnDelete"
            due = (pod for pod in self.replicas if not _is_held_back(owner, pod))
            return not by_hand and any(_is_outdated(owner, pod) for pod in due)
        # Argo Rollouts, for one, runs a ReplicaSet for each revision.
        parent = owner.metadata.controller
        return parent is not None and any(
            other is not owner and other.spec.replicas and other.metadata.controller == parent
            for other in self._snapshot.within(resources.REPLICA_SETS, owner.metadata.namespace)
        )

    def _revisions(self, label: str) -> set[str]:
        return {pod.metadata.labels[label] for pod in self.replicas if label in pod.metadata.labels}

    def _difference(self, owner: Owner, pod: Pod) -> str | None:
        if self.kind == "StatefulSet":
            if _is_held_back(owner, pod):
                return None
            if _is_below_partition(owner, pod) and _SET_REVISION in pod.metadata.labels:
                return "is of an older revision below the partition"
            if _is_outdated(owner, pod):
                return "is of a newer revision"
        made_it = self.kind == "Deployment" or _SET_REVISION in pod.metadata.labels
        template = owner.spec.template
        return difference(template, pod, made_it=made_it) if template else None

    @cached_property
    def _roles(self) -> Mapping[Role, int]:
        return Counter(map(role_of, self.replicas))

    def _operator_blockers(self, pod: Pod, rules: PoolRules) -> Iterator[Obstacle]:
        if marked_safe(pod):
            return
        role = role_of(pod)
        if len(self._roles) > 1 and self._roles[role] == 1 and _FOLLOWERS.isdisjoint(role.labels):
            yield self._obstacle(
                Reason.MIXED_ROLES,
                pod,
                "has no other pod in that role, and the rest may depend on it; if they don't, "
                f'annotate it with {SAFE_TO_EVICT}: "true"',
                "the only pod in its role",
            )
        elif not uses_gpu(pod) and self._covers(rules):
            yield self._obstacle(
                Reason.PINNED_POD,
                pod,
                "has one pod on every node of the pool, so it would probably start here again; if "
                f'it is a per-node agent, annotate its pods with {DAEMON_ANNOTATION}: "true"',
                "a pod on every node",
            )

    def _covers(self, rules: PoolRules) -> bool:
        hosts = self._hosts
        pool = (node for node in self._snapshot.nodes if rules.selects(node))
        spread = len(hosts) == len(self.replicas) >= _LEAST_AGENTS
        return spread and all(node.name in hosts for node in pool)

    @cached_property
    def _hosts(self) -> set[str]:
        return {pod.spec.node_name for pod in self.replicas}


def _is_outdated(owner: Owner, pod: Pod) -> bool:
    newest = owner.status.update_revision
    return bool(newest) and pod.metadata.labels.get(_SET_REVISION, newest) != newest


def _is_held_back(owner: Owner, pod: Pod) -> bool:
    current = pod.metadata.labels.get(_SET_REVISION) == owner.status.current_revision
    return current and _is_below_partition(owner, pod)


def _is_below_partition(owner: Owner, pod: Pod) -> bool:
    """Such a pod comes back at the StatefulSet's current revision, not at its newest."""
    strategy = owner.spec.update_strategy
    partition = strategy.rolling_update.partition if strategy and strategy.rolling_update else 0
    number = ordinal(pod.metadata.name)
    return number is not None and number - owner.spec.first_ordinal < partition
