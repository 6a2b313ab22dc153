"""Keeps a move from gathering a workload's replicas, which no scheduler would prevent.

Packing pulls pods together, and replicas that share a node or a zone fail together. So unless
downtime is accepted for a pod, its move must meet two conditions:

- A workload that runs on several nodes, or in several zones, stays on at least two.
- A topology spread or an anti-affinity that pods only prefer gets no worse: the pod goes to no
  domain that has more of the pods in question than it leaves behind in its own.

Each move must meet the conditions by itself, because a pass may end after any move. The packer
treats them as rules between pods. A scheduler doesn't know them, so its replay lets it choose
freely, and then objects if the choice would break one.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.msgpack import encode

from fleetpack.fleet.fleet import Fleet
from fleetpack.model.consolidations import Gathered, Obstacle
from fleetpack.model.names import ZONE_LABEL
from fleetpack.model.pods import Pod
from fleetpack.model.reasons import Reason
from fleetpack.model.rules import PoolRules
from fleetpack.rules.consent import ALLOW_DOWNTIME, CONSENT_ADVICE, allows_downtime
from fleetpack.rules.fit.pod_rules import EACH_NODE, Neighbours
from fleetpack.rules.fit.problem import AtMost, NoFuller, Rule
from fleetpack.rules.fit.terms import Term, narrowed
from fleetpack.rules.rule_sets import rule_set
from fleetpack.workloads.base import Workload, comes_back
from fleetpack.workloads.kinds import workload_named

_CAUSE = "replicas that would be gathered"


class PodToMove(NamedTuple):
    """A running pod that may move, under its policy's rules for the goal of the move."""

    pod: Pod
    rules: PoolRules
    # What its workload was confined to when the move was planned. A workload whose pods leave one
    # node is on two nodes halfway through, and that must not stop the second half.
    gathered: Gathered | None = None


def would_gather(message: str, pod: Pod) -> Obstacle:
    """Return the obstacle for a pod whose move would gather replicas, as `message` tells."""
    message = f"{message}; {CONSENT_ADVICE} accepts that"
    return Obstacle(Reason.WOULD_GATHER, message, pod.key, cause=_CAUSE, option=ALLOW_DOWNTIME)


