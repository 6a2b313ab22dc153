"""Judges a run from a record of the cluster's changes. It imports nothing of fleetpack's.

The record is replayed in etcd's order. Only fleetpack uses the Eviction API here, and the API
server marks each pod that it evicts, so the judge needs nobody's word for what was evicted.

A run fails if:

- an eviction breaks a disruption budget, `max-unavailable` or `downtime: never`, or ends a surge
  before `min-ready`;
- a workload loses its last Ready pod to an eviction or a put-back, or a put-back costs it an
  original pod;
- a pod is evicted while an earlier replacement has no node, or long after its policy left Git;
- the ledger's evictions differ from the real ones, a drain never ends, or a drain doesn't wait out
  a grace period;
- a taint, a journal, an anchor, a placeholder, a deletion cost or a detached pod is left after the
  calm passes at the end;
- a workload's pod is deleted, a log has a traceback, or the last pass fails.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

Json = dict[str, Any]

# No client can react to what others did a moment ago. Its own evictions get no such allowance.
NEWS_SECONDS = 3.0
COMMIT_SECONDS = 15.0
OURS = "fleetpack"
DETACHED = "fleetpack.dev/detached"
ANCHOR = "fleetpack.dev/anchor"
PLACEHOLDER = "fleetpack.dev/placeholder"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


class Change(NamedTuple):
    revision: int
    time: float
    kind: str
    item: Json
    deleted: bool = False


class Violation(NamedTuple):
    rule: str
    evidence: str
    time: float = 0


@dataclass(frozen=True)
class Terms:
    """The limits that a workload's policy and disruption budget set."""

    pool: str = ""
    max_unavailable: int = 1
    never_down: bool = False
    min_ready: float = 0
    budget_min_available: int | None = None
    budget_max_unavailable: int | None = None


@dataclass
class _Pod:
    name: str
    born: int
    node: str = ""
    ready: bool = False
    last_ready: float = -math.inf
    leaving: bool = False
    evicted: bool = False
    asked_to_leave: bool = False
    detached_at: int | None = None
    ready_when_detached: bool = False
    ready_since: float = -math.inf
    restarts: int = 0
    last_proven: float = -math.inf

    def has_proved_itself(self, time: float, min_ready: float) -> bool:
        return self.ready and not self.restarts and time >= self.ready_since + min_ready


class _Surge(NamedTuple):
    revision: int
    began: float
    undone: float = math.inf


@dataclass
class _Workload:
    name: str
    terms: Terms
    pods: dict[str, _Pod] = field(default_factory=dict)
    sizes: list[tuple[float, int]] = field(default_factory=lambda: [(-math.inf, 0)])
    # The revisions of evictions whose replacement has no node yet.
    owed: list[int] = field(default_factory=list)
    generation: int = 0
    changed: float = -math.inf  # when someone last scaled or rolled it
    surge: _Surge | None = None  # the latest

    def wanted(self, time: float) -> int:
        """Return the fewest replicas that the workload has asked for lately."""
        ends = [*(since for since, _ in self.sizes[1:]), math.inf]
        spans = zip(self.sizes, ends, strict=True)
        return min(size for (_, size), end in spans if end > time - NEWS_SECONDS)

    def serving(self, time: float) -> list[_Pod]:
        """Return the pods that are Ready, or lately were and were not evicted."""
        return [
            pod
            for pod in self.pods.values()
            if not pod.evicted and (pod.ready or pod.last_ready > time - NEWS_SECONDS)
        ]

    def placed(self) -> int:
        return sum(bool(p.node) and not (p.leaving or p.detached_at) for p in self.pods.values())

    def __str__(self) -> str:
        states = (
            f"{pod.name} {'Ready' if pod.ready else 'unready'} on {pod.node or 'no node'}"
            + " (detached)" * bool(pod.detached_at)
            for pod in self.pods.values()
            if not pod.leaving
        )
        return f"{self.name} wants {self.sizes[-1][1]} and has [{', '.join(states)}]"