class SpreadRules:
    """The conditions on some movers, as rules over counters that are added to `neighbours`."""

    def __init__(self, fleet: Fleet, neighbours: Neighbours, movers: Iterable[PodToMove]) -> None:
        self._fleet, self._neighbours = fleet, neighbours
        self.rules: dict[int, dict[Rule, str]] = {}  # by `id(pod)`, each with what it prevents
        self._workloads: dict[str, Workload] = {}
        self._gathered: dict[str, Gathered | None] = {}
        self._keeping_two: dict[tuple[str, Gathered | None], dict[Rule, str]] = {}
        self._by_term: dict[bytes, int] = {}
        self._by_pods: dict[tuple[str | None, frozenset[int]], int] = {}
        self._movers = {id(mover.pod): mover for mover in movers if _must_stay_spread(mover)}
        bound = []
        for mover in self._movers.values():
            workload = self._workload(mover.pod)
            if not allows_downtime(workload, mover.pod, mover.rules):
                bound.append((mover, workload))
        self._bound = {mover.pod.key: mover.pod for mover, _ in bound}
        for mover, workload in bound:
            self._add_own_rules(mover, workload)
        if self._movers:
            self._add_preferences_of_others()

    def gathered(self, pod: Pod) -> Gathered | None:
        """Return whether the pod's several replicas are all on one node, or all in one zone.

        The answer is None for a pod that may be gathered anyway.
        """
        if pod.key not in self._bound:
            return None
        workload = self._workload(pod)
        if workload.key not in self._gathered:
            replicas = self._replicas(workload)
            found: Gathered | None = None
            if len(replicas) > 1 and len(self._domains(replicas, EACH_NODE)) == 1:
                found = "node"
            elif len(replicas) > 1 and len(self._domains(replicas, ZONE_LABEL)) == 1:
                found = "zone"
            self._gathered[workload.key] = found
        return self._gathered[workload.key]

    def _add_own_rules(self, mover: PodToMove, workload: Workload) -> None:
        """Keep the pod's workload in two domains, and the pod's own preferences no worse."""
        pod = mover.pod
        if (key := (workload.key, mover.gathered)) not in self._keeping_two:
            self._keeping_two[key] = self._keep_two(self._replicas(workload), mover.gathered)
        if self._keeping_two[key]:
            self.rules[id(pod)] = self._keeping_two[key].copy()
        for term, name in self._preferences(pod):
            if (known := encode(term)) not in self._by_term:
                pods = self._neighbours.terms.matching(term.selector, term.namespaces)
                self._by_term[known] = self._counter(term.topology_key, pods)
            self._keep_no_fuller(pod, self._by_term[known], term.topology_key, f"its {name}")

    def _keep_two(self, replicas: Sequence[Pod], gathered: Gathered | None) -> dict[Rule, str]:
        """Return the rule that keeps the replicas in two zones, or else on two nodes, if any.

        Two zones are two nodes as well, so one rule is enough.
        """
        if len(replicas) < 2:
            return {}
        fixed = [pod for pod in replicas if not self._neighbours.may_be_placed(pod)]
        for key, where, is_exempt in (
            (ZONE_LABEL, "in one zone", gathered is not None),
            (EACH_NODE, "on one node", gathered == "node"),
        ):
            if is_exempt or len(self._domains(replicas, key)) < 2:
                continue
            if len(self._domains(fixed, key)) > 1:  # so no move can gather them
                return {}
            inside = [pod for pod in replicas if self._domain(pod, key) is not None]
            rule = AtMost(self._counter(key, inside), most=len(inside) - 2)
            return {rule: f"put all replicas of its workload {where}"}
        return {}

    def _add_preferences_of_others(self) -> None:
        """Keep each mover from getting closer to the pods that prefer to be away from it."""
        terms = self._neighbours.terms
        avoiders: dict[bytes, tuple[Term, list[Pod]]] = {}
        for pod, alike in terms.with_affinity_terms():
            for term in self._preferred_anti_affinity(pod):
                avoiders.setdefault(encode(term), (term, []))[1].extend(alike.values())
        for term, pods in avoiders.values():
            counters: dict[str, int | None] = {}  # by policy, which may accept it for all of them
            for avoided in terms.movers(term):
                if (mover := self._movers.get(id(avoided))) is None:
                    continue
                if (policy := mover.rules.policy) not in counters:
                    minding = [pod for pod in pods if not self._accepts(pod, mover.rules)]
                    counters[policy] = (
                        self._counter(term.topology_key, minding) if minding else None
                    )
                if (counter := counters[policy]) is not None:
                    name = "another pod's preferred anti-affinity"
                    self._keep_no_fuller(avoided, counter, term.topology_key, name)

    def _keep_no_fuller(self, pod: Pod, counter: int, topology_key: str, name: str) -> None:
        """Add the rule that the pod joins no more of the counted pods than it is with now."""
        if (home := self._domain(pod, topology_key)) is not None:
            rules = self.rules.setdefault(id(pod), {})
            rules.setdefault(NoFuller(counter, home), f"worsen {name} over {topology_key}")

    def _preferences(self, pod: Pod) -> Iterator[tuple[Term, str]]:
        """Yield the pods that this pod prefers to be apart from, each with the field's name."""
        for spread in pod.spec.topology_spread_constraints:
            if spread.when_unsatisfiable == "ScheduleAnyway":
                selector = narrowed(spread.label_selector, pod, spread.match_label_keys)
                term = Term(spread.topology_key, selector, (pod.metadata.namespace,))
                yield term, "topology spread"
        for term in self._preferred_anti_affinity(pod):
            yield term, "preferred anti-affinity"

    def _preferred_anti_affinity(self, pod: Pod) -> Iterator[Term]:
        anti = pod.spec.affinity and pod.spec.affinity.pod_anti_affinity
        for preferred in anti.preferred if anti else ():
            yield self._neighbours.terms.resolve(preferred.pod_affinity_term, pod, if_unknown=True)

    def _counter(self, topology_key: str | None, pods: Iterable[Pod]) -> int:
        """Return the counter of those of the pods that run, and are not on their way out."""
        lasting = [pod for pod in pods if self._runs(pod) and not pod.is_detached]
        key = topology_key, frozenset(map(id, lasting))
        if key not in self._by_pods:
            everywhere = self._fleet.sets.all
            self._by_pods[key] = self._neighbours.count(topology_key, everywhere, lasting)
        return self._by_pods[key]

    def _accepts(self, pod: Pod, rules: PoolRules) -> bool:
        """Return whether downtime is accepted for the pod, so that it may be gathered."""
        return allows_downtime(self._workload(pod), pod, rules)

    def _workload(self, pod: Pod) -> Workload:
        if (key := pod.workload) not in self._workloads:
            self._workloads[key] = workload_named(self._fleet.snapshot, key)
        return self._workloads[key]

    def _replicas(self, workload: Workload) -> list[Pod]:
        """Return the running replicas. A drain's fleet may hold an older copy of a mover."""
        running = filter(self._runs, workload.replicas)
        return [self._bound.get(each.key, each) for each in running]

    def _runs(self, pod: Pod) -> bool:
        return pod.spec.node_name in self._fleet.index and not pod.terminating

    def _domain(self, pod: Pod, topology_key: str | None) -> int | None:
        return self._fleet.sets.domains(topology_key)[self._fleet.index[pod.spec.node_name]]

    def _domains(self, pods: Iterable[Pod], topology_key: str | None) -> set[int | None]:
        """Return the zones, or other domains, that the pods run in. Without a key, the nodes."""
        return {self._domain(pod, topology_key) for pod in pods} - {None}


def _must_stay_spread(mover: PodToMove) -> bool:
    """Return whether a replacement comes, under rules that look at where it lands."""
    rules = mover.rules
    return rule_set(rules).checks_fit and _CAUSE not in rules.waived and comes_back(mover.pod)