class Judge:
    """Collects the violations in a record.

    `terms` are by `app` label. `absences` are the times when a pool's policy was out of Git.
    """

    def __init__(
        self,
        terms: Mapping[str, Terms],
        absences: Sequence[tuple[str, float, float]] = (),
        removed_nodes: Iterable[str] = (),
    ) -> None:
        self._workloads = {name: _Workload(name, each) for name, each in terms.items()}
        self._absences = absences
        self._removed_nodes = frozenset(removed_nodes)
        self.violations: list[Violation] = []
        self.evictions: defaultdict[str, list[str]] = defaultdict(list)  # pods, by node
        # Of pods that were leaving already. To count one is as true as not to.
        self.needless_evictions: Counter[str] = Counter()
        self.surges = 0
        self.anchors: set[str] = set()
        self.placeholders: set[str] = set()
        self.costed: set[str] = set()  # the pods that were put in order for a scale-down

    def replay(self, changes: Iterable[Change]) -> None:
        for change in sorted(changes, key=lambda change: change.revision):
            labels = change.item["metadata"].get("labels", {})
            if change.item["metadata"].get("annotations", {}).get(DELETION_COST, "")[:3] == "-00":
                self.costed.add(change.item["metadata"]["uid"])
            if PLACEHOLDER in labels:
                self.placeholders.add(change.item["metadata"]["uid"])
            elif ANCHOR in labels:
                self.anchors.add(change.item["metadata"]["uid"])
            elif workload := self._workloads.get(labels.get("app", "")):
                if change.kind == "Pod":
                    self._on_pod(workload, change)
                else:
                    self._on_owner(workload, change)
                if workload.placed() >= workload.sizes[-1][1]:
                    workload.owed.clear()

    def check_ledger(self, rows: Iterable[Mapping[str, str]]) -> None:
        booked = Counter[str]()
        for row in rows:
            booked[row["node"]] += int(row["evictions_achieved"])
            if row.get("reason") == "PodNotGone":  # every pod here stops within its grace period
                self._find("grace", f"the drain of {row['node']} did not wait for a pod to stop")
            if row["result"] == "in-progress":
                self._find("ledger", f"the drain of {row['node']} never ends")
        for node in sorted({*booked, *self.evictions}):
            real = self.evictions.get(node, [])
            if not len(real) <= booked[node] <= len(real) + self.needless_evictions[node]:
                self._find("ledger", f"{node} has {booked[node]} evictions for the real {real}")

    def check_leftovers(self, nodes: Iterable[Json], pods: Iterable[Json]) -> None:
        """Find fleetpack's marks in a cluster at rest, whose policies have left Git."""
        for item in (*nodes, *pods):
            if marks := sorted(_marks_on(item)):
                self._find("leftovers", f"{item['metadata']['name']} still has {', '.join(marks)}")

    def _on_owner(self, workload: _Workload, change: Change) -> None:
        is_going = change.deleted or "deletionTimestamp" in change.item["metadata"]
        size, before = 0 if is_going else change.item["spec"]["replicas"], workload.sizes[-1][1]
        generation = change.item["metadata"].get("generation", 0)
        if size != before or generation != workload.generation:
            workload.generation, workload.changed = generation, change.time
        if size != before:
            workload.sizes.append((change.time, size))
            del workload.owed[: max(before - size, 0)]

    def _on_pod(self, workload: _Workload, change: Change) -> None:
        metadata, item = change.item["metadata"], change.item
        pod = workload.pods.setdefault(metadata["uid"], _Pod(metadata["name"], change.revision))
        conditions = {c["type"]: c for c in item["status"].get("conditions", ())}
        node = item["spec"].get("nodeName", "")
        leaving = change.deleted or "deletionTimestamp" in metadata
        if not (pod.node or pod.leaving) and (node or leaving):
            _settle_one(workload.owed, pod.born)
        pod.node = node
        self._follow_surge(workload, pod, change)
        if is_evicted(item) and not pod.asked_to_leave:
            pod.asked_to_leave = True
            if pod.leaving:
                self.needless_evictions[node] += 1
            else:
                self._on_eviction(workload, pod, change)
        if pod.has_proved_itself(change.time, workload.terms.min_ready):
            pod.last_proven = change.time
        was_ready, pod.leaving = pod.ready, pod.leaving or leaving
        readiness = conditions.get("Ready", {})
        pod.ready = readiness.get("status") == "True" and not pod.leaving
        if since := readiness.get("lastTransitionTime"):
            pod.ready_since = datetime.fromisoformat(since).timestamp()
        containers = item["status"].get("containerStatuses", ())
        pod.restarts = sum(container["restartCount"] for container in containers)
        if was_ready and not pod.ready:
            pod.last_ready = change.time
            if leaving and pod.node not in self._removed_nodes:
                self._check_surge_survives(workload, pod, change.time)
                self._check_put_back(workload, pod, change.time)

    def _follow_surge(self, workload: _Workload, pod: _Pod, change: Change) -> None:
        if DETACHED not in change.item["metadata"]["labels"]:
            if pod.detached_at and workload.surge:
                workload.surge = workload.surge._replace(undone=change.time)
            pod.detached_at = None
        elif not pod.detached_at:
            pod.detached_at, pod.ready_when_detached = change.revision, pod.ready
            workload.surge = _Surge(change.revision, change.time)
            self.surges += 1

    def _on_eviction(self, workload: _Workload, pod: _Pod, change: Change) -> None:
        pod.evicted = pod.leaving = True
        self.evictions[pod.node].append(pod.name)
        for rule, fault in self._faults_of_eviction(workload, pod, change.time):
            evidence = f"evicted {pod.name} from {pod.node}: {fault}; {workload}"
            self._find(rule, evidence, change.time)
        if not pod.detached_at:
            workload.owed.append(change.revision)
        pod.ready = False

    def _faults_of_eviction(
        self, workload: _Workload, pod: _Pod, time: float
    ) -> Iterator[tuple[str, str]]:
        terms, wanted, left = workload.terms, workload.wanted(time), workload.serving(time)
        if pod.ready and wanted and len(left) < _budgeted(terms, wanted):
            yield "budget", f"{len(left)} are left under its PodDisruptionBudget"
        if pod.ready and wanted > 1 and not left:
            yield "downtime", "it was the last Ready pod"
        if pod.detached_at:
            yield from _faults_of_surge(workload, pod, time)
            return
        if pod.ready and wanted - len(left) > terms.max_unavailable:
            yield "outage", f"that makes {wanted - len(left)} replicas down"
        if pod.ready and terms.never_down and wanted == 1 and not left:
            yield "downtime", "it was the only replica"
        for other in self._workloads.values():
            if other.owed:
                yield "homeless", f"an earlier replacement has no node ({other})"
        for pool, since, until in self._absences:
            if pool == terms.pool and since + COMMIT_SECONDS < time < until:
                yield "commit", f"its policy left Git {time - since:.0f} s ago"

    def _check_surge_survives(self, workload: _Workload, lost: _Pod, time: float) -> None:
        """Blame us if a pod's deletion in mid-surge leaves no pod Ready: we misled its owner."""
        others = [pod for pod in workload.serving(time) if pod is not lost]
        is_surging = any(pod.detached_at and not pod.leaving for pod in workload.pods.values())
        if (lost.detached_at or is_surging) and workload.wanted(time) and not others:
            self._find("surge", f"{lost.name} was deleted, and no pod is Ready; {workload}", time)

    def _check_put_back(self, workload: _Workload, lost: _Pod, time: float) -> None:
        """Blame us if a ReplicaSet deletes a Ready original just after it got a pod back."""
        surge = workload.surge
        if surge is None or not surge.undone <= time < surge.undone + NEWS_SECONDS:
            return
        if workload.changed > surge.began - NEWS_SECONDS:
            return  # a rollout or a scale-down may have wanted that pod gone
        kept = [pod for pod in workload.pods.values() if not pod.leaving]
        if lost.born < surge.revision and any(pod.born > surge.revision for pod in kept):
            self._find("put-back", f"{lost.name} went in place of a new pod; {workload}", time)
        elif not any(pod is not lost for pod in workload.serving(time)):
            self._find("downtime", f"{lost.name} was the last Ready pod; {workload}", time)

    def _find(self, rule: str, evidence: str, time: float = 0) -> None:
        self.violations.append(Violation(rule, evidence, time))


def _faults_of_surge(workload: _Workload, pod: _Pod, time: float) -> Iterator[tuple[str, str]]:
    """Judge the eviction of a detached pod."""
    left, min_ready = workload.serving(time), workload.terms.min_ready
    new = [other for other in left if other.born > (pod.detached_at or 0)]
    if pod.ready and len(left) < workload.wanted(time) and not new:
        yield "surge", "its replacement is not Ready"
    proven = (
        other.has_proved_itself(time, min_ready) or other.last_proven > time - NEWS_SECONDS
        for other in new
    )
    if pod.ready_when_detached and new and not any(proven):
        yield "min-ready", "its replacement has restarted, or has not been Ready for long enough"


def is_evicted(item: Json) -> bool:
    conditions = item.get("status", {}).get("conditions", ())
    return any(condition.get("reason") == "EvictionByEvictionAPI" for condition in conditions)


def _settle_one(owed: list[int], born: int) -> None:
    """Strike off the last eviction before a pod's birth, as the pod has a node or is leaving."""
    if earlier := [revision for revision in owed if revision < born]:
        owed.remove(max(earlier))


def _budgeted(terms: Terms, wanted: int) -> int:
    if terms.budget_max_unavailable is not None:
        return wanted - terms.budget_max_unavailable
    return terms.budget_min_available or 0


def _marks_on(item: Json) -> Iterator[str]:
    metadata = item["metadata"]
    taints = (taint["key"] for taint in item["spec"].get("taints", ()))
    for key in (*metadata.get("labels", ()), *metadata.get("annotations", ()), *taints):
        if key == DELETION_COST or (OURS in key and not key.startswith("sandbox.")):
            yield key
    if any(not owner.get("controller") for owner in metadata.get("ownerReferences", ())):
        yield "an owner that does not control it"
